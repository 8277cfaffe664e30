"""From the evidence for each account of a gene to probabilities, fold changes and q-values."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ..._arrays import Bools, Floats
from . import priors
from .evidence import Evidence
from .shapes import tilt

_ROUNDS = 60
_EDGES = np.r_[priors.FOLDS[0], (priors.FOLDS[1:] + priors.FOLDS[:-1]) / 2, priors.FOLDS[-1]]


@dataclass(frozen=True)
class Frequencies:
    """How common each account is among the genes. Together they sum to one."""

    unchanged: float
    changed: Floats  # (types + 1) × folds, as in `Evidence`

    @classmethod
    def learn(cls, evidence: list[Evidence], independence: float, fold_scale: float) -> "Frequencies":
        """Find the frequencies by expectation-maximisation, from a Cauchy prior with this ``fold_scale``.

        All types share one distribution of folds. Changes in several types have another, since their fold is the
        bulk's, which is far smaller than that of a type that changes alone.

        A type can lose no more of a gene than it makes, so the bulk hardly tells a large decrease from a larger one,
        and no number of genes teaches how common each is. Decreases therefore share their sizes with increases, and
        part of the distribution stays the prior.

        Genes that change as one programme are one witness, however many they are. So which types changed, and by
        what folds, is taken from the genes only as far as their ``independence`` goes, from 0 to 1.
        """
        unchanged = np.concatenate([part.unchanged for part in evidence])
        changed = np.concatenate([part.changed for part in evidence])
        n_genes, n_types = len(changed), changed.shape[1] - 1
        changed = changed.reshape(n_genes, -1)
        prior_accounts = np.r_[np.ones(n_types), n_types]  # Several types are as likely as any one.
        prior_folds = _shares(priors.FOLD_WIDTHS / (1 + (priors.FOLDS / fold_scale) ** 2))
        found = cls(0.9, 0.1 * np.outer(_shares(prior_accounts), prior_folds))
        for _ in range(_ROUNDS):
            weight = 1 / (np.float32(found.unchanged) * unchanged + changed @ found.changed.astype("f4").ravel())
            counts = (weight @ changed).reshape(found.changed.shape) * found.changed
            accounts = _shares(counts.sum(axis=1) + prior_accounts)
            by_fold = np.array([*[_mirrored(counts[:-1].sum(axis=0))] * n_types, counts[-1]])
            folds = _shares(by_fold + priors.FOLD_PRIOR_GENES * prior_folds)
            accounts = independence * accounts + (1 - independence) * _shares(prior_accounts)
            folds = independence * folds + (1 - independence) * prior_folds
            share = (counts.sum() + 1) / (n_genes * (1 + priors.EXTRA_UNCHANGED) + 2)
            found = cls(1 - share, share * accounts[:, None] * folds)
        folds[:-1] += priors.UNTAUGHT_FOLDS * (prior_folds - folds[:-1])
        return cls(1 - share, share * accounts[:, None] * folds)


@dataclass(frozen=True)
class Posterior:
    """What is believed of some genes. Folds are logs, per unit of exposure."""

    accounts: Floats  # genes × (types + 1): probability of a change in each type alone, and in several
    # Genes × types:
    probability: Floats  # of a change with the sign of `effect`
    effect: Floats
    lower: Floats
    upper: Floats

    def is_alone(self) -> Bools:
        """Return genes × types: whether the gene surely changed in this type, and in no other that can be named."""
        return self.accounts[:, :-1] >= priors.SURE

    def is_in_several(self) -> Bools:
        """Return genes: whether two or more types surely changed."""
        return np.sum(self.probability >= priors.SURE, axis=1) > 1


def posterior(
    evidence: Evidence, found: Frequencies, effect: Floats, effect_variance: Floats, expresses: Bools, level: float
) -> Posterior:
    """Sum over the accounts. ``effect`` is the bulk's, and ``expresses`` marks the types that make each gene."""
    joint = evidence.changed * found.changed
    joint /= (joint.sum(axis=(1, 2)) + found.unchanged * evidence.unchanged)[:, None, None]
    joint *= 1 - evidence.side_effect[:, None, None]
    accounts = joint.sum(axis=2)

    # Among several types, one counts as changed only if its fold is beyond what wrong fractions could make it seem.
    mean = effect[:, None] + evidence.departure
    variance = effect_variance[:, None] + evidence.departure_variance + priors.SPILL_SD**2
    takes_part = accounts[:, -1:] * expresses / (1 + priors.UNCHANGED_ODDS * np.exp(-(mean**2) / variance / 2))
    below = ndtr(((_EDGES - mean[:, :, None]) / np.sqrt(variance)[:, :, None]).astype(np.float32))
    below[:, :, 0], below[:, :, -1] = 0, 1
    folds = joint[:, :-1] @ _fold_error() + takes_part[:, :, None] * np.diff(below)

    # Each direction's size is a geometric mean. A plain mean would follow the long tail that the data leave open.
    directions = np.column_stack([priors.FOLDS < 0, priors.FOLDS > 0])
    chances = folds @ directions
    sizes = np.exp(folds * np.log(np.abs(priors.FOLDS)) @ directions / chances.clip(min=1e-300))
    estimate = chances * sizes @ [-1, 1]
    probability = np.where(estimate > 0, chances[:, :, 1], chances[:, :, 0])
    tail = (1 - level) / 2
    lower, upper = _lower_quantile(folds, tail), 0 - _lower_quantile(folds[:, :, ::-1], tail)
    return Posterior(accounts, probability, estimate, np.minimum(lower, estimate), np.maximum(upper, estimate))


