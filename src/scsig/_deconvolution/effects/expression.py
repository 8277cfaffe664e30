"""Which genes change with the exposure beyond composition, and in which cell type."""

from copy import deepcopy
from dataclasses import dataclass, fields

import numpy as np
from scipy import stats

from ..._arrays import Bools, Floats
from ..._parallel import map_blocks
from . import priors
from .bulk_fit import BulkFit, Genes
from .design import Comparison
from .evidence import weigh
from .main_effects import MainEffects
from .noise import Patterns
from .posterior import Frequencies, Posterior, posterior, q_values
from .shapes import Shapes

_GENES_PER_SPECIFIC, _LEAST_SPECIFIC = 150, 30


@dataclass(frozen=True)
class ExpressionEffects:
    """For each gene, the change of the bulk beyond composition, and the change in each type."""

    effect: Floats  # genes: log fold change per unit of exposure
    margin: Floats  # genes: half the interval's width
    pvalue: Floats  # genes
    qvalue: Floats  # genes
    types: Posterior
    type_qvalue: Floats  # genes × types, NaN for those not reported
    like_amount: Bools  # types: its changes cannot be told from an error in its share, and are not reported
    breadth: float  # From 0, where the groups differ in few genes, to 1.


def expression_effects(
    genes: Genes, shares: Floats, reported: Bools, comparison: Comparison, level: float
) -> ExpressionEffects:
    """Test ``genes``, given samples × types RNA ``shares``. Only the ``reported`` types count among the calls."""
    fit = BulkFit(genes, comparison.averaged(shares).clip(min=1e-6), comparison)
    fit.step()
    fit.weigh_rows()
    fit.step()
    fit.learn_from_all_genes(strength=0)
    fit.step()

    # Whiten on trial, and go back if that takes away more than chance would have put there.
    plain, plain_variance = deepcopy(fit), fit.effect_variance + _composition_doubt(fit)
    patterns = fit.learn_from_all_genes(strength=1)
    fit.step()
    if breadth := _breadth(plain.effect - fit.effect, plain_variance, fit, patterns):
        fit = plain
    fit.learn_from_all_genes(strength=1 - breadth)
    fit.step()

    # Whitening cannot see what noise is left along the exposure itself. The unchanged genes show it.
    doubt = _composition_doubt(fit)
    gained = np.median(plain_variance / (fit.effect_variance + doubt)).clip(min=1)
    inflation = np.clip(_inflation(fit, doubt), 1, gained * priors.MOST_INFLATION)
    doubt += (inflation - 1) * (fit.effect_variance + doubt)
    variance, freedom = fit.effect_variance + doubt, _freedom(fit)
    pvalue = 2 * stats.t.sf(np.abs(fit.effect) / np.sqrt(variance), freedom)
    qvalue = stats.false_discovery_control(pvalue)

    types = _types(fit, doubt, freedom, breadth, level)
    like_amount = _changes_like_its_amount(types, fit.mean_gene_shares())
    reported = reported & ~like_amount
    type_qvalue = np.full(types.probability.shape, np.nan)
    # Where no gene changed for sure, the frequencies that the genes taught may be noise.
    type_qvalue[:, reported] = np.maximum(q_values(types.probability[:, reported]), qvalue.min())
    margin = np.sqrt(variance) * stats.t.ppf((1 + level) / 2, freedom)
    return ExpressionEffects(fit.effect, margin, pvalue, qvalue, types, type_qvalue, like_amount, breadth)


def needed_memory(n_samples: int, n_genes: int, n_components: int) -> int:
    """Return the bytes that a test takes at its peak."""
    return n_genes * (48 * n_samples + 10 * len(priors.FOLDS) * (n_components + 1)) + 32 * n_samples**2


def _types(fit: BulkFit, doubt: Floats, freedom: Floats, breadth: float, level: float) -> Posterior:
    n_genes, size, shapes, mains = len(doubt), fit.block_size, Shapes.of(fit), MainEffects.of(fit)
    evidence = map_blocks(lambda block: weigh(fit, shapes, mains, doubt, freedom, block), n_genes, size)
    # One group's change is half as large in the exposure of an interaction, which spans two pairs of groups.
    fold_scale = priors.FOLD_SCALE / 2 ** (fit.comparison.codings.shape[1] - 1)
    found = Frequencies.learn(evidence, 1 - breadth * priors.PROGRAMME_DISCOUNT, fold_scale)
    linear, variance = np.exp(fit.profiles), fit.effect_variance + doubt
    expresses = linear > priors.LEAST_RELATIVE_EXPRESSION * (linear @ fit.shares.mean(axis=0))[:, None]

    def sum_up(block: slice) -> Posterior:
        own = evidence[block.start // size]
        return posterior(own, found, fit.effect[block], variance[block], expresses[block], level)

    parts = map_blocks(sum_up, n_genes, size)
    return Posterior(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Posterior)))


