"""Loops that are traced once and compile with XLA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

Carry = TypeVar("Carry")
Output = TypeVar("Output")


def xla(function: Callable[..., Output], *example: Any) -> Callable[..., Output]:
    """Traces `function` now, for arguments like `example`. Its first call compiles it."""
    return tf.function(function, jit_compile=True, autograph=False).get_concrete_function(*example)


def repeat(body: Callable[[Carry, tf.Tensor], Carry], carry: Carry, length: int) -> Carry:
    """Runs `carry = body(carry, i)` for i in range(length)."""
    if length == 0:
        return carry
    if length == 1:
        return body(carry, tf.constant(0))
    _, carry = tf.while_loop(
        lambda i, _: i < length,
        lambda i, carry: (i + 1, _keep_shapes(carry, body(carry, i))),
        (tf.constant(0), carry),
    )
    return carry


def scan(
    body: Callable[[Carry, tf.Tensor], tuple[Carry, Output]],
    carry: Carry,
    length: int,
    like: Output,
) -> tuple[Carry, Output]:
    """Runs `carry, output = body(carry, i)` and stacks the outputs, which resemble `like`."""

    def write(loop: tuple[Carry, list[Any]], i: tf.Tensor) -> tuple[Carry, list[Any]]:
        carry, output = body(loop[0], i)
        leaves = tf.nest.flatten(output)
        return carry, [array.write(i, leaf) for array, leaf in zip(loop[1], leaves, strict=True)]

    arrays = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in tf.nest.flatten(like)]
    carry, arrays = repeat(write, (carry, arrays), length)
    return carry, tf.nest.pack_sequence_as(like, [array.stack() for array in arrays])


def _keep_shapes(before: Carry, after: Carry) -> Carry:
    """Restores static sizes that shape inference lost on the way through a loop's body."""
    for old, new in zip(tf.nest.flatten(before), tf.nest.flatten(after), strict=True):
        if isinstance(new, tf.Tensor):
            new.set_shape(old.shape)
    return after
