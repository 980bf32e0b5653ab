"""A plain NumPy simulator, from training to an export. Run it, or:

einet train --ENVIRONMENT=examples/dispatch.py:Dispatch --ENV_KWARGS='{"n_machines": 12}'
"""

import gymnasium
import numpy as np
from gymnasium import spaces

import einet


class Dispatch(gymnasium.Env):
    """Machines wear, each at its own pace, and earn less as they do. Service two a step."""

    episode_steps = 50
    can_terminate = False

    def __init__(self, n_machines=8):
        self.n = n_machines
        self.observation_space = spaces.Dict(items=spaces.Box(0, np.inf, (self.n, 2)))
        self.action_space = spaces.Dict(items=spaces.MultiDiscrete([self.n] * 2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear = self.np_random.uniform(0, 500, self.n)
        self.pace = self.np_random.uniform(10, 300, self.n)
        return self.observe(), {}

    def step(self, action):
        self.wear += self.np_random.exponential(self.pace)
        self.wear[action["items"]] = 0
        earnings = 1000 * np.exp(-self.wear / 500).sum()
        return self.observe(), earnings, False, False, {}

    def observe(self):
        return {"items": np.float32([self.wear, self.pace]).T}


if __name__ == "__main__":
    result = einet.train(Dispatch(), einet.Config(gamma=0.8, total_reload=1), "runs/dispatch")
    policy = einet.load_policy(result.run_dir)
    picks, _ = policy.act([[0, 100], [600, 100], [20, 100], [500, 50], [10, 200]])
    print(f"It earns {result.score:.0f} a step, and services {picks}.")
    policy.export("dispatch.onnx")
