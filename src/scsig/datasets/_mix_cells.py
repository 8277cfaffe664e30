"""Mixtures of single cells, as in the BLADE paper."""

import numpy as np
from anndata import AnnData

from .. import pp
from .._arrays import Seed
from .._data import keys
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._reference.cell_types import numbered_types
from ._truth import members_by_name, mixed_bulk, require_at_least, require_positive, require_room_for_profiles


def mix_cells(
    adata: Data,
    cell_type_key: str = keys.CELL_TYPE,
    *,
    sample_key: str | None = None,
    study_key: str | None = None,
    n_samples: int = 20,
    n_cells: int = 100,
    distinct_cells: int | None = 3,
    concentration: float = 10.0,
    layer: str | None = None,
    modality: str | None = None,
    rng: Seed = 0,
) -> AnnData:
    """Sum single cells into bulk samples with known fractions and profiles.

    With ``sample_key``, each donor's cells make one sample. Otherwise this is the BLADE paper's recipe: fractions
    are drawn around the observed ones, each type gets at least one of ``n_cells`` cells, and those are drawn with
    replacement from a few distinct cells, so that profiles differ between samples.

    Parameters
    ----------
    adata
        Cells × genes counts.
    cell_type_key
        The ``obs`` column of cell types.
    sample_key, study_key
        The columns of donors and of their studies, for one mixture per donor. The next four options do not apply.
    n_samples, n_cells
        The number of mixtures, and of cells in each.
    distinct_cells
        The most distinct cells of a type in a mixture. ``None`` draws from all.
    concentration
        The Dirichlet parameters are the observed fractions times this. The paper leaves it open.
    layer
        The layer that holds the counts, by default ``X``.
    modality
        The modality to use, for a MuData.
    rng
        Seed or generator.

    Returns
    -------
    Mixtures × genes summed counts, with

    ``obsm["true_fractions"]``, ``obsm["true_rna_shares"]``
        Each type's share of the cells, and of the counts.
    ``layers["true_<cell type>"]``
        What the sample would hold if all its cells were like those of this type; NaN if it has none.

    Examples
    --------
    >>> import scsig
    >>> cells = scsig.datasets.atlas()
    >>> scsig.datasets.mix_cells(cells).shape, scsig.datasets.mix_cells(cells, sample_key="donor").shape
    ((20, 800), (15, 800))
    """
    if sample_key is not None:
        parts = pp.pseudobulk(
            adata, cell_type_key, sample_key=sample_key, study_key=study_key, layer=layer, modality=modality
        )
        return _join_types(parts)
    if study_key is not None:
        raise ValueError("`study_key` tells donors apart, and needs `sample_key`.")
    source = Source(adata, modality)
    types, labels = numbered_types(source, cell_type_key)
    require_positive(concentration=concentration)
    require_at_least(len(labels), n_cells=n_cells)
    require_at_least(1, distinct_cells=1 if distinct_cells is None else distinct_cells)
    require_room_for_profiles(n_samples, source.adata.n_vars, len(labels))

    random = np.random.default_rng(rng)
    observed = np.bincount(types[types >= 0]) / np.sum(types >= 0)
    sizes = 1 + random.multinomial(n_cells - len(labels), random.dirichlet(concentration * observed, n_samples))
    profiles = np.empty((len(labels), n_samples, source.adata.n_vars))
    for position, members in enumerate(members_by_name(types, source.adata.obs_names)):
        n_distinct = min(distinct_cells or len(members), len(members))
        draws = [random.choice(random.choice(members, n_distinct, replace=False), n) for n in sizes[:, position]]
        cells = np.unique(np.concatenate(draws))
        counts = Source(source.subset(cells)).dense(layer)
        require_counts(ValueRange.of(counts), source, layer)
        profiles[position] = [counts[np.searchsorted(cells, draw)].mean(axis=0, dtype=float) for draw in draws]
    profiles[:, np.isnan(profiles).any(axis=0)] = np.nan
    return _as_counts(mixed_bulk(sizes / n_cells, n_cells * profiles, source.adata.var_names, labels))


def _join_types(parts: AnnData) -> AnnData:
    record = parts.uns[keys.PSEUDOBULK]
    columns = list(dict.fromkeys(record[role] for role in ("study_key", "sample_key") if role in record))
    types, labels = numbered_types(Source(parts), None)
    by_sample = parts.obs.groupby(columns, observed=True)
    samples, obs = by_sample.ngroup().to_numpy(), by_sample[keys.N_CELLS].sum().reset_index()
    obs.index = ["|".join(map(str, row)) for row in obs[columns].itertuples(index=False)]
    require_room_for_profiles(len(obs), parts.n_vars, len(labels))

    fractions = np.zeros((len(obs), len(labels)))
    fractions[samples, types] = parts.obs[keys.N_CELLS].to_numpy() / obs[keys.N_CELLS].to_numpy()[samples]
    profiles = np.full((len(labels), len(obs), parts.n_vars), np.nan)
    profiles[types, samples] = parts.X / fractions[samples, types][:, None]
    return _as_counts(mixed_bulk(fractions, profiles, parts.var_names, labels, obs))


def _as_counts(bulk: AnnData) -> AnnData:
    """Remove the rounding error of dividing counts by fractions and multiplying them back."""
    bulk.X = bulk.X.round(6)
    return bulk
