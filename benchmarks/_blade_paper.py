"""Figures 4 to 6 of the BLADE paper: simulations, mixtures of single cells, and real bulk samples."""

import itertools
import json

import numpy as np
import pandas as pd
from _common import DATA, real, table
from _paper_page import Claim, Section, figure, panels

import scsig

ENGINES = ["marginal", "variational"]
BASELINES = ["svr", "nnls"]
METHODS = [*ENGINES, *BASELINES]
NAMES = {"marginal": "Marginal", "variational": "Variational", "svr": "ν-SVR", "nnls": "NNLS"}
# Samples, genes, types and σ.
ALL_SIMULATIONS = [(5, 10, 20, 50, 100), (100, 200, 500, 1000), (2, 3, 5, 10, 20), (0.1, 0.2, 0.5, 0.75, 1, 1.25, 1.5)]
SOME_SIMULATIONS = [(20,), (200,), (3, 5, 10, 20), (0.1, 0.5, 1, 1.5)]
LINEAGES = {"CD4": "T", "CD8": "T", "Mono": "Myeloid", "DC": "Myeloid"}
PUBLISHED_GROUPS = {
    "B": ["NaiveB", "MemoryB", "Plasmablast"],
    "CD4": ["NaiveCD4T", "EMCD4T", "CMCD4T", "TRegs"],
    "CD8": ["NaiveCD8T", "MemoryCD8T", "NKT"],
    "Mono": ["CMonocytes", "NMonocyte"],
    "NK": ["NKcells"],
    "DC": ["mDC", "pDC"],
}
PURIFICATION = ["r_group", "r_across_genes", "log_rmse", "r_across_samples"]
MARKERS_PER_TYPE = 60


def deconvolve(bulk, reference, signature, *, genes=None, purify=True, layer=None):
    """Run every method, and return its fractions of cells. ``signature`` is in amounts per cell."""
    for engine in ENGINES:
        options = {"purify": purify, "purify_genes": genes, "layer": layer}
        scsig.tl.blade(bulk, reference, method=engine, key_added=engine, **options)
    for method in BASELINES:
        scsig.tl.deconvolve_linear(bulk, signature, method=method, per_cell=True, layer=layer)
    return {method: scsig.get.fractions(bulk, key=method) for method in METHODS}


def fraction_scores(fractions, truth):
    """RMSE over all values, and the mean over types of r across samples, where a constant estimate counts as 0."""
    scores = {}
    for method, found in fractions.items():
        by_type = scsig.metrics.score_fractions(found, truth)
        scores[method] = {"rmse": np.sqrt((by_type["rmse"] ** 2).mean()), "r": by_type["pearson"].fillna(0).mean()}
    return pd.DataFrame(scores).T.rename_axis("method")


def purification_scores(bulk, prior):
    """The mean over types of each measure, for both engines, the prior and the bulk itself."""
    scores = []
    for engine, label in itertools.product(ENGINES, prior.columns):
        purified = scsig.get.purified(bulk, label, key=engine)
        truth = bulk.to_df(f"true_{label}")[purified.var_names]
        found = scsig.metrics.score_purification(purified, truth, prior=prior[label], bulk=bulk)
        scores.append(found.rename(index={"purified": engine}))
    return pd.concat(scores).groupby(level=0).mean().loc[[*ENGINES, "prior", "bulk"]].rename_axis("method")


def wide(scores):
    """One row per case, and a column per measure and method."""
    scores = scores.unstack("method").reindex(columns=METHODS, level=1)
    titles = {"rmse": "RMSE", "r": "r"}
    return scores.set_axis([f"{NAMES[method]} {titles[measure]}" for measure, method in scores.columns], axis=1)


def purification_table(scores):
    titles = ["r of mean profile", "r across genes", "Log RMSE", "r across samples"]
    means = scores.groupby("method", sort=False).mean()[PURIFICATION].set_axis(titles, axis=1)
    return table(means.rename(index=str.capitalize).rename_axis(None))


def engine_claims(claim, wins, unit):
    """Judge a claim for the paper's inference, and again for the default engine."""
    return [Claim.counted(f"BLADE, {engine}: {claim}", wins(engine), unit) for engine in reversed(ENGINES)]


def beats_baselines(scores, measure):
    by_method = scores[measure].unstack("method") * (-1 if measure == "rmse" else 1)
    return lambda engine: by_method[engine] > by_method[BASELINES].max(axis=1)


