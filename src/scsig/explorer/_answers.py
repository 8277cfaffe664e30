"""The explorer's tables and messages. Labels enter them as text nodes and attribute values, never as markup."""

import json
from collections.abc import Iterable, Sequence

import pandas as pd
from shiny import ui

from .. import get
from ._content import Content
from ._search import GeneSearch

_MOST_MARKERS, _MOST_IN_A_CONTRAST, _MOST_NAMED = 100, 25, 20
_NO_UNCERTAINTY = (
    "This reference holds published means with no measure of their error, so chance differences are listed too."
)
_ONE_TYPE = "This needs two cell types to compare, and the reference has one."


def offers(genes: Sequence[str], compartments: list[str] | None = None) -> ui.Tag:
    """List the first genes, each a button that shows it, and count the rest."""
    buttons = (_gene_button(gene, compartments) for gene in genes[:_MOST_NAMED])
    return ui.div(*buttons, _rest(genes) or None, class_="offers")


def not_found(text: str, search: GeneSearch) -> ui.Tag:
    """Say that there is no such gene, and offer others."""
    of_protein = search.of_protein(text)
    near = [gene for gene in search.near(text) if gene not in of_protein]
    return ui.div(
        ui.p("Not in this reference: ", ui.strong(text), class_="mb-0"),
        ui.div("That is the common name of a protein. Its gene:", offers(of_protein), class_="mt-2")
        if of_protein
        else None,
        ui.div("Genes with similar names:", offers(near), class_="mt-2") if near else None,
        class_="alert alert-warning explanation",
        role="status",
    )


def markers(content: Content, node: str) -> ui.TagChild:
    """List a type's best markers, and say how they were chosen."""
    if not content.rivals:
        return ui.p(_ONE_TYPE)
    own, rivals = content.markers[content.markers["cell_type"] == node], _named(content.rivals[node])
    if own.empty:
        return ui.p(f"No gene is higher in {node} than in each of: {rivals}.")
    order = "a lower bound on their log2 ratio" if content.has_uncertainty else "their log2 ratio"
    explanation = (
        f"Genes that are higher in {node} than in each of: {rivals}. They are ranked by the score, which is {order} to "
        "the runner-up, the highest of those types, reduced for genes with few counts. "
    ) + ("A marker is sure if its lower bound is above 0." if content.has_uncertainty else _NO_UNCERTAINTY)
    shown = own.head(_MOST_MARKERS).rename(columns={"second_fold_change": "log2_fold_change"})
    caption = f"The best {len(shown)} of {len(own):,}. Click a gene to see it."
    return ui.div(ui.p(explanation, class_="explanation"), _gene_table(content, shown, [node], caption))


def contrast(content: Content, first: str, second: str) -> ui.TagChild:
    """List the genes that separate two types, in each direction."""
    if len(content.reference.cell_types) < 2:
        return ui.p(_ONE_TYPE)
    try:
        table = get.contrast(content.adata, first, second, n=_MOST_IN_A_CONTRAST, key=content.key)
    except ValueError as error:
        return ui.p(str(error))
    explanation = (
        f"Genes that differ between {first} and {second}, whatever the other types express. They are ranked by the "
        "score, as markers are. "
    ) + ("A difference is sure if its lower bound is above 0." if content.has_uncertainty else _NO_UNCERTAINTY)
    halves = (
        ui.div(
            ui.h2(f"Higher in {node}", class_="h6"),
            _gene_table(
                content, table[table["cell_type"] == node].assign(rank=lambda t: range(1, len(t) + 1)), [first, second]
            ),
        )
        for node in (first, second)
    )
    return ui.div(ui.p(explanation, class_="explanation"), ui.div(*halves, class_="components"))


def matches(content: Content, text: str, search: GeneSearch) -> ui.TagChild:
    """Rank the types by how much a pasted list of genes looks like them."""
    if len(content.reference.cell_types) < 2:
        return ui.p(_ONE_TYPE)
    found = search.read_list(text)
    if not found:
        return ui.p("Paste genes, such as the markers of a cluster, to see which cell type they look like.")
    measured = set(content.reference.genes_of_all_types)
    genes = {gene for gene in found.values() if gene and gene in measured}
    left_out = {
        "Not in this reference": [
            name + (f" (try {' or '.join(others)})" if (others := search.meant_by(name)) else "")
            for name, gene in found.items()
            if gene is None
        ],
        "Not measured in every cell type": [gene for gene in found.values() if gene and gene not in measured],
    }
    notes = [
        ui.p(f"{reason}, and left out: {_named(names)}.", class_="alert alert-warning explanation")
        for reason, names in left_out.items()
        if names
    ]
    if not genes:
        return ui.div(*notes)
    table = get.match_types(content.adata, genes, key=content.key)
    voters = f"Each of the {len(genes):,} genes" if len(genes) > 1 else "The gene"
    explanation = (
        f"{voters} shares one vote among the cell types, by how much they express it. A list that fits no type gives "
        f"each about {1 / len(table):.0%}."
    )
    rows = (
        (node, f"{share:.0%}", offers(own.split(", ") if own else [], content.compartments_with([node])))
        for node, share, own in table[["cell_type", "score", "genes"]].itertuples(index=False)
    )
    headings = ["Cell type", "Share of votes", "Genes that are highest in it"]
    return ui.div(*notes, ui.p(explanation, class_="explanation"), _table(headings, rows))


def _gene_table(content: Content, genes: pd.DataFrame, nodes: Sequence[str], caption: str = "") -> ui.Tag:
    compartments = content.compartments_with(nodes)
    columns = {
        "Rank": genes["rank"].map(str),
        "Gene": [_gene_button(gene, compartments) for gene in genes["gene"]],
        "Score": genes["score"].map("{:.2f}".format),
        "Log2 ratio": genes["log2_fold_change"].map("{:.2f}".format),
    }
    if content.has_uncertainty:
        columns["Lower bound"] = genes["lower_bound"].map("{:.2f}".format)
    if "runner_up" in genes:
        columns["Runner-up"] = genes["runner_up"]
    return _table(columns, zip(*columns.values(), strict=True), caption)


def _table(headings: Iterable[str], rows: Iterable[Iterable[ui.TagChild]], caption: str = "") -> ui.Tag:
    table = ui.tags.table(
        ui.tags.caption(caption) if caption else None,
        ui.tags.thead(ui.tags.tr(*map(ui.tags.th, headings))),
        ui.tags.tbody(*(ui.tags.tr(*map(ui.tags.td, row)) for row in rows)),
        class_="table table-sm table-hover align-middle",
    )
    return ui.div(table, class_="table-responsive")


def _gene_button(gene: str, compartments: list[str] | None) -> ui.Tag:
    """Make a button that shows a gene. It leaves the chosen compartment unless that is among ``compartments``."""
    allowed = None if compartments is None else json.dumps(compartments)
    return ui.tags.button(gene, type="button", data_gene=gene, data_compartments=allowed, class_="btn btn-link p-0")


def _named(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + _rest(names)


def _rest(names: Sequence[str]) -> str:
    return f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
