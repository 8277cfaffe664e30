"""The signs that a group of cells is of no known type.

Stimulation or stress switches on genes that no type has, and leaves a cell's identity alone. A missing type differs in
the genes that tell the known types apart: it lacks some of its closest type's, has too much of the rest, and has some
of the other types'. So may a known type in another organ or study. It then still follows one type's pattern far better
than any other's, and no cells of the query fit that type better.
"""

import numpy as np
from scipy.special import expit, softmax

from .._arrays import Floats
from . import constants
from .evidence import Evidence
from .relatives import Relatives

_SDS_OF_A_SURE_COUNT = 1.5
_FEW_MARKERS = 30.0  # A type whose markers' squared heights sum to less has too few to miss.
_FEW_CELLS, _DOUBT_OF_FEW_CELLS = 13.0, 0.6
_CELLS_OF_A_SURE_WAY = 10.0
_HEIGHT_OF_A_FULL_MARKER = 2.0
_SHARPNESS_OF_A_CORE = 30.0  # The log of a group's weight in its label's core, for each unit of its pattern's match.
_EDGE_OF_A_CORE = 0.15  # A group that lacks this share of the core's markers still belongs to it by 37%.


def evidence_of_unknown(groups: Evidence, relatives: Relatives) -> Floats:
    """Return the evidence, from 0 to 1, that each group is of no known type."""
    return expit(signs_of_unknown(groups, relatives) @ constants.UNKNOWN_WEIGHTS)


def signs_of_unknown(groups: Evidence, relatives: Relatives) -> Floats:
    """Return groups × signs, in the order of `constants.UNKNOWN_WEIGHTS`."""
    n_cells, closest, height = groups.pools.n_cells[:, 0], groups.closest, groups.marker_height()
    shortfall, same_label, alone = groups.shortfall(), closest[:, None] == closest, groups.alone()

    # k-means gathers damaged cells into small groups, so only part of a small group's excess is believed.
    lack, is_small = _share_lacked(shortfall - groups.sd / 2, height), 1 / (1 + (n_cells / _FEW_CELLS) ** 4)
    lack -= _DOUBT_OF_FEW_CELLS * is_small * np.maximum(lack - _usual(lack, n_cells), 0)
    # The markers of a blurred type all fall. A relative lacks some, and overshoots others.
    is_marker = np.minimum(height / _HEIGHT_OF_A_FULL_MARKER, 1)
    overshoot = _log_excess((-shortfall - groups.sd - constants.SLACK) * np.sqrt(is_marker))
    foreign, is_switch = _foreign_genes(groups)
    n_switches, novel = (is_switch * (height > 1)).sum(axis=1), _log_excess(groups.novel())

    ways = np.sort(relatives.way_to_rivals(relatives.distances_of(groups.pools.mean), closest), axis=1)
    way_to_two = ways[:, -2] * n_cells / (n_cells + _CELLS_OF_A_SURE_WAY)

    match, lead = groups.match_and_lead(relatives)
    core = softmax(np.where(same_label, _SHARPNESS_OF_A_CORE * match + np.log(n_cells), -np.inf), axis=1)
    lack_of_core = _share_lacked(_shortfall_from(core, groups), height)

    return np.column_stack(
        [
            np.ones(len(lack)),
            lack,
            lack * alone,  # The shift is then unsure, which has hidden a part of the lack.
            lack_of_core,
            np.exp(-((lack_of_core / _EDGE_OF_A_CORE) ** 2)) * lead * (1 - alone),
            overshoot - np.where(same_label, overshoot, np.inf).min(axis=1),
            np.tanh(foreign / 2),  # Ambient RNA and another organ bring many such genes, so many say no more than few.
            # Among many switches, a few differ by chance, and more do if the shift is unsure.
            np.log1p(n_switches) * (1 + alone),
            1 / (1 + n_switches),  # A type among its siblings has only graded markers, which any study blurs.
            # Halfway to one other type is a mixture, or a stage between the two. Halfway to more is a further sibling.
            ways[:, -1],
            # A group that gathers several rare types lies between them anyway. So may one on an unknown platform.
            way_to_two**2 * groups.purity * (1 - alone),
            ways[:, -3:][:, 0],
            # Where the usual group matches its type well, the platform is no excuse for one that does not.
            np.full(len(lack), _usual(_likeness(groups, relatives), n_cells)),
            np.minimum(np.log(groups.size), 0),  # Damage, or a few huge genes, lower all ordinary genes alike.
            # The fewer the types, the more genes are beyond them all. The usual group shows how many to expect.
            (novel - _usual(novel, n_cells)) / len(relatives.expected) * (1 - is_small),
        ]
    )


def _share_lacked(shortfall: Floats, height: Floats) -> Floats:
    """Return the share of its markers' ``height`` that each group falls short of, as a root mean square."""
    return np.sqrt((np.clip(shortfall, 0, height) ** 2).sum(axis=1) / ((height**2).sum(axis=1) + _FEW_MARKERS))


def _foreign_genes(groups: Evidence) -> tuple[Floats, Floats]:
    """Return how much each group has of genes that are off in its type and on in another, and which genes switch so."""
    counts, variance = groups.profiles.counts, groups.profiles.variance
    lowest = groups.logged(counts.min(axis=0))
    highest = groups.logged((counts * np.exp(-_SDS_OF_A_SURE_COUNT * np.sqrt(variance))).max(axis=0))
    is_switch = 1 / (1 + (constants.SWITCH / np.maximum(highest - lowest, 1e-3)) ** 4)
    excess = np.minimum(groups.observed(), highest) - groups.logged(groups.mixed) - 0.75 * groups.sd - constants.SLACK
    return _log_excess(is_switch * excess), is_switch


def _shortfall_from(core: Floats, groups: Evidence) -> Floats:
    """Return groups × genes: how surely each group is below its ``core``, which is groups × the weights of groups."""
    pools, counts = groups.pools, core @ groups.pools.mean
    # A group is itself a part of its core, so their difference is less noisy than that of two strangers.
    factor = 1 - 2 * np.diag(core)[:, None] + pools.n_cells * (core**2 @ (1 / pools.n_cells))
    sd = np.sqrt(pools.noise((counts + pools.mean) / 2) * np.maximum(factor, 0))
    return np.log(counts + pools.background) - groups.observed() - sd / 2


def _likeness(groups: Evidence, relatives: Relatives) -> Floats:
    """Return the correlation between how each group, and how its types, differ from the average type."""
    average, weight = np.log(relatives.expected + constants.BACKGROUND).mean(axis=0), relatives.weight
    own, expected = (
        np.log(counts + constants.BACKGROUND) - average
        for counts in (groups.pools.mean, groups.mixed * groups.common_shift)
    )
    return (own * expected) @ weight / np.sqrt((own**2 @ weight) * (expected**2 @ weight) + 1e-9)


def _usual(values: Floats, n_cells: Floats) -> float:
    """Return the median over cells of a value that each group has."""
    return float(np.quantile(values, 0.5, weights=n_cells, method="inverted_cdf"))


def _log_excess(values: Floats) -> Floats:
    return np.log1p((np.maximum(values, 0) ** 2).sum(axis=1))
