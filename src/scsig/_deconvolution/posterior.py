"""Each sample's amounts and their uncertainty, under what its cohort taught. No sample depends on another here."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from .._arrays import Bools, Floats, Ints
from .._parallel import map_blocks
from . import priors
from .inputs import Samples
from .likelihood import Mixture, amount_derivatives, refit_excess, residuals

TOLERANCE = 2e-3  # A fit has converged when the square of its last step, in standard errors, is below this.
_MOST_STEPS = 100
_SAMPLES_IN_A_BLOCK = 40
_LEAST_FIRST_SHARE = 0.2  # A component that the cohort lacks must still be able to grow in an odd sample.
_LEAST_SPREAD = 0.1  # The variance of a log amount, before any samples are seen.
_FREE_VARIANCE = 10.0  # That of one which is left to the sample.
_FIRST_EXCESS, _EXCESS_OF_A_STRANGER = 0.5, 0.2  # Variances by which a sample's residuals exceed its cohort's.
_KNOWN_PRECISION = 1e3  # Of the log odds of a share that the user measured.


@dataclass(frozen=True)
class AmountPrior:
    """How the cohort's samples scatter: a Student-t on each log amount, relative to the sample's depth."""

    centre: Floats  # components
    variance: Floats
    shares: Floats  # The cohort's mean composition, which weighs the components in a sample's depth.

    @classmethod
    def of(cls, log_amounts: Floats, shares: Floats) -> "AmountPrior":
        """Summarise samples × components ``log_amounts``."""
        centre = log_amounts.mean(axis=0)
        deviations = log_amounts - centre - ((log_amounts - centre) @ shares)[:, None]
        variance = (np.sum(deviations**2, axis=0) + 2 * _LEAST_SPREAD) / (len(log_amounts) + 1)
        return cls(centre, priors.AMOUNT_PRIOR_WIDENING * variance, shares)

    def derivatives(self, log_amounts: Floats, excess: Floats) -> tuple[Floats, Floats]:
        """Return each sample's gradient and curvature of the log prior."""
        contrast = np.eye(len(self.shares)) - self.shares
        deviations = (log_amounts - self.centre) @ contrast.T
        precision = (priors.TAIL_FREEDOM + 1) / (priors.TAIL_FREEDOM * self.variance + deviations**2)
        # A sample that is unlike its cohort in expression need not be like it in composition.
        precision /= 1 + (excess / _EXCESS_OF_A_STRANGER) ** 2
        return -(precision * deviations) @ contrast, contrast.T @ (precision[:, :, None] * contrast)


@dataclass(frozen=True)
class Learnt:
    """All that a cohort taught about the fractions of its samples."""

    mixture: Mixture  # for one unit of RNA
    weights: Floats  # genes
    prior: AmountPrior
    centre_covariance: Floats  # components × components: of the error in log amounts that all samples share

    def without_open_markers(self) -> "Learnt":
        """Keep the genes that known types make nearly all of, so that open content shows only by what it displaces."""
        parts = self.prior.shares[:, None] * self.mixture.profiles
        of_known = ~self.mixture.is_open @ parts / parts.sum(axis=0)
        prior = replace(self.prior, variance=np.where(self.mixture.is_open, _FREE_VARIANCE, self.prior.variance))
        return replace(self, weights=(self.weights * of_known**4).astype(np.float32), prior=prior)


@dataclass(frozen=True)
class Amounts:
    """The posterior of each sample's RNA, by component."""

    values: Floats  # samples × components
    covariance: Floats  # samples × components × components: of the log amounts, without the shared error
    residual_sd: Floats  # samples: how closely the fit follows the genes, on the log scale
    is_stranger: Bools  # Its residuals far exceed the cohort's.
    converged: Bools


