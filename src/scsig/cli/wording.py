"""Reword the library's messages, whose advice is for Python, for someone who has only the command."""

import ast
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Advice that takes another form in the command, as patterns and what replaces them.
_OTHER_ADVICE = {
    r"set `adata\.uns\['assume_counts'\] = True`": "pass `assume_counts`",
    r"name its first column in `gene_column` and take `\.T` of the result": "swap its rows and columns",
    r"scsig needs samples × genes: pass `adata\.T`": "Swap its rows and columns",
    r"use `scsig\.pp\.harmonize_genes\(data, (.+?)\)`": r"pass `gene_column=\1`",
    r": map (one side|them) with `scsig\.pp\.harmonize_genes`": "",
    r"(repeats the genes .*) `scsig\.pp\.harmonize_genes` sums repeated genes\.": r"\1",
    r"`scsig\.pp\.pseudobulk` takes": "pass",
    r"pass `gene_symbols=(\S+)` to `scsig\.pp\.pseudobulk`": r"build it with `scsig reference --gene-symbols \1`",
    r"(Run `scsig\.tl\.fit_multilevel` first)\.": r"\1, or build a reference with `scsig reference`.",
    r"Run `scsig\.tl\.blade` first": "`like` takes the `out` of an earlier run",
    r'Pass `purify="cohort"` or `purify=False`': "Leave out `sample_profiles`",
    r", without `genes`": "",
    r" Pass obs columns as a list\.": "",
}
# A keyword or a function, with any value. Quoted text is the user's own, and may hold backticks too.
_QUOTED_OR_CODE = re.compile(r"(?<!\w)'[^']*'(?!\w)|`(?P<name>[a-z][\w.]*)(?:=(?P<value>[^`]*))?`")


def in_own_words(message: object, flags: Mapping[str, str]) -> str:
    """Return a message on one line, with the ``flags`` in place of their keywords. Other code is marked as Python."""

    def reworded(found: re.Match[str]) -> str:
        if found["name"] is None:
            return found[0]
        if found["name"] in flags and (values := _as_arguments(found["value"])) is not None:
            return f"`{shlex.join([flags[found['name']], *values])}`"
        return f"{found[0]} (in Python)"

    text = " ".join(str(message).split())
    for pattern, advice in _OTHER_ADVICE.items():
        text = re.sub(pattern, advice, text)
    return _QUOTED_OR_CODE.sub(reworded, text)


@contextmanager
def about_the_sheet() -> Iterator[None]:
    """Point errors and warnings to the sample sheet's own options. Those of the counts have the same keywords."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        except ValueError as error:
            raise ValueError(_for_the_sheet(error)) from error
    for warning in caught:
        warnings.warn(_for_the_sheet(warning.message), warning.category, stacklevel=1)


def _for_the_sheet(message: object) -> str:
    return re.sub(r"`(header_line|decimal)`", r"`samples_\1`", str(message))


def _as_arguments(code: str | None) -> list[str] | None:
    """Return what follows a flag to give its keyword this value, or ``None`` if nothing does."""
    try:
        value = ast.literal_eval(code or "True")
    except (SyntaxError, ValueError):
        return None
    if isinstance(value, bool):
        return []
    return None if isinstance(value, list) else list(map(str, value if isinstance(value, tuple) else [value]))
