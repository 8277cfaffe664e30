"""Lay out what `tl.blade` stores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._core import deconvolved, keys, storage
from .._deconvolution.marginal import MarginalFit
from .._deconvolution.purification import Purified
from ._blade_content import Content
from ._blade_engines import Estimate
from ._blade_inputs import Aligned


@dataclass(frozen=True)
class Findings:
    """Everything that a call found, for the usable samples and shared genes."""

    fit: MarginalFit
    estimate: Estimate
    content: Content
    fractions: tuple[Floats, Floats]  # With their covariance.
    rna_shares: tuple[Floats, Floats]
    purified: Purified | None


def blade_result(
    key: str, found: Findings, aligned: Aligned, members: pd.DataFrame, n_genes: int, **record: Any
) -> storage.Result:
    """Spread the findings over the bulk's own samples and genes."""
    cell_types, content, purified = members.columns, found.content, found.purified

    def slots(parts: Mapping[str, Any]) -> dict[str, Any]:
        return {keys.slot(key, part): value for part, value in parts.items()}

    def by_sample(values: Floats) -> Floats:
        full = np.full((len(aligned.samples), *values.shape[1:]), np.nan)
        full[aligned.samples] = values
        return full

    def by_type(values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, columns=cell_types)

    obsm = {deconvolved.FRACTIONS_SD: by_type(by_sample(np.sqrt(np.einsum("itt->it", found.fractions[1]))))}
    kinds = {deconvolved.FRACTIONS: found.fractions, deconvolved.RNA_SHARES: found.rna_shares}
    for part, (values, covariance) in kinds.items():
        obsm[part] = by_type(by_sample(values))
        obsm[deconvolved.COVARIANCE[part]] = by_sample(covariance.reshape(len(values), -1))
    obs = {deconvolved.UNEXPLAINED: found.fit.unexplained, deconvolved.RESIDUAL_SD: found.fit.residual_sd}
    weights = np.zeros(n_genes)
    weights[aligned.columns[found.estimate.genes]] = found.estimate.weights
    varm = {deconvolved.PROFILES: purified.cohort, deconvolved.MOVEMENT: purified.movement} if purified else {}
    record |= {
        "kind": deconvolved.RNA if content.origin == "unknown" else deconvolved.CELLS,
        "rna_per_cell_from": content.origin,
        "rna_per_cell": content.per_cell / content.per_cell.mean(),
        "cell_types": cell_types.to_numpy(dtype=object),
        "parents": members.index[len(cell_types) :].to_numpy(dtype=object),
        "members": members.to_numpy()[len(cell_types) :],
        "converged": found.estimate.converged,
    }
    return storage.Result(
        key,
        uns=record | found.estimate.record,
        obs=slots({part: by_sample(values) for part, values in obs.items()}),
        var=slots({deconvolved.WEIGHT: weights}),
        obsm=slots(obsm),
        varm=slots({part: by_type(values) for part, values in varm.items()}),
        layers=slots(dict(zip(cell_types, purified.samples if purified else [], strict=False))),
    )
