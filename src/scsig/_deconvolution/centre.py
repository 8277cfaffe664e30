"""The likelihood of the cohort's mean sample, which tells the *centre*: the cohort's mean amount of each component.

    log ȳ = log(Σ_known θ̄ m + e^(s z) Σ_open θ̄ m) + trend × abundance + shift        z, shift ~ Student-t

The shift has the variance of the mismatch and of the reference's own uncertainty, and is wider upwards where there is
open content. The open components' deviation z is too wide to treat as linear, and is summed over a few nodes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from .._arrays import Bools, Floats
from . import gene_choice, priors
from .inputs import Samples
from .likelihood import PSEUDO_READS, OpenEvidence
from .model import Components, Model, irregularity, shared_variance
from .posterior import log_odds_slope
from .simplex import softmax_slopes

_NODES = np.array([-3.6, -2, -1.15, -0.55, 0, 0.55, 1.15, 1.8, 2.7, 4, 6.5], dtype=np.float32)[:, None]
_NEGLIGIBLE_SHARE = 1e-3  # Of open content, below which one node is enough.
_ROUNDS_TO_START = 6
_FIRST_MISMATCH = 0.5
_LARGEST_DEVIATION = 9.0
_LEAST_VARIANCE = 1e-4
_LOG_ABSENT = -14.0
_HELD = 1e6  # A curvature that keeps a parameter where it is.


@dataclass(frozen=True)
class Centre:
    """The cohort as a new study."""

    log_amounts: Floats  # components
    trend: float  # The slope of the genes' shifts against their log abundance.
    mismatch: float  # The variance of a gene's log shift in one type, beyond what the reference expects.

    @property
    def shares(self) -> Floats:
        """Each component's share of the cohort's RNA."""
        return softmax(self.log_amounts)

    def moved(self, step: Floats) -> "Centre":
        """Take a step in the log amounts and, last, the trend."""
        return replace(self, log_amounts=self.log_amounts + step[:-1], trend=self.trend + float(step[-1]))

    def without(self, absent: Bools) -> "Centre":
        """Give the amounts of the ``absent`` components to the others."""
        log_amounts = self.log_amounts - np.log(self.shares @ ~absent)
        return replace(self, log_amounts=np.where(absent, log_amounts[~absent].max() + _LOG_ABSENT, log_amounts))


@dataclass(frozen=True)
class PooledFit:
    """What each gene of the mean sample says. Genes are the last axis, and parameters those of `Centre.moved`."""

    score: Floats  # parameters × genes
    slopes: Floats  # parameters × genes: of the expected log expression
    precision: Floats
    mismatch_score: Floats
    mismatch_information: Floats
    shares: Floats  # components × genes: the posterior of who makes the gene
    pull: Floats  # The slope of the log likelihood in the known types' log expression.


def fit_pooled(
    model: Model, pooled: Samples, n_pooled: int, centre: Centre, evidence: OpenEvidence | None = None
) -> PooledFit:
    """Compare the mean of ``n_pooled`` samples with the mixture at ``centre``."""
    is_open, mismatch = model.components.is_open, centre.mismatch
    freedom = priors.TAIL_FREEDOM / irregularity(shared_variance(mismatch))
    parts = model.profiles * np.exp(centre.log_amounts, dtype=np.float32)[:, None]
    known, typical_open = parts[~is_open].sum(axis=0), parts[is_open].sum(axis=0)
    within = parts / _by_role(is_open, known, typical_open)
    # A type comes mostly from the samples that are rich in it, which about halves their number.
    sampling = model.sample_variance * ((2 - 1 / n_pooled) / n_pooled)
    by_type = priors.TYPE_SHARE_OF_MISMATCH * mismatch
    own_variance = np.sum((within**2 * (model.cohort_variance + sampling + by_type))[~is_open], axis=0)

    # From here on, arrays are nodes × genes.
    nodes, prior = _quadrature(open_total := float(centre.shares @ is_open))
    open_part = typical_open * np.exp(np.minimum(nodes * model.open_sd, _LARGEST_DEVIATION))
    open_share = open_part / (known + open_part)
    expected = (known + open_part) * np.exp(centre.trend * model.abundance)
    one_read = pooled.one_read
    padded = expected + PSEUDO_READS * one_read
    signal = expected / padded
    residual = np.log((pooled.expression + PSEUDO_READS * one_read + 1e-12) / padded)
    variance = mismatch - by_type + own_variance * (1 - open_share) ** 2 + by_type * open_share**2
    variance = (variance + one_read / expected) * signal**2 + _LEAST_VARIANCE + 1e-3 * (1 - signal)

    density = prior / np.sqrt(variance)
    skew = np.float32(1 + priors.UPWARD_SKEW * open_total)
    variance = np.where(residual > 0, variance * skew, variance / skew)
    tameness = 1 / (1 + residual**2 / (freedom * variance))
    posterior = density * tameness ** ((freedom + 1) / 2)
    if evidence is not None:
        log_factor = evidence.log_likelihood(open_share)
        posterior *= np.exp(log_factor - log_factor.max(axis=0))
    posterior /= posterior.sum(axis=0)

    precision = (freedom + 1) / freedom * tameness / variance
    pull = posterior * precision * signal * residual
    total_pull, open_pull = pull.sum(axis=0), np.sum(pull * open_share, axis=0)
    prior_share = np.sum(prior * open_share, axis=0)
    # The mean of the log odds, unlike that of the share, is not raised by the far tail.
    log_odds = np.sum(posterior * np.log(open_part), axis=0) - np.log(known)
    by_mismatch = signal**2 / variance
    return PooledFit(
        score=np.vstack([within * _by_role(is_open, total_pull - open_pull, open_pull), total_pull * model.abundance]),
        slopes=np.vstack([within * _by_role(is_open, 1 - prior_share, prior_share), model.abundance]),
        precision=np.sum(posterior * precision * signal**2, axis=0),
        mismatch_score=np.sum(posterior * by_mismatch * (precision * residual**2 - 1), axis=0),
        mismatch_information=np.sum(posterior * by_mismatch**2, axis=0),
        shares=within * _by_role(is_open, expit(-log_odds), expit(log_odds)),
        pull=total_pull - open_pull,
    )


@dataclass(frozen=True)
class CentrePrior:
    """Two Dirichlet priors: on the known types among themselves, and on the open components against all of those."""

    concentration: Floats  # components. One with 0 is held at nothing.
    of_all_known: float
    is_open: Bools

    @classmethod
    def even(cls, components: Components, n_pooled: int) -> "CentrePrior":
        """Expect as much of each component as of any other."""
        # A few samples may well be pure. The mean of many rarely is.
        concentration = priors.CONCENTRATION * min(0.4 * n_pooled, np.sqrt(n_pooled)) * ~components.is_held
        return cls(concentration, float(concentration @ ~components.is_open), components.is_open)

    def with_open(self, plenty: float) -> "CentrePrior":
        """Expect as much open content as known, as far as there is ``plenty``."""
        of_each = priors.OPEN_CONCENTRATION_RATIO * self.concentration.max()
        of_open = (1 - plenty) * self.concentration + plenty * of_each / self.is_open.sum()
        of_known = (1 - plenty) * self.of_all_known + plenty * of_each
        return CentrePrior(np.where(self.is_open, of_open, self.concentration), of_known, self.is_open)

    def without_open(self) -> "CentrePrior":
        """Hold the open components at nothing."""
        return replace(self, concentration=self.concentration * ~self.is_open)

    def derivatives(self, shares: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the curvature in the log amounts."""
        within = shares * ~self.is_open / (shares @ ~self.is_open)
        between = np.where(self.is_open, self.concentration, within * self.of_all_known)
        gradient, curvature = np.zeros(len(shares)), np.diag(_HELD * (self.concentration == 0))
        for part, alpha in ((within, self.concentration * ~self.is_open), (shares, between)):
            gradient += alpha - alpha.sum() * part
            curvature += alpha.sum() * softmax_slopes(part[None])[0]
        return gradient, curvature


