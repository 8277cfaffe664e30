"""Look genes up by name: those that a user asks for, and those that two data sets share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Ints
from .messages import listing, unknown_name, warn
from .names import order_by_name
from .storage import loaded

_ENSEMBL_ID = r"ENS[A-Z]*\d{6,}"
# The version of an Ensembl id, or the Entrez id after one of TCGA's symbols, as in CD3E|916.
_SUFFIXED = re.compile(rf"({_ENSEMBL_ID})\.\d+|([\w.-]+)\|\d+")
_VERSION = re.compile(rf"{_ENSEMBL_ID}\.\d")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(
    rf"(?i:\d{{1,2}}[-/ ]{_MONTH}(?:[-/ ]\d+)?|{_MONTH}[-/ ]\d{{2}}|\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}(?: [\d:]+)?)"
)
# Different species or kinds of identifier still share a few names by chance.
LEAST_OVERLAP = 0.1
_CELLXGENE_SYMBOLS = "feature_name"
_GENES_TO_JUDGE = 100


@dataclass(frozen=True)
class GeneMatch:
    """Positions of the shared genes on each side, sorted by name so that neither side's order matters."""

    data: Ints
    reference: Ints


class GeneIndex:
    """The genes of one data set, ready to be looked up.

    A gene answers to its name as written, to its plain name (see `plain_names`), and to its entry in ``ids``.
    """

    def __init__(self, genes: pd.Index, ids: pd.Index | None = None) -> None:
        self._as_written, self._ids = genes, ids
        self.names = plain_names(genes)

    @cached_property
    def unambiguous(self) -> Ints:
        """The positions of the genes that have a plain name to themselves."""
        if self.names.is_unique and "" not in self.names:
            return np.arange(len(self.names))
        return np.flatnonzero(~self.names.duplicated(keep=False) & (self.names != ""))

    def find(self, wanted: "pd.Index | GeneIndex") -> Ints:
        """Return the position of each wanted gene, or -1 where no gene or several answer to its name."""
        names = wanted.names if isinstance(wanted, GeneIndex) else plain_names(wanted)
        rows = np.append(self.unambiguous, -1)[self._unambiguous_names.get_indexer(names)]
        if len(absent := np.flatnonzero(rows < 0)) and self._by_id is not None:
            rows[absent] = self._by_id.find(names[absent])
        return rows

    def positions_in(self, other: "GeneIndex") -> Ints:
        """Return where each of these genes is among the ``other`` genes, or -1."""
        found, positions = self.find(other)[other.unambiguous], np.full(len(self.names), -1)
        positions[found[found >= 0]] = other.unambiguous[found >= 0]
        return positions

    @cached_property
    def _unambiguous_names(self) -> pd.Index:
        return self.names if len(self.unambiguous) == len(self.names) else self.names[self.unambiguous]

    @cached_property
    def _by_id(self) -> "GeneIndex | None":
        return None if self._ids is None else GeneIndex(self._ids)

    def select(self, genes: str | Iterable[str]) -> tuple[Ints, pd.Index]:
        """Return the positions of a user's ``genes`` in the order asked for, and the names that no gene answers to.

        A name that several genes answer to gives them all.
        """
        wanted = gene_names(genes)
        rows = [[row] for row in self.find(wanted)]
        for unsure in (i for i, [row] in enumerate(rows) if row < 0):
            rows[unsure] = self._repeats.get(wanted[unsure], [])
        positions = pd.unique(np.array([row for own in rows for row in own], dtype=int))
        return positions, wanted[[not own for own in rows]]

    @cached_property
    def _repeats(self) -> dict[str, list[int]]:
        rows_of: dict[str, list[int]] = {}
        for row in np.flatnonzero(self.names.duplicated(keep=False)).tolist():
            for name in {self.names[row], str(self._as_written[row])}:
                rows_of.setdefault(name, []).append(row)
        return rows_of

    def usable(self, owner: str) -> Ints:
        """Return the positions of the unambiguous genes, and tell the user of the others."""
        warn_of_dates(self.names, owner)
        if len(others := self.names.delete(self.unambiguous)):
            warn(
                f"{len(others):,} genes of {owner} have an empty or repeated name and are left out: "
                f"{listing(others.unique())}. `scsig.pp.harmonize_genes` sums repeated genes."
            )
        return self.unambiguous


def gene_names(genes: str | Iterable[str]) -> pd.Index:
    """Return one name or several as an index without repeats."""
    return pd.Index([genes] if isinstance(genes, str) else list(genes), dtype=object).astype(str).unique()


