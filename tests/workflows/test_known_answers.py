"""Thresholds, probabilities and seeds do what their documentation says, on cases whose answer is known."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scsig
from scsig import get, pp, tl
from scsig._papers import variational

WORLD = {"n_genes": 150, "n_types": 3}
DESIGN = {"design": "~ group", "contrast": ("group", "case", "control")}


@pytest.fixture(scope="module")
def reference():
    samples = scsig.datasets.catalogue(n_samples=18, n_studies=2, missing=0, **WORLD)
    tl.fit_multilevel(samples)
    tl.rank_markers(samples)
    return samples


@pytest.fixture(scope="module")
def bulk(reference):
    cohort = scsig.datasets.cohort(n_samples=60, **WORLD)
    tl.blade(cohort, reference)
    tl.differential_expression(cohort, **DESIGN)
    return cohort


def test_without_a_background_the_score_is_the_lower_bound(reference):
    plain, dimmed = (get.markers(tl.rank_markers(reference, background=b, copy=True), n=5) for b in (0, 1e4))
    np.testing.assert_allclose(plain["score"], plain["lower_bound"], atol=1e-4)
    assert (dimmed["score"] < dimmed["lower_bound"] - 0.1).all()


def test_a_marked_types_bound_at_even_odds_is_its_fold_change(reference):
    genes = get.markers(reference, n=2)["gene"]
    even, usual = (get.types_marked_by(reference, genes, level=level) for level in (0.5, 0.9))
    np.testing.assert_allclose(even["lower_bound"], even["log2_fold_change"], atol=1e-4)
    assert (usual["lower_bound"] < usual["log2_fold_change"] - 0.01).all()


def test_a_marker_net_holds_each_types_true_markers_among_the_given_genes(reference):
    net = get.marker_net(reference, n=2, among=reference.var_names[::2])
    assert set(net["target"]) <= set(reference.var_names[::2])
    assert list(reference.var.loc[net["target"], "marker_of"]) == list(net["source"])
    assert len(net) == 2 * 3


def test_a_genes_interval_has_the_width_of_its_probability(bulk):
    tables = (tl.differential_expression(bulk, **DESIGN, level=level, copy=True) for level in (0.5, 0.99))
    narrow, wide = (get.differential_expression(one, by="gene").eval("upper - lower") for one in tables)
    assert (wide / narrow).median() == pytest.approx(stats.t.ppf(0.995, 55) / stats.t.ppf(0.75, 55), rel=0.1)


@pytest.mark.mudata
def test_a_mudata_of_profiles_holds_each_types_own_with_its_effects(bulk, mudata):
    together = get.purified_mudata(bulk, effects="differential_expression")
    for name in ("B", "Monocyte", "T"):
        np.testing.assert_array_equal(together[name].X, get.purified(bulk, name, effects="differential_expression").X)


def test_profiles_may_be_grouped_in_a_hierarchy(reference):
    fitted = pp.reference_from_profiles(np.exp(reference.varm["true_log_mean"]), hierarchy={"Lymphoid": ["B", "T"]})
    assert set(get.posterior(fitted)["cell_type"]) == {"B", "Monocyte", "T", "Lymphoid"}


def test_redundancy_is_judged_on_as_many_genes_as_asked():
    """The first two samples share the ten most variable genes, and no others."""
    random = np.random.default_rng(0)
    logs = random.normal(6, 0.6, (4, 200))
    logs[:, :10] = 2
    logs[:2, :5] = logs[2:, 5:10] = 10
    logs[3, :10] = np.tile([2, 10], 5)
    samples = ad.AnnData(np.rint(np.exp(logs)))
    assert pp.drop_redundant_samples(samples).n_obs == 4
    assert pp.drop_redundant_samples(samples, n_genes=10).uns["redundant_samples"]["dropped"]["sample"].item() in "01"


def test_distributions_are_fitted_only_to_genes_that_vary_enough():
    counts = np.random.default_rng(0).poisson([1, 100], (200, 2)).astype(float)  # SDs of 1 and 10
    cells = ad.AnnData(counts, obs={"cell_type": ["T"] * 200})
    for min_sd, fitted in [(0.5, [True, True]), (3, [False, True])]:
        tl.fit_distributions(cells, min_sd=min_sd)
        assert cells.varm["distributions_normal_mean"]["T"].notna().tolist() == fitted


def assert_follows_its_seed(result_of):
    first, again, other = (result_of(seed) for seed in (1, 1, 2))
    pd.testing.assert_series_equal(first, again)
    assert not first.equals(other)


def test_the_genes_of_a_convolution_follow_the_seed(bulk):
    def fitted_genes(seed):
        options = {"genes": 2, "families": ["fenton_wilkinson"], "rng": seed, "copy": True}
        return tl.fit_convolution(bulk, bulk.obsm["true_fractions"], **options).var.iloc[:, -1].notna()

    assert_follows_its_seed(fitted_genes)


def test_the_cells_that_stand_for_a_large_cluster_follow_the_seed(reference):
    cells = scsig.datasets.atlas(n_studies=1, donors_per_study=1, cells_per_donor=6000, depth=30, **WORLD)
    assert_follows_its_seed(
        lambda seed: tl.annotate(cells, reference, groupby="cell_type", rng=seed, copy=True).obs["scsig_confidence"]
    )


def test_a_rankings_bound_at_even_odds_is_its_fold_change(reference):
    markers = get.markers(tl.rank_markers(reference, level=0.5, copy=True), n=5)
    np.testing.assert_allclose(markers["lower_bound"], markers["second_fold_change"], atol=1e-4)


def test_a_marker_dict_lists_each_types_true_markers(reference):
    for cell_type, genes in get.marker_dict(reference, n=3).items():
        assert list(reference.var.loc[genes, "marker_of"]) == [cell_type] * 3


def test_a_types_interval_has_the_width_of_its_probability(bulk):
    tables = (tl.differential_abundance(bulk, **DESIGN, level=level, copy=True) for level in (0.5, 0.99))
    narrow, wide = (get.differential_abundance(one).eval("upper - lower") for one in tables)
    np.testing.assert_allclose(wide / narrow, stats.t.ppf(0.995, 58) / stats.t.ppf(0.75, 58), rtol=0.1)


def test_effects_can_be_read_for_one_type(bulk):
    assert set(get.differential_expression(bulk, "B")["cell_type"]) == {"B"}


def test_a_known_fraction_counts_as_much_as_its_error_allows(bulk, reference):
    known = (get.fractions(bulk)[["T"]] * 0.7).head(1)
    misses = []
    for known_sd in (0.001, 10):
        fitted = tl.blade(bulk, reference, known=known, known_sd=known_sd, purify=False, copy=True)
        misses.append(get.fractions(fitted)["T"].iloc[0] / known["T"].item())
    assert misses == pytest.approx([1, 1 / 0.7], rel=0.03)
    assert "blade_T" not in fitted.layers


def test_random_starts_of_the_variational_fit_follow_their_number_and_seed(monkeypatch):
    bulk, *moments = scsig.datasets.blade_simulation(n_samples=3, n_genes=40, n_types=3)
    reference, climb, starts = pp.reference_from_moments(*moments), variational._climb, []
    monkeypatch.setattr(variational, "_climb", lambda *given: starts.append(given[1].std()) or climb(*given))

    def starting_points(seed, restarts=2):
        starts.clear()
        settings = {"concentration": 1, "alpha0": 1, "kappa0": 1, "noise_scale": 1}
        tl.blade(bulk, reference, method="variational", settings=settings, restarts=restarts, rng=seed, purify=False)
        return pd.Series(sorted(starts))

    assert_follows_its_seed(starting_points)
    assert len(starting_points(1, restarts=5)) == len(starting_points(1)) + 3


def test_moments_keep_each_genes_own_spread():
    log_sd = pd.DataFrame({"B": [0.2, 1.0], "T": [0.5, 0.1]}, ["first", "second"])
    posterior = get.posterior(pp.reference_from_moments(log_sd * 0 + 3, log_sd))
    overdispersion = posterior.pivot(index="gene", columns="cell_type", values="overdispersion")
    np.testing.assert_allclose(np.log1p(overdispersion), log_sd**2, rtol=0.01)


def test_moments_claim_no_certainty_about_their_means():
    log_sd = pd.DataFrame({"B": [0.2, 1.0], "T": [0.5, 0.1]}, ["first", "second"])
    reference = pp.reference_from_moments(log_sd * 0 + 3, log_sd)
    for posterior in map(get.posterior, (reference, get.compact_reference(reference))):
        assert posterior[["sd", "study_sd"]].isna().all(axis=None)
        np.testing.assert_allclose(posterior["mean"], 3)


def test_a_signature_per_cell_gives_fractions_of_cells():
    signature = pd.DataFrame({"large": [900.0, 300, 0], "small": [0.0, 100, 200]}, ["a", "b", "c"])
    bulk = ad.AnnData(signature.sum(axis=1).to_frame("as many of each").T)
    tl.deconvolve_linear(bulk, signature, method="nnls", per_cell=True)
    fractions = get.fractions(bulk, key="nnls")
    assert fractions.attrs["kind"] == "cells"
    np.testing.assert_allclose(fractions, 0.5, rtol=1e-5)


def test_a_signature_follows_its_method_and_threshold(reference):
    best = tl.signature(reference, n_genes=6, method="markers").index
    assert set(best) == set(get.markers(reference, n=2)["gene"]) != set(tl.signature(reference, n_genes=6).index)
    with pytest.warns(UserWarning, match="genes qualify"):
        strict, lenient = (len(tl.signature(reference, n_genes=150, q_value=q)) for q in (0.01, 0.5))
    assert strict < lenient


def test_only_the_named_families_of_a_convolution_are_fitted(bulk):
    fitted = tl.fit_convolution(bulk, bulk.obsm["true_fractions"], genes=1, families=["fenton_wilkinson"], copy=True)
    assert [name for name in fitted.varm if name.startswith("convolution") and name.endswith("mean")] == [
        "convolution_fenton_wilkinson_mean"
    ]


def test_expression_may_be_tested_in_another_layer_than_was_deconvolved(bulk):
    bulk, gene = bulk.copy(), bulk.to_df().loc[:, bulk.var["changed_in"].isna()].min().idxmax()
    bulk.layers["other"] = bulk.X * np.where(np.outer(bulk.obs["group"] == "case", bulk.var_names == gene), 2, 1)
    tl.differential_expression(bulk, **DESIGN, layer="other", key_added="other")
    before, after = (
        get.differential_expression(bulk, by="gene", key=key).set_index("gene").loc[gene, "log2_fold_change"]
        for key in ("differential_expression", "other")
    )
    assert after - before == pytest.approx(1, abs=0.1)


def test_renamed_genes_keep_each_samples_counts():
    counts = ad.AnnData(pd.DataFrame([[1.0, 2, 4], [10, 20, 40]], ["first", "second"], ["x", "y", "z"]))
    renamed = pp.harmonize_genes(counts, {"x": "CD3E", "y": "CD19", "z": "CD4"}).to_df()
    assert renamed.to_dict("index") == {
        "first": {"CD3E": 1, "CD19": 2, "CD4": 4},
        "second": {"CD3E": 10, "CD19": 20, "CD4": 40},
    }
