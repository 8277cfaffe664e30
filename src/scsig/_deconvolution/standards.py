"""The types of the ready-made references, as standards to compare any other reference with."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats, Ints
from .inputs import Prior
from .model import median_of_measured

FAINT = 10.0  # Counts per million. References do not resolve differences below this.
_MARKERS, _TELLING_MARKERS = 150, 40  # For each type.
_LEAST_RESEMBLANCE = 0.45  # For a type to be taken for a standard.
_GENES_FOR_SCALE = 500
_LEAST_MARKER_CONTRAST = 1.0  # On the log scale. A gene in which no type tops the typical one by this is shared.


class Standards:
    """The types of one ready-made reference. Its ``prior`` is for one unit of RNA."""

    def __init__(self, names: Iterable[str], prior: Prior, content: tuple[Floats, Floats], is_stromal: Bools) -> None:
        self.names, self.prior = tuple(names), prior
        self.log_per_cell, self.log_per_cell_sd = content
        self.typical, self.highest = median_of_measured(prior.log_mean), prior.log_mean.max(axis=1)
        self.is_shared = self.highest < self.typical + _LEAST_MARKER_CONTRAST
        self.stromal = median_of_measured(prior.log_mean[:, is_stromal]) if is_stromal.any() else None
        assured = (prior.log_mean - np.sqrt(prior.cohort_variance)).T
        # The genes that lie most surely far above the typical type in some type.
        self.markers = np.unique(np.argsort(np.logaddexp(self.typical, np.log(FAINT)) - assured, axis=1)[:, :_MARKERS])
        # The best of those that all types measured, for telling which standard a type is.
        shortfall = np.where(np.isfinite(assured).all(axis=0), self.typical - assured, np.inf)
        self.telling = np.unique(np.argsort(shortfall, axis=1)[:, :_TELLING_MARKERS])
        self.kinship = _correlation(prior.log_mean[self.telling], prior.log_mean[self.telling])


@dataclass(frozen=True)
class Likeness:
    """How a reference compares with one set of standards."""

    standards: Standards
    rows: Ints  # For each gene of the standards, its position in the reference, or -1.
    log_scale: float  # What brings the standards' well-expressed genes to the reference's scale.
    resemblance: Floats  # types × standards: a correlation, NaN for a type that measured too few markers

    @classmethod
    def of(cls, standards: Standards, rows: Ints, log_mean: Floats) -> "Likeness":
        """Compare a reference's genes × types ``log_mean``."""
        return cls(standards, rows, _log_scale(standards, rows, log_mean), _resemblance(standards, rows, log_mean))

    @property
    def shared(self) -> Ints:
        """The standards' genes that the reference has."""
        return np.flatnonzero(self.rows >= 0)

    def log_profiles(self, genes: Ints) -> Floats:
        """Return some genes of the standards, on the reference's scale."""
        return self.standards.prior.log_mean[genes] + self.log_scale


@dataclass(frozen=True)
class Backdrop:
    """The log expression of a reference's genes in typical cells of two kinds, NaN where the standards lack a gene."""

    immune: Floats
    stromal: Floats

    @classmethod
    def of(cls, likenesses: Iterable[Likeness], n_genes: int) -> "Backdrop":
        """Take both from the standards of solid tissue."""
        likeness = of_solid_tissue(likenesses)
        parts, genes = np.full((2, n_genes), np.nan), likeness.shared
        parts[:, likeness.rows[genes]] = np.array([likeness.standards.typical, likeness.standards.stromal])[:, genes]
        return cls(*parts + likeness.log_scale)

    @property
    def in_any_cell(self) -> Floats:
        """The linear expression that both kinds reach, 0 where the standards lack a gene."""
        return np.nan_to_num(np.exp(np.fmin(self.immune, self.stromal)))

    def of_genes(self, genes: Ints) -> "Backdrop":
        """Return some genes."""
        return Backdrop(self.immune[genes], self.stromal[genes])


def of_solid_tissue(likenesses: Iterable[Likeness]) -> Likeness:
    """Pick the standards that have stromal types. Most of their other types are immune cells."""
    return next(each for each in likenesses if each.standards.stromal is not None)


def nearest_standards(likenesses: Iterable[Likeness]) -> dict[int, tuple[Likeness, int]]:
    """Map each type of a reference that resembles a standard to the one that it resembles most."""
    nearest: dict[int, tuple[Likeness, int]] = {}
    best: dict[int, float] = {}
    for likeness in likenesses:
        for index, resemblance in enumerate(np.nan_to_num(likeness.resemblance)):
            if resemblance.max() > best.get(index, _LEAST_RESEMBLANCE):
                nearest[index], best[index] = (likeness, int(resemblance.argmax())), resemblance.max()
    return nearest


def _log_scale(standards: Standards, rows: Ints, log_mean: Floats) -> float:
    genes = np.flatnonzero((rows >= 0) & (standards.typical > np.log(5 * FAINT)))
    genes = genes[:: 1 + len(genes) // _GENES_FOR_SCALE]
    ratios = median_of_measured(log_mean[rows[genes]]) - standards.typical[genes]
    return float(median_of_measured(ratios[None])[0]) if np.isfinite(ratios).any() else 0.0


def _resemblance(standards: Standards, rows: Ints, log_mean: Floats) -> Floats:
    genes = standards.telling[rows[standards.telling] >= 0]
    ours, theirs = log_mean[rows[genes]], standards.prior.log_mean[genes]
    resemblance = np.full((log_mean.shape[1], len(standards.names)), np.nan)
    # Types that measured the same genes are compared in one go.
    alike: dict[bytes, list[int]] = {}
    for index, measured in enumerate(np.isfinite(ours).T):
        if measured.sum() >= _TELLING_MARKERS:
            alike.setdefault(measured.tobytes(), []).append(index)
    for types in alike.values():
        measured = np.isfinite(ours[:, types[0]])
        resemblance[types] = _correlation(ours[measured][:, types], theirs[measured])
    return resemblance


def _correlation(ours: Floats, theirs: Floats) -> Floats:
    """Correlate two sets of profiles, both as departures from the mean of ``theirs``."""
    # Values near zero are noise, so each profile gets a floor relative to its mean.
    ours, theirs = (np.logaddexp(part - np.log(np.exp(part).mean(axis=0)), -5) for part in (ours, theirs))
    ours, theirs = (part - theirs.mean(axis=1, keepdims=True) for part in (ours, theirs))
    return np.corrcoef(ours.T, theirs.T)[: ours.shape[1], ours.shape[1] :]
