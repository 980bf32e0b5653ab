"""Tiny tasks whose optimum is known."""

import numpy as np
import tensorflow as tf

from einet import Bounds, Observation, Outcome, Spec


class Sides:
    """Four shuffled items (worth, side). A pick pays its worth if its command is its side."""

    best = 1.5
    best_with_random_items = 0.75
    at_random = 0.375
    spec = Spec(
        n_items=4,
        n_picks=2,
        n_commands=2,
        item_bounds=Bounds((0, 0), (1, 1)),
        episode_steps=10,
        can_terminate=False,
    )

    def __init__(self, reward_scale=1.0):
        self.reward_scale = reward_scale

    def reset(self, seed):
        worth = tf.gather([1.0, 0.5, 0.0, 0.0], tf.argsort(seed.fold(0).uniform(4)))
        items = tf.stack([worth, tf.round(seed.fold(1).uniform(4))], -1)
        return items, Observation(items)

    def step(self, items, action, seed):
        picked = tf.gather(items, action.picks, batch_dims=1)
        right = picked[..., 1] == tf.cast(action.commands, tf.float32)
        reward = self.reward_scale * tf.reduce_sum(tf.where(right, picked[..., 0], 0.0), 1)
        items, observation = self.reset(seed)
        return items, Outcome(observation, reward)


class Patience:
    """Two steps, then the end. Picking item 0 first pays 0.3 at once; item 1, 1 a step later.

    Item 2 is padding that holds NaN. In the second step only item 0 is allowed, so its second
    phase has nothing to pick. The context is (steps played, whether item 1 came first).
    """

    spec = Spec(
        n_items=3,
        n_picks=2,
        n_context=1,
        item_bounds=Bounds((0,), (1,)),
        context_bounds=Bounds((0, 0), (2, 1)),
        episode_steps=50,
    )

    def reset(self, seed):
        state = tf.zeros([seed.batch_size, 2])
        return state, self.observe(state)

    def step(self, state, action, seed):
        first, waited = state[:, 0] == 0, tf.cast(action.picks[:, 0] == 1, tf.float32)
        reward = tf.where(first, 0.3 * (1 - waited), state[:, 1])
        state = tf.stack([state[:, 0] + 1, tf.where(first, waited, state[:, 1])], -1)
        return state, Outcome(self.observe(state), reward, terminated=~first)

    def observe(self, state):
        batch = state.shape[0]
        choosing = state[:, :1] == 0
        return Observation(
            items=tf.tile([[[0.0], [1.0], [np.nan]]], [batch, 1, 1]),
            context=state[:, None],
            mask=tf.tile([[True, True, False]], [batch, 1]),
            allowed=(choosing | [True, False, False])[..., None],
        )


class Cue:
    """A sign is shown, then twice nothing; the third step pays 1 if its command was the sign.

    The sign is a fair coin that the last observation does not depend on, so a policy without
    memory earns 0.5 whatever it does.
    """

    spec = Spec(
        n_items=1, n_picks=1, n_commands=2, item_bounds=Bounds((-1, 0), (1, 1)), episode_steps=3
    )

    def reset(self, seed):
        sign = tf.round(seed.uniform())
        return (sign, 0 * sign), Observation(tf.stack([2 * sign - 1, 0 * sign], -1)[:, None])

    def step(self, state, action, seed):
        sign, age = state[0], state[1] + 1
        right = tf.cast(action.commands[:, 0], tf.float32) == sign
        seen = Observation(tf.stack([0 * sign, age / 3], -1)[:, None])
        return (sign, age), Outcome(seen, tf.cast(right & (age == 3), tf.float32), None, age == 3)
