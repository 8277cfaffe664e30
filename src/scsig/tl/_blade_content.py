"""Where `tl.blade` takes each type's RNA per cell from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._core import keys
from .._core.hierarchy import labels_of
from .._core.messages import listing
from .._core.reference import Reference
from .._core.source import Source
from .._deconvolution.rna_content import CellCounts, log_rna_per_cell


@dataclass(frozen=True)
class Content:
    """How much RNA each type holds."""

    per_unit: Floats  # In one unit of its profile.
    per_cell: Floats  # In any unit; equal where unknown.
    log_covariance: Floats  # Of `per_cell`.
    origin: Literal["user", "moments", "cells", "unknown"]


def rna_content(
    source: Source, reference: Reference, log_mean: Floats, given: Floats | None, severity: float
) -> Content:
    """Return the best source of RNA per cell that there is. ``log_mean`` holds all of the reference's genes."""
    log_mean = log_mean[np.isfinite(log_mean).all(axis=1)]
    per_unit = np.exp(log_mean).sum(axis=0) / reference.kept_share
    exact = np.zeros((len(per_unit), len(per_unit)))
    if given is not None:
        return Content(per_unit, given, exact, "user")
    if reference.n_studies == 0:
        return Content(per_unit, per_unit, exact, "moments")
    if (counts := _cell_counts(source, reference, per_unit)) is None:
        return Content(per_unit, np.ones(len(per_unit)), exact, "unknown")
    log_content, covariance = log_rna_per_cell(counts, log_mean, severity)
    return Content(per_unit, np.exp(log_content), covariance, "cells")


def _cell_counts(source: Source, reference: Reference, per_unit: Floats) -> CellCounts | None:
    """Return each study's RNA per cell of each type, if the reference knows the cells behind every type."""
    columns = [keys.N_CELLS, keys.SIZE_FACTOR, reference.cell_type_key, reference.study_key]
    if reference.cell_type_key is None or not all(map(source.has_column, filter(None, columns))):
        return None
    if _at_one_depth(source, reference.layer):
        return None
    rows = pd.DataFrame(
        {
            "cell_type": reference.cell_types.get_indexer(labels_of(source, reference.cell_type_key)),
            "study": labels_of(source, reference.study_key) if reference.study_key else "",
            "n_cells": source.column(keys.N_CELLS).astype(float),
            "depth": source.column(keys.SIZE_FACTOR).astype(float),
        }
    )
    units = (
        rows.query("cell_type >= 0 and n_cells > 0 and depth > 0").groupby(["cell_type", "study"], as_index=False).sum()
    )
    if units["cell_type"].nunique() < len(reference.cell_types):
        return None
    cell_type, n_cells = units["cell_type"].to_numpy(), units["n_cells"].to_numpy()
    per_cell = units["depth"].to_numpy() / n_cells * per_unit[cell_type]
    return CellCounts(cell_type, pd.factorize(units["study"])[0], n_cells, np.log(per_cell))


def _at_one_depth(source: Source, layer: str | None) -> bool:
    """Tell whether the cells were normalised to a common total, which leaves no trace of their size."""
    if layer not in source.layer_names() and source.adata.X is None:
        return False
    per_cell = np.nansum(source.dense(layer if layer in source.layer_names() else None), axis=1)
    per_cell = per_cell / source.column(keys.N_CELLS).to_numpy(float)
    return bool(np.ptp(per_cell) < 1e-3 * per_cell.mean())


def given_rna_per_cell(given: Mapping[str, float] | pd.Series, cell_types: pd.Index) -> Floats:
    """Return the user's RNA per cell in the order of ``cell_types``."""
    values = pd.Series(given, dtype=float).rename(index=str).reindex(cell_types)
    if len(unusable := cell_types[~((values > 0) & np.isfinite(values))]):
        raise ValueError(
            f"`rna_per_cell` needs a positive number for every cell type, but not for {listing(unusable)}."
        )
    return values.to_numpy()
