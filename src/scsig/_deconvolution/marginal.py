"""The default engine: BLADE with the profiles integrated out, and the cohort treated as a new study."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats, Ints
from . import closure, gene_choice, unexplained
from .inputs import Cohort, Prior
from .level import Level, fit_level
from .sample_fit import Problem, SampleFit, fit_samples
from .variances import Variation

NOTABLE_SHARE = 0.02
TRIAL_SHARE = 0.6  # Of the sample with most unexplained content.
MOST_ROUNDS = 8
# A further component lowers the markers' log residual variance by chance, and by catching donors' differences.
CHANCE_GAIN = 0.7  # Per degree of freedom.
DONOR_GAIN = 0.1
LEVEL_LEEWAY = 0.2  # Of the level's covariance, since types that absorbed the content follow it too.


@dataclass(frozen=True)
class MarginalFit:
    """The posterior of the amounts, in units of the reference's profiles."""

    amounts: Floats  # samples × components
    covariance: Floats  # samples × types × types, of log amounts
    shared_covariance: Floats  # types × types: the part common to all samples
    unexplained: Floats  # samples: the share of RNA that no type accounts for; NaN for a failed library
    total_gap: Floats  # samples: log of the shared genes' total over that of `amounts`, centred
    level: Level
    variation: Variation
    genes: Ints
    weights: Floats  # Of `genes`.
    residual_sd: Floats  # samples
    converged: bool


def fit_marginal(cohort: Cohort, prior: Prior, marker_weights: Floats, known_unexplained: Floats) -> MarginalFit:
    """Estimate every sample's amounts. ``known_unexplained`` holds each sample's share, or NaN."""
    prior, everyone, sound = unexplained.with_unexplained(prior), cohort, cohort.sound
    cohort = cohort if sound.all() else cohort.of_samples(sound)
    genes = gene_choice.heaviest(marker_weights)
    level = fit_level(cohort.of_genes(genes), prior.of_genes(genes), marker_weights[genes], 0.0)
    weights = gene_choice.relaxed(marker_weights, level.severity)
    genes, shared = gene_choice.heaviest(weights), closure.shared_genes(cohort, prior)
    weights = weights[genes]
    problem = Problem(
        cohort.of_genes(genes), prior.of_genes(genes), weights, cohort.of_genes(shared), prior.of_genes(shared)
    )
    first = fit_samples(problem, np.zeros(sound.sum()), level if level.severity == 1 else None)
    fit, shares = _with_unexplained_content(first, cohort, prior)
    if np.isfinite(known_unexplained[sound]).any():
        shares = unexplained.calibrated(shares, known_unexplained[sound])
        for _ in range(3 if shares.any() else 0):
            fit = _refit(problem, fit, shares)
        fit = fit if shares.any() else first

    shared_covariance = fit.shared_covariance()
    factors = np.ones(fit.amounts.shape[1])
    if fit.level.severity:
        factors[:-1] = np.exp(closure.relevel(fit.totals, fit.amounts, shared_covariance))
    gap = fit.totals.log_total - np.log(fit.amounts * factors @ fit.totals.content)
    total_gap, all_shares = np.zeros(len(sound)), known_unexplained.copy()
    total_gap[sound], all_shares[sound] = gap - gap.mean(), shares
    fit = fit if sound.all() else fit.extended_to(everyone.of_genes(genes))
    return MarginalFit(
        amounts=fit.amounts * factors,
        covariance=fit.covariance(),
        shared_covariance=shared_covariance,
        unexplained=all_shares,
        total_gap=total_gap,
        level=fit.level,
        variation=fit.variation,
        genes=genes,
        weights=weights,
        residual_sd=np.sqrt(
            fit.residuals**2 @ weights / (np.isfinite(fit.problem.markers.expression) @ weights + 1e-12)
        ),
        converged=fit.converged,
    )


def _with_unexplained_content(first: SampleFit, cohort: Cohort, prior: Prior) -> tuple[SampleFit, Floats]:
    """Return the fit that allows for content that the reference lacks, and that content's shares.

    The types absorb such content until its profile is known. So suppose some, along each pattern that foreign genes
    show, and keep it only if the markers then fit clearly better.
    """
    patterns = unexplained.foreign_patterns(cohort, prior, first.level, first.totals)
    trials = [
        (_refit(first.problem, first, TRIAL_SHARE * pattern / pattern.max()), pattern)
        for pattern in patterns
        if _follows(first, pattern)
    ]
    if trials:
        fit, pattern = max(trials, key=lambda trial: _gain(first, trial[0]))
        leeway = LEVEL_LEEWAY * first.shared_covariance()
        shares: Floats = np.ones_like(pattern)
        for rounds_left in reversed(range(MOST_ROUNDS)):
            before, shares = shares, unexplained.patterned_shares(fit.totals, fit.amounts, pattern, leeway)
            if _gain(first, fit) <= 0 or not shares.any():
                break
            if np.mean(np.abs(shares - before)) < NOTABLE_SHARE or not rounds_left:
                return fit, unexplained.share_of_all_genes(cohort, fit.totals, shares)
            fit = _refit(first.problem, fit, shares)
    shares = unexplained.excess_shares(first.totals, first.amounts, first.level.severity)
    notable = shares.mean() > NOTABLE_SHARE
    return fit_samples(first.problem, first.totals.amount_of(shares)) if notable else first, shares


def _refit(problem: Problem, fit: SampleFit, shares: Floats) -> SampleFit:
    """Learn the unexplained profile under ``shares``, and fit the types again."""
    amounts = np.column_stack([fit.amounts[:, :-1], fit.totals.amount_of(shares)])
    prior = unexplained.learn_profile(problem.markers, problem.marker_prior, fit.level, fit.mixture, amounts)
    return fit_samples(replace(problem, marker_prior=prior), amounts[:, -1])


def _needed_gain(fit: SampleFit) -> float:
    return DONOR_GAIN * fit.level.severity + CHANCE_GAIN / (len(fit.amounts) - 1)


def _gain(before: SampleFit, after: SampleFit) -> float:
    """Return how far the markers' log residual variance fell, beyond what any further component would give."""
    fall = np.log(np.sum(before.residuals**2, axis=0) + 1e-9) - np.log(np.sum(after.residuals**2, axis=0) + 1e-9)
    return float(np.average(fall, weights=before.problem.weights)) - _needed_gain(before)


def _follows(fit: SampleFit, pattern: Floats) -> bool:
    """Tell whether the markers' residuals follow ``pattern`` enough to make a trial worth its time."""
    centred, residuals = pattern - pattern.mean(), fit.residuals - fit.residuals.mean(axis=0)
    explained = (centred @ residuals) ** 2 / (centred @ centred * np.sum(residuals**2, axis=0) + 1e-12)
    return bool(np.average(explained, weights=fit.problem.weights) > _needed_gain(fit) + 0.5 / (len(pattern) - 1))
