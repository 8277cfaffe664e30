"""Check that expression is on the scale that a model needs."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from . import keys, storage
from .genes import symbols_hint
from .messages import listing
from .source import RAW, Source, to_dense

if TYPE_CHECKING:
    from .._arrays import Floats, Ints

# The entry of `uns` with which users vouch for counts that could be logarithms.
ASSUME_COUNTS = "assume_counts"
# log2 of a billion: no logarithm of expression is larger.
_LARGEST_LOG = 30.0
# Counts that stay this small are mostly ones and twos. Rounded logarithms are not.
_MEDIAN_OF_SHALLOW_COUNTS = 2
_ROWS_TO_GLANCE_AT = 200
# Logarithms flatten a profile: its top genes stand out less than this share of how far they do in linear values.
_FLAT_BULK, _FLAT_SIGNATURE = 0.5, 0.7
# Among the higher half of a sample's genes, the top ones are dozens of times the median. Logarithms are not.
_FLAT_GENES = 4
# A whole profile's highest gene is five or more times its 30th. In logarithms of cells' counts it is about twice.
_TOP_GENES, _FLAT_TOP, _GENES_OF_A_WHOLE_PROFILE = 30, 4.5, 1000
_LARGEST_LOG_OF_CELLS = 14.0  # log2 of the 10,000 counts that cells are scaled to
# The share of a sample's total that rounding or batch correction may leave below zero. Scaled data has far more.
_MOST_NEGATIVE_SHARE = 0.01


@dataclass(frozen=True)
class ValueRange:
    """What a scale check needs to know of a matrix, NaN aside."""

    minimum: float
    maximum: float
    whole_numbers: bool

    @classmethod
    def of(cls, values: np.ndarray) -> ValueRange:
        """Summarise a dense array."""
        fractional = any(np.any(np.abs(row - np.rint(row)) > 0) for row in np.atleast_2d(values))
        minimum, maximum = (float(extreme.reduce(values, axis=None, initial=0)) for extreme in (np.fmin, np.fmax))
        return cls(minimum, maximum, not fractional)

    def could_be_logarithms(self) -> bool:
        """Tell values that are small, fractional and not negative."""
        return not self.whole_numbers and self.minimum >= 0 and self.maximum <= _LARGEST_LOG

    def why_not_counts(self) -> str | None:
        """Say what rules out counts, if anything does. Estimated counts need not be whole."""
        if np.isinf([self.minimum, self.maximum]).any():
            return "holds infinite values"
        if self.minimum < 0:
            return f"holds negative values (down to {self.minimum:.3g}), so it looks scaled or log-transformed"
        if self.could_be_logarithms():
            return f"holds fractional values no larger than {self.maximum:.3g}, so it looks log-normalised"
        return None


def why_not_counts(seen: ValueRange, source: Source, layer: str | None, rows: Ints | None = None) -> str | None:
    """Say what rules out counts in the ``rows`` whose range is ``seen``, by default all, if anything does."""
    if layer == keys.SCANPY_EXPRESSING:
        return "holds numbers of cells"
    if not seen.could_be_logarithms():
        return seen.why_not_counts()
    if storage.loaded(source.adata.uns.get(ASSUME_COUNTS, False)):
        return None
    rows = np.arange(source.adata.n_obs) if rows is None else rows
    spread_out = rows[:: 1 + len(rows) // _ROWS_TO_GLANCE_AT]
    return None if _lies_below_whole_numbers(_glance(source, layer, spread_out)) else seen.why_not_counts()


def require_counts(seen: ValueRange, source: Source, layer: str | None, rows: Ints | None = None) -> None:
    """Refuse values that are not counts, and name a layer that looks like counts."""
    if reason := why_not_counts(seen, source, layer, rows):
        way_out = way_out_of(source, layer, "raw counts")
        if seen.could_be_logarithms():
            way_out += f" If the values are small corrected counts, set `adata.uns[{ASSUME_COUNTS!r}] = True`."
        raise ValueError(f"Counts are needed, but {_place(source, layer)} {reason}. {way_out}")


def _lies_below_whole_numbers(values: np.ndarray) -> bool:
    """Tell counts from which a little ambient RNA was taken: they gather just below 1 and 2, with a gap between.

    Logarithms fill that gap. Where a count of 1 has a logarithm of at most 1, a count of 2 has at most log2(3) = 1.58.
    """
    values = values[(np.floor(values) < values).any(axis=1)]  # Rows of whole numbers say nothing about the others.
    ones, gap, twos = (((values > low) & (values <= high)).sum(axis=1) for low, high in pairwise([0.5, 1, 1.59, 2]))
    # The logarithm of a single count can be near 2 in a shallow cell, but then the cell has no values near 1.
    twos = twos[ones > 0]
    return bool(gap.sum() + 2 * np.sqrt(gap.sum() + 1) < min(ones.sum(), twos.sum()))


def _glance(source: Source, layer: str | None, rows: Ints | slice) -> np.ndarray:
    return to_dense(Source(source.subset(rows)).matrix(layer))


def require_linear(values: Floats, expected: Floats, source: Source, layer: str | None) -> None:
    """Refuse samples × genes ``values`` that are not linear expression, in whatever unit.

    Small values may just have a small unit. They are logarithms only if their top genes also stand out far less
    than those of the ``expected`` profile, which is linear. Linear samples do not hide such ones.

    Negative values pass if they are a negligible part of every sample's total. The caller sets them to zero.
    """
    highest = np.fmax.reduce(values, axis=1, initial=0)
    lowest = float(np.fmin.reduce(values, axis=None, initial=0))
    if -np.inf < lowest < 0 and all(_is_barely_negative(sample) for sample in values):
        lowest = 0
    reason = ValueRange(lowest, highest.max(), True).why_not_counts()
    small = [row for row in np.flatnonzero((highest > 0) & (highest <= _LARGEST_LOG)) if not _is_shallow(values[row])]
    if not reason and small and _relative_range(np.nan_to_num(values[small]).mean(axis=0), expected) < _FLAT_BULK:
        where = "" if len(small) == len(values) else f" in {listing(source.adata.obs_names[small])}"
        reason = f"is no larger than {highest[small].max():.3g}{where}, so it looks log-normalised, like log2(TPM + 1)"
    if reason:
        raise _not_linear(reason, source, layer)


def require_linear_signature(profiles: Floats, samples: Floats) -> None:
    """Refuse genes × types ``profiles`` that are small and far flatter than the linear samples × genes ``samples``."""
    small = 1 < profiles.max() <= _LARGEST_LOG  # Shares of a total stay below 1.
    if small and _relative_range(profiles.mean(axis=1), np.nan_to_num(samples).mean(axis=0)) < _FLAT_SIGNATURE:
        raise ValueError(
            f"The signature must be linear expression, but it is no larger than {profiles.max():.3g} and far flatter "
            "than the bulk, so it seems to hold logarithms. Undo them, as in `2**signature - 1` or "
            "`np.expm1(signature)`. If it is linear, multiply it by 100."
        )
    require_unlogged_profiles(profiles.T)


def require_unlogged_profiles(profiles: Floats) -> None:
    """Refuse types × genes means of log-normalised cells. Only their highest genes are flatter than linear ones."""
    if profiles.shape[1] < _GENES_OF_A_WHOLE_PROFILE or not 1 < (top := np.nanmax(profiles)) <= _LARGEST_LOG_OF_CELLS:
        return
    descending = -np.sort(-profiles, axis=1)
    if np.mean(descending[:, 0] < _FLAT_TOP * descending[:, _TOP_GENES]) > 0.5:
        raise ValueError(
            f"Linear profiles are needed, but these are no larger than {top:.3g} and their highest genes hardly stand "
            "out, as in means of log-normalised cells. Take the means of counts, or of normalised counts before the "
            "logarithm. If the profiles are linear, multiply them by 100."
        )


def require_uneven(samples: Floats, profiles: Floats, source: Source, layer: str | None) -> None:
    """Refuse samples that are small and flat, where the signature's ``profiles`` may be logarithms too."""
    profile = np.nan_to_num(samples[:_ROWS_TO_GLANCE_AT]).mean(axis=0)
    expressed, seen = profile[profile > 0], ValueRange.of(samples[:_ROWS_TO_GLANCE_AT])
    if not (seen.could_be_logarithms() and seen.maximum > 1 and 1 < profiles.max() <= _LARGEST_LOG):
        return
    if _dynamic_range(expressed[expressed >= np.median(expressed)]) < np.log(_FLAT_GENES):
        raise _not_linear(str(seen.why_not_counts()), source, layer)


