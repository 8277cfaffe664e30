"""Groups that differ much in composition, and not at all in any type's expression. Nearly every call is false."""

import numpy as np
import pytest
from anndata import AnnData

import scsig


def mixed(samples, varied, shares, seed):
    """Mix one profile of the type ``varied`` at these shares of RNA with random profiles of the other types."""
    random, shares = np.random.default_rng(seed), np.asarray(shares)[:, None]
    profiles, types = np.nan_to_num(samples.X), samples.obs["cell_type"].to_numpy(str)
    profiles = profiles / profiles.sum(axis=1, keepdims=True)
    others = sorted(set(types) - {varied, "Epithelial", "Erythroblast", "Whole Blood"})
    mean = shares * random.choice(profiles[types == varied], len(shares))
    for name, share in zip(others, random.dirichlet(np.full(len(others), 1.5), len(shares)).T, strict=True):
        own = profiles[types == name]
        mean += (1 - shares) * share[:, None] * (random.dirichlet(np.ones(len(own)), len(shares)) @ own)
    return AnnData(random.poisson(2e7 * mean).astype(np.float32), var=samples.var[[]])


def tumours(real, sizes, lowest, highest, seed):
    purity = np.r_[np.zeros(sizes[0]), np.random.default_rng(seed).uniform(lowest, highest, sum(sizes[1:]))]
    bulk = mixed(real("bed/references/lung_xing_states"), "Malignant", purity, seed)
    bulk.obs["group"] = np.repeat(["normal", "primary", "metastasis"][: len(sizes)], sizes)
    return bulk


def share_called(bulk, tested, baseline):
    """Return the share of genes that are called in the bulk or in some type."""
    scsig.tl.differential_expression(bulk, design="~ group", contrast=("group", tested, baseline))
    genes, pairs = (scsig.get.differential_expression(bulk, **by) for by in ({"by": "gene"}, {}))
    return len({*genes["gene"][genes["qvalue"] < 0.1], *pairs["gene"][pairs["qvalue"] < 0.1]}) / len(genes)


def status_of_tumour(bulk):
    return bulk.uns["differential_expression"]["status"][-1]


@pytest.fixture(scope="module")
def reference():
    return scsig.datasets.reference("microenvironment")


def test_a_missing_lineage_in_one_group_is_composition(real):
    random = np.random.default_rng(0)
    bulk = mixed(real("sorted/linsley"), "Neutrophils", random.uniform([0, 0.1], [0.04, 0.3], (20, 2)).T.ravel(), 0)
    bulk.obs["group"] = np.repeat(["control", "case"], 20)
    reference = scsig.tl.fit_multilevel(scsig.pp.pseudobulk(real("cells/pbmc3k"), "cell_type"), copy=True)
    with pytest.warns(UserWarning, match="Neutrophil"):
        scsig.tl.blade(bulk, reference, purify="cohort")
    assert share_called(bulk, "case", "control") < 0.02


def test_unexplained_tumour_in_one_group_is_composition(real, reference):
    bulk = tumours(real, (20, 20), 0.15, 0.4, seed=3)
    scsig.tl.blade(bulk, reference, purify="cohort")
    assert share_called(bulk, "primary", "normal") < 0.02


# In the first cohort the NK cells of one group are misjudged, and in the second many types.
@pytest.mark.parametrize("seed", [11, 12])
def test_errors_in_the_fractions_of_tumours_are_no_changes(real, reference, seed):
    bulk = tumours(real, (24, 24), 0.5, 0.85, seed)
    scsig.tl.blade(bulk, reference, malignant=True, purify="cohort")
    assert share_called(bulk, "primary", "normal") < 0.02


def test_only_the_compared_groups_set_the_noise_and_the_types_that_are_tested(real, reference):
    bulk = tumours(real, (50, 10, 8), 0.4, 0.7, seed=0)
    scsig.tl.blade(bulk, reference, malignant=True, purify="cohort")
    assert share_called(bulk, "metastasis", "primary") < 0.005
    assert status_of_tumour(bulk) == "tested"
    share_called(bulk, "primary", "normal")
    assert status_of_tumour(bulk) == "too rare"
