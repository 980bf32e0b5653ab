"""python -m einet_benchmarks.studies.estimators

Compares each estimator with the truth, found by simulation, on 100 seeded logs of a small slate
task whose episodes are cut after one step or three. Writes results/estimators.md.
"""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import envs
from einet import Config
from einet.config import presets
from einet.config.logs import LogConfig
from einet.core.tables import Cell, Table
from einet.offline.estimation.report import PER_STEP, Report, estimate
from einet.offline.logs import writer
from einet.offline.logs.ingest import ingest
from einet.offline.logs.store import Logs
from einet.storage.record import Record
from einet.storage.run_folder import RunFolder
from einet_benchmarks.studies import publishing
from einet_benchmarks.studies.catalog import RESULTS

# A policy that is trained anew differs with the processor and the code, and so does its true value.
_TARGET = RESULTS / "policies/slates"
_REPETITIONS = 100
_EPISODES = 1000  # in a log
_TRUE_EPISODES = 400_000
_EPSILON = 0.6  # of the simple rule, which logs
_GAMMA = 0.9
_TEMPERATURES = {"softmax": 1.0, "greedy": 0.0}
_HEADER = (
    "steps",
    "target",
    "estimator",
    "truth",
    "bias (95% interval)",
    "RMSE",
    "coverage",
    "with an interval",
    "width",
    "warned",
)


def study() -> publishing.Findings:
    env = envs.make("slate_recommendation", n_equivariant=5, n_choose=2)
    run = RunFolder(_TARGET)
    rows: list[list[Cell]] = []
    with tempfile.TemporaryDirectory() as scratch:
        for n_steps in (1, 3):
            parts = list(_logs(env, run, n_steps, Path(scratch, str(n_steps))))
            for name, temperature in _TEMPERATURES.items():
                target, truth = _target(run, temperature), _truth(env, run, n_steps, temperature)
                reports = [estimate(logs, target, _GAMMA, seed) for seed, logs in enumerate(parts)]
                rows += ([n_steps, name, *row] for row in _errors(reports, truth, n_steps))
    return Table(_HEADER, rows)


def _logs(env: Any, run: RunFolder, n_steps: int, folder: Path) -> Iterator[Logs]:
    """One seeded collection, cut into logs that share no episode."""
    config = presets.resolve(Config(agent="greedy", train_step=n_steps), env.spec)
    record, path = replace(run.record(), config=config), folder.with_suffix(".parquet")
    blocks = _collect(env, record, {}, _REPETITIONS * _EPISODES, 1, _EPSILON, 0)
    writer.write(map(_with_marginals, blocks), path)
    folder.mkdir()
    rest = ingest(LogConfig(logs=(str(path),)), folder)
    for left in range(_REPETITIONS, 0, -1):
        part, rest = rest.split(1 / left)
        yield part


def _with_marginals(block: writer.Columns) -> writer.Columns:
    """The rule's probability of each item at each of the two slots, summed over the first pick."""
    rank = np.argsort(np.argsort(-block["items"][..., 0], stable=True))
    n_items = rank.shape[1]
    chances = np.zeros((n_items, n_items))  # by the ranks of the two picks
    for first, second in itertools.permutations(range(n_items), 2):
        of_first = _EPSILON / n_items + (1 - _EPSILON) * (first == 0)
        of_second = _EPSILON / (n_items - 1) + (1 - _EPSILON) * (second == int(first == 0))
        chances[first, second] = of_first * of_second
    first, second = np.take_along_axis(rank, block["picks"], 1).T
    np.testing.assert_allclose(chances[first, second], block["propensities"].prod(1), rtol=1e-5)
    return {
        **block,
        "slot_propensities": np.stack([chances.sum(1)[first], chances.sum(0)[second]], 1),
    }


def _collect(
    env: Any, record: Record, arrays: Any, n_episodes: int, seed: int, *how: float
) -> Iterator[Any]:
    """Does what `einet collect` does. `how` is the epsilon and the temperature."""
    from einet.offline.collecting import by_actor
    from einet.trained.comparison.players import Player

    who = Player.of_run("logger", env, record, arrays).drawing(*how)
    return by_actor(env, who.actor, who.snapshot, n_episodes, record.config.train_step, seed)


def _target(run: RunFolder, temperature: float) -> Any:
    from einet.offline.estimation.trained import Trained

    return Trained.of(run.record(), run.policy(), temperature)


def _truth(env: Any, run: RunFolder, n_steps: int, temperature: float) -> tuple[float, float]:
    """The mean discounted return, and its standard error."""
    record = replace(run.record(), config=replace(run.record().config, train_step=n_steps))
    returns = np.zeros(_TRUE_EPISODES)
    for block in _collect(env, record, run.policy(), _TRUE_EPISODES, 2, 0, temperature):
        episodes = np.char.partition(block["episode"], "-")[:, 2].astype(int)
        np.add.at(returns, episodes, block["reward"] * _GAMMA ** block["step"])
    return returns.mean(), returns.std() / _TRUE_EPISODES**0.5


def _errors(
    reports: Sequence[Report], truth: tuple[float, float], n_steps: int
) -> Iterator[list[Cell]]:
    """With several steps, the per-step estimators are of another quantity, and are left out."""
    value, error = truth
    warned = np.mean([bool(report.warnings) for report in reports])
    for key, example in reports[0].reward.estimates.items():
        if (example.unit == PER_STEP) == (n_steps == 1):
            rows = [each.reward.estimates[key][:4] for each in reports]
            found, _, low, high = np.array(rows, float).T
            low, high = low[~np.isnan(low)], high[~np.isnan(high)]
            margin = 1.96 * np.sqrt(found.var(ddof=1) / len(found) + error**2)
            yield [
                key,
                f"{value:.3f}",
                f"{found.mean() - value:+.3f} ± {margin:.3f}",
                f"{np.sqrt(np.mean((found - value) ** 2)):.3f}",
                f"{np.mean((low <= value) & (value <= high)):.0%}" if len(low) else None,
                f"{len(low) / len(found):.0%}",
                f"{np.median(high - low):.2f}" if len(low) else None,
                f"{warned:.0%}",
            ]


if __name__ == "__main__":
    publishing.launch("estimators", study, __doc__)