def simulations(everything):
    cases = list(itertools.product(*(ALL_SIMULATIONS if everything else SOME_SIMULATIONS)))
    fractions, profiles = {}, {}
    for seed, case in enumerate(cases):
        size = dict(zip(["n_samples", "n_genes", "n_types", "sigma"], case, strict=True))
        bulk, log_mean, log_sd = scsig.datasets.blade_simulation(**size, rng=seed)
        found = deconvolve(bulk, scsig.pp.reference_from_moments(log_mean, log_sd), np.exp(log_mean))
        fractions[case] = fraction_scores(found, bulk.obsm["true_fractions"])
        profiles[case] = purification_scores(bulk, np.exp(log_mean))
    fractions, profiles = (pd.concat(part, names=["Samples", "Genes", "Types", "σ"]) for part in (fractions, profiles))
    means = fractions.groupby(["Types", "σ", "method"]).mean()

    fig, axes = panels(2, means.index.levshape[0])
    for column, (n_types, scores) in zip(axes.T, means.groupby("Types"), strict=True):
        errors = profiles.xs(n_types, level="Types").groupby(["method", "σ"])["log_rmse"].mean()
        for colour, method in enumerate(METHODS):
            column[0].plot(
                scores["r"].droplevel("Types").xs(method, level="method"), f".-C{colour}", label=NAMES[method]
            )
        for colour, engine in enumerate(ENGINES):
            column[1].plot(errors[engine] / errors["prior"], f".-C{colour}")
        column[1].axhline(1, color="grey", linewidth=0.5)
        column[0].set(title=f"{n_types} types", xlabel="σ", ylabel="r of fractions", ylim=(0, 1.02))
        column[1].set(xlabel="σ", ylabel="Profile error / prior's error")

    error = profiles["log_rmse"].unstack("method")
    claims = [
        *engine_claims(
            "a higher r than ν-SVR and NNLS at σ ≥ 0.5",
            beats_baselines(fractions.query("σ >= 0.5"), "r"),
            "simulations",
        ),
        *engine_claims(
            "a lower RMSE than both there", beats_baselines(fractions.query("σ >= 0.5"), "rmse"), "simulations"
        ),
        *engine_claims(
            "handles 20 types (r above 0.5)",
            lambda engine: fractions.query("Types == 20").xs(engine, level="method")["r"] > 0.5,
            "simulations",
        ),
        *engine_claims(
            "purified profiles are closer to the truth than the prior alone",
            lambda engine: error[engine] < error["prior"],
            "simulations",
        ),
    ]
    subset = (
        "All 700 simulations." if everything else f"{len(cases)} of the 700 simulations, with 20 samples and 200 genes."
    )
    text = [
        "## BLADE, Figure 4: simulations",
        f"{subset} Every method gets the true moments. r is Pearson's correlation across samples, averaged over types.",
        figure(fig, "blade_4", "Accuracy of fractions and profiles against σ, by number of types"),
        table(wide(means).reset_index(), index=False),
        "Purified profiles, averaged over types and simulations, beside the answers that need no model:",
        purification_table(profiles),
    ]
    return Section(text, claims)


def reference_of(cells, sample_key=None):
    """A fitted reference, and the types' mean counts per cell of its top markers."""
    reference = scsig.pp.pseudobulk(cells, "cell_type", sample_key=sample_key)
    scsig.tl.fit_multilevel(reference)
    scsig.tl.rank_markers(reference)
    markers = scsig.get.markers(reference, n=MARKERS_PER_TYPE)["gene"].unique()
    return reference, cells[:, markers].to_df().groupby(cells.obs["cell_type"], observed=True).mean().T


def relabelled(cells, groups):
    cells = cells[cells.obs["cell_type"].isin(groups)].copy()
    cells.obs["cell_type"] = cells.obs["cell_type"].astype(str).map(groups)
    return cells


def references():
    return json.loads((DATA / "panel.json").read_text())["references"]


