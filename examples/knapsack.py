"""At most K picks under a capacity, trained an epoch at a time."""

import tensorflow as tf

import einet


class Knapsack:
    """Accept up to three of six offers (profit, size) whose sizes sum to at most 1."""

    spec = einet.Spec(
        n_items=6,
        n_picks=3,
        item_bounds=einet.Bounds(low=(-1, 0), high=(1, 1)),
        episode_steps=10,
        can_terminate=False,
        can_stop=True,
    )

    def reset(self, seed):
        offers = seed.uniform(6, 2) * [2, 1] - [1, 0]
        return offers, einet.Observation(offers)

    def step(self, offers, action, seed):
        profit = accepted(offers, action)[:, 0]
        offers, observation = self.reset(seed)
        return offers, einet.Outcome(observation, profit)

    def allowed_after(self, observation, earlier):
        used = accepted(observation.items, earlier)[:, 1:]
        return observation.items[..., 1] <= 1 - used


def accepted(offers, action):
    """The sum of the picked offers, [B, 2]. A pick of -1 adds nothing."""
    picked = tf.reduce_sum(tf.one_hot(action.picks, tf.shape(offers)[1]), axis=1)
    return tf.reduce_sum(picked[..., None] * offers, axis=1)


if __name__ == "__main__":
    config = einet.Config(gamma=0, train_episode=2000, total_reload=4, test_episode=200)
    with einet.Trainer(Knapsack(), config, "runs/knapsack") as trainer:
        print(trainer.summary())
        while not trainer.done:
            result = trainer.run_epoch()
            print(f"{result.step:,} steps: {result.score:.3f}")
            if result.paused:
                break
        policy = trainer.policy()
    picks, _ = policy.act([[0.9, 0.7], [0.8, 0.4], [0.7, 0.4], [-0.5, 0.1]])
    print(picks)
