"""A layout is recognised or plainly a matrix. Anything else is an error that names the way out."""

import gzip
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

import scsig
from scsig._data.genes import plain_names

pytestmark = pytest.mark.filterwarnings("ignore:The sample names .* repeat")
ONE, TWO = [[300, 8]], [[300, 8], [21, 950]]


@pytest.fixture
def write(tmp_path):
    """Write rows, in which single spaces stand for tabs."""

    def write_file(*rows, name="run.txt"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text("".join(row.replace(" ", "\t").replace("~", " ") + "\n" for row in rows), encoding="utf-8")
        return path

    return write_file


RECOGNISED = {
    "filtered row numbers": ([" symbol a b", "3 CD2 300 21", "17 CD4 8 950"], ["a", "b"], TWO),
    "row numbers beside an unknown name": (["id Sym a b", "3 CD2 300 21", "17 CD4 8 950"], ["a", "b"], TWO),
    "row numbers and one sample": ([" gene a", "1 CD2 300", "2 CD4 8"], ["a"], ONE),
    "pasted htseq": (["CD2 300 CD2 21", "CD4 8 CD4 950", "__ambiguous 5 __ambiguous 6"], ["run", "run-1"], TWO),
    "gct with numbers as ids": (
        ["#1.3", "2 2 1 0", "id Name a b", "0 CD2 300 21", "1 CD4 8 950"],
        ["a", "b"],
        TWO,
    ),
    "cufflinks": (
        [
            "tracking_id length coverage FPKM FPKM_conf_lo FPKM_conf_hi",
            "CD2 900 4.5 300 250 350",
            "CD4 800 0.1 8 1 15",
        ],
        ["run"],
        ONE,
    ),
    "cuffdiff": (
        [
            "tracking_id a_count a_count_variance a_count_uncertainty_var a_status b_count b_count_variance b_status",
            "CD2 300 1 2 OK 21 3 OK",
            "CD4 8 4 5 OK 950 6 OK",
        ],
        ["a", "b"],
        TWO,
    ),
    "stringtie": (
        ["Gene~ID Reference Strand Start End Coverage FPKM TPM", "CD2 1 + 5 90 4.5 7.5 300", "CD4 4 - 6 80 0.1 2.5 8"],
        ["run"],
        ONE,
    ),
    "featureCounts with attributes": (
        ["Geneid Chr Start End Strand Length tsl a.bam b.bam", "CD2 1 5 90 + 86 1 300 21", "CD4 4 6 80 - 75 2 8 950"],
        ["a", "b"],
        TWO,
    ),
    "pasted rsem": (["gene_id expected_count expected_count", "CD2 300 21", "CD4 8 950"], ["run", "run-1"], TWO),
    "pasted kallisto": (
        ["target_id est_counts tpm target_id est_counts tpm", "CD2 300 1.5 CD2 21 2.5", "CD4 8 3.5 CD4 950 4.5"],
        ["run", "run-1"],
        TWO,
    ),
    "tcga": (["gene_id raw_count scaled_estimate transcript_id", "CD2 300 2e-5 uc1", "CD4 8 1e-6 uc2"], ["run"], ONE),
    "tcga merged": (
        [
            "Hybridization~REF a a b b",
            "gene_id raw_count scaled_estimate raw_count scaled_estimate",
            "CD2 300 2e-5 21 1e-6",
            "CD4 8 1e-6 950 3e-5",
        ],
        ["a", "b"],
        TWO,
    ),
    "tcga normalised": (
        ["Hybridization~REF a b", "gene_id normalized_count normalized_count", "CD2 300 21", "CD4 8 950"],
        ["a", "b"],
        TWO,
    ),
    "counts beside fpkm": (
        ["gene FPKM.a FPKM.b a_count b_count", "CD2 1.5 2.5 300 21", "CD4 3.5 4.5 8 950"],
        ["a", "b"],
        TWO,
    ),
    "one measure in every name": (["gene a_TPM b_TPM", "CD2 300 21", "CD4 8 950"], ["a_TPM", "b_TPM"], TWO),
    "annotation after the samples": (
        ["gene a b gene_name gene_chr", "CD2 300 21 T11 1", "CD4 8 950 T4 12"],
        ["a", "b"],
        TWO,
    ),
    "htseq": (["CD2 300 21", "CD4 8 950", "__no_feature 5 6"], ["run", "run-1"], TWO),
    "htseq with names": (["CD2 T11 300 21", "CD4 Leu3 8 950", "__no_feature  5 6"], ["run", "run-1"], TWO),
}


@pytest.mark.parametrize("layout", RECOGNISED)
def test_recognised_layouts(write, layout, tmp_path):
    rows, samples, values = RECOGNISED[layout]
    adata = scsig.io.read_counts(write(*rows))
    assert (list(adata.obs_names), list(adata.var_names), adata.X.tolist()) == (samples, ["CD2", "CD4"], values)
    adata.write_h5ad(tmp_path / "saved.h5ad")


def test_other_measures_become_layers_and_attributes_annotation(write):
    both = scsig.io.read_counts(write(*RECOGNISED["counts beside fpkm"][0]))
    assert (both.layers["fpkm"].tolist(), list(both.var)) == ([[1.5, 3.5], [2.5, 4.5]], [])
    assert list(scsig.io.read_counts(write(*RECOGNISED["featureCounts with attributes"][0])).var["tsl"]) == [1, 2]


@pytest.mark.parametrize("line", [1, 2])
def test_naming_either_header_line_of_tcga_does_not_double_the_samples(write, line):
    assert scsig.io.read_counts(write(*RECOGNISED["tcga merged"][0]), header_line=line).X.tolist() == TWO


def test_tcga_names_match_symbols():
    assert list(plain_names(pd.Index(["CD2|914", "HLA-A|3105", "?|10431"]))) == ["CD2", "HLA-A", "?|10431"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["gene logFC t P.Value B a b", "CD2 1 2 .1 3 300 21", "CD4 4 5 .2 6 8 950"], "results of a test"),
        (["gene a b log2FC(a/b)", "CD2 300 21 3", "CD4 8 950 -6"], "results of a test"),
        (["gene a b mean_ab", "CD2 300 21 160", "CD4 8 950 479"], "'a', 'b' beside 'mean_ab'"),
        (["gene a b a_TPM b_TPM", "CD2 300 21 1 2", "CD4 8 950 3 4"], "'a', 'b' beside 'a_TPM', 'b_TPM'"),
        (["gene a b counts", "CD2 300 21 321", "CD4 8 950 958"], "different kinds"),
        (["gene parts biotype a b", "CD2 5 coding 300 21", "CD4 9 coding 8 950"], "interrupted by 'biotype'"),
        (["gene n_exons a b", "CD2 5 300 21", "CD4 9 8 950"], "'n_exons' may be annotation"),
        (["gene a b txSpan", "CD2 300 21 14000", "CD4 8 950 31000"], "'txSpan' may be annotation"),
    ],
)
def test_doubtful_columns_are_shown_and_settled_by_columns(write, rows, cause):
    with pytest.raises(ValueError, match=rf"{re.escape(cause)}.*`columns`"):
        scsig.io.read_counts(write(*rows))
    assert scsig.io.read_counts(write(*rows), columns=["a", "b"]).X.tolist() == TWO


