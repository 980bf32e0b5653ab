"""Networks that change what another network sees, or what its output means."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from einet.networks.base import Network
from einet.networks.layers import at_picks
from einet.networks.scales import Scales, needs_scaling
from einet.networks.weights import Parameters
from einet.problem.spec import Bounds, Spec
from einet.problem.types import Action, Observation


class _Wrapper(Network):
    """Has the weights of the network that `build` makes for `inner_spec`."""

    def __init__(self, build: Callable[[Spec], Network], spec: Spec) -> None:
        super().__init__(spec)
        self._inner = build(self.inner_spec(spec))
        self.layout = self._inner.layout

    def inner_spec(self, spec: Spec) -> Spec:
        return spec

    def shown(self, parameters: Parameters, observation: Observation) -> Observation:
        return observation

    def initial(self, rng: np.random.Generator) -> Parameters:
        return self._inner.initial(rng)

    def begin(self, parameters: Parameters, observation: Observation) -> Any:
        return self._inner.begin(parameters, self.shown(parameters, observation))

    def q_values(self, parameters: Parameters, memo: Any, phase: tf.Tensor) -> tf.Tensor:
        return self._inner.q_values(parameters, memo, phase)

    def add_pick(self, parameters: Parameters, memo: Any, *pick: tf.Tensor) -> Any:
        return self._inner.add_pick(parameters, memo, *pick)

    def chosen_q(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        return self._inner.chosen_q(parameters, self.shown(parameters, observation), action)


class Normalized(_Wrapper):
    """Standardizes features, and scales Q-values, by `parameters.scales`."""

    def inner_spec(self, spec: Spec) -> Spec:
        def standard(bounds: Bounds) -> Bounds:
            scaled = needs_scaling(bounds)
            low, high = np.where(scaled, -1, bounds.low), np.where(scaled, 1, bounds.high)
            return Bounds(tuple(low), tuple(high))

        items, context = standard(spec.item_bounds), standard(spec.context_bounds)
        return replace(spec, item_bounds=items, context_bounds=context)

    def initial_scales(self) -> Scales:
        return Scales.initial(self.spec)

    def shown(self, parameters: Parameters, observation: Observation) -> Observation:
        scales: Scales = parameters.scales
        return observation._replace(
            items=scales.items.standardize(observation.items, self.spec.item_bounds),
            context=scales.context.standardize(observation.context, self.spec.context_bounds),
        )

    def q_values(self, parameters: Parameters, memo: Any, phase: tf.Tensor) -> tf.Tensor:
        return parameters.scales.unit * super().q_values(parameters, memo, phase)

    def chosen_q(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        return parameters.scales.unit * super().chosen_q(parameters, observation, action)


class WithNothing(_Wrapper):
    """Adds an item N that stands for none: a stop, or no click. A feature of its own marks it."""

    def inner_spec(self, spec: Spec) -> Spec:
        bounds = Bounds((*spec.item_bounds.low, -1), (*spec.item_bounds.high, 1))
        return replace(spec, n_items=spec.n_items + 1, item_bounds=bounds, can_stop=False)

    def shown(self, parameters: Parameters, observation: Observation) -> Observation:
        items, _, mask, _, allowed = observation
        marker = np.eye(self.spec.item_bounds.size + 1, dtype=np.float32)[-1]
        items = tf.pad(items, [[0, 0], [0, 0], [0, 1]])
        return observation._replace(
            items=tf.concat([items, tf.zeros_like(items[:, :1]) + marker], 1),
            mask=tf.concat([mask, tf.ones_like(mask[:, :1])], 1),
            allowed=tf.concat([allowed, tf.ones_like(allowed[:, :1])], 1),
        )


class OnePass(_Wrapper):
    """Shows a network of one phase no picks: all K phases get the same Q-values."""

    def inner_spec(self, spec: Spec) -> Spec:
        return replace(spec, n_picks=1)

    def begin(self, parameters: Parameters, observation: Observation) -> tf.Tensor:
        return self._inner.begin_values(parameters, observation)

    def q_values(self, parameters: Parameters, memo: tf.Tensor, phase: tf.Tensor) -> tf.Tensor:
        return memo

    def add_pick(self, parameters: Parameters, memo: tf.Tensor, *pick: tf.Tensor) -> tf.Tensor:
        return memo

    def chosen_q(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        q = at_picks(self.begin(parameters, observation), action.picks)  # [B, K, C]
        return tf.reduce_sum(q * tf.one_hot(action.commands, self.spec.n_commands), -1)
