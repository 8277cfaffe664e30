"""Tell the zeros that an outer join filled in from true ones.

One rule serves the studies of a reference and the samples of a cohort. A gene that should have had many counts and has
none was not measured, and the more such genes there are, the less the other zeros are to be trusted.
"""

import numpy as np
from scipy import sparse

from .._arrays import Bools, Floats, Ints

# Expecting this many counts and finding none is implausible in any study.
_IMPLAUSIBLE = 20
# A gene that is found in this many cell types, and silent in none, is expected in any other type too.
_TYPES_OF_A_UBIQUITOUS_GENE = 3
# Keeps a few absent genes in a tiny table from passing for a high share.
_PRIOR_GENES = 20
# At these odds, none of a bulk sample's zeros is trusted.
_ODDS_OF_A_FILLED_SAMPLE = 0.1


def find_unmeasured(sums: Floats, study: Ints, cell_type: Ints) -> Bools:
    """Mark, in a studies × genes table, the genes whose absence from a whole study is implausible as a true zero.

    The count E that a study should have found follows from its own cell types, at their rates in the studies that
    found the gene. A gene specific to types that the study lacks has E near 0, and keeps its zeros. With studies
    differing as a negative binomial of size 2, a measured gene is absent with probability (1 + E / 2)⁻². That is
    weighed against the share of well-expected genes that the study lacks, which is high for a targeted panel.
    """
    study_sums = _sum_rows(sums, study)
    found = study_sums > 0
    absent = ~found & found.any(axis=0)
    # NaN shows that whoever joined the studies marked the gaps.
    if not absent.any() or np.isnan(study_sums).any():
        return np.zeros_like(absent)
    everywhere = found[found.any(axis=1)].all(axis=0)
    depth = np.zeros((len(found), cell_type.max() + 1))
    np.add.at(depth, (study, cell_type), sums @ everywhere.astype(float) if everywhere.any() else sums.sum(axis=1))

    genes = np.flatnonzero(absent.any(axis=0))
    exposure = depth.T @ found[:, genes]
    known = exposure > 0
    # Two standard errors below the count, so that a stray read in a shallow study predicts nothing in a deep one.
    at_least = np.square(np.maximum(np.sqrt(_sum_rows(np.take(sums, genes, axis=1), cell_type)) - 1, 0))
    rate = np.divide(at_least, exposure, out=np.zeros_like(exposure), where=known)
    lowest_rate = np.nan_to_num(np.where(known, rate, np.inf).min(axis=0), posinf=0)
    of_known_types, of_other_types = depth @ rate, (depth @ ~known) * lowest_rate

    odds_unmeasured = _odds_unmeasured(absent[:, genes] * (of_known_types + of_other_types), study_sums)
    expected = of_known_types + of_other_types * (known.sum(axis=0) >= _TYPES_OF_A_UBIQUITOUS_GENE)
    likelier_unmeasured = odds_unmeasured[:, None] * (1 + expected / 2) ** 2 > 1
    absent[:, genes] &= likelier_unmeasured | (expected >= _IMPLAUSIBLE)
    return absent


def find_filled_samples(values: Floats, expected: Floats) -> Bools:
    """Mark the rows of samples × genes ``values`` whose zeros stand for unmeasured genes.

    ``expected`` is the count that each value should have at least, whatever types the sample holds. That is near 0
    for every marker, so the zeros cannot be judged one by one, as `find_unmeasured` does.
    """
    # Genes that no sample has may be missing from the platform, and say nothing of one sample.
    absent = (values == 0) & (values > 0).any(axis=0)
    return _odds_unmeasured(absent * expected, (values > 0) * expected) > _ODDS_OF_A_FILLED_SAMPLE


def _odds_unmeasured(of_absent: Floats, of_found: Floats) -> Floats:
    """Return each row's odds that a gene was not measured, from the counts due to the genes that it lacks and has."""
    return (of_absent >= _IMPLAUSIBLE).sum(axis=1) / ((of_found >= _IMPLAUSIBLE).sum(axis=1) + _PRIOR_GENES)


def _sum_rows(sums: Floats, label: Ints) -> Floats:
    return sparse.csr_array((np.ones(len(label)), (label, np.arange(len(label))))) @ sums
