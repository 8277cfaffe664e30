"""Variational BLADE on a real cohort. It has no free scale and cannot weigh genes, so the default engine gives both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import polygamma

from .._arrays import Floats, Ints, Seed
from .._deconvolution.engine import Lesson
from .._deconvolution.inputs import Cohort, Samples
from .._deconvolution.likelihood import PSEUDO_READS
from .._deconvolution.model import Model
from .._deconvolution.posterior import Amounts
from .._deconvolution.profiles import given_departure
from .._deconvolution.purification import Divider
from .variational import BladeSetting, VariationalFit, fit_variational, purify_variational

_PSEUDO_READS = 8
_LEAST_RELATIVE_WEIGHT = 0.1  # Of the heaviest gene's.


def refit(
    cohort: Cohort,
    model: Model,
    lesson: Lesson,
    start: Amounts,
    *,
    settings: Sequence[BladeSetting],
    restarts: int,
    rng: Seed,
) -> tuple[Lesson, Amounts, Divider, VariationalFit]:
    """Replace the types' amounts by the paper's estimate. Unexplained content, which it lacks, stays as it was."""
    is_type, n_components = model.components.is_type, len(model.components)
    scale = start.values[:, is_type].sum(axis=1, keepdims=True)
    genes = np.flatnonzero(lesson.learnt.weights >= _LEAST_RELATIVE_WEIGHT * lesson.learnt.weights.max())
    problem = _problem(model.of_genes(genes), cohort.take(lesson.columns[genes]), scale)
    fit = fit_variational(*problem, settings=settings, restarts=restarts, rng=rng)

    values, variance = start.values.copy(), np.zeros_like(start.values)
    values[:, is_type] = scale * fit.dirichlet / fit.dirichlet.sum(axis=1, keepdims=True)
    variance[:, is_type] = polygamma(1, fit.dirichlet)
    amounts = replace(start, values=values, covariance=variance[:, :, None] * np.eye(n_components))
    weights = np.isin(np.arange(len(lesson.columns)), genes).astype(float)
    learnt = replace(lesson.learnt, weights=weights, centre_covariance=np.zeros((n_components, n_components)))

    def divide(model: Model, samples: Samples, amounts: Floats, columns: Ints) -> Floats:
        log_bulk, log_mean, log_sd = _problem(model, samples, scale)
        dirichlet = fit.dirichlet * amounts[:, is_type] / values[:, is_type]
        moved = purify_variational(log_bulk, log_mean, log_sd, dirichlet, fit.setting)[0] - log_mean
        parts = (amounts.T[:, :, None] * model.profiles[:, None, :]).astype(np.float32)
        # A typical sum of log-normal parts lies between the sum of their medians (-v/2) and that of their means (0).
        parts[is_type] *= np.exp(moved.transpose(2, 0, 1) - model.sample_variance[is_type, None, :] / 4)
        # The paper leaves much of each value to noise, but profiles must add up to the bulk. Scaling all types alike
        # would move those that hardly make the gene.
        pseudo_count = PSEUDO_READS * samples.one_read + np.float32(1e-12)
        departure = np.nan_to_num(np.log((samples.expression + pseudo_count) / (parts.sum(axis=0) + pseudo_count)))
        return given_departure(parts, _variance(model), lesson.centre.mismatch, departure, samples.one_read)

    return replace(lesson, learnt=learnt, converged=fit.converged), amounts, divide, fit


def _problem(model: Model, samples: Samples, scale: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the log bulk, and the types' log means and SDs."""
    is_type, is_open = model.components.is_type, model.components.is_open
    # Fractions sum to one, so y + c = Σ f (x + c). Without c, the zeros of shallow samples decide the fit.
    offset = max(_PSEUDO_READS * float(np.median(samples.one_read / scale)), float(np.finfo(np.float32).tiny))
    log_median = np.log(model.profiles) - ~is_open[:, None] * model.sample_variance / 2
    log_bulk = np.log(samples.expression / scale + offset)
    return log_bulk, np.logaddexp(log_median[is_type].T, np.log(offset)), np.sqrt(_variance(model)[is_type].T)


def _variance(model: Model) -> Floats:
    """Return the components × genes variance of one sample's log profile around the reference's."""
    is_open = model.components.is_open[:, None]
    return model.sample_variance + np.where(is_open, model.open_sd**2, model.cohort_variance)