def test_numbers_under_an_unknown_name_must_behave_like_expression(tmp_path):
    random = np.random.default_rng(0)
    level = random.lognormal(0, 4, (5000, 1))
    table = pd.DataFrame(random.poisson(level * [1, 2, 1]), columns=["a", "b", "c"]).rename(index="G{}".format)
    table.assign(deep=random.poisson(1000 * level[:, 0]) + 1).to_csv(path := tmp_path / "counts.csv")
    assert scsig.io.read_counts(path).n_obs == 4
    table.assign(bases=random.integers(200, 9000, 5000)).to_csv(path)
    with pytest.raises(ValueError, match=r"'bases' may be annotation.*`columns`"):
        scsig.io.read_counts(path)


def filtered_table(n_samples, n_genes=2000):
    """Samples of one tissue, without silent genes."""
    random = np.random.default_rng(0)
    mean = random.lognormal(5, 1.8, (n_genes, 1)) * random.lognormal(0, 0.4, (n_genes, n_samples))
    return pd.DataFrame(random.poisson(mean) + 1).rename(index="G{}".format, columns="s{}".format)


ANNOTATION = {
    "small numbers": lambda random, n: random.geometric(0.1, n),
    "as large as counts": lambda random, n: random.lognormal(5.5, 0.7, n).round(),
    "shares": lambda random, n: random.uniform(0.3, 0.7, n),
    "flags": lambda random, n: random.integers(2, size=n),
    "as skewed as counts": lambda random, n: random.lognormal(10, 1.5, n).round(),
}


