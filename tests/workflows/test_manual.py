"""The manual's examples run as written, and its reference pages list all that there is."""

import importlib
import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "docs/groups.md",
    "docs/getting_started.md",
    "docs/ready_made.md",
    "docs/reference.md",
    "docs/markers.md",
]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture(scope="module")
def folder_with_the_readers_files(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("reader"), np.random.default_rng(0)
    blood = scsig.datasets.reference("blood")
    means = scsig.get.posterior(blood, blood.var_names[::10]).pivot(index="gene", columns="cell_type", values="mean")
    profiles = np.exp(means[["B", "CD4 T", "NK", "Classical monocyte"]].dropna())
    expected = (1e6 * profiles / profiles.sum()) @ random.dirichlet(np.full(4, 5), 12).T
    names = [f"S{number + 1}" for number in range(12)]
    pd.DataFrame(random.poisson(expected), expected.index, names).to_csv(folder / "counts.tsv", sep="\t")
    sheet = {"patient": np.arange(12) // 2, "condition": ["control", "treated"] * 6, "batch": list("ABBBAABABAAB")}
    pd.DataFrame(sheet, names).to_csv(folder / "samples.csv", index_label="sample")
    cells = scsig.datasets.atlas(n_genes=200, n_studies=2)
    cells.write_h5ad(folder / "cells.h5ad")
    np.exp(cells.varm["true_log_mean"]).to_csv(folder / "signature.tsv", sep="\t")
    return folder


@pytest.fixture(autouse=True)
def in_that_folder(folder_with_the_readers_files, monkeypatch):
    monkeypatch.chdir(folder_with_the_readers_files)
    yield
    plt.close("all")


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_python_runs_from_top_to_bottom(page):
    code = examples(page, "python")
    assert code
    exec(compile("\n".join(code), page, "exec"), {})


def test_the_commands_run(tmp_path):
    script = "".join(examples("docs/command_line.md", "sh")).replace("\\\n", " ")
    commands = [shlex.split(line, comments=True)[1:] for line in script.splitlines()]
    assert {command[0] for command in commands} == {"deconvolve", "reference"}
    for number, command in enumerate(commands):
        out = command.index("--out") + 1
        written = tmp_path / f"{number}_{command[out]}"
        main([*command[:out], str(written), *command[out + 1 :]])
        assert written.exists()


@pytest.mark.parametrize("module", ["pp", "tl", "get", "pl", "io", "datasets", "metrics", "explorer"])
def test_the_api_page_lists_every_public_name(module):
    (block,) = (block for block in examples("docs/api.md", r"\{eval-rst\}") if f"scsig.{module}\n" in block)
    listed = re.findall(r"^   (\w+)$", block, re.M)
    assert sorted(listed) == sorted(importlib.import_module(f"scsig.{module}").__all__)
