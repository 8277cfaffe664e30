"""Which cell types a cohort can say anything about."""

import numpy as np

from ..._arrays import Bools, Floats
from . import priors


def too_rare(fractions: Floats, exposure: Floats) -> Bools:
    """Mark the columns of samples × types ``fractions`` that are rare on both sides of the contrast."""
    return means_of_sides(fractions, exposure).max(axis=0) < priors.LEAST_SHARE


def lacking_on_one_side(fractions: Floats, exposure: Floats) -> Bools:
    """Mark the types whose expression has nothing to be compared with, such as a tumour's beside normal tissue.

    A fit gives even an absent type a few percent, so one that is far scarcer on one side must have more than that.
    """
    lower, higher = np.sort(means_of_sides(fractions, exposure), axis=0)
    return lower < np.clip(higher / priors.LOPSIDED, priors.LEAST_SHARE, priors.SPURIOUS_SHARE)


def indistinct(covariance: Floats, among: Bools) -> Bools:
    """Mark the pairs of types whose errors nearly mirror each other: the bulk gives their sum and not their split.

    ``covariance`` is samples × types × types. With two types, errors mirror each other because they sum to one.
    """
    return _tied(-covariance.mean(axis=0), among) & (among.sum() > 2)


def proportional(fractions: Floats, among: Bools) -> Bools:
    """Mark the pairs of types that rise and fall together, so that no gene can be traced to one of the two."""
    return _tied(np.cov(fractions.T), among)


def splits_a_pair(members: Floats, pairs: Bools) -> Bools:
    """Mark the rows of totals × types ``members`` that hold one type of a marked pair and not the other."""
    return np.sum(members @ pairs * (1 - members), axis=1) > 0


def means_of_sides(fractions: Floats, exposure: Floats) -> Floats:
    """Average samples × types in the tested group, and in the baseline. Other groups have no exposure."""
    return np.array([fractions[side].mean(axis=0) for side in (exposure > 0, exposure < 0)])


def _tied(covariance: Floats, among: Bools) -> Bools:
    sd = np.sqrt(np.abs(np.diag(covariance)))
    tied = covariance > priors.GREATEST_CORRELATION * np.outer(sd, sd)
    np.fill_diagonal(tied, False)
    return tied & np.outer(among, among)
