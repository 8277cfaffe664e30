"""Make, label and hand over axes the way scanpy does."""

import math
import sys
import textwrap
from collections.abc import Collection, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D, Bbox

from .._arrays import Floats

SQUARE = (3.8, 3.6)  # inches
MOST_NAMED_SAMPLES = 60
BELOW_COLORBAR = 0.42  # of the axes' height
_LONGEST_LINE = 40
_LEGEND_LINE_INCHES = 0.17
_MOST_LEGEND_ENTRIES = 80
_MARGIN_INCHES = 0.12


def plain(label: object) -> str:
    """Wrap a user's label, and keep matplotlib from reading it as mathematics."""
    return textwrap.fill(str(label), _LONGEST_LINE).replace("$", r"\$")


def axes_of(ax: Axes | None, size: tuple[float, float] = SQUARE) -> Axes:
    """Return the user's axes, or new ones of ``size`` inches, around which :func:`finish` makes room."""
    if ax is None:
        ax = plt.figure(figsize=size).add_axes((0, 0, 1, 1))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)
    return ax


def finish(axes: Any, *, own_figure: bool, show: bool | None) -> Any:
    """Show the figure and return ``None``, or return ``axes``."""
    if own_figure:
        make_room(np.ravel(axes)[0].figure)
    if show is None:
        # Importing scanpy takes seconds. If the user has not imported it, its settings are the defaults.
        show = own_figure and ("scanpy" not in sys.modules or sys.modules["scanpy"].settings.autoshow)
    if not show:
        return axes
    plt.show()
    return None


def make_room(figure: Figure) -> None:
    """Grow a figure around its labels and legends. Matplotlib's layouts would shrink the axes, down to nothing."""
    figure.set_layout_engine("none")
    extent = figure.get_tightbbox().padded(_MARGIN_INCHES)
    move = Affine2D().scale(*figure.get_size_inches()).translate(*-extent.p0).scale(1 / extent.width, 1 / extent.height)
    for ax in figure.axes:
        ax.set_position(Bbox(move.transform(ax.get_position(original=True).get_points())))
    figure.set_size_inches(*extent.size)


def rows_height(labels: Collection[object], inches_per_row: float) -> float:
    """Return the inches that axes need for a row per label."""
    most_lines = max(plain(label).count("\n") + 1 for label in labels)
    return max(len(labels) * max(inches_per_row, 0.15 * most_lines), 1.6)


def name_rows(ax: Axes, labels: Collection[object]) -> None:
    """Label rows 0, 1, ... from the top down."""
    ax.set_yticks(range(len(labels)), [plain(label) for label in labels], fontsize="small")
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def shade_rows(ax: Axes, n_rows: int) -> None:
    """Shade every second row, to lead the eye from a label to its data."""
    for row in range(1, n_rows, 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.5", alpha=0.08, linewidth=0, zorder=0)


def note_row(ax: Axes, row: int, text: str) -> None:
    """Say why a row is empty."""
    ax.text(0.01, row, text, transform=ax.get_yaxis_transform(), va="center", color="0.45", fontsize="small")


def dot_size(n_dots: int) -> float:
    """Return a marker area that leaves ``n_dots`` apart."""
    return float(np.clip(5_000 / max(n_dots, 1), 6, 28))


def dots(colours: Mapping[str, Any]) -> dict[str, Artist]:
    """Return a legend's handle for each group."""
    return {label: Line2D([], [], marker="o", linestyle="", color=colour) for label, colour in colours.items()}


def add_legend(ax: Axes, handles: Mapping[str, Artist], title: str | None = None, *, top: float = 1) -> None:
    """Put a legend to the right of the axes, in as many columns as their height calls for."""
    if len(handles) > _MOST_LEGEND_ENTRIES:
        n_listed = _MOST_LEGEND_ENTRIES - 1
        handles = dict(list(handles.items())[:n_listed]) | {
            f"and {len(handles) - n_listed:,} more": Line2D([], [], lw=0)
        }
    if not handles:
        return
    lines_per_column = max(ax.bbox.height / ax.figure.dpi / _LEGEND_LINE_INCHES, 18)
    legend = ax.legend(
        handles.values(),
        [""] * len(handles),
        title=title and plain(title),
        ncols=math.ceil(len(handles) / lines_per_column),
        loc="upper left",
        bbox_to_anchor=(1.01, top),
        alignment="left",
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        borderaxespad=0.3,
        columnspacing=0.8,
        handlelength=1.4,
        handletextpad=0.4,
        labelspacing=0.3,
    )
    # matplotlib hides an entry whose label starts with an underscore, so the labels are set afterwards.
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set_text(plain(label))


def add_colorbar(ax: Axes, mappable: ScalarMappable, label: str, **options: Any) -> Colorbar:
    """Put a colour bar at the top right of the axes, without taking room from them."""
    width, height = np.divide(ax.bbox.size, ax.figure.dpi)
    length = 1 if height < 3 else min(1.8 / height, 0.5)
    inset = ax.inset_axes((1 + 0.12 / width, 1 - length, 0.13 / width, length))
    bar = ax.figure.colorbar(mappable, cax=inset, **options)
    bar.set_label(label, fontsize="small")
    inset.tick_params(labelsize="small")
    return bar


def count_ticks(low: float, high: float) -> tuple[Floats, list[str]]:
    """Return round counts and their labels, for an axis that shows ``log1p(count)`` from ``low`` to ``high``."""
    least, most = np.expm1([low, high])
    decades = 10.0 ** np.arange(16)
    for counts in (
        np.r_[0, decades],
        np.r_[0, np.outer(decades, [1, 3]).ravel()],
        np.array(MaxNLocator(4).tick_values(least, most)),
    ):
        if len(ticks := counts[(counts >= max(least, 0)) & (counts <= most)]) >= 3:
            break
    return np.log1p(ticks), [f"{tick:,.8g}" for tick in ticks]


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with a few ordinary numbers, however narrow its range."""
    low, high = axis.get_view_interval()
    wide = LogLocator(subs=(1,) if high > 200 * low else (1, 2, 5), numticks=7)
    axis.set_major_locator(wide if high > 6 * low else MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:,.8g}")
