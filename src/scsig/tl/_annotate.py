"""Label cells or clusters from a fitted reference."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._annotation.model import Calls, Model, fit_model
from .._arrays import Ints, Seed
from .._core import keys, storage
from .._core.groups import find_groups
from .._core.messages import listing, warn
from .._core.reference import load_reference
from .._core.scale import ValueRange, require_counts
from .._core.source import Data, Source
from .._parallel import map_blocks
from ._annotate_inputs import as_rows, read_cells, sample_cells, stream_cells, usable_genes
from ._blade_inputs import prior_of

UNKNOWN = "unknown"
_CONFIDENCE = "confidence"
_N_SUPPORTING_GENES = 10
_CELLS_IN_A_BLOCK = 1000


def annotate(
    adata: Data,
    reference: Data,
    *,
    groupby: str | None = None,
    layer: str | None = None,
    unknown_above: float = 0.5,
    reference_key: str = keys.MULTILEVEL,
    rng: Seed = 0,
    key_added: str = keys.ANNOTATION,
    modality: str | None = None,
    reference_modality: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Label cells or clusters with the reference's cell types, or as ``"unknown"``.

    The data is treated as one more study: its shift from the reference is learnt, gene by gene, on up to about 5,000
    cells. A cell is scored by its own counts and by those of cells like it. Cells are unknown if they express genes
    that no reference type does and lack the pattern of their closest type. A missing type that has a close relative
    in the reference usually gets that relative's name. Backed and Dask data is streamed.

    Parameters
    ----------
    adata
        Cells × genes counts, best with all genes and not only the variable ones.
    reference
        A reference fitted by :func:`fit_multilevel`. Of a hierarchy, the leaves are used.
    groupby
        An ``obs`` column of clusters, each of which then gets one label, from its share of the 5,000 cells.
    layer
        The layer that holds the counts, by default ``X``. Log-normalised values are refused.
    unknown_above
        The chance of being no known type above which the label is ``"unknown"``. 1 always names the closest type.
    reference_key
        The fit to read.
    rng
        Seeds the choice of cells and their clustering.
    key_added
        The name of the result, and the prefix of its slots.
    modality, reference_modality
        The modalities to use, for a MuData.
    copy
        Return a copy instead of writing in place.

    Returns
    -------
    ``None``, or the copy.

    ``obs["scsig_cell_type"]``
        The label. It is missing for a cell without a cluster, or without a count of any shared gene.
    ``obs["scsig_confidence"]``
        The model's probability of the label, which is no calibrated error rate. For a cluster, its cells' mean.
    ``uns["scsig"]["summary"]``
        A row per cluster, or else per label and closest type: ``cell_type``, ``closest``, ``n_cells``, mean
        ``confidence``, and the ``genes`` that support the label. Those of an unknown group are its novel genes.

    Examples
    --------
    >>> import scsig
    >>> cells = scsig.datasets.atlas()
    >>> new = cells.obs["study"] == cells.obs["study"].iloc[0]
    >>> reference = scsig.pp.pseudobulk(cells[~new], "cell_type", sample_key="donor", study_key="study")
    >>> scsig.tl.fit_multilevel(reference)
    >>> query = cells[new].copy()
    >>> scsig.tl.annotate(query, reference)
    >>> list(query.uns["scsig"]["summary"]["cell_type"])
    ['B', 'Dendritic', 'Monocyte', 'NK', 'T']
    """
    source = Source(adata, modality)
    storage.require_valid_key(key_added)
    label_slot, confidence_slot = (keys.slot(key_added, part) for part in (keys.CELL_TYPE, _CONFIDENCE))
    if not 0 < unknown_above <= 1:
        raise ValueError(f"`unknown_above` must be above 0 and at most 1, not {unknown_above}.")
    fit = load_reference(Source(reference, reference_modality), reference_key)
    if len(fit.cell_types) < 2:
        raise ValueError(
            f"Annotation chooses between cell types, and the reference has only {listing(fit.cell_types)}."
        )
    matrix = source.matrix(layer)
    clusters = None if groupby is None else find_groups({groupby: source.column(groupby)})
    cluster = np.zeros(source.adata.n_obs, dtype=int) if clusters is None else clusters.of_cell

    random = np.random.default_rng(rng)
    sampled = sample_cells(source.adata.obs_names, cluster, random)
    counts = read_cells(matrix, sampled)
    require_counts(ValueRange.of(counts.data), source, layer)
    genes = usable_genes(source, fit, counts)
    counts = counts[:, genes.data].sorted_indices()
    if not (filled := counts.sum(axis=1) > 0).any():
        raise ValueError("The cells have no count of any gene shared with the reference.")
    sampled, prior = sampled[filled], prior_of(fit).of_genes(genes.reference)
    model = fit_model(counts[filled], prior, None if clusters is None else cluster[sampled], random)

    if clusters is None:
        calls = _label_cells(model, matrix, genes.data)
    else:
        calls = model.states.take(pd.Index(np.unique(cluster[sampled])).get_indexer(cluster))
    if (empty := np.isnan(calls.unknown) & (cluster >= 0)).any():
        warn(f"These cells have no count of any shared gene, and no label: {listing(source.adata.obs_names[empty])}.")
    unknown = calls.unknown > unknown_above
    confidence = np.where(unknown, calls.unknown, calls.probability * (1 - calls.unknown)).astype(np.float32)

    row = unknown * len(fit.cell_types) + calls.closest if clusters is None else cluster
    cells = pd.DataFrame({"unknown": unknown, "closest": calls.closest, _CONFIDENCE: confidence}, index=row)
    summary = _summarise(cells.dropna(), row[sampled], model, fit.cell_types, source.adata.var_names[genes.data])
    labels = pd.Categorical(summary[keys.CELL_TYPE]).take(summary.index.get_indexer(row), allow_fill=True)
    labels[np.isnan(confidence)] = np.nan
    if clusters is not None:
        summary.insert(0, "cluster", clusters.labels[groupby].astype(str).to_numpy()[summary.index])
    record = {
        "summary": summary.reset_index(drop=True).rename(index=str),
        "params": {"unknown_above": float(unknown_above)} | ({} if groupby is None else {"groupby": groupby}),
    }
    return source.store(
        storage.Result(key_added, record, obs={label_slot: labels, confidence_slot: confidence}), copy=copy
    )


