"""Read the sheet that describes a cohort's samples, and write tables for a spreadsheet."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest
from typing import IO, Any

import numpy as np
import pandas as pd

from .._data.messages import listing
from ._files import File, find_delimiter, read_lines, reading
from ._layout import first_lines, split
from ._table import as_annotation

# Where a formula could start: in a cell of its own, or in one that a spreadsheet splits off at another separator.
_BEFORE_FORMULA = re.compile(r"(^|[,;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")


def read_sample_sheet(path: File, samples: Iterable[str]) -> pd.DataFrame:
    r"""Read a table that has a row for each sample, such as its group, donor and batch.

    Parameters
    ----------
    path
        Delimited text or a workbook, with a header.
    samples
        The names of the samples. They are looked for in whichever column holds most of them.

    Returns
    -------
    A row for each of ``samples``, in their order. Numbers stay numbers, and text becomes categories.

    Examples
    --------
    >>> import pathlib, tempfile, scsig
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sheet = pathlib.Path(folder, "samples.csv")
    ...     _ = sheet.write_text("sample,group,age\nb,case,61\na,control,48\n")
    ...     scsig.io.read_sample_sheet(sheet, ["a", "b"])
         group  age
    a  control   48
    b     case   61
    """
    wanted = pd.Index(samples)
    with reading(path) as file:
        lines = read_lines(file, sheet=None, encoding=None)
        sep = find_delimiter(first_lines(lines).values())
        rows = [row for row in (split(line, sep) for line in lines) if any(row)]
        cells = pd.DataFrame(zip_longest(*rows, fillvalue="")).T
        is_sample = cells.isin(wanted)
        key = is_sample.sum().idxmax()
        if len(missing := wanted.difference(cells[key], sort=False)):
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
    sheet = sheet.loc[wanted].mask(lambda table: table == "NA", "").replace(r"^(-?\d+),(\d\d?)$", r"\1.\2", regex=True)
    return pd.DataFrame({name: as_annotation(column) for name, column in sheet.items()}, wanted)


def write_table(table: pd.DataFrame, path: File | IO[Any], **options: Any) -> None:
    r"""Write a table as text that is safe to open in a spreadsheet.

    A label that starts like a formula, as ``=1+1`` or ``-ctrl`` do, gets an apostrophe before it, and so stays text.

    Parameters
    ----------
    table
        Any table, such as one from :func:`scsig.get.markers`.
    path
        The file to write, or an open one.
    **options
        As for :meth:`pandas.DataFrame.to_csv`.

    Examples
    --------
    >>> import sys, pandas as pd, scsig
    >>> scsig.io.write_table(pd.DataFrame({"change": [-1.5]}, index=["-ctrl"]), sys.stdout, lineterminator="\n")
    ,change
    '-ctrl,-1.5
    """
    table = table.rename(index=_as_text if options.get("index", True) else None, columns=_as_text)
    table = table.rename_axis(index=_as_text, columns=_as_text)
    for position in np.flatnonzero([not pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes]):
        table.isetitem(position, table.iloc[:, position].astype(object).map(_as_text))
    table.to_csv(path, **options)


def _as_text(value: object) -> object:
    return _without_formula(value) if isinstance(value, str) else value


@lru_cache(maxsize=1024)  # Labels repeat.
def _without_formula(text: str) -> str:
    return _BEFORE_FORMULA.sub(r"\1'", text)
