"""How far each study lies from the others, for all genes alike.

Droplet cells differ far more from sorted bulk samples than those do among themselves. Without a scale for each study,
the fit would blame that difference on the one type that both platforms measured, and would distort that type.
"""

import numpy as np

from .._arrays import Floats
from .design import Design

_LEAST_COUNTS = 5
_PRIOR_GENES = 20  # So many typical genes are added to each study's own.
_PRIOR_STUDIES = 4  # The same for the variability of a gene.
_LEAST_SCALE = 0.05
_ROUNDS = 25


def estimate_study_scale(counts: Floats, design: Design) -> Floats:
    """Return s², each study's variance relative to the average, from samples × abundant genes, by EM on log means."""
    total, depth = design.totals_by_unit(design.arrange(counts), design.size_factor)
    used = total >= _LEAST_COUNTS
    used &= design.sum_by_type(used * 1)[:, design.unit_type] > 1
    if not used.any():
        return np.ones(design.n_studies)
    expression, noise = np.log(np.where(used, total / np.maximum(depth, 1e-300), 1)), 1 / np.maximum(total, 1)
    n_of_study = np.bincount(design.unit_study, used.sum(axis=0))
    n_types = np.bincount(design.unit_study, used.any(axis=0)).clip(1)
    of_study, of_gene = np.ones(design.n_studies), np.full((len(total), 1), 0.25)
    for _ in range(_ROUNDS):
        variance = of_gene * of_study[design.unit_study]
        weight = used / (variance + noise)
        precision = np.maximum(design.sum_by_type(weight), 1e-300)[:, design.unit_type]
        residual = expression - design.sum_by_type(weight * expression)[:, design.unit_type] / precision
        # The expected square of each unit's study effect, over its present variance.
        ratio = used * (1 + variance * weight * (weight * residual**2 + weight / precision - 1))
        squares = (ratio * of_gene).sum(axis=1, keepdims=True)
        typical = squares.sum() / used.sum()
        of_gene = (squares + _PRIOR_STUDIES * typical) / (used.sum(axis=1, keepdims=True) + _PRIOR_STUDIES)
        squares = of_study * np.bincount(design.unit_study, ratio.sum(axis=0))
        of_study = np.maximum((squares + _PRIOR_GENES) / (n_of_study + _PRIOR_GENES), _LEAST_SCALE)
        # Studies that agree closely in a single type tend to be of one lab, and must not draw the mean to themselves.
        of_study = of_study.clip(np.quantile(of_study[n_of_study > 0], 0.5, method="lower") / n_types)
        of_study /= of_study[n_of_study > 0].mean()
    return np.where(n_of_study > 0, of_study, 1.0)
