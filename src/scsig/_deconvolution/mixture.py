"""The marginal likelihood of a mixture of log-normal profiles, and its maximum for each sample.

With amounts θ, arithmetic means m and squared coefficients of variation c, a gene's bulk expression has mean
``M = Σ θ m`` and, matching the moments of the sum, log variance ``a = log(1 + Σ θ² m² c / M²)``. The amounts are
not tied to sum to one, which gives each sample a free scale.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats
from .._parallel import kernel, map_blocks
from .inputs import Cohort

PSEUDO_READS = 4.0  # Keeps the logarithm nearly linear, and so unbiased, over the counts where noise dominates.
VARIANCE_SCORE = 1.0
TOLERANCE = 1e-3
MOST_STEPS = 100
SAMPLES_IN_A_BLOCK = 16


@dataclass(frozen=True)
class Mixture:
    """The model of a cohort's genes. Components are the cell types, and last the unexplained content."""

    mean: Floats  # genes × components: m
    spread: Floats  # genes × components: c
    noise: Floats | float  # genes: σ², the log variance that no component owns
    scale: Floats | float = 1.0  # genes: how many times the modelled variance this gene has shown
    weight: Floats | float = 1.0  # genes
    tail_freedom: float = 1e6  # Degrees of freedom of the Student-t residuals.
    concentration: float = 1.0  # Of the Dirichlet prior on shares.


@dataclass(frozen=True)
class Residuals:
    """Log expression against its expectation. Each field is samples × genes."""

    expected: Floats  # M
    relative_spread: Floats  # exp(a) - 1
    signal: Floats  # M / (M + pseudo-count): the slope of the transform against log M
    counting_variance: Floats
    variance: Floats
    value: Floats  # 0 where unmeasured
    measured: Floats  # 1 or 0


def residuals(cohort: Cohort, mixture: Mixture, amounts: Floats) -> Residuals:
    """Compare ``log(y + pseudo-count)`` with its first two moments under samples × components ``amounts``."""
    expected = amounts @ mixture.mean.T
    relative_spread = amounts**2 @ (mixture.mean**2 * mixture.spread).T / expected**2
    pseudo_count = PSEUDO_READS * cohort.one_read[:, None]
    signal = expected / (expected + pseudo_count)
    counting = cohort.one_read[:, None] / expected * signal**2 + 1e-3 * (1 - signal)
    variance = mixture.scale * (counting + (np.log1p(relative_spread) + mixture.noise) * signal**2)
    with np.errstate(divide="ignore"):
        value = np.log((cohort.expression + pseudo_count) / (expected + pseudo_count)) + variance / 2
    measured = np.isfinite(value)
    value[~measured] = 0
    return Residuals(expected, relative_spread, signal, counting, variance, value, measured.astype(float))


def tail_weights(value: Floats, variance: Floats, freedom: float) -> Floats:
    """Return the weights that make least squares fit a Student-t: near one, and small for outliers."""
    return (freedom + 1) / (freedom + value**2 / variance)


def fit_amounts(cohort: Cohort, mixture: Mixture, start: Floats) -> tuple[Floats, bool]:
    """Return each sample's most probable amounts, and whether all converged. The last component stays as given."""
    amounts = start.copy()

    def climb(block: slice) -> bool:
        active = np.arange(block.start, block.stop)
        damping, last_step = np.ones((len(active), 1)), np.zeros((len(active), amounts.shape[1] - 1))
        for _ in range(MOST_STEPS):
            score, curvature = derivatives(cohort.of_samples(active), mixture, amounts[active])
            step = np.clip(np.linalg.solve(curvature, score[..., None])[..., 0], -1, 1)
            reversed_ = np.sum(step * last_step, axis=1, keepdims=True) < 0
            damping = np.where(reversed_, damping * 0.6, np.minimum(damping * 1.2, 1))
            amounts[active, :-1] *= np.exp(damping * step)
            moving = np.abs(damping * step).max(axis=1) > TOLERANCE
            active, damping, last_step = active[moving], damping[moving], step[moving]
            if not len(active):
                return True
        return False

    return amounts, all(map_blocks(climb, len(amounts), SAMPLES_IN_A_BLOCK, description="Fitting fractions"))


