"""Submitting, status and sweeps, with a stand-in for Slurm's queue."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from einet import EinetError
from einet.config.config import Launch
from einet.jobs import pool, slurm
from einet.jobs.chain import Chain
from einet.jobs.resources import Resources
from einet.jobs.slurm import Job, Submitted
from einet.runtime.pause import Pause
from einet.storage.checkpoints import Progress
from einet.storage.lock import locked
from einet.storage.run_folder import RunFolder
from run import _link
from run.side_by_side import train_together
from tests.helpers import fake_run

AWKWARD = """it's "$HOME" `touch pwned` $(touch pwned); #é\\"""


class Queue:
    def __init__(self):
        self.jobs, self.submitted = [], []

    def submit(self, script, log, *options):
        name = script.read_text().partition("--job-name=")[2].split()[0]
        self.submitted.append(options)
        self.jobs.append(Job(str(len(self.submitted)), "PENDING", "N/A", "Priority", name))
        return Submitted(self.jobs[-1].id, None)

    def cancel(self, jobs):
        self.jobs = [job for job in self.jobs if job not in jobs]

    def run_next(self, chain, train):
        """Runs the oldest job as a link."""
        job = self.jobs[0] = self.jobs[0]._replace(state="RUNNING")
        os.environ["SLURM_JOB_ID"] = job.id
        try:
            return chain.run_link(train)
        finally:
            self.cancel([job])


@pytest.fixture
def queue(monkeypatch):
    fake = Queue()
    monkeypatch.setenv("SLURM_JOB_ID", "0")
    monkeypatch.setattr(slurm, "submit", fake.submit)
    monkeypatch.setattr(slurm, "check", lambda _: None)
    monkeypatch.setattr(slurm, "cancel", fake.cancel)
    monkeypatch.setattr(slurm, "queue", lambda _=None: list(fake.jobs))
    return fake


@pytest.fixture
def chain(cli, queue):
    folder = fake_run("run", [0.5])
    assert cli("submit", "--RUN_DIR=run")[0] == 0
    return Chain(folder)


def test_a_dry_run_prints_the_script_and_writes_nothing(cli, tmp_path):
    flags = "--PARTITION=gpu --GPUS=2 --TIME=1-12 --SLURM_MEMORY=8G --SBATCH=--qos=long"
    flags += " --GAMMA=0.5"
    status, script, _ = cli("submit", "--DRY_RUN", *flags.split(), f"--ACCOUNT={AWKWARD}")
    assert status == 0
    directives = [
        shlex.split(line)[1] for line in script.splitlines() if line.startswith("#SBATCH")
    ]
    expected = "--partition=gpu --gres=gpu:2 --time=1-12 --mem=8192M --qos=long --signal=B:USR1@120"
    assert {*expected.split(), f"--account={AWKWARD}"} < set(directives)
    assert "--GAMMA=0.5" in script
    assert "--DEVICE=gpu" in script.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []


def test_user_text_stays_text_when_the_script_runs(tmp_path, monkeypatch):
    (tmp_path / AWKWARD).mkdir()
    monkeypatch.chdir(tmp_path / AWKWARD)
    chain = Chain(fake_run(f"{AWKWARD}\nnext line"))
    resources = Resources(account=AWKWARD, setup=["A='x  y'", 'echo "$A"'])
    script = chain.script(resources, ["printf", "%s"], [f"--WARM_START={AWKWARD}\ntouch pwned"])
    output = subprocess.check_output(["bash"], input=script, text=True)
    assert output == f"x  y\n--RUN_DIR={chain.folder}"
    assert list(tmp_path.rglob("pwned")) == []


@pytest.mark.parametrize(
    "argument",
    [
        "--TIME=soon",
        "--TIME=0",
        "--MEMORY=lots",
        "--SLURM_MEMORY=0",
        "--PARTITION=a\nrm x",
        "--SBATCH=qos",
        "--SBATCH=--job-name=mine",
    ],
)
def test_bad_resources(cli, tmp_path, argument):
    status, _, error = cli("submit", argument)
    assert status == 2
    assert argument.partition("=")[0] in error
    assert list(tmp_path.iterdir()) == []


