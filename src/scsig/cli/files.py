"""Read the command's inputs, and write its outputs whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import anndata as ad


def read_h5ad(path: Path, backed: Literal["r"] | None = None) -> ad.AnnData:
    """Read an AnnData, with the file's name in any error."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        return ad.read_h5ad(path, backed=backed)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: The file is damaged, or is no .h5ad ({error}).") from error


def require_free(path: Path) -> None:
    """Refuse to overwrite anything but an empty folder."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{path} exists already. Choose another `out`, or remove it.")


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give a place to write a file or folder, which moves to ``path`` only if all goes well."""
    path = path.resolve()
    nearest = next(folder for folder in [path, *path.parents] if folder.is_dir())
    with TemporaryDirectory(prefix=".scsig-", dir=nearest) as folder:
        yield (draft := Path(folder, path.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        for source, target in [(own, path / own.name) for own in draft.iterdir()] if path.is_dir() else [(draft, path)]:
            source.rename(target)
