"""RNA per cell of each type, which turns shares of RNA into fractions of cells.

A type that expresses like a standard one, such as a monocyte, is expected to hold as much RNA. Any other gets a wide
prior, which is higher if it expresses many more genes than the others, as a neuron does. The reference's counts per
cell then update both. Counts also reflect how deeply a type was sequenced and which cells passed quality control. Those
errors are independent between types, while true content is alike in types that express alike, so a Gaussian process
over expression distance separates the two.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from .inputs import Prior
from .model import agreement
from .standards import Likeness, nearest_standards

# RNA per cell is relative to a T cell's, and SDs are of its natural logarithm.
OTHER_CONTENT, TUMOUR_CONTENT, WIDE_SD = 1.5, 3.0, 0.6  # For a type that resembles no standard, and for a tumour.
DEPTH_SD = 0.3  # Of a type's counts per cell in one study, for a cohort from another platform.
CELL_SD = 0.5  # Of one cell's counts.
REACH = 3.0  # In median squared distances between types.
_STUDY_VARIANCE = 100.0  # Leaves each study's depth free.
USUAL_VARIETY = 0.1  # Up to this log ratio, types differ in their number of genes whatever their size.
_DOMINANT_GENES, _GENES_OF_A_TRANSCRIPTOME = 200, 5000
_MOST_DOUBT = 0.75  # A profile of higher mean variance rests on few cells, and is flat for want of data.


@dataclass(frozen=True)
class CellCounts:
    """One entry for each type in each study that counted its cells."""

    cell_type: Ints  # positions among the reference's types
    study: Ints
    n_cells: Floats
    log_counts_per_cell: Floats  # comparable within a study only


@dataclass(frozen=True)
class Content:
    """How much RNA a cell of each type holds."""

    log_per_cell: Floats  # Up to a constant.
    log_covariance: Floats
    origin: str

    def of_types(self, n_types: int) -> "Content":
        """Add a last type of malignant cells if there is one. In any unit, the smaller types stand for T cells."""
        if n_types == len(self.log_per_cell):
            return self
        covariance = np.pad(self.log_covariance, (0, 1))
        covariance[-1, -1] = WIDE_SD**2
        log_content = np.quantile(self.log_per_cell, 0.25) + np.log(TUMOUR_CONTENT)
        return Content(np.append(self.log_per_cell, log_content), covariance, self.origin)


def per_unit_of_rna(prior: Prior, kept_share: Floats | float = 1.0) -> tuple[Prior, Floats]:
    """Scale each type's profile to a million, so that amounts are amounts of RNA. Also return the totals before."""
    totals = np.exp(prior.log_mean[np.isfinite(prior.log_mean).all(axis=1)]).sum(axis=0) / kept_share
    return replace(prior, log_mean=prior.log_mean + np.log(1e6 / totals)), totals


def borrowed(likenesses: Iterable[Likeness], is_tumour: Bools) -> tuple[Floats, Floats]:
    """Return each type's prior log content and its SD, NaN for a type that resembles no standard."""
    mean, sd = np.full((2, len(is_tumour)), np.nan)
    for index, (likeness, column) in nearest_standards(likenesses).items():
        if not is_tumour[index]:
            mean[index], sd[index] = likeness.standards.log_per_cell[column], likeness.standards.log_per_cell_sd[column]
    return mean, sd


def excess_variety(log_mean: Floats, variance: Floats) -> Floats:
    """Return by what log factor each type expresses more genes than the simpler ones. Tables are genes × types.

    The number is the exponential of a profile's entropy, without its dominant genes, such as antibodies. A low number
    says nothing of size, since damaged cells have it too.
    """
    if len(log_mean) < _GENES_OF_A_TRANSCRIPTOME:
        return np.zeros(log_mean.shape[1])
    is_kept = log_mean < np.partition(log_mean, -_DOMINANT_GENES, axis=0)[-_DOMINANT_GENES]
    profiles = np.exp(log_mean) * is_kept
    totals = profiles.sum(axis=0)
    mean_log, mean_variance = (np.einsum("jt,jt->t", profiles, part) / totals for part in (log_mean, variance))
    log_genes, is_sure = np.log(totals) - mean_log, mean_variance < _MOST_DOUBT
    of_simple = np.quantile(log_genes[is_sure], 0.25) if is_sure.any() else np.inf
    return np.where(is_sure, (log_genes - of_simple - USUAL_VARIETY).clip(0), 0)


def posterior_content(
    loan: tuple[Floats, Floats], is_tumour: Bools, seen: CellCounts, profiles: tuple[Floats, Floats], mismatch: float
) -> Content:
    """Update the `borrowed` prior with counts per cell. ``profiles`` are complete log means and their variances."""
    # If the bulk is on the reference's very platform, counts per cell are trusted as RNA per cell.
    trust = agreement(mismatch) ** 2
    same_study = seen.study[:, None] == seen.study
    centred = seen.log_counts_per_cell - same_study @ seen.log_counts_per_cell / same_study.sum(axis=1)
    has_loan = np.isfinite(loan[0])
    without_loan = np.where(is_tumour, np.log(TUMOUR_CONTENT), np.log(OTHER_CONTENT) + excess_variety(*profiles))
    mean = np.where(has_loan, loan[0], without_loan)
    sd = np.where(has_loan, loan[1], max(WIDE_SD, centred.std() if len(centred) else 0))
    # Types that express alike may still differ in size.
    prior = np.outer(sd, sd) * (_similarity(profiles[0]) + (0.02 + trust) * np.eye(len(sd)))
    if not len(centred):
        return Content(mean, prior, "prior")
    noise = DEPTH_SD**2 * (1 - trust) + CELL_SD**2 / seen.n_cells
    observed = prior[np.ix_(seen.cell_type, seen.cell_type)] + _STUDY_VARIANCE * same_study + np.diag(noise)
    gain = np.linalg.solve(observed, prior[seen.cell_type]).T
    return Content(mean + gain @ (centred - mean[seen.cell_type]), prior - gain @ prior[seen.cell_type], "cells")


def _similarity(log_mean: Floats) -> Floats:
    abundant = log_mean[np.argsort(-log_mean.mean(axis=1), kind="stable")[: max(300, len(log_mean) // 10)]]
    covariance = np.cov(abundant, rowvar=False)
    distance = np.add.outer(np.diag(covariance), np.diag(covariance)) - 2 * covariance
    return np.exp(-distance / (REACH * np.median(distance[np.triu_indices_from(distance, 1)]) + 1e-12))
