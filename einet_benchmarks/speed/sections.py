"""The benchmark's sections on one process that trains or acts."""

from __future__ import annotations

import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from einet.core.errors import require_extra
from einet.core.tables import Cell, Table
from einet.storage import metrics
from einet.storage.run_folder import RunFolder
from einet_benchmarks.processes import measure, megabytes, probe, script
from run import process


class _Paper(NamedTuple):
    score: float
    steps: int


# ISQ-P in Figures 4 and 5 of Song et al., on each task's default sizes.
_PAPER = {
    "predator_prey_discrete": _Paper(0.75, 10_000_000),
    "circle_env_good": _Paper(0.80, 5_000_000),
}


def time_to_score(scratch: Path) -> Table:
    """The paper's steps at the rate of `paper`, over the time `fast` takes from a cold launch."""
    columns = {task: _race(task, paper, scratch / task) for task, paper in _PAPER.items()}
    names = next(iter(columns.values()))
    rows = [[name, *(column[name] for column in columns.values())] for name in names]
    return Table(["", *columns], rows)


def _race(task: str, paper: _Paper, scratch: Path) -> dict[str, Cell]:
    flag, folder = f"--ENVIRONMENT={task}", RunFolder(scratch / "run")
    reached: list[float] = []

    def rewards() -> list[float]:
        return list(metrics.curve(metrics.read(folder.metrics_path), metrics.TEST_REWARD).values())

    def watch(line: str, seconds: float, _: object) -> None:
        if not reached and any(reward >= paper.score for reward in rewards()):
            reached.append(seconds)

    train = [*process.command("train"), flag, "--SEED=1", f"--RUN_DIR={folder}"]  # 0 was tuned on
    run = measure(train, scratch / "cold", watch)
    fast = probe([flag], scratch / "cold")["steps_per_second"]
    # A short warm-up, since the rate that matters is that of the steps that learn.
    slow = probe([flag, "--PRESET=paper", "--WARMUP_STEPS=1000"], scratch)["steps_per_second"]
    baseline = paper.steps / slow
    return {
        "fast, steps/s": f"{fast:,.0f}",
        "paper, steps/s": f"{slow:,.1f}",
        "the paper's score": f"{paper.score:.2f} in {paper.steps:,} steps",
        "paper, for those steps": f"{baseline / 3600:.1f} h",
        "fast, launch to that score": f"{reached[0]:.0f} s" if reached else "not reached",
        "time-to-score ratio": f"{baseline / reached[0]:,.0f}" if reached else None,
        "default run, last test reward": f"{rewards()[-1]:.3f}",
        "default run, launch to end": f"{run.seconds:.0f} s",
        "default run, peak memory": megabytes(run.peak_bytes),
    }


def startup(scratch: Path) -> Table:
    """A later epoch, from launch to its first steps, against `import tensorflow`; medians of 3."""
    train = [*process.command("train"), "--TRAIN_EPISODE=20", f"--RUN_DIR={scratch / 'run'}"]
    first_steps: dict[int, float] = {}

    def launch(epoch: int) -> None:
        def watch(line: str, seconds: float, _: object) -> None:
            if line.startswith("epoch"):
                first_steps.setdefault(epoch, seconds)

        measure([*train, f"--RELOAD_EP={epoch}"], scratch, watch)

    launch(0)
    timed = "import time; t = time.time(); import tensorflow; print(time.time() - t)"
    imports = []
    for epoch in (1, 2, 3):
        imports.append(float(measure([sys.executable, "-c", timed], scratch).last_line))
        launch(epoch)
    cold = first_steps.pop(0)
    later, plain = statistics.median(first_steps.values()), statistics.median(imports)
    row = [f"{plain:.1f} s", f"{cold:.1f} s", f"{later:.1f} s", f"{later / plain:.2f}"]
    return Table(["import tensorflow", "first epoch, cold", "later epoch", "ratio"], [row])


def profile(scratch: Path) -> Table:
    """Where the time of `fast` goes, and its arithmetic against a large matrix product."""
    rows: list[list[Cell]] = []
    for task in _PAPER:
        found = probe([f"--ENVIRONMENT={task}", "--PARTS"], scratch)
        parts, rate = found["parts"], found["flops_per_step"] * found["steps_per_second"]
        shares = [f"{seconds / sum(parts.values()):.0%}" for seconds in parts.values()]
        peak = found["matmul_flops"]
        rows.append([task, *shares, f"{rate / 1e9:.1f}", f"{rate / peak:.0%} of {peak / 1e9:.1f}"])
    return Table(["task", *parts, "GFLOP/s", "of the matmul rate"], rows)


