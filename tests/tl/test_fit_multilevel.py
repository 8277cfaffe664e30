"""`tl.fit_multilevel` and `get.posterior` as users meet them."""

import anndata as ad
import numba
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scsig
from scsig._data.source import Source
from scsig._reference.reference import load_reference


def catalogue(**options):
    samples = scsig.datasets.catalogue(**{"n_genes": 200, "n_samples": 40, "n_studies": 5} | options)
    samples.obs["size_factor"] = samples.obs["true_size_factor"]
    return samples


def fitted(samples, **options):
    return scsig.tl.fit_multilevel(samples, copy=True, **options)


def errors(fit, part="mean"):
    return (fit.varm[f"multilevel_{part}"] - fit.varm["true_log_mean"]).to_numpy()


def rmse(differences):
    return np.sqrt(np.nanmean(np.square(differences)))


@pytest.fixture(scope="module")
def fit():
    return fitted(catalogue())


@pytest.mark.parametrize(
    ("design", "tolerance"),
    [
        ({"depth": 1e6, "n_samples": 80, "n_studies": 8}, 0.03),
        ({"depth": 1e6}, 0.045),
        ({"depth": 2e3, "n_samples": 80, "n_studies": 8}, 0.03),
        ({"n_studies": 3, "types_per_study": 5, "study_sd": 1.0, "study_correlation": 0.9}, 0.04),
        # Two studies say little of their correlation, and it comes out low.
        ({"n_studies": 2, "types_per_study": 12, "n_types": 12, "n_samples": 72}, 0.06),
    ],
    ids=["deep", "deep and thin", "shallow", "balanced", "two studies of many types"],
)
def test_80_percent_intervals_cover_the_truth(design, tolerance):
    fit = fitted(catalogue(n_genes=600, **design))
    z = errors(fit) / fit.varm["multilevel_sd"].to_numpy()
    assert np.mean(np.abs(z[~np.isnan(z)]) < 1.2816) == pytest.approx(0.8, abs=tolerance)


def test_unbalanced_studies_are_fitted_better_than_by_pooling():
    fit = fitted(catalogue(n_samples=120, n_studies=8))
    pooled = fit.to_df().div(fit.obs["size_factor"], axis="index").groupby(fit.obs["cell_type"], observed=True).mean()
    assert rmse(errors(fit)) < 0.9 * rmse(np.log(pooled.T) - fit.varm["true_log_mean"])


@pytest.mark.parametrize("correlation", [0.0, 0.4, 0.85])
def test_hyperparameters_are_recovered(correlation):
    found = fitted(catalogue(n_genes=400, n_samples=80, n_studies=8, study_correlation=correlation))
    found = found.uns["multilevel"]["hyperparameters"]
    assert found["study_correlation"] == pytest.approx(correlation, abs=0.1)
    assert found["study_sd_shape"] / found["study_sd_rate"] == pytest.approx(0.4, abs=0.05)
    assert found["overdispersion_slope"] == pytest.approx(-0.4, abs=0.07)
    assert found["overdispersion_sd"] == pytest.approx(0.5, abs=0.15)


def test_correlated_effects_improve_contrasts_and_their_intervals_cover():
    samples = catalogue(n_genes=600, study_correlation=0.85, types_per_study=2)
    joint, published = fitted(samples), fitted(samples, study_correlation=0)
    assert rmse(np.diff(errors(joint))) < 0.85 * rmse(np.diff(errors(published)))
    reference = load_reference(Source(joint))
    z = np.diff(errors(joint)) / np.column_stack([reference.contrast_sd(k, k + 1) for k in range(4)])
    assert 0.75 < np.mean(np.abs(z[~np.isnan(z)]) < 1.2816) < 0.87


def test_evidence_and_share_tell_whether_studies_differ(fit):
    alike = fitted(catalogue(study_sd=0), hyperparameters={"study_sd_shape": 3, "study_sd_rate": 7.5})
    evidence = "multilevel_study_log_bayes_factor"
    assert (alike.varm[evidence] > np.log(10)).mean(axis=None) < 0.02
    assert (fit.varm[evidence] > np.log(10)).mean(axis=None) > 0.2
    share = "multilevel_study_share"
    assert 0 < alike.varm[share].median(axis=None) < fit.varm[share].median(axis=None) < 1


def test_given_hyperparameters_are_held_and_reproduce_the_fit(fit):
    held = fitted(catalogue(), hyperparameters={"overdispersion_sd": 0.8}, study_correlation=0.25)
    record = held.uns["multilevel"]["hyperparameters"]
    assert (record["overdispersion_sd"], record["study_correlation"]) == (0.8, 0.25)
    again = fitted(catalogue(), hyperparameters=fit.uns["multilevel"]["hyperparameters"], genes=fit.var_names[[7, 3]])
    pd.testing.assert_frame_equal(
        again.varm["multilevel_mean"].dropna(how="all"), fit.varm["multilevel_mean"].iloc[[3, 7]]
    )


