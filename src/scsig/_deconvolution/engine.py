"""Learn a cohort from its typical samples, and then fit each sample under what was learnt."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from .._arrays import Bools, Floats, Ints
from . import gene_choice, presence, priors
from .blood_genes import BloodGenes
from .centre import Centre
from .contrasts import sharpen
from .detection import FOREIGN_SHARE, Detector
from .fit import fit_cohort
from .inputs import Cohort, Prior, Samples
from .known import factor_on_odds
from .model import Components, Model, build_model
from .open_rna import open_rna_per_unit
from .posterior import Amounts, Held, Learnt, fit_amounts
from .representatives import representatives

# Sharpening a gene costs the cube of the number of types, so beyond 36 types fewer genes are candidates for markers.
_MOST_CANDIDATES, _LEAST_CANDIDATES, _SHARPENING_WORK = 20_000, 4000, 10**9
_NEGLIGIBLE_SHARE, _ABSENT_SHARE = 0.005, 1e-4


@dataclass(frozen=True)
class Problem:
    """A cohort and its reference."""

    cohort: Cohort
    columns: Ints  # of the bulk: the genes that fractions may rest on
    prior: Prior  # of those genes, without gaps
    blood: BloodGenes
    in_any_cell: Floats  # those genes: see `Backdrop`
    components: Components
    detector: Detector | None  # None if the reference is not to be checked.
    rna_per_unit: Floats  # components: more where a profile lacks part of the RNA, and so overstates its markers

    @cached_property
    def prepared(self) -> tuple[Model, Floats]:
        """The model and each gene's merit as a marker. Neither depends on the samples."""
        prior, candidates = _sharpened(self.prior, self.components)
        merits = np.zeros(len(self.columns))
        merits[candidates] = gene_choice.marker_merits(prior.of_genes(candidates), self.components)
        return replace(build_model(prior, self.components, self.blood.excess), in_any_cell=self.in_any_cell), merits


@dataclass(frozen=True)
class Lesson:
    """What was learnt of a cohort, and from which of its genes and samples."""

    learnt: Learnt
    columns: Ints  # of the bulk: the genes of `learnt`
    centre: Centre
    rna_per_unit: Floats  # components: the RNA in one unit of amount
    teachers: Ints  # the samples that it was learnt from
    odd: Bools  # samples: far from the rest, and so without a say
    converged: bool
    signs: presence.Signs = presence.NO_SIGNS  # Of open content.

    def lacks(self, components: Bools) -> bool:
        """Tell whether the cohort was found to hold none of some ``components``."""
        return bool(self.centre.shares @ components < _ABSENT_SHARE)


class UndescribedError(Exception):
    """None of the reference's types can be detected in the cohort."""


def learn(problem: Problem, known_open: Floats, *, has_open: bool = False) -> Lesson:
    """Learn the cohort from its typical samples. Unless it surely ``has_open`` content, the signs of it decide."""
    cohort, columns, detector = problem.cohort, problem.columns, problem.detector
    model, merits = problem.prepared
    telling = cohort.take(columns[gene_choice.heaviest(merits + gene_choice.background_merits(model.abundance))[::2]])
    eligible = ~cohort.failed
    for _ in range(2):
        lesson = _learn_from(problem, *representatives(telling, eligible), known_open, has_open=has_open)
        if detector is None or detector.describes(cohort, lesson.teachers, lesson.centre.shares):
            return lesson
        # Lymphocytes among otherwise foreign cells, as in a tumour, show open content where its own signs are too weak.
        if detector.sees_lymphocytes(cohort, lesson.teachers):
            lesson = _learn_from(problem, lesson.teachers, lesson.odd, known_open, has_open=True)
            if detector.describes(cohort, lesson.teachers, lesson.centre.shares):
                return lesson
        # Where most samples are of another tissue, the few that the reference describes were taken for the odd ones.
        eligible = lesson.odd & ~cohort.failed
        if eligible.sum() < 2:
            break
    raise UndescribedError


