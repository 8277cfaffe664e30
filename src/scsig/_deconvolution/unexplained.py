"""Content that the reference lacks: its profile, and its share of each sample."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, softmax

from .._arrays import Floats
from .closure import TOTAL_SD, Totals
from .inputs import Cohort, Prior
from .level import Level, departure
from .mixture import Mixture, residuals

LOG_VARIANCE = 1.0
SURPRISE_SD = 2.0
MARKER_BIAS_SD = 0.25
LEAST_SAMPLES = 4
LEAST_FOREIGN_GENES = 4
FOREIGN_SHARE = 0.01
LEAST_PATTERN_SD = 0.25
EVIDENCE = 2.0
MOST = 0.99
POOLED_GAIN = 1.0
LEARNT_VARIANCE = 1.0
LOGITS = np.linspace(-5, 5, 15)


def with_unexplained(prior: Prior) -> Prior:
    """Add a last component for what the reference lacks: a cell with the genes of most types, and no markers."""
    log_mean = np.quantile(prior.log_mean, 0.5, axis=1, method="lower")
    return Prior(
        np.column_stack([prior.log_mean, log_mean]),
        np.column_stack([prior.cohort_variance, np.full(len(log_mean), LOG_VARIANCE)]),
        np.column_stack([prior.sample_variance, prior.sample_variance.mean(axis=1)]),
    )


def foreign_patterns(cohort: Cohort, prior: Prior, level: Level, totals: Totals) -> list[Floats]:
    """Return each sample's relative amount of the genes that no type explains, if they rise and fall together.

    Unlike a platform's bias, such genes vanish where the unexplained content does, which fixes its zero.
    """
    pooled = cohort.pooled().expression[0]
    expressed = np.flatnonzero(np.isfinite(cohort.expression).all(axis=0) & (pooled > np.nanmedian(pooled)))
    if len(cohort.expression) < LEAST_SAMPLES or len(expressed) < 4 * LEAST_FOREIGN_GENES:
        return []
    excess = pooled[expressed] / (level.expected_profiles(prior.of_genes(expressed)) @ level.amounts)
    n_foreign = max(int(FOREIGN_SHARE * len(expressed)), 4 * LEAST_FOREIGN_GENES)
    foreign = expressed[np.argsort(-excess, kind="stable")[:n_foreign]]
    relative = cohort.expression[:, foreign] / np.exp(totals.log_total)[:, None]
    relative /= relative.mean(axis=0)
    deviations = np.log(relative + 0.2)
    deviations -= deviations.mean(axis=0)
    # Weighing by the root of a gene's SD keeps one wild gene from making the pattern.
    loadings = np.linalg.svd(deviations / np.sqrt(deviations.std(axis=0) + 0.05), full_matrices=False)[2][0]
    order, n_kept = np.argsort(loadings, kind="stable"), max(n_foreign // 6, LEAST_FOREIGN_GENES)
    patterns = [np.median(relative[:, end], axis=1) for end in (order[:n_kept], order[-n_kept:])]
    return [pattern for pattern in patterns if pattern.std() > LEAST_PATTERN_SD * pattern.mean()]


def share_of_all_genes(cohort: Cohort, totals: Totals, shares: Floats) -> Floats:
    """Turn shares of the shared genes into shares of all RNA, from how the samples' sums follow them."""
    sums = cohort.expression.sum(axis=1, where=np.isfinite(cohort.expression).all(axis=0), dtype=float)
    explained, foreign = nnls(np.column_stack([1 - shares, shares]), sums / np.exp(totals.log_total))[0]
    odds = np.clip(foreign / max(explained, 1e-12), 1 / 3, 3)
    return odds * shares / (odds * shares + 1 - shares)


