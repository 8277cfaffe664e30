"""Find genes by what a user types or pastes."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from ._protein_names import GENES_OF_PROTEIN, simplified

_MOST_OFFERS = 8
_QUOTES_AND_BRACKETS = r"""'"`‘’“”„«»()\[\]{}"""
_COMMAS = ",;，；、"
# What comes along when a name is copied from a sentence, a web page or code.
_NO_NAME = rf"\s\u200b\ufeff.:{_COMMAS}{_QUOTES_AND_BRACKETS}"
_NAME = re.compile(rf"[^{_NO_NAME}](?:.*[^{_NO_NAME}])?", re.DOTALL)
# Surest first: a space or a bracket may be part of a name, as in Granzyme B and Su(H).
_SEPARATORS = [rf"[{_COMMAS}\t\r\n]", r"\s", rf"[{_QUOTES_AND_BRACKETS}/|]"]
# The version of an Ensembl id, or the Entrez id after one of TCGA's symbols. The rest of scsig ignores them too.
_SUFFIXED = re.compile(r"(ens[a-z]*\d{6,})\.\d+|([\w.-]+)\|\d+")


class GeneSearch:
    """The genes of a reference, ready to be searched."""

    def __init__(self, genes: Collection[str], ids: Iterable[object] | None = None) -> None:
        self._genes = set(genes)
        shortest_first = sorted(self._genes, key=lambda gene: (len(gene), gene))
        names = list(map(_plain, shortest_first))
        self._by_name = _grouped(names, shortest_first)
        self._by_simple_name = _grouped(map(simplified, names), shortest_first)
        self._by_id = {} if ids is None else _grouped(("" if pd.isna(own) else _plain(str(own)) for own in ids), genes)

    def exact(self, text: str) -> str | None:
        """Return the gene of that name or id, in any case if only one fits. Anything looser is only offered."""
        for name in (text, _trimmed(text)):
            if name in self._genes:
                return name
        fitting = self._fitting(text)
        return fitting[0] if len(fitting) == 1 else None

    def of_protein(self, text: str) -> list[str]:
        """Return the genes that a protein's common name stands for."""
        return self._genes_of(map(simplified, GENES_OF_PROTEIN.get(simplified(text), [])))

    def meant_by(self, text: str) -> list[str]:
        """Return the genes that ``text`` may stand for, in another spelling or as the name of a protein."""
        return list(dict.fromkeys([*self._fitting(text), *self._genes_of([simplified(text)]), *self.of_protein(text)]))

    def completions(self, text: str) -> list[str]:
        """Return genes that ``text`` may be the start of, shortest first, after those that it names."""
        if not (start := simplified(text)):
            return []
        longer = self._genes_of(name for name in self._by_simple_name if name.startswith(start))
        return list(dict.fromkeys([*self.meant_by(text), *longer]))[:_MOST_OFFERS]

    def near(self, text: str) -> list[str]:
        """Return the completions, then genes that are spelt alike."""
        alike = self._genes_of(difflib.get_close_matches(simplified(text), self._by_simple_name, _MOST_OFFERS, 0.7))
        return list(dict.fromkeys([*self.completions(text), *alike]))[:_MOST_OFFERS]

    def read_list(self, text: str) -> dict[str, str | None]:
        """Map each name in a pasted list to its gene, if it has one."""
        return {name: self.exact(name) for name in self._names_in(text, _SEPARATORS) if name}

    def _names_in(self, text: str, separators: Sequence[str]) -> Iterable[str]:
        for part in re.split(separators[0], text):
            if part in self._genes:
                yield part
            elif len(separators) == 1 or self.exact(part) or self.of_protein(part):
                yield _trimmed(part)
            else:
                yield from self._names_in(part, separators[1:])

    def _fitting(self, text: str) -> list[str]:
        return self._by_name.get(name := _plain(text)) or self._by_id.get(name, [])

    def _genes_of(self, simple_names: Iterable[str]) -> list[str]:
        return [gene for name in simple_names for gene in self._by_simple_name.get(name, [])]


def _trimmed(text: str) -> str:
    return found[0] if (found := _NAME.search(text)) else ""


def _plain(text: str) -> str:
    """Drop what cannot make a name that of another gene."""
    name = _trimmed(text).casefold()
    return (found[1] or found[2]) if (found := _SUFFIXED.fullmatch(name)) else name


def _grouped(names: Iterable[str], genes: Iterable[str]) -> dict[str, list[str]]:
    genes_of: dict[str, list[str]] = {}
    for name, gene in zip(names, genes, strict=True):
        if name:
            genes_of.setdefault(name, []).append(gene)
    return genes_of
