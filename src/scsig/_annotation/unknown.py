"""The signs that a group of cells is of no known type.

Stimulation or stress switches on genes that no type has, and leaves a cell's identity alone. A missing type differs in
the genes that tell the known types apart: it lacks some of its closest type's, has too much of the rest, and has some
of the other types'. So may a known type in another organ or study. It then still follows one type's pattern far better
than any other's, and no cells of the query fit that type better.
"""

import numpy as np
from scipy.special import expit

from .._arrays import Floats
from . import constants
from .cores import Cores
from .evidence import Evidence
from .markers import exclusiveness
from .relatives import Relatives

_SDS_OF_A_SURE_COUNT = 1.5
_FEW_MARKERS = 30.0  # A type whose markers' squared heights sum to less has too few to miss.
_N_EXCLUSIVE_MARKERS = _GENES_OF_A_BURST = 5
_FEW_CELLS, _DOUBT_OF_FEW_CELLS = 13.0, 0.6
_CELLS_OF_A_SURE_WAY = 10.0
_HEIGHT_OF_A_FULL_MARKER = 2.0
_EDGE_OF_A_CORE = 0.15  # A group that lacks this share of the core's markers still belongs to it by 37%.
_SMALL_DISTANCE = 10.0  # Added to both sides of a ratio of distances, since smaller ones are noise.


def evidence_of_unknown(groups: Evidence, relatives: Relatives) -> Floats:
    """Return the evidence, from 0 to 1, that each group is of no known type."""
    signs = signs_of_unknown(groups, relatives)
    return expit(sum(weight * signs[name] for name, weight in constants.UNKNOWN_WEIGHTS.items()))


def signs_of_unknown(groups: Evidence, relatives: Relatives) -> dict[str, Floats]:
    """Return each sign's value in the groups. Some hold only as far as other types show what the platform does."""
    n_cells, height, alone = groups.pools.n_cells[:, 0], groups.marker_height(), groups.alone()
    shortfall, (match, lead) = groups.shortfall(), groups.match_and_lead(relatives)
    cores, sure_shortfall = Cores.of(groups, match), shortfall - groups.sd / 2
    n_types, misfit = len(relatives.expected), groups.misfit() + _SMALL_DISTANCE

    # k-means gathers damaged cells into small groups, so only part of a small group's excess is believed.
    lack, is_small = _share_lacked(sure_shortfall, height), 1 / (1 + (n_cells / _FEW_CELLS) ** 4)
    lack -= _DOUBT_OF_FEW_CELLS * is_small * np.maximum(lack - _usual(lack, n_cells), 0)
    lack_of_best = _share_of_best_lacked(sure_shortfall, height, constants.N_DEFINING_GENES)
    exclusive_height = exclusiveness(relatives.expected)[groups.closest]
    lack_of_exclusive = _share_of_best_lacked(sure_shortfall, exclusive_height, _N_EXCLUSIVE_MARKERS)
    # The markers of a blurred type all fall. A relative lacks some, and overshoots others.
    is_marker = np.minimum(height / _HEIGHT_OF_A_FULL_MARKER, 1)
    overshoot = _log_excess((-shortfall - groups.sd - constants.SLACK) * np.sqrt(is_marker))
    foreign, novel, markers = _foreign_genes(groups), _log_excess(groups.novel()), _log_excess(height)
    in_core = np.exp(-((_share_lacked(cores.shortfall(), height) / _EDGE_OF_A_CORE) ** 2))

    in_any_query = {
        "intercept": np.ones(len(lack)),
        "gap to the core": np.log((cores.gap(relatives) + _SMALL_DISTANCE) / cores.mean(misfit)),
        "foreign genes": foreign,
        # The fewer the types, the more genes are beyond them all. The usual group shows how many to expect.
        "novel genes": (novel - _usual(novel, n_cells)) / n_types * (1 - is_small),
        "usual misfit": _usual(np.log(misfit), n_cells),  # Where all are far from their types, that is the platform.
        "size": np.minimum(np.log(groups.size), 0),  # Damage, or a few huge genes, lower all ordinary genes alike.
        "blur": cores.mean(match) - match,  # Poor cells lack markers too, but then follow the whole pattern less.
        "burst": _burst(groups, cores),
        "markers beyond the usual": markers - _usual(markers, n_cells),  # Among many, a few differ by chance.
        "cells": np.log(n_cells),  # The fewer, the more of the other signs the allowance for noise has hidden.
    }
    among_other_types = {
        "lack": lack,
        "lack beyond the core's": lack_of_best - cores.mean(lack_of_best),
        "overshoot": overshoot - cores.least(overshoot),
        "foreign genes beyond the usual": foreign - _usual(foreign, n_cells),
        "misfit beyond other labels'": np.log(misfit) - cores.mean_of_other_labels(np.log(misfit)),
        "way to two types": _way_to_two_types(groups, relatives),
        "lead of the core": in_core * lead,
        "few types": np.full(len(lack), 1 / n_types),  # Markers that stand out from only a few are lost more easily.
    }
    when_alone = {
        "lack, alone": lack,
        "lack of the best markers": lack_of_best,  # The shift has hidden a part of the lack, but not of the largest.
        "usual lack of the exclusive markers": _usual(lack_of_exclusive, n_cells),
    }
    return (
        in_any_query
        | {name: (1 - alone) * sign for name, sign in among_other_types.items()}
        | {name: alone * sign for name, sign in when_alone.items()}
    )


