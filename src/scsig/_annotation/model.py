"""Adapt a reference to a sample of the cells to label, and label any number of cells with the result."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._arrays import Floats, Ints
from . import constants
from .calls import Calls, Tree, overall_chances
from .confidence import Scored, Surroundings
from .evidence import Evidence
from .markers import ExclusiveMarkers, Markers
from .profiles import Profiles, informative_genes, profiles_of
from .relatives import Relatives
from .scoring import Scorer, scaled_counts
from .shift import log_frequencies, match_states
from .states import find_states, pool, variable_genes
from .subtypes import Subtypes
from .unknown import evidence_of_unknown

_ADAPTATIONS = 4


@dataclass(frozen=True)
class Sample:
    """The cells that the model is fitted on."""

    counts: Floats  # cells × scored genes, at the common depth
    weight: Floats  # cells; 1, or less for a cell below the common depth
    state: Ints  # cells

    def mean(self, values: Floats, group: Ints) -> Floats:
        """Average the cells' ``values`` within groups numbered from 0."""
        return pool(values, group, self.weight).mean

    def evidence(self, group: Ints, scores: Floats, profiles: Profiles, shift: Floats) -> Evidence:
        """Hold groups of the cells against the types that their ``scores`` give them."""
        shares = self.mean(softmax(scores, axis=1).astype(np.float32), group)
        return Evidence.of(pool(self.counts, group, self.weight), shares, profiles, shift)


@dataclass(frozen=True)
class Model:
    """A reference as the cells' own platform would measure it, and the states that these cells fall into."""

    genes: Ints  # the scored ones, among those shared
    depth: float  # that cells are scaled to
    cap: Floats  # genes
    scorer: Scorer  # of the adapted types, then of the states
    log_frequency: Floats  # types
    surroundings: Surroundings
    sample: Sample
    scores: Floats  # sampled cells × types
    profiles: Profiles
    shift: Floats  # genes

    def label_cells(self, cells: sparse.csr_array, gene_of_column: Ints, tree: Tree) -> Calls:
        """Label cells by their own counts, and judge the labels by the states that the cells resemble."""
        counts, depths = scaled_counts(cells, gene_of_column, self.depth, self.cap)
        scored = self._scored(counts, np.minimum(depths / self.depth, 1))
        if_known, unknown = self.surroundings.judge(scored)
        return Calls.of(scored.label, overall_chances(if_known, unknown), unknown, tree).only_where(depths > 0)

    def label_groups(self, group: Ints, tree: Tree) -> Calls:
        """Label groups of the sampled cells by the mean of what is found for their cells."""
        if_known, unknown = self.surroundings.judge(self.scored_sample())
        closest = self.sample.mean(if_known[:, :-1], group).argmax(axis=1)
        chances = self.sample.mean(overall_chances(if_known, unknown), group)
        return Calls.of(closest, chances, self.sample.mean(unknown[:, None], group)[:, 0], tree)

    def scored_sample(self) -> Scored:
        """Score the cells that the model was fitted on."""
        return self._scored(np.minimum(self.sample.counts, self.cap), self.sample.weight)

    def evidence(self, group: Ints) -> Evidence:
        """Hold groups of the sampled cells against the reference."""
        return self.sample.evidence(group, self.scores, self.profiles, self.shift)

    def _scored(self, counts: Floats, weight: Floats) -> Scored:
        weight = weight.astype(np.float32)
        of_types, of_states = np.split(self.scorer.scores(counts) * weight[:, None], [len(self.log_frequency)], axis=1)
        chances = softmax(constants.CELL_WEIGHT * of_types + self.log_frequency, axis=1)
        return Scored(counts, weight, chances.argmax(axis=1), chances, of_types, of_states)


def fit_model(
    counts: sparse.csr_array, log_mean: Floats, log_variance: Floats, subtypes: Subtypes, random: np.random.Generator
) -> Model:
    """Fit cells × genes ``counts``, none of them empty, to the genes × types posterior of a reference."""
    depths = counts.sum(axis=1)
    depth = min(float(np.median(depths)), constants.DEEPEST, counts.shape[1])
    values = (counts.data * np.repeat(depth / depths, np.diff(counts.indptr))).astype(np.float32, copy=False)
    scaled = sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)
    variable = variable_genes(scaled)
    genes = np.union1d(variable, informative_genes(log_mean, scaled.sum(axis=0) / len(depths)))
    dense, profiles = scaled[:, genes].toarray(), profiles_of(log_mean, log_variance, genes, depth)
    state = find_states(dense[:, np.searchsorted(genes, variable)], log_mean.shape[1], random)
    sample = Sample(dense, np.minimum(depths / depth, 1).astype(np.float32), np.unique(state, return_inverse=True)[1])

    match = match_states(pool(sample.counts, sample.state, sample.weight), profiles)
    expected = profiles.counts * match.shift + 1e-3
    cap = constants.CAP * (1 + expected.max(axis=0))
    capped, relatives = np.minimum(sample.counts, cap), Relatives.of(expected, profiles.weight)

    def cell_scores(types: Floats, log_prior: Floats) -> Floats:
        own = Scorer.of(types, profiles.weight).scores(capped)
        return constants.CELL_WEIGHT * sample.weight[:, None] * own + log_prior

    scores = cell_scores(expected, match.scores[sample.state] + match.log_frequency)
    # Cells of an unknown type must not pull their closest type towards them.
    unknown = evidence_of_unknown(sample.evidence(sample.state, scores, profiles, match.shift), relatives)
    for _ in range(_ADAPTATIONS):
        members = (softmax(scores, axis=1) * (1 - unknown[sample.state, None])).astype(np.float32)
        adapted = relatives.adapted(capped, members * sample.weight[:, None])
        log_frequency = log_frequencies(members.sum(axis=0))
        scores = cell_scores(adapted, log_frequency)

    states, evidence = (
        pool(capped, sample.state, sample.weight),
        sample.evidence(sample.state, scores, profiles, match.shift),
    )
    # One more cell of average expression keeps a small state from ruling a gene out.
    state_profiles = (states.n_cells * states.mean + capped.mean(axis=0) + 1e-3) / (states.n_cells + 1)
    scorer = Scorer.of(np.vstack([adapted, state_profiles]), profiles.weight)
    chances = softmax(scores, axis=1)
    labels = pool(sample.counts, np.unique(scores.argmax(axis=1), return_inverse=True)[1], sample.weight)
    surroundings = Surroundings(
        n_cells=(states.n_cells * sample.mean(chances, sample.state) + 1e-6).astype(np.float32),
        unknown=evidence_of_unknown(evidence, relatives),
        to_types=relatives.distances_of(evidence.pools.mean),
        relatives=relatives,
        markers=Markers.of(expected),
        exclusive_markers=ExclusiveMarkers.of(expected, capped, (chances * sample.weight[:, None]).astype(np.float32)),
        typical_lead=profiles.typical_lead(expected),
        traceless_relative=constants.TRACELESS_RELATIVE * relatives.narrowness(labels),
        missing_subtype=subtypes.chance_of_missing(log_mean, scaled, sample.state, sample.weight),
    )
    return Model(genes, depth, cap, scorer, log_frequency, surroundings, sample, scores, profiles, match.shift)
