"""What a multilevel fit reads from the user's data: counts, depths and labels, checked."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data import keys, storage
from .._data.groups import about_study
from .._data.messages import listing, warn
from .._data.scale import ASSUME_COUNTS, ValueRange, require_counts, way_out_of
from .._data.source import Source, to_dense
from .._multilevel.design import Design, group_samples
from .._normalisation.rescaled import why_rescaled
from .cell_types import default_key
from .hierarchy import Hierarchy, HierarchySpec, columns_of, finest_label, labels_of, resolve_hierarchy
from .units import counts_per_cell, scaled_to_one_total


@dataclass(frozen=True)
class Labels:
    """Each sample's node of the hierarchy and its study, as text. NaN marks a missing label."""

    node: pd.Series
    study: pd.Series
    hierarchy: Hierarchy
    columns: list[str]  # of cell types, coarse to fine
    study_key: str | None


@dataclass(frozen=True)
class Cut:
    """One cut through the hierarchy, fitted as if its nodes were the cell types."""

    nodes: pd.Index
    studies: pd.Index
    design: Design


def read_labels(source: Source, cell_type_key: str | None, study_key: str | None, spec: HierarchySpec) -> Labels:
    """Resolve the keys and the hierarchy."""
    columns = columns_of(spec)
    if cell_type_key is None:
        finest = columns[-1] if len(columns) > 1 else default_key(source, "cell_type_key", keys.CELL_TYPE)
        cell_type_key = finest or (columns[-1] if columns else keys.CELL_TYPE)
    above = columns[: columns.index(cell_type_key)] if cell_type_key in columns else columns
    node = finest_label(source, [*above, cell_type_key])
    hierarchy = resolve_hierarchy([*above, cell_type_key] if columns else spec, source)

    study_key = study_key or default_key(source, "study_key", keys.STUDY)
    if study_key == cell_type_key:
        raise ValueError(f"`cell_type_key` and `study_key` are both {study_key!r}.")
    study = pd.Series("", node.index) if study_key is None else labels_of(source, study_key)
    return Labels(node, study, hierarchy, [*above, cell_type_key], study_key)


def read_counts(source: Source, layer: str | None) -> Floats:
    """Return dense counts, NaN where unmeasured."""
    counts = source.dense(layer)
    require_counts(ValueRange.of(counts), source, layer)
    return counts


def require_counts_in_each_study(counts: Floats, source: Source, layer: str | None, labels: Labels) -> None:
    """Refuse logarithms and other units. Each study is judged alone, since the counts of the others would hide it."""
    vouched_for = storage.loaded(source.adata.uns.get(ASSUME_COUNTS, False))
    per_cell, from_cells = pd.Series(counts_per_cell(source, counts)), np.zeros(len(counts), dtype=bool)
    if keys.EFFECTIVE_CELLS in source.adata.layers:
        from_cells |= (to_dense(source.matrix(keys.EFFECTIVE_CELLS)) > 0).any(axis=1)
    has_replicates = bool(labels.node.dropna().duplicated().any())
    studies = labels.study.groupby(labels.study.fillna("").to_numpy()).indices
    for name, rows in studies.items():
        own, has_bursts = counts[rows] if len(studies) > 1 else counts, bool(from_cells[rows].any())
        # Cells that were each scaled may be summed, since their bursts tell how much one molecule counts.
        any_unit = vouched_for or (has_bursts and scaled_to_one_total(per_cell[rows]))
        seen = ValueRange.of(own)
        with about_study(name) if len(studies) > 1 else nullcontext():
            # Means per cell can be as small as logarithms, so the unit is judged first.
            is_judged = not any_unit and seen.minimum >= 0 and seen.maximum < np.inf
            if is_judged and (sign := why_rescaled(own, has_bursts=has_bursts, has_replicates=has_replicates)):
                raise ValueError(
                    f"Counts are needed, but {sign}, as in CPM, TPM, means per cell or their logarithms. "
                    f"{way_out_of(source, layer, 'raw counts')} For linear mean profiles, use "
                    "`scsig.pp.reference_from_profiles`. "
                    f"If these are counts after all, set `adata.uns[{ASSUME_COUNTS!r}] = True`."
                )
            require_counts(seen, source, layer, rows)


def usable_nodes(labels: Labels, size_factor: Floats) -> pd.Series:
    """Return each sample's node, NaN for those that cannot be fitted, which are reported."""
    unlabelled = (labels.node.isna() | labels.study.isna()).to_numpy()
    node = labels.node.where(~unlabelled & (size_factor > 0))
    if node.isna().all():
        raise ValueError("No sample has both counts and labels.")
    for left_out, reason in ((unlabelled, "lack a cell type or study"), (size_factor == 0, "have no counts")):
        if left_out.any():
            warn(f"{left_out.sum():,} samples {reason} and are left out: {listing(node.index[left_out])}.")
    if lost := set(labels.node.dropna()) - set(node.dropna()):
        warn(f"No sample is left of {listing(sorted(lost), 30)}.")
    return node


def cut_hierarchy(node: pd.Series, study: pd.Series, size_factor: Floats, hierarchy: Hierarchy) -> list[Cut]:
    """Cut the hierarchy at each depth, from the top down. A sample counts at its own node and all above it."""
    paths = {label: hierarchy.path(label) for label in node.dropna().unique()}
    leaves = set(hierarchy.leaves(paths))
    study_codes, studies = pd.factorize(study, sort=True)
    cuts = []
    for depth in range(max(map(len, paths.values()))):
        at_depth = {
            label: path[: depth + 1][-1] for label, path in paths.items() if depth < len(path) or label in leaves
        }
        codes, nodes = pd.factorize(node.map(at_depth), sort=True)
        cuts.append(
            Cut(
                pd.Index(nodes),
                studies[np.unique(study_codes[codes >= 0])],
                group_samples(codes, study_codes, size_factor),
            )
        )
    return cuts
