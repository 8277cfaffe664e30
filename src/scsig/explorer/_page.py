"""The explorer's layout. Labels enter it as text nodes and attribute values, never as markup."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from shiny import ui

from ._content import Content
from ._downloads import DOWNLOADS

ALL = "all"
_MOST_MARKERS_LISTED = 100
_SEARCH: dict[str, Any] = {
    "placeholder": "Type to search",
    "maxOptions": 100,
    "loadThrottle": 60,  # milliseconds
    # Make way for typing, and put the gene back if no other was chosen.
    "onFocus": ui.js_eval("function() { this.before = this.getValue(); this.clear(true); }"),
    "onBlur": ui.js_eval("function() { if (!this.getValue()) this.setValue(this.before, true); }"),
    "onItemAdd": ui.js_eval("function() { this.blur(); }"),
}
_SHOW_CLICKED_GENE = """
$(document).on("click", "[data-gene]", (event) => {
  Shiny.setInputValue("clicked_gene", event.currentTarget.dataset.gene, {priority: "event"});
});
"""


def page(content: Content) -> ui.Tag:
    """Lay out the three tabs."""
    n_samples, n_genes = content.adata.shape
    sizes = {"cell types": len(content.nodes), "genes": n_genes}
    if n_studies := content.catalogue.reference.n_studies:
        sizes |= {"samples": n_samples, "studies" if n_studies > 1 else "study": n_studies}
    return ui.page_navbar(
        ui.nav_panel("Gene", _gene_tab(content)),
        ui.nav_panel("Markers", _markers_tab(content)),
        ui.nav_panel("Download", _download_tab(content)),
        ui.nav_spacer(),
        ui.nav_control(
            ui.span(" · ".join(f"{n:,} {name}" for name, n in sizes.items()), class_="nav-link text-secondary")
        ),
        id="tab",
        title="scsig explorer",
        lang="en",
        footer=ui.tags.script(_SHOW_CLICKED_GENE),
    )


def marker_table(markers: pd.DataFrame) -> ui.Tag:
    """List markers, each a button that shows the gene."""
    if markers.empty:
        return ui.p("No gene is higher in this cell type than in every other.")
    headings = ("Rank", "Gene", "Second-fold-change", "Lower bound", "Runner-up")
    rows = (
        (
            row.rank,
            ui.tags.button(row.gene, data_gene=row.gene, class_="btn btn-link p-0"),
            f"{row.second_fold_change:.2f}",
            f"{row.lower_bound:.2f}",
            row.runner_up,
        )
        for row in markers.head(_MOST_MARKERS_LISTED).itertuples()
    )
    return ui.tags.table(
        ui.tags.thead(ui.tags.tr(*map(ui.tags.th, headings))),
        ui.tags.tbody(*(ui.tags.tr(*map(ui.tags.td, row)) for row in rows)),
        ui.tags.caption(f"The best {min(len(markers), _MOST_MARKERS_LISTED)} of {len(markers):,}."),
        class_="table table-sm table-hover align-middle",
        style="max-width: 65rem; table-layout: fixed",
    )


def _numbered(labels: Iterable[str]) -> dict[str, str]:
    """Make choices whose values are positions, so that no label can be taken for `ALL` or for markup."""
    return {str(position): label for position, label in enumerate(labels)}


def _gene_tab(content: Content) -> ui.TagChild:
    compartments = {ALL: "All cell types"} | _numbered(content.compartments)
    controls = ui.sidebar(
        ui.input_selectize("gene", "Gene", [], options=_SEARCH),
        ui.input_select("compartment", "Compartment", compartments),
        ui.input_radio_buttons(
            "basis", "Principal components of", {"markers": "Markers", "variable": "Variable genes"}
        ),
        ui.help_text(
            "Each dot is a sample. In the violins, the thick bar is the 80% credible interval of the cell type's mean, "
            "and the thin bar is where 80% of new studies are expected."
        ),
    )
    plots = (ui.output_ui(name, style="min-width: 0") for name in ("pca_by_gene", "pca_by_type"))
    return ui.layout_sidebar(
        controls, ui.div(*plots, class_="d-flex flex-wrap flex-lg-nowrap gap-3"), ui.output_ui("violin")
    )


def _markers_tab(content: Content) -> ui.TagChild:
    controls = ui.sidebar(
        ui.input_select("marker_type", "Cell type", _numbered(content.ranked)),
        ui.help_text(
            "The second-fold-change is the log2 ratio to the runner-up, the highest rival type. A lower bound above 0 "
            "makes a sure marker. Click a gene to see it."
        ),
    )
    return ui.layout_sidebar(controls, ui.output_ui("markers"))


def _download_tab(content: Content) -> ui.TagChild:
    choices = {ALL: "All cell types"} | _numbered(content.nodes)
    rows = (
        ui.div(
            ui.download_button(f"download_{file.name}", f"{file.name}.{file.suffix}", width="11rem"),
            ui.span(file.description),
            class_="d-flex align-items-center gap-3",
        )
        for file in DOWNLOADS
    )
    return ui.layout_sidebar(ui.sidebar(ui.input_select("download_type", "Cell type", choices)), *rows)
