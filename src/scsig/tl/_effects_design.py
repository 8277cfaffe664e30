"""Turn a formula over ``obs`` and a contrast into a comparison, or say why that cannot be done."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError

from .._arrays import Bools, Floats
from .._data.messages import listing, unknown_name
from .._data.source import Source, as_labels
from .._deconvolution.effects.design import LEAST_FREEDOM, Comparison

Categories: TypeAlias = Sequence[Any]  # (column, tested, baseline)
Contrast: TypeAlias = str | Categories | Sequence[str | Categories]

_STEP = 1e-3  # In SDs of a numeric column: the step over which its slope is taken.


@dataclass(frozen=True)
class _Difference:
    """The difference that one column makes. An interaction is a difference of such differences."""

    column: str
    tested: pd.Series  # The column as if every sample were in the tested group, or a step higher.
    baseline: pd.Series
    step: float
    coding: Floats  # As `Comparison.exposure`.
    categories: tuple[Any, ...]  # Tested and baseline; none for a numeric column.

    def __str__(self) -> str:
        return f"{self.column}: {' vs '.join(map(str, self.categories)) or 'per unit'}"


def read_design(
    source: Source, samples: Bools, design: str, contrast: Contrast, donor_key: str | None
) -> tuple[Comparison, str]:
    """Return the comparison among the marked ``samples``, and the contrast in words.

    The contrast is averaged over the samples' other columns, so it does not depend on where a covariate has its zero.
    """
    formula, asked = _parse(design), _parts_of(contrast)
    used = list(dict.fromkeys(name for term in formula for name in _columns_in(term, source)))
    for name, *_ in asked:
        if name not in used:
            source.column(name)
            raise ValueError(f"The contrast names {name!r}, which is not in the design {design!r}.")
    # A numeric column holds groups if the contrast names two of them, or if the design wraps it in `C()`.
    as_groups = [
        name for name, *categories in asked if categories or re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", design)
    ]
    table = pd.DataFrame({name: _column(source, name, samples, as_groups=name in as_groups) for name in used})
    differences = [_difference(table[name], categories, alone=len(asked) == 1) for name, *categories in asked]
    donors = None if donor_key is None else _column(source, donor_key, samples, as_groups=True)
    _require_replicates(table, differences, donors)

    matrix, spec = _model_matrix(formula, table)
    vector, words = _contrast_vector(spec, table, differences), " × ".join(map(str, differences))
    if not vector.any():
        raise ValueError(f"The design {design!r} lacks the term {':'.join(name for name, *_ in asked)!r}. Add it.")
    codings = np.column_stack([difference.coding for difference in differences])
    comparison = Comparison.of(matrix, vector, codings)
    if comparison.is_confounded:
        raise ValueError(
            f"The contrast ({words}) is confounded with {_confounders(spec, matrix, vector, codings)}: these samples "
            "cannot tell their effects apart. Drop that from the design, or add samples that separate them."
        )
    if donors is not None:
        comparison = comparison.with_donors(donors.cat.codes.to_numpy())
    if comparison.is_confounded:
        raise ValueError(f"The contrast ({words}) is confounded with the donors in {donor_key!r}.")
    if comparison.freedom < LEAST_FREEDOM:
        of_donors = "" if donors is None else f" of {donors.nunique()} donors ({donor_key!r})"
        raise ValueError(
            f"{len(table)} samples{of_donors} are too few to estimate noise beside {listing(used)}. A design needs "
            f"{LEAST_FREEDOM} degrees of freedom to spare, as with three pairs or two samples in each of two groups."
        )
    return comparison, words


def _parse(design: str) -> SimpleFormula:
    advice = (
        "Write it like '~ batch + condition', with names that hold spaces in backticks. For donors use `donor_key`."
    )
    if not isinstance(design, str):
        raise TypeError(f"`design` must be a formula, not a {type(design).__name__}. {advice}")
    try:
        formula = Formula(design)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The design {design!r} is no formula. {advice}") from error
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"The design {design!r} must be one sum of terms, with nothing before the '~'. {advice}")
    return formula


def _parts_of(contrast: Contrast) -> list[tuple[Any, ...]]:
    """Return ``(column,)`` or ``(column, tested, baseline)`` for each column of the contrast."""
    if isinstance(contrast, str):
        parts: list[Any] = [name.strip(" `") for name in contrast.split(":")]
    elif isinstance(contrast, list | tuple) and any(isinstance(part, list | tuple) for part in contrast):
        parts = list(contrast)
    else:
        parts = [contrast]
    parts = [(part,) if isinstance(part, str) else part for part in parts]
    if not all(isinstance(part, list | tuple) and len(part) in (1, 3) for part in parts):
        raise ValueError(
            "`contrast` must be (column, tested, baseline), the name of a numeric column, or an interaction: 'a:b' or "
            f"a list of those. Got {contrast!r}."
        )
    if len({part[0] for part in parts}) < len(parts):
        raise ValueError(f"The contrast {contrast!r} names a column twice.")
    return [tuple(part) for part in parts]


def _columns_in(term: Any, source: Source) -> Iterable[str]:
    """Name the ``obs`` columns that a term reads. formulaic's own list misses names with dots, and `scale(x)`."""
    for factor in term.factors:
        if factor.eval_method.value == "lookup":
            yield factor.expr
        else:
            for name in map(str, [*source.adata.obs.columns, *source.data.obs.columns]):
                if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.(=])", factor.expr) and not name.isdigit():
                    yield name


