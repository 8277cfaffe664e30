"""The likelihood of each unit's log abundance η, with its log overdispersion φ integrated out.

    y ~ NegativeBinomial(mean = size factor × exp(η), overdispersion = exp(φ))        φ ~ Normal(λ0 + λ1 η, δ)

This is the only step that reads counts. Everything after it works on a table of a few nodes per unit.
"""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import Floats, Ints
from .._parallel import kernel
from .design import Design
from .priors import Hyperparameters
from .vector_math import exp, log, log_gamma

N_NODES = 32
_N_OVERDISPERSIONS = 12
_STEP_IN_SDS = 1.2  # of the grid of φ; the trapezoid rule is then good to 1e-5 on a normal density
_MOST_SCANS = 12
_LOG_OVERDISPERSION_LIMIT = 18.0
_WIDEST_SD = 1.5  # of η, for laying out nodes: zero counts bound η from above on about this scale
_REACH_IN_SDS = 50.0
_LONGEST_REACH = 40.0


class Likelihood(NamedTuple):
    """Tables of genes × units × nodes. The nodes are centre + scale × sinh(step × j), to reach into heavy tails."""

    abundance: Floats  # η
    log_mass: Floats  # log of the likelihood times the node's width; the largest of a unit is 0
    excess: Floats  # E[φ - λ0 - λ1 η | η]
    squared_excess: Floats
    centre: Floats  # genes × units, like the rest
    scale: Floats
    step: Floats
    n_samples: Ints  # that measured the gene; where it is 0, the tables are 0 too


def tabulate(counts: Floats, design: Design, prior: Hyperparameters) -> Likelihood:
    """Tabulate the likelihood of genes × sorted samples. NaN is left out."""
    shape = (len(counts), design.n_units)
    table = Likelihood(*np.zeros((4, *shape, N_NODES)), *np.zeros((3, *shape)), np.zeros(shape, np.int64))  # type: ignore[call-arg]
    _tabulate(counts, design.size_factor, design.unit_start, prior, table)
    return table


@kernel
def _tabulate(counts: Floats, size_factor: Floats, unit_start: Ints, prior: Hyperparameters, table: Likelihood) -> None:
    y, size = np.empty(counts.shape[1]), np.empty(counts.shape[1])
    grid = np.empty((4, _N_OVERDISPERSIONS))
    nodes = np.empty((4, N_NODES))
    joint = np.empty((_N_OVERDISPERSIONS, N_NODES))
    for gene in range(counts.shape[0]):
        for unit in range(len(unit_start) - 1):
            n = 0
            for sample in range(unit_start[unit], unit_start[unit + 1]):
                if not math.isnan(counts[gene, sample]):
                    y[n], size[n] = counts[gene, sample], size_factor[sample]
                    n += 1
            table.n_samples[gene, unit] = n
            if n > 0:
                centre, sd = _locate(y, size, n, prior, grid)
                table.centre[gene, unit], table.scale[gene, unit] = centre, 2 * sd
                table.step[gene, unit] = math.asinh(min(_REACH_IN_SDS, _LONGEST_REACH / sd) / 2) / (N_NODES / 2)
                _integrate(y, size, n, prior, grid, nodes, joint, table, gene, unit)


@kernel
def refocus(mean: float, variance: float, centre: float, step: float, step_in_sds: float) -> float:
    """Return the next step of a grid that follows a density. It narrows gradually, and not while it still travels."""
    return max(step_in_sds * math.sqrt(max(variance, 0.0)), step / 2.5, abs(mean - centre) / 5)


