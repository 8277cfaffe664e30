"""What holds for the whole chain, on seeded random designs."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scsig
from scsig import _parallel

SEEDS = [0, 2]  # One study, and three.


def design(seed):
    """Cells and a cohort, in a number of types, studies and samples that the seed decides."""
    random = np.random.default_rng(seed)
    world = {"n_genes": 200, "n_types": int(random.integers(2, 7)), "rng": seed}
    cells = scsig.datasets.atlas(n_studies=1 + seed % 3, donors_per_study=2, cells_per_donor=100, **world)
    return cells, scsig.datasets.cohort(n_samples=int(random.integers(1, 10)), **world)


def run_chain(cells, bulk):
    """Return every result as a table under sorted names."""
    reference = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(reference)
    scsig.tl.adjust(reference, method="subtract")
    scsig.tl.rank_markers(reference)
    bulk = scsig.tl.blade(bulk, reference, copy=True)
    lower, upper = scsig.get.fraction_intervals(bulk)
    posterior = scsig.get.posterior(reference).pivot(index="gene", columns="cell_type")
    tables = {
        **{part: posterior[part] for part in ("mean", "sd", "q10", "q50", "q90")},
        "score": scsig.get.markers(reference, n=5).pivot(index="gene", columns="cell_type", values="score"),
        "fractions": scsig.get.fractions(bulk),
        "shares": scsig.get.fractions(bulk, kind="rna"),
        "lower": lower,
        "upper": upper,
        "log_profiles": np.log(scsig.get.profiles(bulk)),
    }
    return {name: table.sort_index().sort_index(axis="columns") for name, table in tables.items()}


@pytest.fixture(scope="module", params=SEEDS)
def case(request):
    cells, bulk = design(request.param)
    return cells, bulk, run_chain(cells, bulk)


def assert_same(found, expected, atol):
    for name, table in expected.items():
        assert (list(found[name].index), list(found[name])) == (list(table.index), list(table)), name
        np.testing.assert_allclose(found[name], table, rtol=0, atol=atol, err_msg=name)


def test_fractions_lie_on_the_simplex_and_intervals_hold_their_estimate(case):
    found = case[2]
    for fractions in (found["fractions"], found["shares"]):
        assert (fractions >= 0).all(axis=None)
        np.testing.assert_allclose(fractions.sum(axis=1), 1)
    for ascending in (
        [0 * found["lower"], found["lower"], found["fractions"], found["upper"], 1 + 0 * found["upper"]],
        [found["q10"], found["q50"], found["q90"]],
        [found["q10"], found["mean"], found["q90"]],
    ):
        steps = np.diff(ascending, axis=0)
        assert np.isfinite(steps).mean() > 0.8
        assert not (steps < 0).any()


def test_the_order_of_genes_cells_and_samples_does_not_matter(case):
    random = np.random.default_rng(0)
    shuffled = (adata[random.permutation(adata.n_obs), random.permutation(adata.n_vars)] for adata in case[:2])
    assert_same(run_chain(*shuffled), case[2], atol=1e-4)


def test_labels_that_sort_the_other_way_do_not_matter(case):
    cells, bulk, expected = case
    names = sorted(cells.obs["cell_type"].unique())
    numbers = dict(zip(names, range(len(names), 0, -1), strict=True))
    renamed = cells.copy()
    renamed.obs["cell_type"] = cells.obs["cell_type"].map(numbers).astype(int)
    renamed.obs["donor"] = -pd.factorize(cells.obs["donor"])[0]
    back = {str(number): name for name, number in numbers.items()}
    found = {name: table.rename(columns=back)[names] for name, table in run_chain(renamed, bulk).items()}
    assert_same(found, expected, atol=1e-3)


@pytest.mark.parametrize("form", ["dense integers", "csc array", "backed", "dask"])
def test_storage_does_not_matter(case, form, tmp_path):
    def stored(adata, name):
        adata, values = adata.copy(), sparse.csr_matrix(adata.X)
        if form == "backed":
            adata.write_h5ad(tmp_path / name)
            return ad.read_h5ad(tmp_path / name, backed="r")
        if form == "dask":
            adata.X = pytest.importorskip("dask.array").from_array(values.toarray(), chunks=(150, 90))
        else:
            adata.X = sparse.csc_array(values) if form == "csc array" else values.toarray().astype(np.uint32)
        return adata

    assert_same(run_chain(stored(case[0], "cells.h5ad"), stored(case[1], "bulk.h5ad")), case[2], atol=1e-4)


@pytest.mark.parametrize("n_threads", [1, 5])
def test_the_thread_count_changes_no_bit(case, n_threads, monkeypatch):
    monkeypatch.setattr(_parallel, "thread_count", lambda: n_threads)
    assert_same(run_chain(*case[:2]), case[2], atol=0)