@pytest.mark.parametrize(
    ("kind", "n_samples"), [*((kind, n) for kind in ANNOTATION for n in (3, 50)), ("small numbers", 1), ("shares", 1)]
)
def test_annotation_in_a_filtered_table_is_told_by_its_values(tmp_path, kind, n_samples):
    table = filtered_table(n_samples)
    table.insert(0 if n_samples < 50 else n_samples, "x7", ANNOTATION[kind](np.random.default_rng(1), len(table)))
    table.to_csv(path := tmp_path / "counts.csv")
    with pytest.raises(ValueError, match=r"csv: 'x7' may be annotation.*`columns`"):
        scsig.io.read_counts(path)


SERIES, WORDS = ["wt_1", "wt_2", "ko_1", "ko_2"], ["liver", "lung", "gut", "skin"]


@pytest.mark.parametrize("n_genes", [25, 2000])
@pytest.mark.parametrize(
    ("samples", "name"), [(SERIES, "reach"), (WORDS, "genomic_reach"), (SERIES, "utr3"), (WORDS, "longestIsoform")]
)
@pytest.mark.parametrize("position", [0, 4])
def test_a_column_that_is_named_unlike_the_samples_has_to_follow_them(tmp_path, n_genes, samples, name, position):
    """The numbers are a real sample's in another order, so nothing but their relation to the others tells."""
    table = filtered_table(5, n_genes).set_axis([*samples, name], axis=1)
    table = table[[*samples[:position], name, *samples[position:]]]
    table.to_csv(path := tmp_path / "counts.csv")
    if name != "utr3":  # This name is made of nothing but words about genes.
        assert scsig.io.read_counts(path).n_obs == 5
    table.assign(**{name: np.random.default_rng(1).permutation(table[name])}).to_csv(path)
    with pytest.raises(ValueError, match=rf"csv: '{name}' may be annotation.*`columns`"):
        scsig.io.read_counts(path)


@pytest.mark.parametrize(
    ("samples", "derived"),
    [
        (SERIES, {"wt": lambda table: table[["wt_1", "wt_2"]].mean(axis=1).round(2)}),
        (SERIES, {"all": lambda table: table.sum(axis=1)}),
        (SERIES, {"logCPM": lambda table: np.log2(table.mean(axis=1))}),
        (WORDS, {"overall": lambda table: table.mean(axis=1).round(1)}),
        (WORDS, {"rowMax": lambda table: table.max(axis=1)}),
        (WORDS, {"effect": lambda table: np.log2(table["lung"] / table["gut"])}),
    ],
)
def test_numbers_worked_out_from_the_samples_are_no_sample(tmp_path, samples, derived):
    filtered_table(4, 100).set_axis(samples, axis=1).assign(**derived).to_csv(path := tmp_path / "counts.csv")
    with pytest.raises(ValueError, match=rf"csv: '{next(iter(derived))}' may be annotation.*`columns`"):
        scsig.io.read_counts(path)


@pytest.mark.parametrize(
    ("read", "names"),
    [
        (scsig.io.read_counts, ["N1", "N2", "T1", "T2"]),
        (scsig.io.read_counts, ["total_RNA_1", "total_RNA_2", "polyA_1", "polyA_2"]),
        (lambda path: scsig.io.read_signature(path).T, ["B", "CD4", "CD8", "Monocyte"]),
    ],
)
def test_unrelated_columns_are_read_where_their_names_belong_together(tmp_path, read, names):
    markers = np.random.default_rng(0).lognormal(0, 1, (400, 4)) * (1 + 200 * np.eye(4)[np.arange(400) % 4])
    pd.DataFrame(markers, columns=names).rename(index="G{}".format).to_csv(path := tmp_path / "markers.csv")
    assert read(path).shape == (4, 400)


UNNAMED = {
    "flag": lambda random, table: random.random(len(table)) < 0.7,
    "expressed": lambda random, table: table.mean(axis=1) > table.mean(axis=1).median(),
    "exons": lambda random, table: random.geometric(0.1, len(table)),
    "identifiers": lambda random, table: random.lognormal(10, 2, len(table)).round(),
    "p-values": lambda random, table: random.random(len(table)) ** 3,
}


