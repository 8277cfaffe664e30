"""Refuse work that cannot fit in memory before starting it."""

from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """Return the bytes this process may still take, within any address-space or container cap."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(cap - used.vms)
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(text) - used.rss)
    return int(min(room))


def require_memory(n_bytes: float, job: str, way_out: str) -> None:
    """Raise a ``MemoryError`` that gives the size of ``job`` and the way out, if it does not fit."""
    if n_bytes > (available := available_memory()):
        raise MemoryError(f"{job} needs {n_bytes / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB are free. {way_out}")