def test_order_storage_and_threads_do_not_matter(fit, monkeypatch):
    random = np.random.default_rng(1)
    shuffled = catalogue()[random.permutation(40), random.permutation(200)].copy()
    shuffled.obs["cell_type"] = shuffled.obs["cell_type"].cat.reorder_categories(
        fit.varm["true_log_mean"].columns[::-1]
    )
    shuffled.X = sparse.csc_matrix(shuffled.X.astype(float))
    monkeypatch.setattr("scsig._parallel.thread_count", lambda: 1 + 2 * (numba.config.NUMBA_NUM_THREADS == 1))
    other = fitted(shuffled)[fit.obs_names, fit.var_names]
    pd.testing.assert_frame_equal(scsig.get.posterior(other), scsig.get.posterior(fit), atol=1e-6)
    np.testing.assert_allclose(scsig.get.study_effects(other), scsig.get.study_effects(fit), atol=1e-5)


def test_unmeasured_is_left_out_and_zero_is_not():
    samples = catalogue(missing=0)
    b_cells = (samples.obs["cell_type"] == "B").to_numpy()
    samples.X[b_cells, 0], samples.X[b_cells, 1], samples.X[:, 2] = np.nan, 0, np.nan
    table = scsig.get.posterior(fit := fitted(samples)).set_index(["gene", "cell_type"])
    unmeasured = table.isna().all(axis="columns")
    assert set(table.index[unmeasured]) == {(fit.var_names[0], "B"), *table.loc[[fit.var_names[2]]].index}
    assert table.loc[(fit.var_names[1], "B"), "mean"] < 1
    assert (table["q10"] < table["mean"]).equals(~unmeasured)
    assert (table["mean"] < table["q90"]).equals(~unmeasured)
    np.testing.assert_array_equal(np.isnan(scsig.get.study_effects(fit)), np.isnan(samples.X))


def test_zeros_of_a_sparse_outer_join_make_no_markers():
    samples = catalogue(missing=0, types_per_study=1, n_studies=7)
    lacking = (samples.obs["cell_type"] == "NK").to_numpy()
    samples.X[lacking, :80] = 0
    samples.X = sparse.csr_matrix(samples.X)
    with pytest.warns(UserWarning, match="taken as not measured"):
        fit = fitted(samples)
    assert fit.varm["multilevel_mean"]["NK"].iloc[:80].isna().all()


def test_one_sample_a_type_keeps_well_measured_genes_in_place():
    samples = catalogue(n_samples=5, n_studies=1, types_per_study=5, n_genes=1000, depth=2e5, missing=0)
    del samples.obs["study"]
    reference = load_reference(Source(fitted(samples)))
    observed = samples.to_df().set_axis(samples.obs["cell_type"]).T[reference.cell_types].to_numpy()
    size_factor = samples.obs.set_index("cell_type").loc[reference.cell_types, "size_factor"].to_numpy()
    np.testing.assert_allclose((np.exp(reference.mean) * size_factor)[observed > 500], observed[observed > 500], 0.05)
    assert (reference.n_studies, reference.study_key) == (1, None)
    assert (reference.study_sd == 1).all()
    assert (reference.sd > 1).all()
    assert np.median(reference.contrast_sd(0, 1)) < 0.65 * np.median(np.hypot(*reference.sd[:, :2].T))


def test_a_type_alone_in_its_study_carries_the_study_uncertainty():
    samples = catalogue(types_per_study=5, n_studies=3, n_samples=60, missing=0)
    alone = (samples.obs["study"] == samples.obs["study"].iloc[-1]).to_numpy()
    reference = load_reference(Source(fitted(samples[alone == (samples.obs["cell_type"] == "B")].copy())))
    assert reference.cell_types[0] == "B"
    assert np.median(reference.contrast_sd(0, 1)) > 1.3 * np.median(reference.contrast_sd(1, 2))


def test_samples_without_labels_or_counts_are_reported():
    samples = catalogue(n_genes=100)
    samples.obs.loc[samples.obs_names[0], "cell_type"] = np.nan
    samples.X[1], samples.obs.loc[samples.obs_names[1], "size_factor"] = 0, 0
    with pytest.warns(UserWarning, match="left out") as caught:
        fit = fitted(samples)
    assert [samples.obs_names[k] in str(caught[k].message) for k in range(2)] == [True, True]
    assert scsig.get.study_effects(fit)[:2].isna().all(axis=None)
    expected = fitted(samples[2:].copy()).varm["multilevel_mean"]
    pd.testing.assert_frame_equal(fit.varm["multilevel_mean"], expected)


