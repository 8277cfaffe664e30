"""Tell moments of ``log(1 + x)`` from moments of ``log x``, by which of the two fits the bulk."""

from dataclasses import replace

import numpy as np

from .._arrays import Floats
from . import gene_choice
from .inputs import Cohort, Prior
from .level import departure, fit_level
from .unexplained import with_unexplained

_NEAR_ZERO = 0.1
_LEAST_MEAN = 1e-3


def without_pseudo_count(log_mean: Floats) -> Floats:
    """Turn the log mean of ``1 + x`` into that of ``x``."""
    return np.log(np.maximum(np.expm1(log_mean), _LEAST_MEAN))


def has_pseudo_count(cohort: Cohort, prior: Prior, weights: Floats) -> bool:
    """Tell whether ``prior`` describes ``1 + x``, where the bulk holds ``x``."""
    if not -1e-9 <= prior.log_median.min() < _NEAR_ZERO:
        return False
    genes = gene_choice.heaviest(weights)
    markers = cohort.of_genes(genes)

    def misfit(candidate: Prior) -> float:
        candidate = with_unexplained(candidate.of_genes(genes))
        gap = departure(markers, candidate, fit_level(markers, candidate, weights[genes], 0.0))
        return float(np.abs(gap.value) @ weights[genes])

    return misfit(replace(prior, log_mean=without_pseudo_count(prior.log_mean))) < misfit(prior)
