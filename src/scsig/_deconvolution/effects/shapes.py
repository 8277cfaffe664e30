"""The *shape* of a change: how it is spread over the groups that an interaction compares.

An interaction of arm and day compares four groups. One value of it may mean that a gene rose in one group alone, that
it fell in another alone, or that it rose in both arms and more in one. Types add up on the linear scale, so these move
the bulk by different amounts, and the fold within a type cannot be had without the shape.

With each column of the contrast coded as s = ±1, a change of size β is ``β / 2 · Π (s + lean)`` on the log scale. If
every *lean* is ±1, one group alone changed. If all are 0, the arms cross. A plain contrast has one shape.
"""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special, stats

from ..._arrays import Floats
from ..._parallel import map_blocks
from . import priors
from .bulk_fit import BulkFit
from .main_effects import fall_in_chi_square, has_clear_interaction, main_effects, terms_of

_ROUNDS = 20


@dataclass(frozen=True)
class Shapes:
    """What is believed of each gene's shape."""

    leans: Floats  # shapes × columns of the contrast
    probability: Floats  # genes × shapes

    @classmethod
    def of(cls, fit: BulkFit) -> "Shapes":
        """Read the shapes from the bulk's main effects, and from how each group's samples follow the types' shares."""
        n_columns = fit.comparison.codings.shape[1]
        if n_columns == 1:
            return cls(np.zeros((1, 1)), np.ones((len(fit.effect), 1)))
        choices = np.array(list(itertools.product(range(len(priors.LEANS)), repeat=n_columns)))
        leans = priors.LEANS[choices]
        size = 1 + fit.block_size // 2**n_columns
        likelihood = np.concatenate(map_blocks(partial(_slope_likelihood, fit, leans), len(fit.effect), size))
        for choice, (main, variance) in zip(choices.T, main_effects(fit), strict=True):
            likelihood *= _lean_likelihood(fit, main, variance)[:, choice]

        # How common each shape is, is learnt from the genes whose interaction is clear.
        clear = likelihood[has_clear_interaction(fit)]
        found = prior = priors.LEAN_PRIOR[choices].prod(axis=1)
        for _ in range(_ROUNDS):
            found = found * (1 / (clear @ found) @ clear) + priors.FOLD_PRIOR_GENES * prior
            found /= found.sum()
        return cls(leans, likelihood * found / (likelihood @ found)[:, None])

    def steepness(self, effect: Floats, block: slice) -> Floats:
        """Return genes: how much an interaction of this ``effect`` shows in the slopes against its type's share.

        It is 1 for two groups. If a type comes to make nearly all of a gene in both arms, the gene follows that type
        equally in both, however much more one arm rose.
        """
        effect = np.where(effect == 0, 1e-9, effect)
        tilts = np.column_stack([tilt(-effect, leans) for leans in self.leans])
        return np.sum(self.probability[block] * tilts, axis=1) / tilt(-effect)

    def tilt_per_size(self, effect: Floats, block: slice) -> tuple[Floats, Floats]:
        """Return genes × folds: the mean and the variance of the further tilt of a type that alone has that fold.

        Tilts are relative to the bulk's fit, whose log fold change is ``effect``. See `evidence`.
        """
        effect = np.where(effect == 0, 1e-9, effect)[:, None]
        mean, square = np.zeros((2, len(effect), len(priors.FOLDS)))
        for leans, probability in zip(self.leans, self.probability[block].T, strict=True):
            of_others = tilt(-effect, leans)
            # The account of no change, from which the further tilt is measured, has no shape.
            rescaled = 1 / (of_others / tilt(-effect)).clip(min=1 / 3)
            further = (tilt(priors.FOLDS - effect, leans) - of_others) * rescaled
            mean += probability[:, None] * further
            square += probability[:, None] * further**2
        return mean, (square - mean**2).clip(min=0)


def tilt(log_fold: Floats, leans: Floats | tuple[float] = (0.0,)) -> Floats:
    """Return the slope of linear expression against the exposure, over its mean. For two groups, 2 tanh(β / 2)."""
    signs = np.array(list(itertools.product((-1, 1), repeat=len(leans))))
    logs = np.prod(signs + leans, axis=1) / 2
    return 2 * special.softmax(log_fold[..., None] * logs, axis=-1) @ signs.prod(axis=1)


def _slope_likelihood(fit: BulkFit, leans: Floats, block: slice) -> Floats:
    """Return genes × shapes. In a group where a type makes more of a gene, the gene follows that type more steeply."""
    terms, design = terms_of(fit)
    in_shape = np.where(terms[1:], 1, leans[:, None]).prod(axis=2)  # shapes × terms
    shares = fit.gene_shares(block)
    mean = shares.mean(axis=2)
    columns = fit.whitening.applied((shares - mean[:, :, None])[:, :, None] * design.T[1:])
    residuals, noise = fit.whitening.applied(fit.residuals(block)), fit.variance[block, None, None]
    # From here on, arrays are genes × types × shapes.
    score = np.einsum("gtjr,gr->gtj", columns, residuals) @ in_shape.T / noise
    information = np.sum(columns @ columns.swapaxes(2, 3) @ in_shape.T * in_shape.T, axis=2) / noise
    # The type's fold is about the bulk's over its share of the gene.
    fold = (fit.effect[block, None] / mean.clip(min=priors.LEAST_SHARE))[:, :, None]
    fits = fall_in_chi_square(score, information, fold, priors.PROFILE_SD)
    # A type that makes little of the gene would need an unlikely fold.
    logs = special.logsumexp(fits / 2 - np.abs(fold) / priors.MEAN_FOLD, axis=1)
    return special.softmax(logs, axis=1) + 1e-9


def _lean_likelihood(fit: BulkFit, main: Floats, variance: Floats) -> Floats:
    """Return genes × leans. A ``main`` effect with another cause, such as another type, says nothing of the lean."""
    expected, main, variance = np.outer(fit.effect, priors.LEANS), main[:, None], variance[:, None]
    scatter = variance + np.outer(fit.effect_variance, priors.LEANS**2) + (priors.LEAN_ERROR * expected) ** 2
    same_cause = stats.t.pdf(main, priors.NOISE_FREEDOM, expected, np.sqrt(scatter))
    other_cause = stats.t.pdf(main, priors.NOISE_FREEDOM, 0, np.sqrt(variance + priors.MEAN_FOLD**2))
    return (1 - priors.OTHER_MAIN_EFFECT) * same_cause + priors.OTHER_MAIN_EFFECT * other_cause
