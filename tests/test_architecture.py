"""Imports point one way, from the public calls to the models. Models work on arrays alone, and hold the statistics."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import scsig

SOURCE = Path(scsig.__file__).parent
CONTAINERS = {"anndata", "mudata", "pandas", "scanpy"}
NUMERICS = {"_arrays", "_linalg", "_parallel", "_sources"}
MODELS = {"_normalisation", "_multilevel", "_deconvolution", "_annotation", "_papers"}
PUBLIC = {"pp", "tl", "get", "pl", "io", "datasets", "metrics"}
APPS = {"explorer", "cli", "demo"}
STATISTICS = {"linalg", "optimize", "sklearn", "special", "stats"}  # as in scipy.stats or numpy.linalg
# A part may import from its own layer and from those before it.
LAYERS = [NUMERICS, MODELS, {"_data"}, {"_reference"}, PUBLIC, APPS]


def files_of(part):
    return (SOURCE / part).rglob("*.py") if (SOURCE / part).is_dir() else [SOURCE / f"{part}.py"]


def imports_of(part):
    """List all that a part of the package imports, each as the pieces of its full name."""
    imported = []
    for path in files_of(part):
        package = ".".join(path.relative_to(SOURCE.parent).parent.parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported += [alias.name.split(".") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                imported += [[*module.split("."), alias.name] for alias in node.names]
    assert imported
    return imported


def test_every_part_of_the_package_is_in_a_layer():
    parts = {path.relative_to(SOURCE).parts[0].removesuffix(".py") for path in SOURCE.rglob("*.py")}
    assert parts - {"__init__"} == set().union(*LAYERS)


@pytest.mark.parametrize(("height", "part"), [(i, part) for i, layer in enumerate(LAYERS) for part in sorted(layer)])
def test_no_part_imports_from_a_layer_above_it(height, part):
    used = {name[1] for name in imports_of(part) if name[0] == "scsig" and len(name) > 1}
    assert not used & set().union(*LAYERS[height + 1 :])


@pytest.mark.parametrize("part", sorted(NUMERICS | MODELS))
def test_models_import_no_container(part):
    assert not {name[0] for name in imports_of(part)} & CONTAINERS


@pytest.mark.parametrize("part", sorted(PUBLIC - {"datasets"} | APPS))  # The data sets are simulated.
def test_public_layers_call_no_statistical_library(part):
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in files_of(part))
    attributes = {node.attr for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    imported = {piece for name in imports_of(part) if name[0] != "scsig" for piece in name}
    assert not (attributes | imported) & STATISTICS


@pytest.mark.parametrize("part", sorted(APPS))
def test_apps_are_built_on_public_names_alone(part):
    from_others = [name for name in imports_of(part) if name[0] == "scsig" and name[1:2] != [part]]
    assert not [".".join(name) for name in from_others if any(piece.startswith("_") for piece in name)]
