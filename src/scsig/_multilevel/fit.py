"""Fit all genes, block by block, on threads or on a Dask cluster."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._arrays import Floats, Ints
from .._parallel import blocks, map_blocks, progress
from .design import Design
from .empirical_bayes import estimate, gradient_terms
from .posterior import Posterior, fit_block
from .priors import Hyperparameters

Outcome = TypeVar("Outcome")

# Sizes in units, each of which has a table of about 1 kB.
_UNITS_PER_BLOCK = 4_000
_UNITS_PER_TASK = 50_000
_UNITS_FOR_HYPERPARAMETERS = 8_000
_LEAST_GENES_FOR_HYPERPARAMETERS = 150
_LEAST_TASKS = 16


def estimate_hyperparameters(
    counts: Floats, design: Design, given: Mapping[str, float], by_name: Ints
) -> Hyperparameters:
    """Estimate the hyperparameters on genes spread evenly over the range of abundance.

    ``by_name`` sorts the genes by name. It breaks ties, so that the choice does not depend on their order.
    """
    total, depth = np.zeros((2, counts.shape[1]))
    for sample, size_factor in zip(design.samples, design.size_factor, strict=True):
        total += np.fmax(counts[sample], 0)
        depth += size_factor * ~np.isnan(counts[sample])
    candidates = by_name[depth[by_name] > 0]
    ascending = candidates[np.argsort((total[candidates] / depth[candidates]).astype(np.float32), kind="stable")]
    n_genes = min(len(ascending), max(_LEAST_GENES_FOR_HYPERPARAMETERS, _UNITS_FOR_HYPERPARAMETERS // design.n_units))
    chosen = counts[:, ascending[((np.arange(n_genes) + 0.5) * len(ascending) / n_genes).astype(int)]]

    def gradient(prior: Hyperparameters) -> Floats:
        size = _genes_in(_UNITS_FOR_HYPERPARAMETERS // 4 + design.n_units, design)
        return np.concatenate(map_blocks(lambda genes: gradient_terms(chosen[:, genes], design, prior), n_genes, size))

    return estimate(chosen, design, given, gradient)


def fit_genes(counts: Floats, design: Design, prior: Hyperparameters, client: Any = None) -> Posterior:
    """Fit samples × genes ``counts``, on a `dask.distributed.Client` if one is given."""
    if design.n_studies == 1 and len(design.samples) == design.n_types:
        return _fit_distinct_counts(counts, design, prior, client)
    return _fit_blocks(counts, design, prior, client)


def _fit_distinct_counts(counts: Floats, design: Design, prior: Hyperparameters, client: Any) -> Posterior:
    """Fit one sample a type of one study. A posterior then depends on one count, and most counts recur."""
    distinct, positions = zip(*(np.unique(counts[row], return_inverse=True) for row in design.samples), strict=True)
    compact = np.full((len(counts), max(map(len, distinct))), np.nan)
    for sample, values in zip(design.samples, distinct, strict=True):
        compact[sample, : len(values)] = values
    return _fit_blocks(compact, design, prior, client).pick(np.column_stack(positions))


def _fit_blocks(counts: Floats, design: Design, prior: Hyperparameters, client: Any) -> Posterior:
    n_genes = counts.shape[1]
    posterior = Posterior.unmeasured(n_genes, design)
    if client is None:
        map_blocks(
            lambda genes: posterior.put(genes, fit_block(counts[:, genes], design, prior)),
            n_genes,
            _genes_in(_UNITS_PER_BLOCK, design),
            description="Fitting genes",
        )
    else:
        _map_on_cluster(client, partial(_fit_task, design=design, prior=prior), counts, posterior, design)
    return posterior


def _genes_in(n_units: int, design: Design) -> int:
    return max(1, n_units // design.n_units)


def _fit_task(counts: Floats, design: Design, prior: Hyperparameters) -> Posterior:
    """Fit a task's genes on the worker's own thread."""
    posterior = Posterior.unmeasured(counts.shape[1], design)
    for genes in blocks(counts.shape[1], _genes_in(_UNITS_PER_BLOCK, design)):
        posterior.put(genes, fit_block(counts[:, genes], design, prior))
    return posterior


def _map_on_cluster(
    client: Any, task: Callable[[Floats], Posterior], counts: Floats, posterior: Posterior, design: Design
) -> None:
    from distributed import as_completed

    # Each task carries its counts, so the scheduler can rerun it when a worker is lost. Scattered data would be gone.
    parts = blocks(counts.shape[1], min(_genes_in(_UNITS_PER_TASK, design), counts.shape[1] // _LEAST_TASKS + 1))
    pending = {client.submit(task, counts[:, genes], pure=False): genes for genes in parts}
    try:
        with progress(counts.shape[1], "Fitting genes") as bar:
            for future in as_completed(list(pending), loop=client.loop):
                posterior.put(genes := pending[future], future.result())
                bar.update(genes.stop - genes.start)
                del pending[future]
    finally:
        client.cancel(list(pending))
