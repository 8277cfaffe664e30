"""Which samples a model fits badly, and whether a sampler converged."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get
from .._arrays import Bools, Floats
from .._data import deconvolved, keys, storage
from .._data.source import Data, Source
from .._reference.reference import DIVERGENT, ESS, MEAN, R_HAT, read_part
from .._reference.study_effects import read_study_effects
from . import _canvas as canvas
from ._catalogue import Catalogue
from ._colours import Groups, Palette, groups_of

# Below this expected count, a log ratio mostly shows counting noise.
_LEAST_EXPECTED_COUNT = 10
_MOST_NAMED = 5
_LINE_HEIGHT = 0.05  # of a name, as a share of the axes' height
_OUTLYING_SDS = 4
_SD_PER_MAD = 1.4826
_GREATEST_R_HAT, _LEAST_ESS = 1.01, 400


def fit_diagnostics(
    adata: Data,
    *,
    color: str | None = None,
    palette: Palette = None,
    key: str = keys.MULTILEVEL,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot how far each sample lies from its study, against how far its study lies from the cell type.

    A mislabelled or failed sample lies high, and an odd study far right. Up to five outliers are named. Both axes are
    root mean squares of log2 ratios, over the genes in which the sample's type predicts at least 10 counts.

    Parameters
    ----------
    adata
        A reference fitted by :func:`scsig.tl.fit_multilevel`.
    color
        The ``obs`` column that colours the samples, by default their cell type.
    palette, key, modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> ax = scsig.pl.fit_diagnostics(samples, show=False)
    """
    source = Source(adata, modality)
    catalogue = Catalogue.read(source, key)
    if catalogue.reference.cell_type_key is None:
        raise ValueError(f"uns[{key!r}] was not fitted to samples, so there are none to diagnose.")
    groups = catalogue.groups(color or catalogue.cell_type_key, palette)
    counts = source.dense(catalogue.reference.layer)
    effects = read_study_effects(source, key)
    distances = np.full((2, len(counts)), np.nan)
    for node, mean in read_part(source, key, MEAN).items():
        own = (catalogue.node == node).to_numpy()
        expected = np.outer(catalogue.size_factor[own], np.exp(mean)).astype(np.float32)
        residuals = np.log((counts[own] + 0.5) / (expected * np.exp(effects[own]) + 0.5))
        telling = (expected >= _LEAST_EXPECTED_COUNT) & ~np.isnan(residuals)
        distances[:, own] = _root_mean_square(effects[own], telling), _root_mean_square(residuals, telling)

    own_figure, ax = ax is None, canvas.axes_of(ax)
    _draw_samples(ax, distances / np.log(2), groups, color or catalogue.cell_type_key)
    ax.set(xlabel="Study from its type (log2)", ylabel="Sample from its study (log2)")
    return canvas.finish(ax, own_figure=own_figure, show=show)


