"""Read the sheet that describes a cohort's samples, and write tables for a spreadsheet."""

import re
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import zip_longest
from typing import IO, Any

import numpy as np
import pandas as pd

from .._data.messages import listing, require_choice, warn
from ._columns import columns_named
from ._files import File, find_delimiter, read_lines, reading
from ._layout import first_lines, split
from ._table import as_annotation
from ._vocabulary import MISSING, ROW_NUMBERS, SAMPLE_COLUMN, is_called, read_number

# Where a formula could start: in a cell of its own, or in one that a spreadsheet splits off at another separator.
_BEFORE_FORMULA = re.compile(r"(^|[,;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")


def read_sample_sheet(
    path: File,
    samples: Iterable[str],
    *,
    sample_column: str | None = None,
    header_line: int | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    r"""Read a table that has a row for each sample, such as its group, donor and batch.

    Parameters
    ----------
    path
        Delimited text or a workbook, with a header.
    samples
        The names of the samples. They are looked for in whichever column holds most of them.
    sample_column
        The column that names the samples, for when several could. ``""`` is a first column without a name.
    header_line
        The line that names the columns, counted from 1, for when several could.
    decimal
        The decimal mark, ``"."`` or ``","``, for numbers that read either way.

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
    require_choice("decimal", decimal, (None, ".", ","))
    wanted = pd.Index(samples)
    as_text = wanted.astype(str)
    with reading(path, has_format_options=False) as file:
        rows = _rows(read_lines(file, sheet=None, encoding=None, row_names=set(as_text)), header_line)
        cells = pd.DataFrame(zip_longest(*rows.values(), fillvalue=""), columns=list(rows)).T
        is_sample = cells.isin(as_text) & (cells.index != header_line)[:, None]
        n_found = cells.where(is_sample).nunique()
        holders = list(n_found.index[n_found == n_found.max()])  # the columns that hold most samples
        if len(missing := as_text.difference(cells[holders[0]], sort=False)) or wanted.empty:
            raise ValueError(f"The sheet has no row for {listing(missing)}. It starts with {listing(cells.iloc[0])}.")
        own = cells.index[is_sample[holders].any(axis=1)]
        header = header_line or _find_header(cells, rows, own, holders[0])
        names = _column_names(rows[header], [rows[line] for line in own], holders, sample_column)
        body = cells.loc[header + 1 :].reindex(columns=range(len(names)), fill_value="")
        key = _find_key(body, names, holders, as_text, sample_column)
        if len(missing := as_text.difference(body[key], sort=False)):
            seen = f"The sheet has no row for {listing(missing)}: column {names[key]!r} lists {listing(body[key])}."
            raise ValueError(f"{seen} If another column names the samples, pass `sample_column`.")
        sheet = body[body[key].isin(as_text)].set_index(key)
        # A first column without a name holds row numbers.
        sheet = sheet[[column for column in sheet if names[column] or (column and any(sheet[column]))]]
        sheet.columns = [names[column] or f"column_{column + 1}" for column in sheet]
        for labels, kind in ((sheet.index, "samples"), (sheet.columns, "columns")):
            if labels.has_duplicates:
                raise ValueError(f"The sheet repeats the {kind} {listing(labels[labels.duplicated()].unique())}.")
    sheet = _with_decimal_points(sheet.loc[as_text].mask(lambda table: table == "NA", ""), decimal)
    return pd.DataFrame({name: as_annotation(column).array for name, column in sheet.items()}, wanted)


def _rows(lines: list[str], header_line: int | None) -> dict[int, list[str]]:
    """Return the fields of each filled line by its number, from the header or Illumina's ``[Data]`` if there is one."""
    sections = (number for number, line in enumerate(lines, 1) if re.match(r'"?\[(BCLConvert_)?Data\]', line))
    start = next(sections, 0) if header_line is None else header_line - 1
    if header_line is not None and not (0 <= start < len(lines) and lines[start].strip('\t,; "')):
        raise ValueError(f"`header_line` must be a filled line between 1 and {len(lines)}.")
    sep = find_delimiter(first_lines(lines, start).values())
    rows = {number: row for number, line in enumerate(lines[start:], start + 1) if any(row := split(line, sep))}
    if not rows:
        raise ValueError("Every cell of the sheet is empty.")
    return rows


def _find_header(cells: pd.DataFrame, rows: dict[int, list[str]], own: pd.Index, key: int) -> int:
    """Tell the header from titles and from the rows of other samples, given the lines ``own`` of the wanted ones."""
    above, n_columns = cells.loc[: own[0] - 1], (cells.loc[own] != "").any().sum()
    filled, named = above != "", above.map(lambda cell: is_called(cell, SAMPLE_COLUMN)).any(axis=1).astype(bool)
    # Another sample's row has a name or values like those below it, but for their digits.
    shapes = cells.replace(r"\d+([.,]\d+)?", "0", regex=True)
    alike = shapes.apply(lambda column: column.duplicated(keep="last")).loc[above.index] & filled
    is_number = shapes.loc[above.index] == "0"
    is_data = alike[key] | (alike & is_number).any(axis=1) | (2 * alike.sum(axis=1) >= filled.sum(axis=1))

    # The row names need no name: R leaves it empty, or out.
    one_short = [len(rows[line]) == len(rows[own[0]]) - 1 and line + 1 in rows for line in above.index]
    n_names = (filled.sum(axis=1) + (~filled[0] | np.array(one_short, dtype=bool))).clip(upper=n_columns)
    possible = (named | ~is_data) & (2 * n_names >= n_columns)
    if (uncommented := possible & ~above[0].str.startswith("#") & (n_names >= n_columns - 1)).any():
        possible = uncommented | (possible & named)
    fullest = possible & (n_names == n_names[possible].max()) & (named | ~alike.any(axis=1))
    lines = above.index[next(filter(any, [fullest & named, fullest | (possible & named)]), possible)]
    if len(lines) > 1:
        upper, lower = (f"{line} ({listing(cells.loc[line], 3)})" for line in lines[:2])
        raise ValueError(f"Line {upper} and line {lower} could each name the columns. Pass one as `header_line`.")
    if lines.empty:
        seen = f"It starts with {listing(cells.iloc[0])}. If it has such a line, pass `header_line`."
        raise ValueError(f"The sheet needs a first line that names its columns. {seen}")
    return lines[0]


def _column_names(header: list[str], rows: list[list[str]], holders: list[int], chosen: str | None) -> list[str]:
    """Return a name for each column. A header that is one name short lacks the first, as R writes it, or the last."""
    width = max(map(len, [header, *rows]))
    as_written, shifted = (names + [""] * (width - len(names)) for names in (header, ["", *header]))
    if len(header) == width - 1 and all(len(row) == width for row in rows) and any(row[-1] for row in rows):
        return shifted
    n_names, *n_cells = (len(np.trim_zeros([bool(cell) for cell in row], "b")) for row in [header, *rows])
    if not header[0] or not (len(header) == width - 1 or n_names == max(n_cells) - 1):
        return as_written
    for names in (as_written, shifted):
        if any(is_called(names[c], SAMPLE_COLUMN) if chosen is None else names[c] == chosen for c in holders):
            return names
    seen = f"The header ({listing(header[:n_names])}) is one name short of the rows ({listing(rows[0])})."
    raise ValueError(f"{seen} Pass the samples' column as `sample_column`, or '' if it is the one without a name.")


def _find_key(body: pd.DataFrame, names: list[str], holders: list[int], wanted: pd.Index, chosen: str | None) -> int:
    """Return the column that names the samples. Row numbers, replicates or matched controls may hold the names too."""
    if chosen is not None:
        return columns_named(names, [chosen])[0]
    named = [column for column, name in enumerate(names) if is_called(name, SAMPLE_COLUMN)]
    if holders[0] == 0 and is_called(names[0], ROW_NUMBERS) and wanted.str.isdigit().all():
        # These numbers may only count the rows, so a column of samples is heard even if it lacks some.
        holders = [*holders, *([column for column in named if body[column].isin(wanted).any()] or named[:1])]
    elif holders[0] == 0 and not names[0]:
        return 0
    holders = sorted(set(holders) & set(named)) or holders
    found = [body[column][body[column].isin(wanted)] for column in holders]
    found = [column for column in found if column.is_unique] or found[:1]
    if not all(column.equals(found[0]) for column in found):
        seen = f"The columns {listing(names[column.name] for column in found)} each hold the samples, in other rows."
        raise ValueError(f"{seen} Pass one as `sample_column`, or call it 'sample'.")
    return found[0].name


def _with_decimal_points(sheet: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Respell the columns of numbers. Where a column reads either way, as 1,234 does, the other columns decide."""
    marks = {}
    for name, column in sheet.items():
        if (filled := column[~column.isin(MISSING)]).str.contains("[.,]").any():
            marks[name] = [
                mark for mark in decimal or ".," if filled.map(partial(read_number, decimal=mark)).notna().all()
            ]
    shown = {own[0] for own in marks.values() if len(own) == 1}
    for name, own in marks.items():
        own = list(shown) if len(own) == 2 and len(shown) == 1 else own
        if len(own) == 1:
            sheet[name] = sheet[name].str.replace("[.,'’\\s]".replace(own[0], ""), "", regex=True).str.replace(",", ".")
        elif own and sheet[name].str.contains(",").any():
            warn(f"The numbers in {name!r} may have decimals or thousands, and are left as text. Pass `decimal`.")
    return sheet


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
