"""Ranked markers as one long table."""

import numpy as np
import pandas as pd

from .._data import keys, storage
from .._data.messages import unknown_name
from .._data.source import Data, Source
from .._reference.markers import best_first, compare, ranked_types, require_number_of_genes, rivals_of
from .._reference.reference import load_reference, require_same_fit


def markers(
    adata: Data,
    cell_type: str | None = None,
    *,
    n: int | None = None,
    key: str = keys.RANK_MARKERS,
    modality: str | None = None,
) -> pd.DataFrame:
    """Return the markers that :func:`scsig.tl.rank_markers` ranked, best first within each cell type.

    Parameters
    ----------
    adata
        A fitted reference with ranked markers.
    cell_type
        One type, by default all.
    n
        The most markers of each type. By default all genes that are higher in the type than in any rival.
    key
        The ranking to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A row per marker, with ``cell_type``, ``gene``, ``second_fold_change`` (log2), ``lower_bound`` (on that, above 0
    for a sure marker), ``score`` (that it is ranked by), ``runner_up`` (the highest rival), ``mean`` (log abundance)
    and ``rank`` (from 1).

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.rank_markers(samples)
    >>> len(scsig.get.markers(samples, n=2))
    10
    """
    if n is not None:
        require_number_of_genes(n)
    source = Source(adata, modality)
    record = storage.read_record(source.adata, key, "tl.rank_markers")
    fit_key = require_same_fit(source, key, "tl.rank_markers")
    ranked, params = ranked_types(source, key), record["params"]
    if cell_type is not None and str(cell_type) not in ranked:
        raise unknown_name("ranked cell type", cell_type, ranked)
    reference = load_reference(source, fit_key, ranked)
    rivals = rivals_of(reference, siblings=params["siblings"])

    tables = []
    for own in list(rivals) if cell_type is None else [ranked.get_loc(str(cell_type))]:
        found = compare(reference, own, rivals[own], params["level"], params["background"])
        order = best_first(pd.DataFrame(found.score, reference.genes))[:, 0]
        best = order[found.ratio[order] > 0][: n and int(n)]
        columns = {
            "cell_type": reference.cell_types[own],
            "gene": reference.genes[best],
            "second_fold_change": found.ratio[best],
            "lower_bound": found.bound[best],
            "score": found.score[best],
            "runner_up": reference.cell_types[found.runner_up[best]],
            "mean": reference.mean[best, own],
            "rank": np.arange(1, len(best) + 1),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
