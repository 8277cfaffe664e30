"""Normal equations over a gene's types and studies, in which only a type and a study are ever coupled.

The more numerous kind is eliminated one by one, and only the other is inverted. So the cost is linear in the number of
types for a given number of studies, and the other way round. Vectors hold the types first, then the studies.
"""

from typing import NamedTuple

import numpy as np

from .._arrays import Floats, Ints
from .._linalg import invert
from .._parallel import kernel
from .compiling import inlined
from .design import Design


class Graph(NamedTuple):
    """The units as edges between "kept" nodes, the fewer of types and studies, and "eliminated" ones."""

    first_kept: int  # where the kept nodes begin in a vector
    n_kept: int
    first_eliminated: int
    unit_kept: Ints  # per unit: its kept node, from 0
    units: Ints  # sorted by their eliminated node
    start: Ints  # eliminated nodes + 1: where each begins in `units`


def graph_of(design: Design) -> Graph:
    """Choose which kind of node to keep."""
    if design.n_types <= design.n_studies:
        return Graph(0, design.n_types, design.n_types, design.unit_type, design.units_by_study, design.study_start)
    return Graph(design.n_types, design.n_studies, 0, design.unit_study, np.arange(design.n_units), design.type_start)


@inlined
def kept_covariance(graph: Graph, diagonal: Floats, coupling: Floats) -> Floats:
    """Return the covariance of the kept nodes, given a precision matrix as its ``diagonal`` and an entry per unit."""
    first_kept, n_kept, first_eliminated, unit_kept, units, start = graph
    matrix = np.zeros((n_kept, n_kept))
    for kept in range(n_kept):
        matrix[kept, kept] = diagonal[first_kept + kept]
    for node in range(len(start) - 1):
        for one in range(start[node], start[node + 1]):
            unit = units[one]
            share = coupling[unit] / diagonal[first_eliminated + node]
            for another in range(start[node], start[node + 1]):
                other = units[another]
                matrix[unit_kept[unit], unit_kept[other]] -= share * coupling[other]
    invert(matrix)
    return matrix


@kernel
def solve(graph: Graph, diagonal: Floats, coupling: Floats, covariance: Floats, shift: Floats) -> Floats:
    """Return the inverse of the precision matrix times ``shift``. ``covariance`` is that of `kept_covariance`."""
    first_kept, n_kept, first_eliminated, unit_kept, units, start = graph
    reduced, solution = np.empty(n_kept), np.zeros(len(shift))
    for kept in range(n_kept):
        reduced[kept] = shift[first_kept + kept]
    for node in range(len(start) - 1):
        here = first_eliminated + node
        for one in range(start[node], start[node + 1]):
            reduced[unit_kept[units[one]]] -= coupling[units[one]] * shift[here] / diagonal[here]
    for kept in range(n_kept):
        total = 0.0
        for other in range(n_kept):
            total += covariance[kept, other] * reduced[other]
        solution[first_kept + kept] = total
    for node in range(len(start) - 1):
        total = shift[first_eliminated + node]
        for one in range(start[node], start[node + 1]):
            total -= coupling[units[one]] * solution[first_kept + unit_kept[units[one]]]
        solution[first_eliminated + node] = total / diagonal[first_eliminated + node]
    return solution


@kernel
def variances(graph: Graph, diagonal: Floats, coupling: Floats, covariance: Floats) -> Floats:
    """Return the diagonal of the inverse of the precision matrix."""
    first_kept, n_kept, first_eliminated, unit_kept, units, start = graph
    variance = np.empty(len(diagonal))
    for kept in range(n_kept):
        variance[first_kept + kept] = covariance[kept, kept]
    for node in range(len(start) - 1):
        total = own = diagonal[first_eliminated + node]
        for one in range(start[node], start[node + 1]):
            for another in range(start[node], start[node + 1]):
                unit, other = units[one], units[another]
                total += coupling[unit] * coupling[other] * covariance[unit_kept[unit], unit_kept[other]]
        variance[first_eliminated + node] = total / own**2
    return variance
