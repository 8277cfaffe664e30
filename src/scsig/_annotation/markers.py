"""Hold each cell's own counts against the markers that tell its label from each rival type.

The likelihood gives a cell to whichever type is less wrong, and a few abundant genes can decide that. A cell that is
truly of its type also shows *most* of that type's markers, and few of the rival's.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints
from .._parallel import kernel
from . import constants

# A gene counts as a marker by as much as its log ratio between the two types exceeds these.
_OWN_MARGIN, _RIVAL_MARGIN = np.float32(0.5), np.float32(1)
# Added to the gap between two types' sums, so that types with few markers give little evidence.
_FEW_OWN, _FEW_RIVAL = 3.0, 2.0
_SHORTEST_WAY, _LONGEST_WAY = -0.5, 1.2
_FEW_EXCLUSIVE = 0.2  # the same for the sum over a type's exclusive markers
_LEAST_WEIGHT = 1e-3  # of an exclusive marker that is worth reading


@dataclass(frozen=True)
class Markers:
    """What typical cells show. Axes are the label, then the rival."""

    expression: Floats  # genes × types; log(count + background)
    own: Floats  # types × types; the sum over the label's markers in a typical cell of the label
    own_in_rival: Floats  # the same sum in a typical cell of the rival
    rival: Floats  # types × types; the sum over the rival's markers in a typical cell of the label
    rival_in_rival: Floats

    @classmethod
    def of(cls, expected: Floats) -> "Markers":
        """Find the markers of every pair of types, from types × genes ``expected`` counts."""
        expression = np.ascontiguousarray(np.log(expected + constants.BACKGROUND).T, dtype=np.float32)
        n_types = len(expected)
        own, rival = _sums(expected, np.arange(n_types), expression)
        own_in_rival, rival_in_rival = np.empty_like(own), np.empty_like(rival)
        for other, counts in enumerate(expected.astype(np.float32)):
            ratio = expression - expression[:, [other]]
            own_in_rival[:, other] = counts / (1 + counts) @ np.maximum(ratio - _OWN_MARGIN, 0)
            rival_in_rival[:, other] = np.sqrt(counts) @ np.maximum(-ratio - _RIVAL_MARGIN, 0)
        return cls(expression, own, own_in_rival, rival, rival_in_rival)

    def ways_to_rivals(self, counts: Floats, label: Ints, weight: Floats) -> list[Floats]:
        """Return how far cells lack their label's markers, and how far they have each rival's, as cells × types.

        Both are 0 for a typical cell of the label, and nearly 1 for one of the rival. A shallow cell has a lower
        ``weight``, since it misses markers by chance.
        """
        own, rival = _sums(counts, label, self.expression)
        lacks = (self.own[label] - own) / (self.own - self.own_in_rival + _FEW_OWN)[label]
        has = (rival - self.rival[label]) / (self.rival_in_rival - self.rival + _FEW_RIVAL)[label]
        return [np.clip(weight[:, None] * way, _SHORTEST_WAY, _LONGEST_WAY) for way in (lacks, has)]


@dataclass(frozen=True)
class ExclusiveMarkers:
    """The few genes that one type has far more of than any other, both in the reference and in the new study."""

    genes: Ints  # among the scored ones
    weight: Floats  # these genes × types

    @classmethod
    def of(cls, expected: Floats, counts: Floats, members: Floats) -> "ExclusiveMarkers":
        """Hold types × genes ``expected`` counts against the cells' ``counts``. ``members`` is cells × types."""
        prior = constants.REFERENCE_CELLS
        observed = (members.T @ counts + prior * expected) / (members.sum(axis=0)[:, None] + prior)
        seen = expected / (1 + expected)
        # Squaring leaves nearly all the weight to the best few genes, and to those that most cells of the type show.
        weight = (exclusiveness(expected) * exclusiveness(observed) * seen) ** 2
        weight /= (weight * seen).sum(axis=1, keepdims=True) + _FEW_EXCLUSIVE
        genes = np.flatnonzero(weight.max(axis=0) > _LEAST_WEIGHT)
        return cls(genes, weight[:, genes].T.astype(np.float32))

    def shown_by(self, counts: Floats) -> Floats:
        """Return cells × types: how much of each type's markers a cell shows, from 0 to 1 for a typical cell of it."""
        counts = counts.take(self.genes, axis=1)
        return np.minimum(counts / (1 + counts) @ self.weight, 1)


def exclusiveness(counts: Floats) -> Floats:
    """Return types × genes: the log ratio by which a type's ``counts`` exceed those of every other type, or 0."""
    expression = np.log(counts + constants.BACKGROUND)
    return np.maximum(expression - np.sort(expression, axis=0)[-2], 0)


def _sums(counts: Floats, label: Ints, expression: Floats) -> tuple[Floats, Floats]:
    own, rival = np.zeros((2, len(counts), expression.shape[1]), dtype=np.float32)
    _add_markers(np.ascontiguousarray(counts, dtype=np.float32), label.astype(np.int64), expression, own, rival)
    return own, rival


@kernel
def _add_markers(counts: Floats, label: Ints, expression: Floats, own: Floats, rival: Floats) -> None:
    zero, detected = np.float32(0), np.empty(counts.shape[1], np.uint32)
    for cell in range(len(counts)):
        values, of_own, of_rival, n_detected = counts[cell], own[cell], rival[cell], 0
        for gene in range(len(values)):
            detected[n_detected] = gene
            n_detected += values[gene] > 0
        for gene in detected[:n_detected]:
            # Of the label's markers it matters that they are seen at all. Of a rival's, a stray read means little.
            seen, amount = values[gene] / (np.float32(1) + values[gene]), np.sqrt(values[gene])
            of_types = expression[gene]
            of_label = of_types[label[cell]]
            for other in range(len(of_types)):
                ratio = of_label - of_types[other]
                of_own[other] += seen * max(ratio - _OWN_MARGIN, zero)
                of_rival[other] += amount * max(-ratio - _RIVAL_MARGIN, zero)
