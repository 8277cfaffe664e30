"""Compiled loops that add cells to the sums of their groups, and note the range of the values on the way.

A total is a complex number: the sum of the values, and the sum of their squares. Side by side in memory, the two are
added by one instruction. ``group`` is -1 for a cell that is left out. ``sums`` may be a block of all the totals, which
starts at the group or gene ``first``. ``seen`` holds the minimum, the maximum, and 1 once a value was fractional.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .._arrays import Floats, Ints
from .._parallel import kernel

Totals = NDArray[np.complex128]
_VALUES_PER_CACHE_LINE, _VALUES_PER_RUN = 16, 64
_VALUES_AHEAD = 2048  # Of a CSC matrix, which is read in order, this much is fetched in advance.


def _prefetch_instruction(_context: Any, array: Any, position: Any) -> tuple[Any, Any]:
    """Ask the processor to start loading ``array[position]``. This is only a hint, so any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 2, 1)]  # To be read, soon, and as data.
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(option.type for option in options)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), [address, *options])
        return context.get_dummy_value()

    return types.void(array, position), generate


_prefetch: Any = intrinsic(_prefetch_instruction)


@kernel
def _with_square(value: float) -> complex:
    exact = np.float64(value)
    return complex(exact, exact * exact)


@kernel
def _is_new(value: float, low: float, high: float, whole: bool) -> bool:
    """Tell a value outside the range so far. This test vectorises, unlike a running minimum that must skip NaN."""
    return (value < low) | (value > high) | (whole & (np.floor(value) < value))


@kernel
def _widen_range(values: np.ndarray, seen: Floats) -> None:
    low, high, whole, new = values.dtype.type(seen[0]), values.dtype.type(seen[1]), seen[2] == 0, False
    for i in range(len(values)):
        new |= _is_new(values[i], low, high, whole)
    if new:
        for i in range(len(values)):
            if values[i] < seen[0]:
                seen[0] = values[i]
            if values[i] > seen[1]:
                seen[1] = values[i]
            if np.floor(values[i]) < values[i]:
                seen[2] = 1


@kernel
def add_dense_rows(matrix: np.ndarray, cells: Ints, group: Ints, first: int, sums: Totals, seen: Floats) -> None:
    """Add the given rows of a dense matrix."""
    for cell in cells:
        values = matrix[cell]
        _widen_range(values, seen)
        if group[cell] >= 0:
            total = sums[group[cell] - first]
            for gene in range(len(values)):
                total[gene] += _with_square(values[gene])


@kernel
def _add_stored(
    values: np.ndarray, indices: Ints, slot: Ints | None, ahead: np.int64, total: Totals, seen: Floats
) -> None:
    """Add each value to the total at its index, or at the index's ``slot``, while fetching those ``ahead`` of it."""
    low, high, whole, new = values.dtype.type(seen[0]), values.dtype.type(seen[1]), seen[2] == 0, False
    n_runs = len(values) // _VALUES_PER_RUN
    # Checking, adding and fetching keep different parts of the processor busy, so they take turns in short runs.
    for run in range(n_runs):
        start = run * _VALUES_PER_RUN
        for offset in range(0, _VALUES_PER_RUN, _VALUES_PER_CACHE_LINE):
            _prefetch(values, ahead + start + offset)
            _prefetch(indices, ahead + start + offset)
        for offset in range(_VALUES_PER_RUN):  # An unsigned position spares the check for negative ones.
            new |= _is_new(values[np.uint64(start + offset)], low, high, whole)
        for offset in range(_VALUES_PER_RUN):
            _add_one(values, indices, slot, np.uint64(start + offset), total)
    for position in range(n_runs * _VALUES_PER_RUN, len(values)):
        new |= _is_new(values[np.uint64(position)], low, high, whole)
        _add_one(values, indices, slot, np.uint64(position), total)
    if new:
        _widen_range(values, seen)


@kernel
def _add_one(values: np.ndarray, indices: Ints, slot: Ints | None, position: np.uint64, total: Totals) -> None:
    index = np.uint32(indices[position])
    total[index if slot is None else np.uint32(slot[index])] += _with_square(values[position])


@kernel
def add_sparse_rows(
    data: np.ndarray, indices: Ints, indptr: Ints, cells: Ints, group: Ints, first: int, sums: Totals, seen: Floats
) -> None:
    """Add the given rows of a CSR matrix."""
    for turn in range(len(cells)):
        cell, upcoming = cells[turn], cells[min(turn + 1, len(cells) - 1)]
        start, stop = indptr[cell], indptr[cell + 1]
        if group[cell] < 0:
            _widen_range(data[start:stop], seen)
        else:  # A group's cells lie far apart, so the next one is fetched from memory while this one is added.
            ahead = np.int64(indptr[upcoming]) - np.int64(start)
            _add_stored(data[start:stop], indices[start:stop], None, ahead, sums[group[cell] - first], seen)


@kernel
def add_sparse_columns(
    data: np.ndarray, indices: Ints, indptr: Ints, genes: Ints, group: Ints, first: int, sums: Totals, seen: Floats
) -> None:
    """Add the given columns of a CSC matrix. Here ``group`` counts from 1, and is 0 for a cell that is left out."""
    total = np.zeros(len(sums) + 1, np.complex128)
    for gene in genes:
        start, stop = indptr[gene], indptr[gene + 1]
        _add_stored(data[start:stop], indices[start:stop], group, np.int64(_VALUES_AHEAD), total, seen)
        for row in range(len(sums)):
            sums[row, gene - first] += total[row + 1]
            total[row + 1] = 0


@kernel
def split_totals(totals: Totals, sums: Floats, cells: Floats, first_group: int, first_gene: int) -> None:
    """Put a block of totals in its place: the sums, and in ``cells`` the squared sum over the sum of squares."""
    for row in range(len(totals)):
        own_sums, own_cells = sums[first_group + row, first_gene:], cells[first_group + row, first_gene:]
        for gene in range(totals.shape[1]):
            total = totals[row, gene]
            own_sums[gene], own_cells[gene] = total.real, total.real**2 / max(total.imag, 1e-300)
