"""Fit the weights in `scsig._annotation.constants`, and score each pair with constants chosen without it."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from unittest import mock

import numpy as np
import pandas as pd
from _annotation_cases import (
    CLOSE_RELATIVES,
    CONFIDENT,
    LEAST_TO_LEAVE_OUT,
    Case,
    calibration_error,
    cases,
    cells,
    close_relatives,
    finely_labelled,
    halves,
    left_out,
    marker_panel,
    random_panel,
    simulated,
    small_references,
    with_a_further_lineage,
)
from _annotation_tissues import TISSUES, tissues
from _common import table, write_page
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

VARIED = "BACKGROUND SHIFT_VARIANCE SHARED_CHANGE TRUSTED_DIFFERENCE LEAST_FREQUENCY CELL_WEIGHT LIKENESS_WEIGHT CAP"
SETTINGS = [{}] + [{name: getattr(constants, name) * factor} for name in VARIED.split() for factor in (0.5, 2)]
# How much the known cells of a query count, against 1 for its missing cells. A missing type that has a close relative
# in the reference counts for more, since users would not notice it. Most references lack no type, so those count more.
COST_OF_A_FALSE_UNKNOWN, COST_OF_A_MISSED_RELATIVE, TIMES_COMPLETE = 6.5, 4.5, 5
WITH_A_CLOSE_RELATIVE = [("NK",), ("alpha",), ("beta",)]
COST_IF_MISLABELLED = 0.25  # as a share of that of a false unknown. Little is lost with a wrong label.
TIMES_TISSUE = dict.fromkeys(TISSUES, 1.5) | {"tumour stroma": 0.75}  # which has most of their cases
TIMES_ONE_TYPE = 0.9  # for a query of a single type, known or missing
TIMES_SMALL_REFERENCE, TIMES_SIBLINGS = 0.45, 2.5  # Small references are mostly used on siblings, and lack none.
# For the confidence, a query with a missing type counts twice as much as a query of one known type. So in a query of
# one type, being missing is taken to be at least as likely as being known. In a mixed query it is rare.
TIMES_COMPLETE_FOR_CONFIDENCE, TIMES_MISSING_FOR_CONFIDENCE = 30, 2
TIMES_SMALL_OR_PANEL_FOR_CONFIDENCE = 4  # for a small reference that lacks no type, or a query of few genes
TIMES_MISSING_IN_PANCREAS = 24  # in a mixed query. These few cases stand for all missing siblings outside blood.
CELLS_OF_A_CLASS = 100
FEW_CASES = ["stimulated PBMC", "cell lines", "pancreas", "simulated"]
RIDGE_OF_UNKNOWN, RIDGE_OF_CONFIDENCE = 1.5e-4, 2e-6
CELLS_TO_CALIBRATE_ON = 250
FITTED = ["UNKNOWN_WEIGHTS", "ABSENCE_WEIGHTS", "CONFIDENCE_WEIGHTS", "CONFLICT_WEIGHTS", "MISSING_RELATIVE_WEIGHTS"]
ALONE = ["B", "NK", "alpha", "beta", *CLOSE_RELATIVES]
SMALL_REFERENCES_DRAWN = {1: 2, 2: 6, 3: 2}  # for each pair of studies, by their number of groups
FAMILIES = [{"CD4", "CD8", "NK"}, {"Mono", "DC"}]
SHARE_OF_TISSUE_TYPES_ALONE = 0.5
RANDOM_PANELS, MARKER_PANELS = (150, 300, 800), (100, 300)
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
        of_unknown = signs_of_unknown(model.evidence(model.sample.state), around.relatives)
        return cls(case, scored.label, reference.cell_types, *alike, of_unknown, around.doubts(scored, alike[0]))

    def chance_of_absence(self, of_unknown, of_absence):
        of_states = expit(self.signs_of_unknown @ of_unknown)
        return expit(of_absence @ signs_of_absence(self.alike @ of_states, self.loosely_alike @ of_states))

    def unknown(self, weights):
        return self.doubts.chance_of_unknown(self.chance_of_absence(*weights[:2]), weights[4]) > 0.5

    def accuracy(self, weights):
        labels = np.where(self.unknown(weights), "unknown", self.types[self.label])
        return self.case.recall(pd.Series(labels, self.case.query.obs_names)).mean()

    @cached_property
    def known_and_missing(self):
        return [part.to_numpy() for part in self.case.known_and_missing()]

    @property
    def cost_of_a_miss(self):
        return COST_OF_A_MISSED_RELATIVE if self.case.without in WITH_A_CLOSE_RELATIVE else 1

    @property
    def times_for_unknown(self):
        has_known = self.known_and_missing[0].any()
        # Resting blood has most of the cases, so the ordinary queries of other kinds count for more.
        by_tissue = TIMES_TISSUE.get(self.case.family, 2 if self.case.family in FEW_CASES and has_known else 1)
        if self.case.within:
            of_siblings = is_one_family(self.case) and not self.case.without
            return TIMES_SIBLINGS if of_siblings else by_tissue * TIMES_SMALL_REFERENCE
        return by_tissue * (TIMES_ONE_TYPE if self.case.query_groups.nunique() == 1 or not has_known else 1)

    @property
    def times_for_confidence(self):
        if self.case.within or self.case.is_panel:
            return 1 if self.case.without or is_one_family(self.case) else TIMES_SMALL_OR_PANEL_FOR_CONFIDENCE
        if self.case.family == "pancreas" and self.case.without and self.known_and_missing[0].any():
            return TIMES_MISSING_IN_PANCREAS
        return (TIMES_MISSING_FOR_CONFIDENCE if self.case.without else 1) * (2 if self.case.family in FEW_CASES else 1)

    @cached_property
    def examples(self):
        """Draw known and missing cells by their cost. Half of the known cells' cost is shared evenly among types."""
        (known, missing), truth = self.known_and_missing, self.case.truth
        by_type = known / truth.map(truth.value_counts()).fillna(1).to_numpy()
        of_known, of_missing, by_type = (part / max(part.sum(), 1e-9) for part in (known, missing, by_type))
        right = self.case.grouped(self.types[self.label].to_series()).to_numpy() == truth.to_numpy()
        costs = [
            COST_OF_A_FALSE_UNKNOWN * (of_known + by_type) / 2 * np.where(right, 1, COST_IF_MISLABELLED),
            of_missing * self.cost_of_a_miss,
        ]
        costs, steps = [own for own in costs if own.any()], (np.arange(CELLS_OF_A_CLASS) + 0.5) / CELLS_OF_A_CLASS
        cells = np.concatenate([np.searchsorted(own.cumsum(), steps * own.sum()) for own in costs])
        alike = (sparse.csr_array(own[cells] * (own[cells] > 0.002)) for own in (self.alike, self.loosely_alike))
        return *alike, missing[cells], np.repeat([own.sum() for own in costs], CELLS_OF_A_CLASS)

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
        else:
            unknown = self.doubts.chance_of_unknown(unknown, weights[4])
        share, cells = 1 / max(len(cells), 1), cells[unknown[cells] <= 0.5]
        rivals, conflict, distinctness, relative, subtype = vars(self.doubts).values()
        if to_fit:  # The weights must also serve tissues that have no standards.
            subtype = np.zeros_like(subtype)
        doubts = Doubts(rivals[:, cells], conflict[:, cells], distinctness[cells], relative[cells], subtype[cells])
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

    def loss_and_slope(self, of_rivals, of_conflict, of_relative):
        """Only a rival explains the wrong label of a known cell. Any doubt will do for a cell of a missing type."""
        doubts = self.doubts
        rivals, conflict = doubts.odds_of_rivals(of_rivals), doubts.odds_of_conflict(of_conflict)
        total, relative = (rivals + conflict).sum(axis=1, keepdims=True), doubts.chance_of_relative(of_relative)
        of_group = ((rivals + conflict) * self.in_group).sum(axis=1, keepdims=True) / total
        present = self.known * (1 - relative)
        confidence = present * of_group[:, 0]
        chance = np.select([self.right, self.missing], [confidence, 1 - confidence], present - confidence) + 1e-6
        by_group = self.share * np.where(self.right, -present, present) / chance
        by_odds = by_group[:, None] * (self.in_group - of_group) / total
        by_relative = self.share * np.where(self.missing, -confidence / chance, 1)
        return -self.share * np.log(chance).sum(), np.r_[
            np.tensordot(doubts.rivals, by_odds * rivals * doubts.distinctness),
            np.tensordot(doubts.conflict, by_odds * conflict),
            by_relative * expit(doubts.relative @ of_relative) @ doubts.relative,
        ]


