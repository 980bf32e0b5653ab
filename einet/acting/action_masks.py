"""What a phase may still choose, given the picks before it.

Some tasks let a step stop early. Inside the phases, the stop is one more item, with the number N.
Outside them, in an `Action`, it is the first spare pick.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from einet.acting.room import Room, costs_of
from einet.core.spec import Spec
from einet.core.tensors import at_picks, in_float32
from einet.core.types import NO_PICK, Action, AllowedAfter, Observation
from einet.core.xla import scan, size_of


class PicksSoFar(NamedTuple):
    """The picks of a step so far."""

    taken: tf.Tensor  # [B, N], or [B, N + 1] with a stop
    action: Action | tuple[()]  # [B, K], with -1 for the picks to come; only a hook needs it
    room: Room = Room()


class ActionMasks:
    """Applies `allowed`, the hook, the budget, the capacities and the stop. No item goes twice."""

    def __init__(self, spec: Spec, observation: Observation, hook: AllowedAfter | None) -> None:
        self._spec = spec
        self._observation = in_float32(observation)  # as a hook expects it
        self._hook = hook
        self._n_items = tf.shape(observation.items)[1]
        self._costs = None if observation.costs is None else costs_of(observation)

    def begin(self) -> PicksSoFar:
        taken = tf.zeros_like(self._observation.mask)
        if self._spec.can_stop:
            taken = tf.concat([taken, taken[:, :1]], 1)
        room = Room.of(self._spec, self._observation)
        if self._hook is None:
            return PicksSoFar(taken, (), room)
        zeros = tf.zeros([tf.shape(taken)[0], self._spec.n_picks], tf.int32)
        return PicksSoFar(taken, Action(zeros + NO_PICK, zeros), room)

    def allowed(self, so_far: PicksSoFar) -> tf.Tensor:
        """Returns the mask [B, N, C], or [B, N + 1, C] with a stop. Nothing can follow a stop."""
        allowed = self._observation.allowed
        if self._hook and so_far.action:
            still = tf.cast(self._hook(self._observation, so_far.action), tf.bool)
            allowed &= still if still.shape.rank == 3 else still[..., None]
        allowed = so_far.room.fitting(allowed, self._costs)
        if self._spec.can_stop:
            stop = tf.ones_like(allowed[:, :1]) & (tf.range(size_of(allowed, 2)) == 0)
            allowed = tf.concat([allowed, stop], 1) & ~so_far.taken[:, -1:, None]
        return allowed & ~so_far.taken[..., None]

    def add(self, so_far: PicksSoFar, phase: tf.Tensor, choice: Action) -> PicksSoFar:
        pick, command = (part[:, None] for part in choice)
        so_far = so_far._replace(taken=so_far.taken | (tf.range(tf.shape(so_far.taken)[1]) == pick))
        so_far = so_far._replace(room=self._after(so_far.room, self.outside(pick), command))
        if not so_far.action:
            return so_far
        now = tf.range(self._spec.n_picks) == phase
        picks = tf.where(now, self.outside(pick), so_far.action.picks)
        return so_far._replace(action=Action(picks, tf.where(now, command, so_far.action.commands)))

    def inside(self, so_far: PicksSoFar, choice: Action) -> Action:
        """Turns a spare pick [B] into the stop, unless the step has already stopped."""
        if not self._spec.can_stop:
            return choice
        stops = (choice.picks == NO_PICK) & ~so_far.taken[:, -1]
        return choice._replace(picks=tf.where(stops, self._n_items, choice.picks))

    def outside(self, pick: tf.Tensor) -> tf.Tensor:
        """Turns the stop into a spare pick."""
        return tf.where(pick == self._n_items, NO_PICK, pick) if self._spec.can_stop else pick

    def _after(self, room: Room, pick: tf.Tensor, command: tf.Tensor) -> Room:
        """Returns the room that a pick [B, 1] with its command leaves."""
        if room.has_places:
            target = (tf.range(tf.shape(room.places)[1]) == command) & (pick != NO_PICK)
            room = room._replace(places=room.places - tf.cast(target, tf.float32))
        if room.has_budget:
            cost = tf.gather(at_picks(self._costs, pick[:, 0]), command[:, 0], batch_dims=1)
            left = room.budget - tf.cast(tf.where(pick != NO_PICK, cost, 0.0), tf.float64)
            room = room._replace(budget=tf.where(left > 0, left, tf.zeros_like(left)))
        return room


def masks_by_phase(
    spec: Spec, observation: Observation, action: Action, hook: AllowedAfter | None = None
) -> tf.Tensor:
    """Returns what each phase of the action could choose from, [K, B, N, C]."""
    masks = ActionMasks(spec, observation, hook)

    def one_phase(so_far: PicksSoFar, phase: tf.Tensor) -> tuple[PicksSoFar, tf.Tensor]:
        choice = masks.inside(so_far, of_phase(action, phase))
        return masks.add(so_far, phase, choice), masks.allowed(so_far)

    first = masks.begin()
    return scan(one_phase, first, spec.n_picks, like=masks.allowed(first), unroll=True)[1]


def of_phase(action: Action, phase: tf.Tensor) -> Action:
    """Returns one phase's pick and command, [B] each."""
    return Action(*(tf.gather(part, phase, axis=1) for part in action))


def with_stop(spec: Spec, observation: Observation, action: Action) -> Action:
    """Turns the first spare pick of an action [..., K] into the stop, if the task has one."""
    if not spec.can_stop:
        return action
    spare, n_items = tf.cast(action.picks == NO_PICK, tf.int32), observation.mask.shape[-1]
    return action._replace(picks=tf.where(spare * tf.cumsum(spare, -1) == 1, n_items, action.picks))