def _label_cells(model: Model, matrix: Any, shared: Ints) -> Calls:
    def label(values: Any, gene_of_column: Ints, cells: slice) -> Calls:
        return model.label(as_rows(values[cells]), gene_of_column)

    parts = []
    for values, gene_of_column in stream_cells(matrix, shared, model.genes):
        parts += map_blocks(partial(label, values, gene_of_column), values.shape[0], _CELLS_IN_A_BLOCK)
    return Calls.joined(parts)


def _summarise(cells: pd.DataFrame, sampled: Ints, model: Model, types: pd.Index, shared: pd.Index) -> pd.DataFrame:
    """Describe the rows by which ``cells`` are indexed. ``sampled`` is the row of each cell that was fitted on."""
    grouped = cells.groupby(level=0)
    first = grouped.first()
    seen, group = np.unique(sampled, return_inverse=True)
    evidence = model.evidence(group)
    unknown, closest = (first.loc[seen, column].to_numpy() for column in ("unknown", "closest"))
    strength = pd.DataFrame(
        np.where(unknown[:, None], evidence.novel(), evidence.support(closest)), seen, shared[model.genes]
    )
    genes = {
        row: ", ".join(values[values > 0].nlargest(_N_SUPPORTING_GENES).index) for row, values in strength.iterrows()
    }
    columns = {
        keys.CELL_TYPE: np.where(first["unknown"], UNKNOWN, types[first["closest"]]),
        "closest": types[first["closest"]],
        keys.N_CELLS: grouped.size(),
        _CONFIDENCE: grouped[_CONFIDENCE].mean(),
        "genes": [genes.get(row, "") for row in first.index],
    }
    return pd.DataFrame(columns, index=first.index)
