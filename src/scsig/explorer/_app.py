"""Connect the explorer's controls to its outputs."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from traceback import format_exception_only
from urllib.parse import quote

from shiny import App, Inputs, Outputs, Session, reactive, render, req, ui
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from . import _answers as answers
from . import _pictures as pictures
from ._content import Content
from ._downloads import downloads_of
from ._page import ALL, page
from ._search import GeneSearch

_NARROWEST, _WIDTH_STEP = 240, 20  # pixels
_KEPT_PICTURES = 32  # of each kind


def build_app(content: Content) -> App:
    """Return the app that shows ``content``."""
    search = GeneSearch(content.reference.genes, content.reference.gene_ids)
    # Going back, reloading and each new visitor ask for pictures that were already drawn.
    draw_violin = lru_cache(_KEPT_PICTURES)(partial(pictures.violin, content))
    draw_components = lru_cache(_KEPT_PICTURES)(partial(pictures.components, content))

    def server(input: Inputs, output: Outputs, session: Session) -> None:
        violin_width, by_gene_width, by_type_width = (
            _width_of(session, name) for name in ("violin", "pca_by_gene", "pca_by_type")
        )

        @reactive.calc
        def gene() -> str:
            return search.exact(input.gene()) or ""

        def nodes() -> tuple[str, ...]:
            return tuple(content.compartments.get(input.compartment(), content.nodes))

        @render.ui
        def completions() -> ui.TagChild:
            return None if input.search() == input.gene() else answers.offers(search.completions(input.search()))

        @render.ui
        def not_found() -> ui.TagChild:
            return None if gene() else answers.not_found(input.gene(), search)

        @render.ui
        def violin() -> ui.Tag:
            return draw_violin(req(gene()), nodes(), violin_width())

        @render.ui
        def pca_by_gene() -> ui.Tag:
            of_markers = input.basis() == "Markers"
            return draw_components(nodes(), by_gene_width(), req(gene()), of_markers=of_markers)

        @render.ui
        def pca_by_type() -> ui.Tag:
            return draw_components(nodes(), by_type_width(), None, of_markers=input.basis() == "Markers")

        @render.ui
        def markers() -> ui.TagChild:
            return answers.markers(content, input.marker_type())

        @render.ui
        def contrast() -> ui.TagChild:
            return answers.contrast(content, input.first(), input.second())

        @render.ui
        def matches() -> ui.TagChild:
            return answers.matches(content, input.genes(), search)

    app = App(page(content), server)
    app.starlette_app.routes.insert(0, Route("/download", partial(_download, content)))
    return app


def _download(content: Content, request: Request) -> Response:
    """Send a file. Starlette runs a plain function in a thread, so the pages go on while a large one is written."""
    file = downloads_of(content).get(request.query_params.get("file", ""))
    as_sent = {re.sub(r"\r\n?|\n", "\r\n", node): node for node in [ALL, *content.nodes]}  # A form sends CRLF.
    node = as_sent.get(request.query_params.get("download_type", ALL))
    if file is None or node is None:
        return PlainTextResponse("This reference has no such file or cell type. Reload the explorer's page.", 404)
    name = file.file_name(node or None)
    try:
        data = file.make(content, node or None)
    except Exception as error:  # noqa: BLE001 - A reference in memory may hold anything, and writers fail in many ways.
        return PlainTextResponse(f"Cannot write {name}. {''.join(format_exception_only(error))}", 500)
    disposition = f"attachment; filename*=utf-8''{quote(name)}"
    return Response(data, 200, {"Content-Disposition": disposition}, "application/octet-stream")


def _width_of(session: Session, output: str) -> Callable[[], int]:
    """Follow an output's width in steps. The browser also reports its height, which must not redraw a plot."""
    width: reactive.Value[int] = reactive.value()

    @reactive.effect(priority=1)
    def follow() -> None:
        pixels = int(req(session.clientdata.output_width(output) or 0))
        with reactive.isolate():
            if (stepped := max(pixels - pixels % _WIDTH_STEP, _NARROWEST)) != (width() if width.is_set() else None):
                width.set(stepped)

    return width
