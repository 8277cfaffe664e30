"""Tell whether a reference describes some samples at all.

A fit finds the nearest mixture also for another tissue. So this is asked of that mixture's *tissue genes*: those that
it makes far more of than other cells do. The reference describes the samples if these genes are among their abundant
ones or, as in a tumour with few of the reference's cells, if they rise and fall together.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints
from . import priors
from .inputs import Cohort
from .presence import coherence
from .standards import FAINT, Backdrop

FOREIGN_SHARE = 0.99  # What is reported as unexplained of a sample that the reference does not describe.
_MOST_GENES, _LEAST_GENES = 50, 8
_LEAST_CONTRAST = 3.0
_GENES_TO_RANK_AMONG = 1000
# Tables often leave out unexpressed genes, so one that lists tissue genes less often than this, against other genes,
# may lack them. That counts only a little, since a join with another table drops them too.
_LEAST_LISTED, _WEIGHT_OF_LISTING = 0.6, 0.25


@dataclass(frozen=True)
class Detector:
    """A reference, ready to be held against samples."""

    profiles: Floats  # genes × types: linear, 0 if unmeasured
    elsewhere: Floats  # genes: what other cells make
    columns: Ints  # genes: the bulk's column, or -1

    @classmethod
    def of(cls, log_mean: Floats, backdrop: Backdrop, columns: Ints) -> "Detector":
        """Other cells are immune or stromal ones. For a gene that the standards lack, they are the lowest type."""
        of_standards = np.fmin(backdrop.immune, backdrop.stromal)
        elsewhere = np.where(np.isnan(of_standards), np.fmin.reduce(log_mean, axis=1), of_standards)
        return cls(np.nan_to_num(np.exp(log_mean)), np.nan_to_num(np.exp(elsewhere)), columns)

    def describes(self, cohort: Cohort, rows: Ints, amounts: Floats) -> bool:
        """Judge some samples, whose fit gave the components these ``amounts``."""
        shares = amounts[: self.profiles.shape[1]]
        mixture, listed = self.profiles @ (shares / shares.sum()), self.columns >= 0
        contrast = mixture / (self.elsewhere + 5 * FAINT)
        ranked = np.argsort(-contrast, kind="stable")
        genes = ranked[listed[ranked]][:_MOST_GENES]
        n_clear = int(np.sum(contrast[genes] > _LEAST_CONTRAST))
        genes = genes[: max(n_clear, _LEAST_GENES)]
        others = np.flatnonzero(listed)[:: 1 + listed.sum() // _GENES_TO_RANK_AMONG]
        samples, background = (cohort.take(self.columns[each], rows) for each in (genes, others))
        rank = _mean_rank(samples.pooled().expression[0], background.pooled().expression[0])
        rank /= _mean_rank(mixture[genes], mixture[others]) + 1e-9
        together = coherence(np.log(samples.expression + samples.one_read + 1e-9))
        # Few genes or few samples rise and fall together by chance.
        together *= n_clear / _MOST_GENES * (1 - 2 / len(rows))
        signs = np.hypot(rank / priors.CLEAR_TISSUE_RANK, together / priors.CLEAR_TISSUE_COHERENCE)

        is_common = (mixture > np.quantile(mixture, 0.8)) & (contrast < _LEAST_CONTRAST)
        n_expected = _LEAST_LISTED * _MOST_GENES * listed[is_common].sum() / (is_common.sum() + 1)
        listing = min((listed[ranked[:_MOST_GENES]].sum() + 1) / (n_expected + 1), 1)
        return bool(signs * listing**_WEIGHT_OF_LISTING > 1)


def _mean_rank(values: Floats, among: Floats) -> float:
    """Return the share of pairs in which one of ``values`` tops one of ``among``. Ranks survive any platform."""
    above, below = np.sum(values[:, None] > among), np.sum(values[:, None] <= among)
    return int(above) / max(int(above + below), 1)
