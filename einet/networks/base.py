"""What the learner asks of a Q-network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from einet.networks.layers import to_unit_range
from einet.networks.weights import Layout, Parameters, Weights
from einet.problem.spec import Spec
from einet.problem.types import NO_PICK, Action, Observation


class Network(ABC):
    """Q-values for the phases of a step.

    Acting goes phase by phase: `begin`, then `q_values` and `add_pick` in turn, passing along a
    *memo* of the step so far. Learning knows all picks and asks `chosen_q` for just their values.
    """

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> Parameters:
        """Random common weights and one parameter set."""

    @abstractmethod
    def begin(self, parameters: Parameters, observation: Observation) -> Any:
        """The memo of a step in which nothing is picked yet."""

    @abstractmethod
    def q_values(self, parameters: Parameters, memo: Any, phase: tf.Tensor) -> tf.Tensor:
        """[B, N, C]. Entries that cannot be chosen are finite but mean nothing."""

    @abstractmethod
    def add_pick(
        self,
        parameters: Parameters,
        memo: Any,
        phase: tf.Tensor,
        pick: tf.Tensor,
        command: tf.Tensor,
    ) -> Any:
        """The memo after this phase's pick [B] and command [B]."""

    @abstractmethod
    def chosen_q(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        """[B, K]: what `q_values` gave for each pick and command when it was made."""

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.initial(np.random.default_rng(0)), self.spec.n_picks)

    def initial_weights(self, seed: int) -> Weights:
        return self.layout.pack(self.initial(np.random.default_rng(seed)))

    def initial_scales(self) -> Any:
        return ()

    def begin_values(self, parameters: Parameters, observation: Observation) -> tf.Tensor:
        """`q_values` of the first phase."""
        return self.q_values(parameters, self.begin(parameters, observation), tf.constant(0))

    def scaled(self, observation: Observation) -> Observation:
        items, context, mask, context_mask, _ = observation
        return observation._replace(
            items=to_unit_range(items, mask, self.spec.item_bounds),
            context=to_unit_range(context, context_mask, self.spec.context_bounds),
        )


class _StepSoFar(NamedTuple):
    observation: Observation
    action: Action


class WholeStateNetwork(Network):
    """A network that shares no work between phases: each is a pass over the whole state."""

    @abstractmethod
    def forward(
        self, sets: Any, observation: Observation, action: Action, made: tf.Tensor
    ) -> tf.Tensor:
        """[P, B, N, C] for P phases; `made` [P, B, K] marks the picks that precede each."""

    def begin(self, parameters: Parameters, observation: Observation) -> _StepSoFar:
        zeros = tf.zeros([tf.shape(observation.items)[0], self.spec.n_picks], tf.int32)
        return _StepSoFar(self.scaled(observation), Action(zeros + NO_PICK, zeros))

    def q_values(self, parameters: Parameters, memo: _StepSoFar, phase: tf.Tensor) -> tf.Tensor:
        made = (memo.action.picks != NO_PICK)[None]
        return self.forward(parameters.of_phase(phase[None]), *memo, made)[0]

    def add_pick(
        self,
        parameters: Parameters,
        memo: _StepSoFar,
        phase: tf.Tensor,
        pick: tf.Tensor,
        command: tf.Tensor,
    ) -> _StepSoFar:
        now = tf.range(self.spec.n_picks) == phase
        picks = tf.where(now, pick[:, None], memo.action.picks)
        commands = tf.where(now, command[:, None], memo.action.commands)
        return memo._replace(action=Action(picks, commands))

    def chosen_q(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        earlier = np.tri(self.spec.n_picks, k=-1, dtype=bool)  # [phase, pick]
        made = (action.picks != NO_PICK)[None] & earlier[:, None]
        q = self.forward(parameters.phase, self.scaled(observation), action, made)  # [K, B, N, C]
        picks = tf.one_hot(tf.transpose(action.picks), tf.shape(q)[2])
        commands = tf.one_hot(tf.transpose(action.commands), self.spec.n_commands)
        return tf.transpose(tf.reduce_sum(q * picks[..., None] * commands[:, :, None], [2, 3]))


class Table:
    """Given values [B, N, C] in the place of a network, the same in every phase."""

    def __init__(self, spec: Spec, values: tf.Tensor) -> None:
        self.spec = spec
        self._values = values

    def begin(self, *_: Any) -> tuple[()]:
        return ()

    add_pick = begin

    def q_values(self, *_: Any) -> tf.Tensor:
        return self._values
