"""Lay out what `tl.blade` stores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data import deconvolved, keys, storage
from .._deconvolution.composition import Composition
from .._deconvolution.engine import Lesson
from .._deconvolution.inputs import Cohort
from .._deconvolution.posterior import Amounts
from .._deconvolution.purification import Purified


@dataclass(frozen=True)
class Findings:
    """Everything that a call found, for the usable samples."""

    cohort: Cohort
    lesson: Lesson
    amounts: Amounts
    composition: Composition
    purified: Purified | None
    cohort_model: Floats | None


def blade_result(key: str, found: Findings, members: pd.DataFrame, record: dict[str, Any]) -> storage.Result:
    """Spread the findings over the bulk's own samples and genes."""
    cell_types, composition, purified = members.columns, found.composition, found.purified
    n_samples, n_genes = found.cohort.values.shape

    def slots(parts: Mapping[str, Any]) -> dict[str, Any]:
        return {keys.slot(key, part): value for part, value in parts.items()}

    def by_sample(values: np.ndarray, elsewhere: float = np.nan) -> np.ndarray:
        if len(values) == n_samples:
            return values
        full = np.full((n_samples, *values.shape[1:]), elsewhere, dtype=values.dtype)
        full[found.cohort.rows] = values
        return full

    def by_type(values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, columns=cell_types)

    def flat(covariance: Floats) -> Floats:
        return by_sample(covariance.reshape(len(covariance), -1))

    obsm = {
        deconvolved.FRACTIONS_SD: by_type(by_sample(np.sqrt(np.einsum("itt->it", composition.cells[1]).clip(0)))),
        deconvolved.OWN_COVARIANCE: flat(composition.own_covariance),
    }
    for part, (values, covariance) in {
        deconvolved.FRACTIONS: composition.cells,
        deconvolved.RNA_SHARES: composition.rna,
    }.items():
        obsm[part], obsm[deconvolved.COVARIANCE[part]] = by_type(by_sample(values)), flat(covariance)
    obs = {
        deconvolved.UNEXPLAINED: by_sample(composition.unexplained),
        deconvolved.RESIDUAL_SD: by_sample(found.amounts.residual_sd),
        deconvolved.ODD: by_sample(found.lesson.odd | found.amounts.is_stranger | found.cohort.failed, elsewhere=True),
    }
    weights = np.zeros(n_genes)
    weights[found.lesson.columns] = found.lesson.learnt.weights
    varm: dict[str, Any] = {}
    layers = {}
    if purified is not None:
        tables = {
            deconvolved.PROFILES: purified.cohort,
            deconvolved.PRIOR_PROFILES: purified.prior,
            deconvolved.PRIOR_SD: purified.prior_sd,
            deconvolved.MOVEMENT: purified.movement,
        }
        varm = {part: by_type(values) for part, values in tables.items()}
        varm |= {} if found.cohort_model is None else {deconvolved.COHORT_MODEL: found.cohort_model}
        layers = dict(zip([*cell_types, deconvolved.UNEXPLAINED], purified.samples, strict=False))
    per_cell = np.exp(composition.content.log_per_cell)
    record = record | {
        "kind": deconvolved.CELLS,
        "hidden_sd": composition.hidden_sd,
        "rna_per_cell_from": composition.content.origin,
        "rna_per_cell": per_cell / per_cell.mean(),
        "cell_types": cell_types.to_numpy(dtype=object),
        "parents": members.index[len(cell_types) :].to_numpy(dtype=object),
        "members": members.to_numpy()[len(cell_types) :],
    }
    return storage.Result(
        key,
        uns=record,
        obs=slots(obs),
        var=slots({deconvolved.WEIGHT: weights}),
        obsm=slots(obsm),
        varm=slots(varm),
        layers=slots(layers),
    )
