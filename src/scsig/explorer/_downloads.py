"""A reference, or one cell type of it, as files."""

import re
from collections.abc import Callable
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get, io
from ._content import Content

_LONGEST_NAME = 60


class Download(NamedTuple):
    """One kind of file. ``make`` takes a cell type, or ``None`` for all."""

    name: str
    suffix: str
    description: str
    make: Callable[[Content, str | None], bytes]
    whole: bool = False  # It cannot be cut down to one type.

    def file_name(self, node: str | None) -> str:
        """Name the file with nothing that a shell or a path would act on."""
        part = "all" if node is None or self.whole else re.sub(r"[^\w+-]+", "_", node)[:_LONGEST_NAME]
        return f"scsig_{part}_{self.name}.{self.suffix}"


def to_csv(table: pd.DataFrame) -> bytes:
    """Write a table whose labels stay text in a spreadsheet, with the mark that makes it read accents correctly."""
    io.write_table(table, text := StringIO(), lineterminator="\r\n")
    return text.getvalue().encode("utf-8-sig")


def _samples_of(content: Content, node: str | None) -> np.ndarray:
    return np.ones(content.adata.n_obs, dtype=bool) if node is None else content.samples_of(node)


def _plain_counts(content: Content, node: str | None) -> AnnData:
    samples = _samples_of(content, node)
    return AnnData(
        content.reference.counts()[samples], obs=content.adata.obs[samples].copy(), var=content.adata.var.copy()
    )


def _counts(content: Content, node: str | None) -> bytes:
    return to_csv(_plain_counts(content, node).to_df().T.rename_axis("gene"))


def _samples(content: Content, node: str | None) -> bytes:
    return to_csv(content.adata.obs[_samples_of(content, node)].rename_axis("sample"))


def _estimates(content: Content, node: str | None) -> bytes:
    return _rows_of(get.posterior(content.adata, key=content.key), node)


def _markers(content: Content, node: str | None) -> bytes:
    return _rows_of(content.markers if content.has_uncertainty else content.markers.drop(columns="lower_bound"), node)


def _rows_of(table: pd.DataFrame, node: str | None) -> bytes:
    return to_csv((table if node is None else table[table["cell_type"] == node]).set_index("gene"))


def _h5ad(content: Content, node: str | None) -> bytes:
    # A fit belongs to all of its samples, so one type goes without it.
    adata = content.adata if node is None or not content.has_samples else _plain_counts(content, node)
    with TemporaryDirectory() as folder:
        adata.write_h5ad(path := Path(folder, "data.h5ad"))
        return path.read_bytes()


def downloads_of(content: Content) -> dict[str, Download]:
    """Return the files that a reference has the data for, by name."""
    files = [
        Download("estimates", "csv", "Each gene's estimates in each cell type, on the natural-log scale.", _estimates),
        Download("markers", "csv", "All markers, best first.", _markers),
    ]
    if content.has_samples:
        files = [
            Download("counts", "csv", "Genes × samples, as they were fitted. An empty cell was not measured.", _counts),
            Download("samples", "csv", "Each sample's cell type, study, size factor and other annotation.", _samples),
            *files,
            Download("data", "h5ad", "The whole fitted reference, or one cell type's counts and annotation.", _h5ad),
        ]
    else:
        files.append(Download("data", "h5ad", "The whole reference, whichever cell type is chosen.", _h5ad, whole=True))
    return {file.name: file for file in files}
