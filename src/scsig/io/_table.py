"""Read one genes × samples table into numbers and annotation, or say which cell is at fault."""

import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data.genes import warn_of_dates
from .._data.messages import listing, warn
from . import _vocabulary as words
from ._columns import Samples, columns_named, find_samples, require_annotation, require_expression
from ._files import read_lines
from ._layout import LINES_TO_GLANCE_AT, Layout, find_layout, holds_data, split
from ._vocabulary import ANNOTATION_COLUMN, GENE_COLUMN, MISSING, NUMBER, ROW_NUMBERS, clean, is_called, mostly_numbers

_GCT_MISSING = "-666"


class Options(NamedTuple):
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


class Table(NamedTuple):
    """The contents of a file."""

    values: Floats  # samples × genes
    obs: pd.DataFrame  # by the names in the header, which may repeat or be empty
    var: pd.DataFrame
    layers: dict[str, Floats]


def read_table(path: Path, options: Options, *, of_types: bool = False) -> Table:
    """Read a text file or a worksheet, whose columns are samples or, with ``of_types``, cell types."""
    lines = read_lines(path, sheet=options.sheet, encoding=options.encoding)
    layout = find_layout(lines, sep=options.sep, header_line=options.header_line, gene_column=options.gene_column)
    cells = _parse_cells(lines, layout, options)
    if layout.n_rows not in (None, len(cells)):
        raise ValueError(f"The GCT header announces {layout.n_rows:,} rows, but there are {len(cells):,}.")
    genes = cells.index = pd.Index([clean(name) for name in cells[layout.gene].fillna("")], dtype=object)
    if options.gene_column is None and len(twice := genes[genes.duplicated()].unique()) > max(1, genes.nunique() / 3):
        way_out = "Pivot it, or use `scsig.io.read_hbcc`. If the rows are exons or probes, pass `gene_column`."
        raise ValueError(f"The names {listing(twice, 3)} each have several rows, as in a long table. {way_out}")

    (samples, layers), annotation = _roles(cells, layout, options.columns)
    if not options.thousands and (layout.n_rows or layers or "ID_REF" in layout.names):
        options = options._replace(decimal=options.decimal or ".")  # Programs write decimal points.
    values = _as_numbers(cells, list(samples), lines, layout, options)
    about = {key: as_annotation(pd.Series(own).reindex(samples)) for key, own in (layout.about_samples or {}).items()}
    obs = pd.DataFrame(about, list(samples)).set_axis(list(samples.values()))

    summary, blank = np.array([words.SUMMARY_ROW.fullmatch(gene) is not None for gene in genes]), genes == ""
    for row in np.flatnonzero(summary):
        obs[genes[row].lstrip("_")] = values[:, row]
    if n_unnamed := np.isfinite(values[:, blank]).any(axis=0).sum():
        warn(f"{n_unnamed:,} rows of {path.name} have no gene name and are left out.")
    if not (keep := ~summary & ~blank).any():
        raise ValueError("The table has no row with a gene name.")
    var = {layout.names[c] or f"column_{c + 1}": as_annotation(cells[c][keep]).array for c in annotation}
    others = {name: _as_numbers(cells, own, lines, layout, options)[:, keep] for name, own in layers.items()}
    values, genes = np.compress(keep, values, axis=1), genes[keep]
    for sample, gene in np.argwhere(np.isinf(values))[:1]:
        raise ValueError(f"The value of gene {genes[gene]!r} in column {obs.index[sample]!r} is infinite.")
    if options.columns is None and layout.samples is None:
        require_expression(values, obs.index, of_types=of_types, may_be_transposed=options.gene_column is not None)
        require_annotation({layout.names[c]: _numbers_in(cells[c][keep]) for c in annotation}, values, obs.index)
    if (gaps := np.isnan(values)).any():
        where = listing(genes[gaps.any(axis=0)], 3)
        warn(f"{gaps.sum():,} values in {path.name} are empty or NA and count as not measured, in genes {where}.")
    if len(repeated := genes[genes.duplicated()].unique()):
        warn(f"{path.name} repeats the genes {listing(repeated)}. `scsig.pp.harmonize_genes` sums repeated genes.")
    warn_of_dates(genes, path.name)
    return Table(values, obs, pd.DataFrame(var, genes), others)


