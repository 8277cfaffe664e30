"""What a new process pays for its first result: the imports, and compiling or loading the kernels."""

import compileall
import os
import subprocess
import sys
import tempfile
import time

import pandas as pd
from _common import DATA, ROOT

CHAIN = """
import scsig

cells, bulk = scsig.datasets.atlas(), scsig.datasets.cohort()
reference = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
scsig.tl.fit_multilevel(reference)
scsig.tl.rank_markers(reference)
scsig.tl.blade(bulk, reference)
scsig.tl.differential_expression(bulk, design="~ group", contrast=("group", "case", "control"))
"""
COUNTS = str(DATA / "files" / "GSE107572_tpm_PBMC_RNAseq.txt.gz")
COMMAND = f"""
import tempfile
from scsig.cli.main import main

with tempfile.TemporaryDirectory() as out:
    main(["deconvolve", {COUNTS!r}, "--reference", "blood", "--out", out])
"""
PROGRAMS = {"`import anndata` alone": "import anndata", "The chain": CHAIN, "`scsig deconvolve`": COMMAND}


def run(code, cache):
    """Return the seconds from the start of a process to its result, and to its end."""
    command, start = [sys.executable, "-c", f"{code}\nimport time; print(time.time())"], time.time()
    printed = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    return float(printed.split()[-1]) - start, time.time() - start


def first_and_later_run(code):
    with tempfile.TemporaryDirectory() as empty:
        return [*run(code, empty), run(code, empty)[0]]


def cold_start():
    compileall.compile_dir(ROOT / "src", quiet=1)  # As pip does when it installs.
    rows = {name: first_and_later_run(code) for name, code in PROGRAMS.items()}
    return pd.DataFrame.from_dict(
        rows, orient="index", columns=["first result (s)", "with Python's exit", "later runs (s)"]
    )
