"""The multilevel fit on simulated designs with known truth: unlinked studies, bursts, variable types, several fits."""

import anndata as ad
import decoupler as dc
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import scsig
from scsig._data.source import Source
from scsig._multilevel import fit as fit_module
from scsig._multilevel.bursts import too_shallow_for_bulk, unseen_burst
from scsig._reference.reference import load_reference


def catalogue(**options):
    samples = scsig.datasets.catalogue(**{"n_genes": 400, "missing": 0} | options)
    samples.obs["size_factor"] = samples.obs["true_size_factor"]
    return samples


def fit(samples, **options):
    return load_reference(Source(scsig.tl.fit_multilevel(samples, copy=True, **options)))


def coverage(reference, truth, first, second):
    error = (reference.mean - truth.to_numpy())[:, [first, second]] @ [1, -1]
    return np.mean(np.abs(error) < 1.2816 * reference.contrast_sd(first, second))


@pytest.fixture(scope="module")
def two_sets():
    """Types 0 to 2 in two studies, and types 3 to 5 in two others."""
    samples = catalogue(n_genes=800, n_types=6, n_studies=4, types_per_study=6, n_samples=150, study_correlation=0.85)
    return samples[(samples.obs["cell_type"].cat.codes < 3) == (samples.obs["study"].cat.codes < 2)].copy()


def test_contrasts_cover_within_and_between_unlinked_sets(two_sets):
    reference, truth = fit(two_sets), two_sets.varm["true_log_mean"]
    assert list(reference.linked_set == reference.linked_set[0]) == [True] * 3 + [False] * 3
    for pair in ((0, 1), (4, 5), (0, 3), (2, 5)):
        assert coverage(reference, truth, *pair) == pytest.approx(0.81, abs=0.06)
    assert np.median(reference.contrast_sd(0, 3) / reference.contrast_sd(0, 1)) > 1.5


def test_a_contrast_within_a_study_ignores_what_else_is_joined():
    samples = catalogue(n_types=4, n_studies=3, types_per_study=4, n_samples=72, study_sd=1.0)
    first = samples.obs["study"].cat.codes == 0
    # Type 2 links the first study to the others, which alone have type 3.
    types = samples.obs["cell_type"].cat.codes
    joined = scsig.tl.fit_multilevel(samples[(first & (types < 3)) | (~first & (types > 1))].copy(), copy=True)
    held = joined.uns["multilevel"]["hyperparameters"]
    together, alone = load_reference(Source(joined)), fit(samples[first & (types < 3)].copy(), hyperparameters=held)
    np.testing.assert_allclose(together.contrast_sd(0, 1), alone.contrast_sd(0, 1), rtol=0.05)
    np.testing.assert_allclose(*(one.mean[:, 0] - one.mean[:, 1] for one in (together, alone)), atol=0.03)
    assert np.median(together.contrast_sd(0, 3) / together.contrast_sd(0, 1)) > 1.05


def test_each_type_and_gene_has_its_own_variance_between_samples():
    random = np.random.default_rng(0)
    types = np.repeat(["T", "Tumour"], 15)
    sd = np.where(types == "T", 0.15, 0.7)[:, None] * np.resize([0.7, 1.4], 400)
    counts = random.poisson(random.lognormal(5, 1, 400) * random.lognormal(-(sd**2) / 2, sd))
    samples = ad.AnnData(counts.astype(float), obs={"obs_names": np.arange(30).astype(str), "cell_type": types})
    found = np.sqrt(fit(samples).sample_variance)
    for genes in (slice(0, None, 2), slice(1, None, 2)):
        np.testing.assert_allclose(np.median(found[genes], axis=0), sd[[0, -1], genes][:, 0], rtol=0.25)


def test_a_burst_in_one_cell_is_no_marker_and_the_same_counts_in_many_cells_are():
    cells = scsig.datasets.atlas(n_studies=1, n_genes=300, missing=0)
    counts, of_b = cells.to_df(), cells.obs_names[cells.obs["cell_type"] == "B"]
    burst, spread = counts.columns[:2]
    counts[[burst, spread]] = 0
    counts.loc[of_b[0], burst], counts.loc[of_b[:40], spread] = 40, 1
    samples = scsig.pp.pseudobulk(ad.AnnData(counts, obs=cells.obs), "cell_type", sample_key="donor")
    scsig.tl.fit_multilevel(samples)
    scsig.tl.rank_markers(samples)
    bound = scsig.get.markers(samples, "B").set_index("gene")["lower_bound"]
    assert bound.get(burst, -1) < 0 < bound[spread]


