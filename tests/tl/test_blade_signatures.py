"""References of marker genes only, on real data."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scsig


def deconvolved(bulk, reference, **options):
    return scsig.tl.blade(bulk, reference, **{"purify": False, "copy": True} | options)


def renamed(data):
    """The same data under gene names that the ready-made references do not have."""
    data = data.copy()
    data.var_names = "other_" + data.var_names
    return data


@pytest.fixture(scope="module")
def til10(data_dir):
    return scsig.pp.reference_from_profiles(pd.read_csv(data_dir / "files/TIL10_signature.txt", sep="\t", index_col=0))


@pytest.fixture(scope="module")
def blood_with_a_cell_line(real):
    """Blood samples of which 20% to 90% of the RNA is a lung cancer line's, and those shares."""
    blood, cells = real("bed/cohorts/finotello").to_df(), real("cells/cellbench_dropseq")
    line = cells[cells.obs["cell_type"] == "H1975"].to_df().sum().reindex(blood.columns, fill_value=0)
    purity = np.random.default_rng(0).permutation(np.linspace(0.2, 0.9, len(blood)))
    return AnnData(blood.mul((1 - purity) / blood.sum(axis=1), axis=0) + np.outer(purity, line / line.sum())), purity


def test_a_tumour_is_found_beside_an_immune_signature(til10, blood_with_a_cell_line):
    bulk, purity = blood_with_a_cell_line
    found = scsig.get.fractions(deconvolved(bulk, til10, malignant=True), kind="rna")["malignant"]
    assert np.abs(found - purity).mean() < np.abs(purity - purity.mean()).mean() / 2


def test_real_tumours_follow_their_purity(til10, real, data_dir):
    truth = pd.read_csv(data_dir / "bed/cohorts/tcga_kich_truth.csv", index_col=0)["purity"]
    found = scsig.get.fractions(deconvolved(real("bed/cohorts/tcga_kich"), til10, malignant=True), kind="rna")
    assert found["malignant"].mean() > 0.5
    assert found["malignant"].corr(truth) > 0.5


@pytest.mark.parametrize("cohort", ["finotello", "hoek"])
def test_blood_has_no_tumour(til10, real, cohort):
    found = scsig.get.fractions(deconvolved(real(f"bed/cohorts/{cohort}"), til10, malignant=True))
    assert found["malignant"].mean() < 0.05


def test_the_added_genes_keep_the_profiles_whole_and_serve_later_samples(til10, blood_with_a_cell_line):
    bulk = blood_with_a_cell_line[0]
    first = deconvolved(bulk, til10, malignant=True, purify=True)
    shares = scsig.get.fractions(first, kind="rna")
    parts = sum(shares[[name]].to_numpy() * np.nan_to_num(first.layers[f"blade_{name}"]) for name in shares)
    np.testing.assert_allclose(parts + first.layers["blade_unexplained"], bulk.X, rtol=1e-3, atol=1e-9)
    later = deconvolved(bulk[:2].copy(), til10, like=first)
    np.testing.assert_allclose(scsig.get.fractions(later), scsig.get.fractions(first)[:2], atol=0.01)


@pytest.mark.parametrize("cause", ["other gene names", "a bulk of the markers", "genes"])
def test_without_shared_genes_nothing_is_claimed_of_other_cells(til10, blood_with_a_cell_line, cause):
    bulk, reference, options = blood_with_a_cell_line[0], til10, {}
    markers = bulk.var_names.intersection(til10.var_names)
    if cause == "other gene names":
        bulk, reference = renamed(bulk), renamed(til10)
    elif cause == "genes":
        options = {"genes": markers}
    else:
        bulk = bulk[:, markers].copy()
    with pytest.raises(ValueError, match="tumour cannot be found from marker genes alone"):
        deconvolved(bulk, reference, malignant=True, **options)
    with pytest.warns(UserWarning, match="Nothing counts as unexplained"):
        assert deconvolved(bulk, reference, **options).obs["blade_unexplained"].max() < 0.01
