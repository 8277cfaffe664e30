"""Fit each gene's bulk expression to the composition and the exposure.

log y[gene, row] = log Σ_type shares[row, type] · profile[gene, type] + effect[gene] · exposure[row] + nuisance + noise
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from ..._arrays import Bools, Floats
from ..._parallel import map_blocks
from . import priors
from .design import Comparison
from .noise import Patterns, Whitening, moderated

_VALUES_IN_A_BLOCK = 500_000


@dataclass(frozen=True)
class Genes:
    """The genes that are tested, and what the reference expects of them."""

    logs: Floats  # genes × rows: log expression, NaN where missing
    prior: Floats  # genes × types: log expression per unit of RNA, up to a constant for each gene
    prior_variance: Floats  # genes × types
    faintness: Floats  # genes: the part of the typical value that was added before taking logs
    measured: Floats  # genes: the share of the information about the contrast that is not missing

    def prior_precision(self, block: slice) -> Floats:
        """Return genes × types × types. It says nothing about what a gene's types have in common."""
        own = 1 / self.prior_variance[block]
        common = own[:, :, None] * own[:, None, :] / own.sum(axis=1)[:, None, None]
        return own[:, :, None] * np.eye(own.shape[1]) - common


class BulkFit:
    """The fit of all genes, which each method improves in place."""

    def __init__(self, genes: Genes, shares: Floats, comparison: Comparison) -> None:
        self.genes, self.comparison = genes, comparison
        self.logs, self.shares = genes.logs.copy(), shares
        self.exposure = comparison.exposure.astype(np.float32)
        self.whitening = Whitening.of(comparison)
        self.expression = np.nanmean(genes.logs, axis=1)
        self.profiles = genes.prior + (self.expression - np.log(np.exp(genes.prior) @ shares.mean(axis=0)))[:, None]
        # The data cannot tell a depth that follows a type's share from that type making more of every gene. So set each
        # row's depth by the reference first. It matters where a few genes, such as insulin, hold much of a type's RNA.
        abundant = self.beyond_composition()[self.expression >= np.median(self.expression)]
        self.logs -= np.median(abundant - abundant.mean(axis=1, keepdims=True), axis=0)
        self.effect = np.zeros(len(self.expression))
        self.variance: Floats = np.nanvar(genes.logs, axis=1) / 2 + 1e-4  # Of each gene's noise.
        self.freedom: Floats = np.ones(len(self.expression))  # Of that variance.
        self.residual_freedom = float(comparison.freedom)
        self.effect_variance = np.ones(len(self.expression))
        self.block_size = max(_VALUES_IN_A_BLOCK // shares.size, 8)

    def gene_shares(self, block: slice) -> Floats:
        """Return genes × types × rows: how much of a gene each type makes."""
        parts = np.exp(self.profiles[block], dtype=np.float32)[:, :, None] * self.shares.T.astype(np.float32)
        return parts / parts.sum(axis=1, keepdims=True)

    def mean_gene_shares(self) -> Floats:
        """Return genes × types: :meth:`gene_shares` averaged over the rows."""
        linear = np.exp(self.profiles)
        return linear * (1 / (linear @ self.shares.T) @ self.shares) / len(self.shares)

    def composition(self, block: slice = slice(None)) -> Floats:
        """Return genes × rows: the log expression that the composition alone predicts."""
        return np.log(np.exp(self.profiles[block], dtype=np.float32) @ self.shares.T.astype(np.float32))

    def beyond_composition(self, block: slice = slice(None)) -> Floats:
        """Return genes × rows: the log expression that the composition leaves. Missing values take the gene's mean."""
        values: Floats = self.logs[block] - self.composition(block)
        return _filled(values)

    def residuals(self, block: slice = slice(None)) -> Floats:
        """Return genes × rows, without the nuisance, with outliers cut back and with 0 for missing values."""
        values: Floats = self.logs[block] - self.composition(block)
        values -= self.effect[block, None].astype(np.float32) * self.exposure
        missing = np.isnan(values)
        values = self.comparison.adjusted(_filled(values))
        values[missing] = 0
        scale = self.comparison.row_scale.astype(np.float32)
        bound = priors.LARGEST_RESIDUAL * np.sqrt(np.mean((values * scale) ** 2, axis=1, keepdims=True)) / scale
        return values.clip(-bound, bound)

    def step(self) -> None:
        """Take a Gauss-Newton step in every gene's profile and effect, and estimate its noise again."""
        outcomes = map_blocks(self._step, len(self.effect), self.block_size)
        squares, spent, unit_variance = (np.concatenate(part) for part in zip(*outcomes, strict=True))
        freedom = np.maximum(self.comparison.freedom + 1 - spent - np.isnan(self.logs).sum(axis=1), 0.5)
        self.residual_freedom = np.median(freedom)

        # Each kind of row has a noise of its own, which counts as much as those rows do in the effect.
        comparison, kinds = self.comparison, self.comparison.kinds_of_row
        freedoms = np.outer(kinds @ comparison.row_freedom / comparison.freedom, freedom)
        variances = (squares.T / freedoms).clip(min=priors.LEAST_NOISE**2)
        parts, freedoms = np.stack(
            [moderated(*own, self.expression) for own in zip(variances, freedoms, strict=True)], 1
        )
        parts *= (kinds @ comparison.row_information)[:, None]
        self.freedom = parts.sum(axis=0) ** 2 / np.sum(parts**2 / freedoms, axis=0)  # Satterthwaite's rule.
        self.variance = parts.sum(axis=0) / self.genes.measured
        self.effect_variance = unit_variance * self.variance

    def weigh_rows(self) -> None:
        """Weigh donors' means against samples by their noise."""
        self.comparison = self.comparison.weighted_by(self.beyond_composition())
        self.whitening = Whitening.of(self.comparison)

    def _step(self, block: slice) -> tuple[Floats, Floats, Floats]:
        slopes, variance = self.gene_shares(block), self.variance[block]
        n_genes, n_types, n_rows = slopes.shape
        residuals = self.residuals(block)
        columns = [slopes, np.broadcast_to(self.exposure, (n_genes, 1, n_rows)), residuals[:, None]]
        products = self.whitening.products(np.concatenate(columns, axis=1))
        information, score = products[:, :-1, :-1], products[:, :-1, -1]

        prior = self.genes.prior_precision(block) * variance[:, None, None]
        precision, pull = information.copy(), score.copy()
        # The nuisance holds each gene's expression, so that direction is held still here and set below.
        precision[:, :-1, :-1] += prior + variance[:, None, None]
        pull[:, :-1] -= np.einsum("gst,gt->gs", prior, self.profiles[block] - self.genes.prior[block])
        inverse = np.linalg.inv(precision)
        step = np.einsum("gst,gt->gs", inverse, pull)

        self.profiles[block] += step[:, :n_types] / np.abs(step[:, :n_types]).max(axis=1, keepdims=True).clip(min=1)
        self.profiles[block] += (self.expression[block] - self.composition(block).mean(axis=1))[:, None]
        self.effect[block] += step[:, -1]
        explained = np.einsum("gs,gs->g", step, 2 * score - np.einsum("gst,gt->gs", information, step))
        spent = np.einsum("gst,gst->g", inverse, information)
        by_kind = self.whitening.applied(residuals) ** 2 @ self.comparison.kinds_of_row.T + 1e-20
        squares = np.maximum(products[:, -1, -1] - explained, 0)
        return by_kind * (squares / by_kind.sum(axis=1))[:, None], spent, inverse[:, -1, -1]

    def learn_from_all_genes(self, strength: float) -> Patterns:
        """Take out of the effects what unchanged genes have in common, and whiten the noise with this ``strength``.

        Genes have three things in common. Depth and library quality move all genes of one abundance. An error in one
        group's fractions moves all genes in proportion to a type's share of them. And patterns of noise, such as a
        donor's state, are by chance not quite balanced between the groups.
        """
        trend = np.column_stack([self.genes.faintness, stats.rankdata(self.expression) / len(self.expression)])
        trend = np.column_stack([np.ones(len(trend)), trend[:, : len(trend) // 200]])
        residuals, weights = self.residuals(), 1 / self.effect_variance
        by_sample = (trend @ _regress(trend, residuals, weights)).astype(np.float32)
        residuals -= by_sample

        # Whitening has moved part of each gene's noise from its effect to its residuals. Start from the plain effect.
        moved, scale = residuals @ self.comparison.row_weights, self.comparison.row_scale
        exposure = self.comparison.adjusted(self.exposure) * scale
        residuals *= scale
        residuals -= np.outer(moved, exposure)
        distance = np.abs(self.effect) * np.sqrt(weights)
        unchanged = distance <= 3 * max(np.median(distance) / stats.norm.ppf(0.75), 1)
        patterns = Patterns.of(residuals[unchanged], self.residual_freedom)

        gene_shares = self.mean_gene_shares()
        common = np.hstack([gene_shares, trend[:, 1:], residuals @ patterns.axes])
        slopes = _robust_regress(common, self.effect + moved, weights, unchanged)
        of_types, of_trend, imbalance = np.split(slopes, np.cumsum([gene_shares.shape[1], trend.shape[1] - 1]))

        self.logs -= by_sample + np.outer(trend[:, 1:] @ of_trend, self.exposure)
        self.shares = self.shares * np.exp(np.outer(self.exposure, of_types))
        self.effect -= gene_shares @ of_types + trend[:, 1:] @ of_trend
        self.whitening = Whitening.of(self.comparison, patterns.factors(imbalance, exposure), strength)
        return patterns


def _filled(values: Floats) -> Floats:
    missing = np.isnan(values)
    return np.where(missing, np.nanmean(values, axis=1, keepdims=True), values) if missing.any() else values


def _regress(columns: Floats, values: Floats, weights: Floats) -> Floats:
    """Return weighted least-squares slopes. A standard normal prior keeps those near zero that no gene tells of."""
    weighted = columns.T * weights
    return np.linalg.solve(weighted @ columns + np.eye(columns.shape[1]), weighted @ values)


def _robust_regress(columns: Floats, values: Floats, precision: Floats, start: Bools) -> Floats:
    """Return slopes that ignore outlying genes, by Tukey's biweight."""
    trust = start.astype(float)
    for _ in range(5):
        slopes = _regress(columns, values, precision * trust)
        distance = np.abs(values - columns @ slopes) * np.sqrt(precision)
        trust = np.maximum(1 - (distance / max(6 * np.median(distance), 2)) ** 2, 0) ** 2
    return slopes
