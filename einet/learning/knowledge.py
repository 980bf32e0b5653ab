"""What a learner has learnt, and the running means that follow its data and its weights."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from einet.config.config import Config
from einet.learning.adam import Adam
from einet.learning.episodes import Row
from einet.learning.snapshots import Snapshot
from einet.networks.base import Network
from einet.networks.scales import Scales
from einet.networks.weights import Parameters, Weights


class Knowledge(NamedTuple):
    """All but replay."""

    adam: Adam
    mean_reward: tf.Tensor
    target: Weights
    target_step: tf.Tensor  # when the target was copied
    average: Snapshot  # what is tested and deployed
    iterations: tf.Tensor
    leaders: tf.Tensor  # [K]; the first phase of each phase's parameter set
    scales: Any
    noise_scale: Any

    @classmethod
    def initial(cls, start: Snapshot) -> Knowledge:
        """Begins with one parameter set."""
        weights, mean_reward, *scales = start
        zero = tf.constant(0, tf.int64)
        leaders = tf.zeros(weights.phase.shape[:1], tf.int32)
        return cls(Adam.initial(weights), mean_reward, weights, zero, start, zero, leaders, *scales)

    @property
    def online(self) -> Snapshot:
        return Snapshot(self.adam.weights, self.mean_reward, self.scales, self.noise_scale)


def follow_data(knowledge: Knowledge, rows: Row, network: Network, config: Config) -> Knowledge:
    """Moves the mean reward and the scales after new sequences."""
    steps = tf.reduce_sum(tf.cast(rows.acted, tf.float32))
    surprise = tf.reduce_sum(rows.reward) - steps * knowledge.mean_reward
    rate = config.center_rate
    if rate and config.normalize:  # rewards may lie far from 0, so start at their mean
        rate = tf.where(knowledge.scales.reward.count > 0, rate, 1.0)
    mean_reward = knowledge.mean_reward + rate * surprise / tf.maximum(steps, 1.0)
    scales = _scales(knowledge.scales, rows, network, config) if config.normalize else ()
    return knowledge._replace(mean_reward=mean_reward, scales=scales)


def follow_weights(knowledge: Knowledge, step: tf.Tensor, config: Config) -> Knowledge:
    """Moves the average and the target network after the online weights."""
    iterations, online = knowledge.iterations + 1, knowledge.adam.weights
    # Early on the average spans only the last quarter or so of the iterations.
    rate = tf.maximum(config.average_rate, 4 / tf.cast(iterations + 3, tf.float32))
    average = _toward(knowledge.average, knowledge.online, rate)
    knowledge = knowledge._replace(iterations=iterations, average=average)
    if config.target_rate:
        return knowledge._replace(target=_toward(knowledge.target, online, config.target_rate))
    if not (period := config.update_target):
        return knowledge
    due = step // period > knowledge.target_step // period
    target, target_step = tf.nest.map_structure(
        lambda new, old: tf.where(due, new, old),
        (online, step),
        (knowledge.target, knowledge.target_step),
    )
    return knowledge._replace(target=target, target_step=target_step)


def _toward(old: Any, new: Any, rate: tf.Tensor | float) -> Any:
    return tf.nest.map_structure(lambda old, new: new + (1 - rate) * (old - new), old, new)


def _scales(scales: Scales, rows: Row, network: Network, config: Config) -> Scales:
    """The unit of Q is the spread that a return would have if rewards were independent."""
    steps: Row = tf.nest.map_structure(lambda x: x[:-1], rows)
    seen = network.measured(Parameters((), (), memory=steps.memory), steps.observation)
    reward = scales.reward.add(rows.reward[..., None], rows.acted)
    typical = reward.spread[0]
    if not config.center_rate:
        size = tf.sqrt(reward.variance + reward.mean**2)[0]
        typical = tf.where(size > 0, size, 1.0)
    horizon = 1 / max(1 - config.gamma**2, 1 / config.train_step)
    return Scales(
        items=scales.items.add(seen.items, seen.mask),
        context=scales.context.add(seen.context, seen.context_mask),
        reward=reward,
        unit=typical * horizon**0.5,
    )
