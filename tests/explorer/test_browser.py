"""The explorer as a user meets it, in Chromium."""

import base64
import io
import re
import shutil
import signal
import subprocess
import sys
import threading
from importlib.util import find_spec
from urllib.parse import urlsplit

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import scsig

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=window.ran=1>"
FORMULA = "=1+2/../é"
LONG = "CD8-positive, alpha-beta effector memory T cell"
LABELS = {"B": MARKUP, "Monocyte": FORMULA, "T": "all", "Dendritic": LONG}
LYMPHOID = "<i>Lymphoid"
ODD_GENE = "<b>$x$</b>\"'"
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
    samples = scsig.datasets.catalogue(n_samples=36, n_studies=3, n_genes=200, n_types=4, missing=0)
    samples.obs["cell_type"] = samples.obs["cell_type"].cat.rename_categories(LABELS)
    samples.obs["lineage"] = samples.obs["lineage"].cat.rename_categories({"Lymphoid": LYMPHOID})
    plain = samples.var_names[samples.var["marker_of"].isna() | (samples.var["marker_of"] == "")]
    names = dict(zip(plain, [ODD_GENE, "IL2RA", "IL2", "CD160", "FCGR3A"], strict=False))
    samples.var_names = [names.get(gene, gene) for gene in samples.var_names]
    # As scanpy leaves them: one palette for every column.
    samples.uns["cell_type_colors"] = samples.uns["study_colors"] = ["#1f77b4", "#ff7f0e", "#279e68", "#d62728"]
    scsig.tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"])
    scsig.tl.rank_markers(samples)
    return samples


@pytest.fixture(scope="module")
def playwright(unavailable):
    if shutil.which("chromium") is None or not all(map(find_spec, ["playwright", "shiny"])):
        unavailable("browser", "needs shiny, playwright, and chromium on PATH")
    from playwright import sync_api

    sync_api.expect.set_options(timeout=30_000)
    return sync_api


@pytest.fixture(scope="module")
def expect(playwright):
    return playwright.expect


@pytest.fixture(scope="module")
def browser(playwright):
    with playwright.sync_playwright() as running:
        yield running.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=CHROMIUM_FLAGS,
            ignore_default_args=["--disable-back-forward-cache"],  # Users have it.
        ).new_context()


def launch(data, **options):
    return scsig.explorer.launch(data, open_browser=False, block=False, **options)


@pytest.fixture(scope="module")
def url(browser, reference):
    with launch(reference) as server:
        yield server.url


