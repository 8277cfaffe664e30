"""Prepare a reference of marker genes only for `tl.blade`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._data.genes import as_human
from .._deconvolution import signatures
from .._deconvolution.inputs import measure_cohort
from .._deconvolution.standards import of_solid_tissue
from .._reference.reference import Reference
from ._blade_inputs import Aligned
from ._blade_standards import likenesses_of, standard_genes

_LEAST_KEPT_SHARE = 0.5


def with_signature_completed(aligned: Aligned, reference: Reference, bulk_genes: pd.Index, *, may_add: bool) -> Aligned:
    """Put a signature's types on one scale and add what shared genes can be had. Other references stay as they are."""
    likeness = of_solid_tissue(aligned.likenesses)
    can_be_completed = signatures.can_be_completed(likeness)
    # The totals of moments count as RNA per cell, and so cancel in the fractions.
    if not can_be_completed and (reference.origin == "moments" or not signatures.has_only_markers(reference.mean)):
        return aligned
    # A reference that was cut down to its markers after the fit still knows each type's whole RNA.
    if np.min(reference.kept_share) > _LEAST_KEPT_SHARE:
        aligned = _with_equal_totals(aligned)
    if not can_be_completed:
        return aligned

    names, in_bulk = standard_genes(likeness.standards, bulk_genes)
    prior, genes = signatures.with_shared_genes(aligned.prior, likeness, may_add & (in_bulk >= 0))
    rows, columns = aligned.reference_rows.copy(), np.append(aligned.columns, in_bulk[genes])
    rows[in_bulk[genes]] = len(reference.genes) + np.arange(len(genes))
    return replace(
        aligned,
        cohort=measure_cohort(aligned.cohort.values, aligned.cohort.rows, columns, prior.log_mean[rows[columns]]),
        prior=prior,
        reference_rows=rows,
        allowed=np.append(aligned.allowed, in_bulk[genes]),
        columns=columns,
        likenesses=likenesses_of(as_human(reference.genes).append(names[genes]), prior.log_mean),
        standard_columns=in_bulk,
    )


def _with_equal_totals(aligned: Aligned) -> Aligned:
    """Go back to the scale that the types were fitted on. A sum over markers says little of a type's whole RNA."""
    log_share, seen = np.log(aligned.totals / aligned.totals.mean()), aligned.cell_counts
    return replace(
        aligned,
        prior=replace(aligned.prior, log_mean=aligned.prior.log_mean + log_share),
        totals=np.full_like(aligned.totals, aligned.totals.mean()),
        cell_counts=replace(seen, log_counts_per_cell=seen.log_counts_per_cell - log_share[seen.cell_type]),
    )
