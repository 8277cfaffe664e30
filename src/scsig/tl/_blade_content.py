"""Where `tl.blade` takes each type's RNA per cell from."""

from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np
import pandas as pd

from .._arrays import Bools, Floats
from .._data.genes import GeneIndex
from .._data.keys import CELL_TYPE, RNA_PER_CELL
from .._data.messages import listing
from .._data.source import Source
from .._deconvolution import rna_content
from .._deconvolution.model import agreement
from .._deconvolution.rna_content import Content, Standards
from .._reference.hierarchy import labels_of
from .._reference.reference import Reference, load_reference
from ..datasets import _reference as ready_made


def content_of(source: Source, reference: Reference, totals: Floats, is_tumour: Bools, mismatch: float) -> Content:
    """Return what the reference says of its types. ``totals`` holds the RNA in each type's profile."""
    if (measured := _measured(source, reference)) is not None:
        return Content(measured[0], np.diag(measured[1] ** 2), "reference")
    if reference.origin == "moments":
        return Content(np.log(totals), np.zeros((len(totals), len(totals))), "moments")
    is_tumour = is_tumour[: len(totals)]
    loan = rna_content.borrowed(_comparisons(reference), is_tumour)
    complete = reference.mean[np.isfinite(reference.mean).all(axis=1)]
    return rna_content.posterior_content(loan, is_tumour, reference.cell_counts, complete, agreement(mismatch))


def given_content(given: Mapping[str, float] | pd.Series, needed: pd.Index, cell_types: pd.Index) -> Content:
    """Return the user's RNA per cell in the order of ``cell_types``, of which one beyond ``needed`` may be left out."""
    values = pd.Series(given, dtype=float).rename(index=str)
    values = values.reindex(cell_types if cell_types[-1] in values.index else needed)
    if len(unusable := values.index[~((values > 0) & np.isfinite(values))]):
        raise ValueError(
            f"`rna_per_cell` needs a positive number for every cell type, but not for {listing(unusable)}."
        )
    return Content(np.log(values.to_numpy()), np.zeros((len(values), len(values))), "user")


def _measured(source: Source, reference: Reference) -> tuple[Floats, Floats] | None:
    """Return the log RNA per cell that a ready-made reference carries for each of its types, and its SD."""
    if not all(map(source.has_column, (CELL_TYPE, *RNA_PER_CELL))):
        return None
    table = pd.DataFrame({key: source.column(key) for key in RNA_PER_CELL}, dtype=float)
    per_cell, sd = table.groupby(labels_of(source, CELL_TYPE)).mean().reindex(reference.cell_types).to_numpy().T
    return (np.log(per_cell), sd) if (per_cell > 0).all() and np.isfinite(sd).all() else None


def _comparisons(reference: Reference) -> Iterator[tuple[Floats, Standards]]:
    """Yield the reference's log means on the markers of each ready-made reference, NaN where it lacks one."""
    genes = GeneIndex(reference.genes)
    for *kinds, standards in map(_standards, ready_made.NAMES):
        found = max(map(genes.find, kinds), key=lambda rows: np.sum(rows >= 0))
        yield np.where(found[:, None] < 0, np.nan, reference.mean[found]), standards


@cache
def _standards(name: str) -> tuple[pd.Index, pd.Index, Standards]:
    """Return the symbols and the Ensembl ids of a ready-made reference's markers, and its types on them."""
    source = Source(ready_made.reference(name))
    ready = load_reference(source)
    ready = ready.of_genes(rna_content.standard_markers(ready.mean, np.sqrt(ready.own_variance)))
    measured = _measured(source, ready)
    assert measured is not None
    assert ready.gene_ids is not None
    return ready.genes, ready.gene_ids, Standards(ready.mean, *measured)
