"""python -m einet_benchmarks.studies.one_pass

Trains the one-pass agent with its defaults, and ISQ beside it, and writes one_pass.md. It takes
about half an hour on one core, and goes on from the runs that are done.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

import einet
from einet.core.tables import Cell, Table
from einet_benchmarks.studies import publishing, restless
from einet_benchmarks.studies.catalog import SEEDS
from einet_benchmarks.studies.paired import by_seed, cost, difference, rewards, task_of, trained

_DEADLINE = "--ENVIRONMENT=deadline"
_AGENT = "--AGENT=one_pass"
_ISQ_LENGTH = "--TRAIN_EPISODE=30"  # about five times the one-pass agent's CPU time
_HARD_ARMS = "einet_benchmarks/studies/hard_restless.py"
_DISCOUNTS = 0.99 ** np.arange(300)


def study() -> publishing.Findings:
    return {
        "Deadline": Table(
            ["N, K", "agent", "training", "share of Whittle's gain"], list(_deadline())
        ),
        "Deadline with few spots: the return of 300 steps at 0.99": Table(
            ["N, K", "one-pass", "Whittle", "Lagrangian bound"], list(_few_spots())
        ),
        "Other tasks: the score a step": Table(
            ["task", "training", "one-pass", "rule", "difference"], list(_other_tasks())
        ),
        "Restless bandits in NumPy, one seed": Table(
            ["task", "rewards", "training", "share of Whittle's gain"], list(_restless())
        ),
    }


def _deadline() -> Iterator[list[Cell]]:
    runs = {
        "one-pass, item rewards": trained(f"{_DEADLINE} {_AGENT}", cold=True),
        "one-pass, shared reward": trained(f"{_DEADLINE} {_AGENT} --noITEM_REWARDS", cold=True),
        "ISQ": trained(f"{_DEADLINE} {_ISQ_LENGTH}"),
    }
    for n, k, n_episodes, n_agents in ((100, 25, 100, 3), (10_000, 2500, 2, 2)):
        env = task_of(f"{_DEADLINE} --N_EQUIVARIANT={n} --N_CHOOSE={k}")
        low, high = (rewards(env, rule, n_episodes).mean() for rule in ("random", "greedy"))
        for name, folders in list(runs.items())[:n_agents]:
            shares = (rewards(env, folders, n_episodes).mean((1, 2)) - low) / (high - low)
            yield [
                f"{n:,}, {k:,}",
                name,
                cost(folders) if n == 100 else "as above",
                by_seed(shares, ".1%"),
            ]


def _few_spots() -> Iterator[list[Cell]]:
    for n in (10, 4):
        task = f"{_DEADLINE} --N_EQUIVARIANT={n} --N_CHOOSE=1"
        returns = (
            (_DISCOUNTS @ rewards(task_of(task), who, 1000)).mean(1)
            for who in (trained(f"{task} {_AGENT}"), "greedy")
        )
        yield [f"{n}, 1", *(by_seed(each, ".1f") for each in returns), f"{_bound(n, 1):.1f}"]


def _bound(n: int, k: int) -> float:
    """The least, over prices, of what N lone spots earn that buy service, plus K slots' price."""
    prices = np.linspace(0, 4, 201)[:, None, None]
    steps, work = np.indices((13, 10))
    refill = np.where((steps > 0) & (work > 0), 0.7 / 108, 0.3 * (steps + work == 0))
    value = np.zeros((len(prices), 13, 10))
    for _ in _DISCOUNTS:
        fresh, options = (value * refill).sum((1, 2), keepdims=True), []
        for served in (0, 1):
            left = np.maximum(work - served, 0)
            future = np.where(
                steps <= 1, 0.99 * fresh - 0.2 * left**2, 0.99 * value[:, steps - 1, left]
            )
            options.append(0.5 * (work - left) - served * prices + future)
        value = np.maximum(*options)
    return float(np.min(n * (value * refill).sum((1, 2)) + k * prices.ravel() * _DISCOUNTS.sum()))


def _other_tasks() -> Iterator[list[Cell]]:
    for name, n_episodes in (
        ("queue_scheduling", 2000),
        ("predator_prey_discrete", 40),
        ("circle_env_good", 4),
        (f"{_HARD_ARMS}:three_states", 50),
        (f"{_HARD_ARMS}:conveyor", 10),
    ):
        env, folders = task_of(f"--ENVIRONMENT={name}"), trained(f"--ENVIRONMENT={name} {_AGENT}")
        ours, rule = (rewards(env, who, n_episodes) for who in (folders, "greedy"))
        yield [
            name.rpartition(":")[2],
            cost(folders),
            by_seed(ours.mean((1, 2)), ".4f"),
            f"{rule.mean():.4f}",
            difference(ours, rule),
        ]


def _restless() -> Iterator[list[Cell]]:
    for name, itemized in itertools.product(("machines", "patients", "adverts"), ("true", "false")):
        task = f"--ENVIRONMENT=einet_benchmarks/studies/restless.py:{name}"
        task += f" --ENV_KWARGS='{{\"item_rewards\": {itemized}}}'"
        folders, env = trained(f"{task} {_AGENT}", seeds=SEEDS[:1]), getattr(restless, name)()
        low, high, ours = (
            _play(env, who) for who in ("random", "whittle", einet.load_policy(folders[0].path))
        )
        yield [
            name,
            "by item" if itemized == "true" else "shared",
            cost(folders),
            f"{(ours - low) / (high - low):.1%}",
        ]


def _play(env: restless.Restless, who: str | einet.Policy) -> float:
    total, rng = 0.0, np.random.default_rng(0)
    for seed in range(1000, 1040):
        seen, _ = env.reset(seed=seed)
        for _ in range(env.episode_steps):
            if isinstance(who, str):
                action = (
                    env.whittle_action()
                    if who == "whittle"
                    else {"items": rng.permutation(100)[:10]}
                )
            else:
                action = {"items": who.act(**seen)[0]}
            seen, reward, *_ = env.step(action)
            total += reward
    return total


if __name__ == "__main__":
    publishing.launch("one_pass", study, __doc__)
