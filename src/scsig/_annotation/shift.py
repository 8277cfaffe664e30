"""Match states to types while learning each gene's shift between the reference and the new study.

A state's log mean is its type's, plus the gene's shift, plus the state's size, plus a Student-t departure. The
departure's variance is the sum of the study's effect on the type, the reference's uncertainty, and sampling noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from .._arrays import Floats
from . import constants
from .profiles import Profiles
from .scoring import Scorer
from .states import Pools

_SWEEPS = 3
_CANDIDATES = 3  # types that a state is compared with in full, which keeps many types cheap
_CELLS_OF_A_FULL_VOTE = 5
_SHARPNESS = 1.5  # A power of the genes' weights. On an unknown platform, only the largest differences hold.


@dataclass(frozen=True)
class Match:
    """The states beside the types."""

    shift: Floats  # genes; the new study's counts over the reference's
    scores: Floats  # states × types; weighted log likelihoods, 0 for the best
    log_frequency: Floats  # types


@dataclass(frozen=True)
class Departure:
    """How far pools are from the counts that were expected of them. Genes are the last axis."""

    log_ratio: Floats
    slope: Floats  # the change in the expected expression when the expected count changes by one log unit
    variance: Floats  # of `log_ratio`
    size: Floats  # the factor on all genes that fits best, and is already applied

    @classmethod
    def of(cls, pools: Pools, expected: Floats, uncertainty: Floats) -> "Departure":
        """Compare on the scale log(count + background). ``uncertainty`` is the relative variance of ``expected``."""
        floored = expected + pools.background
        log_ratio, slope = np.log((pools.mean + pools.background) / floored), expected / floored
        variance = constants.TYPE_VARIANCE + slope**2 * uncertainty + pools.noise(expected)
        weight = slope / (variance + log_ratio**2)
        log_size = np.vecdot(weight, log_ratio)[..., None] / (np.vecdot(weight, slope)[..., None] + 1e-6)
        return cls(log_ratio - log_size * slope, slope, variance, np.exp(log_size))

    def surprise(self) -> Floats:
        """Return minus the Student-t log density, up to a constant."""
        freedom = constants.DEGREES_OF_FREEDOM
        return (freedom + 1) / 2 * np.log1p(self.log_ratio**2 / (freedom * self.variance))

    def evidence_of_shift(self, shift: Floats) -> tuple[Floats, Floats]:
        """Return precision × value, and precision, of each gene's log shift. The expected counts held ``shift``."""
        weight = self.slope / (self.variance + self.log_ratio**2 / constants.DEGREES_OF_FREEDOM)
        return weight * (self.log_ratio + self.slope * np.log(shift)), weight * self.slope


def match_states(states: Pools, profiles: Profiles) -> Match:
    """Alternate between the states' types, the types' frequencies and the shift."""
    n_types, n_genes = profiles.counts.shape
    shift, log_frequency, n_present = np.ones(n_genes, np.float32), log_frequencies(np.zeros(n_types)), 1.0
    floor = min(states.floor, constants.SHALLOW_BACKGROUND * float(states.mean.mean()))
    beside_each_type = Pools(states.mean[:, None], states.n_cells[:, None], floor)
    # In shallow cells a pattern rests on the few abundant genes, which differ more between platforms than types.
    trust = (floor / states.floor) ** 2
    for _ in range(_SWEEPS):
        expected = profiles.counts * shift
        pattern = constants.PATTERN_WEIGHT * pattern_match(states.mean + floor, expected + floor, profiles.weight)
        by_counts = states.n_cells * Scorer.of(expected, profiles.weight).scores(states.mean)
        candidates = np.argsort(-trust * pattern - (1 - trust) * by_counts, axis=1)[:, :_CANDIDATES]
        departure = Departure.of(beside_each_type, expected[candidates], profiles.variance[candidates])
        fit = -constants.STATE_WEIGHT * departure.surprise() @ profiles.weight
        scores = np.repeat(fit.min(axis=1, keepdims=True), n_types, axis=1)
        np.put_along_axis(scores, candidates, fit, axis=1)
        # Levels tell siblings apart best, but only once several types have shown the shift.
        scores += (pattern - scores) * trust / n_present**3

        cells = states.n_cells * softmax(scores + log_frequency, axis=1)
        log_frequency, vote = log_frequencies(cells.sum(axis=0)), votes(cells)
        n_present, vote = max(float(vote.sum()), 1), np.take_along_axis(vote, candidates, axis=1).astype(np.float32)
        shift = shift_from(*(np.tensordot(vote, part) for part in departure.evidence_of_shift(shift)))[0]
    return Match(shift, scores - scores.max(axis=1, keepdims=True), log_frequency)


def pattern_match(observed: Floats, expected: Floats, weight: Floats) -> Floats:
    """Return groups × types: the correlation of their log counts, apart from what the average type explains.

    Another platform shows only a part of any type's markers. By distance, its cells would go to whichever type has the
    least to lose. A correlation asks only whether the genes that stand out are the type's.
    """
    scale, observed, expected = weight**_SHARPNESS, np.log(observed), np.log(expected)
    common = np.linalg.qr(np.column_stack([scale, scale * expected.mean(axis=0)]))[0]
    observed, expected = (part - part @ common @ common.T for part in (scale * observed, scale * expected))
    observed, expected = (part / (np.linalg.norm(part, axis=1, keepdims=True) + 1e-6) for part in (observed, expected))
    return observed @ expected.T


def votes(cells: Floats) -> Floats:
    """Weigh groups × types cells so that each type counts once: its groups all share its departure."""
    return cells / np.maximum(cells.sum(axis=0), _CELLS_OF_A_FULL_VOTE)


def shift_from(weighted_sum: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Join summed evidence with the prior. Return the shift, and the variance of its logarithm."""
    variance = 1 / (precision + 1 / constants.SHIFT_VARIANCE)
    return np.exp(weighted_sum * variance), variance


def log_frequencies(n_cells: Floats) -> Floats:
    """Return each type's log prior, from the number of cells that it was given."""
    return np.log((n_cells + 1) / (n_cells + 1).sum() + constants.LEAST_FREQUENCY)
