import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig._normalisation.depth import compute_size_factors


def simulate(totals, n_genes=6000, seed=0):
    """Return counts of three types, each with its own high genes, and the true relative depths."""
    random = np.random.default_rng(seed)
    base = random.lognormal(0, 2, n_genes)
    base /= base.sum()
    types = base * np.where(random.random((3, n_genes)) < 0.05, 8, 1)
    expected = types[np.arange(len(totals)) % 3] * np.array(totals)[:, None]
    return random.poisson(expected * random.gamma(30, 1 / 30, expected.shape)).astype(float), np.array(totals, float)


def log_error(size_factor, depth):
    error = np.log(size_factor / depth)
    return error - np.median(error)


@pytest.mark.parametrize(("name", "expected"), [("bulk/finotello", "finotello"), ("sorted/hoek", "sorted_hoek")])
def test_tmm_matches_edger(real, data_dir, name, expected, contain):
    adata = real(name)
    edger = pd.read_csv(data_dir / "expected" / f"edger_factors_{expected}.csv", index_col=0).loc[adata.obs_names]
    data, where = contain(adata)
    scsig.pp.size_factors(data, **where)
    np.testing.assert_allclose(adata.obs["tmm_factor"], edger["TMM"], atol=1e-6)
    size = edger["TMM"] * edger["lib_size"]
    np.testing.assert_allclose(adata.obs["size_factor"], size / np.exp(np.log(size).mean()), rtol=1e-6)


def test_panels_are_on_the_scale_of_whole_transcriptomes():
    counts, depth = simulate(np.geomspace(1e6, 2e7, 12))
    counts[:3, 500:] = np.nan
    counts[3:6, :3000] = np.nan
    assert np.abs(log_error(compute_size_factors(counts)[1], depth)).max() < 0.06


def test_samples_without_shared_genes_are_linked_through_others():
    counts, depth = simulate([1e6, 1e7, 3e6, 2e7])
    for row, (start, stop) in zip(counts, [(0, 2500), (2000, 3800), (3400, 5000), (4600, 6000)], strict=True):
        row[:start] = row[stop:] = np.nan
    assert np.abs(log_error(compute_size_factors(counts)[1], depth)).max() < 0.08


def test_samples_with_nothing_in_common_go_by_their_average_gene():
    counts = np.array([[10, 30, np.nan, np.nan], [np.nan, np.nan, 70, 90]])
    np.testing.assert_allclose(compute_size_factors(counts)[1], [0.5, 2])


@pytest.mark.parametrize("deepest", [3e3, 1e5, 1e7])
def test_a_row_of_one_cell_is_not_overrated(deepest):
    counts, depth = simulate(np.geomspace(500, deepest, 30))
    error = log_error(compute_size_factors(counts)[1], depth)
    assert np.abs(error).max() < 0.3
    assert abs(error[:6].mean() - error[-6:].mean()) < 0.12


def test_real_samples_keep_their_depth_when_genes_or_reads_are_taken_away(real):
    counts = np.array(real("sorted/hoek").X, dtype=float)
    depth, random = compute_size_factors(counts)[1], np.random.default_rng(0)
    counts[:8, random.permutation(counts.shape[1])[1500:]] = np.nan
    counts[8:16], depth[8:16] = random.binomial(counts[8:16].astype(int), 2e-4), depth[8:16] * 2e-4
    error = log_error(compute_size_factors(counts)[1], depth)
    assert np.abs(error[:8]).max() < 0.2
    assert np.abs(error[8:16]).max() < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_order_and_precision_do_not_matter(seed):
    counts, _ = simulate(np.geomspace(1e3, 1e7, 15), n_genes=1500, seed=seed)
    random = np.random.default_rng(seed)
    counts[random.random(counts.shape) < 0.3] = np.nan
    rows, genes = random.permutation(15), random.permutation(1500)
    shuffled = compute_size_factors(counts[rows][:, genes].astype(np.float32))[1]
    np.testing.assert_allclose(shuffled, compute_size_factors(counts)[1][rows], rtol=1e-9)


def test_an_empty_sample_is_named_and_leaves_the_others_alone(reload):
    counts, _ = simulate([1e6, 2e6, 3e6, 0])
    adata = ad.AnnData(counts)
    with pytest.warns(UserWarning, match="no counts.*'3'"):
        scsig.pp.size_factors(adata)
    np.testing.assert_allclose(reload(adata).obs["size_factor"], [*compute_size_factors(counts[:3])[1], 0])


def test_tiny_tables():
    np.testing.assert_allclose(compute_size_factors(np.array([[5.0, 0]])), [[1], [1]])
    np.testing.assert_allclose(compute_size_factors(np.array([[10.0], [40]]))[1], [0.5, 2])
    np.testing.assert_allclose(compute_size_factors(np.array([[1.0, 0], [0, 4]]))[1], [0.5, 2])


def test_logarithms_are_refused_and_nothing_is_written():
    adata = ad.AnnData(np.log1p(simulate([1e6, 1e6])[0]))
    with pytest.raises(ValueError, match="log-normalised"):
        scsig.pp.size_factors(adata)
    assert adata.obs.columns.empty
    assert not adata.uns
