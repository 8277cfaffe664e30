"""The types of the ready-made references, as standards to compare any other reference with."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats, Ints
from .inputs import Prior
from .model import median_of_measured

FAINT = 10.0  # Counts per million. References do not resolve differences below this.
_MARKERS, _TELLING_MARKERS = 150, 40  # For each type.
_LEAST_RESEMBLANCE = 0.45  # For a type to be taken for a standard.
_GENES_FOR_SCALE = 500


@dataclass(frozen=True)
class Standards:
    """The types of one ready-made reference."""

    names: tuple[str, ...]
    prior: Prior  # for one unit of RNA
    log_per_cell: Floats  # types: measured RNA per cell
    log_per_cell_sd: Floats
    typical: Floats  # genes: the median type's log expression
    markers: Ints  # The genes that lie most surely far above that in some type.
    telling: Ints  # The best of those, for telling which standard a type is.
    rows: Ints  # genes: the position of each in the reference that is compared, or -1

    @classmethod
    def of(cls, names: tuple[str, ...], prior: Prior, log_per_cell: Floats, log_per_cell_sd: Floats) -> "Standards":
        """Find the types' markers. No gene is matched yet."""
        typical, assured = median_of_measured(prior.log_mean), (prior.log_mean - np.sqrt(prior.cohort_variance)).T
        markers = np.argsort(np.logaddexp(typical, np.log(FAINT)) - assured, axis=1)[:, :_MARKERS]
        is_complete = np.isfinite(assured).all(axis=0)
        telling = np.argsort(np.where(is_complete, typical - assured, np.inf), axis=1)[:, :_TELLING_MARKERS]
        unmatched = np.full(len(typical), -1)
        return cls(
            names, prior, log_per_cell, log_per_cell_sd, typical, np.unique(markers), np.unique(telling), unmatched
        )

    def matched(self, positions: Ints) -> "Standards":
        """Pair the genes with those of a reference, which are at ``positions`` here, or at -1."""
        rows = np.full(len(self.typical), -1)
        rows[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        return replace(self, rows=rows)

    def resemblance(self, log_mean: Floats) -> Floats:
        """Correlate a reference's types with the standards, both as departures from the standards' mean.

        Returns types × standards, NaN for a type that measured too few of the standards' markers.
        """
        genes = self.telling[self.rows[self.telling] >= 0]
        if len(genes) < _TELLING_MARKERS:
            return np.full((log_mean.shape[1], len(self.names)), np.nan)
        ours, theirs = log_mean[self.rows[genes]], self.prior.log_mean[genes]
        resemblance = np.full((log_mean.shape[1], len(self.names)), np.nan)
        patterns, pattern_of = np.unique(np.isfinite(ours).T, axis=0, return_inverse=True)
        for index, measured in enumerate(patterns):
            if measured.sum() >= _TELLING_MARKERS:
                types = pattern_of.ravel() == index
                resemblance[types] = _correlation(ours[np.ix_(measured, types)], theirs[measured])
        return resemblance

    @property
    def kinship(self) -> Floats:
        """The `resemblance` of the standards to each other."""
        return _correlation(self.prior.log_mean[self.telling], self.prior.log_mean[self.telling])

    def log_scale(self, log_mean: Floats) -> float:
        """Return the log factor that brings the standards' well-expressed genes to a reference's scale."""
        genes = np.flatnonzero((self.rows >= 0) & (self.typical > np.log(5 * FAINT)))
        genes = genes[:: 1 + len(genes) // _GENES_FOR_SCALE]
        ratios = median_of_measured(log_mean[self.rows[genes]]) - self.typical[genes]
        return float(median_of_measured(ratios[None])[0]) if np.isfinite(ratios).any() else 0.0


def _correlation(ours: Floats, theirs: Floats) -> Floats:
    # Values near zero are noise, so each profile gets a floor relative to its mean.
    ours, theirs = (np.logaddexp(part - np.log(np.exp(part).mean(axis=0)), -5) for part in (ours, theirs))
    ours, theirs = (part - theirs.mean(axis=1, keepdims=True) for part in (ours, theirs))
    return np.corrcoef(ours.T, theirs.T)[: ours.shape[1], ours.shape[1] :]


def nearest_standards(standards: Iterable[Standards], log_mean: Floats) -> dict[int, tuple[Standards, int]]:
    """Map each type of a reference that resembles a standard to the one that it resembles most."""
    nearest, best = {}, np.full(log_mean.shape[1], _LEAST_RESEMBLANCE)
    for each in standards:
        resemblance = np.nan_to_num(each.resemblance(log_mean))
        for index in np.flatnonzero(resemblance.max(axis=1) > best).tolist():
            nearest[index], best[index] = (each, int(resemblance[index].argmax())), resemblance[index].max()
    return nearest
