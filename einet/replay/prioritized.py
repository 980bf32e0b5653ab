"""Prioritized replay (Schaul et al., 2016), for sequences."""

from __future__ import annotations

import tensorflow as tf

from einet.core.seeds import Seed
from einet.core.transitions import Transition
from einet.replay.uniform import SampleIndices, UniformReplay

_LEAST_ERROR = 1e-3  # so that every step can still be drawn
_MOST_ERROR = 1e6  # so that one step whose error has blown up leaves the sums finite


class PrioritizedReplay(UniformReplay):
    """Replays sequences with large errors more often.

    A step's priority is p = (|error| + 0.001)^alpha, and sequence i is drawn with a probability
    P(i) in proportion to the mean p of its steps. Its loss is multiplied by the importance weight
    P(i)^-beta, divided by the largest such weight among those drawn. Beta rises linearly to 1 over
    the run. New steps have the highest priority until they are learnt from.
    """

    def __init__(self, example: Transition, n_steps: int, alpha: float, beta: float) -> None:
        super().__init__(example, n_steps)
        self._alpha = alpha
        self._beta = beta
        self._priorities = tf.Variable(tf.zeros(self._rows.reward.shape), trainable=False)

    def store(self, rows: Transition, tick: tf.Tensor) -> None:
        super().store(rows, tick)
        highest = tf.reduce_max(self._priorities)
        highest = tf.where(highest > 0, highest, 1.0)
        self._write_ticks([self._priorities], [tf.fill(rows.reward[:-1].shape, highest)], tick)

    def sample(
        self, head: tf.Tensor, n_steps: int, seed: Seed, progress: tf.Tensor
    ) -> SampleIndices:
        oldest = self._oldest(head)
        by_age = tf.roll(tf.reshape(self._priorities, [self._capacity, -1]), -oldest, 0)
        means = tf.reshape(tf.nn.avg_pool1d(by_age[None], n_steps, 1, "VALID"), [-1])
        n_whole = (head - n_steps - oldest + 1) * self._n_envs
        means = tf.where(tf.range(means.shape[0]) < n_whole, means, 0.0)
        reached = tf.cumsum(tf.cast(means, tf.float64))
        draws = tf.cast(seed.uniform(), tf.float64) * reached[-1]
        index = tf.minimum(tf.searchsorted(reached, draws, side="right"), n_whole - 1)
        drawn, beta = tf.gather(means, index), self._beta + (1 - self._beta) * progress
        importance = (tf.reduce_min(drawn) / drawn) ** beta
        return SampleIndices(oldest + index // self._n_envs, index % self._n_envs, importance)

    def newest(self, head: tf.Tensor, n_steps: int) -> SampleIndices:
        return super().newest(head, n_steps)._replace(importance=tf.ones([self._n_envs]))

    def update_priorities(self, indices: SampleIndices, errors: tf.Tensor) -> None:
        """Sets the priorities of these sequences' steps from their errors [T, B]."""
        finite = tf.where(errors <= _MOST_ERROR, errors, _MOST_ERROR)  # NaN fails the comparison
        priorities = (finite + _LEAST_ERROR) ** self._alpha
        ticks = indices.first + tf.range(priorities.shape[0])[:, None]
        self._priorities.scatter_nd_update(self._index(ticks, indices.env)[..., None], priorities)

    def variables(self) -> dict[str, tf.Variable]:
        return {**super().variables(), "priorities": self._priorities}
