"""Tell the zeros that an outer join filled in from true ones."""

import numpy as np
from scipy import sparse

from .._arrays import Bools, Floats, Ints

# Expecting this many counts and finding none is implausible in any study.
_IMPLAUSIBLE = 20
# A gene that is found in this many cell types, and silent in none, is expected in any other type too.
_TYPES_OF_A_UBIQUITOUS_GENE = 3
# Keeps a few absent genes in a tiny table from passing for a high share.
_PRIOR_GENES = 20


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

    n_lacking = (absent[:, genes] & (of_known_types + of_other_types >= _IMPLAUSIBLE)).sum(axis=1)
    odds_unmeasured = n_lacking / ((study_sums >= _IMPLAUSIBLE).sum(axis=1) + _PRIOR_GENES)
    expected = of_known_types + of_other_types * (known.sum(axis=0) >= _TYPES_OF_A_UBIQUITOUS_GENE)
    likelier_unmeasured = odds_unmeasured[:, None] * (1 + expected / 2) ** 2 > 1
    absent[:, genes] &= likelier_unmeasured | (expected >= _IMPLAUSIBLE)
    return absent


def _sum_rows(sums: Floats, label: Ints) -> Floats:
    return sparse.csr_array((np.ones(len(label)), (label, np.arange(len(label))))) @ sums
