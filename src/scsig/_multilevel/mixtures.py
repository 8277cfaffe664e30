"""Find cell types that are no more than a mixture of the others, such as poor cells of every kind, or doublets."""

from collections.abc import Iterator

import numpy as np

from .._arrays import Bools, Floats, Ints
from .design import Design

_LEAST_TYPES = 3
_LEAST_CELLS = 15  # Fewer cannot stand for all kinds.
_SURE, _SURE_OF_A_SUM = 4.0, 2.5  # standard errors, for one of many genes and for a single test
_LEAST_RATIO = 2.5  # A smaller difference may come from which cells a cluster happened to draw.
_MOST_LACKING = 0.01  # of the other cells' counts, in genes that a mixture of them surely lacks
_LEAST_OF_THE_POOL = 0.4  # What a mixture has at least, of the genes that set the pool apart from one type.
_MAJOR_TYPE = 0.5  # times an equal share of the counts
_SIZE_OF_A_DOUBLET = 0.7  # at least, relative to its two cells together


def find_mixtures(counts: Floats, burst: Floats | None, n_cells: Floats, design: Design) -> Bools:
    """Mark the types that look like cells drawn at random from the other types, in every study that could show it.

    Such a type has no gene above the pool of all other cells and lacks next to nothing of it, yet it has genes that
    each major type lacks. A type that resembles one other, or has too few counts to tell, is not marked.
    Doublets are judged in the same way, against the pool of their two types.
    ``n_cells`` is per sample, and NaN where unknown.
    """
    judged, mixed = np.zeros((2, design.n_types), dtype=int)
    for study in np.flatnonzero(np.diff(design.study_start) >= _LEAST_TYPES):
        units = design.units_by_study[design.study_start[study] : design.study_start[study + 1]]
        rows = [design.samples[design.unit_start[unit] : design.unit_start[unit + 1]] for unit in units]
        total = np.array([counts[own].sum(axis=0, dtype=float) for own in rows])
        bursts = np.ones_like(total) if burst is None else burst[[own[0] for own in rows]]
        cells = np.array([n_cells[own].sum() for own in rows])
        genes = np.flatnonzero(total.sum(axis=0) > 0)
        if total[:, genes].any(axis=1).all():
            judged[design.unit_type[units]] += 1
            mixed[design.unit_type[units]] += _mixtures_of_one_study(total[:, genes], bursts[:, genes], cells)
    too_few = design.sum_samples_by_type(n_cells) < _LEAST_CELLS
    return (mixed > 0) & (mixed == judged) & ~too_few


def _mixtures_of_one_study(total: Floats, burst: Floats, n_cells: Floats) -> Bools:
    """Judge the types × genes counts of one study."""
    depth = total.sum(axis=1)
    share, step = total / depth[:, None], burst / depth[:, None]

    def mixes(own: int, pool: Floats, pool_step: Floats, parts: Ints) -> bool:
        one, rest = (share[own], step[own]), (pool, pool_step)
        if len(parts) < 2 or _surely_above(*one, *rest).any() or pool[_surely_above(*rest, *one)].sum() > _MOST_LACKING:
            return False
        return all(_has_what_rival_lacks(*one, *rest, share[part], step[part]) for part in parts)

    pooled, pooled_burst = total.sum(axis=0), (total * burst).sum(axis=0) / total.sum(axis=0)
    major = np.flatnonzero(depth > _MAJOR_TYPE * depth.mean())
    mixed = np.zeros(len(total), dtype=bool)
    for own, rest_depth in enumerate(depth.sum() - depth):
        rest = (pooled - total[own]).clip(min=0) / rest_depth
        mixed[own] = mixes(own, rest, pooled_burst / rest_depth, major[major != own])
    cell_size = depth / np.where(n_cells > 0, n_cells, np.nan)
    for own, pair in _doublet_candidates(share, cell_size):
        weight = cell_size[pair] / cell_size[pair].sum()
        mixed[own] |= mixes(own, weight @ share[pair], weight @ step[pair], pair)
    return mixed


def _doublet_candidates(share: Floats, cell_size: Floats) -> Iterator[tuple[int, Ints]]:
    """Yield each type whose cells are as large as two, with the pair of types whose summed cells it resembles most.

    A type that merely lies between two others, as a cell on its way from one to the other does, is no larger than they.
    """
    product = share / share.mean(axis=0) @ share.T  # This weighs each gene by its counting noise.
    first, second = np.triu_indices(len(share), 1)
    pair_size = cell_size[first] + cell_size[second]
    a, b = cell_size[first] / pair_size, cell_size[second] / pair_size
    of_pair = a * a * product[first, first] + 2 * a * b * product[first, second] + b * b * product[second, second]
    for own in np.flatnonzero(np.isfinite(cell_size)):
        distance = of_pair - 2 * (a * product[own, first] + b * product[own, second])
        best = np.argmin(np.where((first == own) | (second == own) | np.isnan(distance), np.inf, distance))
        pair = np.array([first[best], second[best]])
        if cell_size[own] > np.maximum(_SIZE_OF_A_DOUBLET * pair_size[best], cell_size[pair].max()):
            yield int(own), pair


def _has_what_rival_lacks(
    share: Floats, step: Floats, pool: Floats, pool_step: Floats, rival: Floats, rival_step: Floats
) -> bool:
    """Take together the genes that the pool has and the rival lacks. One by one, a shallow type could not show them."""
    genes = _surely_above(pool, pool_step, rival, rival_step)
    weight = 1 / pool_step[genes]  # A gene that comes in bursts tells less.
    own, of_pool, of_rival = (part[genes] @ weight for part in (share, pool, rival))
    error = np.sqrt((share * step + rival * rival_step)[genes] @ weight**2)
    return bool(own - of_rival > max(_LEAST_OF_THE_POOL * (of_pool - of_rival), _SURE_OF_A_SUM * error))


def _surely_above(share: Floats, step: Floats, rival: Floats, rival_step: Floats) -> Bools:
    """Compare shares of the counts, to which one event adds a ``step``. A count's square root has the variance 1/4."""
    return np.sqrt(share) - np.sqrt(_LEAST_RATIO * rival) > _SURE * np.sqrt(step + _LEAST_RATIO * rival_step) / 2
