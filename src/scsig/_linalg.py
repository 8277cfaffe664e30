"""Linear algebra for kernels, on matrices so small that calling LAPACK would cost more than the work."""

import numpy as np

from ._arrays import Floats
from ._parallel import kernel


@kernel
def invert(matrix: Floats) -> None:
    """Invert a positive definite matrix in place by Gauss-Jordan steps. At this size LAPACK's call costs more."""
    size = len(matrix)
    row = np.empty(size)
    for k in range(size):
        pivot = 1 / matrix[k, k]
        matrix[k, k] = 1.0
        for j in range(size):
            row[j] = matrix[k, j] * pivot
        for i in range(size):
            factor = matrix[i, k]
            matrix[i, k] = 0.0
            if factor != 0:
                for j in range(size):
                    matrix[i, j] -= factor * row[j]
        for j in range(size):
            matrix[k, j] = row[j]
