"""Real cohorts that are foreign, incomplete, repeated or gappy."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig

MYELOID = ["CD14+ Mono", "FCGR3A+ Mono", "DC"]


def fitted(cells, **keys):
    return scsig.tl.fit_multilevel(scsig.pp.pseudobulk(cells, "cell_type", **keys), copy=True)


def deconvolved(bulk, reference, **options):
    return scsig.tl.blade(bulk, reference, **{"purify": False, "copy": True} | options)


def moved(first, second):
    return np.abs(scsig.get.fractions(first).to_numpy() - scsig.get.fractions(second).to_numpy()).max()


@pytest.fixture(scope="module")
def pbmc3k(real):
    return fitted(real("cells/pbmc3k"))


@pytest.fixture(scope="module")
def of_bed(real):
    @cache
    def reference(name):
        samples = real(f"bed/references/{name}")
        if samples.uns.get("unit", "").startswith("mean profiles"):
            return scsig.pp.reference_from_profiles(samples)
        return scsig.tl.fit_multilevel(samples, copy=True)

    return reference


@pytest.fixture(scope="module")
def finotello(real):
    return real("bed/cohorts/finotello")


@pytest.fixture(scope="module")
def lung_line(real):
    cells = real("cells/cellbench_dropseq")
    return cells[cells.obs["cell_type"] == "H1975"].to_df().sum()


def test_a_reference_of_another_tissue_is_refused(real, data_dir, pbmc3k, finotello):
    brain = scsig.io.read_counts(data_dir / "files" / "featureCounts.txt")
    pancreas = fitted(real("cells/pancreas"), study_key="study")
    blood, retina = scsig.datasets.reference("blood"), real("bed/cohorts/retina_guo_bulk2")
    for bulk, reference in [(brain, pbmc3k), (retina, pbmc3k), (brain, blood), (retina, blood), (finotello, pancreas)]:
        with pytest.raises(ValueError, match=r"does not describe these samples.*check_reference=False"):
            scsig.tl.blade(bulk, reference)
        assert "blade" not in bulk.uns
    np.testing.assert_allclose(scsig.get.fractions(deconvolved(brain, pbmc3k, check_reference=False)).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("cohort", "reference"),
    [
        ("retina_guo_bulk2", "hao"),
        ("sdy420", "brain_darmanis_pseudobulk"),
        ("cmipb_2020", "retina_lukowski_ref"),
        ("cmipb_2022", "retina_lukowski_ref"),
        ("hoek", "retina_lukowski_ref"),
        ("tcga_kich", "brain_darmanis_pseudobulk"),
    ],
)
def test_a_shared_type_or_a_short_table_does_not_make_another_tissue_pass(real, of_bed, cohort, reference):
    for n_samples in (1, 12):
        with pytest.raises(ValueError, match="does not describe these samples"):
            deconvolved(real(f"bed/cohorts/{cohort}")[:n_samples], of_bed(reference))


@pytest.mark.parametrize(
    ("cohort", "n_samples"), [("cmipb_2022", 1), ("tcga_kich", 30), ("tcga_kich", 1), ("tcga_lusc", 1)]
)
def test_a_short_table_or_a_tumour_with_few_immune_cells_is_not_refused(real, of_bed, cohort, n_samples):
    bulk = deconvolved(real(f"bed/cohorts/{cohort}")[:n_samples], of_bed("hao"))
    assert (bulk.obs["blade_unexplained"].mean() > 0.7) == cohort.startswith("tcga")


def test_cultured_tumour_mixtures_are_not_refused_against_their_own_tissue(real, of_bed, data_dir):
    bulk = deconvolved(real("bed/cohorts/pdac_hadaca_invitro"), of_bed("pdac_peng_ref"))
    truth = pd.read_csv(data_dir / "bed/cohorts/pdac_hadaca_invitro_truth.csv", index_col=0).rename(index=str)
    assert scsig.get.fractions(bulk, kind="rna").corrwith(truth)[["endo", "classic"]].min() > 0.7


def test_a_short_signature_describes_tumours_but_not_brain_or_retina(real, data_dir):
    table = pd.read_csv(data_dir / "files" / "TIL10_signature.txt", sep="\t", index_col=0)
    signature = scsig.pp.reference_from_profiles(table)
    for n_samples in (1, 12):
        assert deconvolved(real("bed/cohorts/tcga_kich")[:n_samples], signature).obs["blade_unexplained"].mean() > 0.7
        with pytest.raises(ValueError, match="does not describe these samples"):
            deconvolved(real("bed/cohorts/brain_recide_snsum")[:n_samples], signature)
    retina = real("bed/cohorts/retina_guo_bulk2")  # Its table lists only the expressed genes.
    for name in retina.obs_names[:4]:
        with pytest.raises(ValueError, match="does not describe these samples"):
            deconvolved(retina[[name]], signature)


@pytest.mark.parametrize("n_foreign", [2, 9, 18])
def test_foreign_samples_among_others_are_nearly_all_unexplained(real, pbmc3k, finotello, n_foreign):
    joined = ad.concat([finotello, real("bed/cohorts/brain_recide_snsum")[:n_foreign]])
    unexplained = deconvolved(joined, pbmc3k).obs["blade_unexplained"]
    assert unexplained[:9].max() < 0.05
    assert unexplained[9:].min() > 0.9


def test_a_missing_lineage_is_unexplained(real, finotello):
    cells = real("cells/pbmc3k")
    unexplained = deconvolved(finotello, fitted(cells[~cells.obs["cell_type"].isin(MYELOID)])).obs["blade_unexplained"]
    assert 0.4 < unexplained.mean() < 0.62  # Cytometry has a third of the cells, with twice the others' RNA.


def test_a_complete_reference_leaves_nearly_nothing_unexplained(real, pbmc3k, finotello):
    sorted_cells = real("sorted/hoek")
    for bulk in (finotello, real("bulk/hoek"), sorted_cells[sorted_cells.obs["cell_type"] == "monocyte"]):
        assert deconvolved(bulk, pbmc3k).obs["blade_unexplained"].max() < 0.05


@pytest.mark.parametrize(
    ("cohort", "reference"), [("sdy420", "pbmc3k"), ("brain_recide_snsum", "brain_darmanis_pseudobulk")]
)
def test_another_platform_does_not_pass_for_unexplained_content(real, of_bed, cohort, reference):
    assert deconvolved(real(f"bed/cohorts/{cohort}"), of_bed(reference)).obs["blade_unexplained"].max() < 0.05


def test_one_sample_from_another_platform_is_not_unexplained(real, pbmc3k, of_bed):
    for bulk, reference in [(real("bulk/hoek"), of_bed("kang")), (real("bed/cohorts/sdy420")[:8], pbmc3k)]:
        for name in bulk.obs_names[::3]:
            assert deconvolved(bulk[[name]], reference).obs["blade_unexplained"].item() < 0.05
    with pytest.warns(UserWarning, match="cannot be told for sure from a change of platform"):
        retina = deconvolved(real("bed/cohorts/retina_guo_bulk2")[:1], of_bed("retina_guo_ref1"))
    assert retina.obs["blade_unexplained"].item() < 0.05


@pytest.mark.parametrize(("study", "sorted_type"), [("hoek", "natural_killer"), ("linsley", "NK")])
def test_an_odd_sample_of_a_known_type_is_not_unexplained(real, pbmc3k, finotello, study, sorted_type):
    sorted_cells = real(f"sorted/{study}")
    joined = ad.concat([finotello, sorted_cells[sorted_cells.obs["cell_type"] == sorted_type][:1]])
    assert deconvolved(joined, pbmc3k).obs["blade_unexplained"].iloc[-1] < 0.05


def test_genes_that_nuclei_lack_do_not_pass_for_a_missing_type(real, finotello):
    samples = scsig.pp.pseudobulk(real("cells/pbmc3k"), "cell_type")
    samples.X = np.round(samples.X / np.where(samples.var_names.str.match(r"RP[LS]\d"), 30, 1))
    bulk, ribosomes = finotello.copy(), np.random.default_rng(0).lognormal(0, 0.3, (finotello.n_obs, 1))
    bulk.X = bulk.X * np.where(bulk.var_names.str.match(r"RP[LS]\d"), ribosomes, 1)
    assert deconvolved(bulk, scsig.tl.fit_multilevel(samples, copy=True)).obs["blade_unexplained"].max() < 0.05


def test_a_tumour_whose_share_does_not_vary_is_found(real, of_bed):
    blood, cells = real("bed/cohorts/hoek").to_df(), real("cells/cellbench_dropseq")
    line = cells[cells.obs["cell_type"] == "H1975"].to_df().sum().reindex(blood.columns, fill_value=0)
    mixed = ad.AnnData(2e5 * blood.div(blood.sum(axis=1), axis=0) + 8e5 * line / line.sum())
    assert scsig.get.fractions(deconvolved(mixed, of_bed("kang"), malignant=True), kind="rna")["malignant"].min() > 0.5


def test_symbols_written_as_the_mouses_give_the_same_result(real, pbmc3k):
    tumours, reference = real("bed/cohorts/tcga_kich")[:20].copy(), pbmc3k.copy()
    expected = deconvolved(tumours, reference)
    for data in (tumours, reference):
        data.var_names = data.var_names.str.capitalize()
    found = deconvolved(tumours, reference)
    assert moved(found, expected) < 0.05
    np.testing.assert_allclose(found.obs["blade_unexplained"], expected.obs["blade_unexplained"], atol=0.05)


def test_stressed_blood_has_no_tumour(real, pbmc3k):
    bulk = deconvolved(real("bed/cohorts/cmipb_2020"), pbmc3k, malignant=True)
    assert scsig.get.fractions(bulk)["malignant"].mean() < 0.05


def test_values_slightly_below_zero_give_the_fractions_of_the_clean_ones(pbmc3k, finotello):
    clean, random = deconvolved(finotello, pbmc3k), np.random.default_rng(0)
    undone = 2 ** np.round(np.log2(finotello.X.astype(float) + 0.001), 4) - 0.001
    corrected = np.where(
        (finotello.X < 1) & (random.random(undone.shape) < 0.015), -0.9 * random.random(undone.shape), finotello.X
    )
    for values in (undone, corrected):
        assert values.min() < 0
        assert moved(deconvolved(ad.AnnData(values, finotello.obs, finotello.var), pbmc3k), clean) < 0.01


@pytest.mark.parametrize("stranger", ["neutrophil", "b_cell", "lung line"])
def test_one_odd_sample_leaves_the_others_alone(real, pbmc3k, finotello, lung_line, stranger):
    sorted_cells = real("sorted/hoek")
    odd = sorted_cells[sorted_cells.obs["cell_type"] == stranger][:1]
    joined = ad.concat([finotello, ad.AnnData(lung_line.to_frame("line").T) if stranger == "lung line" else odd])
    together = deconvolved(joined, pbmc3k)
    assert moved(together[:9], deconvolved(joined[:9], pbmc3k)) < 0.03
    assert together.obs["blade_odd"].tolist() == [False] * 9 + [True]
    if expected := {"b_cell": "B", "lung line": "unexplained"}.get(stranger):
        assert scsig.get.fractions(together, unexplained=True)[expected].iloc[-1] > 0.9


def test_sorted_neutrophils_are_unexplained(real, pbmc3k, finotello):
    sorted_cells = real("sorted/hoek")
    joined = ad.concat([finotello, sorted_cells[sorted_cells.obs["cell_type"] == "neutrophil"][:1]])
    assert deconvolved(joined, pbmc3k).obs["blade_unexplained"].iloc[-1] > 0.9


def test_a_cohort_listed_twice_changes_nothing(real, pbmc3k):
    once = deconvolved(real("bulk/hoek"), pbmc3k)
    twice = deconvolved(ad.concat([real("bulk/hoek")] * 2, index_unique="-"), pbmc3k)
    assert moved(twice[:8], once) < 1e-3
    assert twice.obs["blade_unexplained"].max() < 0.01


def test_scattered_nan_change_nearly_nothing(real):
    bulk, reference = real("bed/cohorts/tcga_lusc"), scsig.datasets.reference("microenvironment")
    clean = deconvolved(bulk, reference, malignant=True)
    bulk.X = np.where(np.random.default_rng(0).random(bulk.shape) < 0.01, np.nan, bulk.X)
    gappy = deconvolved(bulk, reference, malignant=True)
    assert (scsig.get.fractions(gappy) - scsig.get.fractions(clean)).abs().mean().max() < 0.02
    assert (gappy.var["blade_weight"] > 0).sum() > 0.9 * (clean.var["blade_weight"] > 0).sum()


def test_tumours_without_a_tumour_type_are_unexplained_also_in_the_plot(pbmc3k, finotello, lung_line):
    blood, purity = finotello.to_df(), np.random.default_rng(0).permutation(np.linspace(0.6, 0.9, 9))
    line = lung_line.reindex(blood.columns, fill_value=0)
    tumours = ad.AnnData(blood.mul((1 - purity) / blood.sum(axis=1), axis=0) + np.outer(purity, line / line.sum()))
    scsig.tl.blade(tumours, pbmc3k, purify=False)
    np.testing.assert_allclose(tumours.obs["blade_unexplained"], purity, atol=0.15)
    ax = scsig.pl.fractions(tumours, show=False)
    assert ax.get_legend().get_texts()[0].get_text() == "unexplained"
    lowest = ax.collections[pbmc3k.n_obs].get_paths()[0].vertices[:, 1].min()
    assert lowest == pytest.approx(1 - tumours.obs["blade_unexplained"].max())


def test_a_tumour_type_from_a_study_with_more_genes_is_purified_in_all(real):
    studies = {"blood": real("cells/kang"), "line": real("cells/cellbench_dropseq")}
    studies["line"] = studies["line"][studies["line"].obs["cell_type"] == "H1975"]
    reference = fitted(scsig.pp.concat_studies({name: cells.copy() for name, cells in studies.items()}))
    bulk = deconvolved(real("bed/cohorts/colon_nic_bulk"), reference, malignant="H1975", purify=True)
    assert scsig.get.purified(bulk, "H1975").n_vars == bulk.n_vars
    profiles, measured = scsig.get.profiles(bulk), reference.varm["multilevel_mean"].notna()
    assert profiles.loc[["EPCAM", "KRT19"], "H1975"].min() > 10 * profiles.loc["CD79A", "H1975"]
    expected = measured.reindex(profiles.index, fill_value=False).assign(H1975=True)
    pd.testing.assert_frame_equal(profiles.notna(), expected, check_like=True, check_names=False)


@pytest.mark.parametrize("uns_merge", ["first", "same", None])
def test_joined_cohorts_of_cell_fractions_and_of_rna_shares_are_named(uns_merge):
    bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd), purify=False)
    # As format 1 stored the result of a sorted reference.
    shares = bulk[10:].copy()
    shares.obsm["blade_fractions"], shares.uns["blade"]["kind"] = shares.obsm["blade_rna_shares"], "rna"
    shares.obsm["blade_covariance"] = shares.obsm["blade_rna_covariance"]
    with pytest.raises((ValueError, KeyError), match="concat"):
        scsig.get.fractions(ad.concat([bulk[:10], shares], uns_merge=uns_merge))


@pytest.mark.parametrize(("sorted_type", "n_samples", "own"), [("b_cell", 1, "B cells"), ("monocyte", 8, "Monocytes")])
def test_fresh_sorted_cells_pass_with_a_reference_of_cultured_ones(real, sorted_type, n_samples, own):
    samples = real("sorted/hoek")
    bulk = deconvolved(samples[samples.obs["cell_type"] == sorted_type][:n_samples], fitted(real("cells/kang")))
    assert scsig.get.fractions(bulk).idxmax(axis=1).str.endswith(own).all()
