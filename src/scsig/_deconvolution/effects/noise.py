"""Noise across samples: the patterns that genes share, and each gene's own size."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from ..._arrays import Floats
from . import priors
from .design import Comparison


@dataclass(frozen=True)
class Whitening:
    """Shrinks some directions in the space of samples, so that what is left of the noise is independent."""

    row_scale: Floats  # rows: applied first
    directions: Floats  # rows × directions, orthonormal
    kept: Floats  # directions: the share of each one's variance that is kept. It is 0 for a nuisance.

    @classmethod
    def of(cls, comparison: Comparison, factors: Floats | None = None, strength: float = 1.0) -> "Whitening":
        """Remove the nuisance, and with the given ``strength`` noise whose covariance is ``factors @ factors.T``."""
        directions, kept = comparison.nuisance, np.zeros(comparison.nuisance.shape[1])
        if factors is not None and factors.size:
            axes, sizes, _ = np.linalg.svd(factors, full_matrices=False)
            directions, kept = np.hstack([directions, axes]), np.r_[kept, 1 - strength * sizes**2 / (1 + sizes**2)]
        return cls(*(part.astype(np.float32) for part in (comparison.row_scale, directions, kept)))

    def applied(self, values: Floats) -> Floats:
        """Whiten ``values``, whose last axis is the rows."""
        flat = values.reshape(-1, values.shape[-1]) * self.row_scale
        flat -= (flat @ self.directions * (1 - np.sqrt(self.kept))) @ self.directions.T
        return flat.reshape(values.shape)

    def products(self, columns: Floats) -> Floats:
        """Return genes × columns × columns inner products of genes × columns × rows, after whitening."""
        white = self.applied(columns)
        return (white @ white.transpose(0, 2, 1)).astype(float)


@dataclass(frozen=True)
class Patterns:
    """The principal components of the residuals of unchanged genes."""

    axes: Floats  # rows × patterns
    excess: Floats  # patterns: the variance beyond that of the other directions, as a multiple of it
    independent_genes: float  # How many independent genes would vary as much, in their mean square, as all do.

    @classmethod
    def of(cls, residuals: Floats, freedom: float) -> "Patterns":
        """Find the patterns in genes × rows ``residuals``, which have ``freedom`` degrees of freedom."""
        scaled = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-9)
        variances, axes = np.linalg.eigh((scaled.T @ scaled).astype(float))
        variances, axes = variances[::-1], axes[:, ::-1]
        # A pattern takes many genes to tell from chance, and directions must be left to estimate the noise in.
        count = max(int(min(priors.MOST_FACTORS, 0.75 * (freedom - 2), len(residuals) / 50)), 0)
        rest = variances[count:].sum() / (freedom - count) + 1e-9
        excess = np.maximum(variances[:count] / rest - 1, 0)
        return cls(axes[:, :count], excess, variances.sum() ** 2 / (np.sum(variances**2) + 1e-18))

    def factors(self, imbalance: Floats, exposure: Floats) -> Floats:
        """Return rows × patterns, each with the part that goes with the ``exposure``, which no residual shows.

        ``imbalance`` is the slope of the genes' effects on their scores, which the genes' own noise has flattened.
        """
        signal = np.maximum(self.excess / (1 + self.excess), 0.3)
        return (self.axes + np.outer(exposure, imbalance / signal)) * np.sqrt(self.excess)


def moderated(variance: Floats, freedom: Floats, expression: Floats) -> tuple[Floats, Floats]:
    """Pull each gene's ``variance`` towards that of genes at its ``expression``, and add the freedom that this lends.

    The variances are taken to follow a scaled inverse chi-square, fitted by the moments of their logs (Smyth 2004).
    """
    logs = np.log(variance + 1e-8) - special.digamma(freedom / 2) + np.log(freedom / 2)
    rank = stats.rankdata(expression) / len(expression)
    powers = np.vander(rank, min(4, 1 + len(rank) // 50))
    trend = powers @ np.linalg.lstsq(powers, logs)[0]
    spread = np.var(logs - trend) - np.mean(special.polygamma(1, freedom / 2))
    halves = np.geomspace(priors.NOISE_FREEDOM / 2, 0.25, 200)
    lent = 2 * np.interp(spread, special.polygamma(1, halves), halves)
    typical = np.exp(trend + special.digamma(lent / 2) - np.log(lent / 2))
    return (lent * typical + freedom * variance) / (lent + freedom), lent + freedom