def derivatives(cohort: Cohort, mixture: Mixture, amounts: Floats) -> tuple[Floats, Floats]:
    """Return the gradient and the Fisher curvature of the log posterior in the types' log amounts."""
    n_samples, n_types = len(amounts), amounts.shape[1] - 1
    fit = residuals(cohort, mixture, amounts)
    score, curvature = np.empty((n_samples, n_types)), np.empty((n_samples, n_types, n_types))
    tails = tail_weights(fit.value, fit.variance, mixture.tail_freedom)
    _accumulate(
        amounts,
        np.ascontiguousarray(mixture.mean.T),
        np.ascontiguousarray(mixture.spread.T),
        (fit.expected, fit.relative_spread, fit.signal, fit.variance, fit.value),
        (mixture.weight * fit.measured, tails, VARIANCE_SCORE * mixture.scale * fit.signal**2),
        score,
        curvature,
    )
    shares = amounts[:, :-1] / amounts[:, :-1].sum(axis=1, keepdims=True)
    # An amount that the data push to zero has this further curvature on the log scale.
    diagonal = np.maximum(-score, 0) + mixture.concentration * n_types * shares + 1e-9
    curvature += diagonal[:, :, None] * np.eye(n_types)
    curvature -= mixture.concentration * n_types * shares[:, :, None] * shares[:, None, :]
    return score + mixture.concentration * (1 - n_types * shares), curvature


def covariance_of_log_amounts(cohort: Cohort, mixture: Mixture, amounts: Floats) -> Floats:
    """Return the Laplace covariance, samples × types × types."""

    def invert(block: slice) -> Floats:
        return np.linalg.inv(derivatives(cohort.of_samples(block), mixture, amounts[block])[1])

    return np.concatenate(map_blocks(invert, len(amounts), SAMPLES_IN_A_BLOCK))


@kernel
def _accumulate(
    amounts: Floats,
    mean: Floats,
    spread: Floats,
    fit: tuple[Floats, Floats, Floats, Floats, Floats],
    factors: tuple[Floats, Floats, Floats],
    score: Floats,
    curvature: Floats,
) -> None:
    expected, relative_spread, signal, variance, value = fit
    weight, tails, variance_per_log_spread = factors
    n_types, n_genes = score.shape[1], mean.shape[1]
    # Slopes of the mean, then of the variance, each scaled so that their products are the Fisher information.
    slopes = np.empty((n_types, 2 * n_genes))
    for i in range(len(amounts)):
        for t in range(n_types):
            total = 0.0
            for g in range(n_genes):
                share = amounts[i, t] * mean[t, g] / expected[i, g]
                log_spread_slope = (
                    2 * share * (share * spread[t, g] - relative_spread[i, g]) / (1 + relative_spread[i, g])
                )
                variance_slope = variance_per_log_spread[i, g] * log_spread_slope
                mean_slope = share * signal[i, g] - variance_slope / 2
                precision = weight[i, g] / variance[i, g]
                excess = tails[i, g] * value[i, g] ** 2 / variance[i, g] - 1
                total += precision * (tails[i, g] * value[i, g] * mean_slope + excess * variance_slope / 2)
                slopes[t, g] = np.sqrt(precision * tails[i, g]) * mean_slope
                slopes[t, n_genes + g] = np.sqrt(precision / (2 * variance[i, g])) * variance_slope
            score[i, t] = total
            for u in range(t + 1):
                total = 0.0
                for g in range(2 * n_genes):
                    total += slopes[t, g] * slopes[u, g]
                curvature[i, t, u] = curvature[i, u, t] = total
