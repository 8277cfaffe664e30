"""Tell open content that is really there from what a change of platform would fake.

A change of platform alone can make a third of a sample look unexplained. Real content shows more than that in at least
one of three ways. Each sign is scaled so that 1 is convincing by itself, and their squares add up.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats
from . import priors
from .centre import Centre
from .inputs import Samples
from .model import Components, Model
from .signatures import has_only_markers

_OWN_MARKERS, _MARKERS_OF_ONE_KIND, _FEW_GENES = 30, 20, 60
_NUCLEAR_DEPLETION = 2.0
_FEW_SAMPLES = 3  # Too few to show variation.
_NOTABLE_SHARE, _LARGE_IN_FEW, _LARGE_IN_MANY = 0.1, 0.3, 0.5


@dataclass(frozen=True)
class Signs:
    """What speaks for open content in a cohort."""

    share: float  # What it took of the samples in a trial fit.
    deficit: float  # The known types' markers are lower than the other genes would have them.
    displacement: float  # They rise and fall together, as they do when something else takes their place.
    own_markers: float  # The genes that no known type makes rise and fall together.
    is_blind: bool = False  # The genes could not have shown any sign.

    def plenty(self, *, is_tumour: bool = False) -> float:
        """Return how surely, from 0 to 1, the content is a main part of the samples. Its own markers cannot show it."""
        evidence = min(self.total, 2 * self.of_known_types) * (priors.PLENTY_IN_TUMOURS if is_tumour else 1)
        return float(np.interp(evidence, [priors.SCARCE, priors.PLENTIFUL], [0, 1]))

    @property
    def of_known_types(self) -> float:
        """The sum of the squares of those signs that the known types' markers give."""
        return self.deficit**2 + self.displacement**2

    @property
    def total(self) -> float:
        """The sum of the signs' squares."""
        return self.of_known_types + self.own_markers**2

    def doubtful_share(self, n_samples: int, reported: float) -> float:
        """Return the share that weak signs leave in doubt, if any: the ``reported`` one, or else the trial's."""
        if self.plenty() > 0.5 or not self.share:
            return 0.0
        if reported > _NOTABLE_SHARE:
            return reported
        return self.share * (self.share > (_LARGE_IN_FEW if n_samples <= _FEW_SAMPLES else _LARGE_IN_MANY))


NO_SIGNS = Signs(0, 0, 0, 0)


def is_there(signs: Signs, components: Components, n_samples: int, blood_share: float) -> bool:
    """Tell whether the signs suffice for the open components.

    A few samples cannot show variation. They need fewer signs where the deficit can be trusted, as it can with a
    reference of blood cells, and a deficit that would do for one sample does for many. A named tumour type needs no
    signs, and nor do a few samples that the user calls tumours.
    """
    needed, of_one = (n / (n + priors.SAMPLES_FOR_HALF_THE_SIGNS * blood_share) for n in (n_samples, 1))
    if components.is_tumour:
        needed = min(needed, 1 - _FEW_SAMPLES / n_samples)
    return components.is_named or signs.total >= needed or signs.deficit**2 >= of_one


def signs_of(
    model: Model, samples: Samples, pooled: Samples, centre: Centre, open_shares: Floats, mismatch_without: float
) -> Signs:
    """Measure the signs, given each sample's share of open content in a trial fit, and the mismatch without any."""
    # Unless the reference is exact, markers are low only against the genes that all cells share.
    known = model.profiles[~model.components.is_open]
    if centre.mismatch > priors.LEAST_MISMATCH and has_only_markers(np.log(known.T)):
        return replace(NO_SIGNS, is_blind=True)
    open_shares, n_samples = np.minimum(open_shares, 0.99), len(samples)
    faked_variance = centre.mismatch + priors.LEAST_MISMATCH + (priors.MARKER_SHIFT_PER_TREND * centre.trend) ** 2
    deficit = -np.log1p(-open_shares.mean()) / np.sqrt(faked_variance)
    # If the known types alone fit the mean sample closely, the deficit is the trial's own doing.
    deficit *= mismatch_without / (mismatch_without + priors.LEAST_MISMATCH / 3)

    # Among very few samples, a free profile can follow the noise of one.
    log_known = np.log1p(-open_shares)
    displacement = np.median(np.abs(log_known - np.median(log_known))) * max(1 - 3 / n_samples**2, 0)

    # Its own markers are the genes that lie furthest above every known type, in counts per million.
    mean = pooled.expression[0] / np.exp(centre.trend * model.abundance) / np.exp(centre.log_amounts).sum()
    excess = (mean + 1) / (known.max(axis=0) + 1) * (mean > np.median(mean))
    genes = np.argsort(-excess, kind="stable")[: 2 * _OWN_MARKERS]
    own = np.log(samples.expression[:, genes] + samples.one_read + 0.02 * pooled.expression[:, genes])
    # A reference of nuclei has little of some genes that all cells make. Their rise and fall shows no other cell.
    own *= model.in_any_cell[genes] < _NUCLEAR_DEPLETION * known[:, genes].max(axis=0)
    signs = np.array([deficit, displacement / priors.CLEAR_DISPLACEMENT, _marker_sign(own)])
    # Among a few dozen genes, the noise of single ones shows as any of these signs.
    return Signs(float(open_shares.mean()), *signs / (1 + (_FEW_GENES / len(mean)) ** 2))


def _marker_sign(log_expression: Floats) -> float:
    """Measure how far the open component's markers, best first, rise and fall together.

    Where they are of several kinds of cell, only a part of them does. Being chosen for it, that part must vary more.
    """
    centred = _centred(log_expression)
    pattern = np.linalg.svd(centred, full_matrices=False).Vh[0]
    of_one_kind = centred[:, np.argsort(-pattern * np.sign(pattern.sum()))[:_MARKERS_OF_ONE_KIND]]
    # Among a few samples, a part of any genes can be chosen that correlates by about this much.
    best, by_chance = centred[:, :_OWN_MARKERS], 2 / max(len(centred) - 1, 3)
    of_best = np.median(best, axis=1).std() * coherence(best)
    of_chosen = np.median(of_one_kind, axis=1).std() * (coherence(of_one_kind) - by_chance) / (1 - by_chance)
    return max(of_best / priors.CLEAR_MARKER_VARIATION, of_chosen / priors.CLEAR_CHOSEN_VARIATION)


def coherence(log_expression: Floats) -> float:
    """Return the median correlation between the genes of a samples × genes table, 0 if it is too small."""
    if len(log_expression) <= _FEW_SAMPLES or log_expression.shape[1] < 2:
        return 0.0
    centred = _centred(log_expression)
    scaled = centred / (np.linalg.norm(centred, axis=0) + 1e-9)
    return max(float(np.median((scaled.T @ scaled)[np.triu_indices(scaled.shape[1], 1)])), 0.0)


def _centred(values: Floats) -> Floats:
    """Subtract each column's mean, and let what is unmeasured lie at that mean."""
    measured = np.isfinite(values)
    return np.where(measured, values - values.sum(axis=0, where=measured) / measured.sum(axis=0).clip(1), 0)
