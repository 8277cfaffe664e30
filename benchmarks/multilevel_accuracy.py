"""Check the multilevel fit against simulated truth and against studies that it has not seen."""

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from _common import real, table, write_page
from scipy.stats import norm

import scsig
from scsig._data.source import Source
from scsig._reference.reference import load_reference

MULTI_TYPE_STUDIES = ["Hoek2015", "Leucegene", "Linsley2014"]
# Each pair of studies keeps one type in common.
UNBALANCED = {"Hoek2015": ["B", "T"], "Leucegene": ["Monocyte", "B"], "Linsley2014": ["Neutrophil", "Monocyte", "T"]}
N_FOLDS = 8
N_SHUFFLES = 20
CELLS = {
    **{name: {} for name in ("pbmc3k", "hao", "cellbench_celseq2", "cellbench_dropseq")},
    **{name: {"sample_key": "donor"} for name in ("kang", "kang_interferon")},
    "pancreas": {"study_key": "study"},
}


def rmse(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


def scaled(samples):
    return samples.to_df().div(samples.obs["size_factor"], axis="index")


def means_by(samples, *keys):
    return scaled(samples).groupby([samples.obs[key].astype(str) for key in keys]).mean()


def fitted(samples, **options):
    return scsig.tl.fit_multilevel(samples.copy(), copy=True, **options)


def simulation(unlinked=False, **design):
    rows = []
    for seed in range(3):
        samples = scsig.datasets.catalogue(n_genes=1000, rng=seed, **design)
        if unlinked:
            samples = samples[(samples.obs["cell_type"].cat.codes < 3) == (samples.obs["study"].cat.codes < 2)].copy()
        samples.obs["size_factor"] = samples.obs["true_size_factor"]
        fit, truth = fitted(samples), samples.varm["true_log_mean"]
        error = fit.varm["multilevel_mean"] - truth
        z = (error / fit.varm["multilevel_sd"]).stack().dropna()
        reference = load_reference(Source(fit))
        pairs = zip(*np.tril_indices(len(reference.cell_types), -1), strict=True)
        contrast_z = pd.concat((error.iloc[:, a] - error.iloc[:, b]) / reference.contrast_sd(a, b) for a, b in pairs)
        half_a_count = 0.5 / samples.obs["size_factor"].groupby(samples.obs["cell_type"].astype(str)).sum()
        pooled = np.log(means_by(samples, "cell_type").T + half_a_count)
        rows.append(
            {
                "80% intervals cover, %": 100 * np.mean(z.abs() < norm.ppf(0.9)),
                "Those of contrasts, %": 100 * np.mean(contrast_z.dropna().abs() < norm.ppf(0.9)),
                "RMSE, fit": rmse(error),
                "RMSE, pooled": rmse(pooled - truth),
                "Estimated r": fit.uns["multilevel"]["study_correlation"],
            }
        )
    return pd.DataFrame(rows).mean()


def left_out_studies(samples):
    profiles = np.log1p(means_by(samples, "study", "cell_type"))
    expressed = scaled(samples).median() > 10
    studies = samples.obs.groupby("study", observed=True)["cell_type"].first().sort_values(kind="stable").index
    rows = []
    for fold in range(N_FOLDS):
        left_out = studies[fold::N_FOLDS]
        fit = fitted(samples[~samples.obs["study"].isin(left_out)])
        pooled, of_studies = np.log1p(means_by(fit, "cell_type")), profiles.drop(left_out).groupby("cell_type").mean()
        for (_, cell_type), seen in profiles.loc[left_out].iterrows():
            model = {
                part: np.log1p(np.exp(fit.varm[f"multilevel_{part}"][cell_type])) for part in ("mean", "q10", "q90")
            }
            plain = {"pooled": pooled.loc[cell_type], "studies": of_studies.loc[cell_type]}
            rows.append(pd.DataFrame({"seen": seen, "type": cell_type} | model | plain)[expressed].dropna())
    rows = pd.concat(rows)
    sorted_nk = rows["type"].str.startswith("nk")
    return pd.DataFrame.from_dict(
        {
            name: {
                "10–90% interval covers, %": 100 * part["seen"].between(part["q10"], part["q90"]).mean(),
                "RMSE, fit": rmse(part["mean"] - part["seen"]),
                "RMSE, mean of study means": rmse(part["studies"] - part["seen"]),
                "RMSE, pooled": rmse(part["pooled"] - part["seen"]),
            }
            for name, part in {
                "All types": rows,
                "NK types (3 studies each)": rows[sorted_nk],
                "Others": rows[~sorted_nk],
            }.items()
        },
        orient="index",
    )


def second_fold_changes(samples):
    means = np.log2(1 + means_by(samples, "cell_type").T)
    return pd.DataFrame({name: means[name] - means.drop(columns=name).max(axis="columns") for name in means})


def markers_in_left_out_study(samples, study):
    seen, rest = samples[samples.obs["study"] == study], samples[samples.obs["study"] != study]
    types = sorted(set(seen.obs["cell_type"]) & set(rest.obs["cell_type"]))
    fit = fitted(rest[rest.obs["cell_type"].isin(types)])
    scsig.tl.rank_markers(fit)
    scores = {"scsig": fit.varm["rank_markers_score"], "Pooled means": second_fold_changes(fit)}
    logs = ad.AnnData(np.log1p(scaled(fit)).fillna(0), obs=fit.obs)
    for method in ("t-test", "wilcoxon"):
        sc.tl.rank_genes_groups(logs, "cell_type", method=method)
        scores[f"scanpy {method}"] = sc.get.rank_genes_groups_df(logs, None).pivot(index="names", columns="group")[
            "scores"
        ]
    kept = second_fold_changes(seen[seen.obs["cell_type"].isin(types)])
    return {
        f"Without {study}, top {n}": {
            method: np.mean([kept.loc[score[name].nlargest(n).index, name].mean() for name in types])
            for method, score in scores.items()
        }
        for n in (10, 50)
    }


def unbalanced_design(samples):
    types = ["B", "Monocyte", "Neutrophil", "T"]
    samples = samples[samples.obs["study"].isin(MULTI_TYPE_STUDIES) & samples.obs["cell_type"].isin(types)]
    balanced = np.log1p(means_by(samples, "study", "cell_type")).groupby("cell_type").mean().T
    expressed = scaled(samples).median() > 10
    thinned = samples[[name in UNBALANCED[study] for study, name in samples.obs[["study", "cell_type"]].to_numpy()]]
    fits = {"Correlation estimated": fitted(thinned), "Correlation 0": fitted(thinned, study_correlation=0)}
    estimates = {name: np.log1p(np.exp(fit.varm["multilevel_mean"])) for name, fit in fits.items()}
    estimates["Mean of study means"] = np.log1p(means_by(thinned, "study", "cell_type")).groupby("cell_type").mean().T
    first, second = np.tril_indices(len(types), -1)
    errors = {name: (estimate - balanced)[expressed].to_numpy() for name, estimate in estimates.items()}
    return pd.DataFrame(
        {
            "r": {name: fit.uns["multilevel"]["study_correlation"] for name, fit in fits.items()},
            "RMSE of contrasts": {name: rmse(error[:, first] - error[:, second]) for name, error in errors.items()},
        }
    )


def sure_markers(cells, **keys):
    fit = fitted(scsig.pp.pseudobulk(cells, "cell_type", **keys))
    scsig.tl.rank_markers(fit)
    return int((scsig.get.markers(fit)["lower_bound"] > 0).sum())


def shuffled_labels(name, **keys):
    cells = real(f"cells/{name}")
    true, shuffled = sure_markers(cells, **keys), []
    for seed in range(4000, 4000 + N_SHUFFLES):
        cells.obs["cell_type"] = np.random.default_rng(seed).permutation(cells.obs["cell_type"].to_numpy())
        shuffled.append(sure_markers(cells, **keys))
    return {"True labels": true, "Shuffled, mean": np.mean(shuffled), "Shuffled, most": max(shuffled)}


if __name__ == "__main__":
    designs = {
        "Deep bulk, 8 unbalanced studies": {"depth": 1e6},
        "Shallow pseudobulk (2 counts a gene)": {"depth": 2e3},
        "3 studies of all 5 types": {"n_studies": 3, "types_per_study": 5},
        "2 studies of all 5 types": {"n_studies": 2, "types_per_study": 5},
        "2 unlinked pairs of studies, 3 types each": {
            "unlinked": True,
            "n_studies": 4,
            "n_types": 6,
            "types_per_study": 6,
        },
    }
    hbcc, blood = real("sorted/hbcc_subset"), real("sorted/blood_studies")
    for samples in (hbcc, blood):
        scsig.pp.size_factors(samples)
    shared = means_by(blood, "study").loc[MULTI_TYPE_STUDIES].notna().all()
    blood = blood[:, blood.var_names[shared][::2]].copy()
    markers = pd.concat([pd.DataFrame(markers_in_left_out_study(blood, study)).T for study in MULTI_TYPE_STUDIES])
    markers.loc["Mean"] = markers.mean()
    write_page(
        "Accuracy of the multilevel fit",
        "## Known truth",
        "`datasets.catalogue` with 80 samples and 1,000 genes, averaged over three seeds. The true correlation r is "
        "0.7. The simulator departs from the model: its types share each gene's study SD and most of its abundance.",
        table(pd.DataFrame({name: simulation(**design) for name, design in designs.items()}).T),
        "## Sure markers with true and with shuffled labels",
        f"Genes whose lower bound is above 0, under the authors' labels and in {N_SHUFFLES} shuffles of them. The "
        "variance of a small cluster, the discounted event, the wider prior of bursty genes and the default r were "
        "chosen with these files in view, on other shuffles.",
        table(pd.DataFrame.from_dict({name: shuffled_labels(name, **keys) for name, keys in CELLS.items()}, "index")),
        "## Left-out studies",
        f"The 51 studies of `hbcc_subset` are left out in {N_FOLDS} folds, on every sixth gene. The target is log(1 "
        "+ mean scaled count) of each type in a left-out study, for genes with a median above 10. Most of the error "
        "is the left-out study's own effect, which no method can predict. The floor on the scales of studies was "
        "chosen on these data.",
        table(left_out_studies(hbcc[:, ::6].copy())),
        "## Markers in a study that did not choose them",
        "Mean second-fold-change, in log2 of 1 + mean scaled count, that each type's top markers keep in a left-out "
        "study of `blood_studies`, on every second gene that its three multi-type studies share. These data also "
        "guided the defaults `level` and `background` of `rank_markers`.",
        table(markers, digits=2),
        "## Correlated study effects in an unbalanced design",
        "Three studies of `blood_studies` have B cells, monocytes, neutrophils and T cells. Five of those twelve "
        "pairs of study and type are dropped. The target is each difference between two types in the complete "
        "design, for genes with a median above 10.",
        table(unbalanced_design(blood)),
    )
