"""python -m einet_benchmarks.studies.improve

Sets `einet improve` against the best agent for each task, when that agent has all of the time to
itself, and counts the gains that `improve` claims where there is none. It writes improve.md.

It uses the cores that it is given, and goes on from the launches that are done.
"""

from __future__ import annotations

import json
import shlex
import shutil
import statistics
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from einet.core.numerals import numeral
from einet.core.tables import Cell, Table
from einet.storage import metrics
from einet.storage.improved import RULE, Improved
from einet.storage.record import RUNS
from einet.storage.run_folder import RunFolder
from einet_benchmarks.processes import measure
from einet_benchmarks.studies import publishing
from einet_benchmarks.studies.catalog import ROOT, SEEDS
from einet_benchmarks.studies.paired import by_seed
from run import process

MINUTES = 4
_SECONDS_TO_START = 15  # that the agent needs to start, compile and test
_EPOCHS = 10
_SCORING_SEED = 777
N_FUTILE, _FUTILE_MINUTES = 20, 0.45


class Task(NamedTuple):
    flags: str
    agent: str  # the one that does best on it
    n_episodes: int  # of the final scoring


_DEPOT = "examples/depot.py"
TASKS = {
    "depot": Task(f"--ENVIRONMENT={_DEPOT}:Depot --RULE={_DEPOT}:least_slack", "one_pass", 100),
    "deadline": Task("--ENVIRONMENT=deadline --RULE=edf", "one_pass", 100),
    "rides": Task("--ENVIRONMENT=rides --RULE=nearest", "one_pass", 200),
    "prey": Task("--ENVIRONMENT=predator_prey_discrete --RULE=own", "isq", 400),
}


class Lottery(gymnasium.Env[Any, Any]):
    """Every ticket pays the same on average, whatever it shows. So every rule is optimal.

    That is the hardest case for a verdict: each candidate is as good as the rule, and its luck
    differs from the rule's.
    """

    observation_space = spaces.Dict(items=spaces.Box(0, 1, (5, 2)))
    action_space = spaces.Discrete(5)
    episode_steps, can_terminate = 10, False

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: int) -> Any:
        prizes = self.np_random.exponential(10, 5)
        return self._observe(), prizes[action], False, False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        return {"items": self.np_random.random((5, 2), np.float32)}


def lucky_numbers(observation: Any, weight: float = 1.0) -> int:
    return int(np.argmax(observation["items"] @ [1, weight]))


def study() -> dict[str, Table]:
    rows: list[list[Cell]] = []
    for name in TASKS:
        ours, theirs = scored(name)
        seconds = by_seed([_seconds(raced(name, seed)) for seed in SEEDS], ".0f")
        rows.append([name, " / ".join(map(numeral, ours)), seconds, TASKS[name].agent])
        rows[-1] += [numeral(theirs), round(_seconds(alone(name))), f"{np.mean(ours) / theirs:.0%}"]
    header = ["task", "gain of improve", "seconds", "best agent", "its gain", "seconds", "share"]
    launches = [futile(seed) for seed in range(N_FUTILE)]
    n_raced = sum(any(stage.scores for stage in x.stages[2:]) for x in launches)
    counts: list[Cell] = [N_FUTILE, n_raced, sum(x.winner != RULE for x in launches)]
    return {
        "Against the best agent alone": Table(header, rows),
        "Where no gain is possible": Table(["launches", "with a network", "claims"], [counts]),
    }


def raced(name: str, seed: int) -> Path:
    words = f"{TASKS[name].flags} --MINUTES={MINUTES} --SEED={seed}"
    return _launched("improve", words, f"{name}/improve_{seed}")


def alone(name: str, seed: int = SEEDS[0]) -> Path:
    """Trains the best agent with its defaults, for the steps that the race shows will fit."""
    task = TASKS[name]
    first = RunFolder(raced(name, seed) / task.agent)  # which also began from the rule
    rates = sorted(metrics.curve(metrics.read(first.metrics_path), metrics.RATE).values())
    rate = statistics.harmonic_mean(rates[len(rates) // 5 :])  # The slowest held evaluations.
    n_steps, length = (60 * MINUTES - _SECONDS_TO_START) * rate, first.record().config.train_step
    words = f"{task.flags} --AGENT={task.agent} --SEED={seed} --EPOCHS={_EPOCHS} --TEST_EPISODE=2"
    words += f" --TRAIN_EPISODE={round(n_steps / length / _EPOCHS)} --TEST_PERIOD={10**9}"
    return _launched("train", words, f"{name}/alone_{seed}")


def scored(name: str) -> tuple[list[float], float]:
    """Returns the gains of the races and of the agent alone, on episodes that none has seen."""
    folders = [*(raced(name, seed) for seed in SEEDS), alone(name)]
    if not (stored := folders[0].parent / "scores.json").exists():
        words = [*map(str, folders), *shlex.split(TASKS[name].flags), f"--SEED={_SCORING_SEED}"]
        words += [f"--TEST_EPISODE={TASKS[name].n_episodes}", "--JSON"]
        stored.write_bytes(subprocess.check_output([*process.command("compare"), *words], cwd=ROOT))
    *ours, theirs, rule = (x["score"]["mean"] for x in json.loads(stored.read_text())["players"])
    return [x - rule for x in ours], theirs - rule


def futile(seed: int) -> Improved:
    words = f"--ENVIRONMENT={__file__}:Lottery --RULE={__file__}:lucky_numbers"
    words += f" --MINUTES={_FUTILE_MINUTES} --SEED={seed}"
    found = Improved.at(_launched("improve", words, f"futile/{seed}"))
    assert found
    return found


def _launched(command: str, words: str, name: str) -> Path:
    """Runs a command in a new folder and notes its wall time, unless that is done."""
    folder = ROOT / RUNS / "improve" / name
    if not (timed := folder.with_suffix(".seconds")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        line = [*process.command(command), *shlex.split(words), f"--RUN_DIR={folder}"]
        timed.write_text(str(measure(line, cwd=ROOT).seconds))
    return folder


def _seconds(folder: Path) -> float:
    return float(folder.with_suffix(".seconds").read_text())


if __name__ == "__main__":
    publishing.launch("improve", study, __doc__)
