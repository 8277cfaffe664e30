"""Join studies that measured different genes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._data import keys, storage
from .._data.genes import plain_names
from .._data.groups import about_study
from .._data.limits import require_memory
from .._data.messages import listing
from .._data.pieces import require_in_memory, spans
from .._data.scale import require_counts
from .._data.source import Data, Source, as_labels
from .._data.tables import agreed_rows, all_obs, require_overlap, stack_tables, unique_names
from .._parallel import blocks
from .._reference.bursts import effective_cells_of
from .._reference.cell_types import default_key
from .._reference.units import cells_of, is_summed
from ._group_sums import value_range
from ._harmonize_genes import harmonize_genes

_VALUES_PER_BLOCK = 100_000


@dataclass(frozen=True)
class _Input:
    counts: Any
    effective_cells: Any  # None unless it is a pseudobulk
    obs: pd.DataFrame
    var: pd.DataFrame
    measured: pd.DataFrame  # genes × the input's own studies
    joined_elsewhere: list[str]
    pseudobulk_keys: dict[str, str]


def concat_studies(studies: Mapping[str, Data], *, layer: str | None = None, modality: str | None = None) -> AnnData:
    """Join studies on the union of their genes, and keep unmeasured genes distinct from zeros.

    Genes are matched by name, without Ensembl versions; a repeated gene is summed, as in :func:`harmonize_genes`.

    Parameters
    ----------
    studies
        Cells or samples × genes counts, by the name of the study. An input that holds several studies in
        ``obs["study"]``, or in the ``study_key`` of its :func:`pseudobulk`, keeps them apart, as ``"<name>:<study>"``.
    layer
        The layer that holds the counts in each study, by default ``X``.
    modality
        The modality to use, in each study that is a MuData.

    Returns
    -------
    A new AnnData, with

    ``X``
        The counts. Dense with NaN for unmeasured genes if all inputs are dense, and sparse otherwise.
    ``layers["effective_cells"]``
        If any input is a pseudobulk that records how its sums are spread over cells. It is 0 for the others.
    ``obs["study"]``
        The names, beside the other columns of all inputs. You may rename, merge and subset the studies.
    ``varm["measured"]``, ``obs["measured_as"]``
        Which genes each study measured, and the study of each row at the time of the join.
        :func:`pseudobulk` turns these into NaN.

    Examples
    --------
    >>> import numpy as np, scsig
    >>> from anndata import AnnData
    >>> first = AnnData(np.array([[5.0, 0.0]]), var={"var_names": ["CD3E", "CD19"]})
    >>> second = AnnData(np.array([[7.0]]), var={"var_names": ["CD3E"]})
    >>> scsig.pp.concat_studies({"first": first, "second": second}).X
    array([[ 5.,  0.],
           [ 7., nan]])
    """
    if not isinstance(studies, Mapping) or not studies:
        raise TypeError("Pass the studies by name, as in `concat_studies({'first': adata, 'second': other})`.")
    inputs = [_prepare(str(name), data, layer, modality) for name, data in studies.items()]
    genes = inputs[0].var.index.append([one.var.index for one in inputs[1:]]).unique()
    positions = [genes.get_indexer(one.var.index) for one in inputs]
    require_overlap(list(studies), genes, positions)
    measured = pd.concat([one.measured.reindex(genes, fill_value=False) for one in inputs], axis="columns")
    if measured.columns.has_duplicates:
        raise ValueError(f"Two studies would be called {listing(measured.columns[measured.columns.duplicated()])}.")

    obs = stack_tables([one.obs for one in inputs])
    if obs.index.has_duplicates:
        obs.index = unique_names(obs.index.astype(str) + "-" + obs[keys.STUDY].astype(str).to_numpy())
    counts = _join([one.counts for one in inputs], positions, len(genes))
    joined = AnnData(counts, obs=obs, var=agreed_rows([one.var for one in inputs], genes))
    if any(one.effective_cells is not None for one in inputs):
        spread = [_blank_like(one.counts) if one.effective_cells is None else one.effective_cells for one in inputs]
        joined.layers[keys.EFFECTIVE_CELLS] = _join(spread, positions, len(genes))
    record = {"joined_elsewhere": np.array([name for one in inputs for name in one.joined_elsewhere], dtype=object)}
    storage.write(joined, storage.Result(keys.CONCAT_STUDIES, uns=record, varm={keys.MEASURED: measured}))
    if shared := dict(sorted(set.intersection(*(set(one.pseudobulk_keys.items()) for one in inputs)))):
        storage.write(joined, storage.Result(keys.PSEUDOBULK, uns=shared | {"study_key": keys.STUDY}))
    return joined


def _prepare(name: str, data: Data, layer: str | None, modality: str | None) -> _Input:
    with about_study(name):
        source = Source(data, None if isinstance(data, AnnData) else modality)
        require_in_memory(source, layer)
        require_counts(value_range(source.matrix(layer)), source, layer)
        obs, genes = all_obs(source), plain_names(source.adata.var_names)
        if genes.has_duplicates or "" in genes:
            source = Source(harmonize_genes(source.adata))
            genes = source.adata.var_names
        record = source.measured_genes()

    def named(inner: pd.Categorical) -> pd.Categorical:
        if len(inner.categories) > 1:
            return inner.rename_categories(lambda study: f"{name}:{study}")
        return pd.Categorical.from_codes(np.zeros(len(obs), dtype=int), [name])

    inner = as_labels(obs.get(default_key(source, "study_key", keys.STUDY), pd.Series())).remove_unused_categories()
    obs[keys.STUDY] = named(inner)
    if record is None:
        origin = obs[keys.STUDY].array
        origin = origin.add_categories(name).fillna(name) if origin.isna().any() else origin
        measured = pd.DataFrame(True, genes, origin.categories)
        elsewhere = list(origin.categories) if len(origin.categories) > 1 else []
    else:
        origin = named(record[1])
        measured = pd.DataFrame(record[0].to_numpy(), genes, origin.categories)
        before = source.adata.uns.get(keys.CONCAT_STUDIES, {}).get("joined_elsewhere", [])
        elsewhere = list(origin.categories[record[1].categories.isin(before)])
    obs[keys.MEASURED_AS] = origin
    recorded = source.adata.uns.get(keys.PSEUDOBULK, {})
    pseudobulk_keys = {role: recorded[role] for role in ("cell_type_key", "sample_key") if role in recorded}
    # Depths are relative to the samples they were estimated with.
    obs = obs.drop(columns=[name for name in obs if keys.is_depth(name)])
    if is_summed(source) and keys.N_CELLS not in obs:
        obs[keys.N_CELLS] = cells_of(source)
    own_record = source.adata.layers.get(keys.EFFECTIVE_CELLS)  # It may be sparse, beside joined cells.
    return _Input(
        source.matrix(layer),
        effective_cells_of(source, layer) if own_record is None else own_record,
        obs,
        source.adata.var.set_axis(genes),
        measured,
        elsewhere,
        pseudobulk_keys,
    )


def _blank_like(counts: Any) -> Any:
    return (sparse.csr_matrix if sparse.issparse(counts) else np.zeros)(counts.shape, dtype=np.float32)


def _join(matrices: list[Any], positions: list[np.ndarray], n_genes: int) -> Any:
    way_out = "Aggregate each study with `scsig.pp.pseudobulk` first."
    if any(sparse.issparse(matrix) for matrix in matrices):
        require_memory(16 * sum(matrix.size for matrix in matrices), "Joining the studies", way_out)
        return _join_sparse(list(map(sparse.csr_matrix, matrices)), positions, n_genes)
    precision = np.result_type(np.float32, *(matrix.dtype for matrix in matrices))
    n_rows = sum(len(matrix) for matrix in matrices)
    require_memory(n_rows * n_genes * precision.itemsize, "Joining the studies", way_out)
    joined, start = np.full((n_rows, n_genes), np.nan, dtype=precision), 0
    for matrix, columns in zip(matrices, positions, strict=True):
        joined[start : start + len(matrix), columns] = matrix
        start += len(matrix)
    return joined


def _join_sparse(matrices: list[Any], positions: list[np.ndarray], n_genes: int) -> Any:
    """Stack the studies, and then renumber their genes in place, so that nothing is held twice."""
    widened = [sparse.csr_matrix((own.data, own.indices, own.indptr), (own.shape[0], n_genes)) for own in matrices]
    joined = sparse.vstack(widened, format="csr")
    for span, columns in zip(spans(tuple(own.nnz for own in widened)), positions, strict=True):
        indices = joined.indices[span]
        if (columns != np.arange(len(columns))).any():
            for block in blocks(len(indices), _VALUES_PER_BLOCK):
                indices[block] = columns[indices[block]]
    joined.sort_indices()
    return joined