def centre_derivatives(fit: PooledFit, weights: Floats, centre: Centre, prior: CentrePrior) -> tuple[Floats, Floats]:
    """Return the gradient and the curvature of the centre's log posterior, given the mean sample alone."""
    gradient = (fit.score @ weights).astype(float)
    curvature = ((fit.slopes * (fit.precision * weights)) @ fit.slopes.T).astype(float)
    prior_gradient, prior_curvature = prior.derivatives(centre.shares)
    # An amount that is pushed towards zero has this further curvature on the log scale.
    curvature[:-1, :-1] += np.diag(np.maximum(-gradient[:-1], 0)) + prior_curvature
    gradient[:-1] += prior_gradient
    gradient[-1] -= centre.trend / priors.TREND_SD**2
    curvature[-1, -1] += 1 / priors.TREND_SD**2
    return gradient, curvature + 1e-9 * np.eye(len(curvature))


def next_mismatch(fit: PooledFit, weights: Floats, mismatch: float) -> float:
    """Take one scoring step in the mismatch, which may fall fivefold at most."""
    # Not knowing who makes a gene loses information, which the scores' own scatter shows.
    information = max(fit.mismatch_score**2 @ weights / 2, fit.mismatch_information @ weights / 3)
    step = float(fit.mismatch_score @ weights / information)
    return max(mismatch + step, mismatch / 5, 1e-9)


def starting_centre(model: Model, pooled: Samples, n_pooled: int, merits: Floats, open_share: float = 0.3) -> Centre:
    """Fit the mean sample alone. It says little of the open components, so their share is held."""
    genes = gene_choice.heaviest(merits)
    model, pooled, is_open = model.of_genes(genes), pooled.of_genes(genes), model.components.is_open
    shares = np.where(is_open, open_share / is_open.sum(), (1 - open_share) / (~is_open).sum())
    centre = Centre(np.log(shares), 0.0, _FIRST_MISMATCH).without(model.components.is_held)
    for _ in range(_ROUNDS_TO_START):
        fit = fit_pooled(model, pooled, n_pooled, centre)
        weights = gene_choice.weights_of(merits[genes], centre.mismatch)
        gradient, curvature = centre_derivatives(fit, weights, centre, CentrePrior.even(model.components, n_pooled))
        held = np.append(log_odds_slope(centre.shares, is_open), 0)
        step = limited(np.linalg.solve(curvature + _HELD * np.outer(held, held), gradient))
        centre = replace(centre.moved(step), mismatch=next_mismatch(fit, weights, centre.mismatch))
    return centre


def limited(step: Floats) -> Floats:
    """Shorten a step so that no log amount moves by more than one."""
    return step / max(1, np.abs(step).max())


def _quadrature(open_share: float) -> tuple[Floats, Floats]:
    """Return the values of z to sum over, and their prior probabilities."""
    if open_share < _NEGLIGIBLE_SHARE:
        return np.zeros((1, 1), np.float32), np.ones((1, 1), np.float32)
    density = np.gradient(_NODES, axis=0) * (1 + _NODES**2 / priors.TAIL_FREEDOM) ** (-(priors.TAIL_FREEDOM + 1) / 2)
    return _NODES, density / density.sum()


def _by_role(is_open: Bools, of_known: Floats, of_open: Floats) -> Floats:
    return np.where(is_open[:, None], of_open, of_known)
