"""Tell a table's samples, which hold numbers of one kind, from other numbers about its genes, such as their lengths."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._arrays import Bools, Floats

_MOST_GENES, _MOST_SAMPLES = 3000, 15
_TOO_MANY_FOR_CHANCE = 40  # steps in the same order
# A difference of 1: in Gini's index of spread, in Kolmogorov's distance, and in powers of ten between the means.
_SPREAD, _SHIFT, _SCALE = 0.45, 0.9, 3
_WEAK, _CLEAR, _STRONG = 0.25, 0.4, 0.6  # Rank correlations. A gene's length has a weak one with its counts.


def find_strangers(values: Floats, series: Bools, suspect: Bools, trusted: Bools, condition: Bools) -> Bools:
    """Find the rows of columns × genes ``values`` that nothing ties to the largest group of columns.

    Two columns are tied if they are of one ``series`` or differ little, and may differ more the better they correlate.
    A ``suspect`` column has to correlate. Beside columns that do, so has any that is not ``trusted`` or just like them.
    One that is named after a ``condition`` need only hold the same kind of number as others that are named as samples.
    """
    values = _thinned(values)
    n_genes, kind = values.shape[1], _kinds(values)
    (difference, spread), (correlation, error) = _difference(values), _rank_correlation(values)
    agreement = np.sign(correlation - _CLEAR) * (np.outer(~suspect, ~suspect) & ~np.eye(len(values), dtype=bool))
    others_agree = agreement.sum() > 2 * agreement.sum(axis=1)
    # A few genes show little.
    leeway = ~suspect * np.where(others_agree & ~trusted, 0.35 + 3 / n_genes, 1 + 6 / n_genes)
    correlation = np.where(np.outer(trusted, trusted), np.abs(correlation), correlation)  # Markers exclude each other.
    allowed = np.minimum.outer(leeway, leeway) + 7 * (correlation - error / 2 - _WEAK).clip(min=0)
    is_flag = kind[:, 0] & kind[:, 1] & (n_genes >= 10)  # One such as "expressed" correlates perfectly.
    _, group = connected_components(series | (difference < allowed) & (is_flag[:, None] == is_flag))
    # Of two lone columns, expression is more uneven.
    tied = group == np.bincount(group, (~suspect | condition) + spread / 100).argmax()
    witnesses = kind[tied & (series.any(axis=1) | condition), 0]
    tied |= condition & np.isin(kind[:, 0], witnesses) & ~is_flag
    return ~tied | (_is_sum_of_others(values) & ~series.any(axis=1))


def is_summary(column: Floats, samples: Floats) -> bool:
    """Tell whether a column is the sum, mean or median of samples × genes, but for rounding."""
    column, samples = _measured(column, samples)
    summaries = (summarise(samples, axis=0) for summarise in (np.nansum, np.nanmean, np.nanmedian))
    return any(np.allclose(column, own, rtol=0.01, atol=0.5 if are_whole(column) else 0.05) for own in summaries)


def resembles_samples(column: Floats, samples: Floats, *, may_be_sample: bool) -> bool:
    """Tell whether a column follows one of samples × genes closely or, if it ``may_be_sample``, has like numbers."""
    column, samples = _measured(column, samples[:: 1 + len(samples) // _MOST_SAMPLES])
    if len(column) < 2:
        return False
    values = np.vstack([column, np.nan_to_num(samples)])
    (difference, _), (correlation, error) = _difference(values), _rank_correlation(values)
    allowed = may_be_sample * (1 + 4 / len(column)) + 7 * (correlation - error - _STRONG).clip(min=0)
    return bool((difference < allowed)[0, 1:].any())


def are_two_measures(values: Floats, one: list[int], other: list[int]) -> bool:
    """Tell whether two sets of rows hold different kinds of number, or one is the other rescaled, row for row."""
    first, second = (np.nan_to_num(_thinned(values)[own[:_MOST_SAMPLES]]) for own in (one, other))
    telling = [own[(own != 0) & (own != 1)] for own in (first, second)]  # Every measure may have zeros, or a floor.
    if not (n_values := min(map(len, telling))):
        return False
    few, many = sorted(np.mean(own % 1 == 0) for own in telling)  # Even estimated counts are often whole.
    # Rescaling keeps the order of a sample's genes. That tells only if the samples differ in theirs.
    order = np.lexsort((second, first))
    steps, in_one_order = np.diff(np.take_along_axis(second, order, axis=1)), (np.diff(first[:, order[0]]) >= 0).all()
    rescaled = (steps >= 0).all() and (steps > 0).sum() >= _TOO_MANY_FOR_CHANCE and not in_one_order
    return bool(many - 6 * few > 0.1 + 2 / np.sqrt(n_values) or (rescaled and (first != second).any()))


def are_whole(values: Floats) -> Bools:
    """Tell the rows that hold only whole numbers."""
    return np.logical_not((_thinned(values) % 1 > 0).any(axis=-1))


def _measured(column: Floats, samples: Floats) -> tuple[Floats, Floats]:
    column, samples = _thinned(column), _thinned(samples)
    both = np.isfinite(column) & np.isfinite(samples).any(axis=0)
    return column[both], samples[:, both]


def _thinned(values: Floats) -> Floats:
    return values[..., :: 1 + values.shape[-1] // _MOST_GENES]


def _kinds(values: Floats) -> Bools:
    """Tell of each row whether it holds whole numbers; shares or flags; changes up and down."""
    return np.column_stack([are_whole(values), np.abs(values).max(axis=1) <= 1, (values < 0).mean(axis=1) > 0.2])


def _difference(values: Floats) -> tuple[Floats, Floats]:
    """Return how much each two rows differ in their kind of number, scale and spread, and the spread of each."""
    n_genes, ordered, sizes = values.shape[1], np.sort(values), np.sort(np.abs(values)) + 1e-300
    spread, scale = sizes @ np.linspace(-1, 1, n_genes) / sizes.sum(axis=1), np.log10(sizes.mean(axis=1))
    n_below = np.array([own.searchsorted(ordered[:, :: 1 + n_genes // 40].ravel(), "right") for own in ordered])
    traits = (spread[:, None] / _SPREAD, n_below / (n_genes * _SHIFT), scale[:, None] / _SCALE, 1.0 * _kinds(values))
    return np.sum([np.abs(trait[:, None] - trait).max(axis=2) for trait in traits], axis=0), spread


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
