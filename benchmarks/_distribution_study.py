"""Figure 2 of the BLADE paper: which distribution describes expression."""

import numpy as np
import pandas as pd
from _common import real, table
from _paper_page import Claim, Section, figure, panels

import scsig

FAMILIES = {"normal": "Normal", "negative_binomial": "Negative binomial", "lognormal": "Log-normal"}
CONVOLUTIONS = {
    "lognormal": "Log-normal",
    "negative_binomial": "Negative binomial",
    "fenton_wilkinson": "Fenton–Wilkinson",
}
SCORINGS = {"Densities": False, "Rounded": True}


def per_family(cells, key, part):
    """A row per fitted pair of gene and type."""
    return pd.DataFrame({family: np.ravel(cells.varm[f"{key}_{family}_{part}"]) for family in FAMILIES}).dropna()


def convolutions(n_genes):
    """Fit mixtures of real sorted samples, whose fractions are known."""
    samples = real("sorted/hoek")
    bulk = scsig.datasets.mix_sorted(samples, n_samples=84)
    bulk = bulk[:, bulk.X.mean(axis=0) >= 5].copy()
    bulk.X *= np.median(samples.X.sum(axis=1)) / 1e6  # The negative binomial needs counts at their real depth.
    scsig.tl.fit_convolution(bulk, bulk.obsm["true_fractions"], genes=n_genes)
    parts = [(part, family) for part in ("log_likelihood", "rmse") for family in CONVOLUTIONS]
    return pd.DataFrame({(part, family): bulk.var[f"convolution_{family}_{part}"] for part, family in parts}).dropna()


def section(everything):
    cells = real("cells/pbmc3k")
    for key, rounded in SCORINGS.items():
        scsig.tl.fit_distributions(cells, rounded=rounded, key_added=key)
    likelihoods = {key: per_family(cells, key, "log_likelihood") for key in SCORINGS}
    summary = pd.concat({key: cells.uns[key]["summary"] for key in SCORINGS}).rename(index=FAMILIES)
    summary.columns = ["Mean log likelihood", "Share best", "Median mode error", "Mean mode error"]
    fits = convolutions(200 if everything else 40)

    fig, (row,) = panels(1, 4)
    for axis, (key, scores) in zip(row, likelihoods.items(), strict=False):
        axis.boxplot(scores.sub(scores["negative_binomial"], axis=0)[["normal", "lognormal"]], showfliers=False)
        axis.axhline(0, color="grey", linewidth=0.5)
        axis.set(title=key, xticklabels=["Normal", "Log-normal"], ylabel="Log likelihood − NB's")
    for axis, (part, title) in zip(row[2:], {"log_likelihood": "Log likelihood", "rmse": "RMSE"}.items(), strict=True):
        axis.plot(fits[part, "negative_binomial"], fits[part, "lognormal"], ".")
        axis.plot(*[fits[part, "lognormal"].agg(["min", "max"])] * 2, color="grey", linewidth=0.5)
        axis.set(title=f"{title} of convolutions", xlabel="Negative binomial", ylabel="Log-normal")
    row[3].set(xscale="log", yscale="log")

    mode_error = summary["Mean mode error"].unstack()
    best = "BLADE: the log-normal fits single cells best"
    claims = [
        Claim.counted(f"{best}, by its density", likelihoods["Densities"].idxmax(axis=1) == "lognormal", "fits"),
        Claim.counted(
            f"{best}, by the probability of the counts", likelihoods["Rounded"].idxmax(axis=1) == "lognormal", "fits"
        ),
        Claim.counted("BLADE: the normal fits them worst", likelihoods["Rounded"].idxmin(axis=1) == "normal", "fits"),
        Claim.counted("BLADE: the normal misses the mode by most", mode_error.idxmax(axis=1) == "Normal", "scorings"),
        Claim.counted(
            "BLADE: log-normal and negative-binomial convolutions fit about equally",
            (np.abs(np.log(fits["rmse", "lognormal"] / fits["rmse", "negative_binomial"])) < 0.05)
            & (np.abs(fits["log_likelihood", "lognormal"] - fits["log_likelihood", "negative_binomial"]) < 2),
            "genes (RMSE within 5% and log likelihood within 2)",
        ),
    ]
    medians = fits.median().unstack(0).loc[list(CONVOLUTIONS)].rename(index=CONVOLUTIONS)
    text = [
        "## BLADE, Figure 2: distributions",
        f"Raw counts of 10x Genomics' 3k PBMCs, for the {len(likelihoods['Rounded']):,} pairs of gene and type with an "
        "SD of at least 0.5. The paper compares densities with probabilities. Scoring each continuous distribution by "
        "its probability of rounding to the count compares like with like.",
        figure(fig, "blade_2", "Likelihoods of three distributions, and of two convolutions"),
        table(summary.rename_axis(["Scoring", "Family"]).reset_index(), index=False),
        f"The convolutions are fitted to {len(fits)} random genes above 5 CPM in 84 mixtures of six sorted "
        "types (Hoek 2015), in place of the paper's tumours with estimated fractions.",
        table(medians.set_axis(["Median log likelihood", "Median RMSE"], axis=1), digits=2),
    ]
    return Section(text, claims)
