"""Time and memory of pseudobulk beside its peers, and on two million cells on disk.

Run it beside the newest scanpy, which is the fastest peer and needs a newer Python than scsig does.
"""

import tempfile
import tracemalloc
from pathlib import Path

import _inputs
import anndata as ad
import numpy as np
import pandas as pd
from _common import real, seconds, table, write_page

import scsig

ON_DISK = {"n_cells": 2_000_000, "n_donors": 100, "genes_per_cell": 300}


def ours(cells, study_key="study"):
    return scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key=study_key)


def simulated(n_cells, n_donors, storage):
    cells = _inputs.cells(n_cells, n_donors, genes_per_cell=1500)
    cells.X = cells.X.toarray() if storage == "dense" else cells.X.asformat(storage.lower())
    return cells


def beside_peers(cells, storage, with_decoupler):
    import decoupler as dc
    import scanpy as sc

    sums = ours(cells).to_df()
    sums.index = sums.index.str.split("|").str[1:].str.join("_")
    own, with_studies = (seconds(lambda key=key: ours(cells, key), repeats=5) for key in (None, "study"))
    tracemalloc.start()
    ours(cells)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    row = {"cells": cells.n_obs, "rows": len(sums), "storage": storage, "scsig (s)": own, "with studies": with_studies}
    peers = {"scanpy": lambda: sc.get.aggregate(cells, ["donor", "cell_type"], "sum")}
    if with_decoupler:
        peers["decoupler"] = lambda: dc.pp.pseudobulk(cells, "donor", "cell_type")
    for name, peer in peers.items():
        results, repeats = [], 5 if name == "scanpy" else 2
        theirs = seconds(lambda: results.append(peer()), repeats=repeats)  # noqa: B023
        np.testing.assert_array_equal(
            results[0].to_df("sum" if name == "scanpy" else None).loc[sums.index, sums.columns], sums
        )
        row[f"{name} / scsig"] = round(theirs / own, 1)
    return row | {"output (MB)": round(12 * sums.size / 1e6), "peak (MB)": round(peak / 1e6)}


def write_atlas(path):
    """Write the atlas block by block, and return the sum of its counts."""
    import h5py
    import zarr

    block = _inputs.counts(100_000, ON_DISK["genes_per_cell"])
    empty = ad.AnnData(
        obs=_inputs.labels(ON_DISK["n_cells"], ON_DISK["n_donors"]),
        var=pd.DataFrame(index=np.arange(_inputs.N_GENES).astype(str)),
    )
    is_zarr = path.suffix == ".zarr"
    (empty.write_zarr if is_zarr else empty.write_h5ad)(path)
    store = zarr.open_group(path, use_consolidated=False) if is_zarr else h5py.File(path, "a")
    ad.io.write_elem(store, "X", block, dataset_kwargs={"chunks": (250_000,), "indptr_dtype": np.int64})
    matrix = ad.io.sparse_dataset(store["X"])
    while matrix.shape[0] < empty.n_obs:
        matrix.append(block)
    zarr.consolidate_metadata(path) if is_zarr else store.close()
    return block.data.sum(dtype=float) * empty.n_obs / block.shape[0]


def from_disk(path, total):
    ours(_inputs.cells(2000, 5, 100))  # Loads the kernels.
    read = ad.experimental.read_lazy if path.suffix == ".zarr" else lambda path: ad.read_h5ad(path, backed="r")
    samples, elapsed, memory = _inputs.watch(lambda: ours(read(path)))
    np.testing.assert_equal(np.nansum(samples.X), total)
    output = (samples.X.nbytes + samples.layers["effective_cells"].nbytes) / 1e9
    return {"seconds": elapsed, "output (GB)": output, "memory beyond the output (GB)": memory - output}


def size_factor_seconds(n_samples, n_genes):
    random = np.random.default_rng(0)
    samples = ad.AnnData(random.poisson(random.lognormal(3, 2, n_genes), (n_samples, n_genes)).astype(float))
    return {
        "samples × genes": f"{n_samples:,} × {n_genes:,}",
        "seconds": seconds(lambda: scsig.pp.size_factors(samples)),
    }


if __name__ == "__main__":
    from importlib.metadata import version

    cases = [(4000, 5, "CSR", True), (4000, 5, "dense", True), (20_000, 10, "CSR", False), (20_000, 10, "CSC", False)]
    cases.append((200_000, 50, "CSR", False))
    rows = [beside_peers(simulated(*case[:3]), *case[2:]) for case in cases]
    in_memory = pd.DataFrame([*rows, beside_peers(real("cells/kang"), "CSR, real", with_decoupler=True)])
    on_disk = {}
    for name, suffix in {"backed h5ad": "h5ad", "lazily read zarr": "zarr"}.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"atlas.{suffix}")
            on_disk[name] = _inputs.in_new_process(from_disk, path, write_atlas(path))
    write_page(
        "Speed of pseudobulk",
        "## In memory",
        f"Simulated counts of {_inputs.N_GENES:,} genes, 1,500 found per cell, summed by donor and cell type, "
        "and in the last row blood cells of Kang et al. scsig also finds over how many cells each sum is spread, which "
        "the peers do not. Given studies, it looks for genes that one of them did not measure too. The "
        "ratios are the peer's time over that of `pp.pseudobulk` without studies; the sums are verified to be "
        f"equal. The peers are `scanpy.get.aggregate` ({version('scanpy')}) and `decoupler.pp.pseudobulk` "
        f"({version('decoupler')}), which is left out of the slowest cases. The peak is all that scsig allocates.",
        table(in_memory, index=False),
        "## On disk",
        f"{ON_DISK['n_cells']:,} cells with {ON_DISK['genes_per_cell']} genes found in each (4.8 GB as CSR) and "
        "shuffled labels. Time and resident memory include opening the file, which is in the page cache.",
        table(pd.DataFrame(on_disk).T, digits=2),
        "## Size factors",
        table(
            pd.DataFrame([size_factor_seconds(60, 10_000), size_factor_seconds(829, 21_714)]),
            index=False,
        ),
    )
