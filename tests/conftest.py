import os
import tempfile
from pathlib import Path

import anndata as ad
import matplotlib as mpl
import pytest

mpl.use("Agg")

DATA = Path(os.environ.get("SCSIG_DATA") or Path(__file__).parents[2] / "shared" / "data")


def pytest_configure(config):
    # Workers inherit this. With a worker on each core, further threads for linear algebra only wait for each other.
    if config.getoption("numprocesses"):
        for library in ("OMP", "OPENBLAS", "MKL"):
            os.environ.setdefault(f"{library}_NUM_THREADS", "1")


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
    return lambda name: ad.read_h5ad(data_dir / f"{name}.h5ad")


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
