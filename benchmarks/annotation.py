"""Accuracy of `tl.annotate` across studies, beside decoupler's ULM and CellTypist. Needs scikit-learn<1.8."""

import warnings
from dataclasses import dataclass
from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from _annotators import N_MARKERS, PEERS, VERSIONS, log_normalised
from _common import real, table, write_page
from _testbed import GROUPS, PBMC_REFERENCES

import scsig

BLOOD = ["B", "CD4", "CD8", "T", "NK", "Mono"]
# The other references have no such types, whatever group they are counted in.
WITHOUT_COUNTERPART = ["Plasma cells", "pDC"]
LEAST_TO_SCORE, LEAST_TO_LEAVE_OUT = 5, 40


@dataclass
class Case:
    family: str
    source: str
    target: str
    labelled: ad.AnnData
    query: ad.AnnData

    def grouped(self, labels, name=None):
        groups = GROUPS.get(name or self.source, {})
        return pd.Series([groups.get(label, label) for label in labels.astype(str)], labels.index)

    @property
    def truth(self):
        """The group of each cell that is scored, and NaN for the others."""
        truth = self.grouped(self.query.obs["cell_type"], self.target)
        known = set(self.grouped(self.labelled.obs["cell_type"]))
        if "T" in known:
            truth = truth.replace({"CD4": "T", "CD8": "T"})
        scored = known & set(BLOOD) or known
        return truth.where(truth.isin(scored) & (truth.map(truth.value_counts()) >= LEAST_TO_SCORE))

    def recall(self, labels):
        return (self.grouped(labels) == self.truth).groupby(self.truth).mean()


@cache
def cells(name):
    return real(f"cells/{name}")


def cases():
    for source in PBMC_REFERENCES:
        for target in PBMC_REFERENCES:
            if source != target:
                yield Case("PBMC", source, target, cells(source), cells(target))
    for source in ["pbmc3k", "hao"]:
        yield Case("stimulated PBMC", source, "kang_interferon", cells(source), cells("kang_interferon"))
    samples = real("sorted/blood_studies")
    samples = samples[:, samples.var_names.isin([gene for name in PBMC_REFERENCES for gene in cells(name).var_names])]
    for target in PBMC_REFERENCES:
        yield Case("sorted bulk to PBMC", "blood_studies", target, samples, cells(target))
    lines = ["cellbench_celseq2", "cellbench_dropseq"]
    for source, target in [lines, lines[::-1]]:
        yield Case("cell lines", source, target, cells(source), cells(target))
    pancreas = cells("pancreas")
    for target in pancreas.obs["study"].value_counts().index[:3]:
        own = pancreas.obs["study"] == target
        yield Case("pancreas", f"all but {target}", target, pancreas[~own], pancreas[own])


REFERENCES = {}


def reference_of(case, without=None):
    if (case.source, without) not in REFERENCES:
        samples = case.labelled[case.grouped(case.labelled.obs["cell_type"]) != without].copy()
        if case.source != "blood_studies":
            donors = "donor" if case.source == "kang" else None
            samples = scsig.pp.pseudobulk(samples, "cell_type", sample_key=donors, study_key="study")
        scsig.tl.fit_multilevel(samples)
        REFERENCES[case.source, without] = samples
    return REFERENCES[case.source, without]


def annotate(query, reference, **options):
    return scsig.tl.annotate(query, reference, copy=True, **options).obs


def peer_labels(labelled, query, *, by_cluster=False):
    """Peers take no NaN, so they get the samples that measured most genes, and the genes that all of these did."""
    labelled = labelled[:, labelled.var_names.isin(query.var_names)]
    if isinstance(labelled.X, np.ndarray):
        labelled = labelled[np.isfinite(labelled.X).mean(axis=1) > 0.9]
        labelled = labelled[:, np.isfinite(labelled.X).all(axis=0)]
    logged = log_normalised(query[:, labelled.var_names])
    peers = {name: train(log_normalised(labelled)) for name, train in PEERS.items()}
    labels = {name: label(logged) for name, label in peers.items()}
    if by_cluster:
        labels |= {f"{name}, by cluster": label(logged, by_cluster=True) for name, label in peers.items()}
    return labels


