"""Learn a cohort: its centre, its profiles and how its genes vary.

The objective is one log posterior of the samples' amounts θ and of the centre θ̄, which is their mean:

    Σ_genes weight × [log p(mean sample | θ̄) + κ Σ_samples log p(sample | θ, mean sample)] + log prior(θ̄)

The first term is in `centre`, and the second in `likelihood`. The second speaks of the centre too: across samples, a
gene follows each component by that component's share of it, whatever the platform did to the gene. Errors that samples
share do not average out, so κ = 1 / √samples, rising to 1 only for a nearly exact reference. Each round is one
Fisher-scoring step in everything, at the last round's variances.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from .._arrays import Floats, Ints
from . import gene_choice, priors
from .centre import Centre, centre_derivatives, fit_pooled, next_mismatch
from .inputs import Samples
from .likelihood import Mixture, OpenEvidence, amount_derivatives, open_evidence, refit_genes, residuals
from .model import Model, agreement
from .posterior import TOLERANCE, AmountPrior, Learnt, known_open_derivatives, next_damping, open_log_odds_slope
from .scoring_step import joint_step

_MOST_ROUNDS = 150
_ROUNDS_TO_START = 6
_ROUNDS_AT_FIXED_CENTRE = 2  # The samples must be near their places before their variation says anything.
_FIRST_MISMATCH, _FIRST_OPEN_SHARE = 0.5, 0.3


@dataclass(frozen=True)
class CohortFit:
    """The optimum of the objective."""

    genes: Ints  # positions among the model's
    centre: Centre
    learnt: Learnt
    converged: bool


@dataclass(frozen=True)
class _Problem:
    """The genes that a fit rests on."""

    genes: Ints  # positions among all
    model: Model
    samples: Samples
    pooled: Samples
    centre_merits: Floats
    open_merits: Floats  # These genes were chosen by the mean sample, so they have no say in its likelihood.
    known_open: Floats  # samples
    clarity: float = 0.0  # From 0 to 1: how clearly unexplained content varies between samples.

    def sample_weights(self, mismatch: float) -> Floats:
        return gene_choice.weights_of(self.centre_merits + self.open_merits, mismatch)

    def heaviest(self, mismatch: float) -> "_Problem":
        genes = gene_choice.heaviest(self.sample_weights(mismatch))
        parts = self.model.of_genes(genes), self.samples.of_genes(genes), self.pooled.of_genes(genes)
        return _Problem(
            genes, *parts, self.centre_merits[genes], self.open_merits[genes], self.known_open, self.clarity
        )


@dataclass(frozen=True)
class _State:
    """Where a round starts."""

    centre: Centre
    relative: Floats  # samples × components: θ / θ̄
    mixture: Mixture
    last_step: Floats  # of the centre
    information: Floats  # about the centre
    evidence: OpenEvidence | None = None
    damping: float = 1.0

    @property
    def log_amounts(self) -> Floats:
        return np.log(self.relative) + self.centre.log_amounts


def fit_cohort(model: Model, samples: Samples, marker_merits: Floats, known_open: Floats) -> CohortFit:
    """Maximise the objective. ``known_open`` holds each sample's share of open content, or NaN."""
    pooled = samples.pooled()
    merits = marker_merits + gene_choice.background_merits(model.abundance)
    centre = starting_centre(model, pooled, len(samples), merits)
    whole = _Problem(np.arange(len(merits)), model, samples, pooled, merits, 0 * merits, known_open)
    problem = whole.heaviest(centre.mismatch)
    relative, no_step = np.ones((len(samples), len(model.components))), np.zeros(len(model.components) + 1)
    state = _State(centre, relative, plain_mixture(problem.model), no_step, np.diag(no_step))
    for done in range(_ROUNDS_AT_FIXED_CENTRE):
        state = _round(problem, state, done)

    problem, state = _with_open_markers(whole, state)
    for done in range(_ROUNDS_AT_FIXED_CENTRE, _MOST_ROUNDS):
        before, state = state, _round(problem, state, done)
        change = softmax(state.log_amounts, axis=1) - softmax(before.log_amounts, axis=1)
        if converged := bool(done > _ROUNDS_AT_FIXED_CENTRE + 1 and np.abs(change).mean(axis=0).max() < TOLERANCE):
            break
    return CohortFit(problem.genes, state.centre, _learnt(problem, state), converged)


