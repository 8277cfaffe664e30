"""The hyperparameters, and the skew-normal prior of log abundance."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from .._parallel import kernel
from .vector_math import exp, log

# log Φ is interpolated from a table, several times faster than erfc and log. Below the table its asymptote holds.
_FAR_TAIL, _CERTAIN, _PER_SD = -12.0, 7.0, 512
_LOG_CDF = log_ndtr(np.arange(_FAR_TAIL, _CERTAIN + 1, 1 / _PER_SD))
_LOG_ROOT_2_PI = 0.5 * math.log(2 * math.pi)


class Hyperparameters(NamedTuple):
    """What all genes share. The defaults hold where the design cannot tell, and centre the hyperpriors elsewhere."""

    overdispersion_intercept: float = -2.0  # λ0
    overdispersion_slope: float = -0.25  # λ1
    overdispersion_sd: float = 1.0  # δ
    abundance_location: float = 0.0  # ξ
    abundance_scale: float = 3.0  # exp(ψ)
    abundance_shape: float = 0.0  # ν
    study_sd_shape: float = 3.0  # ω
    study_sd_rate: float = 3.0  # o
    study_correlation: float = 0.85  # r

    @property
    def typical_study_sd(self) -> float:
        """Return the prior mean of ρ."""
        return self.study_sd_shape / self.study_sd_rate

    @property
    def typical_shared_variance(self) -> float:
        """Return the prior mean of σ², the variance of the effect that a study has on all its types."""
        return self.study_correlation * self.typical_study_sd**2 * (1 + 1 / self.study_sd_shape)

    @property
    def typical_own_variance(self) -> float:
        """Return the variance of the rest of a study's effect on a type, at the prior mean of ρ."""
        return (1 - self.study_correlation) * self.typical_study_sd**2


@kernel
def with_abundance_scale(prior: Hyperparameters, scale: float) -> Hyperparameters:
    """Return ``prior`` with the scale of α that one gene has in one type."""
    return Hyperparameters(prior[0], prior[1], prior[2], prior[3], scale, prior[5], prior[6], prior[7], prior[8])


@kernel
def _log_normal_cdf(z: float) -> float:
    if not z > _FAR_TAIL:
        return -0.5 * z * z - _LOG_ROOT_2_PI - log(-z - 1 / (z + 2 / (z + 3 / z)))
    position = (min(z, _CERTAIN) - _FAR_TAIL) * _PER_SD
    below = int(position)
    return _LOG_CDF[below] + (position - below) * (_LOG_CDF[below + 1] - _LOG_CDF[below])


@kernel
def log_skew_normal(abundance: float, prior: Hyperparameters) -> float:
    """Return the log prior density of α, up to a constant."""
    z = (abundance - prior.abundance_location) / prior.abundance_scale
    return _log_normal_cdf(prior.abundance_shape * z) - 0.5 * z * z


@kernel
def times_skew_normal(
    mean: float, variance: float, prior: Hyperparameters
) -> tuple[float, float, float, tuple[float, float, float]]:
    """Multiply Normal(α | mean, variance), where the variance may be zero, by the prior of α.

    Returns the log of the integral up to a constant, the mean and variance of the product, and the gradient of that
    log by the prior's location, scale and shape.
    """
    scale = prior.abundance_scale
    total = scale**2 + variance
    distance = mean - prior.abundance_location
    offset, spread = distance * scale**2 / total, variance * scale**2 / total
    slant = prior.abundance_shape / scale
    stretch = math.sqrt(1 + slant**2 * spread)
    z = slant * offset / stretch
    log_density = -0.5 * z * z - _LOG_ROOT_2_PI
    log_cdf = _log_normal_cdf(z)
    hazard = exp(log_density - log_cdf)

    pull = slant * hazard / stretch
    by_slant = hazard * offset / stretch**3
    new_offset = offset + spread * pull
    new_spread = spread - (spread * slant / stretch) ** 2 * min(hazard * (z + hazard), 1.0)
    by_scale = ((new_offset**2 + new_spread) / scale**2 - 1 - slant * by_slant) / scale
    log_integral = log_cdf - 0.5 * (log(total) + distance**2 / total)
    gradient = (new_offset / scale**2 - pull, by_scale, by_slant / scale)
    return log_integral, prior.abundance_location + new_offset, new_spread, gradient
