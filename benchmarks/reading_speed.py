"""Time and memory of the readers, up to a long table the size of the Human Bulk Cell-type Catalogue."""

import gzip
import struct
import tempfile
from pathlib import Path

import _inputs
import numpy as np
import pandas as pd
from _common import table, write_page

import scsig

N_SAMPLES, N_GENES = 1435, 21_000
GENES = [f"GENE{number}" for number in range(N_GENES)]
COUNTS = np.random.default_rng(0).lognormal(3, 2, N_GENES).astype(int)
LABELS = {
    "sample": [f"ENCFF{number:06}" for number in range(N_SAMPLES)],
    "cell_type": [f"cell_type_{number % 36}" for number in range(N_SAMPLES)],
    "database": [f"GSE{number % 58:06}" for number in range(N_SAMPLES)],
}


def write_long_csv(path):
    rows = [f"{gene},{count}" for gene, count in zip(GENES, COUNTS, strict=True)]
    with path.open("w") as file:
        file.write(",".join([*LABELS, "symbol", "count"]) + "\n")
        for labels in zip(*LABELS.values(), strict=True):
            start = ",".join(labels) + ","
            file.write(start + f"\n{start}".join(rows) + "\n")


def write_long_rds(path):
    """Serialise the table as R does, with every label a string: the hardest case for the reader."""

    def ints(*values):
        return struct.pack(f">{len(values)}i", *values)

    def strings(texts):
        return b"".join(ints(0x40009, len(text)) + text.encode() for text in texts)

    n_rows, names = N_SAMPLES * N_GENES, [*LABELS, "symbol", "count"]
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(b"X\n" + ints(2, 0x40300, 0x20300, 0x313, len(names)))
        for labels in LABELS.values():
            file.write(ints(16, n_rows))
            file.writelines(strings([label]) * N_GENES for label in labels)
        file.writelines([ints(16, n_rows), *[strings(GENES)] * N_SAMPLES])
        file.writelines([ints(13, n_rows), *[ints(*COUNTS)] * N_SAMPLES])
        attributes = {
            "names": ints(16, len(names)) + strings(names),
            "class": ints(16, 1) + strings(["data.frame"]),
            "row.names": ints(13, 2, -(2**31), -n_rows),
        }
        file.writelines(ints(0x402, 1) + strings([name]) + value for name, value in attributes.items())
        file.write(ints(254))


def write_wide(path, n_samples):
    counts = pd.DataFrame(dict.fromkeys(LABELS["sample"][:n_samples], COUNTS), GENES)
    counts.to_excel(path) if path.suffix == ".xlsx" else counts.to_csv(path, sep="\t")


def write_folder(path):
    path.mkdir()
    text = pd.Series(COUNTS, GENES).to_csv(sep="\t", header=False)
    for name in LABELS["sample"][:100]:
        (path / f"{name}.txt").write_text(text)


def measure(reader, path):
    read = getattr(scsig.io, reader)
    adata, elapsed, memory = _inputs.watch(lambda: read(path))
    np.testing.assert_array_equal(adata[-1, GENES].X.ravel(), COUNTS)
    return {"reader": f"`{reader}`", "values": adata.X.size, "seconds": elapsed, "peak memory (GB)": memory}


if __name__ == "__main__":
    cases = {
        "TSV, 10 samples": ("read_counts", "small.tsv", lambda path: write_wide(path, 10)),
        "TSV, 500 samples": ("read_counts", "large.tsv", lambda path: write_wide(path, 500)),
        "xlsx, 10 samples": ("read_counts", "small.xlsx", lambda path: write_wide(path, 10)),
        "100 HTSeq files": ("read_counts", "htseq", write_folder),
        "long table, CSV": ("read_hbcc", "long.csv", write_long_csv),
        "long table, gzipped RDS": ("read_hbcc", "long.rds", write_long_rds),
    }
    rows = {}
    for name, (reader, file_name, write) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, file_name))
            rows[name] = _inputs.in_new_process(measure, reader, path)
    write_page(
        "Speed of the readers",
        f"Simulated files of {N_GENES:,} genes, each read once in a new process. The long table has {N_SAMPLES:,} "
        "samples, as the Human Bulk Cell-type Catalogue does. Memory is the rise in resident size, with the result.",
        table(pd.DataFrame.from_dict(rows, orient="index"), digits=2),
    )
