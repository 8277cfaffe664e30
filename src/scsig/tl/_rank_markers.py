"""Rank each cell type's markers by a posterior bound on their second-fold-change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._data import keys, storage
from .._data.messages import listing, warn
from .._data.source import Data, Source
from .._reference.markers import (
    DEFAULT_BACKGROUND,
    DEFAULT_LEVEL,
    best_first,
    compare,
    marker_slots,
    require_level,
    rivals_of,
)
from .._reference.reference import load_reference, made_from

_LEVEL_OF_A_MARKER = 0.9


def rank_markers(
    adata: Data,
    *,
    cell_types: Sequence[str] | None = None,
    siblings: bool = False,
    level: float = DEFAULT_LEVEL,
    background: float = DEFAULT_BACKGROUND,
    key: str = keys.MULTILEVEL,
    key_added: str = keys.RANK_MARKERS,
    modality: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Rank genes by how surely they are higher in one cell type than in every other.

    The second-fold-change is a gene's abundance in a type over that in its highest rival. The plain ratio favours
    barely expressed genes. The score is therefore a lower bound on the ratio to the rival plus a background, from
    the joint posterior, in which the effects of shared studies cancel. A gene that a rival never measured is NaN
    and ranks last. A type that the fit found to be only a mixture of others is nobody's rival.

    Parameters
    ----------
    adata
        A reference fitted by :func:`fit_multilevel`.
    cell_types
        Compare only these with each other. They may be inner nodes. By default all leaves, or with ``siblings`` all
        nodes.
    siblings
        Compare each node of the hierarchy only with the other children of its parent.
    level
        The posterior probability with which the ratio to each rival exceeds its bound.
    background
        Counts at size factor 1 that are added to the rival for the score. 0 ranks by the bound on the plain ratio.
    key
        The fit to read.
    key_added
        The name of the result.
    modality
        The modality to use, for a MuData.
    copy
        Return a copy instead of writing in place.

    Returns
    -------
    ``None``, or the copy.

    ``varm["second_fold_change"]``, ``varm["rank_markers_score"]``
        Genes × types, in log2: the ratio, which is negative where a rival is higher, and the score.
    ``uns["rank_markers"]``
        The same in the layout of :func:`scanpy.tl.rank_genes_groups`, with NaN for p-values. Pass
        ``key="rank_markers"`` to scanpy's accessors. Its plots take unmeasured genes for silent ones: use
        :func:`scsig.pl.marker_dotplot` and :func:`scsig.pl.marker_heatmap`.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.rank_markers(samples)
    >>> samples.varm["second_fold_change"].shape
    (200, 5)
    """
    source = Source(adata, modality)
    storage.require_valid_key(key_added)
    if key_added == key:
        raise ValueError(f"`key_added` would overwrite the fit in uns[{key!r}].")
    require_level(level)
    if not 0 <= background < np.inf:
        raise ValueError(f"`background` must be a number of at least 0, not {background}.")
    reference = load_reference(source, key)
    if cell_types is not None:
        reference = load_reference(source, key, sorted({str(node) for node in np.atleast_1d(cell_types)}))
    elif siblings:
        reference = load_reference(source, key, [*reference.cell_types, *reference.lineages])
    rivals = rivals_of(reference, siblings=siblings)
    if not rivals:
        raise ValueError(f"Markers need two cell types to compare, and {listing(reference.cell_types)} has no rival.")

    groups = reference.cell_types[list(rivals)]
    ratios, scores = (pd.DataFrame(np.nan, reference.genes, groups) for _ in range(2))
    without_marker = []
    for group, (own, others) in zip(groups, rivals.items(), strict=True):
        found = compare(reference, own, others, level, background)
        ratios[group], scores[group] = found.ratio, found.score
        if level < _LEVEL_OF_A_MARKER or not (found.bound > 0).any():
            found = compare(reference, own, others, _LEVEL_OF_A_MARKER, background)
        if not (found.bound > 0).any():
            without_marker.append(group)
    if without_marker:
        warn(f"Found no marker of {listing(without_marker, 30)}: no gene is clearly higher there than in every rival.")

    record = _scanpy_layout(ratios, scores)
    record["params"] = {
        "groupby": reference.cell_type_key or keys.CELL_TYPE,
        "reference": "rest",
        "method": "second_fold_change",
        "use_raw": False,
        "level": level,
        "background": background,
        "siblings": bool(siblings),
    } | ({"layer": reference.layer} if reference.layer else {})
    record |= made_from(key, reference)
    return source.store(
        storage.Result(key_added, record, varm=dict(zip(marker_slots(key_added), (ratios, scores), strict=True))),
        copy=copy,
    )


def _scanpy_layout(ratios: pd.DataFrame, scores: pd.DataFrame) -> dict:
    groups = list(scores.columns)
    orders = list(best_first(scores).T)
    unknown = [np.full(len(scores), np.nan, dtype=np.float32)] * len(groups)
    columns = {
        "names": [scores.index.to_numpy(dtype=object)[order] for order in orders],
        "scores": [scores[group].to_numpy(np.float32)[order] for group, order in zip(groups, orders, strict=True)],
        "logfoldchanges": [
            ratios[group].to_numpy(np.float32)[order] for group, order in zip(groups, orders, strict=True)
        ],
        "pvals": unknown,
        "pvals_adj": unknown,
    }
    return {
        name: np.rec.fromarrays(arrays, dtype=[(group, arrays[0].dtype) for group in groups])
        for name, arrays in columns.items()
    }
