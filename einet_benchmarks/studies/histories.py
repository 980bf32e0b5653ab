"""python -m einet_benchmarks.studies.histories

Learns from history tables with the default settings, scores each policy in the simulator that
wrote its table, and measures how often the interval of its estimated gain holds the true one. It
writes histories.md, and goes on from the runs that are done.
"""

from __future__ import annotations

import csv
import functools
import itertools
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from einet.config.logs import LogConfig
from einet.core.tables import Cell, Table
from einet.offline.logs.ingest import ingest
from einet.storage.record import RUNS
from einet.storage.run_folder import RunFolder
from einet.training.offline import names_of
from einet_benchmarks.processes import measure
from einet_benchmarks.studies import publishing
from einet_benchmarks.studies.catalog import ROOT, SEEDS
from einet_benchmarks.studies.history_tasks import FAMILIES, N_ITEMS, Family, Priorities
from einet_benchmarks.studies.paired import by_seed
from run import process

LOGGERS = {"loose": 1.0, "strict": 0.0}
N_SITES, N_WEEKS = 5, 100
_SETTLING, _HORIZON, _COPIES = 50, 200, 40
_N_FRESH_TABLES, _FRESH_SITES = 10, 2


def study() -> dict[str, Table]:
    scores: list[list[Cell]] = []
    intervals: list[list[Cell]] = []
    for name, logger in itertools.product(FAMILIES, LOGGERS):
        found = [result(name, logger, seed) for seed in SEEDS]
        shares = ([x[key] / x["optimum"] for x in found] for key in ("gain", "regression"))
        n_warned = sum(not x["claims"] for x in found)
        scores.append([name, logger, *(by_seed(x, ".0%") for x in shares), f"{n_warned} of 3"])
        given = [(x["gain"], *gain) for x in found for gain in x["estimates"] if gain]
        n_covered = sum(low <= true <= high for true, _, low, high in given)
        widths = [(high - low) / 2 / found[0]["optimum"] for *_, low, high in given]
        n_tables, margin = len(found) * _N_FRESH_TABLES, f"{np.mean(widths):.0%}" if given else ""
        intervals.append([name, logger, n_tables, len(given), n_covered, margin])
    about = ["family", "logged by"]
    return {
        "Share of the optimum's gain": Table([*about, "einet", "regression", "warned"], scores),
        "Intervals": Table([*about, "tables", "with an interval", "covered", "margin"], intervals),
    }


def result(name: str, logger: str, seed: int, *flags: str) -> dict[str, Any]:
    family = FAMILIES[name]
    home = ROOT / RUNS / "histories" / "_".join([name.split(",")[0], logger, str(seed), *flags])
    if not (stored := home / "result.json").exists():
        home.mkdir(parents=True, exist_ok=True)
        steps = write_table(family, LOGGERS[logger], N_SITES, seed, home / "table.csv")
        words = [f"--LOGS={home / 'table.csv'}", f"--COLUMNS={columns_of(family)}", *flags]
        words += [f"--SEED={seed}", f"--RUN_DIR={home / 'run'}"]
        seconds = measure([*process.command("offline"), *words]).cpu_seconds
        found = _judged(family, LOGGERS[logger], RunFolder(home / "run"), seed)
        found["regression"] = true_gain(family, LOGGERS[logger], _regression(family, steps))
        found |= {"optimum": optimum(family, LOGGERS[logger]), "seconds": seconds}
        stored.write_text(json.dumps(found))
    return json.loads(stored.read_text())


def columns_of(family: Family) -> str:
    roles = "episode=site,step=week,item_id=id,picked=given,item_reward=outcome"
    return f"{roles},features={'+'.join(family.names)}"


def write_table(family: Family, looseness: float, n_sites: int, seed: int, path: Path) -> Any:
    """Writes what the logger did once the items had settled, and returns those steps."""
    players = [family.logger(looseness, seed)] * (_SETTLING + N_WEEKS)
    steps = list(family.play(players, n_sites, seed))[_SETTLING:]
    words = np.array(["none", *family.treatments])
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["site", "week", "id", *family.names, "given", "outcome"])
        for week, (ids, features, choices, rewards) in enumerate(steps):
            sites = np.indices(ids.shape)[0]
            parts = sites, 0 * sites + week, ids, *np.moveaxis(features.round(3), -1, 0)
            columns = (x.ravel().tolist() for x in (*parts, words[choices], rewards.round(2)))
            writer.writerows(zip(*columns, strict=True))
    return steps


def true_gain(family: Family, looseness: float, player: Priorities) -> float:
    """Returns the gain a step after a switch from the logger, weighted as the estimate does."""
    from einet.offline.estimation.by_item import GAMMA

    def value(after: Priorities | None) -> float:
        logger = family.logger(looseness, 999)
        steps = family.play([logger] * _SETTLING + [after or logger] * _HORIZON, _COPIES, 999)
        rewards = [step.rewards.sum(1).mean() for step in steps][_SETTLING:]
        return float(np.average(rewards, weights=GAMMA ** np.arange(_HORIZON)))

    return value(player) - value(None)


@functools.cache
def optimum(family: Family, looseness: float) -> float:
    """Returns the gain of the index that knows the truth, at the best of several prices."""
    prices = 0, *np.geomspace(1, 1000, 10)
    return max(true_gain(family, looseness, family.index(price)) for price in prices)


def _judged(family: Family, looseness: float, run: RunFolder, seed: int) -> dict[str, Any]:
    from einet.offline.estimation import by_item
    from einet.offline.estimation.trained import Trained
    from einet.trained.on_logs import evidence_for
    from einet.trained.ranking import as_records

    record, estimates = run.record(), []
    policy, names = Trained.of(record, run.policy(), 0), names_of(record)
    assert names
    order = np.array([family.treatments.index(name) for name in names.commands])

    def player(features: np.ndarray, _: np.ndarray) -> np.ndarray:
        best, commands = policy.ranks(as_records(features.round(3)))
        is_chosen = order[commands][..., None] == np.arange(len(family.treatments))
        return np.where(is_chosen, best[..., None], -np.inf)

    for number in range(_N_FRESH_TABLES):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "table.csv")
            write_table(family, looseness, _FRESH_SITES, 100 * (seed + 1) + number, path)
            source = LogConfig(logs=(str(path),), columns=columns_of(family))
            gain = by_item.terms(ingest(source, Path(scratch), names), policy.ranks).gain()
        estimates.append(None if gain.doubt else gain[:3])
    found = {"gain": true_gain(family, looseness, player), "estimates": estimates}
    return found | {"claims": evidence_for(run).is_gain}


def _regression(family: Family, steps: Any) -> Priorities:
    """Ranks by the lift of the next outcome, in a quadratic regression for each choice."""
    _, features, choices, rewards = (np.concatenate(part) for part in zip(*steps, strict=True))
    mean, spread = features.mean((0, 1)), features.std((0, 1))

    def terms(raw: np.ndarray) -> np.ndarray:
        x = np.insert((raw - mean) / spread, 0, 1, -1)
        return (x[..., None] * x[..., None, :]).reshape(len(raw), N_ITEMS, -1)

    weights = []
    for choice in range(len(family.treatments) + 1):
        x, y = terms(features)[choices == choice], rewards[choices == choice]
        weights.append(np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y))
    lifts = np.array(weights[1:]) - weights[0]
    return lambda raw, _: terms(raw) @ lifts.T


if __name__ == "__main__":
    publishing.launch("histories", study, __doc__)
