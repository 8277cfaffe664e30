"""Sum single cells into one row per study, sample and cell type."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core import keys, storage
from .._core.limits import require_memory
from .._core.scale import require_counts
from .._core.source import Data, Source
from ._group_sums import sum_groups
from ._groups import find_groups


def pseudobulk(
    adata: Data,
    cell_type_key: str | None,
    *,
    sample_key: str | None = None,
    study_key: str | None = None,
    layer: str | None = None,
    modality: str | None = None,
) -> AnnData:
    """Sum the counts of cells into one row per observed study, sample and cell type."""
    source = Source(adata, modality)
    matrix = source.matrix(layer)
    if study_key is None and keys.MEASURED in source.adata.varm:
        study_key = keys.STUDY
    roles = {"study_key": study_key, "sample_key": sample_key, "cell_type_key": cell_type_key}
    record = {role: key for role, key in roles.items() if key is not None}
    if not record:
        raise ValueError("Nothing to group by: pass `cell_type_key`, `sample_key` or both.")
    groups = find_groups({key: source.column(key) for key in record.values()})
    require_memory(8 * len(groups) * matrix.shape[1], "The pseudobulk", "Group more coarsely.")
    sums, seen = sum_groups(matrix, groups.of_cell, len(groups))
    require_counts(seen, source, layer)
    if keys.MEASURED in source.adata.varm:
        measured = storage.read_table(source.adata, "varm", keys.MEASURED).T
        sums[~measured.loc[source.column(keys.STUDY).astype(str).iloc[groups.member]].to_numpy()] = np.nan
    obs = groups.labels.copy()
    for key, column in source.adata.obs.items():
        if key not in obs and groups.share_one_value(column):
            obs[key] = column.array[groups.member]
    obs[keys.N_CELLS] = groups.sum()
    obs.index = pd.Index(["|".join(map(str, row)) for row in groups.labels.itertuples(index=False)])
    result = AnnData(sums, obs=obs, var=source.adata.var.copy())
    storage.write(result, storage.Result(keys.PSEUDOBULK, uns=record))
    return result
