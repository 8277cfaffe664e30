"""A reference from published means and SDs."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data import keys, storage
from .._data.messages import listing
from .._data.source import Source
from .._reference import reference as stored
from .._reference.hierarchy import Hierarchy
from ._tables import genes_by_types

# e to this power is far beyond any count.
_LARGEST_LOG = 30


def reference_from_moments(log_mean: pd.DataFrame, log_sd: pd.DataFrame) -> AnnData:
    """Make a reference for :func:`scsig.tl.blade` from each type's mean and SD of log expression.

    The values are taken as amounts per cell and are not renormalised. Moments of ``log(1 + x)``, such as BLADE's
    published signatures, can be passed as they are: :func:`scsig.tl.blade` tests which scale fits the bulk.
    Moments do not say how well a mean is known, so the bounds of markers take each for a single sample.

    Parameters
    ----------
    log_mean, log_sd
        Genes × types tables on the natural-log scale, aligned by name. NaN marks what was not measured.

    Returns
    -------
    A types × genes object with ``exp(log_mean)`` in ``X``, and the moments in the slots of a fitted reference.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.pp.reference_from_moments(log_mean, log_sd).shape
    (3, 500)
    """
    mean, sd = _numbers(log_mean, "log_mean"), _numbers(log_sd, "log_sd")
    for kind, ours, theirs in (("genes", mean.index, sd.index), ("cell types", mean.columns, sd.columns)):
        if len(unpaired := ours.symmetric_difference(theirs)):
            raise ValueError(f"These {kind} are in only one of `log_mean` and `log_sd`: {listing(unpaired)}.")
    sd = sd.loc[mean.index, mean.columns]
    if (sd < 0).any(axis=None):
        raise ValueError(f"`log_sd` holds negative values, down to {sd.min(axis=None):.3g}.")
    if (largest := max(mean.max(axis=None), sd.max(axis=None) ** 2 / 4)) > _LARGEST_LOG:
        raise ValueError(f"The moments are too large ({largest:.3g}) for logarithms. Pass those of log expression.")

    mean = mean.where(sd.notna())
    reference = AnnData(
        np.exp(mean.to_numpy().T),
        obs=pd.DataFrame({keys.CELL_TYPE: pd.Categorical(mean.columns)}, index=mean.columns),
        var=pd.DataFrame(index=mean.index),
    )
    tables = {
        stored.MEAN: mean,
        stored.SD: 0 * mean,
        stored.STUDY_SD: 0 * mean,
        stored.OVERDISPERSION: np.expm1(sd**2).where(mean.notna()),
    }
    rows = stored.describe_samples(Source(reference), [keys.CELL_TYPE], Hierarchy())
    result = stored.reference_result(
        keys.MULTILEVEL, tables, origin="moments", study_correlation=0.0, n_studies=0, **rows
    )
    storage.write(reference, result)
    return reference


def _numbers(table: pd.DataFrame, name: str) -> pd.DataFrame:
    table = genes_by_types(table, name)
    for names in (table.index, table.columns):
        if names.has_duplicates:
            raise ValueError(f"`{name}` has repeated names: {listing(names[names.duplicated()].unique())}.")
    if table.empty or np.isinf(table).any(axis=None):
        raise ValueError(f"`{name}` is empty or holds infinite values. Add a pseudo-count before taking logarithms.")
    return table