@pytest.fixture(scope="module")
def cells_with_bursts():
    """Only B cells have the first four genes: 35 or 900 counts, in one cell or spread over all."""
    cells = scsig.datasets.atlas(n_studies=1, n_genes=300, missing=0)
    counts, of_b = cells.to_df(), cells.obs_names[cells.obs["cell_type"] == "B"]
    counts = counts.set_axis(["burst", "weak", "flood", "strong", *counts.columns[4:]], axis="columns")
    counts[counts.columns[:4]] = 0
    counts.loc[of_b[0], ["burst", "flood"]] = 35, 900
    for gene, total in (("weak", 35), ("strong", 900)):
        counts.loc[of_b, gene] = np.random.default_rng(0).multinomial(total, np.full(len(of_b), 1 / len(of_b)))
    return ad.AnnData(counts.astype(float), obs=cells.obs[["cell_type", "donor"]])


def sure_markers_of_b(samples, **options):
    scsig.tl.fit_multilevel(samples, **options)
    scsig.tl.rank_markers(samples)
    markers = scsig.get.markers(samples, "B")
    return set(markers["gene"][markers["lower_bound"] > 0]) & {"burst", "weak", "flood", "strong"}


@pytest.mark.parametrize("tool", ["scanpy", "decoupler"])
def test_other_tools_numbers_of_expressing_cells_tell_a_burst(cells_with_bursts, tool):
    cells = cells_with_bursts.copy()
    if tool == "scanpy":
        samples, layer = sc.get.aggregate(cells, "cell_type", ["sum", "count_nonzero"]), "sum"
    else:
        samples, layer = dc.pp.pseudobulk(cells, "donor", "cell_type"), None
    assert sure_markers_of_b(samples, layer=layer) == {"weak", "strong"}
    assert samples.uns["multilevel"]["units"]["n_cells"].sum() == cells.n_obs


@pytest.mark.parametrize("sign", ["layer", "n_cells", "depth"])
def test_what_may_be_one_cell_is_no_sure_marker_of_plain_sums(cells_with_bursts, sign):
    summed = scsig.pp.pseudobulk(cells_with_bursts, "cell_type", sample_key="donor")
    samples = ad.AnnData(summed.X, summed.obs[["cell_type", *["n_cells"] * (sign == "n_cells")]], summed.var)
    if sign == "depth":
        samples.X[0, 4:] = np.random.default_rng(0).binomial(samples.X[0, 4:].astype(int), 0.05)
    samples.layers["sum"] = samples.X
    assert sure_markers_of_b(samples, layer="sum" if sign == "layer" else None) == {"strong"}
    compact = scsig.get.compact_reference(samples)
    pd.testing.assert_frame_equal(scsig.get.markers(compact, n=20), scsig.get.markers(samples, n=20), atol=1e-3)
    marked = scsig.get.types_marked_by(compact, ["burst", "flood", "strong"])
    assert list(marked["gene"][marked["lower_bound"] > 0]) == ["strong"]


def test_the_allowance_for_a_burst_grows_with_the_reads_of_a_molecule():
    random = np.random.default_rng(0)
    molecules = random.poisson(np.exp(random.normal(0, 2, 2000)), (4, 2000)).astype(float)
    molecules[:, 0] = 5, 0, 0, 0
    molecules[:, 1] = 500, 0, 0, 0
    obs = pd.DataFrame({"cell_type": list("BCDE"), "n_cells": 30}, list("bcde"))
    reads = random.poisson(100 * molecules) + random.poisson(0.05, molecules.shape)
    genes = pd.DataFrame(index=["burst", "strong", *map(str, range(1998))])
    assert sure_markers_of_b(ad.AnnData(reads.astype(float), obs, genes)) == {"strong"}


def test_sorted_samples_are_not_taken_to_hide_bursts():
    assert not fit(catalogue()).burst_share.any()


@pytest.mark.parametrize("name", ["hbcc_subset", "blood_studies", "corces"])
def test_real_sorted_studies_are_deep_enough_for_bulk(real, name):
    samples = real(f"sorted/{name}")
    for study, counts in samples.to_df().groupby(samples.obs["study"], observed=True):
        assert not too_shallow_for_bulk(counts.to_numpy(), unseen_burst(counts.to_numpy())), study


