"""Hold groups of cells against the reference, as the cells of the other types show that their platform measures it."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints
from . import constants
from .profiles import Profiles
from .relatives import Relatives
from .shift import Departure, pattern_match, shift_from, votes
from .states import Pools

_CELLS_OF_A_PRESENT_TYPE = 5.0


@dataclass(frozen=True)
class Evidence:
    """Groups beside the reference as their platform would measure it. Expression is log(count + background)."""

    pools: Pools  # scaled to the size of their types
    size: Floats  # groups; the factor that they were divided by for that
    closest: Ints  # groups
    purity: Floats  # groups; the share of the cells that were given the closest type
    profiles: Profiles
    common_shift: Floats  # genes; as all cells show it
    shift: Floats  # groups × genes; as the cells of the other types show it
    mixed: Floats  # groups × genes; the counts expected of the types that the cells were given, before the shift
    sd: Floats  # groups × genes; of the observed expression less the expected

    @classmethod
    def of(cls, pools: Pools, shares: Floats, profiles: Profiles, shift: Floats) -> "Evidence":
        """Compare pools whose cells have groups × types ``shares``, starting from the ``shift`` of all cells."""
        closest, mixed = shares.argmax(axis=1), shares @ profiles.counts
        departure = Departure.of(pools, mixed * shift, shares @ profiles.variance)
        # An unknown type has bent the shift towards itself, so judge each group by the shift that other types show.
        members = np.eye(shares.shape[1], dtype=np.float32)[closest]
        by_type = (votes(pools.n_cells * members).T @ part for part in departure.evidence_of_shift(shift))
        of_others, shift_variance = shift_from(*((part.sum(axis=0) - part)[closest] for part in by_type))
        n_cells = np.minimum(pools.n_cells, constants.MOST_CELLS_OF_EVIDENCE)
        pools = Pools(pools.mean / departure.size, n_cells, pools.floor)
        between = (pools.mean + mixed * of_others) / 2
        variance = pools.noise(between) + shift_variance * (between / (between + pools.background)) ** 2
        size, purity = departure.size[:, 0], shares.max(axis=1)
        return cls(pools, size, closest, purity, profiles, shift, of_others, mixed, np.sqrt(variance))

    def alone(self) -> Floats:
        """Return 1 for a group with no other type in the query to show what the platform does, and less with more."""
        present = np.minimum(np.bincount(self.closest, self.pools.n_cells[:, 0]) / _CELLS_OF_A_PRESENT_TYPE, 1)
        return 1 / (1 + present.sum() - present[self.closest])

    def match_and_lead(self, relatives: Relatives) -> tuple[Floats, Floats]:
        """Return how well each group follows its type's pattern, and by how much better than any other type's."""
        floor = self.pools.floor
        matches = pattern_match(self.pools.mean + floor, relatives.expected + floor, relatives.weight)
        is_own = self.closest[:, None] == np.arange(matches.shape[1])
        return matches[is_own], matches[is_own] - np.where(is_own, -1, matches).max(axis=1)

    def marker_height(self) -> Floats:
        """Return groups × genes: how far each group's types stand above most other types."""
        return np.maximum(self.logged(self.mixed) - self.logged(self.profiles.lower_quartile), 0)

    def shortfall(self) -> Floats:
        """Return groups × genes: how far each group's expression is below that of its types."""
        return self.logged(self.mixed) - self.observed()

    def misfit(self) -> Floats:
        """Return each group's distance from its types, less what noise and the unsure shift explain."""
        return np.maximum((self.shortfall() ** 2 - self.sd**2) @ self.profiles.weight, 0)

    def novel(self) -> Floats:
        """Return groups × genes: how surely expression exceeds that of every known type."""
        return self.observed() - self.sd - constants.SLACK - self.logged(self.profiles.counts.max(axis=0))

    def support(self, cell_type: Ints) -> Floats:
        """Return groups × genes: how far both a group and its ``cell_type`` stand above every other type."""
        counts = self.profiles.counts
        surely_observed = self.observed() - np.sqrt(self.pools.noise(self.pools.mean))
        return np.minimum(surely_observed, self.logged(counts[cell_type])) - self.logged(np.sort(counts, axis=0)[-2])

    def observed(self) -> Floats:
        """Return groups × genes: the groups' own expression."""
        return np.log(self.pools.mean + self.pools.background)

    def logged(self, counts: Floats) -> Floats:
        """Return groups × genes: the expression that the reference's ``counts`` would have in each group."""
        return np.log(counts * self.shift + self.pools.background)
