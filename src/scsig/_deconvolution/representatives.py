"""Choose the samples that a cohort is learnt from: no odd ones, no repeats, and no more than it takes."""

import numpy as np

from .._arrays import Bools, Floats, Ints
from .inputs import Samples
from .likelihood import PSEUDO_READS
from .model import median_of_measured

MOST_SAMPLES = 80
# Distances are root mean squares of log ratios, over genes.
_SAME_SAMPLE_DISTANCE = 0.05
_ODD_DISTANCE_RATIO = 3.0  # To the median sample's distance from the cohort's middle.
_LEAST_SAMPLES_TO_TELL_ODD = 4


def representatives(samples: Samples, eligible: Bools) -> tuple[Ints, Bools]:
    """Return the samples to learn from, among the ``eligible``, and mark those that are far from the others.

    Samples are ordered by their distance from the middle, so the order in which they came does not matter.
    """
    pseudo_count = PSEUDO_READS * np.median(samples.one_read) + 0.01 * np.nanmedian(samples.pooled().expression)
    values = np.log(samples.expression + np.float32(pseudo_count))
    distance = _distance_from_middle(values, np.flatnonzero(eligible))
    candidates = _spaced(np.flatnonzero(eligible)[np.argsort(distance[eligible], kind="stable")], 2 * MOST_SAMPLES)
    candidates = candidates[~_repeats(values[candidates])]

    distance = _distance_from_middle(values, candidates)
    odd = (distance > _ODD_DISTANCE_RATIO * np.median(distance[candidates])) & (
        len(candidates) >= _LEAST_SAMPLES_TO_TELL_ODD
    )
    typical = candidates[~odd[candidates]]
    if len(typical) > MOST_SAMPLES:
        # Evenly spaced along the cohort's main difference, any choice of samples has nearly the same mean.
        typical = _spaced(typical[np.argsort(_first_component(values[typical]), kind="stable")], MOST_SAMPLES)
    return typical, odd


def _spaced(rows: Ints, most: int) -> Ints:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)]


def _first_component(values: Floats) -> Floats:
    centred = np.nan_to_num(values - median_of_measured(values.T))
    scores = np.linalg.eigh(centred @ centred.T)[1][:, -1]
    return scores * np.sign(np.sum(scores**3))


def _distance_from_middle(values: Floats, rows: Ints) -> Floats:
    squares = (values - median_of_measured(values[rows].T)) ** 2
    return np.sqrt(np.nansum(squares, axis=1) / np.isfinite(squares).sum(axis=1).clip(1))


def _repeats(values: Floats) -> Bools:
    """Mark the rows that are as good as an earlier one, on the genes that both measured."""
    measured, known = np.isfinite(values).astype(float), np.nan_to_num(values).astype(float)
    squares = known**2 @ measured.T
    mean_square = (squares + squares.T - 2 * known @ known.T) / (measured @ measured.T).clip(1)
    return np.tril(mean_square < _SAME_SAMPLE_DISTANCE**2, -1).any(axis=1)
