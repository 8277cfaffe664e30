"""Run the whole chain on simulated data: ``python -m scsig.demo [FIGURE]``."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import scsig


def main() -> None:
    """Print markers and estimated beside true fractions, and save a figure of both."""
    parser = argparse.ArgumentParser(description="Run scsig's whole chain on simulated data.")
    parser.add_argument("figure", nargs="?", type=Path, default=Path("scsig_demo.png"), help="where to save the figure")
    path = parser.parse_args().figure
    print("Fitting a simulated atlas. The first run also compiles, which takes a few seconds.")

    cells, bulk = scsig.datasets.atlas(), scsig.datasets.cohort()
    reference = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(reference)
    scsig.tl.adjust(reference)
    scsig.tl.rank_markers(reference)
    scsig.tl.blade(bulk, reference)

    markers = scsig.get.markers(reference, n=2)[["cell_type", "gene", "second_fold_change", "runner_up"]]
    print("\nMarkers", markers.round(2).to_string(index=False), sep="\n")
    estimated, truth = scsig.get.fractions(bulk), bulk.obsm["true_fractions"]
    both = pd.concat({"estimated": estimated, "true": truth}, axis=1).swaplevel(axis=1).sort_index(axis=1)
    print("\nCell fractions", both.head().round(2).to_string(), sep="\n")

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    scsig.pl.violin(reference, markers["gene"].iloc[0], ax=left)
    scsig.pl.estimated_vs_measured(bulk, truth, ax=right)
    figure.savefig(path, dpi=110)
    print(f"\nSaved {path}")


if __name__ == "__main__":
    main()
