"""Check and align what `tl.blade` is given."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._arrays import Bools, Floats, Ints
from .._core import keys
from .._core.deconvolved import UNEXPLAINED
from .._core.genes import match_genes, plain_names
from .._core.hierarchy import labels_of
from .._core.messages import listing, unknown_name, warn
from .._core.reference import Reference
from .._core.scale import require_linear
from .._core.source import Source
from .._deconvolution.inputs import Cohort, Prior, at_common_depth
from .._deconvolution.known import Known
from .._deconvolution.rna_content import CellCounts

# A fitted reference's overdispersion is that of its own cells and depth, so it only sets the order of magnitude.
_SAMPLE_VARIANCE_RANGE = (0.04, 0.04)
STUDY_GAIN = 1.0


@dataclass(frozen=True)
class Aligned:
    """The usable samples and the genes that both sides measured, sorted by name."""

    cohort: Cohort
    prior: Prior
    samples: Bools  # Over the bulk's rows.
    columns: Ints  # Of each gene in the bulk.


def align(bulk: Source, layer: str | None, reference: Reference) -> Aligned:
    """Pair the bulk with the reference's prior."""
    match = match_genes(bulk.adata, reference.genes)
    measured = np.isfinite(reference.mean[match.reference])
    complete = measured.all(axis=1)
    if complete.sum() <= len(reference.cell_types):
        sparsest = reference.cell_types[measured.sum(axis=0).argmin()]
        raise ValueError(
            f"Only {complete.sum()} of the bulk's genes are measured in all {len(reference.cell_types)} cell types, "
            f"too few to tell them apart. {sparsest!r} has the fewest ({measured.sum(axis=0).min()})."
        )
    columns, prior = match.data[complete], prior_of(reference).of_genes(match.reference[complete])
    values = np.take(bulk.dense(layer), columns, axis=1)
    require_linear(values, np.exp(prior.log_mean).mean(axis=1), bulk, layer)
    samples = (values > 0).any(axis=1)
    if not samples.any():
        raise ValueError("Every sample is zero or unmeasured on all genes shared with the reference.")
    if not samples.all():
        empty = listing(bulk.adata.obs_names[~samples])
        warn(f"These samples are zero on all genes shared with the reference, and their results are NaN: {empty}.")
        values = values[samples]
    return Aligned(at_common_depth(values, prior), prior, samples, columns)


def prior_of(reference: Reference) -> Prior:
    """Return what the reference predicts for a new study."""
    sample_variance = np.log1p(reference.overdispersion)
    if reference.n_studies == 0:  # Given as moments of log expression.
        return Prior(reference.mean + sample_variance / 2, reference.sd**2, sample_variance)
    study_variance = reference.study_sd**2
    if reference.n_studies == 1:  # Nothing is known of studies, so the cohort must tell.
        cohort_variance = np.maximum(reference.sd**2 - study_variance, 1e-6)
    else:
        cohort_variance = reference.sd**2 + STUDY_GAIN * (1 - reference.study_correlation) * study_variance
    return Prior(reference.mean, cohort_variance, np.clip(sample_variance, *_SAMPLE_VARIANCE_RANGE))


def profile_totals(reference: Reference) -> Floats:
    """Return the RNA in one unit of each type's profile, over the genes measured in all types."""
    log_mean = prior_of(reference).log_mean
    return np.exp(log_mean[np.isfinite(log_mean).all(axis=1)]).sum(axis=0)


def cell_counts(source: Source, reference: Reference) -> CellCounts | None:
    """Return each study's RNA per cell of each type, if the reference knows the cells behind every type."""
    if reference.cell_type_key is None or not all(map(source.has_column, [keys.N_CELLS, reference.cell_type_key])):
        return None
    rows = pd.DataFrame(
        {
            "cell_type": reference.cell_types.get_indexer(labels_of(source, reference.cell_type_key)),
            "study": labels_of(source, reference.study_key) if reference.study_key else "",
            "n_cells": source.column(keys.N_CELLS).astype(float),
            "depth": source.column(keys.SIZE_FACTOR).astype(float),
        }
    )
    units = (
        rows.query("cell_type >= 0 and n_cells > 0 and depth > 0").groupby(["cell_type", "study"], as_index=False).sum()
    )
    if units["cell_type"].nunique() < len(reference.cell_types):
        return None
    cell_type, n_cells = units["cell_type"].to_numpy(), units["n_cells"].to_numpy()
    per_cell = units["depth"].to_numpy() / n_cells * profile_totals(reference)[cell_type]
    return CellCounts(cell_type, pd.factorize(units["study"])[0], n_cells, np.log(per_cell))


def given_rna_per_cell(given: Mapping[str, float] | pd.Series, cell_types: pd.Index) -> Floats:
    """Return the user's RNA per cell in the order of ``cell_types``."""
    values = pd.Series(given, dtype=float).rename(index=str).reindex(cell_types)
    if len(unusable := cell_types[~((values > 0) & np.isfinite(values))]):
        raise ValueError(
            f"`rna_per_cell` needs a positive number for every cell type, but not for {listing(unusable)}."
        )
    return values.to_numpy()


def known_fractions(
    table: pd.DataFrame | None, sd: float, samples: pd.Index, aligned: Aligned, members: pd.DataFrame
) -> tuple[Known, Floats]:
    """Return the known totals, and each sample's known unexplained share or NaN. ``members`` is nodes × types."""
    if table is None:
        table = pd.DataFrame()
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"`known` must be a samples × types DataFrame, not a {type(table).__name__}.")
    if not sd > 0:
        raise ValueError(f"`known_sd` must be positive, not {sd!r}.")
    table = table.rename(index=str, columns=str).astype(float)
    for kind, names, allowed in (
        ("sample", table.index, samples),
        ("cell type", table.columns, [*members.index, UNEXPLAINED]),
    ):
        if len(unknown := names.difference(allowed)):
            raise unknown_name(kind, unknown[0], allowed)
        if names.has_duplicates:
            raise ValueError(f"`known` names a {kind} twice: {listing(names[names.duplicated()])}.")
    if ((table < 0) | (table > 1)).any(axis=None):
        raise ValueError("`known` must hold fractions between 0 and 1, not percentages.")
    if (excess := table[table.columns.intersection(members.columns)].sum(axis=1) > 1 + 3 * sd).any():
        raise ValueError(f"The known fractions add up to more than 1 in {listing(table.index[excess])}.")
    table = table.reindex(samples[aligned.samples])
    nodes = table.columns.intersection(members.index)
    unexplained = table.drop(columns=nodes).reindex(columns=[UNEXPLAINED])[UNEXPLAINED]
    return Known(members.loc[nodes].to_numpy(float), table[nodes].to_numpy(), sd), unexplained.to_numpy()


def chosen(genes: Iterable[str] | None, parameter: str, bulk: Source, aligned: Aligned) -> Bools:
    """Mark the aligned genes that the user named, or all."""
    if genes is None:
        return np.ones(len(aligned.columns), dtype=bool)
    wanted = plain_names(pd.Index([genes] if isinstance(genes, str) else list(genes)))
    shared = plain_names(bulk.adata.var_names[aligned.columns])
    if not (found := shared.isin(wanted)).any():
        raise ValueError(f"None of `{parameter}` ({listing(wanted)}) is measured in the bulk and in every cell type.")
    if len(missing := wanted.difference(shared)):
        warn(f"These `{parameter}` are not measured in the bulk and in every cell type: {listing(missing)}.")
    return found
