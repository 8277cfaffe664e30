"""Pairs of a reference and a cohort with known composition, never from the same study.

The grouping of labels across data sets is model-labelled.
"""

import json
from dataclasses import dataclass
from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
from _common import DATA, real
from scipy import sparse

import scsig

PANEL = json.loads((DATA / "panel.json").read_text())
GROUPS = {name: entry["groups"] for name, entry in PANEL["references"].items()}
GROUPS["kang_interferon"] = GROUPS["kang"]
GROUPS["linsley"] = {"B-cells": "B", "CD4": "CD4", "CD8": "CD8", "Monocytes": "Mono", "NK": "NK", "Neutrophils": "Neu"}
GROUPS["hoek"] = {"b_cell": "B", "t_cell": "T", "monocyte": "Mono", "natural_killer": "NK", "dendritic_myeloid": "DC"}
GROUPS["hoek"]["neutrophil"] = "Neu"
GROUPS["blood_studies"] = {"B": "B", "T": "T", "Monocyte": "Mono", "NK": "NK", "mDC": "DC", "Neutrophil": "Neu"}
PBMC_REFERENCES = ["pbmc3k", "hao", "kang"]
N_MIXTURES = 12


@dataclass
class Case:
    family: str
    name: str
    reference: ad.AnnData
    bulk: ad.AnnData
    truth: pd.DataFrame
    groups: dict | None = None
    kind: str = "rna"

    def grouped(self, estimate, *, totals=False):
        """Estimate and truth over the groups that both have, each summing to one; or the estimate's plain totals."""
        groups = self.groups or {label: label for label in estimate}
        truth = self.truth
        if "T" in truth or "T" in groups.values():
            merged = {"CD4": "T", "CD8": "T"}
            groups = {label: merged.get(group, group) for label, group in groups.items()}
            truth = truth.T.groupby(lambda group: merged.get(group, group)).sum().T
        estimate = estimate.T.groupby(groups).sum().T
        shared = [group for group in truth if group in estimate]
        if totals:
            return estimate[shared]
        return [part.div(part.sum(axis=1), axis=0) for part in (estimate.loc[truth.index, shared], truth[shared])]

    def score(self, estimate):
        estimate, truth = self.grouped(estimate)
        error = estimate - truth
        return {
            "RMSE": np.sqrt((error**2).to_numpy().mean()),
            "level": np.sqrt((error.mean() ** 2).mean()),
            "variation": np.sqrt(error.var(ddof=0).mean()),
            "r": estimate.loc[:, estimate.std() > 1e-9].corrwith(truth).reindex(truth.columns).fillna(0).mean(),
        }


def dense(adata):
    return adata.X.toarray() if sparse.issparse(adata.X) else np.asarray(adata.X)


@cache
def cell_reference(name):
    sample_key = "donor" if name.startswith("kang") else None
    return scsig.pp.pseudobulk(real(f"cells/{name}"), "cell_type", sample_key=sample_key)


@cache
def sorted_reference(name, without=None):
    samples = real(f"sorted/{name}")
    return samples[(samples.obs["cell_type"] != "Whole Blood") & (samples.obs["study"] != without)].copy()


def cohort(name, layer=None):
    bulk = real(f"bulk/{name}")
    truth = pd.read_csv(DATA / "bulk" / f"{name}_truth.csv", index_col=0)
    return ad.AnnData(bulk.layers[layer] if layer else bulk.X, obs=bulk.obs, var=bulk.var), truth


def compositions(groups, rng):
    """A cohort around a centre of its own, so that no method gains from favouring even mixtures."""
    centre = rng.dirichlet(np.full(len(groups), 2.0)) + 0.02
    shares = centre * np.exp(rng.normal(0, 0.45, (N_MIXTURES, len(groups))))
    return pd.DataFrame(shares / shares.sum(axis=1, keepdims=True), columns=groups).rename(index=str)


