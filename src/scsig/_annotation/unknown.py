"""Hold groups of cells against the reference, to find unknown types and the genes that support a label.

Stimulation or stress switches on genes that no type has, and leaves a cell's identity alone. A missing type differs in
the genes that tell the known types apart: it lacks some of its closest type's, has too much of the rest, and has some
of the other types'.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from .._arrays import Floats, Ints
from . import constants
from .profiles import Profiles
from .relatives import Relatives
from .shift import Departure, shift_from, votes
from .states import Pools

_SDS_OF_A_SURE_COUNT = 1.5
_FEW_MARKERS = 30.0  # A type whose markers' squared heights sum to less has too few to miss.
_FEW_CELLS, _DOUBT_OF_FEW_CELLS = 13.0, 0.6
_CELLS_OF_A_PRESENT_TYPE, _CELLS_OF_A_SURE_WAY = 5.0, 10.0
_HEIGHT_OF_A_FULL_MARKER = 2.0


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

    def unknown(self, relatives: Relatives) -> Floats:
        """Return the evidence, from 0 to 1, that each group is of no known type."""
        return expit(self.signs(relatives) @ constants.UNKNOWN_WEIGHTS)

    def signs(self, relatives: Relatives) -> Floats:
        """Return groups × the signs of being unknown, in the order of `constants.UNKNOWN_WEIGHTS`."""
        observed, expected, counts = self._observed(), self._logged(self.mixed), self.profiles.counts
        lowest = self._logged(counts.min(axis=0))
        highest = self._logged((counts * np.exp(-_SDS_OF_A_SURE_COUNT * np.sqrt(self.profiles.variance))).max(axis=0))
        n_cells = self.pools.n_cells[:, 0]
        # Only the query's other types can show what the platform does. Without any, this is 1.
        present = np.minimum(np.bincount(self.closest, n_cells) / _CELLS_OF_A_PRESENT_TYPE, 1)
        n_others = present.sum() - present[self.closest]
        alone = 1 / (1 + n_others)

        # What share of its type's markers' height does the group lack?
        height = self.marker_height()
        shortfall = np.clip(expected - observed - self.sd / 2, 0, height)
        strength = (height**2).sum(axis=1) + _FEW_MARKERS
        lack = np.sqrt((shortfall**2).sum(axis=1) / strength)
        # k-means gathers damaged cells into small groups, so only part of a small group's excess is believed.
        is_small = 1 / (1 + (n_cells / _FEW_CELLS) ** 4)
        lack -= _DOUBT_OF_FEW_CELLS * is_small * np.maximum(lack - self._usual(lack), 0)
        uncertainty = np.sqrt((self.profiles.variance[self.closest] * height**2).sum(axis=1) / strength)

        # A foreign gene is off in the group's type and on in another type, yet the group has it.
        is_switch = 1 / (1 + (constants.SWITCH / np.maximum(highest - lowest, 1e-3)) ** 4)
        foreign = np.minimum(observed, highest) - expected - 0.75 * self.sd - constants.SLACK
        n_switches = (is_switch * (height > 1)).sum(axis=1)
        # The markers of a blurred type all fall. A relative lacks some, and overshoots others.
        overshoot = (observed - expected - self.sd - constants.SLACK) * np.sqrt(
            np.minimum(height / _HEIGHT_OF_A_FULL_MARKER, 1)
        )

        novel = _log_excess(self.novel())
        # Halfway to one other type is a mixture, or a stage between the two. Halfway to two is a further sibling.
        ways = np.sort(relatives.way_to_rivals(relatives.distances_of(self.pools.mean), self.closest), axis=1)
        way_to_two = ways[:, -2] * n_cells / (n_cells + _CELLS_OF_A_SURE_WAY)

        return np.column_stack(
            [
                np.ones(len(lack)),
                lack,
                _log_excess(overshoot),
                _log_excess(is_switch * foreign),
                alone,  # The shift is then unsure, which has weakened the three signs above.
                # Among many switches, a few differ by chance, and more do if the shift is unsure.
                np.log1p(n_switches) * (1 + alone),
                # A group that gathers several rare types lies between them anyway. So may one on an unknown platform.
                way_to_two**2 * self.purity * (1 - alone),
                ways[:, -3:][:, 0],  # A blurred group, as of ambient RNA, is on the way to a third type as well.
                # Where the usual group matches its type well, the platform is no excuse for one that does not.
                np.full(len(lack), self._usual(self._likeness(relatives))),
                novel,  # Genes that no type has speak for a stimulus, which explains some of the rest.
                # Poorly measured types draw the cells that fit nowhere, and their genes give them away.
                novel * self._usual(uncertainty),
                np.minimum(np.log(self.size), 0),  # Damage, or a few huge genes, lower all ordinary genes alike.
                # The fewer the types, the more genes are beyond them all, and the more markers are mere differences
                # between studies. The usual group shows how much of either to expect.
                (novel - self._usual(novel)) / len(counts) * (1 - is_small),
                self._usual(lack) / len(counts) * np.minimum(n_others, 1),
                1 / (1 + n_switches),  # A type among its siblings has only graded markers, which any study blurs.
            ]
        )

    def marker_height(self) -> Floats:
        """Return groups × genes: how far each group's types stand above most other types."""
        return np.maximum(self._logged(self.mixed) - self._logged(self.profiles.lower_quartile), 0)

    def shortfall(self) -> Floats:
        """Return groups × genes: how far each group's expression is below that of its types."""
        return self._logged(self.mixed) - self._observed()

    def novel(self) -> Floats:
        """Return groups × genes: how surely expression exceeds that of every known type."""
        return self._observed() - self.sd - constants.SLACK - self._logged(self.profiles.counts.max(axis=0))

    def support(self, cell_type: Ints) -> Floats:
        """Return groups × genes: how far both a group and its ``cell_type`` stand above every other type."""
        counts = self.profiles.counts
        surely_observed = self._observed() - np.sqrt(self.pools.noise(self.pools.mean))
        return np.minimum(surely_observed, self._logged(counts[cell_type])) - self._logged(np.sort(counts, axis=0)[-2])

    def _observed(self) -> Floats:
        return np.log(self.pools.mean + self.pools.background)

    def _logged(self, counts: Floats) -> Floats:
        return np.log(counts * self.shift + self.pools.background)

    def _usual(self, values: Floats) -> float:
        """Return the median over cells of a value that each group has."""
        return float(np.quantile(values, 0.5, weights=self.pools.n_cells[:, 0], method="inverted_cdf"))

    def _likeness(self, relatives: Relatives) -> Floats:
        """Return the correlation between how each group, and how its types, differ from the average type."""
        average = np.log(relatives.expected + constants.BACKGROUND).mean(axis=0)
        own, expected = (
            np.log(counts + constants.BACKGROUND) - average
            for counts in (self.pools.mean, self.mixed * self.common_shift)
        )
        weight = relatives.weight
        return (own * expected) @ weight / np.sqrt((own**2 @ weight) * (expected**2 @ weight) + 1e-9)


def _log_excess(values: Floats) -> Floats:
    return np.log1p((np.maximum(values, 0) ** 2).sum(axis=1))
