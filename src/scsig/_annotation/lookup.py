"""The statistics behind looking up which types a gene marks, and which type a list of genes looks like."""

import numpy as np

from .._arrays import Floats, Ints

_LEAST_LOG2_RATIO = 1.0


def surest_cut(mean: Floats, ratio: Floats, bound: Floats, score: Floats) -> tuple[Ints, Ints] | None:
    """Sort the types by one gene's ``mean``, and cut them into high and low where the drop is surest.

    The other arrays are types × types: the log2 ratio of one to the other, its lower bound, and its score as a marker.
    Every high type must be surely above every low one, and estimated at twice as much. If no cut is, there is none.
    """
    order = np.argsort(-mean, kind="stable")
    cuts = [(order[:n_high], order[n_high:]) for n_high in range(1, len(order))]
    sure = [cut for cut in cuts if bound[np.ix_(*cut)].min() > 0 and ratio[np.ix_(*cut)].min() >= _LEAST_LOG2_RATIO]
    return max(sure, key=lambda cut: score[np.ix_(*cut)].min(), default=None)


def gene_votes(mean: Floats, sd: Floats, background: float) -> Floats:
    """Share one vote of each gene among the types, given the genes × types ``mean`` and ``sd`` of log abundance."""
    # Taking each abundance at the low end of what the data allow keeps a thinly sampled type from winning by noise.
    abundance = np.exp(mean - sd) + background
    return abundance / abundance.sum(axis=1, keepdims=True)


def network_weight(score: Floats) -> Floats:
    """Turn markers' scores into positive weights: nearly the score for a sure marker, and small for a doubtful one."""
    return np.logaddexp2(0, score)
