"""Turn the command's options into the keywords of the tests between groups."""

from argparse import Namespace
from typing import Any

import pandas as pd


def comparison_of(options: Namespace, obs: pd.DataFrame) -> dict[str, Any]:
    """Return the keywords of the two tests, or none if no groups are compared."""
    if options.contrast is None:
        if options.design or options.donor_key:
            raise ValueError("Say what to compare with `contrast`, as in `--contrast condition treated control`.")
        return {}
    if len(options.contrast) not in (1, 3):
        raise ValueError(f"`contrast` takes COLUMN TESTED BASELINE or one column, not {' '.join(options.contrast)!r}.")
    name, *groups = options.contrast
    # A colon joins the columns of an interaction, unless it is part of a name, as in GEO's "age:ch1".
    columns = [name] if groups or name in obs else [part.strip(" `") for part in name.split(":")]
    _require_columns([*columns, options.donor_key] if options.donor_key else columns, obs)
    factors = [column if column.isidentifier() else f"`{column}`" for column in columns]
    return {
        "design": options.design or f"~ {' * '.join(factors)}",
        "contrast": [(column, *(_as_value(group, obs[column]) for group in groups)) for column in columns],
        "donor_key": options.donor_key,
    }


def _require_columns(wanted: list[str], obs: pd.DataFrame) -> None:
    """Refuse a mistyped column now, and not after minutes of deconvolution."""
    if unknown := [name for name in wanted if name not in obs]:
        known = ", ".join(map(repr, obs.columns)) or "none"
        raise KeyError(f"The samples have no column {unknown[0]!r}. Give it in `samples`. Available: {known}.")


def _as_value(group: str, column: pd.Series) -> object:
    """Return the value of a column of numbers that was typed as ``group``: 7 stands for 7.0 too."""
    number = pd.to_numeric(group, errors="coerce")
    return number if column.astype("category").cat.categories.dtype.kind in "iuf" and pd.notna(number) else group
