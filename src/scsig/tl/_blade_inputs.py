"""Check and align what `tl.blade` is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from .._arrays import Floats, Ints
from .._data.deconvolved import MALIGNANT, UNEXPLAINED
from .._data.genes import GeneIndex, match_genes
from .._data.messages import listing, unknown_name, warn
from .._data.scale import require_linear
from .._data.source import Source
from .._deconvolution import priors
from .._deconvolution.apart_types import with_markers_of_apart
from .._deconvolution.blood_genes import BloodGenes, blood_excess, blood_share, stromal_share
from .._deconvolution.detection import Detector
from .._deconvolution.engine import Problem
from .._deconvolution.inputs import Cohort, Prior, measure_cohort
from .._deconvolution.known import Known
from .._deconvolution.missing_types import borrow_missing, with_standard
from .._deconvolution.model import Components, Model, build_model, completed
from .._deconvolution.pseudo_count import has_pseudo_count, without_pseudo_count
from .._deconvolution.rna_content import CellCounts, per_unit_of_rna
from .._deconvolution.standards import Backdrop, Likeness, of_solid_tissue
from .._reference.prior import is_apart, prior_of
from .._reference.reference import Reference
from ._blade_standards import likenesses_of

Malignant: TypeAlias = bool | str | Iterable[str] | None


@dataclass(frozen=True)
class Aligned:
    """The bulk's usable samples, and the reference's prior for its genes."""

    cohort: Cohort
    components: Components
    prior: Prior  # Of all the reference's genes, for one unit of RNA.
    totals: Floats  # The RNA in each of the reference's own profiles.
    placed_share: Floats  # That RNA as a share of all that the type holds.
    cell_counts: CellCounts
    is_log1p: bool  # The reference gave moments of log(1 + x).
    reference_rows: Ints  # For each gene of the bulk, or -1.
    allowed: Ints  # The bulk's genes that fractions may rest on, sorted by name.
    columns: Ints  # Those of them that most types measured.
    likenesses: Sequence[Likeness]  # Of the reference's own types.
    borrowed: tuple[str, ...] = ()  # The standard types that follow the reference's own in `prior`.
    standard_columns: Ints | None = None  # Beside a signature: the bulk's column of each gene of the standards, or -1.

    def with_missing_types(self, names: list[str] | None) -> "Aligned":
        """Borrow the standard types ``names`` or, without any given, those that the reference turns out to lack."""
        if names is None:
            prior, found = borrow_missing(self.prior, self.likenesses, self.cohort, self._columns_of(self.columns))
            names, is_held = [each.name for each in found], np.array([each.is_rare for each in found], dtype=bool)
        else:
            prior, likenesses, is_held = self.prior, self.likenesses, np.zeros(len(names), dtype=bool)
            for name in names:
                prior, likenesses = with_standard(prior, likenesses, name)
        return replace(self, prior=prior, components=self.components.with_borrowed(is_held), borrowed=tuple(names))

    def prior_at(self, columns: Ints) -> Prior:
        """Return the prior of some genes of the bulk, NaN for those that the reference lacks."""
        rows = self.reference_rows[columns]
        return Prior(*(np.where(rows[:, None] < 0, np.nan, part) for part in vars(self.prior.of_genes(rows)).values()))

    def model_of(self, prior: Prior, columns: Ints) -> Model:
        """Return the model of some genes of the bulk, given their ``prior``."""
        return build_model(completed(prior), self.components, self.blood.excess[columns])

    @cached_property
    def blood(self) -> BloodGenes:
        """What the reference's typical type owes to being a blood cell, in each gene of the bulk."""
        rows, is_known = self.reference_rows[self.columns], self.components.is_known[: self.prior.log_mean.shape[1]]
        share = blood_share(self.prior.log_mean[rows][:, is_known], self.backdrop.of_genes(rows))
        return BloodGenes(share, share * blood_excess(self.backdrop)[self.reference_rows] * (self.reference_rows >= 0))

    @cached_property
    def backdrop(self) -> Backdrop:
        """The reference's genes in typical immune and stromal cells."""
        return Backdrop.of(self.likenesses, len(self.prior.log_mean))

    def surely_has_tumour(self, known: Known) -> bool:
        """Tell whether the user gave a purity, or said that samples of solid tissue are tumours."""
        components = self.components
        return components.is_tumour and (
            known.shows(components.is_open)
            or stromal_share(self.cohort, self._columns_of(self.columns), self.backdrop) > priors.SOLID_TISSUE
        )

    def problem(self, *, check: bool) -> Problem:
        """Return what the engine takes. With ``check``, it asks whether the reference describes the samples."""
        listed = self._columns_of(np.flatnonzero(self.reference_rows >= 0))
        detector, likeness = None, of_solid_tissue(self.likenesses)
        if check:
            through_reference = np.append(listed, -1)[likeness.rows]
            of_standards = through_reference if self.standard_columns is None else self.standard_columns
            detector = Detector.of(self.prior.log_mean[:, : len(self.totals)], listed, likeness, of_standards)
        is_apart = (self.components.is_apart & self.components.is_type)[: self.prior.log_mean.shape[1]]
        prior, filled = with_markers_of_apart(self.prior, self.likenesses, is_apart)
        columns = self.allowed[np.isin(self.allowed, np.append(self.columns, listed[filled]))]
        rows = self.reference_rows[columns]
        prior = completed(prior.of_genes(rows))
        blood = replace(self.blood, excess=self.blood.excess[columns])
        rna_per_unit = np.ones(len(self.components))
        rna_per_unit[: len(self.totals)] = np.median(self.placed_share) / self.placed_share
        in_any_cell = self.backdrop.of_genes(rows).in_any_cell
        return Problem(self.cohort, columns, prior, blood, in_any_cell, self.components, detector, rna_per_unit)

    def _columns_of(self, columns: Ints) -> Ints:
        """Return, for each gene of the reference, which of the bulk's ``columns`` holds it, or -1."""
        found = np.full(len(self.prior.log_mean), -1)
        found[self.reference_rows[columns]] = columns
        return found