def test_without_slurm(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, error = cli("submit")
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "Slurm cluster" in error


def test_a_second_chain_is_refused(cli, chain):
    status, _, error = cli("submit", "--RUN_DIR=run")
    assert status == 2
    assert "already has a chain" in error


@pytest.mark.parametrize(("status", "n_left"), [(75, 1), (0, 0), (1, 0)])
def test_only_a_paused_link_leaves_its_successor(chain, queue, status, n_left):
    def train():
        assert queue.submitted[-1] == ("--dependency=afterany:1",)
        return status

    assert queue.run_next(chain, train) == status
    assert len(queue.jobs) == n_left


def test_a_busy_controller_is_asked_again(chain, queue, monkeypatch):
    def busy(*_):
        monkeypatch.setattr(slurm, "submit", queue.submit)
        raise slurm.SlurmError("sbatch failed: Socket timed out")

    monkeypatch.setattr(slurm, "submit", busy)
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert queue.run_next(chain, lambda: 75) == 75
    assert len(queue.jobs) == 1


def test_a_link_that_pauses_makes_sure_of_its_successor(chain, queue):
    queue.run_next(chain, lambda: queue.cancel(queue.jobs[1:]) or 75)
    assert len(queue.jobs) == 1


def test_a_lock_that_is_still_held_does_not_end_the_chain(cli, chain, queue, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    with locked(chain.folder.path):
        assert queue.run_next(chain, lambda: locked(chain.folder.path).__enter__()) == 75
    assert "job 2 pending (Priority)" in cli("status", "run")[1]


def test_damaged_notes_do_not_stop_status(cli, chain):
    for name in ("failure.json", "slurm/chain.json"):
        (chain.folder.path / name).write_text("")
    assert "disk may have been full" in cli("status", "run")[1]


def test_memory_means_slurms_or_the_learners_by_its_value(cli):
    script = cli("submit", "--DRY_RUN", "--MEMORY=2G", "--MEMORY=LSTM", "--MEMORY=8G")[1]
    assert "#SBATCH --mem=8192M" in script
    assert "--MEMORY=lstm" in script
    assert "--mem=4096M" in cli("submit", "--DRY_RUN", "--MEMORY=lstm")[1]
    assert "--mem=8192M" in cli("sweep", "--SLURM", "--DRY_RUN", "--MEMORY=8G")[1]


@pytest.mark.parametrize(
    ("flags", "variable", "expected"),
    [
        ("--SBATCH=--mem-per-gpu=9G --SLURM_MEMORY=1G", "", "--cpus-per-task=2 --mem-per-gpu=9G"),
        ("--SBATCH=--mem-per-cpu=2G", "", "--cpus-per-task=2 --mem-per-cpu=2G"),
        ("--SBATCH=--cpus-per-gpu=3", "", "--cpus-per-gpu=3 --mem=4096M"),
        ("--SBATCH=--mem=0", "", "--cpus-per-task=2 --mem=0"),
        ("", "SBATCH_MEM_PER_GPU", "--cpus-per-task=2"),
        ("", "SBATCH_CPUS_PER_GPU", "--mem=4096M"),
        ("--SLURM_MEMORY=1G", "SBATCH_MEM_PER_CPU", "--cpus-per-task=2 --mem=1024M"),
    ],
)
def test_the_users_memory_and_cores_replace_ours(cli, monkeypatch, flags, variable, expected):
    monkeypatch.setenv(variable or "UNUSED", "4000")
    words = cli("submit", "--DRY_RUN", "--GPUS=1", *flags.split())[1].split()
    assert sorted(x for x in words if x.startswith(("--mem", "--cpus"))) == expected.split()


def test_nodes_bring_a_replica_for_each_gpu(cli):
    script = cli("submit", "--DRY_RUN", "--NODES=3", "--GPUS=2")[1]
    assert {"--nodes=3", "--NUM_DEVICES=6", "--SRUN"} <= set(script.split())
    assert (
        "must be 3 on these nodes" in cli("submit", "--DRY_RUN", "--NODES=3", "--NUM_DEVICES=2")[2]
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--GPUS=1 --NUM_DEVICES=4",
        "--NODES=2 --GPUS=2 --DEVICE=cpu",
        "--NODES=2 --GPUS=2 --DEVICE=0",
    ],
)
def test_replicas_that_do_not_fit_the_jobs_gpus_are_refused_before_the_queue(cli, flags):
    status, _, errors = cli("submit", "--DRY_RUN", *flags.split())
    assert (status, "--GPUS" in errors) == (2, True)


def test_workers_that_refuse_their_input_end_the_chain_as_failed(cli, queue, monkeypatch):
    cli("submit", "--NODES=2", "--RUN_DIR=run")
    monkeypatch.setattr(slurm, "run_workers", lambda *_: 2)
    assert _link.main(["--RUN_DIR=run", "--SRUN"]) == 2
    assert (queue.jobs, "failed" in cli("status", "run")[1]) == ([], True)


def test_replay_must_fit_the_jobs_memory(cli):
    assert "--BUFFER_SIZE" in cli("submit", "--DRY_RUN", "--BUFFER_SIZE=5e6", "--MEMORY=500M")[2]
    assert cli("submit", "--DRY_RUN", "--BUFFER_SIZE=2e9", "--MEMORY=2T")[0] == 0
    per_core = "--DRY_RUN", "--BUFFER_SIZE=5e6", "--SBATCH=--mem-per-cpu=500"
    assert [cli("submit", *per_core, f"--CPUS={n}")[0] for n in (2, 16)] == [2, 0]


def test_a_job_with_a_gpu_may_compute_in_its_memory(cli):
    large = "--DRY_RUN", "--ENVIRONMENT=circle_env", "--N_EQUIVARIANT=30000", "--BUFFER_SIZE=512"
    assert "--N_EQUIVARIANT must be at most" in cli("submit", *large)[2]
    assert cli("submit", *large, "--GPUS=1")[0] == 0


def test_a_run_that_waits_for_its_first_job_keeps_its_flags_until_the_chain_is_gone(cli, queue):
    cli("submit", "--RUN_DIR=run", "--GAMMA=0.5", "--NODES=2")
    for command in ("submit", "train"):
        assert "already has a chain" in cli(command, "--RUN_DIR=run", "--GAMMA=0.6")[2]
    for flags, gamma in (["--NODES=2"], 0.5), (["--GAMMA=0.6"], 0.6):
        queue.jobs.clear()
        assert cli("submit", "--RUN_DIR=run", *flags)[0] == 0
        assert RunFolder("run").record().config.gamma == gamma


def test_an_extension_can_be_taken_back_but_not_what_is_done(cli, queue):
    folder = fake_run("run", [0.5], epochs_done=10)
    for asked, stored in ((200, 200), (12, 12), (10, 12)):
        queue.jobs.clear()
        assert cli("submit", "--RUN_DIR=run", f"--TOTAL_RELOAD={asked}")[0] == 0
        assert folder.record().config.total_reload == stored


def test_a_crash_in_python_ends_the_chain(chain, queue):
    with pytest.raises(ZeroDivisionError):
        queue.run_next(chain, lambda: 1 // 0)
    assert queue.jobs == []


def test_a_chain_that_gets_nowhere_stops(cli, chain, queue):
    for _ in range(4):
        queue.run_next(chain, lambda: 75)
    with pytest.raises(EinetError, match="4 jobs in a row"):
        queue.run_next(chain, lambda: 75)
    assert queue.jobs == []
    assert "failed" in cli("status", "run")[1]


def test_cancelling_also_stops_a_successor_that_came_too_late(cli, chain, queue):
    first = queue.jobs[0]
    assert "Cancelled 1" in cli("status", "run", "--CANCEL")[1]
    assert "paused" in cli("status", "run")[1]
    queue.jobs.append(first)
    assert queue.run_next(chain, lambda: pytest.fail("it trained")) == 0
    assert queue.jobs == []


def test_a_chain_that_vanished_shows_as_failed_but_not_in_a_copy(cli, chain, queue):
    queue.jobs.clear()
    assert "broke off" in cli("status", "run")[1]
    Path("run").rename("moved")
    assert "paused" in cli("status", "moved")[1]


def test_status_lists_each_state(cli):
    fake_run("runs/a", [0.1, 1.25], epochs_done=10)
    fake_run("runs/b\x1b[2J", [0.1, 0.5], epochs_done=1, train_step=10, train_episode=10)
    fake_run("runs/c").note_failure("The loss became NaN.")
    Path("runs/config.json").write_text("{}")  # someone else's
    with locked(fake_run("runs/d").path):
        _, output, _ = cli("status", "runs")
    rows = [line.split() for line in output.splitlines()[1:]]
    assert [row[0] for row in rows] == ["finished", "paused", "failed", "running"]
    assert rows[1][1:] == ["1/10", "10%", "(100", "steps)", "0.500", r"runs/b\x1b[2J"]
    assert rows[2][-1] == "NaN."


SWEEP_FILE = """\
flags: {N_CHOOSE: 4, ITEM_PAIRS: no, GAMMA: 0.5}
grid:
  NETWORK: [shared, PROGRESSIVE, SHAREEINET]
random:
  LEARNING_RATE: loguniform(1e-4, 1e-2)
trials: 3
seeds: [0, 7]
"""


def planned(cli, *arguments):
    status, output, error = cli("sweep", "--DRY_RUN", "--SWEEP_DIR=s", *arguments)
    assert status == 0, error
    return output.splitlines()[1:]


def test_a_file_and_the_command_line_give_the_same_sweep(cli):
    Path("s.yaml").write_text(SWEEP_FILE, "utf-8-sig", newline="\r\n")
    runs = planned(cli, "--SWEEP_FILE=s.yaml")
    flags = "--GRID=NETWORK=shared,progressive --RANDOM=LEARNING_RATE=loguniform(1e-4,1e-2)"
    assert planned(cli, *flags.split(), "--TRIALS=3", "--SEEDS=0,7") == runs
    assert len(set(runs)) == 2 * 3 * 2
    assert all(1e-4 <= float(run.split("=")[1].split(",")[0]) <= 1e-2 for run in runs)
    assert set(runs) < set(planned(cli, "--SWEEP_FILE=s.yaml", "--TRIALS=5"))
    assert len(planned(cli, "--SWEEP_FILE=s.yaml", "--NETWORK=VANILLA")) == 3 * 2


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("grid: {GAMA: [1]}", "no training flag --GAMA"),
        ("grid: {GAMMA: [0.5, 2]}", "--GAMMA must be"),
        ("grid: {N_CHOOSE: [2, 99]}", "--N_CHOOSE must be"),
        ("grid: {GAMMA: []}", "at least one value"),
        ("grid: {GAMMA: [0.5], gamma: [0.6]}", "twice"),
        ("grid:\n  GAMMA: [[1]]", "Line 2"),
        ("flags: {GAMMA: 0.5}\ngrid: {GAMMA: [0.6]}", "only one"),
        ("random: {GAMMA: 'uniform(0.9, 0.1)'}\ntrials: 2", "rising"),
        ("random: {GAMMA: 'uniform(0.1, 0.9)'}", "--TRIALS"),
        ("grid: {LAYERS: [3, 4]}", "would learn the same"),
        ("gird: {}", "not gird"),
        ("grid: [", "not valid YAML"),
        ("", "name: value"),
    ],
)
def test_a_bad_sweep_starts_nothing(cli, tmp_path, text, phrase):
    Path("s.yaml").write_text(text)
    status, _, error = cli("sweep", "--SWEEP_FILE=s.yaml")
    assert status == 2
    assert phrase in error
    assert [path.name for path in tmp_path.iterdir()] == ["s.yaml"]


