import os
import tracemalloc

import anndata as ad
import numpy as np
import pytest
import zarr
from scipy import sparse

import scsig

STORES = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix, "dense": lambda counts: counts.toarray()}
pytestmark = pytest.mark.filterwarnings("ignore:.*lack a label")


def aggregate(cells):
    return scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor")


def assert_same(found, expected):
    np.testing.assert_array_equal(found.X, expected.X)
    assert found.obs.astype(str).equals(expected.obs.astype(str))
    assert list(found.var_names) == list(expected.var_names)


@pytest.fixture
def cells(monkeypatch):
    monkeypatch.setattr("scsig._data.pieces._VALUES_PER_PIECE", 10_000)
    monkeypatch.setattr("scsig.pp._cluster_sums._CELLS_PER_TASK", 100)
    atlas = scsig.datasets.atlas(n_genes=200, n_studies=3, cells_per_donor=100)
    atlas.X = atlas.X.astype(np.float32)
    atlas.obs.loc[atlas.obs_names[:120], "cell_type"] = np.nan
    return scsig.pp.concat_studies({"atlas": atlas})


@pytest.fixture(scope="module")
def dask_array(unavailable):
    try:
        import dask.array
        import distributed  # noqa: F401
    except ImportError:
        unavailable("dask", "Dask is not installed")
    return dask.array


@pytest.mark.parametrize("store", STORES)
def test_backed_h5ad_and_its_subsets(cells, store, tmp_path):
    cells.X = STORES[store](cells.X)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert np.isnan(aggregate(cells).X).any()
    assert_same(aggregate(backed), aggregate(cells))
    random = np.random.default_rng(0)
    for rows, genes in [
        (np.s_[200:], np.s_[:]),
        (random.random(cells.n_obs) < 0.5, np.s_[150:3:-2]),
        (random.permutation(cells.n_obs)[:300], np.s_[::-1]),
    ]:
        assert_same(aggregate(backed[rows, genes]), aggregate(cells[rows].copy()[:, genes]))


@pytest.mark.parametrize("subset", [False, True])
def test_backed_data_is_never_held_whole(cells, tmp_path, subset):
    large = ad.concat([cells] * 12, index_unique="-")
    large.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    backed = backed[1:] if subset else backed
    aggregate(backed)
    tracemalloc.start()
    aggregate(backed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (large.X.data.nbytes + large.X.indices.nbytes) / 4


@pytest.mark.usefixtures("dask_array")
@pytest.mark.parametrize("store", STORES)
def test_lazily_read_zarr(cells, store, tmp_path):
    cells.X = STORES[store](cells.X)
    cells.var["symbol"] = cells.var_names.str.lower()
    cells.write_zarr(tmp_path / "cells.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    samples = aggregate(lazy)
    assert_same(samples, aggregate(cells))
    samples.write_h5ad(tmp_path / "samples.h5ad")
    assert list(ad.read_h5ad(tmp_path / "samples.h5ad").var["symbol"]) == list(cells.var["symbol"])
    assert_same(aggregate(lazy[300:]), aggregate(cells[300:]))


def test_a_sparse_dataset_in_zarr_needs_no_dask(cells, tmp_path):
    expected = aggregate(cells)
    cells.write_zarr(tmp_path / "cells.zarr")
    cells.X = ad.io.sparse_dataset(zarr.open_group(tmp_path / "cells.zarr")["X"])
    assert_same(aggregate(cells), expected)


def test_wrong_scale_in_the_last_piece(cells, tmp_path):
    cells.X.data[-1] = -1
    cells.write_h5ad(tmp_path / "cells.h5ad")
    with pytest.raises(ValueError, match="negative"):
        aggregate(ad.read_h5ad(tmp_path / "cells.h5ad", backed="r"))


@pytest.mark.parametrize("store", STORES)
def test_dask_without_a_cluster(cells, store, dask_array):
    expected = aggregate(cells)
    cells.X = dask_array.from_array(STORES[store](cells.X), chunks=(70, 90), asarray=False)
    assert_same(aggregate(cells), expected)


def test_cluster_agrees_even_when_a_worker_is_lost(cells, dask_array, start_cluster, tmp_path):
    from distributed import Client

    expected, counts, last_words = aggregate(cells), cells.X, tmp_path / "last_words"
    test_process = os.getpid()

    def die_once(chunk, block_id=None):
        assert os.getpid() != test_process
        if block_id == (9, 0) and not last_words.exists():
            last_words.touch()
            os._exit(1)
        return chunk

    with start_cluster() as cluster, Client(cluster):
        cells.X = dask_array.from_array(counts, chunks=(50, 120), asarray=False)
        assert_same(aggregate(cells), expected)
        cells.X = cells.X.map_blocks(die_once, meta=counts[:0, :0])
        assert_same(aggregate(cells), expected)
    assert last_words.exists()
