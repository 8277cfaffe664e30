"""Each type's expression in each sample. Weighted by the types' shares of RNA, the profiles add up to the bulk."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from .._arrays import Bools, Floats, Ints
from .._parallel import map_blocks
from . import priors
from .engine import Lesson
from .inputs import Cohort, Prior, Samples
from .model import Components, Model

# Takes the model and the samples of some genes, the amounts, and the genes' columns in the bulk.
# Returns components × samples × genes, in proportion to the truth.
Divider: TypeAlias = Callable[[Model, Samples, Floats, Ints], Floats]

_VALUES_IN_A_BLOCK = 1_000_000
# No platform raises a gene that many times above the reference, and to that share of all RNA.
_FLOOD_RATIO, _FLOOD_SHARE = 100.0, 0.005
_LEAST_RATIO = 0.02  # Keeps the logarithm of a gene without reads finite.


@dataclass(frozen=True)
class Purified:
    """The arrays that purification fills, in the shape of the user's data and NaN until then."""

    cohort: Floats  # genes × types, linear
    prior: Floats  # genes × types: what the reference alone predicts of `cohort`
    prior_sd: Floats  # genes × types: how far, on the log scale, one type may be from that
    movement: Floats  # genes × types: root mean square log distance of the samples' profiles from the prior
    samples: list[Floats]  # For each type, samples × genes, and last what no type's profile holds. May be empty.

    @classmethod
    def empty(cls, shape: tuple[int, int], n_types: int, *, per_sample: bool) -> "Purified":
        """Allocate the arrays."""
        samples: list[Floats] = [np.full(shape, np.nan, np.float32) for _ in range((n_types + 1) * per_sample)]
        cohort, prior, prior_sd, movement = np.full((4, shape[1], n_types), np.nan, np.float32)
        return cls(cohort, prior, prior_sd, movement, samples)


@dataclass(frozen=True)
class Purification:
    """All that it takes to purify any gene of a cohort."""

    cohort: Cohort
    lesson: Lesson
    components: Components
    amounts: Floats  # samples × components, in the model's unit
    shares: Floats  # samples × components, of RNA
    divide: Divider
    prior_at: Callable[[Ints], Prior]  # Of some columns of the bulk: NaN where the reference lacks the gene.
    model_of: Callable[[Prior, Ints], Model]  # Of those columns, as the fractions have it.

    def fill(self, into: Purified, columns: Ints) -> None:
        """Purify the genes at ``columns`` of the bulk."""
        n_samples, n_components = self.amounts.shape
        # Few samples of many types have a small output, and their blocks must stay small beside it.
        size = np.clip(_VALUES_IN_A_BLOCK // (n_components * max(n_samples, 3 * n_components)), 8, 2000)

        def work(part: slice) -> None:
            self._fill_block(into, columns[part])

        map_blocks(work, len(columns), int(size), description="Purifying")

    def _fill_block(self, into: Purified, columns: Ints) -> None:
        cohort, teachers, n_types = self.cohort, self.lesson.teachers, into.cohort.shape[1]
        samples, prior = cohort.take(columns), self.prior_at(columns)
        model = self.model_of(_with_new_genes(prior, samples.of_samples(teachers)), columns)
        parts = self.divide(model, samples, self.amounts, columns)
        total = parts.sum(axis=0)
        bulk = np.where(np.isnan(samples.expression), total, samples.expression)
        parts *= bulk / total
        flood = self._take_out_floods(parts, bulk, model)

        has_value = self._has_value(prior, samples)
        depth = cohort.depth.astype(np.float32)
        into.cohort[columns] = ((depth @ parts[:n_types]) / self.shares.sum(axis=0)[:n_types, None] * has_value).T
        into.prior[columns] = (model.profiles[:n_types] * np.mean(depth * self.amounts.sum(axis=1)) * has_value).T
        own_variance = model.cohort_variance + priors.TYPE_SHARE_OF_MISMATCH * self.lesson.centre.mismatch
        log_sd = np.where(self.components.is_open[:, None], model.open_sd, np.sqrt(own_variance))
        into.prior_sd[columns] = (log_sd[:n_types] * has_value).T
        into.movement[columns] = (_movement(parts[:, teachers], model, self.amounts[teachers])[:n_types] * has_value).T
        if into.samples:
            parts *= depth[:, None]
            at = np.ix_(cohort.rows, columns)
            for layer, part, share, factor in zip(into.samples, parts, self.shares.T, has_value, strict=False):
                layer[at] = part * factor / share[:, None].astype(np.float32)
            in_no_profile = np.pad(np.isnan(has_value), [(0, len(parts) - n_types), (0, 0)], constant_values=True)
            unplaced = np.einsum("kig,kg->ig", parts, in_no_profile.astype(np.float32))
            into.samples[-1][at] = unplaced + flood * depth[:, None]

    def _take_out_floods(self, parts: Floats, bulk: Floats, model: Model) -> Floats:
        """Take from the known types what floods the samples though none makes it, as globin does, and return it."""
        teachers, known = self.lesson.teachers, ~self.components.is_open
        mean, expected = bulk[teachers].mean(axis=0), self.amounts[teachers].mean(axis=0) @ model.profiles
        genes = np.flatnonzero((mean > _FLOOD_RATIO * expected) & (mean > _FLOOD_SHARE * self._mean_total))
        excess = (parts[..., genes] - self.amounts.T[:, :, None] * model.profiles[:, None, genes]).clip(0)
        parts[..., genes] -= excess * known[:, None, None]
        flood = np.zeros_like(bulk)
        flood[:, genes] = excess[known].sum(axis=0)
        return flood

    @cached_property
    def _mean_total(self) -> float:
        return float(self.cohort.totals(self.lesson.teachers).mean())

    def _has_value(self, prior: Prior, samples: Samples) -> Floats:
        """Return types × genes: 1 where the type measured the gene or is a tumour, and else NaN."""
        components = self.components
        measured = np.pad(np.isfinite(prior.log_mean.T), [(0, len(components) - prior.log_mean.shape[1]), (0, 0)])
        has_value: Bools = (measured | components.is_open[:, None])[components.is_type]
        return np.where(has_value & np.isfinite(samples.expression).any(axis=0), np.float32(1), np.float32(np.nan))


def _with_new_genes(prior: Prior, samples: Samples) -> Prior:
    """Expect a gene that no type measured at the cohort's own mean, in the first type and so, unsurely, in all."""
    if not (new := np.isnan(prior.log_mean).all(axis=1)).any():
        return prior
    log_mean, cohort_variance, sample_variance = (
        part.copy() for part in (prior.log_mean, prior.cohort_variance, prior.sample_variance)
    )
    log_mean[new] = np.log(np.fmax(samples.pooled().expression[0, new], 1e-6))[:, None]
    cohort_variance[new], sample_variance[new] = 1.0, priors.SHARED_VARIANCE
    return replace(prior, log_mean=log_mean, cohort_variance=cohort_variance, sample_variance=sample_variance)


def _movement(parts: Floats, model: Model, amounts: Floats) -> Floats:
    """Return components × genes distances from the prior, without the shift that all of a gene's types share."""
    expected = amounts.T[:, :, None].astype(np.float32) * model.profiles[:, None, :]
    shared_shift = parts.sum(axis=(0, 1)) / expected.sum(axis=(0, 1))
    ratio = np.divide(parts, expected * shared_shift, out=np.ones_like(parts), where=shared_shift > 0)
    return np.sqrt(np.mean(np.log(np.maximum(ratio, _LEAST_RATIO)) ** 2, axis=1))
