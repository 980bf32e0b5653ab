"""Stateless randomness: every draw is a function of (seed, stream, step)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import tensorflow as tf

_ODD_MULTIPLIER = 0x2C1B3C6D


@dataclass(frozen=True)
class Seed:
    """A source of random numbers for one moment of a batch of environments.

    The same seed always gives the same numbers: use `fold` for each independent draw.
    """

    stream: tf.Tensor | int
    tick: tf.Tensor | int = 0
    batch_size: int = 1

    @property
    def key(self) -> tf.Tensor:
        """The seed in the form that `tf.random.stateless_*` takes."""
        return tf.stack([tf.cast(self.stream, tf.int32), tf.cast(self.tick, tf.int32)])

    def fold(self, label: tf.Tensor | int) -> Seed:
        """Returns an independent seed for each whole number `label`."""
        # The generator scrambles its key, so streams need only be distinct. Integer mixing does
        # that without compiling one more copy of the generator, as `tf.random.fold_in` would.
        mixed = (tf.cast(self.stream, tf.int32) + 1) * _ODD_MULTIPLIER
        mixed = tf.bitwise.bitwise_xor(mixed, tf.bitwise.right_shift(mixed, 15))
        return replace(self, stream=mixed * _ODD_MULTIPLIER + tf.cast(label, tf.int32))

    def uniform(self, *shape: int) -> tf.Tensor:
        """Draws [B, *shape] numbers from [0, 1)."""
        return tf.random.stateless_uniform([self.batch_size, *shape], self.key, alg="philox")


def below(draws: tf.Tensor, limit: tf.Tensor | int) -> tf.Tensor:
    """Turns draws from [0, 1) into whole numbers from 0 to `limit` - 1."""
    return tf.minimum(tf.cast(draws * tf.cast(limit, tf.float32), tf.int32), limit - 1)
