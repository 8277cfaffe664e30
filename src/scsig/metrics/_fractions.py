"""Measures of estimated fractions."""

from typing import Literal

import numpy as np
import pandas as pd

from .._data import keys
from .._data.messages import require_choice
from .._papers.scores import fraction_scores
from ._tables import aligned


def score_fractions(
    estimated: pd.DataFrame, truth: pd.DataFrame, *, by: Literal["cell_type", "sample", "all"] = "cell_type"
) -> pd.DataFrame:
    """Compare estimated with true fractions.

    Parameters
    ----------
    estimated, truth
        Samples × types tables, aligned by name. Every sample and type of ``truth`` is scored as it stands, without
        renormalising. A pair with NaN on either side is skipped.
    by
        Give a row for each type (across samples), for each sample (across types), or one for all values together.

    Returns
    -------
    The columns ``mae`` (mean absolute error), ``rmse``, ``jensen_shannon`` (the divergence in bits, from 0 to 1,
    after scaling each side to sum to 1), ``pearson`` and ``spearman``. A correlation with a constant is NaN.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort()
    >>> scores = scsig.metrics.score_fractions(bulk.obsm["true_rna_shares"], bulk.obsm["true_fractions"])
    >>> list(scores.columns), len(scores)
    (['mae', 'rmse', 'jensen_shannon', 'pearson', 'spearman'], 5)
    """
    require_choice("by", by, ("cell_type", "sample", "all"))
    # A table taken straight from obsm has escaped labels.
    stored = {keys.escape(str(label)): label for label in estimated.columns}
    truth = truth.rename(columns=lambda label: label if label in estimated.columns else stored.get(label, label))
    pair = np.array([aligned(estimated, truth.index, truth.columns, "estimated"), truth.to_numpy(dtype=float)])
    if (pair < 0).any():
        raise ValueError(f"Fractions cannot be negative, but one is {np.nanmin(pair):.3g}.")
    rows, names = {
        "cell_type": (pair.transpose(0, 2, 1), truth.columns),
        "sample": (pair, truth.index),
        "all": (pair.reshape(2, 1, -1), ["all"]),
    }[by]
    return pd.DataFrame(fraction_scores(rows), names)