@pytest.mark.parametrize("kind", UNNAMED)
@pytest.mark.parametrize("read", [scsig.io.read_counts, scsig.io.read_signature])
def test_where_names_tell_nothing_a_column_has_to_be_of_one_kind_with_the_rest(tmp_path, read, kind):
    random, table = np.random.default_rng(2), filtered_table(4, 30).set_axis(WORDS, axis=1)
    if read is scsig.io.read_signature:
        table[:] = 1
        table = table * random.lognormal(1, 1, (30, 4)) * (1 + 200 * np.eye(4)[np.arange(30) % 4])
    table.to_csv(path := tmp_path / "table.csv")
    assert sorted(read(path).shape) == [4, 30]
    table.assign(keep=1 * UNNAMED[kind](random, table)).to_csv(path)
    with pytest.raises(ValueError, match=r"csv: 'keep' may be annotation, unlike 'liver'.*`columns`"):
        read(path)
    assert sorted(read(path, columns=WORDS).shape) == [4, 30]


@pytest.mark.parametrize("types", [["T cell", "Platelet"], ["alpha", "beta"]])
def test_a_signature_may_have_nearly_all_its_markers_in_one_type(tmp_path, types):
    random = np.random.default_rng(0)
    fold = random.lognormal(2, 2, 200)
    pd.DataFrame({types[0]: 100 * fold, types[1]: 10 / fold}).rename(index="G{}".format).to_csv(tmp_path / "types.csv")
    assert list(scsig.io.read_signature(tmp_path / "types.csv")) == types


def test_a_sample_that_is_the_mean_of_its_neighbours_is_a_sample(tmp_path):
    table = filtered_table(2).set_axis(["liver", "lung"], axis=1)
    table.insert(1, "mixed", table.mean(axis=1))
    table.to_csv(path := tmp_path / "counts.csv")
    assert list(scsig.io.read_counts(path).obs_names) == ["liver", "mixed", "lung"]


def test_an_empty_sample_does_not_hide_annotation(tmp_path):
    filtered_table(3).assign(empty=np.nan, x7=np.arange(2000) % 9 + 1).to_csv(path := tmp_path / "counts.csv")
    with pytest.raises(ValueError, match="'x7' may be annotation"):
        scsig.io.read_counts(path)


def test_samples_may_differ_in_every_way_that_real_ones_do(tmp_path):
    random, table = np.random.default_rng(1), filtered_table(3)
    failed = random.multinomial(40, table["s0"] / table["s0"].sum())
    other_tissue = table["s0"] * random.lognormal(0, 2.5, len(table))
    markers = random.lognormal(0, 1, table.shape) * (1 + 200 * np.eye(3)[np.arange(len(table)) % 3])
    for own in [
        table.assign(failed=failed, empty=0, deep=1000 * table["s1"], other=other_tissue),
        table[["s0"]].assign(failed=failed),
        np.log2(table.assign(other=other_tissue) + 1),
        0 * table + markers * [1, 10, 100],
        0 * table + random.poisson([5, 50, 500], table.shape),
    ]:
        own.to_csv(path := tmp_path / "counts.csv")
        assert list(scsig.io.read_counts(path).obs_names) == list(own)


