"""Read what `tl.blade` stored, for a comparison of groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Bools, Floats
from .._data import deconvolved, keys, storage
from .._data.source import Source
from .._deconvolution.simplex import normalise


@dataclass(frozen=True)
class Deconvolution:
    """A stored deconvolution. Arrays over samples hold only those that it could fit."""

    source: Source
    key: str
    record: Mapping[str, Any]
    samples: Bools  # Over the bulk's rows.
    cell_types: pd.Index

    @classmethod
    def read(cls, source: Source, key: str) -> "Deconvolution":
        """Find the result ``key``."""
        record = deconvolved.read_record(source, key)
        if keys.slot(key, deconvolved.COVARIANCE[deconvolved.RNA_SHARES]) not in source.adata.obsm:
            raise KeyError(f"The result {key!r} has no uncertainty. Groups are compared after `scsig.tl.blade`.")
        shares = storage.read_table(source.adata, "obsm", keys.slot(key, deconvolved.RNA_SHARES))
        return cls(source, key, record, shares.notna().all(axis=1).to_numpy(), shares.columns)

    def composition(self, part: str) -> tuple[Floats, Floats]:
        """Return samples × types fractions or RNA shares, and the covariance of each sample's own error."""
        adata, n_types = self.source.adata, len(self.cell_types)
        values = storage.read_table(adata, "obsm", keys.slot(self.key, part)).to_numpy()
        # Format 1 has only the whole covariance, with the error that the cohort shares.
        has_own = keys.slot(self.key, deconvolved.OWN_COVARIANCE) in adata.obsm
        name = keys.slot(self.key, deconvolved.OWN_COVARIANCE if has_own else deconvolved.COVARIANCE[part])
        covariance = np.asarray(adata.obsm[name])[self.samples].reshape(-1, n_types, n_types)
        return normalise(values[self.samples], covariance) if has_own else (values[self.samples], covariance)

    def totals(self) -> pd.DataFrame:
        """Mark the types that each type and each parent sums."""
        members = np.vstack([np.eye(len(self.cell_types)), *self.record["members"]])
        return pd.DataFrame(members, [*self.cell_types, *self.record["parents"]], self.cell_types)

    def unexplained(self) -> Floats:
        """Return each sample's share of RNA that no type accounts for, 0 where that is unknown."""
        column = self.source.column(keys.slot(self.key, deconvolved.UNEXPLAINED))
        return np.nan_to_num(column.to_numpy(float)[self.samples])

    def expected_profiles(self) -> tuple[Floats, Floats]:
        """Return genes × types expression per unit of RNA as the reference predicts it, and its log SD; or NaN."""
        adata, name = self.source.adata, keys.slot(self.key, deconvolved.PRIOR_PROFILES)
        unknown = np.full((adata.n_vars, len(self.cell_types)), np.nan)
        if name not in adata.varm:
            return unknown, unknown
        profiles = storage.read_table(adata, "varm", name).to_numpy(float)
        log_sd = storage.read_table(adata, "varm", keys.slot(self.key, deconvolved.PRIOR_SD)).to_numpy(float)
        return profiles, log_sd