def q_values(probability: Floats) -> Floats:
    """Return the expected share of false calls among those that are at least as probable.

    A doubtful pair is never carried along by surer ones: it gets its own chance of error.
    """
    error = (1 - probability.ravel()).clip(0, 1)
    ordered = np.sort(error)
    mean_error = np.cumsum(ordered) / np.arange(1, len(error) + 1)
    q = mean_error[np.searchsorted(ordered, error, side="right") - 1]
    return np.where(error > priors.GREATEST_ERROR, error, q).reshape(probability.shape)


def _mirrored(counts: Floats) -> Floats:
    """Give decreases and increases the same distribution of sizes, and keep the number of each."""
    return (counts + counts[::-1]) * np.repeat(_shares(counts.reshape(2, -1).sum(axis=1)), len(counts) // 2)


def _fold_error() -> Floats:
    """Return folds × folds: what a type's fold may be, given what it seems. No number of genes reduces this error.

    It comes from the type's share of the genes, and so scales what the bulk shows of the fold, the `tilt`. That levels
    off as one group's expression nears zero, where a small error in the share leaves a far larger fold open.
    """
    shown = np.log(np.abs(tilt(priors.FOLDS)))
    near = np.exp(-((shown - shown[:, None]) ** 2) / (2 * priors.FOLD_ERROR**2))
    near *= (priors.FOLDS * priors.FOLDS[:, None] > 0) * priors.FOLD_WIDTHS / np.abs(priors.FOLDS)
    return near / near.sum(axis=1, keepdims=True)


def _lower_quantile(folds: Floats, tail: float) -> Floats:
    """Spread each fold's probability evenly between its edges. What the folds leave of one is at zero."""
    half = len(priors.FOLDS) // 2
    at_zero = 1 - folds.sum(axis=2, keepdims=True)
    mass = np.concatenate([folds[:, :, :half], at_zero, folds[:, :, half:]], axis=2)
    edges, reached = np.insert(_EDGES, half, 0), mass.cumsum(axis=2)
    index = (reached >= tail).argmax(axis=2)
    within, total = (np.take_along_axis(part, index[:, :, None], axis=2)[:, :, 0] for part in (mass, reached))
    return edges[index + 1] - np.diff(edges)[index] * (total - tail) / within


def _shares(counts: Floats) -> Floats:
    return counts / counts.sum(axis=-1, keepdims=True)
