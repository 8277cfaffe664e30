"""Shared fixtures. Libraries are imported late: the process that hands out the tests would keep the workers waiting."""

import gc
import os
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import pytest

DATA = Path(os.environ.get("SCSIG_DATA") or Path(__file__).parents[2] / "shared" / "data")


def pytest_configure(config):
    # Workers and the tests' own processes inherit the environment.
    # Many container images forbid bytecode files. Each of some twenty processes would then compile all its imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    if config.getoption("numprocesses"):  # With a worker on each core, more threads only wait for each other.
        for library in ("OMP", "OPENBLAS", "MKL"):
            os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # By default, searching the libraries' many objects for garbage takes 5% of the time.


def pytest_collection_modifyitems(items):
    """Start with Stan, so that one worker compiles its program while another compiles the kernels for both."""
    with_stan = {item.path for item in items if item.get_closest_marker("stan")}
    items.sort(key=lambda item: item.path not in with_stan)


def pytest_collection_finish():
    import matplotlib as mpl

    mpl.use("Agg")
    gc.freeze()


def pytest_make_parametrize_id(val, argname):
    # Compressed bytes hold the time, and workers must agree on the tests' names.
    return argname if isinstance(val, bytes) else None


def pytest_itemcollected(item):
    if "mudata" in getattr(item, "fixturenames", ()):
        item.add_marker(pytest.mark.mudata)


@pytest.fixture(scope="session")
def unavailable():
    """Skip for want of an outside resource, or fail where SCSIG_REQUIRE lists it (as in `data,stan,browser`)."""

    def report(resource, reason):
        required = resource in os.environ.get("SCSIG_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)(reason)

    return report


@pytest.fixture(scope="session")
def data_dir(unavailable):
    if not DATA.is_dir():
        unavailable("data", f"the real data is not at {DATA}; set SCSIG_DATA")
    return DATA


@pytest.fixture(scope="session")
def real(data_dir):
    """Read a real data set, as in `real("cells/kang")`."""
    import anndata as ad

    read = cache(lambda name: ad.read_h5ad(data_dir / f"{name}.h5ad"))
    return lambda name: read(name).copy()


@pytest.fixture(scope="session")
def mudata(unavailable):
    try:
        import mudata
    except (ImportError, TypeError) as error:
        unavailable("mudata", f"mudata does not import beside this anndata: {error}")
    return mudata


@pytest.fixture(params=["anndata", pytest.param("mudata", marks=pytest.mark.mudata)])
def contain(request):
    """Run a test on both containers: `data, where = contain(adata)`, then `call(data, **where)`."""
    import anndata as ad

    if request.param == "anndata":
        return lambda adata: (adata, {})
    mudata = request.getfixturevalue("mudata")

    def wrap(adata):
        protein = ad.AnnData(obs=adata.obs[[]], var={"var_names": ["protein_1"]})
        return mudata.MuData({"rna": adata, "protein": protein}), {"modality": "rna"}

    return wrap


@pytest.fixture(params=["h5ad", "zarr"])
def reload(request, tmp_path):
    """Save an AnnData and read it back, in each format."""
    import anndata as ad

    def through_h5ad(adata):
        adata.write_h5ad(tmp_path / "saved.h5ad")
        return ad.read_h5ad(tmp_path / "saved.h5ad")

    def through_zarr(adata):
        # zarr takes four times as long to write a folder as to fill a dict with the same files.
        files, folder = {}, Path(tempfile.mkdtemp(".zarr", dir=tmp_path))
        adata.write_zarr(files)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.to_bytes())
        return ad.read_zarr(folder)

    return through_h5ad if request.param == "h5ad" else through_zarr


@pytest.fixture(scope="session")
def start_cluster(unavailable):
    """Return a function that starts two Dask workers, in processes of their own."""
    try:
        import dask.array
        import distributed
    except ImportError:
        unavailable("dask", "Dask is not installed")

    # Workers are forked from one process that has done the imports, also those that replace a lost one.
    method = "forkserver" if sys.platform == "linux" else "spawn"
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 50}
    with dask.config.set({"distributed.worker.multiprocessing-method": method}):
        imports = ["distributed", "dask.array", "scsig.pp._pseudobulk", "scsig.tl._fit_multilevel"]
        distributed.utils.get_mp_context().set_forkserver_preload(imports)
        yield partial(distributed.LocalCluster, dashboard_address=None, **options)
