"""The half of the one-pass agent that learns. One step gives a sample for each of its N items."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from einet.acting.action_selection import argmax
from einet.acting.room import costs_of
from einet.algorithms import imitation, limit_prices, packing, selection
from einet.algorithms.base import Gradients
from einet.algorithms.network_learner import shuffled_batches
from einet.algorithms.one_pass import targets
from einet.algorithms.one_pass.actor import OnePassActor
from einet.algorithms.one_pass.excess_split import ExcessSplit
from einet.algorithms.one_pass.reward_split import RewardSplit, Shared, SplitState, deviations
from einet.algorithms.returns import Returns
from einet.algorithms.state import LearnerState, Snapshot
from einet.config.config import Config
from einet.core.errors import InputError
from einet.core.seeds import Seed
from einet.core.spec import Spec
from einet.core.tensors import scatter_picks
from einet.core.transitions import Rollout, Transition, merge_time, played_steps
from einet.core.types import NO_PICK, AllowedAfter, Observation
from einet.core.xla import either
from einet.networks.layers import NEVER, average, picked_commands
from einet.networks.weights import Parameters
from einet.replay.uniform import UniformReplay

_REPORT_RATE = 0.05  # of the running means that are only logged
_LITTLE_EXPLAINED = 0.5
_ROUNDING = 1e-4  # a shared reward below this share of the items' rewards counts as none


class Own(NamedTuple):
    """What this algorithm keeps in `LearnerState.own`."""

    split: SplitState
    report: tf.Tensor  # means of the price, the split's squared error, reward's variance, R prices
    excess: Any = ()  # an `ExcessState`, if the task has limits


class Minibatch(NamedTuple):
    transitions: Transition  # [B]
    commands: tf.Tensor  # [B, N]; -1 for an item that was not picked
    target: Returns  # [B, N]
    shared: Shared  # [B]
    excess: Any  # likewise, if the task has limits


class PreparedBatch(NamedTuple):
    steps: Minibatch  # [T * B]
    minibatches: tf.Tensor  # [updates, size]; indices into the steps
    report: tf.Tensor  # this iteration's terms of `Own.report`
    imitation: Any  # the weight of the imitation loss, in a run that starts from a rule


class OnePass(OnePassActor):
    """The loss is the mean over items of (v_i + a_i * g_i - target_i)^2, in units of Q."""

    def __init__(self, config: Config, spec: Spec, hook: AllowedAfter | None = None) -> None:
        super().__init__(config, spec)
        sizes = self.encoder.input_spec, spec.has_targets, spec.n_commands
        self._split = RewardSplit(*sizes)
        self._excess_split = ExcessSplit(*sizes, len(self.objective.limits))
        self.uses_support = bool(config.conservative)
        self.advised_steps = self.imitation_steps()

    def init(self, seed: int) -> LearnerState:
        report = tf.zeros([3 + self.spec.n_resources])
        excess = self._excess_split.init(seed) if self.objective.limits else ()
        return super().init(seed)._replace(own=Own(self._split.init(seed), report, excess))

    def snapshot(self, state: LearnerState, deployed: bool = False) -> Snapshot:
        """Under limits the averaged weights also play in training, so the prices suit them."""
        return super().snapshot(state, deployed or bool(state.prices))

    def allocate(self, example: Transition) -> None:
        if not self.spec.stable_order and example.observation.item_ids is None:
            raise InputError(
                f"--AGENT={self.config.agent} follows items from step to step, so they must keep "
                "their places or have item_ids."
            )
        if self.config.replay_sequences:
            self.replay = UniformReplay(example, self.config.buffer_size)

    def statistics(
        self, state: LearnerState, transitions: Transition, step: tf.Tensor
    ) -> dict[str, Any]:
        """Measures values from that of an average item, which keeps the outputs near 0.

        That baseline is the mean reward of an item, over 1 - gamma * the share of items that stay.
        """
        config, split = self.config, state.own.split
        counts, given, shared = _rewards(transitions)
        level, deviation = deviations(counts, shared)
        found = {
            "own.split.shared": split.shared.add(deviation[..., None], tf.reduce_any(counts, -1))
        }
        if state.prices:
            excess = self._excess(transitions, counts)
            own = self._excess_split.statistics(state.own.excess, counts, given, excess)
            found |= {f"own.excess.{name}": value for name, value in own.items()}
            shared -= state.prices.charge(excess)
            level, deviation = deviations(counts, shared)
        # The shared reward is not split yet, so this only estimates how much its parts vary.
        rewards = given + tf.where(counts, (level + deviation)[..., None], 0.0)
        discount = self.discounting.of(transitions)[..., None]
        discount = tf.where(targets.successors(transitions).stays, discount, 0.0)
        ending = tf.reduce_sum(
            tf.where(counts, tf.maximum(1 - discount, 1 / config.train_step), 0.0)
        )
        baseline = (tf.reduce_sum(given) + tf.reduce_sum(shared)) / tf.maximum(ending, 1e-6)
        rate = tf.where(state.iterations > 0, _REPORT_RATE, 1.0)
        change = rate * (baseline * (1 - self.discounting.usual or 1) - state.mean_reward)
        return {
            "mean_reward": state.mean_reward + change,
            "scales": self.updated_scales(state.scales, transitions, rewards, counts, centred=True),
            **found,
            **self.updated_prices(state, transitions, step),
        }

    def prepare(
        self, state: LearnerState, rollout: Rollout, step: tf.Tensor, seed: Seed
    ) -> PreparedBatch:
        config, rows = self.config, self._sequences(rollout, step, seed)
        n_resources = self.spec.n_resources
        flat: Transition = tf.nest.map_structure(merge_time, rows)

        def by_time(nest: Any) -> Any:
            return tf.nest.map_structure(
                lambda x: tf.reshape(x, [*rows.acted.shape, *x.shape[1:]]), nest
            )

        parameters = self.parameters(state.online).given(flat.memory)
        values, gains = self.values_and_gains(parameters, flat.observation)
        best, charges = by_time(self._greedy(gains, flat.observation))
        commands = by_time(
            scatter_picks(flat.action.picks, flat.action.commands + 1, gains.shape[1]) - 1
        )
        following, (counts, given, reward) = targets.successors(rows), _rewards(rows)

        seen = by_time(self.encoder.inputs(parameters, flat.observation))
        shared = Shared(self._split.inputs(seen, commands[:-1], following), counts, reward)
        parts, residual = self._when_shared(
            state,
            lambda: self._split.parts(state.own.split, shared),
            (shared.evenly(reward), 0 * reward),
        )
        excess: Any = ()
        if state.prices:
            own = state.own.excess
            excess = self._excess_split.steps(own, shared, given, self._excess(rows, counts))
            parts -= state.prices.charge(self._excess_split.parts(own, excess))
        returns = targets.item_returns(
            given + parts,
            commands,
            by_time(values),
            best,
            following,
            counts,
            self.discounting.of(rows)[..., None],
            config.lambda_step,
            self.q_offset(state.online),
            tf.reduce_sum(charges * tf.one_hot(commands, gains.shape[2]), -1)[:-1],
        )
        played = tf.reduce_any(counts, -1)
        deviation = reward - average(reward, played)
        report = [average(x, played) for x in (best.price[:-1], residual**2, deviation**2)]
        report += [average(best.resource_prices[:-1, :, i], played) for i in range(n_resources)]
        n_steps = played.shape.num_elements()
        by_item = tf.nest.map_structure(merge_time, (commands[:-1], returns, shared, excess))
        return PreparedBatch(
            Minibatch(played_steps(rows), *by_item),
            shuffled_batches(n_steps, config.batch_size, config.update_passes, seed.fold(1)),
            tf.stack(report),
            self.schedules.imitation(step) if config.from_rule else (),
        )

    def gradients(
        self, state: LearnerState, batch: PreparedBatch, i: tf.Tensor, seed: Seed
    ) -> Gradients:
        steps, commands, target, shared, excess = self.minibatch(batch, i)

        def loss(parameters: Parameters, imitates: bool) -> tuple[tf.Tensor, tf.Tensor]:
            values, gains = self.values_and_gains(parameters.given(steps.memory), steps.observation)
            q = values + tf.reduce_sum(gains * tf.one_hot(commands, gains.shape[-1]), -1)
            mean = average(tf.where(target.known, q - target.value, 0.0) ** 2, target.known)
            objective = mean / state.scales.unit**2
            gains /= state.scales.unit
            if imitates:
                objective += batch.imitation * self._imitation(gains, steps)
            if self.config.conservative:
                objective += self.config.conservative * self._penalty(gains, steps)
            return mean, objective

        mean, of_q = self.differentiate_guided(state, loss, batch.imitation)
        split = state.own.split
        nothing = tf.nest.map_structure(tf.zeros_like, split.adam.weights)
        of_split = self._when_shared(state, lambda: self._split.gradient(split, shared), nothing)
        of_excess = self._excess_split.gradients(state.own.excess, excess) if excess else ()
        n_known = tf.reduce_sum(tf.cast(target.known, tf.float32))
        return Gradients(mean, (of_q, of_split, *of_excess), n_known)

    def apply(self, state: LearnerState, gradients: Any, step: tf.Tensor) -> LearnerState:
        (of_q, of_split, *of_excess), own = gradients, state.own
        settings = self.schedules.rate(step), self.config.adam_ep
        own = own._replace(split=own.split._replace(adam=own.split.adam.step(of_split, *settings)))
        if of_excess:
            each = zip(own.excess.adams, of_excess, strict=True)
            adams = tuple(adam.step(gradient, *settings) for adam, gradient in each)
            own = own._replace(excess=own.excess._replace(adams=adams))
        return super().apply(state, of_q, step)._replace(own=own)

    def after_update(
        self, state: LearnerState, batch: PreparedBatch, step: tf.Tensor
    ) -> LearnerState:
        rate = tf.maximum(_REPORT_RATE, 1 / tf.cast(state.iterations + 1, tf.float32))
        report = state.own.report + rate * (batch.report - state.own.report)
        own = state.own._replace(report=report)
        return super().after_update(state, batch, step)._replace(own=own)

    def metrics(self, state: LearnerState, step: int) -> dict[str, float]:
        price, residual, variance, *of_resources = state.own.report.numpy().tolist()
        found = super().metrics(state, step) | {"price": price}
        found |= {f"resource_price/{i}": each for i, each in enumerate(of_resources)}
        if variance and self._is_shared(state):
            found["split_explained"] = 1 - residual / variance
        return found

    def warnings(self, state: LearnerState, metrics: Mapping[str, float]) -> Iterator[str]:
        late = metrics["learning_rate"] < self.config.learning_rate / 2
        if late and (share := metrics.get("split_explained", 1)) < _LITTLE_EXPLAINED:
            cure = "--AGENT=search needs no such split."
            if self.spec.n_picks > 1:
                cure += " If the picks pay only together, --AGENT=isq fits this task best."
            yield (
                f"Parts by item explain only {max(share, 0):.0%} of the shared reward's variance. "
                + cure
            )

    def _greedy(self, gains: tf.Tensor, seen: Observation) -> tuple[selection.Greedy, tf.Tensor]:
        """Returns the best action with its prices, and what each choice [B, N, C] pays in costs."""
        knapsack = self.knapsack(seen)
        slots = knapsack.n_picks, knapsack.can_stop
        if not self.spec.n_resources:
            return selection.greedy(gains, self.feasible(gains, knapsack), *slots), 0 * gains
        prices = packing.prices(gains, knapsack)
        charges = packing.charges(costs_of(seen), prices)
        chosen = self.feasible(gains, knapsack, charges=charges)
        # Where the budget binds before K does, a slot is free.
        price = tf.maximum(selection.greedy(gains - charges, seen.allowed, *slots).price, 0.0)
        picked, net = tf.reduce_any(chosen, -1), gains - charges - price[:, None, None]
        commands = tf.where(picked, argmax(tf.cast(chosen, tf.float32)), NO_PICK)
        surplus = tf.reduce_sum(tf.where(chosen, net, 0.0), -1)
        return selection.Greedy(commands, surplus, price, prices), charges

    def _imitation(self, gains: tf.Tensor, steps: Transition) -> tf.Tensor:
        """Each item should get the rule's command, or be left out."""
        surplus, allowed, wanted = self._choices(gains, steps, steps.observation.advice)
        losses = imitation.loss(surplus, allowed, wanted, axis=[2])
        return average(losses, steps.observation.mask & steps.acted[:, None])

    def _penalty(self, gains: tf.Tensor, steps: Transition) -> tf.Tensor:
        """Each item should get its logged choice, or another that the logs often show for its kind.

        Among those the values alone decide. If nothing is known of the logs' rates, only the logged
        choice counts, and this is the penalty of Kumar et al. (2020) for one item.
        """
        surplus, allowed, supported = self._choices(gains, steps, steps.action)
        if isinstance(steps.common, tf.Tensor):
            supported |= steps.common
        log_probs = imitation.log_softmax(surplus / imitation.TEMPERATURE, allowed, [2])
        of_supported = tf.reduce_logsumexp(tf.where(supported, log_probs, NEVER), 2)
        counts = steps.observation.mask & steps.acted[:, None]
        return -imitation.TEMPERATURE * average(of_supported, counts)

    def _choices(self, gains: tf.Tensor, steps: Transition, action: Any) -> tuple[tf.Tensor, ...]:
        """Returns what each choice [B, N, C + 1] gains, if it is allowed, and if the action has it.

        The last choice is to leave the item out, which saves the price.
        """
        seen = steps.observation
        best, charges = self._greedy(tf.stop_gradient(gains), seen)
        picked = picked_commands(action, *seen.allowed.shape[1:]) > 0
        return (
            tf.pad(gains - charges - best.price[:, None, None], [[0, 0], [0, 0], [0, 1]]),
            tf.concat([seen.allowed, seen.mask[..., None]], -1),
            tf.concat([picked, ~tf.reduce_any(picked, -1, keepdims=True)], -1),
        )

    def _sequences(self, rollout: Rollout, step: tf.Tensor, seed: Seed) -> Transition:
        """Returns the fresh sequences [T + 1, B], and beside them any that are replayed."""
        config = self.config
        parts = [rollout.transitions] if config.learn_from_fresh else []
        if self.replay:
            draws = seed.fold(0).batch(config.replay_sequences)
            progress = self.schedules.progress(step)
            indices = self.replay.sample(seed.tick, config.rollout_steps, draws, progress)
            parts.append(self.replay.read(seed.tick, indices, config.rollout_steps))
        return tf.nest.map_structure(lambda *each: tf.concat(each, 1), *parts)

    def _excess(self, rows: Transition, counts: tf.Tensor) -> tf.Tensor:
        """Returns each limit's excess [T, B, L] in the steps that were played."""
        excess = limit_prices.excess(self.objective, rows.info[:-1])
        return tf.where(tf.reduce_any(counts, -1)[..., None], excess, 0.0)

    def _is_shared(self, state: LearnerState) -> tf.Tensor:
        return state.own.split.shared.variance[0] > _ROUNDING**2 * state.scales.reward.variance[0]

    def _when_shared(self, state: LearnerState, compute: Any, otherwise: Any) -> Any:
        """Skips the split's work on a task whose item rewards add up to the whole reward."""
        return either(self._is_shared(state), compute, lambda: otherwise)


def _rewards(rows: Transition) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns which items count and their own rewards, [T, B, N], and the shared reward [T, B]."""
    counts = (rows.observation.mask & rows.acted[..., None])[:-1]
    itemized = isinstance(rows.item_rewards, tf.Tensor)
    given = tf.where(counts, rows.item_rewards[:-1] if itemized else 0.0, 0.0)
    rest = rows.reward[:-1] - tf.reduce_sum(given, -1)
    return counts, given, tf.where(tf.reduce_any(counts, -1), rest, 0.0)
