"""Greedy play on environments and random streams of its own, so it never changes training."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from einet.config.config import Config
from einet.learning import episodes
from einet.learning.episodes import Episodes
from einet.learning.players import Player
from einet.learning.rollout import roll_out
from einet.learning.snapshots import Snapshot
from einet.learning.tally import Tally
from einet.loops import Program
from einet.problem.seeds import Seed
from einet.problem.types import Environment

_STRETCH = 25  # rows per compiled call; between calls an evaluation can be abandoned


class Evaluation(NamedTuple):
    """One episode in each of B environments."""

    episodes: Episodes
    score: tf.Tensor  # [B]; summed over the episode, once it has ended
    length: tf.Tensor  # [B]; 0 until then
    tally: Tally

    @property
    def scores_per_step(self) -> np.ndarray:
        return self.score.numpy().astype(float) / self.length.numpy()


class Evaluator:
    def __init__(self, env: Environment, player: Player, config: Config, n_episodes: int) -> None:
        self._env = env
        self._player = player
        self._config = config
        self._n_episodes = n_episodes
        self._stretch = min(_STRETCH, config.train_step)
        example = player.initial(0), self._begin(Seed(0)), Seed(0).fold(0).stream, tf.constant(0)
        self.program = Program(self._play_stretch, *example)

    def run(
        self, snapshot: Snapshot, seed: Seed, between: Callable[[], None] = lambda: None
    ) -> Evaluation:
        """Plays the episodes to their ends, calling `between` now and then, which may raise."""
        evaluation = self._begin(seed)
        for tick in range(0, self._config.train_step, self._stretch):
            between()
            evaluation = self.program(snapshot, evaluation, seed.fold(1).stream, tf.constant(tick))
            if evaluation.length.numpy().all():
                break
        return evaluation

    def _begin(self, seed: Seed) -> Evaluation:
        first = episodes.start(self._env, seed.batch(self._n_episodes).fold(0))
        return Evaluation(first, first.score, first.age, Tally.empty(self._env.spec.n_picks))

    def _play_stretch(
        self, snapshot: Snapshot, so_far: Evaluation, stream: tf.Tensor, tick: tf.Tensor
    ) -> Evaluation:
        following, rollout = roll_out(
            self._env,
            self._player.actor(snapshot),
            so_far.episodes,
            Seed(stream, tick, self._n_episodes),
            self._stretch,
            self._config.train_step,
            self._player.value_shape,
        )
        # Only first episodes count, or short ones would be over-represented.
        earlier_ends = tf.cumsum(tf.cast(rollout.ended, tf.int32), exclusive=True)
        counts = (so_far.length == 0) & (earlier_ends == 0)
        last = counts & rollout.ended
        tally = so_far.tally.add_play(rollout, counts, snapshot.q_offset(self._config.gamma))
        return Evaluation(
            episodes=following,
            score=so_far.score + tf.reduce_sum(tf.where(last, rollout.score, 0.0), 0),
            length=so_far.length + tf.reduce_sum(tf.where(last, rollout.age, 0), 0),
            tally=tally.add_loss(*self._player.loss(snapshot, rollout, counts)),
        )
