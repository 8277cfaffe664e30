"""Estimate the hyperparameters by maximising the marginal likelihood of a sample of genes.

The gradient is a posterior expectation, so it comes with each fit. Quasi-Newton steps follow it, starting from the
curvature that the spread of its terms implies. A weak normal hyperprior settles what the data leave open.
"""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import digamma

from .._arrays import Bools, Floats
from .._parallel import kernel
from .design import Design
from .inference import MultistudyInference, average, infer, infer_each_unit
from .priors import Hyperparameters, times_skew_normal, with_abundance_scale

_NAMES = Hyperparameters._fields
_OVERDISPERSION, _ABUNDANCE, _STUDY_SD, _CORRELATION = slice(0, 3), slice(3, 6), slice(6, 8), 8
_TINY = 1e-30
_MOST_STEPS = 25
_MEMORY = 5
_TOLERANCE = 0.5  # The squared length of the last step, in standard errors.
_DECIMALS = 2  # Further ones are noise, which the order of samples and labels would change.
# Below this skewness, a line replaces the cube root in `_from_free`. The root's slope is infinite at zero, and a prior
# that bursts have widened follows it, which would throw the search about.
_SMALL_SKEWNESS = 0.1
_TYPE_DISPERSION_SD = 0.7  # of the prior of κ
# The search runs over λ0, λ1, log δ; the mean, log SD and skewness of α; log ω, log E[ρ]; and -log(1 - r).
_HYPERPRIOR_SD = np.array([2.0, 0.4, 0.7, 10.0, 1.0, 0.7, 1.0, 1.0, 1.0])
_LONGEST_STEP = np.array([1.5, 0.3, 0.4, 1.5, 0.4, 0.5, 0.5, 0.5, 0.7])
# The largest skewness is that of the paper's shape, 5. A sharper edge would be a wall against the strongest markers.
_LOWEST = np.array([-12, -1.0, math.log(0.25), -np.inf, -2.0, -0.85, 0.0, -5.0, 0.01])
_HIGHEST = np.array([12, 0.5, math.log(3.0), np.inf, 3.0, 0.85, 3.0, 2.0, -math.log(0.02)])


def gradient_terms(counts: Floats, design: Design, prior: Hyperparameters, burst: Floats | None = None) -> Floats:
    """Return the gradient of the log marginal likelihood of samples × genes, as genes × terms × hyperparameters.

    There is a term for each type and, with several studies, one for their shared effects.
    """
    inference = infer(design.arrange(counts), design, prior, None if burst is None else design.arrange(burst))
    table, scales = inference.table, inference.abundance_scale
    terms = np.zeros((len(table.centre), design.n_types, len(_NAMES)))

    sd, excess = prior.overdispersion_sd, inference.expect(table.excess)
    by_unit = [
        excess / sd**2,
        (excess * table.centre + inference.expect(table.excess * table.offset)) / sd**2,
        (inference.expect(table.squared_excess) / sd**2 - 1) / sd,
    ]
    # A single sample cannot tell overdispersion from abundance, and would only echo the misfit of other priors.
    terms[..., _OVERDISPERSION] = design.sum_by_type(np.stack(by_unit, axis=-1) * (table.n_samples > 1)[..., None])
    if not isinstance(inference, MultistudyInference):
        abundance = table.centre[..., None] + table.offset
        _add_abundance_terms(inference.node_weight.astype(float), abundance, 0 * abundance, prior, scales, terms)
        return terms

    beliefs = inference.beliefs
    data_variance = 1 / np.fmax(beliefs.data_precision, _TINY)
    _add_abundance_terms(beliefs.weight.copy(), beliefs.data_shift * data_variance, data_variance, prior, scales, terms)
    # Likewise one study cannot tell its effect from abundance.
    weight = beliefs.weight * (design.sum_by_type((table.n_samples > 0).astype(int)) > 1)[..., None]
    shape, rate, study_sd = prior.study_sd_shape, prior.study_sd_rate, np.fmax(beliefs.study_sd, _TINY)
    by_study_sd = [np.log(rate * study_sd) - digamma(shape), shape / rate - study_sd]
    terms[..., _STUDY_SD] = np.stack([average(weight, part) for part in by_study_sd], axis=-1)
    # r takes from each unit's own variance, (1 - r) ρ², and gives to that of u, r ρ₀².
    by_variance = design.sum_by_type(inference.cavity_derivatives()[1])
    terms[..., _CORRELATION] = -average(weight, study_sd**2 * by_variance)
    scale, log_scale = inference.shared.scale, inference.shared.log_scale
    by_shared_sd = [
        math.log(rate) + log_scale - digamma(shape),
        shape / rate - scale,
        (rate * scale - shape) / (2 * prior.study_correlation + _TINY),
    ]
    of_shared_effects = np.zeros_like(terms[:, :1])
    of_shared_effects[:, 0, _STUDY_SD.start :] = np.where(scale > 0, by_shared_sd, 0).T
    return np.concatenate([terms, of_shared_effects], axis=1)