def test_a_table_with_a_sample_in_each_row_is_read_only_on_request(write):
    path = write("sample ACTB CD2 GAPDH", "a 900 3 700", "b 800 40 650")
    with pytest.raises(ValueError, match=r"columns are genes \('ACTB', 'GAPDH'\).*`gene_column`"):
        scsig.io.read_counts(path)
    assert scsig.io.read_counts(path, gene_column="sample").T.to_df().loc["b", "CD2"] == 40


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (["donor gene n", "a CD2 300", "a CD4 8", "b CD2 21", "b CD4 950"], {}, "long table"),
        (["gene donor n", "CD2 1 300", "CD4 1 8", "CD2 2 21", "CD4 2 950"], {}, "long table"),
        ([" Cd2 Ids Cd4", "0 300 1 8", "1 21 2 950"], {}, "transposed"),
        (["gene a gene b", "CD2 300 CD4 950", "CD4 8 CD2 21"], {}, "side by side"),
        (["CD2 300 CD4 950", "CD4 8 CD2 21", "__ambiguous 5 __ambiguous 6"], {}, "side by side"),
        (["donor gene n", "a CD2 300", "a CD4 8", "a CD5 1", "b CD2 21", "b CD4 950"], {}, "long table"),
        (["N_unmapped 1 2 3", "CD2 300 21 5", "CD4 8 950 6"], {}, "No line names the samples"),
        (["ENSG00000116824 300 21", "ENSG00000010610 8 950"], {"header_line": 1}, "is no header"),
    ],
)
def test_tables_that_are_no_matrix_of_genes(write, rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        scsig.io.read_counts(write(*rows), **options)


def test_a_transposed_table_keeps_genes_that_sound_like_annotation(write):
    genes = ["IDS", "CPM", "MAX", "TPM1", "GC"]
    assert list(scsig.io.read_counts(write(" ".join(["sample", *genes]), "a 1 2 3 4 5")).T.var_names) == genes


def test_series_matrix_keeps_decimals_and_every_characteristic(write, reload):
    above = [
        '!Sample_characteristics_ch1 "tissue:~liver" "tissue:~None"',
        '!Sample_characteristics_ch1 "drug:~LPS" "age:~41"',
        '!Sample_characteristics_ch1 "drug:~IL-4" "drug:~PBS"',
        '!Sample_characteristics_ch1 "patient:~01" "patient:~1"',
        '!Sample_characteristics_ch2 "tissue:~pool" ""',
    ]
    adata = reload(scsig.io.read_counts(write(*above, "ID_REF GSM1 GSM2", "1_at 8.125 9.062", "2_at 4.501 12.750")))
    assert adata.X.tolist() == [[8.125, 4.501], [9.062, 12.75]]
    assert [row.dropna().to_dict() for _, row in adata.obs.iterrows()] == [
        {"tissue": "liver", "drug": "LPS", "drug_2": "IL-4", "patient": "01", "tissue_ch2": "pool"},
        {"tissue": "None", "age": 41, "drug": "PBS", "patient": "1"},
    ]


def test_three_decimals_in_every_cell_of_a_sizeable_table_are_decimals(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).uniform(2, 14, (100, 2)).round(3), columns=["a", "b"])
    table.rename(index="G{}".format).to_csv(tmp_path / "logs.csv", float_format="%.3f")
    np.testing.assert_array_equal(scsig.io.read_counts(tmp_path / "logs.csv").X, table.T)


@pytest.mark.parametrize("epoch", ["CALENDAR_WINDOWS_1900", "CALENDAR_MAC_1904"])
def test_workbook_numbers_formatted_as_dates_and_a_header_of_two_lines(tmp_path, epoch):
    workbook = openpyxl.Workbook()
    workbook.epoch = getattr(openpyxl.utils.datetime, epoch)
    rows = [["MARCHF1", 60, 0, 4321.5], ["CD2", 300, 21, 1], ["CD4", 8, 950, 2]]
    for row in [["gene", "donor\na", "b", "c"], *rows]:
        workbook.active.append(row)
    for cell in workbook.active[2]:
        cell.number_format = "d-mmm"
    workbook.save(tmp_path / "counts.xlsx")
    table = scsig.io.read_counts(tmp_path / "counts.xlsx").to_df()
    assert (list(table.index), table.T.reset_index().to_numpy().tolist()) == (["donor a", "b", "c"], rows)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [(name, "utf-8") for name in ("IFN-γ", "Mφ", "naïve", "µ", "Ã©", "T細胞")]
    + [("IFN-γ", "utf-16"), ("naïve–B", "cp1252"), ("µ", "cp1252")],
)
def test_one_foreign_letter_among_many_digits(tmp_path, name, encoding):
    text = f"gene\t{name}\tb\n" + "".join(f"G{gene}\t{gene}.25\t{gene}.5\n" for gene in range(300))
    (tmp_path / "signature.txt").write_bytes(text.encode(encoding))
    assert list(scsig.io.read_signature(tmp_path / "signature.txt")) == [name, "b"]


def test_a_named_encoding_is_used(tmp_path):
    (tmp_path / "signature.txt").write_bytes("gene\tТ-клетки\nCD2\t3\n".encode("cp1251"))
    assert list(scsig.io.read_signature(tmp_path / "signature.txt", encoding="cp1251")) == ["Т-клетки"]


@pytest.mark.parametrize(
    ("columns", "types"),
    [
        ("T T.1 T.3 NK.1 NK.2", "T T T NK NK"),
        ("B.1 B.2 T.1", "B B T"),
        ("C.1 C.1.1 C.2 C.3 C.3.1", "C.1 C.1 C.2 C.3 C.3"),
        ("C.1 C.2 C.3", "C.1 C.2 C.3"),
        ("C.1 C.1 D.2", "C.1 C.1 D.2"),
    ],
)
def test_numbered_replicates_are_one_type(write, columns, types):
    path = write(f"gene {columns}", "CD2" + " 5" * len(types.split()))
    assert list(scsig.io.read_cibersortx_reference(path).obs["cell_type"]) == types.split()


