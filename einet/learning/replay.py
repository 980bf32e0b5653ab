"""A ring of rows for each environment, from which whole sequences are sampled."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from einet.learning.episodes import Row
from einet.nests import named_leaves
from einet.problem.seeds import Seed, below


class Replay:
    """Rows in `tf.Variable`s, which compiled code updates in place.

    The learner's clock is the write head: the rows of tick t lie at t modulo the capacity, one
    for each environment, side by side. So a replay that is not yet full is a prefix.
    """

    def __init__(self, example: Row, n_steps: int) -> None:
        """Holds `n_steps` steps, rounded up to whole ticks, of rows like `example` [B]."""
        self._n_envs = example.reward.shape[0]
        self._capacity = -(-n_steps // self._n_envs) + 1  # in ticks; the head is not a step yet
        n_rows = self._capacity * self._n_envs
        self._rows: Row = tf.nest.map_structure(
            lambda x: tf.Variable(tf.zeros([n_rows, *x.shape[1:]], x.dtype), trainable=False),
            example,
        )

    def store(self, rows: Row, tick: tf.Tensor) -> None:
        """Writes [T + 1, B] rows from `tick` on. The next call overwrites the last of them."""
        ticks = tick + tf.range(rows.reward.shape[0])
        index = self._index(ticks[:, None], tf.range(self._n_envs))[..., None]
        for variable, new in zip(tf.nest.flatten(self._rows), tf.nest.flatten(rows), strict=True):
            if new.shape.num_elements():
                variable.scatter_nd_update(index, new)

    def sample(self, head: tf.Tensor, n_steps: int, seed: Seed) -> Row:
        """Draws [n_steps + 1, B] rows; `head` is the last tick written, which none crosses."""
        oldest = tf.maximum(head + 1 - self._capacity, 0)
        draws = seed.uniform(2)
        first = oldest + below(draws[:, 0], head - n_steps - oldest + 1)
        ticks = first + tf.range(n_steps + 1)[:, None]
        index = self._index(ticks, below(draws[:, 1], self._n_envs))
        return tf.nest.map_structure(lambda variable: tf.gather(variable, index), self._rows)

    def to_arrays(self, head: int) -> dict[str, np.ndarray]:
        """The rows that have been written."""
        filled = min(head + 1, self._capacity) * self._n_envs if head else 0
        return {name: rows[:filled].numpy() for name, rows in named_leaves(self._rows).items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, variable in named_leaves(self._rows).items():
            rows = np.zeros(variable.shape, variable.dtype.as_numpy_dtype)
            rows[: len(arrays[name])] = arrays[name]
            variable.assign(rows)

    def _index(self, tick: tf.Tensor, env: tf.Tensor) -> tf.Tensor:
        return tick % self._capacity * self._n_envs + env
