"""An equivariant network that knows who is near whom, and is cheap to differentiate.

Once a step, each item gets an *embedding*, from sums of pair networks over the context and,
optionally, over the other items. Each pick then adds one term to every item's *relation* to the
picks. The *summary* of a phase comes from the mean embedding, the phase itself, and two sums over
the picks with their commands: of each alone, and of each with its relation to the others. Then

    outputs(item) = V(summary) + MLP(embedding + relation + summary).

No pooling follows the MLP, so a gradient needs it for the K chosen items only. Summary and MLP
are the per-phase parameter set; the rest is common.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from einet.config.config import Config
from einet.config.encoders import EncoderSettings, Needs
from einet.core import lazy_tf as tf
from einet.core.spec import Spec
from einet.core.tensors import at_picks
from einet.core.types import NO_PICK, Action, Observation
from einet.networks.encoders.base import Encoder
from einet.networks.layers import (
    Dense,
    both_ways,
    kernel,
    linked,
    masked_mean,
    masked_sum,
    project,
    sum_of_earlier,
    swap_first,
)
from einet.networks.weights import Parameters

# embedding_i = relu(W item_i + 0.5 * W_c sum_u pair(item_i, context_u)
#                             + 0.2 * W_i sum_j pair(item_i, item_j)).
# Sums, unlike means, can count. The factors keep a sum of a few terms near unit size.
_CONTEXT_SCALE = 0.5
_ITEMS_SCALE = 0.2
_PAIR_GAIN = 3.0  # scales the first weights on differences, to tell near from far at once
_OUTPUT_GAIN = 0.1  # scales the last layers' first weights, so that Q-values start near 0
_ITEM_PAIRS_UP_TO = 32  # items; beyond that, relating all pairs is off by default


class _Pair(NamedTuple):
    """relu(W * relu(A * left + B * right + D * edge)), where the edge is a pair or a link."""

    left: Dense
    right: tf.Tensor
    mix: Dense
    edge: Any = ()

    @classmethod
    def initial(
        cls,
        rng: np.random.Generator,
        n_left: int,
        n_right: int,
        n_shared: int,
        n_edge: int,
        width: int,
    ) -> _Pair:
        """B starts as -A on the features that both sides share, so units begin as differences."""
        left, right = kernel(rng, n_left, width), kernel(rng, n_right, width)
        left[:n_shared] = kernel(rng, n_shared, width, _PAIR_GAIN)
        right[:n_shared] = -left[:n_shared]
        mix = Dense.initial(rng, width, width)
        edge = kernel(rng, n_edge, width, _PAIR_GAIN) if n_edge else ()
        return cls(Dense(left, np.zeros(width)), right, mix, edge)

    def relate(
        self, left: tf.Tensor, right: tf.Tensor, edges: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Takes both sides already projected, and broadcasts them against each other."""
        both = left + right if edges is None else left + right + project(edges, self.edge)
        return tf.nn.relu(self.mix(tf.nn.relu(both)))

    def total(
        self, left: tf.Tensor, right: tf.Tensor, mask: tf.Tensor, edges: tf.Tensor | None
    ) -> tf.Tensor:
        """For each of `left` [B, L, .], sums over those of `right` [B, R, .] that `mask` keeps."""
        pairs = self.relate(self.left(left)[:, :, None], project(right, self.right)[:, None], edges)
        return masked_sum(pairs, mask)


class _Common(NamedTuple):
    context_pair: _Pair
    item_pair: _Pair | tuple[()]
    embed: Dense
    from_context: tf.Tensor
    from_items: tf.Tensor | tuple[()]
    pick_pair: _Pair
    pick: Dense
    phases: tf.Tensor  # [K, summary]


class _Phase(NamedTuple):
    summary: Dense
    value: Dense
    from_summary: Dense
    from_relation: tf.Tensor
    hidden: Dense
    output: Dense


