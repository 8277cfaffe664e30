"""The default engine: BLADE with the profiles integrated out, and the cohort treated as a new study."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats, Ints
from . import closure, gene_choice
from .inputs import Cohort, Prior
from .level import Level, departure, fit_level, level_covariance, shifts
from .mixture import Mixture, covariance_of_log_amounts, fit_amounts, residuals
from .unexplained import (
    excess_shares,
    foreign_patterns,
    learn_profile,
    patterned_shares,
    share_of_all_genes,
    with_unexplained,
)
from .variances import Variation, gene_scales, learn_variation

TAIL_FREEDOM = 8.0
CONCENTRATION = 0.3
START_NOISE = 0.04
NOTABLE_UNEXPLAINED = 0.02
DESIGN_EFFECT = 4.0
MARKER_BIAS_SD = 0.3
DONOR_BIAS_SD = 0.1
LEARNING_SAMPLES = 200
PASSES = 8
TRIAL_SHARE = 0.6
LEEWAY = 0.2
LEAST_GAIN = 0.1
CHANCE_GAIN = 0.7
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


@dataclass(frozen=True)
class _Pass:
    """One fit of level and samples, at given amounts of unexplained content."""

    level: Level
    level_covariance: Floats
    prior: Prior
    mixture: Mixture
    variation: Variation
    amounts: Floats
    converged: bool
    totals: closure.Totals
    residuals: Floats


def fit_marginal(cohort: Cohort, prior: Prior, marker_weights: Floats, known_unexplained: Floats) -> MarginalFit:
    """Estimate every sample's amounts. ``known_unexplained`` holds each sample's share, or NaN."""
    prior = with_unexplained(prior)
    genes, shared = gene_choice.heaviest(marker_weights), closure.shared_genes(cohort, prior)
    markers, marker_prior = cohort.of_genes(genes), prior.of_genes(genes)
    shared_cohort, shared_prior = cohort.of_genes(shared), prior.of_genes(shared)
    level = fit_level(markers, marker_prior, marker_weights[genes], 0.0)
    weights = gene_choice.relaxed(marker_weights[genes], level.severity)

    def fit_pass(own_prior: Prior, extra: Floats, level: Level | None = None) -> _Pass:
        level = level or fit_level(markers, own_prior, weights, float(extra.mean()))
        mixture, variation, amounts, converged = _fit_samples(markers, own_prior, weights, level, extra)
        shared_mixture = variation.mixture(level.expected_profiles(shared_prior), shared_prior)
        totals = closure.totals(shared_cohort, shared_mixture, amounts)
        covariance = _shared_covariance(markers, own_prior, weights, level)
        return _Pass(
            level,
            covariance,
            own_prior,
            mixture,
            variation,
            amounts,
            converged,
            totals,
            residuals(markers, mixture, amounts).value,
        )

    def refit(fit: _Pass, shares: Floats) -> _Pass:
        amounts = np.column_stack([fit.amounts[:, :-1], fit.totals.amount_of(shares)])
        return fit_pass(learn_profile(markers, marker_prior, fit.level, fit.mixture, amounts), amounts[:, -1])

    def settle(fit: _Pass, shares_of: Callable[[_Pass], Floats]) -> tuple[_Pass, Floats]:
        """Alternate between the unexplained shares, and their profile with the types' amounts."""
        shares = shares_of(fit)
        for _ in range(PASSES if shares.any() else 0):
            fit = refit(fit, shares)
            before, shares = shares, shares_of(fit)
            if np.mean(np.abs(shares - before)) < NOTABLE_UNEXPLAINED or not shares.any():
                break
        return fit, shares

    def excess(fit: _Pass) -> Floats:
        return excess_shares(fit.totals, fit.amounts, first.level.severity, known_unexplained)

    def gain(fit: _Pass) -> float:
        """Return how far the markers' log residual variance fell, beyond what any further component would give."""
        fall = np.log(np.sum(first.residuals**2, axis=0) + 1e-9) - np.log(np.sum(fit.residuals**2, axis=0) + 1e-9)
        return float(np.average(fall, weights=weights)) - LEAST_GAIN - CHANCE_GAIN / (len(fit.amounts) - 1)

    best = first = fit_pass(marker_prior, np.zeros(len(known_unexplained)), level if level.severity == 1 else None)
    unexplained = excess(first)
    if np.isfinite(known_unexplained).any():
        best, unexplained = settle(first, excess)
    else:
        # The types absorb unexplained content until its profile is known, so suppose some and see if it helps.
        patterns = foreign_patterns(cohort, prior, first.level, first.totals)
        trials = [(refit(first, TRIAL_SHARE * pattern / pattern.max()), pattern) for pattern in patterns]
        for trial, pattern in sorted(trials, key=lambda pair: -gain(pair[0]))[:1]:
            if gain(trial) > 0:
                leeway = LEEWAY * first.level_covariance
                trial, shares = settle(trial, lambda fit: patterned_shares(fit.totals, fit.amounts, pattern, leeway))
                if shares.any() and gain(trial) > 0:
                    best, unexplained = trial, share_of_all_genes(cohort, trial.totals, shares)
    if best is first and unexplained.mean() > NOTABLE_UNEXPLAINED:
        best = fit_pass(marker_prior, first.totals.amount_of(unexplained))

    amounts = best.amounts.copy()
    if best.level.mismatch:
        amounts[:, :-1] *= np.exp(RELEVEL * closure.relevel(best.totals, amounts, best.level_covariance))
    return MarginalFit(
        amounts=amounts,
        covariance=_sample_covariance(markers, best.prior, best.mixture, best.amounts, best.level),
        level_covariance=best.level_covariance,
        unexplained=unexplained,
        level=best.level,
        variation=best.variation,
        weights=weights,
        genes=genes,
        residual_sd=np.sqrt(best.residuals**2 @ weights / (np.isfinite(markers.expression) @ weights)),
        converged=best.converged,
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