def _changes_like_its_amount(types: Posterior, gene_shares: Floats) -> Bools:
    """Mark the types whose most specific genes seem to rise, or fall, together."""
    if len(gene_shares) < _GENES_PER_SPECIFIC * _LEAST_SPECIFIC:
        return np.zeros(gene_shares.shape[1], dtype=bool)
    specific = np.argsort(-gene_shares, axis=0)[: len(gene_shares) // _GENES_PER_SPECIFIC]
    signed = np.take_along_axis(types.probability * np.sign(types.effect), specific, axis=0)
    return np.abs(signed.mean(axis=0)) > priors.ONE_WAY


def _composition_doubt(fit: BulkFit) -> Floats:
    """Return the variance of each gene's effect that comes from allowing for composition wrongly."""
    explained = fit.composition() @ fit.comparison.row_weights
    information = fit.whitening.products(fit.exposure[None, None]).item()
    from_profiles = np.maximum(fit.effect_variance - fit.variance / information, 0)
    lasting = len(fit.exposure) / priors.MOST_SAMPLES_FOR_PROFILES
    # The genes that composition moves most show how much of that is wrong, since most of them do not change besides.
    moved = np.abs(explained) >= np.quantile(np.abs(explained), 0.9)
    excess = (fit.effect**2 / stats.chi2.median(1) - fit.effect_variance - lasting * from_profiles)[moved]
    squared_error = np.clip(np.median(excess / (explained[moved] ** 2 + 1e-12)), *np.square(priors.COMPOSITION_ERROR))
    return squared_error * explained**2 + lasting * from_profiles


def _freedom(fit: BulkFit) -> Floats:
    """Return the degrees of freedom of each gene's test. Few of them stand for heavy tails in the effects."""
    # Zero for equal groups, and about one over the size of a group that is far the smaller.
    kinds, information = fit.comparison.kinds_of_row, fit.comparison.row_information
    imbalance = np.sum(information**2) - np.sum((kinds @ information) ** 2 / kinds.sum(axis=1))
    residuals = (fit.residuals() * fit.comparison.row_scale.astype(np.float32)) ** 2
    kurtosis = np.mean(residuals**2, axis=1) / (np.mean(residuals, axis=1) ** 2 + 1e-20) - 3
    heaviness = np.maximum(kurtosis, kurtosis.mean()).clip(min=0)
    tails = priors.IMBALANCE_COST * imbalance * heaviness + priors.SMALL_DESIGN_COST / fit.comparison.freedom**2
    return 1 / (1 / fit.freedom + 1 / priors.NOISE_FREEDOM + tails)


def _inflation(fit: BulkFit, doubt: Floats) -> float:
    """Return how many times larger the variance of the unchanged genes' effects is than the fit expects."""
    distance, freedom = np.abs(fit.effect) / np.sqrt(fit.effect_variance + doubt), np.median(fit.freedom)
    central = 0.99  # Genes beyond this share of Student's distribution are taken as changed.
    bound, expected = stats.t.ppf([(1 + central) / 2, (2 + central) / 4], freedom)
    scale = np.median(distance) / expected
    for _ in range(5):
        scale = np.median(distance[distance <= scale * bound]) / expected
    return float(scale**2)


def _breadth(removed: Floats, plain_variance: Floats, fit: BulkFit, patterns: Patterns) -> float:
    """Tell whether the groups differ along the patterns of noise by more than chance, from 0 to 1.

    If so, the patterns are part of what the user looks for, as when a treatment starts an interferon response that
    also varies among controls. They must then stay in the effects.
    """
    if not patterns.excess.any():
        return 1.0
    by_chance = patterns.excess.sum() / (patterns.excess.sum() + fit.residual_freedom)
    ratio = np.mean(removed**2 / plain_variance) / by_chance
    count = patterns.excess.sum() ** 2 / np.sum(patterns.excess**2)
    pvalue = stats.f.sf(ratio, count, count * fit.residual_freedom)
    return float(np.clip(np.log10(priors.BROAD_PVALUE / max(pvalue, 1e-9)), 0, 1))
