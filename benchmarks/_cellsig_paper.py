"""Figure 5 of the cellsig paper: signatures from raw and from adjusted data."""

import warnings

import numpy as np
import pandas as pd
from _common import real, table
from _paper_page import Claim, Section, figure, panels

import scsig

SIZES = (50, 100, 200, 500, 1000, 2000)
METHODS = {"svr": "ν-SVR", "constrained": "Constrained", "llsr": "LLSR"}
SOURCES = {"raw": None, "adjusted": "adjusted"}
MEASURES = {"mae": "Mean absolute error", "jensen_shannon": "Jensen–Shannon divergence", "pearson": "Pearson's r"}
N_MIXTURES = 100


def leave_out(samples):
    """Mark a random third of the studies of each type, keeping every type on both sides."""
    has_type = pd.crosstab(samples.obs["study"], samples.obs["cell_type"]) > 0
    left_out = []
    for study in np.random.default_rng(0).permutation(has_type.index):
        wanted = has_type.loc[left_out].sum() < has_type.sum() / 3
        if (wanted & has_type.loc[study]).any() and has_type.drop([*left_out, study]).any().all():
            left_out.append(study)
    return samples.obs["study"].isin(left_out).to_numpy()


def split(name):
    """The catalogue to fit and the mixtures to test on, both on the genes that every mixture has."""
    samples = real(f"sorted/{name}")
    n_studies = samples.obs.groupby("cell_type", observed=True)["study"].nunique()
    samples = samples[samples.obs["cell_type"].isin(n_studies.index[n_studies > 1])]
    # A study with a small panel can inform the fit, but would leave the mixtures too few genes.
    wide = np.isfinite(samples.X).sum(axis=1) >= 1000
    tested = samples.obs_names.isin(samples.obs_names[wide][leave_out(samples[wide])])
    samples = samples[:, np.isfinite(samples.X[tested]).all(axis=0)]
    return (
        samples[~tested].copy(),
        scsig.datasets.mix_sorted(samples[tested], n_samples=N_MIXTURES),
        samples.obs[tested],
    )


def second_fold_change(profiles, cell_types):
    """The log2 ratio of each gene in its own type to the highest other type."""
    logs = np.log2(1 + profiles)
    own = logs.columns.to_numpy() == cell_types.to_numpy()[:, None]
    return logs.to_numpy()[own] - logs.mask(own).max(axis=1)


