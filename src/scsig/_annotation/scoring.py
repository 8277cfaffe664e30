"""Score cells against expression profiles.

A cell's counts ``x`` are scaled to a common depth and capped, so that no burst decides alone. Under a profile of
expected counts ``m`` they are negative binomial with overdispersion 1: ``Σ x log(m / (1 + m)) − log(1 + m)``.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from .._arrays import Floats, Ints
from .._parallel import kernel

# What a column of the data may have in place of the number of a scored gene.
IGNORED, DEPTH_ONLY = -2, -1


@dataclass(frozen=True)
class Scorer:
    """The terms of the log likelihood of some profiles."""

    slope: Floats  # genes × profiles
    offset: Floats  # profiles

    @classmethod
    def of(cls, expected: Floats, weight: Floats) -> "Scorer":
        """Prepare to score against profiles × genes counts, with a ``weight`` on each gene's term."""
        slope = np.ascontiguousarray((-np.log1p(1 / expected) * weight).T, dtype=np.float32)
        return cls(slope, (-np.log1p(expected) @ weight).astype(np.float32))

    def scores(self, counts: Floats) -> Floats:
        """Return cells × profiles log likelihoods of counts that are already scaled and capped."""
        return counts @ self.slope + self.offset


def scaled_counts(cells: csr_array, gene_of_column: Ints, depth: float, cap: Floats) -> tuple[Floats, Floats]:
    """Return cells × scored genes at the common ``depth`` and under the ``cap``, and each cell's total before that."""
    counts, depths = np.zeros((cells.shape[0], len(cap) + 1), dtype=np.float32), np.zeros(cells.shape[0])
    _add_counts(
        cells.data.astype(np.float32, copy=False),
        cells.indices.astype(np.int32, copy=False),
        cells.indptr.astype(np.int64),
        gene_of_column.astype(np.int32),
        counts,
        depths,
    )
    scale = np.divide(depth, depths, out=np.zeros(len(depths), dtype=np.float32), where=depths > 0)
    counts *= scale[:, None]
    return np.minimum(counts[:, :-1], cap.astype(np.float32)), depths


@kernel
def _add_counts(
    data: Floats, indices: Ints, indptr: Ints, gene_of_column: Ints, counts: Floats, depths: Floats
) -> None:
    # All genes that are not scored go to the last column, which spares a branch that the processor cannot predict.
    spare = counts.shape[1] - 1
    for cell in range(len(depths)):
        values, columns = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        row, total = counts[cell], 0.0
        for i in range(len(values)):
            gene = gene_of_column[np.uint32(columns[i])]
            value = values[i] if values[i] > 0 else np.float32(0)
            total += value * (gene != IGNORED)
            row[np.uint32(gene if gene >= 0 else spare)] += value
        depths[cell] = total
