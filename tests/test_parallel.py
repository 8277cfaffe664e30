"""The cache of compiled kernels, and how many threads run them."""

import os
import subprocess
import sys

import pytest
from threadpoolctl import ThreadpoolController

PACKAGE = {
    "__init__.py": "",
    "constants.py": "STEP = 1",
    "unrelated.py": "",
    "helpers.py": "from scsig._parallel import kernel\nfrom . import constants\n"
    "@kernel\ndef step(): return constants.STEP",
    "model.py": "from scsig._parallel import kernel\nfrom .helpers import step\n"
    "@kernel\ndef advance(x): return x + step()",
}


def run(script, folder=None, **environment):
    options = {"capture_output": True, "text": True, "cwd": folder, "env": os.environ | environment}
    done = subprocess.run([sys.executable, "-B", "-c", script], **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_cache_follows_what_a_kernel_imports_and_nothing_else(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    for name, text in PACKAGE.items():
        (package / name).write_text(text)
    script = """
from numba.core.event import install_recorder
from package.model import advance

with install_recorder("numba:compile") as compiled:
    print(advance(10), "new" if compiled.buffer else "cached")
"""
    assert run(script, tmp_path) == "11 new"
    (package / "unrelated.py").write_text("EDITED = True")
    assert run(script, tmp_path) == "11 cached"
    (package / "constants.py").write_text("STEP = 2")
    assert run(script, tmp_path) == "12 new"


def test_no_thread_exceeds_the_count_that_was_set():
    script = """
import threading, time
from concurrent.futures import ThreadPoolExecutor
import numba
from scsig._parallel import map_blocks

def threads_used(own_setting=None):
    if own_setting:
        numba.set_num_threads(own_setting)
    return len(set(map_blocks(lambda block: time.sleep(0.1) or threading.get_ident(), 8, 1)))

def in_another_thread(own_setting=None):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(threads_used, own_setting).result()

print(threads_used(), in_another_thread(), threads_used(1), in_another_thread(), in_another_thread(3), threads_used(2))
"""
    assert run(script, NUMBA_NUM_THREADS="4") == "4 4 1 1 3 2"


def test_matrix_products_stay_on_one_thread_until_the_last_call_ends():
    script = """
import numpy
from threadpoolctl import ThreadpoolController
from scsig._parallel import map_blocks, one_blas_thread

blas = ThreadpoolController().select(user_api="blas")
blas.limit(limits=3)
counts = lambda block=None: {library["num_threads"] for library in blas.info()}
in_blocks, after_blocks = set.union(*map_blocks(counts, 4, 1)), counts()
with one_blas_thread:
    map_blocks(counts, 4, 1)
    while_another_runs = counts()
print(in_blocks, after_blocks, while_another_runs, counts())
"""
    if not ThreadpoolController().select(user_api="blas").info():
        pytest.skip("This linear algebra library has no setting for its threads.")
    assert run(script) == "{1} {3} {1} {3}"
