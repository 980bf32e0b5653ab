"""Makes the K picks of a step, one phase after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from einet.learning.limits import Limits, Made
from einet.loops import scan
from einet.networks.base import Network, Table
from einet.networks.head import Head, Values
from einet.networks.layers import at_picks
from einet.problem.seeds import Seed
from einet.problem.spec import Spec
from einet.problem.types import NO_PICK, Action, AllowedAfter, Memory, Observation


class Options(NamedTuple):
    """What a phase can choose from; -inf marks what it cannot."""

    q: tf.Tensor  # [B, N, C]
    best: tf.Tensor  # [B, N]; each item's best command
    worth: Any = None  # as in `Values`

    @classmethod
    def of(cls, values: Values, allowed: tf.Tensor) -> Options:
        q = tf.where(allowed, values.q, -np.inf)
        return cls(q, tf.reduce_max(q, -1), values.worth)

    @classmethod
    def blank(cls, like: tf.Tensor, head: Head) -> Options:
        """For their shapes; `like` is [B, N]."""
        best = tf.zeros_like(like, tf.float32)
        q = tf.stack([best] * head.n_commands, -1)
        return cls(q, best, q[..., None] + tf.zeros(head.value_shape) if head.atoms else None)

    @property
    def open(self) -> tf.Tensor:
        """[B, N]: the items that can be picked."""
        return ~(self.best <= np.finfo(np.float32).min)  # which is ONNX's maximum of -inf


class Decision(NamedTuple):
    """A step's picks and what the network thought of them. Phases are the second axis."""

    action: Action
    q: tf.Tensor  # [B, K]; of the picks made, 0 for a spare one
    value: tf.Tensor  # [B, K, ...]; of the phases, as the agent appraises them
    memory: Memory = Memory()  # after the step


Chooser = Callable[[Options, tf.Tensor], Action]  # one pick and command [B] for a given phase
Appraiser = Callable[[Options, Action], tf.Tensor]  # of a phase and the choice made in it


def decide(
    network: Network | Table,
    parameters: Any,
    observation: Observation,
    choose: Chooser,
    appraise: Appraiser,
    hook: AllowedAfter | None = None,
) -> Decision:
    """Runs the phases of one step."""
    limits = Limits(network.spec, observation, hook)

    def one_phase(carry: tuple[Any, Made], phase: tf.Tensor) -> tuple[Any, Decision]:
        memo, made = carry
        options = _options(network, parameters, memo, phase, limits.allowed(made))
        pick, command = choose(options, phase)
        pick = limits.inside(made, pick)
        q = tf.where(pick == NO_PICK, 0.0, at_choice(options.q, Action(pick, command)))
        value = appraise(options, Action(pick, command))
        decision = Decision(Action(limits.outside(pick), command), q, value)
        memo = network.add_pick(parameters, memo, phase, pick, command)
        return (memo, limits.add(made, phase, pick, command)), decision

    made = limits.begin()
    no_choice = Action(*[tf.zeros_like(made.taken[:, 0], tf.int32)] * 2)
    blank = Options.blank(made.taken, network.head)
    like = Decision(no_choice, blank.best[:, 0], appraise(blank, no_choice))
    carry = network.begin(parameters, observation), made
    _, phases = scan(one_phase, carry, network.spec.n_picks, like)
    return tf.nest.map_structure(swap_first, phases)


def options_after(
    network: Network | Table,
    parameters: Any,
    observation: Observation,
    earlier: Action | None = None,
    hook: AllowedAfter | None = None,
) -> Options:
    """The options of the phase that follows the `earlier` picks [B, k], or of the first."""
    limits = Limits(network.spec, observation, hook)
    phase, memo, made = tf.constant(0), network.begin(parameters, observation), limits.begin()
    if earlier is not None:

        def add(k: tf.Tensor, memo: Any, made: Made) -> tuple[tf.Tensor, Any, Made]:
            pick, command = _of_phase(earlier, k)
            pick = limits.inside(made, pick)
            memo = network.add_pick(parameters, memo, k, pick, command)
            return k + 1, memo, limits.add(made, k, pick, command)

        n_earlier = tf.shape(earlier.picks)[1]
        phase, memo, made = tf.while_loop(lambda k, *_: k < n_earlier, add, (phase, memo, made))
    return _options(network, parameters, memo, phase, limits.allowed(made))


def allowed_by_phase(
    spec: Spec, observation: Observation, action: Action, hook: AllowedAfter | None = None
) -> tf.Tensor:
    """[K, B, N, C]: what each phase of the action could choose from."""
    table = Table(spec, tf.zeros([1, 1, 1]))
    played = decide(table, (), observation, forced(action), lambda each, _: each.q == 0, hook)
    return swap_first(played.value)


def at_choice(per_command: tf.Tensor, choice: Action) -> tf.Tensor:
    """The entries of [B, N, C, ...] at picks and commands that are [B] or [B, K]."""
    return tf.gather(
        at_picks(per_command, choice.picks), choice.commands, batch_dims=choice.picks.shape.rank
    )


def greedy(options: Options, phase: tf.Tensor | None = None) -> Action:
    """The best item with its best command."""
    pick = _argmax(options.best)
    return _unless_empty(options, pick, _argmax(at_picks(options.q, pick)))


