"""A call stores its result whole or not at all, and over nothing but its own earlier result."""

from collections.abc import Mapping

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig._data import storage
from scsig._reference import adjustment

CALLS = {
    "size_factors": lambda data, _: scsig.pp.size_factors(data),
    "fit_multilevel": lambda data, _: scsig.tl.fit_multilevel(data, study_correlation=0.1),
    "adjust": lambda data, _: scsig.tl.adjust(data, rng=1),
    "rank_markers": lambda data, _: scsig.tl.rank_markers(data, level=0.6),
    "blade": lambda data, reference: scsig.tl.blade(data, reference, purify="cohort"),
    "annotate": lambda data, reference: scsig.tl.annotate(data, reference),
}


@pytest.fixture
def bulk():
    return scsig.datasets.cohort(n_samples=4, n_genes=150, n_types=3)


def assert_equal(found, expected):
    def contents(adata):
        slots = {kind: dict(getattr(adata, kind)) for kind in ("obs", "var", "obsm", "varm", "layers", "uns")}
        return plain(slots)

    def plain(entry):
        if isinstance(entry, Mapping):
            return {name: plain(value) for name, value in entry.items()}
        return repr(np.asarray(entry).tolist())

    assert contents(found) == contents(expected)


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")
def test_an_interrupt_while_storing_leaves_the_object_as_it_was(reference, call, as_view, monkeypatch):
    data = reference.copy()[:] if as_view else reference.copy()
    steps = iter([storage._storable] * (call != "adjust"))  # The first of several slots still gets written.
    monkeypatch.setattr(storage, "_storable", lambda *slot: next(steps, interrupt)(*slot))
    with pytest.raises(KeyboardInterrupt):
        CALLS[call](data, reference)
    assert_equal(data.copy(), reference)


def test_an_interrupt_in_a_worker_thread_leaves_the_object_as_it_was(reference, monkeypatch):
    data = reference.copy()
    monkeypatch.setattr(adjustment, "_GENES_PER_BLOCK", 20)
    monkeypatch.setattr(adjustment, "draw_central", interrupt)
    with pytest.raises(KeyboardInterrupt):
        CALLS["adjust"](data, reference)
    assert_equal(data, reference)


@pytest.mark.parametrize("call", CALLS)
def test_no_call_writes_to_the_counts(reference, call):
    data = reference.copy()
    data.X.flags.writeable = False
    CALLS[call](data, reference)
    np.testing.assert_array_equal(data.X, reference.X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: scsig.tl.adjust(data, key_added="counts"), r"layers\['counts'\]"),
        (lambda data: scsig.tl.rank_markers(data, key_added="notes"), r"uns\['notes'\]"),
        (lambda data: scsig.tl.blade(data, data, key_added="flow"), r"obsm\['flow_fractions'\]"),
        (lambda data: scsig.tl.blade(data, data, key_added="blade_rna"), r"obsm\['blade_rna_covariance'\]"),
        (lambda data: scsig.tl.blade(data, data, key_added="multilevel"), "holds a fit"),
        (lambda data: scsig.tl.fit_multilevel(data, key_added="pseudobulk"), "kept for `scsig.pp`"),
    ],
)
def test_a_key_never_overwrites_what_is_not_its_own(reference, call, message):
    data = reference.copy()
    data.layers["counts"], data.uns["notes"], data.obsm["flow_fractions"] = data.X, "mine", np.ones((data.n_obs, 3))
    before = data.copy()
    with pytest.raises(ValueError, match=message):
        call(data)
    assert_equal(data, before)


def test_results_that_lost_their_record_in_a_join_can_be_computed_again(reference, bulk):
    expected = scsig.get.fractions(scsig.tl.blade(bulk, reference, copy=True), kind="rna")
    joined = ad.concat([scsig.tl.blade(half, reference, copy=True) for half in (bulk[:2], bulk[2:])])
    scsig.tl.blade(joined, reference)
    pd.testing.assert_frame_equal(scsig.get.fractions(joined, kind="rna"), expected)


