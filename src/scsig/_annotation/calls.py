"""From the chances of the types to a label, its parent, and the confidence in each."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import constants


@dataclass(frozen=True)
class Tree:
    """The reference's hierarchy. Nodes are numbered with the types first."""

    below: Floats  # types × nodes; 1 where the type is, or is below, the node
    ancestors: Ints  # types × steps, from the parent up. The top repeats, and a type at the top is its own.


@dataclass(frozen=True)
class Calls:
    """What some cells, or clusters, are taken for."""

    closest: Ints  # the type that fits best
    confidence: Floats  # that it is `closest`
    parent: Ints  # the lowest node above `closest` that is sure, or else the highest
    parent_confidence: Floats
    unknown: Floats  # the chance of being none of the types; NaN where there was nothing to judge by

    @classmethod
    def of(cls, closest: Ints, probabilities: Floats, unknown: Floats, tree: Tree) -> "Calls":
        """Read the confidence of each label, and of its parent, from what `overall_chances` returns."""
        rows, ancestors = np.arange(len(closest)), tree.ancestors[closest]
        of_types, of_relative = probabilities[:, :-1], probabilities[:, -1:]
        # A missing relative is as likely to belong right under each ancestor as under none of them.
        n_places = tree.below.sum(axis=1, keepdims=True)[closest]
        places_below = np.minimum(np.arange(1, ancestors.shape[1] + 1), n_places - 1)
        of_ancestors = (of_types @ tree.below)[rows[:, None], ancestors] + of_relative * places_below / n_places
        step = (of_ancestors[:, :-1] < constants.SURE).sum(axis=1)
        of_label, of_parent = np.minimum([of_types[rows, closest], of_ancestors[rows, step]], 1)
        return cls(closest, of_label, ancestors[rows, step], of_parent, unknown)

    @classmethod
    def joined(cls, parts: list["Calls"]) -> "Calls":
        """Put the calls of consecutive cells together."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def take(self, positions: Ints) -> "Calls":
        """Return the calls at ``positions``, with no judgement for -1."""
        taken = {name: values[positions] for name, values in vars(self).items()}
        return Calls(**taken).only_where(positions >= 0)

    def only_where(self, judged: Bools) -> "Calls":
        """Withdraw the other calls."""
        return replace(self, unknown=np.where(judged, self.unknown, np.nan))


def overall_chances(if_known: Floats, unknown: Floats) -> Floats:
    """Return cells × (types + 1): the chance of each type and of a missing relative, from `Surroundings.judge`."""
    chances = if_known.copy()
    # A missing type is a relative of the label as far as it passes for it. One that is surely unknown is not.
    chances[:, -1] += unknown
    return (1 - unknown[:, None]) * chances
