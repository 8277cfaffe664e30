"""Move the difference between groups, in purified profiles, to the types that it was traced to."""

import numpy as np

from ..._arrays import Floats

_ROUNDS = 4
_LEAST_LEVERAGE = 0.05  # A type whose share of a gene differs less between the groups keeps its expression.


def reassign(
    profiles: Floats, shares: Floats, exposure: Floats, weights: Floats, effects: Floats, probability: Floats
) -> Floats:
    """Return types × samples × genes ``profiles`` that follow the ``exposure`` by types × genes log ``effects``.

    Weighted by the types × samples ``shares``, they keep their sum, so all types share what the effects leave over.
    ``weights`` sum samples' values to their slope on the exposure, given the covariates. NaN stays NaN.
    """
    # In units of two SDs, as in `Comparison`. The samples may be only some of those that were compared.
    scale, weights = 2 * exposure.std(), weights - weights.mean()
    exposure, effects = (exposure - exposure.mean()) / scale, effects * scale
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
