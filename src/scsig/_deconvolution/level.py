"""The cohort as a new study: its mean composition, and how far its genes sit from the reference.

On the log scale the pooled sample departs from the mixture by a shift that a gene's types share (platform, gene
length), by a shift of each type, and by a trend with abundance. All three are integrated out or learnt here.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats
from .inputs import Cohort, Prior
from .mixture import Mixture, covariance_of_log_amounts, fit_amounts, residuals, tail_loss, tail_weights

TAIL_FREEDOM = 4.0
TYPE_SHIFT_SHARE = 0.3  # Of the mismatch variance. One pooled sample cannot tell the two shifts apart.
TYPICAL_MISMATCH = 0.35  # The least that is seen between platforms.
MARKER_BIAS_SD = 0.25  # Of the log shift that a platform gives all of a type's markers.
TREND_SD = 0.1  # Of its prior.
EVIDENCE_FOR_MISMATCH = 4.0  # In nats.
CONCENTRATION_RANGE = (0.1, 1.5)  # For a pure cohort, and for one with `EVEN_TYPES` types in equal parts.
EVEN_TYPES = 5
ROUNDS = 5


@dataclass(frozen=True)
class Level:
    """The fit of the pooled sample."""

    amounts: Floats  # components
    mismatch: float  # Variance of the log shift of one gene in one type, beyond what the reference expects.
    severity: float  # All shift variance, from 0 (none) to 1 (as between platforms).
    trend: float  # Slope of the shared shift against log abundance.
    concentration: float  # Of the Dirichlet prior on the pooled shares.
    pivot: float  # The log abundance at which the trend is zero.

    def expected_profiles(self, prior: Prior) -> Floats:
        """Return genes × components means, moved along the trend."""
        return np.exp(prior.log_mean + self.trend * (_abundance(prior) - self.pivot)[:, None])


@dataclass(frozen=True)
class Departure:
    """How the pooled sample departs from the mixture. Each field has genes as rows."""

    value: Floats  # On the log scale.
    shares: Floats  # genes × components
    signal: Floats
    per_mismatch: Floats  # The variance that one unit of mismatch adds.
    from_reference: Floats  # The variance that the reference's own uncertainty adds.
    from_sampling: Floats

    def shift_variance(self, mismatch: Floats | float) -> Floats:
        """Return the variance of the gene's log shift in the cohort."""
        return mismatch * self.per_mismatch + self.from_reference

    def variance(self, mismatch: Floats | float) -> Floats:
        """Return the variance of ``value``."""
        return self.shift_variance(mismatch) * self.signal**2 + self.from_sampling


def departure(cohort: Cohort, prior: Prior, level: Level) -> Departure:
    """Compare the pooled sample with the mixture at ``level``."""
    profiles = level.expected_profiles(prior)
    sampling = Mixture(profiles, _pooled_spread(cohort, prior), noise=1e-6)
    fit = residuals(cohort.pooled(), sampling, level.amounts[None])
    shares = profiles * level.amounts / fit.expected.T
    return Departure(
        value=fit.value[0],
        shares=shares,
        signal=fit.signal[0],
        per_mismatch=1 - TYPE_SHIFT_SHARE + TYPE_SHIFT_SHARE * np.sum(shares**2, axis=1),
        from_reference=np.sum(shares**2 * prior.cohort_variance, axis=1),
        from_sampling=fit.variance[0],
    )


def fit_level(cohort: Cohort, prior: Prior, weights: Floats, unexplained: float) -> Level:
    """Fit the pooled sample, given its amount of unexplained content."""
    n_types = prior.log_mean.shape[1] - 1
    abundance = _abundance(prior)
    pivot = float(np.average(abundance, weights=weights))
    even = np.append(np.full(n_types, 1 / n_types), unexplained)
    level = Level(even, mismatch=TYPICAL_MISMATCH, severity=1.0, trend=0.0, concentration=0.5, pivot=pivot)
    pooled = cohort.pooled()
    for _ in range(ROUNDS):
        amounts, _ = fit_amounts(pooled, level_mixture(cohort, prior, weights, level), level.amounts[None])
        level = replace(level, amounts=amounts[0], concentration=_learn_concentration(amounts[0, :-1]))
        gap = departure(cohort, prior, level)
        mismatch = _learn_mismatch(gap, weights)
        severity = (mismatch + float(np.average(gap.from_reference, weights=weights))) / TYPICAL_MISMATCH
        level = replace(level, mismatch=mismatch, severity=min(severity, 1.0))
        level = replace(level, trend=_learn_trend(gap, weights, abundance - pivot, level))
    amounts, _ = fit_amounts(pooled, level_mixture(cohort, prior, weights, level), level.amounts[None])
    return replace(level, amounts=amounts[0])