@pytest.fixture
def page(browser):
    """A page that must raise no error, run no label and load nothing from elsewhere."""
    page, errors, hosts = browser.new_page(), [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    assert page.evaluate("window.ran") is None
    assert not page.locator(".shiny-output-error").count()
    assert not errors
    assert hosts <= {"127.0.0.1", None}
    page.close()


@pytest.fixture
def shows(page, expect):
    """Wait until the violins are those of a gene, and return the text that names their rows."""

    def wait(gene, rows=".*"):
        expect(page.locator("#violin img")).to_have_attribute("alt", re.compile(f"^{re.escape(gene)} in {rows}$"))
        return page.get_attribute("#violin img", "alt")

    return wait


def search(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")


def open_tab(page, name):
    page.get_by_role("tab", name=name, exact=True).click()


def download(page, name):
    with page.expect_download() as started:
        page.click(f"#download_{name}")
    return started.value


def column(page, output, position):
    return page.locator(f"#{output} td:nth-child({position})")


def test_a_missing_gene_is_named_and_a_protein_leads_to_its_gene(page, url, expect, shows):
    page.goto(url)
    search(page, "CD16")
    expect(page.locator("#not_found")).to_contain_text("Not in this reference: CD16")
    expect(page.locator("#not_found button")).to_have_text(["FCGR3A", "CD160"])
    expect(page.locator("#violin img")).to_have_count(0)
    page.locator("#not_found button").first.click()
    shows("FCGR3A")
    expect(page.locator("#not_found")).to_be_empty()
    search(page, MARKUP)
    expect(page.locator("#not_found strong")).to_have_text(MARKUP)


def test_an_exact_match_wins_whatever_is_on_offer(page, url, expect, shows):
    page.goto(url)
    page.fill("#search", "IL2R")
    expect(page.locator("#completions button")).to_have_text(["IL2RA"])
    for typed, gene in [("IL2", "IL2"), (ODD_GENE, ODD_GENE), (" il2ra", "IL2RA")]:
        search(page, typed)
        shows(gene)
    expect(page.locator("#pca_by_gene img")).to_have_attribute("alt", "Samples coloured by IL2RA")


def test_a_download_is_of_the_type_shown_while_the_server_is_busy(page, url, reference, monkeypatch):
    busy, released, draw = threading.Event(), threading.Event(), scsig.pl.violin

    def slow_violin(*arguments, **options):
        busy.set()
        released.wait(30)
        return draw(*arguments, **options)

    monkeypatch.setattr(scsig.pl, "violin", slow_violin)
    page.goto(f"{url}#gene=CD160")  # No other test has drawn it, so the server must.
    assert busy.wait(30)
    open_tab(page, "Download")
    page.select_option("#download_type", "all")
    page.select_option("#download_type", FORMULA)
    page.context.once("request", lambda request: released.set())
    left = []
    page.on("request", lambda request: request.is_navigation_request() and left.append(request.url))
    file = download(page, "samples")
    assert not left  # Firefox closes the connections of a page that starts to leave, even for a download.
    assert file.suggested_filename == "scsig__1+2_é_samples.csv"
    assert list(pd.read_csv(file.path())["sample"]) == list(reference.obs_names[reference.obs["cell_type"] == FORMULA])


def test_a_clicked_marker_brings_its_type_into_view(page, url, reference, shows):
    page.goto(url)
    page.select_option("#compartment", LYMPHOID)
    for cell_type, compartment in [("all", LYMPHOID), (FORMULA, "")]:
        gene = scsig.get.markers(reference, cell_type)["gene"][0]
        open_tab(page, "Markers")
        page.select_option("#marker_type", cell_type)
        page.locator("#markers").get_by_role("button", name=gene).click()
        assert (FORMULA in shows(gene, f".*{re.escape(cell_type)}.*")) == (compartment == "")
        assert page.input_value("#compartment") == compartment


def test_the_marker_table_says_what_is_ranked_against_which_types(page, url, reference, expect):
    page.goto(f"{url}#tab=Markers&marker_type=all")
    markers = scsig.get.markers(reference, "all")
    expect(column(page, "markers", 2)).to_have_text(list(markers["gene"]))
    expect(column(page, "markers", 3)).to_have_text([f"{score:.2f}" for score in markers["score"]])
    expect(column(page, "markers", 6)).to_have_text(list(markers["runner_up"]))
    sentence = page.inner_text("#markers p")
    assert f"higher in all than in each of: {MARKUP}, {FORMULA}, {LONG}." in sentence
    assert "ranked by the score" in sentence


def test_moments_make_no_claim_of_certainty(page, browser, expect):
    _, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    with launch(scsig.pp.reference_from_moments(log_mean, log_sd)) as server:
        page.goto(server.url)
        for tab, output in [("Gene", "#violin img"), ("Markers", "#markers table"), ("Compare", "#contrast table")]:
            open_tab(page, tab)
            expect(page.locator(output).first).to_be_visible()
            assert not re.search(r"(?i)\bsure\b|bound|interval|credible|studies", page.inner_text("body"))
        open_tab(page, "Download")
        assert "lower_bound" not in pd.read_csv(download(page, "markers").path())


@pytest.mark.parametrize("width", [390, 640])
def test_plots_are_drawn_for_a_narrow_window(page, url, expect, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(url)
    expect(page.locator(".plot img")).to_have_count(3)
    for image in page.locator(".plot img").all():
        box = image.bounding_box()
        # Shown at the size it was drawn for, its text is as large as on a wide screen.
        assert box["width"] == int(image.get_attribute("width")) >= 300
        assert box["x"] + box["width"] <= width
    pixels = imread(io.BytesIO(page.locator("#violin img").screenshot()))
    shaded_rows = (np.abs(pixels[..., :3] - 0.96) < 0.01).all(axis=2)
    assert shaded_rows.mean(axis=1).max() > 0.5  # Long names leave most of the width to the data.
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_reloading_going_back_and_a_sent_link_keep_the_view(page, url, expect, shows):
    page.goto(url)
    search(page, "IL2")
    page.select_option("#compartment", LYMPHOID)
    search(page, ODD_GENE)
    open_tab(page, "Markers")
    expect(page).to_have_url(re.compile("tab=Markers"))
    link, lymphoid = page.url, re.escape(f"{MARKUP}, all")
    page.reload()
    expect(page.locator("#markers table")).to_be_visible()
    page.go_back()
    shows(ODD_GENE, lymphoid)
    page.go_back()
    shows("IL2", lymphoid)
    expect(page.locator("#search")).to_have_value("IL2")
    page.go_back()
    shows("IL2", f".*{LONG}.*")
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#markers table")).to_be_visible()
    open_tab(page, "Gene")
    shows(ODD_GENE, lymphoid)
    page.goto(f"{url}elsewhere")
    with page.expect_websocket():
        page.evaluate("history.back()")
    shows(ODD_GENE, lymphoid)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_link_for_another_reference_falls_back_to_what_exists(page, url, expect, shows):
    page.goto(f"{url}#tab=Nothing&gene=IL2&compartment=Stromal&marker_type=Fibroblast")
    assert FORMULA in shows("IL2")
    assert page.input_value("#marker_type") == MARKUP


def test_types_and_studies_have_a_stable_palette_each(page, url, expect, shows):
    def colours(output):
        read = "items => items.map(item => [item.textContent.trim(), item.firstElementChild.style.background])"
        return dict(page.locator(f"#{output} li:has(.swatch:not(.bar))").evaluate_all(read))

    page.goto(url)
    expect(page.locator(".plot img")).to_have_count(3)
    studies, types = colours("violin"), colours("pca_by_type")
    assert (len(studies), len(types)) == (3, 4)
    assert len({*studies.values(), *types.values()}) == 7
    page.select_option("#compartment", "Myeloid")
    search(page, "IL2")
    shows("IL2")
    expect(page.locator("#pca_by_type li")).to_have_count(2)
    assert colours("pca_by_type").items() < types.items()
    assert colours("violin").items() <= studies.items()


def test_two_types_are_compared(page, url, reference, expect, shows):
    page.goto(f"{url}#tab=Compare&compartment=Myeloid")
    page.select_option("#first", "all")
    page.select_option("#second", FORMULA)
    genes = list(scsig.get.contrast(reference, "all", FORMULA, n=25)["gene"])
    expect(column(page, "contrast", 2)).to_have_text(genes)
    expect(page.locator("#contrast h2")).to_have_text(["Higher in all", f"Higher in {FORMULA}"])
    page.locator("#contrast button").first.click()
    assert FORMULA in shows(genes[0], ".*all.*")
    open_tab(page, "Compare")
    page.select_option("#second", LYMPHOID)
    expect(page.locator("#contrast")).to_contain_text("one is, or contains, the other")


def test_a_gene_list_finds_its_type(page, url, reference, expect):
    planted = list(reference.var_names[reference.var["marker_of"] == "Monocyte"])
    page.goto(f"{url}#tab=Gene+list")
    page.fill("#genes", f"{[*planted, 'CD16']}\nnonsense")
    page.reload()
    expect(column(page, "matches", 1).first).to_have_text(FORMULA)
    assert set(column(page, "matches", 3).first.locator("button").all_inner_texts()) == set(planted)
    expect(page.locator("#matches .alert")).to_contain_text("left out: CD16 (try FCGR3A), nonsense.")
    page.fill("#genes", "nonsense")
    expect(page.locator("#matches")).to_have_text("Not in this reference, and left out: nonsense.")


def test_the_demo_says_that_it_is_simulated_and_a_stopped_server_says_so(page, browser, expect):
    with launch(None) as server:
        page.goto(server.url)
        expect(page.locator("#violin img")).to_be_visible()
        expect(page.locator("#source")).to_contain_text("Simulated")
        expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_role("alert")).to_contain_text("server has stopped")


def test_a_reference_of_one_type_opens(page, browser, expect):
    _, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=2)
    with launch(scsig.pp.reference_from_moments(log_mean.iloc[:, :1], log_sd.iloc[:, :1])) as server:
        page.goto(server.url)
        expect(page.locator(".plot img")).to_have_count(3)
        for tab, output in [("Markers", "#markers"), ("Compare", "#contrast"), ("Gene list", "#matches")]:
            open_tab(page, tab)
            expect(page.locator(output)).to_contain_text("needs two cell types")


def test_a_reference_from_profiles_opens(page, reference, expect):
    signature = np.exp(reference.varm["true_log_mean"]).set_axis(reference.var_names)
    with launch(scsig.pp.reference_from_profiles(signature)) as server:
        page.goto(server.url)
        expect(page.locator(".plot img")).to_have_count(3)
        expect(page.locator("#source")).to_contain_text("4 profiles")
        png = base64.b64decode(page.get_attribute("#violin img", "src").partition(",")[2])
        red, _, blue = imread(io.BytesIO(png))[..., :3].T
        assert (blue <= red).all()  # The dots are of no study, and must not take the first type's colour.
        open_tab(page, "Markers")
        page.select_option("#marker_type", "T")
        expect(page.locator("#markers p")).to_contain_text("higher in T ")
        assert reference.var.loc[column(page, "markers", 2).first.inner_text(), "marker_of"] == "T"


def test_a_compact_reference_shows_the_same_markers_and_no_samples(page, reference, expect, shows):
    with launch(scsig.get.compact_reference(reference)) as server:
        page.goto(f"{server.url}#gene=IL2&compartment=Myeloid")
        assert MARKUP not in shows("IL2")
        expect(page.locator("#violin figcaption")).to_contain_text("80% interval of the mean")
        expect(page.locator(".plot")).to_have_count(1)
        open_tab(page, "Markers")
        best = list(scsig.get.markers(reference, MARKUP, n=5)["gene"])
        expect(page.locator("#markers tr:nth-child(-n + 5) td:nth-child(2)")).to_have_text(best)
        open_tab(page, "Compare")
        expect(page.locator("#contrast table")).to_have_count(2)
        open_tab(page, "Download")
        expect(page.locator("button[name=file]")).to_have_text(["estimates.csv", "markers.csv", "data.h5ad"])
        page.select_option("#download_type", "all")
        assert set(pd.read_csv(download(page, "estimates").path())["cell_type"]) == {"all"}
        assert list(scsig.get.markers(ad.read_h5ad(download(page, "data").path()), MARKUP, n=5)["gene"]) == best


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_command_shows_and_names_an_h5mu_file_until_interrupted(page, reference, mudata, tmp_path, expect, shows):
    rna = reference.copy()
    both = mudata.MuData({"rna": rna, "protein": ad.AnnData(np.ones((rna.n_obs, 1)), obs=rna.obs[[]])})
    both.obs["site"] = np.where(rna.obs["cell_type"] == "all", "thymus", "marrow")
    both.write_h5mu(tmp_path / "atlas é.h5mu")
    # A test run in the background hands down a SIGINT that is ignored.
    code = "import signal; signal.signal(2, signal.default_int_handler); from scsig.explorer._cli import main; main()"
    options = ["--no-browser", "--modality", "rna", "--compartment-key", "site"]
    command = [sys.executable, "-c", code, str(tmp_path / "atlas é.h5mu"), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline().split()[-1] + "#gene=IL2&compartment=thymus")
            shows("IL2", "all")
            expect(page.locator("#source strong")).to_have_text("atlas é.h5mu")
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_a_notebook_goes_on_while_the_explorer_serves(page, reference, tmp_path, expect, shows, unavailable):
    if find_spec("ipykernel") is None:
        unavailable("browser", "ipykernel is not installed")
    from jupyter_client import KernelManager

    reference.write_h5ad(path := tmp_path / "fit.h5ad")
    kernel = KernelManager()
    kernel.start_kernel()
    client = kernel.blocking_client()

    def run(cell):
        printed = []
        reply = client.execute_interactive(cell, timeout=120, output_hook=lambda message: printed.append(message))
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(message["content"].get("text", "") for message in printed)

    try:
        client.start_channels()
        client.wait_for_ready(60)
        run(f"import anndata, scsig; reference = anndata.read_h5ad({str(path)!r})")
        address = re.search(r"http\S+", run("server = scsig.explorer.launch(reference, open_browser=False)"))[0]
        run("reference.X[:] = 0; reference.uns.clear()")
        page.goto(f"{address}#gene=IL2")
        shows("IL2")
        run("server.stop()")
        expect(page.get_by_role("alert")).to_contain_text("server has stopped")
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_the_app_works_under_a_path_prefix(page, reference, shows):
    from starlette.applications import Starlette
    from starlette.routing import Mount

    site = Starlette(routes=[Mount("/lab/atlas", scsig.explorer.create_app(reference, name="Our atlas"))])
    failed = []
    page.on("response", lambda response: response.status >= 400 and failed.append(response.url))
    with scsig.explorer.Server(site, "127.0.0.1", 0) as server:
        page.goto(f"{server.url}lab/atlas")
        search(page, "IL2")
        shows("IL2")
        page.reload()
        shows("IL2")
        assert page.title().startswith("Our atlas")
        open_tab(page, "Download")
        assert len(pd.read_csv(download(page, "samples").path())) == reference.n_obs
    assert not failed
