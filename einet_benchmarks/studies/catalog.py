"""Where the published experiments are.

A *study* is a folder in `results/`, with one flag file for each *experiment*. Beside
`<name>.flags`, the folders `<name>/seed_<n>` hold each run's settings, test curve and final scores.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from einet.storage.record import RUNS

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"
SCORES = "scores.json"
RULES = "rules"
SWITCHES = "switches"
SEEDS = range(1, 4)  # The defaults were tuned on seed 0, and on seeds from 10 up.
_OTHER_SEEDS = {RULES: range(1), "mean_layer": range(1, 5), "gpu": range(1, 3)}


class Experiment(NamedTuple):
    study: str
    name: str

    def __str__(self) -> str:
        return f"{self.study}/{self.name}"

    @property
    def flagfile(self) -> Path:
        return RESULTS / f"{self}.flags"

    @property
    def seeds(self) -> range:
        return _OTHER_SEEDS.get(self.study, SEEDS)

    def published(self, seed: int) -> Path:
        return RESULTS / str(self) / f"seed_{seed}"

    def workplace(self, seed: int) -> Path:
        """The full run folder, which git ignores."""
        return ROOT / RUNS / "published" / str(self) / f"seed_{seed}"


def experiments() -> list[Experiment]:
    return [Experiment(path.parent.name, path.stem) for path in sorted(RESULTS.glob("*/*.flags"))]
