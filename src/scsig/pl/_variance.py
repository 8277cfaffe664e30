"""How variability relates to abundance, and how it splits between and within studies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm

from .._arrays import Floats
from .._data import keys
from .._data.genes import positions_of
from .._data.source import Data, Source
from .._reference.reference import Reference, in_several_studies, load_reference, read_fit_record
from . import _canvas as canvas
from ._catalogue import SCALED_COUNTS, choose_types
from ._colours import colours_of

_DENSITY_COLOURS = ListedColormap(colormaps["Greys"](np.linspace(0.2, 0.85)))


def overdispersion(
    adata: Data,
    *,
    cell_types: Sequence[str] | None = None,
    genes: Sequence[str] | None = None,
    key: str = keys.MULTILEVEL,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each gene's overdispersion in each type against its mean, with the trend that the model shrinks it to.

    Parameters
    ----------
    adata
        A reference fitted by :func:`scsig.tl.fit_multilevel`.
    cell_types
        The types or inner nodes to pool, by default all types.
    genes
        Genes to mark, with a dot for each type.
    key, modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> ax = scsig.pl.overdispersion(samples, genes=["gene_001"], show=False)
    """
    source = Source(adata, modality)
    reference = _load(source, key, cell_types)
    prior = read_fit_record(source, key).get("hyperparameters")
    own_figure = ax is None
    ax, handles = _draw_cloud(ax, np.exp(reference.mean), reference.overdispersion, reference, genes)
    if prior is not None:
        ends = np.array([np.nanmin(reference.mean), np.nanmax(reference.mean)])
        trend = prior["overdispersion_intercept"] + prior["overdispersion_slope"] * ends
        handles["Fitted trend"] = ax.plot(np.exp(ends), np.exp(trend), "k--", linewidth=1.2, scaley=False)[0]
    canvas.add_legend(ax, handles, top=canvas.BELOW_COLORBAR)
    ax.set(xlabel=SCALED_COUNTS, ylabel="Overdispersion")
    return canvas.finish(ax, own_figure=own_figure, show=show)


def variability(
    adata: Data,
    *,
    cell_types: Sequence[str] | None = None,
    genes: Sequence[str] | None = None,
    key: str = keys.MULTILEVEL,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each gene's variability within studies against that between them. A good marker is low on both.

    A gene counts in a type only if two studies measured it there: otherwise its value would be the prior's.

    Parameters
    ----------
    adata
        A reference of several studies, fitted by :func:`scsig.tl.fit_multilevel`.
    cell_types, genes
        As in :func:`overdispersion`.
    key, modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown. Both show an SD of natural-log expression, without counting noise.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> ax = scsig.pl.variability(samples, cell_types=["T"], show=False)
    """
    source = Source(adata, modality)
    reference = _load(source, key, cell_types)
    replicated = in_several_studies(source, key)[reference.cell_types].to_numpy()
    if not replicated.any():
        raise ValueError("Variability between studies needs a cell type that two studies measured.")
    within = np.where(replicated, np.sqrt(reference.sample_variance), np.nan)
    own_figure = ax is None
    ax, handles = _draw_cloud(ax, reference.study_sd, within, reference, genes)
    handles["Equal"] = ax.plot(ax.get_xlim(), ax.get_xlim(), "k--", linewidth=1.2, scalex=False, scaley=False)[0]
    canvas.add_legend(ax, handles, top=canvas.BELOW_COLORBAR)
    ax.set(xlabel="SD of log expression between studies", ylabel="SD of log expression within studies")
    ax.set_title(
        f"Greater between studies for {np.mean((reference.study_sd > within)[replicated]):.0%}", fontsize="medium"
    )
    return canvas.finish(ax, own_figure=own_figure, show=show)


def _load(source: Source, key: str, cell_types: Sequence[str] | None) -> Reference:
    reference = load_reference(source, key)
    if cell_types is None:
        return reference
    return load_reference(source, key, choose_types(cell_types, [*reference.cell_types, *reference.lineages]))


def _draw_cloud(
    ax: Axes | None, x: Floats, y: Floats, reference: Reference, genes: Sequence[str] | None
) -> tuple[Axes, dict[str, Artist]]:
    """Draw the density of genes × types values on log axes, and dots for ``genes``."""
    marked = np.zeros(0, int) if genes is None else positions_of(genes, reference.genes, reference.gene_ids)
    if not (known := (x > 0) & (y > 0)).any():
        raise ValueError("No gene has an estimate of its variability in these cell types.")
    ax = canvas.axes_of(ax)
    cells = ax.hexbin(
        x[known], y[known], gridsize=60, xscale="log", yscale="log", mincnt=1, norm=LogNorm(), cmap=_DENSITY_COLOURS
    )
    cells.set_linewidth(0.2)
    cells.set_clim(1, max(cells.get_clim()[1], 10))
    canvas.add_colorbar(ax, cells, "Genes × types", format="{x:,.0f}").minorticks_off()
    for axis in (ax.xaxis, ax.yaxis):
        canvas.plain_log_ticks(axis)
    colours = colours_of(reference.genes[marked].unique(), None)
    for row in marked:
        ax.scatter(x[row], y[row], 26, colours[reference.genes[row]], edgecolors="white", linewidths=0.5, zorder=3)
    return ax, canvas.dots(colours)
