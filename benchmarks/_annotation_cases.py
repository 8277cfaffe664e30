"""Pairs of a labelled reference and a query from another study. The grouping of labels is model-labelled."""

import json
import re
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import anndata as ad
import numpy as np
import pandas as pd
from _common import DATA, real
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import scsig
from scsig._data.source import Source
from scsig._reference.reference import load_reference

GROUPS = {name: entry["groups"] for name, entry in json.loads((DATA / "panel.json").read_text())["references"].items()}
PBMC = list(GROUPS)
GROUPS |= {
    "kang_interferon": GROUPS["kang"],
    "kang, pooled": GROUPS["kang"],  # as a reference that does not know the donors
    "blood_studies": {"Monocyte": "Mono", "mDC": "DC", "Neutrophil": "Neu"},
    "ready-made blood": {"CD4 T": "CD4", "CD8 T": "CD8", "Plasma": "B", "Myeloid DC": "DC", "Plasmacytoid DC": "DC"}
    | dict.fromkeys(["Classical monocyte", "Non-classical monocyte"], "Mono"),
    "linsley": {"B-cells": "B", "Monocytes": "Mono", "Neutrophils": "Neu"},
    "corces": {"Bcell": "B", "CD4Tcell": "CD4", "CD8Tcell": "CD8", "NKcell": "NK"},
}
BLOOD = {"B", "CD4", "CD8", "T", "NK", "Mono"}
AS_T = {"CD4": "T", "CD8": "T"}
MERGED = {"grouped": {}, "coarse": AS_T, "myeloid as one": {"DC": "Mono"}}  # ways to label a reference by its groups
LINEAGES = {"B": ("B",), "myeloid": ("Mono", "DC", "Neu"), "NK": ("NK",)}
MONOCYTES = dict.fromkeys(["CD14+ Mono", "CD14+ Monocytes", "Classical monocyte"], "classical")
MONOCYTES |= dict.fromkeys(["FCGR3A+ Mono", "FCGR3A+ Monocytes", "Non-classical monocyte"], "non-classical")
# The other references have no such types, whatever group they are counted in.
WITHOUT_COUNTERPART = ["Plasma cells", "pDC"]
CLOSE_RELATIVES = ["CD4", "CD8", "classical", "non-classical", "delta", "gamma"]
LEAST_TO_SCORE, LEAST_OF_A_RELATIVE, LEAST_TO_LEAVE_OUT = 5, 12, 40
LEAST_OF_A_CONTAMINANT = 25
CONFIDENT = 0.8
FAINT_SHARE = 1e-4  # of a type's counts, below which a gene is no use in a targeted panel
HALVES = "within one study, by its own labels"
TWINS = "within one study, a type split at random"
_REFERENCES = {}


@dataclass
class Case:
    family: str
    source: str
    target: str
    labelled: ad.AnnData
    query: ad.AnnData
    labels: str = "own"  # or a key of `MERGED`; or "tree", own labels below their groups
    without: tuple = ()  # the groups, or the kinds of monocyte, that are left out of the reference
    within: tuple = ()  # if any, the only groups that the reference has
    is_panel: bool = False  # whether the query is cut to a few genes

    @property
    def pair(self):
        """What the case shares with others: two studies, whichever is the reference, or all of the pancreas."""
        names = [self.family] if self.family in ("pancreas", "simulated") else [self.source, self.target]
        return frozenset(re.sub("(_interferon|, subclustered|, pooled)$", "", name) for name in names)

    def grouped(self, labels, name=None):
        groups = GROUPS.get(name or self.source, {})
        return pd.Series([groups.get(label, label) for label in labels.astype(str)], labels.index)

    @property
    def query_groups(self):
        groups = self.grouped(self.query.obs["cell_type"], self.target)
        return groups.replace(AS_T if self.source == "blood_studies" else MERGED.get(self.labels, {}))

    @property
    def truth(self):
        """The group of each cell that is scored, and NaN for the others."""
        truth, known = self.query_groups, set(self.grouped(self.labelled.obs["cell_type"]))
        known |= {"T"} if self.labels == "coarse" else set()
        scored = (known if self.family in ("simulated", HALVES, TWINS) else known & BLOOD or known) - set(self.without)
        scored = set(self.within) or scored
        return truth.where(truth.isin(scored) & (truth.map(truth.value_counts()) >= LEAST_TO_SCORE))

    def finest_groups(self, types):
        """Return the groups of ``types`` and the truth, with two kinds of monocyte if both studies tell them apart."""
        names = self.query.obs["cell_type"].astype(str)
        groups, kinds = self.grouped(types.to_series()), types.to_series().map(MONOCYTES)
        if kinds.isna().all() or not names.isin(MONOCYTES).any():
            return groups.to_numpy(), self.truth
        return kinds.fillna(groups).to_numpy(), names.map(MONOCYTES).fillna(self.truth).where(self.truth.notna())

    def known_and_missing(self):
        """Mark the cells whose type the reference has, and those whose type was left out of it."""
        comparable = ~self.query.obs["cell_type"].isin(WITHOUT_COUNTERPART)
        missing = self.is_left_out(self.query, self.query_groups)
        return self.truth.notna() & comparable & ~missing, missing & comparable

    def is_left_out(self, cells, groups):
        return groups.isin(self.without) | cells.obs["cell_type"].astype(str).map(MONOCYTES).isin(self.without)

    def recall(self, labels):
        return (self.grouped(labels) == self.truth).groupby(self.truth).mean()

    def only(self, cells):
        return replace(self, query=self.query[np.asarray(cells)].copy())

    def reference(self):
        if (key := (self.source, self.labels, self.within or self.without, bool(self.within))) not in _REFERENCES:
            groups = self.grouped(self.labelled.obs["cell_type"])
            kept = groups.isin(self.within) if self.within else ~self.is_left_out(self.labelled, groups)
            samples = self.labelled[kept].copy()
            if self.labels in MERGED:
                samples.obs["cell_type"] = self.grouped(samples.obs["cell_type"]).replace(MERGED[self.labels])
            if self.source not in SORTED:
                donors = "donor" if self.source == "kang" else None
                samples = scsig.pp.pseudobulk(samples, "cell_type", sample_key=donors, study_key="study")
            samples.obs["group"] = self.grouped(samples.obs["cell_type"])
            scsig.tl.fit_multilevel(samples, hierarchy=["group", "cell_type"] if self.labels == "tree" else None)
            _REFERENCES[key] = samples
        return _REFERENCES[key]

    def annotate(self, **options):
        return scsig.tl.annotate(self.query, self.reference(), copy=True, **options).obs


