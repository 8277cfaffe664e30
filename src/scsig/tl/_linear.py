"""Deconvolution by linear regression on a signature."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data import keys, storage
from .._data.deconvolved import CELLS, FRACTIONS, RNA
from .._data.genes import match_genes
from .._data.messages import listing, require_choice, warn
from .._data.scale import require_linear, require_linear_signature, require_uneven
from .._data.source import Data, Source
from .._papers import linear
from .._parallel import map_blocks

_REGRESSIONS = {
    "svr": linear.support_vector_regression,
    "nnls": linear.non_negative_least_squares,
    "llsr": linear.linear_least_squares,
    "constrained": linear.constrained_least_squares,
}
_OTHER = "other"


def deconvolve_linear(
    bulk: Data,
    signature: pd.DataFrame,
    *,
    method: Literal["svr", "nnls", "llsr", "constrained"] = "svr",
    layer: str | None = None,
    weights: pd.Series | None = None,
    signature_total: float | None = None,
    per_cell: bool = False,
    key_added: str | None = None,
    modality: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Estimate fractions by regressing each bulk sample on a signature. These are the papers' baselines.

    Parameters
    ----------
    bulk
        Samples × genes linear expression in any unit. Each sample is fitted on the genes that it measured.
    signature
        Genes × types linear expression, as from :func:`signature`.
    method
        ``"svr"``: ν-support-vector regression, as in CIBERSORT. ``"nnls"``: non-negative least squares. ``"llsr"``:
        least squares with an intercept, negative weights set to zero. ``"constrained"``: least squares with fractions
        that sum to at most 1, as in EPIC; the remainder is the column ``"other"``.
    layer
        The layer that holds the expression, by default ``X``.
    weights
        For ``"nnls"`` and ``"constrained"``, the weight of each signature gene's squared error.
    signature_total
        For ``"constrained"``, what a whole transcriptome sums to in the signature's unit: 1e6 for CPM or TPM.
        ``bulk`` must then hold whole transcriptomes, and ``"other"`` is the share of all RNA that the types do not
        explain. By default it is the unexplained share of the signature genes alone.
    per_cell
        Whether the signature is in amounts per cell, so that the result is fractions of cells and not of RNA.
    key_added
        The key of the result, by default the name of the method.
    modality
        The modality to use, for a MuData.
    copy
        Whether to return a copy instead of writing in place.

    Returns
    -------
    Writes ``obsm["<key>_fractions"]``, NaN for a sample that cannot be fitted, and ``uns["<key>"]``. Read the
    fractions with ``get.fractions(bulk, key="<key>", kind="rna")``.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort(n_samples=4)
    >>> signature = scsig.tl.signature(scsig.datasets.catalogue(), n_genes=100)
    >>> scsig.tl.deconvolve_linear(bulk, signature, method="nnls")
    >>> bulk.obsm["nnls_fractions"].shape
    (4, 5)
    """
    require_choice("method", method, _REGRESSIONS)
    key = method if key_added is None else key_added
    storage.require_valid_key(key)
    if weights is not None and method not in ("nnls", "constrained"):
        raise ValueError("`weights` applies only to the methods 'nnls' and 'constrained'.")
    if signature_total is not None and not (method == "constrained" and signature_total > 0):
        raise ValueError("`signature_total` must be positive, and applies only to the method 'constrained'.")
    signature = _checked(signature)
    labels = [*signature.columns, _OTHER] if method == "constrained" else list(signature.columns)
    if len(set(labels)) < len(labels):
        raise ValueError(f"Each cell type needs a name of its own, but the result would have {listing(labels, 30)}.")

    source = Source(bulk, modality)
    genes = source.adata.var_names
    if signature.columns.isin(genes).mean() > 0.5 > signature.index.isin(genes).mean():
        raise ValueError(
            f"The signature's types look like genes ({listing(signature.columns, 3)}), so it is transposed. "
            "Pass `signature.T`."
        )
    match = match_genes(source.adata, signature.index)
    expression = source.dense(layer)
    shared = signature.iloc[match.reference]
    mixtures, profiles = expression[:, match.data].astype(float), shared.to_numpy()
    require_linear(mixtures, profiles.mean(axis=1), source, layer)
    require_uneven(expression, profiles, source, layer)
    require_linear_signature(profiles, mixtures)
    mixtures = mixtures.clip(min=0)
    _warn_of_unidentified_types(shared)
    root_weights = np.ones(len(shared)) if weights is None else np.sqrt(_aligned(weights, shared.index))

    def fit(row: slice) -> Floats:
        measured = ~np.isnan(mixtures[row.start])
        design, mixture = profiles[measured], mixtures[row.start, measured]
        if len(mixture) < design.shape[1] or not (mixture * root_weights[measured]).any() or not design.any():
            return np.full(len(labels), np.nan)
        if method != "constrained":
            found = _REGRESSIONS[method](design * root_weights[measured, None], mixture * root_weights[measured])
        elif signature_total is None:
            found = linear.constrained_on_shared_genes(design, mixture, root_weights[measured])
        else:
            mixture = mixture * signature_total / np.nansum(expression[row.start], dtype=float)
            found = _REGRESSIONS[method](design * root_weights[measured, None], mixture * root_weights[measured])
        return found / (found.sum() or np.nan)

    fractions = pd.DataFrame(map_blocks(fit, len(mixtures), 1, description="Deconvolving"), columns=labels)
    if len(failed := source.adata.obs_names[fractions.isna().any(axis=1)]):
        warn(
            f"{len(failed):,} samples are empty or unlike every type of the signature, and get NaN: {listing(failed)}."
        )
    record = {"method": method, "kind": CELLS if per_cell else RNA, "n_genes": len(shared)}
    return source.store(storage.Result(key, uns=record, obsm={keys.slot(key, FRACTIONS): fractions}), copy=copy)


def _checked(signature: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(signature, pd.DataFrame):
        raise TypeError(f"The signature must be a genes × types DataFrame, not a {type(signature).__name__}.")
    if signature.shape[1] < 2:
        raise ValueError(f"Deconvolution needs at least two cell types; the signature has {listing(signature)}.")
    if len(text := signature.select_dtypes(exclude="number").columns):
        raise ValueError(f"The signature's columns {listing(text)} are not numbers. Genes belong in its index.")
    signature = signature.rename(columns=str).sort_index(axis="columns").astype(float)
    if (signature < 0).any(axis=None) or np.isinf(signature).any(axis=None):
        raise ValueError("The signature must be linear expression, but it holds negative or infinite values.")
    if len(incomplete := signature.index[signature.isna().any(axis=1)]):
        warn(f"{len(incomplete):,} genes of the signature lack a value and are left out: {listing(incomplete)}.")
    return signature.dropna()


def _aligned(weights: pd.Series, genes: pd.Index) -> Floats:
    aligned = weights[~weights.index.duplicated(keep=False)].reindex(genes).astype(float)
    if len(bad := genes[~aligned.between(0, np.inf, inclusive="left")]):
        raise ValueError(f"`weights` needs one finite, non-negative value for each gene, but not for {listing(bad)}.")
    return aligned.to_numpy()


def _warn_of_unidentified_types(signature: pd.DataFrame) -> None:
    if len(silent := signature.columns[~signature.to_numpy().any(axis=0)]):
        warn(f"The signature is zero on all shared genes for {listing(silent)}.")
    for pair in linear.twins(signature.to_numpy()):
        warn(f"The signature barely tells {listing(signature.columns[pair])} apart: trust only their sum.")
