"""What a network's outputs mean: Q-values, advantages and a value, or distributions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

_REACH = 10  # the centre of a bell that lies on the last atom


class Values(NamedTuple):
    q: tf.Tensor  # [..., N, C]; what to choose by
    worth: Any = None  # [..., N, C] or logits [..., N, C, A]; what to learn, if that is not `q`

    @property
    def learnt(self) -> tf.Tensor:
        return self.q if self.worth is None else self.worth


@dataclass(frozen=True)
class Head:
    """An item's outputs are a column for each command, and with `dueling` one more.

    Attributes:
        dueling: Q = V + advantage - the mean advantage (Wang et al., 2016). V is the mean of the
            extra column. Both means are over what can still be chosen.
        atoms: If there are any, a column is the logits of the return's being each of them
            (Bellemare, Dabney and Munos, 2017). They are added to a bell, whose centre and
            sharpness come first in the column. It lets one output move a whole distribution, as
            one moves a Q-value, which learns sooner than logits alone.
    """

    n_commands: int
    dueling: bool = False
    atoms: tuple[float, ...] = ()

    @property
    def value_shape(self) -> tuple[int, ...]:
        return (len(self.atoms),) if self.atoms else ()

    @property
    def column_width(self) -> int:
        return len(self.atoms) + 2 if self.atoms else 1

    @property
    def n_columns(self) -> int:
        return self.n_commands + self.dueling

    @property
    def n_outputs(self) -> int:
        return self.n_columns * self.column_width

    def read(self, outputs: tf.Tensor, allowed: tf.Tensor) -> Values:
        """From the outputs of all items [..., N, .], of which `allowed` [..., N, C] are open."""
        if not (self.dueling or self.atoms):
            return Values(outputs)
        columns = self.columns(outputs)
        if self.dueling:
            shift = self.weigh(outputs, self.shares(allowed))
            columns = columns[..., :-1, :] + shift[..., None, None, :]
        worth = self.worth(columns)
        return Values(self.mean(self.value(worth)), worth) if self.atoms else Values(worth)

    def worth(self, column: tf.Tensor) -> tf.Tensor:
        """A column [..., .] as a Q-value [...], or as logits [..., A]."""
        if not self.atoms:
            return column[..., 0]
        places = np.linspace(-_REACH, _REACH, len(self.atoms), dtype=np.float32)
        centre, sharpness, rest = column[..., :1], column[..., 1:2], column[..., 2:]
        return rest - tf.nn.softplus(sharpness) * (places - centre) ** 2

    def of_commands(self, outputs: tf.Tensor, commands: tf.Tensor) -> tf.Tensor:
        """What `read` gives to learn, from the outputs of single items. Not for `dueling`."""
        chosen = tf.one_hot(commands, self.n_commands)
        if not self.atoms:
            return tf.reduce_sum(outputs * chosen, -1)
        return self.worth(tf.reduce_sum(self.columns(outputs) * chosen[..., None], -2))

    def value(self, worth: tf.Tensor) -> tf.Tensor:
        """What returns are made of: a number, or probabilities [..., A]."""
        return tf.nn.softmax(worth) if self.atoms else worth

    def mean(self, value: tf.Tensor) -> tf.Tensor:
        """Of probabilities [..., A]. Without atoms a value is its own mean."""
        return tf.reduce_sum(value * np.array(self.atoms, np.float32), -1) if self.atoms else value

    def columns(self, outputs: tf.Tensor) -> tf.Tensor:
        """[..., .] as [..., columns, column_width]."""
        shape = tf.concat([tf.shape(outputs)[:-1], [self.n_columns, self.column_width]], 0)
        return tf.reshape(outputs, shape)

    def shares(self, allowed: tf.Tensor) -> tf.Tensor:
        """[..., N, C + 1]: each column's share in V - the mean advantage."""
        open_items = tf.reduce_any(allowed, -1, keepdims=True)
        return tf.concat([-_evenly(allowed), _evenly(open_items)], -1)

    def weigh(self, outputs: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        """One column: the sum of all items' columns, each times its share [..., N, columns]."""
        rows = "kb"[4 - outputs.shape.rank :]
        return tf.einsum(f"{rows}nc,{rows}nca->{rows}a", shares, self.columns(outputs))


def _evenly(mask: tf.Tensor) -> tf.Tensor:
    """Shares out 1 among the entries of [..., N, C] that are true."""
    ones = tf.cast(mask, tf.float32)
    return ones / tf.maximum(tf.reduce_sum(ones, [-2, -1], keepdims=True), 1.0)
