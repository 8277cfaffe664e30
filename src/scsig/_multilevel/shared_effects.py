"""The effect u that a study has on all its cell types alike, and its SD σ.

    u ~ Normal(0, s² σ²)        σ = √r ρ₀        ρ₀ ~ Gamma(ω, o)

Around the present beliefs, all α and u of a gene are jointly normal, so one linear solve is a Newton step for them all.
The prior of α has no say on u. It treats types as independent, so it would take a gene that is high in all of them
for a study effect. In the model it therefore holds for α plus the average u of the type's studies,
weighted by 1 / s².
"""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import Floats, Ints
from .._parallel import kernel
from .bipartite import Graph, kept_covariance, solve, variances
from .design import Design
from .priors import Hyperparameters
from .propagation import Beliefs, study_term
from .sites import N_POINTS, Sites, pass_through
from .vector_math import exp, log

_VARIANCE_PASSES = 3
_LEAST_PRECISION = 1e-4  # Of a unit, so that counts far in a tail do not make the solve singular.
_POINTS_OF_SHARED_SD = 24
_SHARED_SD_TOLERANCE = 0.03  # of log σ


class Shared(NamedTuple):
    """What the shared effects of a block of genes mean for its types."""

    # genes × types
    seen: Floats  # the average u of the type's studies: α is the mean of `Beliefs` less this
    variance: Floats  # that u adds to α
    link_variance: Floats  # the same for α less the average α of the linked types
    # genes
    squared_sd: Floats  # σ²
    scale: Floats  # E[ρ₀]; 0 if the counts say nothing of it
    log_scale: Floats  # E[log ρ₀]


def empty_shared(n_genes: int, design: Design, prior: Hyperparameters) -> Shared:
    """Allocate the shared effects, at their prior."""
    by_type = [np.full((n_genes, design.n_types), value) for value in (0.0, 0.0, 0.0)]
    squared_sd = np.full(n_genes, prior.typical_shared_variance)
    return Shared(*[*by_type, squared_sd, *np.zeros((2, n_genes))])


@kernel
def share_study_effects(
    design: Design,
    graph: Graph,
    prior: Hyperparameters,
    n_samples: Ints,
    sites: Sites,
    beliefs: Beliefs,
    shared: Shared,
    gene: int,
    step: float,
    moved: Floats,
) -> float:
    """Set each unit's belief about u from the other types, and raise ``moved`` to its largest change, in SDs.

    Its mean goes only ``step`` of the way, but ``moved`` counts all of it, so a short step cannot pass for convergence.
    Returns the change of log σ, which is 0 once that has settled.
    """
    n_types, n_units = len(design.type_start) - 1, len(design.unit_type)
    n_nodes = n_types + len(design.study_start) - 1
    precision, unit_shift, say, prior_pull = _linearise(design, n_samples, sites, beliefs, gene)
    from_counts, shift = np.zeros(n_nodes), np.zeros(n_nodes)
    for unit in range(n_units):
        for node in (design.unit_type[unit], n_types + design.unit_study[unit]):
            from_counts[node] += precision[unit]
            shift[node] += unit_shift[unit]
    diagonal, covariance, mean, variance = _joint_normal(design, graph, from_counts, precision, shift, shared, gene)
    shared_sd_move = _update_shared_sd(design, prior, mean[n_types:], variance[n_types:], shared, gene, step)
    if shared_sd_move > 0:
        diagonal, covariance, mean, variance = _joint_normal(design, graph, from_counts, precision, shift, shared, gene)

    _leave_out_own_variance(design, precision, sites, shared, gene)
    for cell_type in range(n_types):
        start, stop, seen = design.type_start[cell_type], design.type_start[cell_type + 1], 0.0
        for unit in range(start, stop):
            seen += say[unit] * mean[n_types + design.unit_study[unit]]
        shared.seen[gene, cell_type] = seen
        shared.variance[gene, cell_type] = max(variance[cell_type] - 1 / diagonal[cell_type], 0.0)
        for unit in range(start, stop):
            if n_samples[gene, unit] > 0:
                effect, unsure = mean[n_types + design.unit_study[unit]], sites.shared_variance[gene, unit]
                pull = (
                    unit_shift[unit] - precision[unit] * (mean[cell_type] + effect) - say[unit] * prior_pull[cell_type]
                )
                change = effect - unsure * pull - seen - sites.shared_mean[gene, unit]
                moved[cell_type] = max(moved[cell_type], abs(change) / math.sqrt(1 / precision[unit] + unsure))
                sites.shared_mean[gene, unit] += step * change

    _set_link_variance(design, graph, diagonal, precision, covariance, from_counts, shared, gene)
    return shared_sd_move


