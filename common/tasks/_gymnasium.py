"""A user's own task, or any other of Gymnasium's."""

import contextlib
import copy
import inspect
import math
import os
import random
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.utils import seeding
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ..errors import RunError, require
from ..flags import EnvArgs
from ..noise import stream_seed
from ._dmc import DIVERGED, unknown_task
from ._opengl import find_renderer, renderer_name, require_unforked

_UNBOUNDED = 1e8  # a bound this large stands for none
_PICTURES = "--obs pixels needs uint8 pictures, gray or RGB, with channels first or last, and not stacked."
_use_opengl: set[str] = set()  # the tasks that have drawn through MuJoCo here


def _layers(env: gym.Env) -> list[gym.Env]:
    """The environment, and each one that a wrapper or a task inside it holds."""
    layers = [env]
    for layer in layers:  # which grows as they are found
        layers += [each for each in vars(layer).values() if isinstance(each, gym.Env) and each not in layers]
    return layers


def _refuse_wrappers(env: gym.Env, args: EnvArgs) -> None:
    for layer in _layers(env):
        if any(type(each).__name__ == "RunningMeanStd" for each in vars(layer).values()):  # any library's
            raise RunError(
                f"--env-id {args.env_id} has {type(layer).__name__}, whose running statistics no checkpoint holds, "
                "so returns, resume and --load would be wrong. Take it out, and scale by constants."
            )
        if args.obs == "pixels" and isinstance(layer, gym.wrappers.FrameStackObservation):
            raise RunError(
                f"--env-id {args.env_id} has {type(layer).__name__}, whose frames would be read as colours. "
                "Take it out, and use --frame-stack."
            )


def _own_spaces(env: gym.Env) -> list[gym.Space]:
    """The spaces that a task may sample from. One that its class holds is copied, or all copies would share it."""
    spaces = []
    for layer in _layers(env):
        for name, value in inspect.getmembers_static(layer):
            if isinstance(value, gym.Space):
                spaces.append(vars(layer).setdefault(name, copy.deepcopy(value)))
    return spaces


def _has_own_view(task: Any) -> bool:
    """Whether a MuJoCo task's author, or its user, chose a camera. Gymnasium's own defaults lose sight of the body."""
    if getattr(task, "camera_id", None) is not None or getattr(task, "camera_name", None) is not None:
        return True
    config = task.mujoco_renderer.default_cam_config
    modules = [sys.modules[kind.__module__] for kind in type(task).__mro__ if kind.__module__.startswith("gymnasium.")]
    is_gymnasiums = any(config is getattr(module, "DEFAULT_CAMERA_CONFIG", None) for module in modules)
    return bool(config) and not is_gymnasiums


