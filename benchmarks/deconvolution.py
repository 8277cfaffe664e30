"""Accuracy of tl.blade with its defaults: fractions, intervals, unknown content and purification."""

import itertools

import _testbed as testbed
import numpy as np
import pandas as pd
from _common import DATA, table, write_page
from scipy.optimize import nnls

import scsig
from scsig._deconvolution import simplex

PAPER_GRID = {
    "n_samples": [5, 10, 20, 50, 100],
    "n_genes": [100, 200, 500, 1000],
    "n_types": [2, 3, 5, 10, 20],
    "sigma": [0.1, 0.2, 0.5, 0.75, 1, 1.25, 1.5],
}


def deconvolve(case, bulk=None):
    if "multilevel" not in case.reference.uns:
        scsig.tl.fit_multilevel(case.reference)
    bulk = case.bulk if bulk is None else bulk
    scsig.tl.blade(bulk, case.reference, purify=False)
    return scsig.get.fractions(bulk, kind=case.kind)


def intervals(case, estimate):
    """Coverage and width for the measured groups, with the truth scaled to the estimate's total over them."""
    _, truth = case.grouped(estimate)
    members = case.grouped(pd.DataFrame(np.eye(estimate.shape[1]), columns=estimate.columns), totals=True).to_numpy().T
    covariance = case.bulk.obsm["blade_covariance" if case.kind == "cells" else "blade_rna_covariance"]
    variance = simplex.variance_of_totals(covariance.reshape(-1, *[estimate.shape[1]] * 2), members)
    totals = estimate.to_numpy() @ members.T
    lower, upper = simplex.interval(totals, variance, 0.9, case.bulk.uns["blade"]["hidden_sd"])
    truth = truth.loc[estimate.index].to_numpy() * totals.sum(axis=1, keepdims=True)
    return {"90% coverage": np.mean((lower <= truth) & (truth <= upper)), "width": np.mean(upper - lower)}


def fractions():
    rows, by_group, estimates, peers = [], [], {}, []
    for case in testbed.cases():
        estimate = estimates[case.name] = deconvolve(case)
        rows.append({"test": case.family, "pair": case.name, **case.score(estimate), **intervals(case, estimate)})
        if case.family == "panel":
            ours, truth = case.grouped(estimate)
            parts = {"bias": (ours - truth).mean(), "r": ours.corrwith(truth)}
            by_group.append(pd.DataFrame(parts).assign(cohort=case.name.split("/")[1]).rename_axis("group"))
            for file in (DATA.parent / "peers").glob(f"*__{case.name.replace('/', '__')}.csv"):
                peers.append({"tool": file.name.split("__")[0], **case.score(pd.read_csv(file, index_col=0))})
    rows = pd.DataFrame(rows)
    panel = rows[rows["test"] == "panel"].drop(columns="test").set_index("pair")
    tools = pd.concat([panel.assign(tool="scsig"), pd.DataFrame(peers)]).groupby("tool")
    tools = tools.agg(pairs=("r", "size"), RMSE=("RMSE", "mean"), r=("r", "mean")).query("pairs == 6")
    families = rows.groupby("test", sort=False)
    groups = pd.concat(by_group).groupby(["cohort", "group"])
    groups = groups.agg(**{"RMS bias": ("bias", lambda bias: np.sqrt(np.mean(bias**2))), "r": ("r", "mean")})
    units = {
        name: (estimates[f"{name}/finotello"] - estimates[f"{name}/finotello counts"]).abs().mean(axis=None)
        for name in testbed.PBMC_REFERENCES
    }
    return f"""
## Real cohorts

The panel pairs three single-cell PBMC references (10x Genomics, Hao 2021, Kang 2018) with two cohorts counted by
flow cytometry (Finotello 2019, Hoek 2015). Estimates are summed into the measured groups (a model-labelled
mapping), and both sides are rescaled to one. RMSE is over all values; r is across samples, averaged over groups.
The other tools' estimates are stored runs with their defaults. scsig's constants were chosen on this page's test
bed, panel included, so expect somewhat larger errors elsewhere.

{table(tools.sort_values("RMSE"))}

RMSE splits into the error of the cohort's mean (level) and of the samples around it (variation). Coverage and width
are those of the 90% intervals.

{table(panel)}

Where the error sits, over the three references:

{table(groups.reset_index(), index=False)}

Counts and TPM of the Finotello cohort give fractions that differ on average by
{", ".join(f"{value:.3f} ({name})" for name, value in units.items())}.

## The wider test bed

Mixtures are made from one study and deconvolved with a reference from others. The RNA mixtures of Tian 2019 are
shallow wells, a few of which contradict their design.

{table(families.mean(numeric_only=True).assign(pairs=families.size()))}
"""


