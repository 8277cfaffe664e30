"""Find the genes that a reference's types share because they are blood cells.

A reference of immune cells cannot tell those genes, such as CD45, from the ones that every cell makes. The standards
can, since they hold stromal cells too. A solid tumour lacks these genes, while a change of platform spares them, so
they show whether other cells have taken the known types' place.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats
from .model import median_of_measured
from .standards import FAINT, Backdrop

_CLEAR_EXCESS = 2.0
_LEAST_CLEAR_GENES = 20


@dataclass(frozen=True)
class BloodGenes:
    """What a reference's typical type owes to being a blood cell."""

    share: float  # 1 for a reference of blood cells, and 0 for one of another tissue.
    excess: Floats  # genes: log expression beyond that of a solid tissue's cell

    @classmethod
    def of(cls, log_mean: Floats, backdrop: Backdrop) -> "BloodGenes":
        """See where the median type of a genes × types ``log_mean`` lies between stromal and immune cells."""
        stromal = _floored(backdrop.stromal)
        excess = np.nan_to_num(_floored(backdrop.immune) - stromal).clip(0)
        clear = excess > _CLEAR_EXCESS
        if clear.sum() < _LEAST_CLEAR_GENES:
            return cls(0.0, 0 * excess)
        share = np.median((_floored(median_of_measured(log_mean[clear])) - stromal[clear]) / excess[clear]).clip(0, 1)
        return cls(float(share), share * excess)


def _floored(log_values: Floats) -> Floats:
    return np.log(np.exp(log_values) + FAINT / 5)
