"""Run the BLADE paper's own inference in place of the default engine's."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._arrays import Seed
from .._data.limits import require_memory
from .._data.messages import require_choice
from .._deconvolution.engine import Lesson
from .._deconvolution.inputs import Cohort
from .._deconvolution.model import Model
from .._deconvolution.posterior import Amounts
from .._deconvolution.purification import Divider
from .._papers import variational
from .._papers.variational import PAPER_GRID, BladeSetting
from .._papers.variational_cohort import refit

Settings: TypeAlias = Mapping[str, float | Sequence[float]] | Sequence[BladeSetting] | None


def variational_estimate(
    cohort: Cohort,
    model: Model,
    start: tuple[Lesson, Amounts],
    settings: Sequence[BladeSetting],
    restarts: int,
    rng: Seed,
) -> tuple[Lesson, Amounts, Divider, dict[str, Any]]:
    """Refit the default engine's result, and describe the choice of a setting. ``model`` is of the lesson's genes."""
    n_samples, (n_types, n_genes) = len(cohort), model.profiles.shape
    require_memory(
        variational.working_bytes(n_samples, n_genes, n_types, restarts),
        f"Variational BLADE on {n_samples:,} samples × {n_genes:,} genes × {n_types} types",
        "Use the default method, or fewer samples at a time.",
    )
    lesson, amounts, divide, fit = refit(cohort, model, *start, settings=settings, restarts=restarts, rng=rng)
    table = pd.DataFrame(map(asdict, settings)).assign(bound=fit.bounds).rename(index=str)
    return lesson, amounts, divide, {"settings": table, "setting": asdict(fit.setting), "bound": fit.bound}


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