def test_a_subset_of_a_result_keeps_its_values(reference, bulk):
    scsig.tl.blade(bulk, reference)
    samples, genes = bulk.obs_names[[3, 1]], bulk.var_names[::-7]
    subset = bulk[samples, genes]
    for read in (
        lambda data: scsig.get.fraction_intervals(data, kind="rna")[1].loc[samples],
        lambda data: scsig.get.profiles(data).loc[genes],
        lambda data: scsig.get.purified(data, "T").to_df().loc[samples, genes],
    ):
        pd.testing.assert_frame_equal(read(subset), read(bulk))


@pytest.mark.parametrize("form", ["backed", "lazy"])
def test_a_reference_on_disk_gives_the_same_results(reference, read_back, bulk, form):
    on_disk = read_back(form)
    for read in (
        scsig.get.posterior,
        scsig.get.markers,
        lambda fit: scsig.get.purified(fit, "T").to_df(),
        lambda fit: scsig.get.fractions(scsig.tl.blade(bulk, fit, copy=True), kind="rna"),
    ):
        pd.testing.assert_frame_equal(read(on_disk), read(reference), check_dtype=False, check_column_type=False)


def test_a_subset_of_a_backed_object_takes_results_only_in_a_copy(reference, bulk, tmp_path):
    bulk.write_h5ad(tmp_path / "bulk.h5ad")
    subset = ad.read_h5ad(tmp_path / "bulk.h5ad", backed="r")[:2]
    with pytest.raises(ValueError, match=r"cannot hold results.*to_memory"):
        scsig.tl.blade(subset, reference)
    found, expected = (scsig.tl.blade(data, reference, copy=True) for data in (subset, bulk[:2]))
    np.testing.assert_allclose(found.obsm["blade_fractions"], expected.obsm["blade_fractions"])


GROUPS = {"design": "~ group", "contrast": ("group", "case", "control")}


@pytest.fixture(scope="module")
def compared(reference):
    bulk = scsig.datasets.cohort(n_samples=12, n_genes=150, n_types=3)
    for key in ("blade", "other"):
        scsig.tl.blade(bulk, reference, key_added=key)
    scsig.tl.differential_abundance(bulk, **GROUPS)
    scsig.tl.differential_expression(bulk, **GROUPS)
    scsig.tl.differential_expression(bulk, **GROUPS, key="other", key_added="kept")
    return bulk


def test_a_new_deconvolution_withdraws_the_comparisons_of_the_old_one(compared, reference, reload):
    bulk = reload(compared.copy())
    bulk.uns["mine"] = {"deconvolution": "blade"}
    again = reload(scsig.tl.blade(bulk, reference, genes=bulk.var_names[:120], copy=True))
    with pytest.raises(ValueError, match=r"earlier uns\['blade'\].*differential_abundance` again"):
        scsig.get.differential_abundance(again)
    with pytest.raises(ValueError, match="differential_expression` again"):
        scsig.get.differential_expression(again)
    with pytest.raises(ValueError, match="differential_expression` again"):
        scsig.get.purified(again, "T", effects="differential_expression")
    assert not [name for name in (*again.obs, *again.var, *again.varm) if name.startswith("differential")]
    assert again.uns["mine"] == {"deconvolution": "blade"}
    assert len(scsig.get.differential_expression(again, key="kept"))
    assert len(scsig.get.differential_expression(bulk))
    scsig.tl.differential_expression(again, **GROUPS)
    assert len(scsig.get.differential_expression(again))


def test_a_linear_deconvolution_withdraws_them_too(compared, reference, contain):
    bulk, where = contain(compared.copy())
    signature = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean().T.dropna()
    scsig.tl.deconvolve_linear(bulk, signature, method="nnls", key_added="blade", **where)
    with pytest.raises(ValueError, match="differential_abundance` again"):
        scsig.get.differential_abundance(bulk, **where)


def test_an_interrupted_deconvolution_keeps_the_comparisons(compared, reference, monkeypatch):
    bulk = compared.copy()
    monkeypatch.setattr(storage, "_storable", interrupt)
    with pytest.raises(KeyboardInterrupt):
        scsig.tl.blade(bulk, reference)
    assert_equal(bulk, compared)