def level_mixture(cohort: Cohort, prior: Prior, weights: Floats, level: Level) -> Mixture:
    """Return the model of the pooled sample, in which the shifts are noise."""
    gap = departure(cohort, prior, level)
    shifts = gap.shift_variance(level.mismatch) + 1e-6
    # A shift is as likely up as down on the log scale, which raises the arithmetic mean.
    profiles = level.expected_profiles(prior) * np.exp(shifts * gap.signal**2 / 2)[:, None]
    spread = _pooled_spread(cohort, prior)
    return Mixture(
        profiles, spread, shifts, weight=weights, tail_freedom=TAIL_FREEDOM, concentration=level.concentration
    )


def level_covariance(cohort: Cohort, prior: Prior, weights: Floats, level: Level) -> Floats:
    """Return the covariance of the level's log amounts, were the genes' shifts independent."""
    mixture = level_mixture(cohort, prior, weights, level)
    return covariance_of_log_amounts(cohort.pooled(), mixture, level.amounts[None])[0]


def shifts(cohort: Cohort, prior: Prior, level: Level) -> tuple[Floats, Floats]:
    """Return the posterior means of each gene's shared log shift (genes) and of its types' (genes × components)."""
    gap = departure(cohort, prior, level)
    # The pseudo-count flattens the residual of a rare gene; undo that, to shift the mean itself.
    flattened = np.maximum(np.expm1(gap.value - gap.from_sampling / 2) / gap.signal + 1, 0.02)
    value = np.log(flattened) + gap.from_sampling / 2
    pull = value * gap.signal**2 / gap.variance(level.mismatch)
    own_variance = prior.cohort_variance + TYPE_SHIFT_SHARE * level.mismatch
    own = pull[:, None] * gap.shares * own_variance
    total = pull * gap.shift_variance(level.mismatch)
    return total - np.log(np.sum(gap.shares * np.exp(own), axis=1)), own


def _pooled_spread(cohort: Cohort, prior: Prior) -> Floats:
    """Return the log variance of a type's profile in the pooled sample."""
    n_samples = cohort.sound.sum()
    # A type comes mostly from the samples that are rich in it, which about halves their number.
    return np.log1p(np.expm1(prior.sample_variance) * (2 - 1 / n_samples) / n_samples)


def _abundance(prior: Prior) -> Floats:
    return prior.log_mean[:, :-1].max(axis=1)


def _learn_concentration(amounts: Floats) -> float:
    """Pull an even composition towards even, and leave a nearly pure one alone."""
    shares = amounts / amounts.sum()
    evenness = (1 / np.sum(shares**2) - 1) / (min(len(shares), EVEN_TYPES) - 1)
    return float(np.clip(CONCENTRATION_RANGE[1] * evenness**2, *CONCENTRATION_RANGE))


def _learn_mismatch(gap: Departure, weights: Floats) -> float:
    """Return the most likely mismatch, or none if the reference's own uncertainty explains the residuals."""
    candidates = np.append(0, np.geomspace(1e-4, 10, 60))
    variance = gap.variance(candidates[:, None])
    loss = (np.log(variance) / 2 + tail_loss(gap.value, variance, TAIL_FREEDOM)) @ weights
    best = int(np.argmin(loss))
    if loss[0] - loss[best] < EVIDENCE_FOR_MISMATCH * weights.mean():
        return 0.0
    return float(np.exp(np.average(np.log(candidates[1:]), weights=np.exp(loss[best] - loss[1:]))))


def _learn_trend(gap: Departure, weights: Floats, abundance: Floats, level: Level) -> float:
    """Take one least-squares step in the trend, allowing the amounts to follow."""
    if level.mismatch == 0:
        return 0.0
    variance = gap.variance(level.mismatch)
    precision = weights * tail_weights(gap.value, variance, TAIL_FREEDOM) / variance
    design = np.column_stack([abundance, gap.shares[:, :-1]]) * gap.signal[:, None]
    ridge = np.append(1 / (TREND_SD**2 * level.severity), np.ones(design.shape[1] - 1))
    score = np.zeros(len(ridge))
    score[0] = design[:, 0] @ (precision * gap.value) - ridge[0] * level.trend
    return level.trend + float(np.linalg.solve((design.T * precision) @ design + np.diag(ridge), score)[0])
