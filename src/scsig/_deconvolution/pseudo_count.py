"""Tell moments of ``log(1 + x)`` from moments of ``log x``, by which of the two fits the bulk."""

from dataclasses import replace

import numpy as np

from .._arrays import Floats, Ints
from . import gene_choice
from .centre import starting_centre
from .inputs import Cohort, Prior
from .model import Components, build_model, completed
from .rna_content import per_unit_of_rna

_NEAR_ZERO = 0.1
_LEAST_MEAN = 1e-3


def without_pseudo_count(log_mean: Floats) -> Floats:
    """Turn the log mean of ``1 + x`` into that of ``x``."""
    return np.log(np.maximum(np.expm1(log_mean), _LEAST_MEAN))


def has_pseudo_count(cohort: Cohort, columns: Ints, prior: Prior, components: Components) -> bool:
    """Tell whether ``prior`` describes ``1 + x``, where the bulk holds ``x``."""
    if not -1e-9 <= np.nanmin(prior.log_median) < _NEAR_ZERO:
        return False
    pooled = cohort.take(columns, np.flatnonzero(~cohort.failed)).pooled()
    expressed = np.flatnonzero(pooled.expression[0] > 0)
    prior, pooled = completed(prior.of_genes(expressed)), pooled.of_genes(expressed)
    merits = gene_choice.marker_merits(prior, components)

    def mismatch(candidate: Prior) -> float:
        return starting_centre(
            build_model(per_unit_of_rna(candidate)[0], components), pooled, len(cohort), merits
        ).mismatch

    return mismatch(replace(prior, log_mean=without_pseudo_count(prior.log_mean))) < mismatch(prior)
