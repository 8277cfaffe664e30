"""Match genes between two data sets by name."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Ints
from .messages import listing, warn
from .names import order_by_name
from .storage import loaded

_ENSEMBL_ID = r"ENS[A-Z]*\d{6,}"
# The version of an Ensembl id, or the Entrez id after one of TCGA's symbols, as in CD3E|916.
_SUFFIXED = re.compile(rf"({_ENSEMBL_ID})\.\d+|([\w.-]+)\|\d+")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(
    rf"(?i:\d{{1,2}}[-/ ]{_MONTH}(?:[-/ ]\d+)?|{_MONTH}[-/ ]\d{{2}}|\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}(?: [\d:]+)?)"
)
# Different species or kinds of identifier still share a few names by chance.
LEAST_OVERLAP = 0.1
_CELLXGENE_SYMBOLS = "feature_name"


@dataclass(frozen=True)
class GeneMatch:
    """Positions of the shared genes on each side, sorted by name so that neither side's order matters."""

    data: Ints
    reference: Ints


def plain_names(genes: pd.Index) -> pd.Index:
    """Strip surrounding space and suffixes that are no part of the name; a missing name becomes empty."""
    names = [str(name).strip() for name in genes.to_numpy(object, na_value="")]
    plain = [
        (found[1] or found[2]) if ("." in name or "|" in name) and (found := _SUFFIXED.fullmatch(name)) else name
        for name in names
    ]
    return pd.Index(plain, dtype=str, name=genes.name)


def warn_of_dates(names: pd.Index, owner: str) -> None:
    """Report symbols that a spreadsheet turned into dates."""
    if dates := [name for name in names.tolist() if not name.isalnum() and _DATE.fullmatch(name)]:
        warn(f"A spreadsheet seems to have turned gene symbols of {owner} into dates: {listing(dates, 30)}.")


def match_genes(adata: AnnData, reference_genes: pd.Index, reference_ids: pd.Index | None = None) -> GeneMatch:
    """Find the genes that ``adata`` shares with a reference, by name or, if that finds more, by the reference's ids.

    See `usable_genes` for the genes that are left out.
    """
    sort_by = reference_genes
    if reference_ids is not None:
        names = plain_names(adata.var_names)
        reference_genes = max(reference_genes, reference_ids, key=lambda own: names.isin(plain_names(own)).sum())
    ours, theirs = usable_genes(adata.var_names, "the data"), usable_genes(reference_genes, "the reference")
    in_reference = theirs.index.get_indexer(ours.index)
    shared = np.flatnonzero(in_reference >= 0)
    needed = max(2, LEAST_OVERLAP * min(len(ours), len(theirs)))
    if len(shared) >= needed:
        shared = shared[order_by_name(plain_names(sort_by[theirs.to_numpy()[in_reference[shared]]]))]
        return GeneMatch(ours.to_numpy()[shared], theirs.to_numpy()[in_reference[shared]])
    if plain_names(adata.obs_names).isin(theirs.index).sum() >= max(2, LEAST_OVERLAP * min(adata.n_obs, len(theirs))):
        raise ValueError(
            f"The sample names look like genes ({listing(adata.obs_names, 3)}), so the table is transposed. "
            "scsig needs samples × genes: pass `adata.T`."
        )
    raise ValueError(
        f"Only {len(shared)} genes are shared between the data ({len(ours):,} genes: {listing(ours.index[:4])}) and "
        f"the reference ({len(theirs):,} genes: {listing(theirs.index[:4])}). Both need the same species and kind of "
        f"identifier: map one side with `scsig.pp.harmonize_genes`.{_how_to_rename(adata, theirs.index, needed)}"
    )


def symbols_hint(adata: AnnData) -> str:
    """Return a sentence on where the symbols are, for a CELLxGENE file whose genes are still Ensembl ids."""
    if _CELLXGENE_SYMBOLS not in adata.var.columns or not _are_ensembl_ids(adata.var_names):
        return ""
    return f" To name genes by symbol, `scsig.pp.pseudobulk` takes `gene_symbols={_CELLXGENE_SYMBOLS!r}`."


def _how_to_rename(adata: AnnData, reference_genes: pd.Index, needed: float) -> str:
    for key, column in loaded(adata.var).items():
        if plain_names(pd.Index(column)).isin(reference_genes).sum() >= needed:
            return f" The data's var[{key!r}] matches: use `scsig.pp.harmonize_genes(data, {key!r})`."
    if not _are_ensembl_ids(reference_genes):
        return ""
    return f" For a reference from CELLxGENE, pass `gene_symbols={_CELLXGENE_SYMBOLS!r}` to `scsig.pp.pseudobulk`."


def _are_ensembl_ids(genes: pd.Index) -> bool:
    return bool(genes.astype(str).str.match(_ENSEMBL_ID).any())


def usable_genes(genes: pd.Index, owner: str) -> pd.Series:
    """Return the position of each gene by its plain name. Empty and repeated names are left out and reported."""
    names = plain_names(genes)
    warn_of_dates(names, owner)
    ambiguous = names.duplicated(keep=False) | (names == "")
    if ambiguous.any():
        warn(
            f"{ambiguous.sum():,} genes of {owner} have an empty or repeated name and are left out: "
            f"{listing(names[ambiguous].unique())}. `scsig.pp.harmonize_genes` sums repeated genes."
        )
    return pd.Series(np.flatnonzero(~ambiguous), index=names[~ambiguous])
