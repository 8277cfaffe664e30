"""Power, false calls and speed of tl.differential_expression and tl.differential_abundance."""

import _planted as planted
import numpy as np
import pandas as pd
from _common import DATA, real, seconds, table, write_page
from scipy import stats

import scsig

LEVEL = 0.1
GROUPS = {"design": "~ group", "contrast": ("group", "case", "control")}
SEEDS = range(100, 102)
SPLITS = {"expression": 40, "abundance": 400}
FOLDS = (1.5, 2, 3, 5, 8)
INTERACTION = {"design": "~ group * arm", "contrast": [GROUPS["contrast"], ("arm", "second", "first")]}
SETTINGS = {
    "80 samples": {},
    "80, one type doubled": {"expansion": 2},
    "80, doubled, 1.5-fold": {"expansion": 2, "fold": 1.5},
    "20, doubled": {"expansion": 2, "n_samples": 20},
    "500, doubled": {"expansion": 2, "n_samples": 500},
    "10 pairs, doubled": {"expansion": 2, "n_samples": 20, "n_pairs": 10},
    "8 pairs and 24 others, doubled": {"expansion": 2, "n_samples": 40, "n_pairs": 8},
}
MIXED_SIZES = {
    "two groups of 40": {"expansion": 2},
    "interaction, one arm changes": {"n_samples": 120, "doses": (0, 0, 0, 1)},
    "interaction, both arms change": {"n_samples": 120, "doses": (0, 1, 0, 2)},
}


def expression(bulk, **options):
    """The calls for genes in types, and for genes."""
    scsig.tl.differential_expression(bulk, **GROUPS | options)
    return [scsig.get.differential_expression(bulk, by=by).query("qvalue < @LEVEL") for by in ("pair", "gene")]


def abundance(bulk, **options):
    scsig.tl.differential_abundance(bulk, **GROUPS | options)
    return scsig.get.differential_abundance(bulk).set_index("cell_type")


def interaction_calls(bulk):
    """Genes × types calls from least squares on the shares and their products with the group."""
    shares, case = scsig.get.fractions(bulk, kind="rna"), (bulk.obs["group"] == "case").to_numpy()
    x, y = np.hstack([shares, shares.to_numpy() * case[:, None]]), bulk.X / bulk.X.sum(axis=1, keepdims=True)
    solve, freedom = np.linalg.pinv(x), len(x) - x.shape[1]
    noise = np.linalg.norm(y - x @ (solve @ y), axis=0) / np.sqrt(freedom) + 1e-30
    t = (solve @ y / np.outer(np.linalg.norm(solve, axis=1), noise))[shares.shape[1] :]
    q = stats.false_discovery_control(2 * stats.t.sf(np.abs(t), freedom), axis=1)
    return pd.DataFrame(q.T < LEVEL, bulk.var_names, shares.columns)


def with_truth(pairs, truth):
    return pairs.assign(truth=truth.stack().loc[pd.MultiIndex.from_frame(pairs[["gene", "cell_type"]])].to_numpy())


def counts_of(bulk, truth):
    pairs, genes = expression(bulk, donor_key="donor")
    pairs = with_truth(pairs, truth)
    true, changed, baseline = pairs.query("truth != 0"), truth != 0, interaction_calls(bulk)[truth.columns]
    return pd.Series(
        {
            "planted": changed.sum().sum(),
            "called": len(pairs),
            "true": len(true),
            "signed": true.eval("truth * log2_fold_change > 0").sum(),
            "covered": true.eval("lower <= truth <= upper").sum(),
            "genes": len(genes),
            "true genes": changed.any(axis=1)[genes["gene"]].sum(),
            "planted genes": changed.any(axis=1).sum(),
            "baseline": baseline.sum().sum(),
            "true baseline": (baseline & changed).sum().sum(),
        }
    )


def rates(counts):
    return pd.DataFrame(
        {
            "found": counts["true"] / counts["planted"],
            "false": 1 - counts["true"] / counts["called"],
            "right sign": counts["signed"] / counts["true"],
            "covered": counts["covered"] / counts["true"],
            "genes found": counts["true genes"] / counts["planted genes"],
            "genes false": 1 - counts["true genes"] / counts["genes"],
            "baseline found": counts["true baseline"] / counts["planted"],
            "baseline false": 1 - counts["true baseline"] / counts["baseline"],
        }
    ).reset_index()