def hard_cases():
    """Yield references that lack a type, queries of mostly one type, and cell lines against blood."""
    random, lines = np.random.default_rng(0), cells("cellbench_dropseq")
    for case in cases():
        yield from left_out(case)
        for name, lacking in left_out(case):
            yield f"{name}, alone", lacking.only(lacking.known_and_missing()[1])
        sizes = case.truth.value_counts()
        for group in sizes.index[sizes >= LEAST_TO_LEAVE_OUT]:
            yield "one known type", case.only(case.truth == group)
        if case.family == "PBMC":
            for name, lacking in left_out(replace(case, labels="grouped")):
                yield f"{name}, reference labelled by group", lacking
            for _, lacking in left_out(case):
                missing = lacking.known_and_missing()[1]
                yield "mostly missing", lacking.only(missing | (random.random(len(missing)) < 0.3 * missing.mean()))
    for case in finely_labelled():
        yield from left_out(case)
    for case in simulated():
        yield "a simulated type", replace(case, without=(case.truth.value_counts().index[1],))
    for case in {case.source: case for case in cases() if case.family == "PBMC"}.values():
        absent = tuple(lines.obs["cell_type"].unique())
        yield "cell lines as the query", replace(case, target="cellbench_dropseq", query=lines, without=absent)


def close_cases():
    """Yield what only the confidence learns from: types too close to be unknown, and impure sorts of one type."""
    random = np.random.default_rng(0)
    for case in cases():
        for name in close_relatives(case):
            lacking = replace(case, without=(name,))
            missing = lacking.known_and_missing()[1]
            yield from (lacking, lacking.only(missing))
            if name not in ("CD4", "CD8"):
                yield case.only(missing)
        for _, lacking in left_out(case):
            missing = lacking.known_and_missing()[1]
            impure = missing | (random.random(len(missing)) < 0.1 * missing.mean())
            yield from (lacking.only(impure), case.only(impure))


