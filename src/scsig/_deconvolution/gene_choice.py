"""Weigh genes by what they tell about fractions.

A study's bias is correlated along gene programmes, so a thousand weak markers say less than their number suggests,
and each amplifies that bias by the inverse of its contrast. Weights therefore fall with rank and with contrast.
"""

import numpy as np

from .._arrays import Bools, Floats, Ints
from .inputs import Cohort, Prior

HALF_WEIGHT_RANK = 50
FULL_WEIGHT_CONTRAST = 1.5  # On the log scale.
LEAD_PENALTY = 0.5
LEAST_WEIGHT = 0.003
NEGLIGIBLE = 0.01  # Relative to the largest weight.
MOST_GENES = 2000
ENOUGH_COMPLETE = 0.2


def expressed_genes(cohort: Cohort) -> Bools:
    """Mark the genes that fractions may rest on: where there are enough, only those measured in every sample."""
    expressed = cohort.pooled().expression[0] > 0
    # The mean of some samples has another composition than the cohort's, which would pass for a shift.
    complete = expressed & np.isfinite(cohort.expression)[cohort.sound].all(axis=0)
    return complete if complete.sum() >= ENOUGH_COMPLETE * expressed.sum() else expressed


def marker_weights(prior: Prior, usable: Bools) -> Floats:
    """Return each gene's weight under a typical mismatch, from its best rank over all ordered pairs of types."""
    n_genes, n_types = prior.log_mean.shape
    # A gene that a third type expresses more separates the pair less.
    behind = prior.log_mean.max(axis=1, keepdims=True) - prior.log_mean
    assured = prior.log_mean - np.sqrt(prior.cohort_variance) - LEAD_PENALTY * behind
    assured[~usable] = -np.inf
    n_ranked = min(n_genes, 12 * HALF_WEIGHT_RANK)
    by_rank = 1 / (1 + (np.arange(n_ranked) / HALF_WEIGHT_RANK) ** 2)
    by_type = np.ascontiguousarray(prior.log_mean.T)
    weights = np.zeros((n_types, n_genes))
    for own, own_weights in zip(np.ascontiguousarray(assured.T), weights, strict=True):
        for contrast in own - by_type:
            top = np.argpartition(-contrast, n_ranked - 1)[:n_ranked]
            top = top[np.lexsort((top, -contrast[top]))]
            own_weights[top] = np.maximum(
                own_weights[top], by_rank * np.clip(contrast[top] / FULL_WEIGHT_CONTRAST, 0, 1)
            )
    # Types with few markers get as much say as types with many.
    weights *= HALF_WEIGHT_RANK / (weights.sum(axis=1, keepdims=True) + 0.1 * HALF_WEIGHT_RANK)
    return np.where(usable, np.maximum(weights.max(axis=0), LEAST_WEIGHT), 0)


def heaviest(weights: Floats) -> Ints:
    """Return the positions of the genes that carry most weight, in order of position."""
    return np.sort(
        np.argsort(-weights, kind="stable")[: min(MOST_GENES, np.sum(weights >= NEGLIGIBLE * weights.max()))]
    )


def relaxed(weights: Floats, severity: float) -> Floats:
    """Move weights towards one as the mismatch vanishes: without bias, the likelihood weighs genes best."""
    return weights / (weights + severity**2 * (1 - weights) + 1e-12)