def sorted_mixtures(samples, labels, donors, rng):
    """Mix one sorted sample of each type, from one donor where donors are given. Truth is RNA share."""
    values = dense(samples).astype(float)
    measured = ~np.isnan(values).any(axis=0)
    profiles = values[:, measured] / values[:, measured].sum(axis=1, keepdims=True)
    truth = compositions(sorted(set(labels)), rng)
    complete = [donor for donor in pd.unique(donors) if set(labels[donors == donor]) == set(truth)]
    mixtures = np.zeros((N_MIXTURES, measured.sum()))
    for index, shares in enumerate(truth.to_numpy()):
        own = donors == complete[index % len(complete)]
        mixtures[index] = shares @ profiles[[rng.choice(np.flatnonzero(own & (labels == group))) for group in truth]]
    return ad.AnnData(rng.poisson(2e7 * mixtures), obs=truth[[]], var=samples.var.loc[measured, []]), truth


def cell_mixtures(cells, labels, rng, n_cells=600):
    """Sum cells drawn with replacement. Truth is cell fraction."""
    truth = compositions(sorted(labels.dropna().unique()), rng)
    numbers = np.ceil(truth * n_cells).astype(int)
    mixtures = []
    for _, row in numbers.iterrows():
        drawn = [rng.choice(np.flatnonzero(labels == group), number) for group, number in row.items()]
        mixtures.append(np.asarray(cells.X[np.concatenate(drawn)].sum(axis=0)).ravel())
    return ad.AnnData(np.array(mixtures), obs=truth[[]], var=cells.var[[]]), numbers.div(numbers.sum(axis=1), axis=0)


def donor_mixtures(name, rng, without=("Neu", "DC")):
    """Sorted dendritic cells stay out: they resemble what the single-cell references call non-classical monocytes."""
    samples = sorted_reference(name)
    labels = samples.obs["cell_type"].astype(str).map(GROUPS[name]).to_numpy()
    donors = samples.obs["bulk_sample" if name == "hoek" else "donor"].to_numpy()
    kept = ~np.isin(labels, without)
    return sorted_mixtures(samples[kept], labels[kept], donors[kept], rng)


def measured_cohorts():
    for reference, name in PANEL["pairs"]:
        bulk, truth = cohort(name, PANEL["cohorts"][name].get("layer"))
        yield Case("panel", f"{reference}/{name}", cell_reference(reference), bulk, truth, GROUPS[reference], "cells")
    others = [(reference, "finotello", None) for reference in PBMC_REFERENCES]
    for reference, name, layer in [*others, ("kang_interferon", "finotello", "tpm"), ("kang_interferon", "hoek", None)]:
        pair = f"{reference}/{name}" + (" counts" if reference in PBMC_REFERENCES else "")
        parts = cell_reference(reference), *cohort(name, layer), GROUPS[reference]
        yield Case("panel cohorts, other inputs", pair, *parts, "cells")
    for name in ["cellbench_celseq2", "cellbench_dropseq"]:
        yield Case("cell-line RNA mixtures", f"{name}/rnamix", cell_reference(name), *cohort("cellbench_rnamix"))


def mixed_cells(rng):
    for source in [*PBMC_REFERENCES, "kang_interferon"]:
        cells = real(f"cells/{source}")
        labels = cells.obs["cell_type"].astype(str).map(GROUPS[source])
        for reference in PBMC_REFERENCES:
            if not source.startswith(reference):
                parts = cell_reference(reference), *cell_mixtures(cells, labels, rng), GROUPS[reference]
                yield Case("cells to mixed cells", f"{reference}/{source}", *parts, "cells")
    cells = real("cells/pancreas")
    common = cells[cells.obs["cell_type"].isin(["acinar", "alpha", "beta", "delta", "ductal"])]
    for study in common.obs["study"].value_counts().index[:3]:
        own = (common.obs["study"] == study).to_numpy()
        reference = scsig.pp.pseudobulk(common[~own], "cell_type", study_key="study")
        mixtures = cell_mixtures(common[own], common.obs["cell_type"][own].astype(str), rng)
        yield Case("pancreas technologies", f"others/{study}", reference, *mixtures, kind="cells")


