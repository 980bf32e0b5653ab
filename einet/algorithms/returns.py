"""The regression targets of all agents, as pure functions of rewards and values.

A step is a chain of K phases. Phase k earns a reward r_k, and the discount gamma applies only after
the last one. With V' and G' the value and the return of the phase that follows, the target is
Peng's lambda-return (Peng and Williams, 1996):

    G_k = r_k + [V' + lambda_phase * (G' - V')]             for k < K - 1,
    G_k = r_k + gamma * [V' + lambda_step * (G' - V')]      for the last phase.

The task pays only after the last phase. So with both lambdas at 0 and V the maximum of Q, these are
the targets of Song et al. (2019): max Q' between phases, and r + gamma * max Q' after the last.

A value is either a number or, with one more axis, the probabilities of fixed atoms. Mixing is
linear in both, so only the *backup*, which applies a reward and a discount, tells them apart.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from einet.core.errors import InputError
from einet.core.transitions import Transition
from einet.core.xla import either, repeat, scan
from einet.networks.layers import spread_over, where_rows

Backup = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]  # reward, discount, future


class Chain(NamedTuple):
    """L transitions in a row, time first. Every field is [L, B], and a distribution [L, B, A]."""

    reward: tf.Tensor
    discount: tf.Tensor
    lambda_: tf.Tensor
    next_value: tf.Tensor
    has_next_value: tf.Tensor  # false where the next state has nothing to pick
    real: tf.Tensor  # false for a filler between two episodes


class Steps(NamedTuple):
    """The rewards and values of T steps of K phases each: all that a target depends on."""

    reward: tf.Tensor  # [T, B, K]; what each phase earns
    discount: tf.Tensor  # [T, B]; gamma, or gamma ** elapsed, but 0 where the episode terminated
    acted: tf.Tensor  # [T, B]; false for the row that holds an episode's last observation
    value: tf.Tensor  # [T + 1, B, K, ...]; of the last row only the first phase is read
    has_value: tf.Tensor  # [T + 1, B, K]; false where a phase has nothing to pick

    @classmethod
    def of(
        cls,
        rows: Transition,
        reward: tf.Tensor,
        gamma: tf.Tensor | float,
        value: tf.Tensor,
        has_value: tf.Tensor,
    ) -> Steps:
        """Describes the rows [T + 1, B]. The last phase of each step earns its `reward` [T, B]."""
        reward = tf.where(_is_last(rows.action.picks.shape[-1]), reward[..., None], 0.0)
        discount = tf.where(rows.terminated[:-1], 0.0, gamma)
        return cls(reward, discount, rows.acted[:-1], value, has_value)

    def check(self) -> None:
        """Refuses shapes that would otherwise broadcast into wrong targets."""
        (t, b), k = self.acted.shape, self.value.shape[2]
        check_shape("The rewards", self.reward, T=t, B=b, K=k)
        check_shape("The discounts", self.discount, T=t, B=b)
        check_shape("The values", self.has_value, **{"T + 1": t + 1}, B=b, K=k)


class Returns(NamedTuple):
    value: tf.Tensor
    known: tf.Tensor  # false where the data holds no estimate; the value is then 0


def scalar_backup(reward: tf.Tensor, discount: tf.Tensor, future: tf.Tensor) -> tf.Tensor:
    return reward + discount * future


def categorical_backup(atoms: Sequence[float]) -> Backup:
    """Makes the categorical projection (Bellemare, Dabney and Munos, 2017).

    It moves each atom z to r + discount * z, and splits its mass between the nearest two atoms.
    """
    low, high, n_atoms = atoms[0], atoms[-1], len(atoms)

    def backup(reward: tf.Tensor, discount: tf.Tensor, future: tf.Tensor) -> tf.Tensor:
        def projected() -> tf.Tensor:
            moved = reward[..., None] + discount[..., None] * np.array(atoms, np.float32)
            place = (tf.clip_by_value(moved, low, high) - low) * ((n_atoms - 1) / (high - low))
            share = tf.nn.relu(1 - tf.abs(place[..., None] - np.arange(n_atoms, dtype=np.float32)))
            mass = tf.where(discount[..., None] == 0, 1 / n_atoms, future)  # there may be no future
            return tf.reduce_sum(mass[..., None] * share, -2)

        return either(tf.reduce_all((reward == 0) & (discount == 1)), lambda: future, projected)

    return backup


def lambda_returns(
    chain: Chain, backup: Backup = scalar_backup, successors: tf.Tensor | None = None
) -> Returns:
    """Computes G = r + discount * [V' + lambda * (G' - V')], backwards from the end of the chain.

    At the end of the chain or of an episode G' is not known, and G is the one-step target. A state
    with nothing to pick has no V', so G' takes its place. If both are missing, G is known only
    where the discount is 0.

    There may also be a chain for each item, [L, B, N]. If the items change places, `successors`
    [L, B, N] says where each one's next transition stands.
    """
    length = chain.reward.shape[0]

    def back(later: Returns, i: tf.Tensor) -> tuple[Returns, Returns]:
        now = Chain(*(tf.gather(field, length - 1 - i) for field in chain))
        if successors is not None:
            index = tf.gather(successors, length - 1 - i)
            later = Returns(*(tf.gather(x, index, batch_dims=1) for x in later))
        change = spread_over(now.lambda_, later.value) * (later.value - now.next_value)
        blend = now.next_value + where_rows(later.known, change, 0.0)
        future = where_rows(now.has_next_value, blend, later.value)
        known = now.real & (now.has_next_value | later.known | (now.discount == 0))
        returns = Returns(where_rows(known, backup(now.reward, now.discount, future), 0.0), known)
        return returns, returns

    unknown = Returns(tf.zeros_like(chain.next_value[0]), tf.zeros_like(chain.real[0]))
    _, backwards = scan(back, unknown, length, like=unknown, unroll=True)
    return Returns(*(tf.reverse(field, [0]) for field in backwards))


def phase_returns(
    steps: Steps,
    lambda_phase: float,
    lambda_step: float,
    backup: Backup = scalar_backup,
    traces: tf.Tensor | None = None,
) -> Returns:
    """Returns the target G of each phase, [T, B, K], by the equations at the top of this file.

    `traces` [T + 1, B, K] scale the lambda with which each phase's return enters the one before.
    """
    steps.check()
    n_steps, batch, n_phases = steps.reward.shape
    last, following = _is_last(n_phases), slice(1, n_steps * n_phases + 1)

    def chain(per_phase: tf.Tensor) -> tf.Tensor:
        """Lays the phases of [T, B, K, ...] end to end, as [T * K, B, ...]."""
        return tf.reshape(_move_axis(per_phase, 2, 1), [-1, batch, *per_phase.shape[3:]])

    lambda_ = chain(tf.where(last, lambda_step, tf.fill([n_steps, batch, 1], lambda_phase)))
    transitions = Chain(
        reward=chain(steps.reward),
        discount=chain(tf.where(last, steps.discount[..., None], 1.0)),
        lambda_=lambda_ if traces is None else lambda_ * chain(traces)[following],
        next_value=chain(steps.value)[following],
        has_next_value=chain(steps.has_value)[following],
        real=tf.repeat(steps.acted, n_phases, axis=0),
    )
    returns = lambda_returns(transitions, backup)
    by_step = (tf.reshape(x, [n_steps, n_phases, *x.shape[1:]]) for x in returns)
    return Returns(*(_move_axis(x, 1, 2) for x in by_step))


def n_step_returns(
    steps: Steps, lambda_phase: float, n: int, backup: Backup = scalar_backup
) -> Returns:
    """Is like `phase_returns`, but a last phase adds up the rewards of n steps before it uses V.

    It adds up fewer where the episode or the sequence ends first, and discounts by their number.
    """
    steps.check()
    reward, discount, acted, value, has_value = steps
    final, early = reward[..., -1], tf.where(_is_last(reward.shape[2]), 0.0, reward)
    firsts = value[1:, :, 0], has_value[1:, :, 0]
    single = lambda_returns(Chain(final, discount, 0 * final, *firsts, acted), backup)
    between_last_phases = final + discount * _of_next_step(tf.reduce_sum(early, -1))

    def lengthen(returns: Returns, _: tf.Tensor) -> Returns:
        later = Returns(*map(_of_next_step, returns))
        goes_on = acted & later.known
        longer = backup(between_last_phases, discount, later.value)
        return Returns(where_rows(goes_on, longer, single.value), goes_on | single.known)

    def following(of_phases: tf.Tensor, of_last: tf.Tensor) -> tf.Tensor:
        """Returns what follows each phase, as [K, T, B], so that each step is a chain."""
        return _move_axis(tf.concat([of_phases[:-1, :, 1:], of_last[:, :, None]], 2), 2, 0)

    next_value, has_next = map(
        following, (value, has_value), repeat(lengthen, single, n - 1, unroll=True)
    )
    ones, real = tf.ones(has_next.shape), tf.broadcast_to(acted, has_next.shape)
    within = Chain(_move_axis(early, 2, 0), ones, lambda_phase * ones, next_value, has_next, real)
    return Returns(*(_move_axis(field, 0, 2) for field in lambda_returns(within, backup)))


def check_shape(subject: str, tensor: tf.Tensor, **sizes: int | None) -> None:
    """Refuses a tensor whose axes do not have these sizes, which the message calls by name."""
    if not tensor.shape.is_compatible_with(list(sizes.values())):
        raise InputError(
            f"{subject} must be [{', '.join(sizes)}] = {list(sizes.values())}, "
            f"not {tensor.shape.as_list()}."
        )


def _move_axis(x: tf.Tensor, source: int, destination: int) -> tf.Tensor:
    """TensorFlow's own `moveaxis` traces over a hundred operations to find this order."""
    order = [axis for axis in range(x.shape.rank) if axis != source]
    order.insert(destination, source)
    return tf.transpose(x, order)


def _is_last(n_phases: int) -> np.ndarray:
    return np.arange(n_phases) == n_phases - 1


def _of_next_step(x: tf.Tensor) -> tf.Tensor:
    """Shifts [T, ...] back by one step, and fills the end with zeros."""
    return tf.concat([x[1:], tf.zeros_like(x[:1])], 0)
