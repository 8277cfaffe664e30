"""A reference from mean expression profiles."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Floats
from .._data import keys, storage
from .._data.messages import listing
from .._data.scale import require_linear, require_unlogged_profiles
from .._data.source import Data, Source
from .._data.tables import all_obs
from .._multilevel.bursts import unseen_bursts_of_means
from .._multilevel.fit import Counts
from .._multilevel.profiles import PRIOR, as_counts, typical_profile
from .._normalisation.depth import compute_size_factors
from .._reference import reference
from .._reference.catalogue import Catalogue, Options, fit_catalogue
from .._reference.hierarchy import HierarchySpec
from .._reference.samples import read_labels
from .._reference.unmeasured import with_unmeasured_as_nan
from ._tables import genes_by_types


def reference_from_profiles(
    profiles: "pd.DataFrame | Data",
    *,
    cell_type_key: str | None = None,
    study_key: str | None = None,
    layer: str | None = None,
    hierarchy: HierarchySpec = None,
    modality: str | None = None,
) -> AnnData:
    """Make a reference from mean expression, such as a signature matrix or a profile of each patient's tumour.

    Each profile may have a linear unit of its own: CPM, TPM, counts per cell. It is taken as counts in steps of its
    smallest value, so a zero means "below what this profile could detect", and then fitted as in
    :func:`scsig.tl.fit_multilevel`. Several rows of a type give its variance between samples, and are kept as the
    type's states. Profiles do not tell how much RNA a cell holds.

    Parameters
    ----------
    profiles
        A genes × types DataFrame, in which a repeated column name is a further profile of that type, or an AnnData
        with one or more rows a type. NaN marks what was not measured. It is left as it is.
    cell_type_key, study_key, layer, hierarchy, modality
        As in :func:`scsig.tl.fit_multilevel`.

    Returns
    -------
    A new profiles × genes object with the slots of :func:`scsig.tl.fit_multilevel`, and

    ``X``
        The profiles, brought to one scale, which is that of ``exp(mean)``.
    ``varm["multilevel_states"]``
        Genes × the profiles of those types that have several. ``uns["multilevel"]["state_types"]`` names their types.

    Examples
    --------
    >>> import numpy as np, scsig
    >>> signature = np.exp(scsig.datasets.catalogue(n_genes=200).varm["true_log_mean"])
    >>> scsig.pp.reference_from_profiles(signature).shape
    (5, 200)
    """
    given = Source(_as_rows(profiles) if isinstance(profiles, pd.DataFrame) else profiles, modality)
    labels = read_labels(given, cell_type_key, study_key, hierarchy)
    values = given.dense(layer)
    require_linear(values, typical_profile(given.adata.n_vars), given, layer)
    require_unlogged_profiles(values)
    if len(empty := given.adata.obs_names[~(values > 0).any(axis=1)]):
        raise ValueError(f"These profiles are zero or unmeasured for every gene: {listing(empty)}.")
    counts, depth = as_counts(values, lambda scaled: compute_size_factors(scaled)[1])
    counts = with_unmeasured_as_nan(counts, given, labels.study, labels.node)

    obs = all_obs(given)
    obs = obs.drop(columns=[name for name in obs if keys.is_depth(name) or name == keys.MEASURED_AS])
    scaled = (counts / depth[:, None]).astype(np.float32)
    fitted = AnnData(scaled, obs=obs, var=storage.loaded(given.adata.var).copy())
    per_cell, unseen = np.full(len(obs), np.nan), unseen_bursts_of_means(counts)
    catalogue = Catalogue(Source(fitted), None, labels, Counts(counts), depth, per_cell, unseen, "profiles")
    result = fit_catalogue(catalogue, Options(given=PRIOR), keys.MULTILEVEL)
    result = _with_states(replace(result, obs={keys.SIZE_FACTOR: np.ones(len(obs))}), scaled, labels.node)
    storage.write(fitted, result)
    return fitted


def _as_rows(table: pd.DataFrame) -> AnnData:
    table = genes_by_types(table, "profiles")
    rows = AnnData(table.to_numpy().T, var=pd.DataFrame(index=table.index))
    rows.obs[keys.CELL_TYPE] = pd.Categorical(table.columns)
    rows.obs_names = table.columns
    rows.obs_names_make_unique()
    return rows


def _with_states(result: storage.Result, scaled: Floats, node: pd.Series) -> storage.Result:
    several = (node.notna() & node.duplicated(keep=False)).to_numpy()
    if not several.any():
        return result
    return replace(
        result,
        uns=result.uns | {"state_types": node[several].to_numpy(dtype=object)},
        varm=result.varm | {keys.slot(result.key, reference.STATES): np.ascontiguousarray(scaled[several].T)},
    )
