import asyncio
import csv
import http.client
import io
import shutil
import signal
import socket
import subprocess
import sys
from importlib.util import find_spec
from urllib.parse import urlsplit

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig.explorer import _cli, _launch
from scsig.explorer._content import Content
from scsig.explorer._downloads import DOWNLOADS, to_csv

MARKUP = "<img src=x onerror=window.ran=1>"
FORMULA = "=1+2/../é"
LABELS = {"B": MARKUP, "Monocyte": FORMULA, "T": "all"}
ODD_GENE = "<b>$x$</b>\"'"
FILES = {file.name: file for file in DOWNLOADS}
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def reference():
    samples = scsig.datasets.catalogue(n_samples=30, n_studies=3, n_genes=300, n_types=3)
    samples.obs["cell_type"] = samples.obs["cell_type"].cat.rename_categories(LABELS)
    samples.obs["lineage"] = samples.obs["lineage"].cat.rename_categories({"Lymphoid": "<i>Lymphoid"})
    samples.var_names = [ODD_GENE, "@gene", *samples.var_names[2:-1], "gene"]
    scsig.tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"])
    return samples


@pytest.fixture(scope="module")
def content(reference):
    return Content.of(reference, None, "multilevel", None)


@pytest.fixture(scope="module")
def launch(unavailable):
    if find_spec("shiny") is None:
        unavailable("browser", "shiny is not installed")
    return lambda data, **options: scsig.explorer.launch(data, **{"open_browser": False, "block": False} | options)


@pytest.fixture(scope="module")
def server(launch, reference):
    with launch(reference) as running:
        yield running


