"""Expectation propagation within one gene and cell type: from the sites of its units to the posterior of α and ρ.

    ρ ~ Gamma(ω, o)        α ~ SkewNormal(ξ, exp ψ, ν)

Each type has a small grid of ρ that follows its posterior. The grid is even in the cube root of ρ, where a gamma
density is nearly normal. `shared_effects` supplies what other types say of the studies.
"""

import math

import numpy as np

from .._arrays import Bools, Floats
from .._parallel import kernel
from .compiling import Record, Records, empty_records, inlined
from .design import Design
from .negative_binomial import refocus
from .priors import Hyperparameters, times_skew_normal, with_abundance_scale
from .sites import N_POINTS, match_moments, pass_through
from .vector_math import exp, log

_FIRST_CENTRE, _FIRST_STEP = 1.0, 0.22
TOLERANCE = 0.03  # in posterior SDs
_GRID_TOLERANCE = 0.3  # in steps: a grid need only hold the posterior of ρ

# The state of expectation propagation for one gene in one type.
_BELIEF = [
    ("study_sd", float, N_POINTS),
    ("log_evidence", float, N_POINTS),
    ("weight", float, N_POINTS),
    ("abundance", float, N_POINTS),  # the mean of α plus the average u of the type's studies
    ("variance", float, N_POINTS),
    ("data_precision", float, N_POINTS),  # the units' sites on α, summed
    ("data_shift", float, N_POINTS),
    ("prior_precision", float, N_POINTS),  # the site of the prior of α
    ("prior_shift", float, N_POINTS),
    ("log_marginal", float),  # the evidence averaged over the prior of ρ
    ("grid_centre", float),
    ("grid_step", float),
    ("last_mean", float),  # over the grid, in the last sweep
    ("last_sd", float),
    ("moved", float),  # by so many SDs since then
    # What the shared study effects mean for the type; see `shared_effects`.
    ("seen", float),  # the average u of its studies: α is `abundance` less this
    ("shared_variance", float),  # that u adds to α
    ("link_variance", float),  # the same for α less the average α of the linked types
    # Constants
    ("prior_scale", float),  # of α, see `bursts`
    ("start", np.int64),  # its units are those from here
    ("stop", np.int64),  # up to here
    ("linked_set", np.int64),
    ("is_measured", bool),
]


def empty_beliefs(measured: Bools, prior_scale: Floats, design: Design) -> Records:
    """Allocate the beliefs of genes × types, with a first grid that spans any likely ρ. ``measured`` is per unit."""
    beliefs = empty_records(prior_scale.shape, _BELIEF)
    beliefs["grid_centre"], beliefs["grid_step"], beliefs["prior_scale"] = _FIRST_CENTRE, _FIRST_STEP, prior_scale
    beliefs["start"], beliefs["stop"] = design.type_start[:-1], design.type_start[1:]
    beliefs["linked_set"], beliefs["is_measured"] = design.type_set, design.sum_by_type(measured.astype(int)) > 0
    return beliefs


@kernel
def study_term(sites: Record, study_sd: float) -> tuple[float, float]:
    """Return the mean and variance of a unit's study effect, given the other types. At ρ = 0 there is none at all."""
    if study_sd == 0:
        return 0.0, 0.0
    return sites.shared_mean, sites.own_share * study_sd**2 + sites.stray_variance + sites.shared_variance


