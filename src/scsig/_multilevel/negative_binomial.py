"""The negative binomial likelihood of one unit's counts, and a grid for its log overdispersion φ.

With θ = exp(-φ) and expected count m = size factor × exp(η), the log likelihood of a count y is, up to a constant,

    y η  +  [log Γ(y + θ) - log Γ(θ) + y φ]  -  (y + θ) log(1 + m / θ)
"""

import math

import numpy as np

from .._arrays import Floats
from .._parallel import kernel
from .priors import Hyperparameters
from .vector_math import exp, log, log_gamma

N_OVERDISPERSIONS = 12
# The rows of a grid: φ, θ, the bracket above summed over the counts, and scratch.
PHI, THETA, BRACKET, _SCRATCH = range(4)
_STEP_IN_SDS = 1.1  # The trapezoid rule is then good to 1e-5 on a normal density.
_MOST_SCANS = 12
_LARGEST_PHI = 20.0  # Below minus this, counts are Poisson to within rounding error.
_WIDEST_SD = 1.5  # of η: zero counts bound it from above on about this scale


@kernel
def joint_term(count: float, expected: float, theta: float, overdispersion: float) -> float:
    """Return the term of the log likelihood in which η and φ meet."""
    return -(count + theta) * log(1 + expected * overdispersion)


@kernel
def refocus(mean: float, variance: float, centre: float, step: float) -> float:
    """Return the next step of a grid that follows a density. It narrows gradually, and not while it still travels."""
    return max(_STEP_IN_SDS * math.sqrt(max(variance, 0.0)), step / 2.5, abs(mean - centre) / 4)


@kernel
def locate(
    y: Floats, size: Floats, n: np.int64, intercept: float, prior: Hyperparameters, grid: Floats
) -> tuple[float, float]:
    """Return the rough centre and SD of η from the first ``n`` samples, and lay ``grid`` over the posterior of φ."""
    n_points = grid.shape[1]
    total, depth = 0.0, 0.0
    for i in range(n):
        total += y[i]
        depth += size[i]
    expression = (total + 0.5) / depth
    centre = intercept + prior.overdispersion_slope * log(expression)
    step = _STEP_IN_SDS * prior.overdispersion_sd
    settled = n == 1 or total == 0  # Then the counts say little about φ.
    information = 0.0
    for scan in range(_MOST_SCANS + 1):
        spread = expression * exp(min(centre, _LARGEST_PHI))
        weighted_total, weighted_depth = 0.5 / (1 + spread * depth / n), 0.0
        for i in range(n):
            weight = 1 / (1 + spread * size[i])
            weighted_total += weight * y[i]
            weighted_depth += weight * size[i]
        expression, information = weighted_total / weighted_depth, expression * weighted_depth

        # One more point above than below: an η far from the counts needs a larger φ.
        for k in range(n_points):
            grid[PHI, k] = centre + step * (k - n_points / 2 + 1)
        for k in range(n_points):
            phi = min(max(grid[PHI, k], -_LARGEST_PHI), _LARGEST_PHI)
            grid[THETA, k], grid[BRACKET, k] = exp(-phi), total * phi
        if total == 0:
            break
        for k in range(n_points):
            grid[_SCRATCH, k] = log_gamma(grid[THETA, k])
        for i in range(n):
            count = y[i]
            if count > 0:
                for k in range(n_points):
                    grid[BRACKET, k] += log_gamma(count + grid[THETA, k]) - grid[_SCRATCH, k]
        if settled or scan == _MOST_SCANS:
            break

        trend = intercept + prior.overdispersion_slope * log(expression)
        for k in range(n_points):
            grid[_SCRATCH, k] = grid[BRACKET, k] - 0.5 * ((grid[PHI, k] - trend) / prior.overdispersion_sd) ** 2
        for i in range(n):
            count, expected = y[i], expression * size[i]
            for k in range(n_points):
                grid[_SCRATCH, k] += joint_term(count, expected, grid[THETA, k], 1 / grid[THETA, k])
        peak = -math.inf
        for k in range(n_points):
            peak = max(peak, grid[_SCRATCH, k])
        mass, first, second = 0.0, 0.0, 0.0
        for k in range(n_points):
            weight = exp(grid[_SCRATCH, k] - peak)
            mass += weight
            first += weight * grid[PHI, k]
            second += weight * grid[PHI, k] ** 2
        mean = first / mass
        new_step = refocus(mean, second / mass - mean**2, centre, step)
        if new_step > 0.85 * step and abs(mean - centre) < step:
            break
        settled = new_step > 0.45 * step and abs(mean - centre) < 3 * step
        centre, step = mean, min(new_step, _STEP_IN_SDS * prior.overdispersion_sd)
    return log(expression), min(1 / math.sqrt(information), _WIDEST_SD)


def empty_grid() -> Floats:
    """Allocate a grid for `locate`."""
    return np.empty((_SCRATCH + 1, N_OVERDISPERSIONS))
