"""Give a type from a study of its own its best markers back.

A study leaves out the genes that none of its cells express, and those are the best markers of any other type. Without
them, that type is judged by genes that mostly show the difference between the platforms. The standards that the study's
types resemble say how little they make of such a gene.
"""

from collections.abc import Iterable

import numpy as np

from .._arrays import Bools, Ints
from . import priors
from .inputs import Prior
from .standards import FAINT, Standards, nearest_standards

_FILLED_MARKERS = 100  # For each type.


def with_markers_of_apart(prior: Prior, standards: Iterable[Standards], is_apart: Bools) -> tuple[Prior, Ints]:
    """Fill the other types' gaps in the best markers of each type that ``is_apart``, and return those genes."""
    gaps = np.isnan(prior.log_mean) & ~is_apart
    if not is_apart.any() or not gaps.any():
        return prior, np.array([], dtype=int)
    filled = Prior(*(part.copy() for part in vars(prior).values()))
    for index, (each, standard) in nearest_standards(standards, prior.log_mean).items():
        genes = np.flatnonzero((each.rows >= 0) & gaps[each.rows, index])
        for part, source in zip(vars(filled).values(), vars(each.prior).values(), strict=True):
            part[each.rows[genes], index] = source[genes, standard]
        filled.log_mean[each.rows[genes], index] += each.log_scale(prior.log_mean)
    main = np.fmax.reduce(filled.log_mean[:, ~is_apart], axis=1, initial=np.log(FAINT))
    is_usable = gaps.any(axis=1) & (np.isfinite(filled.log_mean).mean(axis=1) > 0.5)
    contrasts = np.nan_to_num(is_usable * (filled.log_mean[:, is_apart].T - main))
    least = np.sort(contrasts, axis=1)[:, -_FILLED_MARKERS:][:, :1].clip(np.log(priors.MISSING_MARKER_CONTRAST))
    is_marker = (contrasts >= least).any(axis=0)
    parts = (
        np.where(is_marker[:, None], *pair) for pair in zip(vars(filled).values(), vars(prior).values(), strict=True)
    )
    return Prior(*parts), np.flatnonzero(is_marker)
