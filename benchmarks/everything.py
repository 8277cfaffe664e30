"""Time every public function at three sizes and on each kind of input. With a filter, print and write no page."""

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
from _workloads import ANNDATA, EXCLUDED, FORMS, N_TYPES, WORKLOADS, Inputs

import scsig

# From one size to the next, first the genes grow tenfold and then the observations.
SIZES = {
    "small": {"n_genes": 1_000, "n_cells": 10_000, "n_samples": 40, "n_mixtures": 20},
    "usual": {"n_genes": 10_000, "n_cells": 10_000, "n_samples": 40, "n_mixtures": 20},
    "tenfold": {"n_genes": 10_000, "n_cells": 100_000, "n_samples": 400, "n_mixtures": 200},
}
WARM_UP = {"n_genes": 300, "n_cells": 1_000, "n_samples": 40, "n_mixtures": 20}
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
            for form in WORKLOADS[name].forms:
                if (form or ANNDATA) in forms:
                    row = measure(WORKLOADS[name], inputs, form)
                    print(f"{size} {name} {form or ''}: {row['wall']:.2f} s, CPU {row['cpu']:.2f} s", file=sys.stderr)
                    yield {"call": f"`{name}`", "size": size, "form": form or ANNDATA} | row


def summary(rows, clock):
    """One line a function: its times, growth and memory on an AnnData, then its times on the other inputs."""
    seconds, memory = (rows.pivot(index="call", columns=["form", "size"], values=key) for key in (clock, "memory"))
    sizes, lines = list(rows["size"].unique()), pd.DataFrame(index=rows["call"].unique())

    def by_size(values, digits):
        return values[sizes].dropna().apply(lambda row: " / ".join(f"{max(x, 0):,.{digits}f}" for x in row), axis=1)

    for form in rows["form"].unique():
        lines[f"{form} (s)"] = by_size(seconds[form], 2)
        if form == ANNDATA and sizes == list(SIZES):
            lines["10 × genes"] = (seconds[form, "usual"] / seconds[form, "small"]).map("{:.1f}×".format)
            lines["10 × rows"] = (seconds[form, "tenfold"] / seconds[form, "usual"]).map("{:.1f}×".format)
    lines["peak (MB)"] = by_size(memory.T.groupby("size").max().T, 0)
    return lines.fillna("")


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
    if names := [name for name in WORKLOADS if re.search(options.only, name)]:
        list(measure_size("warm-up", WARM_UP, names, options.forms))
        rows = [row for size in options.sizes for row in measure_size(size, SIZES[size], names, options.forms)]
        for part, lines in summary(pd.DataFrame(rows), options.clock).groupby(
            lambda call: call[1:].split(".")[0], sort=False
        ):
            sections += [f"## `{part}`", table(lines)]
    if re.search(options.only, COLD_START):
        chain = "The chain is that of the README, from simulating the data to `tl.blade`, with the imports it triggers."
        sections += ["## Cold start", chain, table(cold_start(), digits=2)]
    if sys.argv[1:]:
        print(*sections, sep="\n\n")
        return
    write_page(
        "Every function",
        f"Each public function runs once, after a warm-up, on simulated data of {N_TYPES} cell types:",
        table(pd.DataFrame(SIZES).T.set_axis(["genes", "cells", "sorted samples", "bulk samples"], axis="columns")),
        "A cell of the tables reads small / usual / tenfold. The two ratios show how the time on an AnnData grows from "
        "one size to the next; 10× is in step with the data. The peak is the rise in resident memory, on the input "
        "that needs most. An empty cell is an input that the function does not take, and a function of files or tables "
        "stands under AnnData. Plots include rendering. `tl.fit_convolution` fits 2 genes, `datasets.atlas` simulates "
        "a tenth of the cells, and `io.read_hbcc` reads a tenth of the samples.",
        *sections,
        "## Not timed",
        "\n".join(f"- `{name}` {reason}." for name, reason in EXCLUDED.items()),
    )


if __name__ == "__main__":
    main()