def small_cases():
    """Yield some references of two or three groups for each pair of studies, with and without a further lineage."""
    random = np.random.default_rng(0)
    for case in cases() + halves():
        smalls = list(small_references(case))
        for n_groups, n_drawn in SMALL_REFERENCES_DRAWN.items():
            of_size = [small for small in smalls if len(small.within) == n_groups]
            for small in (of_size[position] for position in random.permutation(len(of_size))[:n_drawn]):
                yield small
                if further := list(with_a_further_lineage(case, small)):
                    yield further[random.integers(len(further))]


def tissue_cases():
    """Yield each solid tissue without each type, and some of its types alone and in small references."""
    random = np.random.default_rng(0)
    for case in tissues():
        for name, lacking in left_out(case):
            yield "a type", lacking
            if random.random() < SHARE_OF_TISSUE_TYPES_ALONE:
                yield "a type, alone", lacking.only(case.truth == name)
                yield "one known type", case.only(case.truth == name)
        smalls = list(small_references(case))
        for small in (smalls[position] for position in random.permutation(len(smalls))[:2]):
            further = list(with_a_further_lineage(case, small))
            yield "nothing, small reference", small
            yield "a lineage, small reference", further[random.integers(len(further))]


def without_donors():
    """Return the cases of `kang` with a reference of one sample a type, whose profiles are less sure."""
    return [replace(case, source="kang, pooled") for case in cases() if case.source == "kang"]


def is_one_family(case):
    return bool(case.within) and any(set(case.within) <= family for family in FAMILIES)


def sibling_cases():
    """Yield every small reference within one family of blood, as for subclustering, from another study or the same."""
    blood = [case for case in cases() if case.family == "PBMC"]
    same_study = [replace(case, target=case.source, query=case.labelled) for case in blood[::2]]
    for case in blood + without_donors() + same_study:
        yield from filter(is_one_family, small_references(case))


def panel_cases():
    """Yield queries with few genes: random ones, which tell little, and markers, which tell much."""
    for seed, case in enumerate(2 * cases()):
        yield from (random_panel(case, n_genes, seed) for n_genes in RANDOM_PANELS)
    for case in cases():
        yield from (marker_panel(case, n_genes) for n_genes in MARKER_PANELS)


