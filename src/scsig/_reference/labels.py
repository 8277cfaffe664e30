"""Propose one label for the types of different studies that look alike."""

import numpy as np
import pandas as pd

from .._data import keys
from .._multilevel.lookalikes import find_lookalikes


def propose_labels(log_mean: pd.DataFrame, units: pd.DataFrame) -> pd.DataFrame:
    """Return the table of `get.label_mapping`, from the genes × leaves means and a table of `units`."""
    labels = log_mean.columns
    in_study = pd.crosstab(units[keys.CELL_TYPE], units[keys.STUDY]).reindex(labels, fill_value=0) > 0
    in_study = in_study.loc[:, in_study.any()]
    if not in_study.any(axis="columns").all():  # Published moments have no studies.
        in_study = pd.DataFrame(True, labels, [""])
    found = find_lookalikes(log_mean.to_numpy(dtype=float), in_study.to_numpy())
    table = pd.DataFrame(
        {
            "label": labels,
            "proposed": labels,
            "studies": [", ".join(in_study.columns[row]) for row in in_study.to_numpy()],
            "closest": np.where(found.partner >= 0, labels[found.partner], None),
            "similarity": found.similarity,
            "correlation": found.correlation,
        }
    )
    # The shortest label tends to be the most general.
    by_length = table["label"].sort_values(key=lambda names: names.str.len(), kind="stable")
    table["proposed"] = by_length.groupby(found.group[by_length.index]).transform("first")
    return table.sort_values(["proposed", "label"], ignore_index=True)