def test_of_a_quantifiers_folder_only_the_counts_are_read(write, tmp_path):
    for sample, count in (("a", 300), ("b", 21)):
        write("N_unmapped 4 4 4", f"CD2 {count} 1 2", name=f"star/{sample}_ReadsPerGene.out.tab")
        write("chr1 100 200 1 1 0 5 0 30", name=f"star/{sample}_SJ.out.tab")
        write("Started~job", name=f"star/{sample}_Log.final.out")
        (folder := tmp_path / "salmon" / sample).mkdir(parents=True)
        table = f"Name\tLength\tEffectiveLength\tTPM\tNumReads\nCD2\t900\t700.125\t1.500\t{count}.000\n"
        (folder / "quant.sf.gz").write_bytes(gzip.compress(table.encode()))
        (folder / "cmd_info.json").write_text("{}")
    for folder in ("star", "salmon"):
        assert scsig.io.read_counts(tmp_path / folder).to_df()["CD2"].to_dict() == {"a": 300, "b": 21}


@pytest.mark.parametrize("sep", ["\t", ","])
def test_a_gene_with_very_many_exons(tmp_path, sep):
    starts = ";".join(["100000"] * 30_000)
    rows = [["Geneid", "Start", "Length", "a.bam"], ["TTN", starts, "9", "300"], ["CD4", "5;7", "8", "8"]]
    (tmp_path / "counts.txt").write_text("\n".join(map(sep.join, rows)))
    assert scsig.io.read_counts(tmp_path / "counts.txt").X.tolist() == ONE


@pytest.mark.parametrize(
    ("names", "extra"),
    [
        ("ctrl_1 ctrl_2 trt_1 trt_2 ctrl trt", lambda x: [x[:, :2].mean(axis=1), x[:, 2:].mean(axis=1)]),
        ("ctrl_1 ctrl_2 trt_1 trt_2 FC p", lambda x: [x[:, 2] / x[:, 0], np.linspace(0.01, 0.9, 8)]),
        ("V2 V3 V4 V5 V6 V7", lambda x: [1e7 + x[::-1, 0], 2e7 + x[::-1, 0]]),
    ],
)
def test_annotation_is_refused_in_a_table_of_eight_genes(tmp_path, names, extra):
    counts = np.random.default_rng(0).poisson(np.array([40, 23, 53, 400, 14, 230, 20, 90])[:, None], (8, 4))
    table = pd.DataFrame(np.column_stack([counts, *extra(counts)]), [f"GENE{i}" for i in range(8)], names.split())
    table.to_csv(tmp_path / "counts.csv", index_label="gene")
    with pytest.raises(ValueError, match="may be annotation"):
        scsig.io.read_counts(tmp_path / "counts.csv")
    table.iloc[:, :4].to_csv(tmp_path / "counts.csv", index_label="gene")
    np.testing.assert_array_equal(scsig.io.read_counts(tmp_path / "counts.csv").X.T, counts)


def test_text_that_is_named_xls(write):
    assert scsig.io.read_counts(write("gene a b", "CD2 300 21", "CD4 8 950", name="gene_count.xls")).X.tolist() == TWO


def test_a_download_from_the_genomic_data_commons(write, tmp_path):
    write("id filename md5 size state", "f1 f1/x.tsv 9a 4200 validated", name="gdc/MANIFEST.txt")
    for folder, file, count in (("f1", "9c", 300), ("f2", "07", 21)):
        rows = ["gene_id gene_name unstranded stranded_first tpm_unstranded", f"ENSG00000116824.5 CD2 {count} 2 1.5"]
        write(*rows, name=f"gdc/{folder}/{file}.rna_seq.augmented_star_gene_counts.tsv")
    assert scsig.io.read_counts(tmp_path / "gdc").to_df().iloc[:, 0].to_dict() == {"f1": 300, "f2": 21}


@pytest.mark.parametrize("other", ["samples.txt", "a/log.txt"])
def test_a_subfolder_for_each_sample(write, tmp_path, other):
    write("CD2 300", "CD4 8", name="a/counts.txt")
    write("CD2 21", "CD4 950", name="b/counts.txt")
    write("junk", name=".hidden/counts.txt")
    adata = scsig.io.read_counts(tmp_path)
    assert (list(adata.obs_names), adata.X.tolist()) == (["a", "b"], TWO)
    write("sample age", "a 50", "b 61", name=other)
    with pytest.raises(ValueError, match=rf"which files .*'{other}'.*Pass a list"):
        scsig.io.read_counts(tmp_path)
