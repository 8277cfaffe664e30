"""Each sample gets its own row of the sheet under the right column names, or an error names the way out."""

import pandas as pd
import pytest

from scsig.io import read_cibersortx_classes, read_hbcc, read_sample_sheet

GROUPS = {"group": ["WT", "KO"]}
AGES = GROUPS | {"age": [5, 6]}


@pytest.fixture
def read(tmp_path):
    def read_text(text, samples="ab", **options):
        (tmp_path / "sheet.txt").write_text(text, encoding="utf-8")
        sheet = read_sample_sheet(tmp_path / "sheet.txt", list(samples), **options)
        assert list(sheet.index) == list(samples)
        return sheet.astype(object).where(sheet.notna(), None).to_dict("list")

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        '"","sample","group"\n"1",2,"KO"\n"2",1,"WT"\n',
        '"sample" "group"\n"1" 2 "KO"\n"2" 1 "WT"\n',
        "sample,group\n2,KO\n1,WT\n",
        '"","group"\n"1","WT"\n"2","KO"\n',
    ],
)
def test_row_numbers_are_not_taken_for_numbered_samples(read, text):
    assert read(text, "12") == read(text, [1, 2]) == GROUPS


def test_row_numbers_do_not_stand_in_for_a_missing_sample(read):
    with pytest.raises(ValueError, match="no row for '2'"):
        read(",sample,group\n1,3,KO\n2,1,WT\n", "12")
    with pytest.raises(ValueError, match="`sample_column`"):
        read("id,sample,group\n1,3,KO\n2,1,WT\n", "12")


@pytest.mark.parametrize("first", ["", "cage"])
def test_two_columns_that_hold_the_samples_in_other_rows(read, first):
    text = f"{first},mouse,group\n1,2,KO\n2,1,WT\n"
    with pytest.raises(ValueError, match=r"'mouse' each hold the samples.*`sample_column`"):
        read(text, "12")
    assert read(text, "12", sample_column="mouse")["group"] == ["WT", "KO"]
    assert read(text, "12", sample_column=first)["group"] == ["KO", "WT"]


def test_replicates_and_partners_are_not_the_samples(read):
    assert read("replicate,mouse,group\n1,3,x\n2,4,x\n1,1,WT\n2,2,KO\n", "12")["group"] == ["WT", "KO"]
    assert read("partner,sample,group\nb,a,WT\na,b,KO\n")["group"] == ["WT", "KO"]
    assert read(",partner,group\na,b,WT\nb,a,KO\n")["group"] == ["WT", "KO"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("group\tnote\na\tWT\tx\nb\tKO\t\n", GROUPS | {"note": ["x", None]}),
        ("group\tage\tnote\na\tWT\t5\tx\nb\tKO\t6\t\n", AGES | {"note": ["x", None]}),
        ("sample\tgroup\tnote\n1\ta\tWT\t\n2\tb\tKO\t\n", GROUPS | {"note": [None, None]}),
        ("group\tage\nz\tHET\t4\na\tWT\t5\nb\tKO\t6\n", AGES),
        ("group\na\tWT\nb\tKO\n", GROUPS),
        ("sample\tgroup\na\tWT\t\nb\tKO\t\n", GROUPS),
        ("sample,group,\na,WT,redo\nb,KO,\n", GROUPS | {"column_3": ["redo", None]}),
    ],
)
def test_a_header_that_is_one_name_short(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "column"), [("mouse\tgroup\na\tWT\t\nb\tKO\t\n", "mouse"), ("group,age,\na,WT,5\nb,KO,6\n", "")]
)
def test_a_header_that_may_lack_its_first_name_or_its_last(read, text, column):
    with pytest.raises(ValueError, match=r"one name short.*`sample_column`"):
        read(text)
    assert read(text, sample_column=column)["group"] == ["WT", "KO"]


@pytest.mark.parametrize("title", ["Samples,\n", "Samples\n\n", "# made, today\n", "# note\n"])
@pytest.mark.parametrize("first", ["sample", "mouse", ""])
def test_a_title_above_two_columns(read, title, first):
    assert read(f"{title}{first},group\na,WT\nb,KO\n") == GROUPS


