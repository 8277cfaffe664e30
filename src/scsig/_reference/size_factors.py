"""Which size factors a fit uses, and where it leaves them.

Each scsig call that computes ``obs["size_factor"]`` keeps a copy under its own key. While the two are equal, the column
is not the user's, and that call's record tells which counts and samples it suits.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data import keys
from .._data.messages import listing
from .._data.source import Source
from .._normalisation.depth import compute_size_factors


def size_factors_of_fit(
    source: Source, molecules: Floats, per_molecule: Floats, layer: str | None, key: str
) -> tuple[Floats, dict[str, Any]]:
    """Return the size factors for the fit ``key``, 0 for a sample without counts, and the ``obs`` columns to store."""
    makers = _makers(source)
    current = {name: record for name, record in makers.items() if source.adata.n_obs <= record.get("n_samples", 0)}
    is_the_users = source.has_column(keys.SIZE_FACTOR) and not makers
    if is_the_users or any(_still_suit(name, record, source, layer) for name, record in current.items()):
        given = _given(source, molecules)
        return given, {keys.SIZE_FACTOR: given, keys.slot(key, keys.GIVEN_SIZE_FACTOR): given}
    computed = compute_size_factors(molecules)[1] * per_molecule
    is_anothers = bool(current) and key not in current
    shown = source.column(keys.SIZE_FACTOR).to_numpy() if is_anothers else computed
    return computed, {keys.SIZE_FACTOR: shown, keys.slot(key, keys.OWN_SIZE_FACTOR): computed}


def _makers(source: Source) -> dict[str, Mapping[str, Any]]:
    """Return the records of the calls that computed the column. `anndata.concat` leaves them empty."""
    if not source.has_column(keys.SIZE_FACTOR):
        return {}
    suffix, column = keys.slot("", keys.OWN_SIZE_FACTOR), source.column(keys.SIZE_FACTOR)
    copies = [str(name) for name in source.adata.obs.columns if str(name).endswith(suffix)]
    # In a join, each part may have had its factors from another call.
    matches = {name: source.column(name) == column for name in copies}
    if not copies or not (np.any(list(matches.values()), axis=0) | column.isna()).all():
        return {}
    names = [name.removesuffix(suffix) for name, equal in matches.items() if equal.any()]
    return {name: source.adata.uns.get(name, {}) for name in names}


def _still_suit(name: str, record: Mapping[str, Any], source: Source, layer: str | None) -> bool:
    """Tell whether to keep the size factors that the call ``name`` computed.

    The user asked for those of `pp.size_factors`. An earlier fit's are kept if genes were dropped since, because the
    remaining genes may all be markers, which say little about depth.
    """
    return record.get("layer") == layer and (name == keys.SIZE_FACTORS or source.adata.n_vars < record["n_genes"])


def _given(source: Source, counts: Floats) -> Floats:
    size_factor = pd.to_numeric(source.column(keys.SIZE_FACTOR), errors="coerce").to_numpy(float, na_value=np.nan)
    usable = np.isfinite(size_factor) & (size_factor > 0)
    if len(unusable := source.adata.obs_names[~usable][(counts[~usable] > 0).any(axis=1)]):
        raise ValueError(
            f"obs[{keys.SIZE_FACTOR!r}] is not a positive number for {listing(unusable)}. "
            "Run `scsig.pp.size_factors`, or drop the column."
        )
    return np.where(usable, size_factor, 0.0)