def _roles(cells: pd.DataFrame, layout: Layout, chosen: list[str] | None) -> tuple[Samples, list[int]]:
    """Return the columns of samples, and those of annotation."""
    names = {c: name for c, name in enumerate(layout.names) if name or cells[c].notna().any()}
    first = min(names)
    may_count_rows = layout.gene > first and cells[first].dtype.kind == "i" and is_called(names[first], ROW_NUMBERS)
    if may_count_rows and (cells[first].is_unique or not names[first]):  # A sample called X or NR has repeated counts.
        del names[first]
    for column in (c for c, name in names.items() if name and name == layout.names[layout.gene] and c > layout.gene):
        if not cells[column].astype(str).equals(cells[layout.gene].astype(str)):
            raise ValueError(f"The columns called {names[column]!r} differ, as in tables pasted side by side.")
    kinds = {c: dtype.kind for c, dtype in enumerate(cells.dtypes) if c in names and c != layout.gene}
    numeric = [c for c, kind in kinds.items() if kind in "iuf" or mostly_numbers(cells[c].dropna().astype(str))]
    if (stated := layout.samples if chosen is None else columns_named(layout.names, chosen)) is not None:
        samples, layers = {column: layout.names[column] for column in stated}, dict[str, list[int]]()
    elif len(numeric) > 1 and (nameless := [column for column in numeric if not names[column]]):
        raise ValueError(f"Column {nameless[0] + 1} holds numbers but has no name. Name it, or pass `columns`.")
    else:
        samples, layers = find_samples(names, numeric)
    # Keep out of `var` the other measures of the samples, and the samples that the user left out of `columns`.
    later = numeric if chosen else numeric[np.searchsorted(numeric, min(samples)) :]
    rest = (column for column in later if not is_called(names[column], GENE_COLUMN, ANNOTATION_COLUMN))
    return (samples, layers), sorted(set(names) - {layout.gene, *samples, *rest, *chain(*layers.values())})


def _parse_cells(lines: list[str], layout: Layout, options: Options, *, as_text: bool = False) -> pd.DataFrame:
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


def _as_numbers(cells: pd.DataFrame, columns: list[int], lines: list[str], layout: Layout, options: Options) -> Floats:
    """Return columns × genes values, under the one decimal mark that suits all of them."""
    stated = options.decimal or options.thousands
    if all(dtype.kind in "iuf" for dtype in cells.dtypes[columns]):
        values = cells[columns].to_numpy(dtype=float).T
        if stated or not words.may_be_thousands(values):
            return values
    text = _parse_cells(lines, layout, options, as_text=True)[columns].fillna("").to_numpy().T
    codes, distinct = pd.factorize(text.ravel())
    filled = np.array([clean(cell) not in MISSING for cell in distinct])
    marks = options.for_pandas()["decimal"] if stated else ".,"
    readings = [np.array([words.read_number(cell, mark) for cell in distinct]) for mark in marks]
    best, *others = sorted(readings, key=lambda reading: np.isnan(reading).sum())
    wrong, fault = filled & np.isnan(best), "is not a number"
    if others and not (filled & np.isnan(others[0])).any():
        wrong, fault = filled & (best != others[0]), "may have decimals or thousands: pass `decimal` or `thousands`"
    for sample, gene in np.argwhere(wrong[codes].reshape(text.shape))[:1]:
        column = layout.names[columns[sample]] or columns[sample] + 1
        raise ValueError(f"{text[sample, gene]!r} (gene {cells.index[gene]!r}, column {column!r}) {fault}.")
    return best[codes].reshape(text.shape)


def _numbers_in(cells: pd.Series) -> Floats:
    """Read a column that need not hold numbers, under the decimal mark that suits more of it."""
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(dtype=float)
    if not mostly_numbers(cells.dropna()[:LINES_TO_GLANCE_AT].astype(str)):
        return np.full(len(cells), np.nan)
    readings = (np.array([words.read_number(str(cell), mark) for cell in cells]) for mark in ".,")
    return min(readings, key=lambda reading: np.isnan(reading).sum())


def as_annotation(cells: pd.Series) -> pd.Series:
    """Return numbers where all cells are plainly numbers, and otherwise the text as written: 007 is not 7."""
    if cells.dtype.kind in "iuf":
        return cells.mask(cells == int(_GCT_MISSING))
    text = cells.astype(object).map(lambda cell: clean(str(cell)), na_action="ignore")
    numbers = pd.to_numeric(filled := text.mask(text.isin([*MISSING, _GCT_MISSING])), errors="coerce")
    plain = numbers.nunique() == filled.nunique() > 0 and not filled.astype("string").str.match(r"0\d").any()
    return numbers if plain else text.mask(text.isin(["", _GCT_MISSING])).astype("category")
