"""The `scsig` command, from files to files, and its report in a browser."""

import shutil
from importlib.metadata import version
from importlib.util import find_spec

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig.cli.main import main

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
