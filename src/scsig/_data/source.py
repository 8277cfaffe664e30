"""The one place that resolves AnnData or MuData input."""

from __future__ import annotations

import sys
from copy import copy as shallow_copy
from copy import deepcopy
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

    from .._arrays import Floats, Ints

Data: TypeAlias = "AnnData | MuData"

RAW = "raw"  # As a `layer`, this names `.raw`, unless there is a layer of that name.


class Source:
    """The AnnData that a call works on, and the MuData around it if there is one."""

    def __init__(self, data: Data, modality: str | None = None) -> None:
        self.data = data
        self.modality = modality
        self.name_of_x = "X"  # For messages.
        # If mudata is not imported yet, this is no MuData. Importing it can fail.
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
            if key in self.adata.var.columns:
                raise KeyError(f"{key!r} is in var and not in obs. If the table is transposed, pass `adata.T`.")
            raise unknown_name("obs column", key, [*self.adata.obs.columns, *self.data.obs.columns])
        owner = self.adata if key in self.adata.obs.columns else self.data
        column = owner.obs[key]
        if not isinstance(column, pd.Series):  # Lazily read zarr.
            column = pd.Series(owner.obs[[key]].to_memory()[key].array, index=owner.obs_names, name=key)
        return column if owner is self.adata else column.reindex(self.adata.obs_names)

    def matrix(self, layer: str | None = None) -> Any:
        """Return ``X`` or a layer as it is stored: dense, sparse, backed or Dask."""
        if self.means_raw(layer):
            return self._raw_on_own_genes()
        if layer is not None and layer not in self.adata.layers:
            raise unknown_name("layer", layer, self.layer_names())
        if 0 in self.adata.shape:
            raise ValueError(f"The data is empty: {self.adata.n_obs} observations × {self.adata.n_vars} genes.")
        matrix = self.adata.X if layer is None else self.adata.layers[layer]
        if matrix is None:
            if not self.layer_names():
                raise ValueError("The object holds no counts. A compact or ready-made reference keeps only its fit.")
            raise ValueError(f"X is empty. Pass `layer`; available: {listing(self.layer_names())}.")
        return matrix

    def means_raw(self, layer: str | None) -> bool:
        """Tell whether ``layer`` names ``.raw``, where CELLxGENE keeps the counts."""
        return layer == RAW and RAW not in self.adata.layers and self.adata.raw is not None

    def raw(self) -> Source:
        """Return the same cells with ``.raw`` as their ``X``, on all its genes. What is on disk stays there."""
        whole, cells, _ = whole_and_positions(self.adata)
        var, varm = storage.loaded(whole.raw.var), storage.loaded(dict(whole.raw.varm))
        counts = AnnData(whole.raw.X, obs=pd.DataFrame(index=whole.obs_names), var=var, varm=varm)
        counts.obs, counts.uns = whole.obs, dict(whole.uns)
        source = shallow_copy(self)
        source.adata, source.name_of_x = counts if whole is self.adata else counts[cells], ".raw"
        return source

    def _raw_on_own_genes(self) -> Any:
        genes, raw = self.adata.var_names, self.adata.raw
        if raw.var_names.equals(genes):
            return raw.X
        if not (raw.var_names.is_unique and genes.isin(raw.var_names).all()):
            raise ValueError(
                f"The genes of .raw ({listing(raw.var_names, 3)}) do not match the data's ({listing(genes, 3)}). "
                "Pass `adata.raw.to_adata()` as the data."
            )
        return raw.X[:, raw.var_names.get_indexer(genes)]

    def subset(self, rows: Any = slice(None), genes: Any = slice(None)) -> AnnData:
        """Return ``adata[rows, genes]`` by position, which anndata refuses on a subset of a backed object."""
        if not self.adata.isbacked:
            return self.adata[rows, genes]
        whole, own_rows, own_genes = whole_and_positions(self.adata)
        return whole[own_rows[rows], own_genes[genes]]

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
        values: Floats = to_dense(matrix).astype(precision, copy=False)
        if (record := self.measured_genes()) is not None:
            measured, studies = record
            values = np.where(measured.to_numpy().T[studies.codes] | studies.isna()[:, None], values, np.nan)
        return values

    def measured_genes(self) -> tuple[pd.DataFrame, pd.Categorical] | None:
        """Return the genes × studies record of what was measured and each row's study in it, if there is one."""
        if keys.MEASURED not in self.adata.varm:
            return None
        table = storage.read_table(self.adata, "varm", keys.MEASURED)
        key = keys.MEASURED_AS if self.has_column(keys.MEASURED_AS) else keys.STUDY
        way_out = (
            "Join the studies again with `scsig.pp.concat_studies`, or delete that table if every gene was measured."
        )
        if not self.has_column(key):
            raise ValueError(f"varm[{keys.MEASURED!r}] lists genes by study, but obs[{key!r}] is gone. {way_out}")
        studies = as_labels(self.column(key)).remove_unused_categories().rename_categories(str)
        table = table.reindex(columns=studies.categories)
        if len(unknown := table.columns[table.isna().any()]):
            raise ValueError(
                f"varm[{keys.MEASURED!r}] does not say which genes {listing(unknown)} measured: the studies were "
                f"renamed or joined with others since. {way_out}"
            )
        if key == keys.MEASURED_AS and studies.isna().any():
            raise ValueError(f"varm[{keys.MEASURED!r}] does not cover rows that lack obs[{key!r}]. {way_out}")
        return table.astype(bool), studies

    def store(self, result: storage.Result, *, copy: bool) -> Data | None:
        """Write ``result`` in place and return ``None``, or write it to a copy and return that."""
        if not copy:
            if self.adata.isbacked and self.adata.is_view:
                raise ValueError("A subset of a backed object cannot hold results. Load it with `.to_memory()` first.")
            storage.write(self.adata, result)
            return None
        duplicate = _copy_of(self.data)
        storage.write(Source(duplicate, self.modality).adata, result)
        return duplicate


def whole_and_positions(adata: AnnData) -> tuple[AnnData, Ints, Ints]:
    """Return the object that a subset was cut from, and the positions of its rows and genes there."""
    whole, rows, genes = (adata._adata_ref, adata._oidx, adata._vidx) if adata.is_view else (adata, ..., ...)
    return whole, np.arange(whole.n_obs)[rows], np.arange(whole.n_vars)[genes]


def _copy_of(data: Data) -> Data:
    """Copy an object. The copy of a backed one is in memory, since its own ``copy`` needs a new file."""
    if isinstance(data, AnnData):
        return data.to_memory(copy=True) if data.isbacked else data.copy()
    if not any(modality.isbacked for modality in data.mod.values()):
        return data.copy()
    shared = {slot: deepcopy(dict(getattr(data, slot))) for slot in ("uns", "obsm", "varm", "obsp", "varp")}
    modalities = {name: _copy_of(modality) for name, modality in data.mod.items()}
    return type(data)(modalities, obs=data.obs.copy(), var=data.var.copy(), axis=data.axis, **shared)


def as_labels(column: pd.Series) -> pd.Categorical:
    """Return a column as categories that can be saved. Blank text is a missing label."""
    labels = pd.Categorical(column)
    if labels.categories.inferred_type.startswith("mixed"):
        labels = pd.Categorical(column.astype(str).where(column.notna()))
    blank = [name for name in labels.categories.tolist() if isinstance(name, str) and not name.strip()]
    return labels.remove_categories(blank) if blank else labels


def to_dense(matrix: Any) -> np.ndarray:
    """Load a dense, sparse, backed or Dask matrix as a numpy array."""
    matrix = storage.loaded(matrix)
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
