"""Compare groups of deconvolved samples: the abundance of types, and the expression of genes in each."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._data import compared, deconvolved, keys, storage
from .._data.limits import require_memory
from .._data.messages import listing
from .._data.scale import require_linear
from .._data.source import Data, Source
from .._data.stored_deconvolution import StoredDeconvolution
from .._deconvolution.effects import testable
from .._deconvolution.effects.abundance import abundance_effects
from .._deconvolution.effects.components import Components
from .._deconvolution.effects.expression import ExpressionEffects, expression_effects, needed_memory
from .._deconvolution.effects.genes import prepare
from .._deconvolution.simplex import normalise
from ._effects_design import Contrast, read_design

if TYPE_CHECKING:
    from .._arrays import Bools, Floats
    from .._deconvolution.effects.design import Comparison


def differential_abundance(
    bulk: Data,
    *,
    design: str,
    contrast: Contrast,
    donor_key: str | None = None,
    level: float = 0.9,
    key: str = keys.BLADE,
    modality: str | None = None,
    key_added: str = keys.DIFFERENTIAL_ABUNDANCE,
    copy: bool = False,
) -> Data | None:
    """Test which cell types, and parents of types, are more or less abundant in one group than in another.

    Fractions sum to one, so a type that expands pushes all others down. Fold changes are therefore relative to the
    typical type, which is a robust average of the others. Samples whose fractions are unsure weigh less.

    Parameters
    ----------
    bulk
        After :func:`blade`.
    design
        A formula over ``obs``, such as ``"~ batch + condition"`` or ``"~ condition * day"``.
    contrast
        ``(column, tested, baseline)``, or the name of a numeric column for its effect per unit. For an interaction,
        a list of those, or ``"condition:day"``, which tests each column's second level against its first.
    donor_key
        The ``obs`` column that says which samples come from one donor.
    level
        The probability that an interval holds the truth.
    key
        The ``key_added`` of the deconvolution.
    modality
        The modality to use, for a MuData.
    key_added
        Where the result is stored. Give each contrast its own.
    copy
        Return a copy instead of writing to ``bulk``.

    Returns
    -------
    ``None``, or the copy. :func:`scsig.get.differential_abundance` reads ``uns["differential_abundance"]``.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort()
    >>> scsig.tl.blade(bulk, scsig.tl.fit_multilevel(scsig.datasets.catalogue(), copy=True))
    >>> scsig.tl.differential_abundance(bulk, design="~ group", contrast=("group", "case", "control"))
    >>> scsig.get.differential_abundance(bulk).query("qvalue < 0.05").empty
    True
    """
    source = Source(bulk, modality)
    found, comparison, record = _begin(source, key, key_added, design, contrast, donor_key, level)
    fractions, covariance = _composition(found, deconvolved.FRACTIONS)
    members = found.members(parents=True)
    totals, exposure = fractions @ members.to_numpy().T, comparison.sample_exposure
    is_type = np.arange(len(members)) < len(found.cell_types)
    rare = testable.too_rare(totals, exposure)
    collinear = testable.splits_a_pair(members.to_numpy(), testable.indistinct(covariance, ~rare[is_type]))
    if (~rare & is_type).sum() < 2:
        raise ValueError(f"Abundance is relative, and all types but {listing(members.index[~rare])} are too rare.")

    effects = abundance_effects(fractions, covariance, members.to_numpy()[~rare], collinear[~rare], comparison, level)
    log2 = comparison.unit / np.log(2)
    columns = {
        compared.LOG2_FOLD_CHANGE: effects.effect * log2,
        compared.LOWER: (effects.effect - effects.margin) * log2,
        compared.UPPER: (effects.effect + effects.margin) * log2,
        compared.PVALUE: effects.pvalue,
        compared.QVALUE: effects.qvalue,
    }
    table = pd.DataFrame({name: _spread(values, ~rare) for name, values in columns.items()})
    table = table.assign(mean_fraction=totals.mean(axis=0), is_parent=~is_type, status=_status(rare, collinear))
    table.insert(0, compared.CELL_TYPE, members.index.to_numpy(dtype=object))
    record |= {"test": "differential_abundance", "abundance": table.rename(index=str)}
    return source.store(storage.Result(key_added, uns=record), copy=copy)


def differential_expression(
    bulk: Data,
    *,
    design: str,
    contrast: Contrast,
    donor_key: str | None = None,
    level: float = 0.9,
    layer: str | None = None,
    key: str = keys.BLADE,
    modality: str | None = None,
    key_added: str = keys.DIFFERENTIAL_EXPRESSION,
    copy: bool = False,
) -> Data | None:
    """Test which genes differ between groups beyond what composition explains, and in which cell type.

    It models the bulk, and never reads purified samples. A change is traced to a type by how it follows that type's
    share from sample to sample, and by how much of the gene the reference expects the type to make.

    Parameters
    ----------
    bulk
        After :func:`blade`. With ``purify=False`` that stores no profiles, and fewer changes can be traced to a type.
    design, contrast, donor_key, level, key, modality, key_added, copy
        As in :func:`differential_abundance`.
    layer
        Counts, CPM or TPM to test. By default, what was deconvolved.

    Returns
    -------
    ``None``, or the copy. :func:`scsig.get.differential_expression` reads these slots, which start with
    ``differential_expression_``:

    ``varm``: ``log2_fold_change``, ``lower``, ``upper``, ``probability``, ``qvalue``
        For each gene and type.
    ``var``: ``log2_fold_change``, ``lower``, ``upper``, ``pvalue``, ``qvalue``, ``cell_type``
        For each gene in the bulk, beyond composition.
    ``obs``: ``exposure``, ``weight``
        How much of a fold change each sample has, ½ in the tested group and -½ in the baseline; and its weight in the
        contrast.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort(n_samples=60)
    >>> scsig.tl.blade(bulk, scsig.tl.fit_multilevel(scsig.datasets.catalogue(), copy=True))
    >>> scsig.tl.differential_expression(bulk, design="~ group", contrast=("group", "case", "control"))
    >>> scsig.get.differential_expression(bulk)["cell_type"].iloc[0]
    'T'
    """
    source = Source(bulk, modality)
    found, comparison, record = _begin(source, key, key_added, design, contrast, donor_key, level)
    shares, covariance = _composition(found, deconvolved.RNA_SHARES)
    exposure = comparison.sample_exposure
    is_identified = len(found.record.get("missing_types", ())) > 0
    components = Components.of(shares, found.unexplained()[found.fitted], exposure, is_identified=is_identified)
    rare = testable.lacking_on_one_side(shares, exposure) | ~components.own
    tied = testable.indistinct(covariance, ~rare) | testable.proportional(shares, ~rare)
    collinear = testable.splits_a_pair(np.eye(len(tied)), tied)
    require_memory(
        needed_memory(source.adata.n_obs, source.adata.n_vars, components.shares.shape[1]),
        f"Testing {source.adata.n_obs:,} samples × {source.adata.n_vars:,} genes",
        "Work on fewer genes.",
    )

    layer = layer or found.record.get("layer") or None
    values, (profiles, profile_sd) = source.dense(layer)[found.fitted], _expected_profiles(found)
    require_linear(values, np.nan_to_num(profiles).mean(axis=1), source, layer)
    profiles, profile_sd = components.of_types(profiles), components.of_types(profile_sd)
    tested, genes = prepare(values, components.shares, profiles, profile_sd, comparison)
    testable_ones = components.of_types(~rare & ~collinear, rest=False)
    effects = expression_effects(genes, components.shares, testable_ones, comparison, level)
    collinear[components.own] |= (effects.like_amount & testable_ones)[: components.own.sum()]
    reported = ~rare & ~collinear
    shown = components.of_types(reported, rest=False)

    record |= {"test": "differential_expression", "status": _status(rare, collinear), "breadth": effects.breadth}
    log2 = comparison.unit / np.log(2)
    parts = {
        "obs": {
            compared.EXPOSURE: _spread(exposure / comparison.unit, found.fitted),
            compared.WEIGHT: _spread(comparison.sample_weights(), found.fitted),
        },
        "var": _of_genes(effects, tested, found.cell_types[reported], shown, log2),
        "varm": _of_types(effects, tested, found.cell_types, reported, shown, log2),
    }
    slots = {kind: {keys.slot(key_added, name): value for name, value in own.items()} for kind, own in parts.items()}
    return source.store(storage.Result(key_added, uns=record, **slots), copy=copy)


def _begin(
    source: Source, key: str, key_added: str, design: str, contrast: Contrast, donor_key: str | None, level: float
) -> tuple[StoredDeconvolution, Comparison, dict[str, Any]]:
    """Check what both tests are given, and start their record."""
    storage.require_valid_key(key_added)
    if key_added == key:
        raise ValueError(f"uns[{key!r}] holds the deconvolution, which this call would overwrite. Change `key_added`.")
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1, not {level!r}.")
    found = StoredDeconvolution.read(source, key)
    if not found.has("obsm", deconvolved.COVARIANCE[deconvolved.RNA_SHARES]):
        raise KeyError(f"The result {key!r} has no uncertainty. Groups are compared after `scsig.tl.blade`.")
    comparison, words = read_design(source, found.fitted, design, contrast, donor_key)
    record = {"design": design, "contrast": words, "donor_key": donor_key or "", "level": level, "deconvolution": key}
    return found, comparison, record


def _composition(found: StoredDeconvolution, part: str) -> tuple[Floats, Floats]:
    """Return the fitted samples' fractions or RNA shares, and the covariance of each sample's own error."""
    values = found.by_sample(part).to_numpy()[found.fitted]
    if found.has("obsm", deconvolved.OWN_COVARIANCE):
        return normalise(values, found.covariance(deconvolved.OWN_COVARIANCE)[found.fitted])
    # Format 1 has only the whole covariance, with the error that the cohort shares.
    return values, found.covariance(deconvolved.COVARIANCE[part])[found.fitted]


def _expected_profiles(found: StoredDeconvolution) -> tuple[Floats, Floats]:
    """Return genes × types expression per unit of RNA as the reference predicts it, and its log SD; or NaN."""
    if not found.has("varm", deconvolved.PRIOR_PROFILES):
        unknown = np.full((found.source.adata.n_vars, len(found.cell_types)), np.nan)
        return unknown, unknown
    profiles, log_sd = found.by_gene(deconvolved.PRIOR_PROFILES), found.by_gene(deconvolved.PRIOR_SD)
    return profiles.to_numpy(float), log_sd.to_numpy(float)


def _of_genes(effects: ExpressionEffects, tested: Bools, names: pd.Index, shown: Bools, log2: float) -> dict[str, Any]:
    alone, several = effects.types.is_alone()[:, shown], effects.types.is_in_several()
    labels = np.select([*alone.T, several], [*names, compared.SEVERAL], compared.UNRESOLVED)
    return {
        compared.LOG2_FOLD_CHANGE: _spread(effects.effect * log2, tested),
        compared.LOWER: _spread((effects.effect - effects.margin) * log2, tested),
        compared.UPPER: _spread((effects.effect + effects.margin) * log2, tested),
        compared.PVALUE: _spread(effects.pvalue, tested),
        compared.QVALUE: _spread(effects.qvalue, tested),
        compared.CELL_TYPE: pd.Series(labels, np.flatnonzero(tested), "category").reindex(range(len(tested))).array,
    }


def _of_types(
    effects: ExpressionEffects, tested: Bools, names: pd.Index, reported: Bools, shown: Bools, log2: float
) -> dict[str, pd.DataFrame]:
    types = effects.types
    parts = (types.effect * log2, types.lower * log2, types.upper * log2, types.probability, effects.type_qvalue)
    return {
        name: pd.DataFrame(_spread(part[:, shown], tested), columns=names[reported]).reindex(columns=names)
        for name, part in zip(compared.OF_TYPES, parts, strict=True)
    }


def _status(rare: Bools, collinear: Bools) -> np.ndarray:
    return np.select([rare, collinear], [compared.TOO_RARE, compared.COLLINEAR], compared.TESTED).astype(object)


def _spread(values: Floats, rows: Bools) -> Floats:
    """Put ``values`` in the marked ``rows``, and NaN in the others."""
    full = np.full((len(rows), *values.shape[1:]), np.nan)
    full[rows] = values
    return full
