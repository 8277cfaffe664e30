"""Deconvolve bulk samples with the BLADE model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .._data import deconvolved, keys, storage
from .._data.limits import require_memory
from .._data.messages import listing, require_choice, warn
from .._data.source import Data, Source
from .._deconvolution import engine
from .._deconvolution.composition import compose
from .._deconvolution.gene_choice import MOST_GENES
from .._deconvolution.profiles import CohortProfiles
from .._deconvolution.purification import Divider, Purification, Purified
from .._reference.hierarchy import HierarchySpec, resolve_hierarchy
from .._reference.reference import Reference, load_reference
from . import _blade_inputs as inputs
from ._blade_content import content_of, given_content
from ._blade_like import LESSON, Earlier, lesson_record
from ._blade_result import Findings, blade_result
from ._blade_signature import with_signature_completed
from ._blade_variational import Settings, grid_of, variational_estimate

if TYPE_CHECKING:
    from .._arrays import Floats, Seed

_NOTABLE_SHARE = 0.1
_MOST = 0.5  # of a sample's RNA
_WITH_ONLY_MARKERS = "from marker genes alone. Use a reference and a bulk of all genes, without `genes`"


def blade(
    bulk: Data,
    reference: Data | None = None,
    *,
    layer: str | None = None,
    malignant: bool | str | Iterable[str] | None = None,
    like: Data | None = None,
    method: Literal["marginal", "variational"] = "marginal",
    purify: bool | Literal["cohort"] = True,
    purify_genes: Iterable[str] | None = None,
    genes: Iterable[str] | None = None,
    rna_per_cell: Mapping[str, float] | pd.Series | None = None,
    known: pd.DataFrame | None = None,
    known_sd: float = 0.02,
    hierarchy: HierarchySpec = None,
    check_reference: bool = True,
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
        From :func:`fit_multilevel`, :func:`scsig.pp.reference_from_profiles` or
        :func:`scsig.pp.reference_from_moments`. By default, the MuData ``bulk``.
    layer
        Layer of ``bulk`` to read instead of ``X``.
    malignant
        For tumours: the reference's malignant type or types, or a parent of them. Their expression is then learnt
        from the cohort, and may differ from patient to patient. ``True`` adds the type ``"malignant"`` to a reference
        of normal cells. Whatever the other types do not explain counts as malignant.
    like
        A cohort that was deconvolved with this reference. Each sample is then fitted by itself, under what was learnt
        from that cohort, whose ``malignant`` and RNA per cell it takes. Use it to add samples without moving the rest.
    method
        ``"marginal"`` integrates the profiles out. ``"variational"`` is the inference of the BLADE paper.
    purify
        ``True`` estimates profiles for the cohort and for each sample, ``"cohort"`` for the cohort only.
    purify_genes
        The genes to purify. By default, all.
    genes
        The genes that fractions may rest on. By default all shared genes, weighed by what they tell.
    rna_per_cell
        Each type's RNA per cell, in any unit. By default it is estimated from expression and counts per cell.
    known
        Samples × types fractions of cells that were measured, NaN elsewhere. Columns may also be parents of the
        hierarchy, or ``"unexplained"`` for the share of RNA that the reference lacks.
    known_sd
        The error of the types' ``known`` fractions. An unexplained share is taken as exact.
    hierarchy
        Parents to give totals for, as in :func:`fit_multilevel`. By default, those of the reference.
    check_reference
        Refuse a reference whose types cannot be detected in the samples, as one from another tissue.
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
        Fractions of cells of the reference's types, summing to one.
    ``obsm["blade_rna_shares"]``
        Shares of RNA.
    ``obsm["blade_covariance"]``, ``obsm["blade_rna_covariance"]``
        Their covariances, from which :func:`scsig.get.fraction_intervals` works.
    ``obsm["blade_own_covariance"]``
        The covariance of each sample's log amounts of RNA, without the error that the whole cohort shares.
    ``obs["blade_unexplained"]``, ``obs["blade_residual_sd"]``
        The share of RNA that no type accounts for, and how closely the fit follows the genes, on the log scale.
    ``obs["blade_odd"]``
        Whether the sample is so far from the rest, or so shallow, that nothing was learnt from it.
    ``var["blade_weight"]``
        Each gene's weight in the fractions.
    ``layers["blade_<type>"]``, ``varm["blade_profiles"]``
        Profiles of each sample and of the cohort, in the bulk's unit. NaN where the reference did not measure the
        gene in that type, unless it is malignant.
    ``layers["blade_unexplained"]``
        The part of the bulk that is in no type's profile. Added to the profiles, each times its type's share of the
        sample's whole RNA, it gives the bulk.
    ``varm["blade_prior_profiles"]``, ``varm["blade_prior_sd"]``
        The profiles that the reference alone predicts, and the SD of one type's log deviation from them.
    ``varm["blade_movement"]``
        How far the data moved each profile from the prior: root mean square over samples, on the log scale.
    ``varm["blade_cohort_model"]``
        What was learnt of each gene, for ``like``.
    ``uns["blade"]``
        The options and what was learnt, with ``"missing_types"``: the cell types that the unexplained part resembles.
        For ``"variational"``, each setting's bound in ``"settings"``.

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
    if like is not None and (method != "marginal" or known is not None or genes is not None):
        raise ValueError("With `like`, the earlier cohort settles `method`, `genes` and `known`. Leave them out.")
    source, reference_source = (
        Source(bulk, modality),
        Source(bulk if reference is None else reference, reference_modality),
    )
    fitted = load_reference(reference_source, reference_key)
    earlier = None if like is None else Earlier.read(like, modality, key_added, fitted)
    cell_types, components = inputs.components_of(
        fitted, earlier.malignant(malignant, fitted) if earlier else malignant
    )
    per_sample = bool(purify) and purify != "cohort"
    _require_room(source, len(cell_types), per_sample=per_sample)
    members, grid = _members(cell_types, fitted, hierarchy, reference_source), grid_of(settings)
    content = None if rna_per_cell is None else given_content(rna_per_cell, fitted.cell_types, cell_types)
    to_purify = inputs.chosen(purify_genes, "purify_genes", source, np.arange(source.adata.n_vars))
    is_log1p = earlier.record["pseudo_count_removed"] if earlier else None
    aligned = inputs.align(source, layer, genes, fitted, components, is_log1p)
    # A tumour type's own markers show how much of a sample it is. And the paper's method takes a signature as it is.
    may_add = genes is None and not components.is_named and method == "marginal"
    aligned = with_signature_completed(aligned, fitted, source.adata.var_names, may_add=may_add)
    cohort = aligned.cohort
    inputs.warn_of_poor_samples(cohort, source.adata.obs_names)
    known_totals, known_open = inputs.known_fractions(known, known_sd, source.adata.obs_names, cohort, members)
    if components.is_tumour and np.isfinite(known_open).any():
        raise ValueError("With `malignant`, nothing is unexplained. Give known purity under the malignant type's name.")

    if not components.is_tumour:
        aligned = aligned.with_missing_types(earlier.missing_types if earlier else None)
    # Whoever names a tumour, or gives the unexplained share, has said what else the samples hold.
    is_unsaid = not components.is_tumour and bool(np.isnan(known_open).all())
    problem, components = aligned.problem(check=check_reference and is_unsaid), aligned.components
    if earlier:
        lesson = earlier.lesson(source.adata.var_names, len(cohort))
    else:
        lesson = _learn(problem, known_open, cell_types, has_tumour=aligned.surely_has_tumour(known_totals))
    amounts = engine.fit_samples(problem, lesson, known_open)
    del problem  # With hundreds of types, its copy of the prior is a good part of the peak memory.
    profiles = CohortProfiles(
        lesson, source.adata.n_vars, earlier.cohort_profiles(source.adata.var_names) if earlier else None
    )
    divide: Divider = profiles.divide
    record: dict[str, Any] = {"mismatch_sd": lesson.centre.mismatch**0.5, "abundance_trend": lesson.centre.trend}
    if method == "variational":
        model = aligned.model_of(aligned.prior_at(lesson.columns), lesson.columns)
        lesson, amounts, divide, record = variational_estimate(cohort, model, (lesson, amounts), grid, restarts, rng)
    if not (converged := lesson.converged and bool(amounts.converged.all())):
        warn(f"The fit did not converge. Look for outliers in obs[{keys.slot(key_added, deconvolved.RESIDUAL_SD)!r}].")

    if content is None:
        content = earlier.content if earlier else content_of(reference_source, fitted, aligned, lesson.centre.mismatch)
    composition = compose(amounts, lesson, components, content.of_types(len(cell_types)), known_totals, known_open)
    if is_unsaid:
        _warn_of_missing(aligned.borrowed, composition.whole[:, len(cell_types) :], lesson)
    unexplained = pd.Series(composition.unexplained, source.adata.obs_names[cohort.rows])
    _warn_of_mostly_unexplained(unexplained[np.isnan(known_open)], source.adata.n_obs)
    purified = None
    if purify:
        purified = Purified.empty(source.adata.shape, len(cell_types), per_sample=per_sample)
        purification = Purification(
            cohort,
            lesson,
            components,
            composition.amounts,
            composition.whole,
            divide,
            aligned.prior_at,
            aligned.model_of,
        )
        purification.fill(purified, to_purify)

    record |= {"method": method, "pseudo_count_removed": aligned.is_log1p, "converged": converged}
    record["malignant"] = cell_types[components.is_open[components.is_type]].to_numpy(dtype=object)
    record["missing_types"] = np.array(aligned.borrowed, dtype=object)
    record["reference"] = {"name": str(reference_source.adata.uns.get("name", "")), "fit_id": fitted.fit_id}
    record |= {} if layer is None else {"layer": layer}
    if method == "marginal":
        record[LESSON] = lesson_record(lesson, composition, source.adata.var_names)
    if np.isfinite(known_totals.values).any():  # Profiles were learnt for corrected amounts, but `like` has none.
        profiles.table[:, :-1] *= composition.amounts.sum(axis=0) / amounts.values.sum(axis=0)
    found = Findings(cohort, lesson, amounts, composition, purified, profiles.table if method == "marginal" else None)
    return source.store(blade_result(key_added, found, members, record), copy=copy)


def _learn(problem: engine.Problem, known_open: Floats, cell_types: pd.Index, *, has_tumour: bool) -> engine.Lesson:
    components = problem.components
    try:
        lesson = engine.learn(problem, known_open, has_open=has_tumour)
    except engine.UndescribedError:
        raise ValueError(
            f"The reference does not describe these samples: none of its types ({listing(cell_types)}) can be detected "
            "in them. Use a reference of the same tissue, pass `malignant=True` for tumours, or pass "
            "`check_reference=False` to go on."
        ) from None
    if components.is_tumour and not components.is_named:
        if lesson.signs.is_blind:
            raise ValueError(f"A tumour cannot be found {_WITH_ONLY_MARKERS}, or name the reference's own tumour type.")
        if not has_tumour and lesson.lacks(components.is_open):
            warn(
                "The cohort shows neither a tumour nor the stromal cells of solid tissue. A small tumour can go "
                "unseen: if there is one, give a few purities in `known`, or name the reference's own tumour type."
            )
    return lesson


def _warn_of_missing(names: tuple[str, ...], shares: Floats, lesson: engine.Lesson) -> None:
    if plentiful := [name for name, share in zip(names, shares.T, strict=False) if share.mean() > _NOTABLE_SHARE]:
        warn(
            f"The samples hold cells that the reference lacks, which resemble {listing(plentiful)}. They count as "
            "unexplained, and the fractions are of the rest."
        )
    if lesson.signs.is_blind:
        warn(
            f"Nothing counts as unexplained, since cells that the reference lacks cannot be found {_WITH_ONLY_MARKERS}."
        )
    if doubtful_share := lesson.signs.doubtful_share(len(lesson.teachers), shares[lesson.teachers, -1].mean()):
        warn(
            "In these samples, cells that the reference lacks cannot be told for sure from a change of platform. They "
            f"may hold none of the RNA, or about {doubtful_share:.0%}. Pass `malignant=True` for tumours, or give the "
            "unexplained share in `known`."
        )


def _warn_of_mostly_unexplained(shares: pd.Series, n_samples: int) -> None:
    if len(mostly := shares[shares > _MOST]):
        warn(
            f"Most of the RNA is unexplained in {len(mostly):,} of {n_samples:,} samples ({mostly.mean():.0%} on "
            f"average in these): {listing(mostly.index)}. Their fractions sum to one, but describe only the rest. Use "
            "a reference that has this tissue's cell types, or pass `malignant=True` for tumours."
        )


def _require_room(source: Source, n_types: int, *, per_sample: bool) -> None:
    n_samples, n_genes = source.adata.shape
    require_memory(
        n_samples * (n_genes * (16 + 4 * n_types * per_sample) + 64 * n_types**2 + 100 * min(n_genes, MOST_GENES)),
        f"{'Purifying' if per_sample else 'Deconvolving'} {n_samples:,} samples × {n_genes:,} genes × {n_types} types",
        'Pass `purify="cohort"` or `purify=False`, or work on fewer samples at a time.'
        if per_sample
        else "Work on fewer samples at a time.",
    )


def _members(types: pd.Index, reference: Reference, hierarchy: HierarchySpec, source: Source) -> pd.DataFrame:
    """Mark the types that each node sums: the types themselves first, then the parents."""
    lineages = reference.lineages
    if hierarchy is not None:
        lineages = resolve_hierarchy(hierarchy, source).restricted_to(types).lineages(types)
    if len(inner := types.intersection(list(lineages))):
        raise ValueError(f"`hierarchy` puts other types of the reference below {listing(inner)}. Refit with it.")
    below = {name: [name] for name in types} | lineages
    return pd.DataFrame([types.isin(leaves) for leaves in below.values()], index=list(below), columns=types)
