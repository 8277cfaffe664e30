"""Match the cell-type labels of different studies."""

import pandas as pd

from .._data import keys
from .._data.source import Data, Source
from .._reference.labels import propose_labels
from .._reference.reference import load_reference, read_fit_record, units_of


def label_mapping(reference: Data, *, key: str = keys.MULTILEVEL, modality: str | None = None) -> pd.DataFrame:
    """Propose one label for the types that different studies named differently. Check it before you use it.

    Two types match if they share no study, their profiles are alike, and each is the other's closest. A type that is
    left over joins a match that it closely resembles, as naive and memory CD4 T cells join another study's CD4 T cells.

    Parameters
    ----------
    reference
        A fitted reference of several studies, under their own labels.
    key
        The fit to read.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A row per type. Pass it to :func:`scsig.pp.harmonize_cell_types`, which reads the first two columns, and fit again.

    ``label``, ``proposed``
        The present label, and the shortest one among its matches. They are equal for a type without a match.
    ``studies``
        The studies that use the label.
    ``closest``
        The most similar type with which it shares no study.
    ``similarity``, ``correlation``
        The evidence, on the 500 genes that vary most within studies. ``similarity`` correlates how the two differ from
        the average type, study effects aside; a match needs 0.5. ``correlation`` is that of the log profiles.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_samples=30, n_studies=2, n_genes=300, types_per_study=5)
    >>> samples.obs["cell_type"] = samples.obs["cell_type"].astype(str) + " of " + samples.obs["study"].astype(str)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.pp.harmonize_cell_types(samples, scsig.get.label_mapping(samples))
    >>> samples.obs["cell_type"].nunique()
    5
    """
    source = Source(reference, modality)
    fit = load_reference(source, key)
    log_mean = pd.DataFrame(fit.mean, columns=fit.cell_types)
    return propose_labels(log_mean, units_of(source, key, read_fit_record(source, key)))
