"""Sample the multilevel model with Stan, gene by gene, given the hyperparameters."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from cmdstanpy.utils import get_logger

from .._arrays import Floats, Ints, Seed
from .._parallel import progress, thread_count
from .design import Design
from .fit import fit_genes
from .posterior import Posterior, mixture_quantiles, sample_variance, with_typical_study
from .priors import Hyperparameters
from .stan_program import compiled_model

_OPTIONS: dict[str, Any] = {
    "chains": 4,
    "iter_warmup": 300,
    "iter_sampling": 500,
    "adapt_delta": 0.95,
    "inits": 0.5,
    "show_progress": False,
}
_LARGEST_R_HAT = 1.05
_MOST_DIVERGENT = 0.01


def sample_genes(
    counts: Floats, design: Design, prior: Hyperparameters, options: Mapping[str, Any], rng: Seed
) -> Posterior:
    """Sample the posterior of samples × genes ``counts``. Draws give no Bayes factor, so that is the fast fit's."""
    with _quiet():
        model = compiled_model()
        n_genes = counts.shape[1]
        posterior = replace(
            Posterior.unmeasured(n_genes, design), sampler_diagnostics=np.full((n_genes, design.n_types, 3), np.nan)
        )
        # One seed for all genes: a gene's draws do not depend on which others are sampled.
        seed = int(np.random.default_rng(rng).integers(2**31))
        settings: dict[str, Any] = _OPTIONS | {"seed": seed, "parallel_chains": thread_count()} | dict(options)
        with progress(n_genes, "Sampling genes") as bar:
            for gene, gene_counts in enumerate(design.arrange(counts)):
                if not np.isnan(gene_counts).all():
                    data, units = _stan_data(gene_counts, design, prior)
                    with tempfile.TemporaryDirectory() as folder:
                        fit = model.sample(data, output_dir=folder, **settings)
                        _summarise(fit, units, design, posterior, gene)
                bar.update()
    if design.n_studies == 1:
        alone = with_typical_study(posterior.mean, posterior.sd**2, posterior.overdispersion, prior)
        return replace(alone, converged=posterior.converged, sampler_diagnostics=posterior.sampler_diagnostics)
    return replace(posterior, study_log_bayes_factor=fit_genes(counts, design, prior).study_log_bayes_factor)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence cmdstanpy's lines for each chain. What they warn of is among the diagnostics."""
    logger = get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _stan_data(counts: Floats, design: Design, prior: Hyperparameters) -> tuple[dict[str, Any], Ints]:
    """Return the program's data for what measured the gene, and the units of the design that did."""
    measured = ~np.isnan(counts)
    units, sample_unit = np.unique(design.sample_unit[measured], return_inverse=True)
    types, unit_type = np.unique(design.unit_type[units], return_inverse=True)
    study = design.unit_study[units]
    varies = design.n_studies > 1
    shared = (np.bincount(study)[study] > 1) & varies & (prior.study_correlation > 0)
    shared_studies = np.unique(study[shared])
    data = {
        "n_samples": measured.sum(),
        "n_units": len(units),
        "n_types": len(types),
        "n_shared": len(shared_studies),
        "count": counts[measured],
        "log_size_factor": np.log(design.size_factor[measured]),
        "sample_unit": sample_unit + 1,
        "unit_type": unit_type + 1,
        "unit_study": shared * (np.searchsorted(shared_studies, study) + 1),
        "shared_loading": np.sqrt(shared * prior.study_correlation),
        "own_loading": np.sqrt(varies - shared * prior.study_correlation),
    }
    return data | prior._asdict(), units


def _summarise(fit: Any, units: Ints, design: Design, posterior: Posterior, gene: int) -> None:
    """Fill one gene's row of ``posterior`` from its draws."""
    types, unit_type = np.unique(design.unit_type[units], return_inverse=True)
    alpha, study_sd, abundance, log_overdispersion = (
        fit.stan_variable(name).T for name in ("alpha", "study_sd", "abundance", "log_overdispersion")
    )
    posterior.mean[gene, types], posterior.sd[gene, types] = alpha.mean(axis=1), alpha.std(axis=1)
    posterior.study_sd[gene, types] = study_sd.mean(axis=1)
    typical = np.bincount(unit_type, log_overdispersion.mean(axis=1)) / np.bincount(unit_type)
    posterior.overdispersion[gene, types] = np.exp(typical)
    predictive = study_sd**2 + sample_variance(np.exp(typical))[:, None]
    posterior.quantiles[gene, types] = mixture_quantiles(np.full_like(alpha, 1 / alpha.shape[1]), alpha, predictive)
    posterior.study_effect[gene, units] = (abundance - alpha[unit_type]).mean(axis=1)
    if design.n_studies > 1:
        correlation = np.full((design.n_types, design.n_types), np.nan)
        correlation[np.ix_(types, types)] = np.corrcoef(alpha)
        posterior.correlation[gene] = correlation[np.tril_indices(design.n_types, -1)]

    summary = fit.summary().filter(regex=r"^alpha\[", axis="index")
    divergent = fit.method_variables()["divergent__"].mean()
    diagnostics = np.broadcast_arrays(summary["R_hat"], summary["ESS_bulk"], divergent)
    posterior.sampler_diagnostics[gene, types] = np.column_stack(diagnostics)
    posterior.converged[gene] = summary["R_hat"].max(skipna=False) < _LARGEST_R_HAT and divergent < _MOST_DIVERGENT
