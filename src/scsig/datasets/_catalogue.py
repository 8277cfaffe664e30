"""A simulated catalogue of sorted samples, drawn from the multilevel model."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Seed
from .._data import keys
from .._data.limits import require_memory
from ._truth import numbered, require_at_least
from ._world import World, study_sizes


def catalogue(
    *,
    n_samples: int = 80,
    n_studies: int = 8,
    n_genes: int = 800,
    n_types: int = 5,
    types_per_study: int = 3,
    depth: float = 1e6,
    study_sd: float = 0.4,
    study_correlation: float = 0.7,
    missing: float = 0.1,
    rng: Seed = 0,
) -> AnnData:
    """Simulate negative-binomial counts of sorted samples from several unbalanced studies, with known truth.

    This is the tissue of :func:`atlas` at the level of samples. Overdispersion differs by gene, type and study, and
    falls with abundance.

    Parameters
    ----------
    n_samples, n_studies, n_genes, n_types
        The size of the catalogue. The second study has the most samples.
    types_per_study
        Types that a study sorts, if it has that many samples. It is raised if some type would have no study.
    depth
        Typical counts in a sample.
    study_sd, study_correlation, missing, rng
        As in :func:`atlas`.

    Returns
    -------
    Samples × genes dense counts, NaN where unmeasured, with ``obs["cell_type"]``, ``obs["lineage"]``,
    ``obs["study"]``, the truth that :func:`atlas` has, and

    ``obs["true_size_factor"]``
        The sample's depth in millions: expected counts are this times the exponential of the log mean.
    ``var["true_study_sd"]``
        The SD of each gene's study effects.

    Examples
    --------
    >>> import scsig
    >>> scsig.datasets.catalogue(n_samples=30, n_studies=4, depth=1e4).shape
    (30, 800)
    """
    require_at_least(1, n_studies=n_studies, types_per_study=types_per_study)
    require_at_least(max(n_studies, n_types), n_samples=n_samples)
    require_memory(4.0 * n_samples * n_genes, f"Simulating {n_samples:,} samples", "Ask for fewer samples or genes.")
    world, random = World.draw(n_genes, n_types, rng)
    measured = world.measured(n_studies, missing, random)
    sizes = study_sizes(n_samples, n_studies)
    size_factors = depth / 1e6 * random.lognormal(0, 0.3, n_samples)
    while np.minimum(sizes, types_per_study).sum() < n_types:
        types_per_study += 1

    counts = np.empty((n_samples, n_genes), dtype=np.float32)
    types: list[int] = []
    next_type = 0
    for study, size in enumerate(sizes):
        n_sorted = min(size, types_per_study, n_types)
        log_mean = world.study_log_mean(study_sd, study_correlation, random)
        overdispersion = np.exp(random.normal(-3.2 - 0.4 * (log_mean - np.log(1e6 / n_genes)), 0.5))
        for cell_type in (next_type + np.arange(size) % n_sorted) % n_types:
            row, spread = len(types), overdispersion[:, cell_type]
            expected = size_factors[row] * np.exp(log_mean[:, cell_type]) * random.gamma(1 / spread, spread)
            counts[row] = np.where(measured[:, study], random.poisson(expected), np.nan)
            types.append(cell_type)
        next_type += n_sorted

    obs = world.labels(np.array(types)) | {
        keys.STUDY: pd.Categorical(numbered("study", n_studies).repeat(sizes)),
        "true_size_factor": size_factors,
    }
    samples = world.describe(AnnData(counts, obs=pd.DataFrame(obs, numbered("sample", n_samples))))
    samples.var["true_study_sd"] = study_sd * world.study_sensitivity
    return samples
