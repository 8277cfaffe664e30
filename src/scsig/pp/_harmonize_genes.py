"""Bring the gene names of a study into a common vocabulary."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._arrays import Ints
from .._data import keys, storage
from .._data.genes import plain_names, warn_of_dates
from .._data.messages import listing, unknown_name, warn
from .._data.pieces import require_in_memory
from .._data.scale import why_not_counts
from .._data.source import Data, Source
from .._data.tables import all_obs
from ._group_sums import value_range
from ._translation import Translation, as_text, name_pairs


def harmonize_genes(adata: Data, mapping: "str | Translation | None" = None, *, modality: str | None = None) -> AnnData:
    """Rename genes, sum those that end up with one name, and drop those left without a name.

    Ensembl versions are ignored. An identifier with several entries takes the first, and a gene that already has one
    of the new names keeps it. A matrix of logarithms or scaled values cannot be summed: there, a merged gene takes the
    values of its highest part.

    Parameters
    ----------
    adata
        Cells or samples × genes expression, in memory.
    mapping
        The new names: a ``var`` column, a dict or Series from old to new, or a table whose first two columns hold old
        and new. By default the names stay, and only repeats are summed.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A new AnnData with ``X``, all layers and ``.raw`` on the new genes. Results in ``varm`` are not carried over.

    ``uns["harmonize_genes"]``
        The report: ``"dropped"`` lists old names, and ``"merged"`` is a table of ``original`` and ``gene``.

    Examples
    --------
    >>> import numpy as np, scsig
    >>> from anndata import AnnData
    >>> counts = AnnData(np.array([[1, 2, 4]]), var={"var_names": ["ENSG00000198851.10", "a", "b"]})
    >>> scsig.pp.harmonize_genes(counts, {"ENSG00000198851": "CD3E", "a": "CD19", "b": "CD19"}).to_df()
       CD3E  CD19
    0     1     6
    """
    source = Source(adata, modality)
    require_in_memory(source, None)
    old, names = source.adata, _new_gene_names(source.adata, mapping)
    warn_of_dates(plain_names(old.var_names).append(names).unique(), "the data")
    result, merged = _renamed(source, names)
    result.obs = all_obs(source)
    for slot in ("obsm", "obsp", "uns"):
        setattr(result, slot, deepcopy(dict(getattr(old, slot))))
    if old.raw is not None:
        raw = source.raw()
        result.raw = _renamed(raw, _raw_gene_names(raw.adata, old, names, mapping))[0]
    dropped = old.var_names[names == ""].astype(object).fillna("")
    parts = pd.DataFrame({"original": old.var_names[merged], "gene": names[merged]}, dtype=object)
    storage.write(result, storage.Result(keys.GENE_REPORT, uns={"dropped": dropped.to_numpy(), "merged": parts}))
    if len(dropped) or len(merged):
        warn(
            f"Of {old.n_vars:,} genes, {len(dropped):,} have no name and are dropped ({listing(dropped, 3)}), and "
            f"{len(merged):,} share a name and are summed ({listing(names[merged].unique(), 3)})."
        )
    return result


def _renamed(source: Source, names: pd.Index) -> tuple[AnnData, Ints]:
    """Return ``X``, the layers and ``var`` under the new names, and the positions of the genes that share a name."""
    old = source.adata
    target, genes = pd.factorize(names.where(names != ""))
    kept = np.flatnonzero(target >= 0)
    first = kept[np.unique(target[kept], return_index=True)[1]]
    merged = kept[np.bincount(target[kept])[target[kept]] > 1]
    result = AnnData(
        None if old.X is None else _merge(source, None, target, first, merged),
        obs=old.obs[[]],
        var=old.var.iloc[first].set_axis(genes.rename(None)),
        layers={name: _merge(source, name, target, first, merged) for name in source.layer_names()},
    )
    if keys.MEASURED in old.varm:
        result.varm[keys.MEASURED] = old.varm[keys.MEASURED].iloc[kept].groupby(target[kept]).any().set_axis(genes)
    return result, merged


def _raw_gene_names(raw: AnnData, adata: AnnData, names: pd.Index, mapping: "str | Translation | None") -> pd.Index:
    """Name the genes of ``.raw``, which may have more genes than ``adata`` and lack its ``var`` columns."""
    if raw.var_names.equals(adata.var_names):
        return names
    if isinstance(mapping, str) and mapping not in raw.var:
        new_name = dict(zip(adata.var_names, names, strict=True))
        return pd.Index([new_name.get(gene, gene) for gene in raw.var_names])
    return _new_gene_names(raw, mapping)


def _new_gene_names(adata: AnnData, mapping: "str | Translation | None") -> pd.Index:
    """Return a name for each gene, empty where there is none."""
    if isinstance(mapping, str):
        if mapping not in adata.var:
            raise unknown_name("var column", mapping, adata.var.columns)
        names = as_text(adata.var[mapping])
    else:
        names = plain_names(adata.var_names)
    if mapping is not None and not isinstance(mapping, str):
        pairs = name_pairs(mapping)
        pairs = pairs[(pairs != "").all(axis="columns")].drop_duplicates("old")
        mapped = pairs.set_index("old")["new"].reindex(names)
        if mapped.isna().all() and not names.isin(pairs["new"]).any():
            raise ValueError(
                f"The mapping (from {listing(pairs['old'][:3])}) has none of the genes ({listing(names[:3])}). "
                "A table needs the present names in its first column, and the new ones in its second."
            )
        names = pd.Index(np.where(mapped.notna(), mapped, names.where(names.isin(pairs["new"]), "")))
    if (names == "").all():
        raise ValueError("No gene would have a name.")
    return names


def _merge(source: Source, layer: str | None, target: Ints, first: Ints, merged: Ints) -> Any:
    """Return the columns ``first``, with the ``merged`` columns added up by their ``target``."""
    matrix = source.matrix(layer)
    if len(merged) == 0:
        return matrix[:, first].copy() if sparse.issparse(matrix) else np.take(matrix, first, axis=1)
    if why_not_counts(value_range(matrix), source, layer):
        parts = matrix[:, merged]
        totals = np.ravel(parts.sum(axis=0)) if sparse.issparse(parts) else np.nansum(parts, axis=0)
        highest = pd.Series(totals, index=merged).groupby(target[merged]).idxmax()
        chosen = first.copy()
        chosen[highest.index] = highest
        return matrix[:, chosen]
    # Small integer types would overflow.
    precision = np.promote_types(matrix.dtype, np.int32) if matrix.dtype.kind in "biu" else matrix.dtype
    if sparse.issparse(matrix):
        kept = np.flatnonzero(target >= 0)
        adder = sparse.csr_matrix((np.ones(len(kept), precision), (kept, target[kept])), (len(target), len(first)))
        added = matrix @ adder
        added.sort_indices()
        return added
    result = np.take(matrix, first, axis=1).astype(precision, copy=False)
    sums = pd.DataFrame(np.asarray(matrix[:, merged], dtype=precision).T).groupby(target[merged]).sum(min_count=1)
    result[:, sums.index] = sums.to_numpy().T
    return result