@kernel
def _add_abundance_terms(
    weight: Floats, mean: Floats, variance: Floats, prior: Hyperparameters, scales: Floats, terms: Floats
) -> None:
    for gene in range(weight.shape[0]):
        for cell_type in range(weight.shape[1]):
            own_prior = with_abundance_scale(prior, scales[gene, cell_type])
            by_common = (1.0, prior.abundance_scale / own_prior.abundance_scale, 1.0)  # the chain rule
            for point in range(weight.shape[2]):
                here = (gene, cell_type, point)
                if weight[here] > 1e-5:
                    gradient = times_skew_normal(mean[here], variance[here], own_prior)[3]
                    for k in range(3):
                        terms[gene, cell_type, 3 + k] += weight[here] * gradient[k] * by_common[k]


def estimable(design: Design) -> Bools:
    """Tell which hyperparameters the design has the replicates for."""
    can = np.ones(len(_NAMES), dtype=bool)
    can[_OVERDISPERSION] = np.diff(design.unit_start).max() > 1
    repeated = np.diff(design.type_start) > 1
    can[_STUDY_SD] = repeated.any()
    can[_CORRELATION] = np.bincount(design.unit_study, weights=repeated[design.unit_type]).max() > 1
    return can


def estimate(
    counts: Floats, design: Design, given: Mapping[str, float], gradient: Callable[[Hyperparameters], Floats]
) -> Hyperparameters:
    """Estimate what is neither ``given`` nor beyond the design. ``gradient`` gives `gradient_terms` of ``counts``."""
    free = estimable(design) & ~np.isin(_NAMES, list(given))
    held = {name: value for name, value, is_free in zip(_NAMES, Hyperparameters(), free, strict=True) if not is_free}
    held |= given
    point = _first_guess(design.arrange(counts), design)
    centre, hyperprior_precision = point.copy(), _HYPERPRIOR_SD**-2.0
    if not free.any():
        return _from_free(point, held)

    history: list[tuple[Floats, Floats]] = []
    reach, step, gain = _LONGEST_STEP, np.zeros_like(point), 0.0
    for _ in range(_MOST_STEPS):
        terms = gradient(_from_free(point, held)).reshape(-1, len(_NAMES)) @ _jacobian(point, held)
        slope = terms.sum(axis=0) - hyperprior_precision * (point - centre)
        if step @ slope < -gain:  # The last step overshot so far that it lost ground.
            reach = np.minimum(reach, np.abs(step / _LONGEST_STEP).max() * _LONGEST_STEP) / 2
        history.append((point, slope))
        curvature = terms.T @ terms + np.diag(hyperprior_precision)
        for (start, start_slope), (end, end_slope) in pairwise(history[-_MEMORY:]):
            curvature = _secant_update(curvature, end - start, start_slope - end_slope)
        step = _bounded_step(curvature, slope, point, reach)
        point = point + step
        if (gain := float(step @ slope)) < _TOLERANCE:
            break
    return _from_free(np.clip(point.round(_DECIMALS), _LOWEST, _HIGHEST), held)


