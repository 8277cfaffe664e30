"""Read expression tables, one or many, into an AnnData."""

import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.genes import plain_names
from .._data.limits import require_memory
from .._data.messages import listing, warn
from .._data.tables import agreed_rows, require_overlap, stack_tables, unique_names
from .._parallel import progress
from ._files import File, reading
from ._table import Options, Table, read_table
from ._vocabulary import ALIGNMENTS

_FILE_ENDINGS = re.compile(
    r"(?i)([._-]?(ReadsPerGene\.out|Aligned(\.sortedByCoord)?\.out)|\.(genes|isoforms)\.results|\.fpkm_tracking"
    r"|\.(gz|bz2|xz|zst|txt|tsv|csv|tab|sf|xlsx?|gct|counts?|htseq|bam|sam|cram))+$"
)
_GDC_FILE = "*star_gene_counts.tsv"
_COUNT_FILES = (
    "*ReadsPerGene.out.tab*",
    "*genes.results*",
    "*quant.genes.sf*",
    "*quant.sf*",
    "*abundance.tsv*",
    _GDC_FILE,
)
_IGNORED = re.compile(r"(^|/)(\.|~\$|__MACOSX/)|\.summary$")


def read_counts(
    path: File | Iterable[File] | Mapping[str, File],
    *,
    gene_column: str | None = None,
    columns: Iterable[str] | None = None,
    header_line: int | None = None,
    sheet: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
) -> AnnData:
    r"""Read one genes × samples table, or join many files.

    It reads delimited text (plain or compressed), workbooks, GCT, GEO tables and series matrices, CIBERSORTx
    mixtures, and the outputs of featureCounts, HTSeq, STAR, RSEM, salmon, kallisto, StringTie and Cufflinks. Any
    other table must plainly be a matrix, or have its samples listed in ``columns``. A file may hold up to 1 GB,
    uncompressed.

    Parameters
    ----------
    path
        A file, a folder of files, several files, or a dict from sample names to files of one sample each. A sample
        without a name of its own is named after its file.
    gene_column
        The column that names the genes, by default the first that holds identifiers.
    columns
        The columns that are samples, where the layout does not make that plain.
    header_line
        The line that names the samples, counted from 1, for when several could.
    sheet
        The sheet of a workbook that has several.
    sep
        The delimiter, found from the first lines by default.
    decimal, thousands
        The separators within numbers. By default they are told from the numbers, unless those read either way.
    encoding
        The encoding of text that is not UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    Samples × genes, with

    ``X``
        Dense float64 values. NaN stands for empty cells, and for genes that a file lacks.
    ``var``
        Annotation columns, such as ``Length``.
    ``obs``
        Summary rows, such as ``N_unmapped``, and the sample annotation of GCT files and series matrices.
    ``layers``
        ``"tpm"`` and ``"fpkm"`` where a file has them beside counts. For STAR, whose unstranded counts are in ``X``,
        ``"forward"`` and ``"reverse"``.

    Examples
    --------
    >>> import pathlib, tempfile, scsig
    >>> table = pathlib.Path(tempfile.mkdtemp(), "counts.csv")
    >>> _ = table.write_text("gene,Length,a,b\nCD3E,1500,7,0\nNA,900,1,2\n")
    >>> scsig.io.read_counts(table).to_df()
       CD3E   NA
    a   7.0  1.0
    b   0.0  2.0
    """
    chosen = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    options = Options(gene_column, chosen, header_line, sheet, sep, decimal, thousands, encoding)
    paths, tables = _list_files(path), list[Table]()
    for file in progress(len(paths), "Reading files", paths):
        with reading(file) as own:
            table = read_table(own, options)
        # Files of one pipeline share their genes: keep one copy.
        tables.append(table._replace(var=tables[0].var) if tables and table.var.equals(tables[0].var) else table)

    if (names := _sample_names(tables, paths, list(path) if isinstance(path, Mapping) else None)).has_duplicates:
        warn(f"The sample names {listing(names[names.duplicated()].unique())} repeat, and are numbered.")
    table = tables[0] if len(tables) == 1 else _join(tables, paths)
    return to_anndata(table._replace(obs=table.obs.set_axis(unique_names(names))))


def to_anndata(table: Table) -> AnnData:
    """Wrap a table, whose repeated genes have been reported already."""
    savable = {name: name.replace("/", "_").lstrip("._") or "column" for name in [*table.obs, *table.var]}
    obs, var = table.obs.rename(columns=savable), table.var.rename(columns=savable)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return AnnData(table.values, obs=obs, var=var, layers=table.layers)


