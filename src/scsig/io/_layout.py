"""Find the header, the first data line and the column of genes in the first lines of a table."""

import csv
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from .._data.messages import listing
from ._columns import find_gene_column
from ._files import find_delimiter
from ._vocabulary import DATA_ROW, GENE_COLUMN, MISSING, SUMMARY_ROW, clean, is_called, measure_of, mostly_numbers

# featureCounts and GCT comments, GEO's metadata, and the fence around a pasted table.
_COMMENT_MARKS = ("#", "!", "```", '"#', '"!')
_LINES_TO_GLANCE_AT = 60


@dataclass(frozen=True)
class Layout:
    """Where things are in a table. Columns are given by position."""

    sep: str
    names: list[str]  # of all columns; empty text where there is none
    first_line: int  # of the data, from 0
    gene: int
    samples: list[int] | None = None  # if the format states them


def split(line: str, sep: str) -> list[str]:
    """Return the fields of a line."""
    return [clean(field) for field in next(csv.reader([line], delimiter=sep, skipinitialspace=True), [])]


def holds_data(line: str) -> bool:
    """Tell a line that is neither blank nor a comment."""
    return bool(line.strip('\t,; "')) and not line.startswith(_COMMENT_MARKS)


def first_lines(lines: list[str], start: int = 0) -> dict[int, str]:
    """Return the first lines that hold data, by their position."""
    numbered = ((number, lines[number]) for number in range(start, len(lines)) if holds_data(lines[number]))
    wide = lines and len(lines[len(lines) // 2]) > 5000  # Fewer lines of a wide table tell as much.
    if not (found := dict(islice(numbered, 8 if wide else _LINES_TO_GLANCE_AT))):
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
    numeric = [column for column, cells in enumerate(zip(*full, strict=True)) if mostly_numbers(cells)]
    data_lines = [number for number, row in rows.items() if len(row) >= width - 1 and _is_data(row, numeric)]
    if not data_lines:
        raise ValueError(f"There are no rows of numbers below line {min(rows) + 1} ({listing(rows[min(rows)], 3)}).")

    header = header_line - 1 if header_line else _find_header(lines, rows, data_lines[0], numeric, width, sep)
    first_line = data_lines[0] if header is None else min((n for n in data_lines if n > header), default=len(lines))
    data = [row for number, row in rows.items() if number >= first_line and len(row) == width]
    if not data:
        raise ValueError("There are no rows of numbers below the header.")
    if header is None:
        return _without_header(data, numeric, first_line, sep, lines[-_LINES_TO_GLANCE_AT:])
    names = header_names(split(lines[header].lstrip("#"), sep), data, header)
    if _names_measures(below := rows.get(header + 1, []), numeric, width):
        several = len({measure_of(below[column])[0] for column in numeric}) > 1
        names = [f"{names[c]} {name * several}".strip() if c in numeric else name for c, name in enumerate(below)]
    elif not header_line:
        first_line = header + 1  # Text below the header is an error, unless the user named the header's line.
    return Layout(sep, names, first_line, find_gene_column(names, data, gene_column))


def _is_data(row: list[str], numeric: list[int]) -> bool:
    cells = [row[column] for column in numeric if column < len(row)]
    only_gaps = any(cells) and all(cell in MISSING for cell in cells)
    return only_gaps or mostly_numbers(cells) or (bool(cells) and DATA_ROW.fullmatch(row[0]) is not None)


def _names_measures(row: list[str], numeric: list[int], width: int) -> bool:
    """Tell the second line of a header such as TCGA's, which says what was measured of the sample above."""
    found = (measure_of(row[column]) for column in numeric)
    return len(row) == width and all(measure == "qualifier" or (measure and not rest) for measure, rest in found)


def _find_header(
    lines: list[str], rows: dict[int, list[str]], first_data: int, numeric: list[int], width: int, sep: str
) -> int | None:
    def could_be_header(row: list[str]) -> bool:
        aligned, wanted = [""] * (width - len(row)) + row, set(numeric) - {0} or {0}  # Row numbers need no name.
        return len(row) >= max(width - 1, 2) and 2 * sum(bool(aligned[column]) for column in wanted) > len(wanted)

    above = [number for number in rows if number < first_data and could_be_header(rows[number])]
    if len(above) > 1 and not (above[1:] == [above[0] + 1] and _names_measures(rows[above[1]], numeric, width)):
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
    if not first[0] or is_called(first[0], GENE_COLUMN) or len(first) == width - 1:  # The samples are numbered.
        return first_data
    commented = split(lines[first_data - 1], sep) if first_data else []
    return first_data - 1 if len(commented) == width and commented[0].startswith("#") else None


def _without_header(data: list[list[str]], numeric: list[int], first_line: int, sep: str, last: list[str]) -> Layout:
    """Recognise the outputs of STAR and HTSeq, by their summary rows, and one column of genes with one of counts."""
    samples = [column for column in numeric if column]
    # In pasted files, each sample follows a column of genes.
    names = ["gene" if not c or (c + 1 in samples[1:] and c not in samples) else "" for c in range(len(data[0]))]
    if samples == [1, 2, 3] and any(row[0] == "N_unmapped" and row[1] == row[2] == row[3] for row in data):
        return Layout(sep, ["gene", "unstranded", "stranded_first", "stranded_second", *names[4:]], first_line, 0)
    from_htseq = any(SUMMARY_ROW.fullmatch(row[0]) and "_" in row[0] for line in last if (row := split(line, sep)))
    if len(samples) == 1 or (samples and from_htseq and data[0][0] != "N_unmapped"):
        return Layout(sep, names, first_line, 0, samples)
    raise ValueError(
        f"No line names the samples: the table starts with {listing(data[0], 3)} in line {first_line + 1}. Add a "
        "header. Only if that line is the header, and not a gene, pass `header_line`."
    )


def header_names(names: list[str], data: list[list[str]], header: int) -> list[str]:
    """Return a name for each column of the rows ``data``."""
    width = len(data[0])
    names = names if any(names[width:]) else names[:width]
    if names and DATA_ROW.fullmatch(names[0]) and mostly_numbers(names[1:]):
        raise ValueError(f"Line {header + 1} holds the values of {names[0]!r}, and is no header.")
    if len(names) == width - 1:  # Either the rows end in a delimiter, or R left out the name of the row names.
        return ["", *names] if any(row[-1] for row in data) else [*names, ""]
    if len(names) != width:
        raise ValueError(f"The header in line {header + 1} has {len(names)} fields, but the rows have {width}.")
    return names
