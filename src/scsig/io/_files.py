"""Turn a file into text of bounded size."""

import codecs
import csv
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import clevercsv
import pandas as pd
from bs4 import UnicodeDammit
from python_calamine import CalamineError, load_workbook
from xopen import xopen

from .._data.limits import require_memory
from .._data.messages import listing

File = str | os.PathLike[str]
LARGEST_TABLE = 10**9  # bytes, uncompressed
# A quoted field of a header, as Excel saves a cell of two lines.
_BROKEN_FIELD = re.compile(r'((?:^|[\t,;])"[^"\r\n]+)\r?\n([^"\r\n]+")', re.MULTILINE)
_HEAD = 100_000  # characters


class _FormatError(ValueError):
    """What was seen, and the advice for a reader that takes `sheet`, `sep` and `encoding`."""


@contextmanager
def reading(file: File, *, has_format_options: bool = True) -> Iterator[Path]:
    """Put the name of the file into whatever goes wrong while it is read, with advice that suits the reader."""
    path = Path(file).expanduser()
    try:
        yield path
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, CalamineError) as error:
        raise ValueError(f"{path}: The file is damaged, cut short or not what its name says ({error}).") from error
    except UnicodeError as error:
        raise ValueError(f"{path}: The file is in another encoding ({error}). Pass `encoding`.") from error
    except _FormatError as error:
        seen, advice = error.args
        advice = advice if has_format_options else "Save the table alone, as CSV in UTF-8."
        raise ValueError(f"{path}: {seen} {advice}") from None
    except (ValueError, csv.Error, clevercsv.Error) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from error


def require_size(path: Path, limit: int, memory_per_byte: int) -> int:
    """Return the uncompressed size of a file. Refuse one past ``limit`` or the free memory, without having held it."""
    size = path.stat().st_size
    if size <= limit and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as workbook:
            size = sum(member.file_size for member in workbook.infolist())
    elif size <= limit:
        with xopen(path, "rb", threads=0) as stream:
            size = sum(len(stream.read(2**20)) for _ in range(1 + limit // 2**20))
    if size > limit:
        raise ValueError(f"The file holds more than the limit of {limit / 1e9:g} GB, uncompressed. Split it up.")
    require_memory(memory_per_byte * size, f"Reading {path.name}", "Split the table, or convert it to h5ad.")
    return size


def read_lines(path: Path, *, sheet: str | None, encoding: str | None, row_names: Collection[str] = ()) -> list[str]:
    """Return the lines of a text file, or of the worksheet with the ``row_names``. Without any, it needs numbers."""
    require_size(path, LARGEST_TABLE, memory_per_byte=8)  # Text, its lines and the parser's buffers exist side by side.
    if _is_workbook(path):
        text = _worksheet(path, sheet, row_names).to_csv(sep="\t", header=False, index=False)
    else:
        with xopen(path, "rb", threads=0) as stream:
            data, named = stream.read() or b"\n", [codecs.lookup(encoding).name] if encoding else []
        text = str(UnicodeDammit(data, named, user_encodings=["utf-8", "cp1252"]).unicode_markup)
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise _FormatError(f"Line {line} holds a NUL byte.", "Unpack a zip, name a workbook .xlsx, or pass `encoding`.")
    csv.field_size_limit(LARGEST_TABLE)  # featureCounts lists all of a gene's exons in one field.
    return (_BROKEN_FIELD.sub(r"\1 \2", text[:_HEAD]) + text[_HEAD:]).splitlines()


def find_delimiter(lines: Collection[str]) -> str:
    """Return the delimiter of the first lines of a table."""
    if 2 * sum("\t" in line.rstrip() for line in lines) > len(lines):
        return "\t"
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=list("\t,; |"))
    if dialect is None or not dialect.delimiter:
        raise _FormatError("No delimiter separates the first lines into columns.", "If this is a table, pass `sep`.")
    return dialect.delimiter


def _is_workbook(path: Path) -> bool:
    if path.suffix.lower() != ".xls":
        return path.suffix.lower() in (".xlsx", ".xlsm", ".ods")
    with path.open("rb") as stream:  # Sequencing services deliver text under this name.
        return stream.read(4) in (b"\xd0\xcf\x11\xe0", b"PK\x03\x04")


def _worksheet(path: Path, sheet: str | None, row_names: Collection[str]) -> pd.DataFrame:
    sheets = _sheets(path)
    n_numbers = {name: cells.apply(pd.to_numeric, errors="coerce").count() for name, cells in sheets.items()}
    n_wanted = {name: own.map(_as_text).isin(row_names).sum() for name, own in sheets.items() if row_names} or n_numbers
    names = [sheet] if sheet else [name for name in sheets if n_wanted[name].max() > 1] or list(sheets)
    if len(names) != 1 or (name := names[0]) not in sheets:
        raise _FormatError(f"The workbook's filled sheets are {listing(sheets, 12)}.", "Pass one of them as `sheet`.")
    # A number that is formatted as a date is still that number. In a header or among genes, a date is a date.
    dates = sheets[name].map(lambda cell: not isinstance(cell, str | int | float)) & ((sheets[name] != "").cumsum() > 1)
    if (dates := dates & (n_numbers[name] >= dates.sum())).any(axis=None) and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as workbook, zipfile.ZipFile(unformatted := io.BytesIO(), "w") as copy:
            for part in set(workbook.namelist()) - {"xl/styles.xml"}:
                copy.writestr(part, workbook.read(part))
        sheets[name] = sheets[name].mask(dates, _sheets(io.BytesIO(unformatted.getvalue()))[name])
    return sheets[name].map(_as_text)


def _as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if type(cell) is float else " ".join(str(cell).splitlines())


def _sheets(file: Path | io.BytesIO) -> dict[str, pd.DataFrame]:
    with load_workbook(file) as book:
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    return {own.name: pd.DataFrame(own.to_python(skip_empty_area=False), dtype=object) for own in sheets if own.height}
