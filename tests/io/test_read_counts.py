import bz2
import csv
import gzip
import lzma
import re

import numpy as np
import pandas as pd
import pytest

import scsig

PLAIN = "gene\tone\ttwö\nCD3E\t7\t0.5\nNA\t1\t2\nCD19\t0\t1200\n"
EXPECTED = pd.DataFrame([[7, 1, 0], [0.5, 2, 1200]], ["one", "twö"], ["CD3E", "NA", "CD19"], float)


@pytest.fixture
def write(tmp_path):
    def write_file(contents, name="table.txt"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write_file


def each_line(change):
    return "".join(change(line.split("\t"), number) + "\n" for number, line in enumerate(PLAIN.splitlines()))


def assert_expected(adata):
    pd.testing.assert_frame_equal(adata.to_df(), EXPECTED, check_index_type=False, check_column_type=False)


VARIANTS = {
    "plain": PLAIN,
    "commas": PLAIN.replace("\t", ","),
    "semicolons": PLAIN.replace("\t", ";"),
    "spaces": PLAIN.replace("\t", " "),
    "windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": PLAIN.replace("\n", "\r"),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "decomposed accents": PLAIN.replace("ö", "o\u0308"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "quoted": each_line(lambda row, _: ",".join(f'"{cell}"' for cell in row)),
    "padded": each_line(lambda row, _: " \t ".join(row)),
    "R row names": PLAIN.removeprefix("gene\t"),
    "unnamed genes": PLAIN.removeprefix("gene"),
    "commented header": "#" + PLAIN,
    "comments": "# made, by; a\ttool\n" + PLAIN + "# end\n",
    "title": "Table S1\t\t\n\t\t\n" + PLAIN,
    "blank rows": PLAIN.replace("NA", "\n  \nNA") + "\t\t\n\n",
    "trailing delimiter": PLAIN.replace("\n", "\t\n"),
    "trailing delimiter in rows": each_line(lambda row, number: "\t".join(row) + "\t" * (number > 0)),
    "totals": PLAIN + "Total\t8\t1202.5\n",
    "row numbers": each_line(lambda row, number: "\t".join([str(number or ""), *row])),
    "genes last": each_line(lambda row, _: "\t".join([*row[1:], row[0]])),
    "annotation": each_line(
        lambda row, n: "\t".join(row + (["9", "1", "a b"] if n else ["Length", "Entrez ID", "x/y"]))
    ),
    "decimal comma": PLAIN.replace("0.5", "0,5"),
    "thousands comma": PLAIN.replace("1200", "1,200"),
    "thousands point": PLAIN.replace("1200", "1.200").replace("0.5", "0,5").replace("\t", ";"),
    "thousands space": PLAIN.replace("1200", "1\u202f200").replace("0.5", "0,5"),
    "thousands apostrophe": PLAIN.replace("1200", "1'200.0"),
    "line break in the header": PLAIN.replace("gene", '"gene\nsymbol"'),
    "row numbers with gaps": each_line(lambda row, n: "\t".join([str(n * n + 1) if n else "X", *row])),
    "type before genes": each_line(lambda row, n: "\t".join(["coding" if n else "biotype", *row])),
    "gct": "#1.2\n3\t2\n" + each_line(lambda row, n: "\t".join([row[0], str(n or "Description"), *row[1:]])),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_give_the_same_table(write, variant):
    assert_expected(scsig.io.read_counts(write(VARIANTS[variant])))


@pytest.mark.parametrize(
    ("text", "cause", "options"),
    [
        (PLAIN.replace("CD3E", "\treads\treads\nCD3E"), "`header_line`", {"header_line": 1}),
        ("\tcase\tcontrol\n" + PLAIN, "`header_line`", {"header_line": 2}),
        (each_line(lambda row, n: "\t".join([*row, "3" if n else ""])), "no name", {"columns": ["one", "twö"]}),
    ],
)
def test_ambiguous_tables_name_the_cause_and_the_option(write, text, cause, options):
    with pytest.raises(ValueError, match=re.escape(cause)):
        scsig.io.read_counts(write(text))
    assert_expected(scsig.io.read_counts(write(text), **options))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "no data"),
        ("gene\ta\tb\n", "no rows of numbers"),
        (PLAIN.replace("\t2\n", "\t#DIV/0!\n"), "'#DIV/0!' (gene 'NA', column 'twö') is not a number"),
        (PLAIN.replace("\t2\n", "\tInf\n"), "infinite"),
        (PLAIN + "CD4\t3", "Line 5 ('CD4', '3') has 2 fields"),
        (PLAIN + "CD4\t3\t4\t5\n", "Line 5 ('CD4', '3') has 4 fields"),
        (
            "ENSG00000000003\t#REF!\nENSG00000000005\t1\nENSG00000000419\t2\n",
            "'#REF!' (gene 'ENSG00000000003', column 2) is not a number",
        ),
        ('gene\ta\tnote\nA\t1\t"odd\nB\t2\tx\nC\t3\ty"\n', "Line 2 ('A', '1') has a quote that is not closed"),
        (PLAIN + "gene\tone\ttwö\nCD4\t1\t2\n", "'one' (gene 'gene', column 'one') is not a number"),
        (PLAIN.replace("\t2\n", "\t2,5\n"), "is not a number"),
        (PLAIN.split("\n", 1)[1], "No line names the samples"),
        ("a\tb\n1.5\t2\n3\t4\n", "No column names the genes"),
        (VARIANTS["gct"].replace("3\t2", "4\t2", 1), "announces 4 rows"),
        (gzip.compress(PLAIN.encode())[:-12], "cut short"),
    ],
)
def test_broken_tables_are_refused(write, contents, cause):
    with pytest.raises(ValueError, match=rf"table\.txt: .*{re.escape(cause)}"):
        scsig.io.read_counts(write(contents))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_for_compressed_files_too(write, monkeypatch, pack):
    monkeypatch.setattr("scsig.io._files.LARGEST_TABLE", 10_000)
    with pytest.raises(ValueError, match="limit"):
        scsig.io.read_counts(write(pack(PLAIN.encode() * 1000)))


