"""Tell a table's samples from columns of other numbers about its genes, such as their lengths or positions."""

import numpy as np

from .._arrays import Bools, Floats, Ints

_MOST_GENES, _LEAST_SILENT_GENES, _LARGEST_LOG = 3000, 100, 30
_RELATED, _UNRELATED = 0.5, 0.4  # Rank correlations. Samples have over 0.9 within a tissue, and 0.7 between tissues.
_EVEN = 0.15  # The highest 2% of genes hold about 40% of a sample's total, but only 10% of the total length.


def signs_of_annotation(values: Floats, suspect: Bools) -> Ints:
    """Count the ways in which each of columns × genes ``values`` differs from most columns that are not ``suspect``."""
    values = values[:, np.isfinite(values).all(axis=0)]
    silent = 2 * np.count_nonzero(values[~suspect], axis=0) < np.count_nonzero(~suspect)
    if (expressed := values[:, ~silent]).shape[1] < 2 or suspect.all():
        return np.zeros(len(values), dtype=int)
    some, top = expressed[:, :: 1 + expressed.shape[1] // _MOST_GENES], _top_share(expressed)
    (correlation, error), (low, high) = _rank_correlation(some), np.quantile(some, [0.2, 0.8], axis=1)
    in_doubt, others = correlation - error < _RELATED, ~suspect & ~np.eye(len(values), dtype=bool)
    agrees = 2 * (others & (correlation > _RELATED)).sum(axis=1) >= others.sum(axis=1)  # Columns of markers do not.
    unrelated = (correlation + error < _UNRELATED) | (suspect[:, None] & (correlation < _RELATED))
    higher, too_even = low[:, None] > high, top[:, None] < np.minimum(_EVEN, top / 1.5)
    differences = [  # Each compares the column of a row with the others, and counts as one sign or as two.
        (1, unrelated & (agrees | higher | too_even)),
        (1, higher & in_doubt),  # as a gene's span is
        (1, (low[:, None] > 1000 * high.clip(min=1)) & in_doubt),  # as a position is
        (2, (low[:, None] < 0) & (some.min(axis=1) >= 0) & in_doubt),  # as a fold change is
        (2, too_even & (correlation + error < _RELATED)),  # as a length is
    ]
    signs = np.sum([n * (2 * (differs & others).sum(axis=1) > others.sum(axis=1)) for n, differs in differences], 0)
    if silent.sum() >= _LEAST_SILENT_GENES:  # A gene that no sample expresses still has a length.
        signs += 2 * (values.all(axis=1) & (10 * np.median(values[:, silent], axis=1) > np.median(expressed, axis=1)))
    if some.shape[1] > 3 + np.sum(~suspect):  # A group's mean is a weighted sum of several samples, and no copy of one.
        relative = (some / np.abs(some).max(axis=0)).T
        weights = np.linalg.lstsq(relative[:, ~suspect], relative)[0]
        misfit = np.abs(relative - relative[:, ~suspect] @ weights).sum(axis=0)
        signs += suspect & (200 * misfit < relative.sum(axis=0)) & (np.sum(20 * weights > weights.max(0), axis=0) > 1)
    return signs


def _rank_correlation(values: Floats) -> tuple[Floats, Floats]:
    """Return Spearman's correlations and their standard errors. Ties do not lower them, as in a failed library."""
    below, up_to = (np.array([np.sort(own).searchsorted(own, side) for own in values]) for side in ("left", "right"))
    ranks, n_untied = below + up_to - float(values.shape[1]), values.shape[1] - (up_to - below).max(axis=1)
    at_best, error = np.sort(ranks, axis=1), (n_untied - 3).clip(0.1) ** -0.5
    return ranks @ ranks.T / (at_best @ at_best.T + 1e-300), np.maximum.outer(error, error)


def _top_share(values: Floats) -> Floats:
    """Return the share of each column's total that its highest 2% of genes hold, with logarithms undone."""
    logged = (values.max(axis=1) <= _LARGEST_LOG) & (values % 1).any(axis=1)
    linear = np.sort(np.where(logged[:, None], np.exp2(values.clip(max=_LARGEST_LOG)) - 1, values).clip(min=0), axis=1)
    return linear[:, -1 - linear.shape[1] // 50 :].sum(axis=1) / (linear.sum(axis=1) + 1e-300)