def _learn_from(problem: Problem, teachers: Ints, odd: Bools, known_open: Floats, *, has_open: bool = False) -> Lesson:
    cohort, columns, components = problem.cohort, problem.columns, problem.components
    model, merits = problem.prepared
    samples = cohort.take(columns, teachers)
    usable = np.flatnonzero(_is_usable(samples))
    if len(usable) < len(components):
        raise ValueError(f"Only {len(usable)} usable genes are expressed: too few for so many cell types.")
    model, samples = model.of_genes(usable), samples.of_genes(usable)
    # A type that was borrowed for the whole cohort may be all that the user knows to be unexplained.
    has_borrowed = (~components.is_type & ~components.is_open & ~components.is_held).any()
    has_open |= bool((known_open > 0).any() and not has_borrowed)
    fit = fit_cohort(model, samples, merits[usable], problem.blood.share, has_open)
    columns, open_rna = columns[usable[fit.genes]], 1.0
    if fit.centre.shares @ components.is_added > _NEGLIGIBLE_SHARE:
        open_rna = open_rna_per_unit(fit, model, samples.pooled(), cohort.totals(teachers))
    rna_per_unit = np.where(components.is_added, open_rna, problem.rna_per_unit * fit.overstatement)
    if len(known := np.flatnonzero(np.isfinite(known_open))):
        rna = fit_amounts(cohort.take(columns, known), fit.learnt).values * rna_per_unit
        factor = factor_on_odds(rna @ components.is_added / rna.sum(axis=1), known_open[known])
        rna_per_unit[components.is_added] *= factor
    return Lesson(fit.learnt, columns, fit.centre, rna_per_unit, teachers, odd, fit.converged, fit.signs)


def fit_samples(problem: Problem, lesson: Lesson, known_open: Floats) -> Amounts:
    """Fit each sample by itself. ``known_open`` holds the share of RNA that is known to be unexplained, or NaN."""
    cohort, samples, components = problem.cohort, problem.cohort.take(lesson.columns), problem.components
    is_open, is_free = components.is_open, np.isnan(known_open)

    def fit(shares: Floats) -> Amounts:
        log_odds = logit(shares.clip(1e-3, 1 - 1e-3)) - np.log(lesson.rna_per_unit[-1])
        held = Held(log_odds, np.where(is_free[:, None], is_open, components.is_added))
        return fit_amounts(samples, lesson.learnt, None if np.isnan(shares).all() else held)

    amounts, own_open = fit(known_open), known_open.copy()
    share = _open_share(amounts, lesson)
    # Where the cohort has no open content, a sample's own may be mere misfit, unless it is large and fits well.
    is_doubtful = (share > _NEGLIGIBLE_SHARE) & is_free & lesson.lacks(is_open)
    own_open[is_doubtful & (amounts.is_stranger | (share < priors.OWN_OPEN))] = 0
    # Where it has little, a sample may hold much of another kind, as a tumour among normal tissues does.
    if not lesson.lacks(is_open) and lesson.centre.shares @ is_open < priors.LITTLE_OPEN:
        displaced = _open_share(fit_amounts(samples, lesson.learnt.without_open_markers()), lesson)
        own_open = np.where(is_free & (displaced > share + priors.OWN_OPEN), displaced, own_open)
    # One that fits far worse than the others is judged by itself. It may be of another tissue.
    for row in np.flatnonzero(amounts.is_stranger & ~cohort.failed)[:, None]:
        if problem.detector is not None and not problem.detector.describes(cohort, row, amounts.values[row[0]]):
            own_open[row] = FOREIGN_SHARE
        elif is_doubtful[row]:
            alone = _learn_from(problem, row, lesson.odd, np.full(len(cohort), np.nan))
            own_open[row] = alone.centre.shares @ is_open
    return amounts if np.array_equal(own_open, known_open, equal_nan=True) else fit(own_open)


def _open_share(amounts: Amounts, lesson: Lesson) -> Floats:
    rna = amounts.values * lesson.rna_per_unit
    return rna @ lesson.learnt.mixture.is_open / rna.sum(axis=1)


def _sharpened(prior: Prior, components: Components) -> tuple[Prior, Ints]:
    """Sharpen the main platform's types in the genes abundant enough to be markers, and return those genes too."""
    own = ~components.is_apart[: prior.log_mean.shape[1]]
    n_candidates = np.clip(_SHARPENING_WORK // own.sum() ** 3, _LEAST_CANDIDATES, _MOST_CANDIDATES)
    candidates = np.sort(np.argsort(-prior.log_mean.max(axis=1), kind="stable")[:n_candidates])
    sharp = sharpen(prior.of_types(own).of_genes(candidates))
    log_mean, cohort_variance = prior.log_mean.copy(), prior.cohort_variance.copy()
    log_mean[np.ix_(candidates, own)], cohort_variance[np.ix_(candidates, own)] = sharp.log_mean, sharp.cohort_variance
    return replace(prior, log_mean=log_mean, cohort_variance=cohort_variance), candidates


def _is_usable(samples: Samples) -> Bools:
    """Mark the genes that most samples measured. One that none expresses may be missing from the platform."""
    return (np.isfinite(samples.expression).mean(axis=0) > 0.5) & (samples.expression > 0).any(axis=0)
