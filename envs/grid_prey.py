"""`predator_prey_discrete`: N predators hunt U prey on a G x G grid.

A cell coordinate c is observed as 2c/(G-1) - 1. At reset two may share a cell. One step:

1. Each prey in turn stays with probability `prey_stay`, or else tries one of the four moves.
2. The picked predators move, one at a time, in random order.
3. For everyone, a move off the grid or onto an occupied cell does not happen.
4. A prey with at least two picked predators in its own or the eight neighbouring cells is
   caught. It pays `reward_double` and respawns on a uniformly drawn free cell.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from einet.core.seeds import below
from einet.core.types import Action, Observation
from einet.core.xla import repeat
from envs.prey import PreyTask, hunt_in_pairs
from envs.task import MOVES, STAY, Events, Scene


class GridPrey(PreyTask):
    """The state holds whole cell coordinates."""

    item_draws = 1  # its turn
    context_draws = 3  # whether it moves, where to, and where it respawns

    def spawn(self, draws: tf.Tensor) -> tf.Tensor:
        return below(draws, self.config.grid_size)

    def observe(self, scene: Scene) -> Observation:
        scale = 2 / (self.config.grid_size - 1)
        return Observation(*(tf.cast(cells, tf.float32) * scale - 1 for cells in scene))

    def rule(self, observation: Observation) -> Action:
        scale = (self.config.grid_size - 1) / 2  # whole cells, so that ties are exact
        cells = (tf.round((x + 1) * scale) for x in (observation.items, observation.context))
        return hunt_in_pairs(Observation(*cells), self.spec.n_picks)

    def advance(self, scene: Scene, action: Action, draws: Scene) -> Events:
        n, u = self.spec.n_items, self.spec.n_context
        stays = draws.context[..., 0] < self.config.prey_stay
        prey_commands = tf.where(stays, STAY, 1 + below(draws.context[..., 1], 4))
        prey = tf.zeros_like(prey_commands) + tf.range(n, n + u)
        turn = tf.argsort(draws.items[:, : self.spec.n_picks, 0], stable=True)
        picks, commands = (tf.gather(part, turn, batch_dims=1) for part in action)
        everyone = self._move_in_turn(
            tf.concat(scene, 1),
            tf.concat([prey, picks], 1),
            tf.concat([prey_commands, commands], 1),
        )
        moved = Scene(everyone[:, :n], everyone[:, n:])
        hunters = tf.gather(moved.items, picks, batch_dims=1)
        near = tf.reduce_all(tf.abs(moved.context[:, :, None] - hunters[:, None]) <= 1, -1)
        caught = _count(near) >= 2
        following = Scene(moved.items, self._respawn(everyone, caught, draws.context[..., 2]))
        score = self.config.reward_double * tf.cast(_count(caught), tf.float32)
        return Events(moved, caught, following, score)

    def _move_in_turn(self, cells: tf.Tensor, movers: tf.Tensor, commands: tf.Tensor) -> tf.Tensor:
        """Moves `movers` [B, M] among `cells` [B, N + U, 2], one after another."""
        size = self.config.grid_size
        # Nobody moves twice, so every goal is known in advance.
        goals = tf.gather(cells, movers, batch_dims=1) + tf.gather(np.int32(MOVES), commands)
        goals = tf.minimum(tf.maximum(goals, 0), size - 1)  # a wall leaves the mover's own cell
        goals = self._number(goals)

        def move(numbers: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
            goal, mover = (tf.gather(x, i, axis=1)[:, None] for x in (goals, movers))
            free = tf.reduce_all(numbers != goal, 1, keepdims=True)
            return tf.where(free & (tf.range(cells.shape[1]) == mover), goal, numbers)

        return self._cell(repeat(move, self._number(cells), movers.shape[1], unroll=True))

    def _respawn(self, cells: tf.Tensor, caught: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Respawns the caught prey one after another, and returns all prey's cells [B, U, 2]."""
        n, everyone = self.spec.n_items, cells.shape[1]
        earlier = np.tri(everyone, k=-1, dtype=bool)

        def respawn(numbers: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
            distinct = ~tf.reduce_any((numbers[..., None] == numbers[:, None]) & earlier, -1)
            free_below = numbers - _count(
                (numbers[:, None] < numbers[..., None]) & distinct[:, None]
            )
            n_free = self.config.grid_size**2 - _count(distinct)
            rank = below(tf.gather(draws, i, axis=1), n_free)[:, None]
            # The rank-th free cell lies past each occupied one with at most `rank` free below it.
            number = rank + _count(distinct & (free_below <= rank))[:, None]
            moves = tf.gather(caught, i, axis=1)[:, None] & (tf.range(everyone) == n + i)
            return tf.where(moves, number, numbers)

        numbers = repeat(respawn, self._number(cells), self.spec.n_context, unroll=True)
        return self._cell(numbers[:, n:])

    def _number(self, cells: tf.Tensor) -> tf.Tensor:
        return cells[..., 0] * self.config.grid_size + cells[..., 1]

    def _cell(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.stack([numbers // self.config.grid_size, numbers % self.config.grid_size], -1)


def _count(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int32), -1)
