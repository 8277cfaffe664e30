import ast
import csv
import http.client
import io
import re
import socket
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig.explorer import _cli, _launch
from scsig.explorer._content import Content
from scsig.explorer._downloads import downloads_of, to_csv
from scsig.explorer._search import GeneSearch

MARKUP = "<img src=x onerror=window.ran=1>"
FORMULA = "=1+2/../é"
LABELS = {"B": MARKUP, "Monocyte": FORMULA, "T": "all"}
ODD_GENE = "<b>$x$</b>\"'"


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
    return Content.of(reference, "", None, "multilevel", None)


@pytest.fixture(scope="module")
def launch(unavailable):
    if find_spec("shiny") is None:
        unavailable("browser", "shiny is not installed")
    return lambda data, **options: scsig.explorer.launch(data, **{"open_browser": False, "block": False} | options)


@pytest.fixture(scope="module")
def server(launch, reference):
    with launch(reference) as running:
        yield running


def status(url, **headers):
    return get(url, **headers)[0]


def get(url, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request(
            "GET", "/websocket/" if "Upgrade" in headers else "/" + url.split("/", 3)[3], headers=headers
        )
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_content_is_a_copy_with_markers_and_compartments(reference, contain):
    samples = reference.copy()
    data, where = contain(samples)
    content = Content.of(data, "", None, "multilevel", where.get("modality"))
    assert "rank_markers" not in samples.uns
    assert not np.shares_memory(content.adata.X, samples.X)
    assert set(content.markers["cell_type"]) == set(LABELS.values())
    assert content.compartments == {"<i>Lymphoid": [MARKUP, "all"], "Myeloid": [FORMULA]}


def test_compartments_from_a_column_and_the_users_own_ranking():
    samples = scsig.datasets.catalogue(n_samples=20, n_studies=2, n_genes=100, n_types=3)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.rank_markers(samples, cell_types=["B", "T"])
    content = Content.of(samples, "", "lineage", "multilevel", None)
    assert content.compartments == {"Lymphoid": ["B", "T"], "Myeloid": ["Monocyte"]}
    assert content.rivals == {"B": ["T"], "T": ["B"]}
    scsig.tl.fit_multilevel(samples, study_correlation=0.1)
    assert Content.of(samples, "", None, "multilevel", None).rivals["B"] == ["Monocyte", "T"]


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
        return pd.read_csv(io.BytesIO(downloads_of(content)[name].make(content, FORMULA)), index_col=0)

    own = reference[reference.obs["cell_type"] == FORMULA]
    counts = read("counts")
    np.testing.assert_array_equal(counts.T, own.X)
    assert list(counts.index[:2]) == [ODD_GENE, "'@gene"]
    assert list(counts.columns) == list(read("samples").index) == list(own.obs_names)
    means = scsig.get.posterior(reference).query("cell_type == @FORMULA")["mean"]
    np.testing.assert_allclose(read("estimates")["mean"], means)
    assert set(read("markers")["cell_type"]) == {f"'{FORMULA}"}
    assert downloads_of(content)["counts"].file_name(FORMULA) == "scsig__1+2_é_counts.csv"


def test_h5ad_downloads_are_a_fitted_reference_or_plain_counts(content, reference, tmp_path):
    def read(node):
        (tmp_path / "data.h5ad").write_bytes(downloads_of(content)["data"].make(content, node))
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
    ("name", "message"),
    [
        ("absent.h5ad", "no file"),
        ("table.csv", ".h5ad"),
        ("raw.h5ad", "fit_multilevel"),
        ("cut.h5ad", "damaged, incomplete"),
        ("empty.zarr", "not in the .zarr format"),
    ],
)
def test_command_reports_a_bad_file_in_one_line(name, message, tmp_path, capsys):
    (tmp_path / "table.csv").touch()
    scsig.datasets.catalogue(n_genes=10).write_h5ad(tmp_path / "raw.h5ad")
    (tmp_path / "cut.h5ad").write_bytes((tmp_path / "raw.h5ad").read_bytes()[:5000])
    (tmp_path / "empty.zarr").mkdir()
    with pytest.raises(SystemExit, match="1"):
        _cli.main([str(tmp_path / name), "--no-browser"])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert name in line


def test_command_opens_a_ready_made_reference_by_name(monkeypatch, capsys):
    shown = []
    monkeypatch.setattr(
        _cli, "launch", lambda data, name, **_: shown.append(Content.of(data, name, None, "multilevel", None))
    )
    _cli.main(["blood"])
    assert "blood" in shown[0].name
    assert shown[0].compartments["T"] == ["CD4 T", "CD8 T"]
    with pytest.raises(SystemExit, match="1"):
        _cli.main(["liver"])
    assert "blood or microenvironment" in capsys.readouterr().err


def test_server_listens_on_loopback_and_answers_only_its_own_page(server):
    address = urlsplit(server.url)
    assert address.hostname == "127.0.0.1"
    assert status(server.url) == status(server.url, Host=f"localhost:{address.port}") == 200
    assert status(server.url, Host="elsewhere.invalid") == 403
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "A" * 22 + "=="
    assert status(server.url, **upgrade, Origin=server.url.rstrip("/")) == 101
    assert status(server.url, **upgrade, Origin="http://elsewhere.invalid") == 403


def test_a_taken_port_is_an_error_and_stopping_frees_it(launch, reference):
    with launch(reference) as running:
        port = urlsplit(running.url).port
        with pytest.raises(OSError, match="in use"):
            launch(reference, port=port)
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize("query", ["", "file=counts&download_type=B", "file=secrets"])
def test_a_download_that_does_not_exist_is_refused(server, query):
    assert status(f"{server.url}download?{query}") == 404


