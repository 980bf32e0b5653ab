"""python -m einet_benchmarks.studies.budgets

Trains on restless arms with costs (Killian, Perrault and Tambe, 2021), with and without a limit.
It also times one decision for 10,000 arms, and writes budgets.md.

An arm is good or bad, starts good, and pays 1 while it is good. It may be left alone for nothing,
or be given one of two commands that cost 1 and 2. The score is the reward for each arm and step.
A quarter of the arms are fragile, and a tight budget is best spent on the others. The limit makes
the policy care for them too, and is set beside a sweep over fines for each one that is bad.
"""

from __future__ import annotations

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy.optimize import linprog

import einet
from einet import Action, Bounds, Observation, Outcome, Seed, Spec
from einet.core.tables import Cell, Table
from einet.core.tensors import scatter_picks
from einet_benchmarks.speed.timing import seconds_per_call
from einet_benchmarks.studies import publishing
from einet_benchmarks.studies.catalog import SEEDS
from einet_benchmarks.studies.paired import by_seed, cost, trained

# The chance of being good next, by [kind of arm, whether it is good, cost of the action].
_CHANCES = np.array(
    [[[0.05, 0.875, 0.99], [0.75, 0.875, 0.99]], [[0.2, 0.2667, 0.3], [0.25, 0.625, 0.99]]]
)
_SHARES = np.array([0.75, 0.25])  # of the two kinds
_TASK = "--ENVIRONMENT=einet_benchmarks/studies/budgets.py:CostlyArms"
_MOST_NEGLECTED, _FINES = 0.5, (2, 4, 6, 8, 16)
_EPISODES, _STEPS = 20, 2000  # long enough for the good start not to count


class CostlyArms:
    """The state says which arms are good, [B, N]."""

    has_item_rewards = True

    def __init__(self, budget_share: float = 0.5, n_arms: int = 100, fine: float = 0) -> None:
        self._budget, self._fine = budget_share * n_arms, fine
        self._kinds = (np.arange(n_arms) < _SHARES[1] * n_arms).astype(np.int32)
        self.spec = Spec(
            n_items=n_arms,
            n_picks=n_arms,
            n_commands=2,
            item_bounds=Bounds((0, 0), (1, 1)),
            episode_steps=100,
            can_terminate=False,
            can_stop=True,
            feature_names=("good", "fragile"),
        )

    def reset(self, seed: Seed) -> tuple[tf.Tensor, Observation]:
        good = tf.ones([seed.batch_size, self.spec.n_items], tf.int32)
        return good, self._observe(good)

    def step(self, good: tf.Tensor, action: Action, seed: Seed) -> tuple[tf.Tensor, Outcome]:
        n_arms = self.spec.n_items
        spent = scatter_picks(action.picks, action.commands + 1, n_arms)
        chance = tf.gather(np.float32(_CHANCES.ravel()), 6 * self._kinds + 3 * good + spent)
        good = tf.cast(seed.uniform(n_arms) < chance, tf.int32)
        neglected = tf.cast(self._kinds * (1 - good), tf.float32)
        pay = (tf.cast(good, tf.float32) - self._fine * neglected) / n_arms
        info = {"neglected": tf.reduce_sum(neglected, 1) / int(self._kinds.sum())}
        seen, reward = self._observe(good), tf.reduce_sum(pay, 1)
        return good, Outcome(seen, reward, item_rewards=pay, info=info)

    def _observe(self, good: tf.Tensor) -> Observation:
        items = tf.cast(tf.stack([good, self._kinds + 0 * good], -1), tf.float32)
        costs = tf.zeros_like(items) + tf.constant([1.0, 2.0])
        return Observation(items, costs=costs, budget=tf.fill(good.shape[:1], self._budget))


def bound(budget_share: float, most_neglected: float = 1) -> float:
    """Returns the most that an arm can earn if the budget need only hold on average."""
    good, costs, kinds = (np.indices(_CHANCES.shape)[axis].ravel() for axis in (1, 2, 0))
    masses = [kinds == kind for kind in range(2)]
    flows = [(kinds == kind) * (_CHANCES.ravel() - good) for kind in range(2)]
    limits = [costs, kinds * (1 - good) / _SHARES[1]], [budget_share, most_neglected]
    return -linprog(-good, *limits, [*masses, *flows], [*_SHARES, 0, 0]).fun


def study() -> publishing.Findings:
    rows: list[list[Cell]] = []
    for share in (0.5, 0.25):
        runs = trained(f"{_TASK} --AGENT=one_pass --ENV_KWARGS='{{\"budget_share\": {share}}}'")
        env, players = CostlyArms(share), (run.path for run in runs)
        played = einet.compare(env, *players, episodes=_EPISODES, episode_steps=_STEPS)
        scores = np.array([played.values(name).mean() for name in played.players])
        found = f"{bound(share):.3f}", by_seed(scores), by_seed(scores / bound(share), ".1%")
        rows.append([f"{100 * share:g}", *found, cost(runs)])
    scores_table = Table(["budget", "bound", "one-pass", "share of the bound", "training"], rows)
    return {
        "Arms with costs, N = 100": scores_table,
        "Under a limit, with a budget of 25": _under_a_limit(),
        "One decision for 10,000 arms": _decisions(runs[0].path),
    }


def _under_a_limit() -> Table:
    """Scores all players without any fine, on episodes as long as those of training."""
    start, limit = f"{_TASK} --AGENT=one_pass --ENV_KWARGS=", f"neglected<={_MOST_NEGLECTED}"
    limited = trained(f"{start}'{{\"budget_share\": 0.25}}' --LIMITS='{limit}'")
    runs = {f"the limit, seed {seed}": run for seed, run in zip(SEEDS, limited, strict=True)}
    for fine in _FINES:
        arguments = json.dumps({"budget_share": 0.25, "fine": fine})
        (runs[f"a fine of {fine}"],) = trained(f"{start}'{arguments}'", seeds=SEEDS[:1])
    played = einet.compare(CostlyArms(0.25), *(run.path for run in runs.values()), limits=limit)
    rows: list[list[Cell]] = []
    for label, name in zip(runs, played.players, strict=True):
        (reading,) = played.readings(name)
        found = str(played.interval(name)), str(reading.value), reading.status
        rows.append([label, *found, cost([runs[label]])])
    rows.append(["the bound", f"{bound(0.25, _MOST_NEGLECTED):.3f}", _MOST_NEGLECTED, None, None])
    return Table(["trained with", "score", "neglected", "the limit is", "training"], rows)


def _decisions(run: Path) -> Table:
    """Times the policy that was trained on 100 arms, on 10,000 in random states."""
    rng, rows = np.random.default_rng(0), list[list[Cell]]()
    items, costs = rng.random((10_000, 2)) < [0.7, 0.25], np.tile([1, 2], (10_000, 1))
    with tempfile.TemporaryDirectory() as scratch:
        (policy := einet.load_policy(run)).export(file := Path(scratch, "policy.onnx"))
        for budget in (100, 2500, 10_000):
            acts = [
                partial(each.act, items, costs=costs, budget=budget)
                for each in (policy, einet.load_policy(file))
            ]
            picks, commands = acts[0]()
            spent = int((commands + 1)[picks >= 0].sum())
            times = (f"{1000 * seconds_per_call(act):.0f} ms" for act in acts)
            rows.append([f"{budget:,}", f"{(picks >= 0).sum():,}", f"{spent:,}", *times])
    return Table(["budget", "picks", "spent", "from the run", "from ONNX"], rows)


if __name__ == "__main__":
    publishing.launch("budgets", study, __doc__)
