"""The effect u that a study has on all its cell types alike, and its SD σ.

    u ~ Normal(0, s² σ²)        σ = √r ρ₀        ρ₀ ~ Gamma(ω, o)

Around the present beliefs, all α and u of a gene are jointly normal, so one linear solve is a Newton step for them all.
The prior of α has no say on u. It treats types as independent, so it would take a gene that is high in all of them
for a study effect. In the model it therefore holds for α plus the average u of the type's studies,
weighted by 1 / s².
"""

import math

import numpy as np

from .._arrays import Floats
from .._parallel import kernel
from .bipartite import Graph, kept_covariance, solve, variances
from .compiling import Record, Records, empty_records, inlined
from .priors import Hyperparameters
from .propagation import study_term
from .sites import N_POINTS, pass_through
from .vector_math import exp, log

_VARIANCE_PASSES = 3
_LEAST_PRECISION = 1e-4  # Of a unit, so that counts far in a tail do not make the solve singular.
_POINTS_OF_SHARED_SD = 24
_SHARED_SD_TOLERANCE = 0.03  # of log σ

# How much a gene's studies differ in all their types alike.
_SHARED = [
    ("squared_sd", float),  # σ²
    ("scale", float),  # E[ρ₀]; 0 if the counts say nothing of it
    ("log_scale", float),  # E[log ρ₀]
]


def empty_shared(n_genes: int, prior: Hyperparameters) -> Records:
    """Allocate each gene's σ, at its prior."""
    shared = empty_records(n_genes, _SHARED)
    shared["squared_sd"] = prior.typical_shared_variance
    return shared


@inlined
def share_study_effects(
    units: Records,
    types: Records,
    shared: Record,
    study_scale: Floats,
    graph: Graph,
    prior: Hyperparameters,
    step: float,
) -> float:
    """Set the belief of a gene's ``units`` about u from the other types, and raise their types' ``moved`` to match.

    Its mean goes only ``step`` of the way, but ``moved`` counts all of it, so a short step cannot pass for convergence.
    Returns the change of log σ, which is 0 once that has settled. Vectors hold the types first, then the studies.
    """
    n_types, n_nodes = len(types), len(types) + len(study_scale)
    precision, unit_shift, say, prior_pull = _linearise(units, types, study_scale)
    from_counts, shift, diagonal = np.zeros(n_nodes), np.zeros(n_nodes), np.zeros(n_nodes)
    for unit in range(len(units)):
        for node in (units[unit].cell_type, n_types + units[unit].study):
            from_counts[node] += precision[unit]
            shift[node] += unit_shift[unit]

    shared_sd_move = 0.0
    while True:  # Twice if σ moves.
        for node in range(n_nodes):
            if node >= n_types:
                diagonal[node] = from_counts[node] + 1 / (shared.squared_sd * study_scale[node - n_types])
            else:  # Any value suits an unmeasured type.
                diagonal[node] = from_counts[node] if types[node].is_measured else 1.0
        covariance = kept_covariance(graph, diagonal, precision)
        mean = solve(graph, diagonal, precision, covariance, shift)
        variance = variances(graph, diagonal, precision, covariance)
        if shared_sd_move != 0:
            break
        shared_sd_move = _update_shared_sd(mean, variance, study_scale, prior, shared, step)
        if shared_sd_move == 0:
            break

    _leave_out_own_variance(units, precision, n_types, study_scale, shared.squared_sd)
    for cell_type in range(n_types):
        belief, seen = types[cell_type], 0.0
        for unit in range(belief.start, belief.stop):
            seen += say[unit] * mean[n_types + units[unit].study]
        belief.seen, belief.shared_variance = seen, max(variance[cell_type] - 1 / diagonal[cell_type], 0.0)
        for unit in range(belief.start, belief.stop):
            sites = units[unit]
            if sites.is_measured:
                effect, unsure = mean[n_types + sites.study], sites.shared_variance
                pull = (
                    unit_shift[unit] - precision[unit] * (mean[cell_type] + effect) - say[unit] * prior_pull[cell_type]
                )
                change = effect - unsure * pull - seen - sites.shared_mean
                belief.moved = max(belief.moved, abs(change) / math.sqrt(1 / precision[unit] + unsure))
                sites.shared_mean += step * change

    weight = _weights_of_averages(types, n_nodes)
    _set_link_variance(types, weight, solve(graph, diagonal, precision, covariance, weight), diagonal)
    return shared_sd_move