@kernel
def _joint_normal(
    design: Design, graph: Graph, from_counts: Floats, precision: Floats, shift: Floats, shared: Shared, gene: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """Add the prior of u. Return the precision's diagonal, `kept_covariance`, and the mean and variance of α and u."""
    diagonal, n_types = np.empty(len(shift)), len(design.type_set)
    for node in range(len(shift)):
        if node >= n_types:
            diagonal[node] = from_counts[node] + 1 / (shared.squared_sd[gene] * design.study_scale[node - n_types])
        else:
            diagonal[node] = from_counts[node] if from_counts[node] > 0 else 1.0  # Any value suits an unmeasured type.
    covariance = kept_covariance(graph, diagonal, precision)
    mean = solve(graph, diagonal, precision, covariance, shift)
    return diagonal, covariance, mean, variances(graph, diagonal, precision, covariance)


@kernel
def _linearise(
    design: Design, n_samples: Ints, sites: Sites, beliefs: Beliefs, gene: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the precision and shift of a normal likelihood of each unit's α + u, with the present slope.

    The slope of each type's prior balances those of its units, and is shared out by their say in the average u. Both
    are returned too.
    """
    n_units = len(design.unit_type)
    precision, shift, pull, say = np.zeros(n_units), np.zeros(n_units), np.zeros(n_units), np.zeros(n_units)
    prior_pull = np.zeros(len(design.type_set))
    for cell_type in range(len(design.type_start) - 1):
        start, stop = design.type_start[cell_type], design.type_start[cell_type + 1]
        total_say, mean = 0.0, 0.0
        for unit in range(start, stop):
            if n_samples[gene, unit] == 0:
                continue
            say[unit], mean, variance = 1 / design.study_scale[design.unit_study[unit]], 0.0, 0.0
            for point in range(1, N_POINTS):
                here, site = (gene, cell_type, point), (gene, unit, point)
                weight, study_sd = beliefs.weight[here], beliefs.study_sd[here]
                offset, noise = study_term(sites, gene, unit, study_sd)
                own_precision, own_shift = pass_through(sites.precision[site], sites.shift[site], offset, noise)
                pull[unit] += weight * (own_shift - own_precision * beliefs.mean[here])
                variance += weight * study_sd**2
                precision[unit] += weight * sites.precision[site]
                mean += weight * beliefs.mean[here]
            own_noise = sites.own_share[gene, unit] * variance + sites.stray_variance[gene, unit]
            precision[unit] = pass_through(precision[unit], 0.0, 0.0, own_noise)[0]
            prior_pull[cell_type] -= pull[unit]
            total_say += say[unit]
        for unit in range(start, stop):
            if n_samples[gene, unit] > 0:
                expression = mean + sites.shared_mean[gene, unit] + sites.shared_variance[gene, unit] * pull[unit]
                say[unit], precision[unit] = say[unit] / total_say, max(precision[unit], _LEAST_PRECISION)
                shift[unit] = pull[unit] + say[unit] * prior_pull[cell_type] + precision[unit] * expression
    return precision, shift, say, prior_pull


@kernel
def _leave_out_own_variance(design: Design, precision: Floats, sites: Sites, shared: Shared, gene: int) -> None:
    """Find the variance of u without a unit's own say, by belief propagation between types and studies."""
    n_types, n_units = len(design.type_start) - 1, len(design.unit_type)
    type_precision, study_precision = np.empty(n_types), np.empty(len(design.study_start) - 1)
    to_type, to_study = np.empty(n_units), np.empty(n_units)
    for _ in range(_VARIANCE_PASSES):
        type_precision[:] = 1e-9
        for unit in range(n_units):
            to_type[unit] = pass_through(precision[unit], 0.0, 0.0, sites.shared_variance[gene, unit])[0]
            type_precision[design.unit_type[unit]] += to_type[unit]
        for study in range(len(study_precision)):
            study_precision[study] = 1 / (shared.squared_sd[gene] * design.study_scale[study])
        for unit in range(n_units):
            noise = 1 / max(type_precision[design.unit_type[unit]] - to_type[unit], 1e-9)
            to_study[unit] = pass_through(precision[unit], 0.0, 0.0, noise)[0]
            study_precision[design.unit_study[unit]] += to_study[unit]
        for unit in range(n_units):
            if sites.shared_variance[gene, unit] > 0:
                sites.shared_variance[gene, unit] = 1 / (study_precision[design.unit_study[unit]] - to_study[unit])


@kernel
def _set_link_variance(
    design: Design,
    graph: Graph,
    diagonal: Floats,
    coupling: Floats,
    covariance: Floats,
    from_counts: Floats,
    shared: Shared,
    gene: int,
) -> None:
    """Take out of what u adds to each α the part that it adds to the average of the linked types."""
    n_types = len(design.type_set)
    set_size, of_average, weight = np.zeros(n_types), np.zeros(n_types), np.zeros(len(diagonal))
    for cell_type in range(n_types):
        set_size[design.type_set[cell_type]] += from_counts[cell_type] > 0
    for cell_type in range(n_types):
        if from_counts[cell_type] > 0:
            weight[cell_type] = 1 / set_size[design.type_set[cell_type]]
    with_average = solve(graph, diagonal, coupling, covariance, weight)
    for cell_type in range(n_types):
        with_average[cell_type] -= weight[cell_type] / diagonal[cell_type]
        of_average[design.type_set[cell_type]] += weight[cell_type] * with_average[cell_type]
    for cell_type in range(n_types):
        link = shared.variance[gene, cell_type] - 2 * with_average[cell_type] + of_average[design.type_set[cell_type]]
        shared.link_variance[gene, cell_type] = max(link, 0.0)


@kernel
def _update_shared_sd(
    design: Design, prior: Hyperparameters, mean: Floats, variance: Floats, shared: Shared, gene: int, step: float
) -> float:
    """Find the posterior of ρ₀ from that of u at the present σ, and return the change of log σ, or 0 once settled.

    The counts are taken as ``n`` equally noisy looks at u, chosen so that the evidence has the right slope at that σ.
    """
    before, n_informed, determined, squares = shared.squared_sd[gene], 0, 1e-9, 0.0
    for study in range(len(mean)):
        known = 1 - variance[study] / (before * design.study_scale[study])
        if known > 1e-6:
            n_informed, determined = n_informed + 1, determined + known
            squares += mean[study] ** 2 / design.study_scale[study]
    if n_informed == 0:
        return 0.0
    n = max(determined, n_informed - 1.0)  # What all studies have in common cannot be told from α.
    noise, squares = before * (n / determined - 1), squares * (n / determined) ** 2

    correlation, shape = prior.study_correlation, prior.study_sd_shape
    centre, spacing = 0.5 * log(before / correlation), 0.7 / math.sqrt(2 * determined + shape)
    log_scale, weight = np.empty(_POINTS_OF_SHARED_SD), np.empty(_POINTS_OF_SHARED_SD)
    peak = -math.inf
    for point in range(_POINTS_OF_SHARED_SD):
        log_scale[point] = centre + spacing * (point - _POINTS_OF_SHARED_SD / 2)
        scale = exp(log_scale[point])
        total = correlation * scale**2 + noise
        weight[point] = (
            shape * log_scale[point] - prior.study_sd_rate * scale - 0.5 * (n * log(total) + squares / total)
        )
        peak = max(peak, weight[point])  # `weight.max()` is slow to compile.
    mass, first, second, logs = 0.0, 0.0, 0.0, 0.0
    for point in range(_POINTS_OF_SHARED_SD):
        share, scale = exp(weight[point] - peak), exp(log_scale[point])
        mass, first, second = mass + share, first + share * scale, second + share * scale**2
        logs += share * log_scale[point]
    shared.scale[gene], shared.log_scale[gene] = first / mass, logs / mass
    # One value stands for the posterior of σ: E[σ] would suit the means of α, and √E[σ²] their variances.
    change = log(correlation * first / mass * math.sqrt(second / mass) / before)
    if abs(change) < 2 * _SHARED_SD_TOLERANCE:
        return 0.0
    shared.squared_sd[gene] = before * exp(step**2 * change)  # Studies of zeros make σ overshoot more than u does.
    return abs(change) / 2
