"""A later job loads its trace, and only if nothing that it depends on has changed."""

import os
import shutil
import sys
import types
from dataclasses import replace

import pytest

from einet.runtime import compilation, startup
from einet.training import traces
from tests.helpers import SMALL_RUN, assert_same_run, call, fake_run


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A file that stands for the source of the built-in tasks."""
    (path := tmp_path / "task.py").touch()
    os.utime(path, (1, 1))
    monkeypatch.setitem(sys.modules, "stand_in", types.SimpleNamespace(__path__=[str(tmp_path)]))
    monkeypatch.setattr(traces, "_PACKAGES", ["stand_in"])
    monkeypatch.setattr(compilation, "cache_folder", lambda: tmp_path)
    return path


def test_the_name_changes_with_the_settings_and_the_source_but_not_the_seed(source, tmp_path):
    def stem(name, **settings):
        return traces.stem(fake_run(tmp_path / name, **settings).record())

    first = stem("a")
    assert stem("b", seed=3, test_episode=7) == first
    others = [stem("c", gamma=0.5), stem("d", prey_stay=0.1), stem("e", total_reload=3)]
    os.utime(source, (2, 2))
    assert len({first, *others, stem("a")}) == 5
    os.utime(source, (startup.BEGAN + 1,) * 2)
    assert stem("a") is None


def test_no_trace_of_a_users_code_is_kept(source, tmp_path):
    record = fake_run(tmp_path / "run").record()
    assert traces.stem(record)
    for changes in (
        {"environment": "tests.tasks:Sides"},
        {"rule": "examples/depot.py:least_slack"},
    ):
        assert traces.stem(replace(record, task=replace(record.task, **changes))) is None
    for changes in (
        {"agent": "examples/munchausen.py:Munchausen"},
        {"layer": "examples/deep_sets.py:DeepSets"},
    ):
        assert traces.stem(replace(record, config=replace(record.config, **changes))) is None


@pytest.mark.slow
def test_later_jobs_trace_and_compile_nothing_and_mend_a_damaged_trace(tmp_path):
    flags = [*SMALL_RUN, "--TRAIN_EPISODE=10", "--TOTAL_RELOAD=3"]

    def train(*words, cache=tmp_path / "cache"):
        call("train", *flags, *words, cwd=tmp_path, env={"EINET_CACHE_DIR": str(cache)})
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").glob("*/*")}

    entries = train("--RUN_DIR=cut", "--RELOAD_EP=0")
    shutil.copytree(tmp_path / "cut", tmp_path / "traced")
    assert train("--RUN_DIR=cut", "--RELOAD_EP=1") == entries
    (trace,) = (path for path in entries if path.suffix == ".npz")
    content = bytearray(trace.read_bytes())
    content[len(content) // 2] ^= 1
    trace.write_bytes(content)
    assert train("--RUN_DIR=cut").keys() == entries.keys()
    assert trace.read_bytes() != content
    train("--RUN_DIR=traced", cache="")
    assert_same_run(tmp_path / "cut", tmp_path / "traced")
