"""python -m einet_benchmarks.studies.offline

Logs the simple rule with epsilon = 0.3, trains on those logs alone, and scores the policies in the
real environments. Writes results/offline.md. It resumes the runs in results/runs/offline.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from einet.core.tables import Cell, Table
from einet.offline.logs.store import Logs
from einet.storage.record import RUNS
from einet.storage.run_folder import RunFolder
from einet.trained.reports.intervals import Interval
from einet_benchmarks.processes import measure
from einet_benchmarks.studies import publishing
from einet_benchmarks.studies.catalog import ROOT, SEEDS
from einet_benchmarks.studies.paired import evaluated
from run import process

_WORKPLACE = ROOT / RUNS / "offline"


class _Task(NamedTuple):
    logged_episodes: int  # about 200,000 steps
    test_episodes: int
    variants: Sequence[str]


_TASKS = {
    "slate_recommendation": _Task(11_000, 2000, ("", "--TARGETS=sarsa", "--CONSERVATIVE=0.01")),
    "circle_env_good": _Task(80, 20, ("",)),
}


def study() -> publishing.Findings:
    _WORKPLACE.mkdir(parents=True, exist_ok=True)
    rows: list[list[Cell]] = []
    for name, task in _TASKS.items():
        environment, path = f"--ENVIRONMENT={name}", _WORKPLACE / f"{name}.parquet"
        if not path.exists():
            amount = f"--EPISODES={task.logged_episodes}"
            _run("collect", environment, "--AGENT=greedy", "--EPSILON=0.3", amount, f"--OUT={path}")
        for variant in task.variants:
            scores = []
            for seed in SEEDS:
                folder = RunFolder(_WORKPLACE / f"{name}{variant}" / f"seed_{seed}")
                run = f"--RUN_DIR={folder}", f"--SEED={seed}"
                _run("offline", f"--LOGS={path}", *run, *variant.split())
                scores.append(evaluated(folder, task.test_episodes, environment, f"--SEED={seed}"))
            logs = Logs.open(folder.logs_path)
            by_seed = ", ".join(f"{score:.3f}" for score in scores)
            found = (
                f"{len(logs):,}",
                f"{_logged_score(logs):.3f}",
                str(Interval.of(scores)),
                by_seed,
            )
            rows.append([name, variant, *found])
    header = "task", "flags", "logged steps", "logging policy", "score (95% interval)", "by seed"
    return Table(header, rows)


def _run(command: str, *arguments: str) -> None:
    measure([*process.command(command), *arguments])


def _logged_score(logs: Logs) -> float:
    """Like a test's: an episode's return if it can terminate, and otherwise a step's reward."""
    total = sum(block["reward"].sum() for block in logs.blocks())
    return total / len(logs.episodes if logs.contents.can_terminate else logs)


if __name__ == "__main__":
    publishing.launch("offline", study, __doc__)
