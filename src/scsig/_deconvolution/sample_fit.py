"""One fit of a cohort's level and samples, at given amounts of unexplained content."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats
from . import closure
from .inputs import Cohort, Prior, spaced_samples
from .level import MARKER_BIAS_SD, Level, departure, fit_level, level_covariance, shifts
from .mixture import Mixture, covariance_of_log_amounts, fit_amounts, residuals
from .variances import Variation, gene_scales, learn_variation

# Each of these holds between platforms, and fades with the mismatch towards the plain model's value.
TAIL_FREEDOM = 8.0
CONCENTRATION = 0.3
START_NOISE = 0.04
DESIGN_EFFECT = 2.5  # How many markers count as one, since their shifts are correlated.
DONOR_BIAS_SD = 0.1  # Of the log shift common to a type's markers, between donors.

LEARNING_SAMPLES = 200


@dataclass(frozen=True)
class Problem:
    """The genes that a fit rests on. The priors include the unexplained component."""

    markers: Cohort
    marker_prior: Prior
    weights: Floats  # Of the markers.
    shared: Cohort
    shared_prior: Prior


@dataclass(frozen=True)
class SampleFit:
    """The amounts, and what was learnt with them."""

    problem: Problem
    level: Level
    mixture: Mixture
    variation: Variation
    amounts: Floats  # samples × components
    residuals: Floats  # samples × markers
    totals: closure.Totals
    converged: bool

    @property
    def design_effect(self) -> float:
        """How many markers count as one."""
        return 1 + (DESIGN_EFFECT - 1) * self.level.severity

    def extended_to(self, markers: Cohort) -> "SampleFit":
        """Fit the failed libraries of ``markers`` too, by what the sound ones taught. The totals stay as they are."""
        start = np.tile(self.amounts.mean(axis=0), (len(markers.sound), 1))
        start[markers.sound] = self.amounts
        amounts, _ = fit_amounts(markers, self.mixture, start)
        value = residuals(markers, self.mixture, amounts).value
        return replace(self, problem=replace(self.problem, markers=markers), amounts=amounts, residuals=value)

    def shared_covariance(self) -> Floats:
        """Return the covariance of the error in log amounts that all samples share."""
        problem, level = self.problem, self.level
        scatter = level_covariance(problem.markers, problem.marker_prior, problem.weights / self.design_effect, level)
        return scatter + MARKER_BIAS_SD**2 * level.severity * np.eye(len(scatter))

    def covariance(self) -> Floats:
        """Return each sample's covariance of log amounts, from its own noise and from the cohort's shifts."""
        gap, mixture = departure(self.problem.markers, self.problem.marker_prior, self.level), self.mixture
        own = mixture.scale * (mixture.noise + np.sum(gap.shares**2 * mixture.spread, axis=1))
        # The shifts enter through the weights, since they move neither the residuals nor their tails.
        weight = mixture.weight * own / (own + self.design_effect * gap.shift_variance(self.level.mismatch))
        blurred = replace(mixture, weight=weight, concentration=1.0)
        scatter = covariance_of_log_amounts(self.problem.markers, blurred, self.amounts)
        return scatter + (MARKER_BIAS_SD**2 + DONOR_BIAS_SD**2) * self.level.severity * np.eye(scatter.shape[1])


def fit_samples(problem: Problem, unexplained: Floats, level: Level | None = None) -> SampleFit:
    """Fit the level, move the profiles to the cohort, then alternate between amounts and the genes' variances."""
    cohort, prior, weights = problem.markers, problem.marker_prior, problem.weights
    level = level or fit_level(cohort, prior, weights, float(unexplained.mean()))
    shared_shift, own_shift = shifts(cohort, prior, level)
    profiles = level.expected_profiles(prior) * np.exp(shared_shift[:, None] + own_shift)
    options = {
        "weight": weights,
        "tail_freedom": TAIL_FREEDOM / max(level.severity, 0.1),
        "concentration": 1 + (CONCENTRATION - 1) * level.severity,
    }
    n_samples, variation = len(unexplained), Variation(1.0, START_NOISE * level.severity)
    mixture = variation.mixture(profiles, prior, **options)
    start = np.column_stack([np.tile(level.amounts[:-1], (n_samples, 1)), unexplained])
    amounts, converged = fit_amounts(cohort, mixture, start)

    spent = min(0.9, level.severity / n_samples + amounts.shape[1] / max(weights.sum(), 1))
    some = spaced_samples(amounts.max(axis=1), LEARNING_SAMPLES)
    learning = cohort.of_samples(some)
    for _ in range(2 if n_samples >= 3 else 0):
        fit = residuals(learning, variation.mixture(profiles, prior), amounts[some])
        variation = learn_variation(fit, variation, weights, spent)
        scale = gene_scales(residuals(learning, variation.mixture(profiles, prior), amounts[some]), spent)
        mixture = variation.mixture(profiles, prior, scale=scale, **options)
        amounts, converged = fit_amounts(cohort, mixture, amounts)

    shared_mixture = variation.mixture(level.expected_profiles(problem.shared_prior), problem.shared_prior)
    totals = closure.totals(problem.shared, shared_mixture, amounts)
    value = residuals(cohort, mixture, amounts).value
    return SampleFit(problem, level, mixture, variation, amounts, value, totals, converged)
