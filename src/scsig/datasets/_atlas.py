"""A simulated single-cell atlas of several studies."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._arrays import Seed
from .._data import keys
from .._data.limits import require_memory
from ._truth import numbered, require_at_least
from ._world import World, study_sizes


def atlas(
    *,
    n_studies: int = 5,
    n_genes: int = 800,
    n_types: int = 5,
    donors_per_study: int = 3,
    cells_per_donor: int = 150,
    depth: float = 1000,
    study_sd: float = 0.4,
    study_correlation: float = 0.7,
    donor_sd: float = 0.2,
    missing: float = 0.1,
    rng: Seed = 0,
) -> AnnData:
    """Simulate single-cell counts from several unbalanced studies, with known truth.

    The first study has every type and gene. The second has the most donors. Each study after the first lacks one
    type (if there are more than two) and some genes. :func:`catalogue` and :func:`cohort` measure the same tissue
    when given the same ``n_genes``, ``n_types`` and integer ``rng``.

    Parameters
    ----------
    n_studies, n_genes, n_types
        The size of the atlas. The first types are T, Monocyte, B, Dendritic, NK and Neutrophil.
    donors_per_study
        The mean number of donors in a study.
    cells_per_donor
        Cells of each donor.
    depth
        Typical counts in a lymphoid cell. Myeloid cells hold nearly twice the RNA.
    study_sd, study_correlation
        The typical log-scale SD of a study's effect on a gene, and its correlation between types.
    donor_sd
        The log-scale SD of a donor's effect on a gene.
    missing
        The share of genes that each study after the first does not measure.
    rng
        Seed or generator.

    Returns
    -------
    Cells × genes sparse counts, with

    ``obs["cell_type"]``, ``obs["lineage"]``, ``obs["donor"]``, ``obs["study"]``
        Labels. Each type belongs to one lineage.
    ``varm["measured"]``
        Which genes each study measured. ``X`` is zero for the others.
    ``varm["true_log_mean"]``
        Genes × types study-free expression, as the natural log of counts per million.
    ``var["marker_of"]``
        The type that a gene was made a marker of, if any.
    ``uns["true_rna_per_cell"]``
        The relative amount of RNA in a cell of each type.

    Examples
    --------
    >>> import scsig
    >>> cells = scsig.datasets.atlas()
    >>> cells.shape, list(cells.obs["cell_type"].cat.categories)
    ((2250, 800), ['B', 'Dendritic', 'Monocyte', 'NK', 'T'])
    """
    require_at_least(1, n_studies=n_studies, donors_per_study=donors_per_study, cells_per_donor=cells_per_donor)
    n_donors = n_studies * donors_per_study
    n_bytes = 16.0 * cells_per_donor * (n_donors * min(n_genes, 2 * depth) + n_genes)
    require_memory(n_bytes, f"Simulating {n_donors * cells_per_donor:,} cells", "Ask for fewer cells or genes.")
    world, random = World.draw(n_genes, n_types, rng)
    measured = world.measured(n_studies, missing, random)
    sizes = study_sizes(n_donors, n_studies)

    counts, types = [], []
    for study, size in enumerate(sizes):
        log_mean = world.study_log_mean(study_sd, study_correlation, random)
        present = (np.arange(n_types) != study % n_types) | (study == 0) | (n_types <= 2)
        for _ in range(size):
            per_cell = np.exp(log_mean + world.effects(donor_sd, 0.5, random)) * world.rna_per_cell * depth / 1e6
            fractions = random.dirichlet(40 * n_types * world.typical_fractions * present)
            types.append(random.choice(n_types, cells_per_donor, p=fractions))
            expected = (per_cell.T * measured[:, study])[types[-1]] * random.lognormal(0, 0.3, (cells_per_donor, 1))
            counts.append(sparse.csr_matrix(random.poisson(expected).astype(np.float32)))

    studies = numbered("study", n_studies)
    obs = world.labels(np.concatenate(types)) | {
        "donor": pd.Categorical(numbered("donor", n_donors).repeat(cells_per_donor)),
        keys.STUDY: pd.Categorical(studies.repeat(sizes * cells_per_donor)),
    }
    cells = AnnData(sparse.vstack(counts), obs=pd.DataFrame(obs, numbered("cell", n_donors * cells_per_donor)))
    world.describe(cells).varm[keys.MEASURED] = pd.DataFrame(measured, world.genes, studies)
    return cells
