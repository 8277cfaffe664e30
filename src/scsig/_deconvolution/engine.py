"""Learn a cohort from its typical samples, and then fit each sample under what was learnt."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import gene_choice
from .centre import Centre, fit_pooled
from .contrasts import sharpen
from .detection import FOREIGN_SHARE, is_described
from .fit import fit_cohort
from .inputs import Cohort, Prior, Samples
from .model import Components, Model, build_model
from .posterior import Amounts, Learnt, fit_amounts
from .representatives import representatives

_MARKER_CANDIDATES = 20_000
_LARGEST_CONTENT_RATIO = 3.0
_NEGLIGIBLE_SHARE = 0.005


@dataclass(frozen=True)
class Problem:
    """A cohort and its reference."""

    cohort: Cohort
    columns: Ints  # of the bulk: the genes that fractions may rest on
    prior: Prior  # of those genes, without gaps
    components: Components
    has_markers: Bools | None  # From `detection.lists_markers`. None if the reference is not to be checked.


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
    cohort, columns, components, has_markers = problem.cohort, problem.columns, problem.components, problem.has_markers
    prior, candidates = _sharpened(problem.prior)
    model, merits = build_model(prior, components), np.zeros(len(columns))
    merits[candidates] = gene_choice.marker_merits(prior.of_genes(candidates))
    telling = cohort.take(columns[gene_choice.heaviest(merits + gene_choice.background_merits(model.abundance))[::2]])
    teachers, odd = representatives(telling, ~cohort.failed)
    samples = cohort.take(columns, teachers)
    if has_markers is not None and not is_described(samples, prior, has_markers):
        # Where most samples are of another tissue, the few that the reference describes were taken for the odd ones.
        if np.sum(odd & ~cohort.failed) < 2:
            raise UndescribedError
        teachers, odd = representatives(telling, odd & ~cohort.failed)
        if not is_described(samples := cohort.take(columns, teachers), prior, has_markers):
            raise UndescribedError

    usable = np.flatnonzero(_is_usable(samples))
    if len(usable) < len(components):
        raise ValueError(f"Only {len(usable)} usable genes are expressed: too few for so many cell types.")
    model, samples = model.of_genes(usable), samples.of_genes(usable)
    fit = fit_cohort(model, samples, merits[usable], known_open[teachers])
    rna_per_unit = np.ones(len(components))
    if np.isnan(known_open).all() and fit.centre.shares @ components.is_open > _NEGLIGIBLE_SHARE:
        rna_per_unit[components.is_open] = _open_rna_per_unit(model, samples, fit.centre, cohort.mean_total(teachers))
    return Lesson(fit.learnt, columns[usable[fit.genes]], fit.centre, rna_per_unit, teachers, odd, fit.converged)


def fit_samples(problem: Problem, lesson: Lesson, known_open: Floats) -> Amounts:
    """Fit each sample by itself. One that fits badly and shows none of the reference's types is of another tissue."""
    cohort, samples = problem.cohort, problem.cohort.take(lesson.columns)
    amounts = fit_amounts(samples, lesson.learnt, known_open)
    if problem.has_markers is None or not len(strangers := np.flatnonzero(amounts.is_stranger & ~cohort.failed)):
        return amounts
    prior, foreign = _sharpened(problem.prior)[0], np.zeros(len(cohort), dtype=bool)
    for row in strangers:
        foreign[row] = not is_described(cohort.take(problem.columns, slice(row, row + 1)), prior, problem.has_markers)
    return (
        fit_amounts(samples, lesson.learnt, np.where(foreign, FOREIGN_SHARE, known_open)) if foreign.any() else amounts
    )


def _sharpened(prior: Prior) -> tuple[Prior, Ints]:
    """Sharpen the genes that are abundant enough in some type to be markers, and return their positions too."""
    candidates = np.sort(np.argsort(-prior.log_mean.max(axis=1), kind="stable")[:_MARKER_CANDIDATES])
    sharp = sharpen(prior.of_genes(candidates))
    log_mean, cohort_variance = prior.log_mean.copy(), prior.cohort_variance.copy()
    log_mean[candidates], cohort_variance[candidates] = sharp.log_mean, sharp.cohort_variance
    return replace(prior, log_mean=log_mean, cohort_variance=cohort_variance), candidates


def _is_usable(samples: Samples) -> Bools:
    """Mark the genes that most samples measured. One that none expresses may be missing from the platform."""
    return (np.isfinite(samples.expression).mean(axis=0) > 0.5) & (samples.expression > 0).any(axis=0)


def _open_rna_per_unit(model: Model, samples: Samples, centre: Centre, total: float) -> float:
    """Return the RNA in a unit of the open components, whose profile the reference cannot sum for us.

    Their share of RNA is their share of each gene, summed. Genes that the reference lacks, which make up the rest of
    the mean sample's ``total``, are taken to be divided as the amounts are.
    """
    pooled, is_open = samples.pooled(), model.components.is_open
    by_amounts = centre.shares @ is_open
    by_gene = fit_pooled(model, pooled, len(samples), centre).shares[is_open].sum(axis=0)
    share = by_amounts + float((by_gene - by_amounts) @ pooled.expression[0]) / total
    ratio = share * (1 - by_amounts) / max(by_amounts * (1 - share), 1e-12)
    return float(np.clip(ratio, 1 / _LARGEST_CONTENT_RATIO, _LARGEST_CONTENT_RATIO))
