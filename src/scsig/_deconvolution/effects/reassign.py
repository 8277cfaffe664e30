"""Move the difference between groups, in purified profiles, to the types that it was traced to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._arrays import Bools, Floats, Ints
from ..._parallel import map_blocks

_VALUES_IN_A_BLOCK = 200_000
_ROUNDS = 4
_LEAST_LEVERAGE = 0.05  # A type whose share of a gene differs less between the groups keeps its expression.


@dataclass(frozen=True)
class Changes:
    """What a test of expression found."""

    compared: Bools  # samples: those that the next two fields describe
    exposure: Floats
    weights: Floats  # They sum samples' values to their slope on the exposure, given the covariates.
    log2_fold: Floats  # types × genes, per unit of exposure
    probability: Floats  # types × genes


def reassign(profiles: Sequence[Floats], shares: Floats, changes: Changes, wanted: Ints) -> Floats:
    """Return the ``wanted`` ones of all types' samples × genes ``profiles``, made to follow the ``changes``.

    Weighted by the samples × types ``shares``, the types keep their sum, so all share what the changes leave over.
    NaN stays NaN, and a sample that was not compared becomes NaN.
    """
    result, rows = np.full((len(wanted), *profiles[0].shape), np.nan, np.float32), changes.compared

    def work(genes: slice) -> None:
        some = np.array([profile[rows, genes] for profile in profiles], dtype=float)
        result[:, rows, genes] = _moved(some, shares[rows].T, changes, genes)[wanted]

    map_blocks(work, result.shape[2], max(_VALUES_IN_A_BLOCK // shares.size, 1))
    return result


def _moved(profiles: Floats, shares: Floats, changes: Changes, genes: slice) -> Floats:
    """Move the types × samples × genes ``profiles`` of some ``genes``."""
    # In units of two SDs, as in `Comparison`. The samples may be only some of those that were compared.
    scale, weights = 2 * changes.exposure.std(), changes.weights - changes.weights.mean()
    exposure = (changes.exposure - changes.exposure.mean()) / scale
    effects, probability = np.log(2) * scale * changes.log2_fold[:, genes], changes.probability[:, genes]
    weights = weights / (weights @ exposure)
    logs, shares = np.log(np.nan_to_num(profiles).clip(min=1e-30)), shares[:, :, None]
    total = np.sum(shares * np.exp(logs), axis=0)
    # A sample without reads of a gene, or without a value, takes no part in the slope.
    seen = profiles > 0
    centred = np.where(seen, logs - np.sum(logs * seen, axis=1, keepdims=True) / seen.sum(axis=1)[:, None].clip(1), 0)
    logs = logs + (effects - weights @ centred)[:, None, :] * exposure[:, None]

    # Purification split the gene between the types without knowing of the change. Set the changed types' expression so
    # that their effects explain the bulk's.
    for _ in range(_ROUNDS):
        parts = shares * np.exp(logs)
        left_over = weights @ np.log(total / parts.sum(axis=0))
        leverage = weights @ (np.sum(parts * probability[:, None, :], axis=0) / parts.sum(axis=0))
        step = (left_over * leverage / (leverage**2 + _LEAST_LEVERAGE**2)).clip(-0.3, 0.3)
        logs += (step * probability)[:, None, :]
    moved = np.exp(logs)
    return np.where(seen, moved * total / np.sum(shares * moved, axis=0), profiles)
