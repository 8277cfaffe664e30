import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import scsig
from scsig._papers.signature import TypeSummary, against_the_rest


@pytest.fixture
def samples():
    return scsig.datasets.catalogue(n_genes=400)


def share_of_true_markers(signature, samples):
    return np.mean(signature.idxmax(axis=1) == samples.var["marker_of"][signature.index].astype(object))


def test_tests_match_scipy():
    values, types = np.random.default_rng(0).lognormal(3, 1, (12, 30)), np.arange(12) % 3
    values[0, :5] = np.nan
    fold_change, q_values = against_the_rest(TypeSummary.of(values, types))
    totals = np.array([np.nanmean(values[types == position], axis=0).sum() for position in range(3)])
    logs = np.log2(1 + values * 1e6 / totals[types, None])
    test = stats.ttest_ind(logs[types == 0], logs[types != 0], equal_var=False, nan_policy="omit")
    np.testing.assert_allclose(q_values[:, 0], stats.false_discovery_control(test.pvalue))
    np.testing.assert_allclose(fold_change[:, 0], np.nanmean(logs[types == 0], 0) - logs[types != 0].mean(0))


@pytest.mark.parametrize(("layer", "method"), [(None, "cibersortx"), ("adjusted", "cibersortx"), (None, "markers")])
def test_finds_the_true_markers_and_their_levels(samples, layer, method):
    scsig.tl.fit_multilevel(samples)
    scsig.tl.adjust(samples)
    scsig.tl.rank_markers(samples)
    signature = scsig.tl.signature(samples, n_genes=52, layer=layer, method=method)
    assert signature.shape == (52, 5)
    assert share_of_true_markers(signature, samples) > 0.95
    assert signature.idxmax(axis=1).value_counts().between(10, 11).all()
    assert np.abs(np.log(signature) - samples.varm["true_log_mean"].loc[signature.index]).stack().median() < 0.25


def test_range_keeps_the_lowest_condition_number(samples):
    longest = scsig.tl.signature(samples, n_genes=60)
    best = min(range(10, 61), key=lambda size: np.linalg.cond(longest[:size]))
    pd.testing.assert_frame_equal(scsig.tl.signature(samples, n_genes=(10, 60)), longest[:best])


def test_order_and_container_do_not_matter(samples, contain):
    data, where = contain(samples[::-1, ::-1].copy())
    pd.testing.assert_frame_equal(
        scsig.tl.signature(data, n_genes=40, **where), scsig.tl.signature(samples, n_genes=40)
    )


def test_zeros_of_an_outer_join_count_as_unmeasured():
    samples = scsig.datasets.catalogue(n_genes=400, missing=0.3, depth=1e7)
    expected = scsig.tl.signature(samples, n_genes=50)
    samples.X = sparse.csr_array(np.nan_to_num(samples.X))
    found = scsig.tl.signature(samples, n_genes=50)
    pd.testing.assert_frame_equal(found, expected, rtol=0.01)
    samples.obs = samples.obs.rename(columns={"study": "lab"})
    pd.testing.assert_frame_equal(scsig.tl.signature(samples, n_genes=50, study_key="lab"), found)
    scsig.tl.fit_multilevel(samples, study_key="lab")
    pd.testing.assert_frame_equal(scsig.tl.signature(samples, n_genes=50), found)


def test_one_sample_per_type_warns_and_works(samples):
    thin = samples[~samples.obs["cell_type"].duplicated()]
    with pytest.warns(UserWarning, match="fold change alone"):
        assert share_of_true_markers(scsig.tl.signature(thin, n_genes=20, q_value=1e-6), samples) > 0.9


def test_too_few_genes_are_reported(samples):
    with pytest.warns(UserWarning, match="of 2,000 asked for"):
        assert len(scsig.tl.signature(samples, n_genes=2000)) < 400


def test_bad_input_is_refused(samples):
    with pytest.raises(ValueError, match="two cell types"):
        scsig.tl.signature(samples[samples.obs["cell_type"] == "B"], n_genes=10)
    for n_genes in (2, 10.5, (30, 20)):
        with pytest.raises(ValueError, match="n_genes"):
            scsig.tl.signature(samples, n_genes=n_genes)
    samples.layers["counts"], samples.X = samples.X, np.log1p(samples.X)
    with pytest.raises(ValueError, match="layer='counts'"):
        scsig.tl.signature(samples, n_genes=10)
