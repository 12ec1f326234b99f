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


class Raising(Counter):
    def step(self, action):
        if self.age:  # a first step is tried in the parent
            raise ConnectionError("no licence")
        return super().step(action)


class Nested(Counter):
    """A Dict observation with a Tuple in it, and a reward of shape (1,)."""

    def __init__(self):
        super().__init__()
        pair = gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Box(0, 9, (1,))])
        self.observation_space = gym.spaces.Dict(a=gym.spaces.Box(0, 9, (2,)), b=pair)

    def reset(self, *, seed=None, options=None):
        return {"a": np.float32([3, 4]), "b": (1, np.float32([5]))}, {}

    def step(self, action):
        return self.reset()[0], np.array([0.5]), False, False, {}


class Reach(gym.Env):
    """A red bar on blue, at a new place each step. The reward is 1 less the distance of the action from that place."""

    def __init__(self, layout="last"):
        self.layout = layout
        self.observation_space = gym.spaces.Box(0, 255, self.draw(0).shape, np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def draw(self, column):
        picture = np.zeros((12, 16, 3), np.uint8) + np.uint8([0, 0, 200])
        picture[:, column : column + 4] = 255, 0, 0
        return {"last": picture, "first": picture.transpose(2, 0, 1), "gray": picture[..., 0]}[self.layout]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column = self.np_random.integers(13)
        return self.draw(self.column), {}

    def step(self, action):
        reward = 1 - abs(action[0] - (self.column - 6) / 6)
        return self.reset()[0], reward, False, False, {}


gym.register("Raising-v0", Raising, max_episode_steps=5)
gym.register("Nested-v0", Nested, max_episode_steps=5, disable_env_checker=True)
gym.register("Reach-v0", Reach, max_episode_steps=20)
gym.register("ReachFirst-v0", Reach, max_episode_steps=20, kwargs={"layout": "first"})
gym.register("Gray-v0", Reach, max_episode_steps=20, kwargs={"layout": "gray"})
gym.register("Enormous-v0", Counter, max_episode_steps=5, kwargs={"bounds": (-1e30, 1e30)})
gym.register("Largest-v0", Counter, max_episode_steps=5, kwargs={"bounds": (0, np.finfo(np.float32).max)})
gym.register("Limited-v0", Counter, max_episode_steps=5)
gym.register("Ending-v0", Counter, max_episode_steps=5, kwargs={"terminates": True}, disable_env_checker=True)
gym.register("Endless-v0", Counter)
gym.register("Unbounded-v0", Counter, max_episode_steps=5, kwargs={"bounds": (-np.inf, np.inf)})
gym.register("Diverging-v0", Counter, max_episode_steps=5, kwargs={"explodes": np.nan})
gym.register("Overflowing-v0", Counter, max_episode_steps=5, kwargs={"explodes": 1e30})
