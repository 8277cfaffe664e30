"""One gene's samples and posterior in each cell type."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from .. import get
from .._arrays import Floats
from .._data import keys
from .._data.source import Data, Source
from .._reference.reference import MEAN, OVERDISPERSION, QUANTILES, SD, Origin
from . import _canvas as canvas
from ._catalogue import SCALED_COUNTS, Catalogue
from ._colours import Palette

_HALF_WIDTH = 0.42  # of a row
_LEAST_BANDWIDTH = 0.05
_FEWEST_FOR_VIOLIN = 3
_MOST_LISTED_GROUPS = 20
_INTERVAL_COLOUR = "#c1121f"
_Z_80 = NormalDist().inv_cdf(0.9)


def violin(
    adata: Data,
    gene: str,
    *,
    cell_types: Sequence[str] | None = None,
    color: str | None = None,
    palette: Palette = None,
    legend: bool | None = None,
    key: str = keys.MULTILEVEL,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot a gene's samples in each cell type, with the model's 80% intervals.

    The thick bar is the credible interval of the type's mean. The thin bar is where a new study's mean is expected.

    Parameters
    ----------
    adata
        A reference fitted by :func:`scsig.tl.fit_multilevel`. Of a compact one, only the intervals are drawn.
    gene
        The gene's name.
    cell_types
        The rows, by default all types. An inner node of the hierarchy shows all samples below it.
    color
        The ``obs`` column that colours the samples, by default their study.
    palette
        A list of colours, or a mapping from labels to colours. By default ``uns[f"{color}_colors"]``, if it is there.
    legend
        Whether to list the colours. By default they are listed if there are at most 20.
    key
        The fit to read.
    modality
        The modality to use, for a MuData.
    ax
        The axes to draw on, by default those of a new figure.
    show
        Whether to show the figure. By default a new figure is shown, unless ``scanpy.settings.autoshow`` is off.

    Returns
    -------
    The axes, unless the figure is shown. Their x coordinate is ``log1p`` of the counts at size factor 1.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> ax = scsig.pl.violin(samples, "gene_001", show=False)
    """
    catalogue = Catalogue.read(Source(adata, modality), key)
    nodes = catalogue.nodes(cell_types)
    values = np.log1p(catalogue.scaled_counts(gene)[:, 0]) if catalogue.has_samples else np.nan * catalogue.size_factor
    posterior = get.posterior(adata, gene, key=key, modality=modality).set_index("cell_type").loc[nodes]
    color = color or catalogue.reference.study_key
    groups = catalogue.groups(color, palette)
    members = [np.flatnonzero(catalogue.samples_of([node]) & ~np.isnan(values)) for node in nodes]

    height = canvas.rows_height(nodes, 0.6 if len(nodes) <= 8 else 0.36)
    own_figure, ax = ax is None, canvas.axes_of(ax, (5.0, height))
    canvas.shade_rows(ax, len(nodes))
    outlines, heights = [], []
    for row, samples in enumerate(members):
        if not len(samples) and np.isnan(posterior[MEAN].iloc[row]):
            canvas.note_row(ax, row, "not measured")
        outline, offsets = _violin(values[samples])
        outlines.append(outline + np.array([0, row]))
        heights.append(row + offsets)
    drawn = np.concatenate(members)
    ax.add_collection(PolyCollection(outlines, facecolors="0.88", edgecolors="0.6", linewidths=0.5))
    size = canvas.dot_size(10 * max(map(len, members)))
    ax.scatter(values[drawn], np.concatenate(heights), size + 4, groups.sample_colours()[drawn], linewidths=0)
    handles = _draw_intervals(ax, posterior, catalogue.reference.origin)
    if color is not None and catalogue.has_samples:
        present = groups.among(drawn)
        if legend or (legend is None and len(present) <= _MOST_LISTED_GROUPS):
            handles |= canvas.dots(present)
        else:
            handles |= canvas.dots({f"Samples, by {color} ({len(present):,})": "0.5"})
    canvas.add_legend(ax, handles)
    canvas.name_rows(ax, nodes)
    ax.autoscale(axis="x")
    ax.set_xticks(*canvas.count_ticks(*ax.get_xlim()))
    ax.set(xlabel=SCALED_COUNTS, title=canvas.plain(gene))
    return canvas.finish(ax, own_figure=own_figure, show=show)


def _violin(values: Floats) -> tuple[Floats, Floats]:
    """Return the outline of the values' density around height 0, and a height within it for each value."""
    # Golden-ratio steps spread neighbouring values evenly, where random jitter would clump.
    spread = 2 * ((0.1 + 0.618034 * values.argsort(kind="stable").argsort()) % 1) - 1
    if len(values) < _FEWEST_FOR_VIOLIN:
        return np.empty((0, 2)), spread * _HALF_WIDTH / 2
    # Scott's rule. Library estimators refuse values that are all alike, as those of a silent gene are.
    bandwidth = max(values.std() * len(values) ** -0.2, _LEAST_BANDWIDTH)
    grid = np.linspace(values.min(), values.max(), 60)
    density = np.exp(-0.5 * ((grid[:, None] - values) / bandwidth) ** 2).sum(axis=1)
    width = _HALF_WIDTH * density / density.max()
    outline = np.column_stack([np.r_[grid, grid[::-1]], np.r_[width, -width[::-1]]])
    return outline, 0.85 * spread * np.interp(values, grid, width)


def _draw_intervals(ax: Axes, posterior: pd.DataFrame, origin: Origin) -> dict[str, Artist]:
    mean, sd = posterior[MEAN].to_numpy(), posterior[SD].to_numpy()
    if origin == "moments":  # Such a reference has the spread of samples, but not the error of the mean.
        sd = np.sqrt(np.log1p(posterior[OVERDISPERSION].to_numpy()))
        bars = {"80% of samples": (1.2, mean - _Z_80 * sd, mean + _Z_80 * sd)}
    else:
        bars = {"80% interval of the mean": (3.5, mean - _Z_80 * sd, mean + _Z_80 * sd)}
    if QUANTILES[0] in posterior:
        bars["80% of new studies"] = (1.2, posterior[QUANTILES[0]], posterior[QUANTILES[-1]])
    rows = np.flatnonzero(~np.isnan(mean))
    handles: dict[str, Artist] = {}
    for label, (width, *ends) in bars.items():
        low, high = np.logaddexp(0, np.array(ends)[:, rows])
        handles[label] = ax.hlines(rows, low, high, colors=_INTERVAL_COLOUR, linewidths=width, label=label)
    ax.plot(np.logaddexp(0, mean[rows]), rows, "o", color=_INTERVAL_COLOUR, markerfacecolor="white", markersize=5)
    return handles if len(rows) else {}
