"""Use a *signature*: a reference of marker genes only.

Markers tell the types from each other. It takes the genes that all cells share to tell how much of a sample the types
make up. A signature of immune or stromal cells gets those genes from the standards.
"""

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import priors
from .inputs import Prior
from .model import median_of_measured
from .standards import FAINT, Likeness

_ABUNDANT = np.log(5 * FAINT)
_MOST_LISTED = 0.2  # Of the standards' abundant shared genes, in a signature.
# So many of a signature's genes must be markers of the standards for it to be put on their scale.
_LEAST_MARKERS, _LEAST_MARKER_SHARE = 10, 0.25
_LEAST_SHARED = 0.03  # Of a reference's higher half of genes, unless it is a signature.
_GENES_TO_JUDGE = 2000


def has_only_markers(log_mean: Floats) -> bool:
    """Tell whether, in nearly all abundant genes of a genes × types table, some type has twice the median."""
    log_mean = log_mean[:: 1 + len(log_mean) // _GENES_TO_JUDGE]
    highest = np.fmax.reduce(log_mean, axis=1)
    is_shared = highest - median_of_measured(log_mean) < np.log(2)
    return bool(is_shared[highest >= np.nanmedian(highest)].mean() < _LEAST_SHARED)


def can_be_completed(likeness: Likeness) -> bool:
    """Tell whether a reference lacks the standards' shared genes, and is rich in their markers."""
    standards, is_listed = likeness.standards, likeness.rows >= 0
    needed = max(_LEAST_MARKERS, _LEAST_MARKER_SHARE * is_listed.sum())
    listed_share = is_listed[standards.is_shared & (standards.typical > _ABUNDANT)].mean()
    return bool(listed_share < _MOST_LISTED and len(_markers(likeness)) >= needed)


def with_shared_genes(prior: Prior, likeness: Likeness, is_wanted: Bools) -> tuple[Prior, Ints]:
    """Put a signature on the standards' scale, and append those of their shared genes that are wanted.

    Also returns those genes' positions among the standards'. All types get the same value of such a gene, so that it
    says nothing of them among themselves.
    """
    standards, markers = likeness.standards, _markers(likeness)
    ratios = standards.highest[markers] - np.fmax.reduce(prior.log_mean[likeness.rows[markers]], axis=1)
    genes = np.flatnonzero(standards.is_shared & is_wanted & (likeness.rows < 0))
    shared = standards.prior.of_genes(genes)
    doubt = shared.cohort_variance.mean(axis=1) + shared.log_mean.var(axis=1) + priors.BORROWED_VARIANCE
    own = prior.log_mean + np.nanmedian(ratios), prior.cohort_variance, prior.sample_variance
    added = standards.typical[genes], doubt, shared.sample_variance.mean(axis=1)
    parts = (np.vstack([part, np.tile(more[:, None], part.shape[1])]) for part, more in zip(own, added, strict=True))
    return Prior(*parts), genes


def _markers(likeness: Likeness) -> Ints:
    """Return the standards' abundant markers that the reference has."""
    standards = likeness.standards
    return np.flatnonzero((likeness.rows >= 0) & (standards.highest > _ABUNDANT) & ~standards.is_shared)
