"""`einet doctor`: once for real, and with faults that it must find."""

import numpy as np
import pytest

from einet import EinetError
from einet.storage import checkpoints
from einet.storage.checkpoints import Progress
from run import doctor
from tests.helpers import call


@pytest.mark.slow
def test_it_passes_here_and_leaves_nothing(tmp_path):
    output = call("doctor", "--DEVICE=cpu", cwd=tmp_path).stdout
    for phrase in ("tensorflow 2", "steps a second on the CPU", "bit for bit", "All checks passed"):
        assert phrase in output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("n_gpus", "words", "preset"), [(0, [], "fast"), (1, [], "gpu"), (1, ["--DEVICE=cpu"], "fast")]
)
def test_it_names_the_recipe_for_the_device(cli, monkeypatch, n_gpus, words, preset):
    def train(*_):
        raise EinetError("not tried")

    monkeypatch.setattr(doctor, "_call_train", train)
    monkeypatch.setattr(doctor, "_count_gpus", lambda: n_gpus)
    assert f"recipe      --PRESET={preset} suits" in cli("doctor", *words)[1]


def test_it_finds_one_bit_that_differs(cli, monkeypatch):
    def train(folder, *_):
        weight = np.float32(1 + 2**-23 * (folder.path.name == "resumed"))
        parts = {checkpoints.STATE: {"w": weight}, checkpoints.REPLAY: {"r": np.ones(2)}}
        for epochs in (1, 2)[folder.checkpoints.progress().epochs_done :]:
            folder.checkpoints.save(Progress(epochs_done=epochs), parts, keep=3)
        folder.metrics_path.write_text("step,tag,value\n1,time/steps_per_second,1234\n")
        return "Training on a toy.\n"

    monkeypatch.setattr(doctor, "_call_train", train)
    status, output, _ = cli("doctor")
    assert status == 1
    assert "ok: 1,234 steps a second on a toy" in output
    assert "FAILED: 1 of 2 arrays differ" in output


def test_it_reports_a_run_that_cannot_start(cli, monkeypatch, tmp_path):
    def train(_, *flags):
        raise EinetError(f"{flags[-1]} found no GPU")

    monkeypatch.setattr(doctor, "_call_train", train)
    status, output, _ = cli("doctor", "--DEVICE=0")
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "FAILED: --DEVICE=0 found no GPU" in output
    assert cli("doctor", "--RUN_DIR=/dev/null/runs")[0] == 2


def test_it_points_out_a_cuda_that_replaces_pips(cli, monkeypatch, tmp_path):
    def train(*_):
        raise EinetError("not tried")

    (tmp_path / "libcublas.so.12").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/nowhere:{tmp_path}")
    monkeypatch.setattr(doctor, "_call_train", train)
    monkeypatch.setattr(doctor, "package_versions", lambda: {"numpy": "2"})
    assert "replaces pip's" not in cli("doctor")[1]
    monkeypatch.setattr(doctor, "package_versions", lambda: {"nvidia-cublas-cu12": "12.9"})
    assert "libcublas.so.12 is on LD_LIBRARY_PATH, so it replaces pip's" in cli("doctor")[1]
