"""Results that each format version stored go on opening, with the values that they had."""

import json
import runpy
import tarfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig._data import keys, storage

STORED = Path(__file__).parent
MAKE = runpy.run_path(str(STORED / "make.py"))
readings = MAKE["readings"]


@pytest.fixture(scope="module", params=range(1, keys.FORMAT_VERSION + 1))
def folder(request, tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("stored")
    with tarfile.open(STORED / f"format_{request.param}.tar.xz") as archive:
        archive.extractall(unpacked, filter="data")
    return unpacked


@pytest.fixture(params=["h5ad", "zarr", pytest.param("h5mu", marks=pytest.mark.mudata)])
def results(request, folder):
    cells = ad.read_h5ad(folder / "cells.h5ad")
    if request.param == "h5mu":
        both = request.getfixturevalue("mudata").read(folder / "both.h5mu")
        return cells, both["reference"], both["bulk"]
    read = getattr(ad, f"read_{request.param}")
    return cells, read(folder / f"reference.{request.param}"), read(folder / f"bulk.{request.param}")


def test_stored_results_open_whole_with_their_values(results, folder):
    for adata in results:
        for record in adata.uns.values():
            for kind, names in storage.slots_of(record).items():
                assert set(names) <= set(getattr(adata, kind))
    found = readings(*results)
    for name, table in json.loads((folder / "expected.json").read_text()).items():
        stored = pd.DataFrame(**table)
        pd.testing.assert_frame_equal(pd.DataFrame(**found[name])[stored.columns], stored, obj=name)


def test_a_stored_reference_still_deconvolves(results):
    cells, reference, bulk = results
    scsig.tl.blade(bulk, reference)
    np.testing.assert_allclose(scsig.get.fractions(bulk).sum(axis=1), 1)
    # With 40 genes, the stored bulk's mean fractions hang on how its platform shifts three markers a type.
    mixed = scsig.datasets.mix_cells(cells, "cell_type")
    scsig.tl.blade(mixed, reference)
    truth = mixed.obsm["true_fractions"]
    assert (scsig.get.fractions(mixed) - truth).abs().mean(axis=None) < (truth - 1 / 3).abs().mean(axis=None) / 2


def test_a_newer_format_is_refused(folder):
    bulk = ad.read_h5ad(folder / "bulk.h5ad")
    bulk.uns["blade"]["format_version"] = keys.FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="Upgrade scsig"):
        scsig.get.fractions(bulk)


def test_a_stored_reference_serves_every_call(results):
    cells, reference, bulk = results
    reference = reference.copy()
    scsig.tl.rank_markers(reference, siblings=True, key_added="again")
    scsig.tl.adjust(reference, method="subtract")
    effects = scsig.get.study_effects(reference)
    assert effects.shape == reference.shape
    assert 0.05 < effects.abs().mean(axis=None) < 1
    compact = scsig.get.compact_reference(reference)
    for key in ("rank_markers", "again"):
        whole, small = (scsig.get.markers(one, n=2, key=key) for one in (reference, compact))
        pd.testing.assert_frame_equal(small, whole, atol=1e-4)
    assert scsig.get.label_mapping(reference)["proposed"].nunique() == 3
    assert len(scsig.get.contrast(compact, "T/NK", "Monocyte", n=1)) == 2
    labels = scsig.tl.annotate(cells, compact, groupby="cell_type", copy=True).obs["scsig_cell_type"]
    assert (labels.astype(str) == cells.obs["cell_type"].astype(str)).all()
    whole, small = (scsig.get.fractions(scsig.tl.blade(bulk, one, copy=True)) for one in (reference, compact))
    assert whole.attrs["kind"] == "cells"
    np.testing.assert_allclose(small, whole, atol=1e-3)
