"""The likelihood of each unit's log abundance η, with its log overdispersion φ integrated out.

    y / b ~ NegativeBinomial(mean = size factor × exp(η) / b, overdispersion = exp(φ))    φ ~ Normal(λ0 + κ + λ1 η, δ)

where counts come in bursts of b, see `bursts`.
This is the only step that reads counts. Everything after it works on a table of a few nodes per unit.
"""

import math

import numpy as np

from .._arrays import Floats, Ints
from .._parallel import kernel
from .compiling import Record, Records, empty_records
from .design import Design
from .negative_binomial import BRACKET, PHI, THETA, empty_grid, joint_term, locate
from .priors import Hyperparameters
from .vector_math import exp, log, rough_exp

N_NODES = 32
_REACH_IN_SDS = 50.0
_LONGEST_REACH = 40.0
_ZEROS_PER_LOG = 6  # Zero counts share a logarithm through their product; more of them could overflow it.

# A unit's likelihood at the nodes η = centre + scale × sinh(step × j), which reach far into heavy tails.
_LIKELIHOOD = [
    ("offset", np.float32, N_NODES),  # η - centre
    ("log_mass", np.float32, N_NODES),  # log of the likelihood times the node's width; the largest is 0
    ("excess", np.float32, N_NODES),  # E[φ - λ0 - κ - λ1 η | η]
    ("squared_excess", np.float32, N_NODES),
    ("centre", float),
    ("scale", float),
    ("step", float),
    ("n_samples", np.int64),  # that measured the gene; where it is 0, all else is too
]


def tabulate(counts: Floats, design: Design, prior: Hyperparameters, burst: Floats) -> Records:
    """Return the genes × units likelihoods of genes × sorted samples. NaN is left out."""
    intercept = prior.overdispersion_intercept + design.type_dispersion[design.unit_type]
    table = empty_records((len(counts), design.n_units), _LIKELIHOOD)
    _tabulate(counts / burst, design.size_factor / burst, design.unit_start, intercept, prior, empty_grid(), table)
    return table


@kernel
def _tabulate(
    counts: Floats,
    size_factor: Floats,
    unit_start: Ints,
    intercept: Floats,
    prior: Hyperparameters,
    grid: Floats,
    table: Records,
) -> None:
    y, size = np.empty(counts.shape[1]), np.empty(counts.shape[1])
    expression, shear, trend, free_of_phi = np.empty(N_NODES), np.empty(N_NODES), np.empty(N_NODES), np.empty(N_NODES)
    scratch, joint = np.empty(N_NODES), np.empty((grid.shape[1], N_NODES))
    for gene in range(counts.shape[0]):
        for unit in range(len(unit_start) - 1):
            n, total = np.int64(0), 0.0
            for sample in range(unit_start[unit], unit_start[unit + 1]):
                if not math.isnan(counts[gene, sample]):
                    y[n], size[n] = counts[gene, sample], size_factor[gene, sample]
                    n, total = n + 1, total + counts[gene, sample]
            if n == 0:
                continue
            centre, sd = locate(y, size, n, intercept[unit], prior, grid)
            step = math.asinh(min(_REACH_IN_SDS, _LONGEST_REACH / sd) / 2) / (N_NODES / 2)
            likelihood = table[gene, unit]
            likelihood.centre, likelihood.scale, likelihood.step, likelihood.n_samples = centre, 2 * sd, step, n

            # Zeros leave η free over a wide range. They need no Γ, so their grid of φ can follow its prior.
            following = prior.overdispersion_slope if total == 0 else 0.0
            central_trend = intercept[unit] + prior.overdispersion_slope * centre
            for j in range(N_NODES):
                growth = exp(step * (j - (N_NODES - 1) / 2))
                scratch[j], free_of_phi[j] = sd * (growth - 1 / growth), growth + 1 / growth
            for j in range(N_NODES):
                expression[j], shear[j] = exp(centre + (1 + following) * scratch[j]), exp(-following * scratch[j])
            for j in range(N_NODES):
                likelihood.offset[j] = scratch[j]
                trend[j] = central_trend + (prior.overdispersion_slope - following) * scratch[j]
                free_of_phi[j] = log(free_of_phi[j]) + total * scratch[j]
            _log_joint(y, size, n, prior.overdispersion_sd, grid, expression, shear, trend, scratch, joint)
            _sum_over_grid(grid, trend, free_of_phi, joint, scratch, likelihood)


@kernel
def _log_joint(
    y: Floats,
    size: Floats,
    n: np.int64,
    prior_sd: float,
    grid: Floats,
    expression: Floats,
    shear: Floats,
    trend: Floats,
    product: Floats,
    joint: Floats,
) -> None:
    """Fill ``joint``, grid × nodes, with the terms of the log density that hold φ. At node j, θ is scaled by shear."""
    for k in range(grid.shape[1]):
        phi, theta, bracket = grid[PHI, k], grid[THETA, k], grid[BRACKET, k]
        for j in range(N_NODES):
            joint[k, j] = bracket - 0.5 * ((phi - trend[j]) / prior_sd) ** 2
            product[j] = 1.0
        n_zeros = 0
        for i in range(n):
            count, depth = y[i], size[i]
            if count > 0:
                for j in range(N_NODES):
                    joint[k, j] += joint_term(count, depth * expression[j], theta, 1 / theta)
            else:
                n_zeros += 1
                for j in range(N_NODES):
                    product[j] *= 1 + depth / theta * expression[j]
            if n_zeros == _ZEROS_PER_LOG or (n_zeros > 0 and i == n - 1):
                n_zeros = 0
                for j in range(N_NODES):
                    joint[k, j] -= theta * shear[j] * log(product[j])
                    product[j] = 1.0


@kernel
def _sum_over_grid(
    grid: Floats, trend: Floats, free_of_phi: Floats, joint: Floats, peak: Floats, likelihood: Record
) -> None:
    """Integrate φ out of ``joint`` into the unit's ``likelihood``."""
    mass, excess, squared_excess = likelihood.log_mass, likelihood.excess, likelihood.squared_excess
    for j in range(N_NODES):
        peak[j] = joint[0, j]
    for k in range(1, grid.shape[1]):
        for j in range(N_NODES):
            peak[j] = max(peak[j], joint[k, j])
    for k in range(grid.shape[1]):
        phi = grid[PHI, k]
        for j in range(N_NODES):
            weight, distance = rough_exp(np.float32(joint[k, j] - peak[j])), np.float32(phi - trend[j])
            mass[j] += weight
            excess[j] += weight * distance
            squared_excess[j] += weight * distance * distance
    for j in range(N_NODES):
        excess[j] /= mass[j]
        squared_excess[j] /= mass[j]
    for j in range(N_NODES):
        peak[j] += log(np.float64(mass[j])) + free_of_phi[j]
    highest = -math.inf
    for j in range(N_NODES):
        highest = max(highest, peak[j])
    for j in range(N_NODES):
        mass[j] = max(peak[j] - highest, -1e30)
