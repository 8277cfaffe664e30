"""Colours of groups, from ``uns`` where scanpy has left them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, TypeAlias

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.colors import hsv_to_rgb, to_hex, to_rgba_array

from .._arrays import Floats
from .._data.source import Source
from .._reference.hierarchy import labels_of

Palette: TypeAlias = Mapping[str, Any] | Sequence[Any] | None

MISSING = "#d3d3d3"
NO_LABEL = "no label"
_GOLDEN_TURN = 0.381966  # A step around the colour wheel that keeps successive colours far apart.
# Saturation and brightness. With five, colours that come close in hue differ in shade.
_SHADES = np.array([(0.85, 0.85), (0.35, 0.92), (0.9, 0.5), (0.62, 0.95), (0.45, 0.65)])
# For studies, so that nobody takes their colours for those of the cell types in the next plot.
_MUTED_SHADES = np.array([(0.6, 0.36), (0.36, 0.74), (0.5, 0.55)])


@dataclass(frozen=True)
class Groups:
    """Each sample's label, NaN if it has none, and each label's colour."""

    labels: pd.Series
    colours: dict[str, str]

    def sample_colours(self) -> Floats:
        """Return samples × RGBA."""
        return to_rgba_array([*self.colours.values(), MISSING])[pd.Index(self.colours).get_indexer(self.labels)]

    def among(self, samples: Any = slice(None)) -> dict[str, str]:
        """Return the colours of the groups that ``samples`` belong to. Those without a label come last."""
        present = set(self.named().to_numpy()[samples])
        colours = self.colours | {NO_LABEL: self.colours.get(NO_LABEL, MISSING)}
        return {label: colour for label, colour in colours.items() if label in present}

    def named(self) -> pd.Series:
        """Return each sample's entry in a legend."""
        return self.labels.where(self.labels.notna(), NO_LABEL)


def groups_of(
    source: Source, key: str | None, palette: Palette = None, labels: pd.Series | None = None, *, muted: bool = False
) -> Groups:
    """Colour the ``obs`` column ``key``, or ``labels`` that extend it. Without a key, all samples are one group."""
    if key is None:
        return Groups(pd.Series("", source.adata.obs_names), colours_of([""], palette))
    column = source.column(key)
    if labels is None:
        if pd.api.types.is_float_dtype(column) and (column.dropna() % 1).any():
            raise ValueError(f"obs[{key!r}] holds measurements and not labels. Bin them first, as with `pandas.cut`.")
        labels = labels_of(source, key)
    names = [str(name) for name in column.astype("category").cat.categories]
    stored = source.adata.uns.get(f"{key}_colors", source.data.uns.get(f"{key}_colors", ()))
    if palette is None and len(stored) >= len(names):
        palette = dict(zip(names, stored, strict=False))
    return Groups(labels, colours_of([*names, *sorted(set(labels.dropna()) - set(names))], palette, muted=muted))


def colours_of(labels: Collection[str], palette: Palette, *, muted: bool = False) -> dict[str, str]:
    """Give each label a colour: its own in a mapping, the next of a sequence, or else a default."""
    if isinstance(palette, str):
        raise TypeError(
            f"`palette` is a list of colours or a mapping from labels to colours, not the text {palette!r}."
        )
    defaults = _around_the_wheel(len(labels), 0.48, _MUTED_SHADES) if muted else _defaults(len(labels))
    colours = dict(zip(labels, defaults, strict=False))
    if isinstance(palette, Mapping):
        colours |= {str(label): colour for label, colour in palette.items() if str(label) in colours}
    elif palette is not None:
        colours |= zip(labels, cycle(palette), strict=False)
    return {label: to_hex(colour) for label, colour in colours.items()}


def _defaults(n_colours: int) -> Iterable[Any]:
    if n_colours <= len(usual := mpl.rcParams["axes.prop_cycle"].by_key().get("color", ())):
        return usual
    # Strong shades before pale ones, and without the grey that would pass for "missing".
    pairs, fours = mpl.color_sequences["tab20"], mpl.color_sequences["tab20b"]
    if n_colours <= len(more := [*pairs[::2], *pairs[1:15:2], *pairs[17::2], *fours[::4], *fours[2::4]]):
        return more
    return _around_the_wheel(n_colours, 0.58, _SHADES)


def _around_the_wheel(n_colours: int, first_hue: float, shades: Floats) -> Iterable[Any]:
    steps = np.arange(n_colours)
    saturation, brightness = shades[steps % len(shades)].T
    return hsv_to_rgb(np.column_stack([(first_hue + steps * _GOLDEN_TURN) % 1, saturation, brightness]))
