"""Learn a cohort from its typical samples, and then fit each sample under what was learnt."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import gene_choice
from .centre import Centre
from .contrasts import sharpen
from .detection import FOREIGN_SHARE, Detector
from .fit import fit_cohort
from .inputs import Cohort, Prior, Samples
from .model import Components, build_model
from .posterior import Amounts, Learnt, fit_amounts
from .representatives import representatives

# Sharpening a gene costs the cube of the number of types, so beyond 36 types fewer genes are candidates for markers.
_MOST_CANDIDATES, _LEAST_CANDIDATES, _SHARPENING_WORK = 20_000, 4000, 10**9
_NEGLIGIBLE_SHARE = 0.005
_LEAST_RELATIVE_RNA = 0.3  # In a unit of any component, over that in a unit of the mean sample.


@dataclass(frozen=True)
class Problem:
    """A cohort and its reference."""

    cohort: Cohort
    columns: Ints  # of the bulk: the genes that fractions may rest on
    prior: Prior  # of those genes, without gaps
    components: Components
    detector: Detector | None  # None if the reference is not to be checked.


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


class UndescribedError(Exception):
    """None of the reference's types can be detected in the cohort."""


def learn(problem: Problem, known_open: Floats) -> Lesson:
    """Learn the cohort from its typical samples."""
    cohort, columns, components = problem.cohort, problem.columns, problem.components
    prior, candidates = _sharpened(problem.prior, components)
    model, merits = build_model(prior, components), np.zeros(len(columns))
    merits[candidates] = gene_choice.marker_merits(prior.of_genes(candidates), components)
    telling = columns[gene_choice.heaviest(merits + gene_choice.background_merits(model.abundance))[::2]]
    teachers, odd = _teachers(problem, cohort.take(telling))
    samples = cohort.take(columns, teachers)
    usable = np.flatnonzero(_is_usable(samples))
    if len(usable) < len(components):
        raise ValueError(f"Only {len(usable)} usable genes are expressed: too few for so many cell types.")
    model, samples = model.of_genes(usable), samples.of_genes(usable)
    is_open, known = components.is_open, np.flatnonzero(np.isfinite(known_open))
    is_added = is_open | ~components.is_type
    fit = fit_cohort(model, samples, merits[usable], has_open=components.is_named or len(known) > 0)
    columns, open_rna = columns[usable[fit.genes]], np.ones(1)
    if len(known):
        free = fit_amounts(cohort.take(columns, known), fit.learnt, np.full(len(known), np.nan)).values
        open_rna = _odds(known_open[known].mean()) / _odds(np.mean(free @ is_open / free.sum(axis=1)))
    elif fit.centre.shares @ is_added > _NEGLIGIBLE_SHARE:
        open_rna *= _open_rna_per_unit(fit.amounts, is_added, cohort.totals(teachers))
    return Lesson(fit.learnt, columns, fit.centre, np.where(is_added, open_rna, 1), teachers, odd, fit.converged)


def fit_samples(problem: Problem, lesson: Lesson, known_open: Floats) -> tuple[Amounts, Floats]:
    """Fit each sample by itself. One that fits badly and shows none of the reference's types is of another tissue.

    ``known_open`` holds the share of RNA that the user knows to be unexplained, or NaN. It is returned with the
    share of such foreign samples filled in.
    """
    cohort, samples, detector = problem.cohort, problem.cohort.take(lesson.columns), problem.detector

    def fit(shares: Floats) -> Amounts:
        return fit_amounts(samples, lesson.learnt, np.log(_odds(shares) / lesson.rna_per_unit[-1]))

    amounts, is_foreign = fit(known_open), np.zeros(len(cohort), dtype=bool)
    if detector is not None:
        for row in np.flatnonzero(amounts.is_stranger & ~cohort.failed):
            is_foreign[row] = not detector.finds_any(cohort, np.array([row]))
    known_open = np.where(is_foreign, FOREIGN_SHARE, known_open)
    return fit(known_open) if is_foreign.any() else amounts, known_open


def _odds(share: Floats) -> Floats:
    share = np.clip(share, 1e-3, 1 - 1e-3)
    return share / (1 - share)


def _teachers(problem: Problem, samples: Samples) -> tuple[Ints, Bools]:
    """Return the samples to learn from, and mark the odd ones."""
    cohort, detector = problem.cohort, problem.detector
    teachers, odd = representatives(samples, ~cohort.failed)
    if detector is None or detector.finds_any(cohort, teachers):
        return teachers, odd
    # Where most samples are of another tissue, the few that the reference describes were taken for the odd ones.
    if np.sum(odd & ~cohort.failed) >= 2:
        teachers, odd = representatives(samples, odd & ~cohort.failed)
        if detector.finds_any(cohort, teachers):
            return teachers, odd
    raise UndescribedError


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


def _open_rna_per_unit(amounts: Floats, is_open: Bools, totals: Floats) -> float:
    """Return the RNA in a unit of the open and borrowed components, over that in a unit of the others.

    The reference cannot sum their profile. But the samples' ``totals`` over all genes lie on a line, from the others'
    RNA at an open share of 0 to theirs at 1. The more the samples scatter around that line, the flatter it is taken.
    """
    share, total = amounts @ is_open / amounts.sum(axis=1), totals / amounts.sum(axis=1)
    from_mean, excess = share - share.mean(), total / total.mean() - 1
    covariance, variance = np.mean(from_mean * excess), share.var() + 1e-3
    slope = covariance / (variance + 2 * np.mean((excess - covariance / variance * from_mean) ** 2))
    of_known, of_open = np.maximum(1 + slope * (np.array([0, 1]) - share.mean()), _LEAST_RELATIVE_RNA)
    return float(of_open / of_known)