def test_a_finished_sweep_is_ranked_with_intervals(cli):
    for gamma, finals in ((0.5, (1, 2, 3)), (0.8, (4, 4, 4))):
        for seed, final in enumerate(finals):
            fake_run(f"s/GAMMA={gamma}/seed_{seed}", [9, final], 10, gamma=gamma, seed=seed)
    status, output, _ = cli("sweep", "--SWEEP_DIR=s", "--GRID=GAMMA=0.5,0.8")
    assert status == 0
    assert [" ".join(line.split()) for line in output.splitlines()[-2:]] == [
        "1 0.8 3 100 4 ± 0",
        "2 0.5 3 100 2.000 ± 2.484",  # t(0.975, 2) = 4.303, over the root of 3
    ]


@pytest.fixture
def shared(cli, queue, monkeypatch):
    """Three runs of a sweep, of which the first two share a chain."""
    monkeypatch.setattr(slurm, "largest_array", lambda _: 0)
    words = "sweep --SLURM --GPUS=1 --RUNS_PER_JOB=2 --SWEEP_DIR=s --noWAIT"
    assert "Submitted 2 chains" in cli(*words.split())[1]
    assert "Submitted" not in cli(*words.split())[1]
    return [RunFolder(Path(f"s/defaults/seed_{seed}").resolve()) for seed in range(3)]


