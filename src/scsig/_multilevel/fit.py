"""Fit all genes, block by block, on threads or on a Dask cluster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._arrays import Floats, Ints
from .._parallel import blocks, map_blocks, progress
from .design import Design
from .empirical_bayes import estimate, estimate_type_dispersion, gradient_terms
from .posterior import Posterior, fit_block
from .priors import Hyperparameters
from .study_scale import estimate_study_scale

Outcome = TypeVar("Outcome")

# A unit is one type in one study. These sizes count pairs of gene and unit, each of which needs about 1 kB.
_UNITS_PER_BLOCK = 4_000
_UNITS_PER_TASK = 50_000
_UNITS_FOR_HYPERPARAMETERS = 8_000
_GENES_FOR_HYPERPARAMETERS, _LEAST_GENES_FOR_HYPERPARAMETERS = 150, 60
_MOST_UNITS_FOR_HYPERPARAMETERS = 40_000
_GENES_FOR_STUDY_SCALE = 1_000
_LEAST_TASKS = 16


@dataclass(frozen=True)
class Counts:
    """What the model is fitted to. Both arrays are samples × genes."""

    values: Floats  # molecules, NaN where unmeasured
    burst: Floats | None = None  # how many of them come at once, see `bursts`; by default 1

    def __len__(self) -> int:
        return self.values.shape[1]

    def of_genes(self, genes: slice | Ints) -> "Counts":
        """Keep the genes at these positions."""
        return Counts(self.values[:, genes], None if self.burst is None else self.burst[:, genes])

    def fit(self, design: Design, prior: Hyperparameters) -> Posterior:
        """Fit all genes at once."""
        return fit_block(self.values, design, prior, self.burst)


def estimate_hyperparameters(
    counts: Counts, design: Design, given: Mapping[str, float], by_name: Ints
) -> tuple[Hyperparameters, Design]:
    """Estimate the hyperparameters, and the design's κ and s, on genes spread evenly over the range of abundance.

    ``by_name`` sorts the genes by name. It breaks ties, so that the choice does not depend on their order.
    """
    total, depth = np.zeros((2, len(counts)))
    for sample, size_factor in zip(design.samples, design.size_factor, strict=True):
        total += np.fmax(counts.values[sample], 0)
        depth += size_factor * ~np.isnan(counts.values[sample])
    candidates = by_name[depth[by_name] > 0]
    ascending = candidates[np.argsort((total[candidates] / depth[candidates]).astype(np.float32), kind="stable")]
    n_genes = min(len(ascending), _genes_for_hyperparameters(design))
    chosen = counts.of_genes(ascending[((np.arange(n_genes) + 0.5) * len(ascending) / n_genes).astype(int)])

    if design.n_studies > 1:
        study_scale = estimate_study_scale(counts.values[:, ascending[-_GENES_FOR_STUDY_SCALE:]], design)
        design = design._replace(study_scale=study_scale.round(3))

    def gradient(prior: Hyperparameters) -> Floats:
        def of_block(genes: slice) -> Floats:
            block = chosen.of_genes(genes)
            return gradient_terms(block.values, design, prior, block.burst)

        return np.concatenate(map_blocks(of_block, n_genes, _genes_in(_UNITS_FOR_HYPERPARAMETERS // 4, design)))

    prior = estimate(chosen.values, design, given, gradient)
    return prior, estimate_type_dispersion(chosen.values, design, prior, chosen.burst)


def _genes_for_hyperparameters(design: Design) -> int:
    """Return how many genes to estimate on. The more units a design has, the more each gene tells."""
    enough = max(_GENES_FOR_HYPERPARAMETERS, _genes_in(_UNITS_FOR_HYPERPARAMETERS, design))
    return min(enough, max(_LEAST_GENES_FOR_HYPERPARAMETERS, _genes_in(_MOST_UNITS_FOR_HYPERPARAMETERS, design)))


def fit_genes(counts: Counts, design: Design, prior: Hyperparameters, client: Any = None) -> Posterior:
    """Fit ``counts``, on a `dask.distributed.Client` if one is given."""
    if design.n_studies == 1 and len(design.samples) == design.n_types:
        return _fit_distinct_counts(counts, design, prior, client)
    return _fit_blocks(counts, design, prior, client)


def _fit_distinct_counts(counts: Counts, design: Design, prior: Hyperparameters, client: Any) -> Posterior:
    """Fit one sample a type of one study. A posterior then depends on one count and its burst, and most recur."""
    pairs = (counts.values[row] + 1j * (1 if counts.burst is None else counts.burst[row]) for row in design.samples)
    distinct, positions = zip(*(np.unique(pair, return_inverse=True) for pair in pairs), strict=True)
    compact = np.full((len(counts.values), max(map(len, distinct))), np.nan + 1j)
    for sample, values in zip(design.samples, distinct, strict=True):
        compact[sample, : len(values)] = values
    return _fit_blocks(Counts(compact.real, compact.imag), design, prior, client).pick(np.column_stack(positions))


def _fit_blocks(counts: Counts, design: Design, prior: Hyperparameters, client: Any) -> Posterior:
    n_genes = len(counts)
    posterior = Posterior.unmeasured(n_genes, design)
    if client is None:
        map_blocks(
            lambda genes: posterior.put(genes, counts.of_genes(genes).fit(design, prior)),
            n_genes,
            _genes_in(_UNITS_PER_BLOCK, design),
            description="Fitting genes",
        )
    else:
        _map_on_cluster(client, partial(_fit_task, design=design, prior=prior), counts, posterior, design)
    return posterior


def _genes_in(n_units: int, design: Design) -> int:
    return max(1, n_units // design.n_units)


def _fit_task(counts: Counts, design: Design, prior: Hyperparameters) -> Posterior:
    """Fit a task's genes on the worker's own thread."""
    posterior = Posterior.unmeasured(len(counts), design)
    for genes in blocks(len(counts), _genes_in(_UNITS_PER_BLOCK, design)):
        posterior.put(genes, counts.of_genes(genes).fit(design, prior))
    return posterior


def _map_on_cluster(
    client: Any, task: Callable[[Counts], Posterior], counts: Counts, posterior: Posterior, design: Design
) -> None:
    from distributed import as_completed

    # Each task carries its counts, so the scheduler can rerun it when a worker is lost. Scattered data would be gone.
    parts = blocks(len(counts), min(_genes_in(_UNITS_PER_TASK, design), len(counts) // _LEAST_TASKS + 1))
    pending = {client.submit(task, counts.of_genes(genes), pure=False): genes for genes in parts}
    try:
        with progress(len(counts), "Fitting genes") as bar:
            for future in as_completed(list(pending), loop=client.loop):
                posterior.put(genes := pending[future], future.result())
                bar.update(genes.stop - genes.start)
                del pending[future]
    finally:
        client.cancel(list(pending))
