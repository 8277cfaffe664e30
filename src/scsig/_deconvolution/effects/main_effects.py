"""What the *main effects* of an interaction tell: a gene's changes with the arm alone, and with the day alone."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special, stats

from ..._arrays import Bools, Floats
from ..._parallel import map_blocks
from . import priors
from .bulk_fit import BulkFit

_ROUNDS = 20


@dataclass(frozen=True)
class MainEffects:
    """What is believed of each gene's main effects. A plain contrast has none."""

    support: Floats  # genes × (types + 1): how much they favour an interaction in each type alone, and last in several
    side_effect: Floats  # genes: the probability that they alone make the bulk's interaction

    @classmethod
    def of(cls, fit: BulkFit) -> "MainEffects":
        """Trace the main effects to a type, and ask whether that type needs an interaction as well.

        A type that doubles a gene with the arm and again with the day has no interaction. The bulk has one, since
        the second doubling acts on a larger share of the gene.
        """
        n_genes, n_types = fit.profiles.shape
        if fit.comparison.codings.shape[1] == 1:
            return cls(np.ones((n_genes, n_types + 1)), np.zeros(n_genes))
        parts = map_blocks(partial(_trace, fit), n_genes, fit.block_size)
        carries, product = (np.concatenate(part) for part in zip(*parts, strict=True))
        support = np.pad((1 - priors.OTHER_MAIN_EFFECT) * carries, [(0, 0), (0, 1)])
        support += (1 - support.sum(axis=1, keepdims=True)) / (n_types + 1)

        odds = _odds_of_a_side_effect(fit, carries, product)
        clear, share = odds[has_clear_interaction(fit)], priors.SIDE_EFFECTS
        for _ in range(_ROUNDS):
            count = np.sum(share * clear / (share * clear + 1 - share))
            share = (count + priors.FOLD_PRIOR_GENES * priors.SIDE_EFFECTS) / (len(clear) + priors.FOLD_PRIOR_GENES)
        return cls(support, share * odds / (share * odds + 1 - share))


def has_clear_interaction(fit: BulkFit) -> Bools:
    """Mark the genes that teach what interactions are like in this cohort."""
    return fit.effect**2 > priors.CLEAR_INTERACTION**2 * fit.effect_variance


def terms_of(fit: BulkFit) -> tuple[Bools, Floats]:
    """Mark the contrast's columns in each of their products, from none to all; and return rows × those products."""
    signs = 2 * fit.comparison.averaged(fit.comparison.codings)
    terms = np.array(list(itertools.product((False, True), repeat=signs.shape[1])))
    return terms, np.column_stack([signs[:, term].prod(axis=1) / 2 for term in terms]).astype(np.float32)


def main_effects(fit: BulkFit) -> list[tuple[Floats, Floats]]:
    """For each column of the contrast, return each gene's effect of the term without it, and that one's variance."""
    terms, design = terms_of(fit)
    values = fit.beyond_composition()
    effects = values @ np.linalg.pinv(design).T
    noise = np.mean((values - effects @ design.T) ** 2, axis=1) + priors.LEAST_NOISE**2
    mains = [effects[:, (terms == ~without).all(axis=1)][:, 0] for without in np.eye(terms.shape[1], dtype=bool)]
    # Most genes have no main effect, so their spread gives the error, whatever the donors and covariates add to it.
    return [(main, noise * np.median(main**2 / noise) / stats.chi2.median(1) + 1e-12) for main in mains]


def fall_in_chi_square(score: Floats, information: Floats, slope: Floats | float, error: float) -> Floats:
    """Return how much better a ``slope`` fits than none. It is integrated out, with this relative ``error``."""
    variance, pull = (error * slope) ** 2, score - slope * information
    return slope * (score + pull) + variance * pull**2 / (1 + variance * information) - np.log1p(variance * information)


def _trace(fit: BulkFit, block: slice) -> tuple[Floats, Floats]:
    """Return the genes × types probability that one type carries the main effects, and each gene's product of them."""
    design = terms_of(fit)[1]
    solve = np.linalg.pinv(design)
    levels = fit.beyond_composition(block) @ solve[1:-1].T @ design.T[1:-1]  # genes × rows
    # Where one type makes a group's excess of a gene, the gene follows that type more steeply in that group.
    shares, of_others = fit.gene_shares(block), special.softmax(-levels, axis=1) * len(design)
    usual = shares.mean(axis=2)
    columns = fit.whitening.applied((shares / usual[:, :, None] - 1) * (1 - of_others[:, None]))
    residuals, noise = fit.whitening.applied(fit.residuals(block)), fit.variance[block, None]
    score, information = np.einsum("gtr,gr->gt", columns, residuals) / noise, np.sum(columns**2, axis=2) / noise
    fits = fall_in_chi_square(score, information, 1, priors.SHARE_ERROR)
    carries = special.softmax(np.pad(fits / 2, [(0, 0), (0, 1)]), axis=1)[:, :-1]  # The rest is for no single type.
    return carries, levels**2 @ solve[-1]


def _odds_of_a_side_effect(fit: BulkFit, carries: Floats, product: Floats) -> Floats:
    """Return how much likelier each gene's interaction is as a side effect of its main effects than by itself."""
    mains, variances = np.stack(main_effects(fit), axis=1)
    product_variance = np.sum((mains**2 + variances / 2) * variances[::-1], axis=0)
    product_variance += (priors.PROFILE_SD * product) ** 2
    # The logarithm of a sum of types is curved, and the side effect is its term of second order.
    curvature = (1 / fit.mean_gene_shares().T - 1) / 2
    sd = np.sqrt(fit.effect_variance + curvature**2 * product_variance)
    as_side_effect = np.sum(
        carries.T * stats.t.pdf(fit.effect, priors.SIDE_EFFECT_FREEDOM, curvature * product, sd), axis=0
    )
    size = np.sqrt(fit.effect_variance + fit.effect**2)

    # In most true interactions the arms start alike, or one stays as it was. A main effect is then just as large as
    # the interaction, which beside a side effect it is only by chance.
    plain, gap = priors.LEAN_PRIOR @ (np.abs(priors.LEANS) == 1), np.abs(mains) - np.abs(fit.effect)
    variances = variances + fit.effect_variance
    match = stats.norm.pdf(gap, 0, np.sqrt(variances)) / stats.cauchy.pdf(gap, 0, np.sqrt(variances + fit.effect**2))
    return as_side_effect / (stats.norm.pdf(fit.effect, 0, size) * np.prod(1 - plain + plain * match, axis=0))
