"""Read the command's inputs, and write its outputs whole or not at all."""

import os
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
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: The file is damaged, or is no .h5ad ({error}).") from error


def require_free(path: Path, draft: Path | None = None) -> None:
    """Refuse a place that cannot be written, or that holds anything but an empty folder and one's own ``draft``."""
    if path.exists() and not (path.is_dir() and set(path.iterdir()) <= {draft}):
        raise FileExistsError(f"{path} exists already. Choose another `out`, or remove it.")
    if not ((nearest := _nearest_existing(path.resolve())).is_dir() and os.access(nearest, os.W_OK)):
        raise PermissionError(f"{nearest} is no folder that you can write to. Choose another `out`.")


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give a place to write a file or folder, which moves to ``path`` only if all goes well."""
    path = path.resolve()
    require_free(path)
    with TemporaryDirectory(prefix=".scsig-", dir=_nearest_existing(path)) as folder:
        yield (draft := Path(folder, path.name))
        require_free(path, Path(folder))  # Another run may have finished in the meantime.
        path.parent.mkdir(parents=True, exist_ok=True)
        for source, target in [(own, path / own.name) for own in draft.iterdir()] if path.is_dir() else [(draft, path)]:
            source.rename(target)


def _nearest_existing(path: Path) -> Path:
    return next(place for place in [path, *path.parents] if place.exists())
