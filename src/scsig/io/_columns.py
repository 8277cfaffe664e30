"""Decide which column names the genes, and which hold samples.

A layout is either recognised or plainly a matrix. Anything else is an error that says which argument settles it.
"""

from collections.abc import Collection, Iterator
from itertools import combinations, takewhile

import numpy as np
import pandas as pd

from .._arrays import Bools, Floats
from .._data.messages import listing, warn
from .._normalisation.annotation_columns import (
    are_two_measures,
    are_whole,
    find_strangers,
    is_summary,
    resembles_samples,
)
from . import _vocabulary as words
from ._vocabulary import ANNOTATION_COLUMN, GENE_COLUMN, ROW_NUMBERS, is_called, measure_of, mostly_numbers

Samples = tuple[dict[int, str], dict[str, list[int]]]  # each sample's name by column, and each layer's columns
_COLUMNS_AT_EACH_END = 15  # Annotation stands before the samples or after them.
_CHOOSE = "List the samples in `columns`."
_IF_TRANSPOSED = "If the table is transposed, name its first column in `gene_column` and take `.T` of the result."


def find_gene_column(names: list[str], rows: list[list[str]], chosen: str | None) -> int:
    """Return the first column of identifiers, given the first rows. Numbers that may count rows are the last resort."""
    if chosen is not None:
        return columns_named(names, [chosen])[0]
    filled = {column: cells for column, cells in enumerate(zip(*rows, strict=True)) if any(cells)}
    first = min(filled)
    text = [c for c, cells in filled.items() if not (mostly_numbers(cells) or is_called(names[c], ANNOTATION_COLUMN))]
    named = [c for c in filled if is_called(names[c], GENE_COLUMN) and (c in text or names[c].lower() != "id")]
    distinct = [column for column in text if 2 * len(set(filled[column])) > len(rows)]
    if candidates := [first] if first in distinct else named + distinct + text[: text[:1] == [first]]:
        return candidates[0]
    counted = len(rows) > 1 and any(filled[first] == tuple(map(str, range(n, n + len(rows)))) for n in (0, 1))
    if counted or not (is_called(names[first], ROW_NUMBERS) and all(map(str.isdigit, filled[first]))):
        seen = f"No column names the genes: the first of {listing(names)} holds {listing(filled[first], 3)}."
        raise ValueError(f"{seen} If these are identifiers, pass `gene_column={names[first]!r}`. {_IF_TRANSPOSED}")
    return first


def columns_named(names: list[str], wanted: list[str]) -> list[int]:
    """Return the positions of the columns that the user named."""
    if unknown := set(wanted) - set(names):
        raise ValueError(f"There is no column {listing(sorted(unknown))}. Available: {listing(names, 12)}.")
    return np.flatnonzero(pd.Index(names).isin(wanted)).tolist()


def find_samples(names: dict[int, str], numeric: list[int]) -> Samples:
    """Find the samples among the ``numeric`` columns, given the ``names`` of all."""
    known = _known_annotation(names.values())
    if not (unknown := {column: names[column] for column in numeric if names[column] not in known}):
        raise ValueError(f"No column holds the numbers of a sample: there are {listing(names.values(), 12)}. {_CHOOSE}")
    if statistics := [name for name in unknown.values() if words.STATISTIC.search(name)]:
        seen = f"The table holds the results of a test ({listing(statistics)}), and may hold no samples."
        raise ValueError(f"{seen} If some of {listing(unknown.values(), 12)} are samples, list them in `columns`.")
    alignments = [column for column, name in unknown.items() if name.lower().endswith(words.ALIGNMENTS)]
    if alignments and {"Strand", "Length"} <= set(names.values()):  # featureCounts puts annotation before its samples.
        unknown = {column: name for column, name in unknown.items() if column >= alignments[0]}
    measures: dict[str | None, dict[int, str]] = {}
    for column, name in unknown.items():
        measure, sample = measure_of(name) if column not in alignments else (None, name)
        measures.setdefault(measure, {})[column] = sample
    if len(measures) > 1 or not any(next(iter(measures.values())).values()):
        return _by_measure(measures, unknown)
    if between := [names[c] for c in range(min(unknown), max(unknown)) if c in names and c not in unknown]:
        seen = f"The columns of numbers ({listing(unknown.values())}) are interrupted by {listing(between, 3)}"
        raise ValueError(f"{seen}, so some may be annotation. {_CHOOSE}")
    return unknown, {}


def _known_annotation(names: Collection[str]) -> set[str]:
    known = {name for name in names if is_called(name, GENE_COLUMN, ANNOTATION_COLUMN)}
    return known | {"Reference"} if "Strand" in known else known  # StringTie's name for the chromosome


def _by_measure(measures: dict[str | None, dict[int, str]], names: dict[int, str]) -> Samples:
    """Recognise the outputs of quantifiers, which give the same measures of each sample: counts, TPM, bounds."""
    main = next((measure for measure in words.MAIN_MEASURES if measure in measures), None)
    kept = {measure: own for measure, own in measures.items() if measure != "qualifier"}
    samples = {tuple(own.values()) for own in kept.values()}
    # Bounds and variances are left out, so each has to be that of a sample.
    qualifiers = [names[column] for column in measures.get("qualifier", {})]
    stray = any(not any(sample in name for sample in own) for own in samples for name in qualifiers)
    if main is None or {None, "summary"} & set(kept) or len(samples) > 1 or stray:
        kinds = " beside ".join(listing((names[column] for column in own), 3) for own in measures.values())
        raise ValueError(f"The columns of numbers are of different kinds: {kinds}. {_CHOOSE}")
    return kept.pop(main), {str(measure): list(own) for measure, own in kept.items()}


