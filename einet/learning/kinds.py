"""Chooses between the compiled and the hosted way to play an environment."""

from __future__ import annotations

from typing import Any

from einet.config.config import Config
from einet.hosts.simulator import Simulator
from einet.learning.evaluation import Evaluator
from einet.learning.hosted import HostedEvaluator, HostedLoop
from einet.learning.loop import Loop
from einet.learning.players import Player


def loop_for(env: Any, player: Player, config: Config) -> Loop:
    return (HostedLoop if isinstance(env, Simulator) else Loop)(env, player, config)


def evaluator_for(env: Any, player: Player, config: Config, n_episodes: int) -> Evaluator:
    kind = HostedEvaluator if isinstance(env, Simulator) else Evaluator
    return kind(env, player, config, n_episodes)
