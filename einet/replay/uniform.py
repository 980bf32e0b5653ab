"""A ring of rows for each environment, from which whole sequences are sampled."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_slice, dynamic_update_slice

from einet.core import xla
from einet.core.nests import named_leaves
from einet.core.seeds import Seed, below
from einet.core.transitions import Transition, merge_time


class SampleIndices(NamedTuple):
    """Where B sequences lie in replay."""

    first: tf.Tensor  # [B]; the tick of each sequence's first row
    env: tf.Tensor  # [B]
    importance: Any = ()  # [B] importance weights, if replay has priorities


class UniformReplay:
    """Keeps rows in `tf.Variable`s, which compiled code updates in place.

    The rows of tick t lie side by side, one for each environment, at t modulo the capacity. The
    *head* is the last tick that was written. Until the replay is full, its last rows are empty.
    """

    def __init__(self, example: Transition, n_steps: int) -> None:
        """Holds `n_steps` steps, rounded up to whole ticks, of rows like `example` [B]."""
        self._n_envs = example.reward.shape[0]
        self._capacity = -(-n_steps // self._n_envs) + 1  # in ticks; the head is not a step yet
        n_rows = self._capacity * self._n_envs
        self._rows: Transition = tf.nest.map_structure(
            lambda x: tf.Variable(tf.zeros([n_rows, *x.shape[1:]], _stored_as(x)), trainable=False),
            example,
        )
        self._types = tf.nest.map_structure(lambda x: x.dtype, example)

    def store(self, rows: Transition, tick: tf.Tensor) -> None:
        """Writes [T + 1, B] rows from `tick` on. The next call overwrites the last of them."""
        self._write_ticks(tf.nest.flatten(self._rows), tf.nest.flatten(rows), tick)

    def newest(self, head: tf.Tensor, n_steps: int) -> SampleIndices:
        """Locates each environment's latest sequence."""
        return SampleIndices(tf.fill([self._n_envs], head - n_steps), tf.range(self._n_envs))

    def sample(
        self, head: tf.Tensor, n_steps: int, seed: Seed, progress: tf.Tensor
    ) -> SampleIndices:
        """Draws B sequences that do not cross the head. `progress` is the run's, from 0 to 1."""
        oldest, draws = self._oldest(head), seed.uniform(2)
        first = oldest + below(draws[:, 0], head - n_steps - oldest + 1)
        return SampleIndices(first, below(draws[:, 1], self._n_envs))

    def read(
        self, head: tf.Tensor, indices: SampleIndices, n_steps: int, burn_in: int = 0
    ) -> Transition:
        """Returns [burn_in + n_steps + 1, B] rows. Any that are overwritten count as not played."""
        ticks = indices.first + tf.range(-burn_in, n_steps + 1)[:, None]
        kept = tf.maximum(ticks, self._oldest(head)) if burn_in else ticks
        index = self._index(kept, indices.env)
        rows = tf.nest.map_structure(
            lambda variable, dtype: tf.cast(tf.gather(variable, index), dtype),
            self._rows,
            self._types,
        )
        return rows._replace(acted=rows.acted & (kept == ticks)) if burn_in else rows

    def to_arrays(self, head: int) -> dict[str, np.ndarray]:
        """Returns the rows that have been written."""
        filled = min(head + 1, self._capacity) * self._n_envs if head else 0
        arrays = {name: rows[:filled].numpy() for name, rows in self.variables().items()}
        return {
            name: x.astype(np.int32) if x.dtype == np.int64 else x for name, x in arrays.items()
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, variable in self.variables().items():
            rows = np.zeros(variable.shape, variable.dtype.as_numpy_dtype)
            rows[: len(arrays[name])] = arrays[name]
            variable.assign(rows)

    def _write_ticks(
        self, variables: list[tf.Variable], rows: list[tf.Tensor], tick: tf.Tensor
    ) -> None:
        """Writes rows [ticks, B, ...] to their variables from `tick` on."""
        if xla.on_gpu():
            self._write_windows(variables, rows, tick)
            return
        index = self._index(tick + tf.range(rows[0].shape[0])[:, None], tf.range(self._n_envs))
        for variable, new in zip(variables, rows, strict=True):
            if new.shape.num_elements():
                variable.scatter_nd_update(index[..., None], tf.cast(new, variable.dtype))

    def _write_windows(
        self, variables: list[tf.Variable], rows: list[tf.Tensor], tick: tf.Tensor
    ) -> None:
        """Writes the rows as slices, since a deterministic scatter on a GPU sorts what it writes.

        The rows may wrap around, so they lie in two windows: one at `tick`, and one at the start.
        A CPU would pass over the whole replay for each window.
        """
        n_rows, first = rows[0].shape[0] * self._n_envs, self._index(tick, 0)
        n_stored = self._capacity * self._n_envs
        for start in (tf.minimum(first, n_stored - n_rows), 0):
            source = (start + tf.range(n_rows) - first) % n_stored
            is_new, source = source < n_rows, source % n_rows
            for variable, new in zip(variables, rows, strict=True):
                if new.shape.num_elements():
                    new = tf.gather(merge_time(tf.cast(new, variable.dtype)), source)
                    corner = tf.pad([start], [[0, new.shape.rank - 1]])
                    # With tf.slice, XLA would compile again for each value of the tick.
                    old = dynamic_slice(variable, corner, new.shape)
                    window = tf.where(
                        tf.reshape(is_new, [-1, *[1] * (new.shape.rank - 1)]), new, old
                    )
                    variable.assign(dynamic_update_slice(variable, window, corner))

    def variables(self) -> dict[str, tf.Variable]:
        return named_leaves(self._rows)

    def _oldest(self, head: tf.Tensor) -> tf.Tensor:
        return tf.maximum(head + 1 - self._capacity, 0)

    def _index(self, tick: tf.Tensor, env: tf.Tensor) -> tf.Tensor:
        return tick % self._capacity * self._n_envs + env


def _stored_as(example: tf.Tensor) -> tf.DType:
    """TensorFlow has no int32 variables on a GPU."""
    return tf.int64 if example.dtype == tf.int32 else example.dtype
