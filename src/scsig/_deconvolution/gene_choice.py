"""How much each gene counts.

The genes of one programme are off together in a new cohort, so a thousand weak markers say less than their number
suggests. A gene's merit therefore falls with its rank among the markers, and with its contrast.
"""

import numpy as np

from .._arrays import Floats, Ints
from . import priors
from .inputs import Prior
from .model import Components, agreement

MOST_GENES = 2000
_BACKGROUND_GENES = 500
_RARE_SHARE = 0.3  # Of the genes: the least abundant, which are no part of the background.
_RANKS = 250  # Beyond this, a marker's merit is negligible.
_NEGLIGIBLE = 0.03  # Relative to the largest weight.
_LEAST_MERIT = 0.003


def marker_merits(prior: Prior, components: Components) -> Floats:
    """Return each gene's merit as a marker, from its best rank over all ordered pairs of types.

    A pair from different platforms would mostly show what the platforms do. So the main types are compared with each
    other, and a marker of a type that is apart must top them all.
    """
    takes_part = ~components.is_held[: prior.log_mean.shape[1]]
    prior, is_apart = prior.of_types(takes_part), components.is_apart[: len(takes_part)][takes_part]
    log_mean = np.ascontiguousarray(prior.log_mean.T, dtype=np.float32)
    assured = log_mean - np.sqrt(prior.cohort_variance.T, dtype=np.float32)
    merits = np.zeros(len(prior.log_mean))
    for index, own in enumerate(assured):
        rivals = log_mean[(is_apart == is_apart[index]) & (np.arange(len(log_mean)) != index)]
        if is_apart[index]:
            highest = log_mean[~is_apart].max(axis=0)
            rivals = np.vstack([highest, np.maximum(rivals, highest)])
        top, contrast = _highest(own - rivals)
        of_type = np.zeros_like(merits)
        np.maximum.at(
            of_type, top.ravel(), (_by_rank(top) * (contrast / priors.FULL_WEIGHT_CONTRAST).clip(0, 1)).ravel()
        )
        merits = np.maximum(merits, _as_one_type(of_type))
    return np.maximum(merits, _LEAST_MERIT)


def open_merits(open_share: Floats) -> Floats:
    """Return each gene's merit as a marker of the open components, from their share of the gene."""
    top, _ = _highest(open_share[None])
    merits = np.zeros(len(open_share))
    merits[top[0]] = _by_rank(top)
    return _as_one_type(merits)


def background_merits(abundance: Floats) -> Floats:
    """Spread the merit of all expressed genes over an even sample of them, taken in the order of their names."""
    expressed = np.flatnonzero(abundance >= np.quantile(abundance, _RARE_SHARE))
    sample = expressed[:: max(1, len(expressed) // _BACKGROUND_GENES)]
    merits = np.zeros(len(abundance))
    merits[sample] = priors.BACKGROUND_WEIGHT * _merit_of_a_type() / len(sample)
    return merits


def weights_of(merits: Floats, mismatch: float) -> Floats:
    """Return how many independent observations each gene counts as. With an exact reference, each counts as one."""
    doubt = priors.MARKERS_PER_OBSERVATION * (1 - agreement(mismatch))
    return (merits / (merits + doubt + 1e-9)).astype(np.float32)


def heaviest(weights: Floats) -> Ints:
    """Return the positions of the genes that carry most weight, in order of position."""
    n_genes = min(MOST_GENES, np.sum(weights >= _NEGLIGIBLE * weights.max()))
    return np.sort(np.argsort(-weights, kind="stable")[:n_genes])


def _highest(scores: Floats) -> tuple[Ints, Floats]:
    """Return the positions of each row's highest scores, best first, and those scores."""
    n_ranked = min(scores.shape[1], _RANKS)
    top = np.sort(np.argpartition(scores, -n_ranked, axis=1)[:, -n_ranked:], axis=1)
    top = np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, axis=1), axis=1, kind="stable"), axis=1)
    return top, np.take_along_axis(scores, top, axis=1)


def _by_rank(top: Ints) -> Floats:
    return 1 / (1 + (np.arange(top.shape[1]) / priors.HALF_WEIGHT_RANK) ** 2)


def _merit_of_a_type() -> float:
    """Return the sum of `_by_rank` over one ranking."""
    return priors.HALF_WEIGHT_RANK * np.pi / 2


def _as_one_type(merits: Floats) -> Floats:
    """Give a type with few markers about as much say as one with many."""
    return merits * _merit_of_a_type() / (merits.sum() + 0.1 * priors.HALF_WEIGHT_RANK)
