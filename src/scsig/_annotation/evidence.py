"""Hold the mean expression of groups of cells against the reference, to find unknown types and supporting genes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from .._arrays import Floats, Ints

BACKGROUND = 0.1  # Counts in a cell, below which differences mean little.
SLACK = 0.3  # A log ratio that any two studies may show.
TYPE_VARIANCE = 0.3  # Of a study's effect on one type's log expression.
OUTLYING = 0.7  # A log ratio beyond which a group has little say in the shift.
SHIFT_VARIANCE = 1.0  # Of a platform's effect on a gene's log expression.
# The log odds that a group is of no known type. These were set on the data of the annotation benchmark.
ODDS_OF_UNKNOWN, NOVELTY_WEIGHT, RESEMBLANCE_WEIGHT = -0.4, 2.0, 10.0
_SWEEPS = 6


@dataclass(frozen=True)
class Pools:
    """Groups of cells, on the genes that are scored."""

    mean: Floats  # groups × genes; counts at the common depth
    one_read: Floats  # groups × 1; what a single read adds to the mean
    shares: Floats  # groups × types; the mean of the cells' probabilities


@dataclass(frozen=True)
class Evidence:
    """Pools beside the reference as their platform would measure it. Levels are logs of counts over a background."""

    observed: Floats  # groups × genes
    noise: Floats  # groups × genes; the SD of `observed`
    expected: Floats  # groups × genes; of the types that the cells were given
    types: Floats  # types × genes

    def novel(self) -> Floats:
        """Return groups × genes: how surely expression exceeds that of every known type."""
        return np.maximum(self.observed - 2 * self.noise - SLACK - self.types.max(axis=0), 0)

    def unknown(self) -> Floats:
        """Return each group's chance of being no known type: it has novel genes, and lacks its type's pattern."""
        average = self.types.mean(axis=0)
        pattern = self.expected - average
        resemblance = ((self.observed - average) * pattern).sum(axis=1) / ((pattern**2).sum(axis=1) + 1e-9)
        novelty = np.log1p((self.novel() ** 2).sum(axis=1))
        return expit(ODDS_OF_UNKNOWN + NOVELTY_WEIGHT * novelty - RESEMBLANCE_WEIGHT * resemblance)

    def support(self, cell_type: Ints) -> Floats:
        """Return groups × genes: how far both a group and its ``cell_type`` stand above every other type."""
        runner_up = np.sort(self.types, axis=0)[-2]
        return np.maximum(np.minimum(self.observed - self.noise, self.types[cell_type]) - runner_up, 0)


def weigh(pools: Pools, profiles: Floats, shift: Floats) -> Evidence:
    """Compare pools with genes × types ``profiles``, starting from each gene's ``shift`` over all cells.

    That shift has soaked up the genes of any unknown type, so it is refitted to what most pools agree on.
    """
    reads, mixed = pools.mean / pools.one_read, pools.shares @ profiles.T / pools.one_read
    closest = pools.shares.argmax(axis=1)
    # The pools of one type share that type's departure from the reference, so together they count once.
    variance = TYPE_VARIANCE * np.bincount(closest)[closest, None]
    for _ in range(_SWEEPS):
        expected = mixed * shift
        size = np.exp(np.average(_log_ratio(reads, expected), 1, np.minimum(expected, 5), keepdims=True))
        expected *= size
        ratio = _log_ratio(reads, expected)
        weight = 1 / (1 / (expected + 0.5) + variance) / (1 + (ratio / OUTLYING) ** 2)
        pull = (weight * ratio).sum(axis=0) - np.log(shift) / SHIFT_VARIANCE
        shift = shift * np.exp(pull / (weight.sum(axis=0) + 1 / SHIFT_VARIANCE))
    observed, types = pools.mean / size, profiles.T * shift
    return Evidence(
        observed=np.log(observed + BACKGROUND),
        noise=np.sqrt(observed * pools.one_read / size) / (observed + BACKGROUND),
        expected=np.log(pools.shares @ types + BACKGROUND),
        types=np.log(types + BACKGROUND),
    )


def _log_ratio(reads: Floats, expected: Floats) -> Floats:
    return np.log((reads + 1) / (expected + 1))
