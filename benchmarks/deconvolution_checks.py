"""Measure how well tl.blade refuses a wrong reference, and finds unexplained content in very few samples."""

import itertools
import warnings

import _bed as bed
import numpy as np
import pandas as pd
from _common import DATA, real, table, write_page
from anndata import AnnData

import scsig

BLOOD_REFERENCES = ["pbmc3k", "hao", "kang"]
SIZES = {"one sample": slice(1), "three samples": slice(1, 4), "up to 30 samples": slice(30)}
SORTED_TYPES = ["b_cell", "monocyte", "natural_killer", "t_cell"]
SIGNATURE = "TIL10"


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
    return share, any("told for sure" in str(warning.message) for warning in caught)


def refusals():
    normal = [pair for pair in bed.pairs() if pair.family != "tumour"]
    cohorts, references = ({getattr(pair, key): tissue_of(pair) for pair in normal} for key in ("cohort", "reference"))
    kinds = {
        (cohort, reference): relation(cohorts[cohort], references[reference])
        for cohort in cohorts
        for reference in references
    }
    bulks, fitted = {name: bed.cohort(name) for name in cohorts}, {name: bed.fitted(name) for name in references}
    signature = pd.read_csv(DATA / "files/TIL10_signature.txt", sep="\t", index_col=0)
    fitted[SIGNATURE] = scsig.pp.reference_from_profiles(signature)
    kinds |= {(cohort, SIGNATURE): relation(tissue, "blood") for cohort, tissue in cohorts.items()}
    sorted_cells = real("sorted/hoek")
    pure = {name: sorted_cells[sorted_cells.obs["cell_type"] == name] for name in SORTED_TYPES}
    tumours = {name: bed.cohort(name) for name in ("tcga_lusc", "tcga_kich", "colon_nic_bulk")}
    for kind, more in {"blood, for sorted cells": pure, "blood, for tumours without `malignant`": tumours}.items():
        kinds |= dict.fromkeys(itertools.product(more, [*BLOOD_REFERENCES, SIGNATURE]), kind)
        bulks |= more
    rows = [
        (kind, size, np.isnan(outcome(bulks[cohort][samples], fitted[reference])[0]))
        for (cohort, reference), kind in kinds.items()
        for size, samples in SIZES.items()
    ]
    refused = pd.DataFrame(rows, columns=["the reference is of", "bulk", "refused"])
    by_kind = refused.groupby(["the reference is of", "bulk"])["refused"]
    return by_kind.sum().unstack()[list(SIZES)].assign(**{"of pairs": by_kind.size().groupby(level=0).first()})


def few_samples():
    random, cells, rows = np.random.default_rng(0), real("cells/cellbench_dropseq"), []
    lines = cells.to_df().groupby(cells.obs["cell_type"], observed=True).sum()
    for pair in (pair for pair in bed.pairs() if pair.reference in BLOOD_REFERENCES or pair.family == "tissue"):
        bulk, reference = bed.cohort(pair.cohort).to_df(), bed.fitted(pair.reference)
        own_lines = lines.reindex(columns=bulk.columns, fill_value=0)
        bulk, own_lines = (each.div(each.sum(axis=1), axis=0) for each in (bulk, own_lines))
        for n_samples in (1, 3, 6):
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
        "The number of pairs that are refused. Each cohort of blood, retina or brain meets each reference of those "
        "tissues, and quanTIseq's signature of 170 immune markers (Finotello 2019). Without the check, none would be "
        "refused. Sorted cells (Hoek 2015) and tumours should pass. Brain and retina mostly pass for each other, since "
        "both hold neurons and glia.",
        table(refusals()),
        "## Unexplained content in few samples",
        "Samples against a complete reference, with a share of their RNA replaced by a lung cancer line's. The share "
        "is constant, so nothing varies to give it away. A warning says when a share is in doubt.",
        table(few_samples(), index=False, digits=2),
    )
