"""Find the lineages that a cohort has and its reference lacks, among the standard types.

A small lineage hides in the mismatch between platforms, and one with relatives in the reference is taken for them, as
neutrophils are for monocytes. Only knowing its markers gives it away. So a standard type is borrowed as a further
component if no type of the reference has its markers and the samples do. Its share counts as unexplained.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import priors
from .inputs import Cohort, Prior
from .model import median_of_measured
from .presence import coherence
from .standards import FAINT, Likeness

_MOST_BORROWED = 3
_MOST_MARKERS, _LEAST_MARKERS = 20, 8


@dataclass(frozen=True)
class _Comparison:
    """Some genes of the standards, beside the same genes of the reference."""

    rows: Ints  # in the reference
    profiles: Floats  # genes × standards: linear, on the reference's scale
    is_lacking: Bools  # standards: no type of the reference is like it
    contrast: Floats  # genes × standards: over the most that the reference's own cells could make


@dataclass(frozen=True, order=True)
class MissingType:
    """A standard type that the reference lacks and the samples have."""

    clarity: float  # Its share of the samples, times how far its markers stand out.
    name: str
    is_rare: bool  # Only a few samples have it, so it has no part in what is learnt of the cohort.


def borrow_missing(
    prior: Prior, likenesses: Sequence[Likeness], cohort: Cohort, columns: Ints
) -> tuple[Prior, list[MissingType]]:
    """Append the missing types to ``prior``. ``columns`` holds each gene's column in the bulk, or -1."""
    borrowed: list[MissingType] = []
    while len(borrowed) < _MOST_BORROWED:
        candidates = (found for each in likenesses for found in _candidates(prior, each, cohort, columns))
        if not (new := [found for found in candidates if all(found.name != other.name for other in borrowed)]):
            break
        borrowed.append(max(new))
        prior, likenesses = with_standard(prior, likenesses, borrowed[-1].name)
    return prior, borrowed


def with_standard(prior: Prior, likenesses: Sequence[Likeness], name: str) -> tuple[Prior, Sequence[Likeness]]:
    """Append the standard type ``name`` to a reference's types, as the reference's platform would have measured it."""
    likeness = next(each for each in likenesses if name in each.standards.names)
    standard, index, genes = likeness.standards.prior, likeness.standards.names.index(name), likeness.shared
    seen = _compare(prior, likeness, genes)
    known = prior.log_mean[seen.rows]
    shift = np.logaddexp(median_of_measured(known), np.log(FAINT)) - np.log(median_of_measured(seen.profiles) + FAINT)
    log_mean = np.log(seen.profiles[:, index]) + shift
    # Outside its own markers it must not top the reference's types, or it would explain the reference's errors.
    is_own = seen.contrast[:, index] > priors.MISSING_MARKER_CONTRAST / 2
    log_mean = np.where(is_own, log_mean, np.minimum(log_mean, np.fmax.reduce(known, axis=1)))
    variance = standard.cohort_variance[genes, index] + priors.BORROWED_VARIANCE
    added = np.full((3, len(prior.log_mean), 1), np.nan, prior.log_mean.dtype)
    added[:, seen.rows, 0] = log_mean, variance, standard.sample_variance[genes, index]
    prior = Prior(*map(np.hstack, zip(vars(prior).values(), added, strict=True)))
    return prior, [Likeness.of(each.standards, each.rows, prior.log_mean) for each in likenesses]


def _candidates(prior: Prior, likeness: Likeness, cohort: Cohort, columns: Ints) -> Iterator[MissingType]:
    """Yield the standards that the reference lacks and the samples have."""
    standards = likeness.standards
    genes = standards.markers[likeness.rows[standards.markers] >= 0]
    seen = _compare(prior, likeness, genes[columns[likeness.rows[genes]] >= 0])
    for index in np.flatnonzero(seen.is_lacking):
        own = np.argsort(-seen.contrast[:, index], kind="stable")[:_MOST_MARKERS]
        own = own[seen.contrast[own, index] > priors.MISSING_MARKER_CONTRAST]
        if len(own) < _LEAST_MARKERS:
            continue
        rows = seen.rows[own]
        expression = cohort.take(columns[rows], np.flatnonzero(~cohort.failed)).expression
        ratios = (expression - np.exp(median_of_measured(prior.log_mean[rows]))).clip(0) / seen.profiles[own, index]
        shares = np.nan_to_num(median_of_measured(ratios))
        # A small share needs the markers to vary together. A large one needs most of them to be there.
        vary_together = coherence(np.log(ratios + priors.MISSING_SMALL_SHARE / 10)) > priors.MISSING_COHERENCE
        is_large = np.mean(ratios > priors.MISSING_LARGE_SHARE, axis=1) > 0.7
        if is_large.any() or (vary_together and shares.mean() > priors.MISSING_SMALL_SHARE):
            clarity = float(shares.mean() * np.median(seen.contrast[own, index]))
            is_rare = np.quantile(shares, 0.75, method="lower") < priors.MISSING_SMALL_SHARE
            yield MissingType(clarity, standards.names[index], bool(is_rare))


def _compare(prior: Prior, likeness: Likeness, genes: Ints) -> _Comparison:
    rows, profiles, is_lacking = likeness.rows[genes], np.exp(likeness.log_profiles(genes)), _lacking(likeness)
    # A reference of cultured cells or of nuclei can lack genes that its types do make. The standards that it resembles
    # show those, and so does the median standard.
    rivals = [
        np.exp(prior.log_mean[rows] - np.sqrt(prior.cohort_variance[rows])),
        profiles[:, ~is_lacking],
        2 * median_of_measured(profiles)[:, None],
    ]
    ceiling = np.fmax.reduce(np.hstack(rivals), axis=1, initial=FAINT / 2)
    return _Comparison(rows, profiles, is_lacking, np.nan_to_num(profiles / ceiling[:, None]))


def _lacking(likeness: Likeness) -> Bools:
    """Mark the standards that no type of the reference is, nor is a close relative of. In doubt, none."""
    resemblance, standards = likeness.resemblance, likeness.standards
    if np.isnan(resemblance).any():
        return np.zeros(len(standards.names), dtype=bool)
    nearest = resemblance.argmax(axis=1)[resemblance.max(axis=1) > priors.RECOGNISABLE]
    return np.vstack([resemblance, standards.kinship[nearest]]).max(axis=0) < priors.RELATED
