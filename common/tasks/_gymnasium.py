"""A user's own task, or any other of Gymnasium's."""

import contextlib
import math
import os
import random
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.utils import seeding
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from .._errors import require
from .._seeds import stream_seed
from ..flags import EnvArgs
from ._dmc import DIVERGED, unknown_task
from ._opengl import find_renderer, renderer_name, require_unforked

_UNBOUNDED = 1e8  # a bound this large stands for none
_PICTURES = "--obs pixels needs uint8 pictures, gray or RGB, with channels first or last. Convert yours."
_use_opengl: set[str] = set()  # the tasks that have drawn through MuJoCo here


class GymnasiumTask(gym.Wrapper):
    def __init__(self, args: EnvArgs, render: bool = False, index: int = 0):
        draws = render or args.obs == "pixels"
        if draws and "MUJOCO_GL" not in os.environ and (backend := find_renderer(None)):
            os.environ["MUJOCO_GL"] = backend  # a MuJoCo task reads it at its first frame
        self._renderer: Any = None
        try:
            env = self._make(args, render, stream_seed(args.seed, "construction", index))
        except (gym.error.Error, ImportError, TypeError, ValueError) as error:
            raise unknown_task(args.env_id, str(error)) from error
        flag = f"--env-id {args.env_id}"
        require(env.spec and env.spec.max_episode_steps, f"{flag} has no time limit. Register max_episode_steps.")
        actions: Any = env.action_space
        continuous = isinstance(actions, gym.spaces.Box) and actions.dtype is not None and actions.dtype.kind == "f"
        bounded = continuous and np.abs([actions.low, actions.high]).max() < _UNBOUNDED
        require(bounded, f"{flag} has discrete or unbounded actions, {actions}. SAC needs a bounded box of floats.")
        super().__init__(env)
        self.args = args
        self._bounds = actions
        self.action_space = gym.spaces.Box(-1, 1, (actions.low.size,))
        space: Any = env.observation_space
        if args.obs == "pixels":
            shape: tuple[int, ...] = space.shape or ()
            layouts = len(shape) == 2 or (len(shape) == 3 and (shape[0] in (1, 3) or shape[-1] in (1, 3)))
            require(layouts and space.dtype == np.uint8, f"{flag} observes {space}. {_PICTURES}")
            self.observation_space = gym.spaces.Box(0, 255, (3, args.image_size, args.image_size), np.uint8)
        else:
            require(space.is_np_flattenable, f"{flag} observes {space}, whose size varies. Give it a fixed one.")
            self.env = env if isinstance(space, gym.spaces.Box) else gym.wrappers.FlattenObservation(env)
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (gym.spaces.flatdim(space),))
        if self._viewer():
            self.metadata = self.metadata | {"renderer": f"{os.environ.get('MUJOCO_GL')}: {renderer_name()}"}

    def _make(self, args: EnvArgs, render: bool, seed: int) -> gym.Env:
        """What a task draws while it is built follows `seed`. Its episodes do not, unless reset is given one."""
        if args.env_id in _use_opengl:
            require_unforked()
        self._seed_globals(seed)
        np_random = seeding.np_random
        seeded = np_random(seed)  # a generator, and its seed
        no_entropy = patch.object(seeding, "np_random", lambda seed=None: seeded if seed is None else np_random(seed))
        with self._own_globals(), no_entropy:
            env = gym.make(args.env_id, render_mode="rgb_array") if render else gym.make(args.env_id)
            self._renderer = getattr(env.unwrapped, "mujoco_renderer", None)
            if self._renderer and args.obs == "pixels":
                env.reset()  # its first frame opens a context, and places the camera
                _use_opengl.add(args.env_id)
                require_unforked()
        self._seed_globals(None)
        seeded[0].bit_generator.state = np.random.default_rng().bit_generator.state
        return env

    def _viewer(self) -> Any:
        return getattr(self._renderer, "viewer", None)

    def _seed_globals(self, seed: int | None) -> None:
        seed = None if seed is None else stream_seed(seed, "global draws")
        self._numpy_stream = np.random.MT19937(seed)
        self._python_stream = random.Random(seed).getstate()

    @contextlib.contextmanager
    def _own_globals(self) -> Iterator[None]:
        """Inside, np.random and random are this copy's own streams, and so is the OpenGL context of a MuJoCo task."""
        if viewer := self._viewer():
            viewer.make_context_current()  # Gymnasium draws into that of whichever copy was built last
        numpy_stream, python_stream = get_bit_generator(), random.getstate()
        set_bit_generator(self._numpy_stream)
        random.setstate(self._python_stream)
        try:
            yield
        finally:
            self._python_stream = random.getstate()
            set_bit_generator(numpy_stream)
            random.setstate(python_stream)

    def _convert(self, obs: np.ndarray) -> np.ndarray:
        if self.args.obs == "state":
            return np.array(obs, np.float32).ravel()
        picture = torch.tensor(np.atleast_3d(obs).copy())
        if picture.shape[-1] in (1, 3):
            picture = picture.permute(2, 0, 1)
        picture = F.interpolate(picture[None].float(), self.args.image_size, mode="bilinear", antialias=True)[0]
        return picture.expand(3, -1, -1).round().byte().contiguous().numpy()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self._seed_globals(seed)
        with self._own_globals():
            return self._convert(self.env.reset(seed=seed)[0]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        low, high = self._bounds.low, self._bounds.high
        action = (low + (high - low) * (action.reshape(low.shape) + 1) / 2).clip(low, high)
        total = 0.0
        with self._own_globals():
            for _ in range(self.args.action_repeat):
                obs, reward, terminated, truncated, _ = self.env.step(action)
                total += float(np.asarray(reward).item())
                if terminated or truncated:
                    break
        require(np.isfinite(obs).all() and math.isfinite(total), DIVERGED)
        return self._convert(obs), total, bool(terminated), bool(truncated), {}

    def render(self) -> Any:
        with self._own_globals():
            return self.env.render()

    def close(self) -> None:
        with self._own_globals():
            if viewer := self._viewer():
                viewer.con.free()  # left to the garbage collector, it would free another copy's buffers
            self._renderer = None
            self.env.close()
