"""Mean profiles as the counts that they were made from."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from .._arrays import Floats

# The prior of abundance is wide, so that it gives the zeros a value and hardly moves the profile's other genes.
PRIOR = {"abundance_location": 1.0, "abundance_scale": 4.0, "abundance_shape": 0.0}
_MEAN_ABUNDANCE = 50.0  # Of a gene on the common scale: about counts per million, in a whole transcriptome.
_FINEST_STEP = 1e-3  # No profile resolves less than this share of its average gene.
_SHARE_AT_A_FLOOR = 0.02  # So many genes at the very same lowest value are zeros that were raised to a floor.
_LEAST_GENES_AT_A_FLOOR = 10
_LOG_SD_OF_GENES = 1.3  # At the least, between the genes of a linear profile.


def as_counts(profiles: Floats, size_factors: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Return profiles × genes in steps of each profile's detection limit, and the size factors of these counts.

    ``size_factors`` compares the depths of a table of counts. The result does not depend on any profile's unit.
    """
    counts = np.array([_in_steps(profile) for profile in profiles.astype(float).clip(min=0)])
    depth = size_factors(counts)
    return counts, depth * np.median(np.nanmean(counts, axis=1) / depth) / _MEAN_ABUNDANCE


def _in_steps(profile: Floats) -> Floats:
    lowest, finest = float(np.nanmin(profile)), _FINEST_STEP * np.nanmean(profile)
    n_lowest = np.count_nonzero(profile == lowest)
    if n_lowest >= max(_LEAST_GENES_AT_A_FLOOR, _SHARE_AT_A_FLOOR * len(profile)) and 0 < lowest < 10 * finest:
        profile, lowest = np.where(profile == lowest, 0, profile), 0
    # Without a zero, the lowest value says nothing of what could have been detected.
    step = max(profile[profile > 0].min(), finest) if lowest == 0 else finest
    return (profile / step).astype(np.float32).astype(float)


def typical_profile(n_genes: int) -> Floats:
    """Return values that spread as linear expression does, to tell logarithms by."""
    return np.exp(_LOG_SD_OF_GENES * ndtri((np.arange(n_genes) + 0.5) / n_genes))
