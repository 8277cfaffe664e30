"""Turn a file into text of bounded size."""

import csv
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

import charset_normalizer
import clevercsv
import pandas as pd
from python_calamine import CalamineError
from xopen import xopen

from .._core.limits import require_memory
from .._core.messages import listing

File: TypeAlias = str | os.PathLike[str]

LARGEST_TABLE = 10**9  # bytes, uncompressed
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
# Other legacy encodings cannot be told from these in a file that is nearly all digits.
_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Text, its lines and the parser's buffers exist side by side.
_MEMORY_PER_BYTE = 8
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, CalamineError)


@contextmanager
def reading(file: File) -> Iterator[Path]:
    """Put the name of the file into whatever goes wrong while it is read."""
    path = Path(file).expanduser()
    try:
        yield path
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except _DAMAGE as error:
        raise ValueError(f"{path}: The file is damaged, cut short or not what its name says ({error}).") from error
    except UnicodeError as error:
        raise ValueError(f"{path}: The file is in another encoding ({error}). Pass `encoding`.") from error
    except (ValueError, csv.Error, clevercsv.Error) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from error


def open_bytes(path: Path) -> BinaryIO:
    """Open a plain or compressed file."""
    return xopen(path, "rb", threads=0)


def require_size(path: Path, limit: int) -> int:
    """Return the uncompressed size of a file, or refuse it on passing ``limit`` without having held it in memory."""
    size = path.stat().st_size
    if size <= limit and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as workbook:
            size = sum(member.file_size for member in workbook.infolist())
    elif size <= limit:
        with open_bytes(path) as stream:
            size = 0
            while size <= limit and (block := stream.read(2**20)):
                size += len(block)
    if size > limit:
        raise ValueError(f"The file holds more than the limit of {limit / 1e9:g} GB, uncompressed. Split it up.")
    return size


def read_lines(path: Path, *, sheet: str | None, encoding: str | None) -> list[str]:
    """Return the lines of a text file, or those of a worksheet saved as text."""
    size = require_size(path, LARGEST_TABLE)
    require_memory(_MEMORY_PER_BYTE * size, f"Reading {path.name}", "Split the table, or convert it to h5ad.")
    if is_workbook(path):
        text = _worksheet(path, sheet).to_csv(sep="\t", header=False, index=False)
    elif zipfile.is_zipfile(path):
        raise ValueError("This is a zip archive. Unpack it, or name it .xlsx if it is a workbook.")
    else:
        with open_bytes(path) as stream:
            decoded = charset_normalizer.from_bytes(
                stream.read(), cp_isolation=[encoding] if encoding else _USUAL_ENCODINGS
            ).best()
        if decoded is None:
            raise ValueError("The file is not text, or is in an unusual encoding: pass `encoding`.")
        text = str(decoded)
    if "\0" in text:
        raise ValueError(
            f"Line {text.count(chr(10), 0, text.index(chr(0))) + 1} holds a NUL byte, as no text table does."
        )
    return text.splitlines()


def is_workbook(path: Path) -> bool:
    """Tell a spreadsheet by its name."""
    return path.suffix.lower() in _WORKBOOKS


def find_delimiter(lines: Iterable[str]) -> str:
    """Return the delimiter of the first lines of a table."""
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=list("\t,; |"))
    if dialect is None or not dialect.delimiter:
        raise ValueError("No delimiter separates the first lines into columns. If this is a table, pass `sep`.")
    return dialect.delimiter


def _worksheet(path: Path, sheet: str | None) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="calamine") as workbook:
        names = workbook.sheet_names if sheet is None else [sheet]
        sheets = workbook.parse(names, header=None, dtype=object, na_filter=False)
    filled = {name: cells for name, cells in sheets.items() if not cells.empty}
    with_numbers = {name: cells for name, cells in filled.items() if _has_numbers(cells)}
    filled = with_numbers or filled  # A sheet of notes is no rival.
    if len(filled) > 1:
        raise ValueError(f"The workbook has several sheets ({listing(filled, 12)}). Pass `sheet`.")
    return next(iter(filled.values()), pd.DataFrame())


def _has_numbers(cells: pd.DataFrame) -> bool:
    return any(pd.to_numeric(column, errors="coerce").count() > 1 for _, column in cells.items())
