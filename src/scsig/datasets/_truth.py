"""What the simulators and mixture makers share: names, checks, and where the truth is kept."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Floats, Ints
from .._data import keys, storage
from .._data.deconvolved import CELLS, FRACTIONS, RNA_SHARES
from .._data.limits import require_memory
from .._data.names import order_by_name

TRUE = "true"


def numbered(prefix: str, count: int) -> pd.Index:
    """Return names that sort in their own order: ``gene_01`` to ``gene_12``."""
    return pd.Index([f"{prefix}_{number + 1:0{len(str(count))}d}" for number in range(count)])


def require_at_least(least: float, **options: float) -> None:
    """Refuse options below ``least``."""
    for name, value in options.items():
        if not value >= least:
            raise ValueError(f"`{name}` must be at least {least}, not {value}.")


def require_positive(**options: float) -> None:
    """Refuse options that are not positive numbers."""
    for name, value in options.items():
        if not 0 < value < np.inf:
            raise ValueError(f"`{name}` must be a positive number, not {value}.")


def members_by_name(types: Ints, names: pd.Index) -> list[Ints]:
    """List each type's rows in the order of their names, so that draws do not depend on the order of the data."""
    order = order_by_name(names)
    return [order[types[order] == position] for position in range(types.max() + 1)]


def require_room_for_profiles(n_samples: int, n_genes: int, n_types: int) -> None:
    """Refuse bulk samples whose true profiles cannot be held."""
    require_at_least(1, n_samples=n_samples, n_genes=n_genes, n_types=n_types)
    job = f"Keeping the true profiles of {n_samples:,} samples × {n_genes:,} genes × {n_types} types"
    require_memory(8.0 * n_samples * n_genes * (n_types + 3), job, "Ask for fewer samples or genes.")


def mixed_bulk(
    fractions: Floats, profiles: Floats, genes: pd.Index, cell_types: pd.Index, obs: pd.DataFrame | None = None
) -> AnnData:
    """Mix types × samples × genes ``profiles`` in samples × types ``fractions``, and keep both as the truth.

    The profile of a type that a sample lacks may be NaN.
    """
    obs = pd.DataFrame(index=numbered("sample", len(fractions))) if obs is None else obs
    mixed, rna = np.zeros(profiles.shape[1:]), np.zeros_like(fractions)
    for position, fraction in enumerate(fractions.T):
        part = np.where(fraction[:, None] > 0, fraction[:, None] * profiles[position], 0)
        mixed += part
        rna[:, position] = np.nansum(part, axis=1)
    bulk = AnnData(mixed, obs=obs, var=pd.DataFrame(index=genes))
    shares = {FRACTIONS: fractions, RNA_SHARES: rna / rna.sum(axis=1, keepdims=True)}
    truth = storage.Result(
        TRUE,
        uns={"kind": CELLS},
        obsm={keys.slot(TRUE, part): pd.DataFrame(table, columns=cell_types) for part, table in shares.items()},
        layers={keys.slot(TRUE, label): profile for label, profile in zip(cell_types, profiles, strict=True)},
    )
    storage.write(bulk, truth)
    return bulk
