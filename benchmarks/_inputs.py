"""Large simulated inputs, and the time and memory that a call on them takes in a process of its own."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import anndata as ad
import numpy as np
import pandas as pd
import psutil
from scipy import sparse

N_GENES = 20_000


def counts(n_cells, genes_per_cell):
    """Sparse counts. Cells repeat after 2,000, which changes nothing for summing."""
    random = np.random.default_rng(0)
    weight = random.lognormal(0, 1.5, N_GENES)
    rate = weight * genes_per_cell / weight.sum()
    for _ in range(20):
        rate *= genes_per_cell / (1 - np.exp(-rate)).sum()
    block = sparse.vstack(
        [sparse.csr_matrix(random.poisson(rate, (200, N_GENES)), dtype=np.float32) for _ in range(10)]
    )
    return sparse.vstack([block] * (n_cells // 2000), format="csr")


def labels(n_cells, n_donors):
    """Shuffled labels of 10 cell types, with the donors in 5 studies."""
    random = np.random.default_rng(1)
    donor = random.integers(n_donors, size=n_cells)
    codes = {"study": donor % 5, "donor": donor, "cell_type": random.integers(10, size=n_cells)}
    columns = {key: pd.Categorical(own).rename_categories(str) for key, own in codes.items()}
    return pd.DataFrame(columns, index=np.arange(n_cells).astype(str))


def cells(n_cells, n_donors, genes_per_cell):
    return ad.AnnData(counts(n_cells, genes_per_cell), labels(n_cells, n_donors))


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def watch(call):
    """Return the result of `call`, its seconds, and how far the resident memory rose meanwhile, in GB."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def sample():
        while not done.wait(0.005):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=sample, daemon=True)
    watcher.start()
    start = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - start
    done.set()
    return result, elapsed, (max(*seen, process.memory_info().rss) - seen[0]) / 1e9
