"""Fit the weights in `scsig._annotation.constants`, and score each pair with constants chosen without it."""

import warnings
from unittest import mock

import numpy as np
import pandas as pd
from _annotation_cases import (
    CLOSE_RELATIVES,
    CONFIDENT,
    cases,
)
from _annotation_fit import FITTED, Run, fitted_weights, training_runs, weights_in_use, weights_of_unknown
from _annotation_tissues import TISSUES
from _common import table, write_page

from scsig._annotation import constants

VARIED = "BACKGROUND SHIFT_VARIANCE SHARED_CHANGE TRUSTED_DIFFERENCE LEAST_FREQUENCY CELL_WEIGHT LIKENESS_WEIGHT CAP"
SETTINGS = [{}] + [{name: getattr(constants, name) * factor} for name in VARIED.split() for factor in (0.5, 2)]
ALONE = ["B", "NK", "alpha", "beta", *CLOSE_RELATIVES]


def unknown_in_a_tissue(tissue, complete, hard, close):
    """Return how many known and missing cells are called unknown, with the weights in use and without that tissue."""
    others = [run for run in complete + [run for _, run in hard] + close if run.case.family != tissue]
    in_use, held_out = weights_in_use(), weights_of_unknown(others)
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
    of_unknown, *others = (values.round(2).tolist() for values in fitted_weights(complete, lacking, close))
    fitted = [dict(zip(constants.UNKNOWN_WEIGHTS, of_unknown, strict=True)), *map(tuple, others)]
    for name, values in zip(FITTED, fitted, strict=True):
        print(name, "=", values, flush=True)

    runs = []
    for setting in SETTINGS:
        with mock.patch.dict(vars(constants), setting):
            runs.append([Run.of(case) for case in cases()])
    rows, rates, alone, in_use = [], [], [], weights_in_use()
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
small references, impure sorts, cells between types, panels of few genes and solid tissues), and the best of
{len(SETTINGS)} settings of the model is taken:
the shipped one, or one of {len(VARIED.split())} constants halved or doubled. The form of the model was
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
            pd.DataFrame({name: unknown_in_a_tissue(name, complete, hard, close) for name in TISSUES}).T.rename_axis(
                "data"
            )
        ),
        f"""
The share of cells whose label's group has a confidence above {CONFIDENT}, in a query of nothing but a type that the
reference lacks. These are means over all references that have the type.
""",
        table(pd.DataFrame(alone).groupby("left out", sort=False).mean()),
    )


if __name__ == "__main__":
    main()
