"""The ``scsig-explorer`` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import anndata

from .._data import keys
from .._data.source import Data
from ._launch import launch
from ._server import LOOPBACK


def main(arguments: Sequence[str] | None = None) -> None:
    """Serve the reference that the command line names, until interrupted."""
    parser = argparse.ArgumentParser(prog="scsig-explorer", description="Browse a fitted scsig reference.")
    parser.add_argument("path", nargs="?", type=Path, help="an .h5ad, .h5mu or .zarr reference (default: a demo)")
    parser.add_argument("--compartment-key", help="the obs column of compartments (default: the fit's hierarchy)")
    parser.add_argument("--key", default=keys.MULTILEVEL, help="the fit to show (default: %(default)s)")
    parser.add_argument("--modality", help="the modality of an .h5mu file")
    parser.add_argument("--host", default=LOOPBACK, help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=0, help="the port (default: a free one)")
    parser.add_argument("--no-browser", dest="open_browser", action="store_false", help="do not open a browser")
    options = vars(parser.parse_args(arguments))
    path = options.pop("path")
    try:
        launch(path and _read(path), name=path and path.name, block=True, **options)
    except (ImportError, KeyError, MemoryError, OSError, OverflowError, ValueError) as error:
        cause = " ".join(str(error.args[0] if isinstance(error, KeyError) else error).split())
        parser.exit(1, f"{parser.prog}: cannot show {repr(str(path)) if path else 'the demo'}. {cause}\n")


def _read(path: Path) -> Data:
    if not path.exists():
        raise FileNotFoundError("There is no file of that name.")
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
