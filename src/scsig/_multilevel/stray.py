"""Stray counts: what a type shows of a gene that another type expresses far more.

They come from ambient RNA or impure sorting, so they differ between studies however alike those measure the gene. If
they were taken for the study's shared effect, B cells would decide how much CD3D the T cells of their study have.
"""

import math

import numpy as np

from .._arrays import Floats
from .design import Design

_CLEAR_OF_STRAY_COUNTS = math.log(10)  # A type within this of the highest is taken to express the gene itself.
_SD_PER_LOG_RATIO = 0.5


def stray_variance(counts: Floats, exposure: Floats, design: Design) -> Floats:
    """Return the genes × units variance that stray counts add to η, from genes × sorted samples, both per burst."""
    total, depth = design.totals_by_unit(counts, exposure)
    n_studies = design.sum_by_type((depth > 0) * 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        expression = np.where(depth > 0, np.log((total + 0.5) / depth), 0)
        at_least = np.where(depth > 0, expression - 2 / np.sqrt(total + 0.5), 0)
        highest = np.fmax.reduce(design.sum_by_type(at_least) / n_studies, axis=1, keepdims=True)
        below = np.fmax(highest - design.sum_by_type(expression) / n_studies - _CLEAR_OF_STRAY_COUNTS, 0)
    return ((n_studies > 1) * (_SD_PER_LOG_RATIO * below) ** 2)[:, design.unit_type]
