"""What the deconvolution models start from."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints

# A library has failed if it is this much shallower than the cohort's median, and has few reads a gene.
_FAILED_DEPTH_RATIO = 20
_FAILED_READS_PER_GENE = 30
# So has one that measured under this share of the median's genes.
_FAILED_GENE_SHARE = 0.6
# Zeros were filled in if a sample lacks this share of the genes of which every type should give it many reads.
_FILLED_SHARE = 0.1
_MANY_READS = 30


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
    sound: Bools  # samples; false for a failed library, which has no say in what is learnt of the cohort

    def of_genes(self, genes: Ints | slice) -> "Cohort":
        """Return some genes, in double precision."""
        return replace(self, expression=np.asarray(self.expression[:, genes], dtype=float))

    def of_samples(self, samples: Ints | Bools | slice) -> "Cohort":
        """Return some samples."""
        return Cohort(self.expression[samples], self.one_read[samples], self.sound[samples])

    def pooled(self) -> "Cohort":
        """Return the mean sample. Mixing is linear, so it is the mixture of the cohort's mean amounts."""
        counted = np.isfinite(self.expression) & self.sound[:, None]
        with np.errstate(invalid="ignore"):
            mean = self.expression.sum(axis=0, dtype=float, where=counted) / counted.sum(axis=0)
        return Cohort(mean[None], self.one_read[self.sound].mean(keepdims=True) / self.sound.sum(), np.ones(1, bool))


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
        if (ratio == 0).any() or not measured.all():
            one_read[sample] = np.quantile(values[values > 0], 0.01)
    coarsest = max(_FAILED_DEPTH_RATIO * np.median(one_read), even.mean() / _FAILED_READS_PER_GENE)
    n_measured = np.isfinite(expression).sum(axis=1)
    sound = (one_read <= coarsest) & (n_measured >= _FAILED_GENE_SHARE * np.median(n_measured))
    return Cohort(expression, one_read, sound if sound.any() else ~sound)


def has_filled_zeros(cohort: Cohort, prior: Prior) -> Bools:
    """Mark the samples whose zeros stand for unmeasured genes, as after an outer join of sparse tables."""
    least = np.exp(prior.log_mean.min(axis=1)) * (cohort.expression > 0).any(axis=0)
    sure = least > _MANY_READS * cohort.one_read[:, None]
    return np.sum(sure & (cohort.expression == 0), axis=1) > _FILLED_SHARE * (sure.sum(axis=1) + 50)
