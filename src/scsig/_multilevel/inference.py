"""The posterior of a block of genes given the hyperparameters, as weighted points."""

import math
from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats
from .._parallel import kernel
from .bipartite import Graph, graph_of
from .bursts import abundance_scales
from .design import Design
from .likelihood import N_NODES, Likelihood, tabulate
from .priors import Hyperparameters, log_skew_normal, with_abundance_scale
from .propagation import Beliefs, combine_sites, empty_beliefs, update_sites, weigh_points
from .shared_effects import Shared, empty_shared, share_study_effects
from .sites import N_POINTS, Sites, empty_sites, pass_through, start_sites
from .stray import stray_variance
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
    abundance_scale: Floats  # genes × types, of the prior of α
    node_weight: Floats  # genes × units × nodes: the posterior of η

    def expect(self, at_nodes: Floats) -> Floats:
        """Return each unit's posterior mean of a table."""
        return average(self.node_weight, at_nodes).astype(float)


@dataclass(frozen=True)
class MultistudyInference(Inference):
    """The raw outcome for several studies."""

    sites: Sites
    beliefs: Beliefs
    shared: Shared
    converged: Bools  # per gene

    def cavity_derivatives(self) -> tuple[Floats, Floats]:
        """Return the derivatives of each site's log evidence by the mean and by the variance of its cavity."""
        sites = self.sites
        curvature, by_mean = pass_through(sites.precision, sites.shift, sites.cavity_mean, sites.cavity_variance)
        return by_mean, 0.5 * (by_mean**2 - curvature)


def average(weight: Floats, values: Floats) -> Floats:
    """Sum weighted points along the last axis."""
    return np.einsum("...j,...j->...", weight, values)


def infer(counts: Floats, design: Design, prior: Hyperparameters, burst: Floats | None = None) -> Inference:
    """Infer the posterior of genes × sorted samples."""
    burst = np.ones_like(counts) if burst is None else burst
    if design.n_studies == 1:
        return infer_each_unit(counts, design, prior, burst)
    table, scale = tabulate(counts, design, prior, burst), abundance_scales(burst, design, prior.abundance_scale)
    stray = stray_variance(counts / burst, design.size_factor / burst, design)
    sites, beliefs = empty_sites(table.n_samples > 0, stray, design, prior), empty_beliefs(len(counts), design)
    shared, node_weight = empty_shared(len(counts), design, prior), np.zeros_like(table.offset)
    converged = np.zeros(len(counts), dtype=bool)
    _propagate(table, design, graph_of(design), prior, scale, sites, beliefs, shared, node_weight, converged)
    return MultistudyInference(table, scale, node_weight, sites, beliefs, shared, converged)


def infer_each_unit(counts: Floats, design: Design, prior: Hyperparameters, burst: Floats) -> Inference:
    """Infer each unit's η as if its study were the only one."""
    table, scale = tabulate(counts, design, prior, burst), abundance_scales(burst, design, prior.abundance_scale)
    node_weight = np.zeros_like(table.offset)
    _weigh_by_prior(table, prior, scale.take(design.unit_type, axis=1), node_weight)
    return Inference(table, scale, node_weight)


@kernel
def _weigh_by_prior(table: Likelihood, prior: Hyperparameters, scale: Floats, node_weight: Floats) -> None:
    log_weight = np.empty(N_NODES)
    for gene in range(node_weight.shape[0]):
        for unit in range(node_weight.shape[1]):
            if table.n_samples[gene, unit] == 0:
                continue
            own_prior, peak, mass = with_abundance_scale(prior, scale[gene, unit]), -math.inf, np.float32(0)
            for j in range(N_NODES):
                abundance = table.centre[gene, unit] + table.offset[gene, unit, j]
                log_weight[j] = table.log_mass[gene, unit, j] + log_skew_normal(abundance, own_prior)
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
    graph: Graph,
    prior: Hyperparameters,
    scale: Floats,
    sites: Sites,
    beliefs: Beliefs,
    shared: Shared,
    node_weight: Floats,
    converged: Bools,
) -> None:
    """Sweep over each gene's types, and the studies that link them, until no posterior moves."""
    n_types, n_units = len(design.type_start) - 1, len(design.unit_type)
    weight_by_point = np.empty((n_units, N_POINTS, N_NODES), np.float32)
    n_samples, moved, last_mean, last_sd = np.empty(n_types), np.empty(n_types), np.empty(n_types), np.empty(n_types)
    for gene in range(len(converged)):
        start_sites(table, sites, weight_by_point, gene)
        for cell_type in range(n_types):
            n_samples[cell_type], moved[cell_type], last_mean[cell_type], last_sd[cell_type] = 0.0, 0.0, 0.0, 0.0
        for unit in range(n_units):
            n_samples[design.unit_type[unit]] += table.n_samples[gene, unit]

        shared_sd_move = 0.0
        for sweep in range(_MOST_SWEEPS):
            converged[gene] = shared_sd_move == 0
            for cell_type in range(n_types):
                if n_samples[cell_type] == 0 or (sweep > _SWEEPS_ON_FIRST_SITES and moved[cell_type] < _TOLERANCE):
                    continue
                converged[gene] = False
                at, start, stop = (gene, cell_type), design.type_start[cell_type], design.type_start[cell_type + 1]
                own_prior = with_abundance_scale(prior, scale[at])
                combine_sites(table.n_samples, sites, own_prior, beliefs, at, start, stop)
                if sweep >= _SWEEPS_ON_FIRST_SITES:
                    update_sites(table, sites, beliefs, weight_by_point, at, start, stop)
                    combine_sites(table.n_samples, sites, own_prior, beliefs, at, start, stop)
                mean, sd, grid_move = weigh_points(prior, beliefs, at)
                own_move = (abs(mean - last_mean[cell_type]) + abs(sd - last_sd[cell_type])) / sd
                moved[cell_type] = max(own_move, grid_move * _TOLERANCE / _GRID_TOLERANCE)
                last_mean[cell_type], last_sd[cell_type] = mean, sd
            if converged[gene]:
                break
            if prior.study_correlation > 0:
                step = 1.0 if sweep < _SWEEPS_AT_FULL_STEP else 0.5
                shared_sd_move = share_study_effects(
                    design, graph, prior, table.n_samples, sites, beliefs, shared, gene, step, moved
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