def patterned_shares(totals: Totals, amounts: Floats, pattern: Floats, level_covariance: Floats) -> Floats:
    """Return the multiple of ``pattern`` that the totals' excess over the amounts follows, if clearly above none."""
    parts = amounts[:, :-1] * totals.content[:-1]
    shares = parts / parts.sum(axis=1, keepdims=True)
    candidates = np.linspace(0, MOST / pattern.max(), 200)[:, None] * pattern
    misses = totals.gap(amounts) + np.log1p(-candidates)
    misses -= misses.mean(axis=1, keepdims=True)
    # An error in the types' levels also makes the gap follow the composition, so let it explain what it can.
    slopes = shares - shares.mean(axis=0)
    variance = TOTAL_SD**2 + np.mean(totals.sample_sd**2)
    along = misses @ slopes
    explained = np.linalg.solve(slopes.T @ slopes + variance * np.linalg.inv(level_covariance), along.T).T
    loss = np.sum(misses**2, axis=1) - np.sum(along * explained, axis=1)
    evidence = (loss[0] - loss.min()) / max(variance, loss.min() / len(pattern)) / 2
    return candidates[loss.argmin()] * (evidence > EVIDENCE)


def excess_shares(totals: Totals, amounts: Floats, severity: float, known: Floats) -> Floats:
    """Return the share of each sample's total that its types leave unexplained. ``known`` is NaN where unknown."""
    gap, known = totals.gap(amounts), np.minimum(known, MOST)
    given = np.isfinite(known)
    if given.any():
        excess = gap - np.median(gap[given] + np.log1p(-known[given]))
    else:
        # The typical gap is put down to bias as far as bias could reach. A negative gap can be nothing else.
        reach = MARKER_BIAS_SD * severity**0.25 + 2.5 * totals.cohort_sd
        excess = gap - min(float(np.median(gap)), reach) - TOTAL_SD - totals.sample_sd
    return np.where(given, known, np.clip(-np.expm1(-excess), 0, MOST))


def learn_profile(cohort: Cohort, prior: Prior, level: Level, mixture: Mixture, amounts: Floats) -> Prior:
    """Return ``prior`` with the unexplained profile that the cohort shows.

    Each gene's unexplained share of the pooled sample is weighed on a grid, by how far the gene exceeds what the
    types explain and by how it follows the unexplained amount across samples.
    """
    level = replace(level, amounts=amounts.mean(axis=0))
    gap = departure(cohort, prior, level)
    fit = residuals(cohort, mixture, amounts)
    explained = amounts[:, :-1] @ mixture.mean[:, :-1].T
    explained /= explained.mean(axis=0)
    extra = amounts[:, -1:] / level.amounts[-1]
    share = gap.shares[:, -1]
    variance = replace(gap, from_reference=np.sum((gap.shares**2 * prior.cohort_variance)[:, :-1], axis=1)).variance(
        level.mismatch
    )
    precision = fit.measured / fit.variance
    log_posterior = np.empty((len(LOGITS), len(share)))
    for row, logit in zip(log_posterior, LOGITS, strict=True):
        candidate = expit(logit)
        expected = (1 - candidate) * explained + candidate * extra
        value = fit.value + fit.signal * np.log(fit.expected / expected)
        value -= fit.signal * np.sum(value * fit.signal * precision, axis=0) / np.sum(fit.signal**2 * precision, axis=0)
        pooled = gap.value + gap.signal * np.log((1 - candidate) / (1 - share))
        surprise = (logit - np.clip(np.log(share / (1 - share)), LOGITS[0], LOGITS[-1])) / SURPRISE_SD
        row[:] = -4.5 * np.log1p(value**2 * precision / 8).sum(axis=0)
        row -= POOLED_GAIN * 2.5 * np.log1p(pooled**2 / variance / 4) + 2.5 * np.log1p(surprise**2 / 4)
    posterior = softmax(log_posterior, axis=0)
    mean = LOGITS @ posterior
    pooled_total = np.maximum(cohort.pooled().expression[0], 1e-30)
    trend = level.expected_profiles(prior)[:, -1] / np.exp(prior.log_mean[:, -1])
    log_mean, cohort_variance = prior.log_mean.copy(), prior.cohort_variance.copy()
    log_mean[:, -1] = np.log(expit(mean) * pooled_total / level.amounts[-1] / trend)
    cohort_variance[:, -1] = LEARNT_VARIANCE * (LOGITS**2 @ posterior - mean**2) + 0.05
    return replace(prior, log_mean=log_mean, cohort_variance=cohort_variance)
