"""Accuracy of `tl.annotate` across studies, beside decoupler's ULM and CellTypist. Needs scikit-learn<1.8.

The peers' labels take minutes and never change. Name a folder in SCSIG_PEER_CACHE to keep them.
"""

import os
import sys
import warnings
from dataclasses import replace
from functools import cache
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import scanpy as sc
from _annotation_cases import (
    CONFIDENT,
    GROUPS,
    LEAST_TO_LEAVE_OUT,
    LEAST_TO_SCORE,
    LINEAGES,
    MONOCYTES,
    PBMC,
    SORTED,
    WITHOUT_COUNTERPART,
    Case,
    beside_one_type,
    calibration_error,
    cases,
    cells,
    close_relatives,
    from_ready_made,
    halves,
    left_out,
    marker_panel,
    random_panel,
    simulated,
    small_references,
    twins,
    with_a_further_lineage,
)
from _annotation_tissues import CELLS_OF_A_TYPE, ONE_STUDY, STUDIES, tissues
from _annotators import N_MARKERS, PEERS, VERSIONS, log_normalised
from _common import ROOT, table, write_page
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import cross_val_predict

import scsig
from scsig._annotation import constants
from scsig._data.source import Source
from scsig._reference.reference import load_reference
from scsig.tl import _annotate_inputs

sys.path.append(str(ROOT / "scripts"))
import ready_made_references

SEEDS = range(3)
SHALLOW, FEW = 100, 10
MANY_UNKNOWN = 0.1
RANDOM_PANELS, MARKER_PANEL = (300, 1000), 300
# The query, what the reference lacks, the authors' names of two types, the reference's name of the second, and markers.
_MONOCYTES = ((), "FCGR3A+ Monocytes", "CD14+ Monocytes", "CD14+ Mono", ["FCGR3A", "MS4A7", "VMO1"])
DISPUTES = [
    ("kang", *_MONOCYTES),
    ("kang_interferon", *_MONOCYTES),
    ("kang_interferon", ("NK",), "NK cells", "CD8 T cells", "CD8 T", ["CD3D", "CD3E", "CD3G"]),
]


