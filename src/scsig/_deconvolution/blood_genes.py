"""Tell blood from solid tissue, in a reference's types and in the samples.

A reference of immune cells cannot tell the genes of blood cells, such as CD45, from the ones that every cell makes. The
standards can, since they hold stromal cells too. A solid tumour lacks these genes, while a change of platform spares
them, so they show whether other cells have taken the known types' place.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints
from .inputs import Cohort
from .model import median_of_measured
from .standards import FAINT, Backdrop

_CLEAR_EXCESS = 2.0
_LEAST_CLEAR_GENES = 20
_STROMAL_MARKERS = 30


@dataclass(frozen=True)
class BloodGenes:
    """What a reference's typical type owes to being a blood cell."""

    share: float  # 1 for a reference of blood cells, and 0 for one of another tissue.
    excess: Floats  # genes: log expression beyond that of a solid tissue's cell


def blood_excess(backdrop: Backdrop) -> Floats:
    """Return how far, on the log scale, each gene is higher in immune cells than in stromal ones."""
    return np.nan_to_num(_floored(backdrop.immune) - _floored(backdrop.stromal)).clip(0)


def blood_share(log_mean: Floats, backdrop: Backdrop) -> float:
    """Place the median type of a genes × types ``log_mean`` between stromal cells, at 0, and immune ones, at 1."""
    excess = blood_excess(backdrop)
    clear = (excess > _CLEAR_EXCESS) & np.isfinite(log_mean).any(axis=1)
    if clear.sum() < _LEAST_CLEAR_GENES:
        return 0.0
    above_stromal = _floored(median_of_measured(log_mean[clear])) - _floored(backdrop.stromal[clear])
    return float(np.median(above_stromal / excess[clear]).clip(0, 1))


def stromal_share(cohort: Cohort, columns: Ints, backdrop: Backdrop) -> float:
    """Return the stromal cells' share of the cohort's RNA. ``columns`` holds each gene's column in the bulk, or -1."""
    excess = np.nan_to_num(_floored(backdrop.stromal) - _floored(backdrop.immune))
    if np.sum(excess > _CLEAR_EXCESS) < _STROMAL_MARKERS:
        return 0.0
    markers = np.argsort(-excess, kind="stable")[:_STROMAL_MARKERS]
    # A filtered table leaves out the genes that are not expressed.
    expression = np.nan_to_num(cohort.take(columns[markers]).pooled().expression[0]) * (columns[markers] >= 0)
    return float(np.median(expression / np.exp(backdrop.stromal[markers])))


def _floored(log_values: Floats) -> Floats:
    return np.log(np.exp(log_values) + FAINT / 5)
