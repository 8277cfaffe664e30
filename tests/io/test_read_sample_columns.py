"""No sample is lost or doubled for its name, and usual names do not get a table refused."""

import numpy as np
import pandas as pd
import pytest

from scsig.io import read_counts

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SAMPLES = ["wt_1", "wt_2", "ko_1", "ko_2"]


def counts(names=SAMPLES, n_genes=300, between=0.4):
    """Samples whose log expression differs by ``between``: little within a tissue, much between sorted cells."""
    random = np.random.default_rng(0)
    mean = random.lognormal(4, 1.8, (n_genes, 1)) * random.lognormal(0, between, (n_genes, len(names)))
    return pd.DataFrame(random.poisson(mean), columns=names).rename(index="G{}".format)


@pytest.fixture
def read(tmp_path):
    def read_table(table, above="", label="gene", **options):
        (tmp_path / "counts.tsv").write_text(above + table.to_csv(sep="\t", index_label=label, lineterminator="\n"))
        return read_counts(tmp_path / "counts.tsv", **options)

    return read_table


def per_kilobase(table):
    return table.div(np.random.default_rng(1).uniform(0.5, 9, len(table)), axis=0)


SECOND_MEASURES = {
    "{}_raw {}_norm": lambda table: (table / [1.1, 0.9, 1.3, 0.7]).round(2),
    "{} norm.{}": lambda table: (table / [1.1, 0.9, 1.3, 0.7]).round(),
    "{}_reads {}_RPM": lambda table: 1e6 * table / table.sum(),
    "{} {}_logCPM": lambda table: np.log2(1 + 1e6 * table / table.sum()),
    "{}.a {}.b": per_kilobase,
}


@pytest.mark.parametrize("order", [range(8), [0, 4, 1, 5, 2, 6, 3, 7], [0, 1, 2, 3, 7, 6, 5, 4]])
@pytest.mark.parametrize("names", SECOND_MEASURES)
def test_two_measures_of_the_same_samples_are_not_twice_the_samples(read, names, order):
    raw, other = (name.format for name in names.split())
    table = pd.concat([counts().rename(columns=raw), SECOND_MEASURES[names](counts()).rename(columns=other)], axis=1)
    with pytest.raises(ValueError, match=r"may be the same samples as.*`columns`"):
        read(table.iloc[:, list(order)])
    np.testing.assert_array_equal(read(table, columns=map(raw, SAMPLES)).X.T, counts())


def test_two_measures_of_one_sample_and_two_fractional_ones(read):
    one, scaled = counts(["a"]), counts() / 1.13
    for table in (one.assign(a_norm=one["a"] / 1.13), scaled.join(np.log2(scaled + 1), rsuffix="_vst")):
        with pytest.raises(ValueError, match="may be the same samples as"):
            read(table)


def test_measures_that_are_joined_to_the_names(read):
    adata = read(counts().add_suffix("count").join(per_kilobase(counts()).add_suffix("FPKM")))
    assert (list(adata.obs_names), list(adata.layers["fpkm"].shape)) == (SAMPLES, [4, 300])


@pytest.mark.parametrize("n_genes", [12, 300])
@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize(
    "names",
    [
        "WT_ctrl KO_ctrl WT_treated KO_treated",
        "p1_norm p1_tum p2_norm p2_tum",
        "anterior_1 posterior_1",
        "anterior_1_count anterior_2_count posterior_1_count posterior_2_count",
        "Tumor Normal Reference",
        "Ctrl1 Ctrl2 Tx",
        "N NR R",
        "S1 S2 S3 Total_RNA",
    ],
)
def test_designs_whose_names_sound_like_measures_or_annotation(read, names, scale, n_genes):
    assert list(read(scale * counts(names.split(), n_genes, 0.2)).obs_names) == names.split()


