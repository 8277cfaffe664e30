"""How many of a pseudobulk's counts come at once.

Thirty counts in one cell are one event, and thirty counts in thirty cells are thirty. The burst size b is the variance
of a gene's count between a sample's cells over its mean. A sum of y counts is then as much evidence as y / b.
"""

from itertools import pairwise

import numpy as np

from .._arrays import Floats, Ints
from .design import Design

_STEPS_PER_DOUBLING = 8  # Burst sizes are rounded, so that equal counts can share one fit.
_LEAST_SIGHTINGS = 20
# A gene that is seen in one cell only is usually one molecule. If its typical value is this high, cells were scaled.
_LEAST_RESCALING = 2.0
# A few cells understate how large bursts get, so this many events are discounted, but never over half of them.
_DOUBTED_EVENTS = 1.0
# Smaller bursts are common, so the prior that all genes share allows for them.
_COMMON_BURST = 10.0
_WIDENING_PER_LOG_BURST = 1.5
# What one cell may add to a sum unnoticed: so many counts, or more if the genes that most samples lack show it.
_UNSEEN_BURST = 40.0
_BURST_PER_PATCHY_COUNT, _LEAST_PATCHY_COUNTS = 10.0, 100
_DEPTH_OF_BULK = 400.0  # counts per detected gene, above which a sample passes for bulk whatever the others lack
# What one sample has beyond this multiple of the type's other samples may also be one cell's, such as a red blood cell.
_MOST_BETWEEN_SAMPLES = 10.0


def burst_sizes(
    counts: Floats, effective_cells: Floats, n_cells: Floats, cell_type: Ints, study: Ints
) -> tuple[Floats, Floats]:
    """Return the burst size of samples × genes ``counts``, in molecules, and each sample's counts per molecule.

    ``effective_cells`` is (Σ y)² / Σ y² over a sample's cells, and 0 or NaN where that is unknown.
    """
    burst, per_molecule = np.ones(counts.shape, np.float32), np.ones(len(counts))
    for code in np.unique(study):
        rows = np.flatnonzero((study == code) & (n_cells > 0) & (effective_cells > 0).any(axis=1))
        if not (n_cells[rows] > 1).any():  # Then the spread between cells is the overdispersion itself.
            continue
        row_type = np.unique(cell_type[rows], return_inverse=True)[1]
        total, squares = np.zeros((2, row_type.max() + 1, counts.shape[1]))
        for row, own in zip(rows, row_type, strict=True):
            found = np.fmax(counts[row], 0, dtype=float)
            total[own] += found
            squares[own] += found**2 / np.fmax(effective_cells[row], 1)
        of_types, per_molecule[rows] = _of_one_study(
            total, squares, np.bincount(row_type, n_cells[rows])[:, None] * 1.0
        )
        burst[rows] = of_types[row_type]
    return burst, per_molecule


def effective_cells_from(counts: Floats, expressing: Floats) -> Floats:
    """Estimate (Σ y)² / Σ y² from the number of ``expressing`` cells, whose counts are taken to be geometric."""
    mean = np.fmax(counts / np.fmax(expressing, 1), 1)
    return expressing * mean / (2 * mean - 1)


def unseen_burst(counts: Floats) -> float:
    """Return the counts of a gene that may be one cell's, if these samples of one study are sums of cells.

    Genes that most samples lack show what a few cells add: a few counts with UMIs, and a hundred reads without.
    """
    patchy = counts[(counts > 0) & (2 * (counts == 0).sum(axis=0) >= len(counts))]
    shown = _BURST_PER_PATCHY_COUNT * np.quantile(patchy, 0.75) if len(patchy) >= _LEAST_PATCHY_COUNTS else 0.0
    return max(float(shown), _UNSEEN_BURST)


def too_shallow_for_bulk(counts: Floats, burst: float) -> bool:
    """Tell whether some sample's average detected gene falls short of half a ``burst``, as it does in a few cells."""
    detected, least = counts > 0, np.clip(burst / 2, _UNSEEN_BURST, _DEPTH_OF_BULK)
    return bool((counts.sum(axis=1, where=detected) < least * detected.sum(axis=1)).any())


