"""Turn a reference's posterior into the counts that a cell of each type should have, and choose the genes to score."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma

from .._arrays import Floats, Ints
from . import constants
from .scoring import Scorer


@dataclass(frozen=True)
class Profiles:
    """The reference on the scored genes."""

    counts: Floats  # types × genes; expected in a cell at the common depth
    variance: Floats  # types × genes; the posterior variance over the squared mean
    weight: Floats  # genes; how far a gene's differences between types can be trusted in another study

    @cached_property
    def lower_quartile(self) -> Floats:
        """Return each gene's count in a type that has little of it."""
        # Interpolating would mix in the marked type itself if there are few, and cut every marker to fourfold at most.
        return np.quantile(self.counts, 0.25, axis=0, method="lower")

    def typical_lead(self, expected: Floats) -> Floats:
        """Return types × types: the log likelihood by which a cell with either type's ``expected`` counts wins."""
        scores = Scorer.of(expected, self.weight).scores(expected)
        lead = np.diag(scores)[:, None] - scores
        # Two noisy estimates of one and the same profile would seem this far apart.
        by_chance = (self.variance * expected / (1 + expected)) @ self.weight / 2
        return np.maximum((lead + lead.T) / 2 - by_chance - by_chance[:, None], 0.1 * lead) + constants.SMALLEST_LEAD


def informative_genes(log_mean: Floats, observed: Floats) -> Ints:
    """Return each type's highest markers, and the genes that differ most between types.

    The latter are judged at a level between the reference's and the ``observed`` one. The markers are scored even if no
    cell has them, since that is evidence too.
    """
    counts = np.exp(log_mean)
    counts *= observed.sum() / counts.sum(axis=0)
    lower_quartile = np.sort(counts, axis=1)[:, [(counts.shape[1] - 1) // 4]]
    n_markers = min(constants.N_DEFINING_GENES, len(counts))
    fold = (counts + constants.BACKGROUND) / (lower_quartile + constants.BACKGROUND)
    markers = np.argpartition(fold, -n_markers, axis=0)[-n_markers:]

    counts *= np.sqrt(observed / (counts.mean(axis=1) + 1e-12))[:, None]
    by_spread = np.argsort(-np.sqrt(np.log1p(counts)).var(axis=1), kind="stable")
    return np.union1d(markers, by_spread[: constants.N_INFORMATIVE_GENES])


def profiles_of(log_mean: Floats, log_variance: Floats, genes: Ints, depth: float) -> Profiles:
    """Return the profiles of ``genes``, from the genes × types posterior of log expression."""
    # Match a gamma distribution, as the posterior of a count's rate is one. A log-normal's mean would be far too high
    # for a gene with no reads. Its shape solves trigamma(shape) = log_variance, nearly.
    log_variance = np.maximum(log_variance[genes].T, 1e-4)
    shape = (1 + np.sqrt(1 + 4 * log_variance)) / (2 * log_variance)
    counts = np.exp(log_mean[genes].T + np.log(shape) - digamma(shape)) * depth / np.exp(log_mean).sum(axis=0)[:, None]
    variance = 1 / shape

    # In a type known from a few cells, most genes are missed by chance. Raise those towards the typical type's.
    typical = np.average(counts, axis=0, weights=np.median(shape, axis=1))
    thinness = np.average(variance, axis=1, weights=counts + 1e-12)[:, None]
    counts += typical * thinness / (1 + thinness) * variance / (1 + variance)

    expression = np.log(counts + constants.BACKGROUND)
    difference = np.abs(expression - np.median(expression, axis=0)).max(axis=0) ** 2 + 1e-9
    weight = difference / (difference + constants.TRUSTED_DIFFERENCE**2)
    return Profiles(*(part.astype(np.float32) for part in (counts + 1e-9, variance, weight / np.sqrt(weight.mean()))))
