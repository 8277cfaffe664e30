"""Read the samples behind a fitted reference, for plotting."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._arrays import Bools, Floats
from .._data import keys
from .._data.genes import positions_of
from .._data.messages import unknown_name
from .._data.source import Source
from .._reference.hierarchy import labels_of
from .._reference.reference import Reference, fitted_nodes, fitted_size_factors, load_reference
from ._colours import Groups, Palette, groups_of

SCALED_COUNTS = "Counts at size factor 1"


@dataclass(frozen=True)
class Catalogue:
    """A fit and its samples.

    A reference made from moments has one sample a type, which holds its typical amounts. A compact one has no values.
    """

    source: Source
    reference: Reference
    cell_type_key: str
    node: pd.Series  # per sample; NaN if it has no label
    size_factor: Floats  # per sample; NaN if it has no counts

    @classmethod
    def read(cls, source: Source, key: str) -> Catalogue:
        """Read the fit stored under ``key``."""
        reference = load_reference(source, key)
        if reference.cell_type_key is None:
            return cls(
                source, reference, keys.CELL_TYPE, labels_of(source, keys.CELL_TYPE), np.ones(source.adata.n_obs)
            )
        node = fitted_nodes(source, key)
        size_factor = fitted_size_factors(source, key)
        return cls(source, reference, reference.cell_type_key, node, np.where(size_factor > 0, size_factor, np.nan))

    @property
    def has_samples(self) -> bool:
        """Tell whether there are values to draw beside the fit."""
        return self.reference.layer is not None or self.source.adata.X is not None

    def scaled_counts(self, gene: str | None = None) -> Floats:
        """Return samples × genes counts at size factor 1, of one gene or all. NaN is unmeasured."""
        if not self.has_samples:
            raise ValueError("This plot draws samples, and a compact reference has none. Use the full reference.")
        source = self.source if gene is None else only_gene(self.source, gene, self.reference.gene_ids)
        return np.divide(source.dense(self.reference.layer), self.size_factor[:, None].astype(np.float32))

    def groups(self, key: str | None, palette: Palette = None) -> Groups:
        """Colour the samples by an ``obs`` column."""
        labels = self.node if key == self.cell_type_key else None
        return groups_of(self.source, key, palette, labels, muted=key is not None and key == self.reference.study_key)

    def nodes(self, chosen: str | Sequence[str] | None = None) -> list[str]:
        """Return ``chosen``, checked, or else the fitted nodes that label samples, relatives together."""
        fitted = [*self.reference.cell_types, *self.reference.lineages]
        if chosen is not None:
            return choose_types(chosen, fitted)
        labelled = [node for node in self.groups(self.cell_type_key).among() if node in fitted]
        path = self.reference.hierarchy.path
        return sorted(
            labelled, key=lambda node: path(node) if node in self.reference.lineages else [*path(node)[:-1], ""]
        )

    def samples_of(self, nodes: Sequence[str]) -> Bools:
        """Mark the samples at or below any of ``nodes``."""
        path = self.reference.hierarchy.path
        below = [label for label in self.node.dropna().unique() if not set(nodes).isdisjoint(path(label))]
        return self.node.isin(below).to_numpy()


def choose_types(chosen: str | Sequence[str] | None, known: Sequence[str] | pd.Index) -> list[str]:
    """Return the cell types asked for, in that order, or else all."""
    if chosen is None:
        return list(known)
    wanted = list(dict.fromkeys(map(str, np.atleast_1d(np.array(chosen, dtype=object)))))
    if not wanted:
        raise ValueError("`cell_types` is empty.")
    if unknown := [label for label in wanted if label not in known]:
        raise unknown_name("cell type", unknown[0], known)
    return wanted


def only_gene(source: Source, gene: str, ids: pd.Index | None = None) -> Source:
    """Narrow ``source`` to a view of one gene, so that the others are never loaded."""
    if not isinstance(gene, str):
        raise TypeError(f"`gene` is the name of one gene, not a {type(gene).__name__}.")
    positions = positions_of(gene, source.adata.var_names, ids)
    if len(positions) > 1:
        raise ValueError(f"{len(positions)} genes are named {gene!r}. Run `var_names_make_unique()` first.")
    narrowed = copy.copy(source)
    narrowed.adata = source.subset(genes=slice(positions[0], positions[0] + 1))
    return narrowed
