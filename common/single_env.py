"""gym.make("common:NoisyDMC-v0"): one of the scripts' environments, for any agent."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from .envs import make_envs
from .flags import EnvArgs, RunError, require
from .noise import make_noise
from .tasks import _import_suite


class _NoisyDMC(gym.Env):
    """Takes the fields of EnvArgs as keywords. `seed` draws the matrix or the bank, and reset(seed=) the episodes."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **flags: Any):
        self.args = EnvArgs(**flags)
        self.args.check_named()
        scripts_only = ["num_envs", "workers", "capture_video", "eval_episodes"]
        self.args.refuse([*scripts_only, "eval_noise_mean", "eval_noise_std", "eval_background_dir"], "in gym.make")
        self.render_mode = render_mode
        self._draws_task = bool(render_mode) and self.args.obs == "state"
        if self.args.is_dmc:  # dm_control takes its renderer once, and a later copy may need one
            with contextlib.suppress(RunError):  # on state, only `render` fails for lack of it
                _import_suite("render_mode")
        self.noise = make_noise(self.args)
        self._envs = make_envs(self.args, [self.noise], render=self._draws_task)
        self.metadata = self.metadata | {"render_fps": self._envs.metadata.get("render_fps", 30)}
        self.action_space = self._envs.single_action_space
        stacked: Any = self._envs.single_observation_space
        low, high = np.concatenate(stacked.low), np.concatenate(stacked.high)  # the stack joins the channels
        self.observation_space = gym.spaces.Box(low, high, dtype=stacked.dtype)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._obs, info = self._envs.reset(seed=seed)
        return np.concatenate(self._obs[0]), {"clean": np.concatenate(info["clean"][0])}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._obs, reward, terminated, truncated, info = self._envs.step(np.asarray(action)[None])
        info = {"clean": np.concatenate(info["clean"][0])}
        return np.concatenate(self._obs[0]), float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        """The task's picture; on pixels, the newest frame as the agent sees it."""
        require(self.render_mode, 'Give gym.make render_mode="rgb_array" first.')
        if not self._draws_task:
            return self._obs[0, -1].transpose(1, 2, 0).copy()
        if self.args.is_dmc:
            _import_suite("render_mode")
        return (self._envs.render() or [None])[0]

    def close(self) -> None:
        self._envs.close()
