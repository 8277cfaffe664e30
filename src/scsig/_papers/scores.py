"""How close estimated fractions and profiles are to the truth. NaN marks a value that is not known."""

import numpy as np
from scipy.special import rel_entr
from scipy.stats import rankdata

from .._arrays import Floats

# Rounding error, as a share of the values themselves.
_NO_SPREAD = 1e-6
# The mean gene is put at 100, as in counts per million of 10,000 genes, before 1 is added for the logarithm.
_MEAN_GENE = 100


def fraction_scores(pair: Floats) -> dict[str, Floats]:
    """Score each row of 2 × rows × columns fractions, the estimates and then the truth, where both are known."""
    pair = np.where(np.isnan(pair).any(axis=0), np.nan, pair)
    error = pair[0] - pair[1]
    return {
        "mae": _row_means(np.abs(error)),
        "rmse": np.sqrt(_row_means(error**2)),
        "jensen_shannon": _jensen_shannon(np.nan_to_num(pair)),
        "pearson": _row_correlations(*pair),
        "spearman": _row_correlations(*rankdata(pair, axis=2, nan_policy="omit")),
    }


def _jensen_shannon(pair: Floats) -> Floats:
    totals = pair.sum(axis=2, keepdims=True)
    shares = pair / np.where(totals > 0, totals, np.nan)
    return rel_entr(shares, shares.mean(axis=0)).sum(axis=2).mean(axis=0) / np.log(2)


def centred_logs(linear: Floats) -> Floats:
    """Return the logarithms of samples × genes expression, free of each sample's unit."""
    means = _row_means(linear)[:, None]
    logs = np.log1p(_MEAN_GENE * linear / np.where(means > 0, means, np.nan))
    return logs - _row_means(logs)[:, None]


def profile_scores(estimate: Floats, truth: Floats) -> dict[str, float]:
    """Score samples × genes `centred_logs`. A gene that varies in truth and is estimated as constant has r = 0."""
    varies = ~np.isnan(_row_correlations(truth.T, truth.T))
    return {
        "r_group": _row_correlations(_row_means(estimate.T)[None], _row_means(truth.T)[None])[0],
        "r_across_genes": _row_means(_row_correlations(estimate, truth)[None])[0],
        "log_rmse": np.sqrt(np.nanmean((estimate - truth) ** 2)),
        "r_across_samples": _row_means(np.nan_to_num(_row_correlations(estimate.T, truth.T)[None, varies]))[0],
    }


def _row_means(values: Floats) -> Floats:
    """Return the mean of each row's known values, NaN if it has none."""
    n_known = np.count_nonzero(~np.isnan(values), axis=1)
    return np.nansum(values, axis=1) / np.where(n_known, n_known, np.nan)


def _row_correlations(first: Floats, second: Floats) -> Floats:
    """Return Pearson's r of each pair of rows over the values that both have, NaN if either is constant."""
    unknown = np.isnan(first + second)
    standardised = []
    for values in (np.where(unknown, np.nan, first), np.where(unknown, np.nan, second)):
        centred = values - _row_means(values)[:, None]
        variance = _row_means(centred**2)
        varies = variance > _NO_SPREAD**2 * _row_means(values**2)
        standardised.append(centred / np.sqrt(np.where(varies, variance, np.nan))[:, None])
    return _row_means(standardised[0] * standardised[1]).clip(-1, 1)