def planted_changes(donors):
    counts = {
        (name, label): sum(counts_of(*source.cohort(seed, **setting)) for seed in SEEDS)
        for name, source in donors.items()
        for label, setting in SETTINGS.items()
    }
    counts = pd.DataFrame(counts).T.rename_axis(["donors", "setting"])
    return f"""
## Planted changes

Each sample mixes five types, each from a random real donor. In the cases, {planted.CHANGED_GENES} genes of every type
change threefold, up or down. "Doubled" also doubles the myeloid cells of the cases. The donors are COVID-19 patients
(Schulte-Schrepping 2020), sorted blood cells (Linsley 2014), lupus patients with as few as five cells of a type (Kang
2018), and colon tumours (Lee 2020). The blood references come from other studies, and the colon reference from four
other patients. Each row sums {len(SEEDS)} cohorts.

"Found" and "false" count pairs of a gene and a type at q < {LEVEL}. "Right sign" and "covered", by the 90% interval,
are shares of the true calls. "Genes" count a change in any type. The baseline regresses each gene's CPM on the same
RNA shares and their products with the group, as TOAST does (Li et al. 2019), and ignores pairing.

The constants were chosen on mixtures of these four sets of donors, with other seeds.

{table(rates(counts), index=False, digits=2)}
"""


def mixed_sizes(donors):
    calls = {}
    for label, setting in MIXED_SIZES.items():
        cohorts = (source.cohort(SEEDS[0], fold=FOLDS, **setting) for source in donors.values())
        options = INTERACTION if "doses" in setting else {}
        calls[label] = pd.concat(with_truth(expression(bulk, **options)[0], truth) for bulk, truth in cohorts)
    calls = pd.concat(calls, names=["design", None]).reset_index("design")
    true = calls.query("truth != 0").reset_index(drop=True)
    true = true.assign(ratio=true.eval("log2_fold_change / truth"), covered=true.eval("lower <= truth <= upper"))
    by_size = true.groupby([true["truth"].round(1).rename("planted log2"), "design"])
    cells = by_size.apply(lambda own: f"{own['ratio'].median():.2f}, {own['covered'].mean():.0%} of {len(own)}")
    false = (calls["truth"] == 0).groupby(calls["design"], sort=False).mean()
    additive = (
        source.cohort(SEEDS[0], fold=FOLDS, n_samples=120, doses=(0, 1, 0.5, 1.5)) for source in donors.values()
    )
    in_types, in_bulk = np.sum([list(map(len, expression(bulk, **INTERACTION))) for bulk, _ in additive], axis=0)
    return f"""
## Sizes of changes

Here each changed gene has one of the folds {", ".join(map(str, FOLDS))}, up or down, in one cohort of each set of
donors. The interactions have four groups of 30. Where both arms change, the second changes twice as much on the log
scale. At most {false.max():.0%} of a design's calls are false. The constants were chosen on such cohorts, with other
seeds.

A cell gives the median of the estimate over the truth, and the share of true calls whose 90% interval holds the truth.
A small change is called only where it happens to look large, so its estimate is too high.

{table(cells.unstack()[list(MIXED_SIZES)])}

In a further cohort of each set, the genes change alike in both arms and also differ between the arms. No type has an
interaction then, but the bulk has. The calls are {in_bulk} genes, and {in_types} pairs of a gene and a type.
"""


def any_call(cohorts, **options):
    """How often there is a call, in the comparisons that ``cohorts(test)`` yields for each test."""
    of_genes = [[len(calls) > 0 for calls in expression(bulk, **options)] for bulk in cohorts("expression")]
    of_types = [abundance(bulk, **options)["qvalue"].min() < LEVEL for bulk in cohorts("abundance")]
    counts = {"a gene in a type": np.array(of_genes)[:, 0], "a gene": np.array(of_genes)[:, 1], "abundance": of_types}
    return {name: f"{np.sum(found)} of {len(found)}" for name, found in counts.items()}


def deconvolved(cohort, reference="pbmc3k+hao+kang", **options):
    bulk, samples = real(f"bed/cohorts/{cohort}"), real(f"bed/references/{reference}")
    if samples.uns.get("unit", "").startswith("mean profiles"):
        fitted = scsig.pp.reference_from_profiles(samples)
    else:
        fitted = scsig.tl.fit_multilevel(samples, copy=True)
    return scsig.tl.blade(bulk, fitted, purify="cohort", copy=True, **options)


def random_groups(bulk, split_donors=0.0):
    """Put whole donors in random groups, but for a share of them, whose samples go to both groups."""
    donors = pd.factorize(bulk.obs.get("donor", bulk.obs_names))[0]

    def cohorts(test):
        random = np.random.default_rng(100)
        for _ in range(SPLITS[test]):
            rank = random.permutation(donors.max() + 1)[donors]
            order = pd.Series(random.random(len(donors))).groupby(donors).rank().to_numpy(int)
            side = rank + order * (rank < split_donors * donors.max())
            bulk.obs["group"] = np.where(side % 2, "case", "control")
            yield bulk

    return cohorts


def small_groups(bulk, size):
    """Draw two groups of this size. The expression test is slow, so it is given fewer genes."""

    def cohorts(test):
        random, genes = np.random.default_rng(100), bulk[:, :: 4 if test == "expression" else bulk.n_vars]
        for _ in range(SPLITS[test]):
            drawn = genes[random.choice(bulk.n_obs, 2 * size, replace=False)].copy()
            drawn.obs["group"] = np.resize(["case", "control"], 2 * size)
            yield drawn

    return cohorts


