"""Divide each gene's bulk expression between the components, given their amounts."""

from dataclasses import replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import priors
from .centre import Centre, fit_pooled
from .engine import Lesson
from .fit import cohort_mixture, plain_mixture, shared_variance
from .inputs import Samples
from .likelihood import Mixture, Residuals, open_evidence, refit_genes, residuals, sum_of_products
from .model import Model, agreement

_ROUNDS = 2
_LARGEST_MOVE = 4.0  # On the log scale.
_LEAST_IN_TUMOUR = 0.04  # Of the bulk's expression of a gene, per unit of RNA. Chosen on mixtures of tumours' states.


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
            plain_mixture(model), profiles=profiles, offset=offset, shared_variance=shared_variance(centre)
        )
        return _sample_parts(samples, mixture, amounts.astype(np.float32))


def _cohort_profiles(model: Model, samples: Samples, relative: Floats, centre: Centre) -> Mixture:
    """Learn who makes each gene in this cohort, from its mean and from how it follows the amounts across samples."""
    is_open, pooled = model.components.is_open, samples.pooled()
    pooled = replace(pooled, expression=np.nan_to_num(pooled.expression))
    variance = (model.cohort_variance + priors.TYPE_SHARE_OF_MISMATCH * centre.mismatch) * ~is_open[:, None]
    # Donors' states go with their composition, so across studies a gene's slope against the amounts misleads.
    trust = 1 / (1 + priors.SAMPLES_PER_SLOPE * (1 - agreement(centre.mismatch)))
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
    profiles, weighted = mixture.profiles.T, fit.precision * fit.signal / fit.expected
    score = profiles * ((weighted * fit.value).T @ relative)
    information = sum_of_products((weighted * fit.signal / fit.expected).T, relative.T)
    information *= profiles[:, :, None] * profiles[:, None, :]
    # A shift of all types together is the gene's offset, and is no evidence.
    along = information.sum(axis=2)
    information -= along[:, :, None] * along[:, None, :] / (along.sum(axis=1)[:, None, None] + 1e-12)
    target = score[..., None] + information @ so_far.T[..., None]
    pull = np.linalg.solve(np.eye(len(variance)) + information * variance.T[:, None, :], target)
    return (so_far + (variance * pull[..., 0].T - so_far).clip(-1, 1)).astype(np.float32)


def _sample_parts(samples: Samples, mixture: Mixture, relative: Floats) -> Floats:
    """Put each sample's residual on the components that make most of the gene and vary most."""
    fit = residuals(samples, mixture, relative)
    expected = relative.T[:, :, None] * mixture.profiles[:, None, :]
    residual = fit.value.clip(-_LARGEST_MOVE, _LARGEST_MOVE)
    gain = expected / fit.expected * mixture.sample_variance[:, None, :]
    variance = (
        np.sum(expected * gain, axis=0) / fit.expected + mixture.shared_variance + samples.one_read / fit.expected
    )
    return expected * np.exp(
        (gain * (residual / (variance + 1e-6))).clip(-_LARGEST_MOVE, _LARGEST_MOVE) + np.nan_to_num(mixture.offset)
    )
