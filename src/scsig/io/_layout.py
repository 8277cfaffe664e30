"""Find the header, the data and the column of genes in the first lines of a table, and what they say of the samples."""

import csv
import re
from collections import Counter, defaultdict
from itertools import islice
from typing import NamedTuple

from .._data.messages import listing
from . import _vocabulary as words
from ._columns import find_gene_column
from ._files import find_delimiter
from ._vocabulary import DATA_ROW, GENE_COLUMN, MISSING, SUMMARY_ROW, clean, is_called, measure_of, mostly_numbers

# featureCounts and GCT comments, GEO's metadata, and the fence around a pasted table.
_COMMENT_MARKS = ("#", "!", "```", '"#', '"!')
LINES_TO_GLANCE_AT = 60


class Layout(NamedTuple):
    """Where things are in a table. Columns are given by position."""

    sep: str
    names: list[str]  # of all columns; empty text where there is none
    first_line: int  # of the data, from 0
    gene: int
    samples: list[int] | None = None  # if the format states them
    about_samples: dict[str, dict[int, str]] | None = None  # the fields that GCT and GEO give, each by column
    n_rows: int | None = None  # if the format states it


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
    if not (found := dict(islice(numbered, 8 if wide else LINES_TO_GLANCE_AT))):
        raise ValueError("The file holds no data.")
    return found


def find_layout(lines: list[str], *, sep: str | None, header_line: int | None, gene_column: str | None) -> Layout:
    """Work out the layout of a genes × samples table. ``header_line`` counts from 1."""
    if lines and re.match(r'"?#1\.[23]\b', lines[0]):
        return _gct_layout(lines, sep, gene_column)
    if header_line is not None and not 1 <= header_line <= len(lines):
        raise ValueError(f"`header_line` must lie between 1 and {len(lines)}, the number of lines.")
    head = first_lines(lines, header_line or 0)
    sep = sep or find_delimiter(head.values())
    rows = {number: split(line, sep) for number, line in head.items()}
    width = Counter(len(row) for row in reversed(rows.values())).most_common(1)[0][0]
    numeric = [c for c in range(width) if mostly_numbers(row[c] for row in rows.values() if len(row) == width)]
    data_lines = [number for number, row in rows.items() if len(row) >= width - 1 and _is_data(row, numeric)]
    if not data_lines:
        raise ValueError(f"There are no rows of numbers below line {min(rows) + 1} ({listing(rows[min(rows)], 3)}).")

    header = header_line - 1 if header_line else _find_header(lines, rows, data_lines[0], numeric, width, sep)
    first_line = data_lines[0] if header is None else min((n for n in data_lines if n > header), default=len(lines))
    if not (data := [row for number, row in rows.items() if number >= first_line and len(row) == width]):
        raise ValueError("There are no rows of numbers below the header.")
    if header is None:
        return _without_header(data, numeric, first_line, sep, lines[-LINES_TO_GLANCE_AT:])
    names = header_names(split(lines[header].lstrip("#"), sep), data, header)
    if _names_measures(below := rows.get(header + 1, []), numeric, width):
        several = len({measure_of(below[column])[0] for column in numeric}) > 1
        names = [f"{names[c]} {name * several}".strip() if c in numeric else name for c, name in enumerate(below)]
    elif not header_line:
        first_line = header + 1  # Text below the header is an error, unless the user named the header's line.
    gene = find_gene_column(names, data, gene_column)
    return Layout(sep, names, first_line, gene, about_samples=_geo_description(lines[:first_line], sep))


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
    first = rows[first_data]
    # A header of numbered samples looks like data, but for its first cell. A row of groups above it repeats names.
    indent = min(next(column for column, cell in enumerate(row) if cell) for row in rows.values() if any(row))
    label = first[indent] if len(first) >= width else ""
    groups = [cell for number in above[-1:] for cell in rows[number] if cell]
    below_groups = len(set(groups)) < len(groups) and len(set(first[indent:])) == len(first[indent:])
    numbers = sorted(int(cell) for cell in first[indent + 1 :] if cell.isdecimal())
    counts_up = len(numbers) > 3 and numbers[-1] - numbers[0] == len(numbers) - 1
    is_named = is_called(label, GENE_COLUMN, words.SAMPLE_COLUMN)
    if is_named or (below_groups and (counts_up or not label)) or not (label or above):
        above.append(first_data)
    if len(above) > 1 and not (above[1:] == [above[0] + 1] and _names_measures(rows[above[1]], numeric, width)):
        upper, lower = (f"{number + 1} ({listing(rows[number], 3)})" for number in above[-2:])
        raise ValueError(f"Line {upper} and line {lower} could each name the samples. Pass one as `header_line`.")
    if above:
        return above[0]
    # R leaves the name of the only sample alone on its line.
    if width == 2 and len(rows.get(first_data - 1, [])) == 1 and first_data == 1 and lines[0].startswith('"'):
        return 0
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
    seen = f"No line names the samples: the table starts with {listing(data[0], 3)} in line {first_line + 1}."
    raise ValueError(f"{seen} Add a header. Only if that line is the header, and not a gene, pass `header_line`.")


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


def _gct_layout(lines: list[str], sep: str | None, gene_column: str | None) -> Layout:
    head = first_lines(lines)
    sizes = [int(size) for size in re.findall(r"\d+", next(iter(head.values())))]
    if len(sizes) not in (2, 4) or len(head) < 3:
        raise ValueError("A GCT file needs a line of two or four sizes below its version, then a header and data.")
    n_rows, n_samples, n_gene_fields, n_sample_fields = [*sizes, 1, 0][:4]
    header, sep = list(head)[1], sep or find_delimiter(list(head.values())[1:])
    names, samples = split(lines[header], sep), list(range(1 + n_gene_fields, 1 + n_gene_fields + n_samples))
    if (n_named := max(column for column, name in enumerate(names) if name) - n_gene_fields) != n_samples:
        raise ValueError(f"The GCT header announces {n_samples:,} samples, but names {max(n_named, 0):,}.")
    above = [header, *islice((n for n in range(header + 1, len(lines)) if lines[n].strip()), n_sample_fields)]
    described = {row[0]: dict(enumerate(row)) for row in (split(lines[number], sep) for number in above[1:])}
    rows = (split(line, sep) for line in first_lines(lines, above[-1] + 1).values())
    about_genes = [row[: samples[0]] for row in rows if len(row) > samples[0]]
    gene = find_gene_column(names[: samples[0]], about_genes, gene_column)
    return Layout(sep, names, above[-1] + 1, gene, samples, described, n_rows)


def _geo_description(above: list[str], sep: str) -> dict[str, dict[int, str]]:
    """Return the titles and characteristics that a GEO series matrix gives above its table, by column."""
    described, seen = defaultdict[str, dict[int, str]](dict), Counter[tuple[str, int]]()
    for line in above:
        if line.startswith(("!Sample_title", "!Sample_source_name", "!Sample_characteristics")):
            key, *cells = split(line, sep)
            for column, cell in enumerate(cells, start=1):
                name, colon, value = cell.partition(":") if "characteristics" in key else ("", "", "")
                name = name + "_ch2" * key.endswith("ch2") if colon else key.removeprefix("!Sample_")
                seen[name, column] += 1  # A sample may have several characteristics of one name.
                name += f"_{seen[name, column]}" if seen[name, column] > 1 else ""
                described[name][column] = value if colon else cell
    return {key: own for key, own in described.items() if any(own.values())}
