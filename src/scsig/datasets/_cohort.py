"""A simulated bulk cohort."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Seed
from .._data.messages import unknown_name
from ._truth import mixed_bulk, require_room_for_profiles
from ._world import World

_CHANGED_GENES = 20


def cohort(
    *,
    n_samples: int = 24,
    n_genes: int = 800,
    n_types: int = 5,
    depth: float = 1e6,
    study_sd: float = 0.4,
    study_correlation: float = 0.7,
    platform_sd: float = 0.5,
    donor_sd: float = 0.2,
    changed_type: str = "T",
    fold_change: float = 4.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate bulk counts as a new study of the tissue of :func:`atlas`, with known truth.

    Every second sample is a case, in which one cell type expresses 20 genes more highly.

    Parameters
    ----------
    n_samples, n_genes, n_types
        The size of the cohort.
    depth
        Typical counts in a sample.
    study_sd, study_correlation, donor_sd, rng
        As in :func:`atlas`.
    platform_sd
        The log-scale SD of a further per-gene shift that all types share.
    changed_type, fold_change
        The type whose expression differs in cases, and by what factor.

    Returns
    -------
    Samples × genes counts, with the truth that :func:`atlas` has, and

    ``obsm["true_fractions"]``, ``obsm["true_rna_shares"]``
        Each type's share of the cells, and of the RNA.
    ``layers["true_<cell type>"]``
        Per-sample profiles. Weighted by the cell fractions, they sum to the expected counts.
    ``obs["group"]``, ``var["changed_in"]``
        ``"control"`` or ``"case"``, and the type in which a gene differs between them, if any.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort()
    >>> bulk.obsm["true_fractions"].shape, int((bulk.var["changed_in"] == "T").sum())
    ((24, 5), 20)
    """
    require_room_for_profiles(n_samples, n_genes, n_types)
    world, atlas_random = World.draw(n_genes, n_types, rng)
    if changed_type not in world.cell_types:
        raise unknown_name("cell type", changed_type, world.cell_types)
    (random,) = atlas_random.spawn(1)  # Or the cohort would repeat the draws of the atlas's studies.
    log_mean = world.study_log_mean(study_sd, study_correlation, random) + world.effects(platform_sd, 1, random)
    profiles = np.empty((n_types, n_samples, n_genes))
    for sample in range(n_samples):
        profiles[:, sample] = (np.exp(log_mean + world.effects(donor_sd, 0.5, random)) * world.rna_per_cell).T

    changed = world.cell_types.get_loc(changed_type)
    expressed = world.log_mean[:, changed] >= np.median(world.log_mean[:, changed])
    genes = random.permutation(np.flatnonzero(expressed & (world.marker_of < 0)))[:_CHANGED_GENES]
    profiles[changed, 1::2, genes] *= fold_change

    fractions = random.dirichlet(2 * n_types * world.typical_fractions, n_samples)
    totals = np.einsum("st,tsg->s", fractions, profiles)
    profiles *= (depth * random.lognormal(0, 0.2, n_samples) / totals)[:, None]
    bulk = world.describe(mixed_bulk(fractions, profiles, world.genes, world.cell_types))
    bulk.X = random.poisson(bulk.X).astype(np.float32)
    bulk.obs["group"] = pd.Categorical.from_codes(np.arange(n_samples) % 2, ["control", "case"])
    bulk.var["changed_in"] = pd.Categorical.from_codes(np.isin(np.arange(n_genes), genes) - 1, [changed_type])
    return bulk
