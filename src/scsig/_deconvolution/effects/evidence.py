"""How well each account of a gene fits: no change, a change in one type, or a change in several.

Around the bulk fit, a gene's residuals are linear in two numbers for each type: ``size``, its expression relative to
the fit, and ``tilt``, how that ratio goes with the exposure.

    1 + residual[row] = Σ_type gene_share[type, row] · (size[type] + tilt[type] · exposure[row]) + noise

A type whose log fold change is β has ``tilt = size · 2 tanh((β - effect) / 2)``, where ``effect`` is the bulk's. For an
interaction, see `shapes`.
The sizes have a normal prior from the reference, and are integrated out.
"""

from dataclasses import dataclass

import numpy as np

from ..._arrays import Floats
from . import priors
from .bulk_fit import BulkFit
from .main_effects import MainEffects
from .shapes import Shapes, tilt

_SURE = 1e4  # The precision of a constraint.


@dataclass(frozen=True)
class Evidence:
    """Likelihoods of each account, up to a factor for each gene."""

    unchanged: Floats  # genes
    changed: Floats  # genes × (types + 1) × folds: for each type alone, and last for the bulk's fold in several
    side_effect: Floats  # genes: the probability that the bulk's interaction is none in any type
    # If several types changed, genes × types:
    departure: Floats  # of each type's log fold change from the bulk's
    departure_variance: Floats


@dataclass(frozen=True)
class _Tilts:
    """The likelihood of further tilts, beyond a common one, with the sizes integrated out."""

    fit: Floats  # genes: how much chi-square falls without further tilts
    log_cost: Floats  # genes: log determinant of the precision of the sizes
    score: Floats  # genes × types
    information: Floats  # genes × types × types
    size: Floats  # genes × types: without further tilts
    size_variance: Floats  # genes × types
    size_slope: Floats  # genes × types: how much a type's size falls for each unit of its own further tilt

    @classmethod
    def of(cls, products: Floats, prior_precision: Floats, prior_size: Floats, common: Floats) -> "_Tilts":
        n_types = prior_size.shape[1]
        sizes, tilts = slice(n_types), slice(n_types, -1)
        products = products.copy()
        products[:, sizes] += common[:, None, None] * products[:, tilts]
        products[:, :, sizes] += common[:, None, None] * products[:, :, tilts]
        precision, cross = products[:, sizes, sizes] + prior_precision, products[:, tilts, sizes]
        pull = products[:, sizes, -1] + _times(prior_precision, prior_size)
        covariance = np.linalg.inv(precision)
        size, slopes = _times(covariance, pull), cross @ covariance
        return cls(
            fit=np.sum(size * pull, axis=1),
            log_cost=np.linalg.slogdet(precision)[1],
            score=products[:, tilts, -1] - _times(cross, size),
            information=products[:, tilts, tilts] - slopes @ cross.transpose(0, 2, 1),
            size=size,
            size_variance=_diagonal(covariance),
            size_slope=_diagonal(slopes),
        )


