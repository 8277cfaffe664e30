"""Measure how well tl.blade refuses a wrong reference, and finds unexplained content in very few samples."""

import warnings

import _bed as bed
import numpy as np
import pandas as pd
from _common import real, table, write_page
from anndata import AnnData

import scsig

BLOOD_REFERENCES = ["pbmc3k", "hao", "kang"]
SIZES = {"one sample": slice(1), "up to 30 samples": slice(30)}


def tissue_of(pair):
    return "blood" if pair.family == "blood" else pair.cohort.split("_")[0]


def relation(first, second):
    if first == second:
        return "the same tissue"
    return "another tissue" if "blood" in (first, second) else "brain for retina, or the reverse"


def outcome(bulk, reference):
    """Return the mean unexplained share, NaN if refused, and whether a warning called it doubtful."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            share = scsig.tl.blade(bulk, reference, purify=False, copy=True).obs["blade_unexplained"].mean()
        except ValueError as error:
            if "does not describe" not in str(error):
                raise
            share = np.nan
    return share, any("so few samples" in str(warning.message) for warning in caught)


def refusals():
    normal = [pair for pair in bed.pairs() if pair.family != "tumour"]
    cohorts, references = ({getattr(pair, key): tissue_of(pair) for pair in normal} for key in ("cohort", "reference"))
    kinds = {
        (cohort, reference): relation(cohorts[cohort], references[reference])
        for cohort in cohorts
        for reference in references
    }
    for cohort in ("tcga_lusc", "tcga_kich", "colon_nic_bulk"):
        kinds |= {(cohort, reference): "blood, for tumours without `malignant`" for reference in BLOOD_REFERENCES}
    rows = [
        (kind, size, np.isnan(outcome(bed.cohort(cohort)[samples], bed.fitted(reference))[0]))
        for (cohort, reference), kind in kinds.items()
        for size, samples in SIZES.items()
    ]
    refused = pd.DataFrame(rows, columns=["the reference is of", "bulk", "refused"])
    return refused.groupby(["the reference is of", "bulk"])["refused"].agg(pairs="size", refused="sum").reset_index()


def few_samples():
    random, cells, rows = np.random.default_rng(0), real("cells/cellbench_dropseq"), []
    lines = cells.to_df().groupby(cells.obs["cell_type"], observed=True).sum()
    for pair in (pair for pair in bed.pairs() if pair.reference in BLOOD_REFERENCES or pair.family == "tissue"):
        bulk, reference = bed.cohort(pair.cohort).to_df(), bed.fitted(pair.reference)
        own_lines = lines.reindex(columns=bulk.columns, fill_value=0)
        bulk, own_lines = (each.div(each.sum(axis=1), axis=0) for each in (bulk, own_lines))
        for n_samples in (1, 3):
            for share in (0, 0.4, 0.8):
                line = own_lines.sample(1, random_state=random).to_numpy()
                mixed = 1e6 * ((1 - share) * bulk.sample(n_samples, random_state=random) + share * line)
                found, warned = outcome(AnnData(mixed), reference)
                rows.append((n_samples, share, found, found > 0.1, warned, np.isnan(found)))
    results = pd.DataFrame(rows, columns=["samples", "cell line", "mean found", "over 0.1", "warned", "refused"])
    sums = dict.fromkeys(["over 0.1", "warned", "refused"], "sum")
    grouped = results.groupby(["samples", "cell line"])
    return grouped.agg({"mean found": "mean"} | sums).assign(pairs=grouped.size()).reset_index()


if __name__ == "__main__":
    write_page(
        "Wrong references and few samples",
        "The cohorts and references are those of the [twelve real cohorts](deconvolution_bed.md). **The constants of "
        "both checks were chosen on them.**",
        "## Refusing a reference",
        "Each cohort of blood, retina or brain, against each reference of those tissues. Without the check, none "
        "would be refused. Tumours should pass, but one sample alone cannot show its few immune cells.",
        table(refusals(), index=False),
        "## Unexplained content in few samples",
        "Samples against a complete reference, with a share of their RNA replaced by a lung cancer line's. The share "
        "is constant, so nothing varies to give it away. A warning says when a large share is in doubt.",
        table(few_samples(), index=False, digits=2),
    )
