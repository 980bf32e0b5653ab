"""From logs to a policy and its export."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest

import einet
from einet.storage import metrics
from tests.helpers import assert_same_run, snapshot_of
from tests.logs import read, write

TINY = [
    "--NUM_ENVS=16",
    "--ROLLOUT_STEPS=4",
    "--BATCH_SIZE=64",
    "--noITEM_PAIRS",
    "--LEARNING_RATE=0.01",
]


def task(name):
    return f"--ENVIRONMENT=tests.{name}"


@pytest.mark.slow
def test_collect_train_resume_estimate_and_export(cli, tmp_path):
    sides = task("tasks:Sides")
    assert cli("collect", "--AGENT=random", sides, "--EPISODES=500", "--OUT=a.parquet")[0] == 0
    flags = ["--LOGS=a.parquet", *TINY, "--GAMMA=0.5", "--TOTAL_RELOAD=2", "--TRAIN_EPISODE=800"]
    status, out, _ = cli("offline", *flags, "--RUN_DIR=whole")
    assert status == 0
    assert "(logged policy 0." in out
    assert cli("offline", *flags, "--RUN_DIR=cut", "--RELOAD_EP=0")[0] == 0
    shutil.move("a.parquet", "moved.parquet")
    assert cli("train", "--RUN_DIR=cut")[0] == 0
    assert "already done" in cli("offline", "--RUN_DIR=cut")[1]
    assert_same_run("cut", "whole")
    held_out = metrics.curve(metrics.read(tmp_path / "cut/metrics.csv"), "test/dr")
    assert len(held_out) == 2  # and none of the first weights
    assert json.loads(cli("evaluate", "--RUN_DIR=cut", sides, "--JSON")[1])["score"] == 1.5

    found = json.loads(cli("estimate", "--LOGS=moved.parquet", "--POLICY=cut", "--JSON")[1])
    assert found["logged_value"] == pytest.approx(0.375, abs=0.03)
    for key in ("snips", "dr"):
        assert found["estimates"][key]["value"] == pytest.approx(1.5, abs=0.1)
    assert "flatters" in found["warnings"][-1]

    cli("collect", "--RUN_DIR=cut", sides, "--TEMPERATURE=0.3", "--EPSILON=0", "--OUT=b.jsonl.gz")
    own = json.loads(
        cli("estimate", "--LOGS=b.jsonl.gz", "--POLICY=cut", "--TEMPERATURE=0.3", "--JSON")[1]
    )
    assert own["effective_sample_size"] == pytest.approx(1000, 1e-6)  # so every weight is 1
    assert own["estimates"]["ips"]["normalized"] == pytest.approx(1, 1e-4)

    before = snapshot_of("cut")
    assert "began on other logs" in cli("offline", "--RUN_DIR=cut", "--LOGS=b.jsonl.gz")[2]
    assert "give --ENVIRONMENT" in cli("evaluate", "--RUN_DIR=cut")[2]
    assert "run._link" in cli("submit", "--RUN_DIR=cut", "--TOTAL_RELOAD=3", "--DRY_RUN")[1]
    assert "never replaced" in cli("collect", "--AGENT=random", "--OUT=b.jsonl.gz")[2]
    assert snapshot_of("cut") == before


def test_a_rule_is_logged_with_its_true_propensities(cli, tmp_path):
    slates = "--ENVIRONMENT=slate_recommendation", "--N_EQUIVARIANT=4", "--N_CHOOSE=2"
    cli("collect", "--AGENT=greedy", *slates, "--EPSILON=0.4", "--EPISODES=200")
    logs = read(tmp_path / "logs.jsonl")
    rows = np.concatenate(list(logs.blocks()))
    best = rows["picks"][:, 0] == rows["items"][..., 0].argmax(1)
    np.testing.assert_allclose(rows["propensities"][:, 0], np.where(best, 0.7, 0.1), rtol=1e-6)
    assert best.mean() == pytest.approx(0.7, abs=0.025)
    assert np.mean(1 / rows["propensities"].prod(1)) == pytest.approx(4 * 3, 0.08)
    assert (rows["terminated"].sum(), len(logs.episodes)) == (200, 200)
    np.testing.assert_array_equal(rows["pick_rewards"].sum(1), rows["reward"])


def test_a_simulator_is_logged_step_by_step(cli, tmp_path):
    cli("collect", "--AGENT=random", task("simulators:Counter"), "--EPISODES=70")
    rows = [json.loads(line) for line in (tmp_path / "logs.jsonl").read_text().splitlines()]
    assert len({(row["episode"], row["step"]) for row in rows}) == len(rows) == 3 * 70
    for row in rows:
        episode, age = row["items"][0]
        assert (row["step"], row["reward"], row["propensities"]) == (
            age,
            10 * episode + age + 1,
            [0.5],
        )
        assert row["terminated"] == (age == 2 and episode % 2 == 1)


def corridor(n_episodes=400):
    """Two steps. The second pays 1 for command 1 and 0 for command 0, each logged half the time.

    Command 2 is never logged. The features, by which the steps differ, are of every type.
    """
    rng = np.random.default_rng(0)
    for episode in range(n_episodes):
        for step in (0, 1):
            command = int(rng.integers(2))
            items = [[step, 5 + 10 * step, rng.lognormal(9, 2), rng.random(), rng.normal(300, 9)]]
            common = {"episode": episode, "step": step, "items": items, "allowed": [[1, 1, 1]]}
            yield {**common, "picks": [0], "commands": [command], "reward": step * command}


@pytest.mark.long
@pytest.mark.parametrize(
    ("flag", "first_value"), [("--TARGETS=sarsa", 0.5), ("--CONSERVATIVE=0.05", 1)]
)
def test_targets_and_the_penalty_by_their_fixed_points(cli, tmp_path, flag, first_value):
    write("log.jsonl", corridor())
    flags = ["--LOGS=log.jsonl", "--TERMINAL_ENDS", *TINY, "--GAMMA=1", "--LAMBDA_STEP=0"]
    flags += ["--CONSERVATIVE=0", flag]  # Logs without propensities would get the penalty anyway.
    assert cli("offline", *flags, "--TOTAL_RELOAD=4", "--RUN_DIR=run")[0] == 0
    policy, rows = einet.load_policy("run"), list(corridor(50))
    items = np.float32([row["items"] for row in rows])
    q = policy.q_values(items).reshape(50, 2, 3).mean(0)
    assert q[:, :2].ravel() == pytest.approx([first_value, first_value, 0, 1], abs=0.12)
    assert (q[:, 2] < -1).all() == ("CONSERVATIVE" in flag)

    assert cli("export", "--RUN_DIR=run", "--FORMAT=onnx")[0] == 0
    inputs = {
        "items": items,
        "mask": np.ones((100, 1), bool),
        "allowed": np.ones((100, 1, 3), bool),
    }
    exported = onnxruntime.InferenceSession("policy.onnx").run(["commands"], inputs)[0]
    np.testing.assert_array_equal(exported, policy.act(items)[1])


@pytest.mark.slow
def test_warm_starts_go_from_online_to_logs_and_back(cli, tmp_path):
    sides, short = task("tasks:Sides"), ["--TOTAL_RELOAD=1", "--GAMMA=0.5"]
    cli(
        "train",
        sides,
        *TINY,
        *short,
        "--TRAIN_EPISODE=1500",
        "--HIDDEN_WIDTH=24",
        "--RUN_DIR=online",
    )
    cli("collect", "--RUN_DIR=online", "--EPSILON=0.5")
    cli(
        "offline",
        "--LOGS=logs.jsonl",
        *short,
        "--WARM_START=online",
        "--TRAIN_EPISODE=1",
        "--LEARNING_RATE=1e-9",
        "--RUN_DIR=warm",
    )
    assert json.loads(cli("evaluate", "--RUN_DIR=warm", sides, "--JSON")[1])["score"] == 1.5

    cli(
        "offline",
        "--LOGS=logs.jsonl",
        *TINY,
        *short,
        "--TRAIN_EPISODE=1500",
        "--HOLD_OUT=0",
        "--RUN_DIR=logged",
    )
    assert (
        cli(
            "train",
            sides,
            *TINY,
            *short,
            "--WARM_START=logged",
            "--TRAIN_EPISODE=9",
            "--RUN_DIR=tuned",
        )[0]
        == 0
    )
    assert metrics.curve(metrics.read(tmp_path / "tuned/metrics.csv"), "test/reward")[0] > 1.45
