"""Designs that users bring, on real data: unlinked studies, thin types, scaled cells and unmatched labels."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scsig
from scsig._data.source import Source
from scsig._reference.reference import load_reference

pytestmark = pytest.mark.filterwarnings("ignore:Found no marker")

# The grouping is model-labelled.
LABELS = {
    "B": ["B", "B cells", "Plasma cells"],
    "CD4": ["Naive CD4 T", "Memory CD4 T", "T cells CD4 conv", "Tregs", "CD4 T cells"],
    "CD8": ["CD8 T", "T cells CD8", "CD8 T cells"],
    "DC": ["DC", "mDC", "Dendritic cells"],
    "Mono": ["CD14+ Mono", "FCGR3A+ Mono", "Monocytes", "CD14+ Monocytes", "FCGR3A+ Monocytes"],
    "NK": ["NK", "NK cells"],
}
GROUP_OF = {label: group for group, labels in LABELS.items() for label in labels}
SIX = list(LABELS)
LINEAGE = {"CD4": "T or NK", "CD8": "T or NK", "NK": "T or NK", "DC": "Myeloid", "Mono": "Myeloid"}


def with_six_labels(cells):
    cells = cells[cells.obs["cell_type"].isin(GROUP_OF)].copy()
    cells.obs["cell_type"] = cells.obs["cell_type"].astype(str).map(GROUP_OF)
    return cells


def summed(cells, **keys):
    return scsig.pp.pseudobulk(cells, "cell_type", **keys)


def fitted(samples, **options):
    return scsig.tl.fit_multilevel(samples, copy=True, **options)


def sure_markers(reference, **options):
    markers = scsig.get.markers(scsig.tl.rank_markers(reference, copy=True, **options))
    return markers[markers["lower_bound"] > 0]


def overlap(markers, others):
    """The share of `others` that `markers` has, for the same type."""
    return len(markers.merge(others, on=["cell_type", "gene"])) / len(others)


@pytest.fixture(scope="module")
def cells(real):
    return with_six_labels(real("cells/pbmc3k"))


@pytest.fixture(scope="module")
def alone(cells):
    return fitted(summed(cells))


@pytest.fixture(scope="module")
def deconvolve(real):
    bulk = real("bulk/finotello")
    return lambda reference, **options: scsig.tl.blade(bulk, reference, layer="tpm", purify=False, copy=True, **options)


@pytest.fixture(scope="module")
def fractions_alone(alone, deconvolve):
    return scsig.get.fractions(deconvolve(alone))


@pytest.fixture(scope="module")
def cytometry_error(data_dir):
    truth = pd.read_csv(data_dir / "bulk" / "finotello_truth.csv", index_col=0)

    def error(fractions, merged=None):
        found, true = (table[SIX].div(table[SIX].sum(axis=1), axis=0) for table in (fractions, truth))
        return np.sqrt(((found - true).T.rename(merged or {}).groupby(level=0).sum() ** 2).mean(axis=None))

    return error


@pytest.fixture(scope="module")
def with_tumour(real, cells):
    lines = real("cells/cellbench_dropseq")
    tumour = summed(lines[lines.obs["cell_type"] == "H1975"])
    return fitted(scsig.pp.concat_studies({"blood": summed(cells), "tumour": tumour}))


@pytest.fixture(scope="module")
def sorted_cells(real):
    samples = real("sorted/blood_studies")
    return lambda *types: samples[samples.obs["cell_type"].isin(types)].copy()


@pytest.fixture(scope="module")
def with_sorted(cells, sorted_cells):
    return fitted(scsig.pp.concat_studies({"cells": summed(cells), "sorted": sorted_cells("B", "Neutrophil")}))


@pytest.fixture(scope="module")
def hao_and_kang(real):
    hao, kang = (with_six_labels(real(f"cells/{name}")) for name in ("hao", "kang"))
    return fitted(scsig.pp.concat_studies({"hao": summed(hao), "kang": summed(kang, sample_key="donor")}))


@pytest.fixture(scope="module")
def with_poor_cells(cells):
    random = np.random.default_rng(0)
    poor = cells[random.choice(cells.n_obs, 80, replace=False)].copy()
    poor.X = sparse.csr_matrix(random.binomial(poor.to_df().round().astype(int), 0.15).astype(np.float32))
    poor.obs["cell_type"] = "Poor"
    with pytest.warns(UserWarning, match="no profile of their own.*: 'Poor'\\."):
        return fitted(summed(ad.concat([cells, poor], index_unique="-")))


def test_true_labels_give_textbook_markers_and_no_bursts(cells, alone):
    markers = sure_markers(alone)
    assert len(markers) >= 80
    top = markers[markers["rank"] <= 5].set_index("gene")["cell_type"]
    textbook = {
        "MS4A1": "B",
        "CD79A": "B",
        "LEF1": "CD4",
        "CD8A": "CD8",
        "FCER1A": "DC",
        "S100A8": "Mono",
        "GNLY": "NK",
    }
    assert top.reindex(textbook).to_dict() == textbook
    counts = cells[:, markers["gene"]].to_df().groupby(cells.obs["cell_type"], observed=True)
    in_one_cell = (counts.max() > 0.5 * counts.sum()).stack()[
        list(zip(markers["cell_type"], markers["gene"], strict=True))
    ]
    assert in_one_cell.mean() < 0.02  # A marker of a few cells within a small type may still qualify.
    assert not {"CDKN2A", "ABCC10", "RAD51B"} & set(markers["gene"])


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("pbmc3k", {}),
        ("hao", {}),
        ("kang", {"sample_key": "donor"}),
        ("kang_interferon", {"sample_key": "donor"}),
        ("cellbench_celseq2", {}),
        ("cellbench_dropseq", {}),
        ("pancreas", {"study_key": "study"}),
    ],
)
def test_shuffled_labels_give_at_most_two_sure_markers(real, name, keys):
    cells = real(f"cells/{name}")
    for seed in range(2):
        cells.obs["cell_type"] = np.random.default_rng(seed).permutation(cells.obs["cell_type"].to_numpy())
        reference = fitted(summed(cells, **keys))
        assert len(sure_markers(reference)) <= 2
        assert not load_reference(Source(reference)).lacks_profile.any()


@pytest.mark.parametrize(("label", "n_red_cells"), [("CD4 T cells", 13), ("CD14+ Monocytes", 8)])
def test_a_few_foreign_cells_in_one_type_are_no_markers_against_types_too_small_to_have_any(real, label, n_red_cells):
    cells = real("cells/kang_interferon")
    labels = np.random.default_rng(0).permutation(cells.obs["cell_type"].to_numpy())
    labels[np.flatnonzero(cells[:, "HBB"].to_df()["HBB"] > 50)[:n_red_cells]] = label
    cells.obs["cell_type"] = labels
    assert not {"HBB", "HBA1", "HBA2"} & set(sure_markers(fitted(summed(cells, sample_key="donor")))["gene"])


def test_one_deeply_sequenced_cell_is_no_type_with_sure_markers(real):
    cells = real("cells/pancreas")
    labels = np.random.default_rng(0).permutation(cells.obs["cell_type"].to_numpy(dtype=object))
    deep = cells[cells.obs["study"] == "fluidigmc1"].to_df()
    labels[cells.obs_names == deep["ALDOC"].idxmax()] = "Alone"
    cells.obs["cell_type"] = labels
    assert len(sure_markers(fitted(summed(cells, study_key="study")))) <= 2


def test_cells_scaled_to_a_million_are_no_surer_than_their_counts(cells, alone):
    scaled = cells.copy()
    scaled.X = sparse.csr_matrix(sparse.diags(1e6 / np.ravel(cells.X.sum(axis=1))) @ cells.X)
    reference = fitted(summed(scaled))
    found, expected = (sure_markers(one).query("lower_bound > 1") for one in (reference, alone))
    assert len(found) == pytest.approx(len(expected), rel=0.25)
    assert overlap(found, expected) > 0.7
    assert len(load_reference(Source(reference)).cell_counts.cell_type) == 0


def test_an_unlinked_study_leaves_the_markers_of_the_other(alone, with_tumour):
    found, expected = sure_markers(with_tumour, cell_types=SIX), sure_markers(alone)
    assert min(overlap(found, expected), overlap(expected, found)) > 0.9
    reference = load_reference(Source(with_tumour), nodes=["CD4", "CD8", "H1975"])
    assert np.nanmedian(reference.contrast_sd(0, 2) / reference.contrast_sd(0, 1)) > 1.3


def test_two_pbmc_studies_stay_near_their_data(hao_and_kang):
    scaled = (hao_and_kang.to_df() + 1).div(hao_and_kang.obs["size_factor"], axis="index")
    assert (hao_and_kang.varm["multilevel_mean"].max(axis="columns") < np.log(scaled.max()) + 1).all()
    markers = sure_markers(hao_and_kang)
    assert markers["second_fold_change"].max() < 15
    assert markers.set_index("gene").loc[["CD79A", "CD8A", "GNLY"], "cell_type"].tolist() == ["B", "CD8", "NK"]


def test_a_sorted_parent_leaves_the_markers_of_its_children(cells, alone, sorted_cells):
    joined = scsig.pp.concat_studies({"cells": summed(cells), "sorted": sorted_cells("T")})
    markers = sure_markers(fitted(joined, hierarchy={"T": ["CD4", "CD8"]}))
    assert "CD8A" in markers.query("cell_type == 'CD8'")["gene"].tolist()
    assert overlap(markers, sure_markers(alone)) > 0.9


def test_sorted_samples_leave_the_contrasts_and_sizes_of_cells(alone, with_sorted):
    among_cells = ["CD4", "CD8", "DC", "Mono", "NK"]
    found, expected = (sure_markers(one, cell_types=among_cells) for one in (with_sorted, alone))
    assert len(found) >= len(expected)
    assert overlap(found, expected) > 0.8
    joined, single = (load_reference(Source(one)) for one in (with_sorted, alone))
    expressed = single.mean.min(axis=1) > 3
    together, apart = joined.of_genes(joined.genes.get_indexer(single.genes[expressed])), single.of_genes(expressed)
    for pair in ((0, 1), (1, 2), (2, 4)):
        assert np.quantile(together.contrast_sd(*pair) / apart.contrast_sd(*pair), 0.9) < 1.05
    # B cells, which link the studies, hardly express CD3D, and must not decide how much of it T cells have.
    shift = pd.Series(joined.mean[:, 1], joined.genes) - pd.Series(single.mean[:, 1], single.genes)
    assert shift["CD3D"] == pytest.approx(shift[single.genes[expressed]].median(), abs=np.log(20))
    assert list(joined.cell_types[joined.cell_counts.cell_type]) == SIX
    difference = joined.cell_counts.log_counts_per_cell - single.cell_counts.log_counts_per_cell
    assert np.ptp(difference) < 0.2


def test_means_per_cell_are_sent_to_reference_from_profiles(cells, real):
    for source in (cells, real("cells/cellbench_celseq2")):
        means = source.to_df().groupby(source.obs["cell_type"], observed=True).mean()
        with pytest.raises(ValueError, match="reference_from_profiles"):
            fitted(ad.AnnData(means, obs={"obs_names": means.index, "cell_type": means.index}))


@pytest.mark.parametrize("name", ["bed/references/lung_xing_states", "bed/references/ovary_hippen_ref"])
def test_published_mean_profiles_are_sent_to_reference_from_profiles(real, name):
    profiles = real(name)
    for some in (profiles, profiles[:, ::3], profiles[:1]):
        with pytest.raises(ValueError, match="reference_from_profiles"):
            fitted(some.copy())


def test_unmatched_labels_are_named_and_mapped(real):
    studies = {name: summed(real(f"cells/{name}")) for name in ("pbmc3k", "hao", "kang")}
    with pytest.warns(UserWarning, match="look alike.*NK = NK cells.*label_mapping"):
        reference = fitted(scsig.pp.concat_studies(studies))
    mapping = scsig.get.label_mapping(reference)
    group = mapping["label"].map(GROUP_OF).fillna(mapping["label"])
    assert (group.groupby(mapping["proposed"]).nunique() == 1).all()
    scsig.pp.harmonize_cell_types(reference, mapping)
    n_studies = reference.obs.groupby("cell_type", observed=True)["study"].nunique()
    assert set(n_studies.index[n_studies == 3].map(GROUP_OF)) == set(SIX)


def test_unrelated_types_of_two_studies_are_not_matched(with_tumour):
    mapping = scsig.get.label_mapping(with_tumour)
    assert mapping["label"].equals(mapping["proposed"])


def test_only_the_poor_cells_lack_a_profile(with_poor_cells):
    reference = load_reference(Source(with_poor_cells))
    assert list(reference.cell_types[reference.lacks_profile]) == ["Poor"]


def test_poor_cells_leave_the_markers_of_the_other_types(alone, with_poor_cells):
    assert overlap(sure_markers(with_poor_cells), sure_markers(alone)) > 0.9


@pytest.mark.parametrize(("size", "expected"), [(1, ["Between"]), (0.5, [])])
def test_doublets_lack_a_profile_and_cells_between_two_types_do_not(cells, size, expected):
    first, second = (cells[cells.obs["cell_type"] == name][:40].copy() for name in ("B", "CD4"))
    both = (first.X + second.X).toarray().round().astype(int)
    first.X = sparse.csr_matrix(np.random.default_rng(0).binomial(both, size).astype(np.float32))
    first.obs["cell_type"] = "Between"
    with warnings.catch_warnings(action="ignore"):
        reference = fitted(summed(ad.concat([cells, first], index_unique="-")))
    assert list(reference.uns["multilevel"]["lacks_profile"]) == expected


def test_a_second_fit_leaves_the_fractions_of_the_first(alone, deconvolve, fractions_alone):
    twice = alone.copy()
    twice.layers["other"] = twice.X * np.arange(1, 7)[:, None]
    scsig.tl.fit_multilevel(twice, layer="other", key_added="second")
    pd.testing.assert_frame_equal(scsig.get.fractions(deconvolve(twice)), fractions_alone)


def test_an_unlinked_tumour_leaves_the_fractions_of_blood(with_tumour, deconvolve, fractions_alone):
    fractions = scsig.get.fractions(deconvolve(with_tumour))
    assert fractions["H1975"].max() < 0.02
    assert (fractions[SIX] - fractions_alone).abs().mean(axis=None) < 0.02


def test_two_pbmc_studies_deconvolve(hao_and_kang, deconvolve, cytometry_error):
    assert cytometry_error(scsig.get.fractions(deconvolve(hao_and_kang))) < 0.1


def test_sorted_samples_do_not_worsen_the_lineages(with_sorted, deconvolve, fractions_alone, cytometry_error):
    fractions = scsig.get.fractions(deconvolve(with_sorted))
    assert fractions.attrs["kind"] == "cells"
    assert cytometry_error(fractions, LINEAGE) < cytometry_error(fractions_alone, LINEAGE) + 0.01


def test_sorted_samples_do_not_worsen_the_fractions(with_sorted, deconvolve, fractions_alone, cytometry_error):
    fractions = scsig.get.fractions(deconvolve(with_sorted))
    assert cytometry_error(fractions) < cytometry_error(fractions_alone) + 0.01


def test_poor_cells_get_next_to_nothing(with_poor_cells, deconvolve):
    assert scsig.get.fractions(deconvolve(with_poor_cells))["Poor"].max() < 0.02


def test_a_type_of_three_cells_gets_an_interval_that_covers(cells, deconvolve, data_dir):
    is_b = (cells.obs["cell_type"] == "B").to_numpy()
    lower, upper = scsig.get.fraction_intervals(deconvolve(fitted(summed(cells[~is_b | (is_b.cumsum() <= 3)]))))
    truth = pd.read_csv(data_dir / "bulk" / "finotello_truth.csv", index_col=0)["B"]
    assert truth.between(lower["B"], upper["B"]).mean() > 0.75


@pytest.mark.parametrize("cell_type", ["NK", "Mono"])
def test_intervals_allow_for_markers_that_three_cells_overstate(cells, deconvolve, data_dir, cell_type):
    truth = pd.read_csv(data_dir / "bulk" / "finotello_truth.csv", index_col=0)[cell_type]
    own = cells.obs_names[cells.obs["cell_type"] == cell_type]
    for seed in (3, 5):
        kept = ~cells.obs_names.isin(np.random.default_rng(seed).permutation(own)[3:])
        lower, upper = scsig.get.fraction_intervals(deconvolve(fitted(summed(cells[kept]))))
        assert truth.between(lower[cell_type], upper[cell_type]).mean() > 0.5


def test_the_study_effects_of_a_join_give_back_its_counts(real):
    """These genes do not settle, with next to no counts in one of the studies."""
    samples = real("bed/references/pbmc3k+hao+kang")
    genes = ["TMPO", "MRPS35", "APEX1", "ZSWIM7"]
    effects = scsig.get.study_effects(fitted(samples, genes=[*genes, *samples.var_names[:200]]))
    assert effects[genes].abs().max(axis=None) < 3


def test_three_cells_keep_their_counts_per_cell_though_their_estimates_add_up_to_less(cells):
    is_b = (cells.obs["cell_type"] == "B").to_numpy()
    samples = summed(cells[~is_b | (is_b.cumsum() <= 3)])
    reference = load_reference(Source(fitted(samples)))
    per_cell = samples.to_df().sum(axis="columns") / samples.obs["n_cells"]
    np.testing.assert_allclose(np.exp(reference.cell_counts.log_counts_per_cell), per_cell, rtol=0.01)
    assert reference.placed_share[0] < 0.7 < reference.placed_share[1:].min()


def test_three_cells_give_the_true_share_in_mixtures_of_other_cells(cells):
    random = np.random.default_rng(0)
    is_mixed = random.random(cells.n_obs) < 0.5
    profiles, others = summed(cells[is_mixed]).to_df().set_axis(SIX), cells[~is_mixed]
    shares = pd.DataFrame(random.dirichlet(np.full(6, 5), 8), list("abcdefgh"), SIX)
    bulk = ad.AnnData(1e6 * shares @ profiles.div(profiles.sum(axis="columns"), axis="index"))
    ratios, covered = [], []
    for cell_type in ["B", "NK", "Mono"] * 2:
        dropped = random.permutation(others.obs_names[others.obs["cell_type"] == cell_type])[3:]
        scsig.tl.blade(bulk, fitted(summed(others[~others.obs_names.isin(dropped)])), purify=False)
        lower, upper = scsig.get.fraction_intervals(bulk, kind="rna")
        ratios.append(scsig.get.fractions(bulk, kind="rna")[cell_type].mean() / shares[cell_type].mean())
        covered.append(shares[cell_type].between(lower[cell_type], upper[cell_type]).mean())
    assert 0.7 < np.median(ratios) < 1.4
    assert np.mean(covered) > 0.85
