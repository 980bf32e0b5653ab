"""What earlier releases stored still opens.

Commit 48e908a wrote the runs in `formats/1`, and `pinning.py` wrote those of each later release
into the folder of its commit. Each run has done one epoch of two. Its `expected.json` holds what
that commit made of it: Q-values, and the losses and weights with which the run ended. Processors
round differently, hence the tolerances.
"""

import json
import shutil

import numpy as np
import pytest

import einet
from einet.storage import metrics
from einet.storage.checkpoints import Progress
from einet.storage.run_folder import RunFolder
from run import flags
from run.planning import TRAINING, plan_from
from tests import pinning
from tests.helpers import ROOT, SMALL_RUN

RUNS = ROOT / "tests/formats/1"
NAMES = sorted(path.name for path in RUNS.iterdir())
PINNED = ROOT / "tests/formats/6110ab8"
COMPILED = "default", "own_agent", "own_layer"  # the release's plug-ins must still compile
ITEMS, CONTEXT = np.split(np.sin(np.arange(14.0)).reshape(7, 2), [5])


def q_values(run_dir):
    """Of the first and the second pick, after a step that fills any memory."""
    policy = einet.load_policy(run_dir)
    policy.act(ITEMS[::-1], CONTEXT)
    first = policy.q_values(ITEMS, CONTEXT)
    second = policy.q_values(ITEMS, CONTEXT, picks=[0], commands=[2])
    return np.concatenate([first, second[1:]]).ravel().tolist()


def ending(run_dir):
    folder = RunFolder(run_dir)
    losses = metrics.curve(metrics.read(folder.metrics_path), "train/loss")
    return {"steps": list(losses), "losses": list(losses.values()), "last_q": q_values(run_dir)}


def expected(name):
    return json.loads((RUNS / name / "expected.json").read_text())


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_run_keeps_its_q_values_and_its_name(name):
    assert q_values(RUNS / name) == pytest.approx(expected(name)["q"], abs=1e-5)
    assert str(RunFolder(RUNS / name).record().default_folder()) == expected(name)["folder"]


def resume(cli, name, run_dir):
    """A pinned run has so few steps left that it ends soonest uncompiled."""
    with einet.eager(name not in COMPILED):
        status, _, error = cli("train", f"--RUN_DIR={run_dir}")
    assert status == 0, error


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_run_goes_on_as_it_would_have(name, cli, tmp_path):
    shutil.copytree(RUNS / name, tmp_path / "old")
    assert "--DOUBLE_Q must be False" in cli("train", "--RUN_DIR=old", "--DOUBLE_Q")[2]
    resume(cli, name, "old")
    for key, found in ending(tmp_path / "old").items():
        assert found == pytest.approx(expected(name)[key], rel=1e-3, abs=1e-4), key


@pytest.fixture
def pinned(name, tmp_path, monkeypatch):
    """Copies a run and the plug-ins to the working directory, and gives its expected.json."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PINNED / name, name)
    for plugin in pinning.PLUGINS:
        shutil.copy(PINNED / plugin, plugin)
    return json.loads((PINNED / name / "expected.json").read_text())


@pytest.mark.parametrize("name", pinning.RUNS)
def test_a_pinned_run_and_its_export_pick_as_they_did(name, pinned):
    found, record = pinning.behaviour(name), RunFolder(name).record()
    assert found["action"] == pinned["action"]
    assert found.get("q", []) == pytest.approx(pinned.get("q", []), rel=1e-4, abs=1e-5)
    assert str(record.default_folder()) == pinned["folder"]
    exported = einet.load_policy(f"{name}/policy.onnx").act(**pinning.observation(record.spec))
    assert np.array(exported).tolist() == pinned["action"]


@pytest.mark.parametrize("name", pinning.RUNS)
def test_the_flags_of_a_pinned_run_give_the_same_settings(name, pinned):
    words = f"{pinning.RUNS[name]} {pinning.SMALL}".split()
    if name == "gymnasium":  # Its defaults have changed, so the run is found under the old ones.
        shutil.copytree(name, pinned["folder"])
    planned = plan_from(flags.parse(words, "", *TRAINING), None)
    assert str(planned.folder.path) == pinned["folder"]


@pytest.mark.slow
@pytest.mark.parametrize("name", pinning.RUNS)
def test_a_pinned_run_goes_on_as_it_would_have(name, pinned, cli):
    resume(cli, name, name)
    for key, found in pinning.ending(name).items():
        assert found == pytest.approx(pinned[key], rel=1e-3, abs=1e-4), key


@pytest.mark.slow
@pytest.mark.parametrize("name", pinning.SAVED_MODELS)
def test_a_pinned_saved_model_plays_as_its_run(name, pinned, cli):
    assert "they scored the same" in cli("compare", f"{name}/policy", name, "--TEST_EPISODE=3")[1]


def test_the_same_flags_find_a_stored_run_though_the_defaults_have_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(*more):
        return plan_from(flags.parse([*SMALL_RUN, *more], "", *TRAINING), None)

    new, with_adam = planned(), planned("--OPTIMIZER=adam")
    with_adam.prepare()
    assert planned().folder.path == new.folder.path != with_adam.folder.path

    stored = json.loads(with_adam.folder.config_path.read_text())
    del stored["spec"]["muon_defaults"], stored["config"]["optimizer"]  # as that commit wrote it
    with_adam.folder.config_path.write_text(json.dumps(stored))
    with_adam.folder.checkpoints.save(Progress(step=1), {}, keep=2)
    assert planned().folder.path == with_adam.folder.path
    assert planned().record.config.optimizer == "adam"
    assert planned("--OPTIMIZER=muon").folder.path == new.folder.path
