"""Tell whether a reference describes some samples at all.

A fit finds the nearest mixture also for another tissue, so this is asked of the clearest markers alone. Another tissue
expresses a few markers of a type and lacks the rest. A type that is there shows them all: either at a level that
accounts for a fair part of the sample or, as in a tumour, faintly but rising and falling together.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Ints
from .inputs import Cohort, Prior
from .model import median_of_measured
from .presence import coherence

FOREIGN_SHARE = 0.99  # What is reported as unexplained of a sample in which no type can be detected.
_CANDIDATES, _MOST_MARKERS, _LEAST_MARKERS = 100, 25, 5  # For each type.
_ABUNDANT_SHARE, _LEAST_ABUNDANT_GENES = 0.2, 150
_LEAST_CONTRAST = 1.5  # On the log scale, against the median type.
# Quartiles of the markers' log ratios to the reference lie no further apart than this in a type that is there.
_WIDEST_SPREAD = 4.0
# The share of RNA that the markers must vouch for. Less will do where the samples are too few to vary together.
_LEAST_SHARE, _LEAST_SHARE_OF_FEW = 0.09, 0.05
_FEW_SAMPLES = 3
# The correlation that three in four pairs of markers reach. Half of all pairs correlate in any cohort of two groups.
_LEAST_COHERENCE = 0.18
# Tables often leave out unexpressed genes. One that lists markers this much less often than other genes lacks them.
_LEAST_LISTED = 0.65


@dataclass(frozen=True)
class _Markers:
    """The clearest markers of one type, among the genes of the bulk."""

    columns: Ints
    expression: Floats  # in one unit of the type
    are_listed: bool  # The bulk's table holds them about as often as other genes.


@dataclass(frozen=True)
class Detector:
    """The markers of each type of a reference."""

    types: list[_Markers]

    @classmethod
    def of(cls, prior: Prior, columns: Ints) -> "Detector":
        """Choose the markers. ``columns`` holds the bulk's column of each gene of the `completed` prior, or -1."""
        listed, abundance = columns >= 0, prior.log_mean.mean(axis=1)
        usual = listed[abundance >= np.quantile(abundance, 0.9)].mean()
        types = []
        for index, ranked in enumerate(_clearest(prior)):
            best = listed[ranked[:_MOST_MARKERS]]
            # One further marker, listed at the usual rate, gives a type without markers the benefit of the doubt.
            rate = (best.sum() + usual) / (len(best) + 1)
            # Among few genes, a type may lack its markers by chance.
            are_listed = rate >= _LEAST_LISTED * usual or usual * _MOST_MARKERS < _LEAST_MARKERS
            genes = ranked[listed[ranked]][:_MOST_MARKERS]
            types.append(_Markers(columns[genes], np.exp(prior.log_mean[genes, index]), bool(are_listed)))
        return cls(types)

    def finds_any(self, cohort: Cohort, rows: Ints) -> bool:
        """Tell whether any type can be detected in some samples. Without clear markers, the answer is yes."""
        share, judged = np.zeros(len(rows)), False
        for markers in self.types:
            samples = cohort.take(markers.columns, rows)
            values = samples.expression[:, complete := np.isfinite(samples.expression).mean(axis=0) > 0.5]
            if values.shape[1] < _LEAST_MARKERS:
                continue
            judged, own = True, markers.expression[complete]
            values = np.where(np.isnan(values), median_of_measured(values.T), values)
            # A marker without reads is absent, unless the sample is too shallow to show it.
            floor = np.where(_LEAST_SHARE_OF_FEW * own < samples.one_read, samples.one_read / 2, 1e-9)
            ratios = np.sort(np.log(np.maximum(values, floor) / own), axis=1)
            low, middle, high = ratios[:, (np.array([0.25, 0.5, 0.75]) * ratios.shape[1]).astype(int)].T
            spread = high - low
            if (
                np.median(spread) < _WIDEST_SPREAD
                and values.shape[1] >= 2 * _LEAST_MARKERS
                and coherence(np.log(values + samples.one_read + 1e-9), 0.25) > _LEAST_COHERENCE
            ):
                return True
            share += np.exp(middle) * (spread < _WIDEST_SPREAD) * markers.are_listed
        least = _LEAST_SHARE if len(rows) > _FEW_SAMPLES else _LEAST_SHARE_OF_FEW
        return bool(not judged or np.quantile(share, 0.75) > least)


def _clearest(prior: Prior) -> list[Ints]:
    """Return each type's abundant genes that lie most surely far above the median type. Rare ones occur anywhere."""
    highest = prior.log_mean.max(axis=1)
    n_abundant = max(_LEAST_ABUNDANT_GENES, int(_ABUNDANT_SHARE * len(highest)))
    abundant = np.argsort(-highest, kind="stable")[:n_abundant]
    prior = prior.of_genes(abundant)
    contrasts = prior.log_mean.T - np.sort(prior.log_mean, axis=1)[:, (prior.log_mean.shape[1] - 1) // 2]
    contrasts -= np.sqrt(prior.cohort_variance.T)
    best = np.argsort(-contrasts, axis=1, kind="stable")[:, :_CANDIDATES]
    return [abundant[genes[own[genes] > _LEAST_CONTRAST]] for genes, own in zip(best, contrasts, strict=True)]
