"""Answer a question about genes and cell types from a fitted reference."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._annotation.lookup import gene_votes, surest_cut
from .._arrays import Floats
from .._data import keys
from .._data.genes import gene_names, positions_of
from .._data.messages import listing, warn
from .._data.source import Data, Source
from .._multilevel.markers import above_background, lower_bound, second_fold_change
from .._reference.markers import (
    DEFAULT_BACKGROUND,
    DEFAULT_LEVEL,
    best_first,
    require_level,
    require_number_of_genes,
    rivals_of,
)
from .._reference.reference import Reference, load_reference


def types_marked_by(
    adata: Data,
    genes: str | Iterable[str],
    *,
    level: float = 0.9,
    key: str = keys.MULTILEVEL,
    modality: str | None = None,
) -> pd.DataFrame:
    """Return the cell types that a gene marks. It may mark several, as CD3D does all T cells.

    The types are sorted by the gene's abundance and cut where the drop is surest. Those above the cut are marked, if
    each is estimated at twice any below it, and is higher with probability ``level``.

    Parameters
    ----------
    adata
        A fitted reference.
    genes
        One gene or several.
    level
        How sure it must be that a marked type is higher, as a probability.
    key
        The fit to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A row per gene and marked type, with ``gene``, ``cell_type``, ``log2_fold_change`` over the ``runner_up`` (the
    highest type that is not marked) and its ``lower_bound``. A gene that marks no type has no row.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> gene = samples.var_names[samples.var["marker_of"] == "B"][0]
    >>> list(scsig.get.types_marked_by(samples, gene)["cell_type"])
    ['B']
    """
    require_level(level)
    reference = _of_genes(load_reference(Source(adata, modality), key), genes)
    types = range(len(reference.cell_types))
    pairs = np.array([[_compare(reference, own, rival, level) for rival in types] for own in types])
    rows = []
    for gene, mean, (ratio, bound, score) in zip(
        reference.genes, reference.mean, pairs.transpose(3, 2, 0, 1), strict=True
    ):
        if (cut := surest_cut(mean, ratio, bound, score)) is not None:
            marked, rest = cut
            names = reference.cell_types
            rows += [(gene, names[own], ratio[own, rest[0]], bound[own, rest].min(), names[rest[0]]) for own in marked]
    return pd.DataFrame(rows, columns=["gene", "cell_type", "log2_fold_change", "lower_bound", "runner_up"])


def contrast(
    adata: Data, first: str, second: str, *, n: int | None = 10, key: str = keys.MULTILEVEL, modality: str | None = None
) -> pd.DataFrame:
    """Return the genes that separate two cell types, whatever the other types express.

    Parameters
    ----------
    adata
        A fitted reference.
    first, second
        Cell types, or inner nodes of the hierarchy.
    n
        The most genes in each direction. ``None`` gives all.
    key
        The fit to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A row per gene, best first within each direction, with ``cell_type`` (the one that it is higher in), ``gene``,
    ``log2_fold_change``, its ``lower_bound`` (above 0 for a sure difference), and the ``score`` of
    :func:`scsig.tl.rank_markers`.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> list(scsig.get.contrast(samples, "T", "NK", n=2)["cell_type"])
    ['T', 'T', 'NK', 'NK']
    """
    if n is not None:
        require_number_of_genes(n)
    reference = load_reference(Source(adata, modality), key, [first, second])
    if not rivals_of(reference, siblings=False):
        raise ValueError(f"{first!r} and {second!r} cannot be contrasted: one is, or contains, the other.")
    tables = []
    for own, cell_type in enumerate(reference.cell_types):
        ratio, bound, score = _compare(reference, own, 1 - own, DEFAULT_LEVEL)
        columns = {"gene": reference.genes, "log2_fold_change": ratio, "lower_bound": bound, "score": score}
        order = best_first(pd.DataFrame(score, reference.genes))[:, 0]
        tables.append(pd.DataFrame({"cell_type": cell_type} | columns).iloc[order[ratio[order] > 0][: n and int(n)]])
    return pd.concat(tables, ignore_index=True)


def match_types(
    adata: Data, genes: Iterable[str], *, key: str = keys.MULTILEVEL, modality: str | None = None
) -> pd.DataFrame:
    """Rank the cell types by how much a list of genes, such as a cluster's markers, looks like them.

    Each gene shares one vote among the types in proportion to its abundance, so a gene that all types express favours
    none. Genes that the reference lacks are left out, with a warning.

    Parameters
    ----------
    adata
        A fitted reference.
    genes
        The list. Its order does not matter.
    key
        The fit to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A row per type, best first, with ``cell_type``, ``score`` (its share of the votes) and ``genes`` (those that are
    highest in it, strongest first). A best score near one over the number of types means that no type matches.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> genes = samples.var_names[samples.var["marker_of"] == "NK"]
    >>> scsig.get.match_types(samples, genes)["cell_type"][0]
    'NK'
    """
    reference = _of_genes(load_reference(Source(adata, modality), key), gene_names(genes).sort_values())
    if reference.genes.empty:
        raise ValueError("None of `genes` is measured in every cell type.")
    votes = pd.DataFrame(
        gene_votes(reference.mean, reference.sd, DEFAULT_BACKGROUND), reference.genes, reference.cell_types
    )
    winners = votes.idxmax(axis="columns").iloc[np.argsort(-votes.max(axis="columns").to_numpy(), kind="stable")]
    rows = [(name, votes[name].mean(), ", ".join(winners.index[winners == name])) for name in votes]
    table = pd.DataFrame(rows, columns=["cell_type", "score", "genes"])
    return table.sort_values(["score", "cell_type"], ascending=[False, True], ignore_index=True)


def _compare(reference: Reference, own: int, rival: int, level: float) -> tuple[Floats, Floats, Floats]:
    """Return each gene's log2 ratio between two types, its lower bound, and its score."""
    mean = reference.mean
    bound = lower_bound(mean, reference.contrast_sd, own, [rival], level, reference.burst_share[:, own])
    score = above_background(bound, mean[:, own], reference.sd[:, own], level, DEFAULT_BACKGROUND)
    return second_fold_change(mean, own, [rival])[0], bound, score


def _of_genes(reference: Reference, genes: str | Iterable[str]) -> Reference:
    """Cut a reference down to those of ``genes`` that it measured in every type."""
    if len(reference.cell_types) < 2:
        raise ValueError(f"A lookup compares cell types, and the reference has only {listing(reference.cell_types)}.")
    rows = positions_of(genes, reference.genes, reference.gene_ids, skip_unknown=True)
    complete = np.isfinite(reference.mean[rows]).all(axis=1)
    if not complete.all():
        partial = reference.genes[rows[~complete]]
        warn(f"These genes are not measured in every cell type, and are left out: {listing(partial)}.")
    return reference.of_genes(rows[complete])
