"""Tell a table's samples, which hold numbers of one kind, from other numbers about its genes, such as their lengths."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._arrays import Bools, Floats

_MOST_GENES = 3000
# A difference of 1: in Gini's index of spread, in Kolmogorov's distance, and in powers of ten between the means.
_SPREAD, _SHIFT, _SCALE = 0.45, 0.9, 3
_WEAK, _CLEAR = 0.25, 0.4  # Rank correlations. A gene's length has a weak one with its counts.


def find_strangers(values: Floats, series: Bools, suspect: Bools, trusted: Bools) -> Bools:
    """Find the rows of columns × genes ``values`` that nothing ties to the largest group of columns.

    Two columns are tied if they are of one ``series`` or differ little, and may differ more the better they correlate.
    A ``suspect`` column has to correlate. Beside columns that do, so has any that is not ``trusted`` or just like them.
    """
    values = values[:, :: 1 + values.shape[1] // _MOST_GENES]
    n_genes, ordered, sizes = values.shape[1], np.sort(values), np.sort(np.abs(values)) + 1e-300
    spread, scale = sizes @ np.linspace(-1, 1, n_genes) / sizes.sum(axis=1), np.log10(sizes.mean(axis=1))
    n_below = np.array([own.searchsorted(ordered[:, :: 1 + n_genes // 40].ravel(), "right") for own in ordered])
    # Whole numbers; shares or flags; changes up and down.
    kind = np.column_stack([(values % 1 == 0).all(axis=1), sizes[:, -1] <= 1, ordered[:, n_genes // 5] < 0])
    traits = (spread[:, None] / _SPREAD, n_below / (n_genes * _SHIFT), scale[:, None] / _SCALE, 1.0 * kind)
    difference = sum(np.abs(trait[:, None] - trait).max(axis=2) for trait in traits)

    correlation, error = _rank_correlation(values)
    agreement = np.sign(correlation - _CLEAR) * (np.outer(~suspect, ~suspect) & ~np.eye(len(values), dtype=bool))
    others_agree = agreement.sum() > 2 * agreement.sum(axis=1)
    leeway = ~suspect * (np.where(others_agree & ~trusted, 0.35, 1) + 6 / n_genes)  # A few genes show little.
    correlation = np.where(np.outer(trusted, trusted), np.abs(correlation), correlation)  # Markers exclude each other.
    allowed = np.minimum.outer(leeway, leeway) + 7 * (correlation - error / 2 - _WEAK).clip(min=0)
    is_flag = kind[:, 0] & kind[:, 1] & (n_genes >= 10)  # One such as "expressed" correlates perfectly.
    _, group = connected_components(series | (difference < allowed) & (is_flag[:, None] == is_flag))
    samples = np.bincount(group, ~suspect + spread / 100).argmax()  # Of two lone columns, expression is more uneven.
    return (group != samples) | (_is_sum_of_others(values) & ~series.any(axis=1))


def _is_sum_of_others(values: Floats) -> Bools:
    """Tell the columns that are the sum or the mean of several others, and stand before or after all of them."""
    relative = values / (np.abs(values).max(axis=0) + np.abs(values).mean() + 1e-300)
    # A row of the inverse holds the weights with which the other columns best cancel that one.
    inverse = np.linalg.inv(relative @ relative.T + np.diag(1e-10 * (relative**2).sum(axis=1) + 1e-20))
    weights = np.eye(len(values)) - inverse / inverse.diagonal()[:, None]
    fits = np.abs(relative - weights @ relative).sum(axis=1) < 0.003 * np.abs(relative).sum(axis=1)
    large = np.abs(weights) > 0.05 * weights.max(axis=1, keepdims=True)
    on_one_side = np.maximum(*(side(large & (weights > 0)).sum(axis=1) for side in (np.tril, np.triu)))
    return fits & (on_one_side == large.sum(axis=1).clip(2)) & (values.shape[1] > len(values) + 1)


def _rank_correlation(values: Floats) -> tuple[Floats, Floats]:
    """Return Spearman's correlations and their standard errors. Ties do not lower them, as in a failed library."""
    below, up_to = (np.array([np.sort(own).searchsorted(own, side) for own in values]) for side in ("left", "right"))
    ranks, n_untied = below + up_to - float(values.shape[1]), values.shape[1] - (up_to - below).max(axis=1)
    at_best, error = np.sort(ranks, axis=1), (n_untied - 3).clip(0.1) ** -0.5
    return ranks @ ranks.T / (at_best @ at_best.T + 1e-300), np.maximum.outer(error, error)
