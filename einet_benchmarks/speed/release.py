"""The benchmark's section that sets this checkout against another, such as the last release."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from einet.core.errors import InputError
from einet.core.tables import Cell, Table
from einet.storage import metrics
from einet_benchmarks.processes import Usage, Watcher, measure, script, steady_rate
from run import process

_HERE = Path(__file__).parents[2]
_DEPOT = _HERE / "examples/depot.py"
# For each task, a run of two fifths of the default length.
_SHORTER = {"predator_prey_discrete": "--TRAIN_EPISODE=114", "circle_env_good": "--TRAIN_EPISODE=8"}
_SEED = "--SEED=1"  # The defaults were tuned on seed 0.
_LOG_ROWS = 300_000
_OF_TIME = "CPU seconds", "seconds"


class _Checkout:
    """Runs its commands in this Python, each with an empty compilation cache."""

    def __init__(self, source: Path, scratch: Path) -> None:
        self._source, self._scratch, self._count = source.resolve(), scratch, 0

    def run(self, name: str, *flags: str, watch: Watcher = lambda *_: None) -> Usage:
        return self._measure([*process.command(name), *flags], watch)

    def _measure(self, command: list[str], watch: Watcher = lambda *_: None) -> Usage:
        self._count += 1
        command = ["env", f"PYTHONPATH={self._source}", *command]
        return measure(command, self._scratch / f"cache_{self._count}", watch)

    def train(self, *flags: str) -> dict[str, float]:
        folder, began = self._scratch / f"run_{self._count}", []
        self.latest_run = folder

        def watch(line: str, seconds: float, _: object) -> None:
            if line.startswith("epoch"):
                began.append(seconds)

        usage = self.run("train", *flags, _SEED, f"--RUN_DIR={folder}", watch=watch)
        scores = metrics.curve(metrics.read(folder / "metrics.csv"), metrics.TEST_REWARD)
        return {
            "CPU seconds": usage.cpu_seconds,
            "last test reward": list(scores.values())[-1],
            "seconds": usage.seconds,
            "seconds to the first steps": began[0],
            "peak MB": usage.peak_bytes / 1e6,
            "steps/s": steady_rate(folder),
        }

    def paper_rate(self, task: str) -> float:
        """Each checkout runs its own probe, which earlier releases keep among their commands."""
        is_earlier = (self._source / "run/benchmarks/probe.py").is_file()
        probe = process.command("benchmarks.probe") if is_earlier else script("probe")
        usage = self._measure([*probe, task, "--PRESET=paper", "--WARMUP_STEPS=1000"])
        return usage.answer()["steps_per_second"]


def release(scratch: Path, other: Path) -> Table:
    """This checkout against the one that --AGAINST names, in turns, from an empty cache."""
    for needed in (other / "run/train.py", _DEPOT):
        if not needed.is_file():
            raise InputError(f"--AGAINST compares two checkouts of einet, but {needed} is missing.")
    both = _Checkout(other, scratch / "other"), _Checkout(_HERE, scratch / "here")
    rows: list[list[Cell]] = [
        [name, _rounded(theirs), _rounded(ours), f"{ours / theirs:.2f}"]
        for name, theirs, ours in _measures(*both, scratch / "log.jsonl")
    ]
    return Table(["", "the other", "this one", "ratio"], rows)


def _measures(other: _Checkout, here: _Checkout, log: Path) -> Iterator[tuple[str, float, float]]:
    both = other, here
    for name, shorter in _SHORTER.items():
        task = f"--ENVIRONMENT={name}"
        theirs, ours, brief = other.train(task), here.train(task), here.train(task, shorter)
        yield from ((f"{name}: {x}", theirs[x], ours[x]) for x in ours)
        yield from ((f"this one with {shorter}: {x}", theirs[x], brief[x]) for x in [*ours][:2])
        yield "--PRESET=paper: steps/s", other.paper_rate(task), here.paper_rate(task)

    yield from _on_depot(other, here)

    logged = "--AGENT=random", "--N_CHOOSE=3", "--TRAIN_STEP=50", f"--EPISODES={_LOG_ROWS // 50}"
    other.run("collect", *logged, f"--OUT={log}")
    seconds = [each.run("estimate", f"--LOGS={log}", "--POLICY=uniform").seconds for each in both]
    yield "estimate, from JSON Lines: rows/s", _LOG_ROWS / seconds[0], _LOG_ROWS / seconds[1]


def _on_depot(other: _Checkout, here: _Checkout) -> Iterator[tuple[str, float, float]]:
    both, task, rule = (other, here), f"--ENVIRONMENT={_DEPOT}:Depot", f"{_DEPOT}:least_slack"
    seconds = [each.run("compare", rule, rule, task).cpu_seconds for each in both]
    yield "depot.py, comparing two rules: CPU seconds", seconds[0], seconds[1]
    for agent in ("one_pass", "isq"):
        runs = [each.train(task, f"--RULE={rule}", f"--AGENT={agent}") for each in both]
        yield from ((f"depot.py, {agent}: {x}", runs[0][x], runs[1][x]) for x in _OF_TIME)
        # This checkout plays both runs, so that they meet the same episodes.
        folders = [str(each.latest_run) for each in both]
        players = here.run("compare", *folders, "--TEST_EPISODE=200", "--JSON").answer()["players"]
        theirs, ours = (each["score"]["mean"] for each in players)
        yield f"depot.py, {agent}: score", theirs, ours


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}"
