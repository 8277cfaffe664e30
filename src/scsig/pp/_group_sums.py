"""Sum the rows of a matrix by group, piece by piece."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from .._arrays import Ints
from .._data.pieces import Piece, pieces_of
from .._data.scale import ValueRange
from .._parallel import map_blocks
from ._sum_kernels import Totals, add_dense_rows, add_sparse_columns, add_sparse_rows

_VALUES_PER_TASK = 1_000_000


def sum_groups(pieces: Iterable[Piece], group: Ints, shape: tuple[int, int]) -> tuple[Totals, ValueRange]:
    """Return groups × genes totals and the range of all values. ``group`` is -1 for cells to leave out."""
    sums, ranges = np.zeros(shape, complex), []
    for piece in pieces:
        target = np.ascontiguousarray(sums[:, piece.genes])
        ranges.append(_add(_for_kernels(piece.values), group[piece.cells], target))
        if not np.may_share_memory(target, sums):
            sums[:, piece.genes] = target
    return sums, widest(ranges)


def value_range(matrix: Any) -> ValueRange:
    """Return the range of a dense or sparse matrix."""
    return sum_groups(pieces_of(matrix), np.full(matrix.shape[0], -1, dtype=np.int32), (0, matrix.shape[1]))[1]


def row_maxima(values: Any) -> np.ndarray:
    """Return the highest value in each row, NaN aside."""
    return values.nanmax(axis=1).toarray().ravel() if sparse.issparse(values) else np.fmax.reduce(values, axis=1)


def widest(ranges: list[ValueRange]) -> ValueRange:
    """Combine the ranges of several parts of a matrix."""
    return ValueRange(
        min((part.minimum for part in ranges), default=0),
        max((part.maximum for part in ranges), default=0),
        all(part.whole_numbers for part in ranges),
    )


def _for_kernels(values: Any) -> Any:
    if not sparse.issparse(values):
        values = np.ascontiguousarray(values)
    elif values.format not in ("csr", "csc"):
        values = values.tocsr()
    compiles = values.dtype.isnative and values.dtype.kind in "iuf" and values.dtype != np.float16
    return values if compiles else values.astype(float)


def _add(values: Any, group: Ints, sums: Totals) -> ValueRange:
    """Add ``values`` to ``sums``. Each sum belongs to one thread, which adds its cells in order."""
    arrays = (values.data, values.indices, values.indptr) if sparse.issparse(values) else (values,)
    add: Any
    if sparse.issparse(values) and values.format == "csc":
        add, order, starts = add_sparse_columns, np.arange(values.shape[1]), np.arange(values.shape[1] + 1)
    else:
        add = add_sparse_rows if sparse.issparse(values) else add_dense_rows
        # numpy sorts 16-bit integers in linear time.
        order = np.argsort(group.astype(np.int16) if len(sums) < 2**15 else group, kind="stable")
        starts = np.append(np.flatnonzero(np.diff(group[order], prepend=-2)), len(order))

    def work(part: slice) -> ValueRange:
        seen = np.zeros(3)
        add(*arrays, order[starts[part.start] : starts[part.stop]], group, sums, seen)
        return ValueRange(seen[0], seen[1], not seen[2])

    n_parts = len(starts) - 1
    return widest(map_blocks(work, n_parts, 1 + n_parts * _VALUES_PER_TASK // (values.size + 1)))
