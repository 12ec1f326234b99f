"""Tasks as users register them, for --env-id user_tasks:NAME. All but the first have a trap in them."""

import random

import gymnasium as gym
import numpy as np
import torch
from gymnasium import wrappers


class Slider(gym.Env):
    """Keep a slider at the middle of its rail. `start` draws where it begins."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, start=None):
        self.start = start

    def observe(self):
        return np.float32([50 * self.place])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.start() if self.start else self.np_random.uniform(-1, 1)
        return self.observe(), {}

    def step(self, action):
        self.place = float(np.clip(self.place + action[0] / 4, -1, 1))
        return self.observe(), 1 - abs(self.place), False, False, {}


class Drawn(Slider):
    observation_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)

    def __init__(self, paper=(0, 0, 200), ink=(255, 0, 0)):
        super().__init__()
        self.paper, self.ink = paper, ink

    def observe(self):
        picture = np.full((16, 16, 3), self.paper, np.uint8)
        picture[:4, round(6 * self.place) + 6 :][:, :4] = self.ink  # a sixteenth of the frame
        return picture


class OldStyle(Slider):
    def __init__(self):
        super().__init__()
        self.np_random = np.random.RandomState()

    def reset(self, *, seed=None, options=None):
        self.np_random.seed(seed)
        return super().reset()


class Sampled(Slider):
    """It starts at a sample of a space that all copies share."""

    observation_space = gym.spaces.Box(-50, 50, (1,))

    def __init__(self):
        super().__init__(lambda: self.observation_space.sample().item() / 50)


class TwoRewards(Slider):
    def step(self, action):
        return self.observe(), np.ones(2), False, False, {}


class MyScaling(wrappers.NormalizeReward):
    pass


class Holder(Slider):
    def __init__(self):
        super().__init__()
        self.inner = wrappers.NormalizeObservation(Slider())


def seeding_torch():
    torch.manual_seed(7)
    return torch.rand(()).item()


def rendered(name, **view):
    return lambda: wrappers.AddRenderObservation(gym.make(name, render_mode="rgb_array", width=32, height=32, **view))


FAR = {"distance": 9.0, "lookat": np.zeros(3)}
TASKS = {
    "Plain": Drawn,
    "NormalisedState": lambda: wrappers.ClipReward(wrappers.NormalizeObservation(Slider()), -9, 9),
    "NormalisedReward": lambda: wrappers.NormalizeReward(Slider()),
    "OldStyle": OldStyle,
    "MyScaling": lambda: MyScaling(Slider()),
    "Holder": Holder,
    "TwoRewards": TwoRewards,
    "SeedsTorch": lambda: Slider(seeding_torch),
    "DrawsTorch": lambda: Slider(lambda: torch.rand(()).item()),
    "GlobalDraws": lambda: Slider(lambda offset=np.random.rand(): np.random.rand() - random.random() * offset),  # noqa: B008
    "BlueOnWhite": lambda: Drawn((255, 255, 255), (0, 0, 255)),
    "BlueOnBlue": lambda: Drawn(ink=(0, 99, 255)),
    "GrayStack": lambda: wrappers.FrameStackObservation(wrappers.GrayscaleObservation(Drawn()), 3),
    "FourFrames": lambda: wrappers.FrameStackObservation(wrappers.GrayscaleObservation(Drawn()), 4),
    "Rendered": rendered("InvertedPendulum-v5"),
    "Reacher": rendered("Reacher-v5"),
    "Sampled": Sampled,
    "FarHopper": rendered("Hopper-v5", default_camera_config=FAR),
    "FreeHopper": rendered("Hopper-v5", camera_id=-1),
}
for name, make in TASKS.items():
    gym.register(f"{name}-v0", make, max_episode_steps=5, disable_env_checker=True)
