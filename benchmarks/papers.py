"""Rerun the experiments of the cellsig and BLADE papers, and judge their claims."""

import argparse

import _blade_paper
import _cellsig_paper
import _distribution_study
import pandas as pd
from _common import table, write_page
from _paper_page import FAILS, HOLDS

EXPERIMENTS = [
    _cellsig_paper.section,
    _distribution_study.section,
    _blade_paper.simulations,
    _blade_paper.single_cell_mixtures,
    _blade_paper.real_bulk,
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="all 700 simulations and no other subsets; takes hours")
    everything = parser.parse_args().all
    sections = [experiment(everything) for experiment in EXPERIMENTS]
    claims = pd.DataFrame([claim for section in sections for claim in section.claims]).rename(columns=str.capitalize)
    write_page(
        "The papers' experiments",
        "The comparisons of the cellsig and BLADE papers, rerun with scsig's [methods](../paper_methods.md) on public "
        "data. Variational is the BLADE paper's inference, and marginal is the default of `tl.blade`. `--all` runs "
        "every experiment at full size.",
        "## Which claims hold",
        f"A claim holds if at least {HOLDS:.0%} of the comparisons go its way, and does not if at most {FAILS:.0%} do. "
        "These are counts, not significance tests. Claims about MuSiC, CIBERSORTx's purification and the pancreatic "
        "tumours are not tested.",
        table(claims, index=False),
        *(text for section in sections for text in section.text),
    )


if __name__ == "__main__":
    main()
