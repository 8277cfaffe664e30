"""Sharpen a reference's contrasts between types by pooling over genes.

Among thousands of genes, those that best separate two similar types mostly do so by chance. So a gene's log means
get a multivariate Student-t prior, ``x ~ Normal(expression, s Σ)`` with ``s`` inverse gamma, whose covariance Σ between
types is learnt from the best measured genes. Differences between similar types then need more evidence.
"""

from dataclasses import replace

import numpy as np

from .._arrays import Floats
from .._linalg import invert
from .._parallel import kernel, map_blocks
from .inputs import Prior

DEGREES_OF_FREEDOM = 1.5
NOISE_INFLATION = 1.5  # Single cells express in bursts, so a reference's counts are noisier than they look.
EXPRESSION_VARIANCE = 25.0  # Leaves a gene's overall expression free.
LEARNING_GENES = 1000
GENES_IN_A_BLOCK = 1024


def sharpen(prior: Prior) -> Prior:
    """Return the posterior of the log means, given how types differ over all genes."""
    if not prior.cohort_variance.any():
        return prior
    n_genes, n_types = prior.log_mean.shape
    noise = NOISE_INFLATION * prior.cohort_variance
    best = np.argsort(noise.mean(axis=1), kind="stable")[: max(min(LEARNING_GENES, n_genes // 5), 2 * n_types)]
    centre = np.eye(n_types) - 1 / n_types
    contrasts = prior.log_mean[best] @ centre
    covariance = contrasts.T @ contrasts / len(best) + 0.02 * centre
    for _ in range(3):
        *_, slope = _condition(prior.log_mean[best], noise[best], covariance)
        covariance = covariance + covariance @ slope @ covariance / len(best)
        covariance += 0.01 * np.trace(covariance) / n_types * centre
    mean, variance, _ = _condition(prior.log_mean, noise, covariance)
    return replace(prior, log_mean=mean, cohort_variance=variance)


def _condition(observed: Floats, noise: Floats, covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """Return posterior means and variances, and twice the gradient of the log likelihood in ``covariance``."""
    mean, variance = np.array(observed, dtype=float, order="C"), np.array(noise, dtype=float, order="C")

    def work(genes: slice) -> Floats:
        slope = np.zeros_like(covariance)
        _condition_genes(mean[genes], variance[genes], covariance, DEGREES_OF_FREEDOM, slope)
        return slope

    return mean, variance, np.sum(map_blocks(work, len(mean), GENES_IN_A_BLOCK), axis=0)


@kernel
def _condition_genes(mean: Floats, variance: Floats, covariance: Floats, freedom: float, slope: Floats) -> None:
    n_genes, n_types = mean.shape
    precision, pull = np.empty((n_types, n_types)), np.empty(n_types)
    for gene in range(n_genes):
        expression = 0.0
        for t in range(n_types):
            expression += mean[gene, t] / n_types
        # Starting high finds the mode at which a strong marker is believed.
        scale = next_scale = 3.0
        for _ in range(3):
            scale = next_scale
            for t in range(n_types):
                for u in range(n_types):
                    precision[t, u] = scale * covariance[t, u] + EXPRESSION_VARIANCE
                precision[t, t] += variance[gene, t]
            invert(precision)
            for t in range(n_types):
                pull[t] = 0.0
                for u in range(n_types):
                    pull[t] += precision[t, u] * (mean[gene, u] - expression)
            surprise = 0.0
            for t in range(n_types):
                for u in range(n_types):
                    surprise += (pull[t] * pull[u] - precision[t, u]) * covariance[t, u]
            next_scale = (freedom + scale * (n_types - 1 + scale * surprise)) / (freedom + n_types - 1)
        for t in range(n_types):
            mean[gene, t] -= variance[gene, t] * pull[t]
            variance[gene, t] -= variance[gene, t] ** 2 * precision[t, t]
            for u in range(n_types):
                slope[t, u] += scale * (pull[t] * pull[u] - precision[t, u])
