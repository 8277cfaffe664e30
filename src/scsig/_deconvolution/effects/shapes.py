"""The *shape* of a change: how it is spread over the groups that an interaction compares.

An interaction of arm and day compares four groups. One value of it may mean that a gene rose in one group alone, that
it fell in another alone, or that it rose in both arms and more in one. Types add up on the linear scale, so these move
the bulk by different amounts, and the fold within a type cannot be had without the shape.

With each column of the contrast coded as s = ±1, a change of size β is ``β / 2 · Π (s + lean)`` on the log scale. If
every *lean* is ±1, one group alone changed. If all are 0, the arms cross. A plain contrast has one shape.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import stats

from ..._arrays import Floats
from . import priors
from .bulk_fit import BulkFit

_ROUNDS = 20


@dataclass(frozen=True)
class Shapes:
    """What is believed of each gene's shape."""

    leans: Floats  # shapes × columns of the contrast
    probability: Floats  # genes × shapes

    @classmethod
    def of(cls, fit: BulkFit) -> "Shapes":
        """Read the shapes from the bulk: a lean is the ratio of a main effect to the interaction."""
        n_columns = fit.comparison.codings.shape[1]
        if n_columns == 1:
            return cls(np.zeros((1, 1)), np.ones((len(fit.effect), 1)))
        choices = np.array(list(itertools.product(range(len(priors.LEANS)), repeat=n_columns)))
        likelihood = np.ones((len(fit.effect), len(choices)))
        for choice, (main, variance) in zip(choices.T, _main_effects(fit), strict=True):
            likelihood *= _lean_likelihood(fit, main, variance)[:, choice]

        # How common each shape is, is learnt from the genes whose interaction is clear.
        clear = likelihood[fit.effect**2 > priors.CLEAR_INTERACTION**2 * fit.effect_variance]
        found = prior = priors.LEAN_PRIOR[choices].prod(axis=1)
        for _ in range(_ROUNDS):
            found = found * (1 / (clear @ found) @ clear) + priors.FOLD_PRIOR_GENES * prior
            found /= found.sum()
        return cls(priors.LEANS[choices], likelihood * found / (likelihood @ found)[:, None])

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
    linear = np.exp(log_fold[..., None] * (logs - logs.mean()))
    return 2 * (linear @ signs.prod(axis=1)) / linear.sum(axis=-1)


def _main_effects(fit: BulkFit) -> list[tuple[Floats, Floats]]:
    """For each column of the contrast, return each gene's effect of the term without it, and that one's variance."""
    signs = 2 * fit.comparison.averaged(fit.comparison.codings)
    terms = np.array(list(itertools.product((False, True), repeat=signs.shape[1])))
    design = np.column_stack([signs[:, term].prod(axis=1) / 2 for term in terms]).astype(np.float32)
    values = fit.beyond_composition()
    effects = values @ np.linalg.pinv(design).T
    noise = np.mean((values - effects @ design.T) ** 2, axis=1) + priors.LEAST_NOISE**2
    mains = [effects[:, (terms == ~without).all(axis=1)][:, 0] for without in np.eye(signs.shape[1], dtype=bool)]
    # Most genes have no main effect, so their spread gives the error, whatever the donors and covariates add to it.
    return [(main, noise * np.median(main**2 / noise) / stats.chi2.median(1) + 1e-12) for main in mains]


def _lean_likelihood(fit: BulkFit, main: Floats, variance: Floats) -> Floats:
    """Return genes × leans. The ``main`` effect may also have a cause of its own, such as a change in another type."""
    expected = np.outer(fit.effect, priors.LEANS)
    variance = variance[:, None] + np.outer(fit.effect_variance, priors.LEANS**2) + (priors.LEAN_ERROR * expected) ** 2
    alone, with_other = (
        stats.t.pdf(main[:, None], priors.NOISE_FREEDOM, expected, np.sqrt(variance + extra))
        for extra in (0, priors.MEAN_FOLD**2)
    )
    return (1 - priors.OTHER_MAIN_EFFECT) * alone + priors.OTHER_MAIN_EFFECT * with_other
