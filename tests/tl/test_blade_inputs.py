"""What tl.blade accepts, refuses and stores."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import scsig

LABELS = ["T/NK", "T%2FNK", "_index", "naïve B+"]


@pytest.fixture
def simulation():
    bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_samples=8, n_genes=200, n_types=4, sigma=0.3)
    counts = np.random.default_rng(0).poisson(5 * bulk.X).astype(float)
    moments = [table.set_axis(LABELS, axis=1) for table in (log_mean, log_sd)]
    return AnnData(counts, obs=bulk.obs, var=bulk.var), *moments


@pytest.fixture
def bulk(simulation):
    return simulation[0]


@pytest.fixture
def reference(simulation):
    return scsig.pp.reference_from_moments(*simulation[1:])


def fractions_of(bulk, reference, **options):
    return scsig.get.fractions(scsig.tl.blade(bulk, reference, purify=False, copy=True, **options))


@pytest.mark.parametrize("method", ["marginal", "variational"])
def test_results_survive_saving_under_awkward_labels(bulk, reference, reload, method):
    options = {"settings": {"alpha0": 1, "kappa0": 1}} if method == "variational" else {}
    scsig.tl.blade(bulk, reload(reference), method=method, hierarchy={"a/b": LABELS[:2]}, **options)
    saved = reload(bulk)
    assert list(scsig.get.fractions(saved, parents=True)) == [*LABELS, "a/b"]
    for read in (scsig.get.fractions, scsig.get.profiles, lambda data: scsig.get.fraction_intervals(data)[0]):
        pd.testing.assert_frame_equal(read(saved), read(bulk), check_index_type=False)
    np.testing.assert_array_equal(scsig.get.purified(saved, "T/NK").X, scsig.get.purified(bulk, "T/NK").X)
    assert not np.allclose(scsig.get.purified(saved, "T/NK").X, scsig.get.purified(saved, "T%2FNK").X)


def test_both_containers(bulk, reference, contain):
    expected = fractions_of(bulk, reference)
    data, where = contain(bulk)
    scsig.tl.blade(data, reference, **where)
    pd.testing.assert_frame_equal(scsig.get.fractions(data, **where), expected)


def test_one_mudata_holds_reference_bulk_and_results(bulk, reference, mudata, tmp_path):
    both = mudata.MuData({"bulk": bulk, "reference": reference}, axis=1)
    scsig.tl.blade(both, modality="bulk", reference_modality="reference")
    both.write(tmp_path / "both.h5mu")
    scsig.get.purified_mudata(mudata.read(tmp_path / "both.h5mu"), modality="bulk").write(tmp_path / "pure.h5mu")
    by_label = {part.uns["cell_type"]: part for part in mudata.read(tmp_path / "pure.h5mu").mod.values()}
    assert list(by_label) == LABELS
    np.testing.assert_array_equal(by_label["T/NK"].X, scsig.get.purified(bulk, "T/NK").X)


@pytest.mark.parametrize("factor", [1e-7, 0.37, 1e6])
def test_the_unit_does_not_matter(bulk, reference, factor):
    scaled = bulk.copy()
    scaled.X = bulk.X * factor * np.linspace(0.5, 2, bulk.n_obs)[:, None]
    np.testing.assert_allclose(fractions_of(scaled, reference), fractions_of(bulk, reference), atol=1e-4)


def test_a_dominant_gene_does_not_matter(bulk, reference):
    flooded = bulk.copy()
    flooded.X[:, 0] = bulk.X.sum(axis=1) * np.linspace(0.1, 1.5, bulk.n_obs)
    np.testing.assert_allclose(fractions_of(flooded, reference), fractions_of(bulk, reference), atol=0.02)


def test_storage_and_order_do_not_matter(simulation, reference):
    bulk, log_mean, log_sd = simulation
    rng = np.random.default_rng(0)
    shuffled = bulk[rng.permutation(bulk.n_obs), rng.permutation(bulk.n_vars)].copy()
    shuffled.X = sparse.csc_array(shuffled.X.astype(np.int32))
    other = scsig.pp.reference_from_moments(log_mean.iloc[::-1, ::-1], log_sd)
    expected = fractions_of(bulk, reference)
    np.testing.assert_allclose(fractions_of(shuffled, other).reindex_like(expected), expected, atol=1e-4)


def test_ensembl_versions_match(simulation):
    bulk, log_mean, log_sd = simulation
    expected = fractions_of(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    ids = pd.Index([f"ENSG{number:011d}" for number in range(bulk.n_vars)])
    bulk.var_names = ids + ".12"
    reference = scsig.pp.reference_from_moments(log_mean.set_axis(ids), log_sd.set_axis(ids))
    np.testing.assert_allclose(fractions_of(bulk, reference), expected, atol=1e-4)


def test_repeated_empty_and_date_names_are_reported_and_left_out(bulk, reference):
    expected = fractions_of(bulk[:, 4:].copy(), reference)
    bulk.var_names = [bulk.var_names[0], bulk.var_names[0], "", "1-Mar", *bulk.var_names[4:]]
    with pytest.warns(UserWarning, match="repeated name"), pytest.warns(UserWarning, match="dates: '1-Mar'"):
        scsig.tl.blade(bulk, reference)
    np.testing.assert_allclose(scsig.get.fractions(bulk), expected)
    assert np.isnan(bulk.varm["blade_profiles"].iloc[:4]).all(axis=None)


def test_an_empty_sample_is_named_and_leaves_the_others_alone(bulk, reference):
    expected = fractions_of(bulk[1:].copy(), reference)
    bulk.X[0] = 0
    with pytest.warns(UserWarning, match=bulk.obs_names[0]):
        scsig.tl.blade(bulk, reference)
    fractions = scsig.get.fractions(bulk)
    assert fractions.iloc[0].isna().all()
    np.testing.assert_allclose(fractions[1:], expected)
    assert scsig.get.purified(bulk, "T/NK").obs_names.equals(bulk.obs_names[1:])


def test_unmeasured_values_are_not_zeros(bulk, reference):
    expected = fractions_of(bulk, reference)
    bulk.X[:4, :40], bulk.X[:, 40] = np.nan, np.nan
    scsig.tl.blade(bulk, reference)
    np.testing.assert_allclose(scsig.get.fractions(bulk), expected, atol=0.03)
    assert np.isfinite(scsig.get.purified(bulk, "T/NK").X).all()


def test_a_rerun_with_fewer_types_leaves_no_stale_layer(simulation, reference):
    bulk, log_mean, log_sd = simulation
    scsig.tl.blade(bulk, reference)
    scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean[LABELS[2:]], log_sd[LABELS[2:]]))
    assert len(set(filter(None, bulk.layers)) - {"blade_unexplained"}) == 2
    scsig.tl.blade(bulk, reference, purify=False)
    assert not list(filter(None, bulk.layers))
    assert "blade_profiles" not in bulk.varm


def logged(bulk):
    return AnnData(np.log2(1e6 * bulk.X / bulk.X.sum(axis=1, keepdims=True) + 1), var=bulk.var, layers={"raw": bulk.X})


@pytest.mark.parametrize(
    ("spoil", "options", "error", "message"),
    [
        (logged, {}, ValueError, r"log2\(TPM \+ 1\).*layer='raw'"),
        (lambda bulk: AnnData(bulk.X - 5, var=bulk.var), {}, ValueError, "negative"),
        (lambda bulk: AnnData(0 * bulk.X, var=bulk.var), {}, ValueError, "Every sample is zero"),
        (lambda bulk: bulk.T.copy(), {}, ValueError, "sample names look like genes"),
        (lambda bulk: AnnData(bulk.X, var=bulk.var.rename(index="x{}".format)), {}, ValueError, "Only 0.*harmonize"),
        (AnnData.copy, {"layer": "tpm"}, KeyError, "no layer 'tpm'"),
        (AnnData.copy, {"method": "svr"}, ValueError, "must be one of"),
        (AnnData.copy, {"key_added": "a/b"}, ValueError, "key_added"),
        (AnnData.copy, {"settings": {"alpha0": 1}}, ValueError, "belong to"),
        (AnnData.copy, {"rna_per_cell": {"T/NK": 1}}, ValueError, "rna_per_cell.*naïve"),
        (AnnData.copy, {"purify_genes": ["CD4"]}, ValueError, "None of `purify_genes`"),
        (AnnData.copy, {"known": pd.DataFrame({"T/NK": [0.3]}, ["who"])}, KeyError, "no sample 'who'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(bulk, reference, spoil, options, error, message):
    spoilt = spoil(bulk)
    before = repr(spoilt)
    with pytest.raises(error, match=message):
        scsig.tl.blade(spoilt, reference, **options)
    assert repr(spoilt) == before


def test_known_percentages_are_refused(bulk, reference):
    with pytest.raises(ValueError, match="not percentages"):
        scsig.tl.blade(bulk, reference, known=pd.DataFrame({"T/NK": [30]}, bulk.obs_names[:1]))


def test_one_type_is_refused(simulation):
    bulk, log_mean, log_sd = simulation
    with pytest.raises(ValueError, match="at least two cell types"):
        scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean[["T/NK"]], log_sd[["T/NK"]]))


def test_a_request_beyond_memory_is_refused_with_its_size():
    moments = pd.DataFrame(np.ones((10, 500)))
    huge = AnnData(sparse.csr_array((100_000, 60_000), dtype=np.float32))
    with pytest.raises(MemoryError, match=r'100,000 samples × 60,000 genes × 500 types needs .* GB.*purify="cohort"'):
        scsig.tl.blade(huge, scsig.pp.reference_from_moments(moments, moments))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda mean, sd: (mean.iloc[1:], sd), "only one of"),
        (lambda mean, sd: (mean, -sd), "negative"),
        (lambda mean, sd: (np.exp(mean) * 100, sd), "too large"),
        (lambda mean, sd: (mean.reset_index(), sd), "Genes belong in the index"),
    ],
)
def test_bad_moments_are_named(simulation, spoil, message):
    with pytest.raises(ValueError, match=message):
        scsig.pp.reference_from_moments(*spoil(*simulation[1:]))


def test_a_partly_measured_sample_leaves_the_others_alone(bulk, reference):
    expected = fractions_of(bulk[1:].copy(), reference)
    bulk.X[0, np.random.default_rng(0).random(bulk.n_vars) > 0.3] = np.nan
    with pytest.warns(UserWarning, match=f"few reads or genes.*{bulk.obs_names[0]}"):
        fractions = fractions_of(bulk, reference)
    np.testing.assert_allclose(fractions[1:], expected, atol=0.002)
    assert fractions.iloc[0].sum() == pytest.approx(1)
