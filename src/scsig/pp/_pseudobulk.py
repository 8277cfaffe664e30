"""Sum single cells into one row per study, sample and cell type."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Floats
from .._data import keys, storage
from .._data.groups import Groups, about_study, find_groups
from .._data.limits import require_memory
from .._data.messages import listing, unknown_name
from .._data.pieces import Piece, is_dask, is_one_piece, is_subset_on_disk, pieces_of, pieces_of_backed_view
from .._data.scale import ASSUME_COUNTS, ValueRange, require_counts
from .._data.source import Data, Source
from .._data.tables import obs_keys, unique_names
from .._reference.bursts import effective_cells_of
from .._reference.units import cells_of, is_summed
from .._reference.unmeasured import filled_zeros
from ._cluster_sums import cluster_is_active, sum_groups_on_cluster
from ._group_sums import Sums, row_maxima, sum_groups, sum_in_memory
from ._harmonize_genes import harmonize_genes


def pseudobulk(
    adata: Data,
    cell_type_key: str | None,
    *,
    sample_key: str | None = None,
    study_key: str | None = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
    modality: str | None = None,
    infer_unmeasured: bool = True,
) -> AnnData:
    """Sum the counts of cells into one row per observed study, sample and cell type.

    Backed and lazily read data is streamed. A Dask array is summed on the active ``distributed.Client``, if there is
    one. Cells that lack a label are left out, with a warning.

    Parameters
    ----------
    adata
        Cells × genes counts. Estimated counts need not be whole numbers.
    cell_type_key
        The ``obs`` column of cell types. ``None`` gives one mixture per sample.
    sample_key
        The column of samples or donors. The same name in two studies makes two samples.
    study_key
        The column of studies; by default ``"study"`` for the result of :func:`concat_studies`.
    layer
        The layer that holds the counts, by default ``X``. ``"raw"`` reads ``.raw``, where CELLxGENE keeps them.
    gene_symbols
        A ``var`` column to name the genes by, such as CELLxGENE's ``"feature_name"``. Genes of one name are summed.
    modality
        The modality to use, for a MuData. Labels may be on the modality or on the container.
    infer_unmeasured
        For studies that were joined by another tool, which fills absent genes with zeros: give NaN to a gene that
        has no count in a whole study, although other studies show that this study's cell types express it.

    Returns
    -------
    A new samples × genes AnnData, with

    ``X``
        Dense float64 sums, NaN where a study did not measure a gene.
    ``layers["effective_cells"]``
        Over how many cells each sum is spread, as (Σ y)² / Σ y²: 1 if one cell has all the counts, and 0 without any.
        By this :func:`scsig.tl.fit_multilevel` knows a burst in one cell from a gene that all cells express.
    ``obs``
        The labels, ``"n_cells"``, and every other column that is constant within rows.
    ``uns["pseudobulk"]``
        The keys, which later calls take as their defaults.

    Examples
    --------
    >>> import scsig
    >>> cells = scsig.datasets.atlas()
    >>> samples = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    >>> int(samples.obs["n_cells"].sum()) == cells.n_obs
    True
    """
    source = Source(adata, modality)
    if source.means_raw(layer):
        source, layer = source.raw(), None
    if gene_symbols is not None and gene_symbols not in source.adata.var.columns:
        raise unknown_name("var column", gene_symbols, source.adata.var.columns)
    # Asking a backed subset for its X would load all of it.
    matrix = None if layer is None and is_subset_on_disk(source.adata) else source.matrix(layer)
    if cell_type_key is None and sample_key is None and study_key is None:
        raise ValueError("There is nothing to group by: pass `cell_type_key`, `sample_key` or both.")
    measured = source.measured_genes()
    if study_key is None and measured is not None:
        study_key = keys.STUDY if source.has_column(keys.STUDY) else keys.MEASURED_AS
    roles = {"study_key": study_key, "sample_key": sample_key, "cell_type_key": cell_type_key}
    record = {role: key for role, key in roles.items() if key is not None}
    groups = find_groups({key: source.column(key) for key in record.values()})

    summed = _sum_counts(source, matrix, groups)
    require_counts(summed.seen, source, layer)
    sums, spread = summed.counts, _spread_over_cells(source, layer, summed, groups)
    if study_key is not None and not summed.seen.whole_numbers:
        _require_counts_in_each_study(source, layer, _pieces(source, matrix), groups, sums, study_key)
    if infer_unmeasured and study_key is not None:
        in_doubt = np.ones(len(groups), dtype=bool)
        if measured is not None:
            joined_elsewhere = source.adata.uns.get(keys.CONCAT_STUDIES, {}).get("joined_elsewhere", [])
            in_doubt = measured[1][groups.member].isin(np.asarray(joined_elsewhere))
        study = groups.labels[study_key].where(in_doubt)
        cell_type = pd.Series(0, study.index) if cell_type_key is None else groups.labels[cell_type_key]
        np.putmask(sums, filled_zeros(sums, study, cell_type, source.adata.var_names), np.nan)
    if measured is not None:
        _blank_recorded(sums, groups, *measured)

    result = AnnData(sums, obs=_describe_rows(source, groups), var=storage.loaded(source.adata.var).copy())
    storage.write(result, storage.Result(keys.PSEUDOBULK, uns=record, layers=spread))
    if ASSUME_COUNTS in source.adata.uns:
        result.uns[ASSUME_COUNTS] = storage.loaded(source.adata.uns[ASSUME_COUNTS])
    return result if gene_symbols is None else harmonize_genes(result, gene_symbols)


def _sum_counts(source: Source, matrix: Any, groups: Groups) -> Sums:
    shape = len(groups), source.adata.n_vars
    require_memory(
        28 * shape[0] * shape[1],
        f"A pseudobulk of {shape[0]:,} rows × {shape[1]:,} genes",
        f"Check that {listing(groups.labels.columns)} name groups of cells, or work on a subset.",
    )
    if is_one_piece(matrix):
        return sum_in_memory(matrix, groups.of_cell, len(groups))
    if is_dask(matrix) and cluster_is_active():
        return Sums.of_totals(*sum_groups_on_cluster(matrix, groups.of_cell))
    return Sums.of_totals(*sum_groups(_pieces(source, matrix), groups.of_cell, shape))


def _spread_over_cells(source: Source, layer: str | None, summed: Sums, groups: Groups) -> dict[str, Floats]:
    """Return the layer that tells over how many cells each sum is spread, unless the rows are sums that do not say."""
    if not is_summed(source):
        return {keys.EFFECTIVE_CELLS: summed.effective_cells}
    if (effective_cells := effective_cells_of(source, layer)) is None:
        return {}
    squares = np.square(source.dense(layer), dtype=float) / np.fmax(effective_cells, 1)
    totals = summed.counts + 1j * sum_in_memory(squares, groups.of_cell, len(groups)).counts
    return {keys.EFFECTIVE_CELLS: Sums.of_totals(totals, summed.seen).effective_cells}


def _pieces(source: Source, matrix: Any) -> Iterator[Piece]:
    return pieces_of_backed_view(source.adata) if matrix is None else pieces_of(matrix)


def _require_counts_in_each_study(
    source: Source, layer: str | None, pieces: Iterator[Piece], groups: Groups, sums: Floats, study_key: str
) -> None:
    """Refuse a log-normalised study, which the high counts of the others would hide."""
    study, names = pd.factorize(groups.labels[study_key])
    fractional = np.bincount(study, [(np.floor(row) < row).any() for row in sums]) > 0
    highest = np.zeros(len(names))  # A row's highest cell is at least its mean, which often spares a second pass.
    np.fmax.at(highest, study, np.fmax.reduce(sums, axis=1) / groups.sum())
    if not any(ValueRange(0, maximum, False).why_not_counts() for maximum in highest[fractional]):
        return
    for piece in pieces:
        group = groups.of_cell[piece.cells]
        np.fmax.at(highest, study[group[group >= 0]], row_maxima(piece.values)[group >= 0])
    for own in np.flatnonzero(fractional):
        cells = np.flatnonzero((groups.of_cell >= 0) & (study[groups.of_cell] == own))
        with about_study(names[own]):
            require_counts(ValueRange(0, highest[own], False), source, layer, cells)


def _blank_recorded(sums: Floats, groups: Groups, measured: pd.DataFrame, studies: pd.Categorical) -> None:
    """Put NaN wherever any of a row's cells comes from a study that did not measure the gene."""
    counted = (groups.of_cell >= 0) & (studies.codes >= 0)
    holds = np.zeros((len(groups), measured.shape[1]), dtype=bool)
    holds[groups.of_cell[counted], studies.codes[counted]] = True
    unmeasured = ~measured.to_numpy().T
    for row, own_studies in zip(sums, holds, strict=True):
        if own_studies.any() and (unmeasured[own_studies].all(axis=0) & (row > 0)).any():
            raise ValueError(
                f"{listing(measured.columns[own_studies])} has counts of genes that varm[{keys.MEASURED!r}] says it "
                "did not measure. Join the studies again with `scsig.pp.concat_studies`."
            )
        np.putmask(row, unmeasured[own_studies].any(axis=0), np.nan)


def _describe_rows(source: Source, groups: Groups) -> pd.DataFrame:
    columns = {key: column.array for key, column in groups.labels.items()}
    outdated = {keys.N_CELLS, *keys.OTHER_N_CELLS, keys.MEASURED_AS, *filter(keys.is_depth, obs_keys(source))}
    for key in obs_keys(source):
        if key not in columns and key not in outdated and groups.share_one_value(column := source.column(key)):
            kept = column.array[groups.member]
            columns[key] = kept.remove_unused_categories() if isinstance(kept, pd.Categorical) else kept
    cells = np.nan_to_num(cells_of(source), nan=1) if is_summed(source) else None
    columns[keys.N_CELLS] = groups.sum(cells).astype(np.int64)
    rows = zip(*(column.tolist() for _, column in groups.labels.items()), strict=True)
    return pd.DataFrame(columns, unique_names("|".join(map(str, row)) for row in rows))