def _not_linear(reason: str, source: Source, layer: str | None) -> ValueError:
    way_out = way_out_of(source, layer, "counts, CPM or TPM")
    return ValueError(f"Linear expression is needed, but {_place(source, layer)} {reason}. {way_out}")


def _is_barely_negative(sample: Floats) -> bool:
    negative = sample[sample < 0]
    if negative.size and ValueRange.of(negative).whole_numbers:  # Such as -1 or -999 for a missing value.
        return False
    return bool(-negative.sum() <= _MOST_NEGATIVE_SHARE * sample[sample > 0].sum())


def _is_shallow(sample: Floats) -> bool:
    return ValueRange.of(sample).whole_numbers and bool(np.median(sample[sample > 0]) <= _MEDIAN_OF_SHALLOW_COUNTS)


def _relative_range(profile: Floats, linear: Floats) -> float:
    """Return how far the top genes stand out in ``profile``, as a share of how far they do in a ``linear`` one."""
    both = (profile > 0) & (linear > 0)
    expected = _dynamic_range(linear[both]) if both.any() else 0
    return _dynamic_range(profile[both]) / expected if expected else np.inf


def _dynamic_range(profile: Floats) -> float:
    return float(np.log(np.quantile(profile, 0.99) / np.median(profile)))


def _place(source: Source, layer: str | None) -> str:
    return source.name_of_x if layer is None else ".raw" if source.means_raw(layer) else f"layers[{layer!r}]"


def way_out_of(source: Source, layer: str | None, wanted: str) -> str:
    """Name a layer that looks like counts, or else say that ``wanted`` is to be passed."""
    others = {name: (source, name) for name in [*source.layer_names(), None] if name or _has_x(source)}
    if source.means_raw(RAW):
        others[RAW] = source.raw(), None
    for other in (name for name in others if name not in (layer, keys.SCANPY_EXPRESSING)):
        seen = ValueRange.of(_glance(*others[other], slice(_ROWS_TO_GLANCE_AT)))
        if seen.whole_numbers and seen.maximum > 0 and seen.why_not_counts() is None:
            return f"{_place(source, other)} looks like counts: pass `layer={other!r}`.{symbols_hint(source.adata)}"
    return f"Pass {wanted}, in X or through `layer`."


def _has_x(source: Source) -> bool:
    return source.subset(slice(1)).X is not None
