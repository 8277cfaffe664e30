import gzip
import struct

import numpy as np
import pandas as pd
import pytest
import rdata

import scsig


@pytest.fixture
def long_table(monkeypatch):
    monkeypatch.setattr("scsig.io._hbcc._ROWS_PER_BLOCK", 70)
    monkeypatch.setattr("scsig.io._rds._LONG_VECTOR", 20)
    random = np.random.default_rng(0)
    rows = [
        (f"s{sample}", gene, random.integers(0, 500), ["T/NK", "Mφ"][sample % 2], f"study{sample // 4}")
        for sample in range(9)
        for gene in ["NA", *(f"G{i}" for i in range(40))]
    ]
    table = pd.DataFrame(rows, columns=["sample", "symbol", "count", "cell_type", "database"])
    return table.sample(frac=0.8, random_state=0).reset_index(drop=True)


def assert_holds(catalogue, table):
    expected = table.astype({"sample": str, "symbol": str}).pivot(index="sample", columns="symbol", values="count")
    assert (sorted(catalogue.obs_names), list(catalogue.var_names)) == (list(expected.index), list(expected.columns))
    np.testing.assert_array_equal(catalogue[expected.index].X, expected.to_numpy(float, na_value=np.nan))
    labels = table.astype(str).groupby("sample").first().loc[catalogue.obs_names]
    assert list(catalogue.obs["study"]) == list(labels["database"])
    assert list(catalogue.obs["cell_type"]) == list(labels["cell_type"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("long.csv", {}),
        ("long.tsv.gz", {"sep": "\t", "index": False}),
        ("long.txt", {"sep": " ", "index_label": False}),
    ],
)
def test_text(long_table, tmp_path, name, options, reload):
    long_table.to_csv(tmp_path / name, **options)
    assert_holds(reload(scsig.io.read_hbcc(tmp_path / name)), long_table)


@pytest.mark.parametrize("labels", [object, "category"])
def test_rds_with_characters_or_factors(long_table, tmp_path, labels):
    table = long_table.astype(dict.fromkeys(["sample", "symbol", "cell_type", "database"], labels))
    table.loc[:69, "symbol"] = None
    rdata.write_rds(tmp_path / "long.rds", table)
    with pytest.warns(UserWarning, match="70 rows.*lack a gene"):
        assert_holds(scsig.io.read_hbcc(tmp_path / "long.rds"), long_table[70:])


@pytest.mark.filterwarnings("ignore:Missing constructor")
def test_the_real_table(data_dir, monkeypatch):
    monkeypatch.setattr("scsig.io._rds._LONG_VECTOR", 500)
    path = data_dir / "files" / "hbcc_long_table.rds"
    assert_holds(scsig.io.read_hbcc(path), rdata.read_rds(path))


def test_repeats_are_summed_and_sample_names_belong_to_their_study(tmp_path):
    (path := tmp_path / "long.csv").write_text(
        "Sample,gene,count,Cell type,database\n\n1,x,1,T,a\n1,x,2,T,a\n1,x,4,T,b\n"
    )
    with pytest.raises(ValueError, match="lacks the columns 'symbol'"):
        scsig.io.read_hbcc(path)
    with pytest.warns(UserWarning, match="1 rows.*summed"):
        assert scsig.io.read_hbcc(path, gene_column="gene").X.tolist() == [[3], [4]]


@pytest.mark.parametrize("count", ["many", -1, np.inf])
def test_a_bad_count_is_located(long_table, tmp_path, count):
    long_table["count"] = [count if row == 99 else 1 for row in range(len(long_table))]
    long_table.to_csv(tmp_path / "long.csv")
    with pytest.raises(ValueError, match="data row 100 is not a count"):
        scsig.io.read_hbcc(tmp_path / "long.csv")


def test_damaged_and_oversized_files(long_table, tmp_path, monkeypatch):
    rdata.write_rds(
        path := tmp_path / "long.rds", long_table.astype(dict.fromkeys(long_table.columns.drop("count"), object))
    )
    whole = gzip.decompress(path.read_bytes())
    path.write_bytes(gzip.compress(whole[:2000]))
    with pytest.raises(ValueError, match="cut short"):
        scsig.io.read_hbcc(path)
    monkeypatch.setattr("scsig.io._hbcc.LARGEST_LONG_TABLE", 1500)
    with pytest.raises(ValueError, match="limit"):
        scsig.io.read_hbcc(path)


def test_counts_of_class_integer64_and_bytes_that_only_begin_like_strings(tmp_path, monkeypatch):
    """The file is put together by hand, since rdata writes no integer64."""
    monkeypatch.setattr("scsig.io._rds._LONG_VECTOR", 3)

    def ints(*values):
        return struct.pack(f">{len(values)}i", *values)

    def strings(*texts):
        return ints(16, len(texts)) + b"".join(ints(0x40009, len(text)) + text.encode() for text in texts)

    def attributes(**values):
        pairs = (ints(0x402, 1) + strings(name.replace("_", "."))[8:] + value for name, value in values.items())
        return b"".join(pairs) + ints(254)

    columns = {
        "decoy": ints(13, 3, 16, 3, 9),
        **{name: strings(name, name, name) for name in ("sample", "cell_type", "database")},
        "symbol": strings("A", "B", "C"),
        "count": ints(0x30E, 3) + struct.pack(">3q", 485, -(2**63), 2**40),
    }
    columns["count"] += attributes(**{"class": strings("integer64")})
    about = attributes(names=strings(*columns), row_names=ints(13, 2, -(2**31), -3))
    start = b"X\n" + ints(2, 0x40300, 0x20300, 0x213, len(columns))
    (tmp_path / "long.rds").write_bytes(start + b"".join(columns.values()) + about)
    with pytest.warns(UserWarning, match="1 rows.*lack a gene or a count"):
        assert scsig.io.read_hbcc(tmp_path / "long.rds").to_df().iloc[0].to_dict() == {"A": 485, "C": 2**40}
