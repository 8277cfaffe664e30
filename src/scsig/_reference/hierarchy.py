"""A tree of cell types, from a nested mapping, a YAML file or coarse-to-fine ``obs`` columns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from .._data.messages import listing, warn
from .._data.source import Source

HierarchySpec: TypeAlias = Mapping[Any, Any] | str | os.PathLike | Sequence[str] | None


@dataclass(frozen=True)
class Hierarchy:
    """Each node's parent. A cell type without one stands at the top."""

    parent: dict[str, str] = field(default_factory=dict)

    def path(self, node: str) -> list[str]:
        """Return the nodes from the top down to ``node``."""
        return [*self.path(self.parent[node]), node] if node in self.parent else [node]

    def lineages(self, labels: Iterable[str]) -> dict[str, list[str]]:
        """Map each node above any of ``labels`` to the leaves below it."""
        below: dict[str, list[str]] = {}
        for leaf in self.leaves(labels):
            for node in self.path(leaf)[:-1]:
                below.setdefault(node, []).append(leaf)
        return dict(sorted(below.items()))

    def leaves(self, labels: Iterable[str]) -> list[str]:
        """Return, sorted, those of ``labels`` that have none of the others below them."""
        present = set(labels)
        return sorted(present - {node for label in present for node in self.path(label)[:-1]})

    def restricted_to(self, labels: Iterable[str]) -> Hierarchy:
        """Drop the branches that lead to none of ``labels``. Labels that the tree lacks stand at its top."""
        present, nodes = set(labels), {*self.parent, *self.parent.values()}
        if self.parent and not present & nodes:
            raise ValueError(
                f"The hierarchy ({listing(sorted(nodes))}) names none of the cell types ({listing(sorted(present))})."
            )
        kept = {child: parent for label in present for parent, child in pairwise(self.path(label))}
        if (unused := self.parent.keys() - kept.keys() - present) and (unplaced := present - nodes):
            warn(
                f"The hierarchy lacks {listing(sorted(unplaced))}, now at its top, and has no data for "
                f"{listing(sorted(unused))}. Check the spelling."
            )
        return Hierarchy(dict(sorted(kept.items())))


def columns_of(spec: HierarchySpec) -> list[str]:
    """Return the ``obs`` columns that ``spec`` names, if it has that form."""
    return list(spec) if isinstance(spec, Sequence) and not isinstance(spec, str) else []


def resolve_hierarchy(spec: HierarchySpec, source: Source) -> Hierarchy:
    """Read a nested mapping, the path of a YAML file that holds one, or a list of columns of ``source``."""
    if spec is None:
        return Hierarchy()
    if columns := columns_of(spec):
        rows = pd.concat([labels_of(source, column) for column in columns], axis="columns").drop_duplicates()
        # A finer column may repeat a coarser label, or be empty.
        paths = (dict.fromkeys(label for label in row if pd.notna(label)) for row in rows.to_numpy())
        return _from_edges(edge for path in paths for edge in pairwise(path))
    tree = _read_yaml(Path(spec)) if isinstance(spec, str | os.PathLike) else spec
    if not isinstance(tree, Mapping):
        raise TypeError(f"A hierarchy is a nested mapping, a YAML file of one or a list of obs columns, not {spec!r}.")
    return _from_edges(_edges(tree, None))


def labels_of(source: Source, key: str) -> pd.Series:
    """Return an ``obs`` column as text, NaN where a label is missing or empty."""
    labels = source.column(key).astype(object).map(str, na_action="ignore").astype(object)
    return labels.where(labels != "")


def finest_label(source: Source, columns: list[str]) -> pd.Series:
    """Return each sample's label in the last of ``columns`` that has one."""
    label = labels_of(source, columns[0])
    for column in columns[1:]:
        finer = labels_of(source, column)
        label = finer.where(finer.notna(), label)
    return label


def _read_yaml(path: Path) -> Any:
    import yaml

    try:
        # The base loader keeps labels such as `NO` and `1.10` as text.
        tree = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no hierarchy file {str(path)!r}. Pass obs columns as a list.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"The hierarchy file {str(path)!r} is not valid YAML: {error}") from None
    if isinstance(tree, dict) and isinstance(tree.get("name"), str):
        del tree["name"]  # R's data.tree writes the name of the root there.
    return tree


def _edges(branch: Any, parent: str | None) -> Iterator[tuple[str, str]]:
    if isinstance(branch, Mapping):
        for node, below in branch.items():
            yield from _edges(str(node), parent)
            yield from _edges(below, str(node))
    elif isinstance(branch, Iterable) and not isinstance(branch, str):
        for item in branch:
            yield from _edges(item, parent)
    elif parent is not None and branch not in (None, "", "~", "null", parent):
        yield parent, str(branch)


def _from_edges(edges: Iterable[tuple[str, str]]) -> Hierarchy:
    tree = Hierarchy()
    for parent, child in edges:
        if child in tree.path(parent):
            raise ValueError(f"In the hierarchy, {child!r} lies both above and below {parent!r}.")
        if tree.parent.setdefault(child, parent) != parent:
            raise ValueError(f"In the hierarchy, {child!r} lies under both {tree.parent[child]!r} and {parent!r}.")
    return tree