@dataclass(frozen=True)
class Held:
    """Amounts that are not left to the fit."""

    log_odds: Floats  # samples: of some components against the rest, NaN where they are free
    components: Bools  # samples × components

    def of_samples(self, rows: Ints | slice) -> "Held":
        """Return some samples."""
        return Held(self.log_odds[rows], self.components[rows])

    def derivatives(self, log_amounts: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and curvature that this adds to each sample."""
        shares = softmax(log_amounts, axis=1)
        slope = np.isfinite(self.log_odds)[:, None] * log_odds_slope(shares, self.components)
        odds = np.vecdot(shares, self.components) / np.vecdot(shares, ~self.components)
        miss = np.nan_to_num(self.log_odds - np.log(odds))[:, None]
        return _KNOWN_PRECISION * miss * slope, _KNOWN_PRECISION * slope[:, :, None] * slope[:, None, :]


def fit_amounts(samples: Samples, learnt: Learnt, held: Held | None = None) -> Amounts:
    """Find each sample's most probable amounts, and their Laplace covariance."""
    parts = map_blocks(
        lambda rows: _fit_block(samples.of_samples(rows), learnt, held and held.of_samples(rows)),
        len(samples),
        _SAMPLES_IN_A_BLOCK,
        description="Fitting fractions",
    )
    return Amounts(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def log_odds_slope(shares: Floats, some: Bools) -> Floats:
    """Return the derivatives of the log odds of ``some`` components in the log amounts."""
    return shares / np.where(some, np.vecdot(shares, some)[..., None], -np.vecdot(shares, ~some)[..., None])


def next_damping(damping: Floats, step: Floats, last_step: Floats) -> Floats:
    """Shorten the steps while they keep turning back. The variances move with the amounts, so they may overshoot."""
    return np.where(np.sum(step * last_step, axis=-1) < 0, 0.6 * damping, np.minimum(1.2 * damping, 1))


def _fit_block(samples: Samples, learnt: Learnt, held: Held | None) -> Amounts:
    n_components = len(learnt.mixture.is_open)
    typical = np.exp(learnt.prior.centre)
    start = np.log(np.maximum(typical, typical.sum() * _LEAST_FIRST_SHARE / n_components))
    log_amounts = np.tile(start, (len(samples), 1))
    curvatures, residual_sd = np.empty((len(samples), n_components, n_components)), np.empty(len(samples))
    active, last_step = np.arange(len(samples)), np.zeros_like(log_amounts)
    damping: Floats = np.ones(len(samples))
    excess = np.full((len(samples), 1), _FIRST_EXCESS, np.float32)
    for _ in range(_MOST_STEPS):
        point = log_amounts[active]
        fit = residuals(samples.of_samples(active), learnt.mixture, np.exp(point), excess[active])
        excess[active] = refit_excess(fit, excess[active], learnt.weights)
        gradient, curvature = amount_derivatives(fit, learnt.mixture, np.exp(point), learnt.weights)
        # An amount that is pushed towards zero has this further curvature on the log scale.
        curvature += (np.maximum(-gradient, 0) + 1e-9)[:, :, None] * np.eye(n_components)
        terms = [(gradient, curvature), learnt.prior.derivatives(point, excess[active])]
        terms += [held.of_samples(active).derivatives(point)] if held else []
        gradient, curvature = (np.sum(parts, axis=0) for parts in zip(*terms, strict=True))
        step = np.clip(np.linalg.solve(curvature, gradient[..., None])[..., 0], -1, 1)
        damping = next_damping(damping, step, last_step)
        move = damping[:, None] * step
        log_amounts[active] = point + move

        change = np.einsum("it,itu,iu->i", move, curvature, move)
        curvatures[active] = curvature
        residual_sd[active] = np.sqrt(fit.value**2 @ learnt.weights / ((fit.precision > 0) @ learnt.weights + 1e-12))
        active, damping, last_step = (part[change >= TOLERANCE] for part in (active, damping, step))
        if not len(active):
            break
    # The Student-t's information is less than that of the weighted least squares which fit it.
    covariance = np.linalg.inv(curvatures) * (learnt.mixture.tail_freedom + 3) / (learnt.mixture.tail_freedom + 1)
    is_stranger, converged = excess[:, 0] > _EXCESS_OF_A_STRANGER, ~np.isin(np.arange(len(samples)), active)
    return Amounts(np.exp(log_amounts), covariance, residual_sd, is_stranger, converged)
