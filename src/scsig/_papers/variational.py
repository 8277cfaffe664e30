"""BLADE as published: collapsed variational inference, with its hyperparameters chosen by empirical Bayes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from .._arrays import Floats, Seed
from .._parallel import map_blocks, thread_count
from .variational_bound import BladeSetting, Problem
from .variational_optimiser import HISTORY, Optimum, maximise

__all__ = ["PAPER_GRID", "BladeSetting", "VariationalFit", "fit_variational", "purify_variational", "working_bytes"]

PAPER_GRID = tuple(
    BladeSetting(*values)
    for values in itertools.product((1.0, 10.0), (0.1, 0.5, 1.0, 5.0, 10.0), (1.0, 0.5, 0.1), (1.0, 0.5, 0.3))
)
_SAMPLES_TO_CHOOSE_ON = 10
_LEAST_LOG_SD = 0.01
# Changes in log likelihood for each value of the bulk. The looser one is enough to choose between settings.
_TOLERANCE, _TOLERANCE_TO_CHOOSE = 1e-6, 1e-3
_VALUES_IN_A_BLOCK = 30_000


@dataclass(frozen=True)
class VariationalFit:
    """The variational posterior: ``f ~ Dirichlet(dirichlet)`` and ``log x ~ Normal(nu, omega²)``."""

    dirichlet: Floats  # samples × types
    nu: Floats  # samples × genes × types
    omega: Floats  # genes × types
    setting: BladeSetting
    bounds: Floats  # One for each setting offered, on the samples that chose between them.
    bound: float  # Of this fit, on all samples.
    converged: bool


def fit_variational(
    log_bulk: Floats,
    log_mean: Floats,
    log_sd: Floats,
    *,
    settings: Sequence[BladeSetting] = PAPER_GRID,
    restarts: int = 3,
    rng: Seed = 0,
) -> VariationalFit:
    """Choose the setting with the highest bound on a subset of samples, then fit all samples with it.

    ``log_bulk`` is samples × genes, on the scale of the genes × types moments, and NaN where unmeasured. The final
    fit is the best of ``restarts`` climbs: one from equal fractions and the others from random ones.
    """
    if not len(settings) or restarts < 1:
        raise ValueError("Variational BLADE needs at least one setting and one restart.")
    problem = _problem(log_bulk, log_mean, log_sd, settings[0])
    # Going by rank, and not by position, makes the result independent of the order of samples and types.
    sample_rank = np.nansum(log_bulk, axis=1).argsort(kind="stable").argsort()
    type_rank = log_mean.sum(axis=0).argsort(kind="stable").argsort()

    bounds = None
    if len(settings) > 1:
        spaced = np.linspace(0, len(log_bulk) - 1, min(len(log_bulk), _SAMPLES_TO_CHOOSE_ON)).round()
        bounds = _bounds(replace(problem, log_bulk=problem.log_bulk[np.isin(sample_rank, spaced)]), settings)
        problem = replace(problem, setting=settings[int(np.nanargmax(bounds))])

    logits = np.random.default_rng(rng).normal(size=(restarts, len(sample_rank), len(type_rank)))
    logits[0] = 0
    starts = softmax(logits[:, sample_rank][:, :, type_rank], axis=2)
    climbs = map_blocks(
        lambda part: _climb(problem, starts[part.start], _TOLERANCE), restarts, 1, description="Fitting"
    )
    best = max(climbs, key=lambda climb: climb.bound)
    point = problem.view(best.vector)
    return VariationalFit(
        dirichlet=point.dirichlet(),
        nu=point.nu,
        omega=np.exp(point.log_omega),
        setting=problem.setting,
        bounds=np.array([best.bound]) if bounds is None else bounds,
        bound=best.bound,
        converged=best.converged,
    )


def purify_variational(
    log_bulk: Floats, log_mean: Floats, log_sd: Floats, dirichlet: Floats, setting: BladeSetting
) -> tuple[Floats, Floats]:
    """Return ν (samples × genes × types, single precision) and ω (genes × types) of any genes, given the fractions."""
    nu, omega = np.empty((len(log_bulk), *log_mean.shape), dtype=np.float32), np.empty(log_mean.shape)
    whole = _problem(log_bulk, log_mean, log_sd, setting)

    def purify(genes: slice) -> None:
        problem = whole.of_genes(genes)
        optimum = maximise(problem, _start(problem, dirichlet), tolerance=_TOLERANCE, hold_fractions=True)
        point = problem.view(optimum.vector)
        nu[:, genes], omega[genes] = point.nu, np.exp(point.log_omega)

    map_blocks(purify, len(log_mean), max(1, _VALUES_IN_A_BLOCK // dirichlet.size), description="Purifying")
    return nu, omega


def working_bytes(n_samples: int, n_genes: int, n_types: int, restarts: int) -> float:
    """Return the memory that :func:`fit_variational` needs."""
    vectors = (HISTORY + 10) * min(restarts, thread_count()) + restarts
    return 8.0 * vectors * n_samples * n_genes * n_types


def _problem(log_bulk: Floats, log_mean: Floats, log_sd: Floats, setting: BladeSetting) -> Problem:
    log_bulk, log_mean, log_sd = (np.array(array, dtype=float, order="C") for array in (log_bulk, log_mean, log_sd))
    log_variance = np.maximum(log_sd, _LEAST_LOG_SD) ** 2
    bulk_variance = _bulk_variance(log_bulk, log_mean, log_variance)
    return Problem(log_bulk, log_mean, log_variance, bulk_variance, float(bulk_variance.mean()), setting)


def _bulk_variance(log_bulk: Floats, log_mean: Floats, log_variance: Floats) -> Floats:
    """Return each gene's variance between samples, of which the noise is a multiple."""
    # One sample has no variance, so what the reference predicts for an even mixture adds a degree of freedom.
    predicted = np.sum(softmax(log_mean, axis=1) ** 2 * log_variance, axis=1)
    n_measured = np.maximum(np.isfinite(log_bulk).sum(axis=0), 1)
    squares = np.nansum((log_bulk - np.nansum(log_bulk, axis=0) / n_measured) ** 2, axis=0)
    return (squares + predicted) / n_measured


def _bounds(problem: Problem, settings: Sequence[BladeSetting]) -> Floats:
    n_samples, n_types = len(problem.log_bulk), problem.log_mean.shape[1]
    equal = np.full((n_samples, n_types), 1 / n_types)

    def bound(part: slice) -> float:
        return _climb(replace(problem, setting=settings[part.start]), equal, _TOLERANCE_TO_CHOOSE).bound

    return np.array(map_blocks(bound, len(settings), 1, description="Choosing a setting"))


def _climb(problem: Problem, fractions: Floats, tolerance: float) -> Optimum:
    # For the starting values, each gene counts as one observation of the fractions.
    return maximise(
        problem, _start(problem, fractions * (len(problem.log_mean) + fractions.shape[1])), tolerance=tolerance
    )


def _start(problem: Problem, dirichlet: Floats) -> Floats:
    vector = np.empty(problem.n_parameters)
    point = problem.view(vector)
    point.nu[:] = problem.log_mean
    point.log_omega[:] = np.log(problem.log_variance / (1 + problem.log_variance)) / 2
    point.logits[:] = np.log(dirichlet)
    point.log_total[:] = np.log(dirichlet.sum(axis=1, keepdims=True))
    return vector
