"""One gene's purified expression in each cell type."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get
from .._data import keys
from .._data.source import Data, Source
from ..get._purified import sample_profiles
from . import _canvas as canvas
from ._catalogue import choose_types, only_gene
from ._colours import Palette
from ._strips import strips


def purified(
    bulk: Data,
    gene: str,
    *,
    groupby: str | None = None,
    cell_types: Sequence[str] | None = None,
    effects: str | None = None,
    palette: Palette = None,
    key: str = keys.BLADE,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot a gene's purified expression in each type: a dot per sample, and a bar at each group's median.

    Each row's label gives the type's mean share of the RNA. The estimates of a rare type stay close to the prior, so
    their narrow spread is no sign of certainty.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade` with ``purify=True``.
    gene
        The gene's name.
    groupby
        An ``obs`` column whose groups are compared within each type.
    cell_types
        The rows, by default all types.
    effects
        As in :func:`scsig.get.purified`: it puts a change between groups in the types that it was traced to.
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
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> ax = scsig.pl.purified(bulk, bulk.var_names[0], show=False)
    """
    source = Source(bulk, modality)
    shares = get.fractions(bulk, key=key, kind="rna", modality=modality)
    rows = choose_types(cell_types, shares.columns)
    values = np.column_stack(sample_profiles(only_gene(source, gene), key, list(rows), effects))
    if np.isnan(values).all():
        raise ValueError(f"{gene!r} was not purified: the reference lacks it, or `purify_genes` left it out.")
    table = pd.DataFrame(values, columns=[f"{row} ({shares[row].mean():.0%})" for row in rows])
    own_figure, ax = ax is None, strips(table, source, groupby, palette, ax)
    ax.set(xscale="log", xlabel="Purified expression", title=canvas.plain(gene))
    canvas.plain_log_ticks(ax.xaxis)
    return canvas.finish(ax, own_figure=own_figure, show=show)
