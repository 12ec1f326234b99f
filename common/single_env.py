"""gym.make("common:NoisyDMC-v0"): one of the scripts' environments, for any agent."""

import contextlib
import os
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from .distractions import background_share, make_noise, make_noisy_task
from .errors import RunError, require
from .flags import EnvArgs
from .tasks import import_suite

_latest: dict[str, Any] = {}  # the last noise that was made, with its flags and its process


class NoisyDMC(gym.Env):
    """Takes the fields of EnvArgs as keywords. `seed` draws the matrix or the bank, and reset(seed=) the episodes."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **flags: Any):
        self.args = args = EnvArgs(**flags)
        replace(args, capture_video=bool(render_mode)).check_named()  # a camera matters if the task is drawn
        scripts_only = ["num_envs", "workers", "capture_video", "eval_episodes"]
        scripts_only += ["eval_noise", "eval_noise_mean", "eval_noise_std", "eval_background_dir"]
        args.refuse(scripts_only, "in gym.make")
        if args.is_dmc:  # dm_control takes its renderer once, and a later copy may need one
            with contextlib.suppress(RunError):  # on state, only `render` fails for lack of it
                import_suite("render_mode")
        # A forked worker takes its parent's noise, since FFmpeg's threads would hang if it read the clips itself.
        is_forked_copy = _latest.get("args") == args and _latest["process"] != os.getpid()
        if not is_forked_copy:
            _latest.update(args=args, process=os.getpid(), noise=make_noise(args))
        self.noise = _latest["noise"]
        self.render_mode = render_mode
        self._env: Any = make_noisy_task(args, self.noise, render=bool(render_mode) and args.obs == "state")
        self._obs = self._clean = np.zeros(0)
        self._ended = True
        self.metadata = self.metadata | {"render_fps": self._env.metadata.get("render_fps", 30)}
        self.action_space = self._env.action_space
        space: Any = self._env.observation_space  # a stack's frames join along the channels
        self.observation_space = gym.spaces.Box(self._fill(space.low), self._fill(space.high), dtype=space.dtype)

    def _fill(self, frame: np.ndarray) -> np.ndarray:
        return np.concatenate([frame] * (self.args.frame_stack if self.args.obs == "pixels" else 1))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        frame, info = self._env.reset(seed=seed)
        if not self._obs.size:
            background_share(info["clean"], self.noise, self.args.env_id)
        self._ended = False
        self._obs, self._clean = self._fill(frame), self._fill(info["clean"])
        return self._obs.copy(), {"clean": self._clean.copy()}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        require(not self._ended, "The episode has ended. Call reset first.")
        frame, reward, terminated, truncated, info = self._env.step(np.reshape(action, self._env.action_space.shape))
        self._ended = terminated or truncated
        self._obs = np.concatenate([self._obs[len(frame) :], frame])
        self._clean = np.concatenate([self._clean[len(info["clean"]) :], info["clean"]])
        return self._obs.copy(), float(reward), terminated, truncated, {"clean": self._clean.copy()}

    def render(self) -> Any:
        """The task's picture; on pixels, the newest frame as the agent sees it."""
        require(self.render_mode, 'Give gym.make render_mode="rgb_array" first.')
        if self.args.obs == "pixels":
            return self._obs[-3:].transpose(1, 2, 0).copy()
        if self.args.is_dmc:
            import_suite("render_mode")
        return self._env.render()

    def close(self) -> None:
        self._env.close()
