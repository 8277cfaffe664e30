"""The part u of a study's effect that its cell types share.

With the sites averaged over ρ, all α and u of a gene are jointly normal. Studies are independent given α, so one
solve over the types gives every mean, and the cost is linear in the number of studies.

The prior of α has no say here. It treats types as independent, so it would take a gene that is high in all of them
for a shared study effect. In the model it therefore holds for α plus the average shared effect of the type's studies.
"""

import math

import numpy as np

from .._arrays import Floats
from .._linalg import invert
from .._parallel import kernel
from .design import Design
from .propagation import Beliefs
from .sites import N_POINTS, Sites, pass_through
from .vector_math import log

_VARIANCE_PASSES = 3
_FLAT = 1e-5  # a precision that only keeps unmeasured types from being singular


@kernel
def share_study_effects(
    design: Design,
    correlation: float,
    sites: Sites,
    beliefs: Beliefs,
    gene: int,
    step: float,
    covariance: Floats,
    moved: Floats,
) -> None:
    """Set each unit's belief about u from the other types of its study, and add its largest change to ``moved``.

    Its mean goes only ``step`` of the way, but ``moved`` counts all of it, so a short step cannot pass for convergence.
    ``covariance`` becomes what u adds to the covariance of α that `combine_sites` finds, at ρ = 1.
    """
    n_types, n_units = len(design.type_start) - 1, len(design.unit_type)
    loading, shift = np.empty(n_types), np.zeros(n_types)
    unit_precision, unit_shift = np.empty(n_units), np.empty(n_units)
    for a in range(n_types):
        for b in range(n_types):
            covariance[a, b] = _FLAT if a == b else 0.0
        log_sd = 0.0
        for point in range(1, N_POINTS):
            if beliefs.weight[gene, a, point] > 0:
                log_sd += beliefs.weight[gene, a, point] * log(beliefs.study_sd[gene, a, point])
        study_sd = math.exp(log_sd)
        loading[a] = math.sqrt(correlation) * study_sd
        for unit in range(design.type_start[a], design.type_start[a + 1]):
            site_precision, site_shift = 0.0, 0.0
            for point in range(1, N_POINTS):
                site_precision += beliefs.weight[gene, a, point] * sites.precision[gene, unit, point]
                site_shift += beliefs.weight[gene, a, point] * sites.shift[gene, unit, point]
            noise = (1 - correlation) * study_sd**2
            unit_precision[unit], unit_shift[unit] = pass_through(site_precision, site_shift, 0.0, noise)
            covariance[a, a] += unit_precision[unit]
            shift[a] += unit_shift[unit]

    # Integrate each study's u out of the precision of α, which `covariance` holds for now.
    n_studies = len(design.study_start) - 1
    study_precision, study_shift = np.ones(n_studies), np.zeros(n_studies)
    for unit in range(n_units):
        a, study = design.unit_type[unit], design.unit_study[unit]
        study_precision[study] += loading[a] ** 2 * unit_precision[unit]
        study_shift[study] += loading[a] * unit_shift[unit]
    for unit in range(n_units):
        a, study = design.unit_type[unit], design.unit_study[unit]
        link = loading[a] * unit_precision[unit] / study_precision[study]
        shift[a] -= link * study_shift[study]
        for member in range(design.study_start[study], design.study_start[study + 1]):
            other = design.units_by_study[member]
            b = design.unit_type[other]
            covariance[a, b] -= link * loading[b] * unit_precision[other]
    invert(covariance)
    mean = np.zeros(n_types)
    for a in range(n_types):
        for b in range(n_types):
            mean[a] += covariance[a, b] * shift[b]
    for unit in range(n_units):
        a = design.unit_type[unit]
        study_shift[design.unit_study[unit]] -= loading[a] * unit_precision[unit] * mean[a]

    # The variance of u without a unit's own say, by belief propagation between types and studies.
    type_precision, belief = np.empty(n_types), np.empty(n_studies)
    to_type, to_study = np.empty(n_units), np.empty(n_units)
    for done in range(_VARIANCE_PASSES + 1):
        for a in range(n_types):
            type_precision[a] = _FLAT
        for unit in range(n_units):
            a = design.unit_type[unit]
            noise = loading[a] ** 2 * sites.shared_variance[gene, unit]
            to_type[unit] = pass_through(unit_precision[unit], 0.0, 0.0, noise)[0]
            type_precision[a] += to_type[unit]
        if done == _VARIANCE_PASSES:
            break
        for study in range(n_studies):
            belief[study] = 1.0
        for unit in range(n_units):
            a = design.unit_type[unit]
            noise = 1 / (type_precision[a] - to_type[unit])
            to_study[unit] = loading[a] ** 2 * pass_through(unit_precision[unit], 0.0, 0.0, noise)[0]
            belief[design.unit_study[unit]] += to_study[unit]
        for unit in range(n_units):
            sites.shared_variance[gene, unit] = 1 / (belief[design.unit_study[unit]] - to_study[unit])

    for unit in range(n_units):
        a, study = design.unit_type[unit], design.unit_study[unit]
        shared = study_shift[study] / study_precision[study]
        own_pull = loading[a] * (unit_shift[unit] - unit_precision[unit] * (mean[a] + loading[a] * shared))
        shared -= sites.shared_variance[gene, unit] * own_pull
        change = shared - sites.shared_mean[gene, unit]
        if unit_precision[unit] > 0:
            moved[a] = max(moved[a], abs(change))
        sites.shared_mean[gene, unit] += step * change
    for a in range(n_types):
        covariance[a, a] = max(covariance[a, a] - 1 / type_precision[a], 0.0)
        for b in range(n_types):
            covariance[a, b] *= correlation / (loading[a] * loading[b])