class _Cache(NamedTuple):
    items: tf.Tensor  # [B, N, F], scaled
    embedding: tf.Tensor  # [B, N, hidden]
    pooled: tf.Tensor  # [B, hidden]
    left: tf.Tensor  # [B, N, pair]; the items' side of the pick pair network
    relation: tf.Tensor  # [B, N, pair]; summed over the picks so far
    alone: tf.Tensor  # [B, hidden]; the picks' own terms, summed over the picks so far
    picks: tf.Tensor  # [B, K]; -1 for those still to come
    gates: tf.Tensor  # [B, K, pair]
    links: Any  # [B, N, N, 2 L], from the pick to the item and back, or ()


class _AllPhases(NamedTuple):
    """What all phases of a step need. Apart from the first phase's cache, all are [K, B, .]."""

    cache: _Cache
    value: tf.Tensor
    shift: tf.Tensor  # what the summary adds to each item
    embedding: tf.Tensor  # the picked item's embedding
    relation: tf.Tensor  # the picked item's relation to the earlier picks
    right: tf.Tensor  # the pick's side of the pick pair network


class RelationalEncoder(Encoder):
    """With `sees_free_items` off, no item's Q depends on an item that is not picked."""

    class Settings(EncoderSettings):
        shared = "pair_width", "hidden_width", "summary_width", "item_pairs"
        gains_stop = can_ignore_free_items = True

        def defaults(self, config: Config, spec: Spec) -> dict[str, Any]:
            item_pairs = 1 < spec.n_items <= _ITEM_PAIRS_UP_TO and not spec.link_bounds.size
            return super().defaults(config, spec) | {"item_pairs": item_pairs}

        def needs(self, x: Any, spec: Spec) -> Needs:
            partners = 1 + x.n_context + (x.n_items if x.item_pairs or spec.link_bounds.size else 0)
            return Needs(
                weights=x.hidden_width * (x.hidden_width + x.pair_width + 3 * x.summary_width),
                per_phase=x.n_items * 2 * x.hidden_width,
                per_step=x.n_items * partners * x.pair_width,
                per_pick=2 * x.n_picks * x.pair_width,
            )

    def initial(self, rng: np.random.Generator) -> Parameters:
        config = self.config
        pair, hidden, summary = config.pair_width, config.hidden_width, config.summary_width
        spec = self.spec
        f, g, c = spec.item_bounds.size, spec.context_bounds.size, spec.n_commands
        n_pairs, n_links = spec.pair_bounds.size, 2 * spec.link_bounds.size
        among_items = config.item_pairs or n_links
        common = _Common(
            context_pair=_Pair.initial(rng, f, g, spec.shared_features, n_pairs, pair),
            item_pair=_Pair.initial(rng, f, f, f, n_links, pair) if among_items else (),
            embed=Dense.initial(rng, f, hidden, 0.5 if spec.n_context else 1),
            from_context=kernel(rng, pair, hidden, 0.7),
            from_items=kernel(rng, pair, hidden, 0.7) if among_items else (),
            pick_pair=_Pair.initial(rng, f, f + c, f, n_links, pair),
            pick=Dense.initial(rng, hidden + c, hidden + pair),
            phases=np.zeros((spec.n_picks, summary)),
        )
        phase = _Phase(
            summary=Dense.initial(rng, 2 * hidden + pair, summary),
            value=Dense.initial(rng, summary, self.columns.width, _OUTPUT_GAIN),
            from_summary=Dense.initial(rng, summary, hidden, 0.5),
            from_relation=kernel(rng, pair, hidden, 0.5),
            hidden=Dense.initial(rng, hidden, hidden),
            output=Dense.initial(rng, hidden, self.columns.size, _OUTPUT_GAIN),
        )
        return Parameters(common, phase)

    def begin(self, parameters: Parameters, observation: Observation) -> _Cache:
        common: _Common = parameters.common
        items, context, mask, context_mask, *_ = seen = self.scaled(observation)
        links = None if seen.links is None else both_ways(seen.links)
        embedding = common.embed(items)
        if context.shape[1] != 0:
            total = common.context_pair.total(items, context, context_mask[:, None], seen.pairs)
            embedding += project(_CONTEXT_SCALE * total, common.from_context)
        if isinstance(common.item_pair, _Pair):
            index = tf.range(tf.shape(items)[1])
            others = mask[:, None] & (index[:, None] != index)
            if links is not None and not self.config.item_pairs:
                others &= linked(links)
            total = common.item_pair.total(items, items, others, links)
            embedding += project(_ITEMS_SCALE * total, common.from_items)
        embedding = tf.nn.relu(embedding)
        pooled = masked_mean(embedding, mask)
        if not self.sees_free_items:
            pooled = tf.zeros_like(pooled)
        left = common.pick_pair.left(items)
        no_picks = tf.fill([tf.shape(items)[0], self.spec.n_picks], NO_PICK)
        return _Cache(
            items=items,
            embedding=embedding,
            pooled=pooled,
            left=left,
            relation=tf.zeros_like(left),
            alone=tf.zeros_like(pooled),
            picks=no_picks,
            gates=tf.zeros_like(at_picks(left, no_picks)),
            links=() if links is None else links,
        )

    def outputs(self, parameters: Parameters, cache: _Cache, phase: tf.Tensor) -> tf.Tensor:
        weights: _Phase = parameters.of_phase(phase)
        in_company = tf.nn.relu(cache.gates + at_picks(cache.relation, cache.picks))
        picked = tf.concat([cache.alone, masked_sum(in_company, cache.picks != NO_PICK)], -1)
        timing = tf.gather(parameters.common.phases, phase)
        value, shift = self._summarize(weights, cache.pooled, picked, timing)
        hidden = _hidden(weights, cache.embedding + shift[:, None], cache.relation)
        return value[:, None] + weights.output(hidden)

    def add_pick(
        self, parameters: Parameters, cache: _Cache, phase: tf.Tensor, choice: Action
    ) -> _Cache:
        common: _Common = parameters.common
        pick, command = choice.picks, tf.one_hot(choice.commands, self.spec.n_commands)
        made = (pick != NO_PICK)[:, None]
        right = tf.concat([at_picks(cache.items, pick), command], -1)
        right = project(right, common.pick_pair.right)
        to_pick = common.pick_pair.relate(cache.left, right[:, None], _links_of(cache, pick))
        others = made & (tf.range(tf.shape(cache.items)[1]) != pick[:, None])
        alone, gate = self._describe(common, at_picks(cache.embedding, pick), command)
        now = tf.range(self.spec.n_picks) == phase
        return cache._replace(
            relation=cache.relation + tf.where(others[..., None], to_pick, 0.0),
            alone=cache.alone + tf.where(made, alone, 0.0),
            picks=tf.where(now, pick[:, None], cache.picks),
            gates=tf.where(now[:, None], gate[:, None], cache.gates),
        )

    def picked_outputs(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        step = self._all_phases(parameters, observation, action)
        hidden = _hidden(parameters.phase, step.embedding + step.shift, step.relation)
        return step.value + parameters.phase.output(hidden)

    def all_outputs(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tf.Tensor:
        value, hidden = self._all_hidden(parameters, observation, action)
        return value[:, :, None] + parameters.phase.output(hidden)

    def weighted_outputs(
        self, parameters: Parameters, observation: Observation, action: Action, weights: tf.Tensor
    ) -> tf.Tensor:
        """The last layer is linear, so it can follow the sum over items."""
        value, hidden = self._all_hidden(parameters, observation, action)
        kernel, bias = map(self.columns.split, parameters.phase.output)
        pooled = tf.einsum("kbnc,kbnh->kbhc", weights, hidden)
        constant = tf.reduce_sum(weights, 2)[..., None] * (
            self.columns.split(value) + bias[:, None]
        )
        return tf.einsum("kbhc,khca->kba", pooled, kernel) + tf.reduce_sum(constant, 2)

    def _all_hidden(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each phase's value, and the last layer's input [K, B, N, hidden]."""
        step = self._all_phases(parameters, observation, action)
        picks = tf.transpose(action.picks)[..., None]
        others = (picks != NO_PICK) & (picks != tf.range(tf.shape(observation.items)[1]))
        links = _links_of(step.cache, action.picks)  # [B, K, N, .]
        links = None if links is None else swap_first(links)
        pairs = parameters.common.pick_pair.relate(
            step.cache.left[None], step.right[:, :, None], links
        )
        relation = sum_of_earlier(tf.where(others[..., None], pairs, 0.0))
        items = step.cache.embedding[None] + step.shift[:, :, None]
        return step.value, _hidden(parameters.phase, items, relation)

    def _all_phases(
        self, parameters: Parameters, observation: Observation, action: Action
    ) -> _AllPhases:
        common: _Common = parameters.common
        cache, k = self.begin(parameters, observation), self.spec.n_picks
        items, embedding = (at_picks(x, action.picks) for x in (cache.items, cache.embedding))
        commands = tf.one_hot(action.commands, self.spec.n_commands)
        # From here on picks and phases come first, [K, B, .], to meet their parameter sets.
        items, embedding, commands = map(swap_first, (items, embedding, commands))
        made = swap_first(action.picks != NO_PICK)[..., None]
        right = project(tf.concat([items, commands], -1), common.pick_pair.right)
        if (links := _links_of(cache, action.picks)) is not None:
            links = tf.gather(links, tf.maximum(action.picks, 0), axis=2, batch_dims=1)
            links = tf.transpose(links, [1, 2, 0, 3])
        pairs = common.pick_pair.relate(common.pick_pair.left(items)[None], right[:, None], links)
        pairs = tf.where(made[:, None] & ~np.eye(k, dtype=bool)[..., None, None], pairs, 0.0)
        relations = sum_of_earlier(pairs)  # [phase, pick, B, pair]
        relation = tf.gather_nd(relations, [[phase, phase] for phase in range(k)])

        alone, gates = self._describe(common, embedding, commands)
        earlier = np.tri(k, k=-1, dtype=bool)[..., None, None] & made
        in_company = tf.reduce_sum(tf.where(earlier, tf.nn.relu(gates + relations), 0.0), 1)
        picked = tf.concat([sum_of_earlier(tf.where(made, alone, 0.0)), in_company], -1)
        pooled = tf.tile(cache.pooled[None], [k, 1, 1])
        value, shift = self._summarize(parameters.phase, pooled, picked, common.phases[:, None])
        return _AllPhases(cache, value, shift, embedding, relation, right)

    def _describe(
        self, common: _Common, embedding: tf.Tensor, command: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a pick's own term, and what is added to its relation to the other picks."""
        both = common.pick(tf.concat([embedding, command], -1))
        alone, gate = tf.split(both, [self.config.hidden_width, self.config.pair_width], axis=-1)
        return tf.nn.relu(alone), gate

    def _summarize(
        self, weights: _Phase, pooled: tf.Tensor, picked: tf.Tensor, timing: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the phase's value, and what its summary adds to each item's embedding."""
        inputs = tf.concat([pooled, picked * (2 / self.spec.n_picks)], -1)
        summary = tf.nn.relu(weights.summary(inputs) + timing)
        value = weights.value(summary)
        if self.columns.size > self.spec.n_commands:  # otherwise broadcasting repeats it
            value = tf.concat([value] * self.columns.number, -1)
        return value, weights.from_summary(summary)


def _links_of(cache: _Cache, picks: tf.Tensor) -> tf.Tensor | None:
    """Returns the links between the picks, [B] or [B, K], and all items, if there are any."""
    return at_picks(cache.links, picks) if isinstance(cache.links, tf.Tensor) else None


def _hidden(weights: _Phase, item: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(weights.hidden(tf.nn.relu(item + project(relation, weights.from_relation))))
