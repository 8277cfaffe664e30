"""Fit every cut of the hierarchy, and lay the outcome out for storing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Floats, Ints, Seed
from .._data import keys, storage
from .._data.messages import listing, warn
from .._data.names import order_by_name
from .._data.source import Source
from .._multilevel.design import Design
from .._multilevel.fit import Counts, estimate_hyperparameters, fit_genes
from .._multilevel.mixtures import find_mixtures
from .._multilevel.posterior import Posterior
from . import reference
from .labels import propose_labels
from .samples import Cut, Labels, cut_hierarchy, usable_nodes
from .tables import FittedCut, burst_shares, node_constants, node_tables, unit_effects
from .units import cells_of, describe_units, unit_of_samples

# A gene in a few thousand may still jitter by a few hundredths of an SD after the last sweep.
_TOLERABLE_UNCONVERGED = 0.05
# A study effect can put a log abundance above all counts of its gene, but not by this much.
_FARTHEST_FROM_THE_COUNTS = 10.0


@dataclass(frozen=True)
class Catalogue:
    """The samples to fit."""

    source: Source
    layer: str | None
    labels: Labels
    counts: Counts
    size_factor: Floats  # per sample, of `counts`; 0 for one without any
    counts_per_cell: Floats  # per sample, as the data give them; NaN where unknown
    unseen_burst: Floats  # per sample: the counts of a gene that may be one cell's, though `counts` does not say so
    origin: reference.Origin = "counts"


@dataclass(frozen=True)
class Options:
    """The arguments of `tl.fit_multilevel` that concern inference."""

    method: str = "ep"
    given: Mapping[str, float] = field(default_factory=dict)  # hyperparameters to hold
    genes: Ints | None = None  # positions of those to fit
    client: Any = None
    nuts_options: Mapping[str, Any] = field(default_factory=dict)
    rng: Seed = 0


def fit_catalogue(catalogue: Catalogue, options: Options, key: str) -> storage.Result:
    """Return the fit, to be stored under ``key``. Size factors are the caller's to store."""
    source, labels = catalogue.source, catalogue.labels
    node = usable_nodes(labels, catalogue.size_factor)
    tree = labels.hierarchy.restricted_to(node.dropna())
    cuts = cut_hierarchy(node, labels.study, catalogue.size_factor, tree)
    fits = [_fit_cut(catalogue, cut, options) for cut in cuts]
    priors = [fit.prior for fit in fits]

    label_columns = [*labels.columns, *([labels.study_key] if labels.study_key else [])]
    tables = node_tables(fits)
    units = describe_units(source, node, labels.study, catalogue.size_factor, catalogue.counts_per_cell)
    _name_lookalikes(tables[reference.MEAN][fits[-1].nodes], units)
    tables[reference.UNIT_EFFECTS] = unit_effects(fits, unit_of_samples(units, node, labels.study))
    if catalogue.unseen_burst.any():
        tables[reference.BURST_SHARE] = burst_shares(fits, catalogue.counts.values, catalogue.unseen_burst)
    return reference.reference_result(
        key,
        tables,
        origin=catalogue.origin,
        study_correlation=priors[-1].study_correlation,
        n_studies=fits[-1].design.n_studies,
        n_samples=source.adata.n_obs,
        n_genes=source.adata.n_vars,
        cell_type_key=labels.columns[-1],
        cell_type_columns=np.array(labels.columns, dtype=object),
        study_key=labels.study_key,
        layer=catalogue.layer,
        method=options.method,
        hyperparameters=priors[-1]._asdict(),
        lineage_hyperparameters=pd.DataFrame(priors[:-1]).rename(str) if len(priors) > 1 else None,
        units=units,
        study_scale=pd.DataFrame({keys.STUDY: cuts[-1].studies, "scale": np.sqrt(fits[-1].design.study_scale)}).rename(
            index=str
        ),
        lacks_profile=_name_mixtures(catalogue, fits[-1]),
        **node_constants(fits, catalogue.counts.values, cells_of(source)),
        **reference.describe_samples(source, label_columns, tree),
    )


def _fit_cut(catalogue: Catalogue, cut: Cut, options: Options) -> FittedCut:
    genes, chosen = catalogue.source.adata.var_names, slice(None) if options.genes is None else options.genes
    prior, design = estimate_hyperparameters(catalogue.counts, cut.design, options.given, order_by_name(genes))
    counts = catalogue.counts.of_genes(chosen)
    if options.method == "ep":
        posterior = fit_genes(counts, design, prior, options.client)
        _require_convergence(posterior, counts.values, design, genes[chosen])
    else:
        from .._multilevel.nuts import sample_genes

        posterior = sample_genes(counts, design, prior, options.nuts_options, options.rng)
        if len(unmixed := genes[chosen][~posterior.converged]):
            warn(f"NUTS did not converge for {len(unmixed):,} of {len(counts):,} genes: {listing(unmixed)}.")
    return FittedCut(
        cut.nodes, design, prior, posterior if options.genes is None else posterior.among(chosen, len(genes))
    )


def _name_mixtures(catalogue: Catalogue, leaves: FittedCut) -> np.ndarray:
    counts, n_cells = catalogue.counts, cells_of(catalogue.source)
    mixtures = leaves.nodes[find_mixtures(counts.values, counts.burst, n_cells, leaves.design)]
    if len(mixtures):
        warn(
            f"These types have no profile of their own, and look like a mixture of others: {listing(mixtures)}. They "
            "may be poor cells or doublets. Deconvolution gives them next to nothing, and markers are not compared "
            "with them."
        )
    return mixtures.to_numpy(dtype=object)


def _name_lookalikes(log_mean: pd.DataFrame, units: pd.DataFrame) -> None:
    groups = propose_labels(log_mean, units).groupby("proposed")["label"].agg(list)
    if matches := [" = ".join(labels) for labels in groups if len(labels) > 1]:
        warn(
            f"Types of different studies look alike: {listing(matches, 8)}. If they are the same cells, give them one "
            "label and fit again: `scsig.get.label_mapping` proposes a mapping for `scsig.pp.harmonize_cell_types`."
        )


def _require_convergence(posterior: Posterior, counts: Floats, design: Design, genes: pd.Index) -> None:
    """Refuse a fit in which many genes did not settle, or any left its counts."""
    highest, measured = np.zeros(len(genes)), np.zeros(posterior.mean.shape[::-1], dtype=bool)
    sample_type = design.unit_type[design.sample_unit]
    for sample, cell_type, size_factor in zip(design.samples, sample_type, design.size_factor, strict=True):
        highest = np.fmax(highest, (counts[sample] + 1) / size_factor)
        measured[cell_type] |= ~np.isnan(counts[sample])
    near = np.exp(posterior.mean.clip(max=700) - _FARTHEST_FROM_THE_COUNTS) < highest[:, None]
    astray = (measured.T & ~(near & np.isfinite(posterior.sd + posterior.conditional_sd))).any(axis=1)
    if astray.any() or (~posterior.converged).mean() > max(_TOLERABLE_UNCONVERGED, 1 / len(genes)):
        failed = genes[astray | ~posterior.converged]
        raise RuntimeError(
            f"The fit did not converge for {len(failed):,} of {len(genes):,} genes ({listing(failed)}), so nothing was "
            "stored. Check that all studies hold counts and that a label means the same in each, and do not hold "
            "`hyperparameters` or `study_correlation` at values that the data contradict."
        )
