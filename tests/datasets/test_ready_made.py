"""The references that come with scsig."""

from pathlib import Path

import numpy as np
import pytest
from anndata import AnnData

import scsig

TEXTBOOK = {
    "blood": {"MS4A1": "B", "CD8B": "CD8 T", "KLRF1": "NK", "FCGR3B": "Neutrophil", "LILRA4": "Plasmacytoid DC"},
    "microenvironment": {"COL1A1": "Fibroblast", "VWF": "Endothelial", "TPSAB1": "Mast", "C1QC": "Macrophage"},
}
NODES = {
    "blood": ["B", "CD4 T", "CD8 T", "NK", "Monocyte", "Dendritic", "Neutrophil"],
    "microenvironment": ["Immune", "Stromal"],
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_it_is_a_small_summary_of_several_studies_with_textbook_markers(name):
    reference = scsig.datasets.reference(name)
    assert Path(scsig.datasets.__file__).with_name(f"{name}.h5ad").stat().st_size < 3e6
    assert reference.X is None
    assert not any("state" in key for key in [*reference.varm, *reference.uns["multilevel"]])
    units = reference.uns["multilevel"]["units"]
    assert len(reference.uns["sources"]) == units["study"].nunique() >= 3
    assert units["cell_type"].value_counts()[reference.obs_names].min() >= 2  # No profile is one study's own.
    assert (reference.obs[["rna_per_cell", "rna_per_cell_sd"]] > 0).all(axis=None)
    marked = scsig.get.types_marked_by(reference, list(TEXTBOOK[name]))
    assert marked.drop_duplicates("gene").set_index("gene")["cell_type"].to_dict() == TEXTBOOK[name]
    assert set(scsig.get.markers(reference, n=1)["cell_type"]) == set(reference.obs_names)


@pytest.mark.parametrize("name", TEXTBOOK)
def test_ensembl_ids_give_the_fractions_that_symbols_give(name):
    reference, random = scsig.datasets.reference(name), np.random.default_rng(0)
    assert reference.var.loc["CD3E", "gene_ids"] == "ENSG00000198851"
    means = scsig.get.posterior(reference).pivot(index="gene", columns="cell_type", values="mean")
    means = means.loc[reference.var_names, reference.obs_names]
    counts = random.poisson(100 * random.dirichlet(np.full(reference.n_obs, 3), 6) @ np.exp(means).fillna(0).T)
    found = []
    for genes in (reference.var_names, reference.var["gene_ids"].astype(str) + ".7"):
        bulk = AnnData(counts, var={"var_names": list(genes)})
        scsig.tl.blade(bulk, reference, purify=False)
        found.append(scsig.get.fractions(bulk, parents=True))
    assert set(NODES[name]) <= set(found[0])
    assert found[0].attrs["kind"] == "cells"
    np.testing.assert_allclose(*found, atol=1e-9)


def test_blood_labels_cells_of_a_condition_that_it_has_not_seen_by_their_ensembl_ids(real):
    cells, blood = real("cells/kang_interferon"), scsig.datasets.reference("blood")
    cells = cells[:, cells.var_names.isin(blood.var_names)].copy()
    cells.var_names = list(blood.var.loc[cells.var_names, "gene_ids"])
    scsig.tl.annotate(cells, blood)
    for theirs, ours in {"B cells": "B", "CD4 T cells": "CD4 T", "NK cells": "NK"}.items():
        assert cells.obs["scsig_cell_type"][cells.obs["cell_type"] == theirs].mode()[0] == ours
    assert cells.obs["scsig_parent"][cells.obs["cell_type"] == "CD14+ Monocytes"].mode()[0] == "Monocyte"


@pytest.mark.parametrize("name", ["kang", "kang_interferon"])
def test_blood_tells_the_kinds_of_monocyte_apart(real, name):
    calls = scsig.tl.annotate(real(f"cells/{name}"), scsig.datasets.reference("blood"), copy=True).obs
    classical = calls[calls["cell_type"] == "CD14+ Monocytes"]
    assert (classical["scsig_cell_type"] == "Classical monocyte").mean() > 0.8
    assert (
        (classical["scsig_cell_type"] == "Non-classical monocyte") & (classical["scsig_confidence"] > 0.8)
    ).mean() < 0.05
    assert calls["scsig_cell_type"][calls["cell_type"] == "FCGR3A+ Monocytes"].mode()[0] == "Non-classical monocyte"


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="'blood', 'microenvironment'"):
        scsig.datasets.reference("liver")
