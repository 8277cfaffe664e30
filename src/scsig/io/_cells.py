"""Turn the lines of a table into numbers and annotation, or say which cell is at fault."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data.messages import listing
from ._layout import Layout, holds_data, split
from ._vocabulary import MISSING, NUMBER, clean, may_be_thousands, read_number

_GCT_MISSING = "-666"


@dataclass(frozen=True)
class Options:
    """What the user may say about a file. See :func:`scsig.io.read_counts`."""

    gene_column: str | None = None
    columns: list[str] | None = None
    header_line: int | None = None
    sheet: str | None = None
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None

    def for_pandas(self) -> dict[str, Any]:
        """Return how `pandas.read_csv` is to read values."""
        decimal = self.decimal or ("," if self.thousands == "." else ".")
        return {"decimal": decimal, "thousands": self.thousands, "keep_default_na": False, "low_memory": False}


def parse_cells(lines: list[str], layout: Layout, options: Options, *, as_text: bool = False) -> pd.DataFrame:
    """Return the data rows, with columns by position."""
    text, columns = io.BytesIO("\n".join(_data_lines(lines, layout)).encode()), range(len(layout.names))
    gaps = dict.fromkeys({*columns} - {layout.gene}, MISSING)  # There is a gene called NA.
    how = {"dtype": object if as_text else {layout.gene: object}, "na_values": gaps} | options.for_pandas()
    return pd.read_csv(text, sep=layout.sep, names=columns, skipinitialspace=True, **how)


def _data_lines(lines: list[str], layout: Layout) -> Iterator[str]:
    """Yield whole rows. The parser would pad a line that was cut short, and let a stray quote swallow others."""
    sep, width = layout.sep, len(layout.names)
    n_named = max(layout.gene + 1, width - (layout.names[-1] == "" and layout.samples is None))
    for number, line in enumerate(lines[layout.first_line :], layout.first_line + 1):
        # A row whose gene a spreadsheet turned into #NAME? is no comment.
        if not (holds_data(line) or any(map(NUMBER.fullmatch, split(line, sep)[1:]))):
            continue
        if line.count(sep) != width - 1 or line.count('"') % 2:
            fields = split(line, sep)
            is_open = len(split(line + sep, sep)) == len(fields)  # Within a quote, a delimiter starts no new field.
            if is_open or not n_named <= len(fields) <= width:
                fault = "a quote that is not closed" if is_open else f"{len(fields)} fields instead of {width}"
                raise ValueError(f"Line {number} ({listing(fields[:2])}) has {fault}.")
        yield line


def as_numbers(cells: pd.DataFrame, columns: list[int], lines: list[str], layout: Layout, options: Options) -> Floats:
    """Return columns × genes values, under the one decimal mark that suits all of them."""
    stated = options.decimal or options.thousands
    if all(dtype.kind in "iuf" for dtype in cells.dtypes[columns]):
        values = cells[columns].to_numpy(dtype=float).T
        if stated or not may_be_thousands(values):
            return values
    text = parse_cells(lines, layout, options, as_text=True)[columns].fillna("").to_numpy().T
    codes, distinct = pd.factorize(text.ravel())
    filled = np.array([clean(cell) not in MISSING for cell in distinct])
    marks = options.for_pandas()["decimal"] if stated else ".,"
    readings = [np.array([read_number(cell, mark) for cell in distinct]) for mark in marks]
    best, *others = sorted(readings, key=lambda reading: np.isnan(reading).sum())
    wrong, fault = filled & np.isnan(best), "is not a number"
    if others and not (filled & np.isnan(others[0])).any():
        wrong, fault = filled & (best != others[0]), "may have decimals or thousands: pass `decimal` or `thousands`"
    for sample, gene in np.argwhere(wrong[codes].reshape(text.shape))[:1]:
        column = layout.names[columns[sample]] or columns[sample] + 1
        raise ValueError(f"{text[sample, gene]!r} (gene {cells.index[gene]!r}, column {column!r}) {fault}.")
    return best[codes].reshape(text.shape)


def as_annotation(cells: pd.Series) -> pd.Series:
    """Return numbers where all cells are plainly numbers, and otherwise the text as written: 007 is not 7."""
    if cells.dtype.kind in "iuf":
        return cells.mask(cells == int(_GCT_MISSING))
    text = cells.astype(object).map(lambda cell: clean(str(cell)), na_action="ignore")
    filled = text.mask(text.isin([*MISSING, _GCT_MISSING]))
    numbers = pd.to_numeric(filled, errors="coerce")
    plain = numbers.nunique() == filled.nunique() > 0 and not filled.astype("string").str.match(r"0\d").any()
    return numbers if plain else text.mask(text.isin(["", _GCT_MISSING])).astype("category")
