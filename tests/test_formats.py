"""What earlier releases stored still opens. `formats/1` was written by the first release."""

import shutil

import numpy as np
import pytest

import einet
from einet.storage import metrics
from einet.storage.run_folder import RunFolder
from tests.helpers import ROOT


def test_a_run_of_format_1_keeps_its_name_and_goes_on_as_it_would_have(cli, tmp_path):
    folder = RunFolder(shutil.copytree(ROOT / "tests/formats/1", tmp_path / "old"))
    assert folder.record().default_folder().parent.name.endswith("_N4_K3_1e181f3a")
    assert einet.load_policy(folder.path).act(np.zeros((5, 2)), np.ones((1, 2)))[0].shape == (3,)
    assert "--DOUBLE_Q must be False" in cli("train", "--RUN_DIR=old", "--DOUBLE_Q")[2]
    assert cli("train", "--RUN_DIR=old")[0] == 0
    losses = metrics.curve(metrics.read(folder.metrics_path), "train/loss")
    assert losses == pytest.approx({116: 0.24235623, 208: 0.315096825}, 1e-3)
