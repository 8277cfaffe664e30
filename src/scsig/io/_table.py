"""Read one genes × samples table into numbers and annotation."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._core.genes import warn_of_dates
from .._core.messages import listing, warn
from ._cells import Options, as_annotation, parse_cells, require_plain_points, sample_columns
from ._described import GCT_VERSION, gct_layout, geo_description
from ._files import is_workbook, read_lines
from ._layout import Layout, find_layout
from ._vocabulary import SUMMARY_ROW, clean, may_be_thousands


@dataclass(frozen=True)
class Table:
    """The contents of a file."""

    values: Floats  # samples × genes
    obs: pd.DataFrame  # by the names in the header, which may repeat
    var: pd.DataFrame
    layers: dict[str, Floats] = field(default_factory=dict)


def read_table(path: Path, options: Options) -> Table:
    """Read a text file or a worksheet."""
    lines = read_lines(path, sheet=options.sheet, encoding=options.encoding)
    sep = "\t" if is_workbook(path) else options.sep
    if lines and GCT_VERSION.match(lines[0]):
        layout, described, n_rows = gct_layout(lines, sep, options.gene_column)
    else:
        layout = find_layout(lines, sep=sep, header_line=options.header_line, gene_column=options.gene_column)
        described, n_rows = geo_description(lines, layout), None
    if options.columns is not None:
        layout = _with_columns(layout, options.columns)

    cells = parse_cells(lines, layout, options)
    if n_rows not in (None, len(cells)):
        raise ValueError(f"The GCT header announces {n_rows:,} rows, but there are {len(cells):,}.")
    genes = pd.Index([clean(name) for name in cells[layout.gene].fillna("")], dtype=object)
    numbers, text_columns = sample_columns(cells, genes, layout, options)
    if n_rows is not None and text_columns:
        raise ValueError(f"The GCT header announces a sample, but column {layout.names[text_columns[0]]!r} is text.")
    values = numbers.to_numpy(dtype=float).T
    if options.decimal is None and options.thousands is None and may_be_thousands(values):
        require_plain_points(lines, layout, list(numbers.columns))
    obs = described.reindex(numbers.columns).set_axis([layout.names[column] for column in numbers.columns])
    var = pd.DataFrame(
        {
            layout.names[c] or f"column_{c + 1}": as_annotation(cells[c])
            for c in sorted(layout.annotation + text_columns)
        },
        index=cells.index,
    ).set_axis(genes)

    summary, blank = np.array([SUMMARY_ROW.fullmatch(gene) is not None for gene in genes]), genes == ""
    for row in np.flatnonzero(summary):
        obs[genes[row].lstrip("_")] = values[:, row]
    if n_unnamed := np.isfinite(values[:, blank]).any(axis=0).sum():
        warn(f"{n_unnamed:,} rows of {path.name} have no gene name and are left out.")
    if not (keep := ~summary & ~blank).any():
        raise ValueError("The table has no row with a gene name.")
    table = Table(np.compress(keep, values, axis=1), obs, var[keep])
    _check(table, path.name)
    return table


def _with_columns(layout: Layout, columns: list[str]) -> Layout:
    if unknown := [name for name in columns if name not in layout.names]:
        raise ValueError(f"There is no column {listing(unknown)}. Available: {listing(layout.names, 12)}.")
    wanted = set(columns)
    samples = [column for column, name in enumerate(layout.names) if name in wanted]
    return replace(layout, samples=samples, annotation=[c for c in layout.annotation if layout.names[c] not in wanted])


def _check(table: Table, file_name: str) -> None:
    samples, genes = table.obs.index, table.var.index
    if not np.isfinite(table.values).all():
        for sample, gene in np.argwhere(np.isinf(table.values))[:1]:
            raise ValueError(f"The value of gene {genes[gene]!r} in column {samples[sample]!r} is infinite.")
        gaps = np.isnan(table.values)
        warn(
            f"{gaps.sum():,} values in {file_name} are empty or NA and count as not measured, in genes "
            f"{listing(genes[gaps.any(axis=0)], 3)}."
        )
    if genes.has_duplicates:
        repeated = genes[genes.duplicated()].unique()
        warn(f"{file_name} repeats the genes {listing(repeated)}. `scsig.pp.harmonize_genes` sums repeated genes.")
    warn_of_dates(genes, file_name)