@pytest.mark.parametrize("n_genes", [5, 300])
@pytest.mark.parametrize(
    ("names", "doubtful"),
    [
        ("Total Nuclear Cytoplasmic", "Total"),
        ("Baseline Week4 End", "End"),
        ("CTL CHR", "CHR"),
        ("Target NonTarget", "Target"),
    ],
)
def test_a_sample_that_is_named_like_annotation_is_not_dropped(read, names, doubtful, n_genes):
    table = counts(names.split(), n_genes)
    with pytest.raises(ValueError, match=rf"'{doubtful}' would be taken for annotation.*`columns`"):
        read(table)
    assert list(read(table, columns=names.split()).obs_names) == names.split()


def test_a_column_that_may_be_a_failed_sample_is_set_aside_with_a_warning(read):
    with pytest.warns(UserWarning, match=r"'End' is taken for annotation.*`columns`"):
        assert list(read(counts().assign(End=0)).var) == ["End"]


def located(table):
    start, length = np.random.default_rng(2).integers([1e5, 300], [1e8, 9000], (len(table), 2)).T
    columns = {"Chr": start % 22 + 1, "Start": start, "End": start + length, "Strand": "+", "Length": length}
    return pd.DataFrame(columns, table.index).join(table)


def test_renamed_samples_of_featurecounts_are_not_dropped(read):
    with pytest.raises(ValueError, match=r"'WT_1' would be taken for annotation.*`columns`"):
        read(located(counts(["WT_1", "WT_2", "KO_1.bam", "KO_2.bam"])))


def test_other_samples_are_not_dropped_as_bounds_or_as_row_numbers(read):
    with pytest.raises(ValueError, match=r"'high_coverage_count'.*`columns`"):
        read(counts(["wt_count", "ko_count", "high_coverage_count"]))
    table = counts(["X", "Y"]).reset_index(names="gene").set_index("X")
    assert list(read(table[["Y", "gene"]], label="X").obs_names) == ["X", "Y"]


@pytest.mark.parametrize("n_genes", [3, 300])
def test_real_annotation_is_set_aside_in_silence(read, n_genes):
    table = counts(n_genes=n_genes)
    adata = read(located(table).assign(Total=table.sum(axis=1), Mean=table.mean(axis=1).round(1)))
    assert (list(adata.obs_names), adata.var.shape[1]) == (SAMPLES, 7)
    one = counts(["TPM"], n_genes)
    stringtie = located(one.assign(Coverage=1.7 * one["TPM"])[["Coverage", "TPM"]]).rename(columns={"Chr": "Reference"})
    np.testing.assert_array_equal(read(stringtie).X.T, one)


@pytest.mark.parametrize(("n_genes", "between"), [(3, 0.4), (20, 3), (300, 3)])
@pytest.mark.parametrize("names", ["S1 S2 S3 Control", "untreated 6h 24h 48h", "Control 10uM 50uM", "P1 P2 P3 brain"])
def test_one_sample_without_a_number(read, names, n_genes, between):
    table = counts(names.split(), n_genes, between)
    assert list(read(table).obs_names) == names.split()
    with pytest.raises(ValueError, match="'reach' may be annotation"):
        read(table.assign(reach=np.random.default_rng(0).integers(1e7, 1e8, n_genes)))


def test_a_flag_or_a_share_is_no_control_sample(read):
    for column in (np.arange(300) % 2, np.linspace(0, 0.9, 300)):
        with pytest.raises(ValueError, match="'control' may be annotation"):
            read(counts().assign(control=column))


@pytest.mark.parametrize("label", ["Gene", "Sample", "", "miRNA"])
@pytest.mark.parametrize("corner", ["Group", ""])
def test_groups_above_numbered_samples(read, corner, label):
    table, groups = counts(["101", "102", "103", "104"]), f"{corner}\tWT\tWT\tKO\tKO\n"
    with pytest.raises(ValueError, match=r"Line 1 .* and line 2 .*`header_line`"):
        read(table, groups, label)
    assert read(table, groups, label, header_line=2).to_df().T.to_dict() == table.to_dict()
