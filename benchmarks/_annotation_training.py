"""The queries and references that the weights of annotation are fitted on."""

from dataclasses import replace

import numpy as np
from _annotation_cases import (
    LEAST_TO_LEAVE_OUT,
    beside_one_type,
    cases,
    cells,
    close_relatives,
    finely_labelled,
    halves,
    left_out,
    marker_panel,
    random_panel,
    simulated,
    small_references,
    with_a_further_lineage,
)
from _annotation_tissues import TISSUES, tissues
from scipy import sparse

SMALL_REFERENCES_DRAWN = {1: 2, 2: 6, 3: 2}  # for each pair of studies, by their number of groups
FAMILIES = [{"CD4", "CD8", "NK"}, {"Mono", "DC"}]
SHARE_OF_TISSUE_TYPES_ALONE = 0.5
RANDOM_PANELS, MARKER_PANELS = (150, 300, 800), (100, 300)
BETWEEN = [("CD4", "CD8"), ("CD8", "NK"), ("alpha", "beta"), ("H1975", "H2228")]


def complete_cases():
    """Return queries whose reference has all their types, under fine and coarse labels."""
    grouped = [replace(case, labels="grouped") for case in cases() if case.family == "PBMC"]
    # The pancreas has few cells of most types, so its states vary much with the seed.
    pancreas = [case for case in cases() if case.family == "pancreas"]
    coarser = [replace(case, labels=labels) for case in without_donors() for labels in ("own", "grouped", "coarse")]
    coarser += [replace(case, labels="myeloid as one") for case in grouped + without_donors()]
    return cases() + pancreas + 3 * grouped + finely_labelled() + simulated() + halves() + coarser + tissues()


def hard_cases():
    """Yield references that lack a type, queries of mostly one type, and cell lines against blood."""
    random, lines = np.random.default_rng(0), cells("cellbench_dropseq")
    for case in cases():
        yield from left_out(case)
        for name, lacking in left_out(case):
            yield f"{name}, alone", lacking.only(lacking.known_and_missing()[1])
        sizes = case.truth.value_counts()
        for group in sizes.index[sizes >= LEAST_TO_LEAVE_OUT]:
            yield "one known type", case.only(case.truth == group)
        if case.family == "PBMC":
            for name, lacking in left_out(replace(case, labels="grouped")):
                yield f"{name}, reference labelled by group", lacking
            for _, lacking in left_out(case):
                missing = lacking.known_and_missing()[1]
                yield "mostly missing", lacking.only(missing | (random.random(len(missing)) < 0.3 * missing.mean()))
    for case in finely_labelled():
        yield from left_out(case)
    for case in simulated():
        yield "a simulated type", replace(case, without=(case.truth.value_counts().index[1],))
    for case in {case.source: case for case in cases() if case.family == "PBMC"}.values():
        absent = tuple(lines.obs["cell_type"].unique())
        yield "cell lines as the query", replace(case, target="cellbench_dropseq", query=lines, without=absent)


def close_cases():
    """Yield references that lack a close relative of their types, and impure sorts of one type."""
    random = np.random.default_rng(0)
    for case in cases():
        for name in close_relatives(case):
            lacking = replace(case, without=(name,))
            missing = lacking.known_and_missing()[1]
            yield from (lacking, lacking.only(missing))
            if name not in ("CD4", "CD8"):
                yield case.only(missing)
        for _, lacking in left_out(case):
            missing = lacking.known_and_missing()[1]
            impure = missing | (random.random(len(missing)) < 0.1 * missing.mean())
            yield from (lacking.only(impure), case.only(impure))


def between_cases():
    """Yield queries in which each cell of two siblings has half its counts from a cell of the other."""
    random = np.random.default_rng(0)
    for case in cases():
        for pair in BETWEEN:
            rows = [np.flatnonzero(case.truth == name) for name in pair]
            if min(map(len, rows)) >= LEAST_TO_LEAVE_OUT:
                query, counts = case.query.copy(), sparse.csr_array(case.query.X).toarray().round().astype(int)
                halves = random.binomial(counts, 0.5)
                for own, other in (rows, rows[::-1]):
                    counts[own] = halves[own] + halves[random.choice(other, len(own))]
                query.X = sparse.csr_matrix(counts)
                yield replace(case, query=query, family=f"{case.family}, between types")


def contaminated_cases():
    """Yield queries of one type with some cells of another, against a reference without the other and one with it."""
    random = np.random.default_rng(0)
    for case in cases() + tissues()[::2]:
        for _, lacking in left_out(case):
            queries = list(beside_one_type(lacking))
            for position in random.permutation(len(queries))[: 1 if case.family in TISSUES else 3]:
                yield from (queries[position], replace(queries[position], without=()))


def small_cases():
    """Yield some references of two or three groups for each pair of studies, with and without a further lineage."""
    random = np.random.default_rng(0)
    for case in cases() + halves():
        smalls = list(small_references(case))
        for n_groups, n_drawn in SMALL_REFERENCES_DRAWN.items():
            of_size = [small for small in smalls if len(small.within) == n_groups]
            for small in (of_size[position] for position in random.permutation(len(of_size))[:n_drawn]):
                yield small
                if further := list(with_a_further_lineage(case, small)):
                    yield further[random.integers(len(further))]


def tissue_cases():
    """Yield each solid tissue without each type, and some of its types alone and in small references."""
    random = np.random.default_rng(0)
    for case in tissues():
        for name, lacking in left_out(case):
            yield "a type", lacking
            if random.random() < SHARE_OF_TISSUE_TYPES_ALONE:
                yield "a type, alone", lacking.only(case.truth == name)
                yield "one known type", case.only(case.truth == name)
        smalls = list(small_references(case))
        for small in (smalls[position] for position in random.permutation(len(smalls))[:2]):
            further = list(with_a_further_lineage(case, small))
            yield "nothing, small reference", small
            yield "a lineage, small reference", further[random.integers(len(further))]


def without_donors():
    """Return the cases of `kang` with a reference of one sample a type, whose profiles are less sure."""
    return [replace(case, source="kang, pooled") for case in cases() if case.source == "kang"]


def is_one_family(case):
    return bool(case.within) and any(set(case.within) <= family for family in FAMILIES)


def sibling_cases():
    """Yield every small reference within one family of blood, as for subclustering, from another study or the same."""
    blood = [case for case in cases() if case.family == "PBMC"]
    same_study = [replace(case, target=case.source, query=case.labelled) for case in blood[::2]]
    for case in blood + without_donors() + same_study:
        yield from filter(is_one_family, small_references(case))


def panel_cases():
    """Yield queries with few genes: random ones, which tell little, and markers, which tell much."""
    for seed, case in enumerate(2 * cases()):
        yield from (random_panel(case, n_genes, seed) for n_genes in RANDOM_PANELS)
    for case in cases():
        yield from (marker_panel(case, n_genes) for n_genes in MARKER_PANELS)
