"""Tell whether a reference describes some samples at all.

A fit finds the nearest mixture also for another tissue. So the types that it gave the samples to must show their
markers there. A relative of a type, such as a monocyte for microglia, shows only about half of them. A tumour may hold
too few of the reference's cells for that, but its lymphocytes can be seen even when they are rare.

Expression is in counts per million (CPM) throughout.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import priors
from .inputs import Cohort
from .standards import FAINT, Backdrop, Likeness

FOREIGN_SHARE = 0.99  # What is reported as unexplained of a sample that the reference does not describe.
_MOST_MARKERS, _LEAST_MARKERS = 40, 10  # For each type.
_CLEAR_CONTRAST = 10.0  # Of a marker, over other cells.
_MOST_LEFT_OUT = 0.85  # Of the markers. Beyond that, the few in the table are there because other cells make them too.
_LYMPHOCYTE_MARKERS = 30
_LEAST_IN_LYMPHOCYTE = 0.1  # A type that makes this share of the standards' level of those markers is one.
_LEAST_GENES = 3  # For a median.
_GENES_OF_A_WHOLE_TABLE = 40_000
_GENES_FOR_BACKGROUND = 1000
_LYMPHOCYTES, _TISSUE_CELLS = ("CD4 T", "CD8 T", "NK"), ("Endothelial", "Fibroblast", "Macrophage")  # Standards.


@dataclass(frozen=True)
class Lymphocytes:
    """The markers of T and NK cells, which come from the standards, so that a short signature need not hold them."""

    columns: Ints  # Of the bulk. Empty unless the reference has such cells.
    levels: Floats  # What these cells make of each.
    in_types: Floats  # How much of those levels each type of the reference makes.

    @classmethod
    def of(cls, profiles: Floats, likeness: Likeness, standard_columns: Ints) -> "Lymphocytes":
        """Compare a reference's genes × types ``profiles`` with the standards."""
        standards = likeness.standards
        own, rivals = (
            np.exp(standards.prior.log_mean[standards.markers][:, np.isin(standards.names, names)])
            for names in (_LYMPHOCYTES, _TISSUE_CELLS)
        )
        levels = np.median(own, axis=1)
        best = np.argsort(-levels / (rivals.max(axis=1) + FAINT / 2))[:_LYMPHOCYTE_MARKERS]
        genes, levels = standards.markers[best], levels[best]
        rows, columns = likeness.rows[genes], standard_columns[genes]
        in_types = np.array([_median((profile / levels)[rows >= 0]) for profile in profiles[rows].T])
        is_used = (columns >= 0) & (in_types.max() > _LEAST_IN_LYMPHOCYTE)
        return cls(columns[is_used], levels[is_used], in_types)


