"""Two devices that shorten the wait while the kernels compile, on the first fit after an install."""

from typing import Any, cast

import numba
import numpy as np

from .._parallel import Function

Records = np.recarray  # Outside kernels, `records.field` is an array with the axes of `records` in front.
Record = Any  # one entry of `Records`


def empty_records(shape: int | tuple[int, ...], fields: list[Any]) -> Records:
    """Allocate records of zeros. Each of ``fields`` is a name, a type and, for an array, its length.

    A kernel gets a record as one pointer. An array for each field would take far more code to pass around.
    """
    return np.zeros(shape, np.dtype(fields, align=True)).view(np.recarray)


def inlined(function: Function) -> Function:
    """Make ``function`` part of the kernel that calls it. Suits one that mostly calls other kernels.

    As a kernel of its own, it would have all of those compiled once more.
    """
    return cast("Function", numba.njit(inline="always", error_model="numpy")(function))
