"""Condition the estimates on fractions that were measured for some samples."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from .._arrays import Bools, Floats
from .simplex import normalise, softmax_slopes

STEPS = 60
_FLOOR_OF_A_SHARE = 0.05  # What a fit gives to open content that is not there.
_PRIOR_SAMPLES = 0.1  # The fit's own unexplained share counts as much as this many known ones.
_SEED = 1e-4  # The fraction from which an absent type can grow.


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
    telling = _say_in_a_factor(values, known.sd)[:, :, None]
    own = _positive_part(covariance[rows] - shared) + 0.05 * covariance[rows]
    common, private = np.zeros(amounts.shape[1]), np.zeros_like(amounts[rows])
    noise = known.sd**2 * np.eye(len(known.members))
    for _ in range(STEPS):
        fractions, _ = normalise(amounts[rows] * np.exp(common + private), own)
        slopes = known.members @ softmax_slopes(fractions) * np.isfinite(values)[:, :, None]
        target = np.nan_to_num(values - fractions @ known.members.T)[..., None] + slopes @ (common + private)[..., None]
        weighed, of_common = _weighed(slopes, own, noise), _weighed(telling * slopes, own, noise)
        information = np.sum(of_common @ (telling * slopes), axis=0)
        common_covariance = np.linalg.solve(np.eye(len(shared)) + shared @ information, shared)
        new_common = common_covariance @ np.sum(of_common @ (telling * target), axis=0)[:, 0]
        new_private = (own @ weighed @ (target - slopes @ new_common[:, None]))[..., 0]
        common += np.clip((new_common - common) / 2, -0.5, 0.5)
        private += np.clip((new_private - private) / 2, -0.5, 0.5)

    factors = np.tile(common, (len(amounts), 1))
    factors[rows] += private
    factors[rows] += np.log(_to_known(amounts[rows] * np.exp(factors[rows]), values, known))
    covariance = _positive_part(covariance - shared) + common_covariance
    kept = np.eye(len(shared)) - own @ weighed @ slopes
    covariance[rows] = kept @ own + kept @ common_covariance @ kept.swapaxes(1, 2)
    return factors, common, covariance


def factor_on_odds(found: Floats, known: Floats) -> float:
    """Return the factor on all samples' odds of a share that best brings the ``found`` shares to the ``known`` ones."""
    weights = _say_in_a_factor(known, _FLOOR_OF_A_SHARE) ** 4
    misses = logit(known.clip(_SEED, 1 - _SEED)) - logit(found.clip(_SEED, 1 - _SEED))
    return float(np.exp(weights @ misses / (weights.sum() + _PRIOR_SAMPLES)))


def _say_in_a_factor(values: Floats, sd: float) -> Floats:
    """Weigh known fractions from 0 to 1 by what they say of a factor on all samples. No factor gives 0 or 1."""
    room = np.nan_to_num(values * (1 - values))
    return room / np.hypot(room, sd)


def _weighed(slopes: Floats, covariance: Floats, noise: Floats) -> Floats:
    """Return the transposed ``slopes`` of the known totals, over the covariance of those totals."""
    across = slopes.swapaxes(1, 2)
    return across @ np.linalg.inv(slopes @ covariance @ across + noise)


def _to_known(amounts: Floats, values: Floats, known: Known) -> Floats:
    """Return the factors that bring each total to within two SDs of its known value.

    A Gaussian on the log scale cannot raise a type that the fit took for absent.
    """
    before = fractions = amounts / amounts.sum(axis=1, keepdims=True)
    for _ in range(STEPS):
        for members, value in zip(known.members > 0, values.T, strict=True):
            total = fractions @ members
            wanted = np.fmin(np.fmax(total, value - 2 * known.sd), value + 2 * known.sd)
            seeded = np.where((wanted == total)[:, None], fractions, fractions + _SEED)
            inside, outside = seeded @ members, seeded @ ~members + 1e-300
            fractions = seeded * np.where(members, (wanted / inside)[:, None], ((1 - wanted) / outside)[:, None])
    return np.maximum(fractions, 1e-300) / before


def _positive_part(matrices: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.maximum(values, 0)[:, None, :] @ vectors.swapaxes(1, 2)
