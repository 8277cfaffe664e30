"""Which distribution describes a gene's counts within a cell type."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy import sparse

from .._arrays import Floats, Ints
from .._data import keys, storage
from .._data.pieces import pieces_of
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._papers.distributions import Histograms, fit_lognormal, fit_negative_binomial, fit_normal
from .._parallel import blocks, map_blocks
from .._reference.cell_types import numbered_types

_PAIRS_IN_A_BLOCK = 2_000
_CELLS_IN_A_BLOCK = 2_000
_EMPIRICAL_MODE = "empirical_mode"


def fit_distributions(
    adata: Data,
    *,
    cell_type_key: str | None = None,
    layer: str | None = None,
    min_sd: float = 0.5,
    rounded: bool = True,
    key_added: str = keys.DISTRIBUTIONS,
    modality: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Fit normal, negative-binomial and log-normal distributions to each gene's raw counts in each cell type.

    This is the comparison in Figure 2a–d of the BLADE paper. Counts are not normalised for depth.

    Parameters
    ----------
    adata
        Cells × genes counts. Estimated counts are rounded.
    cell_type_key
        The ``obs`` column of cell types, by default ``"cell_type"``.
    layer
        The layer that holds the counts, by default ``X``.
    min_sd
        Genes with a lower SD in a type are not fitted there.
    rounded
        Whether the continuous distributions are scored by their probability of rounding to each count, which makes
        the three likelihoods comparable. ``False`` uses their densities, as the paper does, with 1 added for the
        log-normal. A density can exceed 1, and flatters them where most counts are zero.
    key_added
        The key of the result.
    modality
        The modality to use, for a MuData.
    copy
        Whether to return a copy instead of writing in place.

    Returns
    -------
    For each ``<family>`` of ``normal``, ``negative_binomial`` and ``lognormal``, writes

    ``varm["distributions_<family>_log_likelihood"]``, ``_mode``, ``_mean``, ``_sd``
        Genes × types tables, NaN where not fitted. The log likelihood is the mean over cells.
    ``varm["distributions_empirical_mode"]``
        The most frequent count.
    ``uns["distributions"]["summary"]``
        For each family, the mean log likelihood, the share of fits in which it is highest, and the median and mean
        distance of its mode from the empirical one.

    Examples
    --------
    >>> import scsig
    >>> cells = scsig.datasets.atlas(n_genes=100)
    >>> scsig.tl.fit_distributions(cells)
    >>> cells.uns["distributions"]["summary"]["share_best"].idxmin()
    'normal'
    """
    storage.require_valid_key(key_added)
    if not min_sd > 0:
        raise ValueError(f"`min_sd` must be positive, not {min_sd}.")
    source = Source(adata, modality)
    types, labels = numbered_types(source, cell_type_key)
    frequencies = _frequencies(source, layer, types, len(labels))
    filled = np.flatnonzero(np.diff(frequencies.indptr) > 1)
    everything = _histograms(frequencies[filled])
    fitted = filled[everything.moments(everything.value)[1] >= min_sd] if len(filled) else filled
    if not len(fitted):
        raise ValueError(f"No gene has an SD of {min_sd} or more in any cell type. Lower `min_sd`.")

    parts = map_blocks(
        lambda pairs: _fit(_histograms(frequencies[fitted[pairs]]), rounded),
        len(fitted),
        _PAIRS_IN_A_BLOCK,
        description="Fitting distributions",
    )
    fits = pd.concat(parts).set_axis(fitted)
    tables = {
        keys.slot(key_added, "_".join(filter(None, name))): pd.DataFrame(
            column.to_numpy().reshape(-1, len(labels)), columns=labels
        )
        for name, column in fits.reindex(range(frequencies.shape[0])).items()
    }
    record = {"summary": _summary(fits), "n_fits": len(fits), "rounded": rounded, "min_sd": min_sd}
    return source.store(storage.Result(key_added, uns=record, varm=tables), copy=copy)


def _frequencies(source: Source, layer: str | None, types: Ints, n_types: int) -> sparse.csr_array:
    """Count how often each count (column) occurs in each pair of gene and type (row)."""
    n_genes = source.adata.n_vars
    n_measured = _cells_that_measured(source, types, n_types).ravel()
    shape = (n_genes * n_types, np.iinfo(np.int64).max // (n_genes * n_types))
    frequencies, seen = sparse.csr_array(shape), []
    for piece in pieces_of(source.matrix(layer)):
        piece_types, piece_genes = types[piece.cells], np.arange(n_genes)[piece.genes]
        values = sparse.csr_array(piece.values) if sparse.issparse(piece.values) else piece.values
        for cells in blocks(len(piece_types), _CELLS_IN_A_BLOCK):
            block = sparse.coo_array(values[cells][piece_types[cells] >= 0])
            seen.append(ValueRange.of(block.data.astype(float)))
            pairs = piece_genes[block.col] * n_types + piece_types[cells][piece_types[cells] >= 0][block.row]
            n_measured -= np.bincount(pairs[np.isnan(block.data)], minlength=shape[0])
            found = (block.data > 0.5) & (block.data < np.inf)
            entries = (pairs[found], np.rint(block.data[found]).astype(np.int64))
            frequencies += sparse.csr_array((np.ones(found.sum()), entries), shape)
    extremes = min(part.minimum for part in seen), max(part.maximum for part in seen)
    require_counts(ValueRange(*extremes, all(part.whole_numbers for part in seen)), source, layer)
    zeros = n_measured - frequencies.sum(axis=1)
    return frequencies + sparse.csr_array((zeros, (np.arange(shape[0]), np.zeros(shape[0], dtype=int))), shape)


def _cells_that_measured(source: Source, types: Ints, n_types: int) -> Floats:
    """Return genes × types numbers of cells, without those of studies that lack the gene."""
    cells = np.tile(np.bincount(types[types >= 0]).astype(float), (source.adata.n_vars, 1))
    if (record := source.measured_genes()) is not None:
        measured, studies = record
        known = (types >= 0) & (studies.codes >= 0)
        crossed = sparse.csr_array(
            (np.ones(known.sum()), (studies.codes[known], types[known])), (measured.shape[1], n_types)
        )
        cells -= ~measured.to_numpy() @ crossed.toarray()
    return cells


def _histograms(frequencies: sparse.csr_array) -> Histograms:
    entries = frequencies.sorted_indices().tocoo()
    return Histograms(entries.row, entries.col.astype(float), entries.data)


def _fit(counts: Histograms, rounded: bool) -> pd.DataFrame:
    fits = {
        "normal": fit_normal(counts, rounded=rounded),
        "negative_binomial": fit_negative_binomial(counts),
        "lognormal": fit_lognormal(counts, rounded=rounded),
    }
    columns = {(family, part): values for family, fit in fits.items() for part, values in asdict(fit).items()}
    return pd.DataFrame(columns | {(_EMPIRICAL_MODE, ""): counts.modes()})


def _summary(fits: pd.DataFrame) -> pd.DataFrame:
    log_likelihood = fits.xs("log_likelihood", axis=1, level=1)
    mode_error = fits.xs("mode", axis=1, level=1).sub(fits[_EMPIRICAL_MODE], axis=0).abs()
    return pd.DataFrame(
        {
            "log_likelihood": log_likelihood.mean(),
            "share_best": log_likelihood.eq(log_likelihood.max(axis=1), axis=0).mean(),
            "median_mode_error": mode_error.median(),
            "mean_mode_error": mode_error.mean(),
        }
    )