def _column(source: Source, name: str, samples: Bools, *, as_groups: bool) -> pd.Series:
    column = source.column(name)[samples]
    if as_groups or not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        values = pd.Series(as_labels(column).remove_unused_categories(), name=name)
    else:
        values = pd.Series(column.to_numpy(float, na_value=np.nan), name=name).replace([-np.inf, np.inf], np.nan)
    if (missing := values.isna().to_numpy()).any():
        raise ValueError(
            f"obs[{name!r}] has missing values, in the samples {listing(column.index[missing])}. Fill them in, or "
            "leave those samples out."
        )
    return values


def _difference(column: pd.Series, categories: Sequence[Any], *, alone: bool) -> _Difference:
    name = str(column.name)
    if not categories and column.nunique() == 1:
        raise ValueError(f"obs[{name!r}] is the same in every sample, so there is nothing to compare.")
    if not isinstance(column.dtype, pd.CategoricalDtype):
        sd = column.std(ddof=0)
        return _Difference(
            name, column + _STEP * sd, column, _STEP * sd, (column - column.mean()).to_numpy() / sd / 2, ()
        )
    known = list(column.cat.categories)
    if not categories and (alone or len(known) > 2):
        example: Any = (name, known[1], known[0])
        raise ValueError(
            f"obs[{name!r}] holds groups ({listing(known)}). Name the tested one and the baseline, as in "
            f"`contrast={example if alone else [example, ...]!r}`.".replace("Ellipsis", "...")
        )
    tested, baseline = (_category(category, known, name) for category in categories or known[::-1])
    if tested == baseline:
        raise ValueError(f"The contrast compares {tested!r} of obs[{name!r}] with itself.")
    everywhere = [pd.Series(category, column.index, column.dtype) for category in (tested, baseline)]
    coding = ((column == tested).to_numpy(float) - (column == baseline).to_numpy(float)) / 2
    return _Difference(name, everywhere[0], everywhere[1], 1.0, coding, (tested, baseline))


def _category(category: Any, known: Sequence[Any], column: str) -> Any:
    for candidate in known:
        if candidate == category or str(candidate) == str(category):
            return candidate
    raise unknown_name(f"category of obs[{column!r}] called", category, known)


def _require_replicates(table: pd.DataFrame, differences: Sequence[_Difference], donors: pd.Series | None) -> None:
    """Refuse a compared group that is one sample or one donor: its difference would be that individual's."""
    groups = [[(each.column, category) for category in each.categories] for each in differences if each.categories]
    for cell in itertools.product(*groups) if groups else ():
        members = np.all([table[name] == category for name, category in cell], axis=0)
        count, what = (members.sum(), "sample") if donors is None else (donors[members].nunique(), "donor")
        if count < 2:
            where = " and ".join(f"obs[{name!r}] is {str(category)!r}" for name, category in cell)
            raise ValueError(f"There is {'only one' if count else 'no'} {what} where {where}. A group needs two.")


def _model_matrix(formula: SimpleFormula, table: pd.DataFrame) -> tuple[Floats, ModelSpec]:
    try:
        with np.errstate(all="ignore"):
            matrix = formula.get_model_matrix(table, na_action="ignore", output="numpy", context={})
    except FormulaicError as error:
        raise ValueError(f"The design cannot be evaluated on obs. {error}") from error
    spec, values = matrix.model_spec, np.asarray(matrix, dtype=float)
    if not (finite := np.isfinite(values).all(axis=0)).all():
        raise ValueError(
            f"The design's {listing(np.array(spec.column_names)[~finite])} has missing or infinite values."
        )
    return values, spec


def _contrast_vector(spec: ModelSpec, table: pd.DataFrame, differences: Sequence[_Difference]) -> Floats:
    """Return how the mean row of the model matrix changes with the difference, or the difference of differences."""
    vector, size = np.zeros(len(spec.column_names)), np.zeros(len(spec.column_names))
    for signs in itertools.product((1, -1), repeat=len(differences)):
        changed = {d.column: d.tested if sign > 0 else d.baseline for d, sign in zip(differences, signs, strict=True)}
        rows = np.asarray(spec.get_model_matrix(table.assign(**changed)), dtype=float)
        vector, size = vector + np.prod(signs) * rows.mean(axis=0), size + np.abs(rows).mean(axis=0)
    return np.where(np.abs(vector) > 1e-14 * size, vector, 0) / np.prod([each.step for each in differences])


def _confounders(spec: ModelSpec, matrix: Floats, vector: Floats, codings: Floats) -> str:
    """Name the terms without any one of which the contrast could be estimated, or else all the others."""
    others = {term: columns for term, columns in spec.term_indices.items() if term != "1"}
    others = {term: columns for term, columns in others.items() if np.delete(vector, columns).any()}
    guilty = [
        term
        for term, columns in others.items()
        if not Comparison.of(np.delete(matrix, columns, axis=1), np.delete(vector, columns), codings).is_confounded
    ]
    return listing(guilty or others)
