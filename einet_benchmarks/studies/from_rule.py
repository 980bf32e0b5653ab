"""python -m einet_benchmarks.studies.from_rule

Trains from each task's rule with the defaults, and writes from_rule.md. It takes about ten
minutes on one core, and goes on from the runs that are done.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import einet
from einet.core.tables import Cell, Table
from einet.storage import metrics
from einet.storage.run_folder import RunFolder
from einet.trained.comparison.verdicts import BETTER, Difference
from einet.trained.reports.intervals import Interval
from einet_benchmarks.studies import publishing
from einet_benchmarks.studies.paired import by_seed, cost, task_of, trained


class Case(NamedTuple):
    task: str
    agent: str
    n_episodes: int  # of the final comparison

    def runs(self) -> list[RunFolder]:
        return trained(f"{self.task} --AGENT={self.agent}")


_DEPOT = "examples/depot.py"
CASES = {
    "queues": Case("--ENVIRONMENT=queue_scheduling --RULE=max_weight", "one_pass", 2000),
    "deadline": Case("--ENVIRONMENT=deadline --RULE=edf", "one_pass", 50),
    "depot": Case(f"--ENVIRONMENT={_DEPOT}:Depot --RULE={_DEPOT}:least_slack", "one_pass", 100),
}


def study() -> publishing.Findings:
    scores = ["task", "agent", "training", "rule", "policy", "difference"]
    shares = ["least share once imitation has faded", "stays above 95% from step"]
    return {
        "Against the rule: the score a step": Table(
            [*scores, *shares], [_against_the_rule(*each) for each in CASES.items()]
        ),
        "Verdicts on queues, in 40,000 episodes cut into comparisons": Table(
            ["episodes each", "cover the difference", "better than itself"], list(_verdicts())
        ),
    }


def _against_the_rule(name: str, case: Case) -> list[Cell]:
    runs = case.runs()
    players = *(run.path for run in runs), "random", "rule"
    played = einet.compare(task_of(case.task), *players, episodes=case.n_episodes).players
    *ours, at_random, rule = (each.scores for each in played.values())
    gap, config = Interval.of(np.mean(ours, 0) - rule), runs[0].record().config
    steps, policies = _curves(runs, "test/reward")
    shares = (policies - at_random.mean()) / (
        _curves(runs, "test/rule_reward")[1] - at_random.mean()
    )
    faded = steps >= config.imitation_share * config.total_steps
    return [
        name,
        case.agent,
        cost(runs),
        f"{rule.mean():.3f}",
        by_seed(np.mean(ours, 1)),
        f"{gap.mean:+.4f} ± {gap.margin:.4f}",
        by_seed(shares[:, faded].min(1), ".1%"),
        " / ".join(_stays_above(0.95, steps, each) for each in shares),
    ]


def _verdicts() -> Iterator[list[Cell]]:
    """The true difference is that of as many other episodes."""
    queues = task_of("--ENVIRONMENT=queue_scheduling")
    first, other = (
        einet.compare(queues, "rule", "random", episodes=40_000, seed=seed) for seed in (1, 2)
    )
    truth = other.difference().mean
    for size in (5, 20, 100):
        rule, at_random, again = (
            x.reshape(-1, size)
            for x in (first.values("rule"), first.values("random"), other.values("rule"))
        )
        covered = [x.low < truth < x.high for x in map(Difference.of, rule, at_random)]
        better = [x.verdict == BETTER for x in map(Difference.of, rule, again)]
        yield [size, f"{np.mean(covered):.1%}", f"{np.mean(better):.1%}"]


def _stays_above(level: float, steps: np.ndarray, values: np.ndarray) -> str:
    later = steps[steps > steps[values <= level].max(initial=-1)]
    return f"{later[0]:,}" if len(later) else f"over {steps[-1]:,}"


def _curves(runs: Sequence[RunFolder], tag: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps [E] of the first run's evaluations, and all runs' values [runs, E]."""
    each = [metrics.curve(metrics.read(run.metrics_path), tag) for run in runs]
    return np.array([*each[0]]), np.array([[*curve.values()] for curve in each])


if __name__ == "__main__":
    publishing.launch("from_rule", study, __doc__)
