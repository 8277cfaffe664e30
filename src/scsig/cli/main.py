"""The arguments of the ``scsig`` command, and how it reports trouble."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from importlib.metadata import version
from pathlib import Path

from .wording import in_own_words

_EXPECTED_ERRORS = (KeyError, MemoryError, OSError, RuntimeError, TypeError, ValueError)


class _Parser(argparse.ArgumentParser):
    """A parser whose errors are one line, and that knows which flag sets which keyword."""

    def error(self, message: str) -> None:  # type: ignore[override]
        self.exit(2, f"{self.prog}: error: {message}. See `{self.prog} --help`.\n")

    def in_own_words(self, message: object) -> str:
        """Return a message of the library on one line, with this command's flags in place of keywords."""
        flags = {action.dest: action.option_strings[0] for action in self._actions if action.option_strings}
        return in_own_words(message, flags)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. A failure prints one line, exits with a status other than zero, and writes nothing."""
    parser = _Parser(prog="scsig", description="Split bulk RNA-seq into cell types, or build a reference for that.")
    parser.add_argument("--version", action="version", version=f"scsig {version('scsig')}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_deconvolve(commands.add_parser("deconvolve", help="from a count file to fractions and a report"))
    _add_reference(commands.add_parser("reference", help="from labelled single cells to a compact reference"))
    options = parser.parse_args(arguments)
    command = commands.choices[options.command]

    # Imported late, so that --help is quick.
    from .deconvolve import deconvolve
    from .reference import build_reference

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)

        def notes() -> list[str]:
            return list(dict.fromkeys(command.in_own_words(warning.message) for warning in caught))

        try:
            with redirect_stderr(sys.stderr if sys.stderr.isatty() else io.StringIO()):  # No progress bars in a log.
                written = deconvolve(options, notes) if options.command == "deconvolve" else build_reference(options)
        except _EXPECTED_ERRORS as error:
            cause = command.in_own_words(error.args[0] if isinstance(error, KeyError) else error)
            command.exit(1, f"{command.prog}: error: {cause}\n")
        except KeyboardInterrupt:
            command.exit(130, f"{command.prog}: interrupted\n")
    sys.stderr.writelines(f"{command.prog}: warning: {note}\n" for note in notes())
    sys.stdout.write(f"Wrote {written}\n")


def _add_deconvolve(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("counts", nargs="+", type=Path, help="a table of counts or TPM, a folder of them, several files, or an .h5ad")
    add("--reference", required=True, metavar="NAME_OR_FILE", help="blood, microenvironment, or a fitted .h5ad")
    add("--out", required=True, type=Path, metavar="FOLDER", help="a new or empty folder for the results")
    add(
        "--malignant", nargs="*", metavar="TYPE", help="for tumours; name the reference's malignant types if it has any"
    )
    add("--like", type=Path, metavar="FOLDER", help="earlier results: fit each sample under what that cohort taught")
    add("--sample-profiles", action="store_true", help="keep each sample's profile of each type in result.h5ad")
    add("--no-check-reference", dest="check_reference", action="store_false", help="go on if no type can be detected")

    add = parser.add_argument_group("comparing groups").add_argument
    add("--samples", type=Path, metavar="SHEET", help="a table with a header, and a row for each sample")
    add("--contrast", nargs="+", metavar="NAME", help="COLUMN TESTED BASELINE, or one numeric column")
    add("--design", metavar="FORMULA", help="such as '~ batch + condition' (default: the contrast's column alone)")
    add("--donor", dest="donor_key", metavar="COLUMN", help="the column that marks repeated samples of a donor")

    add = parser.add_argument_group("reading the counts, if an error asks for it").add_argument
    add("--layer", help="a layer to use, such as tpm for salmon's files, or one of an .h5ad")
    add("--gene-column", metavar="NAME", help="the column that names the genes, also in the var of an .h5ad")
    add("--columns", nargs="+", metavar="NAME", help="the columns that are samples")
    add("--header-line", type=int, metavar="N", help="the line that names the samples")
    add("--sheet", help="the sheet of a workbook")
    add("--sep", help="the delimiter")
    add("--decimal", metavar="MARK", help="the decimal mark")
    add("--thousands", metavar="MARK", help="the mark between thousands")
    add("--encoding", help="the encoding of the text")

    add = parser.add_argument_group("reading the sample sheet, if an error asks for it").add_argument
    add("--samples-column", dest="sample_column", metavar="NAME", help="the column that names the samples")
    add("--samples-header-line", type=int, metavar="N", help="the line that names the columns")
    add("--samples-decimal", metavar="MARK", help="the decimal mark")


def _add_reference(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cells", type=Path, help="an .h5ad of single cells with counts")
    add("--cell-type", dest="cell_type_key", required=True, metavar="COLUMN", help="the obs column of cell types")
    add("--out", required=True, type=Path, metavar="FILE", help="the new .h5ad")
    add("--sample", dest="sample_key", metavar="COLUMN", help="the obs column of donors or samples")
    add("--study", dest="study_key", metavar="COLUMN", help="the obs column of studies")
    add("--layer", help="the layer that holds the counts; raw for a CELLxGENE download")
    add("--gene-symbols", metavar="COLUMN", help="a var column to name genes by; feature_name for CELLxGENE")
    add("--hierarchy", type=Path, metavar="YAML", help="a tree of the cell types")
    add("--assume-counts", action="store_true", help="take small fractional values for counts, not logarithms")
