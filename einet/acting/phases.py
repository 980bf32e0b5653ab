"""Makes the K picks of a step, one phase after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from einet.acting.action_masks import ActionMasks, PicksSoFar, of_phase
from einet.acting.action_selection import MaskedQ, Selector, gains_of
from einet.core.spec import Spec
from einet.core.transitions import Decision
from einet.core.types import Action, AllowedAfter, Observation
from einet.core.xla import scan
from einet.networks.heads import Head, Values
from einet.networks.layers import swap_first
from einet.networks.q_network import QNetwork

# Returns what to keep of a phase, [B, ...], given its Q-values and the choice that was made in it.
Keep = Callable[[MaskedQ, Action], tf.Tensor]


class _FixedQ:
    """Stands in for a `QNetwork` where the values [B, N, C] are the same in every phase."""

    def __init__(self, q: tf.Tensor) -> None:
        self.head = Head(1)
        self._q = q

    def begin(self, *_: Any) -> Any:
        return ()

    add_pick = begin

    def values(self, *_: Any) -> Values:
        return Values(self._q)


class Phases:
    """Runs a network through the phases of a step, under the task's action masks."""

    def __init__(
        self, network: QNetwork | _FixedQ, spec: Spec, hook: AllowedAfter | None = None
    ) -> None:
        self._network = network
        self._spec = spec
        self._hook = hook

    @classmethod
    def fixed(cls, q: tf.Tensor, spec: Spec, hook: AllowedAfter | None = None) -> Phases:
        """Makes phases that all see the same values `q` [B, N, C]. A stop is worth 0."""
        if spec.can_stop:
            q = tf.pad(q, [[0, 0], [0, 1], [0, 0]])
        return cls(_FixedQ(q), spec, hook)

    def run(
        self, parameters: Any, observation: Observation, select: Selector, keep: Keep
    ) -> Decision:
        """Lets `select` make each pick. The extras are what `keep` returns, as [B, K, ...]."""
        network, masks = self._network, ActionMasks(self._spec, observation, self._hook)

        def one_phase(carry: tuple[Any, PicksSoFar], phase: tf.Tensor) -> tuple[Any, Decision]:
            cache, so_far = carry
            masked = self._masked_q(parameters, cache, phase, masks.allowed(so_far))
            choice = masks.inside(so_far, select(masked, phase))
            action = choice._replace(picks=masks.outside(choice.picks))
            decision = Decision(action, gains_of(masked.q, choice), keep(masked, choice))
            cache = network.add_pick(parameters, cache, phase, choice)
            return (cache, masks.add(so_far, phase, choice)), decision

        like = self.example(observation, keep)
        carry = network.begin(parameters, observation), masks.begin()
        _, phases = scan(one_phase, carry, self._spec.n_picks, like, unroll=True)
        return tf.nest.map_structure(swap_first, phases)

    def example(self, observation: Observation, keep: Keep) -> Decision:
        """Returns tensors with the shapes and types of one phase of `run`."""
        taken = ActionMasks(self._spec, observation, None).begin().taken
        best, n_atoms = tf.zeros_like(taken, tf.float32), len(self._network.head.atoms)
        q = best[..., None] + tf.zeros_like(observation.allowed[:, :1], tf.float32)
        masked = MaskedQ(q, best, q[..., None] + tf.zeros([n_atoms]) if n_atoms else None)
        no_choice = Action(*[tf.zeros_like(taken[:, 0], tf.int32)] * 2)
        return Decision(no_choice, best[:, 0], keep(masked, no_choice))

    def q_after(
        self, parameters: Any, observation: Observation, earlier: Action | None = None
    ) -> MaskedQ:
        """Returns the Q-values of the phase after the `earlier` picks [B, k], or of the first."""
        network, masks = self._network, ActionMasks(self._spec, observation, self._hook)
        carry = tf.constant(0), network.begin(parameters, observation), masks.begin()
        if earlier is not None:

            def add(k: tf.Tensor, cache: Any, so_far: PicksSoFar) -> tuple[Any, ...]:
                choice = masks.inside(so_far, of_phase(earlier, k))
                cache = network.add_pick(parameters, cache, k, choice)
                return k + 1, cache, masks.add(so_far, k, choice)

            n_earlier = tf.shape(earlier.picks)[1]
            carry = tf.while_loop(lambda k, *_: k < n_earlier, add, carry)
        phase, cache, so_far = carry
        return self._masked_q(parameters, cache, phase, masks.allowed(so_far))

    def _masked_q(
        self, parameters: Any, cache: Any, phase: tf.Tensor, allowed: tf.Tensor
    ) -> MaskedQ:
        return MaskedQ.of(self._network.values(parameters, cache, phase, allowed), allowed)