def require_annotation(aside: dict[str, Floats], values: Floats, samples: pd.Index) -> None:
    """Refuse to set columns ``aside`` for their names if they look like the samples' ``values``."""
    known = _known_annotation(aside)
    located = sum(words.LOCATION.search(name) is not None for name in known) >= 3  # as by Chr, Start and End
    either = (words.SAMPLE_OR_ANNOTATION,) if located else (words.SAMPLE_OR_ANNOTATION, words.SAMPLE_OR_LOCATION)
    for name, column in aside.items():
        if np.isnan(column).all() or measure_of(name)[0] == "qualifier" or is_summary(column, values):
            continue
        may_be_sample = name not in known or is_called(name, *either)
        if resembles_samples(column, values, may_be_sample=may_be_sample):
            seen = f"{name!r} would be taken for annotation, but its numbers are like those of {listing(samples, 3)}."
            raise ValueError(f"{seen} {_CHOOSE}")
        if may_be_sample:
            warn(f"The column {name!r} is taken for annotation. If it is a sample, list the samples in `columns`.")


def require_expression(values: Floats, samples: pd.Index, *, of_types: bool, may_be_transposed: bool) -> None:
    """Refuse columns that are not plainly of one kind: each has to be tied to the rest by its name or its values."""
    if len(genes := samples[samples.str.fullmatch(words.WELL_KNOWN_GENE)]) > 1 and not may_be_transposed:
        raise ValueError(f"The columns are genes ({listing(genes, 3)}), not samples. {_IF_TRANSPOSED}")
    for one, other in _sets_of_namesakes(samples, are_whole(values)):
        if are_two_measures(values, one, other):
            seen = f"{listing(samples[one], 3)} may be the same samples as {listing(samples[other], 3)}"
            raise ValueError(f"{seen}, in another measure such as raw or normalised counts. {_CHOOSE}")
    ends = np.unique(np.arange(-_COLUMNS_AT_EACH_END, _COLUMNS_AT_EACH_END) % len(samples))
    ends = ends[(np.isfinite(values[ends]).mean(axis=1) > 0.1) & np.nan_to_num(values[ends]).any(axis=1)]
    if len(genes) > 1 or len(ends) < 2:  # Empty columns tell nothing.
        return
    names, complete = samples[ends].astype(object), values[ends][:, np.isfinite(values[ends]).all(axis=0)]
    series, suspect, trusted, condition, odd = _judge_names(names, of_types)
    if (odd := odd | (complete.shape[1] > 1 and find_strangers(complete, series, suspect, trusted, condition))).any():
        seen = f"{listing(names[odd])} may be annotation, unlike {listing(names[~odd], 3) or 'samples'}"
        raise ValueError(f"{seen} in name, kind of number, scale or spread. {_CHOOSE}")


def _sets_of_namesakes(names: pd.Index, kinds: Bools) -> Iterator[tuple[list[int], list[int]]]:
    """Yield pairs of sets of columns whose names match but for what each set shares, as a_raw, b_raw and n.a, n.b."""
    n, position = len(names), np.arange(len(names))
    # Up to four measures stand in blocks, take turns, or differ in their kind of number.
    for set_of in [kinds, *(each for k in (2, 3, 4) if n % k == 0 for each in (position * k // n, position % k))]:
        sets = [np.flatnonzero(set_of == label).tolist() for label in np.unique(set_of)]
        cores = [dict(zip(_cores(list(names[own])), own, strict=True)) for own in sets]
        for one, other in combinations(cores, 2):
            both = list(names[[*one.values(), *other.values()]])
            if one.keys() == other.keys() and (len(one) > 1 or (n == 2 and _cores(both) != both)):
                yield list(one.values()), [other[core] for core in one]


def _cores(names: list[str]) -> list[str]:
    """Remove the beginning and the ending that all names share."""
    for _ in range(2):
        n_shared = len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))))
        names = [name[n_shared:][::-1] for name in names]
    return names


def _judge_names(names: pd.Index, of_types: bool) -> tuple[Bools, Bools, Bools, Bools, Bools]:
    """Return the pairs of one series, and the names that are suspect, trusted, of a condition, or surely annotation."""
    spaced = names.str.replace(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+|[ACGT]{8,}", " ", regex=True).str.lower().str.strip()
    numbered = names.str.contains(words.NUMBERED) | names.duplicated(keep=False)
    condition = spaced.str.fullmatch(f"(?:(?:{words.CONDITION}) ?)+") & ~numbered
    about_genes = spaced.str.contains(rf"\b(?:{words.ABOUT_GENES})\b") & ~condition
    # The stem of "ctrl_1" and "ctrlA" is "ctrl". R and Excel invent names like V2 for any column.
    stem = spaced.str.split(" ").str[0].where(numbered & ~names.str.fullmatch(r"(V|Column ?)\d+"))
    stem = stem.where(about_genes | ~names.str.contains(words.CELL_TYPE), "a cell type").factorize()[0]
    series = (stem[:, None] == stem) & (stem >= 0) & ~np.eye(len(names), dtype=bool)
    alone = ~series.any(axis=1) & ~names.str.lower().str.endswith(words.ALIGNMENTS)
    stands_out = alone & ~numbered & (numbered.mean() > 0.5 and not of_types)  # Beside CD4 and CD8, NK is nothing odd.
    spelt_out = spaced.str.contains(r"\w\w ?\w") & ~names.str.fullmatch("[A-Z]{3}")  # GC or MAX may be anything.
    sure = spelt_out & spaced.str.fullmatch(f"(?:(?:{words.ABOUT_GENES}) ?)+")
    sure |= about_genes & stands_out & ~spaced.str.fullmatch(words.ALSO_GROUPS)
    return series, alone & about_genes & ~about_genes.all() | stands_out, numbered | of_types, condition, alone & sure