def scaling(scratch: Path) -> Table:
    """Time and memory against N and K, on circles with 8 environments of 8 steps."""
    small = ["--NUM_ENVS=8", "--ROLLOUT_STEPS=8", "--BUFFER_SIZE=1000"]
    sizes = [(50, 6), (500, 6), (5000, 6), (500, 60)]
    task = "--ENVIRONMENT=circle_env_good"
    found = [
        probe([task, f"--N_EQUIVARIANT={n}", f"--N_CHOOSE={k}", *small], scratch) for n, k in sizes
    ]
    rows: list[list[Cell]] = [
        [
            n,
            k,
            f"{n * k / (50 * 6):.0f}",
            f"{1000 / each['steps_per_second']:.2f}",
            f"{found[0]['steps_per_second'] / each['steps_per_second']:.1f}",
            megabytes(each["peak_bytes"]),
            f"{each['peak_bytes'] / found[0]['peak_bytes']:.1f}",
        ]
        for (n, k), each in zip(sizes, found, strict=True)
    ]
    return Table(["N", "K", "N·K ratio", "ms a step", "ratio", "peak memory", "ratio"], rows)


def latency(scratch: Path) -> Table:
    """`policy.act` for one observation. On circles each N is new to the same policy."""
    times = measure(script("latency"), scratch).answer()
    base = next(iter(times.values()))[1]
    rows: list[list[Cell]] = [
        [n, f"{1000 * first:.1f}", f"{1000 * later:.2f}", f"{later / base:.1f}"]
        for n, (first, later) in times.items()
    ]
    return Table(["policy", "first call, ms", "later calls, ms", "ratio"], rows)


def cartpole(scratch: Path) -> Table:
    """Launch to a return of 475 on CartPole-v1, against Stable-Baselines3's tuned DQN."""
    require_extra("stable_baselines3", "benchmark")
    rows: list[list[Cell]] = []
    seconds: dict[str, list[float]] = {}
    for seed in range(3):
        for name in ("sb3", "einet, cold", "einet, cached"):
            command = [*script("cartpole"), f"--SEED={seed}"]
            usage = measure([*command, f"--LIBRARY={name.split(',')[0]}"], scratch / str(seed))
            found = usage.answer()
            seconds.setdefault(name, []).append(usage.seconds)
            steps = f"{found['steps']:,}" + ("" if found["reached"] else ", not reached")
            rows.append([name, seed, steps, f"{usage.seconds:.0f}", None])
    for name, each in seconds.items():
        median = statistics.median(each)
        speed = f"{statistics.median(seconds['sb3']) / median:.1f}"
        rows.append([name, "median", None, f"{median:.0f}", speed])
    return Table(["", "seed", "steps", "seconds", "times as fast"], rows)


def endurance(scratch: Path) -> Table:
    """One process of 100 default epochs, by tens; memory and disk as each ten ends (Linux)."""
    folder = RunFolder(scratch / "run")
    ends: dict[int, tuple[float, int, int]] = {}

    def watch(line: str, seconds: float, child: subprocess.Popen[str]) -> None:
        # An epoch's last line comes with its last evaluation; the last such line is kept.
        if line.startswith("epoch"):
            ends[int(line.split()[1])] = (
                seconds,
                _resident_bytes(child.pid),
                _disk_bytes(folder.path),
            )
            ends.setdefault(-1, ends[0])

    measure(
        [*process.command("train"), "--TOTAL_RELOAD=100", f"--RUN_DIR={folder}"], scratch, watch
    )
    rows: list[list[Cell]] = []
    for last in range(9, 100, 10):
        seconds, memory, disk = ends[last]
        each = (seconds - ends[last - 10][0]) / 10
        rows.append([f"{last - 9} to {last}", f"{each:.1f}", megabytes(memory), megabytes(disk)])
    return Table(["epochs", "seconds an epoch", "memory", "disk"], rows)


def _resident_bytes(pid: int) -> int:
    fields = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return 1024 * int(fields.get("VmRSS", "0").split()[0])


def _disk_bytes(folder: Path) -> int:
    """Another process may be pruning it, so files that vanish are passed over."""
    done = subprocess.run(["du", "-sk", folder], capture_output=True, text=True, check=False)
    return 1024 * int(done.stdout.split()[0])
