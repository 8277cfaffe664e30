"""Find the true markers of a type that comes from a study of its own.

The other types' study left out the genes that none of its cells express, and those are this type's best markers. And
where that study's platform missed a gene that its cells do make, the gene passes for a marker. Either way the type
would be judged by the difference between platforms. The standards that the other types resemble mend both.
"""

from collections.abc import Iterable

import numpy as np

from .._arrays import Bools, Ints
from . import priors
from .inputs import Prior
from .standards import FAINT, Likeness, nearest_standards

_FILLED_MARKERS = 100  # For each type.


def with_markers_of_apart(prior: Prior, likenesses: Iterable[Likeness], is_apart: Bools) -> tuple[Prior, Ints]:
    """Mend the other types' values in the markers of each type that ``is_apart``, and return the genes with gaps."""
    if not is_apart.any():
        return prior, np.array([], dtype=int)
    standard = np.full_like(prior.log_mean, np.nan)
    for index, (likeness, column) in nearest_standards(likenesses).items():
        if not is_apart[index]:
            standard[likeness.rows[likeness.shared], index] = likeness.log_profiles(likeness.shared)[:, column]
    either, least = np.fmax(prior.log_mean, standard), np.log(priors.MISSING_MARKER_CONTRAST)
    apart, gaps = prior.log_mean[:, is_apart], np.isnan(prior.log_mean) & ~is_apart
    seems_marker = np.fmax.reduce(apart, axis=1) > np.fmax.reduce(prior.log_mean[:, ~is_apart], axis=1) + least
    log_mean = np.where(seems_marker[:, None] & ~gaps, either, prior.log_mean)

    highest = np.fmax.reduce(either[:, ~is_apart], axis=1)
    can_be_filled = gaps.any(axis=1) & (np.isfinite(either[:, ~is_apart]).mean(axis=1) > 0.5)
    contrasts = np.nan_to_num(can_be_filled * (apart.T - np.fmax(highest, np.log(FAINT))))
    is_best = (contrasts >= np.sort(contrasts, axis=1)[:, -_FILLED_MARKERS:][:, :1].clip(least)).any(axis=0)
    # All gaps of a gene get one value, so that it says nothing of those types among themselves.
    fills = highest[:, None], priors.BORROWED_VARIANCE, priors.SHARED_VARIANCE
    parts = zip(fills, (log_mean, prior.cohort_variance, prior.sample_variance), strict=True)
    return Prior(*(np.where(gaps & is_best[:, None], *pair) for pair in parts)), np.flatnonzero(is_best)
