"""The linear baselines. Each takes a genes × types signature and one mixture, and returns non-negative weights."""

import numpy as np
from scipy.optimize import nnls

from .._arrays import Floats, Ints
from .interior_point import exact_svr_weights

_NUS = (0.25, 0.5, 0.75)
_COSINE_OF_TWINS = 0.999
_MOST_TYPES_FOR_LIBSVM = 25


def non_negative_least_squares(signature: Floats, mixture: Floats) -> Floats:
    """Minimise ``|signature @ p − mixture|`` over ``p ≥ 0``."""
    return nnls(signature / signature.max(), mixture / mixture.max(), maxiter=30 * signature.shape[1])[0]


def constrained_least_squares(signature: Floats, mixture: Floats) -> Floats:
    """Minimise ``|signature @ p − mixture|`` over ``p ≥ 0`` and ``Σ p ≤ 1``, and append the remainder."""
    # With the remainder as a silent type, Σ p = 1 and the residual is (signature − mixture) @ p. That is homogeneous
    # in p, so any penalty on Σ p − 1 changes only the length of the solution.
    residuals = np.column_stack([signature, np.zeros(len(mixture))]) - mixture[:, None]
    system = np.vstack([residuals / np.linalg.norm(mixture), np.ones(residuals.shape[1])])
    weights = nnls(system, np.append(np.zeros(len(mixture)), 1), maxiter=30 * system.shape[1])[0]
    return weights / weights.sum()


def constrained_on_shared_genes(design: Floats, mixture: Floats, root_weights: Floats) -> Floats:
    """Fit with every column scaled to the same total, as EPIC does, then undo that scaling among the known types."""
    totals = np.where(design.any(axis=0), design.sum(axis=0), np.inf)
    shares = constrained_least_squares(design / totals * root_weights[:, None], mixture / mixture.sum() * root_weights)
    amounts = shares[:-1] / totals
    return np.append(amounts / (amounts.sum() or 1) * shares[:-1].sum(), shares[-1])


def twins(signature: Floats) -> Ints:
    """Return the pairs of types whose profiles are nearly proportional, so that no regression can tell them apart."""
    lengths = np.linalg.norm(signature, axis=0)
    directions = signature / np.where(lengths > 0, lengths, 1)
    return np.argwhere(np.triu(directions.T @ directions, 1) > _COSINE_OF_TWINS)


def linear_least_squares(signature: Floats, mixture: Floats) -> Floats:
    """Regress with an intercept, and zero the negative weights (LLSR)."""
    design = np.column_stack([_standardised(signature), np.ones(len(mixture))])
    return np.maximum(np.linalg.lstsq(design, _standardised(mixture))[0][:-1], 0)


def support_vector_regression(signature: Floats, mixture: Floats) -> Floats:
    """Fit linear ν-SVR at three values of ν, and keep the weights with the lowest error (CIBERSORT)."""
    signature, mixture = _standardised(signature), _standardised(mixture)
    fits = [np.maximum(_svr_weights(signature, mixture, nu), 0) for nu in _NUS]
    candidates = [weights / weights.sum() for weights in fits if weights.any()]
    return min(candidates, key=lambda weights: np.linalg.norm(signature @ weights - mixture), default=fits[0])


def _svr_weights(signature: Floats, mixture: Floats, nu: float) -> Floats:
    # libsvm stops where CIBERSORT does, a little short of the optimum. Past this size it takes up to a million steps.
    if signature.shape[1] > _MOST_TYPES_FOR_LIBSVM:
        return exact_svr_weights(signature, mixture, nu)
    from sklearn.svm import NuSVR

    return NuSVR(nu=nu, kernel="linear").fit(signature, mixture).coef_[0]


def _standardised(values: Floats) -> Floats:
    return (values - values.mean()) / (values.std(ddof=1) or 1)
