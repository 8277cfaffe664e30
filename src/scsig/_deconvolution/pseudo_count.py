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


def without_pseudo_count(cohort: Cohort, prior: Prior, weights: Floats) -> Prior | None:
    """Return the prior of ``x`` if ``prior`` turns out to describe ``1 + x``."""
    if not -1e-9 <= prior.log_median.min() < _NEAR_ZERO:
        return None
    subtracted = replace(prior, log_mean=np.log(np.maximum(np.expm1(prior.log_mean), _LEAST_MEAN)))
    genes = gene_choice.heaviest(weights)
    markers = cohort.of_genes(genes)

    def misfit(candidate: Prior) -> float:
        candidate = with_unexplained(candidate.of_genes(genes))
        gap = departure(markers, candidate, fit_level(markers, candidate, weights[genes], 0.0))
        return float(np.abs(gap.value) @ weights[genes])

    return subtracted if misfit(subtracted) < misfit(prior) else None
