import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

import scsig
from scsig.metrics import score_fractions, score_purification


@pytest.fixture
def pair():
    tables = np.random.default_rng(0).dirichlet(np.ones(4), (2, 6))
    return [pd.DataFrame(table, list("abcdef"), ["B", "T/NK", "Mono", "DC"]) for table in tables]


@pytest.mark.parametrize(
    ("by", "row", "pick"),
    [
        ("cell_type", "B", lambda table: table["B"]),
        ("sample", "c", lambda table: table.loc["c"]),
        ("all", "all", lambda table: pd.Series(table.to_numpy().ravel())),
    ],
)
def test_fraction_scores_match_scipy(pair, by, row, pick):
    estimated, truth = pair
    estimated.loc["c", "B"] = np.nan
    known = pick(estimated).notna()
    ours, theirs = pick(estimated)[known], pick(truth)[known]
    expected = [
        np.mean(np.abs(ours - theirs)),
        np.sqrt(np.mean((ours - theirs) ** 2)),
        jensenshannon(ours, theirs, base=2) ** 2,
        stats.pearsonr(ours, theirs).statistic,
        stats.spearmanr(ours, theirs).statistic,
    ]
    stored = truth.rename(columns={"T/NK": "T%2FNK"})
    np.testing.assert_allclose(score_fractions(estimated.iloc[::-1, ::-1], stored, by=by).loc[row], expected)


def test_constant_estimate_has_no_correlation(pair):
    scores = score_fractions(0 * pair[0] + 0.1, pair[1])
    assert scores[["pearson", "spearman"]].isna().all(axis=None)
    assert scores["rmse"].notna().all()


def test_missing_type_is_named(pair):
    with pytest.raises(ValueError, match="lacks 'DC'"):
        score_fractions(pair[0].drop(columns="DC"), pair[1])


def test_purification_scores_expose_an_answer_that_ignores_the_bulk():
    bulk, log_mean, _ = scsig.datasets.blade_simulation(n_types=3, sigma=0.3)
    truth, prior = bulk.to_df("true_type_1"), np.exp(log_mean["type_1"])
    in_other_units = truth.mul(np.arange(1, 21), axis=0)
    scores = score_purification(in_other_units, truth, prior=prior[::-1], bulk=bulk)
    np.testing.assert_allclose(scores.loc["purified"], [1, 1, 0, 1], atol=1e-9)
    assert scores.loc["prior", "r_across_genes"] > 0.97
    assert scores.loc["prior", "log_rmse"] == pytest.approx(0.3, rel=0.12)
    assert scores.loc["prior", "r_across_samples"] == 0
    assert 0.1 < scores.loc["bulk", "r_across_samples"] < 0.6


def test_purification_scores_only_what_all_inputs_have():
    bulk = scsig.datasets.cohort(n_genes=100)
    purified, truth = bulk.to_df("true_B"), bulk.to_df("true_T")
    expected = score_purification(purified, truth.iloc[1:, 10:], bulk=bulk)
    purified.iloc[:, :10] = truth.iloc[0] = np.nan
    pd.testing.assert_frame_equal(score_purification(purified, truth, bulk=bulk), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="negative"):
        score_purification(np.log(purified) - 10, truth)
