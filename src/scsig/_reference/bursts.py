"""What a table of summed cells records of their bursts, whichever tool summed them."""

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data import keys
from .._data.source import Source, to_dense
from .._multilevel.bursts import burst_sizes, effective_cells_from, too_shallow_for_bulk, unseen_burst
from .samples import Labels
from .units import MOST_COUNTS_PER_CELL, cells_of


def read_bursts(
    source: Source, layer: str | None, counts: Floats, per_cell: Floats, labels: Labels
) -> tuple[Floats | None, Floats, Floats]:
    """Return each count's burst size if that is recorded, and each sample's counts per molecule and unseen burst.

    The last is 0 for sorted samples, and for sums whose bursts are recorded. ``per_cell`` is `counts_per_cell`.
    """
    cell_type, study = (pd.factorize(column)[0] for column in (labels.node, labels.study))
    n_cells, lacks_record = cells_of(source), np.ones(len(counts), dtype=bool)
    burst: Floats | None = None
    per_molecule: Floats = np.ones(len(counts))
    if (effective_cells := effective_cells_of(source, layer)) is not None:
        burst, per_molecule = burst_sizes(counts, effective_cells, n_cells, cell_type, study)
        lacks_record &= ~((n_cells > 0) & (effective_cells > 0).any(axis=1))

    unseen = np.zeros(len(counts))
    for code in np.unique(study[lacks_record]):
        rows = lacks_record & (study == code)
        size = unseen_burst(own := counts[rows])
        if layer == keys.SCANPY_SUM or (per_cell[rows] < MOST_COUNTS_PER_CELL).any() or too_shallow_for_bulk(own, size):
            unseen[rows] = size
    return burst, per_molecule, unseen


def effective_cells_of(source: Source, layer: str | None) -> Floats | None:
    """Return over how many cells each sum is spread, if the tool that summed them kept a record."""
    layers = source.adata.layers
    if keys.EFFECTIVE_CELLS in layers:
        return to_dense(source.matrix(keys.EFFECTIVE_CELLS))
    if keys.SCANPY_EXPRESSING in layers:
        return effective_cells_from(source.dense(layer), to_dense(source.matrix(keys.SCANPY_EXPRESSING)))
    if keys.DECOUPLER_EXPRESSING in layers:
        expressing = np.rint(to_dense(source.matrix(keys.DECOUPLER_EXPRESSING)) * cells_of(source)[:, None])
        return effective_cells_from(source.dense(layer), expressing)
    return None
