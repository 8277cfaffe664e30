"""The parts that a sample is modelled as a mixture of: the commonest types, and all the rest as one."""

from dataclasses import dataclass

import numpy as np

from ..._arrays import Bools, Floats
from . import priors
from .testable import means_of_sides


@dataclass(frozen=True)
class Components:
    """Shares of the whole sample's RNA."""

    shares: Floats  # samples × components. The rest comes last, if it is large.
    own: Bools  # types: those that are a component

    @classmethod
    def of(cls, shares: Floats, unexplained: Floats, exposure: Floats, *, is_identified: bool) -> "Components":
        """Join samples × types ``shares`` of the explained RNA with each sample's ``unexplained`` share.

        That share ``is_identified`` if it has the markers of a known lineage, and so is cells however small it is.
        """
        shares = shares * (1 - unexplained[:, None])
        own = np.isin(np.arange(shares.shape[1]), np.argsort(-shares.mean(axis=0))[: priors.MOST_COMPONENTS])
        rest = unexplained + shares[:, ~own].sum(axis=1)
        is_large = means_of_sides(rest, exposure).max() >= (priors.LEAST_SHARE if is_identified else priors.LEAST_REST)
        return cls(np.column_stack([shares[:, own], *[rest] * bool(is_large)]), own)

    def of_types(self, values: np.ndarray, rest: float = np.nan) -> np.ndarray:
        """Turn the last axis of ``values`` from types into components."""
        result = np.full((*values.shape[:-1], self.shares.shape[1]), rest, values.dtype)
        result[..., : self.own.sum()] = values[..., self.own]
        return result
