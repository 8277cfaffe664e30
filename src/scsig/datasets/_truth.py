"""Where simulated and mixed bulk samples keep their truth."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Floats
from .._core import keys
from .._core.limits import require_memory

TRUE = "true"


def numbered(prefix: str, count: int) -> pd.Index:
    """Return names that sort in their own order: ``gene_01`` to ``gene_12``."""
    return pd.Index([f"{prefix}_{number + 1:0{len(str(count))}d}" for number in range(count)])


def require_at_least(least: float, **options: float) -> None:
    """Refuse options below ``least``."""
    for name, value in options.items():
        if not value >= least:
            raise ValueError(f"`{name}` must be at least {least}, not {value}.")


def require_room_for_profiles(n_samples: int, n_genes: int, n_types: int) -> None:
    """Refuse bulk samples whose true profiles cannot be held."""
    require_at_least(1, n_samples=n_samples, n_genes=n_genes, n_types=n_types)
    job = f"Keeping the true profiles of {n_samples:,} samples × {n_genes:,} genes × {n_types} types"
    require_memory(8.0 * n_samples * n_genes * (n_types + 3), job, "Ask for fewer samples or genes.")


def mixed_bulk(fractions: Floats, profiles: Floats, genes: pd.Index, cell_types: pd.Index) -> AnnData:
    """Mix types × samples × genes ``profiles`` in samples × types ``fractions``, and keep both as the truth."""
    samples = numbered("sample", len(fractions))
    bulk = AnnData(
        np.einsum("st,tsg->sg", fractions, profiles), obs=pd.DataFrame(index=samples), var=pd.DataFrame(index=genes)
    )
    rna = fractions * profiles.sum(axis=2).T
    for part, shares in {"fractions": fractions, "rna_shares": rna / rna.sum(axis=1, keepdims=True)}.items():
        bulk.obsm[keys.slot(TRUE, part)] = keys.escape_columns(pd.DataFrame(shares, samples, cell_types))
    for cell_type, profile in zip(cell_types, profiles, strict=True):
        bulk.layers[keys.slot(TRUE, cell_type)] = profile
    return bulk
