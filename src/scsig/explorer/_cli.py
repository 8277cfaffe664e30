"""The ``scsig-explorer`` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import anndata

from .. import datasets
from ._launch import DEFAULT_KEY, launch
from ._server import LOOPBACK

if TYPE_CHECKING:
    from mudata import MuData


def main(arguments: Sequence[str] | None = None) -> None:
    """Serve the reference that the command line names, until interrupted."""
    parser = argparse.ArgumentParser(prog="scsig-explorer", description="Browse a fitted scsig reference.")
    parser.add_argument("reference", nargs="?", help=f"an .h5ad, .h5mu or .zarr file, or {_names()} (default: a demo)")
    parser.add_argument("--compartment-key", help="the obs column of compartments (default: the fit's hierarchy)")
    parser.add_argument("--key", default=DEFAULT_KEY, help="the fit to show (default: %(default)s)")
    parser.add_argument("--modality", help="the modality of an .h5mu file")
    parser.add_argument("--host", default=LOOPBACK, help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=0, help="the port (default: a free one)")
    parser.add_argument("--no-browser", dest="open_browser", action="store_false", help="do not open a browser")
    options = vars(parser.parse_args(arguments))
    given = options.pop("reference")
    try:
        reference, name = (None, None) if given is None else _open(given)
        launch(reference, name=name, block=True, **options)
    except (ImportError, KeyError, MemoryError, OSError, OverflowError, ValueError) as error:
        cause = " ".join(str(error.args[0] if isinstance(error, KeyError) else error).split())
        parser.exit(1, f"{parser.prog}: cannot show {'the demo' if given is None else repr(given)}. {cause}\n")


def _names() -> str:
    return "a ready-made reference: " + " or ".join(datasets.reference_names())


def _open(given: str) -> tuple[anndata.AnnData | MuData, str]:
    """Return the reference and what the page calls it. A file always has a suffix, so a bare name is no file."""
    if given in datasets.reference_names():
        return datasets.reference(given), f"The ready-made {given} reference"
    return _read(Path(given)), Path(given).name


def _read(path: Path) -> anndata.AnnData | MuData:
    if not path.exists():
        raise FileNotFoundError(f"There is no file of that name, nor is it {_names()}.")
    match suffix := path.suffix.lower():
        case ".h5ad":
            read = anndata.read_h5ad
        case ".zarr":
            read = anndata.read_zarr
        case ".h5mu":
            import mudata

            read = mudata.read_h5mu
        case _:
            raise ValueError("Expected a fitted reference saved as .h5ad, .h5mu or .zarr.")
    try:
        return read(path)
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # The readers fail in many ways, depending on where the damage is.
        raise ValueError(f"It is damaged, incomplete, or not in the {suffix} format: {error}") from error
