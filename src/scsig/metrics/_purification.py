"""Measures of purified profiles, beside what doing nothing would score."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.source import Source
from .._papers.scores import centred_logs, profile_scores
from ._tables import aligned


def score_purification(
    purified: AnnData | pd.DataFrame,
    truth: AnnData | pd.DataFrame,
    *,
    prior: pd.Series | None = None,
    bulk: AnnData | pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Compare one cell type's purified profiles with the true ones, and with two baselines.

    All inputs are linear, each sample in a unit of its own: a sample is scaled to a mean of 100, log-transformed as
    ``log(1 + x)`` and centred. Every row is scored on the values that all inputs have.

    Parameters
    ----------
    purified
        Samples × genes estimates, as from :func:`scsig.get.purified`.
    truth
        Samples × genes, such as ``bulk.to_df("true_T")``. Its samples and genes are the ones scored.
    prior
        The reference's linear profile of the type: what one would answer without the bulk.
    bulk
        The bulk samples: what one would answer without the reference.

    Returns
    -------
    A row for ``"purified"``, and for ``"prior"`` and ``"bulk"`` if given, with the columns

    ``r_group``, ``r_across_genes``
        The BLADE paper's measures: Pearson's r across genes of the mean profile, and its mean over samples. The
        prior alone scores highly on both.
    ``log_rmse``
        The root mean squared error on the natural-log scale. Compare it with the prior's.
    ``r_across_samples``
        The mean over genes of Pearson's r across samples, where a constant estimate counts as 0. Compare it with the
        bulk's.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort()
    >>> scores = scsig.metrics.score_purification(bulk.to_df("true_NK"), bulk.to_df("true_T"), bulk=bulk)
    >>> scores.shape
    (2, 4)
    """
    truth = _as_table(truth)
    tables = {"truth": truth, "purified": _as_table(purified)}
    if prior is not None:
        tables["prior"] = pd.DataFrame(np.tile(prior, (len(truth), 1)), truth.index, prior.index)
    if bulk is not None:
        tables["bulk"] = _as_table(bulk)
    values = {name: aligned(table, truth.index, truth.columns, name) for name, table in tables.items()}
    for name, linear in values.items():
        if (linear < 0).any() or np.isinf(linear).any():
            raise ValueError(f"`{name}` must be linear expression, but it holds negative or infinite values.")
    unknown = np.isnan(sum(values.values()))
    if unknown.all():
        raise ValueError("No value is known in all of the inputs.")
    logs = {name: centred_logs(np.where(unknown, np.nan, linear)) for name, linear in values.items()}
    true_logs = logs.pop("truth")
    return pd.DataFrame({name: profile_scores(estimate, true_logs) for name, estimate in logs.items()}).T


def _as_table(data: AnnData | pd.DataFrame) -> pd.DataFrame:
    return (
        data if isinstance(data, pd.DataFrame) else pd.DataFrame(Source(data).dense(), data.obs_names, data.var_names)
    )