def unseen_bursts_of_means(steps: Floats) -> Floats:
    """Return the burst that each profile may hide. One of a few whole ``steps`` a gene is the mean of few cells."""
    is_of_counts = ~(np.abs(steps - np.rint(steps)) > 0.01).any(axis=1)
    is_shallow = np.array([too_shallow_for_bulk(row[None], _UNSEEN_BURST) for row in steps])
    return np.where(is_of_counts & is_shallow, _UNSEEN_BURST, 0.0)


def burst_share(counts: Floats, unseen: Floats, design: Design) -> Floats:
    """Return the genes × types size of the burst that a type's sums may hide, relative to its counts of the gene.

    That is the ``unseen`` burst, plus the excess of a sample that stands far above the type's others. It is 0 for a
    type with a sample that can hide none.
    """
    share = np.zeros((design.n_types, counts.shape[1]))
    for own, (start, end) in enumerate(pairwise(design.unit_start[design.type_start])):
        rows = design.samples[start:end]
        if least := unseen[rows].min():
            found, depth = np.fmax(counts[rows], 0), design.size_factor[start:end, None] * ~np.isnan(counts[rows])
            total, others_depth = found.sum(axis=0), np.maximum(depth.sum(axis=0) - depth, 1e-9)
            excess = found - _MOST_BETWEEN_SAMPLES * depth * (total - found + 1) / others_depth
            share[own] = (least + excess.max(axis=0).clip(min=0)) / np.maximum(total, 1)
    return share.T


def abundance_scales(burst: Floats, design: Design, common_scale: float) -> Floats:
    """Return the genes × types scale of the prior of α, from the bursts of genes × sorted samples.

    A type whose few cells show no burst of b molecules may lack the gene, or may have b times what is usual for a gene
    that is seen so rarely. The prior is wider for large b, to allow both. Otherwise it would call the type surely low,
    and make the gene a marker of whichever type happened to get the bursts.
    """
    starts = design.unit_start[design.type_start]
    widening = _WIDENING_PER_LOG_BURST * np.log1p((burst - 1) / _COMMON_BURST)
    return np.hypot(common_scale, np.add.reduceat(widening, starts[:-1], axis=1) / np.diff(starts))


def _of_one_study(total: Floats, squares: Floats, n_cells: Floats) -> tuple[Floats, float]:
    """Return the burst sizes of types × genes, from their cells' sums and sums of squares, and a molecule's count."""
    tiny = np.finfo(float).tiny
    events = total**2 / np.maximum(squares, tiny)
    sightings = total[(total > 0) & (events < 1.001)]
    per_molecule = float(np.median(sightings)) if len(sightings) >= _LEAST_SIGHTINGS else 1.0
    per_molecule = per_molecule if per_molecule >= _LEAST_RESCALING else 1.0

    spread, expected = squares - total**2 / n_cells, total * (1 - 1 / n_cells)
    own = spread / np.maximum(expected, tiny)
    # A type with few events cannot show its own burst size, so the gene's in all types counts as one more event.
    of_gene = spread.sum(axis=0) / np.maximum(expected.sum(axis=0), tiny)
    burst = np.maximum(
        (events * own + of_gene) / (events + 1), own * (1 + _DOUBTED_EVENTS / np.maximum(events, _DOUBTED_EVENTS))
    )
    # One cell shows no spread. Its count is as few events as the gene's variation between cells allows, down to one.
    of_means = (total * expected / n_cells).sum(axis=0)
    squared_variation = np.divide(spread.sum(axis=0), of_means, out=np.ones_like(of_means), where=of_means > 0)
    burst = np.where(n_cells > 1, burst, np.maximum(of_gene, total * squared_variation.clip(max=1)))
    steps = np.rint(np.log2(np.maximum(burst / per_molecule, 1)) * _STEPS_PER_DOUBLING)
    return np.exp2(steps / _STEPS_PER_DOUBLING), per_molecule
