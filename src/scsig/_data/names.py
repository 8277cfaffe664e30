"""Look rows up by name, and order them so that results do not depend on how they came."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._arrays import Ints
from .messages import unknown_name


def order_by_name(names: pd.Index) -> Ints:
    """Return the positions that sort ``names``."""
    return np.argsort(names.to_numpy(dtype=str), kind="stable")


def positions_of(genes: str | Sequence[str], known: pd.Index) -> Ints:
    """Return the positions of ``genes`` among ``known``, in the order asked for. A repeated name gives all its rows."""
    wanted = pd.Index([genes] if isinstance(genes, str) else list(genes)).unique()
    if wanted.empty:
        raise ValueError("`genes` is empty.")
    if len(unknown := wanted[~wanted.isin(known)]):
        raise unknown_name("gene", unknown[0], known)
    return known.get_indexer_for(wanted)
