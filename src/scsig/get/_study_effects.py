"""How far each sample's study lies from the others."""

import pandas as pd

from .._data import keys
from .._data.source import Data, Source
from .._reference.study_effects import read_study_effects


def study_effects(adata: Data, *, key: str = keys.MULTILEVEL, modality: str | None = None) -> pd.DataFrame:
    """Return the effect of each sample's study on its cell type, as :func:`scsig.tl.fit_multilevel` estimated it.

    Parameters
    ----------
    adata
        A fitted reference with its samples.
    key
        The fit to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    Samples × genes, as natural logarithms with three significant digits. Samples of one type and study have the same
    row, and with a single study all effects are 0. NaN marks a gene that the study did not measure in the type, and a
    sample that the fit left out.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.get.study_effects(samples).shape
    (80, 200)
    """
    source = Source(adata, modality)
    return pd.DataFrame(read_study_effects(source, key), source.adata.obs_names, source.adata.var_names)
