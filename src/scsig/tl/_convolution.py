"""Per-type expression from bulk samples whose fractions are known."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._arrays import Floats, Ints, Seed
from .._data import keys, storage
from .._data.genes import positions_of
from .._data.messages import listing, require_choice, warn
from .._data.names import order_by_name
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._papers import convolution
from .._parallel import map_blocks

_LIKELIHOODS = {
    "lognormal": convolution.lognormal,
    "negative_binomial": convolution.negative_binomial,
    "fenton_wilkinson": convolution.fenton_wilkinson,
}
_LEAST_MEAN = 5


def fit_convolution(
    bulk: Data,
    fractions: pd.DataFrame,
    *,
    genes: int | Sequence[str] = 200,
    families: Sequence[str] = tuple(_LIKELIHOODS),
    layer: str | None = None,
    key_added: str = keys.CONVOLUTION,
    modality: str | None = None,
    copy: bool = False,
    rng: Seed = 0,
) -> Data | None:
    """Fit each type's distribution of a gene by maximum likelihood, given the fractions.

    This is the generic deconvolution in Figure 2e–f of the BLADE paper: ``y = Σ f x``, with two parameters for each
    type and no reference. The density of the sum comes from the product of generating functions.

    Parameters
    ----------
    bulk
        Samples × genes TPM, CPM or counts at a common depth, NaN where unmeasured. It needs at least two samples
        for each type.
    fractions
        Samples × types, aligned by name.
    genes
        The genes to fit, or how many to draw from those with a mean of at least 5.
    families
        Any of ``"lognormal"``, ``"negative_binomial"``, and ``"fenton_wilkinson"``, which approximates the sum of
        log-normals by one log-normal.
    layer
        The layer that holds the expression, by default ``X``.
    key_added
        The key of the result.
    modality
        The modality to use, for a MuData.
    copy
        Whether to return a copy instead of writing in place.
    rng
        Seed or generator, for drawing genes.

    Returns
    -------
    Writes ``uns["convolution"]`` and, for each family, with NaN for genes not fitted,

    ``varm["convolution_<family>_mean"]``, ``varm["convolution_<family>_spread"]``
        Each type's mean, and its coefficient of variation (for the negative binomial, that beyond Poisson).
    ``var["convolution_<family>_log_likelihood"]``, ``var["convolution_<family>_rmse"]``
        The maximum log likelihood, and the error of the expected against the observed bulk.

    Examples
    --------
    >>> import scsig
    >>> bulk, _, _ = scsig.datasets.blade_simulation(n_samples=40, n_genes=50, n_types=2, sigma=0.3)
    >>> bulk.X *= 100
    >>> scsig.tl.fit_convolution(bulk, bulk.obsm["true_fractions"], genes=3)
    >>> bulk.varm["convolution_lognormal_mean"].dropna().shape
    (3, 2)
    """
    storage.require_valid_key(key_added)
    families = [families] if isinstance(families, str) else list(families)
    for family in families or [""]:
        require_choice("families", family, _LIKELIHOODS)
    source = Source(bulk, modality)
    fractions = _checked(fractions, source.adata.obs_names)
    values = source.dense(layer)
    require_counts(ValueRange.of(values), source, layer)
    # The optimiser's path depends on rounding, and so on the order of the samples.
    by_name = order_by_name(source.adata.obs_names)
    shares = np.ascontiguousarray(fractions.to_numpy()[by_name])
    chosen = _choose_genes(values, source.adata.var_names, genes, 2 * shares.shape[1], rng)

    var, varm, unconverged = {}, {}, []
    for family in families:
        table = np.full((source.adata.n_vars, 2 * shares.shape[1] + 3), np.nan)
        table[chosen] = _fit_genes(family, values[np.ix_(by_name, chosen)], shares)
        for part, columns in zip(("mean", "spread"), np.split(table[:, :-3], 2, axis=1), strict=True):
            varm[keys.slot(key_added, f"{family}_{part}")] = pd.DataFrame(columns, columns=fractions.columns)
        var[keys.slot(key_added, f"{family}_log_likelihood")] = table[:, -3]
        var[keys.slot(key_added, f"{family}_rmse")] = table[:, -2]
        unconverged += [f"{gene} ({family})" for gene in source.adata.var_names[table[:, -1] == 0]]
    if unconverged:
        warn(f"{len(unconverged):,} fits did not converge: {listing(unconverged)}.")
    record = {"families": np.array(families, dtype=object), "n_genes": len(chosen)}
    return source.store(storage.Result(key_added, uns=record, var=var, varm=varm), copy=copy)


def _fit_genes(family: str, values: Floats, shares: Floats) -> list[Floats]:
    def fit(gene: slice) -> Floats:
        measured = ~np.isnan(values[:, gene.start])
        observed = values[measured, gene.start].astype(float)
        found = convolution.fit_components(_LIKELIHOODS[family], observed, shares[measured])
        rmse = np.sqrt(np.mean((shares[measured] @ found.mean - observed) ** 2))
        return np.array([*found.mean, *found.spread, found.log_likelihood, rmse, found.converged])

    return map_blocks(fit, values.shape[1], 1, description=f"Fitting {family}")


def _checked(fractions: pd.DataFrame, samples: pd.Index) -> pd.DataFrame:
    if not isinstance(fractions, pd.DataFrame):
        raise TypeError(f"`fractions` must be a samples × types DataFrame, not a {type(fractions).__name__}.")
    if len(absent := samples.difference(fractions.index)) or not fractions.index.is_unique:
        raise ValueError(f"`fractions` needs exactly one row for each sample. It lacks {listing(absent)}.")
    fractions = fractions.loc[samples].rename(columns=str).sort_index(axis="columns").astype(float)
    totals = fractions.sum(axis=1, skipna=False)
    if len(bad := samples[(fractions < 0).any(axis=1) | ~totals.between(0.01, 1.01)]):
        raise ValueError(f"Fractions must be non-negative and sum to at most 1, unlike those of {listing(bad)}.")
    if len(absent := fractions.columns[fractions.sum() == 0]):
        raise ValueError(f"No sample holds any {listing(absent)}, so there is nothing to fit. Drop those columns.")
    if len(samples) < 2 * fractions.shape[1]:
        raise ValueError(f"{len(samples)} samples cannot fix the {2 * fractions.shape[1]} parameters of a gene.")
    return fractions


def _choose_genes(values: Floats, names: pd.Index, genes: int | Sequence[str], least_samples: int, rng: Seed) -> Ints:
    n_measured = np.count_nonzero(~np.isnan(values), axis=0)
    if isinstance(genes, int | np.integer):
        eligible = (n_measured >= least_samples) & (np.nansum(values, axis=0) >= _LEAST_MEAN * n_measured)
        by_name = order_by_name(names)
        chosen = np.random.default_rng(rng).permutation(by_name[eligible[by_name]])[: max(genes, 0)]
    else:
        chosen = positions_of(genes, names)
        if len(thin := names[chosen[n_measured[chosen] < least_samples]]):
            raise ValueError(f"{listing(thin)} are measured in fewer than {least_samples} samples.")
    if not len(chosen):
        raise ValueError(
            f"There is no gene to fit. Name some, or ask for a number with a mean of {_LEAST_MEAN} or more."
        )
    return chosen
