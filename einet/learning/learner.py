"""One iteration of learning: collect, store, targets, gradients, apply."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from einet.config.config import Config
from einet.learning import acting, schedules
from einet.learning.adam import Adam
from einet.learning.agents import IterativeSelect
from einet.learning.episodes import Row
from einet.learning.replay import Replay
from einet.learning.returns import Returns
from einet.learning.rollout import Rollout
from einet.learning.snapshots import Snapshot
from einet.loops import repeat
from einet.networks.scales import Scales
from einet.networks.weights import Weights, tie
from einet.problem.seeds import Seed
from einet.problem.types import Action, Observation


class Knowledge(NamedTuple):
    """What the learner has learnt, apart from replay."""

    adam: Adam
    mean_reward: tf.Tensor
    target: Weights
    target_step: tf.Tensor  # when the target was copied
    average: Snapshot  # what is tested and deployed
    iterations: tf.Tensor
    leaders: tf.Tensor  # [K]; the first phase of each phase's parameter set
    scales: Any

    @classmethod
    def initial(cls, start: Snapshot) -> Knowledge:
        """Begins with one parameter set."""
        weights, mean_reward, scales = start
        zero = tf.constant(0, tf.int64)
        leaders = tf.zeros(weights.phase.shape[:1], tf.int32)
        return cls(Adam.initial(weights), mean_reward, weights, zero, start, zero, leaders, scales)

    @property
    def online(self) -> Snapshot:
        return Snapshot(self.adam.weights, self.mean_reward, self.scales)


class Examples(NamedTuple):
    """Steps with their regression targets, in no order."""

    observation: Observation
    action: Action
    target: Returns  # [B, K]


class Learner:
    """Improves `Knowledge` from rollouts. It does not care where they come from."""

    def __init__(self, agent: IterativeSelect, config: Config, example: Row) -> None:
        self._agent = agent
        self._config = config
        self.layout = agent.network.layout
        self.replay = Replay(example, config.buffer_size)

    def learn(
        self, knowledge: Knowledge, fresh: Rollout, step: tf.Tensor, seed: Seed
    ) -> tuple[Knowledge, tf.Tensor]:
        """Learns from a rollout that is already stored, up to `seed.tick`. Returns the loss."""
        knowledge = self._track_reward(knowledge, fresh.rows)
        if self._config.normalize:
            knowledge = knowledge._replace(scales=self._track_scales(knowledge.scales, fresh.rows))
        examples = self.targets(knowledge, fresh, seed.fold(0))
        rate = schedules.learning_rate(self._config, step)
        batches = self._minibatches(examples.action.picks.shape[0], seed.fold(1))

        def update(carry: tuple[Adam, tf.Tensor], i: tf.Tensor) -> tuple[Adam, tf.Tensor]:
            adam, total = carry
            index = tf.gather(batches, i)
            batch = tf.nest.map_structure(lambda x: tf.gather(x, index), examples)
            loss, gradient = self.gradient(adam.weights, batch, knowledge.scales)
            return self.apply(adam, gradient, knowledge.leaders, rate), total + loss

        adam, total = repeat(update, (knowledge.adam, tf.constant(0.0)), batches.shape[0])
        return self._follow(knowledge._replace(adam=adam), step), total / batches.shape[0]

    def targets(self, knowledge: Knowledge, fresh: Rollout, seed: Seed) -> Examples:
        """Joins fresh and replayed sequences and computes their returns."""
        config = self._config
        weights = knowledge.target if config.update_target else knowledge.adam.weights
        parameters = self.layout.unpack(weights, knowledge.scales)

        def appraised(rows: Row) -> tuple[Row, tf.Tensor]:
            observation, action = _flatten_steps(rows)
            value = self._agent.decide(parameters, observation, acting.forced(action)).value
            return rows, tf.reshape(value, [config.rollout_steps, -1, *value.shape[1:]])

        parts = []
        if config.learn_from_fresh:
            # Acting has already appraised every phase with the online weights.
            parts.append(
                appraised(fresh.rows) if config.update_target else (fresh.rows, fresh.value)
            )
        if config.replay_sequences:
            draw = seed.batch(config.replay_sequences)
            parts.append(appraised(self.replay.sample(seed.tick, config.rollout_steps, draw)))
        rows, values = tf.nest.map_structure(lambda *part: tf.concat(part, 1), *parts)
        returns = self._agent.targets(parameters, rows, values, knowledge.mean_reward)
        rows = rows._replace(action=self._agent.learnt_action(rows))
        return Examples(*_flatten_steps(rows), Returns(*map(_merge_time, returns)))

    def gradient(
        self, weights: Weights, batch: Examples, scales: Any = ()
    ) -> tuple[tf.Tensor, Weights]:
        """The mean squared error of the chosen Q-values, and its gradient for each phase."""
        with tf.GradientTape() as tape:
            tape.watch(weights)
            q = self._agent.network.chosen_q(
                self.layout.unpack(weights, scales), batch.observation, batch.action
            )
            total, count = squared_error(q, batch.target)
            loss = total / tf.maximum(count, 1.0)
            in_units = loss / scales.unit**2 if scales else loss
        return loss, tape.gradient(in_units, weights, unconnected_gradients="zero")

    def apply(self, adam: Adam, gradient: Weights, leaders: tf.Tensor, rate: tf.Tensor) -> Adam:
        """Ties the phases that share a parameter set, clips, and takes one step."""
        gradient, norm = tie(gradient, leaders)
        if limit := self._config.max_grad_norm:
            gradient = Weights(*(part * (limit / tf.maximum(norm, limit)) for part in gradient))
        return adam.step(gradient, rate, self._config.adam_ep)

    def _minibatches(self, n_examples: int, seed: Seed) -> tf.Tensor:
        """[updates, batch] indices; a pass that does not come out even wraps around."""
        size = min(self._config.batch_size, n_examples)
        passes = self._config.update_passes
        if size == n_examples:
            return tf.tile(tf.range(size)[None], [passes, 1])
        order = tf.argsort(seed.batch(passes).uniform(n_examples))
        return tf.reshape(tf.concat([order, order[:, : -n_examples % size]], 1), [-1, size])

    def _track_reward(self, knowledge: Knowledge, rows: Row) -> Knowledge:
        steps = tf.reduce_sum(tf.cast(rows.acted, tf.float32))
        surprise = tf.reduce_sum(rows.reward) - steps * knowledge.mean_reward
        rate = self._config.center_rate
        if rate and self._config.normalize:  # rewards may lie far from 0, so start at their mean
            rate = tf.where(knowledge.scales.reward.count > 0, rate, 1.0)
        change = rate * surprise / tf.maximum(steps, 1.0)
        return knowledge._replace(mean_reward=knowledge.mean_reward + change)

    def _track_scales(self, scales: Scales, rows: Row) -> Scales:
        """The unit of Q is the spread that a return would have if rewards were independent."""
        config, seen = self._config, tf.nest.map_structure(lambda x: x[:-1], rows.observation)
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

    def _follow(self, knowledge: Knowledge, step: tf.Tensor) -> Knowledge:
        """Moves the average and the target network after the online weights."""
        iterations = knowledge.iterations + 1
        # Early on the average spans only the last quarter or so of the iterations.
        rate = tf.maximum(self._config.average_rate, 4 / tf.cast(iterations + 3, tf.float32))
        average = tf.nest.map_structure(
            lambda old, new: new + (1 - rate) * (old - new), knowledge.average, knowledge.online
        )
        knowledge = knowledge._replace(iterations=iterations, average=average)
        if not (period := self._config.update_target):
            return knowledge
        due = step // period > knowledge.target_step // period
        target, target_step = tf.nest.map_structure(
            lambda new, old: tf.where(due, new, old),
            (knowledge.adam.weights, step),
            (knowledge.target, knowledge.target_step),
        )
        return knowledge._replace(target=target, target_step=target_step)


def squared_error(q: tf.Tensor, target: Returns) -> tuple[tf.Tensor, tf.Tensor]:
    """The sum of the squared errors of the picks that have a target, and their number."""
    error = tf.where(target.known, q - target.value, 0.0)
    return tf.reduce_sum(error**2), tf.reduce_sum(tf.cast(target.known, tf.float32))


def _flatten_steps(rows: Row) -> tuple[Observation, Action]:
    """The first T of [T + 1, B] rows, as [T * B]."""
    return tf.nest.map_structure(lambda x: _merge_time(x[:-1]), (rows.observation, rows.action))


def _merge_time(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]])
