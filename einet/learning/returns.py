"""Peng's lambda-returns (Peng and Williams, 1996), over phases and steps alike."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from einet.loops import scan


class Transitions(NamedTuple):
    """A chain of L transitions, time first. Every field is [L, B]."""

    reward: tf.Tensor
    discount: tf.Tensor
    mix: tf.Tensor  # lambda
    next_value: tf.Tensor
    has_next_value: tf.Tensor  # false where the next state has nothing to pick
    real: tf.Tensor  # false for a filler between two episodes


class Returns(NamedTuple):
    value: tf.Tensor
    known: tf.Tensor  # false where the data holds no estimate; the value is then 0


def lambda_returns(chain: Transitions) -> Returns:
    """G = r + discount * [v' + lambda * (G' - v')], backwards from the end of the chain.

    Where G' is not known, at the end of the chain or of an episode, this is the one-step target.
    Where there is no v', G' passes through. With neither, G is known only if the discount is 0.
    """
    length = chain.reward.shape[0]

    def back(later: Returns, i: tf.Tensor) -> tuple[Returns, Returns]:
        now = Transitions(*(tf.gather(field, length - 1 - i) for field in chain))
        blend = now.next_value + tf.where(later.known, now.mix * (later.value - now.next_value), 0)
        future = tf.where(now.has_next_value, blend, later.value)
        known = now.real & (now.has_next_value | later.known | (now.discount == 0))
        returns = Returns(tf.where(known, now.reward + now.discount * future, 0.0), known)
        return returns, returns

    unknown = Returns(tf.zeros_like(chain.reward[0]), tf.zeros_like(chain.real[0]))
    _, backwards = scan(back, unknown, length, like=unknown)
    return Returns(*(tf.reverse(field, [0]) for field in backwards))


def phase_returns(
    reward: tf.Tensor,
    discount: tf.Tensor,
    acted: tf.Tensor,
    value: tf.Tensor,
    has_value: tf.Tensor,
    lambda_phase: float,
    lambda_step: float,
) -> Returns:
    """The return of each phase [T, B, K]: reward and discount come after a step's last phase.

    Args:
        reward: [T, B].
        discount: [T, B]; 0 where the episode terminated.
        acted: [T, B]; false for the row that holds an episode's last observation.
        value: [T + 1, B, K]; of the last row only the first phase is read.
        has_value: [T + 1, B, K]; false where a phase has nothing to pick.
        lambda_phase: Lambda between the phases of a step.
        lambda_step: Lambda between steps.
    """
    n_steps, batch = reward.shape
    n_phases = value.shape[2]
    length = n_steps * n_phases
    last = np.arange(n_phases) == n_phases - 1

    def chain(per_phase: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.transpose(per_phase, [0, 2, 1]), [-1, batch])

    returns = lambda_returns(
        Transitions(
            reward=chain(tf.where(last, reward[..., None], 0.0)),
            discount=chain(tf.where(last, discount[..., None], 1.0)),
            mix=chain(tf.where(last, lambda_step, tf.fill([n_steps, batch, 1], lambda_phase))),
            next_value=chain(value)[1 : length + 1],
            has_next_value=chain(has_value)[1 : length + 1],
            real=tf.repeat(acted, n_phases, axis=0),
        )
    )
    unchained = (tf.reshape(field, [n_steps, n_phases, batch]) for field in returns)
    return Returns(*(tf.transpose(field, [0, 2, 1]) for field in unchained))