def test_a_download_survives_a_line_break_in_a_type_and_names_what_cannot_be_written(launch, reference):
    signature = np.exp(reference.varm["true_log_mean"]).set_axis(["B\ncell", "Monocyte", "T"], axis="columns")
    profiles = scsig.pp.reference_from_profiles(signature)
    profiles.obs["batch"] = [1, "two", 3]
    with launch(profiles) as running:
        assert status(f"{running.url}download?file=samples&download_type=B%0D%0Acell") == 200
        answer = get(f"{running.url}download?file=data")
    assert answer[0] == 500
    assert "scsig_all_data.h5ad" in answer[1]
    assert "'batch'" in answer[1]


def test_search_takes_only_the_name_itself_and_offers_the_rest():
    search = GeneSearch(["IL2RA", "IL2", "CD160", "FCGR3A", "HLA-DRA", "Ms4a1", "abc", "ABC"])
    assert [search.exact(text) for text in ("IL2", " il2 ", "abc", "ABC ")] == ["IL2", "IL2", "abc", "ABC"]
    assert not any(search.exact(text) for text in ("CD16", "IL", "HLADRA", "Abc", ""))
    assert search.near("CD16") == ["FCGR3A", "CD160"]
    assert search.near("cd20")[0] == "Ms4a1"
    assert search.near("HLADRA") == ["HLA-DRA"]
    assert search.near("FGCR3A") == ["FCGR3A"]
    assert search.completions("il") == ["IL2", "IL2RA"]
    assert GeneSearch(["IL2", "CD4"], ["ENSG00000109471", ""]).exact("ENSG00000109471") == "IL2"


def test_search_ignores_what_the_library_does_and_what_is_copied_with_a_name():
    ids = pd.Index(["ENSG00000198851", "ENSG00000109471.5", pd.NA, "twice", "twice"], dtype="string")
    search = GeneSearch(["CD3E", "IL2", "FCGR3A|2214", "A", "B"], ids)
    for text in ("ENSG00000198851.10", "ensg00000198851", "CD3E|916", '"CD3E",', "“cd3e”.", "CD3E\u200b"):
        assert search.exact(text) == "CD3E"
    assert search.exact("ENSG00000109471") == "IL2"
    assert [search.exact("FCGR3A")] == search.of_protein("CD16") == ["FCGR3A|2214"]
    assert not any(map(search.exact, ["twice", "<NA>", "CD3E-", "IL2.5", "''"]))
    assert search.near("twice") == ["A", "B"]


def test_a_greek_letter_may_be_written_in_any_way():
    search = GeneSearch(["TNF", "TNFAIP3", "IFNG", "IFNK", "CD8A", "CD8B", "IL1B", "ACTA2"])
    meant = {"TNFa": "TNF", "TNF-α": "TNF", "IFN-γ": "IFNG", "CD8α": "CD8A", "IL-1 beta": "IL1B", "α-SMA": "ACTA2"}
    assert {text: search.near(text)[0] for text in meant} == meant


@pytest.mark.parametrize(
    "text",
    [
        "CD3E Su(H) il2",
        "['CD3E' 'Su(H)'\n 'IL2']",
        "{'CD3E', 'Su(H)', 'IL2'}",
        "“CD3E”, `Su(H)`; IL2.",
        "\ufeffCD3E\r\nSu(H)\tENSG00000109471.5\r\n",
        "CD3E/IL2、Su(H)",
        "CD3E IL2, Su(H)",
    ],
)
def test_a_pasted_list_is_read_however_it_was_printed(text):
    search = GeneSearch(["CD3E", "IL2", "Su(H)", "CD3E-IL2"], ["", "ENSG00000109471", "", ""])
    assert sorted(search.read_list(text).values()) == ["CD3E", "IL2", "Su(H)"]


@pytest.mark.usefixtures("launch")
def test_a_gene_list_accounts_for_every_name(content):
    from scsig.explorer._answers import matches

    genes = list(content.reference.genes_of_all_types[5:])
    search = GeneSearch([*genes, "GZMB", "IL2"])
    answer = str(matches(content, ", ".join([*genes, "Granzyme B", "IL-2"]), search))
    assert "left out: Granzyme B (try GZMB), IL-2 (try IL2)." in answer
    assert answer.count("<button") + sum(map(int, re.findall(r"and (\d+) more", answer))) == len(genes)


@pytest.fixture
def pictures(launch):
    from scsig.explorer import _pictures

    return _pictures


def test_components_show_a_gene_and_not_the_column_of_its_name(pictures, content, reference):
    annotated = reference.copy()
    annotated.obs["gene"] = np.resize(["mutant", "wild type"], annotated.n_obs)
    plain, shadowed = (
        str(pictures.components(own, own.nodes, 240, "gene", of_markers=True))
        for own in (content, Content.of(annotated, "", None, "multilevel", None))
    )
    assert "mutant" not in shadowed
    assert shadowed == plain


def test_components_use_the_markers_of_parents(pictures, reference, monkeypatch):
    ranked, used = scsig.tl.rank_markers(reference, cell_types=["<i>Lymphoid", "Myeloid"], copy=True), []
    monkeypatch.setattr(scsig.pl, "pca", lambda *_, genes, **__: used.append(genes))
    content = Content.of(ranked, "", None, "multilevel", None)
    pictures.components(content, content.nodes, 240, None, of_markers=True)
    assert used == [list(scsig.get.markers(ranked, n=100)["gene"])]


def test_the_explorer_imports_only_public_parts_of_scsig():
    sources = (path.read_text(encoding="utf-8") for path in Path(_cli.__file__).parent.glob("*.py"))
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    outward = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level > 1]
    assert {node.module for node in outward} == {None}
    assert {alias.name for node in outward for alias in node.names} <= set(scsig.__all__)
