"""The pieces that the networks are made of."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from einet.core import lazy_tf as tf
from einet.core.spec import Bounds
from einet.core.types import Action

NEVER = -1e9  # the logit of what is not allowed; -inf would make gradients NaN where nothing is
_SHORT_SUM = 64  # up to this length XLA is quicker at a matrix product than at a running sum


class Dense(NamedTuple):
    """An affine map. With a leading axis of phases, it maps [P, ..., in] to [P, ..., out]."""

    kernel: tf.Tensor
    bias: tf.Tensor

    @classmethod
    def initial(cls, rng: np.random.Generator, n_in: int, n_out: int, gain: float = 1) -> Dense:
        return cls(kernel(rng, n_in, n_out, gain), np.zeros(n_out))

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        bias = self.bias
        if bias.shape.rank == 2:
            bias = bias[(slice(None), *[None] * (inputs.shape.rank - 2))]
        return project(inputs, self.kernel) + bias


class Lstm(NamedTuple):
    """An LSTM cell (Hochreiter and Schmidhuber, 1997). Its state joins the output and the cell."""

    gates: Dense  # maps the input; the caller applies it to all steps at once
    recurrent: tf.Tensor

    @classmethod
    def initial(cls, rng: np.random.Generator, n_in: int, width: int) -> Lstm:
        remember = np.repeat([0.0, 1.0, 0.0, 0.0], width)  # the forget gate begins mostly open
        return cls(Dense(kernel(rng, n_in, 4 * width), remember), kernel(rng, width, 4 * width))

    def step(self, state: tf.Tensor, gates: tf.Tensor) -> tf.Tensor:
        output, cell = tf.split(state, 2, -1)
        enter, keep, new, show = tf.split(gates + project(output, self.recurrent), 4, -1)
        cell = tf.sigmoid(keep) * cell + tf.sigmoid(enter) * tf.tanh(new)
        return tf.concat([tf.sigmoid(show) * tf.tanh(cell), cell], -1)

    @staticmethod
    def output(state: tf.Tensor) -> tf.Tensor:
        return tf.split(state, 2, -1)[0]


def kernel(rng: np.random.Generator, n_in: int, n_out: int, gain: float = 1) -> np.ndarray:
    """Returns random weights that scale a signal by about `gain`."""
    return rng.normal(0, gain / np.sqrt(max(n_in, 1)), (n_in, n_out))


def project(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """Multiplies the last axis by a matrix, or by one matrix per leading phase."""
    if 0 in inputs.shape.as_list():  # ONNX cannot multiply what is empty
        return tf.zeros(tf.concat([tf.shape(inputs)[:-1], matrix.shape[-1:]], 0))
    shared = matrix.shape.rank == 2 or matrix.shape[0] == 1
    if shared and inputs.shape.is_fully_defined():
        # Unlike an einsum's, a plain product's gradient needs no transposed copy under XLA.
        n_in, n_out = matrix.shape[-2:]
        product = tf.reshape(inputs, [-1, n_in]) @ tf.reshape(matrix, [n_in, n_out])
        return tf.reshape(product, [*inputs.shape[:-1], n_out])
    rows = "abcde"[: inputs.shape.rank - 1]
    phases = "a" if matrix.shape.rank == 3 else ""
    return tf.einsum(f"{rows}i,{phases}io->{rows}o", inputs, matrix)


def for_each_phase(x: tf.Tensor, n_phases: int) -> tf.Tensor:
    """Repeats a tensor along a new first axis."""
    return tf.tile(x[None], [n_phases, *[1] * x.shape.rank])


def spread_over(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Appends axes of size 1 until `x` has the rank of `like`."""
    missing = like.shape.rank - x.shape.rank
    return x[(..., *[None] * missing)] if missing > 0 else x


def where_rows(mask: tf.Tensor, value: tf.Tensor, otherwise: tf.Tensor | float = 0) -> tf.Tensor:
    """Is like `tf.where`, but the mask has only the leading axes."""
    return tf.where(spread_over(mask, value), value, otherwise)


def swap_first(x: tf.Tensor) -> tf.Tensor:
    """Swaps the first two axes, as from [K, B, ...] to [B, K, ...]."""
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])


def uniform_over(mask: tf.Tensor, axis: int | list[int] = -1) -> tf.Tensor:
    """Gives the entries that are true equal probabilities. If none is, all get 0."""
    ones = tf.cast(mask, tf.float32)
    return ones / tf.maximum(tf.reduce_sum(ones, axis, keepdims=True), 1.0)


def masked_sum(elements: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Sums [..., M, H] over the M elements that the boolean mask [..., M] keeps."""
    return tf.reduce_sum(tf.where(mask[..., None], elements, 0.0), axis=-2)


def masked_mean(elements: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Is like `masked_sum`, but takes the mean. The mean of an empty set is 0."""
    count = tf.reduce_sum(tf.cast(mask, tf.float32), axis=-1, keepdims=True)
    return masked_sum(elements, mask) / tf.maximum(count, 1.0)


def average(values: tf.Tensor, mask: tf.Tensor, axis: int | None = None) -> tf.Tensor:
    """Returns the mean of the values that the mask keeps, or 0 if it keeps none."""
    total, count = masked_total(values, mask, axis)
    return total / tf.maximum(count, 1.0)


def masked_total(
    values: tf.Tensor, mask: tf.Tensor, axis: int | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the sum of the values that the mask keeps, and their number."""
    total = tf.reduce_sum(tf.where(mask, values, 0.0), axis)
    return total, tf.reduce_sum(tf.cast(mask, tf.float32), axis)


def sum_of_earlier(terms: tf.Tensor) -> tf.Tensor:
    """Returns, for each entry along the first axis, the sum of the entries before it."""
    k = terms.shape[0]
    if k > _SHORT_SUM:
        return tf.cumsum(terms, exclusive=True)
    earlier = np.tri(k, k=-1, dtype=np.float32)
    return tf.reshape(tf.matmul(earlier, tf.reshape(terms, [k, -1])), tf.shape(terms))


def picked_commands(action: Action, n_items: tf.Tensor | int, n_commands: int) -> tf.Tensor:
    """Returns [B, N, C], with 1 at each pick and its command."""
    picks, commands = tf.one_hot(action.picks, n_items), tf.one_hot(action.commands, n_commands)
    return tf.matmul(picks, commands, transpose_a=True)


def one_hot_choices(action: Action, n_items: int, n_columns: int) -> tf.Tensor:
    """Returns [K, B, N, columns], with 1 at each phase's pick and command."""
    item, command = map(tf.one_hot, map(tf.transpose, action), (n_items, n_columns))
    return item[..., None] * command[:, :, None]


def both_ways(links: tf.Tensor) -> tf.Tensor:
    """Joins the link from item i to j with the link from j to i, as [B, N, N, 2 L]."""
    return tf.concat([links, tf.transpose(links, [0, 2, 1, 3])], -1)


def linked(links: tf.Tensor) -> tf.Tensor:
    """Marks the pairs [..., N, N] that are linked. Features that are all 0 mean no link."""
    return tf.reduce_any(links != 0, -1)


def to_unit_range(features: tf.Tensor, mask: tf.Tensor, bounds: Bounds) -> tf.Tensor:
    """Scales bounded features to [-1, 1] and zeroes padding, whatever it held."""
    low, high = np.array(bounds.low), np.array(bounds.high)
    bounded = np.isfinite(low) & np.isfinite(high) & (low < high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    center, scale = np.float32((low + high) / 2), np.float32(2 / (high - low))
    return tf.where(mask[..., None], (features - center) * scale, 0.0)
