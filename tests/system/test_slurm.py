"""Chains under a real Slurm, which `make test-slurm` starts for them."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from einet.jobs import slurm
from einet.jobs.chain import Chain
from einet.storage import metrics
from einet.storage.run_folder import RunFolder
from tests.boards import assert_boards_show_the_history
from tests.helpers import ROOT, SIDES_RUN, SMALL_RUN, assert_same_run, call, start, wait_until

pytestmark = [pytest.mark.slurm, pytest.mark.optimized]

FLAGS = [*SMALL_RUN, "--TRAIN_EPISODE=2000", "--TOTAL_RELOAD=4"]
QUICK = ["--AGENT=dummy", "--TRAIN_EPISODE=5", "--TOTAL_RELOAD=2", "--ENVIRONMENT=predator_prey"]


@pytest.fixture(autouse=True)
def _only_our_own_slurm(tmp_path, monkeypatch):
    assert os.environ.get("EINET_TEST_SLURM"), "run these through `make test-slurm`"
    monkeypatch.chdir(tmp_path)
    yield
    slurm.cancel(slurm.queue())


def scontrol(*arguments):
    return subprocess.check_output(["scontrol", *arguments], text=True)


def running():
    return [job.id for job in slurm.queue() if job.state == "RUNNING"]


def drained():
    wait_until(lambda: not slurm.queue(), seconds=600)


def test_a_chain_outlives_a_requeue_and_a_time_limit(tmp_path):
    call("train", *FLAGS, "--RUN_DIR=unbroken")
    chain = Chain(RunFolder("""it's 100%j "é" $HOME"""))
    job = ["--PARTITION=gpu", "--GPUS=1", "--TIME=10", "--SETUP=echo $$ >pid", "--ACCOUNT=a'b\" $c"]
    job += ["--DEVICE=cpu", "--SBATCH=--mem-per-gpu=4G", "--SBATCH=--cpus-per-gpu=2"]
    job.append("--SBATCH=--signal=B:STOP@120")  # a warning that cannot save it
    call("submit", *FLAGS, *job, f"--RUN_DIR={chain.folder}")

    def log():
        return chain.log_path.read_text() if chain.log_path.exists() else ""

    def wait_for_training(n_launches):
        wait_until(
            lambda: "steps/s" in "".join(log().split(str(chain.folder) + " at")[n_launches - 1 :])
        )

    wait_for_training(1)
    (first,) = running()
    assert "running" in call("status", chain.folder).stdout
    assert "Account=a'b\" $c" in scontrol("show", "job", first)
    scontrol("requeue", first)
    wait_until(lambda: all(job.waiting for job in slurm.queue()))
    progress = chain.folder.checkpoints.progress()
    assert "Paused by SIGTERM" in log()
    assert 0 < progress.step - progress.epochs_done * 40_000 < 40_000  # in the middle of an epoch
    scontrol("update", f"JobId={first}", "StartTime=now")

    # The job hangs, so it answers no warning, and Slurm has to enforce its limit. The hang is
    # what keeps the run from finishing first, however fast this machine is.
    wait_for_training(2)
    assert len(slurm.queue()) == 2  # the requeued link queued no second successor
    pid = int(Path("pid").read_text())

    def hangs_until_timeout():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)  # again and again, since Slurm wakes a job to warn it
        return "JobState=TIMEOUT" in scontrol("show", "job", first)

    scontrol("update", f"JobId={first}", "TimeLimit=1")
    wait_until(hangs_until_timeout)

    drained()
    assert "DUE TO TIME LIMIT" in log()
    assert "finished" in call("status", chain.folder).stdout
    assert_same_run(chain.folder.path, "unbroken")
    assert_boards_show_the_history(chain.folder.path, tmp_path)


def test_the_warning_signal_pauses_a_link_and_cancel_ends_the_chain():
    call("submit", *QUICK, "--TRAIN_EPISODE=1e7", "--TIME=1", "--RUN_DIR=run")
    chain = Chain(RunFolder("run"))
    wait_until(lambda: chain.log_path.exists() and chain.log_path.read_text().count("Queued") == 2)
    assert "Paused by SIGUSR1" in chain.log_path.read_text()
    assert "Cancelled 2" in call("status", "run", "--CANCEL").stdout
    drained()
    assert "paused" in call("status", "run").stdout


@pytest.mark.parametrize(
    ("flag", "note"),
    [
        ("--SETUP=false", "broke off"),
        ("--REWARD_DOUBLE=1e39", "infinite reward"),
        ("--SBATCH=--gres=gpu:1", "Slurm gave this run a GPU, but TensorFlow sees 0"),
    ],
)
def test_a_real_failure_leaves_no_job_waiting(flag, note):
    call("submit", *QUICK, flag, "--RUN_DIR=run")
    drained()
    output = call("status", "run").stdout
    assert "failed" in output
    assert note in output
    assert Path("run/slurm/log.txt").read_text().count("Queued") <= 1


def test_a_job_that_could_never_start_is_refused_and_one_that_must_wait_is_not(tmp_path):
    def refusal(*flags):
        return call("submit", *flags, expect=2).stderr

    assert "partition" in refusal("--PARTITION=typo")
    assert "short allows --TIME up to 10:00" in refusal("--PARTITION=short", "--TIME=11")
    scontrol("update", "NodeName=ALL", "State=DRAIN", "Reason=repairs")
    try:
        for flag in ("--GPUS=9", "--NODES=3"):
            assert "Slurm cannot run" in refusal(flag)
        assert (list(tmp_path.iterdir()), slurm.queue()) == ([], [])
        shorter = "--PARTITION=short", "--TIME=11", "--SBATCH=--time-min=10"
        assert "Submitted" in call("submit", *shorter, "--GPUS=1").stdout
        (job,) = slurm.queue()
        slurm.cancel([job])
    finally:
        scontrol("update", "NodeName=ALL", "State=RESUME")


