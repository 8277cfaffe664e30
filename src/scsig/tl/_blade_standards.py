"""The ready-made references, as the standards that `tl.blade` compares the user's reference with."""

from functools import cache

import numpy as np
import pandas as pd

from .._arrays import Floats, Ints
from .._data.genes import GeneIndex, as_human
from .._data.keys import CELL_TYPE, RNA_PER_CELL
from .._data.source import Source
from .._deconvolution.rna_content import per_unit_of_rna
from .._deconvolution.standards import Likeness, Standards
from .._reference.hierarchy import labels_of
from .._reference.prior import prior_of
from .._reference.reference import Reference, load_reference
from ..datasets import _reference as ready_made


def likenesses_of(genes: pd.Index, log_mean: Floats) -> list[Likeness]:
    """Compare a reference, whose profiles for one unit of RNA are ``log_mean``, with each set of standards."""
    index, sets = GeneIndex(as_human(genes)), map(_ready_made, ready_made.NAMES)
    return [Likeness.of(standards, own.positions_in(index), log_mean) for own, standards in sets]


def standard_genes(standards: Standards, genes: pd.Index) -> tuple[pd.Index, Ints]:
    """Return the names of the genes of ``standards``, and where each is among ``genes``, or -1."""
    own = next(own for own, each in map(_ready_made, ready_made.NAMES) if each is standards)
    return own.names, own.positions_in(GeneIndex(as_human(genes)))


def measured_content(source: Source, reference: Reference) -> tuple[Floats, Floats] | None:
    """Return the log RNA per cell that a ready-made reference carries for each of its types, and its SD."""
    if not all(map(source.has_column, (CELL_TYPE, *RNA_PER_CELL))):
        return None
    table = pd.DataFrame({key: source.column(key) for key in RNA_PER_CELL}, dtype=float)
    per_cell, sd = table.groupby(labels_of(source, CELL_TYPE)).mean().reindex(reference.cell_types).to_numpy().T
    return (np.log(per_cell), sd) if (per_cell > 0).all() and np.isfinite(sd).all() else None


@cache
def _ready_made(name: str) -> tuple[GeneIndex, Standards]:
    source = Source(ready_made.reference(name))  # type: ignore[arg-type]
    ready = load_reference(source)
    content = measured_content(source, ready)
    assert content is not None
    prior = per_unit_of_rna(prior_of(ready), ready.kept_share)[0]
    is_stromal = ready.cell_types.isin(ready.lineages.get("Stromal", []))
    return GeneIndex(ready.genes, ready.gene_ids), Standards(ready.cell_types, prior, content, is_stromal)
