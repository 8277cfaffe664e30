"""Condition the estimates on fractions that were measured for some samples."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats
from .simplex import normalise, softmax_slopes

STEPS = 60


@dataclass(frozen=True)
class Known:
    """Measured totals of types."""

    members: Floats  # totals × types: 1 where a total includes a type
    values: Floats  # samples × totals; NaN where unknown
    sd: float

    def shows(self, types: Bools) -> bool:
        """Tell whether some sample is known to hold one of ``types``."""
        of_those_alone = self.members @ ~types == 0
        return bool((self.values[:, of_those_alone] > self.sd).any())


def condition(amounts: Floats, covariance: Floats, shared: Floats, known: Known) -> tuple[Floats, Floats, Floats]:
    """Return log factors on ``amounts``, their part that all samples share, and the new covariance of the log amounts.

    Of each sample's ``covariance`` the part ``shared`` is common to the cohort, so what is known of some samples
    also corrects the others.
    """
    rows = np.flatnonzero(np.isfinite(known.values).any(axis=1))
    values = known.values[rows]
    own = _positive_part(covariance[rows] - shared) + 0.05 * covariance[rows]
    common, private = np.zeros(amounts.shape[1]), np.zeros_like(amounts[rows])
    noise = known.sd**2 * np.eye(len(known.members))
    for _ in range(STEPS):
        fractions, _ = normalise(amounts[rows] * np.exp(common + private), own)
        slopes = known.members @ softmax_slopes(fractions) * np.isfinite(values)[:, :, None]
        across = slopes.swapaxes(1, 2)
        target = np.nan_to_num(values - fractions @ known.members.T)[..., None] + slopes @ (common + private)[..., None]
        weighed = across @ np.linalg.inv(slopes @ own @ across + noise)
        common_covariance = np.linalg.solve(np.eye(len(shared)) + shared @ np.sum(weighed @ slopes, axis=0), shared)
        new_common = common_covariance @ np.sum(weighed @ target, axis=0)[:, 0]
        new_private = (own @ weighed @ (target - slopes @ new_common[:, None]))[..., 0]
        common += np.clip((new_common - common) / 2, -0.5, 0.5)
        private += np.clip((new_private - private) / 2, -0.5, 0.5)

    factors = np.tile(common, (len(amounts), 1))
    factors[rows] += private
    covariance = _positive_part(covariance - shared) + common_covariance
    kept = np.eye(len(shared)) - own @ weighed @ slopes
    covariance[rows] = kept @ own + kept @ common_covariance @ kept.swapaxes(1, 2)
    return factors, common, covariance


def _positive_part(matrices: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.maximum(values, 0)[:, None, :] @ vectors.swapaxes(1, 2)
