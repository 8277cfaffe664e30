"""Name what `tl.annotate` found, cell by cell and in a summary."""

import numpy as np
import pandas as pd

from .._annotation.calls import Calls
from .._annotation.model import Model
from .._arrays import Ints
from .._data import keys
from .._reference.reference import Reference

UNKNOWN = "unknown"
_CONFIDENCE, _PARENT, _PARENT_CONFIDENCE = "confidence", "parent", "parent_confidence"
_N_SUPPORTING_GENES = 10


def name_cells(calls: Calls, unknown_above: float, reference: Reference) -> pd.DataFrame:
    """Return each cell's label and confidence, and its parent's if there is a hierarchy."""
    names = pd.Categorical([*reference.cell_types, *reference.lineages, UNKNOWN])
    names = names.reorder_categories(list(names.unique()))
    unknown, unlabelled = calls.unknown > unknown_above, np.isnan(calls.unknown)
    parts = {(keys.CELL_TYPE, _CONFIDENCE): (calls.closest, calls.confidence)}
    if reference.lineages:
        parts[_PARENT, _PARENT_CONFIDENCE] = (calls.parent, calls.parent_confidence)
    columns = {}
    for (label, confidence), (node, chance) in parts.items():
        position = np.select([unlabelled, unknown], [-1, len(names) - 1], node)
        columns[label] = names.take(position, allow_fill=True).remove_unused_categories()
        columns[confidence] = np.where(unknown | unlabelled, calls.unknown, chance).astype(np.float32)
    return pd.DataFrame(columns)


def summarise(cells: pd.DataFrame, row: Ints, closest: pd.Categorical) -> pd.DataFrame:
    """Describe the labelled cells of each row."""
    cells = cells.assign(closest=closest).set_axis(row).dropna()
    grouped = cells.groupby(level=0)
    summary = grouped[[keys.CELL_TYPE, "closest"]].first().astype(str)
    summary[keys.N_CELLS], summary[_CONFIDENCE] = grouped.size(), grouped[_CONFIDENCE].mean()
    if _PARENT in cells:
        # The cells of one label may have parents at several heights. Show the commonest.
        summary[_PARENT] = grouped[_PARENT].agg(lambda parents: parents.mode()[0]).astype(str)
        of_commonest = cells[_PARENT].to_numpy() == summary[_PARENT].reindex(cells.index).to_numpy()
        summary[_PARENT_CONFIDENCE] = cells.loc[of_commonest, _PARENT_CONFIDENCE].groupby(level=0).mean()
    return summary


def supporting_genes(model: Model, row: Ints, calls: Calls, unknown_above: float, shared: pd.Index) -> pd.Series:
    """List the genes behind each row's label. ``row`` and ``calls`` are of the cells that the model was fitted on."""
    seen, first, group = np.unique(row, return_index=True, return_inverse=True)
    evidence, unknown = model.evidence(group), calls.unknown[first] > unknown_above
    strength = np.where(unknown[:, None], evidence.novel(), evidence.support(calls.closest[first]))
    best, names = np.argsort(-strength, axis=1, kind="stable")[:, :_N_SUPPORTING_GENES], np.array(shared[model.genes])
    return pd.Series([", ".join(names[own[values[own] > 0]]) for own, values in zip(best, strength, strict=True)], seen)
