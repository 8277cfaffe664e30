import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import optimize, sparse

import scsig

METHODS = ["svr", "nnls", "llsr", "constrained"]


@pytest.fixture
def mixed():
    """Noise-free mixtures, and their signature."""
    bulk, log_mean, _ = scsig.datasets.blade_simulation(n_samples=5, n_genes=80, n_types=3, sigma=0)
    bulk.X *= 100
    return bulk, 100 * np.exp(log_mean)


def fractions(bulk, signature, method, **options):
    found = scsig.tl.deconvolve_linear(bulk, signature, method=method, copy=True, **options)
    return found.obsm[f"{method}_fractions"]


def test_svr_matches_cibersortx(data_dir):
    def read(name):
        return pd.read_csv(data_dir / name, sep="\t", index_col=0)

    signature, expected = read("expected/cibersortx_signature.tsv"), read("expected/cibersortx_fractions.tsv")
    found = fractions(AnnData(read("files/cibersortx_mixture.txt").T), signature, "svr")
    np.testing.assert_allclose(found[signature.columns], expected[signature.columns], atol=1e-4)


def test_logarithms_on_both_sides_are_refused_in_a_small_panel(mixed):
    bulk, signature = mixed
    with pytest.raises(ValueError, match="looks log-normalised"):
        fractions(AnnData(np.log2(1 + bulk.to_df())), np.log2(1 + signature), "nnls")


def test_svr_of_many_types_agrees_with_libsvm(monkeypatch):
    bulk, log_mean, _ = scsig.datasets.blade_simulation(n_samples=3, n_genes=100, n_types=30, sigma=0.3)
    bulk.X *= 100
    found = fractions(bulk, signature := 100 * np.exp(log_mean), "svr")
    monkeypatch.setattr("scsig._papers.linear._MOST_TYPES_FOR_LIBSVM", 30)
    by_libsvm = fractions(bulk, signature, "svr")
    assert 0 < (found - by_libsvm).abs().max(axis=None) < 1e-3


@pytest.mark.parametrize("method", METHODS)
def test_recovers_fractions_whatever_the_order_unit_or_storage(mixed, method):
    bulk, signature = mixed
    found = fractions(bulk, signature, method)
    np.testing.assert_allclose(found[signature.columns], bulk.obsm["true_fractions"], atol=2e-3)
    other = AnnData(sparse.csr_array(bulk.X / 1024), var=bulk.var)[::-1, ::-1].copy()
    np.testing.assert_allclose(fractions(other, signature.iloc[:, ::-1], method)[::-1], found, atol=1e-6)


@pytest.mark.parametrize("scale", [0.7, 1.3])
def test_constrained_matches_a_general_solver(mixed, scale):
    bulk, signature = mixed
    random = np.random.default_rng(0)
    bulk.X *= random.lognormal(0, 0.3, bulk.shape)
    weights, total = pd.Series(random.random(80), signature.index), scale * bulk.X[0].sum()
    found = fractions(bulk, signature, "constrained", weights=weights, signature_total=total).iloc[0]
    best = optimize.minimize(
        lambda p: np.sum(weights * (signature @ p - scale * bulk.X[0]) ** 2) / 1e6,
        np.zeros(3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "ineq", "fun": lambda p: 1 - p.sum()},
        tol=1e-12,
    )
    np.testing.assert_allclose(found, [*best.x, 1 - best.x.sum()], atol=1e-5)


def test_other_is_the_share_of_an_unknown_type(mixed):
    bulk, signature = mixed
    signature = signature / signature.sum() * 1e6
    known = 0.7 * bulk.obsm["true_fractions"] @ signature.T
    bulk = AnnData(known.assign(tumour_gene=3e5))
    np.testing.assert_allclose(fractions(bulk, signature, "constrained", signature_total=1e6)["other"], 0.3)
    signature.loc["tumour_gene"] = 0
    np.testing.assert_allclose(fractions(bulk, signature, "constrained")["other"], 0.3)


@pytest.mark.parametrize("method", METHODS)
def test_empty_sample_is_named_and_gaps_are_skipped(mixed, method):
    bulk, signature = mixed
    bulk.X[1], bulk.X[2, :30] = 0, np.nan
    with pytest.warns(UserWarning, match="sample_2"):
        found = fractions(bulk, signature, method)
    assert found.iloc[1].isna().all()
    np.testing.assert_allclose(found.iloc[[0, 2], :3], bulk.obsm["true_fractions"].iloc[[0, 2]], atol=2e-3)


def test_result_survives_saving(mixed, contain, reload):
    bulk, signature = mixed
    signature.columns = ["B", "T/NK", "é+"]
    data, where = contain(bulk)
    scsig.tl.deconvolve_linear(data, signature, method="nnls", per_cell=True, **where)
    found = scsig.get.fractions(reload(bulk), key="nnls")
    assert list(found.columns) == list(signature.columns)
    np.testing.assert_allclose(found, bulk.obsm["true_fractions"], atol=1e-9)


def test_twins_are_named_and_their_sum_is_right(mixed):
    bulk, signature = mixed
    with pytest.warns(UserWarning, match="'twin', 'type_1'"):
        found = fractions(bulk, signature.assign(twin=signature["type_1"]), "nnls")
    np.testing.assert_allclose(found["twin"] + found["type_1"], bulk.obsm["true_fractions"]["type_1"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda bulk, signature: (AnnData(np.log2(1 + bulk.to_df())), signature), "log2"),
        (lambda bulk, signature: (bulk.T, signature), "transposed"),
        (lambda bulk, signature: (bulk, signature.rename(index=str.upper)), "shared"),
        (lambda bulk, signature: (bulk, signature.iloc[:, :1]), "two cell types"),
        (lambda bulk, signature: (bulk, signature - 100), "negative"),
        (lambda bulk, signature: (bulk, signature.reset_index()), "not numbers"),
        (lambda bulk, signature: (bulk, signature.rename(columns={"type_1": "other"})), "name of its own"),
    ],
)
def test_bad_input_is_refused(mixed, spoil, message):
    bulk, signature = spoil(*mixed)
    with pytest.raises(ValueError, match=message):
        scsig.tl.deconvolve_linear(bulk, signature, method="constrained")
    assert "constrained" not in bulk.uns
