"""What a new process pays: the import, and compiling or loading the kernels."""

import json
import os
import subprocess
import sys
import tempfile

import pandas as pd

IMPORT = """
import time, anndata
start = time.perf_counter()
import scsig
print(time.perf_counter() - start)
"""
CHAIN = """
import json, time
from numba.core import event
import anndata, scsig

start = time.perf_counter()
with event.install_recorder("numba:compile") as compiled, event.install_timer("numba:compile", (spent := []).append):
    cells, bulk = scsig.datasets.atlas(), scsig.datasets.cohort()
    reference = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(reference)
    scsig.tl.adjust(reference)
    scsig.tl.rank_markers(reference)
    scsig.tl.blade(bulk, reference)
print(json.dumps([time.perf_counter() - start, sum(spent), len(compiled.buffer) // 2]))
"""


def _in_new_python(code, **environment):
    command = [sys.executable, "-c", code]
    return json.loads(subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout)


def cold_start():
    rows = {"`import scsig` after `import anndata`": [_in_new_python(IMPORT), 0, 0]}
    with tempfile.TemporaryDirectory() as empty:
        for label in ("The chain, with an empty kernel cache", "The chain again, in a new process"):
            rows[label] = _in_new_python(CHAIN, NUMBA_CACHE_DIR=empty)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["seconds", "of which compiling", "functions compiled"])
