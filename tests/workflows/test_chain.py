"""The whole chain on real data."""

import json

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scsig


@pytest.fixture(scope="module")
def kang(real):
    reference = scsig.pp.pseudobulk(real("cells/kang"), "cell_type", sample_key="donor")
    scsig.tl.fit_multilevel(reference)
    scsig.tl.adjust(reference)
    scsig.tl.rank_markers(reference)
    return reference


@pytest.fixture(scope="module")
def finotello(real, kang):
    return scsig.tl.blade(real("bulk/finotello"), kang, copy=True)


def test_textbook_markers_survive_saving(kang, reload):
    markers = scsig.get.markers(reload(kang), n=10).set_index("gene")["cell_type"]
    assert markers[["CD79A", "GNLY", "S100A8"]].tolist() == ["B cells", "NK cells", "CD14+ Monocytes"]


def test_fractions_follow_flow_cytometry(finotello, data_dir, reload):
    groups = json.loads((data_dir / "panel.json").read_text())["references"]["kang"]["groups"]
    estimate = scsig.get.fractions(reload(finotello)).T.groupby(groups).sum().T
    truth = pd.read_csv(data_dir / "bulk" / "finotello_truth.csv", index_col=0)
    estimate, truth = (table.div(table.sum(axis=1), axis=0) for table in (estimate, truth))
    assert np.sqrt(((estimate - truth) ** 2).mean(axis=None)) < 0.105
    assert (estimate.corrwith(truth).drop("DC") > 0.6).all()


def test_counts_and_tpm_agree(finotello, kang):
    from_tpm = scsig.tl.blade(finotello, kang, layer="tpm", purify=False, copy=True)
    assert (scsig.get.fractions(from_tpm) - scsig.get.fractions(finotello)).abs().mean(axis=None) < 0.02


def test_globin_does_not_move_the_fractions(finotello, kang):
    counts = finotello.to_df().astype(float)
    globins = ["HBA1", "HBA2", "HBB"]
    counts[globins] = np.outer(counts.sum(axis=1) * np.linspace(0.3, 1, len(counts)), np.full(3, 1 / 3))
    flooded = scsig.tl.blade(AnnData(counts), kang, purify=False, copy=True)
    assert (scsig.get.fractions(flooded) - scsig.get.fractions(finotello)).abs().max(axis=None) < 0.02


def test_a_mixed_in_cell_line_is_measured_and_leaves_the_fractions(finotello, kang, real):
    line = real("cells/cellbench_celseq2").to_df().sum().reindex(finotello.var_names, fill_value=0)
    blood, share = finotello.to_df(), np.random.default_rng(0).permutation(np.linspace(0, 0.6, finotello.n_obs))
    mixed = blood.mul((1 - share) / blood.sum(axis=1), axis=0) + np.outer(share, line / line.sum())
    tumour = scsig.tl.blade(AnnData(mixed), kang, purify=False, copy=True)
    np.testing.assert_allclose(tumour.obs["blade_unexplained"], share, atol=0.15)
    assert (scsig.get.fractions(tumour) - scsig.get.fractions(finotello)).abs().mean(axis=None) < 0.05


def test_a_sorted_sample_gets_its_own_type(kang, real):
    samples = real("sorted/linsley")
    pure = samples[samples.obs["cell_type"] == "B-cells"][:1].copy()
    scsig.tl.blade(pure, kang, purify=False)
    fractions = scsig.get.fractions(pure).iloc[0]
    assert fractions["B cells"] > 0.9
    assert fractions["CD14+ Monocytes"] < 0.03


def test_blades_published_signature_is_a_reference(real, data_dir):
    files = (data_dir / "files" / f"BLADE_PBMC_signature_{part}_level1.csv" for part in ("mean", "sd"))
    reference = scsig.pp.reference_from_moments(*map(scsig.io.read_signature, files))
    bulk = scsig.tl.blade(real("bulk/hoek"), reference, copy=True)
    truth = pd.read_csv(data_dir / "bulk" / "hoek_truth.csv", index_col=0)
    fractions = scsig.get.fractions(bulk)
    assert bulk.uns["blade"]["pseudo_count_removed"]
    assert fractions["Bcells"].corr(truth["B"]) > 0.7
    assert fractions["Monocytes"].corr(truth["Mono"]) > 0.7