def test_runs_share_a_job_that_has_their_cores_and_memory_but_one_gpu(cli, queue, shared):
    host, guest, third = map(Chain.of, shared)
    assert host.name == guest.name != third.name
    assert [run.path for run in guest.runs()] == [run.path for run in shared[:2]]
    for option in ("--gres=gpu:1", "--cpus-per-task=4", "--mem=8192M"):
        assert f"#SBATCH {option}\n" in host.script_path.read_text()
    assert {run.record().config.preset for run in shared} == {"gpu"}
    assert "job 1 pending" in cli("status", shared[1].path)[1]
    assert "already has a chain" in cli("submit", f"--RUN_DIR={shared[1]}")[2]

    assert "Cancelled 1 jobs" in cli("status", shared[1].path, "--CANCEL")[1]
    assert cli("submit", f"--RUN_DIR={shared[1]}")[0] == 0
    assert len(host.runs()) == 1
    assert Chain.of(shared[1]).name != host.name


def test_a_failed_run_does_not_end_the_job_that_it_shares(queue, shared, monkeypatch):
    started = []

    def run_all(command, runs, slots, pause):
        started.append([run.path.name for run in runs])
        if len(started) == 1:
            return runs[0].note_failure("It diverged.")
        return runs[0].checkpoints.save(Progress(step=1, epochs_done=10), {}, keep=2)

    monkeypatch.setattr(pool, "run_all", run_all)
    chain, queue.jobs = Chain(shared[0]), queue.jobs[:1]

    def link():
        return queue.run_next(chain, lambda: train_together(chain.runs(), Launch(), Pause()))

    assert (link(), len(queue.jobs)) == (75, 1)
    assert (link(), queue.jobs) == (1, [])
    assert started == [["seed_0", "seed_1"], ["seed_1"]]


@pytest.mark.parametrize("more", [[], ["--SLURM", "--NODES=2"]])
def test_sharing_needs_slurm_and_one_node(cli, more):
    status, _, error = cli("sweep", "--RUNS_PER_JOB=2", *more)
    assert status == 2
    assert "--RUNS_PER_JOB" in error
