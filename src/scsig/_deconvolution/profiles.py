"""Divide each gene's bulk expression between the components, given their amounts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import priors
from .centre import Centre, fit_pooled
from .engine import Lesson
from .fit import cohort_mixture, plain_mixture
from .inputs import Samples
from .likelihood import Mixture, Residuals, open_evidence, refit_genes, residuals
from .model import Components, Model, agreement, irregularity, shared_variance

_ROUNDS = 3
_MOST_STEPS, _TOLERANCE = 30, 1e-6  # The latter is a squared error, in prior SDs.
_LARGEST_MOVE = 4.0  # On the log scale.
_LEAST_IN_TUMOUR = 0.04  # Of the bulk's expression of a gene, per unit of RNA. Chosen on mixtures of tumours' states.
_READS_IN_TUMOUR = 2.0  # What a pure tumour is expected to add to any gene. Chosen on the same mixtures.
_PATIENT_WIDENING = 2.0  # Of a tumour's variance between patients, against that in the fractions. Chosen likewise.
_USUAL_CONTRAST = 0.8  # The log SD of a gene between types, markers aside. Chosen on sorted cells and mixtures.
_ORDINARY_SWING = 0.7  # Of a type's log amount between samples, so twofold. Chosen on sorted cells and mixtures.


class CohortProfiles:
    """What the cohort teaches about each gene, learnt as genes are purified or taken from an earlier cohort.

    A row of ``table`` holds a gene's expression in one unit of each component, and last its log offset.
    """

    def __init__(self, lesson: Lesson, n_genes: int, earlier: Floats | None) -> None:
        self._lesson, self._learns = lesson, earlier is None
        self.table = (
            np.full((n_genes, len(lesson.rna_per_unit) + 1), np.nan, np.float32) if earlier is None else earlier
        )

    def divide(self, model: Model, samples: Samples, amounts: Floats, columns: Ints) -> Floats:
        """Return components × samples × genes: what each component most probably adds to each sample."""
        centre, teachers = self._lesson.centre, self._lesson.teachers
        if self._learns:
            mean = amounts[teachers].mean(axis=0)
            relative, centre = (amounts[teachers] / mean).astype(np.float32), replace(centre, log_amounts=np.log(mean))
            learnt = _cohort_profiles(model, samples.of_samples(teachers), relative, centre)
            self.table[columns] = np.column_stack([learnt.profiles.T / mean, learnt.offset])
        # Without an offset, a gene's residuals count as unmeasured, and it is divided as the reference expects.
        profiles, offset = self.table[columns, :-1].T, self.table[columns, -1]
        profiles = np.where(np.isnan(offset), model.profiles, profiles)
        mixture = replace(
            plain_mixture(model), profiles=profiles, offset=offset, shared_variance=shared_variance(centre.mismatch)
        )
        amounts, usual = amounts.astype(np.float32), np.exp(self._lesson.learnt.prior.centre, dtype=np.float32)
        expected = amounts.T[:, :, None] * profiles[:, None, :]
        known = ~model.components.is_open
        expected[known] = _with_state(
            expected[known], profiles[known], amounts[:, known], usual[known], centre.mismatch
        )
        return _sample_parts(expected, samples, mixture, amounts, model.components)


def _cohort_profiles(model: Model, samples: Samples, relative: Floats, centre: Centre) -> Mixture:
    """Learn who makes each gene in this cohort, from its mean and from how it follows the amounts across samples."""
    is_open, pooled = model.components.is_open, samples.pooled()
    pooled = replace(pooled, expression=np.nan_to_num(pooled.expression))
    variance = (model.cohort_variance + priors.TYPE_SHARE_OF_MISMATCH * centre.mismatch) * ~is_open[:, None]
    # Donors' states go with their composition, so across studies a gene's slope against the amounts misleads.
    trust = 1 / (1 + priors.SAMPLES_PER_SLOPE * (1 - agreement(centre.mismatch)))
    model = _drawn_together(model, variance, np.exp(centre.log_amounts))
    mixture, evidence, learnt = plain_mixture(model), None, np.zeros_like(variance)
    for done in range(_ROUNDS + 1):
        mean_fit = fit_pooled(model, pooled, len(samples), centre, evidence)
        within = mean_fit.shares / mean_fit.shares[~is_open].sum(axis=0).clip(1e-20)
        shares = _tilted(mean_fit.shares, variance * within * mean_fit.pull + learnt, is_open)
        if model.components.is_tumour:
            shares = _with_least_tumour(shares, np.exp(centre.log_amounts), is_open)
        mixture = cohort_mixture(mixture, shares, pooled, centre)
        fit, mixture = refit_genes(residuals(samples, mixture, relative), mixture)
        if done < _ROUNDS:
            fit = residuals(samples, mixture, relative)
            evidence = open_evidence(fit, shares, relative, is_open, 1.0)
            learnt = _known_shifts(fit, mixture, relative, variance * trust, learnt)
    return mixture


def _drawn_together(model: Model, variance: Floats, amounts: Floats) -> Model:
    """Shrink the reference's differences between known types by the part that is likely error, of this ``variance``.

    True differences are taken to follow Student's t: most are small, and a marker's large one is barely shrunk. Each
    gene keeps its expected sum at these ``amounts``.
    """
    known, freedom = ~model.components.is_open, priors.TAIL_FREEDOM
    logs, spread = np.log(model.profiles[known]), variance[known] + _USUAL_CONTRAST**2
    contrast = logs - np.average(logs, axis=0, weights=np.sqrt(amounts[known, None]) / spread)
    drawn = np.exp(logs - variance[known] * (freedom + 1) * contrast / (freedom * spread + contrast**2))
    profiles = model.profiles.copy()
    profiles[known] = drawn * (amounts[known] @ profiles[known]) / (amounts[known] @ drawn)
    return replace(model, profiles=profiles)


def _tilted(shares: Floats, shifts: Floats, is_open: Bools) -> Floats:
    """Move the known types' shares against each other by log ``shifts``, and keep their sum."""
    moved = shares * np.exp(shifts.clip(-_LARGEST_MOVE, _LARGEST_MOVE))
    moved *= shares[~is_open].sum(axis=0) / moved[~is_open].sum(axis=0).clip(1e-20)
    return np.where(is_open[:, None], shares, moved)