@pytest.mark.parametrize(
    "above",
    [
        "Study X,May 2020,\nmouse,group,age\n",
        "Study X,May 2020,version two\nsample,group,age\n",
        "Study X,May 2020,\n,group,age\n",
        "[Header],,\nDate,2020-05-01,\nOperator,a,\n[Reads]\n75\n[Data],,\nSample_ID,group,age\n",
        "mouse,group,age\nz,KO,7\ny,KO,\n",
        "#mouse,group,age\n",
        "# made today\n#mouse,group,age\nz,KO,7\n",
    ],
)
def test_the_header_is_told_from_titles_and_other_samples(read, above):
    assert read(above + "a,WT,5\nb,KO,6\n") == AGES


def test_a_header_in_doubt(read):
    text = "Study X,May\nmouse,group\na,WT\nb,KO\n"
    with pytest.raises(ValueError, match=r"Line 1 .* and line 2 .*`header_line`"):
        read(text)
    assert read(text, header_line=2) == GROUPS
    with pytest.raises(ValueError, match="`header_line`"):
        read("group\tnote\nz\tHET\tlate\na\tWT\tx\nb\tKO\ty\n")
    for text in ("a,WT\nb,KO\n", "z,KO\na,WT\nb,KO\n"):
        with pytest.raises(ValueError, match="needs a first line"):
            read(text)
    with pytest.raises(ValueError, match="`header_line` must be"):
        read(text, header_line=9)


def test_decimal_commas(read):
    text = "sample;share;rin;reads;note\na;0,125;8,125;1.200.000;1,5\nb;0,25;9;900;see 2,5\n"
    numbers = {"share": [0.125, 0.25], "rin": [8.125, 9], "reads": [1_200_000, 900]}
    assert read(text) == numbers | {"note": ["1,5", "see 2,5"]}


def test_numbers_that_read_either_way_are_not_guessed(read):
    text = "sample;dose\na;1,250\nb;2\n"
    with pytest.warns(UserWarning, match=r"'dose'.*`decimal`"):
        assert read(text) == {"dose": ["1,250", "2"]}
    assert (read(text, decimal=","), read(text, decimal=".")) == ({"dose": [1.25, 2]}, {"dose": [1250, 2]})
    assert read(text.replace(",", ".")) == {"dose": [1.25, 2]}


@pytest.mark.filterwarnings("error")
def test_rows_of_unequal_length_are_read_without_a_warning(read):
    assert read("Our cohort\nsample,group,age\na,WT,5\nb,KO\n") == GROUPS | {"age": [5, None]}


def test_the_worksheet_that_lists_the_samples_is_read_beside_their_counts(tmp_path):
    with pd.ExcelWriter(tmp_path / "sheet.xlsx", engine="openpyxl") as workbook:
        pd.DataFrame({"a": [1, 2], "b": [3, 4]}, ["CD4", "CD8A"]).to_excel(workbook, sheet_name="counts")
        pd.DataFrame(GROUPS, ["a", "b"]).to_excel(workbook, sheet_name="samples")
    assert read_sample_sheet(tmp_path / "sheet.xlsx", ["a", "b"]).to_dict("list") == GROUPS


def test_a_sheet_of_nothing_but_separators_is_called_empty(read):
    with pytest.raises(ValueError, match="Every cell of the sheet is empty"):
        read("|||\n|||\n")


def test_a_workbook_of_two_tables_gets_advice_that_can_be_followed(tmp_path):
    with pd.ExcelWriter(tmp_path / "sheet.xlsx", engine="openpyxl") as workbook:
        for name in ("first", "second"):
            pd.DataFrame(AGES, ["a", "b"]).to_excel(workbook, sheet_name=name)
    with pytest.raises(ValueError, match=r"'first', 'second'\. Save the table alone, as CSV in UTF-8\.$"):
        read_sample_sheet(tmp_path / "sheet.xlsx", ["a", "b"])


@pytest.mark.parametrize("reader", [lambda path: read_sample_sheet(path, ["a"]), read_cibersortx_classes, read_hbcc])
def test_no_reader_advises_an_option_that_it_lacks(tmp_path, reader):
    (tmp_path / "table.txt").write_text("sample\na\nb\n")
    with pytest.raises(ValueError, match=r"^[^`]*Save the table alone[^`]*$"):
        reader(tmp_path / "table.txt")


def test_a_sheet_with_a_nul_byte_is_not_asked_for_an_encoding(read):
    with pytest.raises(ValueError, match=r"NUL byte\. Save the table alone[^`]*$"):
        read("sample\0a\0b\n")