def starting_centre(model: Model, pooled: Samples, n_pooled: int, merits: Floats) -> Centre:
    """Fit the mean sample alone. It says little of the open components, so their share is held."""
    genes = gene_choice.heaviest(merits)
    model, pooled, is_open = model.of_genes(genes), pooled.of_genes(genes), model.components.is_open
    shares = np.where(is_open, _FIRST_OPEN_SHARE / is_open.sum(), (1 - _FIRST_OPEN_SHARE) / (~is_open).sum())
    centre = Centre(np.log(shares), 0.0, _FIRST_MISMATCH)
    for _ in range(_ROUNDS_TO_START):
        fit, weights = (
            fit_pooled(model, pooled, n_pooled, centre),
            gene_choice.weights_of(merits[genes], centre.mismatch),
        )
        gradient, curvature = centre_derivatives(fit, weights, centre, model.components)
        held = np.append(open_log_odds_slope(centre.shares, is_open), 0)
        step = _limited(np.linalg.solve(curvature + 1e6 * np.outer(held, held), gradient))
        centre = replace(centre.moved(step), mismatch=next_mismatch(fit, weights, centre.mismatch))
    return centre


def plain_mixture(model: Model) -> Mixture:
    """Return the mixture of the reference's own profiles, before anything is learnt of its genes."""
    is_open, offset = model.components.is_open, np.zeros_like(model.abundance)
    variance = np.where(is_open[:, None], model.sample_variance, priors.OWN_SHARE_OF_VARIANCE * model.sample_variance)
    return Mixture(model.profiles, variance, is_open, 0.0, offset, offset + 1)


def cohort_mixture(mixture: Mixture, shares: Floats, pooled: Samples, centre: Centre) -> Mixture:
    """Divide the mean sample between the components, for amounts relative to the cohort's mean."""
    return replace(
        mixture,
        profiles=np.maximum(shares, 1e-12) * np.fmax(pooled.expression, pooled.one_read / 2 + 1e-6),
        shared_variance=shared_variance(centre),
    )


def shared_variance(centre: Centre) -> float:
    """Return the variance between samples that all their components share."""
    return (1 - agreement(centre.mismatch)) * priors.SHARED_VARIANCE


def _round(problem: _Problem, state: _State, done: int) -> _State:
    centre, relative, components = state.centre, state.relative, problem.model.components
    pooled_fit = fit_pooled(problem.model, problem.pooled, len(relative), centre, state.evidence)
    mixture = cohort_mixture(state.mixture, pooled_fit.shares, problem.pooled, centre)
    fit, refitted = refit_genes(residuals(problem.samples, mixture, relative), mixture)
    # At first all variation between samples is residual, and would pass for the genes' noise.
    mixture = refitted if done else replace(refitted, scale=mixture.scale)

    centre_weights = gene_choice.weights_of(problem.centre_merits, centre.mismatch)
    weights = problem.sample_weights(centre.mismatch)
    discount = len(relative) ** ((agreement(centre.mismatch) ** 4 - 1) / 2)
    gradient, curvature = centre_derivatives(pooled_fit, centre_weights, centre, components)
    own = amount_derivatives(fit, mixture, relative, weights)
    known = known_open_derivatives(state.log_amounts, problem.known_open, components.is_open)
    of_samples, of_centre = (own[0] + known[0], own[1] + known[1]), (gradient / discount, curvature / discount)
    step = joint_step(fit, mixture, weights, relative, of_samples, of_centre)

    centre_step = _limited(step.centre) * (done >= _ROUNDS_AT_FIXED_CENTRE)
    damping = float(next_damping(np.array(state.damping), centre_step, state.last_step))
    relative = relative * np.exp(step.of_samples(damping * centre_step).clip(-1, 1) * (1 + damping) / 2)
    mean = relative.mean(axis=0)
    relative /= mean
    centre = replace(centre, mismatch=next_mismatch(pooled_fit, centre_weights, centre.mismatch))
    if done < _ROUNDS_AT_FIXED_CENTRE:
        return replace(state, centre=centre, relative=relative, mixture=mixture)
    # What the samples moved together goes into the centre, and the offsets keep their expectations where they are.
    centre = centre.moved(damping * centre_step + np.append(np.log(mean), 0))
    mixture = replace(mixture, offset=mixture.offset + np.log(mean.astype(np.float32) @ pooled_fit.shares))
    trust = _evidence_weights(problem, centre)
    evidence = open_evidence(fit, pooled_fit.shares, relative, components.is_open, trust) if trust.any() else None
    return _State(centre, relative, mixture, centre_step, discount * step.information, evidence, damping)


