"""Which samples belong to which cell type and study."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._arrays import Floats, Ints


class Design(NamedTuple):
    """Samples grouped into units: a unit is one cell type in one study. Units are sorted by type, then study."""

    samples: Ints  # rows of the count matrix, sorted by unit
    size_factor: Floats  # per sorted sample
    unit_start: Ints  # units + 1: where each unit begins among the sorted samples
    unit_type: Ints
    unit_study: Ints
    type_start: Ints  # types + 1: where each type begins among the units
    units_by_study: Ints
    study_start: Ints  # studies + 1: where each study begins in `units_by_study`
    type_set: Ints  # types that studies connect have the same number
    type_dispersion: Floats  # κ: how far the type's log overdispersion lies above the trend
    study_scale: Floats  # s²: the variance of the study's shared effect, relative to the average study's

    @property
    def n_units(self) -> int:
        """Count the observed pairs of type and study."""
        return len(self.unit_type)

    @property
    def n_types(self) -> int:
        """Count the cell types."""
        return len(self.type_start) - 1

    @property
    def n_studies(self) -> int:
        """Count the studies."""
        return len(self.study_start) - 1

    @property
    def sample_unit(self) -> Ints:
        """Return the unit of each sorted sample."""
        return np.repeat(np.arange(self.n_units), np.diff(self.unit_start))

    def arrange(self, counts: Floats) -> Floats:
        """Turn samples × genes into the genes × sorted samples that the kernels read."""
        return np.ascontiguousarray(counts[self.samples].T, dtype=np.float64)

    def sum_samples_by_type(self, per_sample: Floats) -> Floats:
        """Sum a value per row of the count matrix into one per type."""
        return np.add.reduceat(per_sample[self.samples], self.unit_start[self.type_start[:-1]])

    def totals_by_unit(self, counts: Floats, exposure: Floats) -> tuple[Floats, Floats]:
        """Sum genes × sorted samples into genes × units: the counts, and the ``exposure`` of those not NaN."""
        parts = np.nan_to_num(counts), ~np.isnan(counts) * exposure
        total, depth = (np.add.reduceat(part, self.unit_start[:-1], axis=1) for part in parts)
        return total, depth

    def sum_by_type(self, per_unit: np.ndarray) -> np.ndarray:
        """Sum an array of genes × units into genes × types."""
        return np.add.reduceat(per_unit, self.type_start[:-1], axis=1)


def group_samples(cell_type: Ints, study: Ints, size_factor: Floats) -> Design:
    """Build the design from each sample's codes. Types are 0, 1, ... without gaps; type -1 leaves a sample out."""
    size_factor = size_factor.astype(np.float32).astype(float)  # The last digits depend on the order of the genes.
    used = np.flatnonzero(cell_type >= 0)
    samples = used[np.lexsort((size_factor[used], study[used], cell_type[used]))]
    study_codes = np.unique(study[samples], return_inverse=True)[1]
    units, sizes = np.unique(np.column_stack([cell_type[samples], study_codes]), axis=0, return_counts=True)
    unit_type, unit_study = (np.ascontiguousarray(codes, dtype=np.int64) for codes in units.T)
    return Design(
        samples=samples,
        size_factor=size_factor[samples],
        unit_start=_starts(sizes),
        unit_type=unit_type,
        unit_study=unit_study,
        type_start=_starts(np.bincount(unit_type)),
        units_by_study=np.argsort(unit_study, kind="stable"),
        study_start=_starts(np.bincount(unit_study)),
        type_set=linked_sets(unit_type, unit_study, unit_type[-1] + 1),
        type_dispersion=np.zeros(unit_type[-1] + 1),
        study_scale=np.ones(unit_study.max() + 1),
    )


def linked_sets(unit_type: Ints, unit_study: Ints, n_types: int) -> Ints:
    """Give the same number to types that are connected through the studies that they share."""
    holds = sparse.csr_array((np.ones(len(unit_type)), (unit_type, unit_study)), shape=(n_types, len(unit_type)))
    return connected_components(holds @ holds.T, directed=False)[1].astype(np.int64)


def _starts(sizes: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes)])
