"""The states that encoders are measured on: episodes under uniform actions, pooled with those of each policy."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from common import EnvArgs, Noise, evaluation, make_envs, stream_seed
from common.tasks import make_task

_MOST_FRAMES = 1500  # of a pixel task, whose steps are thinned to at most this many
_COPIES = 10  # of the task, played side by side


class Record(NamedTuple):
    clean: np.ndarray  # (N, stack, ...)
    state: np.ndarray | None  # (N, D), unless a task gives nothing but pictures
    reward: np.ndarray  # of the step from here
    episode: np.ndarray
    obs: Any = None  # `clean` under a run's noise, which `observe` adds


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


def shares(episodes: int, runs: int) -> list[int]:
    """How many episodes each run's policy gives, so that together they give as many as uniform actions do."""
    return [(index + 1) * episodes // runs - index * episodes // runs for index in range(runs)]


def play(args: EnvArgs, noise: Noise, policy: Callable, episodes: int, kept: int) -> tuple[Any, float]:
    """A record of the first `kept` episodes, if any, and the mean return of all.

    On pixels, a twin of each DMC task takes the same actions, and shows the state.
    """
    args = replace(args, num_envs=min(episodes, _COPIES))
    seed = stream_seed(args.seed, "probe")
    most = max(_MOST_FRAMES * kept / episodes, 2 * _COPIES)
    actions: list[Any] = []
    parts: list[Record] = []
    stride = 1
    total = 0.0

    def act(obs: Any) -> Any:
        actions.append(policy(obs))
        return actions[-1]

    with closing(make_envs(args, noise)) as envs, ExitStack() as stack:
        twin = None
        if args.obs == "pixels" and args.is_dmc:
            twins = stack.enter_context(closing(make_envs(replace(args, obs="state"), Noise())))
            twin = evaluation.play(twins, lambda _: actions[-1], seed, episodes)
        for count, step in enumerate(evaluation.play(envs, act, seed, episodes)):
            total += step.reward.sum()
            state = step.clean if args.obs == "state" else None
            if twin:
                state = next(twin).clean
            if (rows := step.episode < kept).any() and count % stride == 0:
                state = None if state is None else state[rows, 0]
                parts.append(Record(step.clean[rows], state, step.reward[rows], step.episode[rows]))
            if args.obs == "pixels" and sum(len(part.episode) for part in parts) > most:
                stride *= 2
                del parts[1::2]
    return _join(parts) if kept else None, float(total / episodes)


def _join(records: list[Record]) -> Record:
    columns: Any = (None if parts[0] is None else np.concatenate(parts) for parts in zip(*records, strict=True))
    return Record(*columns)


def play_uniformly(args: EnvArgs, action_dim: int, episodes: int) -> Record:
    """The same for every run of a task."""
    draw = np.random.default_rng(0).uniform
    return play(replace(args, seed=0), Noise(), lambda obs: draw(-1, 1, (len(obs), action_dim)), episodes, episodes)[0]


def pool(records: list[Record]) -> Record:
    firsts = np.cumsum([0, *(each.episode.max() + 1 for each in records)])
    return _join([each._replace(episode=each.episode + first) for each, first in zip(records, firsts, strict=False)])


def observe(record: Record, noises: list[Noise]) -> Record:
    """The states as a run's environments would show them. Pixels take the environments' noises in turn."""
    rng = np.random.default_rng(1)
    if record.clean.ndim == 3:
        return record._replace(obs=noises[0](record.clean, rng))
    stacks = zip(record.clean, itertools.cycle(noises))
    return record._replace(obs=np.array([list(map(noise.episode(rng), stack)) for stack, noise in stacks]))
