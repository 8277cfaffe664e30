"""What the explorer shows: a private copy of a reference, with its markers and compartments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import datasets, get, tl

if TYPE_CHECKING:
    from mudata import MuData

_MARKER_COLUMNS = ["cell_type", "rank", "gene", "second_fold_change", "lower_bound", "score", "runner_up", "mean"]


@dataclass(frozen=True)
class Content:
    """A reference and what is derived from it once, for all visitors. A node is a cell type, or a parent of types."""

    name: str
    adata: AnnData
    key: str
    reference: get.ReferenceDescription
    nodes: list[str]  # those that get a row in the plots, relatives together
    compartments: dict[str, list[str]]  # name: its nodes
    markers: pd.DataFrame  # as from `get.markers`; empty for a reference of one type

    @classmethod
    def of(
        cls, data: AnnData | MuData, name: str, compartment_key: str | None, key: str, modality: str | None
    ) -> Content:
        """Copy ``data``, so that neither its owner nor the page changes what the other sees."""
        original = get.describe_reference(data, key=key, modality=modality)
        adata, has_rivals = original.to_adata(), len(original.cell_types) > 1
        adata.var_names_make_unique()
        adata.strings_to_categoricals()  # Or the first download would, and change the colours.
        if has_rivals and original.rivals is None:
            tl.rank_markers(adata, key=key)
        markers = get.markers(adata)[_MARKER_COLUMNS] if has_rivals else pd.DataFrame(columns=_MARKER_COLUMNS)

        reference = get.describe_reference(adata, key=key)
        labels, paths = reference.row_types, reference.paths
        labelled_parents = [node for node in reference.lineages if (labels == node).any()]
        nodes = sorted([*reference.cell_types, *labelled_parents], key=paths.__getitem__)
        if compartment_key is None:
            members = {parent: [node for node in nodes if parent in paths[node]] for parent in reference.lineages}
        else:
            groups = labels.groupby(reference.labels(compartment_key).to_numpy())
            members = {str(group): [node for node in nodes if node in set(own)] for group, own in groups}
        return cls(name, adata, key, reference, nodes, {group: own for group, own in members.items() if own}, markers)

    @property
    def has_samples(self) -> bool:
        """Tell whether there is more than the fit."""
        return self.reference.has_samples

    @property
    def rivals(self) -> dict[str, list[str]]:
        """Return each node that markers were ranked for, with those that it was compared with."""
        return self.reference.rivals or {}

    @property
    def has_uncertainty(self) -> bool:
        """Tell whether the means have error bars. Published moments do not say how well they were measured."""
        return self.reference.origin != "moments"

    @property
    def all_nodes(self) -> list[str]:
        """Return the cell types, then their parents."""
        return [*self.reference.cell_types, *self.reference.lineages]

    def samples_of(self, node: str) -> np.ndarray:
        """Mark the samples at or below ``node``."""
        below = [other for other in self.nodes if node in self.reference.paths[other]]
        return self.reference.row_types.isin(below).to_numpy()

    def compartments_with(self, nodes: Sequence[str]) -> list[str]:
        """Return the compartments in which all of ``nodes`` are in view."""
        leaves = {leaf for node in nodes for leaf in self.reference.lineages.get(node, [node])}
        return [name for name, members in self.compartments.items() if leaves <= set(members)]


def demo() -> AnnData:
    """Fit a small simulated catalogue."""
    samples = datasets.catalogue(n_samples=120, n_genes=2_000, n_types=6)
    tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"])
    return samples
