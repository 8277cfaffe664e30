"""Choose the cells and genes that `tl.annotate` works on, and read them wherever they are stored."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._annotation.scoring import DEPTH_ONLY, IGNORED
from .._annotation.subtypes import Standards, Subtypes
from .._arrays import Ints
from .._data.genes import GeneIndex, GeneMatch, as_human, match_genes
from .._data.messages import listing
from .._data.pieces import is_dask, pieces_of
from .._data.source import Source
from .._parallel import blocks
from .._reference.reference import Reference, load_reference
from ..datasets import _reference as ready_made

CELLS_TO_FIT_ON = 5000
_LEAST_CELLS_OF_A_CLUSTER = 20
_GENES_IN_A_BLOCK = 500


def sample_cells(names: pd.Index, cluster: Ints, random: np.random.Generator) -> Ints:
    """Draw cells evenly from the clusters, of which -1 is none. They are drawn by name, so their order is no matter."""
    salt = random.bytes(8).hex()
    order = np.argsort(pd.util.hash_array(names.to_numpy(dtype=object), hash_key=salt, categorize=False), kind="stable")
    order = order[cluster[order] >= 0]
    turn = pd.Series(order).groupby(cluster[order]).cumcount().to_numpy()
    n_turns = np.searchsorted(np.bincount(turn).cumsum(), CELLS_TO_FIT_ON) + 1
    return order[turn < max(n_turns, _LEAST_CELLS_OF_A_CLUSTER)]


def read_cells(matrix: Any, cells: Ints) -> sparse.csr_array:
    """Load some rows, in the order given."""
    ascending = np.sort(cells)
    if _is_by_gene(matrix):
        rows = sparse.hstack([piece.values[ascending] for piece in pieces_of(matrix)])
    else:
        rows = matrix[ascending].compute() if is_dask(matrix) else matrix[ascending]
    counts = as_rows(rows)[np.searchsorted(ascending, cells)]
    counts.data = counts.data.astype(np.float32, copy=False)
    counts.sum_duplicates()
    return counts


def usable_genes(source: Source, reference: Reference, counts: sparse.csr_array) -> GeneMatch:
    """Match the genes that every reference type and every study of the data measured."""
    match = match_genes(source.adata, reference.genes, reference.gene_ids)
    in_data = np.isfinite(counts.sum(axis=0))
    if (measured := source.measured_genes()) is not None:
        in_data &= measured[0].to_numpy().all(axis=1)
    in_types = np.isfinite(reference.mean[match.reference])
    usable = in_data[match.data] & in_types.all(axis=1)
    if usable.sum() <= len(reference.cell_types):
        sparsest = reference.cell_types[[in_types.sum(axis=0).argmin()]]
        raise ValueError(
            f"Only {usable.sum()} genes are measured in all cells and in all {len(reference.cell_types)} types of the "
            f"reference, too few to tell them apart. All cells have {in_data[match.data].sum():,} of the shared genes, "
            f"and {listing(sparsest)} has {in_types.sum(axis=0).min():,}. Annotate each study on its own, or fit the "
            "reference without that type."
        )
    return GeneMatch(match.data[usable], match.reference[usable])


def subtypes_among(genes: pd.Index) -> Subtypes:
    """Find the markers of the ready-made types of blood among ``genes``."""
    own, standards = _blood()
    return standards.markers_among(own.positions_in(GeneIndex(as_human(genes))))


def standards_of(reference: Reference) -> tuple[GeneIndex, Standards]:
    """Return the genes that all types of ``reference`` measured, and its types as standards."""
    rows, ids = np.isfinite(reference.mean).all(axis=1), reference.gene_ids
    genes = GeneIndex(reference.genes[rows], None if ids is None else ids[rows])
    return genes, Standards.of(reference.mean[rows], reference.own_variance[rows])


@cache
def _blood() -> tuple[GeneIndex, Standards]:
    return standards_of(load_reference(Source(ready_made.reference("blood"))))


def stream_cells(matrix: Any, shared: Ints, scored: Ints) -> Iterator[tuple[Any, Ints]]:
    """Yield consecutive cells, with the scored gene that each of their columns holds. ``scored`` indexes ``shared``."""
    gene_of_column = np.full(matrix.shape[1], IGNORED)
    gene_of_column[shared] = DEPTH_ONLY
    gene_of_column[shared[scored]] = np.arange(len(scored))
    if not _is_by_gene(matrix):
        for piece in pieces_of(matrix.rechunk({1: -1}) if is_dask(matrix) else matrix):
            yield piece.values if isinstance(piece.values, np.ndarray) else piece.values.tocsr(), gene_of_column
        return
    # Only the scored genes are turned into rows. Of the others, each cell's total is enough.
    parts, genes, rest = [], [], np.zeros(matrix.shape[0])
    for piece in pieces_of(matrix):
        own = gene_of_column[piece.genes]
        parts.append(piece.values[:, own >= 0])
        genes.append(own[own >= 0])
        for span in blocks(len(own), _GENES_IN_A_BLOCK):
            rest += np.ravel(piece.values[:, span][:, own[span] == DEPTH_ONLY].astype(np.float32).sum(axis=1))
    parts.append(sparse.csc_array(rest[:, None].astype(np.float32)))
    yield sparse.hstack(parts, dtype=np.float32).tocsr(), np.concatenate([*genes, [DEPTH_ONLY]])


def as_rows(values: Any) -> sparse.csr_array:
    """Return dense or sparse values as CSR, which has no half precision."""
    return sparse.csr_array(values.astype(np.float32) if values.dtype == np.float16 else values)


def _is_by_gene(matrix: Any) -> bool:
    return getattr(matrix, "format", None) == "csc"
