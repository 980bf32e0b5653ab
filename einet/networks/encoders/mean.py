"""The equivariant network of Song et al. (IJCAI 2019).

There are three sets: context, picked items with their one-hot commands, and free items. A layer
maps each element to leaky_relu(W_self * element + sum over sets of W_pool * mean(set) + b). The
last layer is linear, and gives each free item's outputs. Every weight belongs to a phase.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from einet.config.encoders import EncoderSettings, Needs
from einet.core import lazy_tf as tf
from einet.core.spec import Spec
from einet.core.tensors import at_picks
from einet.core.types import Action, Observation
from einet.networks.encoders.base import WholeStateEncoder
from einet.networks.layers import Dense, kernel, masked_mean, masked_sum, project
from einet.networks.weights import Parameters

_SLOPE = 0.1
_MOST_GROUPS = 6  # phases are learnt in at most so many groups, since each adds to compiling


class _SetMap(NamedTuple):
    """A layer's linear map for one set: W_self * element + W_pool * the sets' means + b."""

    own: tf.Tensor
    pooled: Dense

    def __call__(self, elements: tf.Tensor, means: tf.Tensor) -> tf.Tensor:
        return project(elements, self.own) + self.pooled(means)[:, :, None]


class _PhaseWeights(NamedTuple):
    hidden: list[list[_SetMap]]  # by layer, then by set: context, picked, free
    output: _SetMap


class MeanEncoder(WholeStateEncoder):
    """With `sees_free_items` off, the free items' mean is left out of every layer."""

    quicker_at_once = True

    class Settings(EncoderSettings):
        shared = "layers", "nwrk_expand"
        reads_edges = False
        can_ignore_free_items = True

        def needs(self, x: Any, spec: Spec) -> Needs:
            width = spec.item_bounds.size * x.nwrk_expand * (x.layers > 2)
            all_sets = (2 * spec.item_bounds.size + x.n_commands) * x.nwrk_expand
            return Needs(weights=max(x.layers - 3, 0) * all_sets**2, per_phase=x.n_items * width)

    @property
    def _n_pooled(self) -> int:
        return 3 if self.sees_free_items else 2

    def initial(self, rng: np.random.Generator) -> Parameters:
        def set_map(n_own: int, n_out: int) -> _SetMap:
            pooled = Dense.initial(rng, sum(widths[: self._n_pooled]), n_out, gain=0.5)
            return _SetMap(kernel(rng, n_own, n_out), pooled)

        n_features, n_commands = self.spec.item_bounds.size, self.spec.n_commands
        widths = [self.spec.context_bounds.size, n_features + n_commands, n_features]
        expanded = [width * self.config.nwrk_expand for width in widths]
        hidden = []
        for _ in range(self.config.layers - 2):
            hidden.append(list(map(set_map, widths, expanded)))
            widths = expanded
        return Parameters((), _PhaseWeights(hidden, set_map(widths[2], self.columns.size)))

    def forward(
        self, sets: _PhaseWeights, observation: Observation, action: Action, made: tf.Tensor
    ) -> tf.Tensor:
        return sets.output(*self._last_hidden(sets, observation, action, made))

    def all_outputs(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        groups = self._by_group(parameters, observation, action)
        return tf.concat([output(free, means) for output, free, means, _ in groups], 0)

    def picked_outputs(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        outputs = []
        for output, free, means, phases in self._by_group(parameters, observation, action):
            is_pick = tf.transpose(action.picks)[phases, :, None] == tf.range(tf.shape(free)[2])
            outputs.append(output(masked_sum(free, is_pick)[:, :, None], means)[:, :, 0])
        return tf.concat(outputs, 0)

    def _by_group(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> Iterator[tuple[_SetMap, tf.Tensor, tf.Tensor, slice]]:
        """Yields the output layer, its two inputs and their phases, for a few phases at a time.

        A group leaves out the picks that come after it, which halves the work on the picked set.
        """
        seen, made = self.scaled(observation), self.made_before(action)
        groups = np.array_split(range(self.n_sets), min(self.n_sets, _MOST_GROUPS))
        sizes, like = list(map(len, groups)), parameters.phase
        weights = zip(*(tf.split(x, sizes) for x in tf.nest.flatten(like)), strict=True)
        for group, leaves in zip(groups, weights, strict=True):
            sets, last = tf.nest.pack_sequence_as(like, leaves), group[-1]
            phases, earlier = slice(group[0], last + 1), Action(*(x[:, :last] for x in action))
            hidden = self._last_hidden(sets, seen, earlier, made[phases, :, :last])
            yield sets.output, *hidden, phases

    def _last_hidden(
        self, sets: _PhaseWeights, observation: Observation, action: Action, made: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs the hidden layers. Returns the free items [P, B, N, .] and the means [P, B, .]."""
        items, context, mask, context_mask, *_ = observation
        commands = tf.one_hot(action.commands, self.spec.n_commands)
        picked = tf.concat([at_picks(items, action.picks), commands], -1)
        is_pick = action.picks[..., None] == tf.range(tf.shape(items)[1])  # [B, K, N]
        free = mask & ~tf.reduce_any(is_pick & made[..., None], axis=2)  # [P, B, N]
        masks = [context_mask, made, free][: self._n_pooled]

        def means(elements: list[tf.Tensor]) -> tf.Tensor:
            return tf.concat(list(map(masked_mean, elements, masks)), -1)

        elements = [tf.tile(x[None], [made.shape[0], 1, 1, 1]) for x in (context, picked, items)]
        for layer in sets.hidden:
            pooled = means(elements)
            elements = [
                tf.nn.leaky_relu(set_map(x, pooled), _SLOPE)
                for set_map, x in zip(layer, elements, strict=True)
            ]
        return elements[2], means(elements)
