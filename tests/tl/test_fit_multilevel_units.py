"""The fit takes counts, whole or estimated, and refuses expression in any other unit."""

import anndata as ad
import numpy as np
import pytest

import scsig

N_GENES = 600
LENGTHS = np.random.default_rng(1).lognormal(0, 0.5, N_GENES)


def counts_at(depth):
    """Six samples of three types, whose genes have about `depth` counts on average."""
    random = np.random.default_rng(0)
    expression = np.exp(random.normal(-3, 2.5, N_GENES) + random.normal(0, 1, (3, N_GENES)))
    return random.poisson(depth * expression.repeat(2, axis=0) * random.uniform(0.7, 1.4, (6, 1))).astype(float)


def as_samples(values):
    return ad.AnnData(values, obs={"cell_type": list("aabbcc")})


def shares(counts):
    return counts / counts.sum(axis=1, keepdims=True)


OTHER_UNITS = {
    "CPM": lambda: 1e6 * shares(counts_at(1000)),
    "CPM, rounded": lambda: (1e6 * shares(counts_at(10))).round(),
    "CPM of deep samples, rounded": lambda: (1e6 * shares(counts_at(100_000))).round(),
    "CPM of some genes": lambda: 1e6 * shares(counts_at(10))[:, ::2],
    "FPKM": lambda: 1e6 * shares(counts_at(10)) / LENGTHS,
    "FPKM of deep samples": lambda: 3e5 * shares(counts_at(100_000)) / LENGTHS,
    "FPKM of shallow samples, rounded": lambda: (8 * counts_at(10) / LENGTHS).round(),
    "shares": lambda: shares(counts_at(1000)),
    "means per cell": lambda: counts_at(1000) / np.array([[50], [80], [300], [120], [60], [200]]),
}
ESTIMATES = {
    "a little off": lambda counts, random: counts * random.uniform(0.9, 1.1, counts.shape),
    "with shared reads": lambda counts, random: counts + random.random(counts.shape) * (random.random(N_GENES) < 0.05),
    "summed over rounded transcripts": lambda counts, random: counts + random.uniform(0, 0.003, counts.shape),
    "less ambient RNA": lambda counts, random: np.fmax(counts - 0.3 * random.random(counts.shape), 0),
    "thinned to one total": lambda counts, random: random.multinomial(3000, shares(counts)).astype(float),
}


@pytest.mark.parametrize("unit", OTHER_UNITS)
def test_other_units_are_refused_and_make_a_reference_from_profiles(unit):
    samples = as_samples(OTHER_UNITS[unit]())
    with pytest.raises(ValueError, match=r"Counts are needed.*reference_from_profiles"):
        scsig.tl.fit_multilevel(samples)
    assert not samples.uns
    assert "multilevel" in scsig.pp.reference_from_profiles(samples).uns


@pytest.mark.parametrize("depth", [10, 1000])
@pytest.mark.parametrize("estimate", ESTIMATES)
def test_estimated_counts_are_fitted(estimate, depth):
    counts = counts_at(depth)
    samples = as_samples(ESTIMATES[estimate](counts, np.random.default_rng(0)))
    scsig.tl.fit_multilevel(samples)
    assert np.corrcoef(np.exp(samples.varm["multilevel_mean"]["a"]), counts[:2].sum(axis=0))[0, 1] > 0.95


def test_high_values_without_a_floor_are_fitted_only_with_replicates():
    counts = counts_at(100_000)
    samples = as_samples(0.97 * counts[:, counts.min(axis=0) > 100])
    with pytest.raises(ValueError, match=r"do not gather near 1.*reference_from_profiles.*assume_counts"):
        scsig.tl.fit_multilevel(samples[::2].copy())
    scsig.tl.fit_multilevel(samples)
    assert np.corrcoef(samples.varm["multilevel_mean"]["a"], np.log(samples.X[0]))[0, 1] > 0.99


@pytest.mark.parametrize("name", ["colon_atlas_markers_ref", "retina_guo_ref1", "brain_allen_ref"])
@pytest.mark.parametrize("every", [1, 7])
def test_published_mean_profiles_are_refused_whole_and_in_part(real, name, every):
    with pytest.raises(ValueError, match="reference_from_profiles"):
        scsig.tl.fit_multilevel(real(f"bed/references/{name}")[:, ::every].copy())


def test_one_study_in_cpm_is_named_among_counts():
    studies = {"raw": as_samples(counts_at(1000)), "published": as_samples(OTHER_UNITS["CPM"]())}
    with pytest.raises(ValueError, match="Study 'published': Counts are needed"):
        scsig.tl.fit_multilevel(scsig.pp.concat_studies(studies))


def test_a_pseudobulk_that_was_normalised_is_refused_with_its_layer_of_counts():
    samples = scsig.pp.pseudobulk(scsig.datasets.atlas(n_studies=1, n_genes=100, missing=0), "cell_type")
    samples.layers["counts"], samples.X = samples.X, 1e6 * shares(samples.X)
    with pytest.raises(ValueError, match="layer='counts'"):
        scsig.tl.fit_multilevel(samples)


def test_users_vouch_for_counts_with_true_and_not_with_false():
    samples = as_samples(OTHER_UNITS["CPM"]())
    samples.uns["assume_counts"] = False
    with pytest.raises(ValueError, match="assume_counts"):
        scsig.tl.fit_multilevel(samples)
    samples.uns["assume_counts"] = True
    scsig.tl.fit_multilevel(samples)
    assert np.isfinite(samples.varm["multilevel_mean"]).all(axis=None)
