"""Tell counts from expression in another linear unit, such as CPM, TPM or means per cell.

Values pass for counts only if they show it. Counts are whole. Estimated counts are often whole too, or else have a
*floor*: genes of which one molecule was found gather near 1, with next to nothing between that and 0. Any other unit
moves the floor or blurs it.
"""

import numpy as np

from .._arrays import Floats

_LARGEST_STEP = 2.5  # Some tools count both reads of a pair.
_SIZES = np.array([0, 0.5, 1.5, _LARGEST_STEP, 10])  # between which values are called lower, ones, twos and higher
_LEAST_GENES = 20  # must show a sign, for it not to be chance
_NEARLY_WHOLE = 0.01  # A gene's estimate is a sum over transcripts, each of which was rounded.
_LEAST_WHOLE_SHARE = 0.25  # A table with one decimal has a tenth by chance.
_FLOOR_RATIO = 6  # A floor has this many times more values than lie below it. Without one, there are about twice.
_ZEROS_PER_SMALL_COUNT = 50  # Counts never have so many, even the amplified reads of one cell.
_NEGLIGIBLE_SHARE = 0.03
_SAME_TOTAL, _SAME_TOTAL_IF_ROUNDED = 2e-4, 3e-3  # relative; tables are saved with few decimals


def why_rescaled(values: Floats, *, has_bursts: bool, has_replicates: bool) -> str | None:
    """Say why one study's samples × genes ``values`` cannot pass for counts, unless they can.

    Sums of cells that come with their bursts may have a higher floor, since the fit takes it for one burst. Replicates
    need no floor if next to none of their values are low: the fit then learns all their noise from them, in any unit.
    """
    found_in_study = (values > 0).any(axis=0)
    totals, n_found, n_whole, zeros, by_size = [], 0, 0, 0, np.zeros(4)
    for sample in values:
        if not len(found := sample[sample > 0]):
            continue
        if not has_bursts and (step := found.min()) > _LARGEST_STEP and 0 in sample and _rises_in_steps(found, step):
            return f"a sample's values rise in steps of {step:.3g}"
        totals.append(found.sum(dtype=float))
        n_found += len(found)
        n_whole += int(np.sum(np.abs(found - np.rint(found).clip(1)) < _NEARLY_WHOLE))
        zeros += int(np.sum((sample == 0) & found_in_study))
        by_size += np.histogram(found, _SIZES)[0]
    if totals and _scaled_to_a_total(np.array(totals), is_whole=n_whole == n_found):
        return f"each sample adds up to about {np.median(totals):.3g}"

    lower, ones, twos, higher = by_size
    is_whole = n_whole >= _LEAST_WHOLE_SHARE * n_found
    if not is_whole and lower > max(ones, _LEAST_GENES):
        return "more values lie between 0 and 0.5 than near 1"
    if has_bursts:
        return None
    if zeros > _ZEROS_PER_SMALL_COUNT * (ones + twos) and higher > _FLOOR_RATIO * max(ones + twos, _LEAST_GENES):
        return "many values are 0 and next to none are near 1 or 2"
    has_floor = ones > max(_FLOOR_RATIO * (lower + 1), twos, zeros / _ZEROS_PER_SMALL_COUNT)
    needs_no_floor = has_replicates and zeros + lower + ones + twos < _NEGLIGIBLE_SHARE * n_found
    return None if is_whole or has_floor or needs_no_floor else "the values are not whole, and do not gather near 1"


def _rises_in_steps(found: Floats, step: float) -> bool:
    """Tell whether many values are one ``step``, fewer are two, and next to none lie between."""
    ones, between, twos = np.histogram(found, step * np.array([1, 1.2, 1.7, 2.3]))[0]
    return bool(ones >= _LEAST_GENES and 10 * between < twos < 2 * ones)


def _scaled_to_a_total(totals: Floats, *, is_whole: bool) -> bool:
    if is_whole:  # Counts may have been thinned to one total, which they then meet exactly.
        return bool(np.allclose(totals, 1e6, rtol=_SAME_TOTAL_IF_ROUNDED) and (totals != 1e6).any())
    # Two samples may agree by chance, but hardly on a power of ten.
    common = np.median(totals) if len(totals) > 2 else 10 ** np.rint(np.log10(totals[0]))
    return bool(np.allclose(totals, common, rtol=_SAME_TOTAL))