def weights_of_unknown(complete, lacking):
    """Fit the states' and the cells' weights together, with a slight pull on those of the standardised signs."""
    runs = complete + lacking
    times = [TIMES_COMPLETE * run.times_for_unknown for run in complete] + [run.times_for_unknown for run in lacking]
    alike, loose, missing, costs = zip(*(run.examples for run in runs), strict=True)
    alike, loose, missing = sparse.block_diag(alike, "csr"), sparse.block_diag(loose, "csr"), np.concatenate(missing)
    costs = np.concatenate([own * cost for own, cost in zip(times, costs, strict=True)])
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

    start = np.r_[np.linalg.solve(to_raw, constants.UNKNOWN_WEIGHTS), constants.ABSENCE_WEIGHTS]
    weights = minimize(loss_and_slope, start, jac=True, method="BFGS", options={"gtol": 5e-5}).x
    return to_raw @ weights[:n_signs], weights[n_signs:]


def weights_of_confidence(examples, times):
    start = [getattr(constants, name) for name in FITTED[2:]]
    cuts = np.cumsum([len(own) for own in start])[:-1]

    def total(weights):
        losses, slopes = zip(*(cells.loss_and_slope(*np.split(weights, cuts)) for cells in examples), strict=True)
        pull = RIDGE_OF_CONFIDENCE * times.sum() * weights
        return times @ losses + pull @ weights, times @ slopes + 2 * pull

    return np.split(minimize(total, np.concatenate(start), jac=True, method="BFGS", options={"gtol": 0.05}).x, cuts)


def fitted_weights(complete, lacking, close):
    """Fit the tuples. The confidence is for a user whose reference mostly has the types of the cells."""
    of_unknown, of_absence = weights_of_unknown(complete, lacking)

    # The confidence reads single cells, so it learns nothing from cells that were drawn from profiles.
    complete, others = ([run for run in own if run.case.family not in TISSUES] for own in (complete, lacking + close))
    times = [TIMES_COMPLETE_FOR_CONFIDENCE] * len(complete) + [run.times_for_confidence for run in others]
    labelled = [run.labelled((of_unknown, of_absence), to_fit=True) for run in complete + others]
    return of_unknown, of_absence, *weights_of_confidence(labelled, np.array(times))


def training_runs():
    """Return runs whose reference has all types, the named hard ones, and those for the confidence alone."""
    grouped = [replace(case, labels="grouped") for case in cases() if case.family == "PBMC"]
    # The pancreas has few cells of most types, so its states vary much with the seed.
    pancreas = [case for case in cases() if case.family == "pancreas"]
    coarser = [replace(case, labels=labels) for case in without_donors() for labels in ("own", "grouped", "coarse")]
    coarser += [replace(case, labels="myeloid as one") for case in grouped + without_donors()]
    with_all_types = cases() + pancreas + 3 * grouped + finely_labelled() + simulated() + halves() + coarser + tissues()
    complete = [Run.of(case, seed) for seed, case in enumerate(2 * with_all_types)]
    named = chain(2 * list(hard_cases()), tissue_cases())
    hard = [(name, Run.of(case, seed)) for seed, (name, case) in enumerate(named)]
    for seed, case in enumerate(chain(small_cases(), 2 * list(sibling_cases()))):
        hard.append((f"{'a lineage' if case.without else 'nothing'}, small reference", Run.of(case, seed)))
    close = [Run.of(case, seed) for seed, case in enumerate(chain(2 * list(close_cases()), panel_cases()))]
    return complete, hard, close


def unknown_in_a_tissue(tissue, complete, hard):
    """Return how many known and missing cells are called unknown, with the weights in use and without that tissue."""
    others = ([run for run in own if run.case.family != tissue] for own in (complete, [run for _, run in hard]))
    in_use = [getattr(constants, name) for name in FITTED]
    held_out = [*weights_of_unknown(*others), *in_use[2:]]  # The confidence is not fitted on these tissues.
    whole = [run for run in complete if run.case.family == tissue]
    lacking = [run for name, run in hard if run.case.family == tissue and name == "a type"]
    return {
        name + suffix: np.mean([run.unknown(weights)[run.known_and_missing[part]].mean() for run in runs])
        for part, (name, runs) in enumerate({"of known cells": whole, "of a missing type": lacking}.items())
        for suffix, weights in {"": in_use, ", held out": held_out}.items()
    }


