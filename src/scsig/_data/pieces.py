"""Read a matrix in pieces of bounded size, wherever it is stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import h5py
import numpy as np
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

from .._arrays import Ints
from .._parallel import blocks, progress
from .source import Source, whole_and_positions

_VALUES_PER_PIECE = 8_000_000
_EVERY = slice(None)


@dataclass(frozen=True)
class Piece:
    """Dense or sparse values in memory, and where in the matrix they belong."""

    cells: slice | Ints
    genes: slice | Ints
    values: Any


def is_dask(matrix: Any) -> bool:
    """Tell a Dask array without importing Dask."""
    return hasattr(matrix, "__dask_graph__")


def require_in_memory(source: Source, layer: str | None) -> None:
    """Refuse backed and lazy data, for the calls that build a new matrix of the same size."""
    matrix = None if source.adata.isbacked else source.adata.X if layer is None else source.matrix(layer)
    if source.adata.isbacked or not (matrix is None or isinstance(matrix, np.ndarray) or sparse.issparse(matrix)):
        raise TypeError("The data is not in memory. Run `scsig.pp.pseudobulk` on it first, or call `.to_memory()`.")


def spans(sizes: tuple[int, ...]) -> list[slice]:
    """Return the positions of consecutive chunks."""
    return [slice(start, stop) for start, stop in pairwise(np.cumsum([0, *sizes]))]


def is_one_piece(matrix: Any) -> bool:
    """Tell a matrix that is in memory, and laid out as the kernels read it."""
    return sparse.issparse(matrix) or (isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous)


def pieces_of(matrix: Any) -> Iterator[Piece]:
    """Yield a matrix whole if it is ready for the kernels, and otherwise in pieces."""
    if is_one_piece(matrix):
        yield Piece(_EVERY, _EVERY, matrix)
        return
    with progress(matrix.shape[0] * matrix.shape[1], "Reading the matrix") as bar:
        bar.unit_scale = True
        for piece in _computed_pieces(matrix) if is_dask(matrix) else _stored_pieces(matrix):
            if 0 not in piece.values.shape:
                yield piece
            bar.update(piece.values.shape[0] * piece.values.shape[1])


def is_subset_on_disk(adata: AnnData) -> bool:
    """Tell a subset whose ``X`` is in a file, and is best read through :func:`pieces_of_backed_view`."""
    return adata.is_view and adata.n_obs > 0 and isinstance(adata._adata_ref.X, CSRDataset | CSCDataset | h5py.Dataset)


def pieces_of_backed_view(view: AnnData) -> Iterator[Piece]:
    """Stream the file behind a subset, whose own ``X`` would load all of the subset at once."""
    parent, cells, genes = whole_and_positions(view)
    for piece in pieces_of(parent.X):
        own_cells, rows = _inside(cells, piece.cells, parent.n_obs)
        own_genes, columns = _inside(genes, piece.genes, parent.n_vars)
        if len(rows) and len(columns):
            yield Piece(own_cells, _EVERY if len(columns) == len(genes) else own_genes, piece.values[rows][:, columns])


def _inside(positions: Ints, span: Any, length: int) -> tuple[Ints, Ints]:
    start, stop, _ = span.indices(length)
    inside = np.flatnonzero((positions >= start) & (positions < stop))
    return inside, positions[inside] - start


def _stored_pieces(matrix: Any) -> Iterator[Piece]:
    if not isinstance(matrix, CSRDataset | CSCDataset):
        for cells in blocks(matrix.shape[0], 1 + _VALUES_PER_PIECE // matrix.shape[1]):
            yield Piece(cells, _EVERY, matrix[cells])
        return
    piece_number = matrix.group["indptr"][:-1] // _VALUES_PER_PIECE
    for span in spans(tuple(np.unique(piece_number, return_counts=True)[1])):
        cells, genes = (span, _EVERY) if matrix.format == "csr" else (_EVERY, span)
        yield Piece(cells, genes, matrix[cells, genes])


def _computed_pieces(matrix: Any) -> Iterator[Piece]:
    """Compute the chunks of a Dask array a few at a time."""
    from dask.base import get_scheduler
    from dask.optimization import cull

    # Dask would optimise the whole graph for every batch, which makes the time quadratic in the chunks.
    delayed = matrix.to_delayed()
    graph, compute = dict(delayed[0, 0].dask), get_scheduler(collections=[matrix])
    cell_spans = spans(matrix.chunks[0])
    for column, genes in enumerate(spans(matrix.chunks[1])):
        start, n_chunks = 0, 1
        while start < len(cell_spans):
            wanted = [chunk.key for chunk in delayed[start : start + n_chunks, column]]
            chunks = compute(cull(graph, wanted)[0], wanted)
            yield from (Piece(cell_spans[start + i], genes, chunk) for i, chunk in enumerate(chunks))
            start += n_chunks
            # The size of a sparse chunk is known only once it is computed.
            n_chunks = min(2 * n_chunks, 1 + 2 * _VALUES_PER_PIECE // (1 + max(chunk.size for chunk in chunks)))
