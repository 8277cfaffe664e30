"""What the explorer shows: a private copy of a reference, with its markers and compartments."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd
from anndata import AnnData

from .. import datasets, get, tl
from .._core import keys, storage
from .._core.hierarchy import labels_of
from .._core.limits import require_memory
from .._core.markers import marker_slots
from .._core.reference import read_fit_record
from .._core.source import Data, Source
from ..pl._catalogue import Catalogue

_MARKER_COLUMNS = ["cell_type", "rank", "gene", "second_fold_change", "lower_bound", "score", "runner_up", "mean"]


@dataclass(frozen=True)
class Content:
    """A reference and what is derived from it once, for all visitors."""

    catalogue: Catalogue
    key: str
    nodes: list[str]
    compartments: dict[str, list[str]]  # name: its nodes
    markers: pd.DataFrame  # as from `get.markers`; empty for a reference of one type

    @property
    def adata(self) -> AnnData:
        """Return the copy of the reference."""
        return self.catalogue.source.adata

    @property
    def ranked(self) -> list[str]:
        """Return the cell types to list markers for, including any that has none."""
        if len(self.catalogue.reference.cell_types) < 2:
            return []
        return list(storage.read_table(self.adata, "varm", marker_slots(keys.RANK_MARKERS)[1]).columns)

    @classmethod
    def of(cls, reference: Data, compartment_key: str | None, key: str, modality: str | None) -> Content:
        """Copy ``reference``, so that neither its owner nor the page changes what the other sees."""
        source = Source(reference, modality)
        read_fit_record(source, key)
        n_bytes = 8.0 * source.adata.n_obs * source.adata.n_vars * (2 + len(source.layer_names()))
        require_memory(n_bytes, "The explorer's copy of the reference", "Keep fewer genes or layers.")
        adata = source.adata.to_memory(copy=True)
        for column in source.data.obs.columns:
            if column not in adata.obs and not column.startswith(f"{source.modality}:"):
                adata.obs[column] = source.column(column)
        adata.uns = {name: value for name, value in source.data.uns.items() if name.endswith("_colors")} | adata.uns
        adata.var_names_make_unique()
        adata.strings_to_categoricals()  # Or the first download would, and change the colours.
        catalogue = Catalogue.read(Source(adata), key)
        nodes = catalogue.nodes()
        return cls(catalogue, key, nodes, _compartments(catalogue, nodes, compartment_key), _markers(catalogue, key))


def demo() -> AnnData:
    """Fit a small simulated catalogue."""
    samples = datasets.catalogue(n_samples=120, n_genes=2_000, n_types=6)
    tl.fit_multilevel(samples, hierarchy=["lineage", keys.CELL_TYPE])
    return samples


def _compartments(catalogue: Catalogue, nodes: list[str], key: str | None) -> dict[str, list[str]]:
    if key is None:
        path = catalogue.reference.hierarchy.path
        return {name: [node for node in nodes if name in path(node)] for name in catalogue.reference.lineages}
    by_compartment = catalogue.node.groupby(labels_of(catalogue.source, key).to_numpy())
    found = {str(name): [node for node in nodes if node in set(labels)] for name, labels in by_compartment}
    return {name: members for name, members in found.items() if members}


def _markers(catalogue: Catalogue, key: str) -> pd.DataFrame:
    """Return the user's own ranking if it comes from this fit, and else the default one."""
    adata = catalogue.source.adata
    if len(catalogue.reference.cell_types) < 2:
        return pd.DataFrame(columns=_MARKER_COLUMNS)
    made_from = adata.uns.get(keys.RANK_MARKERS, {}).get("fit", {})
    if (made_from.get("key"), made_from.get("fit_id")) != (key, catalogue.reference.fit_id):
        tl.rank_markers(adata, key=key)
    return get.markers(adata)[_MARKER_COLUMNS]