def main():
    warnings.simplefilter("ignore")
    complete, hard, close = training_runs()
    lacking = [run for _, run in hard]
    for name, values in zip(FITTED, fitted_weights(complete, lacking, close), strict=True):
        print(name, "=", tuple(values.round(2).tolist()), flush=True)

    runs = []
    for setting in SETTINGS:
        with mock.patch.dict(vars(constants), setting):
            runs.append([Run.of(case) for case in cases()])
    rows, rates, alone, in_use = [], [], [], [getattr(constants, name) for name in FITTED]
    for pair in dict.fromkeys(run.case.pair for run in runs[0]):
        weights = fitted_weights(
            *([run for run in own if not run.case.pair <= pair] for own in (complete, lacking, close))
        )
        best = max(runs, key=lambda tried: np.mean([run.accuracy(weights) for run in tried if run.case.pair != pair]))
        for shipped, held_out in zip(runs[0], best, strict=True):
            if shipped.case.pair == pair:
                rows.append(
                    {
                        "data": shipped.case.family,
                        "accuracy": shipped.accuracy(in_use),
                        "accuracy, held out": held_out.accuracy(weights),
                        "gap": shipped.labelled(in_use).gap(in_use),
                        "gap, held out": shipped.labelled(weights).gap(weights),
                    }
                )
        for run in lacking + close:
            if run.case.pair == pair and not run.known_and_missing[0].any() and run.case.without[0] in ALONE:
                alone.append(
                    {
                        "left out": run.case.without[0],
                        "confidently misnamed": run.labelled(in_use).share_sure(in_use),
                        "held out": run.labelled(weights).share_sure(weights),
                    }
                )
        for name, run in hard:
            if (
                run.case.pair == pair
                and not name.endswith("alone")
                and (run.case.without or run.case.within)
                and run.case.family in ("PBMC", "stimulated PBMC", "pancreas")
            ):
                known, missing = run.known_and_missing
                rates.append({"data": run.case.family, "left out": name})
                for suffix, own in {"": in_use, ", held out": weights}.items():
                    unknown = run.unknown(own)
                    rates[-1] |= {
                        f"of those cells{suffix}": unknown[missing].mean(),
                        f"of known cells{suffix}": unknown[known].mean(),
                    }

    write_page(
        "Annotation with constants chosen on other data",
        f"""
The constants of `tl.annotate` were chosen on the data of the [accuracy benchmark](annotation.md). In the "held out"
columns, each pair of studies is scored with constants chosen on the other pairs alone. The weights that decide
"unknown" and those of the confidence are refitted (also on simulated types, halves of studies, subclustered labels,
small references, panels of few genes and solid tissues), and the best of {len(SETTINGS)} settings of the model is
taken: the shipped one, or one of {len(VARIED.split())} constants halved or doubled. The form of the model was
designed with all the data in view, and a PBMC study is in several pairs, so a new tissue may still do worse.
The standards for missing subtypes of blood are not held out here, and their constants were chosen on all pairs.
The [accuracy benchmark](annotation.md#missing-close-relatives) refits them without each pair.

`pbmc3k` and `kang` count naive CD8 cells as CD4. So to fit the confidence, their CD4 cells with two or more reads of
CD8A and CD8B are model-labelled as CD8, and those with one are left out. All figures use the authors' labels.

Accuracy is balanced, as on that page, for one seed. The gap is between the confidence in a label's group and the share
of groups that are right, for the cells of each pair that are not called unknown.
""",
        table(pd.DataFrame(rows).groupby("data", sort=False).mean()),
        """
The share of cells that are called unknown when the reference is fitted without a lineage or a type. The
pancreas is held out as a whole, so those figures are for a tissue that the weights have not seen.
In the row "mostly missing", about four fifths of the query are of the dropped lineage. A "small reference" has
one to three groups of types, and its query has only those, or one further lineage or common type.
""",
        table(pd.DataFrame(rates).groupby(["data", "left out"], sort=False).mean().reset_index(), index=False),
        """
The same for the [simulated cells of solid tissues](annotation.md#solid-tissues), with each tissue held out. Known cells
are counted with a complete reference. Some studies serve in two rows: brain shares one with cortex, and tumour stroma
with nephron and airway.
""",
        table(
            pd.DataFrame({name: unknown_in_a_tissue(name, complete, hard) for name in TISSUES}).T.rename_axis("data")
        ),
        f"""
The share of cells whose label's group has a confidence above {CONFIDENT}, in a query of nothing but a type that the
reference lacks. These are means over all references that have the type.
""",
        table(pd.DataFrame(alone).groupby("left out", sort=False).mean()),
    )


if __name__ == "__main__":
    main()
