"""Fold changes of cell types' fractions, relative to the typical type."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from ..._arrays import Bools, Floats
from ..simplex import variance_of_totals
from . import priors
from .design import Comparison

_ROUNDS = 10


@dataclass(frozen=True)
class AbundanceEffects:
    """For each total of types: the log fold change per unit of exposure, and its test."""

    effect: Floats
    margin: Floats  # Half the interval's width.
    pvalue: Floats
    qvalue: Floats


def abundance_effects(
    fractions: Floats, covariance: Floats, members: Floats, collinear: Bools, comparison: Comparison, level: float
) -> AbundanceEffects:
    """Test totals of samples × types ``fractions``, whose own errors have this ``covariance``.

    Each row of ``members`` marks the types of a total: the types themselves first, then their parents. A
    ``collinear`` total has NaN for its results, and counts towards the typical type only for want of others.
    """
    is_type = np.zeros(len(members), dtype=bool)
    is_type[np.unique(members, axis=0, return_index=True)[1]] = True  # A parent of one type does not count again.
    is_type &= members.sum(axis=1) == 1
    if np.sum(is_type & ~collinear) > 1:
        is_type &= ~collinear
    totals, variance = fractions @ members.T, variance_of_totals(covariance, members)
    # On each sample's own scale, where its typical type is as in the cohort, one type's expansion moves no other.
    logs = np.log(totals[:, is_type] + priors.FRACTION_FLOOR)
    scale = np.exp(np.median(logs - logs.mean(axis=0), axis=1, keepdims=True))
    logs = np.log(totals / scale + priors.FRACTION_FLOOR)
    # A type's error grows with its fraction, and weights that followed it would favour some values over others. So
    # a sample is as unsure in every type as in its median one.
    log_variance = variance / np.exp(2 * logs) / scale**2
    usual = np.median(log_variance, axis=0).clip(min=1e-12)
    log_variance = comparison.averaged(np.outer(np.median((log_variance / usual)[:, is_type], axis=1), usual))
    logs, log_variance = comparison.averaged(logs), log_variance * comparison.members.power(2).sum(axis=1)[:, None]
    comparison = comparison.weighted_by(logs[:, is_type].T)
    fits = [_regress(*columns, comparison) for columns in zip(logs.T, log_variance.T, strict=True)]
    effect, errors = (np.array(part) for part in zip(*fits, strict=True))
    against_typical = np.eye(len(members)) - _typical(effect, np.sum(errors**2, axis=1), totals.mean(axis=0) * is_type)
    effect, sd = against_typical @ effect, np.linalg.norm(against_typical @ errors, axis=1).clip(min=1e-9)
    freedom = 1 / _fewness(comparison)
    pvalue = 2 * stats.t.sf(np.abs(effect) / sd, freedom)
    margin = sd * stats.t.ppf((1 + level) / 2, freedom)
    qvalue = pvalue.copy()
    qvalue[~collinear] = stats.false_discovery_control(pvalue[~collinear])
    return AbundanceEffects(*np.where(collinear, np.nan, [effect, margin, pvalue, qvalue]))


def _fewness(comparison: Comparison) -> float:
    """Return one over the standard error's degrees of freedom. That of a small group rests on its few residuals."""
    kinds = comparison.kinds_of_row
    rows_per_freedom = kinds.sum(axis=1) / (kinds @ comparison.row_freedom)
    return min(float(kinds @ comparison.row_information**2 @ rows_per_freedom), 1.0)


def _regress(values: Floats, own_variance: Floats, comparison: Comparison) -> tuple[float, Floats]:
    """Return the exposure's coefficient, and residuals scaled so that their sum of squares is its variance.

    A row's variance is its own plus one that all rows have, which is set so that the residuals are as large as
    expected (Paule and Mandel). The standard error rests on each row's residual (HC2), so it holds with wrong weights.
    """
    scale = comparison.row_scale
    design = np.column_stack([comparison.exposure, comparison.nuisance]) * scale[:, None]
    values, own_variance = values * scale, own_variance * scale**2
    shared_variance = np.var(values) + 1e-12
    for _ in range(_ROUNDS):
        weights = 1 / np.sqrt(shared_variance + own_variance)
        weighted = design * weights[:, None]
        inverse = np.linalg.inv(weighted.T @ weighted)
        coefficients = inverse @ (weighted.T @ (values * weights))
        residuals = (values - design @ coefficients) * weights
        excess = residuals @ residuals / comparison.freedom
        # No row is trusted far beyond the scatter that the cohort shows.
        scatter = np.sum((residuals / weights) ** 2) / comparison.freedom
        shared_variance = max(shared_variance * excess, scatter / 4, 1e-12)
    influence = weighted @ inverse
    leverage = np.sum(influence * weighted, axis=1)
    return coefficients[0], influence[:, 0] * residuals / np.sqrt((1 - leverage).clip(min=1e-9))


def _typical(effect: Floats, variance: Floats, fractions: Floats) -> Floats:
    """Return totals × totals weights that average, for each total, the other types' effects.

    A type counts the less the rarer and noisier it is, and the further it lies from the median type. A parent is
    given with ``fractions`` of zero.
    """
    weights = np.sqrt(fractions) / (variance + (effect - np.median(effect[fractions > 0])) ** 2 + 1e-12)
    weights = weights * (1 - np.eye(len(effect)))
    return weights / weights.sum(axis=1, keepdims=True)
