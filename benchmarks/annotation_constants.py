"""Fit the weights in `scsig._annotation.constants`, and score each pair with constants chosen without it."""

import warnings
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pandas as pd
from _annotation_cases import Case, calibration_error, cases, cells, left_out
from _common import table, write_page
from scipy import sparse
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from scsig._annotation import constants
from scsig._annotation.calls import Calibration
from scsig._annotation.model import fit_model
from scsig._data.source import Source
from scsig._reference.reference import load_reference

VARIED = "BACKGROUND SHIFT_VARIANCE TYPE_VARIANCE TRUSTED_DIFFERENCE LEAST_FREQUENCY CELL_WEIGHT STATE_WEIGHT CAP"
SETTINGS = [{}] + [{name: getattr(constants, name) * factor} for name in VARIED.split() for factor in (0.5, 2)]
# Costs of getting the same share of cells wrong. NK cells stand for all types with a close relative in the reference,
# which are the ones that users would not notice.
COST_OF_A_FALSE_UNKNOWN, COST_OF_A_MISS, COST_OF_A_MISSED_RELATIVE = 4.5, 1.5, 2.5
CELLS_TO_CALIBRATE_ON = 500


@dataclass
class Run:
    """What the weights are fitted to, for one case."""

    case: Case
    types: pd.Index
    scores: np.ndarray  # cells × types
    state: np.ndarray
    signs: np.ndarray  # states × signs
    calibration: Calibration

    @classmethod
    def of(cls, case, seed=0):
        """Types are left out of the fitted reference here, which is far quicker than refitting without them."""
        reference = load_reference(Source(replace(case, without=()).reference()))
        kept = ~case.grouped(reference.cell_types.to_series()).isin(case.without).to_numpy()
        genes = reference.genes[np.isfinite(reference.mean).all(axis=1)].intersection(case.query.var_names)
        reference, counts = reference.of_genes(reference.genes.get_indexer(genes)), case.query[:, genes].X
        posterior = reference.mean[:, kept], reference.own_variance[:, kept]
        model = fit_model(sparse.csr_array(counts), *posterior, np.random.default_rng(seed))
        signs = model.evidence(model.sample.state).signs()
        return cls(case, reference.cell_types[kept], model.scores, model.sample.state, signs, model.calibration)

    def unknown(self, weights):
        return (weights[0] + self.signs @ weights[1:] > 0)[self.state]

    def accuracy(self, weights):
        labels = np.where(self.unknown(weights), "unknown", self.types[self.scores.argmax(axis=1)])
        return self.case.recall(pd.Series(labels, self.case.query.obs_names)).mean()

    def examples_of_unknown(self):
        """Weigh each state as unknown and as known. False alarms count by cell, by type, and twice by state."""
        known, missing = self.case.known_and_missing()
        by_type = known / self.case.truth.map(self.case.truth.value_counts()).fillna(1)
        by_state = known / np.bincount(self.state)[self.state]
        parts = (missing, known, by_type, by_state, by_state)
        missed, *false_alarms = (np.bincount(self.state, part / max(part.sum(), 1e-9)) for part in parts)
        cost = COST_OF_A_MISSED_RELATIVE if self.case.without == ("NK",) else COST_OF_A_MISS
        return cost * missed, COST_OF_A_FALSE_UNKNOWN * np.mean(false_alarms, axis=0)

    def examples_of_confidence(self):
        """Return some scored cells' scores, which types are in their label's group, and whether that group is right."""
        labelled = self.case.truth.notna() & ~self.unknown(constants.UNKNOWN_WEIGHTS)
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(labelled))[:CELLS_TO_CALIBRATE_ON]
        groups, scores = self.case.grouped(self.types.to_series()).to_numpy(), self.scores[chosen]
        label = groups[scores.argmax(axis=1)]
        return self.calibration, scores, label[:, None] == groups, label == self.case.truth.to_numpy()[chosen]


def hard_cases():
    """Yield references that lack a type, queries of mostly one type, and cell lines against blood."""
    random, lines = np.random.default_rng(0), cells("cellbench_dropseq")
    for case in cases():
        yield from left_out(case)
        if case.family == "PBMC":
            for name, lacking in left_out(replace(case, labels="grouped")):
                yield f"{name}, reference labelled by group", lacking
            for _, lacking in left_out(case):
                missing = lacking.known_and_missing()[1]
                yield "mostly missing", lacking.only(missing | (random.random(len(missing)) < 0.3 * missing.mean()))
            for group in ["CD4", "Mono"]:
                yield "one known type", case.only(case.truth == group)
    for case in {case.source: case for case in cases() if case.family == "PBMC"}.values():
        absent = tuple(lines.obs["cell_type"].unique())
        yield "cell lines as the query", replace(case, target="cellbench_dropseq", query=lines, without=absent)