def positions_of(
    genes: str | Iterable[str], known: pd.Index, ids: pd.Index | None = None, *, skip_unknown: bool = False
) -> Ints:
    """Return the positions of a user's ``genes`` among ``known``, in the order asked for.

    An unknown gene is an error. With ``skip_unknown`` it is a warning, as long as some gene is known.
    """
    positions, unknown = GeneIndex(known, ids).select(genes)
    if len(unknown):
        error = unknown_name("gene", unknown[0], known)
        if not (skip_unknown and len(positions)):
            raise error
        n_wanted = len(unknown) + len(positions)
        warn(f"The reference lacks {len(unknown):,} of {n_wanted:,} genes: {listing(unknown)}. {error.args[0]}")
    if not len(positions):
        raise ValueError("`genes` is empty.")
    return positions


def plain_names(genes: pd.Index) -> pd.Index:
    """Strip surrounding space and suffixes that are no part of the name; a missing name becomes empty."""
    names = (genes if genes.inferred_type == "string" and not genes.hasnans else _as_text(genes)).tolist()
    # Most lists have nothing to strip, which one look at all the names together shows.
    if "|" in (text := "".join(names)) or text.split(maxsplit=1) != [text] or ("." in text and _VERSION.search(text)):
        names = [
            (found[1] or found[2]) if (found := _SUFFIXED.fullmatch(name)) else name for name in map(str.strip, names)
        ]
    return pd.Index(np.array(names, dtype=object), dtype=str, name=genes.name)


def as_human(genes: pd.Index) -> pd.Index:
    """Put the symbols of mouse or rat, such as Cd3e, in capitals. That names most of their human orthologues."""
    some = genes[:: 1 + len(genes) // _GENES_TO_JUDGE].astype(str)
    return genes if some.str.isupper().mean() > 0.5 else genes.astype(str).str.upper()


def _as_text(genes: pd.Index) -> pd.Index:
    return pd.Index([str(name) for name in genes.to_numpy(object, na_value="")], dtype=object)


def warn_of_dates(names: pd.Index, owner: str) -> None:
    """Report symbols that a spreadsheet turned into dates."""
    if dates := list(filter(_DATE.fullmatch, filterfalse(str.isalnum, names.tolist()))):
        warn(f"A spreadsheet seems to have turned gene symbols of {owner} into dates: {listing(dates, 30)}.")


def match_genes(adata: AnnData, reference_genes: pd.Index, reference_ids: pd.Index | None = None) -> GeneMatch:
    """Find the genes that ``adata`` shares with a reference. Empty and repeated names are left out and reported."""
    ours, theirs = GeneIndex(adata.var_names), GeneIndex(reference_genes, reference_ids)
    columns, n_theirs = ours.usable("the data"), len(theirs.usable("the reference"))
    rows = theirs.find(ours)[columns]
    # The data may hold a gene twice, under its name and under its id. The first is taken.
    shared = np.flatnonzero((rows >= 0) & ~pd.Index(rows).duplicated())
    needed = max(2, LEAST_OVERLAP * min(len(columns), n_theirs))
    if len(shared) >= needed:
        # References are often sorted by name. In their order, the sort by name is then quick.
        shared = shared[np.argsort(rows[shared])]
        shared = shared[order_by_name(theirs.names[rows[shared]])]
        return GeneMatch(columns[shared], rows[shared])
    if (theirs.find(adata.obs_names) >= 0).sum() >= max(2, LEAST_OVERLAP * min(adata.n_obs, n_theirs)):
        raise ValueError(
            f"The sample names look like genes ({listing(adata.obs_names, 3)}), so the table is transposed. "
            "scsig needs samples × genes: pass `adata.T`."
        )
    raise ValueError(
        f"Only {len(shared)} genes are shared between the data ({len(columns):,} genes: {listing(ours.names[:4])}) and "
        f"the reference ({n_theirs:,} genes: {listing(theirs.names[:4])}). Both need the same species and kind of "
        f"identifier: map one side with `scsig.pp.harmonize_genes`.{_how_to_rename(adata, theirs, needed)}"
    )


def symbols_hint(adata: AnnData) -> str:
    """Return a sentence on where the symbols are, for a CELLxGENE file whose genes are still Ensembl ids."""
    if _CELLXGENE_SYMBOLS not in adata.var.columns or not _are_ensembl_ids(adata.var_names):
        return ""
    return f" To name genes by symbol, `scsig.pp.pseudobulk` takes `gene_symbols={_CELLXGENE_SYMBOLS!r}`."


def _how_to_rename(adata: AnnData, reference: GeneIndex, needed: float) -> str:
    for key, column in loaded(adata.var).items():
        if (reference.find(pd.Index(column)) >= 0).sum() >= needed:
            return f" The data's var[{key!r}] matches: use `scsig.pp.harmonize_genes(data, {key!r})`."
    if not _are_ensembl_ids(reference.names):
        return ""
    return f" For a reference from CELLxGENE, pass `gene_symbols={_CELLXGENE_SYMBOLS!r}` to `scsig.pp.pseudobulk`."


def _are_ensembl_ids(genes: pd.Index) -> bool:
    return bool(genes.astype(str).str.match(_ENSEMBL_ID).any())