def measure(name, most_svr_genes):
    samples, mixtures, tested = split(name)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.adjust(samples)
    truth = mixtures.obsm["true_fractions"]
    left_out_means = pd.DataFrame({label: mixtures.to_df(f"true_{label}").mean() for label in truth})
    scores, markers = [], []
    for source, layer in SOURCES.items():
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That too few genes qualify.
            longest = scsig.tl.signature(samples, n_genes=SIZES[-1], layer=layer)
        for size in (size for size in SIZES if size <= len(longest)):
            signature, key = longest[:size], {"catalogue": name, "source": source, "size": size}
            highest = signature.idxmax(axis=1)
            ratios = {
                "own": second_fold_change(signature, highest).median(),
                "left_out": second_fold_change(left_out_means.loc[signature.index], highest).median(),
            }
            markers.append(key | ratios)
            for method in METHODS:
                bulk = mixtures[: most_svr_genes // size] if method == "svr" else mixtures
                bulk = bulk[:, signature.index].copy()
                scsig.tl.deconvolve_linear(bulk, signature, method=method)
                found = scsig.get.fractions(bulk, key=method, kind="rna").fillna(1 / truth.shape[1])
                per_mixture = scsig.metrics.score_fractions(found, bulk.obsm["true_fractions"], by="sample")
                scores.append(key | {"method": method} | dict(per_mixture.median()))
    design = {
        "Types": truth.shape[1],
        "Genes": samples.n_vars,
        "Studies fitted": samples.obs["study"].nunique(),
        "Studies left out": tested["study"].nunique(),
        "Samples left out": len(tested),
    }
    return pd.DataFrame(scores), pd.DataFrame(markers), pd.Series(design, name=name)


def plot(scores, markers):
    catalogues = scores["catalogue"].unique()
    fig, axes = panels(len(catalogues), len(MEASURES) + 1)
    for row, name in zip(axes, catalogues, strict=True):
        for source, dashes in zip(SOURCES, ("--", "-"), strict=True):
            chosen = "catalogue == @name and source == @source"
            for colour, (method, lines) in enumerate(scores.query(chosen).groupby("method")):
                for axis, column in zip(row, MEASURES, strict=False):
                    label = f"{METHODS[method]}, {source}"
                    axis.plot(lines["size"], lines[column], f"{dashes}C{colour}", marker=".", label=label)
            row[-1].plot(*markers.query(chosen)[["size", "left_out"]].to_numpy().T, f"{dashes}k", marker=".")
        for axis, title in zip(row, [*MEASURES.values(), "Second-fold-change, left out"], strict=True):
            axis.set(xscale="log", xlabel="Signature genes", ylabel=title, title=name)
            sizes = markers.query("catalogue == @name")["size"].unique()
            axis.set_xticks(sizes, sizes)
            axis.minorticks_off()
    return figure(fig, "cellsig_5", "Error and marker specificity against signature size, raw and adjusted")


def section(everything):
    most_svr_genes = N_MIXTURES * SIZES[-1] if everything else 50_000
    *parts, designs = zip(*(measure(name, most_svr_genes) for name in ("hbcc_subset", "blood_studies")), strict=True)
    scores, markers = map(pd.concat, parts)
    errors = scores.pivot(index=["catalogue", "size"], columns=["method", "source"], values="mae")
    ratios = markers.pivot(index=["catalogue", "size"], columns="source", values=["own", "left_out"])
    gain = (errors.xs("raw", axis=1, level=1) - errors.xs("adjusted", axis=1, level=1)).dropna()
    llsr = errors["llsr", "adjusted"].dropna().groupby("catalogue")
    specific = (ratios["left_out", "adjusted"] - ratios["left_out", "raw"]).dropna()
    claims = [
        Claim.counted(
            "cellsig: adjusted signatures give a lower error with ν-SVR and constrained least squares",
            gain[["svr", "constrained"]] > 0,
            "comparisons",
        ),
        Claim.counted(
            "cellsig: with LLSR they give a lower error at small sizes",
            gain.query("size <= 200")["llsr"] > 0,
            "signatures of up to 200 genes",
        ),
        Claim.counted(
            "cellsig: with LLSR the largest adjusted signature is worse than the smallest",
            llsr.last() > llsr.first(),
            "catalogues",
        ),
        Claim.counted(
            "cellsig: adjusted signatures have a higher second-fold-change",
            (ratios["own", "adjusted"] - ratios["own", "raw"]).dropna() > 0,
            f"signatures; in {(specific > 0).sum()} when measured on the left-out studies",
        ),
    ]
    errors, ratios = errors[list(METHODS)], ratios.reindex(columns=list(SOURCES), level=1)
    errors.columns = [f"{METHODS[method]}, {source}" for method, source in errors.columns]
    ratios.columns = [f"{source.capitalize()}, {where.replace('_', ' ')}" for where, source in ratios.columns]
    fewer = "" if everything else f" ν-SVR is slow, and gets the first {most_svr_genes:,} / size of the mixtures."
    text = [
        "## cellsig, Figure 5: raw and adjusted signatures",
        f"A random third of each type's studies is left out and mixed into {N_MIXTURES} samples with flat Dirichlet "
        "fractions. The other studies give signatures by the CIBERSORTx-style procedure, from raw counts and from "
        "`tl.adjust`. Only genes that all left-out samples measured are used, and a size is skipped where too few of "
        f"them pass the test. A mixture that gets no positive weight is scored as equal fractions. "
        f"The paper has 23 types.{fewer}",
        table(pd.DataFrame(designs)),
        plot(scores, markers),
        "Median over mixtures of the mean absolute error:",
        table(errors.reset_index(), index=False),
        "Median second-fold-change (log2) of the signature genes, in the signature's own values and in the left-out "
        "studies:",
        table(ratios.reset_index(), index=False, digits=2),
    ]
    return Section(text, claims)