def negative_controls(donors):
    mixtures = [source.cohort(100 + seed, fold=1, expansion=2)[0] for source in donors.values() for seed in range(5)]
    blood, tumours = deconvolved("cmipb_2022"), deconvolved("tcga_lusc", "lung_xing_states", malignant="Malignant")
    rows = {
        "random halves of 21 blood donors (CMI-PB 2022)": any_call(random_groups(blood), donor_key="donor"),
        "the same, with four donors in both groups": any_call(random_groups(blood, 0.2), donor_key="donor"),
        "random halves of 150 lung tumours (TCGA)": any_call(random_groups(tumours)),
        "six of those tumours against six others": any_call(small_groups(tumours, 6)),
        "mixtures whose cases have twice the myeloid cells": any_call(lambda test: mixtures),
    }
    return f"""
## Negative controls

The comparisons with any call at q < {LEVEL}. They should be at most a tenth, except for abundance in the last row. The
constants were chosen on other splits of the same cohorts.

{table(pd.DataFrame(rows).T.rename_axis("groups"))}
"""


def positive_controls():
    rows = {}
    for name in "cmipb_2020", "cmipb_2022", "sdy420":
        bulk, measured = deconvolved(name), pd.read_csv(DATA / f"bed/cohorts/{name}_truth.csv", index_col=0)
        measured = measured.rename(index=str).reindex(bulk.obs_names)
        share = (measured["Mono"] / measured.sum(axis=1)).groupby(bulk.obs["donor"], observed=True).transform("mean")
        bulk.obs["group"] = np.where(share > share.median(), "case", "control")
        found = abundance(bulk[share.notna()].copy(), donor_key="donor")
        others = found.drop("Mono").query("qvalue < @LEVEL").index
        estimated = scsig.get.fractions(bulk)["Mono"].groupby(bulk.obs["donor"], observed=True).transform("mean")
        logs = np.log(scsig.get.fractions(bulk)["Mono"])[share.notna()]
        of_donors = logs.groupby([bulk.obs["group"], bulk.obs["donor"]], observed=True).mean()
        rows[name] = {
            "donors": bulk.obs["donor"][share.notna()].nunique(),
            "r with cytometry": round(estimated.corr(share), 2),
            "log2 fold change": round(found.at["Mono", "log2_fold_change"], 2),
            "p": f"{found.at['Mono', 'pvalue']:.1g}",
            "q": f"{found.at['Mono', 'qvalue']:.2g}",
            "p of a t-test": f"{stats.ttest_ind(of_donors['case'], of_donors['control']).pvalue:.1g}",
            "other types called": ", ".join(others) or "none",
        }
    bulk = deconvolved("cmipb_2020")
    _, genes = expression(bulk, design="~ sex", contrast=("sex", "Male", "Female"), donor_key="donor")
    sex = genes.set_index("gene").reindex(["XIST", "RPS4Y1", "DDX3Y", "KDM5D", "UTY", "EIF1AY"])
    sex = sex.assign(q=sex["qvalue"].map("{:.0e}".format))[["log2_fold_change", "q", "cell_type"]]
    return f"""
## Positive controls

Monocytes in the donors with more of them by cytometry, against the other half. The test can find only what the
estimated fractions hold, so r gives their correlation with cytometry across donors. The baseline is a t-test of
the donors' log fractions.

{table(pd.DataFrame(rows).T.rename_axis("cohort"))}

Men against women, among 16 donors of CMI-PB 2020. These genes differ in every type, and must not be traced to one.

{table(sex, digits=1)}
"""


def speed():
    rows = []
    for n_samples, n_genes, n_types in (20, 2_000, 5), (200, 20_000, 10), (1_000, 20_000, 10):
        bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_samples=n_samples, n_genes=n_genes, n_types=n_types)
        bulk.layers.clear()
        bulk.obs["group"] = np.resize(["case", "control"], n_samples)
        scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd), purify="cohort")
        tests = {"expression, s": scsig.tl.differential_expression, "abundance, s": scsig.tl.differential_abundance}
        times = {name: seconds(lambda test=test, bulk=bulk: test(bulk, **GROUPS), 1) for name, test in tests.items()}
        rows.append({"samples": n_samples, "genes": n_genes, "types": n_types} | times)
    return f"## Speed\n\nSimulated cohorts. Nothing is compiled.\n\n{table(pd.DataFrame(rows), index=False, digits=2)}"


if __name__ == "__main__":
    donors = planted.donors()
    sections = planted_changes(donors), mixed_sizes(donors), negative_controls(donors), positive_controls(), speed()
    write_page("Comparing groups", *sections)
