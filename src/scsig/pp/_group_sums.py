"""Sum the rows of a matrix by group, wherever the matrix is stored."""

from typing import Any

import numpy as np
from scipy import sparse

from .._arrays import Floats, Ints
from .._core.scale import ValueRange
from .._parallel import map_blocks
from ._sum_kernels import add_dense_rows, add_sparse_columns, add_sparse_rows

_VALUES_PER_TASK = 2_000_000


def sum_groups(matrix: Any, group: Ints, n_groups: int) -> tuple[Floats, ValueRange]:
    """Return groups × genes sums and the range of all values. ``group`` is -1 for cells to leave out."""
    sums = np.zeros((n_groups, matrix.shape[1]))
    return sums, add_block(matrix, group, sums)


def add_block(block: Any, group: Ints, sums: Floats) -> ValueRange:
    """Add an in-memory block to ``sums``. Each sum belongs to one thread, which adds its cells in order."""
    if sparse.issparse(block) and block.format == "csc":
        add, arrays = add_sparse_columns, (block.data, block.indices, block.indptr)
        order, starts = np.arange(block.shape[1]), np.arange(block.shape[1] + 1)
    else:
        if sparse.issparse(block):
            add, arrays = add_sparse_rows, (block.data, block.indices, block.indptr)
        else:
            add, arrays = add_dense_rows, (np.asarray(block),)
        order = np.argsort(group, kind="stable")
        starts = np.append(np.flatnonzero(np.diff(group[order], prepend=-2)), len(order))

    def work(part: slice) -> Floats:
        seen = np.zeros(3)
        add(*arrays, order[starts[part.start] : starts[part.stop]], group, sums, seen)
        return seen

    n_parts = len(starts) - 1
    seen = np.array(map_blocks(work, n_parts, 1 + n_parts * _VALUES_PER_TASK // (block.size + 1)))
    return ValueRange(seen[:, 0].min(), seen[:, 1].max(), not seen[:, 2].any())