def _with_open_markers(whole: _Problem, state: _State) -> tuple[_Problem, _State]:
    """Add the genes that the open components most probably make, which only the cohort can tell."""
    components, centre, relative = whole.model.components, state.centre, state.relative
    # Content that clearly comes and goes between samples is known by the genes that follow it.
    variation = float(np.log(relative @ (centre.shares * components.is_open)).std())
    clarity = 0.0 if components.is_tumour else _ramp(variation, priors.CLEAR_VARIATION, priors.CLEAR_VARIATION / 4)
    expressed = np.flatnonzero(whole.pooled.expression[0] >= np.median(whole.pooled.expression))
    model, pooled = whole.model.of_genes(expressed), whole.pooled.of_genes(expressed)
    shares = fit_pooled(model, pooled, len(relative), centre).shares
    if clarity:
        samples, mixture = (
            whole.samples.of_genes(expressed),
            cohort_mixture(plain_mixture(model), shares, pooled, centre),
        )
        mixture = refit_genes(residuals(samples, mixture, relative), mixture)[1]
        evidence = open_evidence(
            residuals(samples, mixture, relative),
            shares,
            relative,
            components.is_open,
            clarity * agreement(centre.mismatch),
        )
        shares = fit_pooled(model, pooled, len(relative), centre, evidence).shares
    merits = np.zeros_like(whole.centre_merits)
    merits[expressed] = gene_choice.open_merits(shares[components.is_open].sum(axis=0))
    problem = replace(whole, open_merits=merits, clarity=clarity).heaviest(centre.mismatch)
    shares = fit_pooled(problem.model, problem.pooled, len(relative), centre).shares
    mixture = cohort_mixture(plain_mixture(problem.model), shares, problem.pooled, centre)
    return problem, replace(state, mixture=refit_genes(residuals(problem.samples, mixture, relative), mixture)[1])


def _evidence_weights(problem: _Problem, centre: Centre) -> Floats:
    """Return how far the open components' share of each gene is learnt from how the gene follows their amount.

    A profile that is wholly free would follow any programme that varies. So all genes are learnt only for a tumour that
    is clearly there: one that the user named, or unexplained content that is plentiful and varies. Short of that, such
    content learns its own markers. All of this needs known types that agree with the reference.
    """
    components = problem.model.components
    least = priors.CLEAR_TUMOUR_SHARE * (1 if components.is_tumour else 1.5)
    presence = _ramp(centre.shares @ components.is_open, least, priors.CLEAR_TUMOUR_SHARE / 2)
    trust = presence * max(components.is_tumour, problem.clarity) + problem.clarity * (problem.open_merits > 0)
    return (trust * agreement(centre.mismatch)).astype(np.float32)


def _ramp(value: Floats | float, start: float, length: float) -> float:
    """Rise from 0 at ``start`` to 1, so that no result jumps with a small change of the data."""
    return float(np.clip((value - start) / length, 0, 1))


def _learnt(problem: _Problem, state: _State) -> Learnt:
    centre = state.centre
    per_unit = state.mixture.profiles / np.exp(centre.log_amounts, dtype=np.float32)[:, None]
    is_open = state.mixture.is_open
    bias = priors.MARKER_BIAS_SHARE * centre.mismatch * np.eye(len(is_open))
    bias += priors.OPEN_BIAS_VARIANCE * (1 - agreement(centre.mismatch)) * np.outer(is_open, is_open)
    scatter = max(priors.CENTRE_SCATTER_SHARE, agreement(centre.mismatch))
    return Learnt(
        mixture=replace(state.mixture, profiles=per_unit),
        weights=problem.sample_weights(centre.mismatch) / (1 + priors.OVERCONFIDENCE * agreement(centre.mismatch)),
        prior=AmountPrior.of(state.log_amounts, centre.shares),
        centre_covariance=np.linalg.inv(state.information)[:-1, :-1] * scatter + bias,
    )


def _limited(step: Floats) -> Floats:
    return step / max(1, np.abs(step).max())
