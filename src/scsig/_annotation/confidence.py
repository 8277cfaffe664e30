"""The chance of each type, and of none, for a cell whose label has been chosen.

A softmax of the scores would be far too sure: labels and platforms differ between studies in ways that no number of
reads settles. What tells right from wrong is found in the states that a cell resembles: whether their cells got the
same label, whether they lie at that type or on the way to another, and whether they look like no known type. The rest
is found in the cell itself: whether it shows its label's markers, and none of a rival's.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from .._arrays import Floats, Ints
from . import constants
from .markers import Markers
from .relatives import Relatives

_STRAYS = 0.1  # The share of a cell's surroundings that is spread over all types, so that none is ruled out.
_LEAST_CHANCE = 0.01  # Added to a type's chance by the scores, which mean little below it.
_LONGEST_LEAD = 1.5  # typical leads, beyond which a longer one tells no more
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
class Surroundings:
    """What the states hold, by which cells are judged."""

    n_cells: Floats  # states × types; how many of a state's cells have each type. Never quite 0.
    unknown: Floats  # states; the evidence, from 0 to 1, of being no known type
    to_types: Floats  # states × types; distances
    relatives: Relatives
    markers: Markers
    typical_lead: Floats  # types × types; the log likelihood by which a typical cell of either type beats the other

    def judge(self, cells: Scored) -> tuple[Floats, Floats]:
        """Return cells × types chances if a cell is of a known type, and the chance that it is not."""
        alike = self.alike(cells, constants.LIKENESS_WEIGHT)
        weights = np.array(constants.CONFIDENCE_WEIGHTS, dtype=np.float32)
        log_odds = np.tensordot(weights, self.signs_of_rivals(cells, alike), 1)
        signs = signs_of_absence(
            alike @ self.unknown, self.alike(cells, constants.LOOSE_LIKENESS_WEIGHT) @ self.unknown
        )
        return softmax(log_odds, axis=1), expit(constants.ABSENCE_WEIGHTS @ signs)

    def alike(self, cells: Scored, weight: float) -> Floats:
        """Return cells × states: where those cells are that resemble each cell and have its label."""
        return softmax(weight * cells.of_states + np.log(self.n_cells.T)[cells.label], axis=1)

    def signs_of_rivals(self, cells: Scored, alike: Floats) -> Floats:
        """Return signs × cells × types: what bears on the log odds of each type against a cell's label."""
        of_type = self.n_cells.sum(axis=0) + 1
        nearby = softmax(constants.LIKENESS_WEIGHT * cells.of_states, axis=1) @ self.n_cells
        lead = np.take_along_axis(cells.of_types, cells.label[:, None], axis=1) - cells.of_types
        signs = [
            np.ones_like(lead),
            np.log(nearby / nearby.sum(axis=1, keepdims=True) + _STRAYS * of_type / of_type.sum()),
            np.log(of_type) - np.log(of_type)[cells.label, None],
            np.log(cells.chances + _LEAST_CHANCE),
            np.clip(lead / self.typical_lead[cells.label], 0, _LONGEST_LEAD),
            # Adapting the profiles widens any lead, also a wrong one. These are measured on the reference as it was.
            self.relatives.way_to_rivals(alike @ self.to_types, cells.label) ** 2,
            *self.markers.ways_to_rivals(cells.counts, cells.label, cells.weight),
        ]
        # Between twins every sign is noise, and the odds are even. The label is its own twin.
        return np.array(signs, dtype=np.float32) * self.relatives.distinctness()[cells.label]


def signs_of_absence(evidence: Floats, loose_evidence: Floats) -> Floats:
    """Return signs × cells: what bears on the log odds that the reference lacks a cell's type.

    An odd state among many sound ones of its label is mostly a known type under stress. A sound-looking state beside
    many odd ones is mostly the edge of a missing type. So the evidence of cells that are only loosely alike counts too.
    """
    loose = np.minimum(loose_evidence, _MOST_LOOSE_EVIDENCE)
    close = _LEAST_EVIDENCE + (1 - 2 * _LEAST_EVIDENCE) * evidence
    return np.array([np.ones_like(close), logit(close), np.log(loose + 0.01)])
