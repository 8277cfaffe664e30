"""Score cells against expression profiles.

A cell's counts ``x`` are scaled to a common depth and capped, so that no burst decides alone. Under a profile of
expected counts ``m`` they are negative binomial with overdispersion 1: ``Σ x log(m / (1 + m)) − log(1 + m)``.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from .._arrays import Floats, Ints
from .._parallel import kernel

# Rows of a profile that a column of the data may have instead of its own.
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

    def dense(self, counts: Floats) -> Floats:
        """Return cells × profiles log likelihoods of counts that are already scaled and capped."""
        return counts @ self.slope + self.offset

    def sparse(self, cells: csr_array, gene_of_column: Ints, depth: float, cap: Floats) -> tuple[Floats, Floats]:
        """Return cells × profiles log likelihoods of counts as they were sequenced, and each cell's total."""
        scores = np.zeros((cells.shape[0], len(self.offset)), dtype=np.float32)
        depths = np.zeros(cells.shape[0])
        _add_counts(
            cells.data.astype(np.float32, copy=False),
            cells.indices.astype(np.int32, copy=False),
            cells.indptr.astype(np.int64),
            gene_of_column.astype(np.int32),
            self.slope,
            cap.astype(np.float32),
            float(depth),
            scores,
            depths,
        )
        return scores + self.offset, depths


@kernel
def _add_counts(
    data: Floats,
    indices: Ints,
    indptr: Ints,
    gene_of_column: Ints,
    slope: Floats,
    cap: Floats,
    depth: float,
    scores: Floats,
    depths: Floats,
) -> None:
    longest = 0
    for cell in range(len(depths)):
        longest = max(longest, indptr[cell + 1] - indptr[cell])
    genes, counts = np.empty(longest, np.uint32), np.empty(longest, np.float32)
    for cell in range(len(depths)):
        values, columns = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        total, n_scored = 0.0, 0
        # Gathering the scored genes without a branch spares a misprediction for every few values.
        for i in range(len(values)):
            gene = gene_of_column[np.uint32(columns[i])]
            value = values[i] if values[i] > 0 else np.float32(0)
            total += value * (gene != IGNORED)
            genes[n_scored], counts[n_scored] = gene, value
            n_scored += gene >= 0
        depths[cell] = total
        scale, score = np.float32(depth / total if total > 0 else 0), scores[cell]
        for i in range(n_scored):
            count, weights = min(counts[i] * scale, cap[genes[i]]), slope[genes[i]]
            for profile in range(len(score)):
                score[profile] += count * weights[profile]