def _list_files(path: File | Iterable[File] | Mapping[str, File]) -> list[Path]:
    if isinstance(path, Iterable) and not isinstance(path, str):
        paths = [Path(file) for file in (path.values() if isinstance(path, Mapping) else path)]
    elif (folder := Path(path).expanduser()).is_dir():
        paths = _files_in(folder)
    else:
        paths = [Path(path)]
    if not paths:
        raise FileNotFoundError(f"There are no files in {path}.")
    return paths


def _files_in(folder: Path) -> list[Path]:
    """Return the count files in a folder, or in the subfolder that each sample has."""
    outer, inner = (
        [file for file in sorted(folder.glob(at)) if file.is_file() and not _IGNORED.search(_within(file, folder))]
        for at in ("*", "*/*")
    )
    for name in _COUNT_FILES:  # Of a quantifier's output, only the counts are wanted.
        if found := [file for file in sorted(outer + inner) if file.match(name)]:
            return found
    if outer and len({file.name for file in inner}) == len(inner):
        return outer
    if outer or len({file.parent for file in inner}) < len(inner):
        seen = listing((_within(file, folder) for file in outer[:2] + inner), 6)
        raise ValueError(f"It is not clear which files of {folder} hold the counts: {seen}. Pass a list of them.")
    return inner


def _within(file: Path, folder: Path) -> str:
    return file.relative_to(folder).as_posix()


def _sample_names(tables: list[Table], paths: list[Path], given: list[str] | None) -> pd.Index:
    names = pd.Series([name for table in tables for name in table.obs.index], dtype=object)
    n_samples = np.array([len(table.obs) for table in tables])
    if given is not None:
        if (n_samples > 1).any():
            raise ValueError(f"{paths[n_samples.argmax()]} holds several samples, so it cannot take one name.")
        return pd.Index(given).astype(str)
    alignments = names.str.lower().str.endswith(ALIGNMENTS)
    names[alignments] = _short_names(list(names[alignments]))
    # A lone column whose name other files use too, like "count", does not name the sample.
    unnamed = (names == "") | (np.repeat(n_samples == 1, n_samples) & names.duplicated(keep=False))
    owner, files = pd.factorize(np.repeat([str(path.absolute()) for path in paths], n_samples)[unnamed])
    names[unnamed] = np.array(_short_names(list(files)), dtype=object)[owner]
    return pd.Index(names)


def _short_names(paths: list[str]) -> list[str]:
    """Name samples after their files, or after their folders where those are what differs."""
    parts = [PureWindowsPath(path).parts for path in paths]  # Takes both kinds of slash.
    stems = [_FILE_ENDINGS.sub("", own[-1]) for own in parts]
    folders = ["".join(own[-2:-1]) for own in parts]
    both = [f"{folder}_{stem}" for folder, stem in zip(folders, stems, strict=True)]
    # The GDC's sample sheet lists the folder, as "File ID".
    choices = (folders, stems) if all(PureWindowsPath(p).match(_GDC_FILE) for p in paths) else (stems, folders, both)
    return next((names for names in choices if all(names) and len(set(names)) == len(names)), paths)


def _join(tables: list[Table], paths: list[Path]) -> Table:
    genes, described = tables[0].var.index, [table.var for table in tables]
    if not all(var.index.equals(genes) for var in described):
        described = [var.set_axis(plain_names(var.index)) for var in described]
        for var, path in zip(described, paths, strict=True):
            if len(twice := var.index[var.index.duplicated()]):
                way_out = "Read them one by one, and join them with `scsig.pp.concat_studies`."
                raise ValueError(f"The files list different genes, and {path} repeats {listing(twice)}. {way_out}")
        genes = described[0].index.append([var.index for var in described[1:]]).unique()
        require_overlap(list(map(str, paths)), genes, [genes.get_indexer(var.index) for var in described])
    obs = stack_tables([table.obs for table in tables])
    shared = [name for name in tables[0].layers if all(name in table.layers for table in tables)]
    require_memory(16 * (1 + len(shared)) * len(obs) * len(genes), "Joining the files", "Read fewer at a time.")
    values = np.full((1 + len(shared), len(obs), len(genes)), np.nan)
    for table, var, end in zip(tables, described, np.cumsum([len(table.obs) for table in tables]), strict=True):
        own = slice(None) if var.index.equals(genes) else genes.get_indexer(var.index)
        values[:, end - len(table.obs) : end, own] = [table.values, *(table.layers[name] for name in shared)]
    return Table(values[0], obs, agreed_rows(described, genes), dict(zip(shared, values[1:], strict=True)))
