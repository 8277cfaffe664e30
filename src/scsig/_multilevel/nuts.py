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
from .bursts import abundance_scales
from .contrasts import unseen_variance
from .design import Design
from .fit import Counts, fit_genes
from .posterior import (
    Posterior,
    mixture_quantiles,
    sample_variance,
    single_study_variance,
    study_variance,
    with_typical_study,
)
from .priors import Hyperparameters
from .stan_program import compiled_model
from .stray import stray_variance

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
    counts: Counts, design: Design, prior: Hyperparameters, options: Mapping[str, Any], rng: Seed
) -> Posterior:
    """Sample the posterior of ``counts``. Draws give no Bayes factor, so that is the fast fit's."""
    posterior = replace(
        Posterior.unmeasured(len(counts), design), sampler_diagnostics=np.full((len(counts), design.n_types, 3), np.nan)
    )
    for gene, units, fit in draw_genes(counts, design, prior, options, rng):
        _summarise(fit, units, design, prior, posterior, gene)
    if design.n_studies == 1:
        alone = with_typical_study(posterior.mean, posterior.conditional_sd**2, posterior.overdispersion, prior)
        return replace(alone, converged=posterior.converged, sampler_diagnostics=posterior.sampler_diagnostics)
    return replace(posterior, study_log_bayes_factor=fit_genes(counts, design, prior).study_log_bayes_factor)


def draw_genes(
    counts: Counts, design: Design, prior: Hyperparameters, options: Mapping[str, Any], rng: Seed
) -> Iterator[tuple[int, Ints, Any]]:
    """Yield each measured gene's position, the units that measured it, and its draws, which last until the next."""
    values = design.arrange(counts.values)
    burst = np.ones_like(values) if counts.burst is None else design.arrange(counts.burst)
    with _quiet():
        model = compiled_model()
        # One seed for all genes: a gene's draws do not depend on which others are sampled.
        seed = int(np.random.default_rng(rng).integers(2**31))
        settings: dict[str, Any] = _OPTIONS | {"seed": seed, "parallel_chains": thread_count()} | dict(options)
        with progress(len(counts), "Sampling genes") as bar:
            for gene in range(len(counts)):
                if not np.isnan(values[gene]).all():
                    data, units = _stan_data(values[gene], burst[gene], design, prior)
                    with tempfile.TemporaryDirectory() as folder:
                        yield gene, units, model.sample(data, output_dir=folder, **settings)
                bar.update()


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


def _stan_data(counts: Floats, burst: Floats, design: Design, prior: Hyperparameters) -> tuple[dict[str, Any], Ints]:
    """Return the program's data for what measured the gene, and the units of the design that did."""
    measured = ~np.isnan(counts)
    units, sample_unit = np.unique(design.sample_unit[measured], return_inverse=True)
    types, unit_type = np.unique(design.unit_type[units], return_inverse=True)
    studies, unit_study = np.unique(design.unit_study[units], return_inverse=True)
    shared = design.n_studies > 1 and prior.study_correlation > 0
    data = {
        "n_samples": measured.sum(),
        "n_units": len(units),
        "n_types": len(types),
        "n_shared": len(studies) * shared,
        "count": (counts / burst)[measured],
        "log_size_factor": np.log(design.size_factor / burst)[measured],
        "sample_unit": sample_unit + 1,
        "unit_type": unit_type + 1,
        "unit_study": (unit_study + 1) * shared,
        "study_scale": np.sqrt(design.study_scale[studies]) if shared else [],
        "own_loading": (np.bincount(unit_type)[unit_type] > 1) * np.sqrt(1 - prior.study_correlation),
        "stray_variance": stray_variance((counts / burst)[None], (design.size_factor / burst)[None], design)[0, units],
        "type_dispersion": design.type_dispersion[design.unit_type[units]],
        "abundance_scale": abundance_scales(burst[None], design, prior.abundance_scale)[0, types],
    }
    return prior._asdict() | data, units


def _summarise(fit: Any, units: Ints, design: Design, prior: Hyperparameters, posterior: Posterior, gene: int) -> None:
    """Fill one gene's row of ``posterior`` from its draws."""
    types, unit_type = np.unique(design.unit_type[units], return_inverse=True)
    n_studies = np.bincount(unit_type)
    alpha, abundance, log_overdispersion = (
        fit.stan_variable(name).T for name in ("reported_alpha", "abundance", "log_overdispersion")
    )
    shared_variance = prior.study_correlation * fit.stan_variable("shared_scale") ** 2
    of_studies = study_variance(fit.stan_variable("study_sd").T, shared_variance, n_studies, prior)
    lone_variance = single_study_variance(n_studies, prior)
    from_studies, link_variance = _through_shared_effects(fit, alpha, design.type_set[types])
    conditional = (alpha - from_studies).var(axis=1)
    overdispersion = np.exp(np.bincount(unit_type, log_overdispersion.mean(axis=1)) / n_studies)
    predictive = of_studies + (lone_variance + fit.stan_variable("stray")[0] + sample_variance(overdispersion))[:, None]

    at = gene, types
    posterior.mean[at], posterior.sd[at] = alpha.mean(axis=1), np.sqrt(alpha.var(axis=1) + lone_variance)
    posterior.conditional_sd[at] = np.sqrt(conditional + lone_variance - unseen_variance(design, prior)[types])
    posterior.link_sd[at], posterior.study_sd[at] = np.sqrt(link_variance), np.sqrt(of_studies).mean(axis=1)
    posterior.overdispersion[at] = overdispersion
    posterior.quantiles[at] = mixture_quantiles(np.full_like(alpha, 1 / alpha.shape[1]), alpha, predictive)
    posterior.study_effect[gene, units] = (abundance - alpha[unit_type]).mean(axis=1)

    summary = fit.summary().filter(regex=r"^reported_alpha\[", axis="index")
    divergent = fit.method_variables()["divergent__"].mean()
    diagnostics = np.broadcast_arrays(summary["R_hat"], summary["ESS_bulk"], divergent)
    posterior.sampler_diagnostics[gene, types] = np.column_stack(diagnostics)
    posterior.converged[gene] = summary["R_hat"].max(skipna=False) < _LARGEST_R_HAT and divergent < _MOST_DIVERGENT


def _through_shared_effects(fit: Any, alpha: Floats, type_set: Ints) -> tuple[Floats, Floats]:
    """Return the part of the types × draws of α that u predicts, and its variance around the linked types' average."""
    draws = fit.stan_variables()
    if "shared_effect" not in draws:  # Stan writes no empty vector.
        return 0 * alpha, np.zeros(len(alpha))
    effect = draws["shared_effect"] * draws["shared_scale"][:, None]
    effect -= effect.mean(axis=0)
    predicted = (effect @ np.linalg.lstsq(effect, alpha.T, rcond=None)[0]).T
    linked = type_set[:, None] == type_set
    return predicted, (predicted - linked @ predicted / linked.sum(axis=1, keepdims=True)).var(axis=1)
