"""Choose the genes to test, and put them and the reference's profiles on one scale."""

import numpy as np

from ..._arrays import Bools, Floats
from . import priors
from .bulk_fit import Genes
from .design import Comparison


def prepare(
    values: Floats, shares: Floats, profiles: Floats, profile_sd: Floats, comparison: Comparison
) -> tuple[Bools, Genes]:
    """Mark the testable genes of samples × genes linear ``values``, and describe them.

    ``profiles`` is genes × types, linear, per unit of RNA and NaN where unknown. ``profile_sd`` is its log SD.
    """
    values = _at_common_depth(values)
    one_read = np.median(np.min(values, axis=1, where=values > 0, initial=np.inf))
    added = max(priors.LEAST_EXPRESSION, one_read)
    logs = comparison.averaged(np.log(values + np.float32(added))).T

    # A gene may be silent in the whole of the larger group.
    above = comparison.exposure > comparison.exposure.mean()
    least_rows = max(min(len(above) / 5, above.sum() / 2, (~above).sum() / 2), 2)
    detected = logs > np.log(max(priors.LEAST_EXPRESSION, priors.LEAST_READS * one_read) + added)
    measured = np.isfinite(logs) @ comparison.row_information
    tested = (detected.sum(axis=1) >= least_rows) & (measured >= priors.LEAST_MEASURED)
    if tested.sum() < priors.LEAST_GENES:
        raise ValueError(
            f"Only {tested.sum()} genes are expressed and measured well enough to test. The test learns from all genes "
            f"together and needs {priors.LEAST_GENES}, so pass the whole transcriptome and select genes afterwards."
        )
    logs, profiles = np.ascontiguousarray(logs[tested]), profiles[tested]

    known = np.isfinite(profiles)
    weights, profiles = known * shares.mean(axis=0), np.nan_to_num(profiles)
    mixed = np.sum(profiles * weights, axis=1, keepdims=True) / (weights.sum(axis=1, keepdims=True) + 1e-12)
    known &= mixed > 0
    relative = np.divide(profiles, mixed, out=np.ones(profiles.shape), where=known)
    faintness = np.minimum(added / np.exp(np.nanmean(logs, axis=1, dtype=float)), 1)
    prior = np.log(relative * (1 - faintness[:, None]) + faintness[:, None])
    variance = np.where(known, priors.PROFILE_SD**2 + np.nan_to_num(profile_sd[tested]) ** 2, np.inf)
    return tested, Genes(logs, prior, np.minimum(variance, priors.UNKNOWN_PROFILE_SD**2), faintness, measured[tested])


def _at_common_depth(values: Floats) -> Floats:
    """Scale samples so that their typical abundant gene agrees, and the typical sample sums to one."""
    values = (values.clip(min=0) / np.nansum(values, axis=1, keepdims=True)).astype(np.float32)
    present = values > 0
    typical = np.sum(values, axis=0, where=present) / len(values)
    abundant = typical >= np.quantile(typical[typical > 0], 0.75)
    depth = np.nanmedian(np.where(present, values, np.nan)[:, abundant] / typical[abundant], axis=1, keepdims=True)
    return values / np.nan_to_num(depth / np.nanmedian(depth), nan=1).astype(np.float32)
