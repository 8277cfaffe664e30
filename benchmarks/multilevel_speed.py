"""Time the multilevel fit, and what reads it, from one sample a type to a catalogue of the cellsig paper's size."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numba
import numpy as np
import pandas as pd
from _common import real, seconds, table, write_page

import scsig


def inputs():
    for name, sample_key in (("pbmc3k", None), ("hao", None), ("kang", "donor")):
        yield f"`{name}` pseudobulk", scsig.pp.pseudobulk(real(f"cells/{name}"), "cell_type", sample_key=sample_key)
    for name in ("hbcc_subset", "blood_studies"):
        yield f"`{name}`", real(f"sorted/{name}")
    size = {"n_samples": 829, "n_genes": 21_714, "n_types": 23, "n_studies": 58}
    yield "Simulated, the paper's size", scsig.datasets.catalogue(**size, depth=2e7)
    for n_types in (50, 200):
        size = {"n_samples": 6 * n_types, "n_types": n_types, "n_studies": 3, "types_per_study": n_types}
        yield f"Simulated, {n_types} types in 3 studies", scsig.datasets.catalogue(**size, n_genes=3_000)


def megabytes(adata, **options):
    with tempfile.TemporaryDirectory() as folder:
        adata.write_h5ad(path := Path(folder, "saved.h5ad"), **options)
        return path.stat().st_size / 1e6


def fit(samples):
    samples.obs = samples.obs.drop(columns="size_factor", errors="ignore")
    scsig.tl.fit_multilevel(samples)


def measure(samples):
    repeats = 3 if samples.n_obs < 100 else 1
    unfitted, unfitted_gzip = megabytes(samples), megabytes(samples, compression="gzip")
    start = time.process_time()
    wall = seconds(lambda: fit(samples), repeats)
    cpu = (time.process_time() - start) / repeats
    tracemalloc.start()
    fit(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "Samples × genes × types": f"{samples.n_obs} × {samples.n_vars:,} × {samples.obs['cell_type'].nunique()}",
        "Fit, s": wall,
        "Fit, CPU s": cpu,
        "Fit, peak GB": peak / 1e9,
        "Fit adds, MB": megabytes(samples) - unfitted,
        "Fit adds with gzip, MB": megabytes(samples, compression="gzip") - unfitted_gzip,
        "Compact, MB": megabytes(scsig.get.compact_reference(samples), compression="gzip"),
        "`rank_markers`, s": seconds(lambda: scsig.tl.rank_markers(samples), repeats),
        "`adjust`, s": seconds(lambda: scsig.tl.adjust(samples), repeats),
    }


def threads(samples):
    times, means = [], []
    for count in (1, 2):
        numba.set_num_threads(count)
        times.append(seconds(lambda: fit(samples), 2))
        means.append(samples.varm["multilevel_mean"])
    return (
        f"`hbcc_subset` takes {times[0]:.1f} s on one thread and {times[1]:.1f} s on two, a ratio of "
        f"{times[0] / times[1]:.2f}. The largest difference of their means is {np.nanmax(abs(means[0] - means[1])):g}."
    )


if __name__ == "__main__":
    fit(scsig.datasets.catalogue(n_genes=50))
    fit(scsig.datasets.catalogue(n_genes=50, n_studies=1))
    write_page(
        "Speed of the multilevel fit",
        "Whole calls with their defaults on all cores, once compiled. A fit includes its checks, size factors and "
        "hyperparameters. Peak memory is what it allocates beyond its input, results included. "
        "Sizes are of h5ad files: what a fit adds to the samples, and `get.compact_reference` with gzip.",
        table(pd.DataFrame.from_dict({name: measure(samples) for name, samples in inputs()}, orient="index"), digits=2),
        threads(real("sorted/hbcc_subset")),
    )
