"""What the measures share: alignment by name, and correlation that skips missing values."""

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data.messages import listing

# Rounding error, as a share of the values themselves.
_NO_SPREAD = 1e-6


def aligned(table: pd.DataFrame, rows: pd.Index, columns: pd.Index, name: str) -> Floats:
    """Return the values of ``table`` at these rows and columns, or say which it lacks."""
    for wanted, present in ((rows, table.index), (columns, table.columns)):
        if len(repeated := present[present.duplicated()].intersection(wanted)):
            raise ValueError(f"`{name}` has more than one {listing(repeated)}.")
        if len(absent := wanted.difference(present)):
            raise ValueError(f"`{name}` lacks {listing(absent)}; it has {listing(present)}.")
    return table.loc[rows, columns].to_numpy(dtype=float)


def row_means(values: Floats) -> Floats:
    """Return the mean of each row's known values, NaN if it has none."""
    n_known = np.count_nonzero(~np.isnan(values), axis=1)
    return np.nansum(values, axis=1) / np.where(n_known, n_known, np.nan)


def row_correlations(first: Floats, second: Floats) -> Floats:
    """Return Pearson's r of each pair of rows over the values that both have, NaN if either is constant."""
    unknown = np.isnan(first + second)
    standardised = []
    for values in (np.where(unknown, np.nan, first), np.where(unknown, np.nan, second)):
        centred = values - row_means(values)[:, None]
        variance = row_means(centred**2)
        varies = variance > _NO_SPREAD**2 * row_means(values**2)
        standardised.append(centred / np.sqrt(np.where(varies, variance, np.nan))[:, None])
    return row_means(standardised[0] * standardised[1]).clip(-1, 1)
