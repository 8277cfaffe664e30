"""The likelihood of a sample's expression, given its amounts and the cohort's profiles.

With amounts θ, profiles x and variances v between samples, a gene has the mean M = Σ θ x, and its components have the
shares w = θ x / M. The profiles of single samples are integrated out:

    log y ~ Student-t(log M - Σ_known w² v / 2 + offset, scale × (Σ w² v + shared variance + one read / M))

The amounts need not sum to one, so each sample has a free depth. Only this file knows how bulk values are distributed.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from .._parallel import blocks
from . import priors
from .inputs import Samples
from .model import irregularity

# Added inside the logarithm, this keeps it nearly linear, and so unbiased, over the counts where noise dominates.
PSEUDO_READS = 4.0
_LEAST_VARIANCE = 1e-4
_LEAST_PRIOR_FREEDOM = 4.0  # Of a gene's scale.
_PRODUCTS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Mixture:
    """The cohort's genes, as its samples are compared with them. Genes are the last axis."""

    profiles: Floats  # components × genes: x
    sample_variance: Floats  # components × genes: v
    is_open: Bools
    shared_variance: float
    offset: Floats
    scale: Floats  # How many times the modelled variance the gene has shown.

    @property
    def tail_freedom(self) -> float:
        """The Student-t's degrees of freedom."""
        return priors.SAMPLE_TAIL_FREEDOM / irregularity(self.shared_variance)

    def of_genes(self, genes: Ints | slice) -> "Mixture":
        """Return the mixture of some genes."""
        parts = ("profiles", "sample_variance", "offset", "scale")
        return replace(self, **{part: getattr(self, part)[..., genes] for part in parts})


@dataclass(frozen=True)
class Residuals:
    """Log expression against its expectation. Each field is samples × genes."""

    expected: Floats  # M
    signal: Floats  # The slope of log(M + pseudo-count) against log M.
    value: Floats  # 0 where unmeasured
    variance: Floats
    precision: Floats  # What makes least squares fit the Student-t: low for an outlier, and 0 where unmeasured.


@dataclass(frozen=True)
class OpenEvidence:
    """What each gene's rise and fall across samples says of the open components' share of it."""

    share: Floats  # At which the derivatives were taken.
    score: Floats
    information: Floats

    def log_likelihood(self, share: Floats) -> Floats:
        """Return the log likelihood of other shares, up to a constant."""
        return (share - self.share) * (self.score - self.information * (share - self.share) / 2)


def residuals(samples: Samples, mixture: Mixture, amounts: Floats, excess: Floats | float = 0.0) -> Residuals:
    """Compare ``samples`` with their mixtures at samples × components ``amounts``, with some ``excess`` variance."""
    amounts, freedom = amounts.astype(np.float32), mixture.tail_freedom
    expected = amounts @ mixture.profiles
    variances = mixture.profiles**2 * mixture.sample_variance
    mixed = amounts**2 @ variances / expected**2
    of_known = (amounts**2 * ~mixture.is_open) @ variances / expected**2
    pseudo_count = PSEUDO_READS * samples.one_read + np.float32(1e-12)
    padded = expected + pseudo_count
    signal = expected / padded
    variance = (mixed + mixture.shared_variance + samples.one_read / expected) * signal**2
    variance = mixture.scale * (variance + _LEAST_VARIANCE + 1e-3 * (1 - signal)) + excess * signal**2
    value = np.log((samples.expression + pseudo_count) / padded) + (of_known / 2 - mixture.offset) * signal
    precision = (freedom + 1) / (freedom * variance + value**2)
    if (unmeasured := np.isnan(value)).any():
        value[unmeasured], precision[unmeasured] = 0, 0
    return Residuals(expected, signal, value, variance, precision)