def test_a_second_fit_leaves_the_first_as_it_was():
    samples = scsig.pp.pseudobulk(scsig.datasets.atlas(n_genes=200), "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(samples)
    first = scsig.tl.adjust(samples, method="subtract", copy=True)
    depth = np.arange(1, samples.n_obs + 1)
    samples.layers["deeper"] = samples.X * depth[:, None]
    for _ in range(2):
        scsig.tl.fit_multilevel(samples, layer="deeper", key_added="second")
    pd.testing.assert_frame_equal(samples.obs[first.obs.columns], first.obs)
    assert (
        np.corrcoef(np.log(samples.obs["second_own_size_factor"] / first.obs["size_factor"]), np.log(depth))[0, 1] > 0.9
    )
    scsig.pp.size_factors(samples, layer="deeper")
    scsig.tl.adjust(samples, method="subtract")
    np.testing.assert_array_equal(samples.layers["adjusted"], first.layers["adjusted"])


@pytest.mark.parametrize("uns_merge", [None, "first"])
@pytest.mark.parametrize("other", [scsig.pp.size_factors, scsig.tl.fit_multilevel, lambda part: None])
def test_size_factors_of_two_objects_are_computed_again_after_concat(uns_merge, other):
    samples = scsig.datasets.catalogue(n_genes=200, n_samples=20, n_studies=2, types_per_study=5, missing=0)
    samples.X[10:] *= 30
    parts = [samples[:10].copy(), samples[10:].copy()]
    scsig.pp.size_factors(parts[0])
    other(parts[1])
    joined = ad.concat(parts, join="outer", uns_merge=uns_merge)
    for one in (joined, samples):
        scsig.tl.fit_multilevel(one)
    np.testing.assert_allclose(joined.obs["size_factor"], samples.obs["size_factor"])


def test_size_factors_are_kept_for_a_subset_and_the_users_own_always():
    samples = scsig.datasets.catalogue(n_genes=200, n_samples=20, n_studies=2)
    scsig.pp.size_factors(samples)
    subset = scsig.tl.fit_multilevel(samples[3:, :100].copy(), copy=True)
    np.testing.assert_array_equal(subset.obs["size_factor"], samples.obs["size_factor"][3:])
    samples.obs["size_factor"] = samples.obs["true_size_factor"]
    joined = scsig.tl.fit_multilevel(ad.concat([samples[:10], samples[10:]]), copy=True)
    np.testing.assert_array_equal(joined.obs["size_factor"], samples.obs["true_size_factor"])


@pytest.mark.parametrize(("part", "value"), [("converged", False), ("mean", 136.0), ("sd", np.nan)])
def test_a_fit_that_fails_raises_and_stores_nothing(monkeypatch, part, value):
    def fail(*arguments):
        posterior = fit_block(*arguments)
        getattr(posterior, part)[::5] = value
        return posterior

    fit_block, samples = fit_module.fit_block, catalogue(n_genes=50)
    monkeypatch.setattr(fit_module, "fit_block", fail)
    before = repr(samples)
    with pytest.raises(RuntimeError, match="did not converge for 10 of 50 genes"):
        scsig.tl.fit_multilevel(samples)
    assert repr(samples) == before


@pytest.mark.filterwarnings("ignore:Types of different studies")
def test_what_is_stored_grows_linearly_with_the_types():
    sizes = []
    for n_types in (10, 40):
        samples = catalogue(n_genes=60, n_types=n_types, n_studies=2, types_per_study=n_types, n_samples=3 * n_types)
        scsig.tl.fit_multilevel(samples)
        sizes.append(sum(np.size(table) for table in samples.varm.values()))
    assert sizes[1] <= 4 * sizes[0]


def test_copies_of_a_study_of_one_type_are_trusted_no_more_than_the_typical_study():
    samples = catalogue(n_types=1, n_studies=7, types_per_study=1, n_samples=21)
    studies = {
        name: part.copy() for name in samples.obs["study"].unique() for part in [samples[samples.obs["study"] == name]]
    }
    first = next(iter(studies.values()))
    joined = ad.concat(studies | {"copy": first, "another copy": first}, label="study", index_unique="-")
    scale = scsig.tl.fit_multilevel(joined, copy=True).uns["multilevel"]["study_scale"].set_index("study")["scale"]
    assert scale["copy"] > 0.95 * scale.median()


def test_each_sample_gets_the_effect_of_its_own_study_and_label(reload):
    samples = catalogue(n_types=3, n_studies=3, types_per_study=3, n_samples=45)
    first, second, _ = samples.obs["cell_type"].cat.categories
    samples.obs["cell_type"] = samples.obs["cell_type"].astype(str)
    in_first_study = (samples.obs["study"] == samples.obs["study"].iloc[0]).to_numpy()
    coarse = in_first_study & (samples.obs["cell_type"] == first).to_numpy()
    samples.obs.loc[coarse, "cell_type"] = "parent"
    samples.X[in_first_study, :100] *= 50
    scsig.tl.fit_multilevel(samples, hierarchy={"parent": [first, second]})
    effects = scsig.get.study_effects(reload(samples)[::-1, ::-1]).loc[samples.obs_names, samples.var_names[:100]]
    raised = effects.mean(axis="columns") - effects[~in_first_study].mean(axis=None)
    np.testing.assert_allclose(raised, np.log(50) * in_first_study, atol=0.5)
    with pytest.raises(ValueError, match="no study effects"):
        scsig.get.study_effects(scsig.get.compact_reference(samples))