def fit_unknown_weights(examples):
    signs, missing, known = map(np.concatenate, zip(*examples, strict=True))
    model = LogisticRegression(C=100, solver="newton-cholesky")
    model.fit(np.vstack([signs, signs]), np.repeat([1, 0], len(signs)), np.r_[missing, known])
    return np.r_[model.intercept_, model.coef_[0]].astype(float)


def confidences(example, weights):
    calibration, scores, in_group, right = example
    with mock.patch.object(constants, "CONFIDENCE_WEIGHTS", weights):
        return (calibration.probabilities(scores) * in_group).sum(axis=1).clip(1e-6, 1 - 1e-6), right


def fit_confidence_weights(examples):
    def log_loss(log_weights):
        pairs = (confidences(example, np.exp(log_weights)) for example in examples)
        return -np.mean([np.log(np.where(right, chance, 1 - chance)).mean() for chance, right in pairs])

    return np.exp(minimize(log_loss, [-1.5, 0.5], method="L-BFGS-B", options={"eps": 1e-4, "ftol": 1e-5}).x)


def main():
    warnings.simplefilter("ignore")
    runs = []
    for setting in SETTINGS:
        with mock.patch.dict(vars(constants), setting):
            runs.append([Run.of(case) for case in cases()])
    hard = [(name, Run.of(case, seed)) for name, case in hard_cases() for seed in range(2)]
    grouped = [Run.of(replace(case, labels="grouped")) for case in cases() if case.family == "PBMC"]
    of_unknown = [
        (run.case.pair, (run.signs, *run.examples_of_unknown()))
        for run in 2 * (runs[0] + grouped) + [run for _, run in hard]
    ]
    of_confidence = [(run.case.pair, run.examples_of_confidence()) for run in runs[0] + grouped]

    rows, rates = [], []
    for pair in dict.fromkeys(own for own, _ in of_unknown):
        weights = fit_unknown_weights([example for own, example in of_unknown if own != pair])
        calibrated = fit_confidence_weights([example for own, example in of_confidence if own != pair])
        best = max(runs, key=lambda tried: np.mean([run.accuracy(weights) for run in tried if run.case.pair != pair]))
        for shipped, held_out in zip(runs[0], best, strict=True):
            if shipped.case.pair == pair:
                example = shipped.examples_of_confidence()
                rows.append(
                    {
                        "data": shipped.case.family,
                        "accuracy": shipped.accuracy(constants.UNKNOWN_WEIGHTS),
                        "accuracy, held out": held_out.accuracy(weights),
                        "gap": calibration_error(*confidences(example, constants.CONFIDENCE_WEIGHTS)),
                        "gap, held out": calibration_error(*confidences(example, calibrated)),
                    }
                )
        for name, run in hard:
            if run.case.pair == pair and run.case.family == "PBMC" and run.case.without:
                known, missing = run.case.known_and_missing()
                rates.append({"left out": name})
                for suffix, unknown in {
                    "": run.unknown(constants.UNKNOWN_WEIGHTS),
                    ", held out": run.unknown(weights),
                }.items():
                    rates[-1] |= {
                        f"of those cells{suffix}": unknown[missing].mean(),
                        f"of known cells{suffix}": unknown[known].mean(),
                    }

    print("UNKNOWN_WEIGHTS =", tuple(fit_unknown_weights([example for _, example in of_unknown]).round(2).tolist()))
    print(
        "CONFIDENCE_WEIGHTS =",
        tuple(fit_confidence_weights([example for _, example in of_confidence]).round(2).tolist()),
    )
    write_page(
        "Annotation with constants chosen on other data",
        f"""
The constants of `tl.annotate` were chosen on the data of the [accuracy benchmark](annotation.md). In the "held out"
columns, each pair of studies is scored with constants chosen on the other pairs alone. The weights that decide
"unknown" and those of the confidence are refitted, and the best of {len(SETTINGS)} settings of the model is taken:
the shipped one, or one of {len(VARIED.split())} constants halved or doubled. The form of the model was designed with
all the data in view, and a PBMC study is in several pairs, so a new tissue may still do worse.

Accuracy is balanced, as on that page, for one seed. The gap is between the confidence in a label's group and the share
of groups that are right, for {CELLS_TO_CALIBRATE_ON} cells of each pair that are not called unknown.
""",
        table(pd.DataFrame(rows).groupby("data", sort=False).mean()),
        """
The share of cells that are called unknown among the PBMC studies, when a lineage is dropped from the fitted reference.
In the row "mostly missing", about four fifths of the query are of the dropped lineage.
""",
        table(pd.DataFrame(rates).groupby("left out", sort=False).mean()),
    )


if __name__ == "__main__":
    main()
