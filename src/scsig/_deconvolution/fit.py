"""Learn a cohort: its centre, its profiles and how its genes vary.

The objective is one log posterior of the samples' amounts θ and of the centre θ̄, which is their mean:

    Σ_genes weight × [log p(mean sample | θ̄) + κ Σ_samples log p(sample | θ, mean sample)] + log prior(θ̄)

The first term is in `centre`, and the second in `likelihood`. The second speaks of the centre too: across samples, a
gene follows each component by that component's share of it, whatever the platform did to the gene. Errors that samples
share do not average out, so κ = 1 / √samples, rising to 1 for an exact reference. Each round is one Fisher-scoring step
in everything, at the last round's variances.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from .._arrays import Floats, Ints
from . import gene_choice, presence, priors
from .centre import Centre, CentrePrior, centre_derivatives, fit_pooled, limited, next_mismatch, starting_centre
from .inputs import Samples
from .likelihood import Mixture, OpenEvidence, amount_derivatives, open_evidence, refit_genes, residuals
from .model import Model, agreement, shared_variance
from .posterior import TOLERANCE, AmountPrior, Learnt, next_damping
from .scoring_step import joint_step

_MOST_ROUNDS = 150
_ROUNDS_AT_FIXED_CENTRE = 2  # The samples must be near their places before their variation says anything.
_ROUNDS_ON_TRIAL = 8  # Before it is decided whether the open components are there.


@dataclass(frozen=True)
class CohortFit:
    """The optimum of the objective."""

    genes: Ints  # positions among the model's
    centre: Centre
    learnt: Learnt
    amounts: Floats  # samples × components
    signs: presence.Signs
    converged: bool
    overstatement: Floats  # components: the factor by which their markers are too high, for being chosen as high


@dataclass(frozen=True)
class _Problem:
    """The genes that a fit rests on, and what it may learn."""

    genes: Ints  # positions among all
    model: Model
    samples: Samples
    pooled: Samples
    centre_merits: Floats
    open_merits: Floats  # These genes were chosen by the mean sample, so they have no say in its likelihood.
    prior: CentrePrior
    plenty: float = 0.0  # How far the open components' profile is learnt outside their own markers.

    def sample_weights(self, mismatch: float) -> Floats:
        return gene_choice.weights_of(self.centre_merits + self.open_merits, mismatch)

    def heaviest(self, mismatch: float) -> "_Problem":
        genes = gene_choice.heaviest(self.sample_weights(mismatch))
        parts = self.model.of_genes(genes), self.samples.of_genes(genes), self.pooled.of_genes(genes)
        merits = self.centre_merits[genes], self.open_merits[genes]
        return _Problem(genes, *parts, *merits, self.prior)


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
    move: float = np.inf  # The square of the last round's change in the centre, in standard errors.

    @property
    def log_amounts(self) -> Floats:
        return np.log(self.relative) + self.centre.log_amounts


def fit_cohort(model: Model, samples: Samples, marker_merits: Floats, blood_share: float, has_open: bool) -> CohortFit:
    """Maximise the objective. Unless the cohort surely ``has_open`` content, the signs of it decide."""
    pooled, merits = samples.pooled(), marker_merits + gene_choice.background_merits(model.abundance)
    centre, genes = starting_centre(model, pooled, len(samples), merits), np.arange(len(merits))
    whole = _Problem(
        genes, model, samples, pooled, merits, 0 * merits, CentrePrior.even(model.components, len(samples))
    )
    problem = replace(whole, open_merits=_open_merits(whole, centre)).heaviest(centre.mismatch)
    relative, no_step = np.ones((len(samples), len(model.components))), np.zeros(len(model.components) + 1)
    state = _State(centre, relative, plain_mixture(problem.model), no_step, np.diag(no_step))
    for done in range(_ROUNDS_ON_TRIAL):
        state = _round(problem, state, done)
    signs = _signs(whole, problem, state)
    has_open = has_open or presence.is_there(signs, model.components, len(samples), blood_share)
    problem, state = _after_trial(problem, state, signs, has_open)
    for done in range(_ROUNDS_ON_TRIAL, _MOST_ROUNDS):
        state = _round(problem, state, done)
        if converged := done > _ROUNDS_ON_TRIAL and state.move < TOLERANCE:
            break
    weights = problem.sample_weights(state.centre.mismatch)
    doubt = _doubt_of_markers(problem.model, weights)
    trusted_doubt = agreement(state.centre.mismatch) * doubt.clip(max=priors.MOST_SELECTION_DOUBT)
    learnt, overstatement = _learnt(state, weights, doubt), np.exp(priors.SELECTION_SHIFT * trusted_doubt**2)
    return CohortFit(problem.genes, state.centre, learnt, np.exp(state.log_amounts), signs, converged, overstatement)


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
        shared_variance=shared_variance(centre.mismatch),
    )


def _round(problem: _Problem, state: _State, done: int) -> _State:
    centre, relative, is_open = state.centre, state.relative, problem.model.components.is_open
    pooled_fit = fit_pooled(problem.model, problem.pooled, len(relative), centre, state.evidence)
    mixture = cohort_mixture(state.mixture, pooled_fit.shares, problem.pooled, centre)
    fit, refitted = refit_genes(residuals(problem.samples, mixture, relative), mixture, pool_scales=True)
    # At first all variation between samples is residual, and would pass for the genes' noise.
    mixture = refitted if done else replace(refitted, scale=mixture.scale)

    centre_weights = gene_choice.weights_of(problem.centre_merits, centre.mismatch)
    weights = problem.sample_weights(centre.mismatch)
    kappa = len(relative) ** ((agreement(centre.mismatch) - 1) / 2)
    gradient, curvature = centre_derivatives(pooled_fit, centre_weights, centre, problem.prior)
    of_samples, of_centre = amount_derivatives(fit, mixture, relative, weights), (gradient / kappa, curvature / kappa)
    step = joint_step(fit, mixture, weights, relative, of_samples, of_centre)

    centre_step = limited(step.centre) * (done >= _ROUNDS_AT_FIXED_CENTRE)
    damping = float(next_damping(np.array(state.damping), centre_step, state.last_step))
    relative = relative * np.exp(step.of_samples(damping * centre_step).clip(-1, 1) * (1 + damping) / 2)
    mean = relative.mean(axis=0)
    relative /= mean
    centre = replace(centre, mismatch=next_mismatch(pooled_fit, centre_weights, centre.mismatch))
    if done < _ROUNDS_AT_FIXED_CENTRE:
        return replace(state, centre=centre, relative=relative, mixture=mixture)

    # What the samples moved together goes into the centre, and the offsets keep their expectations where they are.
    move, information = damping * centre_step + np.append(np.log(mean), 0), kappa * step.information
    mixture = replace(mixture, offset=mixture.offset + np.log(mean.astype(np.float32) @ pooled_fit.shares))
    evidence = None
    if problem.prior.concentration[is_open].any():
        learnt = np.maximum(problem.open_merits > 0, problem.plenty, dtype=np.float32)
        # A gene's slope against the amounts is only as good as the amounts, which need a reference that fits.
        trust = np.float32(priors.SLOPE_WEIGHT * agreement(centre.mismatch))
        evidence = open_evidence(fit, pooled_fit.shares, relative, is_open, trust * learnt)
    size = float(move @ information @ move)
    return _State(centre.moved(move), relative, mixture, centre_step, information, evidence, damping, size)


def _open_merits(whole: _Problem, centre: Centre) -> Floats:
    """Rank the genes that the open components most probably make, which only the cohort can tell."""
    expressed = np.flatnonzero(whole.pooled.expression[0] >= np.median(whole.pooled.expression))
    model, pooled = whole.model.of_genes(expressed), whole.pooled.of_genes(expressed)
    shares = fit_pooled(model, pooled, len(whole.samples), centre).shares
    merits = np.zeros_like(whole.centre_merits)
    merits[expressed] = gene_choice.open_merits(shares[model.components.is_open].sum(axis=0))
    return merits


def _signs(whole: _Problem, problem: _Problem, state: _State) -> presence.Signs:
    shares = softmax(state.log_amounts, axis=1) @ problem.model.components.is_open
    without = starting_centre(problem.model, problem.pooled, len(shares), problem.centre_merits, open_share=1e-6)
    return presence.signs_of(whole.model, whole.samples, whole.pooled, state.centre, shares, without.mismatch)


def _after_trial(problem: _Problem, state: _State, signs: presence.Signs, has_open: bool) -> tuple[_Problem, _State]:
    """Let plentiful open content learn its whole profile, and leave out what is not there.

    A profile that is wholly free would follow any programme that varies between samples, such as stress. A plentiful
    tumour is measured by what it displaces, since its own markers are mostly one programme of some of the patients.
    """
    is_open, is_tumour = problem.model.components.is_open, problem.model.components.is_tumour
    if has_open:
        plenty = signs.plenty(is_tumour=is_tumour)
        merits = problem.open_merits * (1 - plenty * is_tumour)
        return replace(problem, prior=problem.prior.with_open(plenty), open_merits=merits, plenty=plenty), state
    state = replace(state, centre=state.centre.without(is_open), relative=np.where(is_open, 1, state.relative))
    problem = replace(problem, prior=problem.prior.without_open(), open_merits=0 * problem.open_merits)
    return problem, replace(state, evidence=None)


def _learnt(state: _State, weights: Floats, doubt: Floats) -> Learnt:
    centre = state.centre
    per_unit = state.mixture.profiles / np.exp(centre.log_amounts, dtype=np.float32)[:, None]
    is_open = state.mixture.is_open
    bias = priors.MARKER_BIAS_SHARE * centre.mismatch * np.eye(len(is_open))
    bias += priors.OPEN_BIAS_VARIANCE * (1 - agreement(centre.mismatch)) * np.outer(is_open, is_open)
    bias += np.diag(priors.SELECTION_BIAS * doubt**2)
    scatter = max(priors.CENTRE_SCATTER_SHARE, agreement(centre.mismatch))
    return Learnt(
        mixture=replace(state.mixture, profiles=per_unit),
        weights=weights,
        prior=AmountPrior.of(state.log_amounts, centre.shares),
        centre_covariance=np.linalg.inv(state.information)[:-1, :-1] * scatter + bias,
    )


def _doubt_of_markers(model: Model, weights: Floats) -> Floats:
    """Return the reference's mean variance in the genes that speak for each component."""
    say = weights * (model.profiles / model.profiles.sum(axis=0)) ** 2
    return np.sum(say * model.cohort_variance, axis=1) / say.sum(axis=1)
