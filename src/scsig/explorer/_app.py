"""Connect the explorer's controls to its outputs."""

from collections.abc import Callable, Iterator

from shiny import App, Inputs, Outputs, Session, reactive, render, req, ui

from ..pl._components import Components
from . import _pictures as pictures
from ._content import Content
from ._downloads import DOWNLOADS, Download
from ._page import ALL, marker_table, page


def build_app(content: Content) -> App:
    """Return the app that shows ``content``."""
    # The search returns the first matches only. With short names first, an exact match is always among them.
    genes = sorted(content.adata.var_names, key=lambda gene: (len(gene), gene))
    first_gene = next(iter(content.markers["gene"]), genes[0])

    def server(input: Inputs, output: Outputs, session: Session) -> None:
        def choose_gene(gene: str) -> None:
            ui.update_selectize("gene", choices=genes, selected=gene, server=True)

        choose_gene(first_gene)
        shown_gene = reactive.value(first_gene)

        @reactive.effect
        def follow_search() -> None:
            # The box is empty while the user types, and the plots stay as they are.
            if input.gene() in content.adata.var_names:
                shown_gene.set(input.gene())

        @reactive.effect
        @reactive.event(input.clicked_gene)
        def follow_click() -> None:
            req(input.clicked_gene() in content.adata.var_names)
            shown_gene.set(input.clicked_gene())
            choose_gene(input.clicked_gene())
            ui.update_navset("tab", "Gene")

        @reactive.calc
        def nodes() -> list[str]:
            chosen = input.compartment()
            return content.nodes if chosen == ALL else list(content.compartments.values())[int(chosen)]

        @reactive.calc
        def placed() -> Components:
            return pictures.components(content, nodes(), of_markers=input.basis() == "markers")

        @render.ui
        def violin() -> ui.Tag:
            return pictures.violin(content, shown_gene(), nodes())

        @render.ui
        def pca_by_gene() -> ui.Tag:
            return pictures.pca_by_gene(content, placed(), shown_gene())

        @render.ui
        def pca_by_type() -> ui.Tag:
            return pictures.pca_by_type(content, placed())

        @render.ui
        def markers() -> ui.Tag:
            if not content.ranked:
                return ui.p("Markers need two cell types to compare.")
            node = content.ranked[int(input.marker_type())]
            return marker_table(content.markers[content.markers["cell_type"] == node])

        def node_to_download() -> str | None:
            return None if input.download_type() == ALL else content.nodes[int(input.download_type())]

        for file in DOWNLOADS:
            _offer(file, content, node_to_download)

    return App(page(content), server)


def _offer(file: Download, content: Content, node: Callable[[], str | None]) -> None:
    def contents() -> Iterator[bytes]:
        yield file.make(content, node())

    contents.__name__ = f"download_{file.name}"  # Shiny finds a button's handler by its name.
    render.download_button(filename=lambda: file.file_name(node()))(contents)
