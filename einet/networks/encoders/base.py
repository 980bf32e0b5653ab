"""What an algorithm asks of an encoder."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from einet.core.seeds import Seed
from einet.core.spec import Spec
from einet.core.types import NO_PICK, Action, Memory, Observation
from einet.networks.layers import to_unit_range
from einet.networks.weights import Layout, Parameters, Weights


class Columns(NamedTuple):
    """What a head needs of each item: `number` columns of `width` numbers, as one flat vector."""

    number: int
    width: int = 1

    @property
    def size(self) -> int:
        return self.number * self.width

    def split(self, outputs: tf.Tensor) -> tf.Tensor:
        """[..., size] as [..., number, width]."""
        return tf.reshape(outputs, tf.concat([tf.shape(outputs)[:-1], list(self)], 0))

    def weighted_sum(self, outputs: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """[..., width]: the sum of all items' columns, each times its weight [..., N, number]."""
        rows = "kb"[4 - outputs.shape.rank :]
        return tf.einsum(f"{rows}nc,{rows}nca->{rows}a", weights, self.split(outputs))


class Encoder(ABC):
    """Gives each item `columns.size` outputs in each phase of a step, for a head to read.

    Acting goes phase by phase: `begin`, then `outputs` and `add_pick` in turn, passing along a
    *cache* of the step so far. Learning knows all picks, and asks for all phases at once.

    An entry of `ENCODERS` is called with the spec, and by keyword with `columns`, the settings
    that the entry lists, and `sees_free_items`: whether an item's outputs may depend on other
    items that are not picked.

    Attributes:
        quicker_at_once: Whether `all_outputs` takes less time than going phase by phase.
    """

    quicker_at_once = False

    def __init__(self, spec: Spec, columns: Columns) -> None:
        self.spec = spec
        self.columns = columns
        self.n_sets = spec.n_picks  # of parameters, once no phases share

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> Parameters:
        """Random common weights and one parameter set."""

    @abstractmethod
    def begin(self, parameters: Parameters, observation: Observation) -> Any:
        """The cache of a step in which nothing is picked yet."""

    @abstractmethod
    def outputs(self, parameters: Parameters, cache: Any, phase: tf.Tensor) -> tf.Tensor:
        """[B, N, .], for the head. Entries that cannot be chosen are finite but mean nothing."""

    @abstractmethod
    def add_pick(
        self,
        parameters: Parameters,
        cache: Any,
        phase: tf.Tensor,
        pick: tf.Tensor,
        command: tf.Tensor,
    ) -> Any:
        """The cache after this phase's pick [B] and command [B]."""

    @abstractmethod
    def all_outputs(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        """[K, B, N, .]: the `outputs` of each phase of the action."""

    def picked_outputs(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        """[K, B, .]: those of the picked items alone, which some encoders find more cheaply."""
        outputs = self.all_outputs(parameters, observation, action)
        picks = tf.one_hot(tf.transpose(action.picks), tf.shape(outputs)[2])
        return tf.reduce_sum(outputs * picks[..., None], 2)

    def weighted_outputs(
        self, parameters: Parameters, observation: Observation, action: Action, weights: tf.Tensor
    ) -> tf.Tensor:
        """[K, B, .]: `columns.weighted_sum` of them all, which likewise may have a shortcut."""
        return self.columns.weighted_sum(self.all_outputs(parameters, observation, action), weights)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.initial(np.random.default_rng(0)), self.n_sets)

    def initial_weights(self, seed: int) -> Weights:
        return self.layout.pack(self.initial(np.random.default_rng(seed)))

    def initial_scales(self) -> Any:
        return ()

    def measured(self, parameters: Parameters, observation: Observation) -> Observation:
        """The features that the scales describe. Of `parameters` it reads only the memory."""
        return observation

    @property
    def input_spec(self) -> Spec:
        """That of `inputs`."""
        return self.spec

    def inputs(self, parameters: Parameters, observation: Observation) -> Observation:
        """The observation as the first layer reads it, after all wrappers."""
        return self.scaled(observation)

    def with_noise(self, parameters: Parameters, seed: Seed) -> Parameters:
        """One draw of the weights, if they are noisy."""
        return parameters

    def initial_memory(self, observation: Observation) -> Memory:
        """The memory with which episodes begin."""
        return Memory()

    def next_memory(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> Memory:
        """`parameters.memory` after one more step."""
        return parameters.memory

    def unroll(
        self, parameters: Parameters, observation: Observation, action: Action, acted: tf.Tensor
    ) -> Memory:
        """`parameters.memory` as these weights would have made it along sequences.

        `acted` is [T, B]; the others have these axes merged.
        """
        return parameters.memory

    def first_outputs(self, parameters: Parameters, observation: Observation) -> tf.Tensor:
        return self.outputs(parameters, self.begin(parameters, observation), tf.constant(0))

    def scaled(self, observation: Observation) -> Observation:
        """With bounded features scaled to [-1, 1], and padding zeroed."""
        items, context, mask, context_mask, *_ = observation
        if (pairs := observation.pairs) is not None:
            pairs = to_unit_range(
                pairs, mask[..., None] & context_mask[:, None], self.spec.pair_bounds
            )
        if (links := observation.links) is not None:  # not shifted, so that 0 stays no link
            size = np.maximum(*np.abs([self.spec.link_bounds.low, self.spec.link_bounds.high]))
            links /= np.where((size > 0) & np.isfinite(size), size, 1).astype(np.float32)
            links = tf.where((mask[..., None] & mask[:, None])[..., None], links, 0.0)
        return observation._replace(
            pairs=pairs,
            links=links,
            items=to_unit_range(items, mask, self.spec.item_bounds),
            context=to_unit_range(context, context_mask, self.spec.context_bounds),
        )


class _StepSoFar(NamedTuple):
    observation: Observation
    action: Action


class WholeStateEncoder(Encoder):
    """A network that shares no work between phases: each is a pass over the whole state."""

    @abstractmethod
    def forward(
        self, sets: Any, observation: Observation, action: Action, made: tf.Tensor
    ) -> tf.Tensor:
        """[P, B, N, .] for P phases; `made` [P, B, K] marks the picks that precede each."""

    def begin(self, parameters: Parameters, observation: Observation) -> _StepSoFar:
        zeros = tf.zeros([tf.shape(observation.items)[0], self.spec.n_picks], tf.int32)
        return _StepSoFar(self.scaled(observation), Action(zeros + NO_PICK, zeros))

    def outputs(self, parameters: Parameters, cache: _StepSoFar, phase: tf.Tensor) -> tf.Tensor:
        made = (cache.action.picks != NO_PICK)[None]
        return self.forward(parameters.of_phase(phase[None]), *cache, made)[0]

    def add_pick(
        self,
        parameters: Parameters,
        cache: _StepSoFar,
        phase: tf.Tensor,
        pick: tf.Tensor,
        command: tf.Tensor,
    ) -> _StepSoFar:
        now = tf.range(self.spec.n_picks) == phase
        picks = tf.where(now, pick[:, None], cache.action.picks)
        commands = tf.where(now, command[:, None], cache.action.commands)
        return cache._replace(action=Action(picks, commands))

    def all_outputs(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        made = self.made_before(action)
        return self.forward(parameters.phase, self.scaled(observation), action, made)

    def made_before(self, action: Action) -> tf.Tensor:
        """[phase, B, pick]."""
        earlier = np.tri(self.spec.n_picks, k=-1, dtype=bool)
        return (action.picks != NO_PICK)[None] & earlier[:, None]
