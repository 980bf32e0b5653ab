"""Plays a stretch of steps and keeps what learning and reporting need of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf

from einet.learning.acting import Decision
from einet.learning.episodes import Episodes, Row, blank_row, play
from einet.loops import scan
from einet.problem.seeds import Seed
from einet.problem.types import Environment, Observation

Actor = Callable[[Observation, Seed], Decision]


class Rollout(NamedTuple):
    """T steps of B environments, time first."""

    rows: Row  # [T + 1, B]; the last holds only the observation that comes next
    q: tf.Tensor  # [T, B, K]
    value: tf.Tensor  # [T, B, K, ...]
    ended: tf.Tensor  # [T, B]; this step was an episode's last
    age: tf.Tensor  # [T, B]; steps of the episode, this one included
    score: tf.Tensor  # [T, B]; summed over those steps


def roll_out(
    env: Environment,
    actor: Actor,
    episodes: Episodes,
    seed: Seed,
    n_steps: int,
    max_steps: int,
    value_shape: tuple[int, ...],
) -> tuple[Episodes, Rollout]:
    """Plays `n_steps` rows, using the ticks from `seed.tick` on; episodes last `max_steps` at most.

    `value_shape` is that of the actor's value of one phase.
    """

    def one_row(episodes: Episodes, t: tf.Tensor) -> tuple[Episodes, Rollout]:
        now = replace(seed, tick=seed.tick + t)
        action, q, value = actor(episodes.observation, now.fold(0))
        episodes, row = play(env, episodes, action, now.fold(1), max_steps)
        return episodes, Rollout(row, q, value, episodes.ended, episodes.age, episodes.score)

    n_picks = env.spec.n_picks
    like = Rollout(
        rows=blank_row(episodes.observation, n_picks),
        q=tf.zeros([seed.batch_size, n_picks]),
        value=tf.zeros([seed.batch_size, n_picks, *value_shape]),
        ended=episodes.ended,
        age=episodes.age,
        score=episodes.score,
    )
    episodes, rollout = scan(one_row, episodes, n_steps, like)
    rows = tf.nest.map_structure(
        lambda played, last: tf.concat([played, last[None]], 0),
        rollout.rows,
        blank_row(episodes.observation, n_picks),
    )
    return episodes, rollout._replace(rows=rows)
