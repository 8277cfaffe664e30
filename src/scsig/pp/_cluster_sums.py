"""Sum the rows of a Dask array by group on a ``dask.distributed`` cluster.

No task changes its inputs, so the scheduler may repeat any of them after losing a worker.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Ints
from .._data.pieces import Piece, spans
from .._data.scale import ValueRange
from .._parallel import blocks
from ._group_sums import sum_groups, widest
from ._sum_kernels import Totals

# A task's sums are dense, so it takes enough cells to make them worth sending.
_CELLS_PER_TASK = 10_000
_PARTS_PER_MERGE = 4


@dataclass(frozen=True)
class _Part:
    groups: Ints  # those that occur among the part's cells
    sums: Totals  # these groups × genes
    seen: ValueRange


def cluster_is_active() -> bool:
    """Tell whether Dask would send its tasks to a ``distributed.Client``."""
    from dask.base import get_scheduler

    scheduler = getattr(get_scheduler(), "__self__", None)
    return "distributed" in sys.modules and isinstance(scheduler, sys.modules["distributed"].Client)


def sum_groups_on_cluster(matrix: Any, group: Ints) -> tuple[Totals, ValueRange]:
    """Return what ``sum_groups`` does. Only sums leave the workers."""
    import dask

    chunks, cell_spans = matrix.to_delayed(), spans(matrix.chunks[0])
    totals = []
    for column in chunks.T:
        parts = []
        for batch in blocks(len(column), max(1, _CELLS_PER_TASK // matrix.chunksize[0])):
            cells = slice(cell_spans[batch][0].start, cell_spans[batch][-1].stop)
            parts.append(dask.delayed(_sum_chunks)(group[cells], *column[batch]))
        while len(parts) > 1:
            parts = [dask.delayed(_merge)(*parts[few]) for few in blocks(len(parts), _PARTS_PER_MERGE)]
        totals.append(parts[0])
    done = dask.compute(*totals)
    return np.hstack([part.sums for part in done]), widest([part.seen for part in done])


def _sum_chunks(group: Ints, *chunks: Any) -> _Part:
    groups = np.unique(group[group >= 0])
    own_group = np.where(group < 0, -1, groups.searchsorted(group)).astype(group.dtype)
    n_genes = chunks[0].shape[1]
    pieces = [
        Piece(cells, slice(None), chunk)
        for cells, chunk in zip(spans(tuple(chunk.shape[0] for chunk in chunks)), chunks, strict=True)
        if 0 not in chunk.shape
    ]
    return _Part(groups, *sum_groups(pieces, own_group, (len(groups), n_genes)))


def _merge(*parts: _Part) -> _Part:
    groups = np.unique(np.concatenate([part.groups for part in parts]))
    sums = np.zeros((len(groups), parts[0].sums.shape[1]), complex)
    for part in parts:
        sums[groups.searchsorted(part.groups)] += part.sums
    return _Part(groups, sums, widest([part.seen for part in parts]))
