"""What the genes that all types share say: the total of the amounts, sample by sample.

Markers give each type's amount up to the platform's bias on those markers. Shared genes give the total. Where the
total follows one type more than its amount implies, that type's level is too low, whatever the platform. Where the
total exceeds the sum of the amounts, the sample holds something that the reference lacks.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints
from .inputs import Cohort, Prior
from .mixture import Mixture, residuals

MOST_SHARED_GENES = 2000
TOTAL_SD = 0.03  # How well shared genes give a sample's total, on the log scale.
AMOUNT_SD = 0.1  # How far a donor's markers move together, without any change in amount.


@dataclass(frozen=True)
class Totals:
    """Each sample's expression of the shared genes, in units of amount."""

    log_total: Floats  # samples
    sample_sd: Floats  # samples: how uncertain the genes' scatter leaves `log_total`
    cohort_sd: float  # The same for what all samples share.
    content: Floats  # components: how much of the shared genes one unit of amount holds

    def amount_of(self, shares: Floats) -> Floats:
        """Return the amount of unexplained content that makes up ``shares`` of the totals."""
        return shares * np.exp(self.log_total) / self.content[-1]

    def gap(self, amounts: Floats) -> Floats:
        """Return the log of each sample's total over what its types explain."""
        return self.log_total - np.log(amounts[:, :-1] @ self.content[:-1])


def shared_genes(cohort: Cohort, prior: Prior) -> Ints:
    """Return the well-measured genes that differ least between types."""
    pooled = cohort.pooled().expression[0]
    candidates = np.flatnonzero(pooled > 0)
    abundance = prior.log_mean[candidates, :-1].mean(axis=1)
    candidates = candidates[
        np.argsort(-abundance, kind="stable")[: min(2 * MOST_SHARED_GENES, (len(candidates) + 1) // 2)]
    ]
    evenness = np.argsort(prior.log_mean[candidates, :-1].std(axis=1), kind="stable")
    return np.sort(candidates[evenness[: (len(candidates) + 1) // 2]])


def totals(cohort: Cohort, mixture: Mixture, amounts: Floats) -> Totals:
    """Measure the totals. ``cohort`` and ``mixture`` hold the shared genes only."""
    fit = residuals(cohort, mixture, amounts)
    slope = fit.signal * fit.measured
    signal = slope.mean(axis=0)
    offsets = fit.value.mean(axis=0) / signal
    deviations = fit.value - slope * offsets
    scatter = np.var(deviations - np.median(deviations, axis=1, keepdims=True), axis=0)
    precision = 1 / (scatter + fit.variance.mean(axis=0))
    information = slope**2 @ precision + 1e-9
    gap = (deviations * slope) @ precision / information + np.median(offsets)
    weights = precision * signal**2 / np.sum(precision * signal**2)
    content = weights @ (mixture.mean / fit.expected.mean(axis=0)[:, None])
    sample_sd = np.sqrt((fit.variance * slope**2) @ precision**2 + 1e-18) / information
    return Totals(np.log(amounts @ content) + gap, sample_sd, float(offsets.std() / len(offsets) ** 0.5), content)


def relevel(measured: Totals, amounts: Floats, level_covariance: Floats) -> Floats:
    """Return the log factors on the types' amounts under which they follow the totals best, given their prior."""
    correction = np.zeros(amounts.shape[1] - 1)
    prior_precision = np.linalg.inv(level_covariance)
    for _ in range(6):
        parts = amounts[:, :-1] * np.exp(correction) * measured.content[:-1]
        shares = parts / parts.sum(axis=1, keepdims=True)
        gap = measured.log_total - np.log(parts.sum(axis=1) + amounts[:, -1] * measured.content[-1])
        gap, slopes = gap - gap.mean(), shares - shares.mean(axis=0)
        expected = TOTAL_SD**2 + AMOUNT_SD**2 * np.mean(np.sum(shares**2, axis=1))
        # Unexplained content that varies makes the totals less telling, and errors that all samples share do not
        # average out.
        variance = max(expected, np.mean(gap**2)) * max(1, len(gap) / 20)
        normal = slopes.T @ slopes / variance + prior_precision
        correction += np.linalg.solve(normal, slopes.T @ gap / variance - prior_precision @ correction)
    return correction
