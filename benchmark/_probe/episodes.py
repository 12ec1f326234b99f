"""Plays a policy, and records what it saw beside the truth."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from common import EnvArgs, Noise, make_envs, stream_seed
from common.tasks import make_task

_MOST_FRAMES = 3000  # of a pixel task, whose steps are thinned to at most this many


class Record(NamedTuple):
    obs: np.ndarray  # (N, stack, ...)
    clean: np.ndarray
    state: np.ndarray | None  # (N, D), unless a task gives nothing but pictures
    reward: np.ndarray  # of the step that led here
    episode: np.ndarray
    mean_return: float


def state_names(args: EnvArgs) -> list[str]:
    with make_task(replace(args, obs="state")) as env:
        task: Any = env
        sizes = {"state": gym.spaces.flatdim(env.observation_space)}
        if args.is_dmc:
            sizes = {name: np.size(value) for name, value in task.task.get_observation(task.physics).items()}
        elif isinstance(space := getattr(task.env, "env", task.env).observation_space, gym.spaces.Dict):
            named = {str(name): gym.spaces.flatdim(part) for name, part in space.items()}
            sizes = named if sum(named.values()) == sizes["state"] else sizes
    return [name if size == 1 else f"{name} {index}" for name, size in sizes.items() for index in range(size)]


def play(args: EnvArgs, noises: list[Noise], policy: Callable, episodes: int) -> Record:
    """On pixels, a twin of each DMC environment takes the same actions, and shows the state."""
    columns = defaultdict(list)
    total = 0.0
    with ExitStack() as stack:
        envs = stack.enter_context(closing(make_envs(args, noises)))
        twins, stride = None, 1
        if args.obs == "pixels" and args.is_dmc:
            twins = stack.enter_context(closing(make_envs(replace(args, obs="state"), [Noise()] * len(noises))))
        for first in range(0, episodes, len(noises)):
            seed = stream_seed(args.seed, "probe", first)
            obs, info = envs.reset(seed=seed)
            if twins:
                twins.reset(seed=seed)
            episode = first + np.arange(len(noises))
            playing = episode < episodes
            steps = 0
            while playing.any():
                action = np.asarray(policy(torch.from_numpy(obs)))
                obs, reward, terminated, truncated, info = envs.step(action)
                row = {"obs": obs, "clean": info["clean"], "reward": reward, "episode": episode}
                if twins or args.obs == "state":
                    row["state"] = (twins.step(action)[0] if twins else info["clean"])[:, 0]
                if steps % stride == 0:
                    for name, values in row.items():
                        columns[name].append(values[playing])
                if args.obs == "pixels" and sum(map(len, columns["obs"])) > _MOST_FRAMES:
                    stride *= 2
                    for parts in columns.values():
                        del parts[1::2]
                steps += 1
                total += reward[playing].sum()
                done = terminated | truncated
                playing &= ~done
                if done.any() and playing.any():
                    obs, _ = envs.reset(options={"reset_mask": done})  # these idle along until the others finish
    joined: dict[str, Any] = {"state": None} | {name: np.concatenate(parts) for name, parts in columns.items()}
    return Record(**joined, mean_return=float(total / episodes))
