"""What annotation promises of labels and their confidence, on simulated truth and on real studies."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import scsig
from scsig._annotation.constants import TRACELESS_RELATIVE
from scsig._annotation.profiles import Profiles
from scsig._data.source import Source
from scsig._reference.reference import load_reference

BLOOD = {
    "B": ["B", "B cells"],
    "CD4": ["Naive CD4 T", "Memory CD4 T", "CD4 T cells"],
    "CD8": ["CD8 T", "CD8 T cells"],
    "NK": ["NK", "NK cells"],
    "Myeloid": ["CD14+ Mono", "FCGR3A+ Mono", "DC", "CD14+ Monocytes", "FCGR3A+ Monocytes", "Dendritic cells"],
}
GROUP = {label: group for group, labels in BLOOD.items() for label in labels}


def fitted(cells, **options):
    reference = scsig.pp.pseudobulk(cells, "cell_type", study_key="study")
    scsig.tl.fit_multilevel(reference, **options)
    return reference


def annotated(cells, reference, **options):
    return scsig.tl.annotate(cells, reference, copy=True, **options).obs


def groups(labels):
    return labels.astype(str).map(lambda label: GROUP.get(label, label))


@pytest.fixture(scope="module")
def simulated():
    cells = scsig.datasets.atlas(n_genes=400, cells_per_donor=200)
    first = cells.obs["study"] == cells.obs["study"].iloc[0]
    return cells[~first].copy(), cells[first].copy()


@pytest.fixture(scope="module")
def twins(simulated):
    """A reference in which T cells are split at random into two types that nothing can tell apart."""
    labelled = simulated[0].copy()
    twin = np.random.default_rng(0).choice(["T 1", "T 2"], labelled.n_obs)
    labelled.obs["cell_type"] = np.where(labelled.obs["cell_type"] == "T", twin, labelled.obs["cell_type"])
    return fitted(labelled, hierarchy={"Lymphoid": {"T": ["T 1", "T 2"], "NK": [], "B": []}})


@pytest.fixture(scope="module")
def blood(real):
    studies = {name: real(f"cells/{name}") for name in ("pbmc3k", "kang")}
    return {name: (cells, fitted(cells)) for name, cells in studies.items()}


@pytest.mark.parametrize("groupby", [None, "cell_type"])
def test_siblings_that_cannot_be_told_apart_get_a_sure_parent(simulated, twins, groupby, reload):
    cells = reload(scsig.tl.annotate(simulated[1], twins, groupby=groupby, copy=True))
    by_truth = cells.obs.groupby("cell_type", observed=True)
    assert by_truth["scsig_confidence"].mean()["T"] == pytest.approx(0.5, abs=0.15)
    assert by_truth["scsig_parent_confidence"].mean()["T"] > 0.9
    parents = by_truth["scsig_parent"].agg(lambda labels: labels.mode()[0])
    assert dict(parents) == {
        "T": "T",
        "NK": "Lymphoid",
        "B": "Lymphoid",
        "Monocyte": "Monocyte",
        "Dendritic": "Dendritic",
    }
    assert (cells.obs["scsig_parent_confidence"] >= cells.obs["scsig_confidence"] - 1e-6).all()
    summary = cells.uns["scsig"]["summary"]
    assert set(summary.loc[summary["cell_type"].isin(["T 1", "T 2"]), "parent"]) == {"T"}


def test_a_parent_that_is_not_sure_gives_way_to_its_own_parent(simulated):
    labelled, query = simulated[0].copy(), simulated[1]
    twin = np.random.default_rng(0).choice(["T 1", "T 2"], labelled.n_obs)
    labelled.obs["cell_type"] = np.where(labelled.obs["cell_type"] == "T", twin, labelled.obs["cell_type"])
    cousins = fitted(labelled, hierarchy={"Lymphoid": {"One": ["T 1", "NK"], "Other": ["T 2", "B"]}})
    parents = annotated(query, cousins).groupby("cell_type", observed=True)["scsig_parent"].agg(lambda p: p.mode()[0])
    assert dict(parents[["T", "NK", "B"]]) == {"T": "Lymphoid", "NK": "One", "B": "Other"}


def test_a_reference_without_a_hierarchy_leaves_no_parent_behind(simulated, twins):
    cells = scsig.tl.annotate(simulated[1], twins, copy=True)
    scsig.tl.annotate(cells, fitted(simulated[0]))
    assert list(cells.obs.filter(like="scsig")) == ["scsig_cell_type", "scsig_confidence"]


@pytest.mark.parametrize("kind", ["profiles", "moments"])
def test_published_means_serve_as_a_reference(simulated, kind):
    query = simulated[1]
    log_mean = query.varm["true_log_mean"]
    if kind == "profiles":
        reference = scsig.pp.reference_from_profiles(np.exp(log_mean))
    else:
        reference = scsig.pp.reference_from_moments(log_mean, 0 * log_mean + 0.3)
    assert (annotated(query, reference)["scsig_cell_type"].astype(str) == query.obs["cell_type"]).mean() > 0.98
    planted = query.var_names[query.var["marker_of"] == "NK"]
    assert scsig.get.match_types(reference, planted)["cell_type"][0] == "NK"
    assert scsig.get.contrast(reference, "NK", "B")["gene"][0] in planted
    assert scsig.get.types_marked_by(reference, planted)["cell_type"].mode()[0] == "NK"


def test_a_compact_reference_gives_the_answers_of_the_full_one(blood, tmp_path):
    labelled, cells = blood["pbmc3k"][0], blood["kang"][0]
    full = fitted(labelled, hierarchy={"T": ["Naive CD4 T", "Memory CD4 T", "CD8 T"]})
    scsig.tl.rank_markers(full)
    scsig.get.compact_reference(full).write_h5ad(tmp_path / "compact.h5ad")
    compact = ad.read_h5ad(tmp_path / "compact.h5ad")
    expected, found = annotated(cells, full), annotated(cells, compact)
    pd.testing.assert_frame_equal(found, expected, atol=0.02)
    for ask in [
        lambda reference: scsig.get.contrast(reference, "T", "NK", n=5),
        lambda reference: scsig.get.match_types(reference, ["CD79A", "MS4A1", "NKG7"]),
        lambda reference: scsig.get.types_marked_by(reference, ["CD3D", "LYZ"]),
        lambda reference: scsig.get.marker_net(reference, n=3),
    ]:
        pd.testing.assert_frame_equal(ask(compact), ask(full), atol=0.02)


def test_ensembl_ids_match_a_reference_that_lists_them(simulated):
    labelled, query = (part.copy() for part in simulated)
    labelled.var["gene_ids"] = [f"ENSG{number:011}" for number in range(labelled.n_vars)]
    reference = fitted(labelled)
    query.var_names = labelled.var["gene_ids"].to_numpy()
    assert (annotated(query, reference)["scsig_cell_type"].astype(str) == query.obs["cell_type"]).mean() > 0.98
    planted = query.var_names[query.var["marker_of"] == "NK"]
    assert scsig.get.match_types(reference, planted + ".3")["cell_type"][0] == "NK"


def test_many_types_are_told_apart():
    cells = scsig.datasets.atlas(
        n_studies=2, n_types=60, n_genes=1000, donors_per_study=1, cells_per_donor=1500, missing=0
    )
    first = cells.obs["study"] == cells.obs["study"].iloc[0]
    calls = annotated(cells[~first], fitted(cells[first]))
    assert (calls["scsig_cell_type"].astype(str) == calls["cell_type"].astype(str)).mean() > 0.9


def test_a_rare_and_distinct_type_is_sure(simulated):
    labelled, query = simulated
    is_b = (query.obs["cell_type"] == "B").to_numpy()
    calls = annotated(query[~is_b | (is_b.cumsum() <= 2)], fitted(labelled)).query("cell_type == 'B'")
    assert list(calls["scsig_cell_type"]) == ["B", "B"]
    assert calls["scsig_confidence"].min() > 0.8


def test_identical_cells_get_one_label(simulated):
    labelled, query = simulated
    copies = query[np.full(60, np.argmax(query.obs["cell_type"] == "B"))].copy()
    copies.obs_names_make_unique()
    assert set(annotated(copies, fitted(labelled))["scsig_cell_type"]) == {"B"}


def test_cd4_cells_keep_their_label_when_annotated_alone(blood):
    cells, reference = blood["kang"][0], blood["pbmc3k"][1]
    cd4 = cells.obs["cell_type"] == "CD4 T cells"
    alone = groups(annotated(cells[cd4], reference)["scsig_cell_type"])
    assert (alone == "CD4").mean() > 0.95
    assert (alone == groups(annotated(cells, reference)["scsig_cell_type"][cd4])).mean() > 0.95


def test_classical_monocytes_keep_their_kind_when_annotated_alone(blood):
    calls = annotated(only(blood["pbmc3k"][0], ["CD14+ Mono"]), blood["kang"][1])
    assert (calls["scsig_cell_type"] == "CD14+ Monocytes").mean() > 0.9


def shallow_and_mostly_cd4(cells, depth):
    cd4, random = groups(cells.obs["cell_type"]) == "CD4", np.random.default_rng(0)
    cells = cells[cd4 | (random.random(cells.n_obs) < 0.1 * cd4.sum() / (~cd4).sum())].copy()
    counts = cells.X.toarray().astype(int)
    cells.X = random.binomial(counts, np.minimum(depth / counts.sum(axis=1, keepdims=True), 1))
    return cells


@pytest.mark.parametrize("depth", [100, 30])
def test_shallow_cells_of_mostly_one_type(blood, depth):
    cells, reference = shallow_and_mostly_cd4(blood["pbmc3k"][0], depth), blood["kang"][1]
    truth, labels = groups(cells.obs["cell_type"]), groups(annotated(cells, reference)["scsig_cell_type"])
    assert (labels == truth).mean() > (truth == "CD4").mean() > 0.9


def test_shallow_cells_keep_their_type_under_a_reference_from_another_platform(blood, real):
    calls = annotated(shallow_and_mostly_cd4(blood["pbmc3k"][0], 100), fitted(real("cells/hao")))
    of_cd4 = calls["scsig_cell_type"][groups(calls["cell_type"]) == "CD4"]
    assert of_cd4.isin(["T cells CD4 conv", "Tregs"]).mean() > 0.9


@pytest.mark.parametrize("lineage", ["B", "Myeloid", "NK"])
def test_a_missing_lineage_of_blood_is_unknown(blood, lineage):
    cells, labelled = blood["pbmc3k"][0], blood["kang"][0]
    reference = fitted(labelled[groups(labelled.obs["cell_type"]) != lineage])
    unknown, truth = annotated(cells, reference)["scsig_cell_type"] == "unknown", groups(cells.obs["cell_type"])
    assert unknown[truth == lineage].mean() >= 0.8
    assert unknown[truth.isin(BLOOD) & (truth != lineage)].mean() <= 0.03


def test_a_missing_lineage_on_its_own_is_unknown(blood):
    cells, labelled = blood["kang"][0], blood["pbmc3k"][0]
    reference = fitted(labelled[groups(labelled.obs["cell_type"]) != "B"])
    calls = annotated(cells[groups(cells.obs["cell_type"]) == "B"], reference)
    assert (calls["scsig_cell_type"] == "unknown").mean() >= 0.8


def confidently_named(calls):
    return (calls["scsig_cell_type"] != "unknown") & (calls["scsig_confidence"] > 0.8)


@pytest.mark.parametrize("missing", ["alpha", "beta"])
def test_a_missing_islet_type_does_not_confidently_take_the_name_of_a_sibling(real, missing):
    cells = real("cells/pancreas")
    new, lacking = cells.obs["study"] == "indrop", cells.obs["cell_type"] == missing
    calls = annotated(cells[new], fitted(cells[~new & ~lacking]))
    assert confidently_named(calls[lacking[new]]).mean() < 0.1
    assert confidently_named(calls[calls["cell_type"] == "acinar"]).mean() > 0.5


@pytest.mark.parametrize("study", ["smartseq2", "celseq2"])
def test_few_missing_alpha_cells_are_confidently_named_on_other_platforms(real, study):
    cells = real("cells/pancreas")
    new, lacking = cells.obs["study"] == study, cells.obs["cell_type"] == "alpha"
    reference = fitted(cells[~new & ~lacking])
    # There are only some fifty of these cells, and the share varies with the clustering's seed.
    calls = pd.concat(annotated(cells[new], reference, rng=seed)[lacking[new]] for seed in range(5))
    assert confidently_named(calls).mean() < 0.2


@pytest.mark.parametrize(("study", "missing"), [("celseq2", "delta"), ("smartseq2", "gamma")])
def test_a_rare_missing_islet_type_is_mostly_not_confidently_named(real, study, missing):
    cells = real("cells/pancreas")
    new, lacking = cells.obs["study"] == study, cells.obs["cell_type"] == missing
    reference = fitted(cells[~new & ~lacking])
    calls = pd.concat(annotated(cells[new], reference, rng=seed)[lacking[new]] for seed in range(5))
    assert confidently_named(calls).mean() < 0.25


@pytest.mark.parametrize("lineage", ["B", "Myeloid"])
def test_a_missing_lineage_in_a_sort_of_one_type_is_unknown(blood, lineage):
    cells, labelled = blood["pbmc3k"][0], blood["kang"][0]
    truth = groups(cells.obs["cell_type"])
    cells = cells[(truth == "CD4") | ((truth == lineage) & ((truth == lineage).cumsum() <= 200))]
    lacking, known = (
        annotated(cells, reference)["scsig_cell_type"].eq("unknown").groupby(truth).mean()
        for reference in (fitted(labelled[groups(labelled.obs["cell_type"]) != lineage]), blood["kang"][1])
    )
    assert lacking[lineage] >= 0.8
    assert max(lacking["CD4"], *known.dropna()) <= 0.03


def test_missing_nk_cells_are_not_confidently_named_after_interferon(blood, real):
    labelled = blood["pbmc3k"][0]
    cells = real("cells/kang_interferon")
    # The authors' NK cluster has some cells with CD3, which are rightly called T cells.
    nk = (cells.obs["cell_type"] == "NK cells") & (cells[:, ["CD3D", "CD3E", "CD3G"]].X.toarray().sum(axis=1) == 0)
    calls = annotated(cells, fitted(labelled[labelled.obs["cell_type"] != "NK"]))
    assert confidently_named(calls[nk]).mean() < 0.1


@pytest.fixture(scope="module")
def siblings():
    """Mean counts of a family of four siblings and of three other types, and a reference without the fourth."""
    random = np.random.default_rng(0)
    names = ["first", "second", "third", "fourth", "other 1", "other 2", "other 3"]
    log_mean = pd.DataFrame(dict.fromkeys(names, random.normal(-1.5, 1, 900)), [f"gene {i}" for i in range(900)])
    log_mean.iloc[:100, :4] += 2.5
    for position in range(len(names)):
        start = 100 * (position + 1)
        log_mean.iloc[start : start + (25 if position < 4 else 100), position] += 2.5
    tree = {"Family": names[:3]}
    return np.exp(log_mean), fitted(cells_of(np.exp(log_mean).drop(columns="fourth"), random), hierarchy=tree)


def cells_of(means, random, each=100):
    types = means.columns.repeat(each)
    counts = random.poisson(means[types].T * random.gamma(3, 1 / 3, (len(types), len(means))))
    obs = pd.DataFrame({"cell_type": types, "study": "one"}, [f"cell {i}" for i in range(len(types))])
    return ad.AnnData(counts, obs, means[[]])


def test_a_missing_sibling_is_not_confidently_named_and_the_others_are(siblings):
    means, reference = siblings
    calls = annotated(cells_of(means, np.random.default_rng(1)), reference)
    lacking = calls["cell_type"] == "fourth"
    assert confidently_named(calls[lacking]).mean() < 0.05
    assert (confidently_named(calls) & (calls["scsig_cell_type"] == calls["cell_type"]))[~lacking].mean() > 0.9


def test_cells_between_two_siblings_are_unsure_and_their_parent_is_sure(siblings):
    means, reference = siblings
    means = means.drop(columns=["first", "second", "fourth"]).assign(both=means[["first", "second"]].mean(axis=1))
    calls = annotated(cells_of(means, np.random.default_rng(1)), reference, unknown_above=1).query(
        "cell_type == 'both'"
    )
    assert calls["scsig_confidence"].mean() < 0.7
    assert set(calls["scsig_parent"]) == {"Family"}
    assert calls["scsig_parent_confidence"].mean() > 0.9


def test_unknown_cells_in_a_cluster_do_not_count_for_its_parent(siblings):
    means, reference = siblings
    random = np.random.default_rng(1)
    means = means.drop(columns="fourth").assign(stranger=random.permutation(means["other 1"]))
    cells = cells_of(means, random)
    cells.obs["cluster"] = cells.obs["cell_type"].replace(["second", "stranger"], "first")
    mixed = annotated(cells, reference, groupby="cluster").query("cluster == 'first'")
    assert set(mixed["scsig_parent"]) == {"Family"}
    assert mixed["scsig_parent_confidence"].mean() == pytest.approx(2 / 3, abs=0.04)


def test_a_few_cells_with_the_markers_of_neither_sibling_are_unsure(siblings):
    means, reference = siblings
    random, known = np.random.default_rng(1), means.drop(columns="fourth")
    odd = cells_of(known[["first", "second"]].min(axis=1).to_frame("neither"), random, each=5)
    calls = annotated(ad.concat([cells_of(known, random), odd], index_unique="-"), reference)
    assert not confidently_named(calls[calls["cell_type"] == "neither"]).any()


def test_cell_lines_are_no_blood_cells(blood, real):
    assert (annotated(real("cells/cellbench_celseq2"), blood["pbmc3k"][1])["scsig_cell_type"] == "unknown").mean() > 0.9


def test_stimulated_cells_are_not_unknown(blood, real):
    calls = annotated(real("cells/kang_interferon"), blood["kang"][1])
    assert (calls["scsig_cell_type"] == "unknown").mean() < 0.05


@pytest.mark.parametrize(("source", "target"), [("pbmc3k", "kang"), ("kang", "pbmc3k")])
def test_confidence_is_the_share_of_right_labels_in_another_study(blood, source, target):
    labelled = blood[source][0].copy()
    labelled.obs["cell_type"] = groups(labelled.obs["cell_type"])
    calls = annotated(blood[target][0], fitted(labelled))
    calls = calls.assign(right=calls["scsig_cell_type"].astype(str) == groups(calls["cell_type"]))
    calls = calls[groups(calls["cell_type"]).isin(BLOOD)]
    quintiles = calls.groupby(pd.qcut(calls["scsig_confidence"].rank(method="first"), 5), observed=True)
    assert (quintiles["scsig_confidence"].mean() - quintiles["right"].mean()).abs().mean() < 0.05
    assert roc_auc_score(calls["right"], calls["scsig_confidence"]) > 0.7


@pytest.mark.parametrize(("source", "target"), [("pbmc3k", "kang"), ("kang", "pbmc3k"), ("kang", "hao")])
def test_a_query_of_only_missing_nk_cells_is_not_confidently_named(blood, real, source, target):
    labelled, cells = blood[source][0], real(f"cells/{target}")
    nk = cells[groups(cells.obs["cell_type"]) == "NK"]
    lacking = annotated(nk, fitted(labelled[groups(labelled.obs["cell_type"]) != "NK"]))
    assert confidently_named(lacking).mean() < 0.1
    # The control: where the reference has NK cells, the same query is more likely right than not.
    known = annotated(nk, blood[source][1])
    assert (groups(known["scsig_cell_type"]) == "NK").mean() > 0.8
    assert known["scsig_confidence"].median() > 0.5


@pytest.mark.parametrize("groupby", [None, "cell_type"])
def test_a_missing_sibling_alone_is_doubted_and_a_known_one_is_not(siblings, groupby):
    means, reference = siblings
    lacking, known = (
        annotated(cells_of(means[[name]], np.random.default_rng(1)), reference, groupby=groupby, unknown_above=1)
        for name in ("fourth", "first")
    )
    assert lacking["scsig_confidence"].mean() < 0.3
    assert (lacking["scsig_parent_confidence"] > lacking["scsig_confidence"]).all()
    assert set(known["scsig_cell_type"]) == {"first"}
    # What is left is the doubt about a relative that leaves no trace, and the parent has only half of that.
    assert known["scsig_confidence"].mean() == pytest.approx(1 - TRACELESS_RELATIVE, abs=0.05)
    assert known["scsig_parent_confidence"].mean() == pytest.approx(1 - TRACELESS_RELATIVE / 2, abs=0.05)


def test_cells_with_the_lineage_genes_of_one_sibling_and_the_state_of_the_other_are_unsure():
    random, names = np.random.default_rng(0), ["resting", "active", "other 1", "other 2", "other 3"]
    log_mean = pd.DataFrame(dict.fromkeys(names, random.normal(-1.5, 1, 900)), [f"gene {i}" for i in range(900)])
    log_mean.iloc[:100, :2] += 2.5
    log_mean.iloc[100:140, 1:3] += 2.5  # a programme that the active sibling shares with a distant type
    for position in range(2, 5):
        log_mean.iloc[100 * position : 100 * position + 100, position] += 2.5
    lineage = log_mean.index[-2:]
    log_mean.loc[lineage] = -4
    log_mean.loc[lineage, "active"] = 1
    means = np.exp(log_mean)
    reference = fitted(cells_of(means, random), hierarchy={"Family": names[:2]})
    means["both"] = means["resting"].mask(means.index.isin(lineage), means["active"])
    cells = ad.concat([cells_of(means[names], random), cells_of(means[["both"]], random, each=20)], index_unique="-")
    by_truth = (
        annotated(cells, reference).groupby("cell_type")[["scsig_confidence", "scsig_parent_confidence"]].median()
    )
    assert by_truth.loc["both", "scsig_confidence"] < 0.8 < by_truth.loc[names, "scsig_confidence"].min()
    assert by_truth.loc["both", "scsig_parent_confidence"] > 0.9


def from_ready_made(types, n_cells, seed):
    """Draw cells of the ready-made types of blood, on a platform of their own."""
    random, blood = np.random.default_rng(seed), load_reference(Source(scsig.datasets.reference("blood")))
    genes = np.isfinite(blood.mean).all(axis=1) & (blood.mean.max(axis=1) > np.nanquantile(blood.mean, 0.8))
    labels = np.repeat(types, n_cells)
    rates = np.exp(blood.mean[genes].T[blood.cell_types.get_indexer(labels)] + random.normal(0, 0.5, genes.sum()))
    counts = random.poisson(2000 * rates / rates.sum(axis=1, keepdims=True))
    obs = pd.DataFrame({"cell_type": labels, "study": str(seed)}).rename(index=str)
    return ad.AnnData(counts.astype(np.float32), obs=obs, var=pd.DataFrame(index=blood.genes[genes]))


MONOCYTES = ["Classical monocyte", "Non-classical monocyte"]


@pytest.fixture(scope="module")
def drawn_blood():
    return [from_ready_made(["B", "CD4 T", "NK", *MONOCYTES], 80, seed) for seed in (0, 1)]


@pytest.mark.parametrize(("kept", "spell"), [(0, str), (1, str), (0, str.capitalize)])
def test_a_missing_subtype_of_blood_is_unsure_and_its_parent_surer(drawn_blood, kept, spell):
    labelled, query = (cells.copy() for cells in drawn_blood)
    labelled.var_names = query.var_names = labelled.var_names.map(spell)
    labelled = labelled[labelled.obs["cell_type"] != MONOCYTES[1 - kept]]
    calls = annotated(
        query, fitted(labelled, hierarchy={"Monocyte": [MONOCYTES[kept]], "Lymphoid": ["B", "CD4 T", "NK"]})
    )
    missing = calls["cell_type"] == MONOCYTES[1 - kept]
    named = calls[missing & (calls["scsig_cell_type"] != "unknown")]
    assert (named["scsig_confidence"] < 0.8).all()
    assert (named["scsig_parent_confidence"] > named["scsig_confidence"]).all()
    assert (calls.loc[~missing, "scsig_confidence"] > 0.8).mean() > 0.9


def test_a_coarse_type_stays_sure_of_the_subtypes_in_it(drawn_blood):
    labelled = drawn_blood[0].copy()
    labelled.obs["cell_type"] = labelled.obs["cell_type"].astype(str).replace(MONOCYTES, "Monocyte")
    calls = annotated(drawn_blood[1], fitted(labelled)).query("cell_type in @MONOCYTES")
    assert ((calls["scsig_cell_type"] == "Monocyte") & (calls["scsig_confidence"] > 0.8)).mean() > 0.9


@pytest.mark.parametrize("kind", ["CD14+", "FCGR3A+"])
def test_a_missing_kind_of_monocyte_is_mostly_unsure_in_another_study(blood, kind):
    labelled, query = blood["kang"][0], blood["pbmc3k"][0]
    calls = annotated(query, fitted(labelled[labelled.obs["cell_type"] != f"{kind} Monocytes"]))
    named = (calls["scsig_cell_type"] != "unknown") & (calls["scsig_confidence"] > 0.8)
    assert named[calls["cell_type"] == f"{kind} Mono"].mean() < 0.25


def only(cells, types):
    return cells[cells.obs["cell_type"].isin(types)].copy()


@pytest.mark.parametrize(
    ("source", "target", "types"),
    [
        ("kang", "pbmc3k", ["CD8 T cells", "NK cells", "CD8 T", "NK"]),
        ("pbmc3k", "pbmc3k", ["CD8 T", "NK"]),
        ("kang", "pbmc3k", BLOOD["B"] + BLOOD["CD4"]),
        ("kang", "pbmc3k", ["CD14+ Monocytes", "FCGR3A+ Monocytes", "CD14+ Mono", "FCGR3A+ Mono"]),
        ("pbmc3k", "kang", ["CD14+ Monocytes", "FCGR3A+ Monocytes", "CD14+ Mono", "FCGR3A+ Mono"]),
        ("kang", "pbmc3k", ["CD14+ Monocytes", "Dendritic cells", "CD14+ Mono", "DC"]),
        ("kang", "pbmc3k", BLOOD["CD4"] + BLOOD["CD8"] + BLOOD["NK"]),
    ],
)
def test_a_reference_of_two_or_three_types_knows_its_own(blood, source, target, types):
    calls = annotated(only(blood[target][0], types), fitted(only(blood[source][0], types)))
    assert (calls["scsig_cell_type"] == "unknown").mean() <= 0.03
    right = groups(calls["scsig_cell_type"]) == groups(calls["cell_type"])
    assert right.mean() > 0.9
    assert calls.loc[right, "scsig_confidence"].mean() > 0.5


def test_a_third_lineage_is_unknown_to_a_reference_of_two_types(blood):
    known = BLOOD["B"] + BLOOD["CD4"]
    calls = annotated(only(blood["pbmc3k"][0], [*known, "CD14+ Mono"]), fitted(only(blood["kang"][0], known)))
    unknown, missing = calls["scsig_cell_type"] == "unknown", calls["cell_type"] == "CD14+ Mono"
    assert unknown[missing].mean() >= 0.8
    assert unknown[~missing].mean() <= 0.03


@pytest.mark.parametrize("n_types", [2, 3, 4, 8])
def test_a_marker_stands_as_high_among_few_types_as_among_many(n_types):
    counts = 0.1 + 9.9 * np.eye(n_types, dtype=np.float32)
    profiles = Profiles(counts, np.zeros_like(counts), np.ones(n_types))
    np.testing.assert_allclose(np.diag(counts) / profiles.lower_quartile, 100, rtol=1e-4)


def right_and_confidence(cells, reference):
    """Score pbmc3k's cells against the ready-made types of blood."""
    names = {"Naive CD4 T": "CD4 T", "Memory CD4 T": "CD4 T", "DC": "Myeloid DC", "Platelet": "unknown"}
    names |= dict(zip(["CD14+ Mono", "FCGR3A+ Mono"], MONOCYTES, strict=True))
    calls = annotated(cells[np.ravel(cells.X.sum(axis=1)) > 0], reference)
    right = calls["scsig_cell_type"].astype(str) == calls["cell_type"].astype(str).replace(names)
    return right.mean(), calls["scsig_confidence"].mean()


def test_confidence_falls_with_few_random_genes_and_not_with_as_many_markers(blood):
    cells, reference = blood["pbmc3k"][0], scsig.datasets.reference("blood")
    panels = [np.random.default_rng(seed).choice(cells.n_vars, 300, replace=False) for seed in range(8)]
    right, confidence = np.mean([right_and_confidence(cells[:, genes], reference) for genes in panels], axis=0)
    assert confidence == pytest.approx(right, abs=0.1)

    fit = load_reference(Source(reference))
    means = pd.DataFrame(np.exp(fit.mean), fit.genes).dropna().filter(cells.var_names, axis=0)
    logged = np.log(means / means.sum() + 1e-4)
    markers = logged.sub(logged.mean(axis=1), axis=0).rank(ascending=False).min(axis=1).nsmallest(300).index
    assert min(right_and_confidence(cells[:, markers], reference)) > 0.8
