"""Estimated composition of bulk samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from .. import get
from .._data import deconvolved, keys
from .._data.source import Data, Source
from . import _canvas as canvas
from ._catalogue import choose_types
from ._colours import NO_LABEL, Palette, colours_of, groups_of

KIND_LABELS = {deconvolved.CELLS: "Fraction of cells", deconvolved.RNA: "Share of RNA"}
_NOT_ESTIMATED = "not estimated"
_UNEXPLAINED_COLOUR = "#d1d1d1"
_LEAST_VISIBLE_SHARE = 0.005


def fractions(
    bulk: Data,
    *,
    groupby: str | None = None,
    kind: Literal["cells", "rna"] | None = None,
    unexplained: bool = True,
    palette: Palette = None,
    key: str = keys.BLADE,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each sample's composition as a stacked bar.

    Up to 60 samples are named and keep their order. More are sorted by the most abundant type.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade` or :func:`scsig.tl.deconvolve_linear`.
    groupby
        An ``obs`` column whose groups stand side by side.
    kind
        Fractions of cells, or shares of RNA. By default cells, where the result has them.
    unexplained
        Draw content that the reference lacks on top, in grey. Otherwise the types fill each bar.
    palette
        A list of colours, or a mapping from cell types to colours.
    key
        The deconvolution to read.
    modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> ax = scsig.pl.fractions(bulk, show=False)
    """
    source = _with_samples(bulk, modality)
    unexplained = unexplained and _has_unexplained_content(source, key)
    table = get.fractions(
        bulk, key=key, kind=kind or _stored_kind(source, key), unexplained=unexplained, modality=modality
    )
    colours = colours_of(table.columns[:-1] if unexplained else table.columns, palette)
    colours = {deconvolved.UNEXPLAINED: _UNEXPLAINED_COLOUR} | colours
    groups = groups_of(source, groupby)
    names = [*groups.colours, NO_LABEL]
    group = pd.Index(groups.colours).get_indexer(groups.labels) % len(names)
    named = len(table) <= canvas.MOST_NAMED_SAMPLES
    order = np.lexsort([np.arange(len(table)) if named else -table[table.sum().idxmax()].to_numpy(), group])
    table, group = table.iloc[order], group[order]

    own_figure, ax = ax is None, canvas.axes_of(ax, (np.clip(0.22 * len(table), 1.2, 9), 3.2))
    edges = np.arange(len(table) + 1) - 0.5

    def band(low: Any, high: Any, **style: Any) -> Artist:
        return ax.fill_between(edges, np.r_[low, low[-1]], np.r_[high, high[-1]], step="post", linewidth=0, **style)

    levels = np.vstack([np.zeros(len(table)), table.fillna(0).to_numpy().T.cumsum(axis=0)])
    bands = {name: band(*levels[i : i + 2], facecolor=colours[name]) for i, name in enumerate(table.columns)}
    handles = dict(reversed(bands.items()))  # Top to bottom, as they are stacked.
    if (failed := table.isna().all(axis=1).to_numpy()).any():
        handles[_NOT_ESTIMATED] = band(levels[0], 1.0 * failed, facecolor="none", edgecolor="0.6", hatch="////")
    if named:
        ax.vlines(edges[1:-1], 0, 1, colors="white", linewidths=1.5)
        ax.set_xticks(range(len(table)), [canvas.plain(name) for name in table.index], rotation=90, fontsize="small")
    else:
        ax.set(xticks=[], xlabel=f"{len(table):,} samples")
    if groupby is not None:
        present, starts, sizes = np.unique(group, return_index=True, return_counts=True)
        ax.vlines(starts[1:] - 0.5, 0, 1, colors="black", linewidths=1.2)
        labels = [canvas.plain(names[code]) for code in present]
        inches = sizes / len(table) * ax.bbox.width / ax.figure.dpi
        rotation = 90 * any(0.075 * len(label) > room for label, room in zip(labels, inches, strict=True))
        top = ax.secondary_xaxis("top")
        top.set_xticks(starts + (sizes - 1) / 2, labels, rotation=rotation, fontsize="small")
        top.tick_params(length=0)
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1), ylabel=KIND_LABELS[table.attrs["kind"]])
    canvas.add_legend(ax, handles)
    return canvas.finish(ax, own_figure=own_figure, show=show)


