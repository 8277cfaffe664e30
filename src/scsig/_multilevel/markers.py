"""Second-fold-change: how far a gene's abundance in one type stands above that in its closest rival."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri

from .._arrays import Floats, Ints


def second_fold_change(mean: Floats, own: int, rivals: Sequence[int]) -> tuple[Floats, Ints]:
    """Return each gene's log2 ratio to the highest rival, and that rival. NaN if any of them is unmeasured."""
    runner_up = np.asarray(rivals)[mean[:, rivals].argmax(axis=1)]
    return (mean[:, own] - mean[np.arange(len(mean)), runner_up]) / np.log(2), runner_up


def lower_bound(
    mean: Floats,
    contrast_sd: Callable[[int, int], Floats],
    own: int,
    rivals: Sequence[int],
    level: float,
    burst: Floats,
) -> Floats:
    """Return the largest log2 ratio that each gene exceeds against every rival, each with probability ``level``.

    The share ``burst`` of each gene's own counts is added to the rival, since it may all come from one cell.
    """
    bound = np.full(len(mean), np.inf)
    for rival in rivals:
        bound = np.minimum(bound, mean[:, own] - mean[:, rival] - ndtri(level) * contrast_sd(own, rival))
    return (-np.log(np.exp(-bound) + burst) if burst.any() else bound) / np.log(2)


def above_background(bound: Floats, mean: Floats, sd: Floats, level: float, background: float) -> Floats:
    """Turn a ``bound`` on log2(own / rival) into one on log2(own / (rival + background)).

    Sequencing cannot show a ratio to a rival that is far below one count, so only abundant genes keep a large one.
    """
    return -np.log2(np.exp2(-bound) + background * np.exp(ndtri(level) * sd - mean))
