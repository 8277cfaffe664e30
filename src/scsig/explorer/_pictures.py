"""The explorer's plots, drawn at the width that the page has for them. Legends are text, which wraps to any width."""

import base64
import io
import textwrap
from collections.abc import Sequence

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import Collection
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from shiny import ui

from .. import pl
from ._content import Content

_PIXELS_PER_INCH = 96  # of the page; pictures have more, for sharp screens
_DPI = 160
_PIXELS_PER_LETTER = 7
_MARKERS_PER_TYPE = 100
_NO_STUDY = "0.25"  # A grey that no cell type has.
_DOT = {"counts": "a sample", "profiles": "one of the reference's profiles", "moments": "a cell type's published mean"}


def violin(content: Content, gene: str, nodes: Sequence[str], width: int) -> ui.Tag:
    """Draw a gene's samples and intervals, in a row for each of ``nodes``."""
    # The types' names get at most a third of the width.
    names = [textwrap.fill(node, width // 3 // _PIXELS_PER_LETTER).replace("$", r"\$") for node in nodes]
    row = max(48 if len(nodes) <= 8 else 32, 15 * max(name.count("\n") + 1 for name in names))
    ax = _axes(width, 80 + row * len(nodes))
    # scanpy gives every column the same colours. An empty palette keeps the studies' apart from the types'.
    palette: dict[str, str] | list[str] = {} if content.reference.study_key else [_NO_STUDY]
    pl.violin(content.adata, gene, cell_types=list(nodes), palette=palette, legend=True, key=content.key, ax=ax)
    ax.set_yticks(range(len(nodes)), names, fontsize="small")
    return _figure(ax, f"{gene} in {', '.join(nodes)}", _meaning_of_dots(content))


def components(content: Content, nodes: Sequence[str], width: int, gene: str | None, *, of_markers: bool) -> ui.Tag:
    """Place the samples by their types' markers or their most variable genes. Colour them by ``gene``, or by type."""
    markers = content.markers
    # In a ranking among siblings, only the parents' markers set the lineages apart.
    with_parents = {step for node in nodes for step in content.reference.paths[node]}
    best = markers.loc[markers["cell_type"].isin(with_parents) & (markers["rank"] <= _MARKERS_PER_TYPE), "gene"]
    genes = list(best) if of_markers and len(best) > 1 else None
    ax = _axes(width, min(0.85 * width, 380))
    pl.pca(
        _without_column(content.adata, gene), color=gene, cell_types=list(nodes), genes=genes, key=content.key, ax=ax
    )
    if gene is None:
        ax.set_title("Cell type", fontsize="medium")
    return _figure(ax, f"Samples coloured by {gene or 'cell type'}")


def _without_column(adata: AnnData, gene: str | None) -> AnnData:
    """Hide an ``obs`` column named like the gene, such as a mutation status, which the plot would find ambiguous."""
    if gene not in adata.obs.columns:
        return adata
    without = adata.copy()
    del without.obs[gene]
    return without


def _meaning_of_dots(content: Content) -> str:
    if not content.has_samples:
        return "This reference holds estimates, and no samples."
    by_study = ", coloured by its study" if content.reference.study_key else ""
    return f"Each dot is {_DOT[content.reference.origin]}{by_study}."


def _axes(width: float, height: float) -> Axes:
    # Without pyplot, which belongs to the user's own thread.
    figure = Figure((width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH), _DPI, layout="constrained")
    FigureCanvasAgg(figure)
    return figure.add_subplot()


def _figure(ax: Axes, description: str, note: str = "") -> ui.Tag:
    legend, figure = _take_legend(ax), ax.figure
    assert isinstance(figure, Figure)
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI, pil_kwargs={"compress_level": 1})
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    image = ui.img(src=source, alt=description, width=round(figure.get_figwidth() * _PIXELS_PER_INCH))
    return ui.tags.figure(image, ui.tags.figcaption(legend, ui.help_text(note)), class_="m-0")


def _take_legend(ax: Axes) -> ui.Tag | None:
    """Remove the plot's legend, and return it as a list."""
    if (legend := ax.get_legend()) is None:
        return None
    legend.remove()
    entries = []
    for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=True):
        if isinstance(handle, Line2D):
            colour, thickness = handle.get_color(), handle.get_linewidth() * (handle.get_linestyle() != "None")
        else:
            assert isinstance(handle, Collection)
            colour, thickness = to_hex(to_rgba_array(handle.get_facecolor())[0]), 0
        style = f"background: {to_hex(colour)}" + (f"; height: {thickness}pt" if thickness else "")
        swatch = ui.span(class_="swatch bar" if thickness else "swatch", style=style)
        entries.append(ui.tags.li(swatch, text.get_text().replace(r"\$", "$")))
    return ui.tags.ul(*entries, class_="legend")
