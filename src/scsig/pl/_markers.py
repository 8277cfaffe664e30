"""The best markers of each cell type, across all types."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from .. import get
from .._core import keys, storage
from .._core.markers import marker_slots
from .._core.reference import MEAN, read_part, require_same_fit
from .._core.source import Data, Source
from . import _canvas as canvas
from ._catalogue import choose_types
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
    found = get.markers(adata, n=n, key=key, modality=modality)
    rows = choose_types(cell_types, storage.read_table(source.adata, "varm", marker_slots(key)[1]).columns)
    found = found.set_index("cell_type").loc[[row for row in rows if row in set(found["cell_type"])]]
    if found.empty:
        raise ValueError("These cell types have no markers.")
    means = read_part(source, require_same_fit(source, key, "tl.rank_markers"), MEAN)
    # A name may be repeated: the marker is the gene of that name that has the marker's mean.
    positions = [
        np.flatnonzero((means.index == gene) & (means[cell_type].to_numpy() == mean))[0]
        for cell_type, gene, mean in found[["gene", MEAN]].itertuples()
    ]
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
