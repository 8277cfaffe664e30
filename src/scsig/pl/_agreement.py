"""Estimated against measured fractions."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get, metrics
from .._data import keys
from .._data.source import Data, Source
from . import _canvas as canvas
from ._colours import Palette, colours_of
from ._fractions import KIND_LABELS, has_parents, notes_on_unexplained

# Measured fractions are rounded, and gates overlap a little.
_LARGEST_FRACTION = 1.05


def estimated_vs_measured(
    bulk: Data,
    measured: pd.DataFrame,
    *,
    kind: Literal["cells", "rna"] = "cells",
    palette: Palette = None,
    key: str = keys.BLADE,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot estimated against measured fractions, with the overall error and each type's correlation.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade` or :func:`scsig.tl.deconvolve_linear`.
    measured
        Samples × types fractions, aligned by name and not renormalised. It may hold only some samples and types, NaN,
        and parents in the hierarchy.
    kind
        What was measured: fractions of cells, or shares of RNA.
    palette, key
        As in :func:`fractions`.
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
    >>> ax = scsig.pl.estimated_vs_measured(bulk, bulk.obsm["true_fractions"], show=False)
    """
    if not isinstance(measured, pd.DataFrame):
        raise TypeError(f"`measured` must be a samples × types DataFrame, not a {type(measured).__name__}.")
    source = Source(bulk, modality)
    table = get.fractions(bulk, key=key, kind=kind, parents=has_parents(source, key), modality=modality)
    measured = measured.rename(index=str, columns=str)
    scores = metrics.score_fractions(table, measured)
    measured = measured.set_axis(scores.index, axis="columns")  # A table from obsm has escaped labels.
    overall = metrics.score_fractions(table, measured, by="all").iloc[0]
    if np.isnan(overall["rmse"]):
        raise ValueError("No fraction is both estimated and measured.")
    x, y = measured.to_numpy(float), table.loc[measured.index, measured.columns].to_numpy()
    if np.nanmax(x) > _LARGEST_FRACTION:
        raise ValueError(f"`measured` reaches {np.nanmax(x):.3g}. Divide percentages by 100.")
    # The types keep the colours that they have in the other plots, where there are no parents.
    totals = get.fractions(bulk, key=key, kind=table.attrs["kind"], modality=modality).columns
    colours = colours_of(table.columns, palette) | colours_of(totals, palette)

    own_figure, ax = ax is None, canvas.axes_of(ax, (3.8, 3.8))
    ax.axline((0, 0), slope=1, color="0.6", linewidth=1, zorder=0)
    size = canvas.dot_size(x.size) ** 0.5
    for column in np.argsort(-measured.mean().to_numpy(float)):  # Rare types on top.
        ax.plot(x[:, column], y[:, column], "o", color=colours[scores.index[column]], ms=size, mew=0, alpha=0.85)
    limits = np.array([-0.02, 1.05]) * np.nanmax([x, y])
    ax.set(xlim=limits, ylim=limits, xlabel="Measured", ylabel=f"{KIND_LABELS[table.attrs['kind']]}, estimated")
    title = f"RMSE {overall['rmse']:.3f}{_correlation(overall['pearson'])}"
    ax.set_title("\n".join([title, *notes_on_unexplained(source, key)]), fontsize="medium")
    listed = {f"{name}{_correlation(r)}": colours[name] for name, r in scores["pearson"].items()}
    canvas.add_legend(ax, canvas.dots(listed))
    return canvas.finish(ax, own_figure=own_figure, show=show)


def _correlation(r: float) -> str:
    return "" if np.isnan(r) else f", r\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{r:.2f}"
