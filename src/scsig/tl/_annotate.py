"""Label cells or clusters from a fitted reference."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._annotation.calls import Calls, Tree
from .._annotation.model import Model, fit_model
from .._arrays import Ints, Seed
from .._data import keys, storage
from .._data.groups import find_groups
from .._data.messages import listing, warn
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._parallel import map_blocks, one_blas_thread
from .._reference.reference import Reference, load_reference
from ._annotate_inputs import as_rows, read_cells, sample_cells, stream_cells, subtypes_among, usable_genes
from ._annotate_result import name_cells, summarise, supporting_genes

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

    The data is treated as one more study: its shift from the reference and its types' frequencies are learnt on up to
    about 5,000 cells. A cell is scored by its own counts and by those of cells like it. Cells are unknown if they lack
    markers of their closest type and express genes that belong to others, or to none. Backed and Dask data is streamed.

    Parameters
    ----------
    adata
        Cells × genes counts, best with all genes and not only the variable ones.
    reference
        A reference fitted by :func:`fit_multilevel`. It may be compact, or made from profiles. Of a
        hierarchy, the leaves are the labels.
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
        The chance that the label is right, calibrated across studies. For a cluster, the share of its cells that it
        should be right for. It is at most about 0.8 in a query of one type, which could be a relative that the
        reference lacks.
    ``obs["scsig_parent"]``, ``obs["scsig_parent_confidence"]``
        If the reference has a hierarchy: the lowest node above the label that is 90% sure, or else the highest, and
        the chance that it is right. A type at the top of the hierarchy is its own parent.
    ``uns["scsig"]["summary"]``
        A row per cluster, or else per label and closest type: ``cell_type``, ``closest``, ``n_cells``, mean
        ``confidence``, any ``parent`` and ``parent_confidence``, and the ``genes`` that support the label. Those of
        an unknown group are the genes that it expresses above every known type.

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
    counts = counts[:, genes.data]
    if not (filled := counts.sum(axis=1) > 0).any():
        raise ValueError("The cells have no count of any gene shared with the reference.")
    if not filled.all():
        sampled, counts = sampled[filled], counts[filled]
    tree, subtypes = _tree_of(fit), subtypes_among(fit.genes[genes.reference])
    with one_blas_thread:
        model = fit_model(counts, fit.mean[genes.reference], fit.own_variance[genes.reference], subtypes, random)
        if clusters is None:
            calls = _label_cells(model, matrix, genes.data, tree)
        else:
            seen, group = np.unique(cluster[sampled], return_inverse=True)
            calls = model.label_groups(group, tree).take(pd.Index(seen).get_indexer(cluster))
    if (empty := np.isnan(calls.unknown) & (cluster >= 0)).any():
        warn(f"These cells have no count of any shared gene, and no label: {listing(source.adata.obs_names[empty])}.")

    cells, unknown = name_cells(calls, unknown_above, fit), calls.unknown > unknown_above
    row = unknown * len(fit.cell_types) + calls.closest if clusters is None else cluster
    summary = summarise(cells, row, pd.Categorical.from_codes(calls.closest, fit.cell_types))
    genes_of_rows = supporting_genes(
        model, row[sampled], calls.take(sampled), unknown_above, source.adata.var_names[genes.data]
    )
    summary["genes"] = genes_of_rows.reindex(summary.index, fill_value="")
    if clusters is not None:
        summary.insert(0, "cluster", clusters.labels[groupby].astype(str).to_numpy()[summary.index])
    record = {
        "summary": summary.reset_index(drop=True).rename(index=str),
        "params": {"unknown_above": float(unknown_above)} | ({} if groupby is None else {"groupby": groupby}),
    }
    obs = {keys.slot(key_added, part): values.values for part, values in cells.items()}
    return source.store(storage.Result(key_added, record, obs=obs), copy=copy)


def _tree_of(reference: Reference) -> Tree:
    nodes = pd.Index([*reference.cell_types, *reference.lineages])
    paths = [nodes.get_indexer(reference.hierarchy.path(leaf)[::-1]) for leaf in reference.cell_types]
    steps = np.arange(1, max(2, *map(len, paths)))
    return Tree(
        below=np.array([np.bincount(path, minlength=len(nodes)) for path in paths], dtype=float),
        ancestors=np.array([path.take(steps, mode="clip") for path in paths]),
    )


def _label_cells(model: Model, matrix: Any, shared: Ints, tree: Tree) -> Calls:
    def label(values: Any, gene_of_column: Ints, cells: slice) -> Calls:
        return model.label_cells(as_rows(values[cells]), gene_of_column, tree)

    parts = []
    for values, gene_of_column in stream_cells(matrix, shared, model.genes):
        parts += map_blocks(partial(label, values, gene_of_column), values.shape[0], _CELLS_IN_A_BLOCK)
    return Calls.joined(parts)
