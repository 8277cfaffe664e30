"""The likelihood of the cohort's mean sample, which tells the *centre*: the cohort's mean amount of each component.

    log ȳ = log(Σ_known θ̄ m + e^(s z) Σ_open θ̄ m) + trend × abundance + shift        z, shift ~ Student-t

The shift has the variance of the mismatch and of the reference's own uncertainty. The open components' deviation z
is too wide to treat as linear, and is summed over a few nodes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from .._arrays import Bools, Floats
from . import priors
from .inputs import Samples
from .likelihood import PSEUDO_READS, OpenEvidence
from .model import Components, Model

_NODES = np.array([-4, -2.4, -1.4, -0.65, 0, 0.65, 1.4, 2.4, 4, 6.5], dtype=np.float32)[:, None]
_LARGEST_DEVIATION = 9.0
_LEAST_VARIANCE = 1e-4
_FLAT_COST = 1e3  # Of all of a sample, for a type without a profile: far more than any evidence for it.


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
    is_open, freedom, mismatch = model.components.is_open, priors.TAIL_FREEDOM, centre.mismatch
    parts = model.profiles * np.exp(centre.log_amounts, dtype=np.float32)[:, None]
    known, typical_open = parts[~is_open].sum(axis=0), parts[is_open].sum(axis=0)
    within = parts / _by_role(is_open, known, typical_open)
    # A type comes mostly from the samples that are rich in it, which about halves their number.
    sampling = model.sample_variance * ((2 - 1 / n_pooled) / n_pooled)
    by_type = priors.TYPE_SHARE_OF_MISMATCH * mismatch
    own_variance = np.sum((within**2 * (model.cohort_variance + sampling + by_type))[~is_open], axis=0)

    # From here on, arrays are nodes × genes.
    open_part = typical_open * np.exp(np.minimum(_NODES * model.open_sd, _LARGEST_DEVIATION))
    open_share = open_part / (known + open_part)
    expected = (known + open_part) * np.exp(centre.trend * model.abundance)
    one_read = pooled.one_read
    padded = expected + PSEUDO_READS * one_read
    signal = expected / padded
    residual = np.log((pooled.expression + PSEUDO_READS * one_read + 1e-12) / padded)
    variance = mismatch - by_type + own_variance * (1 - open_share) ** 2 + by_type * open_share**2
    variance = (variance + one_read / expected) * signal**2 + _LEAST_VARIANCE + 1e-3 * (1 - signal)

    prior = np.gradient(_NODES, axis=0) * (1 + _NODES**2 / freedom) ** (-(freedom + 1) / 2)
    prior /= prior.sum()
    tameness = 1 / (1 + residual**2 / (freedom * variance))
    posterior = prior * tameness ** ((freedom + 1) / 2) / np.sqrt(variance)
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


def centre_derivatives(
    fit: PooledFit, weights: Floats, centre: Centre, components: Components
) -> tuple[Floats, Floats]:
    """Return the gradient and the curvature of the centre's log posterior, given the mean sample alone."""
    gradient = (fit.score @ weights).astype(float)
    curvature = ((fit.slopes * (fit.precision * weights)) @ fit.slopes.T).astype(float)

    shares, half = centre.shares, priors.OPEN_HALF_COST_SHARE
    # The open components' cost, share / (share + half), is paid in full early: they are absent, or else free.
    cost = components.is_open * priors.OPEN_COST * half / (shares @ components.is_open + half) ** 2
    cost = cost + components.lacks_profile * _FLAT_COST
    gradient[:-1] -= shares * (cost - cost @ shares)
    total = priors.CONCENTRATION * len(shares)
    # An amount that is pushed towards zero has this further curvature on the log scale.
    curvature[:-1, :-1] += np.diag(np.maximum(-gradient[:-1], 0) + total * shares) - total * np.outer(shares, shares)
    gradient[:-1] += priors.CONCENTRATION - total * shares
    gradient[-1] -= centre.trend / priors.TREND_SD**2
    curvature[-1, -1] += 1 / priors.TREND_SD**2
    return gradient, curvature + 1e-9 * np.eye(len(curvature))


def next_mismatch(fit: PooledFit, weights: Floats, mismatch: float) -> float:
    """Take one scoring step in the mismatch, which may fall tenfold at most."""
    step = float((fit.mismatch_score @ weights) / (fit.mismatch_information @ weights))
    return max(mismatch + step, mismatch / 10)


def _by_role(is_open: Bools, of_known: Floats, of_open: Floats) -> Floats:
    return np.where(is_open[:, None], of_open, of_known)
