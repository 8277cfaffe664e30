"""What the deconvolution starts from: the reference's prior, and the bulk samples at a common depth."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Bools, Floats, Ints
from .._normalisation.absent_genes import find_filled_samples

# A library has failed if it is this much shallower than the cohort's deepest quarter, and has few reads a gene.
_FAILED_DEPTH_RATIO = 20
_FAILED_READS_PER_GENE = 30
# So has one that measured under this share of the median's genes.
_FAILED_GENE_SHARE = 0.6
_GENES_FOR_DEPTH = 3000


@dataclass(frozen=True)
class Prior:
    """What the reference says of a new study. Each field is genes × types, on the log scale, NaN if unmeasured."""

    log_mean: Floats  # Log of the arithmetic mean over samples.
    cohort_variance: Floats  # Of the cohort's own log mean, leaving out what all types of a gene share.
    sample_variance: Floats  # Between the samples of a cohort: the paper's 1/λ.

    @property
    def log_median(self) -> Floats:
        """The mean of log expression: the paper's μ."""
        return self.log_mean - self.sample_variance / 2

    def of_genes(self, genes: Ints | Bools | slice) -> "Prior":
        """Return the prior of some genes."""
        return Prior(self.log_mean[genes], self.cohort_variance[genes], self.sample_variance[genes])

    def of_types(self, types: Bools | slice) -> "Prior":
        """Return the prior of some types."""
        return Prior(self.log_mean[:, types], self.cohort_variance[:, types], self.sample_variance[:, types])


@dataclass(frozen=True)
class Samples:
    """Some genes of some samples, at a common depth."""

    expression: Floats  # samples × genes, linear; NaN where unmeasured
    one_read: Floats  # samples × 1: what a single read adds to expression, or 0 where counting noise is absent

    def __len__(self) -> int:
        return len(self.expression)

    def of_samples(self, rows: Ints | Bools | slice) -> "Samples":
        """Return some samples."""
        return Samples(self.expression[rows], self.one_read[rows])

    def of_genes(self, genes: Ints | slice) -> "Samples":
        """Return some genes."""
        return replace(self, expression=self.expression[:, genes])

    def pooled(self) -> "Samples":
        """Return the mean sample. Mixing is linear, so it is the mixture of the samples' mean amounts."""
        measured = np.isfinite(self.expression)
        with np.errstate(invalid="ignore"):
            mean = self.expression.sum(axis=0, where=measured) / measured.sum(axis=0, dtype=np.float32)
        return Samples(mean[None], self.one_read.mean(keepdims=True) / len(self))


@dataclass(frozen=True)
class Cohort:
    """The user's matrix, which is never copied whole, and what it takes to bring its samples to a common depth."""

    values: Floats  # all samples × all genes
    rows: Ints  # the samples of the cohort
    depth: Floats
    one_read: Floats
    filled: Bools  # The sample's zeros stand for unmeasured genes, as after an outer join of sparse tables.
    failed: Bools  # It has far fewer reads or genes than the others.

    def __len__(self) -> int:
        return len(self.rows)

    def totals(self, samples: Ints) -> Floats:
        """Return some samples' totals over all genes, at the common depth."""
        totals = [np.sum(self.values[row], where=self.values[row] > 0, dtype=float) for row in self.rows[samples]]
        return totals / self.depth[samples]

    def take(self, columns: Ints, samples: Ints | slice = slice(None)) -> Samples:
        """Return some genes of some samples. Slightly negative values, as batch correction leaves, become zero."""
        expression = (_block(self.values, self.rows[samples], columns) / self.depth[samples, None]).astype(np.float32)
        np.maximum(expression, 0, out=expression)
        if self.filled[samples].any():
            expression[self.filled[samples, None] & (expression == 0)] = np.nan
        return Samples(expression, self.one_read[samples, None].astype(np.float32))


def measure_cohort(values: Floats, rows: Ints, columns: Ints, log_mean: Floats) -> Cohort:
    """Find each sample's depth relative to an even mixture of the types, whose ``log_mean`` is of ``columns``."""
    some = slice(None, None, 1 + len(columns) // _GENES_FOR_DEPTH)
    profiles, columns = np.exp(log_mean[some]), columns[some]
    even, least = np.nanmean(profiles, axis=1), np.nanmin(profiles, axis=1)
    block = np.maximum(_block(values, rows, columns), 0, dtype=float)
    depth, one_read = _depth_and_one_read(block, even)

    filled = find_filled_samples(block, least / np.where(one_read > 0, one_read, np.inf)[:, None])
    if filled.any():
        block[filled[:, None] & (block == 0)] = np.nan
        depth, one_read = _depth_and_one_read(block, even)
    coarsest = max(_FAILED_DEPTH_RATIO * np.quantile(one_read, 0.25), even.mean() / _FAILED_READS_PER_GENE)
    n_measured = np.isfinite(block).sum(axis=1)
    failed = (one_read > coarsest) | (n_measured < _FAILED_GENE_SHARE * np.median(n_measured))
    return Cohort(values, rows, depth, one_read, filled, failed & ~failed.all())


def _block(values: Floats, rows: Ints, columns: Ints) -> Floats:
    return values[np.ix_(rows, columns)] if 2 * len(rows) < len(values) else np.take(values, columns, axis=1)[rows]


def _depth_and_one_read(block: Floats, even: Floats) -> tuple[Floats, Floats]:
    """Read depth from the middle of the ratios to the even mixture, so that a few dominant genes do not move it."""
    ratio = block / even
    capped = np.minimum(ratio, 5 * _quantile_of_positive(ratio, 0.9)[:, None])
    depth = np.nan_to_num(capped) @ np.sqrt(even) / np.maximum(np.isfinite(ratio) @ np.sqrt(even), 1e-30)
    depth[depth == 0] = 1
    # Counts, CPM and TPM all have zeros, and their smallest values are about one read.
    counted = ~(block > 0).all(axis=1)
    return depth, counted * _quantile_of_positive(block, 0.01) / depth


def _quantile_of_positive(values: Floats, quantile: float) -> Floats:
    """Return a quantile of each row's positive values, or 1 for a row without any."""
    n_positive = np.count_nonzero(values > 0, axis=1)
    ascending = np.sort(np.where(values > 0, values, np.inf), axis=1)
    return np.where(n_positive > 0, ascending[np.arange(len(values)), (quantile * n_positive).astype(int)], 1)
