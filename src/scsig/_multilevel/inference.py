"""The posterior of a block of genes given the hyperparameters, as weighted points."""

import math
from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats
from .._parallel import kernel
from .design import Design
from .likelihood import N_NODES, Likelihood, tabulate
from .priors import Hyperparameters, times_skew_normal
from .propagation import N_STUDY_SDS, Sites, empty_sites, start_sites, update_type
from .shared_effects import share_study_effects

_MOST_SWEEPS = 30
_TOLERANCE = 0.03  # in posterior SDs


@dataclass(frozen=True)
class Inference:
    """The raw outcome of inference, which `posterior` summarises and `empirical_bayes` differentiates."""

    table: Likelihood
    node_weight: Floats  # genes × units × nodes: the posterior of η
    # With one study η is α, the nodes are its posterior, and the rest is None.
    sites: Sites | None = None
    relative_covariance: Floats | None = None  # genes × types × types, see `share_study_effects`
    converged: Bools | None = None  # per gene


def infer(counts: Floats, design: Design, prior: Hyperparameters) -> Inference:
    """Infer the posterior of genes × sorted samples."""
    table = tabulate(counts, design, prior)
    node_weight = np.zeros_like(table.abundance)
    if design.n_studies == 1:
        _weigh_by_prior(table, prior, node_weight)
        return Inference(table, node_weight)
    sites = empty_sites(len(counts), design)
    covariance = np.tile(np.eye(design.n_types), (len(counts), 1, 1))
    converged = np.zeros(len(counts), dtype=bool)
    _propagate(table, design, prior, sites, node_weight, covariance, converged)
    return Inference(table, node_weight, sites, covariance, converged)


@kernel
def _weigh_by_prior(table: Likelihood, prior: Hyperparameters, node_weight: Floats) -> None:
    for gene in range(node_weight.shape[0]):
        for unit in range(node_weight.shape[1]):
            if table.n_samples[gene, unit] == 0:
                continue
            peak, mass = -math.inf, 0.0
            for j in range(N_NODES):
                log_prior = times_skew_normal(table.abundance[gene, unit, j], np.float64(0), prior)[0]
                node_weight[gene, unit, j] = table.log_mass[gene, unit, j] + log_prior
                peak = max(peak, node_weight[gene, unit, j])
            for j in range(N_NODES):
                node_weight[gene, unit, j] = math.exp(node_weight[gene, unit, j] - peak)
                mass += node_weight[gene, unit, j]
            for j in range(N_NODES):
                node_weight[gene, unit, j] /= mass


@kernel
def _propagate(
    table: Likelihood,
    design: Design,
    prior: Hyperparameters,
    sites: Sites,
    node_weight: Floats,
    covariance: Floats,
    converged: Bools,
) -> None:
    """Sweep over each gene's types, and the studies that link them, until no posterior moves."""
    n_types, n_units = len(design.type_start) - 1, len(design.unit_type)
    linked = prior.study_correlation > 0 and n_units > len(design.study_start) - 1
    weight_by_point = np.zeros((n_units, N_STUDY_SDS, N_NODES))
    moved, last_mean, last_sd = np.zeros(n_types), np.zeros(n_types), np.zeros(n_types)
    for gene in range(len(converged)):
        start_sites(table, sites, weight_by_point, gene)
        for cell_type in range(n_types):
            moved[cell_type], last_sd[cell_type] = 0.0, 0.0
            for unit in range(design.type_start[cell_type], design.type_start[cell_type + 1]):
                moved[cell_type] += table.n_samples[gene, unit]

        for _ in range(_MOST_SWEEPS):
            converged[gene] = True
            for cell_type in range(n_types):
                if moved[cell_type] < _TOLERANCE:
                    continue
                converged[gene] = False
                at = (gene, cell_type)
                centre, step = sites.grid_centre[at], sites.grid_step[at]
                start, stop = design.type_start[cell_type], design.type_start[cell_type + 1]
                update_type(table, prior, sites, weight_by_point, gene, cell_type, start, stop)
                mean, square = 0.0, 0.0
                for point in range(1, N_STUDY_SDS):
                    here = (gene, cell_type, point)
                    mean += sites.weight[here] * sites.mean[here]
                    square += sites.weight[here] * (sites.variance[here] + sites.mean[here] ** 2)
                sd = math.sqrt(square - mean**2)
                # The grid need only hold the posterior of ρ, so it may move ten times as far.
                grid_move = 0.1 * (abs(sites.grid_centre[at] - centre) + abs(sites.grid_step[at] - step)) / step
                own_move = (abs(mean - last_mean[cell_type]) + abs(sd - last_sd[cell_type])) / sd
                moved[cell_type], last_mean[cell_type], last_sd[cell_type] = max(own_move, grid_move), mean, sd
            if converged[gene]:
                break
            if linked:
                share_study_effects(table, design, prior.study_correlation, sites, gene, covariance[gene], moved)

        for unit in range(n_units):
            if table.n_samples[gene, unit] == 0:
                continue
            for point in range(1, N_STUDY_SDS):
                mass = 0.0
                for j in range(N_NODES):
                    mass += weight_by_point[unit, point, j]
                share = sites.weight[gene, design.unit_type[unit], point] / mass
                for j in range(N_NODES):
                    node_weight[gene, unit, j] += share * weight_by_point[unit, point, j]
