"""Tell a table's samples from columns of other numbers about its genes, such as their lengths or identifiers.

Samples of different tissues or depths differ in many ways, so no one difference is enough. The thresholds were chosen
on tables of bulk samples, sorted cells, single cells and signatures, whole and filtered, with and without such columns.
"""

import numpy as np

from .._arrays import Bools, Floats, Ints

_COLUMNS_AT_EACH_END = 15  # Annotation stands before the samples or after them.
_MOST_GENES = 3000
_LEAST_SILENT_GENES = 1000
_LARGEST_LOG = 30
# In a sample, the highest 2% of genes hold about 40% of the total. Of gene lengths or numbers of exons, about 10%.
_TOP_GENES, _EVEN_TOP_SHARE, _TIMES_MORE_EVEN = 0.02, 0.15, 1.5
# Rank correlations between two columns.
_UNRELATED, _WEAK, _STRONG = 0.3, 0.5, 0.6
_FAR_APART = 0.6  # The largest gap between two columns' distribution functions (Kolmogorov's distance).


def find_annotation(values: Floats) -> Ints:
    """Return which of columns × genes ``values`` are no samples, as most of the other columns show."""
    position = np.arange(len(values))
    ends = np.flatnonzero(np.minimum(position, position[::-1]) < _COLUMNS_AT_EACH_END)
    ends = ends[np.isfinite(values[ends]).mean(axis=1) > 0.1]  # An empty column would leave no gene to compare on.
    values = values[ends]
    values = values[:, np.isfinite(values).all(axis=0)]
    silent = 2 * np.count_nonzero(values, axis=0) <= len(values)
    if len(values) < 2 or silent.all():
        return ends[:0]
    return ends[_high_in_silent_genes(values, silent) | _unlike_the_others(values[:, ~silent])]


def _high_in_silent_genes(values: Floats, silent: Bools) -> Bools:
    if silent.sum() < _LEAST_SILENT_GENES:
        return np.zeros(len(values), dtype=bool)
    return values.all(axis=1) & (10 * np.median(values[:, silent], axis=1) > np.median(values[:, ~silent], axis=1))


def _unlike_the_others(values: Floats) -> Bools:
    """Flag a column that is too even to be expression, or that stands apart from columns which agree closely."""
    top = _top_share(values)
    values = values[:, :: 1 + values.shape[1] // _MOST_GENES]
    ordered = np.sort(values, axis=1)
    correlation, margin = _rank_correlation(values, ordered)
    too_even = (top[:, None] < np.minimum(_EVEN_TOP_SHARE, top / _TIMES_MORE_EVEN)) & (correlation + margin < _WEAK)
    apart = (np.abs(correlation) + margin < _UNRELATED) & (_distance(ordered) > _FAR_APART)
    others_agree = len(values) > 2 and _most(_most(correlation > _STRONG))
    return _most(too_even) | (_most(apart) & others_agree)


def _most(holds: Bools) -> Bools:
    return 2 * holds.sum(axis=-1) >= holds.shape[-1]


def _top_share(values: Floats) -> Floats:
    """Return the share of each column's total that its highest genes hold, with logarithms undone."""
    logged = (values.max(axis=1) <= _LARGEST_LOG) & (values % 1).any(axis=1)
    linear = np.sort(np.where(logged[:, None], np.exp2(values.clip(max=_LARGEST_LOG)) - 1, values).clip(min=0), axis=1)
    return linear[:, -1 - int(_TOP_GENES * linear.shape[1]) :].sum(axis=1) / (linear.sum(axis=1) + 1e-300)


def _rank_correlation(values: Floats, ordered: Floats) -> tuple[Floats, Floats]:
    """Return Spearman's correlation of each pair of columns, and twice its standard error.

    It is scaled so that 1 can be reached despite ties. A failed library, which is nearly all zeros, then still agrees.
    """
    pairs = list(zip(ordered, values, strict=True))
    lowest = np.array([known.searchsorted(column, "left") for known, column in pairs])
    highest = np.array([known.searchsorted(column, "right") for known, column in pairs])
    ranks = (lowest + highest - values.shape[1]) / 2
    at_best, n_untied = np.sort(ranks, axis=1), values.shape[1] - (highest - lowest).max(axis=1)
    return ranks @ ranks.T / (at_best @ at_best.T + 1e-300), 2 / np.sqrt(1 + np.minimum.outer(n_untied, n_untied))


def _distance(ordered: Floats) -> Floats:
    grid = np.quantile(ordered, np.linspace(0, 1, 41))
    below = np.array([np.searchsorted(column, grid, "right") for column in ordered]) / ordered.shape[1]
    return np.abs(below[:, None] - below).max(axis=2)
