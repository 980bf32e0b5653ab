"""Matches items with targets. Each item is used at most once, and each target up to its capacity.

Weights are [B, N, U], with -inf for a pair that is not allowed. A matching is [B, N]: each item's
target, or -1.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from einet.core.tensors import at_picks
from einet.core.types import NO_PICK
from einet.core.xla import until

_NONE = np.finfo(np.float32).min  # stands for -inf, which ONNX's maximum turns into this
_TOLERANCE = 1e-5  # of the largest weight; rounding must not make a cycle look like a gain


def greedy(weights: tf.Tensor) -> tf.Tensor:
    """Takes the heaviest free pair again and again, which earns at least half of the optimum.

    Every capacity is 1. All pairs that are heaviest in both their row and their column go in one
    round (Preis, 1999).
    """
    items = tf.range(tf.shape(weights)[1])

    def one_round(state: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        weights, matching = state
        wanted, suitor = tf.argmax(weights, -1, tf.int32), tf.argmax(weights, 1, tf.int32)
        mutual = (at_picks(suitor, wanted) == items) & (tf.reduce_max(weights, 2) > _NONE)
        gone = tf.reduce_any(as_mask(tf.where(mutual, wanted, NO_PICK), weights), 1, True)
        left = tf.where(mutual[..., None] | gone, -np.inf, weights)
        return left, tf.where(mutual, wanted, matching)

    # Every round matches at least one pair, as long as any is left.
    most = min(weights.shape[1:]) if weights.shape[1:].is_fully_defined() else None
    start = weights, _empty(weights)
    return until(lambda state: ~tf.reduce_any(state[0] > _NONE), one_round, start, most)[1]


def optimal(
    weights: tf.Tensor, most: tf.Tensor | int, can_stop: bool, capacity: tf.Tensor | float = 1.0
) -> tf.Tensor:
    """Returns the heaviest matching of `most` pairs or, with `can_stop`, of up to that many.

    Augmenting the best matching of k pairs along its best path gives the best of k + 1. The paths
    are found by Bellman and Ford's method, so that a round is a few operations on whole matrices.
    """
    scale = tf.reduce_max(tf.where(weights > _NONE, tf.abs(weights), 0.0), [1, 2])[:, None]
    targets = tf.range(tf.shape(weights)[2])

    def grow(size: tf.Tensor, matching: tf.Tensor, room: tf.Tensor, _: Any) -> tuple[Any, ...]:
        gain, source = _best_paths(weights, matching, _TOLERANCE * scale)
        gain = tf.where(room < 1, -np.inf, gain)
        found = tf.reduce_max(gain, 1) > (0 if can_stop else _NONE)
        end = tf.where(found, tf.argmax(gain, -1, tf.int32), NO_PICK)
        room -= tf.cast(targets == end[:, None], tf.float32)
        return size + 1, _augmented(matching, source, end), room, tf.reduce_any(found)

    room = capacity + tf.zeros_like(weights[:, 0])
    start = tf.constant(0), _empty(weights), room, tf.constant(True)
    return tf.while_loop(lambda size, *state: state[-1] & (size < most), grow, start)[1]


def optimal_by_scipy(
    weights: tf.Tensor, most: tf.Tensor | int, can_stop: bool, capacity: tf.Tensor | float = 1.0
) -> tf.Tensor:
    """Does what `optimal` does, much faster, but cannot be compiled or exported."""

    def solve(batch: np.ndarray, most: np.ndarray, capacities: np.ndarray) -> np.ndarray:
        matchings = []
        for each, own in zip(batch, capacities, strict=True):
            # Each place of a target is a column of its own.
            n_places = np.minimum(own, (each > -np.inf).sum(0)).astype(int)
            places = np.repeat(np.arange(len(own)), n_places.clip(1))
            found = _solve(np.where(own > 0, each, -np.inf)[:, places], int(most), can_stop)
            matchings.append(np.where(found == NO_PICK, NO_PICK, places[found]))
        return np.array(matchings, np.int32)

    arguments = [weights, most, capacity + tf.zeros_like(weights[:, 0])]
    return tf.ensure_shape(tf.numpy_function(solve, arguments, tf.int32), weights.shape[:2])


def as_mask(matching: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Returns a mask [B, N, U] that is true at the matched pairs."""
    return matching[..., None] == tf.range(tf.shape(like)[2])