SORTED = {
    "blood_studies": "sorted bulk to PBMC",
    "linsley": "one sorted study to PBMC",
    "corces": "one sorted study to PBMC",
}


@cache
def cells(name):
    return real(f"cells/{name}")


@cache
def cases():
    found = [Case("PBMC", one, other, cells(one), cells(other)) for one in PBMC for other in PBMC if one != other]
    for source in ["pbmc3k", "hao"]:
        found.append(Case("stimulated PBMC", source, "kang_interferon", cells(source), cells("kang_interferon")))
    genes = [gene for name in PBMC for gene in cells(name).var_names]
    for source, family in SORTED.items():
        samples = real(f"sorted/{source}")
        samples = samples[samples.obs["cell_type"] != "Whole Blood", samples.var_names.isin(genes)]
        found += [Case(family, source, target, samples, cells(target)) for target in PBMC]
    lines = ["cellbench_celseq2", "cellbench_dropseq"]
    found += [Case("cell lines", one, other, cells(one), cells(other)) for one, other in [lines, lines[::-1]]]
    pancreas = cells("pancreas")
    for target in pancreas.obs["study"].value_counts().index[:3]:
        own = pancreas.obs["study"] == target
        found.append(Case("pancreas", f"all but {target}", target, pancreas[~own], pancreas[own].copy()))
    return found


def from_ready_made(target):
    blood, name = scsig.datasets.reference("blood"), "ready-made blood"
    _REFERENCES[name, "own", (), False] = blood
    types = ad.AnnData(obs=pd.DataFrame({"cell_type": load_reference(Source(blood)).cell_types}).rename(index=str))
    return Case(name, name, target, types, cells(target))


