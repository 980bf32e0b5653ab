"""What the studies that have a script of their own share: timed runs, and play on common draws."""

from __future__ import annotations

import json
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from einet.config import presets
from einet.config.config import Config
from einet.config.task import TaskConfig
from einet.storage.record import RUNS, short_hash
from einet.storage.run_folder import RunFolder
from einet.trained.reports.intervals import Interval
from einet_benchmarks.processes import measure
from einet_benchmarks.studies.catalog import ROOT, SEEDS
from run import flags, process, tasks


def trained(words: str, seeds: Sequence[int] = SEEDS, cold: bool = False) -> list[RunFolder]:
    """Runs `einet train` for each seed, unless that is done. A `cold` run has an empty cache."""
    folders = [RunFolder(ROOT / RUNS / "paired" / short_hash(words) / f"seed_{x}") for x in seeds]
    for seed, folder in zip(seeds, folders, strict=True):
        if (folder.path / "cpu.json").exists():
            continue
        shutil.rmtree(folder.path, ignore_errors=True)  # or only the rest would be timed
        command = [
            *process.command("train"),
            *shlex.split(words),
            f"--SEED={seed}",
            f"--RUN_DIR={folder}",
        ]
        with tempfile.TemporaryDirectory() as cache:
            usage = measure(command, Path(cache) if cold else None, _echo, cwd=ROOT)
        (folder.path / "cpu.json").write_text(json.dumps(usage.cpu_seconds))
    return folders


def _echo(line: str, *_: object) -> None:
    print(line, end="", flush=True)


def evaluated(folder: RunFolder, n_episodes: int, *words: str) -> float:
    """The score that `einet evaluate` gives a run."""
    command = [*process.command("evaluate"), f"--RUN_DIR={folder}", f"--TEST_EPISODE={n_episodes}"]
    return json.loads(subprocess.check_output([*command, *words, "--JSON"]))["score"]


def cpu_seconds(folders: Sequence[RunFolder]) -> float:
    """The most that a seed took from launch to exit."""
    return max(json.loads((folder.path / "cpu.json").read_text()) for folder in folders)


def cost(folders: Sequence[RunFolder]) -> str:
    return f"{folders[0].record().config.total_steps:,} steps, {cpu_seconds(folders):.0f} s"


def task_of(words: str) -> Any:
    given = flags.parse(shlex.split(words), "", TaskConfig).get(TaskConfig)
    return tasks.make(tasks.resolve(given))


def rewards(
    env: Any, who: Sequence[RunFolder] | str, n_episodes: int, **changes: Any
) -> np.ndarray:
    """[runs, T, episodes] of some runs, or of a rule, on draws that are the same for all.

    `changes` are attributes to set on the actor.
    """
    from einet.algorithms.registry import build_actor
    from einet.core.seeds import Seed, Stream
    from einet.rollout.collector import Shape
    from einet.rollout.compiled import CompiledCollector

    if isinstance(who, str):
        actor, snapshots = build_actor(presets.resolve(Config(agent=who), env.spec), env), [()]
    else:
        actor = build_actor(who[0].record().config, env, who[0].record().spec)
        snapshots = [actor.from_arrays(folder.policy()) for folder in who]
    vars(actor).update(changes)
    seed, steps = Seed(1000).fold(Stream.EVALUATE), env.spec.episode_steps
    collector = CompiledCollector(env, actor, Shape(n_episodes, steps, steps), seed.fold(0))
    played = (collector.collect(each, collector.first, seed.fold(1))[1] for each in snapshots)
    return np.array([rollout.transitions.reward[:-1] for rollout in played], float)


def by_seed(values: Any, form: str = ".3f") -> str:
    return " / ".join(format(value, form) for value in values)


def difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Of the mean reward a step, over the seeds, with a 95% interval paired by episode."""
    found = Interval.of((ours - theirs).mean((0, 1)))
    return f"{found.mean:+.4f} ± {found.margin:.4f}"
