"""Align an estimate with the truth by name."""

import pandas as pd

from .._arrays import Floats
from .._data.messages import listing


def aligned(table: pd.DataFrame, rows: pd.Index, columns: pd.Index, name: str) -> Floats:
    """Return the values of ``table`` at these rows and columns, or say which it lacks."""
    for wanted, present in ((rows, table.index), (columns, table.columns)):
        if len(repeated := present[present.duplicated()].intersection(wanted)):
            raise ValueError(f"`{name}` has more than one {listing(repeated)}.")
        if len(absent := wanted.difference(present)):
            raise ValueError(f"`{name}` lacks {listing(absent)}; it has {listing(present)}.")
    return table.loc[rows, columns].to_numpy(dtype=float)
