"""Comparisons of groups, on simulated cohorts whose changes are known."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig

TYPES = ["A", "B", "C/D", "E", "F"]
GROUPS = {"design": "~ group", "contrast": ("group", "case", "control")}
N_GENES = 1000


class World:
    """Five types with 40 markers each. The reference misses every profile by a log SD of 0.3."""

    def __init__(self, n_samples=60, seed=0, concentration=(6, 8, 5, 6, 5), more=1.0):
        self.random = random = np.random.default_rng(seed)
        self.case = np.arange(n_samples) % 2 == 1
        log_mean = random.normal(4, 1, (N_GENES, 1)) + random.normal(0, 0.5, (N_GENES, 5))
        log_mean[np.arange(200), np.arange(200) % 5] += 4
        self.log_mean = pd.DataFrame(log_mean, [f"gene{i}" for i in range(N_GENES)], TYPES)
        self.logs = log_mean + random.normal(0, 0.3, log_mean.shape) + random.normal(0, 0.15, (n_samples, N_GENES, 5))
        amounts = random.gamma(concentration, size=(n_samples, 5))
        amounts[self.case, 0] *= more
        self.amounts = amounts
        self.obs = pd.DataFrame({"group": np.where(self.case, "case", "control"), "donor": np.arange(n_samples) // 2})
        self.planted = pd.DataFrame(0.0, self.log_mean.index, TYPES)

    def change(self, genes, cell_types, log2, exposure=None):
        for name in cell_types:
            self.planted.iloc[genes, TYPES.index(name)] = log2
            dose = self.case if exposure is None else exposure
            self.logs[:, genes, TYPES.index(name)] += np.outer(dose, np.log(2) * np.broadcast_to(log2, len(genes)))
        return self

    def bulk(self, types=TYPES, **options):
        total = np.einsum("st,sgt->sg", self.amounts, np.exp(self.logs))
        counts = self.random.poisson(total / total.sum(axis=1, keepdims=True) * 3e6).astype(float)
        bulk = ad.AnnData(counts, self.obs.rename(index=str), self.log_mean[[]])
        means = self.log_mean[types]
        scsig.tl.blade(bulk, scsig.pp.reference_from_moments(means, 0 * means + 0.2), **options)
        return bulk

    def plant_in_two_types(self):
        folds = np.tile([1.6, -1.6], 20)
        return self.change(np.arange(300, 340), ["B"], folds).change(np.arange(400, 440), ["C/D"], folds)

    def calls(self, bulk, **design):
        table = expression(bulk, **design).query("qvalue < 0.1")
        return table.assign(truth=[self.planted.at[pair] for pair in zip(table.gene, table.cell_type, strict=True)])


def expression(bulk, by="pair", **design):
    return scsig.get.differential_expression(
        scsig.tl.differential_expression(bulk, **GROUPS | design, copy=True), by=by
    )


def abundance(bulk, **design):
    tested = scsig.tl.differential_abundance(bulk, **GROUPS | design, copy=True)
    return scsig.get.differential_abundance(tested).set_index("cell_type")


@pytest.fixture(scope="module")
def world():
    return World(seed=10, more=2.5).plant_in_two_types()


@pytest.fixture(scope="module")
def bulk(world):
    return world.bulk(hierarchy={"AB": ["A", "B"], "rest": ["C/D", "E", "F"]})


def test_one_types_expansion_does_not_make_the_others_fall(bulk):
    table = abundance(bulk, level=0.99)
    assert table.at["A", "lower"] < np.log2(2.5) < table.at["A", "upper"]
    assert table.index[table["qvalue"] < 0.05].tolist() == ["A", "AB"]
    assert table.index[table["is_parent"]].tolist() == ["AB", "rest"]
    fractions = scsig.get.fractions(bulk).groupby(bulk.obs["group"]).mean()
    assert (fractions.loc["case"] < fractions.loc["control"]).sum() == 4


def test_random_groups_seldom_differ_in_abundance_and_intervals_cover():
    bulk, random = World(n_samples=20).bulk(purify=False), np.random.default_rng(0)
    tables = []
    for _ in range(60):
        bulk.obs["group"] = random.permutation(bulk.obs["group"])
        tables.append(abundance(bulk))
    assert np.mean([table["qvalue"].min() < 0.1 for table in tables]) <= 0.15
    assert 0.87 < pd.concat(tables).eval("lower <= 0 <= upper").mean() < 0.995


def test_pairs_find_a_change_in_abundance_that_donors_hide():
    world = World(n_samples=6, concentration=(3, 3, 3, 3, 3))
    world.amounts = world.amounts[::2].repeat(2, axis=0) * world.random.lognormal(0, 0.03, (6, 5))
    world.amounts[world.case, 0] *= 2
    bulk = world.bulk(purify=False)
    assert abundance(bulk, donor_key="donor").at["A", "qvalue"] < 0.1 < abundance(bulk).at["A", "qvalue"]


def test_a_sample_with_unsure_fractions_weighs_less(bulk):
    spoilt = bulk.copy()
    spoilt.obsm["blade_fractions"].iloc[:4:2] = [0.02, 0.92, 0.02, 0.02, 0.02]
    unsure = spoilt.copy()
    unsure.obsm["blade_own_covariance"][:4:2] = 100 * np.eye(5).ravel()
    clean, trusted, doubted = (abundance(data).at["B", "log2_fold_change"] for data in (bulk[4:], spoilt, unsure))
    assert abs(doubted - clean) < abs(trusted - clean) / 2


def test_errors_that_grow_with_the_fraction_do_not_shrink_a_change_in_abundance():
    world = World(n_samples=200, seed=20, concentration=(1.5,) * 5, more=3)
    bulk = world.bulk(purify=False)
    fractions = scsig.get.fractions(bulk).to_numpy()
    bulk.obsm["blade_own_covariance"] = (fractions[:, :, None] ** 2 * np.eye(5)).reshape(200, -1)
    logs = pd.DataFrame(np.log2(world.amounts)).groupby(world.case).mean().diff().iloc[1]
    assert abundance(bulk).at["A", "log2_fold_change"] == pytest.approx(logs[0] - logs[1:].mean(), abs=0.15)


def test_changes_are_found_in_their_type_with_their_size(world, bulk):
    calls = world.calls(bulk)
    true = calls.query("truth != 0")
    assert len(true) > 0.6 * 80
    assert len(true) > 0.88 * len(calls)
    assert (np.sign(true["log2_fold_change"]) == np.sign(true["truth"])).all()
    assert true.eval("lower <= truth <= upper").mean() > 0.85
    assert (true["upper"] - true["lower"]).median() < 1.6
    genes = expression(bulk, "gene").set_index("gene").query("cell_type in ['B', 'C/D']")
    assert (world.planted.abs().idxmax(axis=1)[genes.index] == genes["cell_type"]).mean() > 0.9


def test_a_gene_that_holds_most_of_a_types_rna_does_not_shrink_its_other_changes():
    world = World(n_samples=100, seed=16)
    world.log_mean.iloc[1, 1] = world.logs[:, 1, 1] = np.log(2 * np.exp(world.log_mean["B"]).sum())
    true = world.calls(world.change(np.arange(300, 340), ["B"], 1.2).bulk(purify="cohort")).query("truth != 0")
    assert len(true) > 30
    assert true["log2_fold_change"].median() == pytest.approx(1.2, rel=0.2)


@pytest.mark.parametrize("n_samples", [20, 300])
def test_composition_alone_changes_no_gene(n_samples):
    bulk = World(n_samples, more=3).bulk(purify="cohort")
    assert expression(bulk, "gene")["qvalue"].min() > 0.05
    assert expression(bulk)["qvalue"].min() > 0.1


def test_a_change_in_every_type_is_not_pinned_on_one():
    bulk = World(seed=1).change(np.arange(500, 510), TYPES, 5).bulk(purify="cohort")
    genes = expression(bulk, "gene").head(10)
    assert set(genes["gene"]) == {f"gene{i}" for i in range(500, 510)}
    assert (genes["cell_type"] == "several").all()
    np.testing.assert_allclose(genes["log2_fold_change"], 5, atol=0.3)


def test_the_type_is_unresolved_where_all_samples_are_mixed_alike():
    world = World(n_samples=12, concentration=(3000,) * 5)
    world.log_mean.iloc[300:320] = world.logs[:, 300:320] = 5.0
    bulk = world.change(np.arange(300, 320), ["B"], 1.6).bulk(purify="cohort")
    genes = expression(bulk, "gene").set_index("gene").loc[world.planted.index[300:320]]
    assert (genes["qvalue"] < 0.1).all()
    assert (genes["cell_type"] == "unresolved").all()
    assert (expression(bulk)["qvalue"] < 0.1).sum() == 0


def test_a_programme_that_also_varies_within_groups_is_not_removed_as_noise():
    world = World(seed=2)
    state = world.case + world.random.normal(0, 0.6, len(world.case))
    world.change(np.arange(300, 700), TYPES, world.random.choice([-0.6, 0.6], 400), state)
    genes = expression(world.bulk(purify="cohort"), "gene").set_index("gene")
    changed = world.planted["A"][genes.index] != 0
    assert (genes["qvalue"][changed] < 0.1).mean() > 0.9
    assert changed[genes["qvalue"] < 0.1].mean() > 0.85


def test_noise_that_genes_share_costs_little_power():
    world = World(seed=3).plant_in_two_types()
    world.logs += (world.random.normal(0, 0.25, (60, 3)) @ world.random.normal(size=(3, N_GENES)))[:, :, None]
    calls = world.calls(world.bulk(purify="cohort"))
    assert (calls["truth"] != 0).sum() > max(0.5 * 80, 0.85 * len(calls))


def test_a_numeric_effect_is_per_unit():
    world = World(n_samples=100, seed=4)
    world.obs["age"] = world.random.uniform(20, 80, 100)
    world.change(np.arange(300, 340), ["B"], np.tile([0.04, -0.04], 20), world.obs["age"] - 50)
    world.amounts[:, 3] *= 2 ** (0.03 * world.obs["age"] - 1.5)
    bulk, design = world.bulk(purify="cohort"), {"design": "~ group + age", "contrast": "age"}
    true = world.calls(bulk, **design).query("truth != 0")
    assert len(true) > 30
    assert true.eval("log2_fold_change / truth").median() == pytest.approx(1, abs=0.25)
    assert abundance(bulk, **design).at["E", "log2_fold_change"] == pytest.approx(0.03, abs=0.01)


def test_an_interaction_is_told_from_the_main_effects_in_repeated_samples():
    world = World(n_samples=120, seed=5)
    late, treated = world.case, (world.obs["donor"] % 2 == 1).to_numpy()
    world.obs = world.obs.assign(day=np.where(late, 7, 0), arm=np.where(treated, "vaccine", "placebo"))
    world.logs += world.random.normal(0, 0.3, (60, N_GENES, 1)).repeat(2, axis=0)
    world.change(np.arange(400, 440), ["E"], 1.6, late).change(np.arange(500, 540), ["A"], 1.6, treated)
    world.planted[:] = 0
    world.change(np.arange(300, 340), ["B"], 1.3, late & treated)
    design = {"design": "~ arm * day", "contrast": [("arm", "vaccine", "placebo"), ("day", 7, 0)], "donor_key": "donor"}
    calls = world.calls(world.bulk(purify="cohort"), **design)
    assert (calls["truth"] != 0).sum() > max(30, 0.85 * len(calls))
    assert calls.query("truth != 0")["log2_fold_change"].median() == pytest.approx(1.3, abs=0.4)


@pytest.mark.parametrize(
    ("late_dose", "log2", "in_all_types"),
    [((0, 1), 2.5, 0), ((0, 1), -2.5, 0), ((-1, 0), -2.5, 0), ((1, 2), 1.5, 0), ((0, 1), -2, 1.5)],
    ids=["one arm rises", "one arm falls", "the other arm rises", "both arms rise", "one falls while all types rise"],
)
def test_an_interaction_has_its_size_within_the_type_whatever_its_shape(late_dose, log2, in_all_types):
    world = World(n_samples=120, seed=13)
    world.obs["arm"] = world.obs["donor"] % 2
    world.logs[world.case, 300:360] += np.log(2) * in_all_types
    world.change(np.arange(300, 360), ["B"], log2, world.case * np.take(late_dose, world.obs["arm"]))
    design = {"design": "~ arm * group", "contrast": [("arm", 1, 0), GROUPS["contrast"]]}
    true = world.calls(world.bulk(purify="cohort"), **design).query("truth != 0")
    assert len(true) > 30
    assert true["log2_fold_change"].median() == pytest.approx(log2, rel=0.2)
    assert true.eval("lower <= truth <= upper").mean() >= 0.9


def test_a_type_that_takes_over_a_gene_in_both_arms_is_not_mistaken_for_a_rarer_one():
    world = World(n_samples=120, seed=17, concentration=(2, 14, 5, 6, 2))
    world.obs["arm"] = world.obs["donor"] % 2
    world.change(np.arange(300, 360), ["B"], 3, world.case * (1 + world.obs["arm"]))
    world.change(np.arange(400, 430), ["A"], 3, world.case * world.obs["arm"])
    calls = world.calls(world.bulk(purify="cohort"), design="~ arm * group", contrast="arm:group")
    assert (calls["truth"] != 0).mean() > 0.9
    assert (calls.query("truth != 0")["cell_type"] == "B").sum() > 30


def test_two_main_effects_in_one_type_are_no_interaction_in_it():
    world = World(n_samples=120, seed=19)
    world.obs["arm"] = world.obs["donor"] % 2
    world.change(np.arange(300, 400), ["B"], np.tile([2, -2], 50), world.case + 0.7 * world.obs["arm"])
    bulk, design = world.bulk(purify="cohort"), {"design": "~ arm * group", "contrast": "arm:group"}
    assert (expression(bulk, "gene", **design)["qvalue"] < 0.1).sum() > 50
    assert len(world.calls(bulk, **design)) <= 3


def test_a_few_large_decreases_among_smaller_ones_are_in_their_intervals():
    world = World(n_samples=80, seed=18)
    world.change(np.arange(300, 400), ["B"], np.tile([1, -1, 1.6, -1.6, -4], 20))
    large = world.calls(world.bulk(purify="cohort")).query("truth == -4")
    assert len(large) > 15
    assert large.eval("lower <= truth <= upper").mean() >= 0.8
    assert large["upper"].median() < -1


def test_intervals_hold_the_truth_where_every_change_is_a_large_decrease():
    world = World(n_samples=80, seed=18).change(np.arange(300, 500), ["B"], -5)
    calls = world.calls(world.bulk(purify="cohort")).query("truth != 0")
    assert len(calls) > 150
    assert calls.eval("lower <= truth <= upper").mean() >= 0.85


def partly_paired(seed, n_pairs):
    """Forty samples, of which the first are pairs. Donors differ, and in a tenth of the genes very much."""
    world, index = World(n_samples=40, seed=seed), np.arange(40)
    donors = world.obs["donor"] = np.where(index < 2 * n_pairs, index // 2, index)
    donor_sd = np.where(np.arange(N_GENES) % 10, 0.05, 0.8)
    world.logs += world.random.normal(0, donor_sd, (40, N_GENES))[donors, :, None]
    return world


def test_a_partly_paired_design_uses_the_pairs_and_the_other_donors():
    world = partly_paired(seed=14, n_pairs=9)
    bulk = world.change(np.arange(300, 400), TYPES, np.tile([0.2, -0.2], 50)).bulk(purify="cohort")
    errors = []
    for part in bulk, bulk[:18], bulk[18:]:
        genes = expression(part, "gene", donor_key="donor").set_index("gene")
        errors.append((genes["log2_fold_change"] - world.planted["A"]).abs().median())
    assert errors[0] < 0.9 * min(errors[1:])


def test_donors_traits_are_no_change_in_a_partly_paired_design():
    bulk, random = partly_paired(seed=15, n_pairs=6).bulk(purify="cohort"), np.random.default_rng(0)
    of_traits, of_types = [], []
    for repeat in range(40):
        bulk.obs["group"] = np.r_[
            random.permuted([["case", "control"]] * 6, axis=1).ravel(), random.permutation(["case", "control"] * 14)
        ]
        of_types.append(abundance(bulk, donor_key="donor")["pvalue"])
        if repeat < 6:
            genes = expression(bulk, "gene", donor_key="donor").set_index("gene")
            of_traits.append(genes["pvalue"].filter(bulk.var_names[::10]))
    for pvalues in of_traits, of_types:
        assert 0.03 < (pd.concat(pvalues) < 0.1).mean() < 0.14


def test_a_third_group_and_a_batch_do_not_pass_for_the_contrast():
    world = World(n_samples=90, seed=6)
    other = np.arange(90) >= 60
    world.obs.loc[other, "group"], world.case = "other", world.case & ~other
    world.obs["batch"] = world.random.random(90) < 0.25 + 0.5 * world.case
    world.change(np.arange(500, 700), ["A"], 1.6, other).change(np.arange(700, 900), TYPES, 1, world.obs["batch"])
    world.planted[:] = 0
    calls = world.plant_in_two_types().calls(world.bulk(purify="cohort"), design="~ batch + group")
    assert (calls["truth"] != 0).sum() > max(0.5 * 80, 0.85 * len(calls))


def test_repeated_samples_of_a_donor_are_no_replicates():
    world = World(n_samples=48, seed=7)
    world.obs["donor"] = np.arange(48) // 4
    world.obs["group"] = np.where(world.obs["donor"] % 2, "case", "control")
    world.logs[:, 300:400] += world.random.normal(0, 0.5, (12, 100, 1)).repeat(4, axis=0)
    bulk = world.bulk(purify="cohort")
    assert (expression(bulk, "gene")["qvalue"] < 0.1).sum() > 5
    assert (expression(bulk, "gene", donor_key="donor")["qvalue"] < 0.1).sum() <= 1


def test_outliers_in_a_small_group_are_no_change():
    world = World(n_samples=44, seed=12)
    world.obs["group"] = np.where(np.arange(44) < 4, "case", "control")
    world.logs[:, 200:] += 2.5 * (world.random.random((44, N_GENES - 200, 1)) < 0.05)
    assert expression(world.bulk(purify="cohort"), "gene")["qvalue"].min() > 0.1


def test_three_pairs_find_a_strong_change():
    world = World(n_samples=6, seed=8).change(np.arange(300, 340), TYPES, 2)
    world.logs += world.random.normal(0, 0.5, (3, N_GENES, 1)).repeat(2, axis=0)
    genes = expression(world.bulk(purify="cohort"), "gene", donor_key="donor").query("qvalue < 0.1")
    assert (world.planted["A"][genes["gene"]] != 0).sum() > max(35, 0.8 * len(genes))


def test_a_rare_type_is_marked_and_dropping_it_changes_little():
    world = World(concentration=(6, 8, 5, 6, 0.02), more=2).plant_in_two_types()
    with_it, without = (world.bulk(types, purify="cohort") for types in (TYPES, TYPES[:-1]))
    for table in abundance(with_it).loc[["F"]], expression(with_it).query("cell_type == 'F'"):
        assert (table["status"] == "too rare").all()
        assert table[["log2_fold_change", "qvalue"]].isna().all(axis=None)
    np.testing.assert_allclose(
        abundance(with_it)["log2_fold_change"][:4], abundance(without)["log2_fold_change"], atol=0.05
    )
    first, second = (expression(data, "cell_type") for data in (with_it, without))
    assert first.index.tolist() == TYPES[:-1]
    assert np.corrcoef(first.to_numpy().ravel(), second.to_numpy().ravel())[0, 1] > 0.95


def test_twin_types_are_marked_and_their_parent_is_tested():
    world = World(seed=11, more=3)
    world.log_mean["B"] = world.log_mean["A"] + world.random.normal(0, 0.003, N_GENES)
    world.logs[:, :, 1] = world.logs[:, :, 0]
    bulk = world.bulk(purify="cohort", hierarchy={"AB": ["A", "B"], "rest": ["C/D", "E", "F"]})
    table = abundance(bulk)
    assert table.index[table["status"] == "collinear"].tolist() == ["A", "B"]
    assert table.index[table["qvalue"] < 0.05].tolist() == ["AB"]
    assert set(expression(bulk).query("status == 'collinear'")["cell_type"]) == {"A", "B"}


def test_purification_that_is_told_the_groups_puts_a_change_in_its_type(world, bulk):
    tested = scsig.tl.differential_expression(bulk, **GROUPS, copy=True)
    shares, planted = scsig.get.fractions(bulk, kind="rna"), world.planted["B"].iloc[300:340]
    seen, total = {}, 0
    for name in TYPES:
        profile = scsig.get.purified(tested, name, effects="differential_expression").to_df()
        total += profile.mul(shares[name], axis=0) - scsig.get.purified(bulk, name).to_df().mul(shares[name], axis=0)
        logs = np.log2(profile[planted.index] + 1)
        seen[name] = ((logs[world.case].mean() - logs[~world.case].mean()) / planted).median()
    assert seen.pop("B") == pytest.approx(1, abs=0.3)
    assert np.abs(list(seen.values())).max() < 0.1
    assert (total.abs() <= 1e-3 * (bulk.to_df() + 1)).all(axis=None)


def test_missing_values_an_empty_sample_and_the_unit_change_little(world, bulk):
    clean = expression(bulk, "gene").set_index("gene")["log2_fold_change"]
    spoilt = bulk.copy()
    spoilt.X *= 1e6 / spoilt.X.sum(axis=1, keepdims=True)
    spoilt.X[np.random.default_rng(0).random(bulk.shape) < 0.01] = np.nan
    spoilt.X[:30, 7] = np.nan
    spoilt.obsm["blade_rna_shares"].iloc[0] = np.nan
    found = expression(spoilt, "gene").set_index("gene")["log2_fold_change"]
    assert "gene7" not in found
    assert len(found) > 0.99 * len(clean)
    assert found.corr(clean) > 0.98


def test_shallow_libraries_in_one_group_are_no_change():
    world = World(seed=9)
    world.logs[:, 600:] -= 3
    bulk = world.bulk(purify="cohort")
    bulk.X[world.case] = world.random.binomial(bulk.X[world.case].astype(int), 0.02)
    assert (expression(bulk, "gene")["qvalue"] < 0.1).sum() <= 2


def test_real_sex_genes_are_found_in_several_types_and_monocytes_follow_cytometry(real, data_dir):
    bulk = real("bed/cohorts/cmipb_2020")
    scsig.tl.blade(bulk, scsig.tl.fit_multilevel(real("bed/references/pbmc3k+hao+kang"), copy=True), purify="cohort")
    genes = expression(bulk, "gene", design="~ sex", contrast=("sex", "Male", "Female"), donor_key="donor")
    genes = genes.set_index("gene").loc[["XIST", "RPS4Y1", "DDX3Y", "KDM5D"]]
    assert np.sign(genes["log2_fold_change"]).tolist() == [-1, 1, 1, 1]
    assert (genes["qvalue"] < 1e-4).all()
    assert (genes["cell_type"] == "several").all()

    measured = pd.read_csv(data_dir / "bed/cohorts/cmipb_2020_truth.csv", index_col=0)["Mono"][bulk.obs_names]
    bulk.obs["group"] = np.where(measured > measured.median(), "case", "control")
    monocytes = abundance(bulk, donor_key="donor").loc["Mono"]
    assert monocytes["qvalue"] < 0.1
    assert monocytes["lower"] > 0


def test_effects_go_to_decoupler_as_they_are(bulk):
    import decoupler as dc

    targets = {"up in B": range(300, 340, 2), "other": range(600, 620)}
    net = pd.DataFrame([(name, f"gene{i}") for name in targets for i in targets[name]], columns=["source", "target"])
    scores, _ = dc.mt.ulm(expression(bulk, "cell_type"), net.assign(weight=1.0))
    assert scores.stack().idxmax() == ("B", "up in B")


def test_results_save_and_reload(bulk, reload):
    tested = scsig.tl.differential_abundance(bulk, **GROUPS, copy=True)
    scsig.tl.differential_expression(tested, **GROUPS)
    tables = [scsig.get.differential_abundance, scsig.get.differential_expression]
    tables += [
        lambda data, by=by: scsig.get.differential_expression(data, "C/D", by=by) for by in ("gene", "cell_type")
    ]
    before, loaded = [table(tested) for table in tables], reload(tested)
    for table, expected in zip(tables, before, strict=True):
        assert len(expected)
        pd.testing.assert_frame_equal(table(loaded), expected)


def test_both_containers_give_tables_and_plots(bulk, contain):
    data, where = contain(bulk.copy())
    scsig.tl.differential_abundance(data, **GROUPS, **where, key_added="cells")
    scsig.tl.differential_expression(data, **GROUPS, **where, key_added="genes")
    table = scsig.get.differential_abundance(data, key="cells", **where)
    ax = scsig.pl.differential_abundance(data, key="cells", **where, show=False)
    assert [label.get_text() for label in ax.get_yticklabels()] == table["cell_type"].tolist()
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 0], table["log2_fold_change"])

    ax = scsig.pl.differential_expression(data, ["gene400", "gene300"], key="genes", **where, show=False)
    columns = [label.get_text() for label in ax.get_xticklabels()]
    assert [columns[i] for i in ax.images[0].get_array().argmax(axis=1)] == ["C/D", "B"]

    ax = scsig.pl.fractions_by_group(data, "group", cell_types=["A"], **where, show=False)
    cases, controls = (np.median(line.get_xdata()) for line in ax.lines)
    assert cases > 1.5 * controls
    with pytest.raises(KeyError, match="not a result of"):
        scsig.get.differential_expression(data, key="cells", **where)
