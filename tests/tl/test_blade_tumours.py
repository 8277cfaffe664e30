"""`malignant=`, and profiles that add up to the bulk, on tumours with known truth."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scsig

WORLD = {"n_genes": 1500, "n_types": 5}


@pytest.fixture(scope="module")
def reference():
    return scsig.tl.fit_multilevel(scsig.datasets.catalogue(missing=0, **WORLD), copy=True)


@pytest.fixture(scope="module")
def tumours():
    """Normal tissue, with a tumour that is unlike any type of it and differs from patient to patient."""
    random, normal = np.random.default_rng(0), scsig.datasets.cohort(n_samples=30, **WORLD)
    tissue = normal.X / normal.X.sum(axis=1, keepdims=True)
    typical = tissue.mean(axis=0) * np.where(normal.var["marker_of"].notna(), 0.02, 1) * random.lognormal(0, 0.8, 1500)
    malignant = typical * random.lognormal(0, 0.6, tissue.shape)
    malignant /= malignant.sum(axis=1, keepdims=True)
    purity = random.uniform(0.2, 0.9, (30, 1))
    counts = random.poisson(5e6 * (purity * malignant + (1 - purity) * tissue)).astype(float)
    return AnnData(counts, normal.obs.assign(purity=purity), normal.var, layers={"malignant": 5e6 * malignant})


def rmse(estimate, truth):
    return float(np.sqrt(np.mean((np.asarray(estimate) - np.asarray(truth)) ** 2)))


def added_up(bulk):
    shares = scsig.get.fractions(bulk, kind="rna", unexplained=True).drop(columns="unexplained")
    parts = (shares[[name]].to_numpy() * np.nan_to_num(bulk.layers[f"blade_{name}"]) for name in shares)
    return sum(parts) + bulk.layers["blade_unexplained"]


def test_a_tumour_is_found_and_purified_without_a_type_of_its_own(tumours, reference):
    bulk = scsig.tl.blade(tumours, reference, malignant=True, copy=True)
    assert (
        rmse(scsig.get.fractions(bulk, kind="rna")["malignant"], tumours.obs["purity"])
        < tumours.obs["purity"].std() / 2
    )
    assert (bulk.obs["blade_unexplained"] == 0).all()
    truth = np.log1p(tumours.layers["malignant"])
    assert rmse(np.log1p(scsig.get.purified(bulk, "malignant").X), truth) < 0.6 * rmse(np.log1p(tumours.X), truth)


def test_purity_does_not_follow_the_tumours_subtype(tumours, reference):
    bulk, is_strong = tumours.copy(), np.arange(tumours.n_obs) % 2 == 0
    programme = np.argsort(bulk.X.mean(axis=0))[300:360]
    in_tumour = np.where(is_strong, 3, 0.3) * bulk.X.mean()
    bulk.X[:, programme] += np.round(in_tumour * bulk.obs["purity"].to_numpy())[:, None]
    purity = 1 - (1 - bulk.obs["purity"]) * tumours.X.sum(axis=1) / bulk.X.sum(axis=1)
    scsig.tl.blade(bulk, reference, malignant=True, purify=False)
    error = scsig.get.fractions(bulk, kind="rna")["malignant"] - purity
    assert abs(error[is_strong].mean() - error[~is_strong].mean()) < 0.03


def test_without_the_option_the_tumour_is_unexplained(tumours, reference):
    bulk = scsig.tl.blade(tumours, reference, purify=False, copy=True)
    whole = scsig.get.fractions(bulk, kind="rna", unexplained=True)
    assert whole["unexplained"].corr(tumours.obs["purity"]) > 0.9
    np.testing.assert_allclose(whole.sum(axis=1), 1)
    np.testing.assert_allclose(scsig.get.fractions(bulk).sum(axis=1), 1)


def test_without_the_option_the_unexplained_share_is_the_purity(tumours, reference):
    bulk = scsig.tl.blade(tumours, reference, purify=False, copy=True)
    assert rmse(bulk.obs["blade_unexplained"], tumours.obs["purity"]) < 0.12


def test_a_warning_counts_the_samples_that_are_mostly_unexplained(tumours, reference):
    with pytest.warns(UserWarning, match="Most of the RNA is unexplained") as caught:
        shares = scsig.tl.blade(tumours, reference, purify=False, copy=True).obs["blade_unexplained"]
    mostly = shares[shares > 0.5]
    expected = f"in {len(mostly)} of 30 samples ({mostly.mean():.0%} on average in these): {mostly.index[0]!r}"
    assert any(expected in str(warning.message) for warning in caught)


def test_whoever_says_what_else_the_samples_hold_is_not_warned_of_it(tumours, reference, recwarn):
    known = tumours.obs["purity"].to_frame("unexplained")
    scsig.tl.blade(tumours, reference, malignant=True, purify=False, copy=True)
    scsig.tl.blade(tumours, reference, known=known, purify=False, copy=True)
    assert not [warning for warning in recwarn if "Most of the RNA" in str(warning.message)]
    with pytest.warns(UserWarning, match="Most of the RNA"):
        scsig.tl.blade(tumours, reference, known=known[:3], purify=False, copy=True)


def test_kidney_tumours_do_not_pass_for_blood(real):
    with pytest.warns(UserWarning, match=r"Most of the RNA is unexplained in \d+ of 66 samples"):
        scsig.tl.blade(real("bed/cohorts/tcga_kich"), scsig.datasets.reference("blood"), purify=False, copy=True)


def test_healthy_blood_has_no_tumour(real):
    for name in ("finotello", "hoek", "cmipb_2022"):
        bulk = real(f"bed/cohorts/{name}")
        with pytest.warns(UserWarning, match="neither a tumour nor"):
            scsig.tl.blade(bulk, scsig.datasets.reference("microenvironment"), malignant=True, purify=False)
        assert scsig.get.fractions(bulk)["malignant"].max() < 0.05


def small_tumours(real, without=()):
    """Melanomas of 2% to 30% of the RNA, which hardly show a sign of themselves, and another study's normal cells."""
    states, random = real("profiles/melanoma_tirosh_states"), np.random.default_rng(0)
    profiles, types = states.X / states.X.sum(axis=1, keepdims=True), states.obs["cell_type"]
    malignant, normal = profiles[types == "Melanoma cells"], profiles[~types.isin(["Melanoma cells", *without])]
    purity = random.uniform(0.02, 0.3, (20, 1))
    mixed = purity * random.choice(malignant, 20) + (1 - purity) * random.dirichlet(np.ones(len(normal)), 20) @ normal
    bulk = AnnData(random.poisson(2e7 * mixed).astype(float), var=states.var)
    kidney = real("bed/references/kidney_li_states")
    reference = scsig.pp.reference_from_profiles(kidney[kidney.obs["cell_type"] != "Malignant"].copy())
    return bulk, pd.Series(purity[:, 0], bulk.obs_names), reference


def test_small_tumours_in_solid_tissue_are_not_taken_for_none(real):
    bulk, purity, reference = small_tumours(real)
    scsig.tl.blade(bulk, reference, malignant=True, purify=False)
    found = scsig.get.fractions(bulk, kind="rna")["malignant"]
    assert rmse(found, purity) < 0.9 * rmse(0, purity)
    assert found.corr(purity) > 0.7


def test_a_known_purity_is_believed_without_any_sign_of_a_tumour(real):
    bulk, purity, reference = small_tumours(real, without=["Cancer associated fibroblasts", "Endothelial cells"])
    scsig.tl.blade(bulk, reference, malignant=True, known=purity[:5].to_frame("malignant"), purify=False)
    found = scsig.get.fractions(bulk)["malignant"]
    assert rmse(found[:5], purity[:5]) < 0.03
    assert rmse(found[5:], purity[5:]) < rmse(0, purity) / 2


# In the last two cohorts the signs of a tumour are weak. It must still beat knowing the mean purity.
@pytest.mark.parametrize(("seed", "share_of_spread"), [(0, 0.5), (1, 0.75), (3, 0.75)])
def test_another_cancers_tumour_type_serves(real, seed, share_of_spread):
    states, random = real("bed/references/kidney_li_states"), np.random.default_rng(seed)
    malignant, normal = (
        states.X[states.obs["cell_type"].isin(types)]
        for types in (["Malignant"], ["T-cell", "Myeloid", "Fibro", "Endo"])
    )
    purity = random.uniform(0.2, 0.9, (24, 1))
    mixed = purity * malignant[random.integers(len(malignant), size=24)]
    mixed += (1 - purity) * (random.dirichlet(np.full(len(normal), 0.3), 24) @ normal)
    bulk = AnnData(random.poisson(20 * mixed).astype(float), var=states.var)
    reference = scsig.pp.reference_from_profiles(real("bed/references/lung_xing_states"))
    scsig.tl.blade(bulk, reference, malignant="Malignant", purify=False)
    assert rmse(scsig.get.fractions(bulk, kind="rna")["Malignant"], purity[:, 0]) < share_of_spread * purity.std()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"malignant": True},
        {"malignant": ["B", "NK"]},
        {"method": "variational", "settings": {"alpha0": 1, "kappa0": 1}, "restarts": 1},
    ],
)
def test_profiles_add_up_to_the_bulk_also_for_genes_that_the_reference_lacks(tumours, reference, options):
    bulk = scsig.tl.blade(tumours[:8, :400], reference[:, 50:], copy=True, **options)
    np.testing.assert_allclose(added_up(bulk), bulk.X, rtol=1e-4, atol=1e-3)
    in_tumour = [name for name in scsig.get.profiles(bulk) if scsig.get.purified(bulk, name).n_vars == 400]
    assert in_tumour == list(bulk.uns["blade"]["malignant"])
    weighted = scsig.get.profiles(bulk) * scsig.get.fractions(bulk, kind="rna", unexplained=True).mean()
    mean = weighted.sum(axis=1).reindex(bulk.var_names, fill_value=0) + bulk.layers["blade_unexplained"].mean(axis=0)
    np.testing.assert_allclose(mean, bulk.X.mean(axis=0), rtol=1e-4, atol=1e-3)


def test_known_purity_holds(tumours, reference):
    bulk, known = tumours.copy(), pd.DataFrame({"malignant": 0.8 * tumours.obs["purity"][:10]})
    scsig.tl.blade(bulk, reference, malignant=True, known=known, known_sd=0.005, purify=False)
    assert rmse(scsig.get.fractions(bulk)["malignant"][:10], known["malignant"]) < 0.02
    assert rmse(scsig.get.fractions(bulk)["malignant"][10:], 0.8 * tumours.obs["purity"][10:]) < 0.07


@pytest.mark.parametrize(
    ("malignant", "error", "message"),
    [
        ("Tumor", KeyError, "no cell type 'Tumor'"),
        (["B", "T", "NK", "Monocyte", "Dendritic"], ValueError, "every type"),
    ],
)
def test_a_wrong_malignant_type_is_named(tumours, reference, malignant, error, message):
    malignant = list(reference.varm["multilevel_mean"]) if isinstance(malignant, list) else malignant
    with pytest.raises(error, match=message):
        scsig.tl.blade(tumours, reference, malignant=malignant)


def test_purifying_many_types_takes_little_more_memory_than_its_output():
    bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_samples=60, n_genes=8000, n_types=40, sigma=0.3)
    bulk, reference = AnnData(bulk.to_df()), scsig.pp.reference_from_moments(log_mean, log_sd)
    tracemalloc.start()
    scsig.tl.blade(bulk, reference)
    output, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * output


@pytest.mark.parametrize("malignant", [None, True])
def test_a_tumour_is_found_among_other_cells_that_the_reference_lacks(real, data_dir, malignant):
    # Eight very unlike samples. Red and mesothelial cells are missing too, and all types hold stray RNA of the tumour.
    truth = pd.read_csv(data_dir / "bed/cohorts/ascites_schelker_scsum_truth.csv", index_col=0)["Cancer Cells"]
    profiles = real("bed/references/ovary_hippen_ref")
    reference = scsig.pp.reference_from_profiles(profiles[profiles.obs["cell_type"] != "Epithelial cells"].copy())
    bulk = scsig.tl.blade(real("bed/cohorts/ascites_schelker_scsum"), reference, malignant=malignant, copy=True)
    found = scsig.get.fractions(bulk, kind="rna")["malignant"] if malignant else bulk.obs["blade_unexplained"]
    assert found.corr(truth) > 0.7
    assert (found - truth).abs().mean() < 0.75 * truth.mean()


def with_purities(tumours, purities, seed=0):
    """New mixtures of the same tissue and tumours."""
    random, purities = np.random.default_rng(seed), np.asarray(purities, dtype=float)[:, None]
    normal = scsig.datasets.cohort(n_samples=len(purities), **WORLD)
    malignant = random.choice(tumours.layers["malignant"], len(purities))
    mean = purities * malignant + (1 - purities) * 5e6 * normal.X / normal.X.sum(axis=1, keepdims=True)
    return AnnData(random.poisson(mean).astype(float), normal.obs.assign(purity=purities), normal.var)


def share_of_tumour(bulk):
    shares = scsig.get.fractions(bulk, kind="rna", unexplained=True)
    return shares.get("malignant", shares["unexplained"])


@pytest.mark.parametrize("malignant", [None, True])
@pytest.mark.parametrize("extreme", [0, 1])
def test_a_known_share_of_0_or_1_leaves_the_other_samples_alone(tumours, reference, malignant, extreme):
    bulk = with_purities(tumours, [extreme] * 4 + [*np.linspace(0.2, 0.8, 12)])
    known = pd.DataFrame({"malignant" if malignant else "unexplained": float(extreme)}, bulk.obs_names[:4])
    without, given = (
        scsig.get.fractions(
            scsig.tl.blade(bulk, reference, malignant=malignant, known=each, purify=False, copy=True), unexplained=True
        )[known.columns]
        for each in (None, known)
    )
    np.testing.assert_allclose(given[4:], without[4:], atol=0.02)
    np.testing.assert_allclose(given[:4], extreme, atol=0.04)


