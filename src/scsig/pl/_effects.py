"""What differs between groups: fractions, and genes in each cell type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from .. import get
from .._data import compared, deconvolved, keys
from .._data.genes import positions_of
from .._data.source import Data, Source
from . import _canvas as canvas
from ._catalogue import choose_types
from ._colours import Palette
from ._fractions import KIND_LABELS, has_parents, notes_on_unexplained
from ._strips import strips

_CALLED, _NOT_CALLED = "#b2182b", "0.45"
_ANY_TYPE = "whole sample"


def fractions_by_group(
    bulk: Data,
    groupby: str,
    *,
    cell_types: str | Sequence[str] | None = None,
    palette: Palette = None,
    key: str = keys.BLADE,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each type's fractions by group: a dot for each sample, and a bar at each group's median.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade` or :func:`scsig.tl.deconvolve_linear`.
    groupby
        The ``obs`` column with the groups.
    cell_types
        The rows, by default all types. They may be parents in the hierarchy.
    key
        The deconvolution to read.
    palette, modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort()
    >>> scsig.tl.blade(bulk, scsig.tl.fit_multilevel(scsig.datasets.catalogue(), copy=True))
    >>> ax = scsig.pl.fractions_by_group(bulk, "group", show=False)
    """
    source = Source(bulk, modality)
    kind: Any = deconvolved.kind_of(source, key)
    parents = cell_types is not None and has_parents(source, key)
    table = get.fractions(bulk, key=key, kind=kind, parents=parents, modality=modality)
    table = table[choose_types(cell_types, table.columns)]
    own_figure, ax = ax is None, strips(table, source, groupby, palette, ax)
    ax.set_xlim(left=0)
    ax.set_xlabel(KIND_LABELS[kind])
    ax.set_title("\n".join(notes_on_unexplained(source, key)), fontsize="medium")
    return canvas.finish(ax, own_figure=own_figure, show=show)


