"""Stateless randomness: every draw is a function of (seed, stream, tick).

The generator is SplitMix64 (Steele, Lea and Flood, 2014). XLA makes one small kernel of it,
where each `tf.random.stateless_*` call becomes a dozen that are slow to compile.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import IntEnum

from einet.core import lazy_tf as tf

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_MIXING = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)  # shifts and multipliers
_FLOAT_BITS = 24
_HALF_A_DRAW = 2.0**-25  # keeps draws, which may be 0, away from the ends


class Stream(IntEnum):
    """The independent sources of randomness under one seed."""

    START = 0
    PLAY = 1
    LEARN = 2
    TEST = 3
    EVALUATE = 4
    COLLECT = 5
    REPLICA = 6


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
        return tf.cast(_shift(_output(self._state, tf.range(2)), 33), tf.int32)

    def fold(self, label: tf.Tensor | int) -> Seed:
        """Returns an independent seed for each whole number `label`."""
        return replace(self, stream=_output(self.stream, label))

    def batch(self, size: int) -> Seed:
        """Returns the same seed for a batch of another size."""
        return replace(self, batch_size=size)

    def uniform(self, *shape: int) -> tf.Tensor:
        """Draws [B, *shape] numbers from [0, 1)."""
        # Each row's start is found first, or TensorFlow would fold all positions into one constant.
        size = math.prod(shape)
        starts = _advanced(self._state, tf.range(self.batch_size) * size)
        bits = _output(starts[:, None], tf.range(size))
        whole = tf.cast(_shift(bits, 64 - _FLOAT_BITS), tf.int32)
        return tf.reshape(tf.cast(whole, tf.float32), [self.batch_size, *shape]) / 2**_FLOAT_BITS

    @property
    def _state(self) -> tf.Tensor:
        return _output(self.stream, -2 - self.tick)  # negative, so that no label meets a tick


def folded(stream: int, *labels: int) -> int:
    """Returns the stream that `Seed.fold` gives for each label in turn, without TensorFlow."""
    for label in labels:
        stream = (int(stream) + (label + 1) * _GOLDEN_GAMMA) % 2**64
        for shift, multiplier in _MIXING:
            stream = (stream ^ stream >> shift) * multiplier % 2**64
    return stream


def whole_seed(stream: int) -> int:
    """Returns `Seed(stream).key[0]`, which seeds a simulator, without TensorFlow."""
    return folded(stream, -2, 0) >> 33


def below(draws: tf.Tensor, limit: tf.Tensor | int) -> tf.Tensor:
    """Turns draws from [0, 1) into whole numbers from 0 to `limit` - 1."""
    return tf.minimum(tf.cast(draws * tf.cast(limit, tf.float32), tf.int32), limit - 1)


def normal(draws: tf.Tensor) -> tf.Tensor:
    """Turns draws from [0, 1) into standard normal ones."""
    return 2**0.5 * tf.math.erfinv(2 * draws - 1 + 2 * _HALF_A_DRAW)


def _output(state: tf.Tensor | int, index: tf.Tensor | int) -> tf.Tensor:
    """Returns output number `index`, counted from 0, of the generator that starts at `state`."""
    bits = _advanced(state, index + 1)
    for shift, multiplier in _MIXING:
        bits = tf.bitwise.bitwise_xor(bits, _shift(bits, shift))
        bits = bits * multiplier if multiplier != 1 else bits
    return bits


def _advanced(state: tf.Tensor | int, steps: tf.Tensor | int) -> tf.Tensor:
    """Returns the generator's state after so many outputs."""
    if isinstance(steps, int):
        return tf.cast(state, tf.uint64) + tf.constant(steps * _GOLDEN_GAMMA % 2**64, tf.uint64)
    return tf.cast(state, tf.uint64) + tf.cast(tf.cast(steps, tf.int64), tf.uint64) * _GOLDEN_GAMMA


def _shift(bits: tf.Tensor, places: int) -> tf.Tensor:
    return tf.bitwise.right_shift(bits, tf.constant(places, tf.uint64))
