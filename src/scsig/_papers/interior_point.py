"""Linear ν-SVR by an interior-point method, which takes about 20 Newton steps whatever the number of types."""

import numpy as np

from .._arrays import Floats

_SMALLEST_GAP, _MOST_STEPS = 1e-10, 200


def exact_svr_weights(design: Floats, target: Floats, nu: float) -> Floats:
    """Minimise ``|w|² / 2 + ν n ε + Σ max(|target − design @ w − b| − ε, 0)`` over w, b and ε, and return w."""
    n_genes, n_types = design.shape
    # Each gene gives a constraint on (w, b, ε) from either side: rows @ unknowns + excess − slack = bound.
    with_intercept = np.column_stack([design, np.ones(n_genes)])
    rows = np.column_stack([np.vstack([with_intercept, -with_intercept]), np.ones(2 * n_genes)])
    bound, ridge = np.r_[target, -target], np.diag(np.r_[np.ones(n_types), 0, 0])
    cost, unknowns = np.r_[np.zeros(n_types + 1), nu * n_genes], np.zeros(n_types + 2)
    slack, excess, dual = 1 + (-bound).clip(0), 1 + bound.clip(0), np.full(2 * n_genes, nu / 2)
    step = 0.7
    for _ in range(_MOST_STEPS):
        # At the optimum, slack × dual and excess × (1 − dual) are 0. A step aims them at a share of their mean.
        room = 1 - dual
        if (gap := (slack @ dual + excess @ room) / (4 * n_genes)) < _SMALLEST_GAP:
            break
        aim, stiffness = gap * max((1 - step) ** 2, 0.02), 1 / (excess / room + slack / dual)
        shortfall = bound - rows @ unknowns + aim / dual - aim / room
        curvature = ridge + (rows.T * stiffness) @ rows
        curvature += np.diag(1e-14 * curvature.diagonal())  # b and ε need not be unique.
        move = np.linalg.solve(curvature, rows.T @ (dual + stiffness * shortfall) - ridge @ unknowns - cost)
        dual_move = stiffness * (shortfall - rows @ move)
        slack_move, excess_move = (aim - slack * dual_move) / dual - slack, (aim + excess * dual_move) / room - excess
        losses = [-slack_move / slack, -excess_move / excess, -dual_move / dual, dual_move / room]
        step = 0.99 / max(np.max(losses), 0.99)  # All four stay positive.
        unknowns, dual = unknowns + step * move, dual + step * dual_move
        slack, excess = slack + step * slack_move, excess + step * excess_move
    return unknowns[:n_types]
