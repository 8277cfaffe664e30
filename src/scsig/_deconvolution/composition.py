"""From amounts to what is reported: fractions of cells, shares of RNA, and the share that no type explains."""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats
from . import priors
from .engine import Lesson
from .known import Known, condition
from .model import Components
from .posterior import Amounts
from .rna_content import Content
from .simplex import normalise


@dataclass(frozen=True)
class Composition:
    """Samples are the first axis."""

    cells: tuple[Floats, Floats]  # The types' fractions and their covariance.
    rna: tuple[Floats, Floats]
    own_covariance: Floats  # Of the types' log RNA, without the error that all samples share.
    unexplained: Floats
    whole: Floats  # Each component's share of the whole sample's RNA.
    amounts: Floats  # Each component's amount in the model's unit, once known fractions are allowed for.
    hidden_sd: float  # An error of every fraction that does not shrink with it.
    content: Content
    rna_per_unit: Floats  # components: that of the lesson, with what known fractions taught about all samples


def compose(
    amounts: Amounts, lesson: Lesson, components: Components, content: Content, known: Known, known_open: Floats
) -> Composition:
    """Divide RNA by RNA per cell, and condition on the fractions that the user measured."""
    is_type, rna_per_unit = components.is_type, lesson.rna_per_unit.copy()
    whole = amounts.values * lesson.rna_per_unit
    unexplained = np.where(np.isnan(known_open), whole @ ~is_type / whole.sum(axis=1), known_open)
    rna, own = whole[:, is_type], amounts.covariance[:, is_type][:, :, is_type]
    widening = 1 + priors.OVERCONFIDENCE * float(lesson.learnt.weights.mean())
    of_centre = lesson.learnt.centre_covariance[np.ix_(is_type, is_type)]
    rna_covariance = widening * own + of_centre
    per_cell = np.exp(content.log_per_cell)
    covariance: Floats = rna_covariance + content.log_covariance
    if np.isfinite(known.values).any():
        shared = of_centre + content.log_covariance
        log_factors, common, covariance = condition(rna / per_cell, covariance, shared, known)
        # Too many cells in all samples mean too much RNA, or too little in a cell, by which of the two is less sure.
        to_content = content.log_covariance @ np.linalg.inv(shared)
        content = replace(content, log_per_cell=content.log_per_cell - to_content @ common)
        rna_per_unit[is_type] *= np.exp(common - to_content @ common)
        rna, per_cell = rna * np.exp(log_factors - to_content @ common), np.exp(content.log_per_cell)
        rna_covariance = covariance + to_content @ of_centre

    shares = normalise(rna, rna_covariance)
    of_whole = whole * (unexplained / (whole @ ~is_type + 1e-300))[:, None]
    of_whole[:, is_type] = shares[0] * (1 - unexplained[:, None])
    of_whole = np.maximum(of_whole, 1e-9)
    in_model_units = of_whole / lesson.rna_per_unit
    in_model_units *= (amounts.values.sum(axis=1) / in_model_units.sum(axis=1))[:, None]
    hidden_sd = priors.HIDDEN_SHARE_SD * lesson.centre.mismatch**0.5
    cells = normalise(rna / per_cell, covariance)
    return Composition(cells, shares, own, unexplained, of_whole, in_model_units, hidden_sd, content, rna_per_unit)
