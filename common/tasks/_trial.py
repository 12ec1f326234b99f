"""Play a Gymnasium task briefly, and warn of what would make its results mislead."""

import contextlib
from dataclasses import replace

import gymnasium as gym
import numpy as np

from .._errors import warn
from ..flags import EnvArgs
from ._gymnasium import GymnasiumTask

_tried: set[tuple[str, str]] = set()


def _episode(task: gym.Env) -> tuple[np.ndarray, np.ndarray]:
    """The observations and rewards of up to 20 steps, from a fixed seed and under fixed actions."""
    task.action_space.seed(0)
    observations, rewards = [task.reset(seed=0)[0]], []
    for _ in range(20):
        obs, reward, terminated, truncated, _ = task.step(task.action_space.sample())
        observations.append(obs)
        rewards.append(reward)
        if terminated or truncated:
            break
    return np.array(observations, float), np.array(rewards)


def _agree(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    return first.shape == second.shape and np.allclose(first, second, atol=tolerance)


def _is_stack(frames: np.ndarray) -> bool:
    """Whether each step moves the channels along by one, in either direction."""
    shifted = any(np.array_equal(each[1:, :2], each[:-1, 1:]) for each in (frames, frames[:, ::-1]))
    return shifted and not (frames == frames[0]).all()


def try_task(args: EnvArgs) -> None:
    if args.is_dmc or (args.env_id, args.obs) in _tried:
        return
    _tried.add((args.env_id, args.obs))
    pixels = args.obs == "pixels"
    args = replace(args, action_repeat=1)
    with contextlib.suppress(Exception), GymnasiumTask(args) as task, GymnasiumTask(args) as twin:  # errors come later
        frames, rewards = _episode(task)
        repeats = all(
            _agree(frames, frames_again, 8 if pixels else 1e-6) and _agree(rewards, rewards_again, 1e-6)
            for frames_again, rewards_again in (_episode(task), _episode(twin))
        )
        wrappers = str(task).split("<")  # Gymnasium gives <TimeLimit<NormalizeReward<…>>>
        normalisers = " and ".join(name for name in wrappers if name in ("NormalizeObservation", "NormalizeReward"))
        if normalisers or not repeats:
            cause = f"keeps statistics in {normalisers}" if normalisers else "differs under the same seed and actions"
            warn(
                f"--env-id {args.env_id} {cause}. Each copy then has a state that no checkpoint holds, so returns, "
                "resume and --load mislead. Scale by constants, and draw from self.np_random."
            )
        if pixels and (_is_stack(frames) or "FrameStackObservation" in wrappers):
            warn(
                f"--env-id {args.env_id} stacks gray frames, which are taken for red, green and blue. "
                "Give one frame, and let --frame-stack stack it."
            )