@dataclass(frozen=True)
class Detector:
    """A reference, ready to be held against samples. Its genes are the markers, and those that all cells make."""

    columns: Ints  # genes: the bulk's column, or -1
    profiles: Floats  # genes × types, 0 if unmeasured
    marker_weights: Floats  # genes × types: a type's markers share a weight of one
    elsewhere: Floats  # genes: what other cells make, 0 if unknown
    common: Floats  # genes: what all cells make, NaN unless they are alike
    lymphocytes: Lymphocytes

    @classmethod
    def of(cls, log_mean: Floats, columns: Ints, likeness: Likeness, standard_columns: Ints) -> "Detector":
        """Choose the genes, given the bulk's column for each gene of the reference and of the standards, or -1."""
        backdrop = Backdrop.of([likeness], len(columns))
        immune, stromal = (np.exp(part - likeness.log_scale) for part in (backdrop.immune, backdrop.stromal))
        # A reference of few genes overstates each one's share of the RNA. Without the standards, their number tells.
        log_excess = likeness.log_scale if likeness.log_scale else np.log(_GENES_OF_A_WHOLE_TABLE / len(columns))
        profiles = np.exp(log_mean - max(float(log_excess), 0))
        # Other cells are the standards' or, for a gene that those lack, the lower types of the reference.
        elsewhere = np.fmin(immune, stromal)
        low = np.where(np.isnan(elsewhere), np.quantile(np.nan_to_num(profiles), 0.3, axis=1), elsewhere)
        high = np.where(np.isnan(elsewhere), np.fmax.reduce(profiles, axis=1), np.fmax(immune, stromal))
        is_common = (low > 3 * FAINT) & (high < 2 * low)
        coverage = _coverage(columns[is_common] >= 0)
        markers = [_markers(profile / (low + FAINT / 2), coverage) for profile in profiles.T]
        lymphocytes = Lymphocytes.of(profiles, likeness, standard_columns)

        genes = np.unique(np.concatenate([*markers, np.flatnonzero(is_common)]))
        weights = np.column_stack([np.isin(genes, own) / len(own) for own in markers])
        common = np.where(is_common, low, np.nan)[genes]
        profiles, elsewhere = np.nan_to_num(profiles[genes]), np.nan_to_num(elsewhere[genes])
        return cls(columns[genes], profiles, weights, elsewhere, common, lymphocytes)

    def describes(self, cohort: Cohort, rows: Ints, amounts: Floats) -> bool:
        """Judge some samples, whose fit gave the components these ``amounts``."""
        of_types, (expression, lymphocytes) = amounts[: self.profiles.shape[1]], self._measure(cohort, rows)
        # A trace of lymphocytes will do only if the fit, too, leaves most of the samples to something else.
        needed = priors.TRACE_OF_LYMPHOCYTES
        if of_types.sum() > amounts.sum() / 2:
            expected = self.lymphocytes.in_types @ of_types / amounts.sum()
            needed = max(priors.CLEAR_LYMPHOCYTES, priors.LEAST_OF_EXPECTED * expected)
        return lymphocytes > needed or self._shows_markers(expression, of_types / amounts.sum())

    def sees_lymphocytes(self, cohort: Cohort, rows: Ints) -> bool:
        """Tell whether some samples hold at least a trace of the reference's lymphocytes."""
        return self._measure(cohort, rows)[1] > priors.TRACE_OF_LYMPHOCYTES

    def _measure(self, cohort: Cohort, rows: Ints) -> tuple[Floats, float]:
        """Return the mean sample's genes above its background, NaN if unlisted, and its lymphocytes' share of RNA."""
        anywhere = np.arange(0, cohort.values.shape[1], 1 + cohort.values.shape[1] // _GENES_FOR_BACKGROUND)
        expression, of_lymphocytes, others = (
            np.where(each < 0, np.nan, cohort.take(each, rows).pooled().expression[0])
            for each in (self.columns, self.lymphocytes.columns, anywhere)
        )
        # One CPM in the bulk's unit. The total understates it in a short table, and the common genes do in nuclei.
        unit = max(cohort.totals(rows).mean() / 1e6, _median(expression / self.common))
        # Microarrays, and tables without their lowest genes, do not reach down to zero.
        lowest, low = np.fmin(np.nanquantile(others, [0, 0.05]) / unit, 2 * FAINT)
        return expression / unit - low, _median((of_lymphocytes / unit - lowest) / self.lymphocytes.levels)

    def _shows_markers(self, expression: Floats, of_whole: Floats) -> bool:
        """Tell whether enough markers are expressed. Each type's markers count by its share of the samples."""
        shares = of_whole / of_whole.sum()
        weights, is_listed = self.marker_weights @ shares, np.isfinite(expression)
        enough = np.minimum(FAINT + 2 * self.elsewhere, priors.LEAST_OF_EXPECTED * self.profiles @ shares)
        expressed = weights @ (expression > enough) / (weights @ is_listed + 1e-12)
        # A table may leave a marker out because it is not expressed, or because it was joined with another table.
        coverage = _coverage(is_listed[np.isfinite(self.common)])
        left_out = max(1 - float(weights @ is_listed) / coverage, 0)
        chance = weights @ weights / coverage  # One marker more or less.
        # The less of the samples the types make up, the more of their markers sink below detection.
        needed = np.interp(of_whole.sum(), [0, 1], priors.EXPRESSED_MARKERS) + priors.WEIGHT_OF_LEFT_OUT * left_out
        return bool(expressed + chance > needed and left_out < _MOST_LEFT_OUT)


def _coverage(is_listed: Bools) -> float:
    """Return the share of the common genes that the bulk lists, and 1 if the reference has none."""
    return (int(is_listed.sum()) + 1) / (len(is_listed) + 1)


def _markers(contrast: Floats, coverage: float) -> Ints:
    """Return the genes of the highest contrast, and more of them the fewer genes the bulk lists."""
    n_clear = int(np.sum(contrast > _CLEAR_CONTRAST))
    n_markers = int(min(max(n_clear, _LEAST_MARKERS / coverage), _MOST_MARKERS / coverage, len(contrast)))
    return np.argpartition(-contrast, n_markers - 1)[:n_markers]


def _median(values: Floats) -> float:
    """Return the median, NaN aside, or 0 of too few values."""
    values = values[np.isfinite(values)]
    return float(np.median(values)) if len(values) >= _LEAST_GENES else 0.0