@kernel
def _linearise(units: Records, types: Records, study_scale: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the precision and shift of a normal likelihood of each unit's α + u, with the present slope.

    The slope of each type's prior balances those of its units, and is shared out by their say in the average u. Both
    are returned too.
    """
    precision, shift, say = np.zeros(len(units)), np.zeros(len(units)), np.zeros(len(units))
    prior_pull = np.zeros(len(types))
    for cell_type in range(len(types)):
        belief, total_say = types[cell_type], 0.0
        weight, study_sd, abundance = belief.weight, belief.study_sd, belief.abundance
        for unit in range(belief.start, belief.stop):
            sites = units[unit]
            if not sites.is_measured:
                continue
            mean, variance, pull, of_counts = 0.0, 0.0, 0.0, 0.0
            for point in range(1, N_POINTS):
                share, site_precision = weight[point], sites.precision[point]
                offset, noise = study_term(sites, study_sd[point])
                own_precision, own_shift = pass_through(site_precision, sites.shift[point], offset, noise)
                pull += share * (own_shift - own_precision * abundance[point])
                variance += share * study_sd[point] ** 2
                of_counts += share * site_precision
                mean += share * abundance[point]
            own_noise = sites.own_share * variance + sites.stray_variance
            precision[unit] = max(pass_through(of_counts, 0.0, 0.0, own_noise)[0], _LEAST_PRECISION)
            shift[unit] = pull + precision[unit] * (mean + sites.shared_mean + sites.shared_variance * pull)
            say[unit] = 1 / study_scale[sites.study]
            prior_pull[cell_type] -= pull
            total_say += say[unit]
        for unit in range(belief.start, belief.stop):
            if units[unit].is_measured:
                say[unit] /= total_say
                shift[unit] += say[unit] * prior_pull[cell_type]
    return precision, shift, say, prior_pull


@kernel
def _leave_out_own_variance(
    units: Records, precision: Floats, n_types: int, study_scale: Floats, squared_sd: float
) -> None:
    """Find the variance of u without a unit's own say, by belief propagation between types and studies."""
    to_type, to_study = np.zeros(len(units)), np.zeros(len(units))
    for _ in range(_VARIANCE_PASSES):
        of_type, of_study = np.zeros(n_types), np.zeros(len(study_scale))
        for unit in range(len(units)):
            to_type[unit] = pass_through(precision[unit], 0.0, 0.0, units[unit].shared_variance)[0]
            of_type[units[unit].cell_type] += to_type[unit]
        for unit in range(len(units)):
            noise = 1 / max(of_type[units[unit].cell_type] - to_type[unit], 1e-9)
            to_study[unit] = pass_through(precision[unit], 0.0, 0.0, noise)[0]
            of_study[units[unit].study] += to_study[unit]
        for unit in range(len(units)):
            sites = units[unit]
            if sites.shared_variance > 0:
                of_prior = 1 / (squared_sd * study_scale[sites.study])
                sites.shared_variance = 1 / (of_prior + of_study[sites.study] - to_study[unit])


@kernel
def _weights_of_averages(types: Records, n_nodes: int) -> Floats:
    """Return each node's weight in the average α of the types that are linked with it."""
    set_size, weight = np.zeros(len(types)), np.zeros(n_nodes)
    for cell_type in range(len(types)):
        set_size[types[cell_type].linked_set] += types[cell_type].is_measured
    for cell_type in range(len(types)):
        if types[cell_type].is_measured:
            weight[cell_type] = 1 / set_size[types[cell_type].linked_set]
    return weight


@kernel
def _set_link_variance(types: Records, weight: Floats, with_average: Floats, diagonal: Floats) -> None:
    """Take out of what u adds to each α the part that it adds to the average of the linked types.

    ``with_average`` is each α's covariance with that average.
    """
    of_average = np.zeros(len(types))
    for cell_type in range(len(types)):
        with_average[cell_type] -= weight[cell_type] / diagonal[cell_type]
        of_average[types[cell_type].linked_set] += weight[cell_type] * with_average[cell_type]
    for cell_type in range(len(types)):
        belief = types[cell_type]
        link = belief.shared_variance - 2 * with_average[cell_type] + of_average[belief.linked_set]
        belief.link_variance = max(link, 0.0)


@kernel
def _update_shared_sd(
    mean: Floats, variance: Floats, study_scale: Floats, prior: Hyperparameters, shared: Record, step: float
) -> float:
    """Find the posterior of ρ₀ from that of u at the present σ, and return the change of log σ, or 0 once settled.

    The counts are taken as ``n`` equally noisy looks at u, chosen so that the evidence has the right slope at that σ.
    """
    before, n_informed, determined, squares = shared.squared_sd, 0.0, 1e-9, 0.0
    n_types = len(mean) - len(study_scale)
    for study in range(len(study_scale)):
        known = 1 - variance[n_types + study] / (before * study_scale[study])
        if known > 1e-6:
            n_informed, determined = n_informed + 1, determined + known
            squares += mean[n_types + study] ** 2 / study_scale[study]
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
    shared.scale, shared.log_scale = first / mass, logs / mass
    # One value stands for the posterior of σ: E[σ] would suit the means of α, and √E[σ²] their variances.
    change = log(correlation * first / mass * math.sqrt(second / mass) / before)
    if abs(change) < 2 * _SHARED_SD_TOLERANCE:
        return 0.0
    shared.squared_sd = before * exp(step**2 * change)  # Studies of zeros make σ overshoot more than u does.
    return abs(change) / 2
