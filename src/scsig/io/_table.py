"""Read one genes × samples table into numbers and annotation."""

from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data.genes import warn_of_dates
from .._data.messages import listing, warn
from ._cells import Options, as_annotation, as_numbers, parse_cells
from ._columns import Samples, columns_named, find_samples, require_expression
from ._described import GCT_VERSION, gct_layout, geo_description
from ._files import read_lines
from ._layout import Layout, find_layout
from ._vocabulary import ANNOTATION_COLUMN, GENE_COLUMN, ROW_NUMBERS, SUMMARY_ROW, clean, is_called, mostly_numbers


@dataclass(frozen=True)
class Table:
    """The contents of a file."""

    values: Floats  # samples × genes
    obs: pd.DataFrame  # by the names in the header, which may repeat or be empty
    var: pd.DataFrame
    layers: dict[str, Floats] = field(default_factory=dict)


def read_table(path: Path, options: Options) -> Table:
    """Read a text file or a worksheet."""
    lines = read_lines(path, sheet=options.sheet, encoding=options.encoding)
    if lines and GCT_VERSION.match(lines[0]):
        layout, described, n_rows = gct_layout(lines, options.sep, options.gene_column)
    else:
        layout = find_layout(lines, sep=options.sep, header_line=options.header_line, gene_column=options.gene_column)
        described, n_rows = geo_description(lines, layout), None
    cells = parse_cells(lines, layout, options)
    if n_rows not in (None, len(cells)):
        raise ValueError(f"The GCT header announces {n_rows:,} rows, but there are {len(cells):,}.")
    genes = cells.index = pd.Index([clean(name) for name in cells[layout.gene].fillna("")], dtype=object)
    if options.gene_column is None and len(twice := genes[genes.duplicated()].unique()) > max(1, genes.nunique() / 3):
        raise ValueError(
            f"The names {listing(twice, 3)} each have several rows, as in a long table with a row for each sample "
            "and gene. Use `scsig.io.read_hbcc`, or pivot it. If the rows are exons or probes, pass `gene_column`."
        )

    (samples, layers), annotation = _roles(cells, layout, options.columns)
    if not options.thousands and (n_rows or layers or "ID_REF" in layout.names):  # Programs write decimal points.
        options = replace(options, decimal=options.decimal or ".")
    values = as_numbers(cells, list(samples), lines, layout, options)
    obs = described.reindex(list(samples)).set_axis(list(samples.values()))
    if options.columns is None:
        require_expression(values, obs.index, may_be_transposed=options.gene_column is not None)

    summary, blank = np.array([SUMMARY_ROW.fullmatch(gene) is not None for gene in genes]), genes == ""
    for row in np.flatnonzero(summary):
        obs[genes[row].lstrip("_")] = values[:, row]
    if n_unnamed := np.isfinite(values[:, blank]).any(axis=0).sum():
        warn(f"{n_unnamed:,} rows of {path.name} have no gene name and are left out.")
    if not (keep := ~summary & ~blank).any():
        raise ValueError("The table has no row with a gene name.")
    var = {layout.names[c] or f"column_{c + 1}": as_annotation(cells[c][keep]).array for c in annotation}
    others = {name: as_numbers(cells, own, lines, layout, options)[:, keep] for name, own in layers.items()}
    values, genes = np.compress(keep, values, axis=1), genes[keep]
    _check(values, obs.index, genes, path.name)
    return Table(values, obs, pd.DataFrame(var, genes), others)


def _roles(cells: pd.DataFrame, layout: Layout, chosen: list[str] | None) -> tuple[Samples, list[int]]:
    """Return the columns of samples, and those of annotation."""
    names = {c: name for c, name in enumerate(layout.names) if name or cells[c].notna().any()}
    if layout.gene > (first := min(names)) and is_called(names[first], ROW_NUMBERS) and cells[first].dtype.kind == "i":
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


def _check(values: Floats, samples: pd.Index, genes: pd.Index, file_name: str) -> None:
    for sample, gene in np.argwhere(np.isinf(values))[:1]:
        raise ValueError(f"The value of gene {genes[gene]!r} in column {samples[sample]!r} is infinite.")
    if (gaps := np.isnan(values)).any():
        where = listing(genes[gaps.any(axis=0)], 3)
        warn(f"{gaps.sum():,} values in {file_name} are empty or NA and count as not measured, in genes {where}.")
    if len(repeated := genes[genes.duplicated()].unique()):
        warn(f"{file_name} repeats the genes {listing(repeated)}. `scsig.pp.harmonize_genes` sums repeated genes.")
    warn_of_dates(genes, file_name)
