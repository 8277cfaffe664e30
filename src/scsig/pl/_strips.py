"""Samples as dots, in a row for each cell type and a lane for each group."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._data.source import Source
from . import _canvas as canvas
from ._colours import Palette, groups_of


def strips(table: pd.DataFrame, source: Source, groupby: str | None, palette: Palette, ax: Axes | None) -> Axes:
    """Draw a row for each column of a samples × labels ``table``, and in it a lane of dots for each group."""
    groups = groups_of(source, groupby, palette)
    colours, n_rows = groups.among(table.notna().any(axis=1).to_numpy()), table.shape[1]
    per_row = min(0.22 * len(colours) + 0.15, max(6 / n_rows, 0.12 * len(colours)), 2)
    ax = canvas.axes_of(ax, (4.5, canvas.rows_height(table.columns, per_row)))
    lane = 0.86 / max(len(colours), 1)
    size = canvas.dot_size(table.size * 5) ** 0.5 * (1 if len(table) < 200 else 0.6)
    random = np.random.default_rng(0)
    for position, (group, colour) in enumerate(colours.items()):
        own = table[(groups.named() == group).to_numpy()]
        centres = np.arange(n_rows) + lane * (position + 0.5) - 0.43
        heights = centres + lane * random.uniform(-0.33, 0.33, own.shape)
        ax.plot(own.to_numpy().ravel(), heights.ravel(), "o", color=colour, ms=size, mew=0, alpha=0.8)
        ax.vlines(own.median(), centres - lane / 2, centres + lane / 2, colors="black", zorder=3)
    canvas.shade_rows(ax, n_rows)
    canvas.name_rows(ax, table.columns)
    median = {"median": Line2D([], [], color="black", marker="|", markeredgewidth=1.5, markersize=9, linestyle="")}
    canvas.add_legend(ax, (canvas.dots(colours) if groupby else {}) | median, groupby)
    return ax
