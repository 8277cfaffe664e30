"""The explorer's layout. Labels enter it as text nodes and attribute values, never as markup."""

from collections.abc import Iterable
from pathlib import Path

from shiny import ui

from ._content import Content
from ._downloads import downloads_of

ALL = ""  # No cell type or compartment has an empty name.
_HERE = Path(__file__).parent
_STOPPED = (
    "The explorer's server has stopped, or cannot be reached. Reload this page to try again. "
    "If you start the explorer again, open the address that it prints."
)


def page(content: Content) -> ui.Tag:
    """Lay out the tabs, below a line that says what is shown."""
    tabs = ui.navset_underline(
        ui.nav_panel("Gene", _gene_tab(content)),
        ui.nav_panel("Markers", _markers_tab(content)),
        ui.nav_panel("Compare", _compare_tab(content)),
        ui.nav_panel("Gene list", _gene_list_tab()),
        ui.nav_panel("Download", _download_tab(content)),
        id="tab",
    )
    return ui.page_fluid(
        ui.head_content(ui.tags.link(rel="icon", href="data:,")),  # Or the browser asks for one.
        ui.include_css(_HERE / "page.css", method="inline"),
        ui.div(_STOPPED, id="stopped", class_="alert alert-danger", role="alert", hidden=True),
        ui.tags.header(
            ui.h1("scsig explorer", class_="h4 mb-0"),
            ui.span(ui.strong(content.name), " · ", _sizes(content), id="source"),
            class_="d-flex flex-wrap align-items-baseline column-gap-3 my-2",
        ),
        ui.tags.main(tabs, id="views"),
        ui.include_js(_HERE / "page.js", method="inline"),
        title=f"{content.name} · scsig explorer",
        lang="en",
    )


def _sizes(content: Content) -> str:
    reference = content.reference
    sizes = [(len(reference.cell_types), "cell type", "cell types"), (len(reference.genes), "gene", "genes")]
    n_samples = len(reference.row_types) if reference.has_samples else 0
    if reference.origin == "profiles":
        sizes.append((n_samples, "profile", "profiles"))
    if reference.origin == "counts":
        sizes += [(n_samples, "sample", "samples"), (reference.n_studies, "study", "studies")]
    return " · ".join(f"{n:,} {one if n == 1 else several}" for n, one, several in sizes if n)


def _beside(controls: Iterable[ui.TagChild], *main: ui.TagChild) -> ui.TagChild:
    """Put controls to the left of a view, or above it in a narrow window."""
    sidebar = ui.sidebar(
        *controls, open={"desktop": "always", "mobile": "always-above"}, gap="0.75rem", padding="0.75rem"
    )
    return ui.layout_sidebar(sidebar, *main, fillable=False, padding="0.75rem")


def _choice(name: str, label: str, choices: Iterable[str], *, every: str = "", selected: str = "") -> ui.Tag:
    """Make a list to choose from, which the page's script remembers. ``every`` names the choice of `ALL`."""
    texts = ({ALL: every} if every else {}) | {choice: choice for choice in choices}
    options = (ui.tags.option(text, value=value, selected=value == selected) for value, text in texts.items())
    return ui.div(
        ui.tags.label(label, for_=name, class_="form-label"),
        ui.tags.select(*options, id=name, name=name, class_="form-select shiny-input-select"),
        data_remember=True,
        hidden=len(texts) < 2,
    )


def _plot(name: str) -> ui.Tag:
    return ui.output_ui(name, class_="plot shiny-report-size")


def _gene_tab(content: Content) -> ui.TagChild:
    first_gene = next(iter(content.markers["gene"]), content.adata.var_names[0])
    search = ui.tags.form(
        ui.input_text("search", "Gene", placeholder="Type a name, then Enter", width="100%").add_class("mb-1"),
        ui.tags.input(id="gene", type="text", value=first_gene, hidden=True, data_remember=True),
        ui.output_ui("completions"),
        ui.tags.button(type="submit", hidden=True),
        id="search_form",
    )
    controls = [search, _choice("compartment", "Compartment", content.compartments, every="All cell types")]
    plots = [ui.output_ui("not_found"), _plot("violin")]
    if content.has_samples:
        controls.append(_choice("basis", "Principal components of", ["Markers", "Variable genes"]))
        plots.append(ui.div(_plot("pca_by_gene"), _plot("pca_by_type"), class_="components mt-3"))
    return _beside(controls, *plots)


def _markers_tab(content: Content) -> ui.TagChild:
    return _beside([_choice("marker_type", "Cell type", content.rivals)], ui.output_ui("markers"))


def _compare_tab(content: Content) -> ui.TagChild:
    nodes = content.all_nodes
    controls = [_choice("first", "Cell type", nodes), _choice("second", "Against", nodes, selected=nodes[:2][-1])]
    return _beside(controls, ui.output_ui("contrast"))


def _gene_list_tab() -> ui.TagChild:
    genes = ui.input_text_area("genes", "Genes", placeholder="Paste a cluster's markers", rows=8, width="100%")
    return _beside([ui.div(genes, data_remember=True)], ui.output_ui("matches"))


def _download_tab(content: Content) -> ui.TagChild:
    # A plain form: the request itself names the type on display, however far behind the server is.
    choice = _choice("download_type", "Cell type", content.nodes, every="All cell types")
    buttons = (
        ui.div(
            ui.tags.button(
                f"{file.name}.{file.suffix}",
                id=f"download_{file.name}",
                name="file",
                value=file.name,
                class_="btn btn-outline-primary flex-shrink-0 px-2",
                style="width: 8.5rem",
            ),
            ui.span(file.description),
            class_="d-flex align-items-center gap-3 mb-3",
        )
        for file in downloads_of(content).values()
    )
    # In the page's own tab, Firefox would close the connection to the server, and an error would replace the page.
    return ui.tags.form(_beside([choice], *buttons), action="download", method="get", target="_blank")
