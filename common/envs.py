"""Noisy tasks behind Gymnasium's vector API, in this process or spread over workers."""

import contextlib
import multiprocessing
import secrets
import signal
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .distractions import background_share, make_noisy_task
from .errors import RunError, require, warn
from .flags import EnvArgs
from .noise import Noise


def make_envs(args: EnvArgs, noise: Noise | Sequence[Noise], render: bool = False) -> "Envs":
    """`args.num_envs` environments under one noise, or one for each noise in a list. `render` enables `render()`.

    Observations are (envs, stack, ...), and actions lie in [-1, 1]. info["clean"] holds what DF needs to put fresh
    noise on them: the observations without noise, or under a noise that changes the scene, the simulator's states.
    Nothing resets by itself, so an episode's last observation is the true one. After it, call
    reset(options={"reset_mask": done}). DMC tasks give their episodes' length as metadata["episode_steps"].
    """
    return Envs(args, [noise] * args.num_envs if isinstance(noise, Noise) else noise, render)


def _copies(args: EnvArgs, noises: list[tuple[int, Noise]], render: bool) -> list[gym.Env]:
    return [make_noisy_task(args, noise, render, index) for index, noise in noises]


def _serve(pipe: Connection, args: EnvArgs, noises: list[tuple[int, Noise]], render: bool) -> None:
    """A worker's life. It ends when the pipe closes, which the system sees to however the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        envs: list[gym.Env] = []
        while True:
            calls = pipe.recv()
            try:
                envs = envs or [stack.enter_context(env) for env in _copies(args, noises, render)]
                reply: Any = [getattr(envs[i], method)(**kwargs) for i, method, kwargs in calls]
            except RunError as error:
                reply = error
            except Exception as error:
                traceback.print_exc()
                reply = RunError(f"In a worker, {args.env_id} raised {error!r}. Its traceback is above.")
            pipe.send(reply)


def _push(stacks: np.ndarray, newest: Sequence[np.ndarray]) -> None:
    """Each environment's stack drops its oldest frame, and takes the newest."""
    stacks[:, :-1] = stacks[:, 1:]
    stacks[:, -1] = newest


class Envs(VectorEnv):
    """Gymnasium's own AsyncVectorEnv takes a process for each environment, which is 30 in a run with OOD noise."""

    single_observation_space: Box
    single_action_space: Box

    def __init__(self, args: EnvArgs, noises: Sequence[Noise], render: bool):
        self._pipes: list[Connection] = []  # first, since Gymnasium 1.1 closes even what failed to start
        self._local: list[gym.Env] = []
        workers = min(args.workers, len(noises))
        numbered = list(enumerate(noises))
        self._local = _copies(args, numbered[:1] if workers else numbered, render)  # one stays here, for its spaces
        first = self._local[0]
        example_clean = first.reset(seed=0)[1]["clean"]
        share = background_share(example_clean, noises[0], args.env_id)
        if not args.is_dmc:  # meet a faulty task before anything is written
            first.step(np.zeros(first.action_space.shape or (), np.float32))
        first.reset(seed=secrets.randbits(31))  # so that copies which are given no seed still start apart
        renderer = first.metadata.get("renderer", "")
        if torch.cuda.is_available() and any(name in renderer for name in ("llvmpipe", "softpipe", "swrast")):
            warn(f"this machine has a GPU, but the CPU draws the frames ({renderer}). Install the GPU's EGL driver.")

        context = multiprocessing.get_context("spawn")  # forks hang in OpenGL
        for worker in range(workers):  # the environments are dealt out like cards
            ours, theirs = context.Pipe()
            context.Process(target=_serve, args=(theirs, args, numbered[worker::workers], render), daemon=True).start()
            theirs.close()
            self._pipes.append(ours)

        stack = args.frame_stack if args.obs == "pixels" else 1
        self.num_envs = len(noises)
        self.metadata = first.metadata | {"autoreset_mode": AutoresetMode.DISABLED, "background_share": share}
        self.single_observation_space = cast(Box, batch_space(first.observation_space, stack))
        self.single_action_space = cast(Box, first.action_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._obs = self.observation_space.sample()
        self._clean = np.array([[example_clean] * stack] * self.num_envs)
        self._ended = np.ones(self.num_envs, bool)

    def _call(self, method: str, calls: dict[int, dict]) -> list:
        """Call a method of the environments with these indices, each with its own arguments."""
        workers = len(self._pipes)
        if not workers:
            return [getattr(self._local[i], method)(**kwargs) for i, kwargs in calls.items()]
        try:
            for worker, pipe in enumerate(self._pipes):  # environment i is number i // workers of worker i % workers
                pipe.send([(i // workers, method, kwargs) for i, kwargs in calls.items() if i % workers == worker])
            replies = [pipe.recv() for pipe in self._pipes]
        except (EOFError, ConnectionError) as error:
            raise RunError("A worker died, perhaps for lack of memory. Resume with fewer --workers.") from error
        for reply in replies:
            if isinstance(reply, RunError):
                raise reply
        return [replies[i % workers].pop(0) for i in calls]

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if np.ndim(seed) == 0:
            seed = [None if seed is None else seed + i for i in range(self.num_envs)]
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs))
        require(len(seed) == len(mask) == self.num_envs, f"Give {self.num_envs} seeds, and as long a reset_mask.")
        chosen = np.flatnonzero(mask).tolist()
        results = self._call("reset", {i: {"seed": None if seed[i] is None else int(seed[i])} for i in chosen})
        for i, (frame, info) in zip(chosen, results, strict=True):
            self._obs[i] = frame  # the first frame fills the stack
            self._clean[i] = info["clean"]
        self._ended[chosen] = False
        return self._obs.copy(), {"clean": self._clean.copy()}

    def step(self, actions: np.ndarray) -> tuple:
        actions = np.asarray(actions)
        shape: Any = self.action_space.shape
        if actions.shape[:1] != shape[:1] or actions.size != shape[0] * shape[1]:
            raise RunError(f"The actions have shape {actions.shape}. Give one for each environment: {shape}.")
        require(not self._ended.any(), "An episode has ended. Call reset first; for some of many, with a reset_mask.")
        results = self._call("step", {i: {"action": action} for i, action in enumerate(actions)})
        frames, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self._ended = np.logical_or(terminated, truncated)
        _push(self._obs, frames)
        _push(self._clean, [info["clean"] for info in infos])
        info = {"clean": self._clean.copy()}
        return self._obs.copy(), np.array(rewards), np.array(terminated), np.array(truncated), info

    def render(self) -> tuple:
        return tuple(self._call("render", {i: {} for i in range(self.num_envs)}))

    def close_extras(self, **kwargs: Any) -> None:
        for pipe in self._pipes:
            pipe.close()
        for env in self._local:
            env.close()
