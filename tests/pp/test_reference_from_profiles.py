"""`pp.reference_from_profiles`."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig._data.source import Source
from scsig._reference.reference import load_reference

WORLD = {"n_genes": 600, "n_types": 4}


def read(adata):
    return load_reference(Source(adata))


@pytest.fixture(scope="module")
def signature():
    return np.exp(scsig.datasets.catalogue(**WORLD).varm["true_log_mean"])


@pytest.fixture(scope="module")
def patients(signature):
    """Twelve rows of each type. B varies as a tumour does, and the others hardly."""
    random = np.random.default_rng(0)
    types = np.repeat(signature.columns, 12)
    sd = np.where(types == "B", 0.9, 0.2)[:, None]
    values = signature[types].T.to_numpy() * random.lognormal(-(sd**2) / 2, sd, (len(types), len(signature)))
    obs = pd.DataFrame({"cell_type": types}, [f"row {number}" for number in range(len(types))])
    return ad.AnnData(values * random.lognormal(0, 2, (len(types), 1)), obs=obs, var=signature[[]])


def test_a_signature_keeps_its_profiles_and_deconvolves(signature):
    reference = scsig.pp.reference_from_profiles(signature)
    error = reference.varm["multilevel_mean"] - np.log(signature)
    assert error.std().max() < 0.15
    shares = np.random.default_rng(0).dirichlet(np.full(4, 3), 8)
    bulk = ad.AnnData(pd.DataFrame(shares @ signature.T.to_numpy(), list("abcdefgh"), signature.index))
    scsig.tl.blade(bulk, reference, purify=False)
    np.testing.assert_allclose(scsig.get.fractions(bulk, kind="rna")[signature.columns], shares, atol=0.06)


def test_units_do_not_matter(signature):
    rescaled = signature * [1e-7, 1, 30, 1e4]
    first, second = (read(scsig.pp.reference_from_profiles(table)) for table in (signature, rescaled))
    np.testing.assert_allclose(first.mean, second.mean, atol=0.01)
    assert (first.origin, first.states, len(first.cell_counts.cell_type)) == ("profiles", None, 0)


def test_zero_is_below_the_detection_limit_and_nan_is_unmeasured(signature):
    table = (signature / 200).round()
    table.iloc[0, 0] = np.nan
    fitted = scsig.pp.reference_from_profiles(table)
    reference, zero = read(fitted), (table == 0).to_numpy()
    limit = fitted.to_df().where(lambda values: values > 0).min(axis="columns").to_numpy()
    assert zero.sum() > 100
    assert (reference.mean < np.log(limit) + 0.2)[zero].all()
    assert reference.own_variance[zero].min() > 2 * np.median(reference.own_variance[(table > 10).to_numpy()])
    np.testing.assert_array_equal(np.isfinite(reference.mean), table.notna())


def test_rows_of_a_type_give_its_variance_and_states(patients, reload):
    before = patients.copy()
    reference = read(reload(scsig.pp.reference_from_profiles(patients)))
    sd = np.sqrt(np.median(reference.sample_variance, axis=0))
    np.testing.assert_allclose(sd, [0.9, 0.2, 0.2, 0.2], rtol=0.25)
    states = reference.states
    np.testing.assert_array_equal(reference.cell_types[states.cell_type], patients.obs["cell_type"])
    ratio = states.expression[states.cell_type == 1].mean(axis=0) / np.exp(reference.mean[:, 1])
    np.testing.assert_allclose(ratio, 1, atol=0.05)
    assert repr(patients) == repr(before)
    np.testing.assert_array_equal(patients.X, before.X)


def test_repeated_columns_are_states_and_follow_a_subset_of_genes(signature):
    table = pd.concat([signature, 2 * signature[["T"]]], axis="columns")
    fitted = scsig.pp.reference_from_profiles(table)
    whole, part = read(fitted), read(fitted[:, [7, 3]])
    assert list(whole.cell_types[whole.states.cell_type]) == ["T", "T"]
    np.testing.assert_array_equal(part.states.expression, whole.states.expression[:, [7, 3]])


def test_profiles_of_unlinked_studies_form_two_sets(patients, contain):
    patients = patients.copy()
    patients.obs["study"] = np.where(patients.obs["cell_type"] == "B", "tumours", "blood")
    data, where = contain(patients)
    sets = read(scsig.pp.reference_from_profiles(data, **where)).linked_set
    assert sets[0] != sets[1] == sets[2] == sets[3]


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda table: np.log2(table + 1), ValueError, "log-normalised"),
        (lambda table: table - table.mean(), ValueError, "negative"),
        (lambda table: table.assign(B=0.0), ValueError, "zero or unmeasured for every gene: 'B'"),
        (lambda table: table.reset_index(), ValueError, "Genes belong in the index"),
        (lambda table: table.to_numpy(), TypeError, "ndarray"),
    ],
)
def test_bad_profiles_are_refused(signature, spoil, error, message):
    with pytest.raises(error, match=message):
        scsig.pp.reference_from_profiles(spoil(signature))
