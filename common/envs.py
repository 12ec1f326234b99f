"""Noisy tasks behind Gymnasium's vector API, in this process or spread over workers."""

import contextlib
import multiprocessing
import signal
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .flags import EnvArgs, RunError
from .noise import Noise, NoisyObservation
from .tasks import _make_task


def make_envs(args: EnvArgs, noise: Noise | Sequence[Noise], render: bool = False) -> VectorEnv:
    """`args.num_envs` environments under one noise, or one for each noise in a list. `render` enables `render()`.

    Observations are (envs, stack, ...), info["clean"] holds them without noise, and actions lie in [-1, 1].
    Nothing resets by itself, so an episode's last observation is the true one. After it, call
    reset(options={"reset_mask": done}). DMC tasks give their episodes' length as metadata["episode_steps"].
    """
    return _Envs(args, [noise] * args.num_envs if isinstance(noise, Noise) else noise, render)


def _serve(pipe: Connection, args: EnvArgs, noises: Sequence[Noise], render: bool) -> None:
    """A worker's life. It ends when the pipe closes, which the system sees to however the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        try:
            envs = [stack.enter_context(NoisyObservation(_make_task(args, render), noise)) for noise in noises]
            while True:
                pipe.send([getattr(envs[i], method)(**kwargs) for i, method, kwargs in pipe.recv()])
        except RunError as error:
            pipe.send(error)
            pipe.recv()  # stay until the parent has read it


class _Envs(VectorEnv):
    """Gymnasium's own vector classes add a tenth to a step's time, and take one process per environment."""

    def __init__(self, args: EnvArgs, noises: Sequence[Noise], render: bool):
        workers, context = min(args.workers, len(noises)), multiprocessing.get_context("spawn")  # forks hang in OpenGL
        # With workers, one environment stays here, for its spaces. Environment i is number i // n of worker i % n.
        self._local = [NoisyObservation(_make_task(args, render), noise) for noise in noises[: 1 if workers else None]]
        self._pipes = []
        for worker in range(workers):
            ours, theirs = context.Pipe()
            context.Process(target=_serve, args=(theirs, args, noises[worker::workers], render), daemon=True).start()
            theirs.close()
            self._pipes.append(ours)
        first, stack = self._local[0], args.frame_stack if args.obs == "pixels" else 1
        self.num_envs, self.metadata = len(noises), first.metadata | {"autoreset_mode": AutoresetMode.DISABLED}
        self.single_observation_space = batch_space(first.observation_space, stack)
        self.single_action_space = first.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._obs = self.observation_space.sample()
        self._clean = np.array([[first.env.observation_space.sample()] * stack] * self.num_envs)

    def _call(self, method: str, calls: dict[int, dict]) -> list:
        """Call a method of the environments with these indices, each with its own arguments."""
        if not (n := len(self._pipes)):
            return [getattr(self._local[i], method)(**kwargs) for i, kwargs in calls.items()]
        try:
            for worker, pipe in enumerate(self._pipes):
                pipe.send([(i // n, method, kwargs) for i, kwargs in calls.items() if i % n == worker])
            replies = [pipe.recv() for pipe in self._pipes]
        except (EOFError, ConnectionError) as error:
            raise RunError("A worker died, perhaps for lack of memory. Resume with fewer --workers.") from error
        for reply in replies:
            if isinstance(reply, RunError):
                raise reply
        return [replies[i % n].pop(0) for i in calls]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        chosen = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs))).tolist()
        results = self._call("reset", {i: {"seed": None if seed is None else seed + i} for i in chosen})
        for i, (frame, info) in zip(chosen, results, strict=True):
            self._obs[i], self._clean[i] = frame, info["clean"]  # the first frame fills the stack
        return self._obs.copy(), {"clean": self._clean.copy()}

    def step(self, actions: np.ndarray) -> tuple:
        results = self._call("step", {i: {"action": action} for i, action in enumerate(actions)})
        frames, rewards, terminated, truncated, infos = zip(*results, strict=True)
        for stacks, newest in (self._obs, frames), (self._clean, [info["clean"] for info in infos]):
            stacks[:, :-1] = stacks[:, 1:]
            stacks[:, -1] = newest
        return self._obs.copy(), *map(np.array, (rewards, terminated, truncated)), {"clean": self._clean.copy()}

    def render(self) -> tuple:
        return tuple(self._call("render", {i: {} for i in range(self.num_envs)}))

    def close_extras(self, **kwargs: Any) -> None:
        for pipe in self._pipes:
            pipe.close()
        for env in self._local:
            env.close()
