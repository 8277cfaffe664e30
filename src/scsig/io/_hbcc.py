"""Read the long table of the Human Bulk Cell-type Catalogue."""

from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from xopen import xopen

from .._data import keys
from .._data.genes import warn_of_dates
from .._data.groups import find_groups
from .._data.limits import require_memory
from .._data.messages import listing, warn
from .._data.tables import join_categoricals, unique_names
from .._parallel import blocks
from ._files import File, find_delimiter, reading, require_size
from ._layout import LINES_TO_GLANCE_AT, header_names, split
from ._rds import parse_columns
from ._table import Options
from ._vocabulary import MISSING, clean, folded, may_be_thousands

LARGEST_LONG_TABLE = 5 * 10**9  # bytes, uncompressed
_ROWS_PER_BLOCK = 2_000_000
_SAMPLE, _SPLIT = "sample", "Split the table by study."


def read_hbcc(
    path: File,
    *,
    sample_column: str = "sample",
    gene_column: str = "symbol",
    count_column: str = "count",
    cell_type_column: str = "cell_type",
    study_column: str = "database",
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8-sig",
) -> AnnData:
    r"""Read a long table with one row per sample and gene, such as the Human Bulk Cell-type Catalogue.

    Rows that repeat a sample and gene are summed. A file may hold up to 5 GB, uncompressed.

    Parameters
    ----------
    path
        An ``.rds`` file with a data frame, or delimited text, plain or compressed.
    sample_column, gene_column, count_column, cell_type_column, study_column
        The names of the columns, in any letter case. Other columns are ignored.
    decimal, thousands, encoding
        The separators within the numbers of a text file, as for :func:`read_counts`, and its encoding.

    Returns
    -------
    Samples × genes dense counts, NaN where a sample has no row for a gene, with ``obs["study"]``, ``obs["sample"]``
    and ``obs["cell_type"]``. Samples and genes are sorted.

    Examples
    --------
    >>> import pathlib, tempfile, scsig
    >>> rows = ["sample,symbol,count,cell_type,database", "a,CD3E,7,T,one", "a,CD19,0,T,one", "b,CD19,9,B,two"]
    >>> file = pathlib.Path(tempfile.mkdtemp(), "catalogue.csv")
    >>> _ = file.write_text("\n".join(rows))
    >>> scsig.io.read_hbcc(file).to_df()
       CD19  CD3E
    a   0.0   7.0
    b   9.0   NaN
    """
    wanted = [study_column, sample_column, cell_type_column, gene_column, count_column]
    options = Options(decimal=decimal, thousands=thousands, encoding=encoding)
    with reading(path, has_format_options=False) as file:
        is_rds = ".rds" in (suffix.lower() for suffix in file.suffixes)
        size = require_size(file, LARGEST_LONG_TABLE, memory_per_byte=2 if is_rds else 1)
        *labels, genes, counts = _read_rds(file, size, wanted) if is_rds else _read_text(file, wanted, options)
        if len(counts) == 0:
            raise ValueError("The table has no rows.")
        if not is_rds and decimal is None and thousands is None and may_be_thousands(counts.to_numpy()):
            raise ValueError("The points in the counts may separate thousands. Pass `thousands='.'` or `decimal='.'`.")
        columns = dict(zip((keys.STUDY, _SAMPLE, keys.CELL_TYPE), map(_cleaned, labels), strict=True))
        return _pivot(columns, _cleaned(genes).array, _as_counts(counts), file.name)


def _positions(names: list[str], wanted: list[str]) -> list[int]:
    plain = [folded(name) for name in names]
    if lacking := [name for name in wanted if folded(name) not in plain]:
        seen = f"The table lacks the columns {listing(lacking)}; it starts with {listing(names, 12)}."
        raise ValueError(f"{seen} Name the right ones with `gene_column`, `study_column` and the like.")
    return [names.index(name) if name in names else plain.index(folded(name)) for name in wanted]


def _read_rds(path: Path, size: int, wanted: list[str]) -> list[pd.Series]:
    with xopen(path, "rb", threads=0) as stream:
        names, columns = zip(*parse_columns(stream.read(size)).items(), strict=True)
    return [columns[position] for position in _positions(list(names), wanted)]


