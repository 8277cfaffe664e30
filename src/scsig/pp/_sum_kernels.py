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
_VALUES_PER_CACHE_LINE = 16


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
def _widen_range(values: np.ndarray, seen: Floats) -> None:
    low, high, whole = values.dtype.type(seen[0]), values.dtype.type(seen[1]), seen[2] == 0
    # A running minimum that must skip NaN does not vectorise, but asking whether anything is new does.
    outside = fractional = False
    for i in range(len(values)):
        outside |= (values[i] < low) | (values[i] > high)
        fractional |= np.floor(values[i]) < values[i]
    if whole and fractional:
        seen[2] = 1
    if outside:
        for i in range(len(values)):
            if values[i] < seen[0]:
                seen[0] = values[i]
            if values[i] > seen[1]:
                seen[1] = values[i]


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
def add_sparse_rows(
    data: np.ndarray, indices: Ints, indptr: Ints, cells: Ints, group: Ints, first: int, sums: Totals, seen: Floats
) -> None:
    """Add the given rows of a CSR matrix."""
    for turn in range(len(cells)):
        cell, upcoming = cells[turn], np.int64(indptr[cells[min(turn + 1, len(cells) - 1)]])
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        if group[cell] >= 0:
            total, n_lines = sums[group[cell] - first], len(values) // _VALUES_PER_CACHE_LINE
            for line in range(n_lines):
                # A group's cells lie far apart, so the next one is fetched from memory while this one is added.
                start = line * _VALUES_PER_CACHE_LINE
                _prefetch(data, upcoming + start)
                _prefetch(indices, upcoming + start)
                for offset in range(_VALUES_PER_CACHE_LINE):
                    at = np.uint64(start + offset)  # An unsigned index spares the check for negative ones.
                    total[np.uint32(genes[at])] += _with_square(values[at])
            for i in range(n_lines * _VALUES_PER_CACHE_LINE, len(values)):
                total[np.uint32(genes[i])] += _with_square(values[i])
        _widen_range(values, seen)


@kernel
def add_sparse_columns(
    data: np.ndarray, indices: Ints, indptr: Ints, genes: Ints, group: Ints, first: int, sums: Totals, seen: Floats
) -> None:
    """Add the given columns of a CSC matrix."""
    total = np.zeros(len(sums) + 1, np.complex128)
    for gene in genes:
        values, cells = data[indptr[gene] : indptr[gene + 1]], indices[indptr[gene] : indptr[gene + 1]]
        _widen_range(values, seen)
        for i in range(len(values)):
            total[np.uint32(group[np.uint32(cells[i])] + 1)] += _with_square(values[i])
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
