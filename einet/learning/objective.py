"""The loss of a minibatch."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from einet.learning import acting
from einet.learning.agents import IterativeSelect
from einet.learning.episodes import Row
from einet.learning.returns import Returns
from einet.networks.weights import Parameters
from einet.problem.types import Action


class Examples(NamedTuple):
    """Steps with their regression targets."""

    rows: Row  # [B]
    target: Returns  # [B, K]
    importance: Any = ()  # [B]; if replay has priorities


class Objective:
    """A batch is single steps in any order, or for an LSTM sequences of `n_steps`, time first."""

    def __init__(self, agent: IterativeSelect, n_steps: int) -> None:
        self._n_steps = n_steps
        self._agent = agent
        self._network = agent.network
        self._config = agent.config

    def unit(self, scales: Any) -> tf.Tensor | float:
        """What errors are measured in, so that their size does not depend on that of rewards."""
        return scales.unit if scales and not self._network.head.atoms else 1.0

    def loss(self, parameters: Parameters, batch: Examples) -> tuple[tf.Tensor, tf.Tensor]:
        """The sum of the losses of the picks that have a target, and their number."""
        predicted, target = self.predict(parameters, batch.rows), batch.target
        if self._network.head.atoms:
            losses = cross_entropy(predicted, target.value)
        else:
            error = tf.where(target.known, predicted - target.value, 0.0)
            limit = self._config.huber
            losses = huber(error, limit * self.unit(parameters.scales)) if limit else error**2
        if isinstance(batch.importance, tf.Tensor):
            losses *= batch.importance[:, None]
        return total_of(losses, target.known)

    def errors(self, parameters: Parameters, batch: Examples) -> tf.Tensor:
        """[B]: the mean over a step's picks of |error|, or of the divergence of distributions."""
        predicted, (target, known) = self.predict(parameters, batch.rows), batch.target
        if self._network.head.atoms:
            each = cross_entropy(predicted, target) + tf.reduce_sum(
                tf.math.xlogy(target, target), -1
            )
        else:
            each = (predicted - target) / self.unit(parameters.scales)
        total, count = total_of(tf.abs(each), known, axis=1)
        return total / tf.maximum(count, 1.0)

    def predict(self, parameters: Parameters, rows: Row) -> tf.Tensor:
        """The Q-value, or the logits, of each pick: [B, K, ...]."""
        network, action = self._network, self._agent.learnt_action(rows)
        parameters = parameters.given(rows.memory)
        if self._config.memory == "lstm":
            acted = tf.reshape(rows.acted, [self._n_steps, -1])
            memory = network.unroll(parameters, rows.observation, rows.action, acted)
            parameters = parameters.given(memory)
        by_phase = Action(*map(tf.transpose, action))
        if not network.head.dueling:
            outputs = network.picked_outputs(parameters, rows.observation, action)
            return acting.swap_first(network.head.of_commands(outputs, by_phase.commands))
        hook = self._agent.hook
        allowed = acting.allowed_by_phase(network.spec, rows.observation, rows.action, hook)
        item, command = map(tf.one_hot, by_phase, (allowed.shape[2], network.head.n_columns))
        shares = item[..., None] * command[:, :, None] + network.head.shares(allowed)
        outputs = network.weighted_outputs(parameters, rows.observation, action, shares)
        return acting.swap_first(outputs if network.head.atoms else outputs[..., 0])


def huber(error: tf.Tensor, limit: tf.Tensor | float) -> tf.Tensor:
    """The squared error up to `limit`, and its tangent from there on."""
    size = tf.abs(error)
    return tf.where(size <= limit, error**2, limit * (2 * size - limit))


def cross_entropy(logits: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(probabilities * tf.nn.log_softmax(logits), -1)


def total_of(
    values: tf.Tensor, known: tf.Tensor, axis: int | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The sum of the values that are known, and their number."""
    total = tf.reduce_sum(tf.where(known, values, 0.0), axis)
    return total, tf.reduce_sum(tf.cast(known, tf.float32), axis)
