"""The chain in threads, in forked workers, from a read-only install and under a memory cap."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import scsig

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and an enforced address-space cap")


def run(script, **options):
    """Run a script in a new interpreter and return the lines that it printed."""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_threads_that_share_their_input_get_the_serial_result():
    samples, bulk = scsig.datasets.catalogue(n_genes=150), scsig.datasets.cohort(n_genes=150, n_samples=6)

    def chain(_):
        reference = scsig.tl.fit_multilevel(samples, copy=True)
        return scsig.tl.blade(bulk, reference, copy=True).layers["blade_T"]

    expected = chain(None)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(chain, range(3)):
            np.testing.assert_array_equal(found, expected)


@linux_only
def test_forked_workers_get_the_parents_result_and_no_heavy_package_is_imported():
    script = """
import multiprocessing, sys
import scsig

def chain(_):
    cells, bulk = scsig.datasets.atlas(n_genes=150, n_studies=2), scsig.datasets.cohort(n_genes=150, n_samples=6)
    reference = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(reference)
    scsig.tl.adjust(reference)
    scsig.tl.rank_markers(reference)
    scsig.tl.blade(bulk, reference)
    return scsig.get.markers(reference, n=3).to_json() + scsig.get.fractions(bulk).to_json()

expected = chain(None)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(chain, range(2)) == [expected] * 2)
print(sorted({"mudata", "scanpy", "decoupler", "sklearn", "matplotlib", "cmdstanpy", "shiny"} & set(sys.modules)))
"""
    assert run(script) == ["True", "[]"]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """A file stands where each cache folder would go, which stops root too, as permissions do not."""
    install = tmp_path / "scsig"
    shutil.copytree(Path(scsig.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__"))
    for package in install.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    home = str(install / "__pycache__")
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    script = """
import anndata, scipy.sparse, scsig
cells = anndata.AnnData(scipy.sparse.csr_matrix([[1.0, 2.0], [3.0, 4.0]]), obs={"cell_type": ["T", "T"]})
print(scsig.__file__, scsig.pp.pseudobulk(cells, "cell_type").X.tolist(), sep="\\n")
"""
    printed = run(script, env=environment | {"PYTHONPATH": str(tmp_path), "HOME": home, "XDG_CACHE_HOME": home})
    assert printed == [str(install / "__init__.py"), "[[4.0, 6.0]]"]
    assert not list(tmp_path.rglob("*.nbi"))


@linux_only
def test_requests_beyond_an_address_space_cap_are_refused_with_their_size_and_the_way_out():
    script = """
import resource
import anndata, numpy as np, pandas as pd, psutil, scipy.sparse
from scsig import pp, tl

def empty(n_samples):
    obs = {"cell_type": np.arange(n_samples) % 50, "donor": np.arange(n_samples)}
    return anndata.AnnData(scipy.sparse.csr_matrix((n_samples, 60_000)), obs=obs)

moments = pd.DataFrame(np.ones((100, 50)))
reference, huge, modest = pp.reference_from_moments(moments, moments), empty(10_000), empty(4_000)
requests = [
    (tl.blade, huge, reference), (tl.blade, modest[:200], reference), (tl.fit_multilevel, modest),
    (pp.size_factors, modest), (pp.pseudobulk, modest, "donor"),
]
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, resource.RLIM_INFINITY))
for call, *arguments in requests:
    try:
        call(*arguments)
    except MemoryError as error:
        print(error)
"""
    refusals = run(script)
    assert len(refusals) == 5
    assert "10,000 samples × 60,000 genes × 50 types needs 1" in refusals[0]
    assert 'purify="cohort"' in refusals[0]
    # numpy's own error would mean that the work had begun.
    assert all("1.0 GB are free. " in refusal for refusal in refusals)
