"""Awkward but ordinary input, through the chain, against the simulation's truth."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scsig

N_GENES = 300
# A cohort close to its reference, so that an error is the hard input's doing.
MILD = {"study_sd": 0.1, "platform_sd": 0.1}


@pytest.fixture(scope="module")
def cells():
    return scsig.datasets.atlas(n_genes=N_GENES, n_studies=3, study_sd=0.1, missing=0)


def pseudobulk(cells):
    return scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")


def fitted(samples, **options):
    return scsig.tl.fit_multilevel(samples, copy=True, **options)


@pytest.fixture(scope="module")
def reference(cells):
    return fitted(pseudobulk(cells))


@pytest.fixture
def bulk():
    return scsig.datasets.cohort(n_genes=N_GENES, n_samples=8, **MILD)


@pytest.fixture
def samples():
    return scsig.datasets.catalogue(n_samples=30, n_studies=4, n_genes=N_GENES, missing=0)


def shares(bulk, reference):
    return scsig.get.fractions(scsig.tl.blade(bulk, reference, purify=False, copy=True), kind="rna")


def error_of(bulk, reference):
    return np.abs(shares(bulk, reference).to_numpy() - bulk.obsm["true_rna_shares"].to_numpy()).mean()


def log_tpm(values):
    return np.log2(1e6 * values / values.sum(axis=1, keepdims=True) + 1)


def means(fit):
    return fit.varm["multilevel_mean"]


@pytest.mark.parametrize("method", ["blade", "nnls"])
@pytest.mark.parametrize(("rows", "rounded"), [(slice(None), True), (slice(2), False)])
def test_logarithms_hide_neither_by_rounding_nor_among_linear_samples(bulk, reference, method, rows, rounded):
    bulk.X[rows] = log_tpm(bulk.X[rows]).round(0 if rounded else 5)
    call, against = scsig.tl.blade, reference
    if method == "nnls":
        call, against = scsig.tl.deconvolve_linear, np.exp(means(reference))
    with pytest.raises(ValueError, match=r"log2\(TPM \+ 1\)" if rounded else f"'{bulk.obs_names[1]}', so.*log2"):
        call(bulk, against)


def test_shallow_counts_and_small_units_are_not_logarithms(bulk, reference):
    proportions = bulk.X / bulk.X.sum(axis=1, keepdims=True)
    bulk.X[:4], bulk.X[4:] = np.random.default_rng(0).poisson(150 * proportions[:4]), proportions[4:]
    assert bulk.X.max() < 30
    assert error_of(bulk, reference) < 0.07


def test_a_study_of_logarithms_is_refused_by_the_fit(samples):
    study = samples.obs["study"].iloc[-1]
    samples.X[rows] = log_tpm(samples.X[(rows := (samples.obs["study"] == study).to_numpy())])
    with pytest.raises(ValueError, match=f"Study '{study}'.*log-normalised"):
        fitted(samples)


def test_a_refit_on_another_layer_computes_its_own_size_factors(samples):
    samples.layers["deeper"] = samples.X * np.where(samples.obs["cell_type"] == "T", 10, 1)[:, None]
    expected = means(fitted(samples, layer="deeper"))
    scsig.tl.fit_multilevel(samples, key_added="first")
    adjusted = scsig.tl.adjust(samples, key="first", method="subtract", copy=True).layers["adjusted"]
    scsig.tl.fit_multilevel(samples, layer="deeper")
    pd.testing.assert_frame_equal(means(samples), expected)
    scsig.tl.adjust(samples, key="first", method="subtract")
    np.testing.assert_array_equal(samples.layers["adjusted"], adjusted)


def test_catalogues_that_were_fitted_apart_can_be_joined_and_refitted(samples):
    deep = (samples.obs["study"] == samples.obs["study"].iloc[-1]).to_numpy()
    samples.X[deep] *= 20
    joined = ad.concat([fitted(samples[~deep]), fitted(samples[deep])])
    np.testing.assert_allclose(means(fitted(joined)), means(fitted(samples)), atol=1e-4)


def test_a_refit_on_a_few_genes_keeps_the_size_factors_of_all(samples):
    fit = fitted(samples)
    refit = fitted(fit[:, fit.var["marker_of"] == "B"])
    pd.testing.assert_series_equal(refit.obs["size_factor"], fit.obs["size_factor"])


@pytest.mark.parametrize("form", ["sparse", "dense", "backed"])
def test_an_outer_join_of_sorted_samples_makes_no_markers_however_it_is_stored(samples, form, tmp_path):
    samples.X = sparse.csr_matrix(samples.X)
    lacking = (samples.obs["study"] == samples.obs["study"].iloc[-1]).to_numpy()
    joined = ad.concat([samples[~lacking], samples[lacking, 60:]], join="outer")
    if form == "dense":
        joined.X = joined.X.toarray()
    elif form == "backed":
        joined.write_h5ad(tmp_path / "joined.h5ad")
        joined = ad.read_h5ad(tmp_path / "joined.h5ad", backed="r")
    with pytest.warns(UserWarning, match="taken as not measured"):
        fit = fitted(joined)
    samples.X = samples.X.toarray()
    samples.X[lacking, :60] = np.nan
    assert (means(fit) - means(fitted(samples))).iloc[:60].abs().mean(axis=None) < 0.1
    assert np.isfinite(fit.to_df()).all(axis=None)


def test_zeros_can_be_kept(samples):
    samples.X[(samples.obs["study"] == samples.obs["study"].iloc[-1]).to_numpy(), :60] = 0
    assert np.isfinite(scsig.get.study_effects(fitted(samples, infer_unmeasured=False)).to_numpy()).all()


@pytest.mark.parametrize("n_cells", [1, 10])
def test_a_type_with_a_handful_of_cells_is_fitted_with_wider_uncertainty(cells, reference, bulk, n_cells):
    is_b = (cells.obs["cell_type"] == "B").to_numpy()
    thin = fitted(pseudobulk(cells[~is_b | (is_b.cumsum() <= n_cells)]))
    assert (thin.varm["multilevel_sd"]["B"] / reference.varm["multilevel_sd"]["B"]).median() > 1.5
    scsig.tl.rank_markers(thin)
    assert (cells.var.loc[scsig.get.markers(thin, "B", n=2)["gene"], "marker_of"] == "B").all()
    assert error_of(bulk, thin) < 0.05


@pytest.mark.parametrize("n_samples", [1, 2])
def test_the_smallest_cohorts(bulk, reference, n_samples):
    assert error_of(bulk[:n_samples], reference) < 0.05


@pytest.mark.parametrize(("n_types", "n_genes"), [(2, 200), (50, 1000)])
def test_few_and_many_types_beat_a_constant_guess(n_types, n_genes):
    world = {"n_types": n_types, "n_genes": n_genes}
    samples = scsig.datasets.catalogue(n_samples=100, n_studies=1, types_per_study=n_types, study_sd=0.1, **world)
    bulk = scsig.datasets.cohort(n_samples=6, **MILD, **world)
    truth = bulk.obsm["true_rna_shares"]
    assert (shares(bulk, fitted(samples)) - truth).abs().mean(axis=None) < (truth - 1 / n_types).abs().mean(
        axis=None
    ) / 2


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_repeated_sample_names_change_nothing(cells, reference, bulk):
    expected = shares(bulk, reference)
    samples = pseudobulk(cells)
    samples.obs_names, bulk.obs_names = ["same"] * samples.n_obs, ["same"] * bulk.n_obs
    np.testing.assert_allclose(shares(bulk, fitted(samples)), expected, atol=1e-4)


def test_shares_do_not_depend_on_which_genes_of_a_fitted_reference_are_kept(bulk, reference):
    marker_of = reference.var["marker_of"]
    genes = marker_of.index[marker_of.notna() & (marker_of != "T") | (np.arange(N_GENES) % 5 == 0)]
    np.testing.assert_allclose(shares(bulk, reference[:, genes]), shares(bulk[:, genes], reference), atol=0.01)


def test_zeros_of_an_outer_join_of_bulk_samples_do_not_move_their_shares(bulk, reference):
    bulk.X = sparse.csr_matrix(bulk.X)
    joined = ad.concat([bulk[:4], bulk[4:, ::2]], join="outer")
    assert (shares(joined, reference) - shares(bulk, reference)).abs().mean(axis=None) < 0.02


def test_cells_normalised_to_one_depth_say_nothing_of_rna_per_cell(cells, bulk):
    normalised = cells.copy()
    normalised.X = sparse.csr_matrix(cells.X.multiply(1e4 / cells.X.sum(axis=1)))
    scsig.tl.blade(bulk, fitted(pseudobulk(normalised)), purify=False)
    assert bulk.uns["blade"]["rna_per_cell_from"] == "prior"


@pytest.mark.parametrize("column", ["size_factor", "study"])
def test_a_reference_that_lost_a_column_still_gives_its_shares(bulk, reference, column):
    trimmed = reference.copy()
    del trimmed.obs[column]
    pd.testing.assert_frame_equal(shares(bulk, trimmed), shares(bulk, reference))


def test_a_reference_from_moments_is_not_used_stale(bulk, reference):
    moments = scsig.pp.reference_from_moments(means(reference), reference.varm["multilevel_sd"])
    assert list(shares(bulk, moments[::-1])) == list(means(reference))
    with pytest.raises(ValueError, match=r"removed.*reference_from_moments"):
        shares(bulk, moments[:3])
    moments.obs["cell_type"] = moments.obs["cell_type"].to_numpy()[::-1]
    with pytest.raises(ValueError, match=r"labels.*have changed"):
        shares(bulk, moments)


def test_transposed_references_are_named(cells, samples, bulk, reference):
    for call in (
        lambda: pseudobulk(cells.T),
        lambda: fitted(samples.T),
        lambda: scsig.tl.deconvolve_linear(bulk, np.exp(means(reference)).T),
    ):
        with pytest.raises((KeyError, ValueError), match="transposed"):
            call()


@pytest.mark.parametrize("n_reads", [20, 2000])
def test_a_failed_library_leaves_the_other_samples_alone(real, n_reads):
    bulk, reference = real("bulk/finotello"), fitted(scsig.pp.pseudobulk(real("cells/pbmc3k"), "cell_type"))
    expected = shares(bulk[1:], reference)
    bulk.X[0] = np.random.default_rng(0).poisson(n_reads * (bulk.X[0] / bulk.X[0].sum()))
    np.testing.assert_allclose(shares(bulk, reference)[1:], expected, atol=0.03)