@pytest.mark.parametrize("mark", ".,")
def test_a_mark_that_may_separate_thousands_is_not_guessed(write, mark):
    path = write(f"gene;a\nCD3E;1{mark}234\nCD19;56\n")
    with pytest.raises(ValueError, match=rf"'1{mark}234' \(gene 'CD3E', column 'a'\) may have decimals or thousands"):
        scsig.io.read_counts(path)
    assert scsig.io.read_counts(path, thousands=mark).X.tolist() == [[1234, 56]]
    assert scsig.io.read_counts(path, decimal=mark).X.tolist() == [[1.234, 56]]
    assert scsig.io.read_counts(write(f"gene;a;b\nCD3E;1{mark}234;1{mark}000{mark}000\n")).X.tolist() == [[1234], [1e6]]


def test_short_sample_names_are_not_taken_for_annotation(write):
    assert list(scsig.io.read_counts(write("gene,GC,SS,NA,T\nx,1,2,3,4\n")).obs_names) == ["GC", "SS", "NA", "T"]


def test_numbers_as_names(write):
    adata = scsig.io.read_counts(write(",1,02\n916,5,6\n930,7,8\n"))
    assert adata.to_df().to_dict("index") == {"1": {"916": 5, "930": 7}, "02": {"916": 6, "930": 8}}


def test_gaps_repeats_and_dates_are_reported(write):
    with pytest.warns(UserWarning, match="table.txt") as caught:
        adata = scsig.io.read_counts(write("gene,a,b\n1-Mar,1,\n1-Mar,NA,4\n,5,6\n"))
    np.testing.assert_array_equal(adata.X, [[1, np.nan], [np.nan, 4]])
    said = " ".join(str(warning.message) for warning in caught)
    assert all(part in said for part in ["2 values", "repeats the genes '1-Mar'", "dates: '1-Mar'", "no gene name"])


def test_workbooks(tmp_path):
    path = tmp_path / "Counts.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as workbook:
        EXPECTED.T.to_excel(workbook, sheet_name="counts", startrow=2, startcol=1)
        pd.DataFrame({"notes": ["Counts of the second run"]}).to_excel(workbook, sheet_name="notes")
    assert_expected(scsig.io.read_counts(path))
    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as workbook:
        EXPECTED.to_excel(workbook, sheet_name="other")
    with pytest.raises(ValueError, match=r"'counts', 'notes', 'other'.*`sheet`"):
        scsig.io.read_counts(path)
    assert_expected(scsig.io.read_counts(path, sheet="counts"))


def test_geo_series_matrix(write):
    above = (
        '!Series_title\t"x"\n\n!Sample_title\t"A"\t"B"\n!Sample_characteristics_ch1\t"cell type: T"\t"cell type: B"\n'
    )
    adata = scsig.io.read_counts(write(f"{above}!series_matrix_table_begin\n{PLAIN}!series_matrix_table_end\n"))
    assert_expected(adata)
    assert adata.obs.to_dict("list") == {"title": ["A", "B"], "cell type": ["T", "B"]}


def test_files_of_one_sample_are_joined_by_gene(write, reload):
    first = write("CD3E\t1\nNA\t2\n__no_feature\t9\n", "run/a.counts.txt")
    second = write("NA\t4\nCD19\t0\n__no_feature\t8\n", "run/b.counts.txt")
    write("junk", "run/.DS_Store")
    adata = reload(scsig.io.read_counts(first.parent))
    assert list(adata.var_names) == ["CD3E", "NA", "CD19"]
    np.testing.assert_array_equal(adata.X, [[1, 2, np.nan], [np.nan, 4, 0]])
    assert adata.obs["no_feature"].to_dict() == {"a": 9, "b": 8}
    assert list(scsig.io.read_counts({"x": second, "y": first}).obs_names) == ["x", "y"]
    with pytest.raises(ValueError, match="shares only 0 genes"):
        scsig.io.read_counts([first, write("ENSG1\t1\nENSG2\t2\n")])


