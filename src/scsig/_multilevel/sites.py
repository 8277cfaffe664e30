"""Gaussian stand-ins for the likelihood of each unit, found by matching moments.

    η = α + u + √(1 - r) ρ e        e ~ Normal(0, 1)

A site is exp(log height + shift × η - precision × η² / 2). Each unit has one for every point of its type's grid of ρ.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from .._arrays import Bools, Floats
from .._parallel import kernel
from .compiling import Record, Records, empty_records, inlined
from .design import Design
from .likelihood import N_NODES
from .priors import Hyperparameters
from .vector_math import log, rough_exp

N_POINTS = 8  # Point 0 is ρ = 0. It has no weight, and serves the Bayes factor.
_FIRST_CAVITY_VARIANCE = 9.0
_LEAST_PRECISION = 1e-6  # Sites in a heavy tail would have a negative one; they match the mean alone.
_NARROWEST_CAVITY = 0.8  # in node spacings: a narrower Gaussian would fall between the nodes

# The state of expectation propagation for one gene in one unit.
_SITES = [
    ("precision", float, N_POINTS),
    ("shift", float, N_POINTS),
    ("log_height", float, N_POINTS),
    ("cavity_mean", float, N_POINTS),  # of η, given all but the unit's own counts
    ("cavity_variance", float, N_POINTS),
    # These four are 0 for a type that only one study measured, whose η cannot be split.
    ("own_share", float),  # 1 - r, the share of ρ² that is the unit's own
    ("stray_variance", float),  # see `stray`
    ("shared_mean", float),  # of u given the other types, less its average over the type's studies
    ("shared_variance", float),
    ("cell_type", np.int64),
    ("study", np.int64),
    ("is_measured", bool),
]


def empty_sites(measured: Bools, stray_variance: Floats, design: Design, prior: Hyperparameters) -> Records:
    """Allocate the sites of genes × units, with u at its prior."""
    repeated = design.sum_by_type(measured.astype(int))[:, design.unit_type] > 1
    sites = empty_records(measured.shape, _SITES)
    sites["cell_type"], sites["study"], sites["is_measured"] = design.unit_type, design.unit_study, measured
    sites["own_share"], sites["stray_variance"] = repeated * (1 - prior.study_correlation), stray_variance
    sites["shared_variance"] = repeated * (prior.typical_shared_variance * design.study_scale[design.unit_study])
    return sites


@register_jitable(error_model="numpy")
def pass_through(precision: Any, shift: Any, offset: Any, noise: Any) -> tuple[Any, Any]:
    """Turn the precision and shift of a site on η = x + offset + Normal(0, noise) into those of one on x."""
    damping = 1 / (1 + precision * noise)
    return damping * precision, damping * (shift - precision * offset)


@kernel
def match_moments(likelihood: Record, sites: Record, node_weight: Floats, n_points: np.int64) -> None:
    """Set a unit's first ``n_points`` sites so that each acts on its cavity as the likelihood does.

    ``node_weight``, points × nodes, gets the unnormalised posterior of η.
    """
    centre, scale, step = likelihood.centre, likelihood.scale, likelihood.step
    offsets, log_mass = likelihood.offset, likelihood.log_mass
    cavity_mean, cavity_variance = sites.cavity_mean, sites.cavity_variance
    log_heights, shifts, precisions = sites.log_height, sites.shift, sites.precision
    # Two loops and not one, so that the CPU overlaps the points. The sites hold the moments in between.
    for point in range(n_points):
        mean = cavity_mean[point] - centre
        narrowest = (_NARROWEST_CAVITY * step) ** 2 * (scale**2 + mean**2)
        location, curvature = np.float32(mean), np.float32(0.5 / max(cavity_variance[point], narrowest))
        mass, first, second = np.float32(0), np.float32(0), np.float32(0)
        for j in range(N_NODES):
            offset = offsets[j]
            weight = rough_exp(log_mass[j] - curvature * (offset - location) * (offset - location))
            node_weight[point, j] = weight
            mass += weight
            first += weight * offset
            second += weight * offset * offset
        log_heights[point], shifts[point], precisions[point] = mass, first, second
    for point in range(n_points):
        mean, total = cavity_mean[point], log_heights[point]
        narrowest = (_NARROWEST_CAVITY * step) ** 2 * (scale**2 + (mean - centre) ** 2)
        cavity_precision = 1 / max(cavity_variance[point], narrowest)
        tilted_offset = shifts[point] / total
        variance = max(precisions[point] / total - tilted_offset**2, 0.25 * (step * scale) ** 2)
        precision = max(1 / variance - cavity_precision, _LEAST_PRECISION)
        move = centre + tilted_offset - mean
        slope = (precision + cavity_precision) * move
        height_at_mean = log(total * math.sqrt(precision + cavity_precision)) - 0.5 * slope * move
        precisions[point], shifts[point] = precision, slope + precision * mean
        log_heights[point] = height_at_mean - mean * (slope + 0.5 * precision * mean)


@inlined
def start_sites(likelihood: Record, sites: Record, node_weight: Floats) -> None:
    """Match a unit against a broad Gaussian around its own counts."""
    sites.cavity_mean[0], sites.cavity_variance[0] = likelihood.centre, _FIRST_CAVITY_VARIANCE
    match_moments(likelihood, sites, node_weight, np.int64(1))
    log_height, shift, precision = sites.log_height, sites.shift, sites.precision
    for point in range(1, N_POINTS):
        log_height[point], shift[point], precision[point] = log_height[0], shift[0], precision[0]
