"""Expectation propagation for one gene: from the likelihood of each unit to the posterior of each type.

    η = α + ρ (√r u + √(1 - r) e)        u, e ~ Normal(0, 1)        ρ ~ Gamma(ω, o)        α ~ SkewNormal(ξ, exp ψ, ν)

Each type has a small grid of ρ that follows its posterior. At every grid point, each unit's likelihood and the prior
of α are replaced by Gaussian sites with matching moments. `shared_effects` supplies what other types say of u.
"""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import Floats
from .._parallel import kernel
from .design import Design
from .likelihood import N_NODES, Likelihood, refocus
from .priors import Hyperparameters, times_skew_normal
from .vector_math import exp

# The grid is even in the cube root of ρ, where a gamma density is nearly normal. Point 0 is ρ = 0, with no weight.
N_STUDY_SDS = 9
_STEP_IN_SDS = 0.95
_FIRST_CENTRE, _FIRST_STEP = 1.0, 0.2
_FIRST_CAVITY_VARIANCE = 9.0
_LEAST_PRECISION = 1e-6  # Sites in a heavy tail would have a negative one; they match the mean alone.
_NARROWEST_CAVITY = 0.8  # in node spacings: a narrower Gaussian would fall between the nodes


class Sites(NamedTuple):
    """The state of expectation propagation for a block of genes. A site is exp(shift × x - precision × x² / 2)."""

    # genes × units × grid
    precision: Floats
    shift: Floats
    abundance: Floats  # E[η]
    correlation_gradient: Floats  # of the log evidence by r
    # genes × types × grid
    study_sd: Floats
    log_evidence: Floats
    weight: Floats
    mean: Floats  # of α
    variance: Floats
    data_mean: Floats  # of α without its prior
    data_variance: Floats
    prior_precision: Floats
    prior_shift: Floats
    # genes × types
    log_marginal: Floats  # the evidence averaged over the prior of ρ
    grid_centre: Floats
    grid_step: Floats
    # genes × units: u given the other types
    shared_mean: Floats
    shared_variance: Floats


def empty_sites(n_genes: int, design: Design) -> Sites:
    """Allocate the state, with the first grid of ρ and u at its prior."""
    per_unit, per_type = (n_genes, design.n_units), (n_genes, design.n_types)
    return Sites(  # type: ignore[call-arg]
        *np.zeros((4, *per_unit, N_STUDY_SDS)),
        *np.zeros((9, *per_type, N_STUDY_SDS)),
        np.zeros(per_type),
        np.full(per_type, _FIRST_CENTRE),
        np.full(per_type, _FIRST_STEP),
        np.zeros(per_unit),
        np.ones(per_unit),
    )


@kernel
def _match_moments(
    table: Likelihood, gene: int, unit: int, mean: float, variance: float, node_weight: Floats, point: int
) -> tuple[float, float, float]:
    """Return the precision, shift and log height of the site that acts on Normal(mean, variance) like the unit."""
    spacing = table.step[gene, unit] ** 2 * (table.scale[gene, unit] ** 2 + (mean - table.centre[gene, unit]) ** 2)
    cavity_precision = 1 / max(variance, _NARROWEST_CAVITY**2 * spacing)
    mass, first, second = 0.0, 0.0, 0.0
    for j in range(N_NODES):
        distance = table.abundance[gene, unit, j] - mean
        weight = exp(table.log_mass[gene, unit, j] - 0.5 * cavity_precision * distance * distance)
        node_weight[unit, point, j] = weight
        mass += weight
        first += weight * distance
        second += weight * distance * distance
    move = first / mass
    finest = 0.25 * (table.step[gene, unit] * table.scale[gene, unit]) ** 2
    precision = max(1 / max(second / mass - move * move, finest) - cavity_precision, _LEAST_PRECISION)
    combined = precision + cavity_precision
    slope = combined * move
    log_height = math.log(mass * math.sqrt(combined)) - 0.5 * slope * move - mean * (slope + 0.5 * precision * mean)
    return precision, slope + precision * mean, log_height


@kernel
def pass_through(precision: float, shift: float, offset: float, noise: float) -> tuple[float, float]:
    """Turn a site on η = α + offset + Normal(0, noise) into one on α."""
    damping = 1 / (1 + precision * noise)
    return damping * precision, damping * (shift - precision * offset)


