"""Tell counts from expression in another linear unit, such as CPM, TPM or means per cell.

Counts may be estimated, and so need not be whole. But where few molecules were found, they still gather near 1. Any
other unit moves that step: far below 1 for a mean over many cells, and far above 1 for the CPM of a shallow sample.
"""

import numpy as np

from .._arrays import Floats

_LEAST_GENES, _LEAST_SHARE = 20, 0.05  # of the genes must show a sign, for it not to be chance
_ZEROS_PER_SMALL_COUNT = 50  # Counts never have so many, even the amplified reads of one cell.
_SHARE_OF_SAMPLES = 1 / 3  # A few odd samples do not make a study one of means.
_LARGEST_STEP = 2.5  # Some tools count both reads of a pair.
_SAME_TOTAL = 2e-4  # relative; tables are saved with few decimals


def why_rescaled(values: Floats, *, has_bursts: bool) -> str | None:
    """Say what shows that one study's samples × genes ``values`` are not counts, if anything does.

    Sums of cells that come with their bursts may have large steps, since the fit takes a step for one burst.
    """
    found_in_study = (values > 0).any(axis=0)
    totals, fractional, finer, coarser = [], False, 0, 0
    for sample in values:
        if not len(found := sample[(sample > 0) & (sample < np.inf)]):
            continue
        if not has_bursts and (step := found.min()) > _LARGEST_STEP and 0 in sample and _rises_in_steps(found, step):
            return f"a sample's values rise in steps of {step:.3g}"
        totals.append(found.sum(dtype=float))
        if (found != np.rint(found)).any():
            fractional, many = True, max(_LEAST_GENES, _LEAST_SHARE * len(found))
            tiny, ones, twos = np.histogram(found, [0, 0.5, 1.5, _LARGEST_STEP])[0]
            missed = np.count_nonzero((sample == 0) & found_in_study)
            finer += int(tiny > max(many, ones))
            coarser += int(missed > max(many, _ZEROS_PER_SMALL_COUNT * (tiny + ones + twos)))
    if fractional and _scaled_to_a_total(np.array(totals)):
        return f"each sample adds up to {np.median(totals):.3g}"
    if finer > _SHARE_OF_SAMPLES * len(totals):
        return "more values lie between 0 and 0.5 than near 1"
    if not has_bursts and coarser > _SHARE_OF_SAMPLES * len(totals):
        return "many values are 0 and next to none are near 1 or 2"
    return None


def _rises_in_steps(found: Floats, step: float) -> bool:
    """Tell whether many values are one ``step``, fewer are two, and next to none lie between."""
    ones, between, twos = np.histogram(found, step * np.array([1, 1.2, 1.7, 2.3]))[0]
    return bool(ones >= _LEAST_GENES and 10 * between < twos < 2 * ones)


def _scaled_to_a_total(totals: Floats) -> bool:
    # Two samples may agree by chance, but hardly on a power of ten.
    common = np.median(totals) if len(totals) > 2 else 10 ** np.rint(np.log10(totals[0]))
    return bool(np.allclose(totals, common, rtol=_SAME_TOTAL))
