"""The default engine: BLADE with the profiles integrated out, and the cohort treated as a new study."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats, Ints
from . import closure, gene_choice
from .inputs import Cohort, Prior
from .level import Level, departure, fit_level, level_covariance, shifts
from .mixture import Mixture, covariance_of_log_amounts, fit_amounts, residuals
from .variances import Variation, gene_scales, learn_variation

TAIL_FREEDOM = 8.0
CONCENTRATION = 0.3
START_NOISE = 0.04
UNEXPLAINED_LOG_VARIANCE = 1.0
NOTABLE_UNEXPLAINED = 0.05
DESIGN_EFFECT = 4.0
MARKER_BIAS_SD = 0.3
DONOR_BIAS_SD = 0.1
LEARNING_SAMPLES = 200
PASSES = 3
MOST_UNEXPLAINED = 0.99
RELEVEL = 1.0


@dataclass(frozen=True)
class MarginalFit:
    """The posterior of the amounts, in units of the reference's profiles."""

    amounts: Floats  # samples × components
    covariance: Floats  # samples × types × types, of log amounts
    level_covariance: Floats  # types × types: the part that all samples share
    unexplained: Floats  # samples: the share of RNA that no type accounts for
    level: Level
    variation: Variation
    weights: Floats  # Of `genes`.
    genes: Ints
    residual_sd: Floats  # samples
    converged: bool


def with_unexplained(prior: Prior) -> Prior:
    """Add a last component for what the reference lacks: a cell with the genes of most types, and no markers."""
    log_mean = np.quantile(prior.log_mean, 0.5, axis=1, method="lower")
    return Prior(
        np.column_stack([prior.log_mean, log_mean]),
        np.column_stack([prior.cohort_variance, np.full(len(log_mean), UNEXPLAINED_LOG_VARIANCE)]),
        np.column_stack([prior.sample_variance, prior.sample_variance.mean(axis=1)]),
    )


def fit_marginal(cohort: Cohort, prior: Prior, marker_weights: Floats, known_unexplained: Floats) -> MarginalFit:
    """Estimate every sample's amounts. ``known_unexplained`` holds each sample's share, or NaN."""
    genes = gene_choice.heaviest(marker_weights)
    prior = with_unexplained(prior)
    markers, marker_prior, marker_weights = cohort.of_genes(genes), prior.of_genes(genes), marker_weights[genes]
    shared = closure.shared_genes(cohort, prior)
    shared_cohort, shared_prior = cohort.of_genes(shared), prior.of_genes(shared)

    level = fit_level(markers, marker_prior, marker_weights, 0.0)
    weights = gene_choice.relaxed(marker_weights, level.severity)
    known_unexplained = np.minimum(known_unexplained, MOST_UNEXPLAINED)
    unexplained, extra = np.nan_to_num(known_unexplained), np.zeros(len(known_unexplained))
    for index in range(PASSES):
        if index or level.severity < 1:
            level = fit_level(markers, marker_prior, weights, float(extra.mean()))
        mixture, variation, amounts, converged = _fit_samples(markers, marker_prior, weights, level, extra)
        shared_covariance = _shared_covariance(markers, marker_prior, weights, level)
        if len(shared) < closure.LEAST_GENES:
            totals = None
            break
        totals = closure.totals(
            shared_cohort, variation.mixture(level.expected_profiles(shared_prior), shared_prior), amounts
        )
        unexplained = closure.unexplained_shares(totals, amounts, level.severity, known_unexplained)
        unexplained = np.minimum(unexplained, MOST_UNEXPLAINED)
        before = extra * totals.content[-1] / (amounts @ totals.content)
        extra = unexplained * np.exp(totals.log_total) / totals.content[-1]
        if np.mean(np.abs(unexplained - before)) < NOTABLE_UNEXPLAINED:
            break

    fit = residuals(markers, mixture, amounts)
    residual_sd = np.sqrt(fit.value**2 @ weights / (fit.measured @ weights))
    covariance = _sample_covariance(markers, marker_prior, mixture, amounts, level)
    if totals is not None and level.mismatch:
        amounts[:, :-1] *= np.exp(RELEVEL * closure.relevel(totals, amounts, shared_covariance))
    return MarginalFit(
        amounts, covariance, shared_covariance, unexplained, level, variation, weights, genes, residual_sd, converged
    )


def _fit_samples(
    cohort: Cohort, prior: Prior, weights: Floats, level: Level, unexplained: Floats
) -> tuple[Mixture, Variation, Floats, bool]:
    """Move the profiles to the cohort, then alternate between the amounts and the genes' variances."""
    n_samples = len(cohort.expression)
    shared_shift, own_shift = shifts(cohort, prior, level)
    profiles = level.expected_profiles(prior) * np.exp(shared_shift[:, None] + own_shift)
    options = {
        "weight": weights,
        "tail_freedom": TAIL_FREEDOM / max(level.severity, 0.1),
        "concentration": 1 + (CONCENTRATION - 1) * level.severity,
    }
    variation = Variation(1.0, START_NOISE * level.severity)
    mixture = variation.mixture(profiles, prior, **options)
    start = np.column_stack([np.tile(level.amounts[:-1], (n_samples, 1)), unexplained])
    amounts, converged = fit_amounts(cohort, mixture, start)
    if n_samples >= 3:
        spent = min(0.9, level.severity / n_samples + amounts.shape[1] / max(weights.sum(), 1))
        # Spaced by rank, so that the order of the samples does not matter.
        some = np.argsort(amounts.max(axis=1), kind="stable")[:: -(-n_samples // LEARNING_SAMPLES)]
        learning = cohort.of_samples(some)
        for _ in range(2):
            fit = residuals(learning, variation.mixture(profiles, prior), amounts[some])
            variation = learn_variation(fit, variation, weights, spent)
            scale = gene_scales(residuals(learning, variation.mixture(profiles, prior), amounts[some]), spent)
            mixture = variation.mixture(profiles, prior, scale=scale, **options)
            amounts, converged = fit_amounts(cohort, mixture, amounts)
    return mixture, variation, amounts, converged


def _shared_covariance(cohort: Cohort, prior: Prior, weights: Floats, level: Level) -> Floats:
    """Return the covariance of the error in log amounts that all samples share."""
    design_effect = 1 + (DESIGN_EFFECT - 1) * level.severity
    independent = level_covariance(cohort, prior, weights / design_effect, level)
    return independent + MARKER_BIAS_SD**2 * level.severity * np.eye(len(independent))


def _sample_covariance(cohort: Cohort, prior: Prior, mixture: Mixture, amounts: Floats, level: Level) -> Floats:
    """Return each sample's covariance, from its own noise and from the shifts."""
    gap = departure(cohort, prior, level)
    variance = level.mismatch * gap.per_mismatch + gap.from_reference
    design_effect = 1 + (DESIGN_EFFECT - 1) * level.severity
    # Variance is added through the weights, since it moves neither the residuals nor their tails.
    own = mixture.scale * (mixture.noise + np.log1p(np.sum(gap.shares**2 * mixture.spread, axis=1)))
    blurred = replace(mixture, weight=mixture.weight * own / (own + design_effect * variance), concentration=1.0)
    covariance = covariance_of_log_amounts(cohort, blurred, amounts)
    return covariance + (MARKER_BIAS_SD**2 + DONOR_BIAS_SD**2) * level.severity * np.eye(covariance.shape[1])