def clustered(query):
    logged = log_normalised(query)
    sc.pp.highly_variable_genes(logged, n_top_genes=min(2000, query.n_vars // 2))
    sc.pp.pca(logged, 30)
    sc.pp.neighbors(logged, transformer="sklearn", method="gauss")
    sc.tl.leiden(logged, flavor="igraph", n_iterations=2)
    query = query.copy()
    query.obs["leiden"] = logged.obs["leiden"]
    return query


def measure(case):
    """Return the recall of each method and group, and the calls of scsig."""
    reference, with_clusters = reference_of(case), clustered(case.query)
    calls = annotate(case.query, reference)
    labels = {
        "scsig": calls["scsig_cell_type"],
        "scsig, never unknown": annotate(case.query, reference, unknown_above=1)["scsig_cell_type"],
        **peer_labels(case.labelled, with_clusters, by_cluster=True),
        "scsig, by cluster": annotate(with_clusters, reference, groupby="leiden")["scsig_cell_type"],
    }
    right = case.grouped(calls["scsig_cell_type"]) == case.truth
    calls = pd.DataFrame({"confidence": calls["scsig_confidence"], "right": right})[case.truth.notna()]
    return pd.DataFrame({method: case.recall(found) for method, found in labels.items()}), calls


def unknown_rates(case):
    """Yield, for each group, the share of its cells that are called unknown with and without it in the reference."""
    truth = case.truth.mask(case.query.obs["cell_type"].isin(WITHOUT_COUNTERPART))

    def rate(query, without, own):
        return (annotate(query, reference_of(case, without))["scsig_cell_type"][own] == "unknown").mean()

    for group, size in truth.value_counts().items():
        if size >= LEAST_TO_LEAVE_OUT:
            own = truth.index[truth == group]
            yield {
                "data": case.family,
                "type": group,
                "left out": rate(case.query, group, own),
                "present": rate(case.query, None, own),
                "left out, alone": rate(case.query[own], group, own),
                "present, alone": rate(case.query[own], None, own),
            }


def within_study(name):
    """Train on every second cell and label the others: what is left is the labels' own ambiguity."""
    case = Case("", f"half of {name}", name, cells(name)[::2], cells(name)[1::2])
    GROUPS[case.source] = GROUPS[name]
    labels = {"scsig": annotate(case.query, reference_of(case))["scsig_cell_type"]}
    return {
        method: case.recall(found).mean() for method, found in (labels | peer_labels(case.labelled, case.query)).items()
    }


def main():
    warnings.simplefilter("ignore")
    results = {(case.family, case.source, case.target): measure(case) for case in cases()}
    recalls = pd.concat(
        {key: recall for key, (recall, _) in results.items()}, names=["data", "reference", "query", "type"]
    )
    pairs = recalls.groupby(["data", "reference", "query"], sort=False).mean()
    calls = pd.concat([calls for _, calls in results.values()])
    calibration = calls.groupby(pd.cut(calls["confidence"].astype(float), [0, 0.5, 0.7, 0.9, 0.99, 1]))["right"].agg(
        ["size", "mean"]
    )
    unknown = pd.DataFrame(row for case in cases() if case.family != "stimulated PBMC" for row in unknown_rates(case))
    by_type = unknown.groupby(["data", "type"], sort=False).mean().reset_index()
    by_type.loc[len(by_type)] = ["all", "all", *unknown.mean(numeric_only=True)]
    write_page(
        "Annotation accuracy",
        f"""
Each query is labelled from a reference of another study or technology. The figure is balanced accuracy per cell: the
mean over types of the share of a type's cells that get its label. "Unknown" counts as wrong. In blood the types are B,
CD4, CD8, NK and monocytes (the sorted reference has T for CD4 and CD8); elsewhere, all types with at least
{LEAST_TO_SCORE} cells.
Cells carry their authors' labels, and the grouping of labels across data sets is model-labelled.

The peers are {VERSIONS}
(CellTypist cannot train on 1.8 or later). They learn from the same reference, log-normalised, on the genes shared with
the query.

| Method | Per cell | By cluster |
|---|---|---|
| scsig | Defaults. "Never unknown" is `unknown_above=1`. | Leiden clusters at resolution 1 as `groupby` |
| ULM, on each type's {N_MARKERS} best Wilcoxon markers | The highest score, on scaled genes | The best type of \
`rankby_group` for the same clusters, on unscaled genes |
| CellTypist | Defaults | `majority_voting=True`, on its own finer clusters |

scsig's constants, one set for all tissues, were chosen on these same data, and the peers were not tuned. The references
are far smaller than the atlases that CellTypist is made for, and it is not meant to learn from sorted bulk samples.
The pancreas data has 1,000 genes and few cells of its rare types.
""",
        table(pairs.groupby("data", sort=False).mean()),
        "## Each pair",
        table(pairs.reset_index().drop(columns="data"), index=False),
        "## Each type, among the PBMC studies",
        table(recalls.loc["PBMC"].groupby("type").mean()),
        """
## Within one study

Half of a study's cells are the reference for the other half, so that no platform or labelling habit differs.
""",
        table(pd.DataFrame({name: within_study(name) for name in PBMC_REFERENCES}).T.rename_axis("study")),
        "## Confidence\n\nThe scored cells of all pairs, by their confidence.",
        table(calibration.set_axis(["cells", "share right"], axis=1).rename(index=str).reset_index(), index=False),
        f"""
## Unknown types

The share of a type's cells that are called unknown, when the reference is refitted without it and when it is present,
for types with {LEAST_TO_LEAVE_OUT} cells. Its relatives stay in, such as dendritic cells for monocytes. "Alone" is a
query of that type only. The peers have no such label by default.
""",
        table(by_type, index=False),
    )


if __name__ == "__main__":
    main()
