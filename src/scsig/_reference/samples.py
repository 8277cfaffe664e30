"""What a multilevel fit reads from the user's data: counts, depths and labels, checked."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data import keys
from .._data.groups import about_study
from .._data.messages import listing, warn
from .._data.scale import ASSUME_COUNTS, ValueRange, require_counts
from .._data.source import Source, to_dense
from .._multilevel.bursts import burst_sizes
from .._multilevel.design import Design, group_samples
from .._normalisation.absent_genes import find_unmeasured
from .cell_types import default_key
from .hierarchy import Hierarchy, HierarchySpec, columns_of, finest_label, labels_of, resolve_hierarchy
from .units import cells_of

_MOST_COUNTS_OF_A_MEAN = 2e5  # Few protocols find more molecules in a cell.
_SHARE_OF_TINY_VALUES = 0.4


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


def refuse_means(counts: Floats, source: Source, labels: Labels) -> None:
    """Refuse a study of averages over cells, in which most genes that were found have a fraction of a count."""
    for name, rows in labels.study.groupby(labels.study.to_numpy()).indices.items():
        found = (counts[rows] > 0).sum(axis=1)
        if found.any() and np.median(np.nansum(counts[rows], axis=1)) < _MOST_COUNTS_OF_A_MEAN:
            tiny = ((counts[rows] > 0) & (counts[rows] < 0.5)).sum(axis=1)
            if tiny.sum() > _SHARE_OF_TINY_VALUES * found.sum() and ASSUME_COUNTS not in source.adata.uns:
                raise ValueError(
                    f"Summed counts are needed, but {tiny.sum() / found.sum():.0%} of the values above 0"
                    f"{f' in study {name!r}' if name else ''} are below 0.5, so they look like means per cell. Pass "
                    "mean profiles to `scsig.pp.reference_from_profiles`, or sum the cells with `scsig.pp.pseudobulk`. "
                    f"If these are counts after all, set `adata.uns[{ASSUME_COUNTS!r}] = True`."
                )


def require_counts_in_each_study(counts: Floats, source: Source, layer: str | None, labels: Labels) -> None:
    """Refuse a study of logarithms, which the high counts of the others would hide."""
    for name, rows in labels.study.groupby(labels.study.to_numpy()).indices.items():
        if ValueRange(0, np.fmax.reduce(counts[rows], axis=None, initial=0), False).why_not_counts():
            with about_study(name):
                require_counts(ValueRange.of(counts[rows]), source, layer, rows)


def blank_filled_zeros(counts: Floats, source: Source, labels: Labels) -> Floats:
    """Put NaN where an outer join seems to have filled in zeros, which would make false markers."""
    labelled = (labels.node.notna() & labels.study.notna()).to_numpy()
    study, names = pd.factorize(labels.study[labelled])
    judged = keys.MEASURED in source.adata.varm or "study_key" in source.adata.uns.get(keys.PSEUDOBULK, {})
    if judged or len(names) < 2 or np.isnan(counts.sum()):
        return counts
    cell_type = pd.factorize(labels.node[labelled])[0]
    unmeasured = find_unmeasured(counts if labelled.all() else counts[labelled], study, cell_type)
    if unmeasured.any():
        warn(
            f"In {listing(names[unmeasured.any(axis=1)])}, {unmeasured.any(axis=0).sum():,} genes have no count "
            "although other studies say they should, and are taken as not measured. `scsig.pp.concat_studies` "
            "records what was measured; `infer_unmeasured=False` keeps the zeros."
        )
        counts = counts.copy()  # It may be the user's own array.
        counts[labelled] = np.where(unmeasured[study], np.nan, counts[labelled])
    return counts


def read_bursts(source: Source, counts: Floats, labels: Labels) -> tuple[Floats | None, Floats]:
    """Return each count's burst size, if `pp.pseudobulk` saw the cells, and each sample's counts per molecule."""
    if keys.EFFECTIVE_CELLS not in source.adata.layers or not source.has_column(keys.N_CELLS):
        return None, np.ones(len(counts))
    cell_type, study = (pd.factorize(column)[0] for column in (labels.node, labels.study))
    return burst_sizes(counts, to_dense(source.matrix(keys.EFFECTIVE_CELLS)), cells_of(source), cell_type, study)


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
