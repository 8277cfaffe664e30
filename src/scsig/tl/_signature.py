"""Signature matrices for the linear methods."""

from typing import Literal

import numpy as np
import pandas as pd

from .. import get
from .._arrays import Ints
from .._data import keys
from .._data.genes import GeneIndex
from .._data.messages import listing, require_choice, warn
from .._data.names import order_by_name
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._normalisation.depth import compute_size_factors
from .._papers.signature import TypeSummary, against_the_rest, best_conditioned_size, take_in_turn
from .._reference.cell_types import default_key, numbered_types
from .._reference.unmeasured import with_unmeasured_as_nan


def signature(
    adata: Data,
    *,
    n_genes: int | tuple[int, int],
    layer: str | None = None,
    method: Literal["cibersortx", "markers"] = "cibersortx",
    cell_type_key: str | None = None,
    study_key: str | None = None,
    q_value: float = 0.01,
    markers_key: str = keys.RANK_MARKERS,
    modality: str | None = None,
) -> pd.DataFrame:
    """Build a signature: each type's mean expression of the genes that best tell the types apart.

    The types take turns to add their next best gene. Only genes that every type measured in some sample qualify.

    Parameters
    ----------
    adata
        Samples × genes counts or TPM of sorted samples or pseudobulks, NaN where unmeasured.
    n_genes
        The number of genes in all. Of a range ``(smallest, largest)``, the size with the lowest condition number.
    layer
        The layer to read, by default ``X``. Pass ``"adjusted"`` for the result of :func:`adjust`.
    method
        ``"cibersortx"`` tests each type against all other samples (Welch's test on log2 CPM), and orders the
        significant genes by fold change. ``"markers"`` follows the ranking of :func:`rank_markers`.
    cell_type_key
        The ``obs`` column of cell types; by default that of :func:`scsig.pp.pseudobulk`, or else ``"cell_type"``.
    study_key
        The column of studies; by default that of the fit or of :func:`scsig.pp.pseudobulk`, or else ``"study"``.
    q_value
        The false discovery rate for ``"cibersortx"``.
    markers_key
        The key of the ranking for ``"markers"``.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    Genes × types counts per million, best genes first. It is shorter, with a warning, if too few genes qualify.

    Examples
    --------
    >>> import scsig
    >>> scsig.tl.signature(scsig.datasets.catalogue(), n_genes=50).shape
    (50, 5)
    """
    require_choice("method", method, ("cibersortx", "markers"))
    if not 0 < q_value <= 1:
        raise ValueError(f"`q_value` must lie above 0 and at most at 1, not {q_value}.")
    source = Source(adata, modality)
    types, labels = numbered_types(source, cell_type_key)
    if len(labels) < 2:
        raise ValueError(f"A signature needs at least two cell types, but there is only {listing(labels)}.")
    smallest, largest = _size_range(n_genes, len(labels))
    of_fit = source.adata.uns.get(keys.MULTILEVEL, {}).get("study_key")
    study_key = study_key or of_fit or default_key(source, "study_key", keys.STUDY)
    summary, genes = _summarise(source, layer, study_key, types, labels)

    if method == "markers":
        markers = get.markers(adata, key=markers_key, modality=modality)
        positions = [genes.get_indexer(markers["gene"][markers["cell_type"] == label]) for label in labels]
        rankings = [ranking[ranking >= 0] for ranking in positions]
    else:
        rankings = _rank_by_fold_change(summary, q_value, labels)
    if unmarked := [label for label, ranking in zip(labels, rankings, strict=True) if not len(ranking)]:
        warn(f"No gene of the signature is a marker of {listing(unmarked)}.")
    chosen = take_in_turn(rankings)
    if len(chosen) < smallest:
        warn(f"Only {len(chosen):,} genes qualify for the signature, of {smallest:,} asked for.")
    chosen = chosen[: best_conditioned_size(summary.mean[chosen], smallest, largest)]
    return pd.DataFrame(summary.mean[chosen], genes[chosen], labels)


def _size_range(n_genes: int | tuple[int, int], n_types: int) -> tuple[int, int]:
    sizes = np.atleast_1d(n_genes)
    if len(sizes) > 2 or sizes.dtype.kind not in "iu" or not n_types <= sizes[0] <= sizes[-1]:
        raise ValueError(f"`n_genes` must be a whole number or a rising pair, at least {n_types}, not {n_genes!r}.")
    return int(sizes[0]), int(sizes[-1])


def _summarise(
    source: Source, layer: str | None, study_key: str | None, types: Ints, labels: pd.Index
) -> tuple[TypeSummary, pd.Index]:
    """Summarise the genes that all types measured, in the order of their names."""
    index = GeneIndex(source.adata.var_names)
    genes = index.usable("the data")
    genes = genes[order_by_name(index.names[genes])]
    counts = source.dense(layer)
    require_counts(ValueRange.of(counts), source, layer)
    if study_key is not None:  # Zeros that another tool's outer join filled in would make the best markers.
        counts = with_unmeasured_as_nan(counts, source, source.column(study_key), pd.Series(types).where(types >= 0))
    counts = counts[np.ix_(types >= 0, genes)].astype(float, copy=False)
    _, depth = compute_size_factors(counts)
    counts, types = counts[depth > 0] / depth[depth > 0, None], types[types >= 0][depth > 0]
    measured = np.array([np.isfinite(counts[types == position]).any(axis=0) for position in range(len(labels))])
    usable = measured.all(axis=0)
    if empty := [
        label for position, label in enumerate(labels) if not (counts[types == position] > 0)[:, usable].any()
    ]:
        raise ValueError(f"{listing(empty)} have no counts on the {usable.sum():,} genes that all types measured.")
    return TypeSummary.of(counts[:, usable], types), source.adata.var_names[genes[usable]]


def _rank_by_fold_change(summary: TypeSummary, q_value: float, labels: pd.Index) -> list[Ints]:
    fold_change, q_values = against_the_rest(summary)
    qualifies = (fold_change > 0) & (q_values <= q_value)
    if (untested := ~qualifies.any(axis=0)).any():
        warn(f"No gene has a q-value below {q_value} in {listing(labels[untested])}; fold change alone ranks them.")
        qualifies |= untested & (fold_change > 0)
    order = np.argsort(-fold_change, axis=0, kind="stable")
    return [genes[passes[genes]] for genes, passes in zip(order.T, qualifies.T, strict=True)]
