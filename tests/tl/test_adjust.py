"""`tl.adjust`."""

import numpy as np
import pytest

import scsig


@pytest.fixture(scope="module")
def fit():
    samples = scsig.datasets.catalogue(n_genes=150, n_samples=120, n_studies=4, types_per_study=5, study_sd=0.7)
    scsig.tl.fit_multilevel(samples)
    return samples


def split_variance(values, obs):
    """The mean squares of log values between studies and within them, and the deviations within."""
    logs = np.log1p(values)
    in_type, in_unit = (
        logs.groupby([obs[key] for key in keys], observed=True).transform("mean")
        for keys in (["cell_type"], ["cell_type", "study"])
    )
    return np.nanmean((in_unit - in_type) ** 2), (logs - in_unit).to_numpy()


def correlation(one, other):
    both = ~np.isnan(one + other)
    return np.corrcoef(one[both], other[both])[0, 1]


@pytest.mark.parametrize(("method", "kept"), [("predictive", 0.0), ("subtract", 1.0)])
def test_study_effects_go_and_only_subtraction_keeps_the_sample(fit, method, kept):
    between, deviation = split_variance(fit.to_df().div(fit.obs["size_factor"], axis="index"), fit.obs)
    adjusted = scsig.tl.adjust(fit, method=method, copy=True).to_df("adjusted")
    between_after, deviation_after = split_variance(adjusted, fit.obs)
    assert between_after < 0.1 * between
    assert correlation(deviation, deviation_after) == pytest.approx(kept, abs=0.04)
    assert adjusted.isna().to_numpy().sum() == (np.isnan(fit.X).sum() if method == "subtract" else 0)


@pytest.mark.parametrize("interval", [0.5, 0.8])
def test_draws_fill_the_central_interval_and_stay_within_it(fit, interval):
    adjusted = scsig.tl.adjust(fit, interval=interval, copy=True)
    draws = adjusted.layers["adjusted"][(fit.obs["cell_type"] == "B").to_numpy()]
    mean, sd, spread = (fit.varm[f"multilevel_{part}"]["B"].to_numpy() for part in ("mean", "sd", "overdispersion"))
    random = np.random.default_rng(0)
    expected = np.exp(random.normal(mean, sd, (5000, fit.n_vars)))
    exact = random.negative_binomial(1 / spread, 1 / (1 + spread * expected))
    below, up_to = ((compare(exact[:, None], draws)).mean(axis=0) for compare in (np.less, np.less_equal))
    tail = (1 - interval) / 2
    assert np.mean((up_to < tail - 0.03) | (below > 1 - tail + 0.03)) < 0.025
    np.testing.assert_allclose(
        np.quantile(below, [0.05, 0.5, 0.95]), tail + interval * np.array([0.05, 0.5, 0.95]), atol=0.025
    )


def test_the_seed_alone_decides_the_draws(fit, contain):
    expected = scsig.tl.adjust(fit, copy=True).layers["adjusted"]
    data, where = contain(reversed_fit := fit[::-1, ::-1].copy())
    scsig.tl.adjust(data, **where)
    np.testing.assert_array_equal(reversed_fit.layers["adjusted"][::-1, ::-1], expected)
    assert (scsig.tl.adjust(fit, rng=1, copy=True).layers["adjusted"] != expected).mean() > 0.9


def test_a_lone_study_adds_no_scatter():
    samples = scsig.datasets.catalogue(n_genes=100, n_studies=1, types_per_study=5)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.adjust(samples)
    scaled = samples.to_df().div(samples.obs["size_factor"], axis="index")
    before, after = (split_variance(values, samples.obs)[1].std() for values in (scaled, samples.to_df("adjusted")))
    assert 0.5 * before < after < before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "combat"}, "must be one of"),
        ({"interval": 80}, "at most 1"),
        ({"key_added": "multilevel"}, "overwrite"),
    ],
)
def test_bad_options_are_refused(fit, options, message):
    with pytest.raises(ValueError, match=message):
        scsig.tl.adjust(fit, **options)