@pytest.fixture(scope="class")  # Playwright keeps an event loop running in this thread.
def browser(unavailable):
    chromium = shutil.which("chromium")
    if chromium is None or find_spec("playwright") is None:
        unavailable("browser", "needs playwright, and chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


def status(url, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request("GET", "/websocket/" if "Upgrade" in headers else "/", headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


def test_content_is_a_copy_with_markers_and_compartments(reference, contain):
    samples = reference.copy()
    data, where = contain(samples)
    content = Content.of(data, None, "multilevel", where.get("modality"))
    assert "rank_markers" not in samples.uns
    assert not np.shares_memory(content.adata.X, samples.X)
    assert set(content.markers["cell_type"]) == set(LABELS.values())
    assert content.compartments == {"<i>Lymphoid": [MARKUP, "all"], "Myeloid": [FORMULA]}


def test_compartments_from_a_column_and_the_users_own_ranking():
    samples = scsig.datasets.catalogue(n_samples=20, n_studies=2, n_genes=100, n_types=3)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.rank_markers(samples, cell_types=["B", "T"])
    content = Content.of(samples, "lineage", "multilevel", None)
    assert content.compartments == {"Lymphoid": ["B", "T"], "Myeloid": ["Monocyte"]}
    assert content.ranked == ["B", "T"]
    scsig.tl.fit_multilevel(samples, study_correlation=0.1)
    assert Content.of(samples, None, "multilevel", None).ranked == ["B", "Monocyte", "T"]


@pytest.mark.parametrize("label", ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\n=1", '"=1', "＝1"])
def test_no_csv_cell_starts_a_formula(label):
    table = pd.DataFrame({label: pd.Categorical([label]), "number": [-1.5]}, index=[label])
    text = to_csv(table).decode("utf-8-sig")
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in row]
        assert not any(cell.strip().startswith(tuple("=+-@＝")) for cell in cells if cell != "-1.5")
    header, row = csv.reader(io.StringIO(text, newline=""))
    assert [cell.replace("'", "") for cell in (header[1], *row)] == [label, label, label, "-1.5"]


def test_csv_downloads_of_one_type_hold_its_data(content, reference):
    def read(name):
        return pd.read_csv(io.BytesIO(FILES[name].make(content, FORMULA)), index_col=0)

    own = reference[reference.obs["cell_type"] == FORMULA]
    counts = read("counts")
    np.testing.assert_array_equal(counts.T, own.X)
    assert list(counts.index[:2]) == [ODD_GENE, "'@gene"]
    assert list(counts.columns) == list(read("samples").index) == list(own.obs_names)
    means = scsig.get.posterior(reference).query("cell_type == @FORMULA")["mean"]
    np.testing.assert_allclose(read("estimates")["mean"], means)
    assert set(read("markers")["cell_type"]) == {f"'{FORMULA}"}
    assert FILES["counts"].file_name(FORMULA) == "scsig__1+2_é_counts.csv"


def test_h5ad_downloads_are_a_fitted_reference_or_plain_counts(content, reference, tmp_path):
    def read(node):
        (tmp_path / "data.h5ad").write_bytes(FILES["data"].make(content, node))
        return ad.read_h5ad(tmp_path / "data.h5ad")

    np.testing.assert_array_equal(scsig.get.posterior(read(None))["mean"], scsig.get.posterior(reference)["mean"])
    one = read("all")
    np.testing.assert_array_equal(one.X, reference[reference.obs["cell_type"] == "all"].X)
    assert not one.uns


def test_without_shiny_the_error_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setattr(_launch, "find_spec", lambda name: None)
    with pytest.raises(SystemExit):
        _cli.main([])
    assert 'pip install "scsig[explorer]"' in capsys.readouterr().err


@pytest.mark.usefixtures("launch")
@pytest.mark.parametrize(
    ("name", "message"), [("absent.h5ad", "no file"), ("table.csv", ".h5ad"), ("raw.h5ad", "fit_multilevel")]
)
def test_command_reports_a_bad_file_in_one_line(name, message, tmp_path, capsys):
    (tmp_path / "table.csv").touch()
    scsig.datasets.catalogue(n_genes=10).write_h5ad(tmp_path / "raw.h5ad")
    with pytest.raises(SystemExit, match="1"):
        _cli.main([str(tmp_path / name), "--no-browser"])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.usefixtures("launch")
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_command_serves_a_file_until_interrupted(reference, tmp_path):
    reference.write_h5ad(tmp_path / "fit.h5ad")
    # A test run in the background hands down a SIGINT that is ignored.
    code = "import signal; signal.signal(2, signal.default_int_handler); from scsig.explorer._cli import main; main()"
    command = [sys.executable, "-c", code, str(tmp_path / "fit.h5ad"), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert status(process.stdout.readline().split()[-1]) == 200
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_server_listens_on_loopback_and_answers_only_its_own_page(server):
    address = urlsplit(server.url)
    assert address.hostname == "127.0.0.1"
    assert status(server.url) == status(server.url, Host=f"localhost:{address.port}") == 200
    assert status(server.url, Host="elsewhere.invalid") == 403
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "A" * 22 + "=="
    assert status(server.url, **upgrade, Origin=server.url.rstrip("/")) == 101
    assert status(server.url, **upgrade, Origin="http://elsewhere.invalid") == 403


def test_a_notebook_is_not_blocked_and_stopping_frees_the_port(launch, reference):
    async def cell():
        return launch(reference, block=None)

    with asyncio.run(cell()) as running:
        port = urlsplit(running.url).port
        assert status(running.url) == 200
        with pytest.raises(OSError, match="in use"):
            launch(reference, port=port)
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.browser
class TestInBrowser:
    @pytest.fixture
    def visit(self, browser):
        """Open a page, which must raise no error, run no label and load nothing from elsewhere."""
        page, errors, requests = browser.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(urlsplit(request.url).hostname))

        def open_page(url):
            page.goto(url)
            for output in ("violin", "pca_by_gene", "pca_by_type"):
                page.wait_for_selector(f"#{output} img")
            page.wait_for_selector(".selectize-input .item")
            return page

        yield open_page
        assert page.evaluate("window.ran") is None
        assert not page.locator(".shiny-output-error").count()
        assert not errors
        assert set(requests) <= {"127.0.0.1", None}
        page.close()

    def test_search_compartment_markers_and_download(self, visit, server, content):
        from playwright.sync_api import expect

        expect.set_options(timeout=30_000)
        page = visit(server.url)
        # All genes but two contain the first query, which is the last one's whole name.
        for gene in ("gene", ODD_GENE):
            page.click(".selectize-input")
            page.wait_for_selector(".selectize-input.dropdown-active:not(.has-items) input:focus")
            page.keyboard.type(gene)
            expect(page.locator(".selectize-dropdown .option.active")).to_have_text(gene)
            page.keyboard.press("Enter")
            expect(page.locator("#violin img")).to_have_attribute("alt", f"Violins of {gene}")
            expect(page.locator("#pca_by_gene img")).to_have_attribute("alt", f"Samples coloured by {gene}")

        before = page.get_attribute("#pca_by_type img", "src")
        page.select_option("#compartment", label="<i>Lymphoid")
        expect(page.locator("#pca_by_type img")).not_to_have_attribute("src", before)

        page.get_by_role("tab", name="Markers").click()
        page.select_option("#marker_type", label="all")
        best = content.markers[content.markers["cell_type"] == "all"].head(100)
        expect(page.locator("#markers td:nth-child(2)")).to_have_text(list(best["gene"]))
        expect(page.locator("#markers td:nth-child(5)")).to_have_text(list(best["runner_up"]))
        assert MARKUP in set(best["runner_up"])
        page.locator("#markers button").first.click()
        expect(page.locator("#violin img")).to_have_attribute("alt", f"Violins of {best['gene'].iloc[0]}")
        expect(page.locator(".selectize-input .item")).to_have_text(best["gene"].iloc[0])

        page.get_by_role("tab", name="Download").click()
        page.select_option("#download_type", label=FORMULA)
        expect(page.locator("#download_samples")).not_to_have_attribute("href", "")
        with page.expect_download() as download:
            page.click("#download_samples")
        assert download.value.suggested_filename == "scsig__1+2_é_samples.csv"
        assert download.value.path().read_bytes() == FILES["samples"].make(content, FORMULA)

    @pytest.mark.parametrize("kind", ["demo", "moments of one type"])
    def test_other_references_open(self, visit, launch, kind):
        _, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=2)
        data = None if kind == "demo" else scsig.pp.reference_from_moments(log_mean.iloc[:, :1], log_sd.iloc[:, :1])
        with launch(data) as running:
            page = visit(running.url)
            page.get_by_role("tab", name="Markers").click()
            assert page.get_by_text("The best" if kind == "demo" else "need two cell types").inner_text()
