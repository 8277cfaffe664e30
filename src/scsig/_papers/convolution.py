"""Maximum-likelihood deconvolution of one gene with known fractions: ``y = Σ_t f_t x_t``.

Each ``x_t`` has a mean and a spread: the log-normal's coefficient of variation, or the negative binomial's beyond
Poisson. The likelihoods take their logarithms, and return the log density of each ``y`` with its gradient.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from .._arrays import Floats
from .._parallel import kernel

Likelihood = Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]

# Lattice steps between 0 and y. Each log-normal adds about a sixth of a squared step to the variance.
_LOGNORMAL_STEPS = 64
_NEGATIVE_BINOMIAL_STEPS = 1024
# Below this, y stands for "rounds to zero", and its likelihood is a probability.
_ZERO = 0.5
# Masses on the lattice are differences of numbers near 1, and are noise below this.
_LEAST_MASS = 1e-13
_SPREAD_RANGE = (0.01, 20.0)
_MEAN_RANGE = (1e-4, 1e4)  # Relative to the bulk's mean.


@dataclass(frozen=True)
class ConvolutionFit:
    """The fitted components of one gene."""

    mean: Floats  # types
    spread: Floats  # types
    log_likelihood: float
    converged: bool


def fit_components(likelihood: Likelihood, bulk: Floats, fractions: Floats) -> ConvolutionFit:
    """Maximise ``likelihood`` over each type's mean and spread, from a least-squares start."""
    n_types, expression = fractions.shape[1], max(bulk.mean(), _ZERO)
    means = 0.8 * optimize.nnls(fractions, bulk)[0] + 0.2 * expression
    spread = np.sqrt(n_types) * np.std(bulk / (fractions @ means))
    start = np.log([means, np.full(n_types, np.clip(spread, 0.2, 2))])

    def loss(vector: Floats) -> tuple[float, Floats]:
        log_density, gradient = likelihood(bulk, fractions, vector.reshape(2, n_types))
        return -log_density.mean(), -gradient.mean(axis=0).ravel()

    limits = np.log([expression * np.array(_MEAN_RANGE), _SPREAD_RANGE]).repeat(n_types, axis=0)
    found = optimize.minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", bounds=limits, options={"ftol": 1e-6})
    mean, spread = np.exp(found.x.reshape(2, n_types))
    return ConvolutionFit(mean, spread, -found.fun * len(bulk), bool(found.success))


def fenton_wilkinson(bulk: Floats, fractions: Floats, parameters: Floats) -> tuple[Floats, Floats]:
    """Replace the sum of log-normals by the one log-normal with the same mean and variance."""
    parts = fractions * np.exp(parameters[0])
    mean = parts.sum(axis=1)
    shares = parts / mean[:, None]
    variations = (shares * np.exp(parameters[1])) ** 2
    variation = variations.sum(axis=1)
    sd, value = np.sqrt(np.log1p(variation)), np.maximum(bulk, _ZERO)
    z = np.log(value / mean) / sd + sd / 2
    log_normal, log_below = -(z**2 + np.log(2 * np.pi)) / 2, special.log_ndtr(z)
    by_z = np.where(bulk < _ZERO, np.exp(log_normal - log_below), -z)
    by_variation = (by_z * (1 - z / sd) - (bulk >= _ZERO) / sd) / (2 * sd * (1 + variation))
    by_spread = 2 * by_variation[:, None] * variations
    by_mean = by_spread - (by_z / sd + 2 * by_variation * variation)[:, None] * shares
    return np.where(bulk < _ZERO, log_below, log_normal - np.log(sd * value)), np.stack([by_mean, by_spread], axis=1)


@kernel
def lognormal(bulk: Floats, fractions: Floats, parameters: Floats) -> tuple[Floats, Floats]:
    """Put each ``f x`` on a lattice that ends at ``y``, and multiply the generating functions up to that degree."""
    n_samples, n_types = fractions.shape
    size = _LOGNORMAL_STEPS + 1
    log_density, gradient = np.empty(n_samples), np.empty((n_samples, 2, n_types))
    masses, before = np.empty((n_types, 3, size)), np.zeros((n_types + 1, size))
    before[0, 0] = 1
    for i in range(n_samples):
        step = max(bulk[i], _ZERO) / _LOGNORMAL_STEPS
        for t in range(n_types):
            _lattice(fractions[i, t] * math.exp(parameters[0, t]) / step, math.exp(2 * parameters[1, t]), masses[t])
            _multiply(before[t], masses[t, 0], before[t + 1])
        # The product of the later types, from the top degree down. It starts as the coefficients to be read off.
        after, product = np.full(size, 1.0 if bulk[i] < _ZERO else 0.0), np.empty(size)
        after[0] = 0.5 if bulk[i] < _ZERO else 1.0
        mass = max(_top_coefficient(before[n_types], after), 0.0) + _LEAST_MASS
        log_density[i] = math.log(mass if bulk[i] < _ZERO else mass / step)
        for t in range(n_types - 1, -1, -1):
            _multiply(before[t], after, product)
            gradient[i, 0, t] = _top_coefficient(product, masses[t, 1]) / mass
            gradient[i, 1, t] = _top_coefficient(product, masses[t, 2]) / mass
            _multiply(masses[t, 0], after, product)
            after, product = product, after
    return log_density, gradient


