"""Content that the reference lacks: its profile, and its share of each sample."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, logit, softmax

from .._arrays import Floats
from .closure import TOTAL_SD, Totals
from .inputs import Cohort, Prior, spaced_samples
from .level import MARKER_BIAS_SD, TAIL_FREEDOM, Level, departure
from .mixture import Mixture, residuals, tail_loss

MOST = 0.99  # The largest share.
LOG_VARIANCE = 1.0  # Of its profile, until that is learnt.
EVIDENCE = 2.0  # In nats.

LEAST_SAMPLES = 4
PATTERN_SAMPLES = 100
LEAST_FOREIGN_GENES = 4
FOREIGN_SHARES = (0.01, 0.15)  # Of the expressed genes.
LEAST_PATTERN_SD = 0.25  # Relative to its mean.

LOGITS = np.linspace(-5, 5, 15)  # Of a gene's unexplained share.
SURPRISE_SD = 2.0  # Of that logit, around what a cell without markers would give.


def with_unexplained(prior: Prior) -> Prior:
    """Add a last component for what the reference lacks: a cell with the genes of most types, and no markers."""
    log_mean = np.quantile(prior.log_mean, 0.5, axis=1, method="lower")
    return Prior(
        np.column_stack([prior.log_mean, log_mean]),
        np.column_stack([prior.cohort_variance, np.full(len(log_mean), LOG_VARIANCE)]),
        np.column_stack([prior.sample_variance, prior.sample_variance.mean(axis=1)]),
    )


def foreign_patterns(cohort: Cohort, prior: Prior, level: Level, totals: Totals) -> list[Floats]:
    """Return patterns across samples in which genes that no type explains rise and fall together.

    Unlike a platform's bias, such genes vanish where the unexplained content does, which fixes its zero.
    """
    pooled = cohort.pooled().expression[0]
    expressed = np.flatnonzero(np.isfinite(cohort.expression).all(axis=0) & (pooled > np.nanmedian(pooled)))
    if len(cohort.expression) < LEAST_SAMPLES or len(expressed) < 4 * LEAST_FOREIGN_GENES:
        return []
    excess = pooled[expressed] / (level.expected_profiles(prior.of_genes(expressed)) @ level.amounts)
    by_excess, patterns = expressed[np.argsort(-excess, kind="stable")], []
    # A missing relative of the types has few genes of its own, and a tumour many.
    for share in FOREIGN_SHARES:
        foreign = by_excess[: max(int(share * len(expressed)), 4 * LEAST_FOREIGN_GENES)]
        relative = cohort.expression[:, foreign] / np.exp(totals.log_total)[:, None]
        relative /= relative.mean(axis=0)
        deviations = np.log(relative[spaced_samples(relative.mean(axis=1), PATTERN_SAMPLES)] + 0.2)
        deviations -= deviations.mean(axis=0)
        # Dividing by the root of a gene's SD keeps one wild gene from making the pattern.
        loadings = np.linalg.svd(deviations / np.sqrt(deviations.std(axis=0) + 0.05), full_matrices=False)[2][0]
        order, n_kept = np.argsort(loadings, kind="stable"), max(len(expressed) // 600, LEAST_FOREIGN_GENES)
        patterns += [np.median(relative[:, end], axis=1) for end in (order[:n_kept], order[-n_kept:])]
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


def excess_shares(totals: Totals, amounts: Floats, severity: float) -> Floats:
    """Return the share of each sample's total that its types leave unexplained, beyond what bias could."""
    gap = totals.gap(amounts)
    # The typical gap is put down to bias as far as bias could reach. A negative gap can be nothing else.
    reach = MARKER_BIAS_SD * severity**0.25 + 2.5 * totals.cohort_sd
    excess = gap - min(float(np.median(gap)), reach) - TOTAL_SD - totals.sample_sd
    return np.clip(-np.expm1(-excess), 0, MOST)


def calibrated(shares: Floats, known: Floats) -> Floats:
    """Put in the ``known`` shares, and move the others by how far the estimates missed those."""
    given, known = np.isfinite(known), np.minimum(known, MOST)
    missed = np.mean(np.log1p(-known[given]) - np.log1p(-shares[given]))
    return np.where(given, known, np.clip(1 - (1 - shares) * np.exp(missed), 0, MOST))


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
    of_types = replace(gap, from_reference=np.sum((gap.shares**2 * prior.cohort_variance)[:, :-1], axis=1))
    expected_logit = np.clip(logit(share), LOGITS[0], LOGITS[-1])
    log_posterior = np.empty((len(LOGITS), len(share)))
    for row, candidate in zip(log_posterior, expit(LOGITS), strict=True):
        expected = (1 - candidate) * explained + candidate * extra
        across = fit.centred(fit.value + fit.signal * np.log(fit.expected / expected))
        pooled = gap.value + gap.signal * np.log((1 - candidate) / np.maximum(1 - share, 1e-9))
        row[:] = -tail_loss(across, fit.variance, 2 * TAIL_FREEDOM).sum(axis=0)
        row -= tail_loss(pooled, of_types.variance(level.mismatch), TAIL_FREEDOM)
        row -= tail_loss(logit(candidate) - expected_logit, SURPRISE_SD**2, TAIL_FREEDOM)
    posterior = softmax(log_posterior, axis=0)
    mean = LOGITS @ posterior
    pooled_total = np.maximum(cohort.pooled().expression[0], 1e-30)
    trend = level.expected_profiles(prior)[:, -1] / np.exp(prior.log_mean[:, -1])
    log_mean, cohort_variance = prior.log_mean.copy(), prior.cohort_variance.copy()
    log_mean[:, -1] = np.log(expit(mean) * pooled_total / level.amounts[-1] / trend)
    cohort_variance[:, -1] = LOGITS**2 @ posterior - mean**2 + 0.05
    return replace(prior, log_mean=log_mean, cohort_variance=cohort_variance)
