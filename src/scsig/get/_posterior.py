"""A fit's posterior summaries as one long table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._data import keys
from .._data.genes import positions_of
from .._data.source import Data, Source
from .._reference.reference import MEAN, SD, STUDY_SD, TABLES, load_reference, origin_of, read_fit_record, read_part


def posterior(
    adata: Data, genes: str | Sequence[str] | None = None, *, key: str = keys.MULTILEVEL, modality: str | None = None
) -> pd.DataFrame:
    """Return the posterior of :func:`scsig.tl.fit_multilevel`, a row per gene and cell type.

    Parameters
    ----------
    adata
        A fitted reference.
    genes
        The genes to return, in this order. By default all.
    key
        The fit to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    The columns ``gene``, ``cell_type``, and one for each table of the fit: ``mean``, ``sd``, ``study_sd``,
    ``overdispersion``, ``q10``, ``q50``, ``q90``, ``study_share``, ``study_log_bayes_factor``, and after NUTS
    ``r_hat``, ``ess`` and ``divergent``. The inner nodes of a hierarchy follow its leaves.
    NaN means not measured. For a reference from moments, ``sd`` and ``study_sd`` are always NaN: moments do not
    say how well a mean is known, or how studies differ.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> len(scsig.get.posterior(samples, samples.var_names[:3]))
    15
    """
    source = Source(adata, modality)
    record = read_fit_record(source, key)
    known = source.adata.var_names
    rows = slice(None) if genes is None else positions_of(genes, known, load_reference(source, key).gene_ids)
    stored = [part for part in TABLES if part == MEAN or keys.slot(key, part) in source.adata.varm]
    tables = {part: read_part(source, key, part).iloc[rows] for part in stored}
    if origin_of(record) == "moments":  # Its stored zeros only tell the models to add no variance.
        tables |= dict.fromkeys((SD, STUDY_SD), np.nan * tables[MEAN])
    names, nodes = tables[MEAN].axes
    labels = {"gene": names.repeat(len(nodes)), "cell_type": nodes[np.tile(np.arange(len(nodes)), len(names))]}
    return pd.DataFrame(labels | {part: table[nodes].to_numpy().ravel() for part, table in tables.items()})
