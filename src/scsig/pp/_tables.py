"""Check a genes × types table that a reference is made from."""

import pandas as pd

from .._data.messages import listing


def genes_by_types(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the argument ``name`` as numbers under text labels, without the genes that no type measured."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"`{name}` must be a genes × types DataFrame, not a {type(table).__name__}.")
    if len(text := table.columns[[not pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes]]):
        raise ValueError(f"`{name}` has columns that are not numbers: {listing(text)}. Genes belong in the index.")
    return table.astype(float).dropna(how="all").rename(index=str, columns=str).rename_axis(index=None, columns=None)
