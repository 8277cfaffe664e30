"""The best markers of each cell type, across all types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from .. import get
from .._data import keys
from .._data.messages import listing, warn
from .._data.source import Data, Source
from .._reference.markers import ranked_types
from .._reference.reference import MEAN, read_part, require_same_fit
from . import _canvas as canvas
from ._catalogue import Catalogue, choose_types
from ._colours import MISSING

_LOWEST_LOG2_RATIO = -6


def marker_heatmap(
    adata: Data,
    *,
    n: int = 3,
    cell_types: Sequence[str] | None = None,
    cmap: str = "Blues",
    key: str = keys.RANK_MARKERS,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the posterior mean of each type's best markers in every type, relative to the type that they mark.

    Parameters
    ----------
    adata
        A reference after :func:`scsig.tl.rank_markers`.
    n
        The most markers of each type.
    cell_types
        The rows, by default all ranked types.
    cmap
        The name of a matplotlib colour map.
    key
        The ranking to read.
    modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.rank_markers(samples)
    >>> ax = scsig.pl.marker_heatmap(samples, n=4, show=False)
    """
    source = Source(adata, modality)
    found, rows, means, positions = _best_markers(source, n, cell_types, key)
    log2_ratio = (means[rows].to_numpy()[positions].T - found[MEAN].to_numpy()) / np.log(2)
    colours = colormaps[cmap].with_extremes(bad=MISSING)

    size = max(len(found) * (0.25 if len(found) < 30 else 0.15), 2), canvas.rows_height(rows, 0.25)
    own_figure, ax = ax is None, canvas.axes_of(ax, size)
    edges = np.arange(len(found) + 1) - 0.5, np.arange(len(rows) + 1) - 0.5
    cells = ax.pcolormesh(*edges, log2_ratio, cmap=colours, vmin=_LOWEST_LOG2_RATIO, vmax=0)
    ax.vlines(np.flatnonzero(found["rank"] == 1)[1:] - 0.5, -0.5, len(rows) - 0.5, colors="white", linewidths=2)
    canvas.name_rows(ax, rows)
    ax.set_xticks(range(len(found)), [canvas.plain(gene) for gene in found["gene"]], rotation=90, fontsize="small")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    canvas.add_colorbar(ax, cells, "log2 ratio to the marked type", extend="min")
    if np.isnan(log2_ratio).any():
        canvas.add_legend(ax, {"not measured": Patch(color=MISSING)}, top=-0.05)
    return canvas.finish(ax, own_figure=own_figure, show=show)


def marker_dotplot(
    adata: Data,
    *,
    n: int = 3,
    cell_types: Sequence[str] | None = None,
    key: str = keys.RANK_MARKERS,
    modality: str | None = None,
    **options: Any,
) -> Any:
    """Draw scanpy's dot plot of each type's best markers, from the samples that measured each gene.

    Use it on a reference in place of :func:`scanpy.pl.rank_genes_groups_dotplot`, which takes an unmeasured gene for
    a silent one and ignores sequencing depth. A dot's size is the share of samples with any count, and its colour is
    the mean of log(1 + count) at size factor 1. A gene that one of the rows never measured is left out, with a warning.

    Parameters
    ----------
    adata, n, cell_types, key, modality
        As in :func:`marker_heatmap`.
    **options
        Passed to :func:`scanpy.pl.dotplot`, such as ``swap_axes``, ``ax``, ``show`` and ``return_fig``.

    Returns
    -------
    What :func:`scanpy.pl.dotplot` returns.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.rank_markers(samples)
    >>> axes = scsig.pl.marker_dotplot(samples, n=4, show=False)
    """
    import scanpy as sc

    source = Source(adata, modality)
    found, rows, _, positions = _best_markers(source, n, cell_types, key)
    catalogue = Catalogue.read(source, require_same_fit(source, key, "tl.rank_markers"))
    logs = pd.DataFrame(np.log1p(catalogue.scaled_counts()[:, positions]), columns=found["gene"].map(canvas.plain))
    samples = {canvas.plain(row): logs[catalogue.samples_of([row])] for row in rows}
    colour = pd.DataFrame({row: own.mean() for row, own in samples.items()}).T
    size = pd.DataFrame({row: (own > 0).sum() / own.count() for row, own in samples.items()}).T
    drawn = colour.notna().all().to_numpy()
    if not drawn.any():
        raise ValueError("No marker was measured in all these cell types. Choose fewer with `cell_types`.")
    if not drawn.all():
        warn(f"{listing(found['gene'][~drawn])} were not measured in all these cell types, and are left out.")
    genes = logs.columns[drawn].groupby(found.index[drawn].map(canvas.plain))
    colour, size = (
        table.loc[:, drawn & ~logs.columns.duplicated()].rename_axis(columns=None) for table in (colour, size)
    )
    types = AnnData(
        colour, obs=pd.DataFrame({keys.CELL_TYPE: pd.Categorical(colour.index, colour.index)}, colour.index)
    )
    titles = {"size_title": "Samples with\nany count (%)", "colorbar_title": "Mean log(1 + count)"}
    markers = {row: list(genes[row]) for row in colour.index if row in genes}
    return sc.pl.dotplot(types, markers, keys.CELL_TYPE, dot_size_df=size, **titles | options)


def _best_markers(
    source: Source, n: int, cell_types: Sequence[str] | None, key: str
) -> tuple[pd.DataFrame, list[str], pd.DataFrame, list[int]]:
    """Return the markers by cell type, the types to draw, the fit's log means, and each marker's place among them."""
    found = get.markers(source.data, n=n, key=key, modality=source.modality)
    rows = choose_types(cell_types, ranked_types(source, key))
    found = found.set_index("cell_type").loc[[row for row in rows if row in set(found["cell_type"])]]
    if found.empty:
        raise ValueError("These cell types have no markers.")
    means = read_part(source, require_same_fit(source, key, "tl.rank_markers"), MEAN)
    # A name may be repeated: the marker is the gene of that name that has the marker's mean.
    positions = [
        np.flatnonzero((means.index == gene) & (means[cell_type].to_numpy() == mean))[0]
        for cell_type, gene, mean in found[["gene", MEAN]].itertuples()
    ]
    return found, rows, means, positions
