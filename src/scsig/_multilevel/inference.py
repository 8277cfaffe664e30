"""The posterior of a block of genes given the hyperparameters, as weighted points."""

import math
from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats
from .._parallel import kernel
from .bipartite import Graph, graph_of
from .bursts import abundance_scales
from .compiling import Records
from .design import Design
from .likelihood import N_NODES, tabulate
from .priors import Hyperparameters, log_skew_normal, with_abundance_scale
from .propagation import TOLERANCE, combine_sites, empty_beliefs, update_sites, weigh_points
from .shared_effects import empty_shared, share_study_effects
from .sites import N_POINTS, empty_sites, pass_through, start_sites
from .stray import stray_variance
from .vector_math import rough_exp

_SWEEPS_ON_FIRST_SITES = 2  # These cost little, and bring the grids and shared effects close.
# All types react to each other's u at once. Where they overshoot in turn, half steps end the cycle.
_SWEEPS_AT_FULL_STEP = 4
_MOST_SWEEPS = 30


@dataclass(frozen=True)
class Inference:
    """The raw outcome for one study, where η is α. `posterior` summarises it, `empirical_bayes` differentiates it."""

    table: Records  # genes × units, see `likelihood`
    abundance_scale: Floats  # genes × types, of the prior of α
    node_weight: Floats  # genes × units × nodes: the posterior of η

    def expect(self, at_nodes: Floats) -> Floats:
        """Return each unit's posterior mean of a table."""
        return average(self.node_weight, at_nodes).astype(float)


@dataclass(frozen=True)
class MultistudyInference(Inference):
    """The raw outcome for several studies."""

    sites: Records  # genes × units, see `sites`
    beliefs: Records  # genes × types, see `propagation`
    shared: Records  # genes, see `shared_effects`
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
    measured, node_weight = table.n_samples > 0, np.zeros(table.offset.shape, np.float32)
    sites, beliefs = empty_sites(measured, stray, design, prior), empty_beliefs(measured, scale, design)
    shared, converged = empty_shared(len(counts), prior), np.zeros(len(counts), dtype=bool)
    _propagate(table, sites, beliefs, shared, design.study_scale, graph_of(design), prior, node_weight, converged)
    return MultistudyInference(table, scale, node_weight, sites, beliefs, shared, converged)


def infer_each_unit(counts: Floats, design: Design, prior: Hyperparameters, burst: Floats) -> Inference:
    """Infer each unit's η as if its study were the only one."""
    table, scale = tabulate(counts, design, prior, burst), abundance_scales(burst, design, prior.abundance_scale)
    node_weight = np.zeros(table.offset.shape, np.float32)
    _weigh_by_prior(table, prior, scale.take(design.unit_type, axis=1), node_weight)
    return Inference(table, scale, node_weight)


@kernel
def _weigh_by_prior(table: Records, prior: Hyperparameters, scale: Floats, node_weight: Floats) -> None:
    log_weight = np.empty(N_NODES)
    for gene in range(node_weight.shape[0]):
        for unit in range(node_weight.shape[1]):
            likelihood = table[gene, unit]
            if likelihood.n_samples == 0:
                continue
            own_prior, peak, mass = with_abundance_scale(prior, scale[gene, unit]), -math.inf, np.float32(0)
            for j in range(N_NODES):
                abundance = likelihood.centre + likelihood.offset[j]
                log_weight[j] = likelihood.log_mass[j] + log_skew_normal(abundance, own_prior)
                peak = max(peak, log_weight[j])
            for j in range(N_NODES):
                node_weight[gene, unit, j] = rough_exp(np.float32(log_weight[j] - peak))
                mass += node_weight[gene, unit, j]
            for j in range(N_NODES):
                node_weight[gene, unit, j] /= mass


@kernel
def _propagate(
    table: Records,
    sites: Records,
    beliefs: Records,
    shared: Records,
    study_scale: Floats,
    graph: Graph,
    prior: Hyperparameters,
    node_weight: Floats,
    converged: Bools,
) -> None:
    """Sweep over each gene's types, and the studies that link them, until no posterior moves."""
    n_units = sites.shape[1]
    weight_by_point = np.empty((n_units, N_POINTS, N_NODES), np.float32)
    for gene in range(len(converged)):
        units, types = sites[gene], beliefs[gene]
        for unit in range(n_units):
            if units[unit].is_measured:
                start_sites(table[gene, unit], units[unit], weight_by_point[unit])

        shared_sd_move = 0.0
        for sweep in range(_MOST_SWEEPS):
            converged[gene] = shared_sd_move == 0
            for cell_type in range(len(types)):
                belief = types[cell_type]
                if not belief.is_measured or (sweep > _SWEEPS_ON_FIRST_SITES and belief.moved < TOLERANCE):
                    continue
                converged[gene] = False
                combine_sites(units, prior, belief)
                if sweep >= _SWEEPS_ON_FIRST_SITES:
                    for unit in range(belief.start, belief.stop):
                        if units[unit].is_measured:
                            update_sites(table[gene, unit], units[unit], belief, weight_by_point[unit])
                    combine_sites(units, prior, belief)
                weigh_points(prior, belief)
            if converged[gene]:
                break
            if prior.study_correlation > 0:
                step = 1.0 if sweep < _SWEEPS_AT_FULL_STEP else 0.5
                shared_sd_move = share_study_effects(units, types, shared[gene], study_scale, graph, prior, step)

        for unit in range(n_units):
            if not units[unit].is_measured:
                continue
            for point in range(1, N_POINTS):
                mass = np.float32(0)
                for j in range(N_NODES):
                    mass += weight_by_point[unit, point, j]
                share = np.float32(types[units[unit].cell_type].weight[point] / mass + 1e-10)
                for j in range(N_NODES):
                    node_weight[gene, unit, j] += share * weight_by_point[unit, point, j]
