"""Hold groups of cells against the other groups with their label, which no platform can set apart from them.

A label's core is those of its groups that follow the type's pattern best. It shows what the type looks like in the new
study. A close relative that the reference lacks gets the same label, but forms a cluster beside the core.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from .._arrays import Bools, Floats
from .evidence import Evidence
from .relatives import Relatives
from .shift import votes

_SHARPNESS = 30.0  # The log of a group's weight in its label's core, for each unit of its pattern's match.


@dataclass(frozen=True)
class Cores:
    """The core of each group's label."""

    groups: Evidence
    same_label: Bools  # groups × groups
    weight: Floats  # groups × the groups in their core; rows sum to 1

    @classmethod
    def of(cls, groups: Evidence, match: Floats) -> "Cores":
        """Find the cores from how well each group's pattern ``match``es that of its type."""
        same_label = groups.closest[:, None] == groups.closest
        log_weight = _SHARPNESS * match + np.log(groups.pools.n_cells[:, 0])
        return cls(groups, same_label, softmax(np.where(same_label, log_weight, -np.inf), axis=1))

    def mean(self, values: Floats) -> Floats:
        """Return what each group's core has of ``values``, which has a row for each group."""
        return self.weight @ values

    def mean_of_other_labels(self, values: Floats) -> Floats:
        """Return what the cores of the other labels have of ``values``. A label counts once, however common it is."""
        vote = votes(self.groups.pools.n_cells * self.same_label).diagonal()
        others = ~self.same_label * vote
        return others @ self.mean(values) / (others.sum(axis=1) + 1e-9)

    def least(self, values: Floats) -> Floats:
        """Return the least of ``values`` among the groups with each group's label."""
        return np.where(self.same_label, values, np.inf).min(axis=1)

    def expression(self) -> Floats:
        """Return groups × genes: the expression of each group's core."""
        return np.log(self.mean(self.groups.pools.mean) + self.groups.pools.background)

    def shortfall(self) -> Floats:
        """Return groups × genes: how surely each group's expression is below that of its core."""
        pools = self.groups.pools
        counts = self.mean(pools.mean)
        # A group is itself a part of its core, so their difference is less noisy than that of two strangers.
        factor = 1 - 2 * np.diag(self.weight)[:, None] + pools.n_cells * (self.weight**2 @ (1 / pools.n_cells))
        sd = np.sqrt(pools.noise((counts + pools.mean) / 2) * np.maximum(factor, 0))
        return self.expression() - self.groups.observed() - sd / 2

    def gap(self, relatives: Relatives) -> Floats:
        """Return the longest step on the way from each group to its core, by the path that makes it shortest.

        The states of one type shade into each other, however far apart the ends are. Two types leave a gap.
        """
        step = np.maximum(relatives.apart(self.groups.pools), 0)
        for via in range(len(step)):
            step = np.minimum(step, np.maximum(step[:, via, None], step[via]))
        return np.vecdot(self.weight, step)
