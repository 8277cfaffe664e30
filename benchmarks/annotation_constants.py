"""Fit the weights in `scsig._annotation.constants`, and score each pair with constants chosen without it."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from unittest import mock

import numpy as np
import pandas as pd
from _annotation_cases import Case, calibration_error, cases, cells, finely_labelled, halves, left_out, simulated
from _common import table, write_page
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, softmax

from scsig._annotation import constants
from scsig._annotation.confidence import signs_of_absence
from scsig._annotation.model import fit_model
from scsig._data.source import Source
from scsig._reference.reference import load_reference

VARIED = "BACKGROUND SHIFT_VARIANCE SHARED_CHANGE TRUSTED_DIFFERENCE LEAST_FREQUENCY CELL_WEIGHT LIKENESS_WEIGHT CAP"
SETTINGS = [{}] + [{name: getattr(constants, name) * factor} for name in VARIED.split() for factor in (0.5, 2)]
# Costs of getting the same share of cells wrong. A missing type that has a close relative in the reference costs more,
# since users would not notice it.
COST_OF_A_FALSE_UNKNOWN, COST_OF_A_MISS, COST_OF_A_MISSED_RELATIVE = 7.5, 1.5, 2.5
OTHER_TISSUES = ["cell lines", "pancreas", "simulated"]
RIDGE = 0.002
CELLS_TO_CALIBRATE_ON = 250
FITTED = ["UNKNOWN_WEIGHTS", "ABSENCE_WEIGHTS", "CONFIDENCE_WEIGHTS"]


@dataclass
class Run:
    """What the weights are fitted to, for one case."""

    case: Case
    label: np.ndarray  # cells; a position among the types
    state: np.ndarray  # cells
    types: pd.Index
    alike: np.ndarray  # cells × states
    loosely_alike: np.ndarray
    signs_of_unknown: np.ndarray  # states × signs, after a column of ones
    signs_of_rivals: np.ndarray  # cells × types × signs, likewise; all 0 for the label

    @classmethod
    def of(cls, case, seed=0):
        """Types are left out of the fitted reference here, which is far quicker than refitting without them."""
        reference = load_reference(Source(replace(case, without=()).reference()))
        kept = ~case.grouped(reference.cell_types.to_series()).isin(case.without).to_numpy()
        genes = reference.genes[np.isfinite(reference.mean).all(axis=1)].intersection(case.query.var_names)
        rows, counts = reference.genes.get_indexer(genes), sparse.csr_array(case.query.X)
        posterior = reference.mean[rows][:, kept], reference.own_variance[rows][:, kept]
        model = fit_model(counts[:, case.query.var_names.get_indexer(genes)], *posterior, np.random.default_rng(seed))
        scored, around = model.scored_sample(), model.surroundings
        alike = [around.alike(scored, own) for own in (constants.LIKENESS_WEIGHT, constants.LOOSE_LIKENESS_WEIGHT)]
        of_unknown = np.insert(model.evidence(model.sample.state).signs(around.relatives), 0, 1, axis=-1)
        of_rivals = np.insert(np.dstack(around.signs_of_rivals(scored, alike[0])), 0, 1, axis=-1)
        of_rivals[np.arange(len(of_rivals)), scored.label] = 0
        return cls(case, scored.label, model.sample.state, reference.cell_types[kept], *alike, of_unknown, of_rivals)

    def unknown(self, of_unknown, of_absence):
        return self.signs_of_absence(of_unknown) @ of_absence > 0

    def accuracy(self, *weights):
        labels = np.where(self.unknown(*weights), "unknown", self.types[self.label])
        return self.case.recall(pd.Series(labels, self.case.query.obs_names)).mean()

    @cached_property
    def known_and_missing(self):
        return [part.to_numpy() for part in self.case.known_and_missing()]

    @cached_property
    def costs(self):
        """Return each cell's cost of a miss, and of a false alarm. Alarms count by cell, by type and twice by state."""
        (known, missing), truth = self.known_and_missing, self.case.truth
        by_type, by_state = (
            known / truth.map(truth.value_counts()).fillna(1),
            known / np.bincount(self.state)[self.state],
        )
        parts = (missing, known, by_type.to_numpy(), by_state, by_state)
        missed, *false_alarms = (part / max(part.sum(), 1e-9) for part in parts)
        has_relative = self.case.without in [("NK",), ("alpha",), ("beta",)]
        cost = COST_OF_A_MISSED_RELATIVE if has_relative else COST_OF_A_MISS
        return cost * missed, COST_OF_A_FALSE_UNKNOWN * np.mean(false_alarms, axis=0)

    def signs_of_absence(self, weights):
        of_states = expit(self.signs_of_unknown @ weights)
        signs = signs_of_absence(self.alike @ of_states, self.loosely_alike @ of_states)
        return np.insert(np.column_stack(signs), 0, 1, axis=-1)

    def labelled(self, of_unknown, of_absence):
        """Return some of the scored cells that are not called unknown. Kinds of monocyte count where both name them."""
        groups, truth = self.case.finest_groups(self.types)
        scored = np.flatnonzero((truth.notna() | self.known_and_missing[1]) & ~self.unknown(of_unknown, of_absence))
        cells = scored[:: len(scored) // CELLS_TO_CALIBRATE_ON + 1]
        label, known = groups[self.label[cells]], expit(-self.signs_of_absence(of_unknown)[cells] @ of_absence)
        return Labelled(self.signs_of_rivals[cells], known, label[:, None] == groups, label == truth.to_numpy()[cells])


@dataclass
class Labelled:
    signs_of_rivals: np.ndarray
    known: np.ndarray  # the chance that the reference has the cell's type
    in_group: np.ndarray  # cells × types; which types count as the same answer as the label
    right: np.ndarray

    def gap(self, weights):
        chances = softmax(self.signs_of_rivals @ weights, axis=1)
        return calibration_error(self.known * (chances * self.in_group).sum(axis=1), self.right)


def hard_cases():
    """Yield references that lack a type, queries of mostly one type, and cell lines against blood."""
    random, lines = np.random.default_rng(0), cells("cellbench_dropseq")
    for case in cases():
        yield from left_out(case)
        if case.family == "cell lines":
            yield from ((f"{name}, alone", own.only(own.known_and_missing()[1])) for name, own in left_out(case))
        if case.family == "PBMC":
            for name, lacking in left_out(replace(case, labels="grouped")):
                yield f"{name}, reference labelled by group", lacking
            for _, lacking in left_out(case):
                missing = lacking.known_and_missing()[1]
                yield "mostly missing", lacking.only(missing | (random.random(len(missing)) < 0.3 * missing.mean()))
            for group in ["CD4", "CD8", "Mono"]:
                yield "one known type", case.only(case.truth == group)
    for case in finely_labelled():
        yield from left_out(case)
    for case in simulated():
        yield "a simulated type", replace(case, without=(case.truth.value_counts().index[1],))
    for case in {case.source: case for case in cases() if case.family == "PBMC"}.values():
        absent = tuple(lines.obs["cell_type"].unique())
        yield "cell lines as the query", replace(case, target="cellbench_dropseq", query=lines, without=absent)


def best_weights(loss_and_slope, examples, times, start):
    """Minimise the loss of the examples, each counted some ``times``, with a slight pull of the weights towards 0."""

    def total(weights):
        losses, slopes = zip(*(loss_and_slope(example, weights) for example in examples), strict=True)
        return times @ losses + RIDGE * weights @ weights, times @ slopes + 2 * RIDGE * weights

    return minimize(total, start, jac=True, method="BFGS", options={"gtol": 0.05}).x


def loss_of_unknown(run, weights):
    (of_a_miss, of_an_alarm), of_state = run.costs, expit(run.signs_of_unknown @ weights)
    evidence = (run.alike @ of_state).clip(1e-6, 1 - 1e-6)
    by_state = (of_an_alarm / (1 - evidence) - of_a_miss / evidence) @ run.alike * of_state * (1 - of_state)
    return -of_a_miss @ np.log(evidence) - of_an_alarm @ np.log1p(-evidence), by_state @ run.signs_of_unknown


def loss_of_absence(example, weights):
    signs, missing = example
    log_odds = signs @ weights
    return np.logaddexp(0, np.where(missing, -log_odds, log_odds)).mean(), (expit(log_odds) - missing) @ signs / len(
        signs
    )


def loss_of_confidence(cells, weights):
    chances = softmax(cells.signs_of_rivals @ weights, axis=1)
    of_group = (chances * cells.in_group).sum(axis=1, keepdims=True)
    confidence = (cells.known * of_group[:, 0]).clip(1e-6, 1 - 1e-6)
    slope = (cells.known / (~cells.right - confidence))[:, None] * chances * (cells.in_group - of_group)
    loss = -np.log(np.where(cells.right, confidence, 1 - confidence)).mean()
    return loss, np.tensordot(slope, cells.signs_of_rivals, 2) / len(confidence)


def fitted_weights(complete, lacking):
    """Fit the three tuples in turn. The confidence is for a user whose reference mostly has the types of the cells."""
    runs = complete + lacking
    is_complete = np.arange(len(runs)) < len(complete)
    # Blood has most of the cases, so the ordinary queries of other tissues count for more.
    is_other = np.array([run.case.family in OTHER_TISSUES and run.known_and_missing[0].any() for run in runs])
    by_tissue = np.where(is_other, 3, 1)
    of_unknown = best_weights(loss_of_unknown, runs, np.where(is_complete, 2, 1) * by_tissue, constants.UNKNOWN_WEIGHTS)

    scored = ((run, np.flatnonzero(np.logical_or(*run.known_and_missing))[::3]) for run in runs)
    examples = [(run.signs_of_absence(of_unknown)[own], run.known_and_missing[1][own]) for run, own in scored]
    of_absence = best_weights(loss_of_absence, examples, np.where(is_complete, 8, 1), constants.ABSENCE_WEIGHTS)

    labelled = [run.labelled(of_unknown, of_absence) for run in runs]
    has_cells = np.array([len(own.right) > 0 for own in labelled])
    examples, times = compress(labelled, has_cells), np.where(is_complete, 12, by_tissue)[has_cells]
    return of_unknown, of_absence, best_weights(loss_of_confidence, list(examples), times, constants.CONFIDENCE_WEIGHTS)


def training_runs():
    """Return runs whose reference has all types, and the named hard ones."""
    grouped = [replace(case, labels="grouped") for case in cases() if case.family == "PBMC"]
    # The pancreas has few cells of most types, so its states vary much with the seed.
    pancreas = [case for case in cases() if case.family == "pancreas"]
    with_all_types = cases() + pancreas + 2 * grouped + finely_labelled() + simulated() + halves()
    complete = [Run.of(case, seed) for seed, case in enumerate(2 * with_all_types)]
    return complete, [(name, Run.of(case, seed)) for seed, (name, case) in enumerate(2 * list(hard_cases()))]


def main():
    warnings.simplefilter("ignore")
    complete, hard = training_runs()
    for name, values in zip(FITTED, fitted_weights(complete, [run for _, run in hard]), strict=True):
        print(name, "=", tuple(values.round(2).tolist()), flush=True)

    runs = []
    for setting in SETTINGS:
        with mock.patch.dict(vars(constants), setting):
            runs.append([Run.of(case) for case in cases()])
    rows, rates, in_use = [], [], [getattr(constants, name) for name in FITTED]
    for pair in dict.fromkeys(run.case.pair for run in runs[0]):
        *weights, of_rivals = fitted_weights(
            [run for run in complete if run.case.pair != pair], [run for _, run in hard if run.case.pair != pair]
        )
        best = max(runs, key=lambda tried: np.mean([run.accuracy(*weights) for run in tried if run.case.pair != pair]))
        for shipped, held_out in zip(runs[0], best, strict=True):
            if shipped.case.pair == pair:
                rows.append(
                    {
                        "data": shipped.case.family,
                        "accuracy": shipped.accuracy(*in_use[:2]),
                        "accuracy, held out": held_out.accuracy(*weights),
                        "gap": shipped.labelled(*in_use[:2]).gap(in_use[2]),
                        "gap, held out": shipped.labelled(*weights).gap(of_rivals),
                    }
                )
        for name, run in hard:
            if (
                run.case.pair == pair
                and run.case.without
                and run.case.family in ("PBMC", "stimulated PBMC", "pancreas")
            ):
                known, missing = run.known_and_missing
                rates.append({"data": run.case.family, "left out": name})
                for suffix, own in {"": in_use[:2], ", held out": weights}.items():
                    unknown = run.unknown(*own)
                    rates[-1] |= {
                        f"of those cells{suffix}": unknown[missing].mean(),
                        f"of known cells{suffix}": unknown[known].mean(),
                    }

    write_page(
        "Annotation with constants chosen on other data",
        f"""
The constants of `tl.annotate` were chosen on the data of the [accuracy benchmark](annotation.md). In the "held out"
columns, each pair of studies is scored with constants chosen on the other pairs alone. The weights that decide
"unknown" and those of the confidence are refitted (also on simulated types, halves of studies and subclustered labels),
and the best of {len(SETTINGS)} settings of the model is taken:
the shipped one, or one of {len(VARIED.split())} constants halved or doubled. The form of the model was designed with
all the data in view, and a PBMC study is in several pairs, so a new tissue may still do worse.

Accuracy is balanced, as on that page, for one seed. The gap is between the confidence in a label's group and the share
of groups that are right, for up to {CELLS_TO_CALIBRATE_ON} cells of each pair that are not called unknown.
""",
        table(pd.DataFrame(rows).groupby("data", sort=False).mean()),
        """
The share of cells that are called unknown when a lineage or a type is dropped from the fitted reference. The
pancreas is held out as a whole, so those figures are for a tissue that the weights have not seen.
In the row "mostly missing", about four fifths of the query are of the dropped lineage.
""",
        table(pd.DataFrame(rates).groupby(["data", "left out"], sort=False).mean().reset_index(), index=False),
    )


if __name__ == "__main__":
    main()
