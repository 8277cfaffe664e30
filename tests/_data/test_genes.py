"""Every call finds a gene by the same rule."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scsig._data.genes import GeneIndex, match_genes, plain_names, positions_of

GENES = pd.Index(["CD3E|916", " CD19", "SLC35E2|728661", "SLC35E2|9906", "AC012345.1", None])
IDS = pd.Index([f"ENSG0000000000{i}.7" for i in range(6)])


def test_only_space_and_suffixes_are_stripped():
    assert list(plain_names(GENES)) == ["CD3E", "CD19", "SLC35E2", "SLC35E2", "AC012345.1", ""]
    for alone, plain in {"a ": "a", "\ta": "a", "ENSMUSG00000000001.4": "ENSMUSG00000000001", 916: "916"}.items():
        assert list(plain_names(pd.Index([alone]))) == [plain]


def test_a_gene_answers_to_its_name_and_its_id():
    wanted = pd.Index(["CD19", "CD3E|916", "ENSG00000000004.9", "SLC35E2", "", "cd19"])
    assert list(GeneIndex(GENES, IDS).find(wanted)) == [1, 0, 4, -1, -1, -1]


def test_a_repeated_name_gives_all_its_genes_unless_it_is_written_out():
    assert list(positions_of(["CD19", "SLC35E2", "ENSG00000000001"], GENES, IDS)) == [1, 2, 3]
    assert list(positions_of("SLC35E2|9906", GENES)) == [3]


def test_unknown_genes():
    with pytest.raises(KeyError, match="no gene 'CD9'"):
        positions_of(["CD19", "CD9"], GENES)
    with pytest.warns(UserWarning, match="lacks 1 of 2 genes: 'CD9'"):
        assert list(positions_of(["CD19", "CD9"], GENES, skip_unknown=True)) == [1]
    with pytest.raises(ValueError, match="empty"):
        positions_of([], GENES)


def test_data_may_mix_names_and_ids_and_each_gene_is_matched_once():
    data = AnnData(np.ones((1, 4)), var=pd.DataFrame(index=["c", IDS[0], "b", IDS[2]]))
    match = match_genes(data, pd.Index(["z", "b", "c"]), IDS[:3])
    assert (list(match.data), list(match.reference)) == ([2, 0, 1], [1, 2, 0])
