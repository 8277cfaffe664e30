"""Deconvolve bulk samples with the BLADE model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from .._core import deconvolved, keys, storage
from .._core.hierarchy import HierarchySpec, resolve_hierarchy
from .._core.limits import require_memory
from .._core.messages import listing, require_choice, warn
from .._core.reference import Reference, load_reference
from .._core.source import Data, Source
from .._deconvolution.composition import normalise
from .._deconvolution.contrasts import sharpen
from .._deconvolution.gene_choice import MOST_GENES, expressed_genes, marker_weights
from .._deconvolution.known import condition
from .._deconvolution.marginal import fit_marginal
from .._deconvolution.pseudo_count import has_pseudo_count, without_pseudo_count
from .._deconvolution.purification import Purified
from . import _blade_inputs as inputs
from ._blade_content import given_rna_per_cell, rna_content
from ._blade_engines import Settings, grid_of, marginal_estimate, variational_estimate
from ._blade_result import Findings, blade_result

if TYPE_CHECKING:
    from .._arrays import Floats, Seed


def blade(
    bulk: Data,
    reference: Data | None = None,
    *,
    layer: str | None = None,
    method: Literal["marginal", "variational"] = "marginal",
    purify: bool | Literal["cohort"] = True,
    purify_genes: Iterable[str] | None = None,
    genes: Iterable[str] | None = None,
    rna_per_cell: Mapping[str, float] | pd.Series | None = None,
    known: pd.DataFrame | None = None,
    known_sd: float = 0.02,
    hierarchy: HierarchySpec = None,
    settings: Settings = None,
    restarts: int = 3,
    rng: Seed = 0,
    modality: str | None = None,
    reference_modality: str | None = None,
    reference_key: str = keys.MULTILEVEL,
    key_added: str = keys.BLADE,
    copy: bool = False,
) -> Data | None:
    """Split bulk samples into cell-type fractions and per-type expression profiles.

    The cohort is treated as one more study: the reference's posterior is its prior, and how far it departs from
    the reference is learnt from the samples. So pass a whole cohort at once, and different cohorts separately.

    Parameters
    ----------
    bulk
        Samples × genes counts, CPM or TPM; not logarithms.
    reference
        From :func:`fit_multilevel` or :func:`scsig.pp.reference_from_moments`. By default, the MuData ``bulk``.
    layer
        Layer of ``bulk`` to read instead of ``X``.
    method
        ``"marginal"`` integrates the profiles out. ``"variational"`` is the inference of the BLADE paper.
    purify
        ``True`` estimates profiles for the cohort and for each sample, ``"cohort"`` for the cohort only.
    purify_genes
        The genes to purify. By default, all that the bulk shares with every type of the reference.
    genes
        The genes that fractions may rest on. By default all shared genes, weighed by what they tell.
    rna_per_cell
        Each type's RNA per cell, in any unit. By default it comes from the reference's cells, if it has any.
    known
        Samples × types fractions that were measured, NaN elsewhere. Columns may also be parents of the hierarchy,
        or ``"unexplained"`` for the share of content that the reference lacks.
    known_sd
        The error of ``known``.
    hierarchy
        Parents to give totals for, as in :func:`fit_multilevel`. By default, those of the reference.
    settings
        For ``"variational"``: the hyperparameters to choose among, by default the paper's 90. Either a sequence of
        :class:`BladeSetting`, or a mapping from its fields to one value or several.
    restarts, rng
        For ``"variational"``: the number of starting points, and their seed.
    modality, reference_modality
        The modalities to use, where ``bulk`` or ``reference`` is a MuData.
    reference_key
        The ``key_added`` of the reference's fit.
    key_added
        Prefix of the slots written.
    copy
        Return a copy instead of writing to ``bulk``.

    Returns
    -------
    ``None``, or the copy. :mod:`scsig.get` reads these slots under their true labels:

    ``obsm["blade_fractions"]``, ``obsm["blade_fractions_sd"]``
        Fractions of the reference's types, summing to one. They are fractions of cells if
        ``uns["blade"]["kind"]`` is ``"cells"``, and shares of RNA if it is ``"rna"``.
    ``obsm["blade_rna_shares"]``
        Shares of RNA.
    ``obsm["blade_covariance"]``, ``obsm["blade_rna_covariance"]``
        Their covariances, from which :func:`scsig.get.fraction_intervals` works.
    ``obs["blade_unexplained"]``, ``obs["blade_residual_sd"]``
        The share of RNA that no type accounts for, and how closely the fit follows the markers, on the log scale.
    ``var["blade_weight"]``
        Each gene's weight in the fractions.
    ``layers["blade_<type>"]``, ``varm["blade_profiles"]``
        Profiles of each sample and of the cohort, on the reference's linear scale; NaN for other genes.
    ``varm["blade_movement"]``
        How far the data moved each profile from the prior: root mean square over samples, on the log scale.
    ``uns["blade"]``
        The options and what was learnt; for ``"variational"``, each setting's bound in ``"settings"``.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> scsig.get.fractions(bulk).shape
    (20, 3)
    """
    require_choice("method", method, ("marginal", "variational"))
    require_choice("purify", purify, (True, False, "cohort"))
    storage.require_valid_key(key_added)
    if settings is not None and method != "variational":
        raise ValueError('`settings` belong to `method="variational"`; the default method learns its variances.')
    if reference is None and reference_modality is None:
        raise TypeError("Pass a `reference`, or name the `reference_modality` of a MuData that holds both.")
    source = Source(bulk, modality)
    reference_source = Source(bulk if reference is None else reference, reference_modality)
    fitted = load_reference(reference_source, reference_key)
    cell_types = fitted.cell_types
    if len(cell_types) < 2:
        raise ValueError(
            f"Deconvolution needs at least two cell types, and the reference has only {listing(cell_types)}."
        )
    per_sample = bool(purify) and purify != "cohort"
    _require_room(source, len(cell_types), per_sample=per_sample)
    members = _members(fitted, hierarchy, reference_source)
    given_rna = None if rna_per_cell is None else given_rna_per_cell(rna_per_cell, cell_types)
    grid = grid_of(settings)
    aligned = inputs.align(source, layer, fitted)
    known_totals, known_unexplained = inputs.known_fractions(known, known_sd, source.adata.obs_names, aligned, members)
    usable = inputs.chosen(genes, "genes", source, aligned) & expressed_genes(aligned.cohort)
    to_purify = np.flatnonzero(inputs.chosen(purify_genes, "purify_genes", source, aligned))
    if usable.sum() <= len(cell_types):
        raise ValueError(f"Only {usable.sum()} usable genes are expressed: too few for {len(cell_types)} cell types.")

    weights = marker_weights(prior := sharpen(aligned.prior), usable)
    log_mean = inputs.prior_of(fitted).log_mean
    if is_log1p := fitted.n_studies == 0 and has_pseudo_count(aligned.cohort, prior, weights):
        log_mean = without_pseudo_count(log_mean)
        aligned = replace(aligned, prior=replace(prior, log_mean=without_pseudo_count(prior.log_mean)))
        weights = marker_weights(prior := aligned.prior, usable)
    fit = fit_marginal(aligned.cohort, prior, weights, known_unexplained)
    if method == "marginal":
        estimate = marginal_estimate(fit)
    else:
        estimate = variational_estimate(aligned.cohort, prior, fit, grid, restarts, rng)
    if not estimate.converged:
        warn(f"The fit did not converge. Look for outliers in obs[{keys.slot(key_added, deconvolved.RESIDUAL_SD)!r}].")

    content = rna_content(reference_source, fitted, log_mean, given_rna, fit.level.severity)
    rna: Floats = estimate.amounts * content.per_unit
    log_factors: Floats = np.zeros_like(rna)
    rna_covariance = estimate.covariance
    covariance: Floats = rna_covariance + content.log_covariance
    if np.isfinite(known_totals.values).any():
        shared = estimate.shared_covariance + content.log_covariance
        log_factors, covariance = condition(rna / content.per_cell, covariance, shared, known_totals)
        rna, rna_covariance = rna * np.exp(log_factors), covariance + content.log_covariance

    purified = None
    if purify:
        purified = Purified.empty(aligned.samples, source.adata.n_vars, len(cell_types), per_sample=per_sample)
        some = aligned.cohort if purify_genes is None else aligned.cohort.of_genes(to_purify)
        # Sharpening suits contrasts, but each profile is best predicted by its own measurement.
        estimate.purify(some, aligned.prior.of_genes(to_purify), aligned.columns[to_purify], log_factors, purified)
    fractions, shares = normalise(rna / content.per_cell, covariance), normalise(rna, rna_covariance)
    found = Findings(fit, estimate, content, fractions, shares, purified)
    record = {"method": method, "pseudo_count_removed": is_log1p}
    return source.store(blade_result(key_added, found, aligned, members, source.adata.n_vars, **record), copy=copy)


def _require_room(source: Source, n_types: int, *, per_sample: bool) -> None:
    n_samples, n_genes = source.adata.shape
    require_memory(
        n_samples * (n_genes * (16 + 4 * n_types * per_sample) + 64 * n_types**2 + 100 * min(n_genes, MOST_GENES)),
        f"{'Purifying' if per_sample else 'Deconvolving'} {n_samples:,} samples × {n_genes:,} genes × {n_types} types",
        'Pass `purify="cohort"` or `purify=False`, or work on fewer samples at a time.'
        if per_sample
        else "Work on fewer samples at a time.",
    )


def _members(reference: Reference, hierarchy: HierarchySpec, source: Source) -> pd.DataFrame:
    """Mark the types that each node sums: the types themselves first, then the parents."""
    types = reference.cell_types
    lineages = reference.lineages
    if hierarchy is not None:
        lineages = resolve_hierarchy(hierarchy, source).restricted_to(types).lineages(types)
    if len(inner := types.intersection(list(lineages))):
        raise ValueError(f"`hierarchy` puts other types of the reference below {listing(inner)}. Refit with it.")
    below = {name: [name] for name in types} | lineages
    return pd.DataFrame([types.isin(leaves) for leaves in below.values()], index=list(below), columns=types)