@kernel
def update_type(
    table: Likelihood,
    prior: Hyperparameters,
    sites: Sites,
    node_weight: Floats,
    gene: int,
    cell_type: int,
    start: int,
    stop: int,
) -> None:
    """Move the type's grid of ρ, update each of its sites once, and weigh the grid points anew."""
    at = (gene, cell_type)
    correlation = prior.study_correlation
    loading = math.sqrt(correlation)
    step = sites.grid_step[at]
    lowest = max(sites.grid_centre[at] - step * (N_STUDY_SDS - 2) / 2, step / 2)

    for point in range(N_STUDY_SDS):
        here = (gene, cell_type, point)
        study_sd = (lowest + step * (point - 1)) ** 3 if point > 0 else 0.0
        precision, shift = 0.0, 0.0
        for unit in range(start, stop):
            if table.n_samples[gene, unit] == 0:
                continue
            site = (gene, unit, point)
            noise = study_sd**2 * (1 - correlation * (1 - sites.shared_variance[gene, unit]))
            offset = study_sd * loading * sites.shared_mean[gene, unit]
            own_precision, own_shift = pass_through(sites.precision[site], sites.shift[site], offset, noise)
            precision += own_precision
            shift += own_shift
        _, mean, variance, _ = times_skew_normal(shift / precision, 1 / precision, prior)
        prior_precision, prior_shift = 1 / variance - precision, mean / variance - shift

        log_evidence = 0.0
        for unit in range(start, stop):
            if table.n_samples[gene, unit] == 0:
                continue
            site = (gene, unit, point)
            noise = study_sd**2 * (1 - correlation * (1 - sites.shared_variance[gene, unit]))
            offset = study_sd * loading * sites.shared_mean[gene, unit]
            own_precision, own_shift = pass_through(sites.precision[site], sites.shift[site], offset, noise)
            precision, shift = precision - own_precision, shift - own_shift
            variance = 1 / (precision + prior_precision)
            mean, variance = (shift + prior_shift) * variance + offset, variance + noise

            site_precision, site_shift, log_height = _match_moments(
                table, gene, unit, mean, variance, node_weight, point
            )
            sites.precision[site], sites.shift[site] = site_precision, site_shift
            own_precision, own_shift = pass_through(site_precision, site_shift, offset, noise)
            precision, shift = precision + own_precision, shift + own_shift
            damping = own_precision / site_precision
            log_evidence += log_height + 0.5 * math.log(damping)
            log_evidence += damping * (
                site_shift * (0.5 * noise * site_shift + offset) - 0.5 * site_precision * offset**2
            )

            curvature, by_mean = pass_through(site_precision, site_shift, mean, variance)
            sites.abundance[site] = mean + variance * by_mean
            by_variance = 0.5 * (by_mean**2 - curvature)
            sites.correlation_gradient[site] = by_mean * offset / (2 * max(correlation, 1e-9)) - by_variance * (
                study_sd**2 * (1 - sites.shared_variance[gene, unit])
            )

        log_integral, sites.mean[here], sites.variance[here], _ = times_skew_normal(
            shift / precision, 1 / precision, prior
        )
        sites.log_evidence[here] = log_evidence + log_integral + 0.5 * (shift**2 / precision - math.log(precision))
        sites.data_mean[here], sites.data_variance[here] = shift / precision, 1 / precision
        sites.prior_precision[here], sites.prior_shift[here] = prior_precision, prior_shift
        sites.study_sd[here] = study_sd

    shape, rate = prior.study_sd_shape, prior.study_sd_rate
    peak = -math.inf
    for point in range(1, N_STUDY_SDS):
        here = (gene, cell_type, point)
        log_prior = (shape - 1 / 3) * math.log(sites.study_sd[here]) - rate * sites.study_sd[here]
        sites.weight[here] = sites.log_evidence[here] + log_prior
        peak = max(peak, sites.weight[here])
    mass, first, second = 0.0, 0.0, 0.0
    for point in range(1, N_STUDY_SDS):
        root, weight = lowest + step * (point - 1), math.exp(sites.weight[gene, cell_type, point] - peak)
        sites.weight[gene, cell_type, point] = weight
        mass, first, second = mass + weight, first + weight * root, second + weight * root**2
    for point in range(1, N_STUDY_SDS):
        sites.weight[gene, cell_type, point] /= mass
    sites.log_marginal[at] = peak + math.log(3 * step * mass) + shape * math.log(rate) - math.lgamma(shape)
    centre = first / mass
    sites.grid_step[at] = refocus(centre, second / mass - centre**2, sites.grid_centre[at], step, _STEP_IN_SDS)
    sites.grid_centre[at] = centre


@kernel
def start_sites(table: Likelihood, sites: Sites, node_weight: Floats, gene: int) -> None:
    """Match each unit against a broad Gaussian around its own counts."""
    for unit in range(table.n_samples.shape[1]):
        if table.n_samples[gene, unit] > 0:
            centre = table.centre[gene, unit]
            precision, shift, _ = _match_moments(
                table, gene, unit, centre, _FIRST_CAVITY_VARIANCE, node_weight, np.int64(0)
            )
            for point in range(N_STUDY_SDS):
                sites.precision[gene, unit, point], sites.shift[gene, unit, point] = precision, shift
