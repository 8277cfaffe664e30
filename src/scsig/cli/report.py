"""One offline page of results, for a reader who does not code."""

import math
import platform
from importlib.metadata import version
from typing import Any

import jinja2
import pandas as pd
from anndata import AnnData

from .results import LEVEL, Results

_QVALUE = 0.1
_MOST_GENES = 20
_NOTABLE_UNEXPLAINED = 0.01  # of any sample's RNA
_MOST_DOUBLINGS = 20  # Beyond this, a fold change is written as a power.
_GOLDEN_ANGLE = 137.5  # Hues this far apart stay distinct for many types.


def render_report(
    bulk: AnnData,
    reference: AnnData,
    results: Results,
    comparison: dict[str, Any],
    notes: list[str],
    *,
    is_added: bool,
) -> str:
    """Fill in the page. The template escapes every value, so labels stay text."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["percent"] = lambda share: "–" if pd.isna(share) else f"{100 * share:.1f}"
    pages.filters["fold_changes"] = _fold_changes
    unexplained = results.samples["unexplained"]
    record = bulk.uns["blade"]
    studies = reference.uns.get("sources", reference.uns["multilevel"].get("units", {}).get("study", []))
    return pages.get_template("report.html").render(
        results=results,
        samples=zip(
            results.fractions.index,
            *(table.to_numpy() for table in (results.fractions, results.lower, results.upper)),
            results.samples["caution"],
            strict=True,
        ),
        hues=[round(_GOLDEN_ANGLE * position + 210) % 360 for position in range(len(results.cell_types))],
        of_cells=results.fractions.attrs["kind"] == "cells",
        unexplained=unexplained.agg(["mean", "max"]).to_dict() if unexplained.max() >= _NOTABLE_UNEXPLAINED else None,
        malignant=list(record.get("malignant", [])),
        is_added=is_added,
        n_genes=int((bulk.var["blade_weight"] > 0).sum()),
        reference={
            "name": reference.uns["name"],
            "id": reference.uns["multilevel"]["fit_id"][:12],
            "studies": [study for study in dict.fromkeys(studies) if study],
        },
        comparison=comparison and comparison | _about_groups(results),
        notes=notes,
        level=f"{LEVEL:.0%}",
        versions={name: version(name) for name in ("scsig", "anndata", "numpy")}
        | {"Python": platform.python_version()},
    )


def _about_groups(results: Results) -> dict[str, Any]:
    assert results.abundance is not None
    assert results.genes is not None
    called = results.genes[results.genes["qvalue"] < _QVALUE]
    return {
        "title": results.abundance.attrs["contrast"],
        "qvalue": _QVALUE,
        "reach": results.abundance[["lower", "upper"]].abs().max().max(),  # Of the drawn axis.
        "n_genes": len(called),
        "genes": called.head(_MOST_GENES),
    }


def _fold_changes(row: Any) -> list[str]:
    """Write a row's fold change and its interval, with the digits that tell the ends from each other and from 0."""
    log2 = [row.log2_fold_change, row.lower, row.upper]
    if max(map(abs, log2)) > _MOST_DOUBLINGS:
        return [f"2^{value:.3g}" for value in log2]
    _, lower, upper = folds = [2**value for value in log2]
    finest = min(lower, upper - lower) or 1
    return [f"{fold:.{max(2, 1 - math.floor(math.log10(finest)))}f}" for fold in folds]
