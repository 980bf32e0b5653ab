"""A policy's weights as named arrays, the form in which they are stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from einet.networks.weights import Layout, Weights


class Snapshot(NamedTuple):
    """All that acting needs: weights, and the reward that their Q-values leave out."""

    weights: Weights
    mean_reward: tf.Tensor

    def q_offset(self, gamma: float) -> tf.Tensor:
        """What to add to the network's output to get Q. Rewards are not centred if gamma is 1."""
        return self.mean_reward / (1 - gamma if gamma < 1 else 1)

    def to_arrays(self, layout: Layout) -> dict[str, np.ndarray]:
        return {**layout.to_arrays(self.weights), "mean_reward": self.mean_reward.numpy()}

    @classmethod
    def from_arrays(cls, layout: Layout, arrays: Mapping[str, np.ndarray]) -> Snapshot:
        return cls(layout.from_arrays(arrays), tf.constant(arrays["mean_reward"]))
