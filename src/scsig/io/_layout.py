"""Find the header, the first data line and the roles of the columns in the first lines of a table."""

import csv
from collections import Counter
from dataclasses import dataclass

from .._core.messages import listing
from ._files import find_delimiter
from ._vocabulary import ANNOTATION_COLUMN, DATA_ROW, MISSING, STAR_COLUMNS, clean, folded, looks_numeric, names_genes

# featureCounts and GCT comments, GEO's metadata, and the fence around a pasted table.
COMMENT_MARKS = ("#", "!", "```", '"#', '"!')
_LINES_TO_GLANCE_AT = 60
_LEAST_LINES = 8
_CHARACTERS_TO_GLANCE_AT = 200_000


@dataclass(frozen=True)
class Layout:
    """Where things are in a table. Columns are given by position."""

    sep: str
    names: list[str]  # of all columns; empty text where there is none
    first_line: int  # of the data, from 0
    gene: int
    annotation: list[int]
    samples: list[int]  # candidates: a column may yet prove to be empty or text


def split(line: str, sep: str) -> list[str]:
    """Return the fields of a line."""
    return [clean(field) for field in next(csv.reader([line], delimiter=sep, skipinitialspace=True), [])]


def holds_data(line: str) -> bool:
    """Tell a line that is neither blank nor a comment."""
    return bool(line.strip('\t,; "')) and not line.startswith(COMMENT_MARKS)


def first_lines(lines: list[str], start: int = 0) -> dict[int, str]:
    """Return the first lines that hold data, by their position."""
    found: dict[int, str] = {}
    n_characters = 0
    for number in range(start, len(lines)):
        if holds_data(lines[number]):
            found[number] = lines[number]
            n_characters += len(lines[number])
        if len(found) >= (_LEAST_LINES if n_characters > _CHARACTERS_TO_GLANCE_AT else _LINES_TO_GLANCE_AT):
            break
    if not found:
        raise ValueError("The file holds no data.")
    return found


def find_layout(lines: list[str], *, sep: str | None, header_line: int | None, gene_column: str | None) -> Layout:
    """Work out the layout of a genes × samples table. ``header_line`` counts from 1."""
    if header_line is not None and not 1 <= header_line <= len(lines):
        raise ValueError(f"`header_line` must lie between 1 and {len(lines)}, the number of lines.")
    head = first_lines(lines, header_line or 0)
    sep = sep or find_delimiter(head.values())
    rows = {number: split(line, sep) for number, line in head.items()}
    width = Counter(len(row) for row in reversed(rows.values())).most_common(1)[0][0]
    full = [row for row in rows.values() if len(row) == width]
    numeric = [column for column, cells in enumerate(zip(*full, strict=True)) if _mostly_numbers(cells)]
    data_lines = [number for number, row in rows.items() if len(row) >= width - 1 and _is_data(row, numeric)]
    if not data_lines:
        raise ValueError(f"There are no rows of numbers below line {min(rows) + 1} ({listing(rows[min(rows)], 3)}).")

    header = header_line - 1 if header_line else _find_header(lines, rows, data_lines[0], numeric, width, sep)
    first_line = data_lines[0] if header is None else min((n for n in data_lines if n > header), default=len(lines))
    data = [row for number, row in rows.items() if number >= first_line and len(row) == width]
    if not data:
        raise ValueError("There are no rows of numbers below the header.")
    if header is None:
        names = _implied_names(data, numeric, first_line)
    else:
        names = _header_names(split(lines[header].lstrip("#"), sep), data, header)
        # Below a named header, rows of text are units or notes. Below a found one, they are faults to be reported.
        first_line = first_line if header_line else header + 1
    gene = _find_gene_column(names, data, numeric, gene_column)
    annotation: list[int] = []
    samples: list[int] = []
    for column, name in enumerate(names):
        if column == gene or (not name and column < gene):
            continue
        named_so = names_genes(name) or ANNOTATION_COLUMN.fullmatch(folded(name))
        (annotation if named_so else samples).append(column)
    return Layout(sep, names, first_line, gene, annotation, samples)


def _mostly_numbers(cells: tuple[str, ...] | list[str]) -> bool:
    filled = [looks_numeric(cell) for cell in cells if cell not in MISSING]
    return any(filled) and 2 * sum(filled) >= len(filled)


