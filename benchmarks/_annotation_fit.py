"""Fit the weights that decide "unknown" and the confidence of annotation."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
from _annotation_cases import (
    CONFIDENT,
    LINEAGES,
    SORTED,
    Case,
    calibration_error,
)
from _annotation_tissues import TISSUES
from _annotation_training import (
    between_cases,
    close_cases,
    complete_cases,
    contaminated_cases,
    hard_cases,
    is_one_family,
    panel_cases,
    sibling_cases,
    small_cases,
    tissue_cases,
)
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from scsig._annotation import constants
from scsig._annotation.confidence import Doubts, signs_of_absence
from scsig._annotation.model import fit_model
from scsig._annotation.unknown import signs_of_unknown
from scsig._data.source import Source
from scsig._reference.reference import load_reference
from scsig.tl._annotate_inputs import subtypes_among

# What users annotate: how much each kind of query counts, and what share of its cells is of a missing type.
QUERIES = pd.DataFrame(
    {
        "mixed": (5, 0.1),
        "one type": (3, 0.12),
        "mostly one type": (1.2, 0.06),
        "contaminated": (1, 0.1),  # mostly one known type, and some cells of a missing one
        "small reference": (1, 0.08),
        "siblings": (1.5, 0),
        "few genes": (0.4, 0),
    },
    ["times", "missing"],
).T
MOSTLY = 0.72  # of a query's cells
TIMES_FAMILY = {"PBMC": 4, "tumour stroma": 2, "pancreas": 1.5, "stimulated PBMC": 1, "cortex": 0.7}
TIMES_FAMILY |= dict.fromkeys(SORTED.values(), 1) | {"cell lines": 0.5, "many fine labels": 0.5}
TIMES_OTHER_FAMILY = 0.3
# A missing lineage of blood must be found among other cells, and NK cells are the hardest. Other types count once.
TIMES_LEFT_OUT, TIMES_MISSING_IN_MIXED_PBMC = {LINEAGES["NK"]: 5, LINEAGES["B"]: 1.5, LINEAGES["myeloid"]: 1.5}, 1.6
SHARE_OF_COMPLETE = 0.8  # of the known cells: those in a query whose reference lacks no type
COST_OF_A_FALSE_UNKNOWN = 1.2  # against 1 for a missed one. The fitted odds are divided by it.
COST_IF_MISLABELLED = 0.25  # as a share of that of a false unknown. Little is lost with a wrong label.
# How much a query counts for the odds of rival types, against 1 for one of a single known type or of a few genes.
TIMES_COMPLETE_FOR_CONFIDENCE, TIMES_MISSING_FOR_CONFIDENCE, TIMES_BETWEEN_FOR_CONFIDENCE = 100, 0.5, 40
TIMES_MISSING_IN_PANCREAS = 40  # in a mixed query. These few cases stand for all missing siblings outside blood.
CELLS_OF_A_CLASS = 100
FEW_CASES = ["stimulated PBMC", "cell lines", "pancreas", "simulated"]
RIDGE_OF_UNKNOWN, RIDGE_OF_CONFIDENCE = 1e-4, 2e-6
CELLS_TO_CALIBRATE_ON = 250
FITTED = ["UNKNOWN_WEIGHTS", "ABSENCE_WEIGHTS", "CONFIDENCE_WEIGHTS", "CONFLICT_WEIGHTS"]
CD8_GENES = ["CD8A", "CD8B"]


@dataclass
class Run:
    """What the weights are fitted to, for one case."""

    case: Case
    label: np.ndarray  # cells; a position among the types
    types: pd.Index
    alike: np.ndarray  # cells × states
    loosely_alike: np.ndarray
    signs_of_unknown: np.ndarray  # states × signs
    doubts: Doubts
    traceless_relative: float

    @classmethod
    def of(cls, case, seed=0):
        reference = load_reference(Source(case.reference()))
        genes = reference.genes[np.isfinite(reference.mean).all(axis=1)].intersection(case.query.var_names)
        rows, counts = reference.genes.get_indexer(genes), sparse.csr_array(case.query.X)
        posterior = reference.mean[rows], reference.own_variance[rows]
        counts = counts[:, case.query.var_names.get_indexer(genes)]
        model = fit_model(counts, *posterior, subtypes_among(genes), np.random.default_rng(seed))
        scored, around = model.scored_sample(), model.surroundings
        alike = [around.alike(scored, own) for own in (constants.LIKENESS_WEIGHT, constants.LOOSE_LIKENESS_WEIGHT)]
        signs = signs_of_unknown(model.evidence(model.sample.state), around.relatives)
        signs, doubts = [signs[name] for name in constants.UNKNOWN_WEIGHTS], around.doubts(scored, alike[0])
        return cls(
            case, scored.label, reference.cell_types, *alike, np.column_stack(signs), doubts, around.traceless_relative
        )

    def chance_of_absence(self, of_unknown, of_absence):
        of_states = expit(self.signs_of_unknown @ of_unknown)
        return expit(of_absence @ signs_of_absence(self.alike @ of_states, self.loosely_alike @ of_states))

    def unknown(self, weights):
        return self.chance_of_absence(*weights[:2]) > 0.5

    def accuracy(self, weights):
        labels = np.where(self.unknown(weights), "unknown", self.types[self.label])
        return self.case.recall(pd.Series(labels, self.case.query.obs_names)).mean()

    @cached_property
    def known_and_missing(self):
        return [part.to_numpy() for part in self.case.known_and_missing()]

    @cached_property
    def kind_of_query(self):
        shares = self.case.query_groups.value_counts(normalize=True)
        if self.case.is_panel:
            return "few genes"
        if self.case.within:
            return "siblings" if is_one_family(self.case) and not self.case.without else "small reference"
        if len(shares) == 1 or not self.known_and_missing[0].any():
            return "one type"
        if shares.iloc[0] <= MOSTLY and len(shares) > 2:
            return "mixed"
        is_missing = self.known_and_missing[1]
        return "contaminated" if 0 < is_missing.mean() < 0.5 else "mostly one type"

    def cost_of(self, is_missing, weight):
        """Return the cost of all known or missing cells in such queries, and the part of them that this run is in."""
        family, query, without = self.case.family, self.kind_of_query, self.case.without
        times, missing = QUERIES.loc[query]
        if not is_missing:
            cells, part, share = 1 - missing, bool(without), 1 - SHARE_OF_COMPLETE if without else SHARE_OF_COMPLETE
        else:
            cells = missing * (TIMES_MISSING_IN_MIXED_PBMC if (family, query) == ("PBMC", "mixed") else 1)
            part = () if self.case.within or family in [*TISSUES, "simulated", "cell lines"] else without
            share = 1 if query == "one type" else TIMES_LEFT_OUT.get(part, 1)
        cost = TIMES_FAMILY.get(family, TIMES_OTHER_FAMILY) * times * cells * weight
        return {
            "family": family,
            "query": query,
            "missing": is_missing,
            "part": str(part),
            "share": share,
            "cost": cost,
        }

    @property
    def times_for_confidence(self):
        if self.case.family.endswith("between types"):
            return TIMES_BETWEEN_FOR_CONFIDENCE
        if self.case.family == "pancreas" and self.case.without and self.kind_of_query == "mixed":
            return TIMES_MISSING_IN_PANCREAS
        return (TIMES_MISSING_FOR_CONFIDENCE if self.case.without else 1) * (2 if self.case.family in FEW_CASES else 1)

    @cached_property
    def examples(self):
        """Draw the known and the missing cells, each with a weight of up to 1. Rare known types count for more."""
        (known, missing), truth = self.known_and_missing, self.case.truth
        right = self.answers[0][self.label] == self.answers[1]
        by_type = known / truth.map(truth.value_counts()).fillna(1).to_numpy()
        of_known, of_missing, by_type = (own / max(own.sum(), 1e-9) for own in (known, missing & ~right, by_type))
        classes = {False: (of_known + by_type) / 2 * np.where(right, 1, COST_IF_MISLABELLED), True: of_missing}
        classes = {is_missing: own for is_missing, own in classes.items() if own.any()}
        steps = (np.arange(CELLS_OF_A_CLASS) + 0.5) / CELLS_OF_A_CLASS
        cells = np.concatenate([np.searchsorted(own.cumsum(), steps * own.sum()) for own in classes.values()])
        alike = (sparse.csr_array(own[cells] * (own[cells] > 0.002)) for own in (self.alike, self.loosely_alike))
        return *alike, {is_missing: own.sum() for is_missing, own in classes.items()}

    @cached_property
    def answers(self):
        """Return the group of each type, each cell's true group, and which cells are scored."""
        groups, truth = self.case.finest_groups(self.types)
        return groups, truth.to_numpy(), truth.notna().to_numpy() | self.known_and_missing[1]

    @cached_property
    def answers_to_fit(self):
        """Studies labelled by cluster call naive CD8 cells CD4. One CD8 read leaves that open, and two correct it."""
        (groups, truth, scored), query = self.answers, self.case.query
        reads = sparse.csr_array(query.X)[:, query.var_names.isin(CD8_GENES)].sum(axis=1)
        reads *= (truth == "CD4") & ("hao" not in self.case.target)
        return groups, np.where(reads > 1, "CD8", truth), scored & (reads != 1)

    def labelled(self, weights, to_fit=False):
        """Return the scored cells that are not called unknown. Kinds of monocyte count where both studies name them."""
        groups, truth, scored = self.answers_to_fit if to_fit else self.answers
        cells, unknown = np.flatnonzero(scored), self.chance_of_absence(*weights[:2])
        if to_fit:
            cells = cells[:: len(cells) // (CELLS_OF_A_CLASS if self.case.without else CELLS_TO_CALIBRATE_ON) + 1]
        share, cells = 1 / max(len(cells), 1), cells[unknown[cells] <= 0.5]
        rivals, conflict, distinctness, relative = vars(self.doubts).values()
        if to_fit:  # The weights must also serve tissues that have no standards.
            relative = np.full_like(relative, self.traceless_relative)
        doubts = Doubts(rivals[:, cells], conflict[:, cells], distinctness[cells], relative[cells])
        group = groups[self.label[cells]]
        right, missing = group == truth[cells], self.known_and_missing[1][cells]
        return Labelled(doubts, 1 - unknown[cells], group[:, None] == groups, right, missing & ~right, share)


@dataclass
class Labelled:
    doubts: Doubts
    known: np.ndarray  # the chance of not being unknown
    in_group: np.ndarray  # cells × types; which types count as the same answer as the label
    right: np.ndarray
    missing: np.ndarray  # wrong, and of a type that the reference lacks
    share: float  # that each cell is of its query

    def confidence(self, weights):
        return self.known * (self.doubts.chances(*weights[2:])[:, :-1] * self.in_group).sum(axis=1)

    def gap(self, weights):
        return calibration_error(self.confidence(weights), self.right)

    def share_sure(self, weights):
        return self.share * (self.confidence(weights) > CONFIDENT).sum()

    def loss_and_slope(self, of_rivals, of_conflict):
        """Only a rival explains the wrong label of a known cell. Any doubt will do for a cell of a missing type."""
        doubts = self.doubts
        rivals, conflict = doubts.odds_of_rivals(of_rivals), doubts.odds_of_conflict(of_conflict)
        total = (rivals + conflict).sum(axis=1, keepdims=True)
        of_group = ((rivals + conflict) * self.in_group).sum(axis=1, keepdims=True) / total
        present = self.known * (1 - doubts.relative)
        confidence = present * of_group[:, 0]
        chance = np.select([self.right, self.missing], [confidence, 1 - confidence], present - confidence) + 1e-6
        by_group = self.share * np.where(self.right, -present, present) / chance
        by_odds = by_group[:, None] * (self.in_group - of_group) / total
        return -self.share * np.log(chance).sum(), np.r_[
            np.tensordot(doubts.rivals, by_odds * rivals * doubts.distinctness),
            np.tensordot(doubts.conflict, by_odds * conflict),
        ]


def weights_in_use():
    return [list(constants.UNKNOWN_WEIGHTS.values()), *(getattr(constants, name) for name in FITTED[1:])]


def costs_of(runs):
    """Return whether each class of `Run.examples` is missing, and its cost, however many runs there are of its kind."""
    rows = pd.DataFrame(run.cost_of(*own) for run in runs for own in run.examples[2].items())
    whole = [rows["family"], rows["query"], rows["missing"]]
    share = rows["share"] / rows["share"].groupby([*whole, rows["part"]]).transform("size")
    return rows["missing"], rows["cost"] * share / share.groupby(whole).transform("sum")


def weights_of_unknown(runs):
    """Fit the states' and the cells' weights together, with a slight pull on those of the standardised signs."""
    alike, loose = (sparse.block_diag([run.examples[part] for run in runs], "csr") for part in range(2))
    missing, costs = (np.repeat(own.to_numpy(), CELLS_OF_A_CLASS) for own in costs_of(runs))
    costs, signs = costs / costs.sum(), np.vstack([run.signs_of_unknown for run in runs])
    n_signs, step = signs.shape[1], 1e-6
    to_raw = np.diag(np.r_[1, 1 / signs[:, 1:].std(axis=0)])
    to_raw[0, 1:] = -signs[:, 1:].mean(axis=0) / signs[:, 1:].std(axis=0)
    signs = signs @ to_raw
    pull = RIDGE_OF_UNKNOWN * np.r_[0, np.ones(n_signs - 1), 0, 1, 1]
    towards = np.r_[np.zeros(n_signs + 1), 1, 1]

    def loss_and_slope(weights):
        of_states, of_absence = expit(signs @ weights[:n_signs]), weights[n_signs:]
        close, far = alike @ of_states, loose @ of_states
        of_cells = signs_of_absence(close, far)
        log_odds = of_absence @ of_cells
        error = costs * (expit(log_odds) - missing)
        by_close, by_far = (of_absence[:, None] * (signs_of_absence(close + step, far + step) - of_cells))[1:] / step
        by_state = (error * by_close @ alike + error * by_far @ loose) * of_states * (1 - of_states)
        loss = costs @ np.logaddexp(0, np.where(missing, -log_odds, log_odds)) + pull @ (weights - towards) ** 2
        return loss, np.r_[by_state @ signs, of_cells @ error] + 2 * pull * (weights - towards)

    start = np.r_[np.linalg.solve(to_raw, weights_in_use()[0]), constants.ABSENCE_WEIGHTS]
    weights = minimize(loss_and_slope, start, jac=True, method="BFGS", options={"gtol": 5e-5}).x
    return to_raw @ weights[:n_signs], weights[n_signs:] - [np.log(COST_OF_A_FALSE_UNKNOWN), 0, 0]


def weights_of_confidence(examples, times):
    start = [getattr(constants, name) for name in FITTED[2:]]
    cuts = np.cumsum([len(own) for own in start])[:-1]

    def total(weights):
        losses, slopes = zip(*(cells.loss_and_slope(*np.split(weights, cuts)) for cells in examples), strict=True)
        pull = RIDGE_OF_CONFIDENCE * times.sum() * weights
        return times @ losses + pull @ weights, times @ slopes + 2 * pull

    return np.split(minimize(total, np.concatenate(start), jac=True, method="BFGS", options={"gtol": 0.05}).x, cuts)


def fitted_weights(complete, lacking, close):
    """Fit all weights. The confidence is for a user whose reference mostly has the types of the cells."""
    of_unknown, of_absence = weights_of_unknown(complete + lacking + close)

    # The confidence reads single cells, so it learns nothing from cells that were drawn from profiles.
    complete, others = ([run for run in own if run.case.family not in TISSUES] for own in (complete, lacking + close))
    times = [TIMES_COMPLETE_FOR_CONFIDENCE] * len(complete) + [run.times_for_confidence for run in others]
    labelled = [run.labelled((of_unknown, of_absence), to_fit=True) for run in complete + others]
    return of_unknown, of_absence, *weights_of_confidence(labelled, np.array(times))


def training_runs():
    """Return runs whose reference has all types, the named hard ones, and the rest."""
    complete = [Run.of(case, seed) for seed, case in enumerate(2 * complete_cases())]
    named = chain(2 * list(hard_cases()), tissue_cases())
    hard = [(name, Run.of(case, seed)) for seed, (name, case) in enumerate(named)]
    for seed, case in enumerate(chain(small_cases(), 2 * list(sibling_cases()))):
        hard.append((f"{'a lineage' if case.without else 'nothing'}, small reference", Run.of(case, seed)))
    others = chain(2 * list(close_cases()), panel_cases(), contaminated_cases(), between_cases())
    close = [Run.of(case, seed) for seed, case in enumerate(others)]
    return complete, hard, close
