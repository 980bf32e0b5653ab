"""Makes the K picks of a step, one phase after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from einet.loops import scan
from einet.networks.base import Network
from einet.networks.layers import at_picks
from einet.networks.weights import Parameters
from einet.problem.seeds import Seed
from einet.problem.spec import Spec
from einet.problem.types import NO_PICK, Action, Observation


class Options(NamedTuple):
    """What a phase can choose from; -inf marks what it cannot."""

    q: tf.Tensor  # [B, N, C]
    best: tf.Tensor  # [B, N]; each item's best command

    @classmethod
    def of(cls, q: tf.Tensor, allowed: tf.Tensor, taken: tf.Tensor) -> Options:
        q = tf.where(allowed & ~taken[..., None], q, -np.inf)
        return cls(q, tf.reduce_max(q, -1))

    @property
    def open(self) -> tf.Tensor:
        """[B, N]: the items that can be picked."""
        return self.best != -np.inf


class Decision(NamedTuple):
    """A step's picks and what the network thought of them. Phases are the second axis."""

    action: Action
    q: tf.Tensor  # [B, K]; of the picks made, 0 for a spare one
    value: tf.Tensor  # [B, K, ...]; of the phases, as the agent appraises them


Chooser = Callable[[Options, tf.Tensor], Action]  # one pick and command [B] for a given phase
Appraiser = Callable[[Options], tf.Tensor]


def decide(
    network: Network,
    parameters: Parameters,
    observation: Observation,
    choose: Chooser,
    appraise: Appraiser,
) -> Decision:
    """Runs the phases of one step."""
    item_index = tf.range(tf.shape(observation.items)[1])

    def one_phase(carry: tuple[Any, tf.Tensor], phase: tf.Tensor) -> tuple[Any, Decision]:
        memo, taken = carry
        options = Options.of(network.q_values(parameters, memo, phase), observation.allowed, taken)
        pick, command = choose(options, phase)
        q = tf.gather(at_picks(options.q, pick), command, batch_dims=1)
        made = Decision(Action(pick, command), tf.where(pick == NO_PICK, 0.0, q), appraise(options))
        memo = network.add_pick(parameters, memo, phase, pick, command)
        return (memo, taken | (item_index == pick[:, None])), made

    no_index = tf.zeros_like(observation.mask[:, 0], tf.int32)
    no_q = tf.zeros_like(observation.allowed, tf.float32)
    like = Decision(
        Action(no_index, no_index), no_q[:, 0, 0], appraise(Options(no_q, no_q[..., 0]))
    )
    carry = network.begin(parameters, observation), tf.zeros_like(observation.mask)
    _, phases = scan(one_phase, carry, network.spec.n_picks, like)
    return tf.nest.map_structure(_batch_first, phases)


def options_after(
    network: Network,
    parameters: Parameters,
    observation: Observation,
    earlier: Action | None = None,
) -> Options:
    """The options of the phase that follows the `earlier` picks [B, k], or of the first."""
    phase, memo = tf.constant(0), network.begin(parameters, observation)
    taken = tf.zeros_like(observation.mask)
    if earlier is not None:

        def add(k: tf.Tensor, memo: Any) -> tuple[tf.Tensor, Any]:
            return k + 1, network.add_pick(parameters, memo, k, *_of_phase(earlier, k))

        phase, memo = tf.while_loop(lambda k, _: k < tf.shape(earlier.picks)[1], add, (phase, memo))
        taken = tf.reduce_any(earlier.picks[..., None] == tf.range(tf.shape(taken)[1]), 1)
    return Options.of(network.q_values(parameters, memo, phase), observation.allowed, taken)


def greedy(options: Options, phase: tf.Tensor) -> Action:
    """The best item with its best command."""
    pick = _argmax(options.best)
    return _unless_empty(options, pick, _argmax(at_picks(options.q, pick)))


def epsilon_greedy(
    observation: Observation,
    n_picks: int,
    seed: Seed,
    item_epsilon: tf.Tensor | float,
    command_epsilon: tf.Tensor | float,
) -> Chooser:
    """Each phase tosses a coin, and below each epsilon draws that part of its choice at random."""
    n_items = observation.allowed.shape[1] or tf.shape(observation.allowed)[1]
    c = observation.allowed.shape[2]
    # One priority per item serves all phases: those still free stay in uniformly random order.
    priority = seed.fold(0).uniform(n_items)
    per_phase = seed.fold(1).uniform(n_picks, 1 + c)

    def choose(options: Options, phase: tf.Tensor) -> Action:
        coin, command_priority = tf.split(tf.gather(per_phase, phase, axis=1), [1, c], axis=1)
        pick = _argmax(tf.where((coin < item_epsilon) & options.open, priority, options.best))
        q = at_picks(options.q, pick)
        command = _argmax(tf.where((coin < command_epsilon) & (q != -np.inf), command_priority, q))
        return _unless_empty(options, pick, command)

    return choose


def forced(action: Action) -> Chooser:
    """Repeats the picks of an action that was already made."""
    return lambda _, phase: _of_phase(action, phase)


def uniform_action(spec: Spec, observation: Observation, seed: Seed) -> Action:
    """K distinct items and their commands, drawn uniformly from those allowed."""
    noise = seed.uniform(spec.n_items, 1 + spec.n_commands)
    is_open = tf.reduce_any(observation.allowed, -1)
    priority, picks = tf.math.top_k(tf.where(is_open, noise[..., 0], -1.0), spec.n_picks)
    commands = _argmax(at_picks(tf.where(observation.allowed, noise[..., 1:], -1.0), picks))
    return Action(tf.where(priority < 0, NO_PICK, picks), tf.where(priority < 0, 0, commands))


def _of_phase(action: Action, phase: tf.Tensor) -> Action:
    return Action(*(tf.gather(part, phase, axis=1) for part in action))


def _unless_empty(options: Options, pick: tf.Tensor, command: tf.Tensor) -> Action:
    possible = tf.reduce_any(options.open, -1)
    return Action(tf.where(possible, pick, NO_PICK), tf.where(possible, command, 0))


def _argmax(values: tf.Tensor) -> tf.Tensor:
    return tf.argmax(values, -1, output_type=tf.int32)


def _batch_first(phases: tf.Tensor) -> tf.Tensor:
    return tf.transpose(phases, [1, 0, *range(2, phases.shape.rank)])
