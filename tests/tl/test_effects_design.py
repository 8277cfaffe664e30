"""Formulas and contrasts: what they mean, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scsig
from scsig._data.source import Source
from scsig.tl._effects_design import read_design

CASES = ("group", "case", "control")
TESTS = ["differential_abundance", "differential_expression"]


@pytest.fixture(scope="module")
def bulk():
    bulk, random = scsig.datasets.cohort(n_genes=400), np.random.default_rng(0)
    scsig.tl.blade(bulk, scsig.tl.fit_multilevel(scsig.datasets.catalogue(n_genes=400), copy=True), purify="cohort")
    index = np.arange(24)
    bulk.obs = bulk.obs.assign(
        age=random.normal(50, 10, 24),
        day=index // 2 % 3 * 7,
        sex=np.where(index // 6 % 2, "m", "f"),
        donor=index // 2,
        plate=index % 2 * 2 + index // 12,
        site=np.where(index == 0, "far", "near"),
        weight=np.where(index == 3, np.nan, index),
        ward=pd.Categorical(np.where(index == 5, None, "a")),
        one=1.0,
    )
    bulk.obs["age.at visit"] = bulk.obs["age.years"] = bulk.obs["age"]
    return bulk


def result(bulk, test, **design):
    table = getattr(scsig.get, test)(getattr(scsig.tl, test)(bulk, **design, copy=True))
    return table.sort_values([name for name in ("gene", "cell_type") if name in table], ignore_index=True)


def estimate(bulk, values, design, contrast, donor_key=None):
    """The contrast's least-squares estimate and t statistic."""
    comparison, _ = read_design(Source(bulk), np.ones(24, bool), design, contrast, donor_key)
    x, y = comparison.adjusted(comparison.exposure), comparison.adjusted(comparison.averaged(values[:, None])[:, 0])
    slope = x @ y / (x @ x)
    return slope * comparison.unit, slope / np.sqrt(np.sum((y - slope * x) ** 2) / comparison.freedom / (x @ x))


def test_contrasts_agree_with_textbook_tests(bulk):
    y, obs = np.random.default_rng(1).normal(size=24), bulk.obs
    case = (obs["group"] == "case").to_numpy()
    expected = y[case].mean() - y[~case].mean(), stats.ttest_ind(y[case], y[~case]).statistic
    for design in "~ group", "0 + group", "~ C(group) + one":
        assert estimate(bulk, y, design, CASES) == pytest.approx(expected)
    assert estimate(bulk, y, "~ group", CASES, "donor")[1] == pytest.approx(
        stats.ttest_rel(y[case], y[~case]).statistic
    )

    donors, male = y.reshape(12, 2).mean(axis=1), (obs["sex"] == "m").to_numpy()
    between = stats.ttest_ind(donors[male[::2]], donors[~male[::2]]).statistic
    assert estimate(bulk, y, "~ group + sex", ("sex", "m", "f"), "donor")[1] == pytest.approx(between)

    line = stats.linregress(obs["age"], y)
    for design, name in ("~ scale(age)", "age"), ("~ age.years", "age.years"), ("~ `age.at visit`", "age.at visit"):
        assert estimate(bulk, y, design, name) == pytest.approx((line.slope, line.slope / line.stderr))

    by_day = pd.Series(y).groupby(obs["day"].to_numpy()).mean()
    assert estimate(bulk, y, "~ day", ("day", "14", 7))[0] == pytest.approx(by_day[14] - by_day[7])
    cells = pd.Series(y).groupby([case, male]).mean()
    difference = cells[True, True] - cells[True, False] - cells[False, True] + cells[False, False]
    for contrast in "group:sex", [CASES, ("sex", "m", "f")]:
        assert estimate(bulk, y, "~ group * sex", contrast)[0] == pytest.approx(difference)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    ("design", "contrast"),
    [("~ age + group", CASES), ("~ age * group", CASES), ("~ age * group", "age"), ("~ age * group", "group:age")],
)
def test_shifting_or_rescaling_a_covariate_changes_no_qvalue(bulk, test, design, contrast):
    moved = bulk.copy()
    moved.obs["age"] = 1e7 + bulk.obs["age"] * 365
    first, second = (result(data, test, design=design, contrast=contrast)["qvalue"] for data in (bulk, moved))
    np.testing.assert_allclose(first, second, atol=1e-3)


@pytest.mark.parametrize("test", TESTS)
def test_swapping_the_groups_or_shuffling_the_samples_changes_only_the_sign(bulk, test):
    first = result(bulk, test, design="~ group", contrast=CASES)
    shuffled = bulk[np.random.default_rng(0).permutation(24)]
    second = result(shuffled, test, design="~ group", contrast=("group", "control", "case"))
    np.testing.assert_allclose(first["qvalue"], second["qvalue"], atol=1e-3)
    np.testing.assert_allclose(first["lower"], -second["upper"], atol=0.02)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "~ age + C(plate) + group"}, r"group.*confounded with 'C\(plate\)':"),
        ({"design": "~ site", "contrast": ("site", "far", "near")}, r"only one sample where obs\['site'\] is 'far'"),
        ({"design": "~ sex", "contrast": ("sex", "m", "f"), "donor_key": "sex"}, r"only one donor where obs\['sex'\]"),
        ({"design": "~ weight + group"}, r"obs\['weight'\] has missing values"),
        ({"design": "~ ward + group"}, r"obs\['ward'\] has missing values"),
        ({"donor_key": "ward"}, r"obs\['ward'\] has missing values"),
        ({"design": "~ np.log(day) + group"}, r"np.log\(day\)' has missing or infinite"),
        (
            {"contrast": ("group", "cases", "control")},
            r"category of obs\['group'\] called 'cases'. Did you mean 'case'",
        ),
        ({"contrast": ("group", "case", "case")}, "with itself"),
        ({"contrast": "group"}, r"obs\['group'\] holds groups"),
        ({"design": "~ group * C(day)", "contrast": "group:day"}, r"obs\['day'\] holds groups"),
        ({"contrast": ("group", "case")}, "must be"),
        ({"contrast": "age"}, "'age', which is not in the design"),
        ({"design": "~ group + sex", "contrast": "group:sex"}, "lacks the term 'group:sex'"),
        ({"design": "~ one", "contrast": "one"}, "same in every sample"),
        ({"design": "~ grop + group"}, "no obs column 'grop'"),
        ({"design": "~ group + (1|donor)"}, "donor_key"),
        ({"design": "age ~ group"}, "nothing before"),
        ({"design": "~ group + poly(age, 21)"}, "too few"),
        ({"level": 90}, "level"),
        ({"key_added": "blade"}, "overwrite"),
    ],
)
def test_a_design_that_cannot_be_fitted_is_refused_with_its_cause(bulk, test, options, message):
    before = list(bulk.uns), list(bulk.obs), list(bulk.var)
    with pytest.raises((ValueError, KeyError), match=message):
        getattr(scsig.tl, test)(bulk, **{"design": "~ group", "contrast": CASES} | options)
    assert before == (list(bulk.uns), list(bulk.obs), list(bulk.var))


def test_a_cohort_must_be_deconvolved_and_keep_its_genes(bulk):
    with pytest.raises(KeyError, match=r"Run `scsig\.tl\.blade` first"):
        scsig.tl.differential_abundance(scsig.datasets.cohort(), design="~ group", contrast=CASES)
    with pytest.raises(ValueError, match="whole transcriptome"):
        scsig.tl.differential_expression(bulk[:, :20], design="~ group", contrast=CASES, copy=True)