def test_a_sweep_as_arrays_of_chains():
    output = call("sweep", *QUICK, "--SLURM", "--SEEDS=0,1,2", "--SWEEP_DIR=a sweep").stdout
    assert re.search(r"3 chains as the job arrays \d+, \d+\.", output)  # MaxArraySize is 2
    assert "±" in output.splitlines()[-1]
    assert slurm.queue() == []


def test_runs_share_a_job_and_its_gpu_through_a_pause():
    job = ["--SLURM", "--RUNS_PER_JOB=2", "--GPUS=1", "--DEVICE=cpu", "--SLURM_MEMORY=2G"]
    sweep = ["sweep", *FLAGS, *job, "--SEEDS=0,1", "--SWEEP_DIR=shared"]
    assert "Submitted 1 chains" in call(*sweep, "--noWAIT").stdout
    runs = [RunFolder(f"shared/defaults/seed_{seed}") for seed in (0, 1)]
    wait_until(lambda: all(run.checkpoints.progress().epochs_done for run in runs))
    (first,) = running()
    subprocess.check_call(["scancel", "--batch", "--signal=USR1", first])
    assert "±" in call(*sweep).stdout.splitlines()[-1]
    assert any("Resuming" in (run.path / "log.txt").read_text() for run in runs)
    assert slurm.queue() == []


def is_second_worker(process):
    with contextlib.suppress(OSError):  # it may have ended
        return b"SLURM_PROCID=1" in (process / "environ").read_bytes().split(b"\0")


def test_two_workers_learn_outlive_a_pause_and_a_death_and_end_as_two_devices_do(tmp_path):
    flags = [*SIDES_RUN, "--TRAIN_EPISODE=1500"]
    assert "as 2 replicas" in call("train", *flags, "--NUM_DEVICES=2", "--RUN_DIR=unbroken").stdout
    # The workers can import the task only if they get what the set-up line exports.
    variables = f"PYTHONPATH={ROOT}", f"EINET_CACHE_DIR={os.environ['EINET_CACHE_DIR']}"
    job = ["--NODES=2", "--SBATCH=--export=NONE", f"--SETUP=export {shlex.join(variables)}"]
    call("submit", *flags, *job, "--RUN_DIR=run")
    chain = Chain(RunFolder("run"))

    def wait_for_epochs(count):
        wait_until(lambda: chain.folder.checkpoints.progress().epochs_done >= count)

    wait_for_epochs(1)
    subprocess.check_call(["scancel", "--batch", "--signal=USR1", *running()])
    wait_until(lambda: chain.log_path.read_text().count("Training on") == 2)
    wait_for_epochs(chain.folder.checkpoints.progress().epochs_done + 1)
    (follower,) = filter(is_second_worker, Path("/proc").glob("[0-9]*"))
    os.kill(int(follower.name), signal.SIGKILL)
    drained()

    log = chain.log_path.read_text()
    assert "Paused by SIGUSR1" in log
    assert log.count("the CPU and other workers, as 2 replicas") == 3
    assert "finished" in call("status", "run").stdout
    assert chain.folder.checkpoints.progress().test_score == 1.5
    assert_same_run("run", "unbroken")


def test_workers_save_when_their_job_is_cancelled():
    call(
        "submit",
        *SIDES_RUN,
        "--TRAIN_EPISODE=1000000",
        "--SAVE_PERIOD=2000",
        "--NODES=2",
        "--GPUS=1",
        "--DEVICE=cpu",
        "--SBATCH=--cpus-per-gpu=2",
        "--RUN_DIR=run",
    )
    chain = Chain(RunFolder("run"))
    wait_until(lambda: any(metric.step for metric in metrics.read(chain.folder.metrics_path)))
    call("status", "run", "--CANCEL")
    drained()
    assert chain.folder.checkpoints.progress().step > 0, chain.log_path.read_text()


def test_a_worker_that_waits_for_the_others_says_so_and_can_be_interrupted():
    cluster = {"worker": ["127.0.0.1:2311", "127.0.0.1:2312"]}
    config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
    alone = start("train", *SIDES_RUN, "--NUM_DEVICES=2", env={"TF_CONFIG": config})
    try:
        assert "Waiting for the workers at 127.0.0.1:2311" in alone.stdout.readline()
        wait_until(lambda: alone.send_signal(signal.SIGINT) or alone.poll() is not None, 30)
    finally:
        alone.kill()
    assert alone.returncode == -signal.SIGINT


def test_workers_find_each_other_by_tf_config_and_one_that_is_left_alone_gives_up():
    def worker(index):
        cluster = {"chief": ["127.0.0.1:2301"], "worker": ["127.0.0.1:2302"]}
        config = {"cluster": cluster, "task": {"type": list(cluster)[index], "index": 0}}
        flags = [*SIDES_RUN, "--TOTAL_RELOAD=1000", "--NUM_DEVICES=2", "--RUN_DIR=run"]
        return start("train", *flags, env={"TF_CONFIG": json.dumps(config)})

    chief, follower = worker(0), worker(1)
    try:
        wait_until(lambda: RunFolder("run").checkpoints.progress().epochs_done)
        follower.kill()
        _, errors = chief.communicate(timeout=200)
    finally:
        chief.kill()
        follower.kill()
    assert chief.returncode == 75, errors
    assert "Another worker is gone" in errors
    assert RunFolder("run").failure() is None
