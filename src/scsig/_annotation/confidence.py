"""The chance of each type, and of none, for a cell whose label has been chosen.

A softmax of the scores would be far too sure: labels and platforms differ between studies in ways that no number of
reads settles. What tells right from wrong is found in the states that a cell resembles: whether their cells got the
same label, whether they lie at that type or on the way to another, and whether they look like no known type. The rest
is found in the cell itself: whether it shows its label's markers, and none of a rival's.
A last doubt is of a missing relative that leaves no such sign. A query of one type cannot rule it out, and in blood
`subtypes` looks for it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from .._arrays import Floats, Ints
from . import constants
from .markers import ExclusiveMarkers, Markers
from .relatives import Relatives

Weights = tuple[float, ...]

_STRAYS = 0.1  # The share of a cell's surroundings that is spread over all types, so that none is ruled out.
_LEAST_CHANCE = 0.01  # Added to a type's chance by the scores, which mean little below it.
_LONGEST_LEAD = 1.5  # typical leads, beyond which a longer one tells no more
_MOST_EXCESS = 0.45  # of a rival's exclusive markers over what the label has of them. More is no surer a sign.
_LEAST_EVIDENCE = 0.003
_MOST_LOOSE_EVIDENCE = 0.2  # Above this it is mostly that of the closely alike cells, which must not count twice.


@dataclass(frozen=True)
class Scored:
    """Cells with their labels. Log likelihoods are lessened for a cell below the common depth."""

    counts: Floats  # cells × scored genes; scaled and capped
    weight: Floats  # cells; 1, or less for a cell below the common depth
    label: Ints  # cells
    chances: Floats  # cells × types; as the scores and the types' frequencies would have them
    of_types: Floats  # cells × types
    of_states: Floats  # cells × states


@dataclass(frozen=True)
class Doubts:
    """What speaks against the labels of some cells."""

    rivals: Floats  # signs × cells × types; that a cell, taken as a whole, is of another type
    conflict: Floats  # signs × cells × types; that a few genes tell its type, and the rest mislead
    distinctness: Floats  # cells × types; 0 for the label and for a twin of it, and 1 for a type that is well apart
    relative: Floats  # cells; the chance that it is of a missing relative, even if its state shows no sign of that

    def odds_of_rivals(self, weights: Weights) -> Floats:
        """Return cells × types odds against the label. Between twins every sign is noise, and the odds are even."""
        return np.exp(np.tensordot(np.asarray(weights, self.rivals.dtype), self.rivals, 1) * self.distinctness)

    def odds_of_conflict(self, weights: Weights) -> Floats:
        """Return the cells × types odds that are added to those."""
        return np.exp(np.tensordot(np.asarray(weights, self.conflict.dtype), self.conflict, 1)) * self.distinctness

    def chances(self, of_rivals: Weights, of_conflict: Weights) -> Floats:
        """Return cells × (types + 1): the chance of each type, and last that of a relative that the reference lacks."""
        odds = self.odds_of_rivals(of_rivals) + self.odds_of_conflict(of_conflict)
        relative = self.relative[:, None]
        return np.hstack([(1 - relative) * odds / odds.sum(axis=1, keepdims=True), relative])


@dataclass(frozen=True)
class Surroundings:
    """What the states hold, by which cells are judged."""

    n_cells: Floats  # states × types; how many of a state's cells have each type. Never quite 0.
    unknown: Floats  # states; the evidence, from 0 to 1, of being no known type
    to_types: Floats  # states × types; distances
    relatives: Relatives
    markers: Markers
    exclusive_markers: ExclusiveMarkers
    typical_lead: Floats  # types × types; the log likelihood by which a typical cell of either type beats the other
    traceless_relative: float  # the chance that the cells are of a missing relative which leaves no sign
    missing_subtype: Floats  # types × states; the chance that a state's cells with that label are of a missing subtype

    def judge(self, cells: Scored) -> tuple[Floats, Floats]:
        """Return the cells' `Doubts.chances` if they are not unknown, and the chance that they are."""
        alike = self.alike(cells, constants.LIKENESS_WEIGHT)
        signs = signs_of_absence(
            alike @ self.unknown, self.alike(cells, constants.LOOSE_LIKENESS_WEIGHT) @ self.unknown
        )
        chances = self.doubts(cells, alike).chances(constants.CONFIDENCE_WEIGHTS, constants.CONFLICT_WEIGHTS)
        return chances, expit(constants.ABSENCE_WEIGHTS @ signs)

    def doubts(self, cells: Scored, alike: Floats) -> Doubts:
        """Gather what speaks against the cells' labels."""
        lacks, has = self.markers.ways_to_rivals(cells.counts, cells.label, cells.weight)
        return Doubts(
            self._signs_of_rivals(cells, alike, lacks, has),
            self._signs_of_conflict(cells, lacks),
            self.relatives.distinctness()[cells.label],
            1 - (1 - self.traceless_relative) * (1 - np.vecdot(alike, self.missing_subtype[cells.label])),
        )

    def alike(self, cells: Scored, weight: float) -> Floats:
        """Return cells × states: where those cells are that resemble each cell and have its label."""
        return softmax(weight * cells.of_states + np.log(self.n_cells.T)[cells.label], axis=1)

    def _signs_of_rivals(self, cells: Scored, alike: Floats, lacks: Floats, has: Floats) -> Floats:
        """Return signs × cells × types: what bears on the log odds of each type against a cell's label."""
        of_type = self.n_cells.sum(axis=0) + 1
        nearby = softmax(constants.LIKENESS_WEIGHT * cells.of_states, axis=1) @ self.n_cells
        lead = np.take_along_axis(cells.of_types, cells.label[:, None], axis=1) - cells.of_types
        to_types = alike @ self.to_types
        signs = [
            np.ones_like(lead),
            np.log(nearby / nearby.sum(axis=1, keepdims=True) + _STRAYS * of_type / of_type.sum()),
            np.log(cells.chances + _LEAST_CHANCE),
            np.clip(lead / self.typical_lead[cells.label], 0, _LONGEST_LEAD),
            # Adapting the profiles widens any lead, also a wrong one. These are measured on the reference as it was.
            self.relatives.betweenness(to_types, cells.label),
            lacks,
            has,
            self.relatives.blur_of_rivals(to_types, cells.label),
        ]
        return np.array(signs, dtype=np.float32)

    def _signs_of_conflict(self, cells: Scored, lacks: Floats) -> Floats:
        """Return signs × cells × types: whether a cell has the genes that only a close rival makes.

        Hundreds of genes can follow a cell's state and outvote the few that give its lineage: a resting cell of one
        type is much like a resting cell of its sibling. So this doubt stands whatever the other genes say. It is
        less for a distant rival, and for a cell that also has its label's markers, exclusive or not.
        """
        shown, usual = (self.exclusive_markers.shown_by(counts) for counts in (cells.counts, self.relatives.expected))
        excess = np.minimum(shown - usual[cells.label], _MOST_EXCESS)
        own = np.take_along_axis(shown, cells.label[:, None], axis=1)
        distance = (self.relatives.distance / self.relatives.typical)[cells.label]
        return np.array(np.broadcast_arrays(1, excess, own**2, distance**2, lacks), dtype=np.float32)


def signs_of_absence(evidence: Floats, loose_evidence: Floats) -> Floats:
    """Return signs × cells: what bears on the log odds that the reference lacks a cell's type.

    An odd state among many sound ones of its label is mostly a known type under stress. A sound-looking state beside
    many odd ones is mostly the edge of a missing type. So the evidence of cells that are only loosely alike counts too.
    """
    loose = np.minimum(loose_evidence, _MOST_LOOSE_EVIDENCE)
    close = _LEAST_EVIDENCE + (1 - 2 * _LEAST_EVIDENCE) * evidence
    return np.array([np.ones_like(close), logit(close), np.log(loose + 0.01)])
