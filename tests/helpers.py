"""What several test files need."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import einet
from einet.config.config import Config, Launch
from einet.config.task import TaskConfig
from einet.storage import checkpoints, metrics
from einet.storage.checkpoints import Progress
from einet.storage.run_folder import RunFolder
from einet.training.plan import plan_run
from run import tasks

ROOT = Path(__file__).parent.parent

# A run that trains for real, and splits its parameter sets twice, in a second or so.
SMALL_RUN = [
    "--N_EQUIVARIANT=4",
    "--N_INVARIANT=2",
    "--N_CHOOSE=3",
    "--GRID_SIZE=4",
    "--TRAIN_STEP=20",
    "--NUM_ENVS=4",
    "--ROLLOUT_STEPS=6",
    "--BUFFER_SIZE=300",
    "--BATCH_SIZE=16",
    "--UPDATE_TARGET=70",
    "--TEST_EPISODE=2",
]


# Enough for `tests.tasks:Sides` to be learnt.
SIDES_RUN = [
    "--ENVIRONMENT=tests.tasks:Sides",
    "--NUM_ENVS=16",
    "--ROLLOUT_STEPS=4",
    "--BUFFER_SIZE=1000",
    "--BATCH_SIZE=64",
    "--UPDATE_PASSES=1",
    "--noITEM_PAIRS",
    "--LEARNING_RATE=0.01",
    "--GAMMA=0.5",
    "--TRAIN_EPISODE=600",
    "--TOTAL_RELOAD=4",
]


def start(command, *arguments, **options):
    """Starts a real command in a process of its own."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    options["env"] = {**os.environ, "PYTHONPATH": str(ROOT), **options.get("env", {})}
    words = [sys.executable, "-P", "-m", f"run.{command}", *map(str, arguments)]
    return subprocess.Popen(words, **options)


def call(command, *arguments, expect=0, **options):
    process = start(command, *arguments, **options)
    stdout, stderr = process.communicate()
    assert process.returncode == expect, f"{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def history(run_dir):
    """The rows of metrics.csv that do not depend on the clock."""
    lines = (Path(run_dir) / "metrics.csv").read_text().splitlines()
    return [line for line in lines if ",time/" not in line]


def assert_same_run(actual, expected):
    """The same metrics, and the same bits in all of the last checkpoint."""
    assert history(actual) == history(expected)
    ours, theirs = (RunFolder(path).resume_point() for path in (actual, expected))
    assert ours.checksums.keys() == theirs.checksums.keys()
    for name in ours.checksums.keys() - {checkpoints.METRICS}:
        np.testing.assert_equal(ours.arrays(name), theirs.arrays(name), err_msg=name)


def snapshot_of(folder):
    """Everything about a folder that a command could change."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in Path(folder).rglob("*")
    }


def fake_run(path, rewards=(), epochs_done=0, **settings):
    """A run folder with the given test rewards, 100 steps apart, and no training behind it."""
    import envs

    of_task = {name: settings.pop(name) for name in TaskConfig.declared() if name in settings}
    task = envs.resolve(TaskConfig(**of_task))
    plan = plan_run(task, tasks.facts(task), Config(**settings), Launch(), path)
    plan.prepare()
    if rewards:
        rows = [metrics.Metric(100 * i, "test/reward", x) for i, x in enumerate(rewards)]
        plan.folder.metrics_path.write_bytes(metrics.HEADER + metrics.encode(rows))
        progress = Progress(step=rows[-1].step, epochs_done=epochs_done, test_score=rewards[-1])
        plan.folder.checkpoints.save(progress, {checkpoints.POLICY: {"w": np.ones(1)}}, keep=2)
    return plan.folder


def train_and_copy(env, config, whole, cut, **more):
    """Trains to the end in `whole`, and leaves in `cut` the run as its first epoch left it."""
    with einet.Trainer(env, config, whole, **more) as trainer:
        result = trainer.run_epoch()
        assert not trainer.done
        shutil.copytree(whole, cut)
        while not trainer.done:
            result = trainer.run_epoch()
    return result
