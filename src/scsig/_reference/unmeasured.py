"""Find and report the zeros that another tool's join of studies put in the place of unmeasured genes."""

import numpy as np
import pandas as pd

from .._arrays import Bools, Floats
from .._data import keys
from .._data.messages import listing, warn
from .._data.source import Source
from .._normalisation.absent_genes import find_unmeasured


def with_unmeasured_as_nan(counts: Floats, source: Source, study: pd.Series, cell_type: pd.Series) -> Floats:
    """Return the ``counts`` of ``source`` with NaN for `filled_zeros`, unless scsig joined or summed its studies."""
    if keys.MEASURED in source.adata.varm or "study_key" in source.adata.uns.get(keys.PSEUDOBULK, {}):
        return counts
    filled = filled_zeros(counts, study, cell_type, source.adata.var_names)
    return np.where(filled, np.nan, counts) if filled.any() else counts


def filled_zeros(counts: Floats, study: pd.Series, cell_type: pd.Series, genes: pd.Index) -> Bools:
    """Mark such zeros in samples × genes ``counts``, and warn of them. A sample that lacks a label is left alone."""
    filled, labelled = np.zeros(counts.shape, dtype=bool), study.notna().to_numpy() & cell_type.notna().to_numpy()
    codes, names = pd.factorize(study.to_numpy()[labelled])
    if len(names) < 2:
        return filled
    own = counts if labelled.all() else counts[labelled]
    if (unmeasured := find_unmeasured(own, codes, pd.factorize(cell_type.to_numpy()[labelled])[0])).any():
        warn(
            f"{unmeasured.any(axis=0).sum():,} genes ({listing(genes[unmeasured.any(axis=0)], 3)}) have no count in a "
            f"whole study ({listing(names[unmeasured.any(axis=1)])}) that should have found them, and are taken as not "
            "measured there. `scsig.pp.concat_studies` records what was measured; `infer_unmeasured=False` in "
            "`pp.pseudobulk` or `tl.fit_multilevel` keeps the zeros."
        )
        filled[labelled] = unmeasured[codes]
    return filled