def _solve(weights: np.ndarray, most: int, can_stop: bool) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment

    usable, (n_items, n_targets) = weights > (0 if can_stop else -np.inf), weights.shape
    huge = 1 + 4 * min(weights.shape) * float(np.abs(weights[usable]).max(initial=0))
    # Unless a step can stop, one more pair is worth more than any weights.
    table = np.where(usable, weights.astype(float) + (0 if can_stop else huge), 0)
    if most < min(weights.shape):  # columns that are better than any target draw the others off
        table = np.pad(table, [(0, 0), (0, n_items - most)], constant_values=3 * huge * most)
    matching = np.full(n_items, NO_PICK)
    for item, target in zip(*linear_sum_assignment(table, maximize=True), strict=True):
        if target < n_targets and usable[item, target]:
            matching[item] = target
    return matching


def _best_paths(
    weights: tf.Tensor, matching: tf.Tensor, tolerance: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the gain of the best alternating path to each target [B, U], and its last item.

    A path begins at an unmatched item. Each matched item on it gives up its target for the next.
    """
    n_targets, is_free = tf.shape(weights)[2], matching == NO_PICK
    rows = tf.range(tf.size(matching))
    held = tf.gather(
        tf.reshape(weights, [-1]), rows * n_targets + tf.maximum(tf.reshape(matching, [-1]), 0)
    )
    held = tf.reshape(held, tf.shape(matching))
    first_of_row = n_targets * tf.range(tf.shape(weights)[0])[:, None] + tf.maximum(matching, 0)

    def relax(rounds: Any, gain: Any, source: Any, at_item: Any, moved: Any) -> tuple[Any, ...]:
        if weights.shape.is_fully_defined():  # XLA needs fixed sizes
            items, through = None, at_item[..., None] + weights
        else:  # Only the items whose paths have just improved can improve any others.
            items = tf.cast(tf.where(tf.reduce_any(moved, 0))[:, 0], tf.int32)
            through = tf.gather(at_item, items, axis=1)[..., None] + tf.gather(
                weights, items, axis=1
            )
        best, via = tf.reduce_max(through, 1), tf.argmax(through, 1, tf.int32)
        better = (best > gain + tolerance) & (best > _NONE)
        gain = tf.where(better, best, gain)
        source = tf.where(better, via if items is None else tf.gather(items, via), source)
        following = tf.where(is_free, 0.0, tf.gather(tf.reshape(gain, [-1]), first_of_row) - held)
        return rounds - 1, gain, source, following, following > at_item

    def goes_on(rounds: tf.Tensor, *state: tf.Tensor) -> tf.Tensor:
        return (rounds > 0) & tf.reduce_any(state[-1])

    zeros, at_item = tf.zeros_like(weights[:, 0]), tf.where(is_free, 0.0, -np.inf)
    start = n_targets, zeros - np.inf, tf.cast(zeros, tf.int32), at_item, is_free
    return tf.while_loop(goes_on, relax, start)[1:3]


def _augmented(matching: tf.Tensor, source: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    """Follows the path back from the target `end` [B], or -1, giving each item its new target."""
    items = tf.range(tf.shape(matching)[1])

    def back(steps: tf.Tensor, matching: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, ...]:
        item, goes_on = at_picks(source, target), target != NO_PICK
        freed = tf.where(goes_on, at_picks(matching, item), NO_PICK)
        return steps - 1, tf.where(goes_on & (items == item), target, matching), freed

    def unfinished(steps: tf.Tensor, _: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return (steps > 0) & tf.reduce_any(target != NO_PICK)

    return tf.while_loop(unfinished, back, (tf.shape(source)[1], matching, end[:, None]))[1]


def _empty(weights: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(weights[..., 0], tf.int32) + NO_PICK