def mixed_sorted(rng):
    for source, study in [("linsley", "Linsley2014"), ("hoek", "Hoek2015")]:
        for reference in PBMC_REFERENCES * 3:
            parts = cell_reference(reference), *donor_mixtures(source, rng), GROUPS[reference]
            yield Case("cells to mixed sorted", f"{reference}/{source}", *parts)
        mixtures = donor_mixtures(source, rng, without=("DC",))
        parts = sorted_reference("blood_studies", study), *mixtures, GROUPS["blood_studies"]
        yield Case("sorted to mixed sorted", f"blood_studies/{source}", *parts)
    catalogue = sorted_reference("hbcc_subset")
    studies = catalogue.obs["study"].astype(str)
    for fold in range(2):
        held_out = studies.isin([*sorted(s for s in set(studies) if s.startswith("ENCSR"))[fold::3], "GSE122324"])
        held = catalogue[held_out]
        labels = held.obs["cell_type"].to_numpy(str)
        mixtures = sorted_mixtures(held, labels, np.zeros(held.n_obs), rng)
        yield Case("sorted to mixed sorted", f"hbcc/fold {fold}", catalogue[~held_out].copy(), *mixtures)


def cases(seed=0):
    rng = np.random.default_rng(seed)
    return [*measured_cohorts(), *mixed_cells(rng), *mixed_sorted(rng)]


def with_unknown_content(rng):
    """Cohorts with content that the reference lacks. `obs["unknown"]` is its true share of RNA."""
    line = real("cells/cellbench_celseq2")
    line = pd.Series(np.asarray(line[line.obs["cell_type"] == "H1975"].X.sum(axis=0)).ravel(), line.var_names)
    references = [(name, cell_reference(name)) for name in PBMC_REFERENCES]
    for source, study in [("linsley", "Linsley2014"), ("hoek", "Hoek2015")]:
        for name, reference in [*references, ("blood_studies", sorted_reference("blood_studies", study))]:
            bulk, truth = donor_mixtures(source, rng)
            bulk.obs["unknown"] = 0.0
            yield Case("nothing unknown", f"{name}/{source}", reference, bulk, truth, GROUPS[name])

            bulk = bulk[:, bulk.var_names.isin(line.index)].copy()
            bulk.obs["unknown"] = share = rng.uniform(0.1, 0.8, N_MIXTURES)
            tumour = line[bulk.var_names].to_numpy() / line[bulk.var_names].sum()
            known = bulk.X / bulk.X.sum(axis=1, keepdims=True)
            bulk.X = rng.poisson(2e7 * (known * (1 - share[:, None]) + np.outer(share, tumour)))
            yield Case("a cell line mixed in", f"{name}/{source}", reference, bulk, truth, GROUPS[name])

            for group, without in [("B", ("Neu", "DC")), ("Neu", ("DC",))]:
                bulk, truth = donor_mixtures(source, rng, without)
                bulk.obs["unknown"] = truth.pop(group)
                lacking = reference[reference.obs["cell_type"].astype(str).map(GROUPS[name]) != group].copy()
                lacking.uns.pop("multilevel", None)
                family = {"B": "B cells left out", "Neu": "neutrophils left out"}[group]
                yield Case(family, f"{name}/{source}", lacking, bulk, truth, GROUPS[name])


def pure_samples():
    """Sorted samples, each with its lineage, against references from other studies."""
    lineage = {"CD4": "T", "CD8": "T"}
    for source, study in [("linsley", "Linsley2014"), ("hoek", "Hoek2015")]:
        samples = sorted_reference(source)
        samples = samples[samples.obs.groupby("cell_type", observed=True).cumcount() < 2]
        labels = samples.obs["cell_type"].astype(str).map(GROUPS[source]).replace(lineage)
        references = {name: cell_reference(name) for name in PBMC_REFERENCES}
        for name, reference in (references | {"blood_studies": sorted_reference("blood_studies", study)}).items():
            groups = {label: lineage.get(group, group) for label, group in GROUPS[name].items()}
            kept = labels.isin(set(groups.values()) - {"DC"})
            truth = pd.get_dummies(labels[kept], dtype=float)
            yield Case("pure", f"{name}/{source}", reference, samples[kept].copy(), truth, groups)
