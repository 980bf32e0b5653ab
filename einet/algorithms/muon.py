"""Muon (Jordan et al., 2024): a weight matrix moves along its momentum made orthogonal.

A gradient is dominated by a few directions. Giving all of them the same length lets the rare ones
be learnt too. It shares Adam's momentum, so it has no state of its own.
"""

from __future__ import annotations

import math

import tensorflow as tf

from einet.core import xla
from einet.networks.weights import Layout, Weights

_ITERATIONS = 5
_QUINTIC = 3.4445, -4.775, 2.0315
_NARROWEST = 8  # a narrower matrix reads features or gives outputs, where Adam does better
_SIZE = 0.2  # the root mean square of a typical step of Adam, so that one rate serves both
_LONGEST_PADDED = 256  # a larger matrix keeps a GPU busy on its own


def direction(momentum: Weights, otherwise: Weights, layout: Layout) -> Weights:
    """Returns the direction of a step.

    Matrices move along their orthogonalized `momentum`, and all other weights along `otherwise`.
    """
    examples, ahead, pieces = (
        tf.nest.flatten(x[:2]) for x in (layout.example, *map(layout.unpack, (momentum, otherwise)))
    )
    chosen = [i for i, x in enumerate(examples) if x.ndim == 2 and min(x.shape) >= _NARROWEST]
    found = _all_orthogonalized([ahead[i] for i in chosen])
    for i, matrix in zip(chosen, found, strict=True):
        pieces[i] = matrix * (_SIZE * math.sqrt(max(examples[i].shape)))
    n_common = len(tf.nest.flatten(layout.example.common))
    return Weights(*map(_joined, (pieces[:n_common], pieces[n_common:]), otherwise))


def orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    """Brings the singular values of [..., m, n] near 1, by Newton-Schulz iterations."""

    def iterate(x: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        (a, b, c), gram = _QUINTIC, tf.matmul(x, x, transpose_b=True)
        return a * x + (b * gram + c * (gram @ gram)) @ x

    wide = _turned_if_tall(matrix, matrix)  # so that the Gram matrix is the smaller one
    wide = tf.math.l2_normalize(wide, [-2, -1], epsilon=1e-30)
    return _turned_if_tall(xla.repeat(iterate, wide, _ITERATIONS, unroll=True), matrix)


def _all_orthogonalized(matrices: list[tf.Tensor]) -> list[tf.Tensor]:
    """Orthogonalizes matrices [..., m, n] of any shapes.

    On a GPU the small ones go together, padded with zeros, which the iterations leave as they are.
    """
    small = [i for i, x in enumerate(matrices) if max(x.shape[-2:]) <= _LONGEST_PADDED]
    found = {}
    if small and xla.on_gpu():
        found = dict(zip(small, _together([matrices[i] for i in small]), strict=True))
    return [found[i] if i in found else orthogonalized(x) for i, x in enumerate(matrices)]


def _together(matrices: list[tf.Tensor]) -> list[tf.Tensor]:
    stacks = [tf.reshape(_turned_if_tall(x, x), [-1, *sorted(x.shape[-2:])]) for x in matrices]
    rows, columns = (max(x.shape[axis] for x in stacks) for axis in (1, 2))
    padded = [
        tf.pad(x, [[0, 0], [0, rows - x.shape[1]], [0, columns - x.shape[2]]]) for x in stacks
    ]
    parts = tf.split(orthogonalized(tf.concat(padded, 0)), [x.shape[0] for x in stacks])
    return [
        tf.reshape(_turned_if_tall(part[:, : stack.shape[1], : stack.shape[2]], like), like.shape)
        for part, stack, like in zip(parts, stacks, matrices, strict=True)
    ]


def _turned_if_tall(matrix: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.linalg.matrix_transpose(matrix) if like.shape[-2] > like.shape[-1] else matrix


def _joined(pieces: list[tf.Tensor], like: tf.Tensor) -> tf.Tensor:
    """Lays arrays end to end along the last axis of the flat weights `like`."""
    lead = like.shape[:-1]
    flat = [tf.reshape(x, [*lead, x.shape[len(lead) :].num_elements()]) for x in pieces]
    return tf.concat(flat, -1) if flat else like
