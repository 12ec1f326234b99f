"""Gymnasium tasks with known behaviour, for --env-id toy_envs:NAME."""

import gymnasium as gym
import numpy as np


class Counter(gym.Env):
    """Observes [episode's random tag, time, last action]. Terminates at random, if it can."""

    def __init__(self, terminates=False, bounds=(2, 6), explodes=None):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.action_space = gym.spaces.Box(*bounds, (1,))
        self.terminates, self.explodes, self.age = terminates, explodes, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.time = self.np_random.uniform(), 0
        return np.array([self.tag, 0, 0]), {}

    def step(self, action):
        self.time, self.age = self.time + 1, self.age + 1
        terminated = int(self.terminates and self.np_random.uniform() < 0.3)  # 0 or 1, as some tasks have it
        reward = self.explodes if self.explodes and self.age > 45 else 1.0
        return np.array([self.tag, self.time, action[0]]), reward, terminated, False, {}


gym.register("Limited-v0", Counter, max_episode_steps=5)
gym.register("Ending-v0", Counter, max_episode_steps=5, kwargs={"terminates": True}, disable_env_checker=True)
gym.register("Endless-v0", Counter)
gym.register("Unbounded-v0", Counter, max_episode_steps=5, kwargs={"bounds": (-np.inf, np.inf)})
gym.register("Diverging-v0", Counter, max_episode_steps=5, kwargs={"explodes": np.nan})
gym.register("Overflowing-v0", Counter, max_episode_steps=5, kwargs={"explodes": 1e30})