def _is_data(row: list[str], numeric: list[int]) -> bool:
    cells = [row[column] for column in numeric if column < len(row)]
    only_gaps = any(cells) and all(cell in MISSING for cell in cells)
    return only_gaps or _mostly_numbers(cells) or (bool(cells) and DATA_ROW.fullmatch(row[0]) is not None)


def _find_header(
    lines: list[str], rows: dict[int, list[str]], first_data: int, numeric: list[int], width: int, sep: str
) -> int | None:
    def could_be_header(row: list[str]) -> bool:
        aligned = [""] * (width - len(row)) + row
        return len(row) >= max(width - 1, 2) and 2 * sum(bool(aligned[column]) for column in numeric) > len(numeric)

    above = [number for number in rows if number < first_data and could_be_header(rows[number])]
    if len(above) > 1:
        raise ValueError(
            f"Line {above[-2] + 1} ({listing(rows[above[-2]], 3)}) and line {above[-1] + 1} "
            f"({listing(rows[above[-1]], 3)}) could each name the samples. Pass the right one as `header_line`."
        )
    if above:
        return above[0]
    # R leaves the name of the only sample alone on its line.
    if width == 2 and len(rows.get(first_data - 1, [])) == 1 and first_data == 1 and lines[0].startswith('"'):
        return 0
    first = rows[first_data]
    if not first[0] or names_genes(first[0]) or len(first) == width - 1:  # The samples are numbered.
        return first_data
    commented = split(lines[first_data - 1], sep) if first_data else []
    return first_data - 1 if len(commented) == width and commented[0].startswith("#") else None


def _implied_names(data: list[list[str]], numeric: list[int], first_line: int) -> list[str]:
    """Name the columns of the outputs of STAR and HTSeq, which have no header."""
    width = 1 + max(column for row in data for column, cell in enumerate(row) if cell)
    padding = [""] * (len(data[0]) - width)
    if width == len(STAR_COLUMNS) and any(row[0].startswith("N_") for row in data):
        return STAR_COLUMNS + padding
    if width > 1 and [column for column in numeric if column] == [width - 1]:
        return ["gene", *(f"attribute_{number}" for number in range(1, width - 1)), "", *padding]
    raise ValueError(
        f"No line names the samples: the table starts with {listing(data[0], 3)} in line {first_line + 1}. "
        "Add a header, or pass `header_line` if the names are numbers."
    )


def _header_names(names: list[str], data: list[list[str]], header: int) -> list[str]:
    width = len(data[0])
    while len(names) > width and not names[-1]:
        names = names[:-1]
    if len(names) == width - 1:  # Either the rows end in a delimiter, or R left out the name of the row names.
        return ["", *names] if any(row[-1] for row in data) else [*names, ""]
    if len(names) != width:
        raise ValueError(f"The header in line {header + 1} has {len(names)} fields, but the rows have {width}.")
    return names


def _find_gene_column(names: list[str], data: list[list[str]], numeric: list[int], gene_column: str | None) -> int:
    if gene_column is not None:
        if gene_column not in names:
            raise ValueError(f"There is no column {gene_column!r}. Available: {listing(names, 12)}.")
        return names.index(gene_column)
    filled = [column for column in range(len(names)) if any(row[column] for row in data)]
    text = [c for c in sorted({*filled} - {*numeric}) if not ANNOTATION_COLUMN.fullmatch(folded(names[c]))]
    named = [column for column in filled if names_genes(names[column])]
    first = filled[0]
    row_numbers = len(data) > 1 and [row[first] for row in data] in (
        [str(number) for number in range(start, start + len(data))] for start in (0, 1)
    )
    entrez_ids = not names[first] and not row_numbers and all(row[first].isdigit() for row in data)
    candidates = [first] if first in text or entrez_ids else [c for c in named + text if c != first or not row_numbers]
    if not candidates and first not in named:
        raise ValueError(
            f"No column names the genes: {names[first]!r} holds {listing([row[first] for row in data[:3]])}. "
            "Pass `gene_column` if these are identifiers."
        )
    return candidates[0] if candidates else first