def components_of(reference: Reference, malignant: Malignant) -> tuple[pd.Index, Components]:
    """Return the types of the result, and the role of each component."""
    types = reference.cell_types
    if len(types) < 2:
        raise ValueError(f"Deconvolution needs at least two cell types, and the reference has only {listing(types)}.")
    if UNEXPLAINED in types:
        raise ValueError(
            f"{UNEXPLAINED!r} is the name of what no type accounts for. Rename that type of the reference."
        )
    if isinstance(malignant, bool | np.bool_ | None):
        names = [MALIGNANT] if malignant else []
        types = types.append(pd.Index(names).difference(types)) if names else types
    else:
        given = malignant if isinstance(malignant, Iterable) and not isinstance(malignant, str) else [malignant]
        names = [leaf for name in map(str, given) for leaf in reference.lineages.get(name, [name])]
        if unknown := [name for name in names if name not in types]:
            raise unknown_name("cell type", unknown[0], [*types, *reference.lineages])
        if types.isin(names).all():
            raise ValueError("`malignant` names every type of the reference. A tumour is told from the normal types.")
    is_open = types.isin(names) if names else np.arange(len(types) + 1) == len(types)
    n_added = len(is_open) - len(reference.cell_types)
    lacks_profile, apart = (
        np.pad(mark, (0, n_added)) & ~is_open for mark in (reference.lacks_profile, is_apart(reference))
    )
    # Where most types come from studies of their own, there is no main platform to set any apart from.
    apart &= np.sum(~apart & ~is_open) > max(apart.sum(), 1)
    return types, Components(is_open, bool(names), not n_added, lacks_profile, apart, ~is_open | bool(names))


