"""How uncertain the difference between two types of a reference is, as each format version stores it."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats, Ints


@dataclass(frozen=True)
class Links:
    """The terms of `_multilevel.contrasts`, beside each type's own variance."""

    link_sd: Floats  # genes × types
    correlation: Floats  # types × types
    unseen_variance: Floats  # types
    linked_set: Ints  # types

    def variance(self, sd: Floats, own_variance: Floats, first: int, second: int) -> Floats:
        """Return each gene's posterior variance of the difference between two distinct types."""
        if self.linked_set[first] != self.linked_set[second]:
            return sd[:, first] ** 2 + sd[:, second] ** 2
        unseen = self.unseen_variance[first] + self.unseen_variance[second]
        covariance = self.correlation[first, second] * self.link_sd[:, first] * self.link_sd[:, second]
        return own_variance[:, first] + own_variance[:, second] + unseen - 2 * covariance

    def of_genes(self, rows: Ints) -> "Links":
        """Keep the genes at the positions ``rows``."""
        return replace(self, link_sd=self.link_sd[rows])


@dataclass(frozen=True)
class PairCorrelations:
    """Format 1: the posterior correlation of every pair of nodes, in the order (0, 1), (0, 2), (1, 2), (0, 3), ..."""

    correlation: Floats  # genes × pairs
    positions: Ints  # of the types among the stored nodes

    def variance(self, sd: Floats, own_variance: Floats, first: int, second: int) -> Floats:
        """Return each gene's posterior variance of the difference between two distinct types."""
        return sd[:, first] ** 2 + sd[:, second] ** 2 - 2 * self._covariance(sd, first, np.array([second]))[:, 0]

    def of_genes(self, rows: Ints) -> "PairCorrelations":
        """Keep the genes at the positions ``rows``."""
        return replace(self, correlation=self.correlation[rows])

    def own_variance(self, sd: Floats, linked_set: Ints) -> Floats:
        """Take each type's average covariance with the linked types for the study effect that they share."""
        own = sd**2
        for one, own_set in enumerate(linked_set):
            covariance = self._covariance(sd, one, np.setdiff1d(np.flatnonzero(linked_set == own_set), one))
            shared = np.nansum(covariance, axis=1) / np.maximum(np.isfinite(covariance).sum(axis=1), 1)
            own[:, one] -= np.minimum(shared, 0.98 * own[:, one])
        return own

    def _covariance(self, sd: Floats, one: int, others: Ints) -> Floats:
        low, high = np.sort(np.broadcast_arrays(self.positions[one], self.positions[others]), axis=0)
        return sd[:, [one]] * sd[:, others] * self.correlation[:, high * (high - 1) // 2 + low]
