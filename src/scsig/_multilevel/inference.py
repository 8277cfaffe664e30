"""The posterior of a block of genes given the hyperparameters, as weighted points."""

import math
from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats
from .._parallel import kernel
from .design import Design
from .likelihood import N_NODES, Likelihood, tabulate
from .priors import Hyperparameters, log_skew_normal
from .propagation import Beliefs, combine_sites, empty_beliefs, update_sites, weigh_points
from .shared_effects import share_study_effects
from .sites import N_POINTS, Sites, empty_sites, pass_through, start_sites
from .vector_math import rough_exp

_SWEEPS_ON_FIRST_SITES = 2  # These cost little, and bring the grids and shared effects close.
# All types react to each other's u at once. Where they overshoot in turn, half steps end the cycle.
_SWEEPS_AT_FULL_STEP = 4
_MOST_SWEEPS = 30
_TOLERANCE = 0.03  # in posterior SDs
_GRID_TOLERANCE = 0.3  # in steps: a grid need only hold the posterior of ρ


@dataclass(frozen=True)
class Inference:
    """The raw outcome for one study, where η is α. `posterior` summarises it, `empirical_bayes` differentiates it."""

    table: Likelihood
    node_weight: Floats  # genes × units × nodes: the posterior of η

    def expect(self, at_nodes: Floats) -> Floats:
        """Return each unit's posterior mean of a table."""
        return average(self.node_weight, at_nodes).astype(float)


@dataclass(frozen=True)
class MultistudyInference(Inference):
    """The raw outcome for several studies."""

    sites: Sites
    beliefs: Beliefs
    shared_covariance: Floats  # genes × types × types, see `share_study_effects`
    converged: Bools  # per gene

    def cavity_derivatives(self) -> tuple[Floats, Floats]:
        """Return the derivatives of each site's log evidence by the mean and by the variance of its cavity."""
        sites = self.sites
        curvature, by_mean = pass_through(sites.precision, sites.shift, sites.cavity_mean, sites.cavity_variance)
        return by_mean, 0.5 * (by_mean**2 - curvature)


def average(weight: Floats, values: Floats) -> Floats:
    """Sum weighted points along the last axis."""
    return np.einsum("...j,...j->...", weight, values)


def infer(counts: Floats, design: Design, prior: Hyperparameters) -> Inference:
    """Infer the posterior of genes × sorted samples."""
    table = tabulate(counts, design, prior)
    node_weight = np.zeros_like(table.offset)
    if design.n_studies == 1:
        _weigh_by_prior(table, prior, node_weight)
        return Inference(table, node_weight)
    sites, beliefs = empty_sites(len(counts), design), empty_beliefs(len(counts), design)
    covariance = np.zeros((len(counts), design.n_types, design.n_types))
    converged = np.zeros(len(counts), dtype=bool)
    _propagate(table, design, prior, sites, beliefs, node_weight, covariance, converged)
    return MultistudyInference(table, node_weight, sites, beliefs, covariance, converged)


@kernel
def _weigh_by_prior(table: Likelihood, prior: Hyperparameters, node_weight: Floats) -> None:
    log_weight = np.empty(N_NODES)
    for gene in range(node_weight.shape[0]):
        for unit in range(node_weight.shape[1]):
            if table.n_samples[gene, unit] == 0:
                continue
            peak, mass = -math.inf, np.float32(0)
            for j in range(N_NODES):
                abundance = table.centre[gene, unit] + table.offset[gene, unit, j]
                log_weight[j] = table.log_mass[gene, unit, j] + log_skew_normal(abundance, prior)
                peak = max(peak, log_weight[j])
            for j in range(N_NODES):
                node_weight[gene, unit, j] = rough_exp(np.float32(log_weight[j] - peak))
                mass += node_weight[gene, unit, j]
            for j in range(N_NODES):
                node_weight[gene, unit, j] /= mass


@kernel
def _propagate(
    table: Likelihood,
    design: Design,
    prior: Hyperparameters,
    sites: Sites,
    beliefs: Beliefs,
    node_weight: Floats,
    covariance: Floats,
    converged: Bools,
) -> None:
    """Sweep over each gene's types, and the studies that link them, until no posterior moves."""
    n_types, n_units = len(design.type_start) - 1, len(design.unit_type)
    linked = prior.study_correlation > 0 and n_units > len(design.study_start) - 1
    weight_by_point = np.empty((n_units, N_POINTS, N_NODES), np.float32)
    n_samples, moved, last_mean, last_sd = np.empty(n_types), np.empty(n_types), np.empty(n_types), np.empty(n_types)
    for gene in range(len(converged)):
        start_sites(table, sites, weight_by_point, gene)
        for cell_type in range(n_types):
            n_samples[cell_type], moved[cell_type], last_mean[cell_type], last_sd[cell_type] = 0.0, 0.0, 0.0, 0.0
        for unit in range(n_units):
            n_samples[design.unit_type[unit]] += table.n_samples[gene, unit]

        for sweep in range(_MOST_SWEEPS):
            converged[gene] = True
            for cell_type in range(n_types):
                if n_samples[cell_type] == 0 or (sweep > _SWEEPS_ON_FIRST_SITES and moved[cell_type] < _TOLERANCE):
                    continue
                converged[gene] = False
                at, start, stop = (gene, cell_type), design.type_start[cell_type], design.type_start[cell_type + 1]
                combine_sites(table.n_samples, sites, prior, beliefs, at, start, stop)
                if sweep >= _SWEEPS_ON_FIRST_SITES:
                    update_sites(table, sites, prior.study_correlation, beliefs, weight_by_point, at, start, stop)
                    combine_sites(table.n_samples, sites, prior, beliefs, at, start, stop)
                mean, sd, grid_move = weigh_points(prior, beliefs, at)
                own_move = (abs(mean - last_mean[cell_type]) + abs(sd - last_sd[cell_type])) / sd
                moved[cell_type] = max(own_move, grid_move * _TOLERANCE / _GRID_TOLERANCE)
                last_mean[cell_type], last_sd[cell_type] = mean, sd
            if converged[gene]:
                break
            if linked:
                step = 1.0 if sweep < _SWEEPS_AT_FULL_STEP else 0.5
                share_study_effects(
                    design, prior.study_correlation, sites, beliefs, gene, step, covariance[gene], moved
                )

        for unit in range(n_units):
            if table.n_samples[gene, unit] == 0:
                continue
            for point in range(1, N_POINTS):
                mass = np.float32(0)
                for j in range(N_NODES):
                    mass += weight_by_point[unit, point, j]
                share = np.float32(beliefs.weight[gene, design.unit_type[unit], point] / mass + 1e-10)
                for j in range(N_NODES):
                    node_weight[gene, unit, j] += share * weight_by_point[unit, point, j]