def _read_text(path: Path, wanted: list[str], options: Options) -> list[pd.Series]:
    with xopen(path, "rt", encoding=str(options.encoding), threads=0) as stream:
        head = [line.rstrip("\n") for line in islice(stream, LINES_TO_GLANCE_AT)]
    sep = find_delimiter(head)
    rows = [split(line, sep) for line in head]
    header = next((number for number, row in enumerate(rows) if folded(wanted[-1]) in map(folded, row)), 0)
    names = header_names(rows[header], [*filter(any, rows[header + 1 :])] or rows[header:], header)
    *labels, gene, count = positions = _positions(names, wanted)
    gaps = {column: [""] if column == gene else MISSING for column in range(len(names))}
    how = {"dtype": dict.fromkeys([*labels, gene], "category"), "na_values": gaps, "encoding": options.encoding}
    how |= {"sep": sep, "skiprows": header + 1, "names": range(len(names)), "index_col": False} | options.for_pandas()
    with xopen(path, "rb", threads=0) as binary:
        chunks = (chunk.dropna(how="all") for chunk in pd.read_csv(binary, chunksize=_ROWS_PER_BLOCK, **how))
        parts = [[*(chunk[c].array for c in positions[:-1]), _as_counts(chunk[count]).copy()] for chunk in chunks]
    *texts, counts = map(list, zip(*parts, strict=True))
    return [*(pd.Series(join_categoricals(text)) for text in texts), pd.Series(np.concatenate(counts))]


def _as_counts(column: pd.Series) -> np.ndarray:
    numbers = column if column.dtype.kind in "iuf" else pd.to_numeric(column.astype(object), errors="coerce")
    counts = numbers.to_numpy(dtype=float, na_value=np.nan)
    for row in np.flatnonzero((np.isnan(counts) & column.notna()) | np.isinf(counts) | (counts < 0))[:1]:
        raise ValueError(f"{str(column.iloc[row])!r} in data row {column.index[row] + 1:,} is not a count.")
    return counts


def _cleaned(column: pd.Series) -> pd.Series:
    """Return sorted categories of clean text; blank text is missing."""
    labels = pd.Categorical(column)
    names = pd.Categorical([clean(str(name)) or None for name in labels.categories])
    return pd.Series(names.take(labels.codes, allow_fill=True))


def _pivot(labels: dict[str, pd.Series], genes: pd.Categorical, counts: np.ndarray, file_name: str) -> AnnData:
    samples = find_groups(labels, "row")
    n_samples, n_genes = shape = len(samples), len(genes.categories)
    require_memory(10 * n_samples * n_genes, f"A table of {n_samples:,} samples × {n_genes:,} genes", _SPLIT)
    values, measured, n_rows = np.zeros(shape), np.zeros(shape, dtype=bool), 0
    for block in blocks(len(counts), _ROWS_PER_BLOCK):
        sample, gene, count = samples.of_cell[block], genes.codes[block], counts[block]
        usable = (sample >= 0) & (gene >= 0) & ~np.isnan(count)
        cells = sample[usable].astype(np.int64) * n_genes + gene[usable]
        np.add.at(values.ravel(), cells, count[usable])
        measured.ravel()[cells] = True
        n_rows += len(cells)
    np.putmask(values, ~measured, np.nan)

    if n_unusable := np.count_nonzero(samples.of_cell >= 0) - n_rows:
        warn(f"{n_unusable:,} rows of {file_name} lack a gene or a count and are left out.")
    if n_repeats := n_rows - np.count_nonzero(measured):
        warn(f"{n_repeats:,} rows of {file_name} repeat a sample and gene, and are summed.")
    if (twice := samples.labels.duplicated([keys.STUDY, _SAMPLE])).any():
        warn(f"The samples {listing(samples.labels[_SAMPLE][twice])} have several cell types, and get a row for each.")
    seen = measured.any(axis=0)  # A factor may have levels that no row uses.
    var = pd.DataFrame(index=pd.Index(genes.categories[seen], dtype=object))
    warn_of_dates(var.index, file_name)
    obs = samples.labels.set_axis(unique_names(samples.labels[_SAMPLE]))
    return AnnData(values if seen.all() else np.compress(seen, values, axis=1), obs, var)
