"""Exports make the picks of `policy.act`, in a process that has no einet."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import envs
from einet import Config, InputError, Policy
from einet.config.presets import resolve
from einet.config.task import TaskConfig
from einet.learning.players import AgentPlayer, build_agent
from einet.storage.record import Record
from tests.helpers import ROOT

SERVER = """
import glob, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["einet"] = None
import numpy as np, onnxruntime, tensorflow as tf

for path in glob.glob("*.npz"):
    inputs, name = dict(np.load(path)), path.split("-")[0]
    saved = tf.saved_model.load(name).signatures["serving_default"](**inputs)
    onnx = onnxruntime.InferenceSession(name + ".onnx").run(["picks", "commands"], inputs)
    np.save(path[:-4], [[saved["picks"], saved["commands"]], onnx])
"""


def capacity(observation, earlier):
    sizes = observation.items[..., 0]
    used = tf.one_hot(earlier.picks, tf.shape(sizes)[1]) * sizes[:, None]
    return sizes + tf.reduce_sum(used, [1, 2])[:, None] < 1.5


def random_policy(environment, hook=None, **settings):
    spec = envs.spec_of(TaskConfig(environment=environment, n_choose=3))
    spec = replace(spec, can_stop=hook is not None)
    config = resolve(Config(**settings), spec)
    agent, rng = build_agent(config, spec), np.random.default_rng(0)
    arrays = AgentPlayer(agent, spec).initial(0).to_arrays(agent.network.layout)
    for name, array in arrays.items():
        shift = (
            0.3 * rng.random(array.shape) if "scales" in name else rng.normal(0, 0.1, array.shape)
        )
        arrays[name] = np.float32(array + shift)
    return Policy(Record(TaskConfig(), spec, config, 10, hook is not None), arrays, hook)


def test_both_formats_pick_as_the_policy_does(tmp_path):
    policies = {
        "limited": random_policy("predator_prey_discrete", capacity, item_pairs=True),
        "scaled": random_policy("queue_scheduling"),
        "mean": random_policy("circle_env_good", layer="mean", nwrk_expand=2),
        "slateq": random_policy("slate_recommendation", agent="slateq"),
        "own": random_policy("circle_env", layer=f"{ROOT}/examples/deep_sets.py:DeepSets"),
    }
    rng, expected = np.random.default_rng(1), {}
    for name, policy in policies.items():
        policy.export(tmp_path / name)
        policy.export(tmp_path / f"{name}.onnx")
        spec = policy.spec
        for batch, n, u in ((1, 40, 7), (30, 4, 1), (2, 2, 0)):
            mask = rng.random((batch, n)) < 0.8
            items = np.where(mask[..., None], rng.random((batch, n, spec.item_bounds.size)), np.nan)
            inputs = {"items": np.float32(items), "mask": mask}
            inputs["allowed"] = rng.random((batch, n, spec.n_commands)) < 0.7
            if spec.n_context:
                inputs["context"] = rng.random((batch, u, spec.context_bounds.size), np.float32)
                inputs["context_mask"] = rng.random((batch, u)) < 0.8
            np.savez(tmp_path / f"{name}-{n}", **inputs)
            expected[f"{name}-{n}"] = policy.act(**inputs)
    done = subprocess.run(
        [sys.executable, "-c", SERVER], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    for case, action in expected.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"{case}.npy"), [action] * 2, case)
    assert (expected["scaled-4"][0] == -1).any()


def test_vanilla_exports_for_its_own_sizes(tmp_path):
    policy = random_policy("circle_env", network="VANILLA", hidden_width=8)
    policy.export(tmp_path / "model.onnx")
    items = np.random.default_rng(0).random((3, 50, 3), np.float32)
    inputs = {"items": items, "mask": np.ones((3, 50), bool), "allowed": np.ones((3, 50, 1), bool)}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_array_equal(session.run(["picks", "commands"], inputs), policy.act(items))


def test_an_export_replaces_only_an_export(tmp_path):
    policy = random_policy("circle_env")
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="not an export"):
        policy.export(tmp_path)
    for _ in range(2):
        policy.export(tmp_path / "model")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "thesis.tex"]


def test_what_cannot_be_exported_or_loaded_says_why(tmp_path):
    policy = random_policy("circle_env", agent="rsq")
    with pytest.raises(InputError, match="at random"):
        policy.export(tmp_path / "model")
    with pytest.raises(InputError, match="allowed_after"):
        Policy(Record(TaskConfig(), policy.spec, policy.config, 10, constrained=True), {})
