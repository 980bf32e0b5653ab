"""Imports point one way, and the light commands stay light."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict

import pytest

import einet
from einet.config.registry import AGENTS
from tests.helpers import ROOT


def part_of(module):
    """The diagram's name for it, if it is ours."""
    top, second, *_ = [*module.split("."), "_"]
    if top == "einet":
        return second if list((ROOT / top).glob(f"{second}*")) and second[0] != "_" else None
    return top if top in ("envs", "run") else None


def imports(package):
    for path in (ROOT / package).rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def test_the_diagram_shows_the_imports_and_they_point_one_way():
    pairs = (
        map(part_of, pair) for package in ("einet", "envs", "run") for pair in imports(package)
    )
    uses = defaultdict(set)
    for user, used in pairs:
        if user and used and user != used:
            uses[user].add(used)
    reach = defaultdict(set)
    for part in graphlib.TopologicalSorter(uses).static_order():  # which refuses a cycle
        reach[part] = set().union(*({used, *reach[used]} for used in uses[part]))
    direct = {(a, b) for a in uses for b in uses[a] if not any(b in reach[c] for c in uses[a])}
    assert (
        set(re.findall(r"(\w+) --> (\w+)", (ROOT / "docs/explanation/architecture.md").read_text()))
        == direct
    )
    assert [part for part in reach if {"envs", "run"} & reach[part]] == ["run"]


def test_envs_imports_only_the_protocol():
    allowed = (None, "envs", "core", "config")
    beyond = [pair for pair in imports("envs") if part_of(pair[1]) not in allowed]
    assert beyond == [("envs.gym", "einet.adapters.to_gymnasium.ToGymnasium")]


def test_only_run_reads_flags():
    assert [p for name in ("einet", "envs") for p in imports(name) if "absl" in p[1]] == []


def test_commands_load_neither_tensorflow_nor_envs_until_they_must():
    commands = ["train", "evaluate", "plot", "status", "sweep", "submit", "export", "benchmark"]
    commands += ["collect", "offline", "estimate", "doctor", "compare", "explain", "tune"]
    commands += ["improve", "report", "rank"]
    code = f"import sys, {', '.join(f'run.{name}' for name in commands)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "run.sweep" in loaded
    assert not {"tensorflow", "envs", "matplotlib", "scipy", "pyarrow", "ray"} & set(loaded)


def test_importing_einet_sets_no_environment_variable():
    code = "import os; before = dict(os.environ); import einet; assert os.environ == before"
    subprocess.check_call([sys.executable, "-c", code], cwd=ROOT, env={})


def test_using_einet_prints_none_of_tensorflows_log():
    code = "import einet; einet.Seed(0).uniform(1)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env={}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_public_names_resolve():
    assert [getattr(einet, name).__name__ for name in einet.__all__] == einet.__all__
    with pytest.raises(AttributeError):
        einet.nothing  # noqa: B018


def test_no_modules_import_each_other():
    pairs = [pair for package in ("einet", "envs", "run") for pair in imports(package)]
    modules, uses = {user for user, _ in pairs}, defaultdict(set)
    for user, used in pairs:
        uses[user] |= {used, used.rpartition(".")[0]} & modules
    assert len(list(graphlib.TopologicalSorter(uses).static_order())) == len(modules)


def test_only_the_table_knows_an_agents_name():
    sources = [
        path for package in ("einet", "envs", "run") for path in (ROOT / package).rglob("*.py")
    ]
    compared = {
        (path.name, constant.value)
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        for constant in ast.walk(node)
        if isinstance(constant, ast.Constant) and constant.value in AGENTS
    }
    assert compared == set()