def align(
    bulk: Source,
    layer: str | None,
    genes: Iterable[str] | None,
    reference: Reference,
    components: Components,
    is_log1p: bool | None,
) -> Aligned:
    """Pair the bulk's genes with the reference's. Unless ``is_log1p`` is given, the bulk tells."""
    match = match_genes(bulk.adata, reference.genes, reference.gene_ids)
    measured = np.isfinite(reference.mean[match.reference])
    if (n_complete := measured.all(axis=1).sum()) <= len(reference.cell_types):
        sparsest = reference.cell_types[measured.sum(axis=0).argmin()]
        raise ValueError(
            f"Only {n_complete} of the bulk's genes are measured in all {len(reference.cell_types)} cell types, "
            f"too few to tell them apart. {sparsest!r} has the fewest ({measured.sum(axis=0).min()})."
        )
    reference_rows = np.full(bulk.adata.n_vars, -1)
    reference_rows[match.data] = match.reference
    columns = match.data[measured.mean(axis=1) > 0.5]
    as_given = prior_of(reference)
    prior, totals = per_unit_of_rna(as_given, reference.kept_share)
    cohort = _checked_cohort(bulk, layer, columns, prior.log_mean[reference_rows[columns]])
    allowed = chosen(genes, "genes", bulk, match.data if genes is None else columns)
    columns = columns[np.isin(columns, allowed)]
    if is_log1p is None:
        shared = as_given.of_genes(reference_rows[columns])
        is_log1p = reference.origin == "moments" and has_pseudo_count(cohort, columns, shared, components)
    if is_log1p:
        without = replace(as_given, log_mean=without_pseudo_count(as_given.log_mean))
        prior, totals = per_unit_of_rna(without, reference.kept_share)
    likenesses = likenesses_of(reference.genes, prior.log_mean)
    return Aligned(
        cohort,
        components,
        prior,
        totals,
        reference.placed_share,
        reference.cell_counts,
        bool(is_log1p),
        reference_rows,
        allowed,
        columns,
        likenesses,
    )


def _checked_cohort(bulk: Source, layer: str | None, columns: Ints, log_mean: Floats) -> Cohort:
    """Check the bulk's scale on the genes at ``columns``, and name the samples that are empty."""
    values = bulk.dense(layer)
    shared = np.take(values, columns, axis=1)
    require_linear(shared, np.nanmean(np.exp(log_mean), axis=1), bulk, layer)
    usable = (shared > 0).any(axis=1)
    if not usable.any():
        raise ValueError("Every sample is zero or unmeasured on all genes shared with the reference.")
    if not usable.all():
        empty = listing(bulk.adata.obs_names[~usable])
        warn(f"These samples are zero on all genes shared with the reference, and their results are NaN: {empty}.")
    return measure_cohort(values, np.flatnonzero(usable), columns, log_mean)


def warn_of_poor_samples(cohort: Cohort, samples: pd.Index) -> None:
    """Name those of the bulk's ``samples`` that lack genes or reads."""
    names = samples[cohort.rows]
    if cohort.filled.any():
        filled = listing(names[cohort.filled])
        warn(f"Too many abundant genes are zero in {filled}, so their zeros count as not measured.")
    if cohort.failed.any():
        warn(f"These samples have few reads or genes, and their results are unsure: {listing(names[cohort.failed])}.")


def known_fractions(
    table: pd.DataFrame | None, sd: float, samples: pd.Index, cohort: Cohort, members: pd.DataFrame
) -> tuple[Known, Floats]:
    """Return the known totals, and each sample's known unexplained share or NaN. ``members`` is nodes × types."""
    if not sd > 0:
        raise ValueError(f"`known_sd` must be positive, not {sd!r}.")
    if table is None:
        return Known(np.empty((0, members.shape[1])), np.empty((len(cohort), 0)), sd), np.full(len(cohort), np.nan)
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"`known` must be a samples × types DataFrame, not a {type(table).__name__}.")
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
    table = table.reindex(samples[cohort.rows])
    nodes = table.columns.intersection(members.index)
    unexplained = table.drop(columns=nodes).reindex(columns=[UNEXPLAINED])[UNEXPLAINED]
    return Known(members.loc[nodes].to_numpy(float), table[nodes].to_numpy(), sd), unexplained.to_numpy()


def chosen(genes: Iterable[str] | None, parameter: str, bulk: Source, columns: Ints) -> Ints:
    """Return those of the bulk's ``columns`` that the user named, or all."""
    if genes is None:
        return columns
    found, missing = GeneIndex(bulk.adata.var_names[columns]).select(genes)
    if not len(found):
        raise ValueError(f"None of `{parameter}` ({listing(missing)}) is measured in the bulk and in the reference.")
    if len(missing):
        warn(f"These `{parameter}` are not measured in the bulk and in the reference: {listing(missing)}.")
    return columns[np.sort(found)]
