"""Sum the rows of a matrix by group, piece by piece."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .._arrays import Floats, Ints
from .._data.pieces import Piece, pieces_of
from .._data.scale import ValueRange
from .._parallel import blocks, map_blocks
from ._sum_kernels import Totals, add_dense_rows, add_sparse_columns, add_sparse_rows, split_totals

_VALUES_PER_TASK = 1_000_000
_TOTALS_PER_BLOCK = 30_000  # These fit in the processor's cache.


@dataclass(frozen=True)
class Sums:
    """Groups × genes tables, and the range of the values that went into them."""

    counts: Floats
    effective_cells: Floats  # (Σ y)² / Σ y²: over how many cells the counts are spread
    seen: ValueRange

    @classmethod
    def of_totals(cls, totals: Totals, seen: ValueRange) -> "Sums":
        """Take apart what `sum_groups` returns."""
        sums = cls(np.empty(totals.shape), np.empty(totals.shape, np.float32), seen)
        split_totals(totals, sums.counts, sums.effective_cells, 0, 0)
        return sums


def sum_in_memory(matrix: Any, group: Ints, n_groups: int) -> Sums:
    """Sum a matrix that is at hand whole. A few groups or genes are finished at a time, while they are in the cache."""
    adder, shape = _Adder(matrix, group, n_groups), (n_groups, matrix.shape[1])
    counts, cells = np.empty(shape), np.empty(shape, np.float32)
    n_across = shape[0] if adder.by_gene else shape[1]

    def add_task(task: slice, seen: Floats) -> None:
        for block in blocks(task.stop - task.start, max(1, _TOTALS_PER_BLOCK // n_across)):
            first, n = task.start + block.start, block.stop - block.start
            totals = np.zeros((n_across, n) if adder.by_gene else (n, n_across), complex)
            adder.add(slice(first, first + n), first, totals, seen)
            split_totals(totals, counts, cells, *((0, first) if adder.by_gene else (first, 0)))

    return Sums(counts, cells, adder.in_threads(add_task))


def sum_groups(pieces: Iterable[Piece], group: Ints, shape: tuple[int, int]) -> tuple[Totals, ValueRange]:
    """Return groups × genes totals and the range of all values. ``group`` is -1 for cells to leave out."""
    sums, ranges = np.zeros(shape, complex), []
    for piece in pieces:
        target = np.ascontiguousarray(sums[:, piece.genes])
        ranges.append(_Adder(piece.values, group[piece.cells], len(target)).add_all(target))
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


class _Adder:
    """Adds a matrix to totals part by part. A part is a group, or a gene if the matrix is stored by gene.

    Each total belongs to one thread, which adds its cells in order. So the number of threads changes nothing.
    """

    def __init__(self, values: Any, group: Ints, n_groups: int) -> None:
        values = _for_kernels(values)
        self._arrays = (values.data, values.indices, values.indptr) if sparse.issparse(values) else (values,)
        self._group, self._n_values = group, values.size
        self.by_gene = sparse.issparse(values) and values.format == "csc"
        self._kernel: Any
        if self.by_gene:
            self._kernel, self._order = add_sparse_columns, np.arange(values.shape[1])
            self._starts, self._group = np.arange(values.shape[1] + 1), group + 1
        else:
            self._kernel = add_sparse_rows if sparse.issparse(values) else add_dense_rows
            # numpy sorts 16-bit integers in linear time.
            self._order = np.argsort(group.astype(np.int16) if n_groups < 2**15 else group, kind="stable")
            # Cells without a group come first, and go with the first part: their values are checked too.
            self._starts = np.append(0, np.searchsorted(group[self._order], np.arange(max(n_groups, 1)), "right"))

    def add(self, parts: slice, first: int, totals: Totals, seen: Floats) -> None:
        """Add some parts to a block of ``totals`` that starts at the part ``first``."""
        chosen = self._order[self._starts[parts.start] : self._starts[parts.stop]]
        self._kernel(*self._arrays, chosen, self._group, first, totals, seen)

    def add_all(self, totals: Totals) -> ValueRange:
        """Add the whole matrix to all the ``totals``."""
        return self.in_threads(lambda parts, seen: self.add(parts, 0, totals, seen))

    def in_threads(self, add_task: Callable[[slice, Floats], None]) -> ValueRange:
        """Share the parts out between threads, and return the range of the values that they saw."""

        def work(parts: slice) -> ValueRange:
            add_task(parts, seen := np.zeros(3))
            return ValueRange(seen[0], seen[1], not seen[2])

        n_parts = len(self._starts) - 1
        return widest(map_blocks(work, n_parts, 1 + n_parts * _VALUES_PER_TASK // (self._n_values + 1)))
