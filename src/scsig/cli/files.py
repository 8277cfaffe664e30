"""Read the command's inputs, and write its outputs whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import anndata as ad
import pandas as pd

from .._data.messages import listing
from .._data.tables import safe_for_spreadsheets
from ..io._cells import as_annotation
from ..io._files import find_delimiter, read_lines, reading
from ..io._layout import first_lines, split


def read_h5ad(path: Path, backed: Literal["r"] | None = None) -> ad.AnnData:
    """Read an AnnData, with the file's name in any error."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with reading(path) as file:
        return ad.read_h5ad(file, backed=backed)


def read_sample_sheet(path: Path, samples: pd.Index) -> pd.DataFrame:
    """Return the rows of ``samples``, found by name in whichever column holds most of them."""
    with reading(path) as file:
        lines = read_lines(file, sheet=None, encoding=None)
        sep = find_delimiter(first_lines(lines).values())
        rows = [row for row in (split(line, sep) for line in lines) if any(row)]
        cells = pd.DataFrame(zip_longest(*rows, fillvalue="")).T
        is_sample = cells.isin(samples)
        key = is_sample.sum().idxmax()
        if len(missing := samples.difference(cells[key], sort=False)):
            raise ValueError(f"The sheet has no row for {listing(missing)}. It starts with {listing(rows[0])}.")
        # Titles have one filled cell, and R leaves out the name of the row names.
        above = [row for row in rows[: is_sample[key].idxmax()] if sum(map(bool, row)) >= min(2, cells.shape[1] - 1)]
        if not above:
            raise ValueError("The sheet needs a first line that names its columns.")
        header = next((row for row in above if not row[0].startswith("#")), above[-1])
        header = [""] * (cells.shape[1] - len(header)) + header if cells.iloc[-1, -1] else header
        sheet = cells[is_sample[key]].set_index(key).rename(columns=dict(enumerate(header)))
        sheet = sheet[[name for name in dict.fromkeys(header) if name and name in sheet]]
        for names, kind in ((sheet.index, "samples"), (sheet.columns, "columns")):
            if names.has_duplicates:
                raise ValueError(f"The sheet repeats the {kind} {listing(names[names.duplicated()].unique())}.")
    sheet = sheet.loc[samples].mask(lambda table: table == "NA", "").replace(r"^(-?\d+),(\d\d?)$", r"\1.\2", regex=True)
    return pd.DataFrame({name: as_annotation(column) for name, column in sheet.items()}, samples)


def require_free(path: Path) -> None:
    """Refuse to overwrite anything but an empty folder."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{path} exists already. Choose another `out`, or remove it.")


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give a place to write a file or folder, which moves to ``path`` only if all goes well."""
    path = path.resolve()
    nearest = next(folder for folder in [path, *path.parents] if folder.is_dir())
    with TemporaryDirectory(prefix=".scsig-", dir=nearest) as folder:
        yield (draft := Path(folder, path.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        for source, target in [(own, path / own.name) for own in draft.iterdir()] if path.is_dir() else [(draft, path)]:
            source.rename(target)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a tab-separated table, in which no label can run as a spreadsheet formula."""
    safe_for_spreadsheets(table).to_csv(path, sep="\t", index=False, float_format="%.6g", lineterminator="\n")