def refit_genes(fit: Residuals, mixture: Mixture, *, pool_scales: bool = False) -> tuple[Residuals, Mixture]:
    """Take one step in each gene's offset and scale, and return the residuals around the new offsets.

    The scales are shrunk towards one or, with ``pool_scales``, towards each other as far as they are alike.
    """
    weighted = fit.precision * fit.signal
    step = np.sum(weighted * fit.value, axis=0) / (np.sum(weighted * fit.signal, axis=0) + 1e-2)
    value = fit.value - step * fit.signal
    squares = mixture.scale * np.sum(fit.precision * value**2, axis=0)
    # The offset costs one degree of freedom.
    freedom = np.maximum(np.count_nonzero(fit.precision, axis=0) - 1, 0).astype(np.float32)
    usual, prior_freedom = 1.0, _LEAST_PRIOR_FREEDOM
    if pool_scales and len(value) > 1:
        own, own_freedom = squares / freedom.clip(1), len(value) - 1
        # Chance alone gives the scales a squared coefficient of variation of 2 / freedom.
        prior_freedom += 2 / max(float(own.var() / (own.mean() ** 2 + 1e-12)) - 2 / own_freedom, 0.02)
        usual = float((own_freedom * own.mean() + 1) / (own_freedom + 1))
    scale = (squares + prior_freedom * usual) / (freedom + prior_freedom)
    return replace(fit, value=value), replace(mixture, offset=mixture.offset + step, scale=scale)


def refit_excess(fit: Residuals, excess: Floats, weights: Floats) -> Floats:
    """Take one step in the variance by which each sample exceeds the cohort's, as one from another laboratory does."""
    slope = (fit.precision > 0) * fit.signal**2 / fit.variance
    step = (slope * (fit.precision * fit.value**2 - 1)) @ weights / (slope**2 @ weights + 1e-9)
    return np.maximum(excess + step[:, None], 0)


def amount_derivatives(fit: Residuals, mixture: Mixture, amounts: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return each sample's gradient and curvature in its log amounts, at fixed variances."""
    per_expected = weights * fit.precision * fit.signal / fit.expected
    gradient = amounts * ((per_expected * fit.value) @ mixture.profiles.T)
    curvature = sum_of_products(per_expected * fit.signal / fit.expected, mixture.profiles)
    return gradient, curvature * amounts[:, :, None] * amounts[:, None, :]


def sum_of_products(weights: Floats, vectors: Floats) -> Floats:
    """Return ``vectors @ diag(row) @ vectors.T`` for each row of ``weights``, as one product of matrices."""
    first, second = np.triu_indices(len(vectors))
    packed = np.zeros((len(weights), len(first)))
    for part in blocks(vectors.shape[1], 1 + _PRODUCTS_AT_ONCE // len(first)):
        packed += weights[:, part] @ (vectors[first, part] * vectors[second, part]).T
    position = np.empty((len(vectors), len(vectors)), dtype=int)
    position[first, second] = position[second, first] = np.arange(len(first))
    return packed[:, position]


def open_evidence(
    fit: Residuals, shares: Floats, relative: Floats, is_open: Bools, weight: Floats | float
) -> OpenEvidence:
    """Regress each gene on the balance of open and known components.

    ``shares`` is components × genes, and ``relative`` holds each sample's amounts over the cohort's mean.
    """
    relative = relative.astype(np.float32)
    share, known_share = shares[is_open].sum(axis=0), shares[~is_open].sum(axis=0)
    of_open, of_known = relative[:, is_open] @ shares[is_open], relative[:, ~is_open] @ shares[~is_open]
    slope = fit.signal * (of_open / (share + 1e-20) - of_known / (known_share + 1e-20)) / (of_open + of_known)
    # What an offset would explain is no evidence.
    weighted = fit.precision * fit.signal
    slope -= fit.signal * np.sum(weighted * slope, axis=0) / (np.sum(weighted * fit.signal, axis=0) + 1e-9)
    weighted = weight * fit.precision * slope
    return OpenEvidence(share, np.sum(weighted * fit.value, axis=0), np.sum(weighted * slope, axis=0))
