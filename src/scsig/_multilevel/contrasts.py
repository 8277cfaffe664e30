"""The uncertainty of a difference between two types, from a few numbers for each gene and type.

For linked types a and b, the posterior variance of α_a − α_b is

    conditional_a² + conditional_b² + unseen_a + unseen_b + link_a² + link_b² − 2 K_ab link_a link_b

`conditional` is the SD that would remain if the shared study effects were known. `link` comes from not knowing them,
less the part that moves all linked types alike and so cancels. Types of the same studies have it in common, and K is
its correlation. `unseen` is the type-specific study variance of a type that is in one study only, and the
`cluster_variance` of a type of few cells.
"""

import numpy as np

from .._arrays import Floats
from .design import Design
from .priors import Hyperparameters

# Chosen so that shuffled labels give next to no sure marker, among ten thousand genes and types of a dozen cells.
_VARIANCE_OF_ONE_CELL = 4.0
# A smaller type counts as this many cells. Its bursts make it unsure already, and more doubt about it as a rival would
# leave the other types no markers.
_FEWEST_CELLS = 12


def unseen_variance(design: Design, prior: Hyperparameters) -> Floats:
    """Return, per type, the typical variance of its own study effect if it is in one study only, and else 0."""
    return prior.typical_own_variance * (np.diff(design.type_start) == 1)


def cluster_variance(n_cells: Floats, design: Design) -> Floats:
    """Return, per type, the doubt whether its few cells stand for it. ``n_cells`` is per sample, NaN if sorted."""
    return _VARIANCE_OF_ONE_CELL / design.sum_samples_by_type(np.where(n_cells > 0, n_cells, np.inf)).clip(
        _FEWEST_CELLS
    )


def link_correlation(design: Design, prior: Hyperparameters) -> Floats:
    """Return K, types × types, as it is for a gene of typical variability that every study counted deeply."""
    coupling = np.zeros((design.n_types, design.n_studies))
    coupling[design.unit_type, design.unit_study] = 1 / prior.typical_own_variance
    weight = coupling / coupling.sum(axis=1, keepdims=True)  # of each study's u in the error of α
    of_studies = np.diag(coupling.sum(axis=0)) - coupling.T @ weight
    squared_sd = prior.study_correlation * prior.typical_study_sd**2
    linked = design.type_set[:, None] == design.type_set
    weight -= linked @ weight / linked.sum(axis=1, keepdims=True)
    covariance = weight @ np.linalg.solve(squared_sd * of_studies + np.diag(1 / design.study_scale), weight.T)
    # Types that are in all the same studies differ only in how a gene weighs them, which is not correlated.
    sd = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
    return covariance / np.outer(sd, sd)
