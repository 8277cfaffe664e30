"""What the user says about a file overrules what the readers would assume."""

import numpy as np
import pytest

from scsig import io


def test_the_gene_column_may_be_another_than_the_first(tmp_path):
    (tmp_path / "counts.csv").write_text("id,symbol,a,b\nENSG00000198851,CD3E,1,2\nENSG00000156738,MS4A1,3,4\n")
    assert list(io.read_counts(tmp_path / "counts.csv", gene_column="symbol").var_names) == ["CD3E", "MS4A1"]


def test_a_given_delimiter_and_encoding_are_used(tmp_path):
    (tmp_path / "counts.txt").write_text("gene~кровь~селезёнка\nCD3E~1~2\nMS4A1~3~4\n", encoding="koi8-r")
    counts = io.read_counts(tmp_path / "counts.txt", sep="~", encoding="koi8-r").to_df()
    assert counts.to_dict("index") == {"кровь": {"CD3E": 1, "MS4A1": 3}, "селезёнка": {"CD3E": 2, "MS4A1": 4}}


@pytest.mark.parametrize(("marks", "unit"), [({"decimal": ","}, 0.001), ({"thousands": ","}, 1)])
def test_a_long_table_may_have_its_own_column_names_number_format_and_encoding(tmp_path, marks, unit):
    rows = ["library;feature;reads;kind;lab", "a;CD3E;1,250;naïve T;x", "a;MS4A1;2,500;naïve T;x", "b;CD3E;3,750;B;y"]
    (tmp_path / "long.csv").write_text("\n".join(rows), encoding="latin-1")
    catalogue = io.read_hbcc(
        tmp_path / "long.csv",
        sample_column="library",
        gene_column="feature",
        count_column="reads",
        cell_type_column="kind",
        study_column="lab",
        encoding="latin-1",
        **marks,
    )
    np.testing.assert_allclose(catalogue.X, unit * np.array([[1250, 2500], [3750, np.nan]]))
    assert list(catalogue.var_names) == ["CD3E", "MS4A1"]
    assert catalogue.obs[["sample", "cell_type", "study"]].to_numpy().tolist() == [
        ["a", "naïve T", "x"],
        ["b", "B", "y"],
    ]


def test_a_classes_file_gives_each_column_the_type_that_marks_it_with_one(tmp_path):
    (tmp_path / "classes.txt").write_text("T\t2\t1\t1\t2\nB\t1\t2\t2\t2\nNK\t2\t2\t2\t1\n")
    assert list(io.read_cibersortx_classes(tmp_path / "classes.txt")) == ["B", "T", "T", "NK"]