@kernel
def _locate(y: Floats, size: Floats, n: int, prior: Hyperparameters, grid: Floats) -> tuple[float, float]:
    """Return the rough centre and SD of η, and lay the grid over the posterior of φ there.

    The rows of ``grid`` become φ, exp(-φ), the terms of the log likelihood that are free of η, and scratch.
    """
    total, depth = 0.0, 0.0
    for i in range(n):
        total += y[i]
        depth += size[i]
    level = (total + 0.5) / depth
    centre = prior.overdispersion_intercept + prior.overdispersion_slope * math.log(level)
    step = _STEP_IN_SDS * prior.overdispersion_sd
    settled = n == 1 or total == 0  # Then the counts say little about φ.
    information = 0.0
    for scan in range(_MOST_SCANS + 1):
        centre = min(max(centre, -_LOG_OVERDISPERSION_LIMIT), _LOG_OVERDISPERSION_LIMIT)
        spread = level * math.exp(centre)
        weighted_total, weighted_depth = 0.5 / (1 + spread * depth / n), 0.0
        for i in range(n):
            weight = 1 / (1 + spread * size[i])
            weighted_total += weight * y[i]
            weighted_depth += weight * size[i]
        level, information = weighted_total / weighted_depth, level * weighted_depth

        # One more node above than below: an η far from the counts needs a larger φ.
        for k in range(_N_OVERDISPERSIONS):
            grid[0, k] = centre + step * (k - _N_OVERDISPERSIONS / 2 + 1)
            grid[1, k] = exp(-grid[0, k])
            grid[3, k] = log_gamma(grid[1, k])
            grid[2, k] = total * grid[0, k]
        for i in range(n):
            count = y[i]
            if count > 0:
                for k in range(_N_OVERDISPERSIONS):
                    grid[2, k] += log_gamma(count + grid[1, k]) - grid[3, k]
        if settled or scan == _MOST_SCANS:
            break

        trend = prior.overdispersion_intercept + prior.overdispersion_slope * math.log(level)
        for k in range(_N_OVERDISPERSIONS):
            grid[3, k] = grid[2, k] - 0.5 * ((grid[0, k] - trend) / prior.overdispersion_sd) ** 2
        for i in range(n):
            count, expected = y[i], level * size[i]
            for k in range(_N_OVERDISPERSIONS):
                grid[3, k] += _count_term(count, expected, grid[1, k])
        peak = -math.inf
        for k in range(_N_OVERDISPERSIONS):
            peak = max(peak, grid[3, k])
        mass, first, second = 0.0, 0.0, 0.0
        for k in range(_N_OVERDISPERSIONS):
            weight = exp(grid[3, k] - peak)
            mass += weight
            first += weight * grid[0, k]
            second += weight * grid[0, k] ** 2
        mean = first / mass
        new_step = refocus(mean, second / mass - mean**2, centre, step, _STEP_IN_SDS)
        settled = new_step > 0.5 * step and abs(mean - centre) < 3 * step
        centre, step = mean, min(new_step, _STEP_IN_SDS * prior.overdispersion_sd)
    return math.log(level), min(1 / math.sqrt(information), _WIDEST_SD)


@kernel
def _count_term(count: float, expected: float, inverse_overdispersion: float) -> float:
    """Return the term of the negative binomial's log in which η and φ meet."""
    return -(count + inverse_overdispersion) * log(1 + expected / inverse_overdispersion)


@kernel
def _integrate(
    y: Floats,
    size: Floats,
    n: int,
    prior: Hyperparameters,
    grid: Floats,
    nodes: Floats,
    joint: Floats,
    table: Likelihood,
    gene: int,
    unit: int,
) -> None:
    """Fill one unit's tables by summing the joint density of η and φ over the grid of φ."""
    centre, scale, step = table.centre[gene, unit], table.scale[gene, unit], table.step[gene, unit]
    abundance, log_mass = table.abundance[gene, unit], table.log_mass[gene, unit]
    excess, squared_excess = table.excess[gene, unit], table.squared_excess[gene, unit]
    level, shear, trend, peak = nodes[0], nodes[1], nodes[2], nodes[3]
    total = 0.0
    for i in range(n):
        total += y[i]
    # Zeros leave η free over a wide range. They need no gamma function, so their grid of φ can follow its prior.
    slope = prior.overdispersion_slope if total == 0 else 0.0
    for j in range(N_NODES):
        growth = exp(step * (j - (N_NODES - 1) / 2))
        abundance[j] = centre + scale * (growth - 1 / growth) / 2
        log_mass[j] = (growth + 1 / growth) / 2
    for j in range(N_NODES):
        level[j] = exp(abundance[j])
        shear[j] = exp(-slope * (abundance[j] - centre))
    for j in range(N_NODES):
        trend[j] = prior.overdispersion_intercept + (prior.overdispersion_slope - slope) * abundance[j] + slope * centre
        peak[j] = -math.inf

    curvature = 0.5 / prior.overdispersion_sd**2
    for k in range(_N_OVERDISPERSIONS):
        log_overdispersion, inverse, constant = grid[0, k], grid[1, k], grid[2, k]
        for j in range(N_NODES):
            joint[k, j] = constant - curvature * (log_overdispersion - trend[j]) ** 2
        for i in range(n):
            count, depth = y[i], size[i]
            for j in range(N_NODES):
                joint[k, j] += _count_term(count, depth * level[j], inverse * shear[j])
        for j in range(N_NODES):
            peak[j] = max(peak[j], joint[k, j])

    mass = level
    for j in range(N_NODES):
        mass[j] = 0.0
    for k in range(_N_OVERDISPERSIONS):
        log_overdispersion = grid[0, k]
        for j in range(N_NODES):
            joint[k, j] = exp(joint[k, j] - peak[j])
        for j in range(N_NODES):
            mass[j] += joint[k, j]
            excess[j] += joint[k, j] * (log_overdispersion - trend[j])
            squared_excess[j] += joint[k, j] * (log_overdispersion - trend[j]) ** 2
    for j in range(N_NODES):
        excess[j] /= mass[j]
        squared_excess[j] /= mass[j]
    for j in range(N_NODES):
        log_mass[j] = log(log_mass[j] * mass[j]) + peak[j] + total * abundance[j]
    highest = -math.inf
    for j in range(N_NODES):
        highest = max(highest, log_mass[j])
    for j in range(N_NODES):
        log_mass[j] -= highest
