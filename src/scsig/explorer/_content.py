"""What the explorer shows: a private copy of a reference, with its markers and compartments.

Only this module reads how a fit is stored. The views call scsig's public functions on the copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import datasets, get, tl
from .._data import keys
from .._data.limits import require_memory
from .._data.source import Data, Source
from .._reference.hierarchy import labels_of
from .._reference.markers import ranked_types, rivals_of
from .._reference.reference import Reference, fitted_nodes, load_reference, read_fit_record

_MARKER_COLUMNS = ["cell_type", "rank", "gene", "second_fold_change", "lower_bound", "score", "runner_up", "mean"]


@dataclass(frozen=True)
class Content:
    """A reference and what is derived from it once, for all visitors. A node is a cell type, or a parent of types."""

    name: str
    adata: AnnData
    key: str
    reference: Reference
    sample_nodes: pd.Series  # each sample's label; empty for a compact reference
    nodes: list[str]  # those that get a row in the plots, relatives together
    compartments: dict[str, list[str]]  # name: its nodes
    markers: pd.DataFrame  # as from `get.markers`; empty for a reference of one type
    rivals: dict[str, list[str]]  # each node that markers were ranked for: those that it was compared with

    @classmethod
    def of(cls, data: Data, name: str, compartment_key: str | None, key: str, modality: str | None) -> Content:
        """Copy ``data``, so that neither its owner nor the page changes what the other sees."""
        read_fit_record(original := Source(data, modality), key)
        source = Source(_copy_of(original))
        reference = load_reference(source, key)
        labels = fitted_nodes(source, key) if reference.cell_type_key else labels_of(source, keys.CELL_TYPE)
        labelled_parents = [node for node in reference.lineages if (labels == node).any()]
        nodes = sorted([*reference.cell_types, *labelled_parents], key=reference.hierarchy.path)
        if compartment_key is None:
            members = {
                parent: [n for n in nodes if parent in reference.hierarchy.path(n)] for parent in reference.lineages
            }
        else:
            groups = labels.groupby(labels_of(source, compartment_key).to_numpy())
            members = {str(group): [n for n in nodes if n in set(own)] for group, own in groups}
        compartments = {group: own for group, own in members.items() if own}
        has_samples = source.adata.X is not None or reference.layer is not None
        sample_nodes = labels if has_samples else labels.iloc[:0]
        return cls(
            name, source.adata, key, reference, sample_nodes, nodes, compartments, *_ranking(source, reference, key)
        )

    @property
    def has_samples(self) -> bool:
        """Tell whether there is more than the fit."""
        return not self.sample_nodes.empty

    @property
    def has_uncertainty(self) -> bool:
        """Tell whether the means have error bars. Published moments do not say how well they were measured."""
        return self.reference.origin != "moments"

    @property
    def all_nodes(self) -> list[str]:
        """Return the cell types, then their parents."""
        return [*self.reference.cell_types, *self.reference.lineages]

    def counts(self) -> np.ndarray:
        """Return the samples × genes values that were fitted, NaN where unmeasured."""
        return Source(self.adata).dense(self.reference.layer)

    def samples_of(self, node: str) -> np.ndarray:
        """Mark the samples at or below ``node``."""
        return self.sample_nodes.isin([n for n in self.nodes if node in self.reference.hierarchy.path(n)]).to_numpy()

    def compartments_with(self, nodes: Sequence[str]) -> list[str]:
        """Return the compartments in which all of ``nodes`` are in view."""
        leaves = {leaf for node in nodes for leaf in self.reference.lineages.get(node, [node])}
        return [name for name, members in self.compartments.items() if leaves <= set(members)]


def demo() -> AnnData:
    """Fit a small simulated catalogue."""
    samples = datasets.catalogue(n_samples=120, n_genes=2_000, n_types=6)
    tl.fit_multilevel(samples, hierarchy=["lineage", keys.CELL_TYPE])
    return samples


def _copy_of(source: Source) -> AnnData:
    """Load the modality, with the columns and colours that it inherits from its MuData."""
    n_bytes = 8.0 * source.adata.n_obs * source.adata.n_vars * (2 + len(source.layer_names()))
    require_memory(n_bytes, "The explorer's copy of the reference", "Keep fewer genes or layers.")
    adata = source.adata.to_memory(copy=True)
    for column in source.data.obs.columns:
        if column not in adata.obs and not column.startswith(f"{source.modality}:"):
            adata.obs[column] = source.column(column)
    adata.uns = {name: value for name, value in source.data.uns.items() if name.endswith("_colors")} | adata.uns
    adata.var_names_make_unique()
    adata.strings_to_categoricals()  # Or the first download would, and change the colours.
    return adata


def _ranking(source: Source, reference: Reference, key: str) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Return markers and rivals: of the user's own ranking if it comes from this fit, and else of the default one."""
    if len(reference.cell_types) < 2:
        return pd.DataFrame(columns=_MARKER_COLUMNS), {}
    made_from = source.adata.uns.get(keys.RANK_MARKERS, {}).get("fit", {})
    if (made_from.get("key"), made_from.get("fit_id")) != (key, reference.fit_id):
        tl.rank_markers(source.adata, key=key)
    ranked = load_reference(source, key, list(ranked_types(source, keys.RANK_MARKERS)))
    rivals = rivals_of(ranked, siblings=source.adata.uns[keys.RANK_MARKERS]["params"]["siblings"])
    names = ranked.cell_types
    return get.markers(source.adata)[_MARKER_COLUMNS], {names[own]: list(names[rest]) for own, rest in rivals.items()}
