"""RNA per cell of each type, from a reference's counts per cell.

Counts per cell also reflect how deeply a type was sequenced and which cells passed quality control. Those errors
are independent between types, while true content is alike in types that express alike. A Gaussian process over
expression distance separates the two.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints

DEPTH_SD = 0.3  # Of a type's log counts per cell in one study, for a cohort from another platform.
CELL_SD = 0.5  # Of one cell's log counts.
LEAST_CONTENT_SD = 0.5
REACH = 3.0  # In median squared distances between types.
STUDY_VARIANCE = 100.0  # Leaves each study's depth free.


@dataclass(frozen=True)
class CellCounts:
    """One entry for each type in each study."""

    cell_type: Ints
    study: Ints
    n_cells: Floats
    log_counts_per_cell: Floats


def log_rna_per_cell(seen: CellCounts, log_mean: Floats, severity: float) -> tuple[Floats, Floats]:
    """Return the posterior mean of the types' log content, up to a constant, and its covariance."""
    abundant = log_mean[np.argsort(-log_mean.mean(axis=1), kind="stable")[: max(300, len(log_mean) // 10)]]
    covariance = np.cov(abundant, rowvar=False)
    distance = np.add.outer(np.diag(covariance), np.diag(covariance)) - 2 * covariance
    similarity = np.exp(-distance / (REACH * np.median(distance[np.triu_indices_from(distance, 1)]) + 1e-12))

    same_study = seen.study[:, None] == seen.study
    centred = seen.log_counts_per_cell - same_study @ seen.log_counts_per_cell / same_study.sum(axis=1)
    variance = max(LEAST_CONTENT_SD**2, float(centred.var()))
    # Similar types may still differ in size, and a cohort that matches the reference vouches for its counts.
    prior = variance * (similarity + (1.02 - severity) * np.eye(len(similarity)))
    noise = DEPTH_SD**2 * severity + CELL_SD**2 / seen.n_cells
    observed = prior[np.ix_(seen.cell_type, seen.cell_type)] + STUDY_VARIANCE * same_study + np.diag(noise)
    gain = np.linalg.solve(observed, prior[seen.cell_type]).T
    return gain @ centred, prior - gain @ prior[seen.cell_type]
