"""Wording shared by warnings and errors."""

import difflib
import inspect
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

_PACKAGE_FOLDER = str(Path(__file__).parents[1])


def warn(message: str) -> None:
    """Issue a ``UserWarning`` that points at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def listing(names: Iterable[object], most: int = 5) -> str:
    """Quote the first few names, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest if quoted else "none"


def unknown_name(kind: str, name: object, known: Iterable[object]) -> KeyError:
    """Build the error for a name that is not among ``known``, with near matches."""
    by_folded = {str(candidate).casefold(): candidate for candidate in known}
    near = [by_folded[match] for match in difflib.get_close_matches(str(name).casefold(), by_folded)]
    hint = f"Did you mean {listing(near)}?" if near else f"Available: {listing(by_folded.values(), 12)}."
    return KeyError(f"There is no {kind} {str(name)!r}. {hint}")


def require_choice(parameter: str, value: object, choices: Collection[object]) -> None:
    """Refuse an option that is not one of ``choices``."""
    if value not in choices:
        raise ValueError(f"`{parameter}` must be one of {listing(choices, len(choices))}, not {value!r}.")