def test_estimated_counts_and_huge_counts_are_fitted():
    samples = catalogue(depth=1e9, n_genes=60)
    samples.X = samples.X.astype(float) + 0.37
    assert rmse(errors(fitted(samples))) < 0.4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cell_type_key": "celltype"}, KeyError, "Did you mean 'cell_type'"),
        ({"study_key": "cell_type"}, ValueError, "both"),
        ({"layer": "logs"}, ValueError, "X looks like counts"),
        ({"method": "mcmc"}, ValueError, "must be one of"),
        ({"study_correlation": 1}, ValueError, "below 1"),
        ({"hyperparameters": {"study_sd_rates": 1}}, KeyError, "study_sd_rate"),
        ({"hyperparameters": {"overdispersion_sd": 0}}, ValueError, "at least"),
        ({"hyperparameters": {"abundance_shape": np.nan}}, ValueError, "finite"),
        ({"genes": ["CD19"]}, KeyError, "no gene 'CD19'"),
        ({"key_added": "a/b"}, ValueError, "key_added"),
        ({"nuts_options": {"chains": 1}}, ValueError, "goes with"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(options, error, message):
    samples = scsig.datasets.catalogue(n_genes=20)
    samples.layers["logs"] = np.log1p(samples.X)
    before = repr(samples)
    with pytest.raises(error, match=message):
        scsig.tl.fit_multilevel(samples, **options)
    assert repr(samples) == before


def test_a_fit_too_large_is_refused_at_once():
    obs = pd.DataFrame({"cell_type": "T"}, index=np.arange(300_000).astype(str))
    with pytest.raises(MemoryError, match="pseudobulk"):
        scsig.tl.fit_multilevel(ad.AnnData(sparse.csr_matrix((300_000, 100_000)), obs=obs))


def test_changed_samples_need_a_refit_and_changed_genes_do_not(fit):
    swapped, regrouped = fit.copy(), fit.copy()
    swapped.obs["cell_type"] = np.roll(fit.obs["cell_type"], 1)
    regrouped.obs["study"] = "one"
    for stale in (fit[1:], swapped, regrouped):
        with pytest.raises(ValueError, match="refit"):
            scsig.get.posterior(stale)
    genes = fit.var_names[[9, 2]]
    pd.testing.assert_frame_equal(scsig.get.posterior(fit[::-1, genes]), scsig.get.posterior(fit, genes))
    whole, part = load_reference(Source(fit)), load_reference(Source(fit[:, genes]))
    np.testing.assert_array_equal(part.contrast_sd(0, 3), whole.contrast_sd(0, 3)[[9, 2]])


def test_awkward_labels_survive_saving(reload):
    samples = catalogue(n_genes=60)
    labels = ["T/NK", "CD4+ T", "γδ", "_x", "1"]
    samples.obs["cell_type"] = samples.obs["cell_type"].cat.rename_categories(labels)
    samples.obs["study"] = samples.obs["study"].cat.codes
    scsig.tl.fit_multilevel(samples, hierarchy={"a/b": labels[:2]})
    scsig.tl.rank_markers(samples)
    scsig.tl.adjust(samples)
    saved = reload(samples)
    assert set(scsig.get.posterior(saved)["cell_type"]) == {*labels, "a/b"}
    pd.testing.assert_frame_equal(scsig.get.posterior(saved), scsig.get.posterior(samples))
    pd.testing.assert_frame_equal(scsig.get.markers(saved), scsig.get.markers(samples))


def test_both_containers_give_one_result(fit, contain):
    data, where = contain(catalogue())
    scsig.tl.fit_multilevel(data, **where)
    pd.testing.assert_frame_equal(scsig.get.posterior(data, **where), scsig.get.posterior(fit))


def test_labels_on_a_mudata_container_survive_h5mu(fit, mudata, tmp_path):
    samples = catalogue()
    labels = samples.obs[["cell_type", "study"]]
    samples.obs = samples.obs[["size_factor"]]
    container = mudata.MuData({"rna": samples})
    container.obs[labels.columns] = labels
    for call in (scsig.tl.fit_multilevel, scsig.tl.adjust, scsig.tl.rank_markers):
        call(container)
    container.write(tmp_path / "fit.h5mu")
    saved = mudata.read(tmp_path / "fit.h5mu")
    pd.testing.assert_frame_equal(scsig.get.posterior(saved), scsig.get.posterior(fit))
    pd.testing.assert_frame_equal(scsig.get.markers(saved["rna"]), scsig.get.markers(container))


def test_left_out_real_studies_fall_in_the_predictive_interval(real):
    samples = real("sorted/hbcc_subset")
    scsig.pp.size_factors(samples)
    samples = samples[:, ::25].copy()
    scaled = samples.to_df().div(samples.obs["size_factor"], axis="index")
    left_out = samples.obs["study"].isin(samples.obs["study"].cat.categories[::3])
    fit = fitted(samples[~left_out].copy())
    seen = (
        scaled.loc[left_out, scaled.median() > 10]
        .groupby([samples.obs["cell_type"], samples.obs["study"]], observed=True)
        .mean()
    )
    lower, upper = (
        np.exp(fit.varm[f"multilevel_{q}"].loc[seen.columns, seen.index.get_level_values(0)].T.to_numpy())
        for q in ("q10", "q90")
    )
    inside = ((lower < seen) & (seen < upper)).to_numpy()[~np.isnan(seen.to_numpy() + lower)]
    assert 0.73 < inside.mean() < 0.87
