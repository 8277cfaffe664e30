import anndata as ad
import pytest

import scsig


@pytest.fixture(scope="package")
def reference():
    """A small object that holds the result of every call."""
    samples = scsig.datasets.catalogue(n_samples=18, n_studies=3, n_genes=150, n_types=3, missing=0)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.adjust(samples)
    scsig.tl.rank_markers(samples)
    scsig.tl.annotate(samples, samples)
    scsig.tl.blade(samples, samples)
    return samples


@pytest.fixture(scope="package")
def read_back(reference, tmp_path_factory):
    """Return a function that opens the reference from disk, "backed" or "lazy". Both only read."""
    folder = tmp_path_factory.mktemp("reference")

    def read(form):
        if form == "lazy":
            pytest.importorskip("dask")
            pytest.importorskip("xarray")
        if not (path := folder / ("reference.zarr" if form == "lazy" else "reference.h5ad")).exists():
            (reference.copy().write_zarr if form == "lazy" else reference.copy().write_h5ad)(path)
        return ad.experimental.read_lazy(path) if form == "lazy" else ad.read_h5ad(path, backed="r")

    return read
