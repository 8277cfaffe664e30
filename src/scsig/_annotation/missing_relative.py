"""The chance that all the cells of a label are of a close relative that the reference lacks.

Such cells fit their label too well to be called unknown. What gives them away is that they have lost a share of the
type's few highest markers, and follow another type's pattern nearly as well. A platform can do that too, and only the
query's other types show whether it does. So the fewer other types a query has, the more doubt is left.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from .._arrays import Floats, Ints
from . import constants
from .evidence import Evidence
from .markers import exclusiveness
from .relatives import Relatives, narrowness

_N_EXCLUSIVE_MARKERS = 5


def signs_of_missing_relative(labels: Evidence, n_cells: Ints, relatives: Relatives) -> Floats:
    """Return types × signs, from each type's number of cells and the evidence of those ``labels`` that have any."""
    used, shortfall = n_cells > 0, labels.shortfall()
    signs = np.zeros((len(n_cells), 7), dtype=np.float32)
    signs[:, 0] = 1
    signs[:, 1] = relatives.breadth(replace(labels.pools, n_cells=n_cells[used, None].astype(float)))
    signs[used, 2] = _share_lost(shortfall, labels.marker_height(), constants.N_DEFINING_GENES)
    signs[used, 3] = _share_lost(shortfall, exclusiveness(relatives.expected)[used], _N_EXCLUSIVE_MARKERS)
    signs[used, 4] = np.log(labels.size)  # Below 0, genes that the type does not make take up the cells' reads.
    signs[:, 5] = signs[:, 2] / len(n_cells)  # Markers that stand out from only a few types are lost more easily.
    signs[used, 6] = labels.match_and_lead(relatives)[1] * (1 - labels.alone())
    return signs


def chance_of_missing_relative(signs: Floats, weights: tuple[float, ...]) -> Floats:
    """Weigh the signs. Some relatives leave none, so a query of one type can never rule them all out."""
    traceless = constants.TRACELESS_RELATIVE * narrowness(signs[:, 1])
    return traceless + (1 - traceless) * expit(signs @ weights)


def _share_lost(shortfall: Floats, height: Floats, n_markers: int) -> Floats:
    """Return the share of the summed ``height`` of its highest markers that each group falls short of."""
    height = height * (height >= np.sort(height, axis=1)[:, -n_markers:][:, :1])
    return np.clip(shortfall, 0, height).sum(axis=1) / (height.sum(axis=1) + 1)
