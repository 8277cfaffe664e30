"""Which cell types each study of a reference holds, and how many cells. A unit is one type in one study."""

import numpy as np
import pandas as pd

from .._arrays import Floats, Ints
from .._data import keys
from .._data.source import Source, to_dense
from .._deconvolution.rna_content import CellCounts
from .._multilevel.design import linked_sets

# The columns of a table of units, beside the type, the study and the number of cells.
_DEPTH = "size_factor"
# A "cell" with more counts than this is a sorted sample, or was sequenced to a depth that says nothing of its size.
MOST_COUNTS_PER_CELL = 5e5


def cells_of(source: Source) -> Floats:
    """Return each sample's number of cells, as scsig, scanpy or decoupler stored it. NaN where it has none."""
    n_cells = np.full(source.adata.n_obs, np.nan)
    if keys.SCANPY_EXPRESSING in source.adata.layers:  # Some gene is in every cell.
        n_cells = to_dense(source.matrix(keys.SCANPY_EXPRESSING)).max(axis=1).astype(float)
    for name in filter(source.has_column, (*keys.OTHER_N_CELLS, keys.N_CELLS)):
        stored = pd.to_numeric(source.column(name), errors="coerce").to_numpy(float, na_value=np.nan)
        n_cells = np.where(np.isnan(stored), n_cells, stored)
    return n_cells


def is_summed(source: Source) -> bool:
    """Tell whether the rows are sums of cells by scsig, scanpy or decoupler. A column "n_cells" may mean anything."""
    layers = source.adata.layers
    is_own = (keys.PSEUDOBULK in source.adata.uns or keys.EFFECTIVE_CELLS in layers) and source.has_column(keys.N_CELLS)
    return is_own or keys.SCANPY_EXPRESSING in layers or any(map(source.has_column, keys.OTHER_N_CELLS))


def counts_per_cell(source: Source, counts: Floats) -> Floats:
    """Return the mean total count of each sample's cells, NaN where it has no cells or no counts."""
    n_cells, total = cells_of(source), np.sum(counts, axis=1, where=counts > 0, dtype=float)
    return total / np.where((n_cells > 0) & (total > 0), n_cells, np.nan)


def scaled_to_one_total(per_cell: pd.Series) -> bool:
    """Tell from one study's `counts_per_cell` whether its cells were all scaled to the same total."""
    return bool(per_cell.count() > 1 and per_cell.max() <= 1.001 * per_cell.min())


def describe_units(
    source: Source, node: pd.Series, study: pd.Series, size_factor: Floats, per_cell: Floats
) -> pd.DataFrame:
    """Return a row per type and study, with its number of cells and their summed size factors, or 0 without cells."""
    # Cells that were scaled keep no trace of their size.
    is_scaled = (
        pd.Series(per_cell).groupby(study.to_numpy(), dropna=False).transform(scaled_to_one_total).to_numpy(bool)
    )
    telling = ~is_scaled & (per_cell < MOST_COUNTS_PER_CELL) & (size_factor > 0)
    rows = pd.DataFrame({keys.CELL_TYPE: node, keys.STUDY: study})
    rows[keys.N_CELLS], rows[_DEPTH] = np.where(telling, cells_of(source), 0), np.where(telling, size_factor, 0)
    return rows.groupby([keys.CELL_TYPE, keys.STUDY], as_index=False).sum().rename(index=str)


def unit_of_samples(units: pd.DataFrame, node: pd.Series, study: pd.Series) -> Ints:
    """Return each sample's row of ``units``, or -1."""
    rows = pd.MultiIndex.from_frame(units[[keys.CELL_TYPE, keys.STUDY]].astype(object))
    return rows.get_indexer(pd.MultiIndex.from_arrays([node.to_numpy(object), study.to_numpy(object)]))


def cell_counts(units: pd.DataFrame, cell_types: pd.Index, counts_at_unit_depth: Floats) -> CellCounts:
    """Return the entries of ``cell_types``, given each type's total count at size factor 1."""
    units = units[(units[keys.N_CELLS] > 0) & units[keys.CELL_TYPE].isin(cell_types)]
    cell_type, n_cells = cell_types.get_indexer(units[keys.CELL_TYPE]), units[keys.N_CELLS].to_numpy(float)
    per_cell = units[_DEPTH].to_numpy(float) / n_cells * counts_at_unit_depth[cell_type]
    return CellCounts(cell_type, pd.factorize(units[keys.STUDY])[0], n_cells, np.log(per_cell))


def linked_nodes(units: pd.DataFrame, nodes: pd.Index, lineages: dict[str, list[str]]) -> Ints:
    """Return each node's set of types that studies connect. An inner node joins its leaves if they are in one set."""
    units = units[~units[keys.CELL_TYPE].isin(list(lineages))]
    node, study = nodes.get_indexer(units[keys.CELL_TYPE]), pd.factorize(units[keys.STUDY])[0]
    sets = pd.Series(linked_sets(node, study, len(nodes)), nodes)
    for parent, leaves in lineages.items():
        if sets[leaves].nunique() == 1:
            sets[parent] = sets[leaves[0]]
    return sets.to_numpy()


def companions(units: pd.DataFrame, cell_types: pd.Index) -> Ints:
    """Count, for each of ``cell_types``, the others that some study measured together with it."""
    studies = pd.factorize(units[keys.STUDY], use_na_sentinel=False)[0]
    in_study = np.zeros((len(cell_types) + 1, studies.max(initial=-1) + 1))
    in_study[cell_types.get_indexer(units[keys.CELL_TYPE]), studies] = 1
    return np.count_nonzero(in_study[:-1] @ in_study[:-1].T - np.diag(in_study[:-1].sum(axis=1)), axis=1)
