"""Adapt a reference to a sample of the cells to label, and label any number of cells with the result."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._arrays import Floats, Ints
from .._deconvolution.contrasts import sharpen
from .._deconvolution.inputs import Prior
from .evidence import Evidence, Pools, weigh
from .scoring import DEPTH_ONLY, Scorer
from .states import find_states, variable_genes

N_INFORMATIVE_GENES = 500
DEEPEST = 3000.0  # Deeper cells are scaled down: what limits their evidence is no longer counting noise.
SHARPENING = 0.5  # In full, it also blunts the few strong markers between otherwise similar types.
CAP = 3.0  # In multiples of the highest type's expected count, plus one.
BORROWED = 0.3  # The share of a cell's score that is the mean score of its state.
TEMPERATURE = 3.0  # Genes are not independent, so their summed evidence overstates.
PSEUDO_COUNT = 2.0
_SWEEPS = 5


@dataclass(frozen=True)
class Sample:
    """The cells that the model is fitted on."""

    counts: sparse.csr_array  # cells × scored genes, at the common depth
    depths: Floats  # cells; as sequenced, in multiples of the common depth

    def mean(self, group: Ints, values: Floats | sparse.csr_array) -> Floats:
        """Average rows within groups numbered from 0, in which a shallow cell counts less."""
        weights = sparse.csr_array((np.minimum(self.depths, 1), (group, np.arange(len(group)))))
        totals = weights @ values
        return (totals.toarray() if sparse.issparse(totals) else totals) / weights.sum(axis=1)[:, None]

    def pools(self, group: Ints, probabilities: Floats) -> Pools:
        """Pool the cells of each group."""
        weight = np.minimum(self.depths, 1)
        one_read = np.bincount(group, weight**2 / self.depths) / np.bincount(group, weight) ** 2
        return Pools(self.mean(group, self.counts), one_read[:, None], self.mean(group, probabilities))


@dataclass(frozen=True)
class Calls:
    """What some cells, or clusters, are taken for."""

    closest: Ints  # the most probable type
    unknown: Floats  # the chance of being none of the types
    probability: Floats  # of `closest`, among the types

    @classmethod
    def of(cls, probabilities: Floats, unknown: Floats) -> "Calls":
        """Keep the best of cells × types probabilities."""
        return cls(probabilities.argmax(axis=1), unknown, probabilities.max(axis=1))

    @classmethod
    def joined(cls, parts: list["Calls"]) -> "Calls":
        """Put the calls of consecutive cells together."""
        return cls(*map(np.concatenate, zip(*((p.closest, p.unknown, p.probability) for p in parts), strict=True)))

    def take(self, positions: Ints) -> "Calls":
        """Return the calls at ``positions``, and NaN for -1."""
        return Calls(self.closest[positions], np.append(self.unknown, np.nan)[positions], self.probability[positions])


@dataclass(frozen=True)
class Model:
    """A reference as the cells' own platform would measure it, and the states that these cells fall into."""

    genes: Ints  # the scored ones, among those shared
    profiles: Floats  # genes × types; the reference's expected counts at the common depth
    shift: Floats  # genes
    scorer: Scorer  # of the types, then of the states
    state_scores: Floats  # states × types
    states: Calls
    sample: Sample
    probabilities: Floats  # sampled cells × types

    def label(self, cells: sparse.csr_array, gene_of_column: Ints) -> Calls:
        """Label cells by their own counts and by their likeliest state. A cell without counts gets NaN."""
        scores, depths = self.scorer(cells, gene_of_column)
        own, by_state = np.split(scores, [self.profiles.shape[1]], axis=1)
        state = by_state.argmax(axis=1)
        unknown = np.where(depths > 0, self.states.unknown[state], np.nan)
        return Calls.of(_probabilities(own, self.state_scores[state]), unknown)

    def evidence(self, group: Ints) -> Evidence:
        """Hold groups of the sampled cells against the reference."""
        return weigh(self.sample.pools(group, self.probabilities), self.profiles, self.shift)


def fit_model(counts: sparse.csr_array, prior: Prior, clusters: Ints | None, random: np.random.Generator) -> Model:
    """Fit cells × genes ``counts``, none of them empty. ``clusters`` numbered from 0 take the place of the states."""
    depths = counts.sum(axis=1)
    depth = min(float(np.median(depths)), DEEPEST)
    scaled = sparse.diags_array(depth / depths) @ counts
    profiles = depth * softmax(SHARPENING * sharpen(prior).log_mean + (1 - SHARPENING) * prior.log_mean, axis=0)
    variable = variable_genes(scaled)
    genes = np.union1d(variable, _informative_genes(profiles, scaled.mean(axis=0)))
    gene_of_column = np.full(counts.shape[1], DEPTH_ONLY)
    gene_of_column[genes] = np.arange(len(genes))
    sample, profiles = Sample(scaled[:, genes], depths / depth), np.maximum(profiles[genes], 1e-9)
    n_types = profiles.shape[1]
    state = find_states(scaled[:, variable].toarray(), n_types, random) if clusters is None else clusters
    state = np.unique(state, return_inverse=True)[1]

    shift, capped = np.ones(len(genes)), sample.counts.copy()
    for _ in range(_SWEEPS):
        expected = profiles * shift[:, None]
        cap = CAP * (1 + expected.max(axis=1))
        scores, _ = Scorer.of(expected, cap, depth)(counts, gene_of_column)
        state_scores = sample.mean(state, scores)
        probabilities = _probabilities(scores, state_scores[state])
        capped.data = np.minimum(sample.counts.data, cap[capped.indices])
        shift = (capped.sum(axis=0) + PSEUDO_COUNT) / (profiles @ probabilities.sum(axis=0) + PSEUDO_COUNT)

    pools = sample.pools(state, probabilities)
    # One more cell of average expression keeps a small state from ruling a gene out.
    sizes = np.bincount(state)[:, None]
    state_profiles = (sizes * sample.mean(state, capped) + capped.mean(axis=0) + 1e-3) / (sizes + 1)
    scorer = Scorer.of(np.hstack([expected, state_profiles.T]), cap, depth)
    states = Calls.of(pools.shares, weigh(pools, profiles, shift).unknown())
    return Model(genes, profiles, shift, scorer, state_scores, states, sample, probabilities)


def _informative_genes(profiles: Floats, observed: Floats) -> Ints:
    """Return the genes that differ most between types, at a level between the reference's and the cells' own."""
    level = np.sqrt(observed / (profiles.mean(axis=1) + 1e-12))
    spread = np.sqrt(np.log1p(profiles * level[:, None])).var(axis=1)
    return np.argsort(-spread, kind="stable")[:N_INFORMATIVE_GENES]


def _probabilities(own: Floats, of_state: Floats) -> Floats:
    return softmax(((1 - BORROWED) * own + BORROWED * of_state) / TEMPERATURE, axis=1)
