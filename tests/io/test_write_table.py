"""Tables for a spreadsheet: labels stay text, and numbers stay numbers."""

import pandas as pd

import scsig


def test_no_label_can_run_as_a_formula(tmp_path):
    columns = {"@a": [-1.5, 2], "kind": pd.Categorical(["=1+1", "x;-y"]), "note": [None, "+"]}
    table = pd.DataFrame(columns, pd.Index(["-ctrl", "b"], name="=id"))
    before = table.copy()
    scsig.io.write_table(table, path := tmp_path / "table.csv")
    assert path.read_text().splitlines() == ["'=id,'@a,kind,note", "'-ctrl,-1.5,'=1+1,", "b,2.0,x;'-y,'+"]
    pd.testing.assert_frame_equal(table, before)
