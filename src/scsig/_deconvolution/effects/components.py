"""The parts that a sample is modelled as a mixture of: the commonest types, and all the rest as one."""

from dataclasses import dataclass

import numpy as np

from ..._arrays import Bools, Floats
from . import priors


@dataclass(frozen=True)
class Components:
    """Shares of the whole sample's RNA."""

    shares: Floats  # samples × components. The rest comes last, if it is large.
    own: Bools  # types: those that are a component

    @classmethod
    def of(cls, shares: Floats, unexplained: Floats) -> "Components":
        """Join samples × types ``shares`` of the explained RNA with each sample's ``unexplained`` share."""
        shares = shares * (1 - unexplained[:, None])
        own = np.isin(np.arange(shares.shape[1]), np.argsort(-shares.mean(axis=0))[: priors.MOST_COMPONENTS])
        rest = unexplained + shares[:, ~own].sum(axis=1)
        return cls(np.column_stack([shares[:, own], *[rest] * bool(rest.mean() >= priors.LEAST_REST)]), own)

    def of_types(self, values: np.ndarray, rest: float = np.nan) -> np.ndarray:
        """Turn the last axis of ``values`` from types into components."""
        result = np.full((*values.shape[:-1], self.shares.shape[1]), rest, values.dtype)
        result[..., : self.own.sum()] = values[..., self.own]
        return result