def _with_least_tumour(shares: Floats, amounts: Floats, is_open: Bools) -> Floats:
    """Give the tumour a little of every gene. Where normal cells could make it all, the bulk cannot show a zero."""
    least = (_LEAST_IN_TUMOUR * is_open * amounts / amounts.sum()).astype(shares.dtype)[:, None]
    return shares * (1 - least.sum()) + least


def _known_shifts(fit: Residuals, mixture: Mixture, relative: Floats, variance: Floats, so_far: Floats) -> Floats:
    """Take one step in the log shifts of the known types' profiles, whose prior has this ``variance``."""
    profiles, weighted, sd = mixture.profiles, fit.precision * fit.signal / fit.expected, np.sqrt(variance)
    curvature = weighted * fit.signal / fit.expected

    def pull_of(shifts: Floats | float) -> Floats:
        return profiles * (relative.T @ (curvature * (relative @ (profiles * shifts))))

    # A shift of all types together is the gene's offset, and is no evidence.
    along = pull_of(1.0)
    share = along / (along.sum(axis=0) + 1e-12)

    def informed(shifts: Floats) -> Floats:
        return pull_of(shifts - np.sum(share * shifts, axis=0))

    target = profiles * (relative.T @ (weighted * fit.value)) + informed(so_far)
    shifts = sd * _conjugate_gradients(lambda scaled: scaled + sd * informed(sd * scaled), sd * target)
    return (so_far + (shifts - so_far).clip(-1, 1)).astype(np.float32)


def _conjugate_gradients(times: Callable[[Floats], Floats], target: Floats) -> Floats:
    """Solve ``times(x) = target`` in each column. Unlike a direct solve, this costs only linear time in the types."""
    solution, rest, direction = np.zeros_like(target), target, target
    size = np.sum(rest**2, axis=0)
    for _ in range(_MOST_STEPS):
        product = times(direction)
        length = size / (np.sum(direction * product, axis=0) + 1e-30)
        solution, rest = solution + length * direction, rest - length * product
        size, last_size = np.sum(rest**2, axis=0), size
        if size.max() < _TOLERANCE:
            break
        direction = rest + size / (last_size + 1e-30) * direction
    return solution


def _sample_parts(
    expected: Floats, samples: Samples, mixture: Mixture, relative: Floats, components: Components
) -> Floats:
    """Update what is ``expected`` of each component in each sample by what the sample shows."""
    fit = residuals(samples, mixture, relative)
    # However faint a gene is in the cohort, one patient's tumour may make it.
    is_tumour = components.is_open & components.is_tumour
    purity = relative[:, is_tumour] / relative.sum(axis=1, keepdims=True)
    expected[is_tumour] += (_READS_IN_TUMOUR * samples.one_read * purity).T[:, :, None]
    # A donor's types vary together as much as each does by itself.
    own = mixture.sample_variance[~mixture.is_open].mean(axis=0)
    of_donor = mixture.shared_variance + irregularity(mixture.shared_variance) * own
    variance = np.where(is_tumour[:, None], _PATIENT_WIDENING * mixture.sample_variance, mixture.sample_variance)
    parts = given_departure(expected, variance, of_donor, fit.value, samples.one_read)
    return parts * np.exp(np.nan_to_num(mixture.offset))


def given_departure(parts: Floats, own: Floats, shared: Floats | float, departure: Floats, one_read: Floats) -> Floats:
    """Move components × samples × genes ``parts`` by each one's share of the bulk's log ``departure`` from their sum.

    A component takes more the more it makes of the gene, and the larger its ``own`` variance (components × genes).
    What is left, for the ``shared`` variance and for counting noise, is the same factor in all components.
    """
    total = parts.sum(axis=0)
    gain = parts / total * own[:, None, :]
    variance = (np.sum(parts * gain, axis=0) + one_read) / total + shared
    moves = gain * (departure.clip(-_LARGEST_MOVE, _LARGEST_MOVE) / (variance + 1e-6))
    return parts * np.exp(moves.clip(-_LARGEST_MOVE, _LARGEST_MOVE))


def _with_state(parts: Floats, profiles: Floats, amounts: Floats, usual: Floats, mismatch: float) -> Floats:
    """Return the known types' prior mean in each sample: their ``parts``, with the effect of the donor's state.

    Amounts far from the ``usual`` ones are a sign of such a state: in sepsis T cells vanish, and the cells that remain
    make less of the T cells' genes too. So the types that make little of a gene follow the part of the swing that is
    beyond the ordinary, by no more than the cohort's ``mismatch`` allows. The sum stays as it was fitted.
    """
    swing = np.log(amounts / usual)
    swing -= np.median(swing, axis=1, keepdims=True)
    ordinary = amounts * np.exp(_ORDINARY_SWING * np.tanh(swing / _ORDINARY_SWING) - swing)
    excess = np.log(amounts @ profiles / (ordinary @ profiles)).clip(-(mismatch**0.5), mismatch**0.5)
    of_others = 1 - usual[:, None] * profiles / (usual @ profiles)
    moved = parts * np.exp(excess * of_others[:, None])
    return moved * (parts.sum(axis=0) / moved.sum(axis=0))
