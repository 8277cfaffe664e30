"""The simulation of the BLADE paper."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Seed
from ._truth import mixed_bulk, numbered, require_at_least, require_room_for_profiles


def blade_simulation(
    *,
    n_samples: int = 20,
    n_genes: int = 500,
    n_types: int = 10,
    sigma: float = 1.0,
    log_mean_sd: float = 1.5,
    rng: Seed = 0,
) -> tuple[AnnData, pd.DataFrame, pd.DataFrame]:
    """Simulate bulk samples as in the BLADE paper: log-normal profiles, mixed in flat Dirichlet fractions.

    Parameters
    ----------
    n_samples, n_genes, n_types
        The size of the simulation.
    sigma
        The log-scale SD of a gene's expression in a type, between samples.
    log_mean_sd
        The SD of the types' log means. The paper gives both "a standard deviation of 1.5" and "N(0, 2)".
    rng
        Seed or generator.

    Returns
    -------
    bulk
        Samples × genes linear expression without noise, with ``obsm["true_fractions"]``,
        ``obsm["true_rna_shares"]``, ``layers["true_<cell type>"]`` and ``varm["true_log_mean"]``.
    log_mean, log_sd
        The true genes × types moments, for :func:`scsig.pp.reference_from_moments`.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_genes=200, n_types=5)
    >>> bulk.shape, log_mean.shape
    ((20, 200), (200, 5))
    """
    require_room_for_profiles(n_samples, n_genes, n_types)
    require_at_least(0, sigma=sigma, log_mean_sd=log_mean_sd)
    random = np.random.default_rng(rng)
    genes, cell_types = numbered("gene", n_genes), numbered("type", n_types)
    log_mean = pd.DataFrame(random.normal(0, log_mean_sd, (n_genes, n_types)), genes, cell_types)
    profiles = random.lognormal(log_mean.to_numpy().T[:, None], sigma, (n_types, n_samples, n_genes))
    bulk = mixed_bulk(random.dirichlet(np.ones(n_types), n_samples), profiles, genes, cell_types)
    bulk.varm["true_log_mean"] = log_mean.copy()
    return bulk, log_mean, pd.DataFrame(float(sigma), genes, cell_types)