def weigh(fit: BulkFit, shapes: Shapes, mains: MainEffects, doubt: Floats, freedom: Floats, block: slice) -> Evidence:
    """Weigh a ``block`` of genes. ``doubt`` is the variance that each bulk effect has beyond the fit's own."""
    gene_shares, effect = fit.gene_shares(block), fit.effect[block]
    usual, steepness = gene_shares.mean(axis=2, keepdims=True), shapes.steepness(effect, block).astype(np.float32)
    tilted = (usual + (gene_shares - usual) * steepness[:, None, None]) * fit.exposure
    columns = np.concatenate([gene_shares, tilted, fit.residuals(block)[:, None]], axis=1)
    products = _doubted(fit.whitening.products(columns) / fit.variance[block, None, None], doubt[block])
    effect_variance = fit.effect_variance[block] + doubt[block]

    # The sizes average to one, since the fit has the gene's expression right.
    mean_shares = gene_shares.mean(axis=2, dtype=float)
    precision = fit.genes.prior_precision(block) + _SURE * mean_shares[:, :, None] * mean_shares[:, None, :]
    gap = fit.genes.prior[block] - fit.profiles[block]
    prior_size = 1 + gap - np.sum(gap * mean_shares, axis=1, keepdims=True)
    unchanged = _Tilts.of(products, precision, prior_size, tilt(-effect))
    all_alike = _Tilts.of(products, precision, prior_size, np.zeros_like(effect))

    one_fit, one_cost = _in_one_type(unchanged, *shapes.tilt_per_size(effect, block))
    spread = np.minimum(np.maximum(effect**2, effect_variance), 1)
    several_fit, several_cost, departure, covariance = _in_several_types(all_alike, mean_shares, spread)
    variance = effect_variance[:, None] + _fold_variance()
    several_fit = (several_fit - unchanged.fit)[:, None] - (effect[:, None] - priors.FOLDS) ** 2 / variance
    several_cost = (several_cost - unchanged.log_cost)[:, None] + np.log(variance / effect_variance[:, None])
    gain = np.concatenate([one_fit, several_fit[:, None]], axis=1, dtype=np.float32)
    cost = np.concatenate([one_cost, several_cost[:, None]], axis=1, dtype=np.float32)

    # The noise variance is uncertain, so chi-square above that of the best account counts as in Student's t.
    best, freedom = gain.max(axis=(1, 2)).clip(min=0), freedom[block].astype(np.float32)
    changed = _student(best[:, None, None] - gain, freedom[:, None, None]) - cost / 2
    null = _student(best, freedom)
    top = np.maximum(changed.max(axis=(1, 2)), null)
    changed = np.exp((changed - top[:, None, None]).clip(min=-50))
    # Main effects say which type has an interaction, and not whether there is one.
    support = mains.support[block]
    changed *= (support / np.average(support, axis=1, weights=changed.sum(axis=2), keepdims=True))[:, :, None]
    return Evidence(
        np.exp((null - top).clip(min=-50)), changed, mains.side_effect[block], departure, _diagonal(covariance)
    )


def _doubted(products: Floats, doubt: Floats) -> Floats:
    """Integrate out a tilt that all types share, whose variance is ``doubt``."""
    tilts = slice(products.shape[1] // 2, -1)
    along = products[:, :, tilts].sum(axis=2)
    weight = doubt / (1 + doubt * along[:, tilts].sum(axis=1))
    return products - weight[:, None, None] * along[:, :, None] * along[:, None, :]


def _in_one_type(tilts: _Tilts, per_size: Floats, shape_variance: Floats) -> tuple[Floats, Floats]:
    """Return genes × types × folds: the fall in chi-square from no change, and the log factor in variance it costs."""
    information: Floats = np.maximum(_diagonal(tilts.information), 1e-9)
    best_tilt = tilts.score / information
    free, information, size, size_variance, slope = (
        part[:, :, None].astype(np.float32)
        for part in (best_tilt, information, tilts.size, tilts.size_variance, tilts.size_slope)
    )
    # A fold stands for those around it, and the type's share of the gene is never known exactly.
    blur = np.gradient(per_size, priors.FOLDS, axis=1) ** 2 * _fold_variance() + (per_size * priors.SHARE_ERROR) ** 2
    per_size, blur = (part[:, None].astype(np.float32) for part in (per_size, blur + shape_variance))
    gap = free - per_size * (size - slope * free)
    variance = (1 + per_size * slope) ** 2 / information + per_size**2 * size_variance + blur * size.clip(min=0.3) ** 2
    return free**2 * information - gap**2 / variance, np.log(variance * information)


def _in_several_types(tilts: _Tilts, mean_shares: Floats, spread: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Let each type's fold depart from the bulk's with variance ``spread``: fit, cost, departures, their covariance."""
    identity = np.eye(mean_shares.shape[1])
    centring = identity - mean_shares[:, None, :]
    prior = spread[:, None, None] * centring @ centring.transpose(0, 2, 1)
    gained = identity + tilts.information @ prior
    covariance = prior @ np.linalg.inv(gained)
    departure = _times(covariance, tilts.score)
    fit = tilts.fit + np.sum(departure * tilts.score, axis=1)
    return fit, tilts.log_cost + np.linalg.slogdet(gained)[1], departure, covariance


def _fold_variance() -> Floats:
    return priors.FOLD_WIDTHS**2 / 3


def _student(chi_square: Floats, freedom: Floats) -> Floats:
    return -(freedom + 1) / 2 * np.log1p(chi_square / freedom)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("gst,gt->gs", matrices, vectors)


def _diagonal(matrices: Floats) -> Floats:
    return np.einsum("gtt->gt", matrices)
