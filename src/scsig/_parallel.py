"""Compiled kernels, and the threads that run them.

Kernels are serial and release the GIL; Python threads run them over blocks of fixed size. Unlike numba's
own thread pools this is safe under ``fork`` and concurrent calls, can be interrupted between blocks, and gives
the same result on any number of threads.
"""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from ._sources import fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])
Outcome = TypeVar("Outcome")

# Every fast-math flag but those that assume away NaN and infinity: NaN means "not measured".
_KERNEL_OPTIONS: Any = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"afn", "arcp", "contract", "nsz", "reassoc"},
}
_SECONDS_BEFORE_PROGRESS_BAR = 2.0


def kernel(function: Function) -> Function:
    """Compile ``function`` on first use and keep the machine code for later processes, until its sources change."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if compiled.overloads:
            return compiled(*arguments)
        with _without_garbage_collection():
            return compiled(*arguments)

    compiled = _cached(function)
    # Other kernels get a version that Python cannot call. The code to unpack Python's arguments is slow to compile.
    overload(call, jit_options=_KERNEL_OPTIONS, strict=False)(lambda *_: function)
    return cast("Function", call)


def _cached(function: Function) -> Any:
    try:
        # numba watches only the function's own file, and would keep the old code of helpers in other files.
        # It names cache files after the function, so a fingerprint in the name makes it look for new ones.
        function.__qualname__ += f"_{fingerprint(Path(function.__code__.co_filename))}"
        return numba.njit(cache=True, **_KERNEL_OPTIONS)(function)
    except (OSError, RuntimeError):  # The source is not a file, or no cache folder is writable.
        return numba.njit(**_KERNEL_OPTIONS)(function)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause Python's search for unused objects, which takes a sixth of the time while numba compiles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # Class what numba made as old, or each generation's search would visit it.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def thread_count() -> int:
    """Return how many threads a call may use: no more than ``numba.set_num_threads`` or ``NUMBA_NUM_THREADS`` say."""
    default = int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    try:
        numba.threading_layer()
    except ValueError:  # Nobody has set a count. Asking numba now would start its pool, which may not survive a fork.
        return default
    count = int(numba.get_num_threads())
    # numba keeps the count for each thread, and no other thread can read the main one's. One is within any limit.
    return 1 if count == default and threading.current_thread() is not threading.main_thread() else count


class _OneBlasThread:
    """Keep matrix products on the calling thread. Their own threads fight ours, and stall on a busy machine.

    The setting is for the whole process, so of several calls that overlap, the last to leave restores it.
    """

    def __init__(self) -> None:
        self._lock, self._n_users, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._restore.enter_context(_blas().limit(limits=1))
            self._n_users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._restore.close()


one_blas_thread = _OneBlasThread()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blocks(n_items: int, block_size: int) -> list[slice]:
    """Cut ``range(n_items)`` into consecutive slices."""
    return [slice(start, min(start + block_size, n_items)) for start in range(0, n_items, block_size)]


def progress(total: int, description: str | None, items: Iterable[Any] | None = None) -> tqdm:
    """Return a bar that appears only once a call has proved long, and never without a description."""
    timing = {"delay": _SECONDS_BEFORE_PROGRESS_BAR, "mininterval": 1.0}
    return tqdm(items, total=total, desc=description, leave=False, disable=description is None, **timing)


def map_blocks(
    work: Callable[[slice], Outcome], n_items: int, block_size: int, *, description: str | None = None
) -> list[Outcome]:
    """Run ``work`` on each block of ``range(n_items)`` in threads, and return the outcomes in order."""
    parts = blocks(n_items, block_size)
    if len(parts) == 1:
        return [work(parts[0])]
    outcomes = []
    pool = ThreadPoolExecutor(thread_count())
    try:
        with one_blas_thread, progress(n_items, description) as bar:
            for part, outcome in zip(parts, pool.map(work, parts), strict=True):
                outcomes.append(outcome)
                bar.update(part.stop - part.start)
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes
