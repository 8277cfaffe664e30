"""What tl.blade recovers in simulations with known truth."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy.optimize import nnls

import scsig


def rmse(estimate, truth):
    return float(np.sqrt(((estimate - truth) ** 2).to_numpy().mean()))


def log_centred(profiles):
    """Logarithms of samples × genes, free of each sample's unit."""
    logs = pd.DataFrame(np.log(np.asarray(profiles)))
    return logs.sub(logs.mean(axis=1), axis=0)


def simulate(**options):
    bulk, log_mean, log_sd = scsig.datasets.blade_simulation(**options)
    return bulk, scsig.pp.reference_from_moments(log_mean, log_sd), log_mean, log_sd


def coverage(bulk, truth, **options):
    lower, upper = scsig.get.fraction_intervals(bulk, **options)
    return ((lower <= truth) & (truth <= upper)).to_numpy().mean()


@pytest.fixture(scope="module")
def reference():
    reference = scsig.pp.pseudobulk(scsig.datasets.atlas(), "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(reference)
    return reference


@pytest.fixture(scope="module")
def cohort(reference):
    bulk = scsig.datasets.cohort()
    scsig.tl.blade(bulk, reference, hierarchy=["lineage", "cell_type"])
    return bulk


@pytest.mark.parametrize(("n_types", "sigma"), [(3, 0.5), (10, 1.0), (20, 1.5)])
def test_beats_variance_weighted_nnls(n_types, sigma):
    bulk, reference, log_mean, _ = simulate(n_types=n_types, sigma=sigma, n_samples=40)
    scsig.tl.blade(bulk, reference, purify=False)
    means, baseline = np.exp(log_mean.to_numpy()), []
    for sample in bulk.X:
        weights = np.ones(n_types)
        for _ in range(4):
            sd = np.sqrt(means**2 @ weights**2)
            weights = nnls(means / sd[:, None], sample / sd)[0]
        baseline.append(weights / weights.sum())
    truth = bulk.obsm["true_fractions"]
    assert rmse(scsig.get.fractions(bulk), truth) < rmse(np.array(baseline), truth)


def test_intervals_cover_in_the_papers_simulation():
    bulk, reference, *_ = simulate(n_samples=100, sigma=0.5)
    scsig.tl.blade(bulk, reference, purify=False)
    truth = bulk.obsm["true_fractions"]
    assert 0.85 < coverage(bulk, truth) < 0.95
    assert 0.42 < coverage(bulk, truth, level=0.5) < 0.58


def test_cell_fractions_and_rna_shares_each_match_their_own_truth(cohort):
    cells, rna = scsig.get.fractions(cohort), scsig.get.fractions(cohort, kind="rna")
    true_cells, true_rna = cohort.obsm["true_fractions"], cohort.obsm["true_rna_shares"]
    assert rmse(cells, true_cells) < min(0.04, rmse(rna, true_cells))
    assert rmse(rna, true_rna) < min(0.04, rmse(cells, true_rna))
    assert (cells.attrs["kind"], rna.attrs["kind"]) == ("cells", "rna")
    assert coverage(cohort, true_cells[cells.columns]) > 0.85


def test_parents_sum_their_types(cohort, reference):
    totals = scsig.get.fractions(cohort, parents=True)
    lower, upper = scsig.get.fraction_intervals(cohort, parents=True)
    lineages = reference.obs.groupby("lineage", observed=True)["cell_type"].unique()
    for parent, types in lineages.items():
        np.testing.assert_allclose(totals[parent], totals[list(types)].sum(axis=1))
    assert ((lower <= totals) & (totals <= upper)).all(axis=None)


def test_a_left_out_type_becomes_the_unexplained_share():
    bulk, _, log_mean, log_sd = simulate(n_types=5, sigma=0.3)
    scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean.iloc[:, 1:], log_sd.iloc[:, 1:]))
    others = bulk.obsm["true_fractions"].iloc[:, 1:]
    assert rmse(scsig.get.fractions(bulk), others.div(others.sum(axis=1), axis=0)) < 0.015
    assert rmse(bulk.obs["blade_unexplained"], bulk.obsm["true_rna_shares"].iloc[:, 0]) < 0.06


def test_nothing_is_unexplained_with_a_full_reference(cohort):
    assert cohort.obs["blade_unexplained"].max() < 0.05


def test_known_fractions_hold_and_correct_the_other_samples(reference):
    bulk = scsig.datasets.cohort()
    truth = bulk.obsm["true_fractions"]
    # Wrong cell sizes give all samples the same bias, as a platform would.
    biased = reference.copy()
    biased.obs["n_cells"] *= np.where(biased.obs["cell_type"] == "T", 2, 1)
    scsig.tl.fit_multilevel(biased)
    scsig.tl.blade(bulk, biased, purify=False)
    before = scsig.get.fractions(bulk)
    scsig.tl.blade(bulk, biased, purify=False, known=truth.iloc[:6][["T"]], known_sd=0.002)
    after = scsig.get.fractions(bulk)
    np.testing.assert_allclose(after["T"][:6], truth["T"][:6], atol=0.01)
    assert rmse(after["T"][6:], truth["T"][6:]) < rmse(before["T"][6:], truth["T"][6:]) / 2


def test_known_unexplained_shares_calibrate_the_rest():
    bulk, _, log_mean, log_sd = simulate(n_types=5, sigma=0.3)
    truth = bulk.obsm["true_rna_shares"].iloc[:, 0]
    reference = scsig.pp.reference_from_moments(log_mean.iloc[:, 1:], log_sd.iloc[:, 1:])
    scsig.tl.blade(bulk, reference, known=truth[:10].to_frame("unexplained"), purify=False)
    np.testing.assert_allclose(bulk.obs["blade_unexplained"][:10], truth[:10])
    assert rmse(bulk.obs["blade_unexplained"][10:], truth[10:]) < 0.08


def test_twins_are_named_and_their_sum_is_right():
    bulk, _, log_mean, log_sd = simulate(n_types=4, sigma=0.5)
    first = log_mean.columns[0]
    log_mean["twin"] = log_mean[first] + np.random.default_rng(0).normal(0, 0.01, len(log_mean))
    log_sd["twin"] = log_sd[first]
    scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd), hierarchy={"pair": [first, "twin"]})
    assert scsig.get.unresolved_types(bulk)[["first", "second"]].to_numpy().tolist() == [[first, "twin"]]
    assert rmse(scsig.get.fractions(bulk, parents=True)["pair"], bulk.obsm["true_fractions"][first]) < 0.03
    lower, upper = scsig.get.fraction_intervals(bulk, parents=True)
    assert (upper - lower)["twin"].mean() > 2 * (upper - lower)["pair"].mean()


def test_one_pure_sample(reference):
    profiles = scsig.datasets.cohort(n_samples=1)
    pure = AnnData(np.random.default_rng(0).poisson(profiles.layers["true_B"]), var=profiles.var)
    scsig.tl.blade(pure, reference)
    assert scsig.get.fractions(pure)["B"].item() > 0.96


def test_purified_profiles_beat_the_prior():
    bulk, reference, log_mean, _ = simulate(n_types=3, sigma=0.5)
    scsig.tl.blade(bulk, reference)
    for cell_type in log_mean:
        truth = log_centred(bulk.layers[f"true_{cell_type}"])
        purified, prior = (
            log_centred(scsig.get.purified(bulk, cell_type).X),
            log_centred(np.exp(log_mean[[cell_type]].T)),
        )
        assert rmse(purified, truth) < 0.92 * rmse(truth, prior.to_numpy())
        moved = np.sqrt(((purified - prior.to_numpy()) ** 2).mean())
        assert np.corrcoef(bulk.varm["blade_movement"][cell_type], moved)[0, 1] > 0.8


def test_cohort_profiles_move_towards_the_cohort():
    bulk, _, log_mean, log_sd = simulate(n_samples=100, n_types=3, sigma=0.2)
    wrong = log_mean + np.random.default_rng(1).normal(0, 0.4, log_mean.shape)
    scsig.tl.blade(bulk, scsig.pp.reference_from_moments(wrong, log_sd), purify="cohort")
    truth = log_centred(np.exp(log_mean.T))
    assert rmse(log_centred(scsig.get.profiles(bulk).T), truth) < 0.85 * rmse(log_centred(np.exp(wrong.T)), truth)
    assert not any(name.startswith("blade") for name in filter(None, bulk.layers))


def test_only_chosen_genes_are_purified_or_weighed():
    bulk, reference, *_ = simulate(n_types=3)
    scsig.tl.blade(bulk, reference, purify_genes=bulk.var_names[:7], genes=bulk.var_names[100:])
    assert scsig.get.profiles(bulk).index.equals(bulk.var_names[:7])
    assert (bulk.var["blade_weight"] > 0).tolist() == [False] * 100 + [True] * 400


def test_variational_method_shares_the_slots():
    bulk, reference, log_mean, _ = simulate(n_genes=200, n_types=5, sigma=0.5)
    grid = {"concentration": 1, "alpha0": [0.1, 5], "kappa0": 1, "noise_scale": [0.3, 1]}
    scsig.tl.blade(bulk, reference, method="variational", settings=grid)
    settings = bulk.uns["blade"]["settings"]
    assert len(settings) == 4
    assert settings.loc[settings["bound"].idxmax(), "alpha0"] == bulk.uns["blade"]["setting"]["alpha0"]
    assert rmse(scsig.get.fractions(bulk), bulk.obsm["true_fractions"]) < 0.035
    purified = log_centred(scsig.get.purified(bulk, log_mean.columns[0]).X)
    assert rmse(purified, log_centred(bulk.layers[f"true_{log_mean.columns[0]}"])) < 0.55


def test_moments_of_log1p_are_recognised():
    bulk, reference, log_mean, log_sd = simulate(n_types=4, sigma=0.1)
    shifted = scsig.pp.reference_from_moments(np.log1p(np.exp(log_mean)), log_sd / 10)
    scsig.tl.blade(bulk, shifted, purify=False)
    assert bulk.uns["blade"]["pseudo_count_removed"]
    assert rmse(scsig.get.fractions(bulk), bulk.obsm["true_fractions"]) < 0.01

    bulk.X += 1
    scsig.tl.blade(bulk, shifted, purify=False)
    assert not bulk.uns["blade"]["pseudo_count_removed"]
    scsig.tl.blade(bulk, reference, purify=False)
    assert not bulk.uns["blade"]["pseudo_count_removed"]


@pytest.mark.parametrize("seed", range(1, 5))
def test_the_noise_of_a_few_dozen_genes_is_not_unexplained_content(seed):
    world = {"n_genes": 40, "n_types": 3, "rng": seed}
    cells = scsig.datasets.atlas(n_studies=2, donors_per_study=2, cells_per_donor=30, **world)
    reference = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(reference)
    bulk = scsig.datasets.cohort(n_samples=4, **world)
    scsig.tl.blade(bulk, reference, purify=False)
    assert bulk.obs["blade_unexplained"].max() < 0.05
