"""Over how many cells the sums of a pseudobulk are spread."""

import anndata as ad
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import scsig


@pytest.fixture(scope="module")
def cells():
    atlas = scsig.datasets.atlas(n_genes=60, n_studies=2, cells_per_donor=40, depth=100, missing=0)
    return ad.AnnData(atlas.X.toarray(), obs=atlas.obs, var=atlas.var[[]])


def by_pandas(cells, *keys):
    counts, groups = cells.to_df().astype(float), [cells.obs[key] for key in keys]
    sums, squares = (table.groupby(groups, observed=True).sum() for table in (counts, counts**2))
    return (sums**2 / squares).fillna(0).to_numpy()


def stored_as(form, cells, tmp_path):
    stored = cells.copy()
    if form == "backed":
        stored.X = sparse.csr_matrix(cells.X)
        stored.write_h5ad(tmp_path / "cells.h5ad")
        return ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    stored.X = form(cells.X)
    return stored


@pytest.mark.parametrize(
    "form",
    [np.asarray, np.uint8, sparse.csr_matrix, sparse.csc_matrix, lambda x: da.from_array(x, (50, 25)), "backed"],
    ids=["dense", "bytes", "csr", "csc", "dask", "backed"],
)
def test_every_storage_gives_the_same_spread(cells, form, tmp_path):
    samples = scsig.pp.pseudobulk(stored_as(form, cells, tmp_path), "cell_type")
    np.testing.assert_allclose(samples.layers["effective_cells"], by_pandas(cells, "cell_type"), rtol=1e-6)


def test_a_cluster_gives_the_same_spread(cells):
    distributed = pytest.importorskip("distributed")
    chunked = ad.AnnData(da.from_array(cells.X, (50, 25)), obs=cells.obs)
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        samples = scsig.pp.pseudobulk(chunked, "cell_type")
    np.testing.assert_allclose(samples.layers["effective_cells"], by_pandas(cells, "cell_type"), rtol=1e-6)


def test_summing_again_counts_cells_and_not_rows(cells):
    by_donor = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    pooled = scsig.pp.pseudobulk(by_donor, "cell_type")
    np.testing.assert_allclose(pooled.layers["effective_cells"], by_pandas(cells, "cell_type"), rtol=1e-5)
    del by_donor.layers["effective_cells"]
    assert "effective_cells" not in scsig.pp.pseudobulk(by_donor, "cell_type").layers


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_join_with_sorted_samples_keeps_the_spread(cells, form):
    summed = scsig.pp.pseudobulk(cells, "cell_type")
    samples = scsig.datasets.catalogue(n_genes=60, n_samples=5, n_studies=1, types_per_study=5)[:, ::-1].copy()
    samples.X = form(samples.X)
    spread = scsig.pp.concat_studies({"sorted": samples, "cells": summed}).to_df("effective_cells")
    np.testing.assert_array_equal(spread.loc[summed.obs_names, summed.var_names], summed.layers["effective_cells"])
    assert (spread.loc[samples.obs_names] == 0).all(axis=None)
