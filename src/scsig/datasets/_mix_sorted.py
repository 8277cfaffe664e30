"""Mixtures of sorted samples, as in the cellsig paper."""

import numpy as np
from anndata import AnnData

from .._arrays import Seed
from .._data.messages import listing
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._reference.cell_types import numbered_types
from ._truth import members_by_name, mixed_bulk, require_positive, require_room_for_profiles


def mix_sorted(
    adata: Data,
    *,
    n_samples: int = 100,
    concentration: float = 1.0,
    cell_type_key: str | None = None,
    layer: str | None = None,
    modality: str | None = None,
    rng: Seed = 0,
) -> AnnData:
    """Mix one random sorted sample of each type, in fractions drawn from a Dirichlet distribution.

    A mixture has the genes that all of its samples measured, and is NaN for the others. Each sample is first scaled
    to a million over those genes, so the fractions are shares of RNA. For a fair test of a reference, pass studies
    that it was not built from.

    Parameters
    ----------
    adata
        Samples × genes counts or TPM, NaN where unmeasured. Samples without counts are not drawn.
    n_samples
        The number of mixtures.
    concentration
        The parameter of the symmetric Dirichlet distribution. 1 is flat; lower values give purer mixtures.
    cell_type_key
        The ``obs`` column of cell types; by default that of :func:`scsig.pp.pseudobulk`, or else ``"cell_type"``.
    layer
        The layer that holds the expression, by default ``X``.
    modality
        The modality to use, for a MuData.
    rng
        Seed or generator.

    Returns
    -------
    Mixtures × genes counts per million, with ``obsm["true_fractions"]``, the equal ``obsm["true_rna_shares"]``, and
    the scaled samples in ``layers["true_<cell type>"]``.

    Examples
    --------
    >>> import scsig
    >>> scsig.datasets.mix_sorted(scsig.datasets.catalogue(), n_samples=10).obsm["true_fractions"].shape
    (10, 5)
    """
    require_positive(concentration=concentration)
    source = Source(adata, modality)
    types, labels = numbered_types(source, cell_type_key)
    require_room_for_profiles(n_samples, source.adata.n_vars, len(labels))
    values = source.dense(layer)
    require_counts(ValueRange.of(values), source, layer)
    types = np.where((values > 0).any(axis=1), types, -1)
    if len(empty := labels.delete(types[types >= 0])):
        raise ValueError(f"No sample of {listing(empty)} has any counts.")

    random = np.random.default_rng(rng)
    fractions = random.dirichlet(np.full(len(labels), concentration), n_samples)
    drawn = np.array([random.choice(rows, n_samples) for rows in members_by_name(types, source.adata.obs_names)])
    profiles = values[drawn].astype(float, copy=False)
    profiles[:, np.isnan(profiles).any(axis=0)] = np.nan
    totals = profiles.sum(axis=2, keepdims=True, where=profiles > 0)
    if not totals.all():
        apart = source.adata.obs_names[drawn[:, (totals == 0).any(axis=0).argmax()]]
        raise ValueError(f"The samples {listing(apart, 30)} share no expressed gene. Leave out small gene panels.")
    profiles *= 1e6 / totals
    return mixed_bulk(fractions, profiles, source.adata.var_names, labels)
