"""What the parts of the papers' page share: claims with computed verdicts, and figures."""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
from _common import PAGES

HOLDS, FAILS = 0.75, 0.25


@dataclass(frozen=True)
class Claim:
    claim: str
    verdict: str
    evidence: str

    @classmethod
    def counted(cls, claim, outcomes, unit):
        """Judge a claim by the share of comparisons that go its way."""
        outcomes = np.asarray(outcomes, dtype=bool)
        verdict = "Holds" if outcomes.mean() >= HOLDS else "Does not hold" if outcomes.mean() <= FAILS else "Mixed"
        return cls(claim, verdict, f"True in {outcomes.sum():,} of {outcomes.size:,} {unit}")


@dataclass(frozen=True)
class Section:
    text: list[str]
    claims: list[Claim]


def panels(n_rows, n_columns):
    plt.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    return plt.subplots(
        n_rows, n_columns, figsize=(3 * n_columns, 0.4 + 2.5 * n_rows), squeeze=False, layout="constrained"
    )


def figure(fig, name, description):
    """Save a figure beside the page, under the legend of its first panel, and return its Markdown."""
    handles, labels = fig.axes[0].get_legend_handles_labels()
    if handles:
        fig.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 6), frameon=False)
    fig.savefig(PAGES / f"papers_{name}.png", dpi=85)
    plt.close(fig)
    return f"![{description}](papers_{name}.png)"
