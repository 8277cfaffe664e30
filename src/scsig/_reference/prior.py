"""A fitted reference as the prior of a deconvolution."""

import numpy as np

from .._arrays import Bools
from .._deconvolution.inputs import Prior
from .reference import Reference


def prior_of(reference: Reference) -> Prior:
    """Return what the reference predicts for a new study."""
    log_mean = (
        reference.mean
        + reference.study_offset
        + (reference.sample_variance / 2 if reference.origin == "moments" else 0)
    )
    # Against the largest set of linked types, any other carries the effect of its own studies.
    is_unlinked = reference.linked_set != np.bincount(reference.linked_set).argmax()
    study_variance = is_unlinked * reference.study_sd**2 if reference.origin != "moments" else 0
    return Prior(log_mean, reference.own_variance + study_variance, reference.sample_variance)


def is_apart(reference: Reference) -> Bools:
    """Mark the types that were measured beside few of the others, and so on a platform of their own."""
    return reference.companions < (len(reference.cell_types) - 1) / 2