def estimate_type_dispersion(counts: Floats, design: Design, prior: Hyperparameters, burst: Floats | None) -> Design:
    """Return ``design`` with each type's κ, by Newton steps. A type without replicates stays on the trend."""
    if design.n_types == 1 or np.diff(design.unit_start).max() == 1:
        return design
    counts, burst = design.arrange(counts), design.arrange(np.ones_like(counts) if burst is None else burst)
    for _ in range(_MOST_STEPS):
        table = (units := infer_each_unit(counts, design, prior, burst)).table
        excess, replicated = units.expect(table.excess), table.n_samples > 1
        # The counts know as much about κ as they narrow the prior of φ.
        known = 1 - (units.expect(table.squared_excess) - excess**2) / prior.overdispersion_sd**2
        slope, curvature = (
            design.sum_by_type(part * replicated).sum(axis=0) / prior.overdispersion_sd**2 for part in (excess, known)
        )
        curvature = np.maximum(curvature, 0) + _TYPE_DISPERSION_SD**-2
        step = np.clip((slope - design.type_dispersion / _TYPE_DISPERSION_SD**2) / curvature, -1, 1)
        design = design._replace(type_dispersion=design.type_dispersion + step)
        if (step**2 * curvature).max() < _TOLERANCE:
            break
    return design._replace(type_dispersion=design.type_dispersion.round(_DECIMALS))


def _bounded_step(curvature: Floats, slope: Floats, point: Floats, reach: Floats) -> Floats:
    """Return the step that maximises the quadratic model within the bounds."""
    root = np.linalg.cholesky(curvature)
    bounds = np.maximum(_LOWEST - point, -reach), np.minimum(_HIGHEST - point, reach)
    return lsq_linear(root.T, np.linalg.solve(root, slope), bounds, method="bvls").x


def _secant_update(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """Correct the curvature along the last step by BFGS, damped after Powell so that it stays positive definite."""
    expected = curvature @ step
    if step @ change < 0.2 * (step @ expected):
        trust = 0.8 * (step @ expected) / (step @ expected - step @ change)
        change = trust * change + (1 - trust) * expected
    return curvature + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / (step @ expected)


def _first_guess(counts: Floats, design: Design) -> Floats:
    """Return the defaults on the free scale, with the prior of α on the moments of the pooled counts."""
    total, depth = map(design.sum_by_type, design.totals_by_unit(counts, design.size_factor))
    abundance = np.log((total[depth > 0] + 0.3) / depth[depth > 0])
    default, spread = Hyperparameters(), max(abundance.std(), 1.0)
    return np.array(
        [
            default.overdispersion_intercept,
            default.overdispersion_slope,
            math.log(default.overdispersion_sd),
            abundance.mean(),
            math.log(spread),
            np.clip(np.mean(((abundance - abundance.mean()) / spread) ** 3), -0.7, 0.7) + 0.01,
            math.log(default.study_sd_shape),
            math.log(default.typical_study_sd),
            -math.log(1 - default.study_correlation),
        ]
    )


def _from_free(point: Floats, held: Mapping[str, float]) -> Hyperparameters:
    """Map a point of the search to hyperparameters. The skew-normal goes by its moments."""
    intercept, slope, log_sd, mean, log_spread, skew, log_shape, log_study_sd, log_inverse_independence = point
    # How far the mean of a skew-normal lies from its location, in SDs.
    away_from_zero = max(abs(skew), _SMALL_SKEWNESS)
    lean = np.cbrt(2 * away_from_zero / (4 - math.pi)) * skew / away_from_zero
    shape = held.get("study_sd_shape", math.exp(log_shape))
    values = Hyperparameters(
        overdispersion_intercept=intercept,
        overdispersion_slope=slope,
        overdispersion_sd=math.exp(log_sd),
        abundance_location=mean - lean * math.exp(log_spread),
        abundance_scale=math.exp(log_spread) * math.hypot(1, lean),
        abundance_shape=lean / math.sqrt(2 / math.pi - (1 - 2 / math.pi) * lean**2),
        study_sd_shape=shape,
        study_sd_rate=shape / math.exp(log_study_sd),
        study_correlation=1 - math.exp(-log_inverse_independence),
    )
    return Hyperparameters(*map(float, values._replace(**held)))


def _jacobian(point: Floats, held: Mapping[str, float], nudge: float = 1e-6) -> Floats:
    nudges = nudge * np.eye(len(point))
    changes = [np.subtract(_from_free(point + one, held), _from_free(point - one, held)) for one in nudges]
    return np.column_stack(changes) / (2 * nudge)
