"""Read a mapping from old names to new ones."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._data.genes import plain_names

Translation: TypeAlias = "Mapping[Any, Any] | pd.Series | pd.DataFrame"


def as_text(names: Any) -> pd.Index:
    """Return names as text. Entrez ids turn into floats once one of them is missing."""
    values = pd.Series(np.asarray(names, dtype=object)).infer_objects()
    return plain_names(pd.Index((values.convert_dtypes() if values.dtype.kind == "f" else values).astype(object)))


def name_pairs(mapping: Translation) -> pd.DataFrame:
    """Return the columns ``old`` and ``new``, as plain text."""
    if isinstance(mapping, pd.DataFrame) and mapping.shape[1] > 1:
        old, new = mapping.iloc[:, 0], mapping.iloc[:, 1]
    elif isinstance(mapping, pd.DataFrame | pd.Series):
        old, new = mapping.index, mapping.to_numpy().ravel()
    elif isinstance(mapping, Mapping):
        old, new = list(mapping), list(mapping.values())
    else:
        raise TypeError(f"`mapping` must be a dict, a Series or a table, not a {type(mapping).__name__}.")
    return pd.DataFrame({"old": as_text(old), "new": as_text(new)})
