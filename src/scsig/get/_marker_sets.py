"""Ranked markers in the forms that decoupler and scanpy take."""

from collections.abc import Iterable

import pandas as pd

from .._annotation.lookup import network_weight
from .._data import keys
from .._data.genes import GeneIndex, gene_names
from .._data.messages import listing, warn
from .._data.source import Data, Source
from .._reference.markers import require_number_of_genes
from .._reference.reference import load_reference, require_same_fit
from ._markers import markers


def marker_net(
    adata: Data,
    *,
    n: int = 50,
    among: Iterable[str] | None = None,
    key: str = keys.RANK_MARKERS,
    modality: str | None = None,
) -> pd.DataFrame:
    """Return the best markers of each cell type as a network for decoupler's methods.

    Parameters
    ----------
    adata
        A fitted reference with ranked markers.
    n
        The most markers of each type.
    among
        Choose only from these genes, such as the ``var_names`` of the data to score. Genes are returned under these
        names, which may be Ensembl ids.
    key
        The ranking to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    The columns ``source`` (the cell type), ``target`` (the gene) and ``weight``. The weight is
    ``log2(1 + 2**score)``: close to the score of a sure marker, and small but positive for a doubtful one.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.rank_markers(samples)
    >>> list(scsig.get.marker_net(samples, n=5))
    ['source', 'target', 'weight']
    """
    best = _best_markers(adata, n, among, key, modality)
    return pd.DataFrame(
        {"source": best["cell_type"], "target": best["gene"], "weight": network_weight(best["score"].to_numpy())}
    )


def marker_dict(
    adata: Data,
    *,
    n: int = 5,
    among: Iterable[str] | None = None,
    key: str = keys.RANK_MARKERS,
    modality: str | None = None,
) -> dict[str, list[str]]:
    """Return the best markers of each cell type for :func:`scanpy.pl.dotplot` or :func:`scanpy.tl.marker_gene_overlap`.

    Parameters
    ----------
    adata
        A fitted reference with ranked markers.
    n
        The most markers of each type.
    among
        Choose only from these genes. Pass the ``var_names`` of the data to plot: scanpy refuses genes that it lacks.
        Genes are returned under these names, which may be Ensembl ids.
    key
        The ranking to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    Each cell type's genes, best first.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.rank_markers(samples)
    >>> len(scsig.get.marker_dict(samples, n=3)["NK"])
    3
    """
    best = _best_markers(adata, n, among, key, modality)
    return {str(cell_type): list(genes) for cell_type, genes in best.groupby("cell_type", sort=False)["gene"]}


def _best_markers(adata: Data, n: int, among: Iterable[str] | None, key: str, modality: str | None) -> pd.DataFrame:
    require_number_of_genes(n)
    ranked = usable = markers(adata, key=key, modality=modality).drop_duplicates(["cell_type", "gene"])
    if among is not None:
        spelling = _spelling(wanted := gene_names(among), Source(adata, modality), key)
        usable = ranked.assign(gene=ranked["gene"].map(spelling)).dropna(subset="gene")
        if usable.empty:
            raise ValueError(
                f"`among` ({listing(wanted, 3)}) holds none of the markers ({listing(ranked['gene'], 3)})."
            )
        if without := sorted(set(ranked["cell_type"]) - set(usable["cell_type"])):
            warn(f"`among` holds no marker of {listing(without, 30)}.")
    return usable.groupby("cell_type").head(int(n)).reset_index(drop=True)


def _spelling(wanted: pd.Index, source: Source, key: str) -> dict[str, str]:
    """Map the reference's genes to their names among ``wanted``. A name that is written alike comes first."""
    reference = load_reference(source, require_same_fit(source, key, "tl.rank_markers"))
    rows = GeneIndex(reference.genes, reference.gene_ids).find(wanted)
    matched = dict(zip(reference.genes[rows[rows >= 0]], wanted[rows >= 0], strict=True))
    return matched | {name: name for name in wanted}