def test_known_cell_fractions_correct_rna_per_cell_too(tumours, reference):
    purity, per_cell = tumours.obs["purity"], 8  # The tumour's cells are far larger than is expected of them.
    known = (purity / (purity + per_cell * (1 - purity))).to_frame("malignant")
    without, given = (
        scsig.tl.blade(tumours, reference, malignant=True, known=each, purify=False, copy=True)
        for each in (None, known)
    )
    assert given.uns["blade"]["rna_per_cell"][-1] > 1.2 * without.uns["blade"]["rna_per_cell"][-1]
    assert rmse(share_of_tumour(given), purity) < rmse(known["malignant"], purity) / 3


def test_later_samples_are_purified_as_those_with_known_purities_were(tumours, reference):
    known = (0.2 * tumours.obs["purity"][:5]).to_frame("malignant")
    first = scsig.tl.blade(tumours, reference, malignant=True, known=known, copy=True)
    later = scsig.tl.blade(tumours[5:], reference, like=first, copy=True)
    for name in ("malignant", "B"):
        totals = [np.nansum(each.layers[f"blade_{name}"]) for each in (later, first[5:])]
        np.testing.assert_allclose(*totals, rtol=0.1)


def test_rna_per_cell_of_the_tumour_is_not_dropped_for_its_letter_case(tumours, reference):
    given = dict.fromkeys(["B", "T", "NK", "Monocyte", "Dendritic", "Malignant"], 1)
    with pytest.raises(KeyError, match="no cell type 'Malignant'"):
        scsig.tl.blade(tumours, reference, malignant=True, rna_per_cell=given)


def test_a_known_fraction_holds_for_a_type_that_was_fitted_as_absent(tumours, reference):
    bulk = with_purities(tumours, np.zeros(12))
    rest = pd.DataFrame(dict.fromkeys(["B", "T", "NK", "Monocyte", "Dendritic"], 0.12), bulk.obs_names[:1])
    with pytest.warns(UserWarning, match="neither a tumour"):
        scsig.tl.blade(bulk, reference, malignant=True, known=rest, known_sd=0.005, purify=False)
    np.testing.assert_allclose(scsig.get.fractions(bulk).iloc[0], [0.12] * 5 + [0.4], atol=0.06)


@pytest.mark.parametrize("malignant", [None, True])
def test_a_few_tumours_are_found_among_normal_tissues_and_like_them(real, malignant):
    states, random = real("bed/references/kidney_li_states"), np.random.default_rng(0)
    types, purity = states.obs["cell_type"], np.r_[np.zeros(40), 0.5, 0.8][:, None]
    normal = states.X[~types.isin(["Malignant", "Epi"])]
    mixed = (1 - purity) * random.dirichlet(np.full(len(normal), 0.3), 42) @ normal
    mixed += purity * random.choice(states.X[types == "Malignant"], 42)
    bulk = AnnData(random.poisson(20 * mixed).astype(float), var=states.var)
    reference, options = scsig.datasets.reference("microenvironment"), {"purify": False, "copy": True}
    together = scsig.tl.blade(bulk, reference, malignant=malignant, **options)
    earlier = scsig.tl.blade(bulk[:12], reference, malignant=malignant, **options)
    later = scsig.tl.blade(bulk[40:], reference, like=earlier, **options)
    for found in (share_of_tumour(together)[40:], share_of_tumour(later)):
        np.testing.assert_allclose(found, purity[40:, 0], atol=0.2)
    assert share_of_tumour(together)[:40].mean() < 0.15


def test_expression_is_not_compared_in_a_type_that_one_group_lacks(tumours, reference):
    bulk = with_purities(tumours, np.r_[np.zeros(20), np.linspace(0.3, 0.8, 20)])
    bulk.obs["tissue"] = np.where(bulk.obs["purity"] > 0, "tumour", "normal")
    scsig.tl.blade(bulk, reference, malignant=True, purify="cohort")
    comparison = {"design": "~ tissue", "contrast": ("tissue", "tumour", "normal")}
    scsig.tl.differential_expression(bulk, **comparison)
    scsig.tl.differential_abundance(bulk, **comparison)
    assert bulk.uns["differential_expression"]["status"][-1] == "too rare"
    assert scsig.get.differential_abundance(bulk).set_index("cell_type").loc["malignant", "qvalue"] < 0.01
