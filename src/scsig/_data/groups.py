"""Sort cells into groups by their labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._arrays import Ints
from .messages import listing, warn
from .source import as_labels

_CELLS_TO_GLANCE_AT = 2_000


@dataclass(frozen=True)
class Groups:
    """The observed combinations of labels, in the order of their categories."""

    of_cell: Ints  # cells; -1 where a label is missing
    labels: pd.DataFrame  # groups × label columns
    member: Ints  # groups; one cell of each

    def __len__(self) -> int:
        return len(self.member)

    def sum(self, values: np.ndarray | None = None) -> np.ndarray:
        """Sum a value per cell within each group, or count the cells."""
        return np.bincount(self.of_cell + 1, values, minlength=len(self) + 1)[1:]

    def share_one_value(self, column: pd.Series) -> bool:
        """Tell whether ``column`` is constant within every group."""
        # Most columns that vary give themselves away in the first cells.
        for n_cells in (_CELLS_TO_GLANCE_AT, len(column)):
            group, values = self.of_cell[:n_cells], column.iloc[:n_cells]
            try:
                codes = values.array.codes if isinstance(values.array, pd.Categorical) else values.factorize()[0]
            except TypeError:  # Lists and arrays are no labels.
                return False
            typical = np.empty(len(self) + 1, dtype=codes.dtype)
            typical[group] = codes
            if ((typical[group] != codes) & (group >= 0)).any():
                return False
        return True


def find_groups(columns: dict[str, pd.Series], noun: str = "cell") -> Groups:
    """Group cells by all ``columns``, and warn of those left out for a missing label."""
    labels = {key: as_labels(column) for key, column in columns.items()}
    n_cells = len(next(iter(labels.values())))
    of_cell, n_groups, unlabelled = np.zeros(n_cells, dtype=np.int64), 1, np.zeros(n_cells, dtype=bool)
    for column in labels.values():
        unlabelled |= column.codes < 0
        of_cell, n_groups = of_cell * len(column.categories) + column.codes, n_groups * len(column.categories)
        if n_groups > n_cells:  # Renumber, so that the codes of many columns never overflow.
            observed, of_cell = np.unique(of_cell, return_inverse=True)
            n_groups = len(observed)
    if unlabelled.any():
        incomplete = listing(key for key, column in labels.items() if column.isna().any())
        if unlabelled.all():
            raise ValueError(f"Every {noun} lacks a label in one of these columns: {incomplete}.")
        warn(f"{unlabelled.sum():,} of {n_cells:,} {noun}s lack a label in {incomplete} and are left out.")
        of_cell[unlabelled] = -1
    member = np.full(n_groups + 1, -1)
    member[of_cell] = np.arange(n_cells)
    observed = member[:-1] >= 0
    renumbered = np.append(np.cumsum(observed) - 1, -1).astype(np.int32)
    member = member[:-1][observed]
    table = pd.DataFrame({key: column[member].remove_unused_categories() for key, column in labels.items()})
    return Groups(renumbered[of_cell], table, member)


@contextmanager
def about_study(name: object) -> Iterator[None]:
    """Put the name of a study into the errors about it."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        kind = next(kind for kind in (KeyError, TypeError, ValueError) if isinstance(error, kind))
        raise kind(f"Study {str(name)!r}: {error.args[0]}") from error
