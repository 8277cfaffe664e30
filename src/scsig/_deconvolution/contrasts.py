"""Sharpen a reference's contrasts between types by pooling over genes.

Among thousands of genes, those that best separate two similar types mostly do so by chance. So a gene's log means
get a multivariate Student-t prior, ``x ~ Normal(expression, s Σ)`` with ``s`` inverse gamma, whose covariance Σ between
types is learnt from the best measured genes. Differences between similar types then need more evidence.
"""

from dataclasses import replace

import numpy as np

from .._arrays import Floats
from .._parallel import blocks, kernel, map_blocks
from .inputs import Prior

DEGREES_OF_FREEDOM = 1.5
NOISE_INFLATION = 1.5  # Single cells express in bursts, so a reference's counts are noisier than they look.
EXPRESSION_VARIANCE = 25.0  # Leaves a gene's overall expression free.
LEARNING_GENES = 1000
GENES_IN_A_BLOCK = 4096
# Matrices are inverted side by side, as many as fit the processor's cache.
_CACHED_ENTRIES, _LEAST_SIDE_BY_SIDE = 40_000, 32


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
    mean, variance = np.empty((2, *observed.shape))

    def work(block: slice) -> Floats:
        slope = np.zeros_like(covariance)
        for part in blocks(block.stop - block.start, max(_LEAST_SIDE_BY_SIDE, _CACHED_ENTRIES // covariance.size)):
            values, own = (np.array(each[block][part].T, dtype=float, order="C") for each in (observed, noise))
            pull, precision, scale = _solve(values - values.mean(axis=0), own, covariance)
            mean[block][part] = (values - own * pull).T
            variance[block][part] = (own - own**2 * np.einsum("ttj->tj", precision)).T
            slope += (scale * pull) @ pull.T - precision @ scale
        return slope

    return mean, variance, np.sum(map_blocks(work, len(mean), GENES_IN_A_BLOCK), axis=0)


def _solve(contrasts: Floats, noise: Floats, covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """Find each gene's scale, with the precision of its ``contrasts`` and their product. Genes are the last axis."""
    n_types = len(covariance)
    # Starting high finds the mode at which a strong marker is believed.
    next_scale, precision = np.full(contrasts.shape[1], 3.0), np.empty((n_types, *contrasts.shape))
    for _ in range(3):
        scale = next_scale
        _invert_sums(covariance, scale, noise, precision)
        pull = np.einsum("tuj,uj->tj", precision, contrasts)
        surprise = np.sum(pull * (covariance @ pull), axis=0) - np.tensordot(covariance, precision)
        next_scale = (DEGREES_OF_FREEDOM + scale * (n_types - 1 + scale * surprise)) / (
            DEGREES_OF_FREEDOM + n_types - 1
        )
    return pull, precision, scale


@kernel
def _invert_sums(covariance: Floats, scale: Floats, noise: Floats, out: Floats) -> None:
    """Invert ``scale × covariance + EXPRESSION_VARIANCE + diag(noise)`` for each gene, by sweeping the lower half."""
    n_types, n_genes = noise.shape
    column, scaled = np.empty((n_types, n_genes)), np.empty((n_types, n_genes))
    for t in range(n_types):
        for u in range(t + 1):
            for j in range(n_genes):
                out[t, u, j] = scale[j] * covariance[t, u] + EXPRESSION_VARIANCE + (t == u) * noise[t, j]
    for k in range(n_types):
        for t in range(n_types):
            for j in range(n_genes):
                column[t, j] = out[max(t, k), min(t, k), j] if t != k else -1.0
            for j in range(n_genes):
                scaled[t, j] = column[t, j] / out[k, k, j]
        for t in range(n_types):
            for u in range(t + 1):
                kept = 0.0 if k in (t, u) else 1.0
                for j in range(n_genes):
                    out[t, u, j] = kept * out[t, u, j] - column[t, j] * scaled[u, j]
    # Sweeping leaves minus the inverse.
    for t in range(n_types):
        for u in range(t + 1):
            for j in range(n_genes):
                out[t, u, j] = out[u, t, j] = -out[t, u, j]