def unknown_content():
    rows = []
    for case in testbed.with_unknown_content(np.random.default_rng(1)):
        score = case.score(deconvolve(case))
        found, truth = case.bulk.obs["blade_unexplained"], case.bulk.obs["unknown"]
        shares = {"true share": truth.mean(), "estimated share": found.mean(), "share RMSE": rmse(found, truth)}
        rows.append({"content": case.family, "RMSE": score["RMSE"], "r": score["r"], **shares})
    return f"""
## Content that the reference lacks

Mixtures of sorted blood cells, against four references from other studies. RMSE and r are of the known types'
relative fractions. Missing B cells and neutrophils are found by the markers of the ready-made blood reference, whose
studies include these sorted cells. So expect larger errors elsewhere.

{table(pd.DataFrame(rows).groupby("content", sort=False).mean())}
"""


def pure_samples():
    rows, related = [], {"T": "NK", "NK": "T", "Mono": "DC"}
    for case in testbed.pure_samples():
        alone = pd.concat([deconvolve(case, case.bulk[[name]].copy()) for name in case.bulk.obs_names])
        for mode, estimate in {"one at a time": alone, "as one cohort": deconvolve(case)}.items():
            lineages = estimate.T.groupby(case.groups).sum().T
            for name, own in case.truth.idxmax(axis=1).items():
                absent = lineages.loc[name].drop([own, related.get(own)], errors="ignore").max()
                rows.append({"samples": mode, "own lineage": lineages.loc[name, own], "largest absent": absent})
    rows = pd.DataFrame(rows)
    rows["own ≥ 0.9"], rows["absent ≤ 0.03"] = rows["own lineage"] >= 0.9, rows["largest absent"] <= 0.03
    return f"""
## Pure samples

{len(rows) // 2} pairs of a sorted sample and a reference from other studies: the mean share of RNA given to its own
lineage and to the largest distinct one, and how often each is within bounds. T and NK cells do not count as
distinct, nor monocytes and dendritic cells.

{table(rows.groupby("samples").mean())}
"""


def rmse(estimate, truth):
    return float(np.sqrt(np.mean((np.asarray(estimate) - np.asarray(truth)) ** 2)))


def weighted_nnls(bulk, log_mean):
    """NNLS reweighted by the true variances, which in this simulation are proportional to the squared means."""
    means, rows = np.exp(log_mean.to_numpy()), []
    for sample in bulk.X:
        weights = np.ones(means.shape[1])
        for _ in range(4):
            sd = np.sqrt(means**2 @ weights**2)
            weights = nnls(means / sd[:, None], sample / sd)[0]
        rows.append(weights / weights.sum())
    return rows


def simulate(rng, **size):
    bulk, log_mean, log_sd = scsig.datasets.blade_simulation(rng=rng, **size)
    scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd), purify=False)
    truth, (lower, upper) = bulk.obsm["true_fractions"], scsig.get.fraction_intervals(bulk)
    return size | {
        "scsig": rmse(scsig.get.fractions(bulk), truth),
        "weighted NNLS": rmse(weighted_nnls(bulk, log_mean), truth),
        "90% coverage": ((lower <= truth) & (truth <= upper)).mean(axis=None),
        "width": (upper - lower).mean(axis=None),
    }


def simulation():
    standard = pd.DataFrame([simulate(seed, log_mean_sd=sd) for sd in (1.5, 2) for seed in range(10)])
    standard = standard.groupby("log_mean_sd").mean().rename_axis("SD of log means")
    sizes = (dict(zip(PAPER_GRID, values, strict=True)) for values in itertools.product(*PAPER_GRID.values()))
    grid = pd.DataFrame([simulate(seed, **size) for seed, size in enumerate(sizes)])
    ratio = grid["scsig"] / grid["weighted NNLS"]
    cells = ratio.groupby([grid["n_types"], grid["sigma"]]).agg(lambda values: np.exp(np.log(values).mean())).unstack()
    return f"""
## The BLADE paper's simulation

Fraction RMSE at 20 samples, 500 genes, 10 types and σ = 1, over ten seeds. The paper gives the SD of the log means
both as 1.5 and as N(0, 2).

{table(standard, digits=4)}

Over the paper's {len(grid)} simulations at an SD of 1.5, scsig's RMSE as a multiple of that of NNLS weighted by the
true variances, by number of types and σ (geometric means).
It is lower in {(ratio < 1).mean():.0%} of the single runs, and at worst
{ratio.max():.2f} times as large.

{table(cells, digits=2)}

{table(grid.groupby("sigma")[["90% coverage", "width"]].mean().T)}
"""


if __name__ == "__main__":
    write_page("Deconvolution accuracy", fractions(), unknown_content(), pure_samples(), simulation())
