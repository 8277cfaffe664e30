"""Where `tl.blade` takes each type's RNA per cell from."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from .._data.messages import listing, unknown_name
from .._data.source import Source
from .._deconvolution import rna_content
from .._deconvolution.rna_content import Content
from .._reference.reference import Reference
from ._blade_inputs import Aligned
from ._blade_standards import measured_content


def content_of(source: Source, reference: Reference, aligned: Aligned, mismatch: float) -> Content:
    """Return what the reference says of its types."""
    if (measured := measured_content(source, reference)) is not None:
        return Content(measured[0], np.diag(measured[1] ** 2), "reference")
    totals = aligned.totals
    if reference.origin == "moments":
        return Content(np.log(totals), np.zeros((len(totals), len(totals))), "moments")
    is_tumour = aligned.components.is_open[: len(totals)]
    loan = rna_content.borrowed(aligned.likenesses, is_tumour)
    complete = np.isfinite(reference.mean).all(axis=1)
    profiles = reference.mean[complete], reference.own_variance[complete]
    return rna_content.posterior_content(loan, is_tumour, aligned.cell_counts, profiles, mismatch)


def given_content(given: Mapping[str, float] | pd.Series, needed: pd.Index, cell_types: pd.Index) -> Content:
    """Return the user's RNA per cell in the order of ``cell_types``, of which one beyond ``needed`` may be left out."""
    values = pd.Series(given, dtype=float).rename(index=str)
    if len(miscased := values.index[values.index.str.lower().isin(cell_types.str.lower())].difference(cell_types)):
        raise unknown_name("cell type", miscased[0], cell_types)
    values = values.reindex(cell_types if cell_types[-1] in values.index else needed)
    if len(unusable := values.index[~((values > 0) & np.isfinite(values))]):
        raise ValueError(
            f"`rna_per_cell` needs a positive number for every cell type, but not for {listing(unusable)}."
        )
    return Content(np.log(values.to_numpy()), np.zeros((len(values), len(values))), "user")
