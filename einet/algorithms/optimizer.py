"""Adam (Kingma and Ba, 2015) as a pure function, so that its state is data like any other.

Muon is a variant of its step.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from einet.algorithms import muon
from einet.networks.weights import Layout, Weights, tie

_BETA_1 = 0.9
_BETA_2 = 0.999


class Adam(NamedTuple):
    """Weights, with the moments of their gradient."""

    weights: Weights
    mean: Weights
    square: Weights
    updates: tf.Tensor

    @classmethod
    def initial(cls, weights: Weights) -> Adam:
        zeros = Weights(*map(tf.zeros_like, weights))
        return cls(weights, zeros, zeros, tf.constant(0, tf.int64))

    def tied_step(
        self,
        gradient: Weights,
        leaders: tf.Tensor,
        max_norm: float,
        rate: tf.Tensor,
        epsilon: float,
        muon_for: Layout | None = None,
    ) -> Adam:
        """Sums the gradients of the phases that share a parameter set, clips, and takes a step."""
        gradient, norm = tie(gradient, leaders)
        if max_norm:
            shrink = max_norm / tf.maximum(norm, max_norm)
            gradient = Weights(*(part * shrink for part in gradient))
        return self.step(gradient, rate, epsilon, muon_for)

    def step(
        self, gradient: Weights, rate: tf.Tensor, epsilon: float, muon_for: Layout | None = None
    ) -> Adam:
        """Takes a step of Adam. If `muon_for` gives the weights' layout, matrices move by Muon."""
        updates = self.updates + 1
        t = tf.cast(updates, tf.float32)
        unbiased = tf.sqrt(1 - _BETA_2**t) / (1 - _BETA_1**t)
        each = tf.nest.map_structure
        mean = each(_toward, self.mean, gradient)
        square = each(lambda v, g: v + (1 - _BETA_2) * (g * g - v), self.square, gradient)
        direction = each(lambda m, v: unbiased * m / (tf.sqrt(v) + epsilon), mean, square)
        if muon_for:
            ahead = each(_toward, mean, gradient)  # Nesterov's momentum
            direction = muon.direction(ahead, direction, muon_for)
        return Adam(each(lambda w, d: w - rate * d, self.weights, direction), mean, square, updates)


def _toward(mean: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    return mean + (1 - _BETA_1) * (gradient - mean)
