"""Fit the multilevel model to a catalogue of samples."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from .._arrays import Seed
from .._data import keys, storage
from .._data.genes import positions_of
from .._data.limits import require_memory
from .._data.messages import require_choice, unknown_name
from .._data.source import Data, Source
from .._multilevel.fit import Counts
from .._multilevel.priors import Hyperparameters
from .._reference import reference
from .._reference.bursts import read_bursts
from .._reference.catalogue import Catalogue, Options, fit_catalogue
from .._reference.hierarchy import HierarchySpec
from .._reference.samples import read_labels, require_counts_in_each_study
from .._reference.size_factors import size_factors_of_fit
from .._reference.units import counts_per_cell
from .._reference.unmeasured import with_unmeasured_as_nan

# The grids of overdispersion and of the study SD cannot follow priors beyond these.
_LOWEST = {"overdispersion_sd": 0.2, "abundance_scale": 0.01, "study_sd_shape": 1.0, "study_sd_rate": 0.01}


def fit_multilevel(
    adata: Data,
    *,
    cell_type_key: str | None = None,
    study_key: str | None = None,
    method: Literal["ep", "nuts"] = "ep",
    layer: str | None = None,
    hierarchy: HierarchySpec = None,
    study_correlation: float | None = None,
    hyperparameters: Mapping[str, float] | None = None,
    genes: Sequence[str] | None = None,
    infer_unmeasured: bool = True,
    client: Any = None,
    nuts_options: Mapping[str, Any] | None = None,
    rng: Seed = 0,
    key_added: str = keys.MULTILEVEL,
    modality: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Estimate what each cell type expresses, free of study effects.

    Counts are negative binomial around a log abundance that is the cell type's own (α) plus an effect of the study.
    Most of that effect is the same for all the study's types, and cancels when they are compared. A study with more
    samples and reads weighs more, and NaN is left out. In a pseudobulk, a burst of counts in one cell is one event.
    With one study, its effect is unknown: ``_study_sd`` is then the prior's typical value, and ``_sd`` includes it.

    A warning names types of different studies that look alike, and types that are only a mixture of the others.

    Parameters
    ----------
    adata
        Samples × genes counts, such as sorted cells or the result of :func:`scsig.pp.pseudobulk`. Mean profiles,
        CPM and TPM are refused: pass them to :func:`scsig.pp.reference_from_profiles`.
    cell_type_key, study_key
        ``obs`` columns. By default those that :func:`scsig.pp.pseudobulk` recorded, else ``"cell_type"`` and
        ``"study"``. Without a study column, all samples are one study.
    method
        ``"ep"`` is expectation propagation. ``"nuts"`` samples the same model with CmdStan, at seconds per gene.
    layer
        The layer that holds the counts, by default ``X``.
    hierarchy
        A nested mapping, the path of a YAML file that holds one, or a list of ``obs`` columns from coarse to fine.
        Every node gets a posterior. A sample counts at its own node and at all above it.
    study_correlation
        The share of a study's variance that its cell types have in common, from 0 (the published model) to below 1.
        Estimated by default.
    hyperparameters
        Values to hold, under the names of ``uns[key_added]["hyperparameters"]``. The rest are estimated.
    genes
        Fit only these; the others are NaN. Size factors and hyperparameters still come from all genes.
    infer_unmeasured
        As in :func:`scsig.pp.pseudobulk`, for studies that another tool joined with zeros in the gaps.
    client
        A :class:`distributed.Client` to fit the blocks of genes on, instead of this process's threads.
    nuts_options
        Keywords for :meth:`cmdstanpy.CmdStanModel.sample`, but for ``output_dir``. The default is 4 chains of
        300 + 500 iterations.
    rng
        Seeds NUTS. Expectation propagation draws nothing.
    key_added
        The name of the result, and the prefix of its slots.
    modality
        The modality to use, for a MuData.
    copy
        Return a copy instead of writing in place.

    Returns
    -------
    ``None``, or the copy. Tables in ``varm`` are genes × nodes, NaN where a node has no measurement of the gene.

    ``varm["multilevel_mean"]``, ``varm["multilevel_sd"]``
        The posterior of log abundance. ``exp(mean) * obs["size_factor"]`` is the expected count.
    ``varm["multilevel_study_sd"]``, ``varm["multilevel_overdispersion"]``
        The SD of log abundance between studies, and the typical overdispersion within one.
    ``varm["multilevel_q10"]``, ``varm["multilevel_q50"]``, ``varm["multilevel_q90"]``
        Quantiles of log abundance in a sample of a new study, counting noise aside.
    ``varm["multilevel_study_share"]``, ``varm["multilevel_study_log_bayes_factor"]``
        The share of variance that lies between studies, and the evidence for any. NaN without two studies.
    ``varm["multilevel_conditional_sd"]``, ``varm["multilevel_link_sd"]``, ``varm["multilevel_study_offset"]``
        Plain arrays from which other calls work out contrasts and the prior of deconvolution.
    ``varm["multilevel_burst_share"]``
        For sums of cells that keep no record of bursts: a plain array of how much of a gene may be one cell's.
    ``varm["multilevel_r_hat"]``, ``varm["multilevel_ess"]``, ``varm["multilevel_divergent"]``
        With NUTS: R-hat and bulk effective sample size of α, and the share of divergent transitions.
    ``varm["multilevel_unit_effects"]``
        The effect of each study on each of its types. Read it with :func:`scsig.get.study_effects`.
    ``obs["size_factor"]``, ``obs["multilevel_own_size_factor"]``
        Computed as in :func:`scsig.pp.size_factors`, unless you gave the first; yours are then copied to
        ``obs["multilevel_given_size_factor"]``. The fit reads its copy, and leaves ``obs["size_factor"]`` as it is
        if a fit under another key computed that.
    ``uns["multilevel"]``
        The keys, the method, the hierarchy, the ``"hyperparameters"``, each study's types and cells (``"units"``) and
        scale (``"study_scale"``), and the types that are only a mixture (``"lacks_profile"``).

    Markers and adjusted data that came from a different fit under the same key are removed.

    Raises
    ------
    RuntimeError
        If expectation propagation does not converge. Nothing is stored then.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> samples.varm["multilevel_mean"].shape
    (200, 5)
    """
    source = Source(adata, modality)
    storage.require_valid_key(key_added)
    require_choice("method", method, ("ep", "nuts"))
    if (client is not None and method != "ep") or (nuts_options and method != "nuts"):
        raise ValueError("`client` goes with `method='ep'`, and `nuts_options` with `method='nuts'`.")
    if layer is None and keys.slot(keys.MULTILEVEL, reference.REPLICATED) in source.adata.varm:
        raise ValueError("This is a compact reference: it is fitted already, and has no samples to fit again.")
    given = _checked_hyperparameters(hyperparameters, study_correlation)
    chosen = None if genes is None else positions_of(genes, source.adata.var_names)
    labels = read_labels(source, cell_type_key, study_key, hierarchy)
    _require_room(source, labels.node.nunique() + len(set(labels.hierarchy.parent.values())))
    counts = source.dense(layer)
    require_counts_in_each_study(counts, source, layer, labels)
    if infer_unmeasured:
        counts = with_unmeasured_as_nan(counts, source, labels.study, labels.node)
    per_cell = counts_per_cell(source, counts)
    burst, per_molecule, unseen_burst = read_bursts(source, layer, counts, per_cell, labels)
    molecules = Counts(counts / per_molecule[:, None] if (per_molecule != 1).any() else counts, burst)
    size_factor, columns = size_factors_of_fit(source, molecules.values, per_molecule, layer, key_added)
    catalogue = Catalogue(source, layer, labels, molecules, size_factor / per_molecule, per_cell, unseen_burst)
    options = Options(method, given, chosen, client, nuts_options or {}, rng)
    result = replace(fit_catalogue(catalogue, options, key_added), obs=columns)
    return source.store(result, copy=copy)


def _checked_hyperparameters(values: Mapping[str, float] | None, study_correlation: float | None) -> dict[str, float]:
    given = {name: float(value) for name, value in (values or {}).items()}
    if study_correlation is not None:
        given["study_correlation"] = float(study_correlation)
    for name, value in given.items():
        if name not in Hyperparameters._fields:
            raise unknown_name("hyperparameter", name, Hyperparameters._fields)
        if not math.isfinite(value):
            raise ValueError(f"`{name}` must be a finite number, not {value}.")
        if value < _LOWEST.get(name, value):
            raise ValueError(f"`{name}` must be at least {_LOWEST[name]}, not {value}.")
    if not 0 <= given.get("study_correlation", 0) < 1:
        raise ValueError(f"`study_correlation` must be at least 0 and below 1, not {given['study_correlation']}.")
    return given


def _require_room(source: Source, n_nodes: int) -> None:
    require_memory(
        source.adata.n_vars * (12 * source.adata.n_obs + 16 * len(reference.TABLES) * n_nodes),
        f"Fitting {source.adata.n_obs:,} samples × {source.adata.n_vars:,} genes × {n_nodes:,} cell types",
        "Aggregate cells with `scsig.pp.pseudobulk` first, or work on fewer genes or types.",
    )
