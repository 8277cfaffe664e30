"""What the deconvolution models start from."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints


@dataclass(frozen=True)
class Prior:
    """What the reference says of a new study. Each field is genes × types, on the natural-log scale."""

    log_mean: Floats  # Log of the arithmetic mean over samples.
    cohort_variance: Floats  # Of the cohort's own log mean, leaving out what all types of a gene share.
    sample_variance: Floats  # Between the samples of a cohort: the paper's 1/λ.

    @property
    def log_median(self) -> Floats:
        """The mean of log expression: the paper's μ."""
        return self.log_mean - self.sample_variance / 2

    def of_genes(self, genes: Ints | slice) -> "Prior":
        """Return the prior of some genes."""
        return Prior(self.log_mean[genes], self.cohort_variance[genes], self.sample_variance[genes])


@dataclass(frozen=True)
class Cohort:
    """Bulk samples at a common depth."""

    expression: Floats  # samples × genes, linear; NaN where unmeasured
    one_read: Floats  # samples; what a single read adds to expression, or 0 where counting noise is absent

    def of_genes(self, genes: Ints | slice) -> "Cohort":
        """Return some genes, in double precision."""
        return Cohort(np.asarray(self.expression[:, genes], dtype=float), self.one_read)

    def of_samples(self, samples: Ints | slice) -> "Cohort":
        """Return some samples."""
        return Cohort(self.expression[samples], self.one_read[samples])

    def pooled(self) -> "Cohort":
        """Return the mean sample. Mixing is linear, so it is the mixture of the cohort's mean amounts."""
        n_measured = np.isfinite(self.expression).sum(axis=0)
        with np.errstate(invalid="ignore"):
            mean = np.nansum(self.expression, axis=0, dtype=float) / n_measured
        return Cohort(mean[None], self.one_read.mean(keepdims=True) / len(self.one_read))


def spaced_samples(values: Floats, most: int) -> Ints:
    """Choose samples to learn from, evenly by their rank in ``values`` so that their order does not matter."""
    return np.argsort(values, kind="stable")[:: -(-len(values) // most)]


def at_common_depth(expression: Floats, prior: Prior) -> Cohort:
    """Rescale each row of ``expression``, in place, to the depth of an even mixture of the reference.

    Depth is read from the middle of the ratios to that mixture, so a few dominant genes do not move it.
    """
    even = np.exp(prior.log_mean).mean(axis=1)
    one_read = np.zeros(len(expression))
    for sample, values in enumerate(expression):
        measured = np.isfinite(values)
        ratio = values[measured] / even[measured]
        ceiling = 5 * np.quantile(ratio[ratio > 0], 0.9)
        values /= np.average(np.minimum(ratio, ceiling), weights=np.sqrt(even[measured]))
        # Counts, CPM and TPM all have zeros, and their smallest values are about one read.
        if (ratio == 0).any():
            one_read[sample] = np.quantile(values[values > 0], 0.01)
    return Cohort(expression, one_read)
