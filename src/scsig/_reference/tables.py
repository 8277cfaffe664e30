"""Join the posteriors of a hierarchy's cuts into the tables that are stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Floats, Ints
from .._multilevel.bursts import burst_share
from .._multilevel.contrasts import cluster_variance, link_correlation, unseen_variance
from .._multilevel.design import Design
from .._multilevel.posterior import Posterior, placed_share, study_offset
from .._multilevel.priors import Hyperparameters
from . import reference

_STEP_OF_AN_OFFSET = 2.0**-6
_BITS_OF_A_SPREAD = 7
_RANGE_OF_OVERDISPERSION = 2.0**-14, 2.0**15  # that of half precision


@dataclass(frozen=True)
class FittedCut:
    """One cut through the hierarchy, with its fit."""

    nodes: pd.Index
    design: Design
    prior: Hyperparameters
    posterior: Posterior


def node_tables(cuts: list[FittedCut]) -> dict[str, Any]:
    """Join the cuts, leaves first. A node that stands in several cuts takes the finest."""
    nodes = _nodes(cuts)
    parts: dict[str, Floats] = {}
    for cut in cuts:
        for part, values in _parts(cut).items():
            precision = np.float16 if part in reference.ARRAYS else np.float32
            table = parts.setdefault(part, np.empty((len(values), len(nodes)), precision))
            table[:, nodes.get_indexer(cut.nodes)] = values
    return {
        part: values if part in reference.ARRAYS else pd.DataFrame(values, columns=nodes)
        for part, values in parts.items()
    }


def node_constants(cuts: list[FittedCut], counts: Floats, n_cells: Floats) -> dict[str, Floats]:
    """Return the entries of the record that hold for all genes of a node, or of a pair of nodes."""
    nodes = _nodes(cuts)
    unseen, dispersion, placed = np.zeros((3, len(nodes)))
    correlation = np.zeros((len(nodes), len(nodes)), np.float32)
    for cut in cuts:
        positions = nodes.get_indexer(cut.nodes)
        unseen[positions] = unseen_variance(cut.design, cut.prior) + cluster_variance(n_cells, cut.design)
        dispersion[positions] = cut.design.type_dispersion
        placed[positions] = placed_share(cut.posterior, counts, cut.design)
        correlation[np.ix_(positions, positions)] = link_correlation(cut.design, cut.prior)
    return {
        "unseen_variance": unseen,
        "type_dispersion": dispersion,
        "placed_share": placed.round(3),
        "link_correlation": correlation,
    }


def burst_shares(cuts: list[FittedCut], counts: Floats, unseen_burst: Floats) -> Floats:
    """Return the genes × nodes share of the counts that may be one cell's burst, which the fit could not see."""
    nodes = _nodes(cuts)
    shares = np.empty((counts.shape[1], len(nodes)), np.float16)
    for cut in cuts:
        shares[:, nodes.get_indexer(cut.nodes)] = _rounded(burst_share(counts, unseen_burst, cut.design))
    return shares


def unit_effects(cuts: list[FittedCut], sample_unit: Ints) -> Floats:
    """Return the study effects of genes × units, each from the finest cut that holds the unit's samples."""
    effects = np.empty((len(cuts[0].posterior.mean), sample_unit.max() + 1), np.float16)
    for cut in cuts:
        units, first = np.unique(sample_unit[cut.design.samples], return_index=True)
        effects[:, units] = cut.posterior.study_effect[:, cut.design.sample_unit[first]]
    return effects


def _nodes(cuts: list[FittedCut]) -> pd.Index:
    return pd.Index(dict.fromkeys(node for cut in reversed(cuts) for node in cut.nodes))


def _parts(cut: FittedCut) -> dict[str, Floats]:
    """Name the posterior's tables. Those that a compact reference keeps are rounded, so that they compress well."""
    posterior = cut.posterior
    parts = {
        reference.MEAN: posterior.mean,
        reference.SD: posterior.sd,
        reference.CONDITIONAL_SD: _rounded(posterior.conditional_sd),
        reference.LINK_SD: _rounded(posterior.link_sd),
        reference.STUDY_OFFSET: np.rint(study_offset(posterior, cut.design) / _STEP_OF_AN_OFFSET) * _STEP_OF_AN_OFFSET,
        reference.STUDY_SD: posterior.study_sd,
        reference.OVERDISPERSION: _rounded(posterior.overdispersion.clip(*_RANGE_OF_OVERDISPERSION)),
        **dict(zip(reference.QUANTILES, np.moveaxis(posterior.quantiles, -1, 0), strict=True)),
        reference.STUDY_SHARE: posterior.study_share,
        reference.STUDY_LOG_BAYES_FACTOR: posterior.study_log_bayes_factor,
    }
    if cut.design.n_studies > 1:  # With one study, their small difference is what the samples leave uncertain.
        parts |= {reference.SD: _rounded(posterior.sd), reference.STUDY_SD: _rounded(posterior.study_sd)}
    diagnostics = np.moveaxis(posterior.sampler_diagnostics, -1, 0)
    return parts | dict(zip((reference.R_HAT, reference.ESS, reference.DIVERGENT), diagnostics, strict=False))


def _rounded(values: Floats) -> Floats:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(mantissa, _BITS_OF_A_SPREAD)), exponent - _BITS_OF_A_SPREAD)
