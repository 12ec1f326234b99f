"""gym.make("common:NoisyDMC-v0"): one of the scripts' environments, for any agent."""

import contextlib
import functools
import os
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from ._errors import RunError, require
from .envs import make_envs
from .flags import EnvArgs
from .noise import Noise, make_noise
from .tasks import import_suite

_latest: dict[str, Any] = {}  # the last noise that was made, with its flags and its process


def _noise_of(args: EnvArgs) -> Noise:
    """A fork takes over its parent's, since FFmpeg's threads would hang there."""
    if _latest.get("args") != args or _latest["process"] == os.getpid():
        _latest.update(args=args, process=os.getpid(), noise=make_noise(args))
    return _latest["noise"]


class _NoisyDMC(gym.Env):
    """Takes the fields of EnvArgs as keywords. `seed` draws the matrix or the bank, and reset(seed=) the episodes."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **flags: Any):
        self.args = EnvArgs(**flags)
        replace(self.args, capture_video=bool(render_mode)).check_named()  # a camera matters if the task is drawn
        scripts_only = ["num_envs", "workers", "capture_video", "eval_episodes"]
        self.args.refuse([*scripts_only, "eval_noise_mean", "eval_noise_std", "eval_background_dir"], "in gym.make")
        self.render_mode = render_mode
        self._draws_task = bool(render_mode) and self.args.obs == "state"
        if self.args.is_dmc:  # dm_control takes its renderer once, and a later copy may need one
            with contextlib.suppress(RunError):  # on state, only `render` fails for lack of it
                import_suite("render_mode")
        self.noise = _noise_of(self.args)
        pixels = self.args.obs == "pixels"
        # An async gym.make_vec builds one copy and then forks, which hangs OpenGL if that copy has drawn.
        model = make_envs(replace(self.args, obs="state"), [Noise()]) if pixels and self.args.is_dmc else self._envs
        self.metadata = self.metadata | {"render_fps": model.metadata.get("render_fps", 30)}
        self.action_space = model.single_action_space
        if pixels:  # the stack joins the channels
            side = self.args.image_size
            self.observation_space = gym.spaces.Box(0, 255, (3 * self.args.frame_stack, side, side), np.uint8)
        else:
            self.observation_space = gym.spaces.flatten_space(model.single_observation_space)

    @functools.cached_property
    def _envs(self) -> gym.vector.VectorEnv:
        return make_envs(self.args, [self.noise], render=self._draws_task)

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
            import_suite("render_mode")
        return (self._envs.render() or [None])[0]

    def close(self) -> None:
        if "_envs" in vars(self):
            self._envs.close()
