"""Accuracy of tl.blade on twelve real cohorts beside other tools, and on tumours of known purity."""

import itertools
from unittest import mock

import _bed as bed
import _tumours as tumours
import numpy as np
import pandas as pd
from _common import table, write_page

import scsig
from scsig._deconvolution import priors, rna_content

# The constants that move fractions. Each is also tried at half and at twice its value.
CONSTANTS = """TAIL_FREEDOM UPWARD_SKEW TYPE_SHARE_OF_MISMATCH TREND_SD HALF_AGREEMENT MARKERS_PER_OBSERVATION
HALF_WEIGHT_RANK FULL_WEIGHT_CONTRAST BACKGROUND_WEIGHT SAMPLE_TAIL_FREEDOM SHARED_VARIANCE OWN_SHARE_OF_VARIANCE
CONCENTRATION OPEN_CONCENTRATION_RATIO OPEN_LEAST_VARIANCE OPEN_SHIFT OPEN_PATIENT_SHARE TUMOUR_RESEMBLANCE SLOPE_WEIGHT
CLEAR_DISPLACEMENT LOST_TO_PLATFORM""".split()  # noqa: SIM905
PAIRS = bed.pairs()


def by_cohort(rows, *more):
    return pd.DataFrame(rows).groupby(["family", "cohort", *more]).mean()


def with_defaults():
    rows = []
    for pair in PAIRS:
        bulk, names = pair.deconvolved(), {"family": pair.family, "cohort": pair.cohort}
        ours = scsig.get.fractions(bulk, kind=pair.kind)
        others = [("equal fractions", 0 * ours + 1 / ours.shape[1]), *pair.peers()]
        rows.append(names | {"tool": "scsig"} | pair.score(ours) | pair.intervals(bulk))
        rows += [names | {"tool": tool} | pair.score(fractions) for tool, fractions in others]
    return by_cohort(rows, "tool")


def with_changed_constants():
    """Return each cohort's figures under each setting."""
    rows = []
    for name, factor in [(CONSTANTS[0], 1), *itertools.product(CONSTANTS, (0.5, 2))]:
        with mock.patch.object(priors, name, factor * getattr(priors, name)):
            for pair in PAIRS:
                score = pair.score(scsig.get.fractions(pair.deconvolved(), kind=pair.kind))
                rows.append({"family": pair.family, "cohort": pair.cohort, "setting": f"{name} × {factor}"} | score)
    return by_cohort(rows, "setting")


def chosen_without(settings):
    """Score each cohort under the setting with the least RMSE, averaged over the families, on all other cohorts."""
    held_out = {}
    for family, cohort in settings.index.droplevel("setting").unique():
        others = settings["RMSE"].drop(cohort, level="cohort").groupby(["family", "setting"]).mean()
        held_out[family, cohort] = settings.loc[(family, cohort, others.groupby("setting").mean().idxmin())]
    return pd.DataFrame(held_out).T.rename_axis(["family", "cohort"])


def tissues_without_variety():
    with mock.patch.object(rna_content, "USUAL_VARIETY", np.inf):
        scores = with_defaults().loc["tissue"].xs("scsig", level="tool").mean()
    return f"an RMSE of {scores['RMSE']:.3f} and an r of {scores['r']:.3f}"


def real_cohorts():
    scores, settings = with_defaults(), with_changed_constants()
    held_out = chosen_without(settings)[["RMSE", "r"]].add_suffix(", chosen without")
    ours = scores.xs("scsig", level="tool").join(held_out)
    tools = scores.groupby(["family", "tool"]).agg(cohorts=("r", "size"), RMSE=("RMSE", "mean"), r=("r", "mean"))
    families = settings["RMSE"].groupby(["family", "setting"]).mean().groupby("family").agg(["min", "max"])
    return f"""
## Real cohorts

Five cohorts of blood, five of tumours and two of other tissues, each against one to four references from other
studies. Estimates are summed into the groups that were measured (a model-labelled mapping). RMSE is over all values,
and r is across samples, averaged over groups. A family's figure is the mean over its cohorts, after averaging each
cohort's references. All tools know which type is the tumour. The other tools' estimates are stored runs with their
defaults: InstaPrism 0.1.6, also with its updated reference and divided by counts per cell, and Rectangle 1.7.0.

**scsig's model and constants were chosen on these cohorts**, so expect larger errors on yours.

{table(tools.reset_index().sort_values(["family", "RMSE"]), index=False)}

RMSE splits into the error of the cohort's mean (level) and of the samples around it (variation). The last two columns
use constants that were chosen without the cohort: the best, on the other eleven, of the defaults and of halving or
doubling any one of {len(CONSTANTS)} constants. That does not undo the choice of the model itself. In particular, the
rule that a type with many genes holds more RNA was chosen on the one cohort of brain. Without it, the other tissues
have {tissues_without_variety()}.

{table(ours.reset_index(), index=False)}

{table(ours.groupby("family").mean())}

The lowest and the highest RMSE over those settings:

{table(families)}
"""


def known_purity():
    rows = [
        {"tumours": study, "reference": against, "its tumour type": "kept" if kept else "left out"}
        | tumours.score(study, against, kept)
        for study, against in itertools.permutations(tumours.STUDIES, 2)
        for kept in (True, False)
    ]
    rows = pd.DataFrame(rows)
    ranges = pd.DataFrame(
        {"purity": f"{low:.0%} to {high:.0%}" if high else "0%", "its tumour type": "kept" if kept else "left out"}
        | tumours.score(study, against, kept, purify=False, purities=(low, high))
        for low, high in [(0.6, 0.9), (0.02, 0.3), (0, 0)]
        for study, against in itertools.permutations(tumours.STUDIES, 2)
        for kept in (True, False)
    )
    ranges = ranges.pivot_table("purity RMSE", "purity", "its tumour type")
    healthy = {}
    for name in ["finotello", "hoek", "cmipb_2020", "cmipb_2022"]:
        for label, reference in {"pbmc3k": bed.fitted("pbmc3k"), "microenvironment": None}.items():
            reference = reference or scsig.datasets.reference(label)
            bulk = scsig.tl.blade(bed.cohort(name), reference, malignant=True, purify=False, copy=True)
            healthy.setdefault(label, {})[name] = scsig.get.fractions(bulk)["malignant"].mean()
    return f"""
## Tumours of known purity

{tumours.N_SAMPLES} mixtures of one study's cell states, each with one patient's tumour at 20% to 90% of the RNA,
against another cancer's reference (Xing 2021, Li 2022, Tirosh 2016). Guessing the mean purity has an RMSE of
{np.std(tumours.mixtures("lung")[1]):.2f}. The profile error is the RMSE of log(1 + CPM) of the malignant profile,
over that of the bulk itself. The constants were chosen on mixtures of the same studies.

{table(rows, index=False)}

{table(rows.groupby("its tumour type").mean(numeric_only=True))}

The purity RMSE for other ranges of purity, by whether the reference has a tumour type. The first row is solid tissue
without any tumour, which the user nevertheless calls one.

{table(ranges)}

The mean malignant fraction of healthy blood with `malignant=True`, by reference:

{table(pd.DataFrame(healthy))}
"""


if __name__ == "__main__":
    write_page("Deconvolution on twelve real cohorts", real_cohorts(), known_purity())
