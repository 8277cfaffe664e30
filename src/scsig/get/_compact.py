"""A reference without its samples."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Floats
from .._data import keys, storage
from .._data.source import Data, Source
from .._reference import reference as stored
from .._reference.hierarchy import labels_of
from .._reference.markers import ranked_types

_ABOUT_THE_SAMPLES = ("cell_type_key", "cell_type_columns", "study_key", "layer", "n_samples", "n_genes")
_CREDITS = ("name", "sources")  # in uns of a ready-made reference


def compact_reference(
    reference: Data, *, states: bool = True, key: str = keys.MULTILEVEL, modality: str | None = None
) -> AnnData:
    """Return a fitted reference without its samples, small enough to share.

    It gives the same markers, labels and fractions as the whole. What draws or adjusts samples needs the whole.
    Save it with ``write_h5ad(path, compression="gzip")``.

    Parameters
    ----------
    reference
        A fitted reference. It is left as it is.
    states
        Keep the single profiles of a reference from :func:`scsig.pp.reference_from_profiles`. They may be patients'.
    key
        The fit to keep. The result holds it under the default key.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A new cell types × genes object without ``X``. It keeps the hierarchy, the studies' names, RNA per cell, any states,
    the ids in ``var["gene_ids"]``, and what :func:`scsig.get.markers` needs of each ranking. Its tables are plain
    arrays: read them with :func:`scsig.get.posterior`, which gives ``mean``, ``sd``, ``study_sd`` and
    ``overdispersion``.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.get.compact_reference(samples).shape
    (5, 200)
    """
    source = Source(reference, modality)
    fit, record = stored.load_reference(source, key), stored.read_fit_record(source, key)
    compact = AnnData(obs=_describe_types(source, fit.cell_types), var=pd.DataFrame(index=fit.genes.copy()))
    compact.uns.update(
        {name: deepcopy(storage.loaded(source.adata.uns[name])) for name in _CREDITS if name in source.adata.uns}
    )

    # A table with named columns would save the genes' names once more, and names do not compress.
    left_out = {stored.GENE_IDS} if states else {stored.GENE_IDS, stored.STATES}
    held = stored.read_arrays(source, key)
    arrays = {part: _in_few_bytes(values) for part, values in held.items() if part not in left_out}
    arrays[stored.REPLICATED] = stored.in_several_studies(source, key).to_numpy(copy=True)
    if fit.gene_ids is not None:
        encoded = np.char.encode(fit.gene_ids.astype(object).fillna("").to_numpy(str))
        arrays[stored.GENE_IDS] = encoded[:, None].view(np.uint8)

    dropped = _ABOUT_THE_SAMPLES if states else (*_ABOUT_THE_SAMPLES, "state_types")
    kept = {name: value for name, value in record.items() if name not in dropped}
    kept |= {"origin": fit.origin, "units": stored.units_of(source, key, record)}
    kept |= {"nodes": stored.read_part(source, key, stored.MEAN).columns.to_numpy(dtype=object)}
    kept |= stored.describe_samples(Source(compact), [keys.CELL_TYPE], fit.hierarchy)
    varm = {keys.slot(keys.MULTILEVEL, part): values for part, values in arrays.items()}
    storage.write(compact, storage.Result(keys.MULTILEVEL, deepcopy(kept), varm=varm))

    for name, entry in source.adata.uns.items():
        if _ranks_markers_of(ranking := storage.loaded(entry), key, fit.fit_id):
            params = {**ranking["params"], "groupby": keys.CELL_TYPE}
            params.pop("layer", None)
            summary = {"params": params, "cell_types": ranked_types(source, name).to_numpy(dtype=object)}
            storage.write(compact, storage.Result(name, summary | stored.made_from(keys.MULTILEVEL, fit)))
    return compact


def _describe_types(source: Source, cell_types: pd.Index) -> pd.DataFrame:
    obs = pd.DataFrame({keys.CELL_TYPE: pd.Categorical(cell_types)}, index=cell_types)
    if all(map(source.has_column, (keys.CELL_TYPE, *keys.RNA_PER_CELL))):
        for name in keys.RNA_PER_CELL:
            obs[name] = source.column(name).astype(float).groupby(labels_of(source, keys.CELL_TYPE)).mean()
    return obs


def _in_few_bytes(values: Floats) -> Floats:
    """Return half precision where that loses nothing, and else single."""
    with np.errstate(over="ignore"):
        half = values.astype(np.float16, order="C")
    return half if np.array_equal(half, values, equal_nan=True) else values.astype(np.float32, order="C")


def _ranks_markers_of(entry: Any, key: str, fit_id: str) -> bool:
    return isinstance(entry, Mapping) and "params" in entry and entry.get("fit") == {"key": key, "fit_id": fit_id}
