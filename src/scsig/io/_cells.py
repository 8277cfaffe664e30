"""Turn the lines of a table into numbers and annotation, or say which cell is at fault."""

import io
from dataclasses import dataclass

import pandas as pd

from .._core.messages import listing
from ._layout import COMMENT_MARKS, Layout, split
from ._vocabulary import MISSING, clean, looks_numeric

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

    @property
    def decimal_mark(self) -> str:
        """Return the decimal separator to parse with."""
        return self.decimal or ("," if self.thousands == "." else ".")


def parse_cells(lines: list[str], layout: Layout, options: Options) -> pd.DataFrame:
    """Return the data rows, with columns by position."""
    body = [line for line in lines[layout.first_line :] if line.strip('\t,; "') and not _is_comment(line, layout.sep)]
    width = len(layout.names)
    try:
        cells = pd.read_csv(
            # The parser refuses lines longer than the first, but would take a long first line for one with an index.
            io.BytesIO("\n".join([layout.sep.join("0" * width), *body]).encode()),
            sep=layout.sep,
            names=range(width),
            dtype=dict.fromkeys([layout.gene, *layout.annotation], object),
            na_values=dict.fromkeys({*range(width)} - {layout.gene}, MISSING),  # There is a gene called NA.
            keep_default_na=False,
            skipinitialspace=True,
            decimal=options.decimal_mark,
            thousands=options.thousands,
            low_memory=False,
        ).iloc[1:]
    except pd.errors.ParserError:
        _require_width(lines, layout)
        raise
    # The parser pads short lines with gaps, as in a file that was cut short, and a stray quote swallows lines.
    if len(cells) != len(body) or cells[width - 1].isna().any() or layout.gene == width - 1:
        _require_width(lines, layout)
    return cells.reset_index(drop=True)


def _is_comment(line: str, sep: str) -> bool:
    """Tell a comment from a row whose gene a spreadsheet turned into ``#NAME?``."""
    return line.startswith(COMMENT_MARKS) and not any(looks_numeric(cell) for cell in split(line, sep)[-1:0:-1])


def _require_width(lines: list[str], layout: Layout) -> None:
    width = len(layout.names)
    n_named = max(layout.gene + 1, width - (layout.names[-1] == "" and len(layout.samples) > 1))
    for number in range(layout.first_line, len(lines)):
        line = lines[number]
        if line.count(layout.sep) == width - 1 and '"' not in line:
            continue
        fields = split(line, layout.sep)
        # Within an open quote, a further delimiter starts no new field.
        is_open = len(split(line + layout.sep, layout.sep)) == len(fields)
        if any(fields) and not _is_comment(line, layout.sep) and (is_open or not n_named <= len(fields) <= width):
            fault = "a quote that is not closed" if is_open else f"{len(fields)} fields instead of {width}"
            raise ValueError(f"Line {number + 1} ({listing(fields[:2])}) has {fault}.")


def sample_columns(
    cells: pd.DataFrame, genes: pd.Index, layout: Layout, options: Options
) -> tuple[pd.DataFrame, list[int]]:
    """Return the columns of samples, and the positions of the candidates that are text."""
    numbers, text_columns = cells[layout.samples], []
    for column in numbers.columns[[dtype.kind not in "iuf" for dtype in numbers.dtypes]]:
        text = cells[column].astype("string").str.strip()
        text = text[text.notna() & ~text.isin(MISSING)]
        if options.columns is None and 2 * sum(map(looks_numeric, text)) < len(text):
            text_columns.append(column)
            continue
        plain = text.str.replace(options.thousands, "") if options.thousands else text
        parsed = pd.to_numeric(plain.str.replace(options.decimal_mark, "."), errors="coerce")
        if len(faults := text[parsed.isna()]):
            has_separator = looks_numeric(faults.iloc[0]) and not faults.iloc[0].isalnum()
            spelt = " Say which separators the numbers have with `decimal` and `thousands`." if has_separator else ""
            raise ValueError(
                f"{faults.iloc[0]!r} is not a number (gene {genes[faults.index[0]]!r}, column "
                f"{layout.names[column] or column + 1!r}; {len(faults):,} such values in the column).{spelt}"
            )
        numbers = numbers.copy(deep=False)
        numbers[column] = parsed.astype(float)
    unnamed = [column for column in layout.samples if not layout.names[column] and column not in text_columns]
    empty = [column for column in unnamed if numbers[column].isna().all()]
    numbers = numbers.drop(columns=text_columns + empty)
    if numbers.columns.empty:
        raise ValueError(f"No column holds the numbers of a sample. The columns are {listing(layout.names, 12)}.")
    if numbers.shape[1] > 1 and (nameless := sorted({*unnamed} - {*empty})):
        raise ValueError(
            f"Column {nameless[0] + 1} holds numbers but has no name. Name it, or choose others with `columns`."
        )
    return numbers, text_columns


def require_plain_points(lines: list[str], layout: Layout, samples: list[int]) -> None:
    """Refuse a table in which three digits follow every point: 1.234 may be a count of 1,234."""
    doubtful = None
    for number in range(layout.first_line, len(lines)):
        fields = split(lines[number], layout.sep)
        for cell in (fields[column] for column in samples if column < len(fields) and "." in fields[column]):
            if len(cell.partition(".")[2]) != 3:
                return
            doubtful = doubtful or f"{cell!r} in line {number + 1}"
    raise ValueError(f"The point of {doubtful} may separate thousands. Pass `thousands='.'` or `decimal='.'`.")


def as_annotation(cells: pd.Series) -> pd.Series:
    """Return numbers where all cells are numbers, and otherwise categories."""
    text = cells.astype(object).map(lambda cell: clean(str(cell)), na_action="ignore")
    text = text.mask(text.isin([*MISSING, _GCT_MISSING]))
    try:
        return pd.to_numeric(text)
    except ValueError:
        return text.astype("category")
