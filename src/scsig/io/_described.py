"""The lines with which GCT files and GEO series matrices describe their table."""

import re

import pandas as pd

from .._core.messages import listing
from ._cells import as_annotation
from ._files import find_delimiter
from ._layout import Layout, first_lines, split

GCT_VERSION = re.compile(r'"?#1\.[23]\b')


def gct_layout(lines: list[str], sep: str | None, gene_column: str | None) -> tuple[Layout, pd.DataFrame, int]:
    """Return the layout that a GCT file states, its annotation of samples, and its number of rows."""
    head = first_lines(lines)
    sizes = [int(size) for size in re.findall(r"\d+", next(iter(head.values())))]
    if len(sizes) not in (2, 4) or len(head) < 3:
        raise ValueError("A GCT file needs a line of two or four sizes below its version, then a header and data.")
    n_rows, n_samples, n_gene_fields, n_sample_fields = [*sizes, 1, 0][:4]
    header = list(head)[1]
    sep = sep or find_delimiter(list(head.values())[1:])
    names, samples = split(lines[header], sep), list(range(1 + n_gene_fields, 1 + n_gene_fields + n_samples))
    if (n_named := max(column for column, name in enumerate(names) if name) - n_gene_fields) != n_samples:
        raise ValueError(f"The GCT header announces {n_samples:,} samples, but names {max(n_named, 0):,}.")
    if gene_column is not None and gene_column not in names[: 1 + n_gene_fields]:
        raise ValueError(f"There is no column {gene_column!r}. Available: {listing(names[: 1 + n_gene_fields], 12)}.")
    gene = names.index(gene_column) if gene_column else 0
    body = (number for number in range(header + 1, len(lines)) if lines[number].strip())
    described = [number for number, _ in zip(body, range(n_sample_fields), strict=False)]
    fields = [split(lines[number], sep) for number in described]
    annotation = [column for column in range(1 + n_gene_fields) if column != gene]
    layout = Layout(sep, names, max([header, *described]) + 1, gene, annotation, samples)
    return layout, pd.DataFrame({row[0]: as_annotation(pd.Series(row).reindex(samples)) for row in fields}), n_rows


def geo_description(lines: list[str], layout: Layout) -> pd.DataFrame:
    """Return the titles and characteristics that a GEO series matrix gives above its table, by column."""
    described: dict[str, dict[int, str]] = {}
    for line in lines[: layout.first_line]:
        if line.startswith(("!Sample_title", "!Sample_source_name", "!Sample_characteristics")):
            key, *cells = split(line, layout.sep)
            for column, cell in enumerate(cells, start=1):
                name, colon, value = cell.partition(": ")
                own = (name, value) if colon and "characteristics" in key else (key.removeprefix("!Sample_"), cell)
                described.setdefault(own[0].replace("/", "_"), {})[column] = own[1]
    return pd.DataFrame({key: as_annotation(pd.Series(cells)) for key, cells in described.items()})
