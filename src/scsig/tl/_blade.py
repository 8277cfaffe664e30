"""Deconvolve bulk samples with the BLADE model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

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
from .._deconvolution.gene_choice import marker_weights
from .._deconvolution.known import condition
from .._deconvolution.marginal import fit_marginal
from .._deconvolution.pseudo_count import without_pseudo_count
from .._deconvolution.purification import Purified
from .._deconvolution.rna_content import log_rna_per_cell
from . import _blade_inputs as inputs
from ._blade_engines import Settings, grid_of, marginal_estimate, variational_estimate

if TYPE_CHECKING:
    from .._arrays import Bools, Floats, Seed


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
    _require_room(source, len(cell_types), per_sample=purify is True)
    members = _members(fitted, hierarchy, reference_source)
    given_rna = None if rna_per_cell is None else inputs.given_rna_per_cell(rna_per_cell, cell_types)
    grid = grid_of(settings)
    aligned = inputs.align(source, layer, fitted)
    known_totals, known_unexplained = inputs.known_fractions(known, known_sd, source.adata.obs_names, aligned, members)
    usable = inputs.chosen(genes, "genes", source, aligned) & (aligned.cohort.expression > 0).any(axis=0)
    to_purify = np.flatnonzero(inputs.chosen(purify_genes, "purify_genes", source, aligned))
    if usable.sum() <= len(cell_types):
        raise ValueError(f"Only {usable.sum()} usable genes are expressed: too few for {len(cell_types)} cell types.")

    cohort, prior = aligned.cohort, sharpen(aligned.prior)
    weights = marker_weights(prior, usable)
    subtracted = without_pseudo_count(cohort, prior, weights) if fitted.n_studies == 0 else None
    if subtracted is not None:
        prior, weights = subtracted, marker_weights(subtracted, usable)
    # Sharpening suits contrasts; each profile is best predicted by its own measurement.
    measured_prior = aligned.prior if subtracted is None else subtracted
    fit = fit_marginal(cohort, prior, weights, known_unexplained)
    if method == "marginal":
        estimate = marginal_estimate(fit)
    else:
        estimate = variational_estimate(cohort, prior, fit, grid, restarts, rng)
    if not estimate.converged:
        warn("The fit did not converge for every sample. Check obs for large residuals.")

    rna_per_unit = inputs.profile_totals(fitted) if subtracted is None else np.exp(prior.log_mean).sum(axis=0)
    content_covariance = np.zeros((len(cell_types), len(cell_types)))
    if given_rna is not None:
        content, content_from = given_rna, "user"
    elif fitted.n_studies == 0:
        content, content_from = rna_per_unit, "moments"
    elif (counts := inputs.cell_counts(reference_source, fitted)) is not None:
        log_content, content_covariance = log_rna_per_cell(counts, prior.log_mean, fit.level.severity)
        content, content_from = np.exp(log_content), "cells"
    else:
        content, content_from = np.ones(len(cell_types)), "unknown"

    rna, covariance = estimate.amounts * rna_per_unit, estimate.covariance
    log_factors = np.zeros_like(rna)
    if np.isfinite(known_totals.values).any():
        shared = estimate.shared_covariance + content_covariance
        log_factors, covariance = condition(rna / content, covariance + content_covariance, shared, known_totals)
        rna, content_covariance = rna * np.exp(log_factors), 0 * content_covariance
    fractions, fraction_covariance = normalise(rna / content, covariance + content_covariance)
    shares, share_covariance = normalise(rna, covariance)

    def rows(values: Floats) -> Floats:
        return _with_gaps(values, aligned.samples)

    def table(values: Floats) -> pd.DataFrame:
        return pd.DataFrame(rows(values), columns=cell_types)

    def slots(parts: Mapping[str, Any]) -> dict[str, Any]:
        return {keys.slot(key_added, part): value for part, value in parts.items()}

    gene_weights = np.zeros(source.adata.n_vars)
    gene_weights[aligned.columns[estimate.genes]] = estimate.weights
    result = storage.Result(
        key_added,
        uns=estimate.record
        | {
            "method": method,
            "kind": deconvolved.RNA if content_from == "unknown" else deconvolved.CELLS,
            "rna_per_cell_from": content_from,
            "rna_per_cell": content / content.mean(),
            "cell_types": cell_types.to_numpy(dtype=object),
            "parents": members.index[len(cell_types) :].to_numpy(dtype=object),
            "members": members.to_numpy()[len(cell_types) :],
            "pseudo_count_removed": subtracted is not None,
            "converged": estimate.converged,
        },
        obs=slots({deconvolved.UNEXPLAINED: rows(fit.unexplained), deconvolved.RESIDUAL_SD: rows(fit.residual_sd)}),
        var=slots({deconvolved.WEIGHT: gene_weights}),
        obsm=slots(
            {
                deconvolved.FRACTIONS: table(fractions),
                deconvolved.FRACTIONS_SD: table(np.sqrt(np.einsum("itt->it", fraction_covariance))),
                deconvolved.RNA_SHARES: table(shares),
                deconvolved.COVARIANCE[deconvolved.FRACTIONS]: rows(fraction_covariance.reshape(len(rna), -1)),
                deconvolved.COVARIANCE[deconvolved.RNA_SHARES]: rows(share_covariance.reshape(len(rna), -1)),
            }
        ),
    )
    if purify:
        into = Purified.empty(aligned.samples, source.adata.n_vars, len(cell_types), per_sample=purify is True)
        some = cohort if len(to_purify) == len(aligned.columns) else cohort.of_genes(to_purify)
        estimate.purify(some, measured_prior.of_genes(to_purify), aligned.columns[to_purify], log_factors, into)
        by_gene = {deconvolved.PROFILES: into.cohort, deconvolved.MOVEMENT: into.movement}
        result = replace(
            result,
            varm=slots({part: pd.DataFrame(values, columns=cell_types) for part, values in by_gene.items()}),
            layers=slots(dict(zip(cell_types, into.samples, strict=False))),
        )
    return source.store(result, copy=copy)


def _require_room(source: Source, n_types: int, *, per_sample: bool) -> None:
    n_samples, n_genes = source.adata.shape
    require_memory(
        n_samples * (n_genes * (16 + 4 * n_types * per_sample) + 64 * n_types**2),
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


def _with_gaps(values: Floats, kept: Bools) -> Floats:
    full = np.full((len(kept), *values.shape[1:]), np.nan)
    full[kept] = values
    return full
