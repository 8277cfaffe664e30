"""Each type's expression in the cohort and in each sample, given the amounts.

Profiles stay on the reference's scale: the shift that a gene's types share is put down to the platform, and left out.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from .._parallel import map_blocks
from .inputs import Cohort, Prior
from .level import TYPE_SHIFT_SHARE, Level, shifts
from .marginal import MarginalFit
from .mixture import Mixture, Residuals, residuals
from .unexplained import with_unexplained
from .variances import Variation, gene_scales

DONOR_SHARE = 0.7  # Of the variance common to all types; the rest is technical.
LARGEST_MOVE = 4.0  # On the log scale.
VALUES_IN_A_BLOCK = 100_000

# Each of these holds between platforms, and fades with the mismatch.
SHARED_BY_TYPES = 0.6  # Of a donor's effect.
DESIGN_EFFECT = 30.0  # How many samples count as one in a gene's slope against the amounts.
DOUBT = 0.25  # How much of a gene's fitted shares to disbelieve.


@dataclass(frozen=True)
class Purified:
    """The arrays that purification fills, in the shape of the user's data and NaN until then."""

    cohort: Floats  # genes × types, linear
    movement: Floats  # genes × types: root mean square log distance of the samples' profiles from the prior
    samples: list[Floats]  # For each type, samples × genes, linear. Empty if only the cohort's are wanted.
    rows: Ints  # The samples that were fitted.

    @classmethod
    def empty(cls, fitted: Bools, n_genes: int, n_types: int, *, per_sample: bool) -> "Purified":
        """Allocate the arrays."""
        samples: list[Floats] = [
            np.full((len(fitted), n_genes), np.nan, np.float32) for _ in range(n_types * per_sample)
        ]
        cohort, movement = np.full((2, n_genes, n_types), np.nan)
        return cls(cohort, movement, samples, np.flatnonzero(fitted))

    def put(self, columns: Ints, cell_type: int, prior: Floats, moved: Floats) -> None:
        """Store some genes of one type, from their log ``prior`` and each sample's log distance from it."""
        self.cohort[columns, cell_type] = np.exp(prior + moved.mean(axis=0))
        self.movement[columns, cell_type] = np.sqrt(np.mean(moved**2, axis=0))
        if self.samples:
            self.samples[cell_type][np.ix_(self.rows, columns)] = np.exp(prior + moved, dtype=np.float32)


def purify(fit: MarginalFit, cohort: Cohort, prior: Prior, columns: Ints, log_factors: Floats, into: Purified) -> None:
    """Write the profiles of all genes of ``cohort`` and ``prior`` to their ``columns`` of ``into``."""
    amounts = fit.amounts.copy()
    amounts[:, :-1] *= np.exp(log_factors)
    amounts *= fit.amounts.sum(axis=1, keepdims=True) / amounts.sum(axis=1, keepdims=True)
    # Across studies the shared genes give a sample's depth better than its markers do.
    amounts *= np.exp(fit.level.severity * fit.total_gap)[:, None]
    level = replace(fit.level, amounts=amounts[cohort.sound].mean(axis=0))
    # Markers belong to one type each, so they cannot show how much of a donor's effect the types share.
    common = SHARED_BY_TYPES * level.severity * fit.variation.type_factor
    variation = Variation(
        fit.variation.type_factor - common, fit.variation.shared + common * float(np.median(prior.sample_variance))
    )

    def work(genes: slice) -> None:
        some, own_prior = cohort.of_genes(genes), with_unexplained(prior.of_genes(genes))
        mixture, own_shift = _cohort_profiles(some, own_prior, variation, level, amounts)
        residual = residuals(some, mixture, amounts)
        value = _donor_part(residual, level, amounts)
        pull = value * residual.signal / residual.variance * mixture.scale
        donor_effect = DONOR_SHARE * mixture.noise * pull
        pull /= residual.expected
        for index in range(amounts.shape[1] - 1):
            own = amounts[:, [index]] * (mixture.mean[:, index] * mixture.spread[:, index]) * pull
            moved = (1 - DOUBT * level.severity) * own_shift[:, index] + donor_effect + own
            into.put(columns[genes], index, own_prior.log_median[:, index], moved)

    block_size = int(np.clip(VALUES_IN_A_BLOCK // len(amounts), 200, 2000))
    map_blocks(work, len(columns), block_size, description="Purifying")


def _donor_part(fit: Residuals, level: Level, amounts: Floats) -> Floats:
    """Return what sets each sample apart from the cohort, once its composition is allowed for."""
    if not level.severity:
        return fit.value
    # Across studies the shares of a gene are uncertain, and so is the effect of composition: allow for most of it.
    composition = np.log(fit.expected / amounts.sum(axis=1, keepdims=True))
    value = fit.centred(fit.value + DOUBT * level.severity * fit.signal * composition)
    return np.clip(value, -LARGEST_MOVE, LARGEST_MOVE)


def _cohort_profiles(
    cohort: Cohort, prior: Prior, variation: Variation, level: Level, amounts: Floats
) -> tuple[Mixture, Floats]:
    """Learn each gene's shifts, from its level and from how it follows the amounts across samples."""
    n_samples, n_components = amounts.shape
    shared_shift, own_shift = shifts(cohort, prior, level)
    own_variance = prior.cohort_variance + TYPE_SHIFT_SHARE * level.mismatch + 1e-3
    prior_covariance = own_variance[:, :, None] * np.eye(n_components) + (1 - TYPE_SHIFT_SHARE) * level.mismatch
    expected = level.expected_profiles(prior)
    total = shared_shift[:, None] + own_shift
    products = (amounts[:, :, None] * amounts[:, None, :]).reshape(n_samples, -1)
    mixture = variation.mixture(expected * np.exp(total), prior)
    design_effect = 1 + (DESIGN_EFFECT - 1) * level.severity
    spent = min(0.9, level.severity / n_samples)
    for _ in range(3):
        scale = gene_scales(residuals(cohort, replace(mixture, scale=1.0), amounts), spent)
        mixture = replace(mixture, scale=scale)
        score, information = _regress(residuals(cohort, mixture, amounts), mixture, amounts, products)
        # Donors' states go with their composition, so discount how a gene follows the amounts, but not its level.
        along = information.sum(axis=2)
        of_level = along / (along.sum(axis=1, keepdims=True) + 1e-12)
        discount = 1 - 1 / design_effect
        score -= discount * (score - of_level * score.sum(axis=1, keepdims=True))
        information -= discount * (information - of_level[:, :, None] * along[:, None, :])
        target = score + (information @ total[..., None])[..., 0]
        pull = np.linalg.solve(np.eye(n_components) + information @ prior_covariance, target[..., None])
        total += np.clip((prior_covariance @ pull)[..., 0] - total, -1, 1)
        own_shift = own_variance * pull[..., 0]
        mixture = replace(mixture, mean=expected * np.exp(total))
    return mixture, own_shift


def _regress(fit: Residuals, mixture: Mixture, amounts: Floats, products: Floats) -> tuple[Floats, Floats]:
    """Return each gene's score and information in the log shifts of its components."""
    slope = fit.measured * fit.signal / fit.expected
    score = mixture.mean * ((slope * fit.value / fit.variance).T @ amounts)
    information = ((slope**2 / fit.variance).T @ products).reshape(*score.shape, -1)
    return score, information * mixture.mean[:, :, None] * mixture.mean[:, None, :]
