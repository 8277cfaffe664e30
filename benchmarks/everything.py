"""Time every public function and command at five sizes. With any argument, print and write no page."""

import argparse
import ctypes
import ctypes.util
import gc
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib
import pandas as pd
from _cold_start import cold_start
from _common import table, write_page
from _inputs import watch
from _workloads import ANNDATA, COMMANDS, EXCLUDED, FORMS, WORKLOADS, Inputs

import scsig

USUAL = {"n_genes": 10_000, "n_types": 7, "n_cells": 10_000, "n_samples": 40, "n_mixtures": 20}
SIZES = {
    "small": USUAL | {"n_genes": 1_000, "n_cells": 1_000},
    "usual": USUAL,
    "rows": USUAL | {"n_cells": 100_000, "n_samples": 400, "n_mixtures": 200},
    "genes": USUAL | {"n_genes": 100_000},
    "types": USUAL | {"n_types": 70, "n_samples": 240},
}
TITLES = {"rows": "10× cells and samples", "genes": "10× genes", "types": "10× types"}
WARM_UP = SIZES["small"] | {"n_genes": 300}
CALLS = WORKLOADS | COMMANDS
COLD_START = "cold start"
C_LIBRARY = ctypes.CDLL(ctypes.util.find_library("c"))


def require_full_coverage():
    public = {f"{part}.{name}" for part in scsig.__all__ for name in getattr(scsig, part).__all__}
    if unmatched := public ^ {*WORKLOADS, *EXCLUDED}:
        sys.exit(f"These are public but neither timed nor excluded, or the reverse: {sorted(unmatched)}")


def measure(workload, inputs, form):
    for name in workload.needs:
        getattr(inputs, name)
    data = inputs.held_as(workload.data, form)
    if hasattr(C_LIBRARY, "malloc_trim"):  # Or the call would reuse freed pages, and seem to need none.
        C_LIBRARY.malloc_trim(0)
    start = time.process_time()
    _, wall, memory = watch(lambda: workload.call(data, inputs))
    return {"wall": wall, "cpu": time.process_time() - start, "memory": 1000 * memory}


def measure_size(size, dimensions, names, forms):
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(**dimensions, folder=Path(folder))
        for name in names:
            gc.collect()
            gc.freeze()  # What earlier calls left is not this one's to sweep.
            for form in CALLS[name].forms:
                if (form or ANNDATA) in forms:
                    row = measure(CALLS[name], inputs, form)
                    print(f"{size} {name} {form or ''}: {row['wall']:.2f} s, CPU {row['cpu']:.2f} s", file=sys.stderr)
                    yield {"call": f"`{name}`", "size": size, "form": form or ANNDATA} | row


def summary(rows, clock):
    """One line a call: its time on an AnnData at each size, then on the other kinds of input, and its peak memory."""
    rows = rows.assign(column=rows["size"].replace(TITLES).where(rows["form"] == ANNDATA, rows["form"]))
    columns = sorted(rows["column"].unique(), key=[*SIZES, *TITLES.values(), *FORMS].index)
    lines = rows.pivot(index="call", columns="column", values=clock).loc[rows["call"].unique(), columns].round(2)
    return lines.assign(**{"peak (MB)": rows.groupby("call")["memory"].max().clip(lower=0).round()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help=f"a regular expression, such as '^pl' or '{COLD_START}'")
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="CPU time suits a busy machine")
    options = parser.parse_args()
    require_full_coverage()
    matplotlib.use("agg")
    warnings.simplefilter("ignore")

    sections = []
    if names := [name for name in CALLS if re.search(options.only, name)]:
        list(measure_size("warm-up", WARM_UP, names, options.forms))
        rows = []
        for size in options.sizes:
            rows += measure_size(size, SIZES[size], names, options.forms if size == "usual" else [ANNDATA])
        for part, lines in summary(pd.DataFrame(rows), options.clock).groupby(
            lambda call: re.split("[. ]", call[1:])[0], sort=False
        ):
            sections += [f"## `{part}`", table(lines.dropna(axis="columns", how="all"))]
    if re.search(options.only, COLD_START):
        chain = (
            "Each row is a new Python process, timed from its start. The chain is that of the README, from simulating "
            "the data to `tl.differential_expression`. The command deconvolves nine real blood samples with "
            "`--reference blood`. The first run finds no compiled kernels."
        )
        sections += ["## Cold start", chain, table(cold_start(), digits=2)]
    if sys.argv[1:]:
        print(*sections, sep="\n\n")
        return
    write_page(
        "Every function",
        "Each public function and command runs once, after a warm-up, on simulated data of these sizes:",
        table(
            pd.DataFrame(SIZES)
            .T.rename(TITLES)
            .set_axis(["genes", "types", "cells", "sorted samples", "bulk samples"], axis="columns")
        ),
        "Times are in seconds. The last three are at the usual size, with the input in a MuData, in a backed file and "
        "in a Dask array; an empty cell is an input that the call does not take. The peak is the largest rise in "
        "resident memory. Plots include rendering, and `scsig deconvolve` includes a comparison of two groups. "
        "`tl.fit_convolution` fits 2 genes in 7 types, `datasets.atlas` simulates a tenth of the cells, and "
        "`io.read_hbcc` reads a tenth of the samples.",
        *sections,
        "## Not timed",
        "\n".join(f"- `{name}` {reason}." for name, reason in EXCLUDED.items()),
    )


if __name__ == "__main__":
    main()
