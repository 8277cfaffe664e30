"""What is assumed of each component's expression in a cohort, before the cohort is seen.

The components are the reference's types. One group of them is *open*: its profile is only loosely known. That is the
tumour where there is one, and otherwise a further component for whatever the reference lacks.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import priors
from .inputs import Prior

# The variance of a type's log expression of a gene that no other type of the reference can vouch for.
_UNKNOWN_GENE_VARIANCE = 2.0
_NEGLIGIBLE_VARIANCE = 1e-3


@dataclass(frozen=True)
class Components:
    """The role of each component. The reference's types come first, then borrowed ones, then an added open one."""

    is_open: Bools
    is_tumour: bool  # The user said that the open components are malignant.
    is_named: bool  # They are types of the reference.
    is_held: Bools  # At nothing, while the cohort is learnt: a mere mixture of the others, or only in odd samples.
    is_apart: Bools  # It was measured on another platform than most types.
    is_type: Bools  # It is reported as a cell type, and not as unexplained.

    def __len__(self) -> int:
        return len(self.is_open)

    @property
    def is_known(self) -> Bools:
        """The main platform's normal types, which show what a new type may be like."""
        return ~self.is_apart & ~self.is_open

    @property
    def is_added(self) -> Bools:
        """The open and the borrowed components, whose profiles the reference does not settle."""
        return self.is_open | ~self.is_type

    def with_borrowed(self, is_held: Bools) -> "Components":
        """Insert standard types that stand in for what the reference lacks."""
        at = [int(self.is_type.sum())] * len(is_held)
        return replace(
            self,
            is_open=np.insert(self.is_open, at, False),
            is_held=np.insert(self.is_held, at, is_held),
            is_apart=np.insert(self.is_apart, at, True),
            is_type=np.insert(self.is_type, at, False),
        )


@dataclass(frozen=True)
class Model:
    """The prior of every component. Tables are components × genes, and variances are on the log scale."""

    components: Components
    profiles: Floats  # Linear, for one unit of RNA.
    cohort_variance: Floats  # Of a known type's profile in the cohort, apart from the mismatch.
    sample_variance: Floats  # Between the cohort's samples.
    open_sd: Floats  # genes: of the open components' profile in the cohort
    abundance: Floats  # genes: on the log scale, for the trend of the cohort's shifts
    in_any_cell: Floats  # genes: linear, and 0 where it is not known what other cells make

    def of_genes(self, genes: Ints | slice) -> "Model":
        """Return the model of some genes."""
        parts = ("profiles", "cohort_variance", "sample_variance", "open_sd", "abundance", "in_any_cell")
        return replace(self, **{part: getattr(self, part)[..., genes] for part in parts})


def completed(prior: Prior) -> Prior:
    """Stand in for a type that did not measure a gene by the median of those that did, as unsure as they differ."""
    unmeasured = np.isnan(prior.log_mean)
    if not len(gaps := np.flatnonzero(unmeasured.any(axis=1))):
        return prior
    parts = [part.copy() for part in (prior.log_mean, prior.cohort_variance, prior.sample_variance)]
    log_mean, _, sample_variance = (np.ma.masked_array(part[gaps], unmeasured[gaps]) for part in parts)
    stand_ins = (
        np.nan_to_num(median_of_measured(prior.log_mean[gaps])),
        _UNKNOWN_GENE_VARIANCE / log_mean.count(axis=1).clip(1) + log_mean.var(axis=1).filled(0),
        sample_variance.mean(axis=1).filled(priors.SHARED_VARIANCE),
    )
    for part, stand_in in zip(parts, stand_ins, strict=True):
        part[gaps] = np.where(unmeasured[gaps], stand_in[:, None], part[gaps])
    return Prior(*parts)


def build_model(prior: Prior, components: Components, blood_excess: Floats | float = 0.0) -> Model:
    """Add the open components' prior to a `completed` one.

    A new type is expected to be like the known ones, less the ``blood_excess`` that they owe to being blood cells.
    """
    log_mean, cohort_variance, sample_variance = (
        np.ascontiguousarray(np.pad(part.T, [(0, len(components) - part.shape[1]), (0, 0)]), dtype=np.float32)
        for part in (prior.log_mean, prior.cohort_variance, prior.sample_variance)
    )
    is_open, is_known = components.is_open, components.is_known
    known = log_mean[is_known]
    typical = median_of_measured(known.T) - blood_excess
    open_sd = np.sqrt(priors.OPEN_LEAST_VARIANCE + known.var(axis=0) + cohort_variance[is_known].mean(axis=0))
    resemblance = priors.TUMOUR_RESEMBLANCE * components.is_named
    log_mean[is_open] = typical + resemblance * (log_mean[is_open] - typical) - priors.OPEN_SHIFT * open_sd
    sample_variance[is_open] = np.maximum(sample_variance[is_open], priors.OPEN_PATIENT_SHARE * open_sd**2)
    abundance = (known.max(axis=0) + known.mean(axis=0)) / 2
    return Model(
        components, np.exp(log_mean), cohort_variance, sample_variance, open_sd, abundance, np.zeros_like(abundance)
    )


def agreement(mismatch: float) -> float:
    """Return how well a cohort agrees with its reference: 1 if the reference is exact, near 0 across platforms."""
    return 1 / (1 + (mismatch / priors.HALF_AGREEMENT) ** 2)


def shared_variance(mismatch: float) -> float:
    """Return the variance between a cohort's samples that all their components share."""
    return (1 - agreement(mismatch)) * priors.SHARED_VARIANCE


def irregularity(shared: float) -> float:
    """Return how far outliers and donors' effects occur: 1 in real cohorts, and 1/11 without ``shared`` variance."""
    return 1 / (1 + _NEGLIGIBLE_VARIANCE / (shared + _NEGLIGIBLE_VARIANCE / 10))


def median_of_measured(values: Floats) -> Floats:
    """Return the median of each row, NaN aside. It is far faster than `np.nanmedian`."""
    ascending, n_measured = np.sort(values, axis=1), np.isfinite(values).sum(axis=1, keepdims=True)
    middle = np.take_along_axis(ascending, np.hstack([n_measured - 1, n_measured]) // 2, axis=1)
    return middle.mean(axis=1)
