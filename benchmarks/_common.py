"""What the benchmark scripts share: the real data, timing, and writing a docs page."""

import os
import platform
import re
import sys
import time
from pathlib import Path

import anndata as ad
import psutil

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("SCSIG_DATA", ROOT.parent / "shared" / "data"))
PAGES = ROOT / "docs" / "benchmarks"


def real(name):
    """Read a real data set, as in `real("cells/kang")`."""
    return ad.read_h5ad(DATA / f"{name}.h5ad")


def seconds(call, repeats=3):
    """Best wall time of `call`. The best of several leaves compilation out."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def table(frame, *, index=True, digits=3):
    """A DataFrame as a Markdown table."""
    return frame.round(digits).to_markdown(index=index, intfmt=",").replace(" nan ", "     ")


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"{os.cpu_count()} cores of {model.group(1) if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}"
    )


def write_page(title, *sections):
    """Write the running script's docs page, closed by its command and the hardware."""
    script = Path(sys.argv[0])
    command = " ".join([f"python benchmarks/{script.name}", *sys.argv[1:]])
    text = "\n\n".join([f"# {title}", *(part.strip() for part in sections), f"Made by `{command}` on {hardware()}."])
    (PAGES / f"{script.stem}.md").write_text(text + "\n")
    print(text)
