"""What the algorithms that train one encoder have in common."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from einet.algorithms import limit_prices
from einet.algorithms.base import Algorithm, Arrays
from einet.algorithms.discounting import Discounting
from einet.algorithms.limit_prices import LimitPrices
from einet.algorithms.schedules import Schedules
from einet.algorithms.state import LearnerState, Snapshot
from einet.config.config import Config
from einet.core import nests
from einet.core.objective import Objective
from einet.core.seeds import Seed
from einet.core.transitions import Decision, Transition
from einet.core.types import AllowedAfter, Memory, Observation
from einet.networks.encoders.base import Encoder
from einet.networks.scales import Scales
from einet.networks.weights import Parameters, Weights
from einet.networks.wrappers.picks import with_marker_row


class NetworkLearner(Algorithm):
    """Brings the optimizer, normalization, the weight average and storage for a `LearnerState`.

    A subclass adds `act`, `prepare` and `gradients`. The batch that it prepares has a field
    `steps`, a nest of [T * B], and a field `minibatches`, which are indices into those steps.

    Attributes:
        sequence_steps: The length of a minibatch's sequences if there is an LSTM, or else 0.
    """

    def __init__(self, config: Config, encoder: Encoder, hook: AllowedAfter | None) -> None:
        super().__init__(encoder.spec, hook)
        self.config = config
        self.encoder = encoder
        self.schedules = Schedules(config)
        self.discounting = Discounting(config.gamma, self.spec)
        self.objective = Objective.of(self.spec)
        self.sequence_steps = config.rollout_steps if config.memory == "lstm" else 0

    def init(self, seed: int) -> LearnerState:
        weights, scales = self.encoder.initial_weights(seed), self.encoder.initial_scales()
        state = LearnerState.initial(Snapshot(weights, tf.constant(0.0), scales))
        n_limits = len(self.objective.limits)
        return state._replace(prices=LimitPrices.initial(n_limits)) if n_limits else state

    def snapshot(self, state: LearnerState, deployed: bool = False) -> Snapshot:
        return state.average if deployed else state.online

    def unpack(self, snapshot: Snapshot) -> Snapshot:
        return snapshot._replace(weights=self.parameters(snapshot))

    def parameters(self, snapshot: Snapshot) -> Parameters:
        return self.encoder.layout.unpack(snapshot.weights, snapshot.scales)

    def uses_advice(self, exploring: bool) -> bool:
        return exploring and bool(self.config.from_rule)

    def imitation_steps(self) -> float:
        """Returns the `advised_steps` of an algorithm that reads advice only to imitate it."""
        config = self.config
        if not config.from_rule or config.imitation_share > 1:
            return math.inf
        return config.warmup_steps + config.imitation_share * config.total_steps

    def initial_memory(self, observation: Observation) -> Memory:
        return self.encoder.initial_memory(observation)

    def remembered(
        self, parameters: Parameters, observation: Observation, decision: Decision
    ) -> Decision:
        """Returns the decision with the memory that follows from it."""
        memory = self.encoder.next_memory(parameters, observation, decision.action)
        return decision._replace(memory=memory)

    def q_offset(self, snapshot: Snapshot) -> tf.Tensor:
        """Undoes reward centring. Rewards are not centred where gamma can be 1."""
        return snapshot.mean_reward / (1 - self.discounting.usual or 1)

    def with_probes(self, epsilon: tf.Tensor, observation: Observation, rank: int) -> tf.Tensor:
        """Under limits, returns a rate [B, 1, ...] that is 0 where `limit_prices` measures."""
        if not self.objective.limits:
            return epsilon
        rates = tf.where(limit_prices.is_probe(observation.mask.shape[0]), 0.0, epsilon)
        return tf.reshape(rates, [-1] + [1] * (rank - 1))

    def charged(self, state: LearnerState, rows: Transition) -> Transition:
        """Takes the limits' charges off the rewards, at the prices that hold now."""
        if not state.prices:
            return rows
        excess = limit_prices.excess(self.objective, rows.info)
        return rows._replace(reward=rows.reward - state.prices.charge(excess))

    def updated_prices(
        self, state: LearnerState, transitions: Transition, step: tf.Tensor
    ) -> dict[str, Any]:
        """Returns the part of `statistics` that concerns the limits."""
        if not state.prices:
            return {}
        config = self.config
        size = config.num_envs * config.rollout_steps * config.num_devices
        rate = limit_prices.rate(config.total_steps / size, self.schedules.progress(step))
        return {"prices": state.prices.after_steps(self.objective, transitions, rate)}

    def statistics(
        self, state: LearnerState, transitions: Transition, step: tf.Tensor
    ) -> dict[str, Any]:
        """Tracks the mean reward, which is taken off to keep Q near 0 (Naik et al., 2024)."""
        config, reward, acted = (
            self.config,
            self.charged(state, transitions).reward,
            transitions.acted,
        )
        n_steps, rate = tf.reduce_sum(tf.cast(acted, tf.float32)), config.center_rate
        surprise = tf.reduce_sum(reward) - n_steps * state.mean_reward
        if rate and config.normalize:  # rewards may lie far from 0, so start at their mean
            rate = tf.where(state.scales.reward.count > 0, rate, 1.0)
        found = {"mean_reward": state.mean_reward + rate * surprise / tf.maximum(n_steps, 1.0)}
        if config.normalize:
            centred = bool(config.center_rate)
            found["scales"] = self.updated_scales(state.scales, transitions, reward, acted, centred)
        return found | self.updated_prices(state, transitions, step)

    def minibatches(self, n_sequences: int, seed: Seed) -> tf.Tensor:
        """Returns indices [updates, size] into steps [T * B]. An LSTM gets whole sequences."""
        config = self.config
        n_steps, size, passes = config.rollout_steps, config.batch_size, config.update_passes
        if not self.sequence_steps:
            return shuffled_batches(n_sequences * n_steps, size, passes, seed)
        chosen = shuffled_batches(n_sequences, -(-size // n_steps), passes, seed)
        steps = chosen[:, None] + n_sequences * tf.range(n_steps)[:, None]
        return tf.reshape(steps, [chosen.shape[0], -1])

    def n_updates(self, batch: Any) -> int:
        return batch.minibatches.shape[0]

    def minibatch(self, batch: Any, i: tf.Tensor) -> Any:
        """Returns the steps that update number `i` learns from."""
        index = tf.gather(batch.minibatches, i)
        return tf.nest.map_structure(lambda x: tf.gather(x, index), batch.steps)

    def differentiate(
        self, state: LearnerState, loss: Callable[[Parameters], tuple[Any, tf.Tensor]]
    ) -> tuple[Any, Weights]:
        """`loss` returns a report and an objective. This returns the report and the gradient."""
        weights = state.adam.weights
        with tf.GradientTape() as tape:
            tape.watch(weights)
            report, objective = loss(self.parameters(state.online))
        return report, tape.gradient(objective, weights, unconnected_gradients="zero")

    def differentiate_guided(
        self, state: LearnerState, loss: Callable[..., tuple[Any, tf.Tensor]], imitation: Any
    ) -> tuple[Any, Weights]:
        """Calls `loss(parameters, imitates=...)`, which imitates while that weight is above 0.

        Imitation needs the values of all items, so it is skipped once it has faded.
        """
        plain, guided = (
            partial(self.differentiate, state, partial(loss, imitates=x)) for x in (False, True)
        )
        return tf.cond(imitation > 0, guided, plain) if self.config.from_rule else plain()

    def apply(self, state: LearnerState, gradients: Weights, step: tf.Tensor) -> LearnerState:
        config, rate = self.config, self.schedules.rate(step)
        muon_for = self.encoder.layout if config.optimizer == "muon" else None
        adam = state.adam.tied_step(
            gradients, state.leaders, config.max_grad_norm, rate, config.adam_ep, muon_for
        )
        return state._replace(adam=adam)

    def after_update(self, state: LearnerState, batch: Any, step: tf.Tensor) -> LearnerState:
        config = self.config
        state = state.update_average(config.average_rate)
        return state.update_target(step, config.update_target, config.target_rate)

    def metrics(self, state: LearnerState, step: int) -> dict[str, float]:
        found = {"learning_rate": float(self.schedules.rate(step))}
        if self.config.from_rule:
            found["imitation_weight"] = float(self.schedules.imitation(step))
        return found | self.price_metrics(state)

    def price_metrics(self, state: LearnerState) -> dict[str, float]:
        prices = state.prices.values.numpy().tolist() if state.prices else []
        found: dict[str, float] = defaultdict(float)  # A number may be bounded from both sides.
        for limit, price in zip(self.objective.limits, prices, strict=True):
            found[f"limit_price/{limit.label}"] += price
        return found

    def to_arrays(self, state: LearnerState) -> dict[str, np.ndarray]:
        rest = {**state.average._asdict(), "weights": (), "leaders": state.leaders}
        return self.encoder.layout.to_arrays(state.average.weights) | nests.to_arrays(rest)

    def from_arrays(self, arrays: Arrays) -> Snapshot:
        """Reads stored weights, even those of a task that differs from this one in `can_stop`."""
        arrays = with_marker_row(arrays, self.encoder)
        like = {name: 0 for name in ("mean_reward", "noise_scale") if name in arrays}
        rest = nests.from_arrays({**like, "scales": self.encoder.initial_scales()}, arrays)
        return Snapshot(self.encoder.layout.from_arrays(arrays), **rest)

    def warm_start(self, state: LearnerState, arrays: Arrays) -> LearnerState:
        """Phases that had parameter sets of their own in the other run keep them."""
        start = self.from_arrays(arrays)._replace(noise_scale=state.noise_scale)
        # An agent without this setting keeps a mean reward of its own kind.
        if "center_rate" in self.config.traits.declared and not self.config.center_rate:
            start = start._replace(mean_reward=tf.constant(0.0))
        leaders = tf.constant(arrays["leaders"])
        return state.restarted(start)._replace(leaders=leaders)

    def updated_scales(
        self,
        scales: Scales,
        transitions: Transition,
        reward: tf.Tensor,
        counts: tf.Tensor,
        centred: bool,
    ) -> Scales:
        """Adds a rollout to the running statistics of features and rewards.

        The *unit of Q* is the standard deviation that a return of independent rewards would have:
        sigma * sqrt(sum of gamma^2t) = sigma / sqrt(1 - gamma^2), with no more terms than an
        episode has steps. Sigma is the rewards' deviation, or if they are not centred their root
        mean square.
        """
        config = self.config
        steps: Transition = tf.nest.map_structure(lambda x: x[:-1], transitions)
        seen = self.encoder.measured(Parameters((), (), memory=steps.memory), steps.observation)
        moments = scales.reward.add(reward[..., None], counts)
        sigma = (moments.spread if centred else moments.size)[0]
        horizon = 1 / max(1 - self.discounting.usual**2, 1 / config.train_step)
        return scales.add_features(seen)._replace(reward=moments, unit=sigma * horizon**0.5)


def with_memory(
    encoder: Encoder, parameters: Parameters, rows: Transition, sequence_steps: int
) -> Parameters:
    """Adds the rows' memory. An LSTM is unrolled, so that gradients flow back through time."""
    parameters = parameters.given(rows.memory)
    if not sequence_steps:
        return parameters
    goes_on = tf.reshape(rows.acted & ~rows.terminated, [sequence_steps, -1])
    return parameters.given(encoder.unroll(parameters, rows.observation, rows.action, goes_on))


def shuffled_batches(count: int, size: int, passes: int, seed: Seed) -> tf.Tensor:
    """Shuffles range(count) for each pass, into [updates, size]. A last batch wraps around."""
    if size >= count:
        return tf.tile(tf.range(count)[None], [passes, 1])
    order = tf.argsort(seed.batch(passes).uniform(count))
    return tf.reshape(tf.concat([order, order[:, : -count % size]], 1), [-1, size])
