"""How ISQ picks, and what its Q-values bootstrap on. Each variant overrides some of this."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from einet.acting.action_masks import masks_by_phase, with_stop
from einet.acting.action_selection import MaskedQ, Selector, at_choice, forced, greedy
from einet.acting.phases import Keep, Phases
from einet.algorithms import returns
from einet.algorithms.returns import Returns, Steps
from einet.config.config import Config
from einet.core.spec import Spec
from einet.core.transitions import Decision, Transition, merge_time
from einet.core.types import NO_PICK, Action, AllowedAfter, Observation
from einet.networks.layers import swap_first, where_rows
from einet.networks.q_network import QNetwork, build_encoder, build_head
from einet.networks.weights import Parameters


class IterativeSelect:
    """Each of a step's K phases is a step of Q-learning, with no reward or discount between them.

    Attributes:
        null_item: Whether there is an item N for none, even if the task has no stop.
        single_pass: Whether all phases have the same Q-values.
        sees_free_items: Whether an item's Q may depend on other items that are not picked.
        random_items: Whether each phase draws its item at random.
    """

    null_item = False
    single_pass = False
    sees_free_items = True
    random_items = False

    def __init__(self, config: Config, spec: Spec, hook: AllowedAfter | None = None) -> None:
        self.spec = spec
        self.hook = hook
        self.head = build_head(config, spec)
        self.encoder = build_encoder(
            config,
            spec,
            self.head.columns,
            spec.can_stop or self.null_item,
            self.single_pass,
            self.sees_free_items,
        )
        self.phases = Phases(QNetwork(self.encoder, self.head), spec, hook)
        self._gamma, self._n_step = config.gamma, config.n_step
        self._lambda_phase, self._lambda_step = config.lambda_phase, config.lambda_step
        atoms = self.head.atoms
        self._backup = returns.categorical_backup(atoms) if atoms else returns.scalar_backup

    def state_value(self, masked: MaskedQ, chosen: Action) -> tf.Tensor:
        """V = the maximum of Q over a phase's choices, [B] or [B, A]; -inf if it has none."""
        if masked.q_or_logits is None:
            return tf.reduce_max(masked.best, -1)
        return self._value_of(masked, greedy(masked))

    def decide(
        self,
        parameters: Parameters,
        observation: Observation,
        select: Selector,
        keep: Keep | None = None,
    ) -> Decision:
        """By default the extras are the phases' `state_value`s."""
        return self.phases.run(parameters, observation, select, keep or self.state_value)

    def q_after(
        self, parameters: Parameters, observation: Observation, earlier: Action | None = None
    ) -> MaskedQ:
        return self.phases.q_after(parameters, observation, earlier)

    def state_values(self, parameters: Parameters, rows: Transition) -> tf.Tensor:
        """[B, K, ...]: the `state_value` of each phase of the rows' actions."""
        observation = rows.observation
        if parameters.target_params or not self.encoder.quicker_at_once:
            return self.decide(parameters, observation, forced(rows.action)).extras
        action = self.learnt_action(rows)
        outputs = merge_time(self.encoder.all_outputs(parameters, observation, action))
        allowed = merge_time(masks_by_phase(self.spec, observation, rows.action, self.hook))
        masked = MaskedQ.of(self.head.read(outputs, allowed), allowed)
        values = self.state_value(masked, Action(*(merge_time(swap_first(x)) for x in action)))
        return swap_first(tf.reshape(values, [self.spec.n_picks, -1, *values.shape[1:]]))

    def first_value(self, parameters: Parameters, row: Transition) -> tf.Tensor:
        """The `state_value` of a row's first phase."""
        first = Action(*(part[:, 0] for part in self.learnt_action(row)))
        return self.state_value(self.q_after(parameters, row.observation), first)

    def learnt_action(self, rows: Transition) -> Action:
        """The picks whose Q-values move toward the targets."""
        return with_stop(self.spec, rows.observation, rows.action)

    def targets(
        self, parameters: Parameters, rows: Transition, values: tf.Tensor, mean_reward: tf.Tensor
    ) -> Returns:
        """The regression target of each pick, [T, B, K]: its lambda-return or n-step return.

        Args:
            parameters: The weights to bootstrap from.
            rows: Sequences [T + 1, B]; the last row is only there to bootstrap on.
            values: The `state_value`s of the first T rows' phases, [T, B, K, ...].
            mean_reward: What to take off every reward.
        """
        played, last = (tf.nest.map_structure(lambda x, t=t: x[t], rows) for t in (np.s_[:-1], -1))
        last_value = self.first_value(parameters.given(last.memory), last)
        last_row = tf.broadcast_to(last_value[None, :, None], [1, *values.shape[1:]])
        values = tf.concat([values, last_row], 0)
        exists = values != -np.inf
        steps = Steps(
            reward=played.reward - mean_reward,
            discount=tf.where(played.terminated, 0.0, self._gamma),
            acted=played.acted,
            value=tf.where(exists, values, 0.0),
            has_value=exists[..., 0] if self.head.atoms else exists,
        )
        picks = self.learnt_action(played).picks
        found = self._returns(steps, picks)
        return found._replace(known=found.known & (picks != NO_PICK))

    def _returns(self, steps: Steps, picks: tf.Tensor) -> Returns:
        if self._n_step:
            return returns.n_step_returns(steps, self._lambda_phase, self._n_step, self._backup)
        return returns.phase_returns(steps, self._lambda_phase, self._lambda_step, self._backup)

    def _value_of(self, masked: MaskedQ, choice: Action) -> tf.Tensor:
        each = masked.q if masked.q_or_logits is None else masked.q_or_logits
        return where_rows(
            choice.picks != NO_PICK, self.head.value(at_choice(each, choice)), -np.inf
        )

    def _value_by_item(self, masked: MaskedQ) -> tf.Tensor:
        """[B, N, ...]: the value of each item's best command."""
        if masked.q_or_logits is None:
            return masked.best
        best = tf.gather(masked.q_or_logits, tf.argmax(masked.q, -1), batch_dims=2)
        return where_rows(masked.open, self.head.value(best), -np.inf)


class Sarsa(IterativeSelect):
    """V = Q of the choice that was made, so it learns the values of the policy behind the data."""

    def state_value(self, masked: MaskedQ, chosen: Action) -> tf.Tensor:
        return self._value_of(masked, chosen)