def _aim(task: Any) -> None:
    """Gymnasium aims its camera once, at wherever a first reset leaves the body. Give every copy the same view."""
    mujoco = sys.modules["mujoco"]
    renderer = task.mujoco_renderer
    if renderer.camera_id == -1 and not _has_own_view(task):  # it stays free if no camera follows the body
        renderer.camera_id = mujoco.mj_name2id(renderer.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
    at_rest = mujoco.MjData(renderer.model)
    mujoco.mj_kinematics(renderer.model, at_rest)
    renderer.default_cam_config = {"lookat": np.median(at_rest.geom_xpos, 0)} | (renderer.default_cam_config or {})
    if renderer.viewer:
        renderer._set_cam_config()


def _is_bounded_box(space: gym.Space) -> bool:
    if not isinstance(space, gym.spaces.Box) or space.low.dtype.kind != "f":
        return False
    return bool(np.abs([space.low, space.high]).max() < _UNBOUNDED)


def _is_picture(space: gym.Space) -> bool:
    shape = space.shape or ()
    has_channels = len(shape) == 3 and (shape[0] in (1, 3) or shape[-1] in (1, 3))
    return space.dtype == np.uint8 and (len(shape) == 2 or has_channels)


class GymnasiumTask(gym.Wrapper):
    def __init__(self, args: EnvArgs, render: bool = False, index: int = 0):
        draws = render or args.obs == "pixels"
        backend, fault = find_renderer(os.environ.get("MUJOCO_GL")) if draws else (None, "")
        if backend:
            os.environ["MUJOCO_GL"] = backend  # a MuJoCo task reads it at its first frame
        self._renderer: Any = None
        try:
            env = self._make(args, render, stream_seed(args.seed, "construction", index))
        except Exception as error:
            in_opengl = re.search("OpenGL|mujoco_rendering|gl_context", traceback.format_exc())
            require(not (fault and in_opengl), f"--env-id {args.env_id} needs OpenGL, but {fault}")
            if isinstance(error, gym.error.Error | ImportError | TypeError | ValueError):
                raise unknown_task(args.env_id, str(error)) from error
            raise
        flag = f"--env-id {args.env_id}"
        _refuse_wrappers(env, args)
        require(env.spec and env.spec.max_episode_steps, f"{flag} has no time limit. Register max_episode_steps.")
        actions: Any = env.action_space
        if not _is_bounded_box(actions):
            raise RunError(f"{flag} has discrete or unbounded actions, {actions}. SAC needs a bounded box of floats.")
        super().__init__(env)
        self.args = args
        self._bounds = actions
        self._spaces = _own_spaces(env)
        self.action_space = gym.spaces.Box(-1, 1, (actions.low.size,))
        space: Any = env.observation_space
        if args.obs == "pixels":
            require(_is_picture(space), f"{flag} observes {space}. {_PICTURES}")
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
        make_generator = seeding.np_random
        generator, _ = make_generator(seed)

        def without_entropy(own_seed: int | None = None) -> tuple[np.random.Generator, int]:
            return (generator, seed) if own_seed is None else make_generator(own_seed)

        with self._own_globals(), patch.object(seeding, "np_random", lambda seed=None: without_entropy(seed)):
            env = gym.make(args.env_id, render_mode="rgb_array") if render else gym.make(args.env_id)
            self._renderer = getattr(env.unwrapped, "mujoco_renderer", None)
            if self._renderer:
                _aim(env.unwrapped)
            if self._renderer and (render or args.obs == "pixels"):
                env.reset()
                env.render()  # its first frame opens a context
                _use_opengl.add(args.env_id)
                require_unforked()
        self._seed_globals(None)
        generator.bit_generator.state = np.random.default_rng().bit_generator.state
        return env

    def _viewer(self) -> Any:
        return getattr(self._renderer, "viewer", None)

    def _seed_globals(self, seed: int | None) -> None:
        seed = None if seed is None else stream_seed(seed, "global draws")
        self._numpy_stream: Any = np.random.MT19937(seed)
        self._python_stream = random.Random(seed).getstate()
        self._torch_streams = {
            each: torch.Generator(each.device).manual_seed(random.Random(seed).getrandbits(32)).get_state()
            for each in (torch.default_generator, *torch.cuda.default_generators)
        }

    def _swap_globals(self) -> None:
        numpy_stream, python_stream = get_bit_generator(), random.getstate()
        set_bit_generator(self._numpy_stream)
        random.setstate(self._python_stream)
        self._numpy_stream, self._python_stream = numpy_stream, python_stream
        for generator, state in self._torch_streams.items():
            self._torch_streams[generator] = generator.get_state()
            generator.set_state(state)

    @contextlib.contextmanager
    def _own_globals(self) -> Iterator[None]:
        """Inside, the global streams of NumPy, Python and torch are this copy's own, and so is the OpenGL context."""
        if viewer := self._viewer():
            viewer.make_context_current()  # Gymnasium draws into that of whichever copy was built last
        self._swap_globals()
        try:
            yield
        finally:
            self._swap_globals()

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
            for index, space in enumerate(self._spaces):
                space.seed(stream_seed(seed, "space", index))
        with self._own_globals():
            return self._convert(self.env.reset(seed=seed)[0]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        low, high = self._bounds.low, self._bounds.high
        action = (low + (high - low) * (action.reshape(low.shape) + 1) / 2).clip(low, high)
        total = 0.0
        with self._own_globals():
            for _ in range(self.args.action_repeat):
                obs, reward, terminated, truncated, _ = self.env.step(action)
                rewards = np.asarray(reward, float)
                require(rewards.size == 1, f"{self.args.env_id} gives {rewards.size} rewards a step. Give one number.")
                total += rewards.item()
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