def fraction_intervals(
    bulk: Data,
    *,
    cell_types: str | Sequence[str] | None = None,
    color: str | None = None,
    level: float = 0.9,
    kind: Literal["cells", "rna"] | None = None,
    palette: Palette = None,
    key: str = keys.BLADE,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each sample's fractions with their credible intervals: a row per type, and in it the samples by size.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade`.
    cell_types
        The rows, by default all types. They may be parents in the hierarchy. With one, up to 60 samples are named.
    color
        An ``obs`` column that groups and colours the samples.
    level
        The probability that an interval holds the truth.
    kind, key
        As in :func:`fractions`.
    palette, modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> ax = scsig.pl.fraction_intervals(bulk, show=False)
    """
    source = _with_samples(bulk, modality)
    options: dict[str, Any] = {"key": key, "kind": kind or _stored_kind(source, key), "modality": modality}
    options["parents"] = cell_types is not None and has_parents(source, key)
    table = get.fractions(bulk, **options)
    rows = choose_types(cell_types, table.columns)
    fitted = table.notna().any(axis=1).to_numpy()
    parts = (table, *get.fraction_intervals(bulk, level=level, **options))
    estimate, lower, upper = (part.loc[fitted, rows].to_numpy() for part in parts)
    groups = groups_of(source, color, palette)
    group = pd.Index(groups.colours).get_indexer(groups.labels[fitted])
    n_samples = len(estimate)
    ranks = np.column_stack([np.lexsort([-column, group]).argsort() for column in estimate.T])
    named = len(rows) == 1 and n_samples <= canvas.MOST_NAMED_SAMPLES
    labels = table.index[fitted][ranks[:, 0].argsort()] if named else rows
    heights = ranks if named else np.arange(len(rows)) + 0.86 * ((ranks + 0.5) / n_samples - 0.5)

    per_row = 0.18 if named else np.clip(0.07 * n_samples, 0.3, max(5 / len(rows), 0.36))
    own_figure, ax = ax is None, canvas.axes_of(ax, (4.5, canvas.rows_height(labels, per_row)))
    points_apart = 72 * ax.bbox.height / ax.figure.dpi / estimate.size
    colours = groups.sample_colours()[fitted]
    for colour in np.unique(colours, axis=0):
        # One line with gaps draws many times faster than a segment for each interval.
        own = (colours == colour).all(axis=1)
        x = np.stack([lower[own], upper[own], np.nan * lower[own]], axis=-1).ravel()
        ax.plot(
            x,
            heights[own].repeat(3),
            color=colour,
            alpha=0.45 if points_apart > 1 else 0.25,
            linewidth=np.clip(0.6 * points_apart, 0.5, 2),
        )
        ax.plot(estimate[own].ravel(), heights[own].ravel(), "o", color=colour, ms=np.clip(points_apart, 1.5, 5), mew=0)
    canvas.shade_rows(ax, len(labels))
    canvas.name_rows(ax, labels)
    ax.set_xlim(left=0)
    ax.set_xlabel(f"{KIND_LABELS[table.attrs['kind']]}, with {100 * level:g}% interval")
    notes = [canvas.plain(rows[0])] * named + notes_on_unexplained(source, key)
    notes += [f"{_NOT_ESTIMATED}: {(~fitted).sum():,} of {len(fitted):,} samples"] * (not fitted.all())
    ax.set_title("\n".join(notes), fontsize="medium")
    if color is not None:
        canvas.add_legend(ax, canvas.dots(groups.among(fitted)), color)
    return canvas.finish(ax, own_figure=own_figure, show=show)


def has_parents(source: Source, key: str) -> bool:
    """Tell whether a deconvolution has totals for the parents of a hierarchy."""
    return len(deconvolved.read_record(source, key).get("parents", ())) > 0


def notes_on_unexplained(source: Source, key: str) -> list[str]:
    """Return a line for the title of a plot whose fractions leave out a notable part of the samples, or none."""
    name = keys.slot(key, deconvolved.UNEXPLAINED)
    share = source.column(name).mean() if source.has_column(name) else 0
    return [f"without the unexplained {share:.0%} of the RNA"] if share >= 2 * _LEAST_VISIBLE_SHARE else []


def _with_samples(bulk: Data, modality: str | None) -> Source:
    source = Source(bulk, modality)
    if not source.adata.n_obs:
        raise ValueError("`bulk` has no samples to plot. If it is a subset, check how it was selected.")
    return source


def _has_unexplained_content(source: Source, key: str) -> bool:
    name = keys.slot(key, deconvolved.UNEXPLAINED)
    return source.has_column(name) and bool(source.column(name).max() >= _LEAST_VISIBLE_SHARE)


def _stored_kind(source: Source, key: str) -> Any:
    return deconvolved.kind_of(source, key)
