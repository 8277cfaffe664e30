"""What a fitted reference holds, for code that is built on scsig."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data import keys
from .._data.limits import require_memory
from .._data.source import Data, Source
from .._reference.hierarchy import labels_of
from .._reference.markers import ranked_types, rivals_of
from .._reference.reference import Origin, fitted_nodes, load_reference


@dataclass(frozen=True)
class ReferenceDescription:
    """A reference's cell types, genes and samples, as :func:`describe_reference` returns them.

    Attributes
    ----------
    cell_types
        The finest types of the fit.
    lineages
        Each parent in the hierarchy, with the cell types below it.
    paths
        Each cell type and parent, with the names from the top of the hierarchy down to it.
    genes, gene_ids
        The genes, and their second names, such as Ensembl ids, if there are any.
    genes_of_all_types
        The genes that were measured in every cell type.
    origin
        What was fitted: ``"counts"``, mean ``"profiles"``, or published ``"moments"``.
    n_studies, study_key
        The number of studies, and the ``obs`` column that names them, if there is one.
    row_types
        The cell type, or the parent, of each row.
    has_samples
        Whether the rows are samples with values. Those of a compact reference are only its cell types.
    rivals
        Each type that :func:`scsig.tl.rank_markers` ranked markers for, with the types that it was compared with.
        ``None`` if ``uns["rank_markers"]`` is missing, or comes from another fit.
    """

    cell_types: list[str]
    lineages: dict[str, list[str]]
    paths: dict[str, list[str]]
    genes: pd.Index = field(repr=False)
    gene_ids: pd.Index | None = field(repr=False)
    genes_of_all_types: pd.Index = field(repr=False)
    origin: Origin
    n_studies: int
    study_key: str | None
    row_types: pd.Series = field(repr=False)
    has_samples: bool
    rivals: dict[str, list[str]] | None = field(repr=False)
    _source: Source = field(repr=False)
    _layer: str | None = field(repr=False)

    def counts(self) -> np.ndarray:
        """Return a copy of the samples × genes values that were fitted, with NaN where a gene was not measured."""
        return self._source.dense(self._layer).copy()

    def labels(self, column: str) -> pd.Series:
        """Return an ``obs`` column of the reference, or of its MuData, as text. An empty label is NaN."""
        return labels_of(self._source, column)

    def to_adata(self) -> AnnData:
        """Return a copy of the reference in memory, with the columns and colours that it inherits from a MuData."""
        source = self._source
        n_bytes = 8.0 * source.adata.n_obs * source.adata.n_vars * (2 + len(source.layer_names()))
        require_memory(n_bytes, "A copy of the reference", "Keep fewer genes or layers.")
        adata = source.adata.to_memory(copy=True)
        for column in source.data.obs.columns:
            if column not in adata.obs and not column.startswith(f"{source.modality}:"):
                adata.obs[column] = source.column(column)
        adata.uns = {name: value for name, value in source.data.uns.items() if name.endswith("_colors")} | adata.uns
        return adata


def describe_reference(adata: Data, *, key: str = keys.MULTILEVEL, modality: str | None = None) -> ReferenceDescription:
    """Tell which cell types, genes and samples a reference has, however it is stored.

    Parameters
    ----------
    adata
        Any reference: fitted, compact, or made from profiles or moments.
    key
        The fit to read.
    modality
        The modality to use, for a MuData.

    Examples
    --------
    >>> import scsig
    >>> blood = scsig.get.describe_reference(scsig.datasets.reference("blood"))
    >>> blood.lineages["T"]
    ['CD4 T', 'CD8 T']
    """
    source = Source(adata, modality)
    fit = load_reference(source, key)
    return ReferenceDescription(
        cell_types=list(fit.cell_types),
        lineages=fit.lineages,
        paths={node: fit.hierarchy.path(node) for node in [*fit.cell_types, *fit.lineages]},
        genes=fit.genes,
        gene_ids=fit.gene_ids,
        genes_of_all_types=fit.genes[np.isfinite(fit.mean).all(axis=1)],
        origin=fit.origin,
        n_studies=fit.n_studies,
        study_key=fit.study_key,
        row_types=fitted_nodes(source, key) if fit.cell_type_key else labels_of(source, keys.CELL_TYPE),
        has_samples=source.adata.X is not None or fit.layer is not None,
        rivals=_rivals(source, key, fit.fit_id),
        _source=source,
        _layer=fit.layer,
    )


def _rivals(source: Source, key: str, fit_id: str) -> dict[str, list[str]] | None:
    ranking = source.adata.uns.get(keys.RANK_MARKERS, {})
    if dict(ranking.get("fit", {})) != {"key": key, "fit_id": fit_id}:
        return None
    ranked = load_reference(source, key, list(ranked_types(source, keys.RANK_MARKERS)))
    rivals, names = rivals_of(ranked, siblings=ranking["params"]["siblings"]), ranked.cell_types
    return {names[own]: list(names[rest]) for own, rest in rivals.items()}