def differential_abundance(
    bulk: Data,
    *,
    qvalue: float = 0.1,
    key: str = keys.DIFFERENTIAL_ABUNDANCE,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each type's fold change in abundance, with its interval.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.differential_abundance`.
    qvalue
        Types below this q-value are coloured.
    key
        That call's ``key_added``.
    modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort()
    >>> scsig.tl.blade(bulk, scsig.tl.fit_multilevel(scsig.datasets.catalogue(), copy=True))
    >>> scsig.tl.differential_abundance(bulk, design="~ group", contrast=("group", "case", "control"))
    >>> ax = scsig.pl.differential_abundance(bulk, show=False)
    """
    table = get.differential_abundance(bulk, key=key, modality=modality)
    labels = table[compared.CELL_TYPE]
    own_figure, ax = ax is None, canvas.axes_of(ax, (4, canvas.rows_height(labels, 0.28)))
    colours = np.where(table[compared.QVALUE] < qvalue, _CALLED, _NOT_CALLED).tolist()
    ax.axvline(0, color="0.7", linewidth=1)
    ax.hlines(table.index, table[compared.LOWER], table[compared.UPPER], colors=colours)
    ax.scatter(table[compared.LOG2_FOLD_CHANGE], table.index, c=colours, s=24, zorder=3)
    for row, status in table["status"][table["status"] != compared.TESTED].items():
        canvas.note_row(ax, row, status)
    canvas.shade_rows(ax, len(labels))
    canvas.name_rows(ax, labels)
    ax.set_xlabel(f"log2 fold change against the typical type, with {100 * table.attrs['level']:g}% interval")
    ax.set_title(canvas.plain(table.attrs["contrast"]), fontsize="medium")
    canvas.add_legend(ax, canvas.dots({f"q < {qvalue:g}": _CALLED, f"q ≥ {qvalue:g}": _NOT_CALLED}))
    return canvas.finish(ax, own_figure=own_figure, show=show)


def differential_expression(
    bulk: Data,
    genes: str | Sequence[str] | None = None,
    *,
    n: int = 25,
    qvalue: float = 0.1,
    key: str = keys.DIFFERENTIAL_EXPRESSION,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot genes' fold changes in each type, beside their change in the whole sample beyond composition.

    A dot marks a call. A gene whose only dot is in the last column changed, in a type that the data cannot tell.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.differential_expression`.
    genes
        The rows. By default the ``n`` genes that most surely changed, grouped by type.
    n
        How many genes to show by default.
    qvalue
        The q-value below which a dot is drawn.
    key
        That call's ``key_added``.
    modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort()
    >>> scsig.tl.blade(bulk, scsig.tl.fit_multilevel(scsig.datasets.catalogue(), copy=True))
    >>> scsig.tl.differential_expression(bulk, design="~ group", contrast=("group", "case", "control"))
    >>> ax = scsig.pl.differential_expression(bulk, n=10, show=False)
    """
    if n < 1:
        raise ValueError(f"`n` must be at least 1, not {n!r}.")
    source = Source(bulk, modality)
    whole = get.differential_expression(bulk, by="gene", key=key, modality=modality).drop_duplicates("gene")
    if genes is None:
        whole = whole.head(n).sort_values([compared.CELL_TYPE, compared.LOG2_FOLD_CHANGE], ascending=[True, False])
    else:
        names = source.adata.var_names
        wanted = names[positions_of(genes, names)].unique()
        if len(faint := wanted.difference(whole["gene"])):
            raise ValueError(f"{faint[0]!r} was not tested: it is too faint, or missing in too many samples.")
        whole = whole.iloc[positions_of(wanted, pd.Index(whole["gene"]))]
    pairs = get.differential_expression(bulk, key=key, modality=modality)
    pairs = pairs[pairs["gene"].isin(whole["gene"])].drop_duplicates(["gene", compared.CELL_TYPE])
    status = pairs.groupby(compared.CELL_TYPE)["status"].first()
    effects, q = (
        np.column_stack([pairs.pivot(index="gene", columns="cell_type", values=part).loc[whole["gene"]], whole[part]])
        for part in (compared.LOG2_FOLD_CHANGE, compared.QVALUE)
    )
    columns = [name if state == compared.TESTED else f"{name} ({state})" for name, state in status.items()]

    own_figure = ax is None
    ax = canvas.axes_of(ax, (0.35 * (len(columns) + 1), canvas.rows_height(whole["gene"], 0.18)))
    ax.set_facecolor("0.85")
    reach = max(np.nanmax(np.abs(effects)), _doubling(source, key))
    image = ax.imshow(effects, cmap="RdBu_r", norm=CenteredNorm(0, reach), aspect="auto")
    y, x = np.nonzero(q < qvalue)
    dots = ax.scatter(x, y, s=16, facecolor="white", edgecolor="black", linewidth=0.7)
    ax.axvline(len(columns) - 0.5, color="black", linewidth=1)
    ax.set_xticks(range(len(columns) + 1), map(canvas.plain, [*columns, _ANY_TYPE]), rotation=90, fontsize="small")
    canvas.name_rows(ax, whole["gene"])
    ax.set_title(canvas.plain(pairs.attrs["contrast"]), fontsize="medium")
    canvas.add_colorbar(ax, image, "log2 fold change")
    canvas.add_legend(ax, {f"q < {qvalue:g}": dots}, top=canvas.BELOW_COLORBAR if len(whole) > 16 else -0.02)
    return canvas.finish(ax, own_figure=own_figure, show=show)


def _doubling(source: Source, key: str) -> float:
    """Return the log2 fold change that doubles a gene between the groups, or over the whole range of a trend."""
    name = keys.slot(key, compared.EXPOSURE)
    span = source.column(name).max() - source.column(name).min() if source.has_column(name) else 0
    return 1 / span if span > 0 else 1
