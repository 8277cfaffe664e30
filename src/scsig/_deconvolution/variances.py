"""Learn how much genes vary between a cohort's samples, beyond what their composition explains."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import nnls
from scipy.special import polygamma

from .._arrays import Floats
from .inputs import Prior
from .mixture import Mixture, Residuals, tail_weights

LEAST_NOISE = 1e-4
LEAST_PRIOR_SAMPLES = 4.0
LEAST_TYPE_FACTOR = 0.05
TAIL_FREEDOM = 16.0


@dataclass(frozen=True)
class Variation:
    """The two sources of variance between samples, on the log scale."""

    type_factor: float  # Multiplies the reference's variance, which is independent between types.
    shared: float  # Donor and technical variance, common to all types.

    def mixture(self, profiles: Floats, prior: Prior, **options: Any) -> Mixture:
        """Return the mixture of ``profiles`` that varies this much."""
        return Mixture(profiles, self.type_factor * prior.sample_variance, self.shared + LEAST_NOISE, **options)


def learn_variation(fit: Residuals, so_far: Variation, weights: Floats, spent: float) -> Variation:
    """Regress squared residuals on both sources. Fitting has ``spent`` a share of the residual variance."""
    sources = np.stack([fit.mixed_spread * fit.signal**2, fit.signal**2]).reshape(2, -1)
    value, counting = fit.value.ravel() / np.sqrt(1 - spent), fit.counting_variance.ravel()
    weights, variance = (weights * fit.measured).ravel(), fit.variance.ravel()
    factors = np.array([1.0, so_far.shared])
    for _ in range(4):
        weighted = sources * (weights / variance**2)
        normal = weighted @ sources.T
        # Where the two sources are proportional, stay near their present values.
        ridge = 1e-3 * np.diag(normal) + 1e-12
        root = np.linalg.cholesky(normal + np.diag(ridge))
        # Outliers are tamed, and what that takes from normal residuals is put back.
        squares = value**2 * tail_weights(value, variance, TAIL_FREEDOM) * (1 + 1.6 / TAIL_FREEDOM)
        factors = nnls(root.T, np.linalg.solve(root, weighted @ (squares - counting) + ridge * factors))[0]
        variance = counting + factors @ sources + LEAST_NOISE * sources[1]
    return Variation(max(so_far.type_factor * float(factors[0]), LEAST_TYPE_FACTOR), float(factors[1]))


def gene_scales(fit: Residuals, spent: float) -> Floats:
    """Shrink each gene's mean squared residual towards one, as far as the genes agree with each other."""
    freedom = np.maximum(fit.measured.sum(axis=0) * (1 - spent), 1e-3)
    squares = np.sum(fit.value**2 / fit.variance, axis=0)
    excess = np.var(np.log(squares / freedom + 1e-3)) - np.median(polygamma(1, freedom / 2))
    prior_samples = max(LEAST_PRIOR_SAMPLES, 2 / max(excess, 1e-3))
    return (squares + prior_samples) / (freedom + prior_samples)
