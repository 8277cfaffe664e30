"""How far apart the reference's types are, and what follows for close relatives."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints
from . import constants
from .states import Pools

_LONGEST_WAY = 0.65  # to a rival. A group that is farther along is mostly cells of that rival.
_LEAST_DISTANCE = 5.0  # Types that are much closer than this differ only by noise, so any group lies between them.
_MOST_BLUR = 2.0  # A log ratio of distances beyond which a larger one tells no more.


@dataclass(frozen=True)
class Relatives:
    """The types as points. A distance is the weighted sum of squared differences in log(count + background)."""

    expected: Floats  # types × genes; counts, as the new study's platform would measure them
    weight: Floats  # genes
    distance: Floats  # types × types
    typical: float  # the median distance between two types, unless all of them are close

    @classmethod
    def of(cls, expected: Floats, weight: Floats) -> "Relatives":
        """Measure the distances between types × genes ``expected`` counts."""
        distance = _distances(expected, expected, weight)
        np.fill_diagonal(distance, 0)
        median = float(np.median(distance[np.triu_indices(len(distance), 1)]))
        return cls(expected, weight, distance, max(median, constants.LEAST_TYPICAL_DISTANCE))

    def adapted(self, counts: Floats, members: Floats) -> Floats:
        """Return the types' counts, each times the ratio of observed to expected in its cells and its relatives'.

        A stimulus or a protocol changes related types alike: interferon changes all monocytes in much the same way. If
        each type followed only its own cells, two siblings would drift apart along whatever varies most among those
        cells, and no longer stand for what the reference meant by them. In a narrow query all types share the change of
        all cells, or a type without cells of its own would be drawn into its sibling's and take half of them.

        ``members`` is cells × types: how much each row of ``counts`` counts for each type.
        """
        n_cells, floor = members.sum(axis=0)[:, None] + 1e-6, constants.BACKGROUND
        observed, expected = members.T @ counts, n_cells * self.expected
        shared = np.exp(-self.distance / (constants.SHARED_CHANGE * self.typical))
        # Each type has one vote however common it is, or less if it has only a few cells.
        vote = shared / (n_cells.T + constants.REFERENCE_CELLS)
        own = (vote @ observed + floor) / (vote @ expected + floor)
        common = (observed + floor * n_cells).sum(axis=0) / (expected + floor * n_cells).sum(axis=0)
        share = self.narrowness(Pools(observed / n_cells, n_cells, floor))
        return self.expected * own * (common / own) ** share

    def narrowness(self, labels: Pools) -> float:
        """Return how far a query counts as being of one type, from 1 down to 0.

        Its breadth is how far apart the labels of two random cells are, which is about 0.5 in blood. It is measured on
        the cells, since those of one missing type may be shared out among types that are far apart.
        """
        share = labels.n_cells[:, 0] / labels.n_cells.sum()
        breadth = share @ np.clip(self.apart(labels) / self.typical, 0, 1) @ share
        return float(np.exp(-((breadth / constants.NARROW) ** 2)))

    def apart(self, pools: Pools) -> Floats:
        """Return groups × groups: their distances, less what sampling the cells adds to them."""
        by_chance = pools.noise(pools.mean) @ self.weight
        return _distances(pools.mean, pools.mean, self.weight) - by_chance - by_chance[:, None]

    def distinctness(self) -> Floats:
        """Return types × types: 0 for two types with one and the same profile, and 1 for any that are well apart."""
        return -np.expm1(-self.distance / (constants.TWIN_DISTANCE * self.typical))

    def distances_of(self, counts: Floats) -> Floats:
        """Return groups × types: how far groups × genes ``counts`` are from each type."""
        return _distances(counts, self.expected, self.weight)

    def way_to_rivals(self, to_types: Floats, own: Ints) -> Floats:
        """Return groups × types: the share of the way from its ``own`` type to each other at which a group lies.

        It is 0 at the own type, and 0.5 for a group that is as far from one as from the other.
        """
        apart, to_own = self.distance[own], np.take_along_axis(to_types, own[:, None], axis=1)
        return np.clip((apart + to_own - to_types) / 2, 0, _LONGEST_WAY * apart) / (apart + _LEAST_DISTANCE)

    def betweenness(self, to_types: Floats, own: Ints) -> Floats:
        """Return groups × types: how surely a group lies between its ``own`` type and each other, as a mixture would.

        It is 0.5 halfway along the straight line, and near 0 at either end. A platform also brings a group nearer
        to halfway, by blurring its markers, but takes it off that line.
        """
        to_own = np.take_along_axis(to_types, own[:, None], axis=1)
        return np.maximum(1 - (to_own + to_types) / (self.distance[own] + 2 * _LEAST_DISTANCE), 0)

    def blur_of_rivals(self, to_types: Floats, own: Ints) -> Floats:
        """Return groups × types: the log of a group's distance from its ``own`` type over that type's from each other.

        Above 0, noise and the platform move the group by more than the two types differ, as on a few random genes.
        """
        to_own = np.take_along_axis(to_types, own[:, None], axis=1)
        ratio = (to_own + 2 * _LEAST_DISTANCE) / (self.distance[own] + 2 * _LEAST_DISTANCE)
        return np.clip(np.log(ratio), -_MOST_BLUR, _MOST_BLUR)


def _distances(first: Floats, second: Floats, weight: Floats) -> Floats:
    first, second = (np.log(counts + constants.BACKGROUND, dtype=float) for counts in (first, second))
    squares = (first**2 @ weight)[:, None] + second**2 @ weight - 2 * (first * weight) @ second.T
    return np.maximum(squares, 0).astype(np.float32)
