"""Find cells of a subtype that the reference lacks, by the markers of the standard types of blood.

The counts alone cannot tell such cells from stimulated ones, or from a part of a coarse type. The standards know which
genes set two subtypes apart. A coarse type, as a mixture, has the markers of both, and a stimulus does not trade one
set for the other.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._arrays import Floats, Ints
from . import constants

_N_CANDIDATES = 300  # markers of each pair, of which the best that the data has are used
_FAINT_MARKER = 2e-5  # The share of all counts below which a marker is too seldom read to rank high.
_FEW_MARKERS = 1.0  # Added to the markers' squared log ratios, so that a pair with hardly any shows nothing.
_OVERSHOOT = 0.25  # How far one gene may lie beyond either standard, as a share of the way between them.


@dataclass(frozen=True)
class Standards:
    """Known types, with the genes that set each above each other one."""

    expression: Floats  # standards × genes; linear
    candidates: Ints  # standards × rival standards × genes, the best first

    @classmethod
    def of(cls, log_mean: Floats, log_variance: Floats) -> "Standards":
        """Rank the markers by their log ratio less its SDs, from the genes × standards posterior of log expression."""
        expression, factor = np.exp(log_mean.T), np.exp(np.sqrt(log_variance.T))
        shares = expression / expression.sum(axis=1, keepdims=True)
        low, high = np.log(shares / factor + _FAINT_MARKER), np.log(shares * factor + _FAINT_MARKER)
        return cls(expression, np.array([np.argsort(high - own, axis=1)[:, :_N_CANDIDATES] for own in low]))

    def markers_among(self, columns: Ints) -> "Subtypes":
        """Choose the best markers that the data has. ``columns`` holds each gene's position in the data, or -1."""
        is_shared = columns >= 0
        best = np.argsort(~is_shared[self.candidates], axis=2, kind="stable")[..., : constants.N_SUBTYPE_MARKERS]
        genes = np.take_along_axis(self.candidates, best, axis=2)
        own, rival = np.indices(genes.shape)[:2]
        totals = self.expression @ is_shared + 1e-12
        high, low = (_logged(self.expression[which, genes] / totals[which]) for which in (own, rival))
        return Subtypes(columns[is_shared], columns[genes], low, np.maximum(high - low, 0) * is_shared[genes])


@dataclass(frozen=True)
class Subtypes:
    """The markers of each pair of standards in the data. Axes are the standard, its rival, and the marker."""

    shared: Ints  # the data's genes that the standards have
    genes: Ints
    in_rival: Floats  # the marker's log expression
    height: Floats  # the log ratio of the standard to its rival; 0 for a marker that the data lacks

    def chance_of_missing(self, log_mean: Floats, cells: sparse.csr_array, state: Ints, weight: Floats) -> Floats:
        """Return types × states: the chance that a state's cells with that label are of a subtype that no type has.

        ``log_mean`` is the reference's, as genes × types. ``cells`` are all at one depth.
        """
        members = sparse.csr_array((weight, (state, np.arange(len(state)))))
        of_types, of_states = self._shown_by(np.exp(log_mean).T), self._shown_by((members @ cells).toarray())
        holds = _held(of_types)
        types, nearest = np.arange(len(holds)), holds.argmax(axis=1)
        lacks = _ramp(holds, constants.LABEL_LACKS) * _ramp(holds.max(axis=0), constants.REFERENCE_LACKS)
        lacks *= _ramp(holds.max(axis=1, keepdims=True), constants.IS_A_STANDARD)
        # A platform or a stimulus moves one set of markers. Another subtype has gained one set and lost the other.
        gained = of_states[:, :, nearest].swapaxes(1, 2) - of_types[types, :, nearest]
        lost = of_types[types, nearest] - of_states[:, nearest]
        traded = (
            _ramp(np.minimum(gained, lost), constants.MARKERS_TRADED)
            * _ramp(_held(of_states), constants.CELLS_HOLD)[:, None]
        )
        return constants.MISSING_SUBTYPE * (lacks * traded).max(axis=2).T

    def _shown_by(self, counts: Floats) -> Floats:
        """Return rows × standards × rivals: how much of the markers a row shows, from 0 in the rival to 1."""
        totals = counts[:, self.shared].sum(axis=1) + 1e-12
        excess = _logged(counts[:, self.genes] / totals[:, None, None, None]) - self.in_rival
        excess = np.clip(excess, -_OVERSHOOT * self.height, (1 + _OVERSHOOT) * self.height)
        return np.vecdot(excess, self.height) / (np.vecdot(self.height, self.height) + _FEW_MARKERS)


def _held(shown: Floats) -> Floats:
    """Return rows × standards. A row holds a standard, if only in a mixture, as far as it does against every rival."""
    return shown.min(axis=2, where=~np.eye(shown.shape[1], dtype=bool), initial=1)


def _logged(shares: Floats) -> Floats:
    return np.log(shares + constants.FAINTEST_SHARE, dtype=np.float32)


def _ramp(values: Floats, ends: tuple[float, float]) -> Floats:
    """Rise from 0 at the first end to 1 at the second."""
    return np.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1)