@kernel
def _lattice(mean: float, squared_spread: float, masses: Floats) -> None:
    """Share a log-normal between the whole numbers on either side, which keeps its mean however small it is.

    The mass at k is then the second difference of E max(k − x, 0). Rows 1 and 2 get its slopes in the parameters.
    """
    sigma = math.sqrt(math.log1p(squared_spread))
    by_sigma = squared_spread / (1 + squared_spread) / sigma / math.sqrt(2 * math.pi)
    for k in range(masses.shape[1]):
        z = math.log((k + 1) / max(mean, 1e-300)) / sigma + sigma / 2
        mean_below = mean * math.erfc((sigma - z) / math.sqrt(2)) / 2
        masses[0, k] = (k + 1) * math.erfc(-z / math.sqrt(2)) / 2 - mean_below
        masses[1, k] = -mean_below
        masses[2, k] = (k + 1) * math.exp(-z * z / 2) * by_sigma
    for row in range(3):
        for _ in range(2):
            for k in range(masses.shape[1] - 1, 0, -1):
                masses[row, k] -= masses[row, k - 1]


@kernel
def _multiply(first: Floats, second: Floats, product: Floats) -> None:
    product[:] = 0
    for j in range(len(first)):
        shifted = product[j:]
        for k in range(len(shifted)):
            shifted[k] += first[j] * second[k]


@kernel
def _top_coefficient(first: Floats, second: Floats) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[len(first) - 1 - k]
    return total


@kernel
def negative_binomial(bulk: Floats, fractions: Floats, parameters: Floats) -> tuple[Floats, Floats]:
    """Expand the generating function ``G = Π ((1 − q) / (1 − q z))^r`` by the recursion that ``G′`` gives.

    A fraction f of a negative binomial count is one with f times the mean. Beyond 1,024 counts the unit grows instead.
    """
    n_samples, n_types = fractions.shape
    log_density, gradient = np.empty(n_samples), np.empty((n_samples, 2, n_types))
    size, q, running = np.empty(n_types), np.empty(n_types), np.empty(n_types)
    mass = np.empty(_NEGATIVE_BINOMIAL_STEPS + 1)
    for i in range(n_samples):
        step = max(1.0, bulk[i] / _NEGATIVE_BINOMIAL_STEPS)
        count, log_unit = int(bulk[i] / step + 0.5), 0.0
        for t in range(n_types):
            size[t], mean = math.exp(-2 * parameters[1, t]), fractions[i, t] * math.exp(parameters[0, t]) / step
            q[t], running[t] = mean / (mean + size[t]), 0.0
            log_unit += size[t] * math.log1p(-q[t])
        mass[0] = 1.0
        for k in range(1, count + 1):
            total = 0.0
            for t in range(n_types):
                running[t] = q[t] * (mass[k - 1] + running[t])  # Σ_j q^j mass[k − j]
                total += size[t] * running[t]
            mass[k] = total / k
            if not 1e-100 < mass[k] < 1e100:
                log_unit += math.log(mass[k])
                for t in range(n_types):
                    running[t] /= mass[k]
                for j in range(k + 1):
                    mass[j] = min(mass[j] / mass[k], 1e300)
        log_density[i] = log_unit + math.log(mass[count] / step)
        for t in range(n_types):
            series = 0.0  # Σ_j q^j / j × mass[count − j], by Horner's rule.
            for j in range(count, 0, -1):
                series = q[t] * (series + mass[count - j] / j)
            gradient[i, 0, t] = size[t] * ((1 - q[t]) * running[t] / mass[count] - q[t])
            gradient[i, 1, t] = 2 * (gradient[i, 0, t] - size[t] * (math.log1p(-q[t]) + series / mass[count]))
    return log_density, gradient
