"""Lineages that the reference lacks, and types that come from a study of their own, on real data."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scsig


def summed(cells, **keys):
    return scsig.pp.pseudobulk(cells, "cell_type", **keys)


def fitted(samples):
    return scsig.tl.fit_multilevel(samples, copy=True)


def deconvolved(bulk, reference, **options):
    return scsig.tl.blade(bulk, reference, **{"purify": False, "copy": True} | options)


@pytest.fixture(scope="module")
def pbmc3k(real):
    return summed(real("cells/pbmc3k"))


@pytest.fixture(scope="module")
def complete(pbmc3k):
    return fitted(pbmc3k)


@pytest.fixture(scope="module")
def with_neutrophils(real):
    """Mixtures of sorted cells, and each type's true share of their RNA."""
    cells, random = real("sorted/linsley"), np.random.default_rng(0)
    types = ["B-cells", "CD4", "CD8", "Monocytes", "NK", "Neutrophils"]
    neutrophils = np.linspace(0.1, 0.7, 12)[:, None]
    shares = np.hstack([(1 - neutrophils) * random.dirichlet([2, 8, 4, 6, 2], 12), neutrophils])
    profiles = cells.X / cells.X.sum(axis=1, keepdims=True)
    drawn = [random.choice(profiles[cells.obs["cell_type"] == name], 12) for name in types]
    counts = random.poisson(2e7 * np.einsum("it,tig->ig", shares, np.array(drawn)))
    bulk = AnnData(counts.astype(float), var=cells.var[[]])
    return bulk, pd.DataFrame(shares, bulk.obs_names, types)


@pytest.fixture(scope="module")
def whole_blood(with_neutrophils, complete):
    with pytest.warns(UserWarning, match="resemble 'Neutrophil'"):
        return deconvolved(with_neutrophils[0], complete, purify=True)


def test_missing_b_cells_are_unexplained_and_follow_cytometry(real, pbmc3k, data_dir):
    bulk = deconvolved(real("bed/cohorts/hoek"), fitted(pbmc3k[pbmc3k.obs["cell_type"] != "B"].copy()))
    truth = pd.read_csv(data_dir / "bed" / "cohorts" / "hoek_truth.csv", index_col=0).rename(index=str)["B"]
    assert bulk.uns["blade"]["missing_types"][0] == "B"
    assert bulk.obs["blade_unexplained"].corr(truth) > 0.6
    # A B cell holds less RNA than the average cell of PBMC, so its share of RNA is below its share of cells.
    assert truth.mean() / 3 < bulk.obs["blade_unexplained"].mean() < truth.mean()


def test_neutrophils_are_not_taken_for_monocytes(whole_blood, with_neutrophils):
    truth, found = with_neutrophils[1], scsig.get.fractions(whole_blood, kind="rna", unexplained=True)
    assert (found["unexplained"] - truth["Neutrophils"]).abs().mean() < 0.1
    assert (found.filter(like="Mono").sum(axis=1) - truth["Monocytes"]).abs().mean() < 0.1


def test_the_missing_types_genes_go_to_the_unexplained_part(whole_blood):
    shares = scsig.get.fractions(whole_blood, kind="rna", unexplained=True).drop(columns="unexplained")
    parts = sum(shares[[name]].to_numpy() * np.nan_to_num(whole_blood.layers[f"blade_{name}"]) for name in shares)
    np.testing.assert_allclose(parts + whole_blood.layers["blade_unexplained"], whole_blood.X, rtol=1e-4, atol=1e-3)
    unexplained = whole_blood.to_df("blade_unexplained").sum() / whole_blood.to_df().sum()
    assert unexplained["FCGR3B"] > 0.8
    assert unexplained["CD3D"] < 0.2


def test_a_later_sample_meets_the_same_missing_type(whole_blood, with_neutrophils, complete, reload):
    later = deconvolved(with_neutrophils[0][:1], complete, like=reload(whole_blood), purify=True)
    assert list(later.uns["blade"]["missing_types"]) == ["Neutrophil"]
    assert later.obs["blade_unexplained"].item() == pytest.approx(
        whole_blood.obs["blade_unexplained"].iloc[0], abs=1e-3
    )


def test_nothing_is_borrowed_for_a_reference_that_has_the_type(real, with_neutrophils, complete):
    assert not len(deconvolved(real("bed/cohorts/hoek"), complete).uns["blade"]["missing_types"])
    assert not len(deconvolved(with_neutrophils[0], scsig.datasets.reference("blood")).uns["blade"]["missing_types"])


@pytest.mark.parametrize(("file", "added"), [("cells/cellbench_celseq2", "HCC827"), ("sorted/linsley", "Neutrophils")])
def test_an_absent_type_from_another_study_does_not_absorb_the_platform(real, file, added):
    cultured, other = summed(real("cells/kang"), sample_key="donor"), real(file)
    other = other[other.obs["cell_type"] == added].copy()
    joined = fitted(scsig.pp.concat_studies({"blood": cultured, "other": summed(other) if "cells" in file else other}))
    bulk = deconvolved(real("bed/cohorts/hoek"), joined)
    assert scsig.get.fractions(bulk, kind="rna")[added].mean() < 0.05
    assert bulk.obs["blade_unexplained"].max() < 0.05


@pytest.fixture(scope="module")
def linsley_blood(real):
    samples = real("sorted/linsley")
    return samples[samples.obs["cell_type"] == "Whole Blood"].copy()


def test_a_missing_lineage_is_still_found_where_some_unexplained_shares_are_known(real, linsley_blood):
    reference = scsig.tl.fit_multilevel(scsig.pp.pseudobulk(real("cells/pbmc3k"), "cell_type"), copy=True)
    with pytest.warns(UserWarning, match="Neutrophil"):
        first = scsig.tl.blade(linsley_blood, reference, purify=False, copy=True)
    known = first.obs["blade_unexplained"][:3].to_frame("unexplained")
    second = scsig.tl.blade(linsley_blood, reference, known=known, purify=False, copy=True)
    assert list(second.uns["blade"]["missing_types"]) == ["Neutrophil"]
    np.testing.assert_allclose(scsig.get.fractions(second), scsig.get.fractions(first), atol=0.02)


@pytest.mark.parametrize("malignant", [None, True])
def test_globin_is_in_no_normal_profile(linsley_blood, malignant):
    counts = linsley_blood.to_df().astype(float)
    bulk = AnnData(counts.assign(HBB=counts.sum(axis=1)))
    scsig.tl.blade(bulk, scsig.datasets.reference("blood"), malignant=malignant, purify_genes=["HBB", "CD3E"])
    profiles = scsig.get.profiles(bulk)
    assert profiles.loc["HBB", "CD4 T"] < profiles.loc["CD3E", "CD4 T"]
    np.testing.assert_allclose(bulk[:, "HBB"].layers["blade_unexplained"], bulk[:, "HBB"].X, rtol=0.01)
