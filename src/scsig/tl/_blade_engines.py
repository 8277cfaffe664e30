"""The two engines of `tl.blade`, behind one result."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import polygamma

from .._arrays import Floats, Ints, Seed
from .._core.limits import require_memory
from .._core.messages import require_choice
from .._deconvolution import variational
from .._deconvolution.inputs import Cohort, Prior
from .._deconvolution.marginal import MarginalFit
from .._deconvolution.purification import Purified, purify
from .._deconvolution.variational import PAPER_GRID, BladeSetting
from .._parallel import blocks

Settings: TypeAlias = Mapping[str, float | Sequence[float]] | Sequence[BladeSetting] | None

# The variational engine cannot weigh genes, so it takes those with a fair share of the heaviest weight.
_LEAST_RELATIVE_WEIGHT = 0.1
_PSEUDO_READS = 8
_VALUES_TO_PURIFY_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class Estimate:
    """What either engine found."""

    amounts: Floats  # samples × types, in units of the reference's profiles
    covariance: Floats  # samples × types × types, of log amounts
    shared_covariance: Floats  # types × types: the part common to all samples
    genes: Ints
    weights: Floats  # Of `genes`.
    converged: bool
    record: dict[str, Any]
    # Takes the genes' cohort, prior and columns, the log factors that known fractions put on the amounts, and arrays.
    purify: Callable[[Cohort, Prior, Ints, Floats, Purified], None]


def marginal_estimate(fit: MarginalFit) -> Estimate:
    """Present the default engine's fit."""
    record = {"mismatch_sd": fit.level.mismatch**0.5, "abundance_trend": fit.level.trend}
    return Estimate(
        fit.amounts[:, :-1], fit.covariance, fit.shared_covariance, fit.genes, fit.weights, fit.converged, record,
        partial(purify, fit),
    )  # fmt: skip


def variational_estimate(
    cohort: Cohort, prior: Prior, start: MarginalFit, settings: Sequence[BladeSetting], restarts: int, rng: Seed
) -> Estimate:
    """Run the paper's inference. It has no free scale, so each sample's scale and the genes come from ``start``."""
    genes = start.genes[start.weights >= _LEAST_RELATIVE_WEIGHT * start.weights.max()]
    n_samples, n_types = start.covariance.shape[:2]
    require_memory(
        variational.working_bytes(n_samples, len(genes), n_types, restarts),
        f"Variational BLADE on {n_samples:,} samples × {len(genes):,} genes × {n_types} types",
        "Use the default method, or fewer samples at a time.",
    )
    scale = start.amounts[:, :-1].sum(axis=1, keepdims=True)

    def problem(cohort: Cohort, prior: Prior) -> tuple[Floats, Floats, Floats]:
        # Fractions sum to one, so y + c = Σ f (x + c). Without c, the zeros of shallow samples decide the fit.
        offset = max(_PSEUDO_READS * np.median(cohort.one_read / scale[:, 0]), np.finfo(np.float32).tiny)
        log_sd = np.sqrt(prior.sample_variance + prior.cohort_variance)
        return np.log(cohort.expression / scale + offset), np.logaddexp(prior.log_median, np.log(offset)), log_sd

    fit = variational.fit_variational(
        *problem(cohort.of_genes(genes), prior.of_genes(genes)), settings=settings, restarts=restarts, rng=rng
    )

    def purify(cohort: Cohort, prior: Prior, columns: Ints, log_factors: Floats, into: Purified) -> None:
        dirichlet = fit.dirichlet * np.exp(log_factors)
        for part in blocks(len(columns), max(1, _VALUES_TO_PURIFY_AT_ONCE // dirichlet.size)):
            own = prior.of_genes(part)
            log_bulk, log_mean, log_sd = problem(cohort.of_genes(part), own)
            nu, _ = variational.purify_variational(log_bulk, log_mean, log_sd, dirichlet, fit.setting)
            for index in range(n_types):
                into.put(columns[part], index, own.log_median[:, index], nu[:, :, index] - log_mean[:, index])

    table = pd.DataFrame(map(asdict, settings)).assign(bound=fit.bounds).rename(index=str)
    record = {"settings": table, "setting": asdict(fit.setting), "bound": fit.bound}
    covariance = polygamma(1, fit.dirichlet)[:, :, None] * np.eye(n_types)
    no_shared = np.zeros((n_types, n_types))
    return Estimate(fit.dirichlet, covariance, no_shared, genes, np.ones(len(genes)), fit.converged, record, purify)


def grid_of(settings: Settings) -> Sequence[BladeSetting]:
    """Expand a mapping into all its combinations. What it leaves out takes the paper's values."""
    if not isinstance(settings, Mapping):
        return PAPER_GRID if settings is None else settings
    axes = {
        field.name: sorted({getattr(setting, field.name) for setting in PAPER_GRID}) for field in fields(BladeSetting)
    }
    for name, values in settings.items():
        require_choice("settings", name, axes)
        axes[name] = [float(value) for value in np.atleast_1d(values)]
    return [BladeSetting(*values) for values in itertools.product(*axes.values())]
