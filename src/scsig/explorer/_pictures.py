"""The explorer's plots, as images in the page."""

import base64
import io
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from shiny import ui

from .. import pl
from ..pl import _canvas as canvas
from ..pl._components import Components
from ..pl._pca import components_of, draw_samples
from ..pl._violin import violin_size
from ._content import Content

_DPI, _PAGE_DPI = 150, 90
_MARKERS_PER_TYPE = 100
_PCA_SIZE = (3.3, 3.1)


def components(content: Content, nodes: Sequence[str], *, of_markers: bool) -> Components:
    """Place the samples of ``nodes`` by their types' markers, or else by their most variable genes."""
    markers = content.markers
    best = markers.loc[markers["cell_type"].isin(nodes) & (markers["rank"] <= _MARKERS_PER_TYPE), "gene"]
    return components_of(content.catalogue, nodes, list(best) if of_markers and len(best) > 1 else None)


def violin(content: Content, gene: str, nodes: Sequence[str]) -> ui.Tag:
    """Draw a gene's violins."""

    def draw(ax: Axes) -> None:
        pl.violin(content.adata, gene, cell_types=nodes, key=content.key, ax=ax)

    return _image(draw, violin_size(nodes), f"Violins of {gene}")


def pca_by_gene(content: Content, placed: Components, gene: str) -> ui.Tag:
    """Colour the samples by a gene."""
    counts = content.catalogue.scaled_counts(gene)[:, 0]
    return _image(lambda ax: draw_samples(ax, placed, counts, gene), _PCA_SIZE, f"Samples coloured by {gene}")


def pca_by_type(content: Content, placed: Components) -> ui.Tag:
    """Colour the samples by their cell type."""
    groups = content.catalogue.groups(content.catalogue.cell_type_key)
    return _image(lambda ax: draw_samples(ax, placed, groups, "Cell type"), _PCA_SIZE, "Samples coloured by cell type")


def _image(draw: Callable[[Axes], None], size: tuple[float, float], description: str) -> ui.Tag:
    # Without pyplot, which belongs to the user's own thread.
    figure = Figure(size, _DPI)
    FigureCanvasAgg(figure)
    draw(canvas.axes_of(figure.add_axes((0, 0, 1, 1))))
    canvas.make_room(figure)
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI, pil_kwargs={"compress_level": 1})
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    width = round(figure.get_figwidth() * _PAGE_DPI)
    return ui.img(src=source, alt=description, width=width, class_="img-fluid align-self-start", style="min-width: 0")