def test_files_of_one_name_are_named_after_their_folders(write):
    header = "Name\tLength\tEffectiveLength\tTPM\tNumReads\n"
    adata = scsig.io.read_counts([write(f"{header}CD3E\t900\t70{n}\t5.5\t{n}.5\n", f"s{n}/quant.sf") for n in (1, 2)])
    assert adata.to_df()["CD3E"].to_dict() == {"s1": 1.5, "s2": 2.5}
    assert adata.layers["tpm"].tolist() == [[5.5], [5.5]]
    assert list(adata.var) == ["Length"]


def fields(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return list(csv.reader(file, delimiter="," if path.suffix == ".csv" else "\t"))


@pytest.mark.filterwarnings("ignore:.*not measured")
@pytest.mark.parametrize(
    ("name", "first_row", "columns", "first_sample"),
    [
        ("GSE107572_tpm_PBMC_RNAseq.txt.gz", 1, slice(1, None), "pbmc_1"),
        ("cibersortx_mixture.txt", 1, slice(1, None), "HD30_PBMC_0"),
        ("featureCounts.txt", 2, slice(6, None), "HBR_1"),
        ("htseq_sample1_genecounts.txt", 0, slice(1, 2), "htseq_sample1_genecounts"),
        ("htseq_sample2_genecounts.txt", 0, slice(1, 2), "htseq_sample2_genecounts"),
        ("rsem.genes.results.gz", 1, slice(4, 5), "rsem"),
        ("star_ReadsPerGene.out.tab", 4, slice(1, 2), "star"),
        ("test_p100.gct", 22, slice(12, None), "PM7-27493-001A01-3"),
    ],
)
def test_real_count_files(data_dir, name, first_row, columns, first_sample, tmp_path):
    rows = fields(data_dir / "files" / name)[first_row:]
    adata = scsig.io.read_counts(data_dir / "files" / name)
    assert list(adata.var_names) == [row[0] for row in rows]
    assert adata.obs_names[0] == first_sample
    np.testing.assert_allclose(
        adata.X.T, [[float(cell.replace("NA", "nan")) for cell in row[columns]] for row in rows], rtol=1e-12
    )
    adata.write_h5ad(tmp_path / "saved.h5ad")


@pytest.mark.filterwarnings("ignore:.*not measured")
def test_real_annotation(data_dir):
    star, gct = (scsig.io.read_counts(data_dir / "files" / n) for n in ("star_ReadsPerGene.out.tab", "test_p100.gct"))
    assert star.obs["N_noFeature"].item() == 28390
    rows = fields(data_dir / "files" / "star_ReadsPerGene.out.tab")[4:]
    assert star.layers["reverse"][0].tolist() == [int(row[3]) for row in rows]
    assert (gct.obs.shape[1], gct.var.shape[1]) == (19, 11)
    assert (gct.obs["det_well"].iloc[1], gct.var["pr_gene_id"].iloc[0]) == ("A2", 1859)


@pytest.mark.filterwarnings("ignore:.*not measured")
def test_real_signatures(data_dir):
    paths = list((data_dir / "files").glob("*signature*"))
    assert len(paths) == 6
    for path in paths:
        header, *rows = fields(path)
        signature = scsig.io.read_signature(path)
        assert (list(signature.columns), list(signature.index)) == (header[1:], [row[0] for row in rows])
        values = [[float(cell.replace("NA", "nan")) for cell in row[1:]] for row in rows]
        np.testing.assert_allclose(signature, values, rtol=1e-11)


def test_real_cibersortx_references(data_dir, reload):
    cells, samples, classes = (
        data_dir / "files" / f"cibersortx_{name}.txt"
        for name in ("sc_refsample", "inferred_refsample", "inferred_phenoclasses")
    )
    header, *rows = fields(cells)
    reference = reload(scsig.io.read_cibersortx_reference(cells))
    assert list(reference.obs["cell_type"]) == header[1:]
    np.testing.assert_allclose(reference.X.T, np.array([row[1:] for row in rows], dtype=float))
    types = np.repeat(["T cell CD4", "T cell CD8", "NK cell"], 5).tolist()
    assert list(scsig.io.read_cibersortx_reference(samples, classes=classes).obs["cell_type"]) == types
    assert list(scsig.io.read_cibersortx_reference(samples).obs["cell_type"]) == [t.replace(" ", ".") for t in types]
    with pytest.raises(ValueError, match="classes for 15 samples"):
        scsig.io.read_cibersortx_reference(cells, classes=classes)
    with pytest.raises(ValueError, match="read_cibersortx_reference"):
        scsig.io.read_signature(cells)


def test_classes(write):
    assert list(scsig.io.read_cibersortx_classes(write("T,1,0,2\nB,2,0,1\n")).isna()) == [False, True, False]
    with pytest.raises(ValueError, match="Sample 1 is in several classes"):
        scsig.io.read_cibersortx_classes(write("T\t1\t2\nB\t1\t1\n"))
    with pytest.raises(ValueError, match="Line 2"):
        scsig.io.read_cibersortx_classes(write("T\t1\t2\nB\t2\t7\n"))
