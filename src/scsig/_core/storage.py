"""Write a call's result whole or not at all, and read it back."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from . import keys

_SLOT_KINDS = ("obs", "var", "obsm", "varm", "layers")
_logger = logging.getLogger("scsig")


@dataclass(frozen=True)
class Result:
    """Everything that one call stores.

    Tables in ``obsm`` and ``varm`` carry true labels as columns and their rows in the order of the data.
    ``uns`` holds only strings, numbers, arrays, DataFrames and dicts of these: nothing else survives saving.
    """

    key: str
    uns: dict[str, Any] = field(default_factory=dict)
    obs: dict[str, Any] = field(default_factory=dict)
    var: dict[str, Any] = field(default_factory=dict)
    obsm: dict[str, Any] = field(default_factory=dict)
    varm: dict[str, Any] = field(default_factory=dict)
    layers: dict[str, Any] = field(default_factory=dict)


def require_valid_key(key: str) -> None:
    """Refuse a ``key_added`` that could not be saved."""
    if not isinstance(key, str) or not key or keys.escape(key) != key:
        raise ValueError(f"`key_added` must be text without '/', '\\' or '%' that starts with a letter, not {key!r}.")


def write(adata: AnnData, result: Result) -> None:
    """Store ``result``, and remove what an earlier run left under its key."""
    require_valid_key(result.key)
    slots = {kind: getattr(result, kind) for kind in _SLOT_KINDS if getattr(result, kind)}
    earlier = adata.uns.get(result.key)
    stale = earlier.get("slots", {}) if isinstance(earlier, Mapping) else {}
    before: dict[str, Any] = {"obs": adata.obs.copy(), "var": adata.var.copy()}
    before |= {kind: dict(getattr(adata, kind)) for kind in ("obsm", "varm", "layers", "uns")}
    try:
        adata.uns[result.key] = result.uns | {
            "format_version": keys.FORMAT_VERSION,
            "slots": {kind: np.array(list(values), dtype=object) for kind, values in slots.items()},
        }
        for kind, names in stale.items():
            for name in set(names) & set(getattr(adata, kind)):
                del getattr(adata, kind)[name]
        for kind, values in slots.items():
            for name, value in values.items():
                getattr(adata, kind)[name] = _storable(value, adata.obs_names if kind == "obsm" else adata.var_names)
    except BaseException:
        for kind, contents in before.items():
            setattr(adata, kind, contents)
        raise
    _logger.info("added uns[%r], %s", result.key, {kind: list(values) for kind, values in slots.items()})


def _storable(value: Any, index: pd.Index) -> Any:
    return keys.escape_columns(value).set_axis(index) if isinstance(value, pd.DataFrame) else value


def read_record(adata: AnnData, key: str, made_by: str) -> Mapping[str, Any]:
    """Return ``uns[key]``, or say which call makes it."""
    record = adata.uns.get(key)
    if not isinstance(record, Mapping) or "format_version" not in record:
        raise KeyError(f"There is no scsig result in uns[{key!r}]. Run `scsig.{made_by}` first.")
    if record["format_version"] > keys.FORMAT_VERSION:
        raise ValueError(
            f"uns[{key!r}] has format version {record['format_version']}, and this scsig reads up to "
            f"{keys.FORMAT_VERSION}. Upgrade scsig."
        )
    return record


def read_table(adata: AnnData, kind: str, name: str) -> pd.DataFrame:
    """Return a copy of ``obsm[name]`` or ``varm[name]`` under its true labels."""
    if name not in getattr(adata, kind):
        raise KeyError(f"{kind}[{name!r}] is missing. Rerun the call that stored it.")
    index = adata.obs_names if kind == "obsm" else adata.var_names
    return keys.unescape_columns(getattr(adata, kind)[name]).set_axis(index)
