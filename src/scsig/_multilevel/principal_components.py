"""Principal components of expression in which many values are unmeasured."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from .._arrays import Bools, Floats, Ints

# The rank of the fit that stands in for unmeasured values. At 2, further structure would leak into the two shown.
_FILL_RANK = 8
_SWEEPS = 12


@dataclass(frozen=True)
class Components:
    """The first two principal components."""

    scores: Floats  # samples × 2; NaN for a sample that measured none of the genes
    variance_shares: Floats  # 2
    n_samples: int  # that were meant to be placed

    @property
    def placed(self) -> Bools:
        """Mark the samples that have scores."""
        return ~np.isnan(self.scores[:, 0])


def most_variable(values: Floats, by_name: Ints, n_genes: int) -> Ints:
    """Return the columns with the largest sums of squares, which favours genes that many samples measured."""
    if n_genes < 2:
        raise ValueError(f"`n_genes` must be at least 2, not {n_genes}.")
    centred = _centred(values, ~np.isnan(values))
    squares = np.einsum("sg,sg->g", centred, centred)
    return by_name[np.argsort(-squares[by_name], kind="stable")[:n_genes]]


def principal_components(values: Floats, n_samples: int | None = None) -> Components:
    """Decompose samples × genes ``values``. Without NaN, this is ordinary PCA."""
    measured = ~np.isnan(values)
    placed = measured.any(axis=1)
    values, measured = values[placed].astype(float), measured[placed]
    scores, shares = np.full((placed.size, 2), np.nan), np.zeros(2)
    scores[placed] = 0
    if (centred := _centred(values, measured)).any():
        if not measured.all():
            centred = _filled(centred, measured)
            centred -= centred.mean(axis=0)
        leading = _scores(centred, 2)
        scores[placed, : leading.shape[1]] = leading
        shares = (scores[placed] ** 2).sum(axis=0) / (centred**2).sum()
    return Components(scores, shares, n_samples or len(scores))


def _centred(values: Floats, measured: Bools) -> Floats:
    centred = np.where(measured, values, 0)
    centred -= centred.sum(axis=0) / np.maximum(measured.sum(axis=0), 1).astype(values.dtype)
    centred *= measured
    return centred


def _scores(centred: Floats, rank: int) -> Floats:
    tall = centred.shape[0] > centred.shape[1]
    gram = centred.T @ centred if tall else centred @ centred.T
    squares, vectors = eigh(gram, subset_by_index=(max(len(gram) - rank, 0), len(gram) - 1))
    scores = (centred @ vectors if tall else vectors * np.sqrt(np.maximum(squares, 0)))[:, ::-1]
    # A component's sign is arbitrary: point its longer tail to the right, whatever the order of the samples.
    return scores * np.where((scores**3).sum(axis=0) < 0, -1, 1)


def _filled(centred: Floats, measured: Bools) -> Floats:
    """Fill the gaps by alternating ridge regressions. Genes' means would drag sparse samples to the centre."""
    weights = measured.astype(np.float32)
    data = centred.astype(np.float32)
    scores = _scores(centred, min(_FILL_RANK, max(len(centred) // 4, 1)))
    scores = (scores / np.maximum(scores.std(axis=0), 1e-6)).astype(np.float32)
    for _ in range(_SWEEPS):
        coefficients = _ridge(data.T, weights.T, np.column_stack([np.ones_like(scores[:, 0]), scores]))
        means, loadings = coefficients[:, 0], coefficients[:, 1:]
        scores = _ridge(data - weights * means, weights, loadings)
    return np.where(measured, centred, means + scores @ loadings.T)


def _ridge(targets: Floats, weights: Floats, predictors: Floats) -> Floats:
    """Regress each row of ``targets`` on ``predictors``, over the entries that have weight."""
    rank = predictors.shape[1]
    products = (predictors[:, :, None] * predictors[:, None, :]).reshape(-1, rank * rank)
    normal = (weights @ products).reshape(-1, rank, rank) + np.eye(rank, dtype=np.float32)
    return np.linalg.solve(normal, (targets @ predictors)[..., None])[..., 0]