@cache
def finely_labelled():
    """References whose types are cut into up to five subtypes by k-means, as in an atlas with many fine labels."""
    found = []
    for source in ["pbmc3k", "kang"]:
        labelled, name = cells(source).copy(), f"{source}, subclustered"
        counts = labelled.X.toarray()
        logged = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 2000)
        points = PCA(20, random_state=0).fit_transform(logged[:, np.argsort(-logged.var(axis=0))[:1500]])
        labels, GROUPS[name] = labelled.obs["cell_type"].astype(str), {}
        for label, rows in labelled.obs.groupby("cell_type", observed=True).indices.items():
            subtype = KMeans(np.clip(len(rows) // 50, 1, 5), n_init=1, random_state=0).fit_predict(points[rows])
            labels.iloc[rows] = [f"{label} {number}" for number in subtype]
            GROUPS[name] |= dict.fromkeys(labels.iloc[rows], GROUPS[source].get(label, label))
        labelled.obs["cell_type"] = labels.astype("category")
        found += [
            Case("many fine labels", name, target, labelled, cells(target)) for target in PBMC if target != source
        ]
    return found


@cache
def halves():
    """Every second cell of a study as the reference for the others. Here the finest labels can be scored."""
    return [Case(HALVES, f"even {name}", f"odd {name}", cells(name)[::2], cells(name)[1::2].copy()) for name in PBMC]


@cache
def twins():
    """Halves of a study in which one type is split at random into two. Half of those cells' labels must be wrong."""
    found, random = [], np.random.default_rng(0)
    for name, split in [("pbmc3k", "B"), ("pbmc3k", "CD14+ Mono"), ("kang", "CD4 T cells")]:
        both = cells(name).copy()
        labels = both.obs["cell_type"].astype(str)
        both.obs["cell_type"] = labels.mask(labels == split, labels + random.choice([" 1", " 2"], both.n_obs))
        found.append(Case(TWINS, f"even {name}, two {split}", f"odd {name}", both[::2], both[1::2].copy()))
    return found


@cache
def simulated():
    """Two simulated studies of clean types, in full and with only a share of the counts."""
    found = []
    for n_types, n_cells, share in [(5, 300, 1), (5, 600, 0.03), (20, 1000, 1), (20, 1000, 0.2), (60, 1500, 1)]:
        both = scsig.datasets.atlas(
            n_studies=2, n_types=n_types, n_genes=1000, donors_per_study=1, cells_per_donor=n_cells, missing=0
        )
        first = both.obs["study"] == both.obs["study"].iloc[0]
        query = both[~first].copy()
        query.X = np.random.default_rng(0).binomial(query.X.toarray().astype(int), share)
        name = f"{n_types} types, {share:.0%} of counts"
        found.append(Case("simulated", name, name, both[first], query[query.X.sum(axis=1) > 0].copy()))
    return found


def left_out(case):
    """Yield a name and the case, for each lineage of blood or each common type of another tissue."""
    sizes = case.truth.value_counts()
    common = {group: (group,) for group in sizes.index[sizes >= LEAST_TO_LEAVE_OUT]}
    for name, groups in (LINEAGES if "Mono" in sizes else common).items():
        yield name, replace(case, without=groups)


def beside_one_type(lacking):
    """Yield a case that lacks a type with each common known type as its query, and a fifth of missing cells."""
    sizes, missing = lacking.truth.value_counts(), lacking.known_and_missing()[1]
    for group, size in sizes[sizes >= LEAST_TO_LEAVE_OUT].items():
        some = missing & (missing.cumsum() <= max(size // 4, LEAST_OF_A_CONTAMINANT))
        yield lacking.only((lacking.truth == group) | some)


def small_references(case, most_groups=3):
    """Yield the case for every reference of a few of its groups, and for every group of several types.

    The query has only those groups, as when a part of a study is labelled again.
    """
    types = case.labelled.obs["cell_type"].astype(str).drop_duplicates()
    n_types = case.grouped(types[~types.isin(WITHOUT_COUNTERPART)]).value_counts()
    sizes = case.query_groups[~case.query.obs["cell_type"].isin(WITHOUT_COUNTERPART)].value_counts()
    groups = sorted(n_types.index.intersection(sizes.index[sizes >= LEAST_OF_A_RELATIVE]))
    for size in range(1, most_groups + 1):
        for within in combinations(groups, size):
            if n_types[list(within)].sum() > 1:
                yield replace(case, within=within).only(case.query_groups.isin(within))


def with_a_further_lineage(case, small):
    """Yield a small reference's case with each lineage of blood, or common type, that is foreign to it in the query."""
    for _, lacking in left_out(case):
        if not set(lacking.without) & set(small.within):
            lacking = replace(lacking, within=small.within)
            yield lacking.only(case.query_groups.isin(small.within + lacking.without))


def with_genes(case, genes):
    """Return the case with only some genes, and the cells that have a count of them."""
    query = case.query[:, genes]
    return replace(case, query=query[np.ravel(query.X.sum(axis=1)) > 0].copy(), is_panel=True)


def shared_genes(case):
    reference = load_reference(Source(case.reference()))
    return reference.genes[np.isfinite(reference.mean).all(axis=1)].intersection(case.query.var_names)


def random_panel(case, n_genes, seed):
    return with_genes(case, np.random.default_rng(seed).permutation(shared_genes(case))[:n_genes])


def marker_panel(case, n_genes):
    """Return the case with a targeted panel, for which the reference's types take turns to name their best marker."""
    reference, genes = load_reference(Source(case.reference())), shared_genes(case)
    shares = np.exp(reference.mean[reference.genes.get_indexer(genes)])
    logged = np.log(shares / shares.sum(axis=0) + FAINT_SHARE)
    best_first = np.argsort(logged.mean(axis=1, keepdims=True) - logged, axis=0)
    return with_genes(case, genes[pd.unique(best_first.ravel())[:n_genes]])


def close_relatives(case):
    """Return the types that can be left out, and that have a closer relative than those of `left_out`."""
    sizes = case.finest_groups(pd.Index(case.labelled.obs["cell_type"].astype(str).unique()))[1].value_counts()
    return [name for name in CLOSE_RELATIVES if sizes.get(name, 0) >= LEAST_OF_A_RELATIVE]


def calibration_error(confidence, right):
    """The gap between confidence and the share that is right, averaged over the quintiles of confidence."""
    quintiles = np.array_split(np.argsort(np.asarray(confidence), kind="stable"), 5)
    return np.mean([abs(np.asarray(confidence)[own].mean() - np.asarray(right)[own].mean()) for own in quintiles])
