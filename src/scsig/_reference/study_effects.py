"""The study effects of a fit, for each of its samples."""

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data import keys, storage
from .._data.source import Source
from .hierarchy import labels_of
from .reference import UNIT_EFFECTS, fitted_nodes, fitted_size_factors, read_fit_record
from .units import unit_of_samples


def read_study_effects(source: Source, key: str) -> Floats:
    """Return samples × genes: the effect of each sample's study on its type, NaN if the fit left the sample out."""
    record = read_fit_record(source, key)
    if "cell_type_key" not in record:
        raise ValueError(f"uns[{key!r}] is compact or was not fitted to samples, so it holds no study effects.")
    if layers := storage.slots_of(record).get("layers"):  # Format 1 repeats them for every sample.
        return np.array(source.dense(layers[0]))
    study = labels_of(source, record["study_key"]) if "study_key" in record else pd.Series("", source.adata.obs_names)
    unit = unit_of_samples(record["units"], fitted_nodes(source, key), study)
    by_unit = np.asarray(storage.loaded(source.adata.varm[keys.slot(key, UNIT_EFFECTS)]), np.float32).T
    effects = by_unit[unit]
    effects[(unit < 0) | ~(fitted_size_factors(source, key) > 0)] = np.nan
    return effects
