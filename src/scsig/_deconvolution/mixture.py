"""The marginal likelihood of a mixture of log-normal profiles, and its maximum for each sample.

With amounts θ, arithmetic means m and log variances v, a gene's bulk expression has mean ``M = Σ θ m``, shares
``w = θ m / M`` and log variance ``a = Σ w² v``. Matching the first two moments of the sum (Fenton–Wilkinson) would
overstate ``a`` by a quarter at v = 1. The amounts need not sum to one, which gives each sample a free scale.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats
from .._parallel import kernel, map_blocks
from .inputs import Cohort

PSEUDO_READS = 4.0  # Keeps the logarithm nearly linear, and so unbiased, over the counts where noise dominates.
TOLERANCE = 1e-3
MOST_STEPS = 100
SAMPLES_IN_A_BLOCK = 16


@dataclass(frozen=True)
class Mixture:
    """The model of a cohort's genes. Components are the cell types, and last the unexplained content."""

    mean: Floats  # genes × components: m
    spread: Floats  # genes × components: v
    noise: Floats | float  # genes: σ², the log variance that no component owns
    scale: Floats | float = 1.0  # genes: how many times the modelled variance this gene has shown
    weight: Floats | float = 1.0  # genes
    tail_freedom: float = 1e6  # Degrees of freedom of the Student-t residuals.
    concentration: float = 1.0  # Of the Dirichlet prior on shares.


@dataclass(frozen=True)
class Residuals:
    """Log expression against its expectation. Each field is samples × genes."""

    expected: Floats  # M
    mixed_spread: Floats  # a
    signal: Floats  # M / (M + pseudo-count): the slope of the transform against log M
    counting_variance: Floats
    variance: Floats
    value: Floats  # 0 where unmeasured
    measured: Floats  # 1 or 0

    def centred(self, value: Floats) -> Floats:
        """Take out of ``value`` what a shift of each gene's level would explain."""
        slope = self.measured * self.signal
        shift = np.sum(value * slope / self.variance, axis=0) / (np.sum(slope**2 / self.variance, axis=0) + 1e-12)
        return self.measured * value - slope * shift


def residuals(cohort: Cohort, mixture: Mixture, amounts: Floats) -> Residuals:
    """Compare ``log(y + pseudo-count)`` with its first two moments under samples × components ``amounts``."""
    expected = amounts @ mixture.mean.T
    mixed_spread = amounts**2 @ (mixture.mean**2 * mixture.spread).T / expected**2
    pseudo_count = PSEUDO_READS * cohort.one_read[:, None]
    signal = expected / (expected + pseudo_count)
    counting = cohort.one_read[:, None] / expected * signal**2 + 1e-3 * (1 - signal)
    variance = mixture.scale * (counting + (mixed_spread + mixture.noise) * signal**2)
    with np.errstate(divide="ignore"):
        value = np.log((cohort.expression + pseudo_count) / (expected + pseudo_count)) + variance / 2
    measured = np.isfinite(value)
    value[~measured] = 0
    return Residuals(expected, mixed_spread, signal, counting, variance, value, measured.astype(float))


def tail_weights(value: Floats, variance: Floats, freedom: float) -> Floats:
    """Return the weights that make least squares fit a Student-t: near one, and small for outliers."""
    return (freedom + 1) / (freedom + value**2 / variance)


def tail_loss(value: Floats, variance: Floats | float, freedom: float) -> Floats:
    """Return the Student-t's negative log density, less its normalising constant."""
    return (freedom + 1) / 2 * np.log1p(value**2 / (freedom * variance))


def fit_amounts(cohort: Cohort, mixture: Mixture, start: Floats) -> tuple[Floats, bool]:
    """Return each sample's most probable amounts, and whether all converged. The last component stays as given."""
    amounts = start.copy()

    def climb(block: slice) -> bool:
        active = np.arange(block.start, block.stop)
        damping, last_step = np.ones((len(active), 1)), np.zeros((len(active), amounts.shape[1] - 1))
        for _ in range(MOST_STEPS):
            score, curvature = derivatives(cohort.of_samples(active), mixture, amounts[active])
            step = np.clip(np.linalg.solve(curvature, score[..., None])[..., 0], -1, 1)
            turned_back = np.sum(step * last_step, axis=1, keepdims=True) < 0
            damping = np.where(turned_back, damping * 0.6, np.minimum(damping * 1.2, 1))
            amounts[active, :-1] *= np.exp(damping * step)
            moving = np.abs(damping * step).max(axis=1) > TOLERANCE
            active, damping, last_step = active[moving], damping[moving], step[moving]
            if not len(active):
                return True
        return False

    return amounts, all(map_blocks(climb, len(amounts), SAMPLES_IN_A_BLOCK, description="Fitting fractions"))


def derivatives(cohort: Cohort, mixture: Mixture, amounts: Floats) -> tuple[Floats, Floats]:
    """Return the gradient and the curvature of the log posterior in the types' log amounts.

    This is a quasi-likelihood: the variances depend on the amounts too, but only a true model could learn from that.
    """
    n_samples, n_types = len(amounts), amounts.shape[1] - 1
    fit = residuals(cohort, mixture, amounts)
    score, curvature = np.empty((n_samples, n_types)), np.empty((n_samples, n_types, n_types))
    precision = (
        mixture.weight * fit.measured * tail_weights(fit.value, fit.variance, mixture.tail_freedom) / fit.variance
    )
    root = np.sqrt(precision)
    # The expected log falls by half the variance, so its slope in a log amount is w (signal - damping (w v - a)).
    damping = mixture.scale * fit.signal**2
    linear, quadratic = (fit.signal + damping * fit.mixed_spread) / fit.expected, -damping / fit.expected**2
    profiles, spread = np.ascontiguousarray(mixture.mean.T), np.ascontiguousarray(mixture.spread.T)
    _accumulate(amounts, profiles, spread, (root * linear, root * quadratic), root * fit.value, score, curvature)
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
    profiles: Floats,
    spread: Floats,
    coefficients: tuple[Floats, Floats],
    value: Floats,
    score: Floats,
    curvature: Floats,
) -> None:
    """Fill each sample's normal equations, for weighted residuals whose slopes are quadratic in each type's part."""
    linear, quadratic = coefficients
    n_types, n_genes = score.shape[1], profiles.shape[1]
    slopes = np.empty((n_types, n_genes))
    for i in range(len(amounts)):
        for t in range(n_types):
            total = 0.0
            for g in range(n_genes):
                part = amounts[i, t] * profiles[t, g]
                slopes[t, g] = part * (linear[i, g] + quadratic[i, g] * part * spread[t, g])
                total += slopes[t, g] * value[i, g]
            score[i, t] = total
            for u in range(t + 1):
                total = 0.0
                for g in range(n_genes):
                    total += slopes[t, g] * slopes[u, g]
                curvature[i, t, u] = curvature[i, u, t] = total
