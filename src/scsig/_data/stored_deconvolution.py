"""Read what a deconvolution stored. Tables and arrays have a row for every sample or gene of the bulk."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Bools, Floats
from . import deconvolved, keys, storage
from .source import Source


@dataclass(frozen=True)
class StoredDeconvolution:
    """The result of `tl.blade` or of a linear method. A ``part`` is one of the names in `deconvolved`."""

    source: Source
    key: str
    record: Mapping[str, Any]

    @classmethod
    def read(cls, source: Source, key: str) -> "StoredDeconvolution":
        """Find the result ``key``."""
        return cls(source, key, deconvolved.read_record(source, key))

    @cached_property
    def cell_types(self) -> pd.Index:
        """Return the types, under their true labels."""
        return self.by_sample(deconvolved.FRACTIONS).columns

    @cached_property
    def fitted(self) -> Bools:
        """Mark the samples that could be deconvolved."""
        part = deconvolved.RNA_SHARES if self.has("obsm", deconvolved.RNA_SHARES) else deconvolved.FRACTIONS
        return self.by_sample(part).notna().all(axis=1).to_numpy()

    def has(self, kind: str, part: str) -> bool:
        """Tell whether ``part`` is in the bulk's ``obsm``, ``varm`` or ``layers``, as ``kind`` says."""
        return keys.slot(self.key, part) in getattr(self.source.adata, kind)

    def by_sample(self, part: str) -> pd.DataFrame:
        """Return a samples × types table."""
        return storage.read_table(self.source.adata, "obsm", keys.slot(self.key, part))

    def by_gene(self, part: str) -> pd.DataFrame:
        """Return a genes × types table."""
        if not self.has("varm", part):
            raise KeyError(
                f"The result {self.key!r} has no profiles. Run `scsig.tl.blade` with `purify=True` or 'cohort'."
            )
        return storage.read_table(self.source.adata, "varm", keys.slot(self.key, part))

    def purified(self, cell_type: str) -> Floats:
        """Return one type's samples × genes expression, NaN where it was not purified."""
        if not self.has("layers", cell_type):
            raise KeyError(
                f"The result {self.key!r} has no profiles of samples. Run `scsig.tl.blade` with `purify=True`."
            )
        return np.asarray(self.source.adata.layers[keys.slot(self.key, cell_type)])

    def covariance(self, part: str) -> Floats:
        """Return a samples × types × types covariance."""
        if not self.has("obsm", part):
            raise KeyError(f"The result {self.key!r} has no uncertainty. Only `scsig.tl.blade` estimates it.")
        return np.asarray(self.source.adata.obsm[keys.slot(self.key, part)]).reshape(-1, *[len(self.cell_types)] * 2)

    def members(self, *, parents: bool) -> pd.DataFrame:
        """Mark the types that each total sums: the types themselves and, on request, the hierarchy's parents."""
        types = self.cell_types
        if not parents or not len(self.record.get("parents", ())):
            return pd.DataFrame(np.eye(len(types)), types, types)
        names = types.append(pd.Index(self.record["parents"]))
        return pd.DataFrame(np.vstack([np.eye(len(types)), self.record["members"]]), names, types)

    def unexplained(self) -> Floats:
        """Return each sample's share of RNA that no type accounts for."""
        name = keys.slot(self.key, deconvolved.UNEXPLAINED)
        if not self.source.has_column(name):
            raise KeyError(f"The result {self.key!r} has no unexplained share. Only `scsig.tl.blade` estimates it.")
        # Format 1 gave a failed library fractions, and no unexplained share.
        return np.where(self.fitted, np.nan_to_num(self.source.column(name).to_numpy(float)), np.nan)