def single_cell_mixtures(everything):
    cells, groups = real("cells/pbmc3k"), references()["pbmc3k"]["groups"]
    levels = [{label: LINEAGES.get(group, group) for label, group in groups.items()}, groups]
    levels.append({label: label for label in cells.obs["cell_type"].unique()})
    fractions, profiles, by_type = {}, {}, {}
    for level in levels:
        labelled, n_types = relabelled(cells, level), len(set(level.values()))
        reference, signature = reference_of(labelled)
        bulk = scsig.datasets.mix_cells(labelled, n_samples=100 if everything else 20)
        found, truth = deconvolve(bulk, reference, signature, genes=signature.index), bulk.obsm["true_fractions"]
        fractions[n_types], profiles[n_types] = fraction_scores(found, truth), purification_scores(bulk, signature)
        by_type[n_types] = [
            scsig.metrics.score_fractions(found[method], truth)["pearson"].fillna(0) for method in METHODS
        ]
    fractions, profiles = (pd.concat(part, names=["Types"]) for part in (fractions, profiles))

    fig, axes = panels(1, len(levels))
    for axis, (n_types, correlations) in zip(axes[0], by_type.items(), strict=True):
        for position, values in enumerate(correlations):
            axis.plot(position + np.linspace(-0.2, 0.2, len(values)), values, "o", markersize=4)
        axis.set(title=f"{n_types} types", ylabel="r of each type's fraction", ylim=(-0.3, 1.02))
        axis.set_xticks(range(len(METHODS)), NAMES.values())
    error = profiles["log_rmse"].unstack("method")
    claims = [
        *engine_claims("a higher r than ν-SVR and NNLS on mixed cells", beats_baselines(fractions, "r"), "levels"),
        *engine_claims(
            "profiles of mixed cells correlate with the truth above 0.7 across genes",
            lambda engine: profiles.xs(engine, level="method")["r_across_genes"] > 0.7,
            f"levels; the prior alone scores {profiles.xs('prior', level='method')['r_across_genes'].mean():.2f}",
        ),
        *engine_claims(
            "those profiles are closer to the truth than the prior alone",
            lambda engine: error[engine] < error["prior"],
            "levels",
        ),
    ]
    text = [
        "## BLADE, Figure 5: mixtures of single cells",
        f"{bulk.n_obs} mixtures of 100 cells from 10x Genomics' 3k PBMCs by the paper's recipe, at three levels of "
        "detail; the two coarser groupings are model-labelled. As in the paper, the reference comes from the same "
        f"cells. The baselines use each type's top {MARKERS_PER_TYPE} markers as counts per cell, and profiles are "
        "scored on those genes. The engines choose their own genes.",
        figure(fig, "blade_5", "Correlation of each type's estimated and true fractions, by method and level"),
        table(wide(fractions)),
        purification_table(profiles),
    ]
    return Section(text, claims)


def with_published_signature(bulk):
    """Deconvolve into the paper's own 15 types, and sum those into the measured ones."""
    log_mean, log_sd = (
        pd.read_csv(DATA / f"files/BLADE_PBMC_signature_{part}_level4.csv", index_col=0) for part in ("mean", "sd")
    )
    reference = scsig.pp.reference_from_moments(log_mean, log_sd)
    found = deconvolve(bulk, reference, np.expm1(log_mean).dropna(), purify=False, layer="tpm")
    return {
        method: pd.DataFrame({group: fractions[labels].sum(axis=1) for group, labels in PUBLISHED_GROUPS.items()})
        for method, fractions in found.items()
    }


def real_bulk(everything):
    bulk = real("bulk/finotello")
    truth = pd.read_csv(DATA / "bulk/finotello_truth.csv", index_col=0)
    estimates = {"published": with_published_signature(bulk)}
    for name, entry in references().items():
        cells = relabelled(real(f"cells/{name}"), entry["groups"])
        estimates[name] = deconvolve(bulk, *reference_of(cells, entry.get("sample_key")), purify=False, layer="tpm")
    truth = truth.div(truth.sum(axis=1), axis=0)
    scores = pd.concat({name: fraction_scores(found, truth) for name, found in estimates.items()}, names=["Reference"])

    fig, axes = panels(len(estimates), len(METHODS))
    for row, (name, found) in zip(axes, estimates.items(), strict=True):
        for axis, method in zip(row, METHODS, strict=True):
            for label in truth:
                axis.plot(truth[label], found[method].loc[truth.index, label], ".", label=label)
            axis.axline((0, 0), slope=1, color="grey", linewidth=0.5)
            axis.set(title=f"{NAMES[method]}, {name}", xlabel="Flow cytometry", ylabel="Estimate", ylim=(-0.03, 1))
    missed = {
        method: sum((found[method] < 0.005).to_numpy().sum() for found in estimates.values()) for method in METHODS
    }
    claims = [
        *engine_claims("a higher r than ν-SVR and NNLS on real bulk", beats_baselines(scores, "r"), "references"),
        *engine_claims("a lower RMSE than both there", beats_baselines(scores, "rmse"), "references"),
        *engine_claims(
            "misses fewer types than the baselines",
            lambda engine: [missed[engine] < missed[method] for method in BASELINES],
            "baselines; estimates below 0.5%: " + ", ".join(f"{NAMES[method]} {n}" for method, n in missed.items()),
        ),
    ]
    text = [
        "## BLADE, Figure 6: real bulk samples",
        "The paper's nine PBMC samples (Finotello 2019, GSE107572, as TPM) against flow cytometry of six types, scaled "
        "to sum to 1. The references are the paper's published signature of 15 types and three single-cell data "
        "sets (10x Genomics, Hao 2021, Kang 2018), grouped into the six types "
        "by model-labelled rules. None has the samples' neutrophils. "
        "These samples were at hand while both engines were developed, so they are no held-out test.",
        figure(fig, "blade_6", "Estimated fractions against flow cytometry, by method and reference"),
        table(wide(scores)),
    ]
    return Section(text, claims)
