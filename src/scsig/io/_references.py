"""Read the signatures and references of other deconvolution tools."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data import keys
from .._data.messages import listing
from .._data.tables import unique_names
from ._counts import to_anndata
from ._files import File, find_delimiter, read_lines, reading
from ._layout import first_lines, holds_data, split
from ._table import Options, read_table


def read_signature(path: File, **options: Any) -> pd.DataFrame:
    r"""Read a genes × cell types table: a CIBERSORTx or quanTIseq signature, or BLADE's means or SDs.

    Parameters
    ----------
    path
        The file.
    **options
        As for :func:`read_counts`.

    Returns
    -------
    Genes × cell types, on the scale of the file.

    Examples
    --------
    >>> import pathlib, tempfile, scsig
    >>> file = pathlib.Path(tempfile.mkdtemp(), "signature.txt")
    >>> _ = file.write_text("NAME\tT\tB\nCD3E\t90\t1\nCD19\t0\t40\n")
    >>> scsig.io.read_signature(file)
             T     B
    CD3E  90.0   1.0
    CD19   0.0  40.0
    """
    with reading(path) as file:
        table = read_table(file, Options(**options), of_types=True)
        if (types := table.obs.index).has_duplicates:
            seen = f"The cell types {listing(types[types.duplicated()].unique())} have several columns each."
            raise ValueError(f"{seen} For labelled cells or samples, use `scsig.io.read_cibersortx_reference`.")
        if "" in types:
            raise ValueError("No header names the cell types.")
    return pd.DataFrame(table.values.T, table.var.index, types)


def read_cibersortx_reference(path: File, *, classes: File | None = None, **options: Any) -> AnnData:
    r"""Read a CIBERSORTx reference of single cells or sorted samples.

    Parameters
    ----------
    path
        The genes × cells or samples table.
    classes
        Its phenotype classes file. Without one, the header gives each column's cell type.
    **options
        As for :func:`read_counts`.

    Returns
    -------
    Cells or samples × genes, with ``obs["cell_type"]``.

    Examples
    --------
    >>> import pathlib, tempfile, scsig
    >>> file = pathlib.Path(tempfile.mkdtemp(), "cells.txt")
    >>> _ = file.write_text("Gene\tT\tB\tT\nCD3E\t9\t0\t7\nCD19\t0\t4\t0\n")
    >>> list(scsig.io.read_cibersortx_reference(file).obs["cell_type"])
    ['T', 'B', 'T']
    """
    with reading(path) as file:
        table = read_table(file, Options(**options), of_types=True)
    labels = pd.Categorical(_without_numbers(table.obs.index) if classes is None else read_cibersortx_classes(classes))
    if len(labels) != len(names := table.obs.index):
        raise ValueError(f"{classes} has classes for {len(labels):,} samples, but {path} holds {len(names):,}.")
    obs = table.obs.set_axis(unique_names(names)).assign(**{keys.CELL_TYPE: labels})
    return to_anndata(table._replace(obs=obs, layers={}))


def _without_numbers(names: pd.Index) -> pd.Index:
    """Undo the numbering of repeated types, as in T, T.1, T.3. Beside C.1.1, both C.1 and C.2 are types."""
    stems = names.str.replace(r"\.\d+$", "", regex=True)
    is_type = stems.isin(stems[names.isin(stems) & ~stems.isin(names)])
    return names if names.has_duplicates or stems.nunique() == 1 else names.where(is_type, stems)


def read_cibersortx_classes(path: File) -> pd.Series:
    r"""Read a CIBERSORTx phenotype classes file, in which 1 marks the samples of each row's cell type.

    Parameters
    ----------
    path
        The file: a row per cell type, a column per sample, and no header.

    Returns
    -------
    The cell type of each sample, in the order of the reference's columns; missing for a sample in no class.

    Examples
    --------
    >>> import pathlib, tempfile, scsig
    >>> file = pathlib.Path(tempfile.mkdtemp(), "classes.txt")
    >>> _ = file.write_text("T\t1\t1\t2\nB\t2\t2\t1\n")
    >>> list(scsig.io.read_cibersortx_classes(file))
    ['T', 'T', 'B']
    """
    with reading(path, has_format_options=False) as file:
        lines = read_lines(file, sheet=None, encoding=None)
        sep = find_delimiter(first_lines(lines).values())
        rows = {number: split(line.rstrip(sep + " "), sep) for number, line in enumerate(lines, 1) if holds_data(line)}
        width = max(map(len, rows.values()))
        for number, row in rows.items():
            if len(row) < width or not row[0] or not np.isin(pd.to_numeric(row[1:], errors="coerce"), [0, 1, 2]).all():
                raise ValueError(f"Line {number} ({listing(row, 4)}) is not a type and {width - 1} codes of 0, 1 or 2.")
        types = np.array([row[0] for row in rows.values()], dtype=object)
        member = np.array([row[1:] for row in rows.values()], dtype=float) == 1
        for sample in np.flatnonzero(member.sum(axis=0) > 1)[:1]:
            raise ValueError(f"Sample {sample + 1} is in several classes: {listing(types[member[:, sample]])}.")
    return pd.Series(types[member.argmax(axis=0)], name=keys.CELL_TYPE).where(member.any(axis=0)).astype("category")
