"""Write a call's result whole or not at all, and read it back."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.experimental.backed import Dataset2D

from . import keys

_SLOT_KINDS = ("obs", "var", "obsm", "varm", "layers")
_VERSION = version("scsig")
_WITHDRAWN_BY = "withdrawn_by"  # In an emptied record: the key whose rerun outdated it.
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
    """Refuse a ``key_added`` that could not be saved, or that a ``pp`` call keeps its record under."""
    if not isinstance(key, str) or not key or keys.escape(key) != key:
        raise ValueError(f"`key_added` must be text without '/', '\\' or '%' that starts with a letter, not {key!r}.")
    if key in keys.PP_RECORDS:
        raise ValueError(f"uns[{key!r}] is kept for `scsig.pp`. Choose another `key_added`.")


def write(adata: AnnData, result: Result) -> None:
    """Store ``result``. Remove what an earlier run left under its key, and withdraw what was made from that."""
    slots = _slots_in(result)
    _require_free(adata, result, slots)
    # They are emptied, and not just marked, since scanpy would read their slots without any check.
    outdated = [name for name, entry in adata.uns.items() if _is_outdated(entry, result)]
    before: dict[str, Any] = {"obs": adata.obs.copy(), "var": adata.var.copy()}
    before |= {kind: dict(getattr(adata, kind)) for kind in ("obsm", "varm", "layers", "uns")}
    try:
        for name in outdated:
            _replace(adata, Result(name, {_WITHDRAWN_BY: result.key}))
        _replace(adata, result)
    except BaseException:
        for kind, contents in before.items():
            setattr(adata, kind, contents)
        raise
    _logger.info("added uns[%r], %s", result.key, {kind: list(values) for kind, values in slots.items()})
    if outdated:
        _logger.info("withdrew %s, made from the earlier uns[%r]", outdated, result.key)


def _slots_in(result: Result) -> dict[str, dict[str, Any]]:
    return {kind: getattr(result, kind) for kind in _SLOT_KINDS if getattr(result, kind)}


def _is_outdated(entry: Any, result: Result) -> bool:
    """Tell a record that was made from what ``result`` replaces. A refit with the same values outdates nothing."""
    if not _is_record(entry):
        return False
    if isinstance(fit := entry.get("fit"), Mapping):
        return fit.get("key") == result.key and fit.get("fit_id") != result.uns.get("fit_id")
    return entry.get("deconvolution") == result.key


def _replace(adata: AnnData, result: Result) -> None:
    slots, stale = _slots_in(result), slots_of(adata.uns.get(result.key))
    adata.uns[result.key] = result.uns | {
        "format_version": keys.FORMAT_VERSION,
        "scsig_version": _VERSION,
        "slots": {kind: np.array(list(values), dtype=object) for kind, values in slots.items()},
    }
    for kind, names in stale.items():
        for name in set(names) & set(getattr(adata, kind)):
            del _deletable(getattr(adata, kind))[name]
    for kind, values in slots.items():
        for name, value in values.items():
            getattr(adata, kind)[name] = _storable(value, adata.obs_names if kind == "obsm" else adata.var_names)


def _deletable(slots: Any) -> Any:
    """Return ``slots``, or for a lazily read ``obs`` or ``var``, which cannot lose a column, the data set inside."""
    return slots.ds if isinstance(slots, Dataset2D) else slots


def slots_of(record: Any) -> dict[str, list[str]]:
    """Return the slots that an entry of ``uns`` owns, by kind: none unless scsig wrote it."""
    return {kind: list(loaded(names)) for kind, names in record.get("slots", {}).items()} if _is_record(record) else {}


def _is_record(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "format_version" in entry


def _require_free(adata: AnnData, result: Result, slots: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuse to overwrite the user's own data, a fit, or part of another result."""
    key, earlier = result.key, adata.uns.get(result.key, {})
    if _is_record(earlier) and "fit_id" in earlier and "fit_id" not in result.uns:
        raise ValueError(f"uns[{key!r}] holds a fit, which this call would overwrite. Choose another `key_added`.")
    taken = [f"uns[{key!r}]"] if key in adata.uns and not _is_record(earlier) else []
    owned = {name: slots_of(record) for name, record in adata.uns.items()}
    for kind, values in slots.items():
        own = {*owned.get(key, {}).get(kind, ()), keys.SIZE_FACTOR}
        of_others = {slot for name, theirs in owned.items() if name != key for slot in theirs.get(kind, ())}
        # `anndata.concat` keeps a result's columns but drops its record. Under a default key, they are still scsig's.
        ownerless_is_ours = key in (*keys.PP_RECORDS, *keys.TL_RECORDS)
        present = (name for name in values if name in getattr(adata, kind) and name not in own)
        taken += [f"{kind}[{name!r}]" for name in present if name in of_others or not ownerless_is_ours]
    if taken:
        raise ValueError(
            f"The result {key!r} would overwrite {', '.join(taken)}, which it did not store. "
            "Choose another `key_added`, or rename or delete what is there."
        )


def _storable(value: Any, index: pd.Index) -> Any:
    return keys.escape_columns(value).set_axis(index) if isinstance(value, pd.DataFrame) else value


def read_record(adata: AnnData, key: str, made_by: str) -> Mapping[str, Any]:
    """Return ``uns[key]``, or say which call makes it."""
    record: Any = adata.uns.get(key)
    if not _is_record(record):
        raise KeyError(f"There is no scsig result in uns[{key!r}]. Run `scsig.{made_by}` first.")
    if record["format_version"] > keys.FORMAT_VERSION:
        raise ValueError(
            f"uns[{key!r}] has format version {record['format_version']}, and this scsig reads up to "
            f"{keys.FORMAT_VERSION}. Upgrade scsig."
        )
    if _WITHDRAWN_BY in record:
        raise ValueError(
            f"uns[{key!r}] was made from an earlier uns[{str(record[_WITHDRAWN_BY])!r}], which has been replaced. "
            f"Run `scsig.{made_by}` again."
        )
    return loaded(record)


def loaded(entry: Any) -> Any:
    """Bring an array, table or record of a lazily read AnnData into memory; any other keeps its values."""
    if isinstance(entry, dict):
        return {name: loaded(value) for name, value in entry.items()}
    if isinstance(entry, pd.DataFrame):  # Its columns would pass for attributes.
        return entry
    if hasattr(entry, "to_memory"):
        return entry.to_memory()
    return entry.compute() if hasattr(entry, "compute") else entry


def read_table(adata: AnnData, kind: str, name: str) -> pd.DataFrame:
    """Return a copy of ``obsm[name]`` or ``varm[name]`` under its true labels."""
    tables = getattr(adata, kind)  # anndata checks every table at each access.
    if name not in tables:
        raise KeyError(f"{kind}[{name!r}] is missing. Rerun the call that stored it.")
    index = adata.obs_names if kind == "obsm" else adata.var_names
    return keys.unescape_columns(loaded(tables[name])).set_axis(index)