@kernel
def combine_sites(units: Records, prior: Hyperparameters, belief: Record) -> None:
    """Find a type's posterior of α and its evidence at each point, from the sites of its ``units``."""
    study_sd, log_evidence = belief.study_sd, belief.log_evidence
    precision, shift, step = belief.data_precision, belief.data_shift, belief.grid_step
    lowest = max(belief.grid_centre - step * (N_POINTS - 2) / 2, step / 2)
    for point in range(N_POINTS):
        study_sd[point] = (lowest + step * (point - 1)) ** 3 if point > 0 else 0.0
        precision[point], shift[point], log_evidence[point] = 0.0, 0.0, 0.0
    for unit in range(belief.start, belief.stop):
        sites = units[unit]
        if not sites.is_measured:
            continue
        for point in range(N_POINTS):
            site_precision, site_shift = sites.precision[point], sites.shift[point]
            offset, noise = study_term(sites, study_sd[point])
            own_precision, own_shift = pass_through(site_precision, site_shift, offset, noise)
            precision[point] += own_precision
            shift[point] += own_shift
            widening = 1 + site_precision * noise
            exponent = site_shift * (0.5 * noise * site_shift + offset) - 0.5 * site_precision * offset**2
            log_evidence[point] += sites.log_height[point] + exponent / widening - 0.5 * log(widening)
    own_prior = with_abundance_scale(prior, belief.prior_scale)
    for point in range(N_POINTS):
        from_counts = shift[point] / precision[point]
        log_integral, mean, variance, _ = times_skew_normal(from_counts, 1 / precision[point], own_prior)
        log_evidence[point] += log_integral + 0.5 * (shift[point] * from_counts - log(precision[point]))
        belief.abundance[point], belief.variance[point] = mean, variance
        belief.prior_precision[point] = 1 / variance - precision[point]
        belief.prior_shift[point] = mean / variance - shift[point]


@inlined
def update_sites(likelihood: Record, sites: Record, belief: Record, node_weight: Floats) -> None:
    """Match one unit's sites anew. `combine_sites` must run before a type's units, and again after them."""
    study_sd, precision, shift = belief.study_sd, belief.data_precision, belief.data_shift
    site_precision, site_shift = sites.precision, sites.shift
    for point in range(N_POINTS):
        offset, noise = study_term(sites, study_sd[point])
        own_precision, own_shift = pass_through(site_precision[point], site_shift[point], offset, noise)
        precision[point] -= own_precision
        shift[point] -= own_shift
        variance = 1 / (precision[point] + belief.prior_precision[point])
        sites.cavity_mean[point] = (shift[point] + belief.prior_shift[point]) * variance + offset
        sites.cavity_variance[point] = variance + noise
    match_moments(likelihood, sites, node_weight, np.int64(N_POINTS))
    for point in range(N_POINTS):
        offset, noise = study_term(sites, study_sd[point])
        own_precision, own_shift = pass_through(site_precision[point], site_shift[point], offset, noise)
        precision[point] += own_precision
        shift[point] += own_shift


@kernel
def weigh_points(prior: Hyperparameters, belief: Record) -> None:
    """Weigh the grid by evidence and prior, aim the next one, and record how far the belief has moved."""
    study_sd, weight = belief.study_sd, belief.weight
    shape, rate = prior.study_sd_shape, prior.study_sd_rate
    centre, step = belief.grid_centre, belief.grid_step
    peak = -math.inf
    for point in range(1, N_POINTS):
        log_prior = (shape - 1 / 3) * log(study_sd[point]) - rate * study_sd[point]
        weight[point] = belief.log_evidence[point] + log_prior
        peak = max(peak, weight[point])
    mass = 0.0
    for point in range(1, N_POINTS):
        weight[point] = exp(weight[point] - peak)
        mass += weight[point]
    belief.log_marginal = peak + log(3 * step * mass) + shape * log(rate) - math.lgamma(shape)

    lowest = study_sd[1] ** (1 / 3)
    root_mean, root_square, mean, square = 0.0, 0.0, 0.0, 0.0
    for point in range(1, N_POINTS):
        share, root, abundance = weight[point] / mass, lowest + step * (point - 1), belief.abundance[point]
        weight[point] = share
        root_mean += share * root
        root_square += share * root**2
        mean += share * abundance
        square += share * (belief.variance[point] + abundance**2)
    new_step, sd = refocus(root_mean, root_square - root_mean**2, centre, step), math.sqrt(square - mean**2)
    own_move = (abs(mean - belief.last_mean) + abs(sd - belief.last_sd)) / sd
    grid_move = (abs(root_mean - centre) + abs(new_step - step)) / step
    belief.moved = max(own_move, grid_move * TOLERANCE / _GRID_TOLERANCE)
    belief.grid_centre, belief.grid_step, belief.last_mean, belief.last_sd = root_mean, new_step, mean, sd
