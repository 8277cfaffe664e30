"""Samples in the plane of their first two principal components."""

from __future__ import annotations

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._arrays import Floats
from .._data import keys, storage
from .._data.genes import GeneIndex, positions_of
from .._data.messages import unknown_name
from .._data.names import order_by_name
from .._data.source import Data, Source
from .._multilevel.principal_components import Components, most_variable, principal_components
from .._reference.reference import require_same_fit
from . import _canvas as canvas
from ._catalogue import SCALED_COUNTS, Catalogue
from ._colours import MISSING, Groups, Palette

_N_GENES = 1_000
_ADJUSTED_TITLES = {"predictive": "Adjusted: draws from the model", "subtract": "Adjusted: study effects subtracted"}


def pca(
    adata: Data,
    *,
    color: str | None = None,
    cell_types: Sequence[str] | None = None,
    genes: Sequence[str] | None = None,
    n_genes: int = _N_GENES,
    palette: Palette = None,
    key: str = keys.MULTILEVEL,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot a reference's samples by the principal components of their log counts.

    Each sample is placed by the genes that it measured. The title counts any that measured none of those used.

    Parameters
    ----------
    adata
        A reference fitted by :func:`scsig.tl.fit_multilevel`.
    color
        An ``obs`` column of labels, by default the cell type, or a gene. Samples that did not measure it are grey.
        A name that is both a column and a gene is refused.
    cell_types
        Decompose only the samples of these types or inner nodes.
    genes
        The genes to choose from, such as markers. By default all.
    n_genes
        How many of the most variable of them to use.
    palette, key, modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> ax = scsig.pl.pca(samples, color="gene_001", show=False)
    """
    source = Source(adata, modality)
    catalogue = Catalogue.read(source, key)
    if color:
        _require_column_or_gene(catalogue, color)
    color = color or catalogue.cell_type_key
    colouring = catalogue.groups(color, palette) if source.has_column(color) else catalogue.scaled_counts(color)[:, 0]
    components = _components_of(catalogue, catalogue.nodes(cell_types), genes, n_genes)
    own_figure, ax = ax is None, canvas.axes_of(ax)
    _draw_samples(ax, components, colouring, color)
    return canvas.finish(ax, own_figure=own_figure, show=show)


def adjustment(
    adata: Data,
    *,
    color: str | Sequence[str] | None = None,
    n_genes: int = _N_GENES,
    key: str = keys.ADJUSTED,
    modality: str | None = None,
    ax: Sequence[Axes] | np.ndarray | None = None,
    show: bool | None = None,
) -> np.ndarray | None:
    """Plot principal components before and after :func:`scsig.tl.adjust`, of the same genes.

    Draws from the model cluster by type whatever the data. To judge the fit, adjust with ``method="subtract"``.

    Parameters
    ----------
    adata
        An adjusted reference.
    color
        ``obs`` columns of labels, one for each row of panels. By default the cell type and the study.
    n_genes
        How many genes to use: those that vary most before adjustment.
    key
        The ``key_added`` of the adjustment.
    ax
        Two axes for each ``color``, before and after.
    modality, show
        As in :func:`violin`.

    Returns
    -------
    An array of axes, a row for each ``color``, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.adjust(samples, method="subtract")
    >>> scsig.pl.adjustment(samples, show=False).shape
    (2, 2)
    """
    source = Source(adata, modality)
    catalogue = Catalogue.read(source, require_same_fit(source, key, "tl.adjust"))
    columns = [color] if isinstance(color, str) else color or (catalogue.cell_type_key, catalogue.reference.study_key)
    colourings = {column: catalogue.groups(column) for column in columns if column is not None}
    if ax is not None and np.size(np.array(ax)) != 2 * len(colourings):
        raise ValueError(f"`ax` must hold {2 * len(colourings)} axes: before and after, for each `color`.")
    before = np.log1p(catalogue.scaled_counts())
    genes = most_variable(before, order_by_name(source.adata.var_names), n_genes)
    method = storage.read_record(source.adata, key, "tl.adjust")["method"]
    stages = {
        "As measured": principal_components(before[:, genes]),
        _ADJUSTED_TITLES[method]: principal_components(np.log1p(np.asarray(source.matrix(key))[:, genes])),
    }

    own_figure = ax is None
    if own_figure:
        spacing = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.27, "hspace": 0.3}
        ax = plt.subplots(len(colourings), 2, figsize=(7.6, 4.1 * len(colourings) - 0.9), gridspec_kw=spacing)[1]
    axes = np.reshape(np.array(ax), (-1, 2))
    for row, groups in zip(axes, colourings.values(), strict=True):
        for panel, (title, components) in zip(row, stages.items(), strict=True):
            _draw_groups(canvas.axes_of(panel), components, groups)
            _label(panel, components, title)
    for panel, (column, groups) in zip(axes[:, 1], colourings.items(), strict=True):
        canvas.add_legend(panel, canvas.dots(groups.among()), column)
    return canvas.finish(axes, own_figure=own_figure, show=show)


def _require_column_or_gene(catalogue: Catalogue, color: str) -> None:
    source, known = catalogue.source, GeneIndex(catalogue.reference.genes, catalogue.reference.gene_ids)
    is_column, is_gene = source.has_column(color), len(known.select(color)[0]) > 0
    if is_column and is_gene:
        raise ValueError(f"{color!r} is both an obs column and a gene. Rename the column, and then ask for either.")
    if not is_column and not is_gene:
        raise unknown_name("obs column or gene", color, [*source.adata.obs.columns, *source.adata.var_names])


def _components_of(
    catalogue: Catalogue, nodes: Sequence[str], genes: Sequence[str] | None, n_genes: int = _N_GENES
) -> Components:
    """Decompose the samples of ``nodes``. The others score NaN."""
    chosen = catalogue.samples_of(nodes)
    names, ids = catalogue.reference.genes, catalogue.reference.gene_ids
    columns = slice(None) if genes is None else positions_of(genes, names, ids)
    values = np.log1p(catalogue.scaled_counts()[:, columns])
    values[~chosen] = np.nan
    used = most_variable(values, order_by_name(names[columns]), n_genes)
    return principal_components(values[:, used], int(chosen.sum()))


def _draw_samples(ax: Axes, components: Components, colouring: Groups | Floats, title: str) -> None:
    """Draw the samples, coloured by their groups or by their scaled counts of one gene."""
    placed = components.placed
    if isinstance(colouring, Groups):
        _draw_groups(ax, components, colouring)
        canvas.add_legend(ax, canvas.dots(colouring.among(placed)))
    else:
        _draw_gene(ax, components.scores[placed], np.log1p(colouring[placed]))
    _label(ax, components, title)


def _draw_groups(ax: Axes, components: Components, groups: Groups) -> None:
    # Shuffled, or the last group would hide the others.
    order = np.random.default_rng(0).permutation(np.flatnonzero(components.placed))
    x, y = components.scores[order].T
    ax.scatter(x, y, canvas.dot_size(len(order)), groups.sample_colours()[order], linewidths=0)


def _draw_gene(ax: Axes, scores: Floats, values: Floats) -> None:
    size, unmeasured = canvas.dot_size(len(scores)), np.isnan(values)
    if unmeasured.any():
        grey = ax.scatter(scores[unmeasured, 0], scores[unmeasured, 1], size, MISSING, linewidths=0)
        canvas.add_legend(ax, {f"not measured ({unmeasured.sum():,})": grey}, top=canvas.BELOW_COLORBAR)
    if not unmeasured.all():
        order = np.argsort(values)[: np.count_nonzero(~unmeasured)]
        low, high = values[order[0]], max(values[order[-1]], values[order[0]] + 0.1)
        points = ax.scatter(scores[order, 0], scores[order, 1], size, values[order], vmin=low, vmax=high, linewidths=0)
        ticks, labels = canvas.count_ticks(low, high)
        canvas.add_colorbar(ax, points, SCALED_COUNTS).set_ticks(list(ticks), labels=labels)


def _label(ax: Axes, components: Components, title: str) -> None:
    first, second = components.variance_shares
    n_unplaced = components.n_samples - np.count_nonzero(components.placed)
    note = f"\nnot placed: {n_unplaced:,} of {components.n_samples:,} samples" if n_unplaced else ""
    ax.set(xlabel=f"PC1 ({first:.0%})", ylabel=f"PC2 ({second:.0%})", xticks=[], yticks=[])
    ax.set_title(canvas.plain(title) + note, fontsize="medium")
