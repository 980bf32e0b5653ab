"""Imports point one way, and the light commands stay light."""

import ast
import subprocess
import sys

import pytest

import einet
from tests.helpers import ROOT

# Each may import only those before it.
LAYERS = [
    "einet.errors",
    "einet.plugins",
    "einet.rays",
    "einet.loops",
    "einet.nests",
    "einet.problem",
    "einet.config",
    "einet.storage",
    "einet.logs",
    "einet.estimators",
    "einet.networks",
    "einet.hosts",
    "einet.learning",
    "einet.estimation",
    "einet.export",
    "einet.policy",
    "einet.training",
    "einet.reports",
    "einet.jobs",
    "envs",
    "run",
]


def layer_of(module):
    return next((i for i, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}.")), -1)


def imports(package):
    for path in (ROOT / package).rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def test_einet_imports_only_downwards():
    found = [pair for pair in imports("einet") if pair[0] != "einet.__init__"]
    assert len(found) > 100
    assert [pair for pair in found if layer_of(pair[1]) > layer_of(pair[0])] == []


def test_envs_imports_only_the_protocol():
    highest = LAYERS.index("einet.config")
    beyond = [p for p in imports("envs") if p[1][:4] != "envs" and layer_of(p[1]) > highest]
    assert beyond == [("envs.gym", "einet.hosts.offered.Offered")]  # the protocol for Gymnasium


def test_only_run_reads_flags():
    assert [p for name in ("einet", "envs") for p in imports(name) if "absl" in p[1]] == []


def test_commands_load_neither_tensorflow_nor_envs_until_they_must():
    commands = ["train", "evaluate", "plot", "status", "sweep", "submit", "export", "benchmark"]
    commands += ["collect", "offline", "estimate"]
    code = f"import sys, {', '.join(f'run.{name}' for name in commands)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "run.sweep" in loaded
    assert not {"tensorflow", "envs", "matplotlib", "scipy"} & set(loaded)


def test_public_names_resolve():
    assert [getattr(einet, name).__name__ for name in einet.__all__] == einet.__all__
    with pytest.raises(AttributeError):
        einet.nothing  # noqa: B018
