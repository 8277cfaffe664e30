"""Drop samples that a study deposited more than once."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Floats
from .._data import keys, storage
from .._data.limits import require_memory
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._data.tables import all_obs
from .._reference.cell_types import default_key


def drop_redundant_samples(
    adata: Data,
    *,
    study_key: str | None = None,
    cell_type_key: str | None = None,
    max_correlation: float = 0.99,
    n_genes: int = 1000,
    layer: str | None = None,
    modality: str | None = None,
) -> AnnData:
    """Drop samples that are near copies of another sample in the same study.

    Samples are compared by the Pearson correlation of their log counts, at equal depth, on the study's most variable
    genes. Of a redundant pair the deeper sample stays. A study never loses its last sample of a cell type.

    Parameters
    ----------
    adata
        Samples × genes counts, NaN where unmeasured.
    study_key, cell_type_key
        The ``obs`` columns. By default those that :func:`pseudobulk` recorded, or else ``"study"`` and ``"cell_type"``
        where they exist.
    max_correlation
        Samples that correlate more than this are redundant.
    n_genes
        The number of most variable genes.
    layer
        The layer that holds the counts, by default ``X``.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A new AnnData with the remaining samples, and

    ``uns["redundant_samples"]["dropped"]``
        A table of each dropped ``sample``, the sample that it is ``redundant_with``, and their ``correlation``.

    Examples
    --------
    >>> import anndata, scsig
    >>> samples = scsig.pp.pseudobulk(scsig.datasets.atlas(), "cell_type", sample_key="donor")
    >>> twice = anndata.concat([samples, samples[:1]], index_unique="-")
    >>> twice.n_obs - scsig.pp.drop_redundant_samples(twice).n_obs
    1
    """
    if not 0 < max_correlation <= 1 or n_genes < 3:
        raise ValueError("`max_correlation` must lie above 0 and at most at 1, and `n_genes` must be at least 3.")
    source = Source(adata, modality)
    study = _codes(source, study_key, "study_key", keys.STUDY)
    cell_type = _codes(source, cell_type_key, "cell_type_key", keys.CELL_TYPE)
    require_memory(
        8 * np.bincount(study + 1).max() ** 2, "Comparing all rows of a study", "Run `scsig.pp.pseudobulk` first."
    )
    counts = source.dense(layer)
    require_counts(ValueRange.of(counts), source, layer)

    names, depth = source.adata.obs_names, np.nansum(counts, axis=1, dtype=float)
    deepest_first = np.lexsort((names.to_numpy(dtype=str), -depth))
    deepest_first = deepest_first[depth[deepest_first] > 0]
    keep, pairs = np.ones(len(names), dtype=bool), []
    for code in range(study.max() + 1):
        rows = deepest_first[study[deepest_first] == code]
        if len(rows) < 2:
            continue
        correlation = _correlations(counts[rows], n_genes)
        for later in np.flatnonzero(pd.Index(cell_type[rows]).duplicated()):
            with_kept = np.where(keep[rows[:later]], correlation[later, :later], 0)
            if with_kept.max() > max_correlation:
                keep[rows[later]] = False
                pairs.append((names[rows[later]], names[rows[with_kept.argmax()]], with_kept.max()))

    result = source.subset(keep).to_memory(copy=True)
    result.obs = all_obs(source)[keep]
    types = {"sample": object, "redundant_with": object, "correlation": float}
    dropped = pd.DataFrame(pairs, columns=list(types)).astype(types)
    storage.write(result, storage.Result(keys.REDUNDANT_SAMPLES, uns={"dropped": dropped}))
    return result


def _codes(source: Source, key: str | None, role: str, default: str) -> np.ndarray:
    key = key or default_key(source, role, default)
    if key is None:
        return np.zeros(source.adata.n_obs, dtype=int)
    return pd.factorize(source.column(key))[0]


def _correlations(counts: Floats, n_genes: int) -> Floats:
    """Correlate samples on the most variable of the genes that they measured. Gaps are left out pair by pair."""
    measured = ~np.isnan(counts)
    complete = measured.all(axis=0)
    depth = np.nansum(counts[:, complete] if complete.any() else counts, axis=1, dtype=float).clip(min=1)
    usable = measured.sum(axis=0) >= 2
    if not usable.any():
        return np.zeros((len(counts), len(counts)))
    logs = np.log1p(counts[:, usable] * (np.median(depth) / depth)[:, None])
    variance = np.nanvar(logs, axis=0).round(12)
    # Ties are all taken, so that the order of the genes does not matter.
    top = logs[:, variance >= np.sort(variance)[-n_genes:][0]]
    if np.isnan(top).any():
        return pd.DataFrame(top.T).corr(min_periods=min(100, top.shape[1] // 2)).fillna(0).to_numpy()
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(np.corrcoef(top))
