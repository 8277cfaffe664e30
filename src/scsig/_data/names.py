"""Order rows by name, so that results do not depend on how they came."""

import numpy as np
import pandas as pd

from .._arrays import Ints


def order_by_name(names: pd.Index) -> Ints:
    """Return the positions that sort ``names``."""
    text = list(map(str, names.tolist()))
    return np.array(sorted(range(len(text)), key=text.__getitem__), dtype=int)
