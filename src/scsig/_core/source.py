"""The one place that resolves AnnData or MuData input."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from . import keys, storage
from .limits import require_memory
from .messages import listing, unknown_name

if TYPE_CHECKING:
    from mudata import MuData

    from .._arrays import Floats

Data: TypeAlias = "AnnData | MuData"


class Source:
    """The AnnData that a call works on, and the MuData around it if there is one."""

    def __init__(self, data: Data, modality: str | None = None) -> None:
        self.data = data
        self.modality = modality
        # Whoever holds a MuData has imported mudata; AnnData workflows must not.
        if "mudata" in sys.modules and isinstance(data, sys.modules["mudata"].MuData):
            if modality is None and len(data.mod) != 1:
                raise ValueError(f"Name the modality to use, one of {listing(data.mod)}.")
            self.modality = modality or next(iter(data.mod))
            if self.modality not in data.mod:
                raise unknown_name("modality", modality, data.mod)
            self.adata: AnnData = data.mod[self.modality]
        elif not isinstance(data, AnnData):
            raise TypeError(f"Expected an AnnData or a MuData, not a {type(data).__name__}.")
        elif modality is not None:
            raise ValueError(f"The modality {modality!r} was named, but the data is an AnnData and not a MuData.")
        else:
            self.adata = data

    def has_column(self, key: str) -> bool:
        """Tell whether :meth:`column` would find ``key``."""
        return key in self.adata.obs.columns or key in self.data.obs.columns

    def column(self, key: str) -> pd.Series:
        """Return an ``obs`` column of the modality, or else of its container, aligned by name."""
        if not self.has_column(key):
            raise unknown_name("obs column", key, [*self.adata.obs.columns, *self.data.obs.columns])
        owner = self.adata if key in self.adata.obs.columns else self.data
        column = owner.obs[key]
        if not isinstance(column, pd.Series):  # Lazily read zarr.
            column = pd.Series(owner.obs[[key]].to_memory()[key].array, index=owner.obs_names, name=key)
        return column if owner is self.adata else column.reindex(self.adata.obs_names)

    def matrix(self, layer: str | None = None) -> Any:
        """Return ``X`` or a layer as it is stored: dense, sparse, backed or Dask."""
        if layer is not None and layer not in self.adata.layers:
            raise unknown_name("layer", layer, self.layer_names())
        if 0 in self.adata.shape:
            raise ValueError(f"The data is empty: {self.adata.n_obs} observations × {self.adata.n_vars} genes.")
        matrix = self.adata.X if layer is None else self.adata.layers[layer]
        if matrix is None:
            raise ValueError(f"X is empty. Pass `layer`; available: {listing(self.layer_names())}.")
        return matrix

    def layer_names(self) -> list[str]:
        """Return the names of the layers, without the ``None`` under which newer anndata lists ``X``."""
        return [name for name in self.adata.layers if name is not None]

    def dense(self, layer: str | None = None) -> Floats:
        """Return expression in memory, NaN where unmeasured. It may be the user's own array: do not write to it."""
        matrix = self.matrix(layer)
        precision = np.float32 if matrix.dtype == np.float32 else np.float64
        if not (isinstance(matrix, np.ndarray) and matrix.dtype == precision):
            require_memory(
                self.adata.n_obs * self.adata.n_vars * np.dtype(precision).itemsize,
                f"Holding {self.adata.n_obs:,} observations × {self.adata.n_vars:,} genes densely",
                "Aggregate cells with `scsig.pp.pseudobulk` first, or work on a subset.",
            )
        values = to_dense(matrix).astype(precision, copy=False)
        if keys.MEASURED in self.adata.varm and self.has_column(keys.STUDY):
            measured = storage.read_table(self.adata, "varm", keys.MEASURED).T
            values = np.where(measured.reindex(self.column(keys.STUDY).astype(str), fill_value=True), values, np.nan)
        return values

    def store(self, result: storage.Result, *, copy: bool) -> Data | None:
        """Write ``result`` in place and return ``None``, or write it to a copy and return that."""
        if not copy:
            storage.write(self.adata, result)
            return None
        backed = isinstance(self.data, AnnData) and self.data.isbacked
        duplicate = self.data.to_memory(copy=True) if backed else self.data.copy()
        storage.write(Source(duplicate, self.modality).adata, result)
        return duplicate


def to_dense(matrix: Any) -> np.ndarray:
    """Load a dense, sparse, backed or Dask matrix as a numpy array."""
    if hasattr(matrix, "compute"):
        matrix = matrix.compute()
    elif hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