def clusters_of(query):
    logged = log_normalised(query)
    sc.pp.highly_variable_genes(logged, n_top_genes=min(2000, query.n_vars // 2))
    sc.pp.pca(logged, 30)
    sc.pp.neighbors(logged, transformer="sklearn", method="gauss")
    sc.tl.leiden(logged, flavor="igraph", n_iterations=2)
    return logged.obs["leiden"]


@joblib.Memory(os.environ.get("SCSIG_PEER_CACHE"), verbose=0).cache(ignore=["labelled", "query"])
def clusters_and_peers(names, labelled, query):
    """Peers take no NaN, so they get the samples that measured most genes, and the genes that all of these did."""
    labelled = labelled[:, labelled.var_names.isin(query.var_names)]
    if isinstance(labelled.X, np.ndarray):
        labelled = labelled[np.isfinite(labelled.X).mean(axis=1) > 0.9]
        labelled = labelled[:, np.isfinite(labelled.X).all(axis=0)]
    logged = log_normalised(query[:, labelled.var_names])
    logged.obs["leiden"] = clusters_of(query)
    peers = {name: train(log_normalised(labelled)) for name, train in PEERS.items()}
    labels = {name: label(logged) for name, label in peers.items()}
    return logged.obs["leiden"], labels | {
        f"{name}, by cluster": label(logged, by_cluster=True) for name, label in peers.items()
    }


def recalls_of(case):
    """Return the recall of each method and group."""
    clusters, peers = clusters_and_peers((case.source, case.target), case.labelled, case.query)
    case.query.obs["leiden"] = clusters

    def ours(**options):
        return sum(case.recall(case.annotate(rng=seed, **options)["scsig_cell_type"]) for seed in SEEDS) / len(SEEDS)

    recalls = {"scsig": ours(), "scsig, never unknown": ours(unknown_above=1)}
    peers["CellTypist, its own clusters"] = peers.pop("CellTypist, by cluster")
    peers["CellTypist, by cluster"] = commonest(peers["CellTypist"], clusters)
    recalls |= {method: case.recall(labels) for method, labels in peers.items()}
    recalls["scsig, by cluster"] = ours(groupby="leiden")
    return pd.DataFrame(recalls | {"truth, by cluster": case.recall(commonest(case.query_groups, clusters))})


def commonest(labels, clusters):
    return labels.astype(str).groupby(clusters, observed=True).transform(lambda own: own.mode()[0])


def confidence_of(case, label="scsig_cell_type", confidence="scsig_confidence", unscored=()):
    rows, truth = [], case.truth.mask(case.known_and_missing()[1], "unknown")
    truth = truth.mask(case.query.obs["cell_type"].isin(unscored))
    for seed in SEEDS:
        calls = case.annotate(rng=seed)[truth.notna()]
        right, chance = case.grouped(calls[label]) == truth.dropna(), calls[confidence]
        rows.append(
            {
                "share right": right.mean(),
                "mean confidence": chance.mean(),
                "gap": calibration_error(chance, right),
                "gap if always sure": calibration_error(np.ones(len(right)), right),
                "AUROC": np.nan if right.all() else roc_auc_score(right, chance),
            }
        )
    return pd.DataFrame(rows).mean()


def confidence_table():
    blood = [case for case in cases() if case.family == "PBMC"]
    rows = {
        "PBMC, reference labelled by group": [confidence_of(replace(case, labels="grouped")) for case in blood],
        "by group, plasma cells not scored": [
            confidence_of(replace(case, labels="grouped"), unscored=WITHOUT_COUNTERPART) for case in blood
        ],
        "by group, without a lineage": [
            confidence_of(lacking) for case in blood for _, lacking in left_out(replace(case, labels="grouped"))
        ],
        "PBMC, parent in a hierarchy": [
            confidence_of(replace(case, labels="tree"), "scsig_parent", "scsig_parent_confidence") for case in blood
        ],
    }
    for case in halves() + twins() + simulated() + cases():
        rows.setdefault(case.family, []).append(confidence_of(case))
    return pd.DataFrame({name: pd.DataFrame(own).mean() for name, own in rows.items()}).T.rename_axis("data")


def confidently_named(calls):
    return (calls["scsig_cell_type"] != "unknown") & (calls["scsig_confidence"] > CONFIDENT)


def disputed_cells():
    """Yield the markers of cells that scsig surely gives to another type than their authors did."""
    from_pbmc3k = {case.target: case for case in cases() if case.source == "pbmc3k"}
    for target, without, own, other, label, genes in DISPUTES:
        case = replace(from_pbmc3k[target], without=without)
        calls = pd.concat(case.annotate(rng=seed) for seed in SEEDS)
        share = np.ravel(case.query[:, genes].X.sum(axis=1)) / np.ravel(case.query.X.sum(axis=1))
        level, of_own = np.tile(share, len(SEEDS)) * 1e4, calls["cell_type"] == own
        disputed = of_own & (calls["scsig_cell_type"] == label) & confidently_named(calls)
        yield {"query": target, "authors": own, "scsig": label, "share": disputed.sum() / of_own.sum()} | {
            "genes": ", ".join(genes),
            "in those cells": level[disputed].mean(),
            "in the rest of their type": level[of_own & ~disputed].mean(),
            "in the other type": level[calls["cell_type"] == other].mean(),
        }


def unknown_rates(case):
    for name, lacking in left_out(case):
        known, missing = lacking.known_and_missing()
        calls = [lacking.annotate(rng=seed) for seed in SEEDS]
        unknown = sum(own["scsig_cell_type"] == "unknown" for own in calls) / len(SEEDS)
        sure, alone = sum(map(confidently_named, calls)) / len(SEEDS), lacking.only(missing).annotate()
        sorts = (own.annotate()[own.known_and_missing()[1]] for own in beside_one_type(lacking))
        beside = pd.DataFrame(
            (((own["scsig_cell_type"] == "unknown").mean(), confidently_named(own).mean()) for own in sorts),
            columns=["of those cells, beside one type", "confidently misnamed, beside one type"],
        )
        few = missing & (missing.cumsum() <= FEW)
        among_known = lacking.only(few | ~lacking.query_groups.isin(lacking.without)).annotate()["scsig_cell_type"]
        yield {
            "data": case.family,
            "left out": name,
            "of those cells": unknown[missing].mean(),
            "of known cells": unknown[known].mean(),
            "confidently misnamed": sure[missing].mean(),
            f"of only {FEW} cells": (among_known[few.index[few]] == "unknown").mean(),
            "of those cells, alone": (alone["scsig_cell_type"] == "unknown").mean(),
            "confidently misnamed, alone": confidently_named(alone).mean(),
            **beside.mean(),
        }


def in_a_solid_tissue(case):
    """Return the accuracy of each method, and how the cells of a type fare if the reference lacks it."""
    calls = pd.concat(lacking.annotate()[lacking.known_and_missing()[1]] for _, lacking in left_out(case))
    return dict(recalls_of(case).mean()[["scsig", "scsig, never unknown", *PEERS]]) | {
        "data": case.family,
        "one label for all": 1 / case.truth.nunique(),
        "missing type: unknown": (calls["scsig_cell_type"] == "unknown").mean(),
        "missing type: confidently misnamed": confidently_named(calls).mean(),
    }


def without_standards(case):
    """Return the calls for all seeds, as they would be if the ready-made types of blood were not consulted."""
    with mock.patch.object(constants, "MISSING_SUBTYPE", 0):
        return pd.concat(case.annotate(rng=seed) for seed in SEEDS)


@cache
def standards_without(pair):
    own = [study for study, (file, _) in ready_made_references.BLOOD.items() if file.split("/")[1] in pair]
    return _annotate_inputs.standards_of(load_reference(Source(ready_made_references.fit("blood", own))))


def with_other_standards(case):
    """Return the calls for all seeds, with the ready-made types of blood fitted to neither of the case's studies."""
    with mock.patch.object(_annotate_inputs, "_blood", return_value=standards_without(case.pair)):
        return pd.concat(case.annotate(rng=seed) for seed in SEEDS)


def missing_relatives(case):
    for name in close_relatives(case):
        lacking = replace(case, without=(name,))
        missing = lacking.known_and_missing()[1]
        calls = pd.concat(lacking.annotate(rng=seed)[missing] for seed in SEEDS)
        yield {
            "left out": name,
            "unknown": (calls["scsig_cell_type"] == "unknown").mean(),
            "confidently misnamed": confidently_named(calls).mean(),
            "standards held out": confidently_named(with_other_standards(lacking))[missing.index[missing]].mean(),
            "without standards": confidently_named(without_standards(lacking))[missing.index[missing]].mean(),
            "confidently misnamed, alone": confidently_named(lacking.only(missing).annotate()).mean(),
        }


def under_coarse_labels(case):
    """Yield how often a subtype is rightly and confidently given the name of a type that includes it."""
    case = case if case.source in SORTED else replace(case, labels="coarse")
    names, truth = case.query.obs["cell_type"].astype(str), case.truth
    kind = names.map(MONOCYTES).fillna(case.grouped(names, case.target).where(truth == "T"))
    runs = {
        "confidently right": pd.concat(case.annotate(rng=seed) for seed in SEEDS),
        "standards held out": with_other_standards(case),
        "without standards": without_standards(case),
    }
    for subtype, own in truth.groupby(kind):
        yield {"data": case.family, "subtype": subtype} | {
            name: (confidently_named(calls) & (case.grouped(calls["scsig_cell_type"]) == own.iloc[0]))[own.index].mean()
            for name, calls in runs.items()
        }


def naive_cd8_cells(case):
    """Return how many of the query's CD8 cells are called CD4, and how surely."""
    cd8 = case.only(own := case.truth == "CD8")
    calls = pd.concat(case.annotate(rng=seed)[own] for seed in SEEDS)
    has_cd8a = np.tile(np.ravel(cd8.query[:, "CD8A"].X.sum(axis=1)) > 0, len(SEEDS))
    as_cd4 = case.grouped(calls["scsig_cell_type"]) == "CD4"
    return {
        "called CD4": as_cd4.mean(),
        "confidently, with a read of CD8A": (as_cd4 & confidently_named(calls) & has_cd8a).mean(),
        "confidently, with none": (as_cd4 & confidently_named(calls) & ~has_cd8a).mean(),
    }


def ceiling(case):
    """Return the accuracy of a classifier that learns from the query's own labels."""
    scored = case.truth.notna()
    logged = log_normalised(case.query[scored, case.query.var_names.isin(case.labelled.var_names)])
    sc.pp.highly_variable_genes(logged, n_top_genes=1000, subset=True)
    points, truth = PCA(30, random_state=0).fit_transform(logged.X.toarray()), case.truth[scored]
    classifier = LogisticRegression(C=0.1, class_weight="balanced", max_iter=500)
    return balanced_accuracy_score(truth, cross_val_predict(classifier, points, truth))


def lopsided_queries(case):
    """Yield the accuracy on one type's cells, with the rest and alone, and on shallow cells that are mostly CD4."""
    calls, truth = case.annotate(), case.truth
    for group in truth.dropna().unique():
        alone = case.only(own := truth == group).annotate()
        yield {
            "query": f"{group} cells",
            "among all cells": (case.grouped(calls["scsig_cell_type"][own]) == group).mean(),
            "on their own": (case.grouped(alone["scsig_cell_type"]) == group).mean(),
            "confidence among all cells": calls["scsig_confidence"][own].mean(),
            "confidence on their own": alone["scsig_confidence"].mean(),
        }
    random, cd4 = np.random.default_rng(0), truth == "CD4"
    thin = case.only(cd4 | (random.random(len(cd4)) < 0.1 * cd4.sum() / (~cd4).sum()))
    counts = thin.query.X.toarray().round().astype(int)
    thin.query.X = random.binomial(counts, np.minimum(SHALLOW / counts.sum(axis=1, keepdims=True), 1))
    right = case.grouped(thin.annotate()["scsig_cell_type"]) == truth[thin.query.obs_names]
    yield {"query": f"CD4 cells and 10% others, at {SHALLOW} counts", "on their own": right[truth.notna()].mean()}


def kinds_of_monocyte():
    """Yield how the two kinds of monocyte are labelled, at rest and after interferon."""
    references = {"ready-made blood": scsig.datasets.reference("blood"), "pbmc3k": cases()[0].reference()}
    for name, reference in references.items():
        for target in ["kang", "kang_interferon"]:
            calls = pd.concat(scsig.tl.annotate(cells(target), reference, rng=seed, copy=True).obs for seed in SEEDS)
            for kind, own in calls.groupby(calls["cell_type"].astype(str).map(MONOCYTES).to_numpy()):
                label, confidence = own["scsig_cell_type"].astype(str).map(MONOCYTES), own["scsig_confidence"]
                other = label.notna() & (label != kind)
                yield {"reference": name, "query": target, "kind": kind, "right": (label == kind).mean()} | {
                    "their confidence": confidence[label == kind].mean(),
                    "the other kind": other.mean(),
                    "its confidence": confidence[other].mean(),
                }


def monocytes_alone():
    """Yield how often a kind of monocyte gets its name from the ready-made reference, among all cells and alone."""
    blood = scsig.datasets.reference("blood")
    for target in ["pbmc3k", "kang"]:
        query = cells(target)
        among_all = scsig.tl.annotate(query, blood, copy=True).obs
        for kind, own in among_all.groupby(query.obs["cell_type"].astype(str).map(MONOCYTES)):
            alone = scsig.tl.annotate(query[own.index], blood, copy=True).obs
            yield {
                "query": f"{kind} monocytes of {target}",
                "among all cells": (own["scsig_cell_type"].astype(str).map(MONOCYTES) == kind).mean(),
                "on their own": (alone["scsig_cell_type"].astype(str).map(MONOCYTES) == kind).mean(),
                "confidence among all cells": own["scsig_confidence"].mean(),
                "confidence on their own": alone["scsig_confidence"].mean(),
            }


def finest_calls(case):
    """Return the known cells' calls, and whether each is right. Kinds of monocyte count if both studies name them."""
    calls, known = case.annotate(), case.known_and_missing()[0]
    labels = calls["scsig_cell_type"].astype(str)
    types = pd.Index([*load_reference(Source(case.reference())).cell_types, "unknown"])
    groups, truth = case.finest_groups(types)
    return calls.assign(right=groups[types.get_indexer(labels)] == truth, unknown=labels == "unknown")[known]


def with_small_references(case):
    for small in small_references(case, most_groups=2):
        calls = finest_calls(small)
        yield {
            "data": case.family,
            "groups": len(small.within),
            "right": calls["right"].mean(),
            "confidence": calls["scsig_confidence"][~calls["unknown"]].mean(),
            "unknown": calls["unknown"].mean(),
            f"references with over {MANY_UNKNOWN:.0%} unknown": calls["unknown"].mean() > MANY_UNKNOWN,
        }


def beyond_two_groups(case):
    """Yield how a lineage fares that a reference of two groups lacks."""
    for small in small_references(case, most_groups=2):
        for lacking in with_a_further_lineage(case, small) if len(small.within) == 2 else ():
            calls, (known, missing) = lacking.annotate(), lacking.known_and_missing()
            yield {
                "further lineage": next(name for name, groups in LINEAGES.items() if groups == lacking.without),
                "of those cells": (calls["scsig_cell_type"] == "unknown")[missing].mean(),
                "of known cells": (calls["scsig_cell_type"] == "unknown")[known].mean(),
                "confidently misnamed": confidently_named(calls)[missing].mean(),
            }


def with_few_genes(case, reference_name):
    panels = [(f"{n} at random", random_panel(case, n, seed)) for n in RANDOM_PANELS for seed in SEEDS]
    for name, panel in [*panels, (f"{MARKER_PANEL} markers", marker_panel(case, MARKER_PANEL))]:
        calls = finest_calls(panel)
        yield {
            "reference": reference_name,
            "genes": name,
            "share right": calls["right"].mean(),
            "mean confidence": calls["scsig_confidence"].mean(),
            "gap": calibration_error(calls["scsig_confidence"], calls["right"]),
            "confidently wrong": (confidently_named(calls) & ~calls["right"]).mean(),
        }


def few_genes_table():
    rows = [row for case in cases() if case.family == "PBMC" for row in with_few_genes(case, "another PBMC study")]
    rows += [row for target in PBMC for row in with_few_genes(from_ready_made(target), "ready-made blood")]
    return pd.DataFrame(rows).groupby(["reference", "genes"], sort=False).mean().reset_index()


def within_study(name):
    """Train on every second cell and label the others: what is left is the labels' own ambiguity."""
    case = Case("", f"half of {name}", name, cells(name)[::2], cells(name)[1::2].copy())
    GROUPS[case.source] = GROUPS[name]
    return recalls_of(case).mean()[["scsig", *PEERS]]


def main():
    warnings.simplefilter("ignore")
    recalls = pd.concat(
        {(case.family, case.source, case.target): recalls_of(case) for case in cases()},
        names=["data", "reference", "query", "type"],
    )
    pairs = recalls.groupby(["data", "reference", "query"], sort=False).mean()
    unknown = pd.DataFrame(row for case in cases() for row in unknown_rates(case))
    lopsided = pd.DataFrame(row for case in cases() if case.family == "PBMC" for row in lopsided_queries(case))
    to_hao = [case for case in cases() if case.target == "hao" and case.source != "blood_studies"]
    coarse = pd.DataFrame(row for case in cases() if "PBMC" in case.family for row in under_coarse_labels(case))
    small = pd.DataFrame(row for case in cases() if case.family == "PBMC" for row in with_small_references(case))
    beyond = pd.DataFrame(row for case in cases() if case.family == "PBMC" for row in beyond_two_groups(case))
    from_own_labels = np.mean([ceiling(case) for case in cases() if case.family == "PBMC"])
    write_page(
        "Annotation accuracy",
        f"""
Each query is labelled from a reference of another study or technology. The figure is balanced accuracy per cell: the
mean over types of the share of a type's cells that get its label. "Unknown" counts as wrong. In blood the types are B,
CD4, CD8, NK and monocytes, so that giving all cells one label scores 0.2. The reference of many sorted studies has T
for CD4 and CD8. Elsewhere, all types with at least {LEAST_TO_SCORE} cells count.
Cells carry their authors' labels, and the grouping of labels across data sets is model-labelled.

The peers are {VERSIONS}
(CellTypist cannot train on 1.8 or later). They learn from the same reference, log-normalised, on the genes shared with
the query.

| Method | Per cell | By cluster |
|---|---|---|
| scsig | Defaults, the mean of {len(SEEDS)} seeds. "Never unknown" is `unknown_above=1`. | Leiden clusters at \
resolution 1 as `groupby` |
| ULM, on each type's {N_MARKERS} best Wilcoxon markers | The highest score, on scaled genes | The best type of \
`rankby_group` for the same clusters, on unscaled genes |
| CellTypist | Defaults | Its commonest label in the same clusters. "Its own clusters" is `majority_voting=True`, \
which makes finer ones. |
| Truth | | The commonest true label of each cluster, which shows what these clusters allow |

scsig's constants, one set for all tissues, were chosen on these same data, and the peers were not tuned.
[Another page](annotation_constants.md) has the figures with constants chosen without the scored pair. The references
are far smaller than the atlases that CellTypist is made for, and it is not meant to learn from sorted bulk samples.
The pancreas data has 1,000 genes, none of them an islet hormone, and few cells of its rare types.
""",
        table(pairs.groupby("data", sort=False).mean()),
        f"""
## Each pair

The labels set a ceiling where `hao` is the query. A fifth of its B group are plasma cells, which the other studies lack
and which are mostly called unknown. Over half of its CD8 cells cluster with its CD4 cells, as naive CD8 cells do, and
the other two studies labelled their cells by cluster. For scale, a logistic regression that learns from the query's
*own* labels reaches {from_own_labels:.3f} over the PBMC pairs. It is cross-validated, on 30 principal components of
1,000 variable genes among those shared with the reference.
""",
        table(pairs.reset_index().drop(columns="data"), index=False),
        "## Each type, among the PBMC studies",
        table(recalls.loc["PBMC"].groupby("type").mean()),
        """
## Within one study

Half of a study's cells are the reference for the other half, so that no platform or labelling habit differs.
""",
        table(pd.DataFrame({name: within_study(name) for name in PBMC}).T.rename_axis("study")),
        """
## Confidence

Within each pair, the scored cells are cut into quintiles of confidence. The gap is the mean distance between a
quintile's confidence and its share of right labels. AUROC is the chance that a right label has a higher confidence than
a wrong one, and is 0.5 for a confidence that tells nothing. Figures are means over the pairs.

Across studies a label counts as right if its group is. Where a lineage is left out, "unknown" is right for its cells.
Plasma cells are in the B group, so "unknown" counts as wrong for them, although the other studies have no such type.
The rows "PBMC" and "stimulated PBMC" do not compare like with like: their confidence is that of a finer label, such as
naive CD4, and so is rightly lower than the share of right groups. The finer labels can be scored only within one study,
and for the kinds of monocyte below.
""",
        table(confidence_table()),
        """
## Close relatives under a stimulus

The share of each kind of monocyte that gets its own kind or the other, with the mean confidence of those labels.
The ready-made reference was fitted to `kang` among other studies, but not to the stimulated cells.
""",
        table(pd.DataFrame(kinds_of_monocyte()), index=False),
        f"""
## Unknown types

The share of cells that are called unknown when the reference is refitted without a lineage of blood, or without a type
of at least {LEAST_TO_LEAVE_OUT} cells. "Confidently misnamed" is the share of the missing cells that get a known
type's name at a confidence above {CONFIDENT}. "Alone" is a query of the missing cells only. "Beside one type"
is a query of one known type with about a fifth of missing cells, as after an impure sort. The peers have no such
label by default.
""",
        table(unknown.groupby(["data", "left out"], sort=False).mean().reset_index(), index=False),
        f"""
## Solid tissues

These cells are simulated, {CELLS_OF_A_TYPE} of each type, from the measured profiles of real studies. So the
differences between types and studies are real, and the cells are cleaner than real ones. The rows
{", ".join(STUDIES)} are means over all pairs of their studies. The rows {", ".join(ONE_STUDY)} have one study each,
with a simulated platform. The first columns are balanced accuracy. For the last two, each type is left out of the
reference in turn, for one seed. The weights that decide "unknown" were fitted on these cases among others, and
[another page](annotation_constants.md) holds each tissue out.
""",
        table(pd.DataFrame(map(in_a_solid_tissue, tissues())).groupby("data", sort=False).mean()),
        """
## Missing close relatives

The same for types whose nearest relative in the reference is closer still, as means over all pairs that have them.
"Classical" and "non-classical" are monocytes. The pancreas has about a dozen delta or gamma cells in a study.

In blood, the types of the ready-made `blood` reference serve as [standards](../annotation_model.md#confidence) for
finding such cells. That reference was fitted to `pbmc3k`, `hao`, `kang`, `linsley` and `corces`, among others, which
flatters the share that is confidently misnamed. "Standards held out" is that share with standards fitted to neither
study of the pair, but with the same constants. It is harsh on the monocytes, whose non-classical kind then rests on
as few as one study. "Without standards" is the share if they are not consulted, which is
what to expect of a subtype that they do not know.
""",
        table(pd.DataFrame(row for case in cases() for row in missing_relatives(case)).groupby("left out").mean()),
        f"""
As a control, these references have one type for all monocytes, and one for all T cells. The figure is the share of a
subtype's cells that get that type's name at a confidence above {CONFIDENT}. The PBMC references are true mixtures. The
sorted monocytes have the profile of classical ones, and only their name says that they stand for both kinds.
""",
        table(coarse.groupby(["data", "subtype"], sort=False).mean().reset_index(), index=False),
        """
## Naive CD8 cells

These are shares of the CD8 cells of `hao`, over half of which are naive, and so much like naive CD4 cells. Its data has
CD8A, but not CD8B. A cell with no read of CD8A has nothing to show what it is.
""",
        table(pd.DataFrame({case.source: naive_cd8_cells(case) for case in to_hao}).T.rename_axis("reference")),
        f"""
## Who is right where labels differ

These cells get another type than their authors gave them, from `pbmc3k`, at a confidence above {CONFIDENT}. For the NK
cells the reference lacks NK. The last three columns are counts of the genes per 10,000. Cells that are like the other
type in these genes were perhaps put in the wrong cluster by their authors.
""",
        table(pd.DataFrame(disputed_cells()), index=False),
        """
## Queries of mostly one type

The share of right labels and their confidence, as means over the PBMC pairs. A type on its own is less sure by design,
since it could be a relative that the reference lacks. Calling all of the shallow cells CD4 would score 0.91 or a little
more.
""",
        table(lopsided.groupby("query").mean()),
        "The same for the two kinds of monocyte, from the ready-made `blood` reference:",
        table(pd.DataFrame(monocytes_alone()), index=False),
        """
## Small references

A PBMC reference is refitted to every two of its groups, and to every single group that has several types, such as
the two kinds of monocyte. The query has only those groups, as when a part of a study is labelled again. Dendritic cells
are a group here, and kinds of monocyte are scored where both studies name them. Figures are shares of the cells, as
means over the references, for one seed. The confidence is that of the cells that are not called unknown. Some of these
references are among those that the weights were fitted on. [Another page](annotation_constants.md) holds them out,
and adds references of three groups, stimulated cells and the pancreas.
""",
        table(small.groupby(["data", "groups"], sort=False).mean().reset_index(), index=False),
        """
The share of cells that are called unknown when the query also has a lineage that a PBMC reference of two groups lacks:
""",
        table(beyond.groupby("further lineage").mean()),
        f"""
## Few genes

The PBMC queries are cut to some of the genes that they share with the reference. Random genes are drawn
{len(SEEDS)} times. For the markers, the reference's types take turns to name their best gene, as for a targeted panel.
"Confidently wrong" is the share of all cells that get a wrong name at a confidence above {CONFIDENT}. The ready-made
reference was fitted to these queries among other studies, but the weights of the confidence were not fitted with it.
""",
        table(few_genes_table(), index=False),
    )


if __name__ == "__main__":
    main()
