"""What sets the learning agents apart: how they choose, and what they bootstrap on.

`dqn_myopic` and `dqn_individual` are `IterativeSelect` with another discount or network.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from einet.config.config import Config
from einet.learning import acting
from einet.learning.acting import Chooser, Decision, Options
from einet.learning.episodes import Row
from einet.learning.limits import with_stop
from einet.learning.returns import Returns, phase_returns
from einet.networks.build import build_network
from einet.networks.weights import Parameters
from einet.problem.seeds import Seed
from einet.problem.spec import Spec
from einet.problem.types import NO_PICK, Action, AllowedAfter, Observation


class IterativeSelect:
    """Iterative Select Q-learning (Song et al., IJCAI 2019): each phase is a step of Q-learning."""

    def __init__(self, config: Config, spec: Spec, hook: AllowedAfter | None = None) -> None:
        self.config = config
        self._hook = hook
        self.network = build_network(config, spec)

    def chooser(
        self, observation: Observation, seed: Seed, epsilon: tf.Tensor | None = None
    ) -> Chooser:
        """How to pick; without `epsilon`, as well as the agent can."""
        if epsilon is None:
            return acting.greedy
        return acting.epsilon_greedy(observation, self.network.spec, seed, epsilon, epsilon)

    def appraise(self, options: Options) -> tf.Tensor:
        """The value of a phase; -inf if it has nothing to pick."""
        return tf.reduce_max(options.best, -1)

    def decide(self, parameters: Parameters, observation: Observation, choose: Chooser) -> Decision:
        return acting.decide(
            self.network, parameters, observation, choose, self.appraise, self._hook
        )

    def options_after(
        self, parameters: Parameters, observation: Observation, earlier: Action | None = None
    ) -> Options:
        return acting.options_after(self.network, parameters, observation, earlier, self._hook)

    def first_value(self, parameters: Parameters, observation: Observation) -> tf.Tensor:
        """The value of a step in which nothing is picked yet."""
        return self.appraise(self.options_after(parameters, observation))

    def learnt_action(self, rows: Row) -> Action:
        """The picks whose Q-values move toward the targets."""
        if not self.network.spec.can_stop:
            return rows.action
        n_items = rows.observation.mask.shape[-1]
        return rows.action._replace(picks=with_stop(rows.action.picks, n_items))

    def targets(
        self, parameters: Parameters, rows: Row, values: tf.Tensor, mean_reward: tf.Tensor
    ) -> Returns:
        """The regression target of each pick [T, B, K].

        Args:
            parameters: The weights to bootstrap from.
            rows: Sequences [T + 1, B]; of the last row only the observation is read.
            values: The appraised phases of the first T rows, [T, B, K, ...].
            mean_reward: What to take off every reward.
        """
        steps: Row = tf.nest.map_structure(lambda x: x[:-1], rows)
        steps = steps._replace(action=self.learnt_action(steps))
        last = tf.nest.map_structure(lambda x: x[-1], rows.observation)
        last_value = self.first_value(parameters, last)
        last_row = tf.broadcast_to(last_value[None, :, None], [1, *values.shape[1:]])
        discount = tf.where(steps.terminated, 0.0, self.config.gamma)
        returns = self._returns(
            steps, steps.reward - mean_reward, discount, tf.concat([values, last_row], 0)
        )
        return returns._replace(known=returns.known & (steps.action.picks != NO_PICK))

    def _returns(
        self, steps: Row, reward: tf.Tensor, discount: tf.Tensor, values: tf.Tensor
    ) -> Returns:
        lambdas = self.config.lambda_phase, self.config.lambda_step
        return phase_returns(reward, discount, steps.acted, *_finite(values), *lambdas)


class RandomSelect(IterativeSelect):
    """RSQ: each phase draws its item at random and chooses only the command."""

    def chooser(
        self, observation: Observation, seed: Seed, epsilon: tf.Tensor | None = None
    ) -> Chooser:
        return acting.epsilon_greedy(
            observation, self.network.spec, seed, 1.0, 0.0 if epsilon is None else epsilon
        )

    def appraise(self, options: Options) -> tf.Tensor:
        total = tf.reduce_sum(tf.where(options.open, options.best, 0.0), -1)
        count = tf.reduce_sum(tf.cast(options.open, tf.float32), -1)
        return tf.where(count > 0, total / count, -np.inf)


class Independent(IterativeSelect):
    """IDQN: each picked item learns r + gamma * (the value of its own best command next step)."""

    def appraise(self, options: Options) -> tf.Tensor:
        return options.best

    def _returns(
        self, steps: Row, reward: tf.Tensor, discount: tf.Tensor, values: tf.Tensor
    ) -> Returns:
        picks = tf.maximum(steps.action.picks, 0)
        own_next, _ = _finite(tf.gather(values[1:, :, 0], picks, batch_dims=2))  # 0 if it left
        target = reward[..., None] + discount[..., None] * own_next
        return Returns(target, tf.broadcast_to(steps.acted[..., None], target.shape))


def _finite(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The values with 0 for -inf, and where they were not -inf."""
    exists = values != -np.inf
    return tf.where(exists, values, 0.0), exists
