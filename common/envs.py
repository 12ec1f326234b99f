"""Noisy tasks behind Gymnasium's vector API, in this process or spread over workers."""

import contextlib
import functools
import multiprocessing
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from .flags import EnvArgs, RunError
from .noise import Noise, NoisyObservation
from .tasks import _DMCTask, _GymnasiumTask


def _make_env(args: EnvArgs, noise: Noise, video: bool = False) -> gym.Env:
    task = _DMCTask(args) if args.is_dmc else _GymnasiumTask(args, video)
    stack = args.frame_stack if args.obs == "pixels" else 1
    return gym.wrappers.FrameStackObservation(NoisyObservation(task, noise), stack)


def make_envs(args: EnvArgs, noise: Noise | Sequence[Noise]) -> VectorEnv:
    """`args.num_envs` environments under one noise, or one for each noise in a list.

    Observations are (envs, stack, ...) and actions lie in [-1, 1]. Nothing resets by itself, so an episode's last
    observation is the true one: call `reset(options={"reset_mask": done})`. DMC tasks set metadata["episode_steps"].
    """
    noises = [noise] * args.num_envs if isinstance(noise, Noise) else noise
    makers: list[Callable[[], gym.Env]] = [functools.partial(_make_env, args, each) for each in noises]
    if args.workers:
        return _Workers(makers, min(args.workers, len(makers)))
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED)


def _serve(pipe: Connection, makers: list[Callable[[], gym.Env]]) -> None:
    """A worker's life. It ends when the pipe closes, which the system sees to however the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        try:
            envs = [stack.enter_context(make()) for make in makers]
            pipe.send((envs[0].observation_space, envs[0].action_space, envs[0].metadata))
            while True:
                pipe.send([getattr(envs[i], method)(**kwargs) for i, method, kwargs in pipe.recv()])
        except RunError as error:
            pipe.send(error)


class _Workers(VectorEnv):
    """Gymnasium's AsyncVectorEnv takes a process per environment. This deals them out to a chosen number."""

    def __init__(self, makers: list[Callable[[], gym.Env]], workers: int):
        context = multiprocessing.get_context("spawn")  # a forked child hangs once its parent has rendered
        self.num_envs, self._pipes = len(makers), []
        for worker in range(workers):
            ours, theirs = context.Pipe()
            context.Process(target=_serve, args=(theirs, makers[worker::workers]), daemon=True).start()
            theirs.close()
            self._pipes.append(ours)
        self.single_observation_space, self.single_action_space, metadata = self._exchange([])[0]
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = metadata | {"autoreset_mode": AutoresetMode.DISABLED}
        self._obs = self.observation_space.sample()

    def _exchange(self, requests: list[list]) -> list:
        try:
            for pipe, request in zip(self._pipes, requests, strict=False):
                pipe.send(request)
            replies = [pipe.recv() for pipe in self._pipes]
        except (EOFError, ConnectionError) as error:
            raise RunError("A worker died, perhaps for lack of memory. Resume with fewer --workers.") from error
        for reply in replies:
            if isinstance(reply, RunError):
                raise reply
        return replies

    def _call(self, method: str, calls: dict[int, dict]) -> tuple:
        """Call a method of the environments with these indices. Returns the vector form of its results."""
        n, info, middles = len(self._pipes), dict[str, Any](), []
        replies = self._exchange([[(i // n, method, calls[i]) for i in calls if i % n == w] for w in range(n)])
        for i in calls:
            self._obs[i], *middle, env_info = replies[i % n].pop(0)
            info = self._add_info(info, env_info, i)
            middles.append(middle)
        return self._obs.copy(), *map(np.array, zip(*middles, strict=True)), info

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        chosen = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs))).tolist()
        return self._call("reset", {i: {"seed": None if seed is None else seed + i} for i in chosen})

    def step(self, actions: np.ndarray) -> tuple:
        return self._call("step", {i: {"action": action} for i, action in enumerate(actions)})

    def close_extras(self, **kwargs: Any) -> None:
        for pipe in self._pipes:
            pipe.close()