def _share_lacked(shortfall: Floats, height: Floats) -> Floats:
    """Return the share of its markers' ``height`` that each group falls short of, as a root mean square."""
    return np.sqrt((np.clip(shortfall, 0, height) ** 2).sum(axis=1) / ((height**2).sum(axis=1) + _FEW_MARKERS))


def _share_of_best_lacked(shortfall: Floats, height: Floats, n_markers: int) -> Floats:
    """Return the share of the summed ``height`` of its few highest markers that each group falls short of."""
    height = height * (height >= np.sort(height, axis=1)[:, -n_markers:][:, :1])
    return np.clip(shortfall, 0, height).sum(axis=1) / (height.sum(axis=1) + 1)


def _foreign_genes(groups: Evidence) -> Floats:
    """Return how much each group has of genes that are off in its type and on in another."""
    counts, variance = groups.profiles.counts, groups.profiles.variance
    lowest = groups.logged(counts.min(axis=0))
    highest = groups.logged((counts * np.exp(-_SDS_OF_A_SURE_COUNT * np.sqrt(variance))).max(axis=0))
    is_switch = 1 / (1 + (constants.SWITCH / np.maximum(highest - lowest, 1e-3)) ** 4)
    excess = np.minimum(groups.observed(), highest) - groups.logged(groups.mixed) - 0.75 * groups.sd - constants.SLACK
    # Ambient RNA and another organ bring many such genes, so many say no more than few.
    return np.tanh(_log_excess(is_switch * excess) / 2)


def _burst(groups: Evidence, cores: Cores) -> Floats:
    """Return how far each group's few highest genes are above both its type and its core, as after a heat shock."""
    excess = -np.maximum(groups.shortfall(), cores.expression() - groups.observed()) - groups.sd
    return np.maximum(np.sort(excess, axis=1)[:, -_GENES_OF_A_BURST:], 0).mean(axis=1)


def _way_to_two_types(groups: Evidence, relatives: Relatives) -> Floats:
    """Halfway to one other type is a mixture, or a stage between the two. Halfway to two is a further sibling."""
    ways = relatives.way_to_rivals(relatives.distances_of(groups.pools.mean), groups.closest)
    n_cells = groups.pools.n_cells[:, 0]
    # A group that gathers several rare types lies between them anyway.
    return (np.sort(ways, axis=1)[:, -2] * n_cells / (n_cells + _CELLS_OF_A_SURE_WAY)) ** 2 * groups.purity


def _usual(values: Floats, n_cells: Floats) -> Floats:
    """Return, for each group, the median over all cells of a value that each group has."""
    return np.full(len(values), np.quantile(values, 0.5, weights=n_cells, method="inverted_cdf"))


def _log_excess(values: Floats) -> Floats:
    return np.log1p((np.maximum(values, 0) ** 2).sum(axis=1))
