"""Read purified expression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data import compared, deconvolved, keys, storage
from .._data.messages import unknown_name
from .._data.source import Data, Source
from .._data.stored_deconvolution import StoredDeconvolution
from .._deconvolution.effects.reassign import Changes, reassign
from ._effects import read_comparison

if TYPE_CHECKING:
    from mudata import MuData

    from .._arrays import Floats


def purified(
    bulk: Data, cell_type: str, *, effects: str | None = None, key: str = keys.BLADE, modality: str | None = None
) -> AnnData:
    """Return one cell type's expression in each sample, ready for scanpy or decoupler.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade` with ``purify=True``.
    cell_type
        One of the reference's types.
    effects
        The ``key_added`` of :func:`scsig.tl.differential_expression`, such as ``"differential_expression"``. A change
        between its groups is then put in the types that it was traced to; otherwise it shows in every type. Such
        profiles are for plots: a test of the same groups on them would be circular.
    key
        The ``key_added`` of the deconvolution.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    Samples × genes in the bulk's unit, without the samples and genes that could not be purified. It has the bulk's
    ``obs`` and ``var``, the type's ``obs["rna_share"]``, and ``var["movement"]``: how far the data moved each gene
    from the prior. A gene that barely moved says nothing about these samples.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> scsig.get.purified(bulk, log_mean.columns[0]).shape
    (20, 500)
    """
    stored, cell_type = StoredDeconvolution.read(Source(bulk, modality), key), str(cell_type)
    if cell_type not in stored.cell_types:
        raise unknown_name("cell type", cell_type, stored.cell_types)
    return _as_anndata(stored, cell_type, sample_profiles(stored.source, key, [cell_type], effects)[0])


def purified_mudata(
    bulk: Data, *, effects: str | None = None, key: str = keys.BLADE, modality: str | None = None
) -> MuData:
    """Return every type's :func:`purified` expression, one modality a type.

    Parameters
    ----------
    bulk, effects, key, modality
        As in :func:`purified`.

    Returns
    -------
    A MuData. Modalities are named after the types, with ``/`` written as ``%2F`` so that they can be saved; each
    has its true label in ``uns["cell_type"]``.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> scsig.get.purified_mudata(bulk).n_mod  # doctest: +SKIP
    3
    """
    from mudata import MuData

    stored, modalities = StoredDeconvolution.read(Source(bulk, modality), key), {}
    cell_types = list(stored.cell_types)
    for cell_type, values in zip(cell_types, sample_profiles(stored.source, key, cell_types, effects), strict=True):
        profile = _as_anndata(stored, cell_type, values)
        profile.uns[keys.CELL_TYPE] = cell_type
        modalities[keys.escape(cell_type)] = profile
    # Samples and genes are both shared between the modalities.
    return MuData(modalities, axis=-1)


def profiles(bulk: Data, *, key: str = keys.BLADE, modality: str | None = None) -> pd.DataFrame:
    """Return each cell type's expression in the cohort as a whole.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade` with ``purify=True`` or ``"cohort"``.
    key, modality
        As in :func:`purified`.

    Returns
    -------
    Purified genes × types, in the bulk's unit. NaN where the reference did not measure a gene in a type.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd), purify="cohort")
    >>> scsig.get.profiles(bulk).shape
    (500, 3)
    """
    return StoredDeconvolution.read(Source(bulk, modality), key).by_gene(deconvolved.PROFILES).dropna(how="all")


def sample_profiles(source: Source, key: str, cell_types: Sequence[str], effects: str | None) -> Sequence[Floats]:
    """Return samples × genes for each of ``cell_types``, in the shape of the bulk and NaN where not purified."""
    stored = StoredDeconvolution.read(source, key)
    if effects is None:
        return [stored.purified(name) for name in cell_types]
    layers = [stored.purified(name) for name in stored.cell_types]
    shares, wanted = stored.by_sample(deconvolved.RNA_SHARES).to_numpy(), stored.cell_types.get_indexer(cell_types)
    return list(reassign(layers, shares, _changes(stored, effects), wanted))


def _changes(stored: StoredDeconvolution, effects: str) -> Changes:
    """Read the test of expression that is stored under ``effects``."""
    source = stored.source
    record = read_comparison(source, effects, "differential_expression")
    log2, probability = (
        storage.read_table(source.adata, "varm", keys.slot(effects, part)).fillna(0).T
        for part in (compared.LOG2_FOLD_CHANGE, compared.PROBABILITY)
    )
    exposure, weights = (
        source.column(keys.slot(effects, part)).to_numpy(float) for part in (compared.EXPOSURE, compared.WEIGHT)
    )
    if record["deconvolution"] != stored.key or not log2.index.equals(stored.cell_types):
        raise ValueError(f"{effects!r} was not made from the deconvolution {stored.key!r}. Run the test again.")
    rows = np.isfinite(exposure) & stored.fitted
    if len(np.unique(exposure[rows])) < 2:
        raise ValueError(f"These samples are all in one group of {effects!r}. Select samples after purifying.")
    return Changes(rows, exposure[rows], weights[rows], log2.to_numpy(), probability.to_numpy())


def _as_anndata(stored: StoredDeconvolution, cell_type: str, values: Floats) -> AnnData:
    adata, share = stored.source.adata, stored.by_sample(deconvolved.RNA_SHARES)[cell_type].to_numpy()
    movement = stored.by_gene(deconvolved.MOVEMENT)[cell_type].to_numpy()
    samples, genes = np.isfinite(share), np.isfinite(movement)
    return AnnData(
        values[np.ix_(samples, genes)],
        obs=storage.loaded(adata.obs).assign(rna_share=share)[samples].copy(),
        var=storage.loaded(adata.var).assign(movement=movement)[genes].copy(),
    )
