"""The `scsig` command, from files to files, and its report in a browser."""

import shutil
from importlib.metadata import version
from importlib.util import find_spec
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig.cli.comparison import comparison_of
from scsig.cli.files import written_whole
from scsig.cli.main import main
from scsig.cli.report import _fold_changes, render_report
from scsig.cli.results import collect_results
from scsig.cli.wording import in_own_words

ODD_NAMES = ["007", "=1+1", "<img src=x onerror=window.ran=1>", "Mφ 1"]
# Chromium must not reach out on its own.
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


def run(*arguments):
    main(list(map(str, arguments)))


def read(path, **options):
    return pd.read_table(path, index_col=0, dtype={"sample": str}, **options)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A reference built by the command, and a cohort whose cases have half as many NK cells."""
    folder = tmp_path_factory.mktemp("inputs")
    scsig.datasets.atlas(n_genes=400).write_h5ad(folder / "cells.h5ad")
    labels = ["--cell-type", "cell_type", "--sample", "donor", "--study", "study"]
    run("reference", folder / "cells.h5ad", *labels, "--out", folder / "own.h5ad")

    random, is_case = np.random.default_rng(0), np.arange(30) % 2 == 1
    profiles = np.exp(scsig.datasets.catalogue(n_genes=400).varm["true_log_mean"])
    profiles /= profiles.sum()
    shares = random.dirichlet(np.full(5, 30), 30) * np.where(is_case[:, None] & (profiles.columns == "NK"), 0.5, 1)
    names = pd.Index([*ODD_NAMES, *(f"s{number}" for number in range(26))], name="id")
    truth = pd.DataFrame(shares / shares.sum(axis=1, keepdims=True), names, profiles.columns)
    counts = pd.DataFrame(random.poisson(1e6 * profiles @ truth.T), profiles.index, names)
    counts["s25"] = 0
    counts.rename_axis("gene").to_csv(folder / "counts.csv", sep=";")
    pd.DataFrame({"the group": np.where(is_case, "case", "control")}, names)[::-1].to_csv(folder / "samples.csv")
    counts.T.to_csv(folder / "transposed.csv")
    ad.AnnData(counts.T.to_numpy(), var={"symbol": counts.index}).write_h5ad(folder / "numbered.h5ad")
    pd.DataFrame({"tumour": names, "normal": names[::-1]}).to_csv(folder / "pairs.csv", index=False)
    sheet = pd.DataFrame({"who": names, "dose:ch1": [f"1,{number}00" for number in np.arange(30) % 2]})
    (folder / "titled.csv").write_text("one;two\n" + sheet.to_csv(sep=";", index=False), encoding="utf-8")
    (folder / "binary.csv").write_bytes(b"id,a\n1,\0\n")
    truth.to_pickle(folder / "truth.pickle")
    return folder


@pytest.fixture(scope="module")
def out(inputs):
    groups = ["--samples", inputs / "samples.csv", "--contrast", "the group", "case", "control"]
    run("deconvolve", inputs / "counts.csv", "--reference", inputs / "own.h5ad", "--out", inputs / "a" / "b", *groups)
    return inputs / "a" / "b"


def test_the_reference_is_compact_and_serves_markers(inputs):
    reference = ad.read_h5ad(inputs / "own.h5ad")
    truth = scsig.datasets.catalogue(n_genes=400).varm["true_log_mean"]
    markers = scsig.get.markers(reference, n=2)
    assert reference.X is None
    assert list(truth.loc[markers["gene"]].idxmax(axis="columns")) == list(markers["cell_type"])


def test_the_tables_hold_the_truth_and_what_the_library_gives(inputs, out):
    truth, result = pd.read_pickle(inputs / "truth.pickle"), ad.read_h5ad(out / "result.h5ad")
    assert (scsig.get.fractions(result, kind="rna") - truth).abs().max(axis=None) < 0.06
    fractions, intervals = read(out / "fractions.tsv"), read(out / "intervals.tsv")
    assert list(fractions.index[:4]) == ["007", "'=1+1", *ODD_NAMES[2:]]
    np.testing.assert_allclose(fractions, scsig.get.fractions(result), rtol=1e-5)
    np.testing.assert_allclose(
        intervals["upper"], scsig.get.fraction_intervals(result)[1].to_numpy().ravel(), rtol=1e-5
    )
    assert read(out / "samples.tsv")["caution"].dropna().to_dict() == {
        "s25": "It has no reads in the reference's genes."
    }
    effects = read(out / "differential_abundance.tsv")
    assert effects["qvalue"].idxmin() == "NK"
    assert effects.loc["NK", "lower"] < -1 < effects.loc["NK", "upper"] < 0
    assert result.uns["blade"]["scsig_version"] == version("scsig")
    assert result.uns["blade"]["reference"]["name"] == "own"


def test_a_sample_added_later_gets_the_result_that_it_had_in_the_cohort(inputs, out, tmp_path):
    common = ["--reference", inputs / "own.h5ad", "--like", out]
    run("deconvolve", inputs / "counts.csv", "--columns", "s3", *common, "--out", tmp_path)
    np.testing.assert_allclose(
        read(tmp_path / "fractions.tsv").loc["s3"], read(out / "fractions.tsv").loc["s3"], atol=2e-3
    )


def test_a_real_table_and_a_ready_made_reference(data_dir, tmp_path):
    run("deconvolve", data_dir / "files/GSE107572_tpm_PBMC_RNAseq.txt.gz", "--reference", "blood", "--out", tmp_path)
    found = read(tmp_path / "fractions.tsv").rename(index=lambda name: "_".join(name.split("_")[:2]))
    cytometry = pd.read_csv(data_dir / "bulk/finotello_truth.csv", index_col=0)
    assert found[["B", "NK"]].corrwith(cytometry[["B", "NK"]]).min() > 0.58  # Beyond chance, for nine samples.
    assert "Hoek 2015" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_malignant_adds_a_type(inputs, tmp_path):
    run("deconvolve", inputs / "counts.csv", "--reference", inputs / "own.h5ad", "--out", tmp_path, "--malignant")
    assert "malignant" in read(tmp_path / "fractions.tsv")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv --reference own.h5ad", "absent.csv"),
        ("counts.csv --reference bloood", "neither a file nor one of 'blood'"),
        ("counts.csv --reference counts.csv", "counts.csv: The file is damaged"),
        ("counts.csv --reference cells.h5ad", "fit_multilevel"),
        ("counts.csv --reference blood", "genes are shared"),
        ("counts.csv --reference own.h5ad --header-line 0", "`--header-line` must lie"),
        ("counts.csv --reference own.h5ad --malignant Tumour", "no cell type 'Tumour'"),
        ("counts.csv --reference own.h5ad --samples counts.csv", "no row for"),
        ("counts.csv --reference own.h5ad --samples samples.csv --contrast sex f m", "sex"),
        ("counts.csv --reference own.h5ad --design ~x", "`--contrast`"),
        ("counts.csv --reference own.h5ad --contrast sex f m", "no column 'sex'. Give it in `--samples`"),
        ("counts.csv --reference own.h5ad --samples pairs.csv", "Pass one as `--samples-column`"),
        ("counts.csv --reference own.h5ad --samples titled.csv", "Pass one as `--samples-header-line`"),
        ("counts.csv --reference own.h5ad --samples binary.csv", "NUL byte. Save the table alone"),
        ("transposed.csv --reference own.h5ad", "wap its rows and columns"),
        ("numbered.h5ad --reference own.h5ad", "pass `--gene-column symbol`"),
        ("numbered.h5ad --reference own.h5ad --columns 0", "`--columns` is for tables"),
        ("numbered.h5ad numbered.h5ad --reference own.h5ad", "cannot be joined"),
        ("counts.csv --reference own.h5ad --frobnicate", "unrecognized"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(inputs, tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(inputs)
    with pytest.raises(SystemExit) as stopped:
        run("deconvolve", *arguments.split(), "--out", tmp_path / "new" / "results")
    (line,) = capsys.readouterr().err.splitlines()
    assert stopped.value.code
    assert cause in line
    assert not list(tmp_path.iterdir())


def test_a_failure_while_writing_leaves_nothing_and_results_are_never_overwritten(inputs, out, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr("scsig.cli.deconvolve.render_report", full_disk)
    before = sorted(out.iterdir())
    for folder in (tmp_path / "new" / "results", tmp_path, out):
        with pytest.raises(SystemExit):
            run("deconvolve", inputs / "counts.csv", "--reference", inputs / "own.h5ad", "--out", folder)
    assert not list(tmp_path.iterdir())
    assert sorted(out.iterdir()) == before


def test_a_run_that_finishes_second_leaves_the_results_of_the_first(tmp_path):
    def two_runs():
        with written_whole(tmp_path / "results") as draft:
            draft.mkdir()
            (draft / "fractions.tsv").write_text("second")
            (tmp_path / "results").mkdir()
            (tmp_path / "results" / "fractions.tsv").write_text("first")

    with pytest.raises(FileExistsError):
        two_runs()
    assert (tmp_path / "results" / "fractions.tsv").read_text() == "first"


def test_the_options_that_an_error_names_read_the_sheet(inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(inputs)
    common = "deconvolve counts.csv --columns s0 s1 s2 s3 --reference own.h5ad --samples titled.csv"
    run(*common.split(), "--samples-header-line", 2, "--out", tmp_path / "a")
    assert "Pass `--samples-decimal`" in capsys.readouterr().err
    options = "--samples-header-line 2 --samples-decimal , --samples-column who --contrast dose:ch1 1.10 1"
    run(*common.split(), *options.split(), "--out", tmp_path / "b")
    result = ad.read_h5ad(tmp_path / "b" / "result.h5ad")
    assert list(result.obs["dose:ch1"]) == [1, 1.1, 1, 1.1]
    assert scsig.get.differential_abundance(result).attrs["contrast"] == "dose:ch1: 1.1 vs 1.0"


def test_a_colon_is_an_interaction_unless_a_column_has_that_name():
    options = SimpleNamespace(contrast=["a:b"], design=None, donor_key=None)
    assert comparison_of(options, pd.DataFrame(columns=["a", "b"]))["design"] == "~ a * b"
    assert comparison_of(options, pd.DataFrame(columns=["a", "a:b"]))["contrast"] == [("a:b",)]


def test_advice_is_a_flag_or_is_marked_as_python():
    message = "The design '~ `age`' is odd. Pass `contrast=('the group', 'b', 'a')`, or `known`."
    expected = "The design '~ `age`' is odd. Pass `--contrast 'the group' b a`, or `known` (in Python)."
    assert in_own_words(message, {"contrast": "--contrast"}) == expected


@pytest.mark.parametrize(
    ("folds", "written"),
    [
        ([1.5, 1.2, 1.9], ["1.50", "1.20", "1.90"]),
        ([0.003, 0.002, 0.004], ["0.0030", "0.0020", "0.0040"]),
        ([1.002, 1.001, 1.003], ["1.0020", "1.0010", "1.0030"]),
        ([2.0**100, 2.0**50, 2.0**150], ["2^100", "2^50", "2^150"]),
    ],
)
def test_small_and_huge_fold_changes_can_be_read(folds, written):
    change, lower, upper = np.log2(folds)
    assert _fold_changes(SimpleNamespace(log2_fold_change=change, lower=lower, upper=upper)) == written


def test_the_report_says_how_much_of_the_samples_its_fractions_leave_out(inputs, out):
    result, reference = ad.read_h5ad(out / "result.h5ad"), ad.read_h5ad(inputs / "own.h5ad")

    def page(shares):
        result.obs["blade_unexplained"] = shares
        return render_report(result, reference, collect_results(result, compared=False), {}, [], is_added=False)

    assert "On average 5.0% of a sample's RNA, and at most 15.0%" in page([0.15, 0, 0] * 10)
    assert "left out" not in page(0.001)


def test_genes_of_an_h5ad_are_named_by_the_column_that_the_error_names(inputs, out, tmp_path):
    options = ["--gene-column", "symbol", "--reference", inputs / "own.h5ad", "--like", out]
    run("deconvolve", inputs / "numbered.h5ad", *options, "--out", tmp_path)
    np.testing.assert_allclose(read(tmp_path / "fractions.tsv"), read(out / "fractions.tsv"), atol=2e-3)


@pytest.mark.parametrize(
    "text",
    [
        "id,age,donor\n7,41.5,01\n007,30,1\nother,1,2\n",
        "Samples of May\n\nage;id;donor;\n30;007;1;\n41,5;7;01;\n",
        '"age" "donor"\n"007" 30 "1"\n"7" 41.5 "01"\n',
    ],
)
def test_sample_sheets_are_matched_by_name_as_text(tmp_path, text):
    (tmp_path / "sheet.txt").write_text(text)
    sheet = scsig.io.read_sample_sheet(tmp_path / "sheet.txt", pd.Index(["007", "7"]))
    assert sheet.to_dict("list") == {"age": [30, 41.5], "donor": ["1", "01"]}


@pytest.mark.browser
def test_the_report_in_a_browser(out, unavailable):
    if shutil.which("chromium") is None or not find_spec("playwright"):
        unavailable("browser", "needs playwright, and chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as running:
        browser = running.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page, requests = browser.new_page(offline=True, viewport={"width": 390, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url := (out / "report.html").as_uri())
        assert requests == [url]
        assert page.locator("#fractions tbody th").all_inner_texts()[:4] == ODD_NAMES
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        first = read(out / "fractions.tsv").iloc[0]
        shown = [
            float(cell.split()[0]) for cell in page.locator("#fractions tbody tr").first.locator("td").all_inner_texts()
        ]
        widths = np.array([part.bounding_box()["width"] for part in page.locator(".bar").first.locator("span").all()])
        np.testing.assert_allclose(shown, 100 * first, atol=0.051)
        np.testing.assert_allclose(widths / widths.sum(), first, atol=0.01)
        assert page.inner_text("#samples").startswith("s25: It has no reads")
        assert "NK" in page.locator("#abundance .called th").all_inner_texts()
        assert f"scsig {version('scsig')}" in page.inner_text("#methods")
