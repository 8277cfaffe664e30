"""Find the labels of a data set, and number its cell types."""

import pandas as pd

from .._arrays import Ints
from .._data import keys
from .._data.messages import warn
from .._data.source import Source
from .hierarchy import labels_of


def default_key(source: Source, role: str, column: str) -> str | None:
    """Return the column that `pp.pseudobulk` recorded for ``role``, or else ``column`` if there is one."""
    recorded = source.adata.uns.get(keys.PSEUDOBULK, {}).get(role)
    return recorded or (column if source.has_column(column) else None)


def numbered_types(source: Source, cell_type_key: str | None) -> tuple[Ints, pd.Index]:
    """Return each observation's position among the sorted labels, -1 if it has none, and those labels as text.

    The column is by default the one that ``pp.pseudobulk`` recorded, or else ``"cell_type"``.
    """
    key = cell_type_key or default_key(source, "cell_type_key", keys.CELL_TYPE) or keys.CELL_TYPE
    types, labels = pd.factorize(labels_of(source, key), sort=True)
    if labels.empty:
        raise ValueError(f"obs[{key!r}] holds no labels.")
    if n_unlabelled := (types < 0).sum():
        warn(f"{n_unlabelled:,} of {len(types):,} observations lack a label in {key!r} and are left out.")
    return types, labels