def deconvolution_diagnostics(
    bulk: Data,
    *,
    color: str | None = None,
    palette: Palette = None,
    key: str = keys.BLADE,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each bulk sample's residuals against the share of its RNA that no type of the reference accounts for.

    Up to five outliers are named.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade`.
    color
        An ``obs`` column that colours the samples.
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
    >>> ax = scsig.pl.deconvolution_diagnostics(bulk, show=False)
    """
    source = Source(bulk, modality)
    storage.read_record(source.adata, key, "tl.blade")
    columns = [keys.slot(key, part) for part in (deconvolved.UNEXPLAINED, deconvolved.RESIDUAL_SD)]
    if not all(map(source.has_column, columns)):
        raise KeyError(f"The result {key!r} has no diagnostics. Only `scsig.tl.blade` stores them.")
    groups = groups_of(source, color, palette)
    own_figure, ax = ax is None, canvas.axes_of(ax)
    _draw_samples(ax, np.array([source.column(column) for column in columns]), groups, color)
    ax.set(xlabel="Unexplained share of RNA", ylabel="SD of the markers' log residuals")
    return canvas.finish(ax, own_figure=own_figure, show=show)


def sampler_diagnostics(
    adata: Data,
    *,
    key: str = keys.MULTILEVEL,
    modality: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot R-hat against the effective sample size of each gene and type. Trust those at the lower right.

    Parameters
    ----------
    adata
        A reference fitted by :func:`scsig.tl.fit_multilevel` with ``method="nuts"``.
    key, modality, ax, show
        As in :func:`violin`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples, method="nuts", genes=samples.var_names[:5])  # doctest: +SKIP
    >>> ax = scsig.pl.sampler_diagnostics(samples, show=False)  # doctest: +SKIP
    """
    posterior = get.posterior(adata, key=key, modality=modality)
    if R_HAT not in posterior:
        raise ValueError(f"uns[{key!r}] was not sampled. Only `method='nuts'` has these diagnostics.")
    own_figure, ax = ax is None, canvas.axes_of(ax)
    posterior = posterior.dropna(subset=R_HAT)
    diverged, handles = posterior[DIVERGENT] > 0, {}
    for label, rows, colour in (("none divergent", ~diverged, "C0"), ("some divergent", diverged, "C3")):
        x, y = posterior.loc[rows, ESS], posterior.loc[rows, R_HAT]
        size = canvas.dot_size(len(posterior)) ** 0.5
        handles[f"{label} ({len(x):,})"] = ax.plot(x, y, "o", color=colour, ms=size, mew=0, alpha=0.7)[0]
    ax.axvline(_LEAST_ESS, color="0.5", linestyle="--", linewidth=1)
    ax.axhline(_GREATEST_R_HAT, color="0.5", linestyle="--", linewidth=1)
    ax.set(xlim=(0, None), xlabel="Effective sample size", ylabel="R-hat")
    canvas.add_legend(ax, handles, "Transitions")
    return canvas.finish(ax, own_figure=own_figure, show=show)


def _root_mean_square(values: Floats, where: Bools) -> Floats:
    n_values = where.sum(axis=1)
    return np.sqrt((values**2).sum(axis=1, where=where) / np.where(n_values, n_values, np.nan))


def _draw_samples(ax: Axes, points: Floats, groups: Groups, title: str | None) -> None:
    """Draw 2 × samples ``points``, which are worse the larger they are, and name the outliers."""
    known = ~np.isnan(points).any(axis=0)
    table = pd.DataFrame(points.T, groups.labels.index)[known]
    ax.scatter(table[0], table[1], canvas.dot_size(len(table)), groups.sample_colours()[known], linewidths=0)
    ax.update_datalim([(0, 0), (0.1, 0.1)])
    ax.autoscale_view()
    excess = table - table.median()
    # Samples of one study share their x, so its spread may be nil: the floor keeps trifles from being named.
    spread = np.maximum(_SD_PER_MAD * excess.abs().median(), 0.02 + 0.1 * table.median())
    oddness = (excess / spread).to_numpy()[:, ::-1]
    # The axes take turns, or the samples of one odd study would use up the names.
    order = np.argsort(-oddness, axis=0, kind="stable")
    worst = pd.unique(order[np.take_along_axis(oddness, order, axis=0) > _OUTLYING_SDS])[:_MOST_NAMED]
    # Names stack from the top down, so that those of neighbouring samples do not overlap.
    ceiling = np.inf
    for name, (x, y) in table.iloc[worst].sort_values(1, ascending=False).iterrows():
        across, up = ax.transLimits.transform((x, y))
        label = canvas.plain(name)
        half = _LINE_HEIGHT * (label.count("\n") + 1) / 2
        height, side = min(up + 0.03, ceiling - half), 1 if across < 0.5 else -1
        ceiling = height - half
        ax.annotate(
            label,
            (x, y),
            (across + 0.05 * side, height),
            textcoords="axes fraction",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="x-small",
            arrowprops={"arrowstyle": "-", "color": "0.5", "linewidth": 0.5, "relpos": (side < 0, 0.5)},
        )
    if not known.all():
        ax.set_title(f"not assessed: {(~known).sum():,} of {known.size:,} samples", fontsize="medium")
    if title is not None:
        canvas.add_legend(ax, canvas.dots(groups.among(known)), title)
