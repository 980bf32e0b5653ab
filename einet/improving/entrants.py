"""The agents that enter the race, in the order in which they are likely to win."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from einet.config.config import Config
from einet.config.settings import LARGEST_INT
from einet.core.spec import Spec
from einet.core.tensors import has_item_rewards

_EPOCHS = 5
_MOST_PICKS_ONE_BY_ONE = 16
_TESTED_SHARE = 0.005  # of a run's steps, in each of the evaluations that draw its curve
_FEWEST_GENERATIONS = 80


class Entrant(NamedTuple):
    """An agent with some of its settings.

    Attributes:
        seconds_a_step: Guesses its time on one core, apart from the simulator's. Only its first
            run is sized by this, and a later one by its measured speed.
        seconds_to_start: Likewise for compiling.
        is_parallel: Whether it can keep many cores busy on a simulator.
    """

    name: str
    settings: Mapping[str, Any]
    seconds_a_step: Callable[[Spec], float]
    seconds_to_start: float
    is_parallel: bool = False

    def config(self, spec: Spec, steps: int, max_steps: int, seed: int, source: str) -> Config:
        """Returns the settings of a run of about so many steps, which may begin from another."""
        n_episodes = max(steps // max_steps, _EPOCHS)
        own: dict[str, Any] = {"train_step": max_steps, "train_episode": n_episodes // _EPOCHS}
        own["test_episode"] = min(max(int(_TESTED_SHARE * n_episodes), 3), 20)
        if self.is_parallel and not spec.in_python:
            own["num_envs"] = min(max(n_episodes // (2 * _FEWEST_GENERATIONS) // 16 * 16, 16), 1024)
        if source:
            own |= {"warm_start": source, "from_rule": False}
            own |= {} if self.is_parallel else {"init_eps": 0.1}
        return Config(**self.settings, **own, seed=seed, epochs=_EPOCHS, test_period=LARGEST_INT)


def _of_search(spec: Spec) -> float:
    n_features = spec.item_bounds.size + spec.context_bounds.size + spec.pair_bounds.size
    return 5e-8 * spec.n_items * max(spec.n_context, 1) * (n_features + 4) * _packing(spec)


def _of_one_pass(spec: Spec) -> float:
    return 5e-6 * spec.n_items * max(spec.n_context / 4, 1) * _packing(spec)


def _of_isq(spec: Spec) -> float:
    return 1e-4 + 2e-6 * spec.n_items * spec.n_picks * max(spec.n_context / 6, 1)


def _packing(spec: Spec) -> int:
    return 2 if spec.n_resources else 1


SEARCH = Entrant("search", {"agent": "search"}, _of_search, 8, is_parallel=True)
FORMULA = Entrant("formula", {"agent": "search", "layer": "linear"}, _of_search, 8, True)
ONE_PASS = Entrant("one_pass", {"agent": "one_pass"}, _of_one_pass, 14)
ISQ = Entrant("isq", {"agent": "isq"}, _of_isq, 22)
BY_NAME = {entrant.name: entrant for entrant in (SEARCH, FORMULA, ONE_PASS, ISQ)}


def for_task(env: Any) -> list[Entrant]:
    """Follows docs/how-to/agents.md. An entrant that cannot play the task drops out later."""
    spec, is_itemized = env.spec, has_item_rewards(env)
    if spec.n_items == 1:
        return [ISQ, SEARCH, FORMULA]
    if spec.n_picks == 1:
        return [SEARCH, FORMULA, *[ONE_PASS] * is_itemized, ISQ]
    if spec.n_picks > _MOST_PICKS_ONE_BY_ONE:
        return [ONE_PASS, SEARCH, FORMULA]
    if is_itemized or spec.has_targets or spec.n_resources:
        return [ONE_PASS, SEARCH, FORMULA, ISQ]
    return [ISQ, SEARCH, ONE_PASS, FORMULA]
