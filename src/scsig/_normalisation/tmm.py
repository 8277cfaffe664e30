"""The trimmed mean of M values (Robinson and Oshlack 2010) between two expression profiles."""

import numpy as np

from .._arrays import Bools, Floats

_RATIO_TRIM = 0.3
_ABUNDANCE_TRIM = 0.05
# With this many counts expected, a bin is hardly ever empty and its logarithm is nearly unbiased.
_COUNTS_PER_BIN = 20
_LEAST_BINS = 10


def trimmed_ratio(sample: Floats, reference: Floats) -> float:
    """Return the depth of ``sample`` relative to ``reference``: the TMM factor times the ratio of their totals."""
    total, reference_total = sample.sum(dtype=float), reference.sum(dtype=float)
    found = np.flatnonzero((sample > 0) & (reference > 0))
    if len(found) == 0:
        return total / reference_total
    sample, reference = sample[found], reference[found]
    share, reference_share = sample / total, reference / reference_total
    log_ratio = np.log2(share / reference_share)
    abundance = np.log2(share) + np.log2(reference_share)
    kept = np.flatnonzero(_central(log_ratio, _RATIO_TRIM) & _central(abundance, _ABUNDANCE_TRIM))
    variance = (1 - share[kept]) / sample[kept] + (1 - reference_share[kept]) / reference[kept]
    factor = 2 ** np.average(log_ratio[kept], weights=1 / variance) if len(kept) and variance.all() else 1.0
    return factor * total / reference_total


def binned_ratio(sample: Floats, reference: Floats) -> float:
    """Return :func:`trimmed_ratio` for a shallow sample, over bins of genes. ``reference`` is in ascending order.

    TMM sees only the genes that were found, which in a shallow sample are those that were lucky: it makes one cell
    look several times deeper than it is. Sums over genes of like abundance keep the zeros in.
    """
    ratio_of_totals = sample.sum(dtype=float) / reference.sum()
    expected_before = (np.cumsum(reference) - reference) * ratio_of_totals
    # Genes of equal abundance share a bin, so that their order does not matter.
    starts = np.flatnonzero(np.diff(reference, prepend=-1))
    starts = starts[np.diff(expected_before[starts] // _COUNTS_PER_BIN, prepend=-1) > 0]
    if len(starts) < _LEAST_BINS:
        return ratio_of_totals
    return trimmed_ratio(np.add.reduceat(sample, starts, dtype=float), np.add.reduceat(reference, starts))


def _central(values: Floats, trim: float) -> Bools:
    """Mark the values whose rank, averaged over ties, lies outside both tails."""
    ordered = np.sort(values)
    n_trimmed = int(len(values) * trim)
    low, high = ordered[n_trimmed], ordered[-1 - n_trimmed]
    low_rank, high_rank = (ordered.searchsorted([low, high]) + ordered.searchsorted([low, high], "right") + 1) / 2
    above = values >= low if low_rank >= n_trimmed + 1 else values > low
    below = values <= high if high_rank <= len(values) - n_trimmed else values < high
    return above & below