def epsilon_greedy(
    observation: Observation,
    spec: Spec,
    seed: Seed,
    item_epsilon: tf.Tensor | float,
    command_epsilon: tf.Tensor | float,
    hook: AllowedAfter | None = None,
) -> Chooser:
    """Each phase tosses a coin, and below each epsilon draws that part of its choice at random."""
    n_items = observation.allowed.shape[1] or tf.shape(observation.allowed)[1]
    c = spec.n_commands
    # One priority per item serves all phases: those still free stay in uniformly random order.
    # But one that a hook lets in late has lost no draw yet, and would be favoured.
    priorities = seed.fold(0).uniform(spec.n_picks if hook else 1, n_items + int(spec.can_stop))
    per_phase = seed.fold(1).uniform(spec.n_picks, 1 + c)

    def choose(options: Options, phase: tf.Tensor) -> Action:
        coin, command_priority = tf.split(tf.gather(per_phase, phase, axis=1), [1, c], axis=1)
        priority = tf.gather(priorities, phase, axis=1) if hook else priorities[:, 0]
        pick = _argmax(tf.where((coin < item_epsilon) & options.open, priority, options.best))
        q = at_picks(options.q, pick)
        command = _argmax(tf.where((coin < command_epsilon) & (q != -np.inf), command_priority, q))
        return _unless_empty(options, pick, command)

    return choose


def epsilon_chances(
    options: Options, item_epsilon: tf.Tensor | float, command_epsilon: tf.Tensor | float
) -> tf.Tensor:
    """[B, N, C]: the probabilities of `epsilon_greedy`, whose first epsilon is the larger."""
    best_item = tf.one_hot(greedy(options).picks, tf.shape(options.best)[1])[..., None]
    best_command = tf.one_hot(_argmax(options.q), options.q.shape[-1])
    command = (item_epsilon - command_epsilon) * best_command
    command += command_epsilon * _evenly(options.q != -np.inf)
    drawn = _evenly(options.open)[..., None] * command
    return drawn + (1 - item_epsilon) * best_item * best_command


def softmax_chances(options: Options, temperature: float) -> tf.Tensor:
    """[B, N, C]: the softmax of Q / temperature over all that can be chosen."""
    gap = options.q - tf.reduce_max(options.best, -1)[:, None, None]
    weight = tf.where(options.q == -np.inf, 0.0, tf.where(gap < 0, tf.exp(gap / temperature), 1.0))
    return weight / tf.maximum(tf.reduce_sum(weight, [1, 2], keepdims=True), 1.0)


def sampled(chances: Callable[[Options], tf.Tensor], seed: Seed) -> Chooser:
    """Draws each choice with the given probabilities [B, N, C], by a race of exponential clocks."""

    def choose(options: Options, phase: tf.Tensor) -> Action:
        likelihood = chances(options)
        n_items = likelihood.shape[1] or tf.shape(likelihood)[1]
        waits = -tf.math.log1p(-seed.fold(phase).uniform(n_items, likelihood.shape[2]))
        speed = Values(likelihood / (waits + np.finfo(np.float32).eps))
        return greedy(Options.of(speed, options.q != -np.inf))

    return choose


def forced(action: Action) -> Chooser:
    """Repeats the picks of an action that was already made."""
    return lambda _, phase: _of_phase(action, phase)


def uniform_action(
    spec: Spec, observation: Observation, seed: Seed, hook: AllowedAfter | None = None
) -> Action:
    """K distinct items and their commands, drawn uniformly from those allowed."""
    if hook or spec.can_stop:  # each pick then depends on those before it
        choose = epsilon_greedy(observation, spec, seed, 1.0, 1.0, hook)
        table = Table(spec, tf.zeros([1, 1, 1]))
        return decide(table, (), observation, choose, lambda each, _: each.best[:, 0], hook).action
    noise = seed.uniform(spec.n_items, 1 + spec.n_commands)
    is_open = tf.reduce_any(observation.allowed, -1)
    priority, picks = tf.math.top_k(tf.where(is_open, noise[..., 0], -1.0), spec.n_picks)
    commands = _argmax(at_picks(tf.where(observation.allowed, noise[..., 1:], -1.0), picks))
    return Action(tf.where(priority < 0, NO_PICK, picks), tf.where(priority < 0, 0, commands))


def swap_first(x: tf.Tensor) -> tf.Tensor:
    """Phases first to batch first, or back."""
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])


def _options(
    network: Network | Table, parameters: Any, memo: Any, phase: tf.Tensor, allowed: tf.Tensor
) -> Options:
    return Options.of(network.values(parameters, memo, phase, allowed), allowed)


def _evenly(mask: tf.Tensor) -> tf.Tensor:
    ones = tf.cast(mask, tf.float32)
    return ones / tf.maximum(tf.reduce_sum(ones, -1, keepdims=True), 1.0)


def _of_phase(action: Action, phase: tf.Tensor) -> Action:
    return Action(*(tf.gather(part, phase, axis=1) for part in action))


def _unless_empty(options: Options, pick: tf.Tensor, command: tf.Tensor) -> Action:
    possible = tf.reduce_any(options.open, -1)
    return Action(tf.where(possible, pick, NO_PICK), tf.where(possible, command, 0))


def _argmax(values: tf.Tensor) -> tf.Tensor:
    return tf.argmax(values, -1, output_type=tf.int32)
