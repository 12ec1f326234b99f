"""One clean task, from dm_control or Gymnasium, with actions in [-1, 1] and the action repeat applied."""

import difflib
import functools
import importlib
import math
import os
import subprocess
import sys
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F

from .flags import EnvArgs, RunError, require

_PROBE = "from dm_control import mujoco; mujoco.Physics.from_xml_string('<mujoco/>').render(8, 8)"
_UNBOUNDED = 1e8  # a bound this large stands for none
_PICTURES = "--obs pixels needs uint8 pictures, gray or RGB, with channels first or last. Convert yours."
_DIVERGED = "The simulation diverged, or was given a non-finite action. Try another --seed."


@functools.cache
def _find_renderer(wanted: str | None) -> str | None:
    """The first backend that can draw. Each is tried in its own process, since a bad one can crash it."""
    for backend in [wanted] if wanted else ["egl", "osmesa"] if sys.platform == "linux" else ["glfw"]:
        environment = os.environ | {"MUJOCO_GL": backend}
        if subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True).returncode == 0:
            return backend
    return None


def _import_suite(draws: str | None = None) -> Any:
    """Import dm_control, which picks its renderer then, for good. `draws` names the flag that needs one, if any."""
    if "dm_control.suite" not in sys.modules:
        wanted = os.environ.get("MUJOCO_GL")
        backend = _find_renderer(wanted) if draws or wanted else None
        remedy = f"Unset MUJOCO_GL={wanted}, or install" if wanted else "Install"
        require(backend or not draws, f"{draws} needs OpenGL, and none works. {remedy} OSMesa: apt install libosmesa6")
        if backend:
            importlib.import_module("torch._dynamo")  # loads triton, which crashes if it comes after Mesa
        with patch.dict(os.environ, MUJOCO_GL=backend or "disable"):
            importlib.import_module("dm_control.suite")
    if draws and sys.modules["dm_control._render"].BACKEND in (None, "off"):
        raise RunError(f"{draws} needs OpenGL, but dm_control is loaded without it. Set MUJOCO_GL=egl or osmesa.")
    return sys.modules["dm_control.suite"]


def _unknown(env_id: str, reason: str) -> RunError:
    known = ["-".join(task) for task in _import_suite().ALL_TASKS] + list(gym.registry)
    nearest = difflib.get_close_matches(env_id, known, n=1, cutoff=0)[0]
    return RunError(f"--env-id {env_id}: {reason}" + ("" if nearest == env_id else f" The nearest task is {nearest}."))


class _DMCTask(gym.Env):
    def __init__(self, args: EnvArgs):
        needs = {"--obs pixels": args.obs == "pixels", "--capture-video": args.capture_video}
        needs["--env-id quadruped-escape"] = args.env_id == "quadruped-escape"
        draws = next((flag for flag, given in needs.items() if given), None)
        suite = _import_suite(draws)
        if tuple(args.env_id.split("-")) not in suite.ALL_TASKS:
            raise _unknown(args.env_id, "DeepMind Control has no such task.")
        env = suite.load(*args.env_id.split("-"))
        require(env._step_limit < math.inf, f"--env-id {args.env_id} has no time limit. Choose a task with one.")
        self.args = args
        self.physics, self.task = env.physics, env.task
        self._mujoco = sys.modules["mujoco"]
        self._limit = math.ceil(env._step_limit)
        self._substeps = env._n_sub_steps
        self._steps = 0
        self._rk4 = self.physics.model.opt.integrator == self._mujoco.mjtIntegrator.mjINT_RK4
        self._model, self._data = self.physics.model.ptr, self.physics.data.ptr
        self._warnings = self._data.warning.number  # a live view of MuJoCo's counts
        if self._model.ntree == 1:  # one body tree is at most one constraint island, so the search changes nothing
            self._model.opt.disableflags |= int(self._mujoco.mjtDisableBit.mjDSBL_ISLAND)
        spec = env.action_spec()
        self._centre, self._radius = (spec.maximum + spec.minimum) / 2, (spec.maximum - spec.minimum) / 2
        self.metadata = {"episode_steps": math.ceil(self._limit / args.action_repeat)}
        self.metadata["render_fps"] = 1 / (env.control_timestep() * args.action_repeat)
        if draws:
            opengl = importlib.import_module("OpenGL.GL")
            with self.physics.contexts.gl.make_current() as context:
                name = context.call(opengl.glGetString, opengl.GL_RENDERER).decode()
            self.metadata["renderer"] = f"{sys.modules['dm_control._render'].BACKEND}: {name}"
        self.action_space = gym.spaces.Box(-1, 1, spec.shape)
        if args.obs == "pixels":
            self.observation_space = gym.spaces.Box(0, 255, (3, args.image_size, args.image_size), np.uint8)
        else:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._observe().shape)

    def _observe(self) -> np.ndarray:
        if self.args.obs == "pixels":
            return self.render(self.args.image_size).transpose(2, 0, 1).copy()
        return np.concatenate(list(self.task.get_observation(self.physics).values()), axis=None, dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self.task.random.seed(seed % 2**32)
        self._steps = 0
        with self.physics.reset_context():
            self.task.initialize_episode(self.physics)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """dm_control's own step, with its checks and its observation done once per action instead of per repeat."""
        mujoco, model, data = self._mujoco, self._model, self._data
        readings = []
        data.ctrl = self._centre + self._radius * action
        for _ in range(min(self.args.action_repeat, self._limit - self._steps)):
            if self._rk4:
                mujoco.mj_step(model, data, self._substeps)
            else:  # finish the step that mj_step1 began
                mujoco.mj_step2(model, data)
                if self._substeps > 1:
                    mujoco.mj_step(model, data, self._substeps - 1)
            mujoco.mj_step1(model, data)  # bring positions and velocities up to date
            readings.append(self._read())
        self._steps += len(readings)
        require(not np.count_nonzero(self._warnings), _DIVERGED)
        return self._observe(), self._reward(readings), False, self._steps == self._limit, {}

    def _read(self) -> Any:
        return self.task.get_reward(self.physics)

    def _reward(self, readings: list) -> float:
        return sum(readings)

    def render(self, size: int = 256) -> Any:
        return self.physics.render(size, size, camera_id=0)

    def close(self) -> None:
        self.physics.free()


class _SmoothCartpole(_DMCTask):
    """The reward takes two thirds of this task's step, so it is worked out for all of an action's repeats at once."""

    def _read(self) -> Any:
        return self._data.qpos[0], self._data.qvel[1], self._data.xmat[2, 8]  # cart position, pole spin, pole cosine

    def _reward(self, readings: list) -> float:
        tolerance = sys.modules["dm_control.utils.rewards"].tolerance
        position, spin, cosine = np.transpose(readings)
        centred, slow = tolerance(position, margin=2), tolerance(spin, margin=5)
        gentle = tolerance(self._data.ctrl[0], margin=1, value_at_margin=0, sigmoid="quadratic")
        return ((cosine + 1) / 2 * (1 + centred) / 2 * (1 + slow) / 2).sum() * (4 + gentle) / 5


class _GymnasiumTask(gym.Wrapper):
    def __init__(self, args: EnvArgs, render: bool):
        try:
            env = gym.make(args.env_id, render_mode="rgb_array") if render else gym.make(args.env_id)
        except (gym.error.Error, ImportError, TypeError, ValueError) as error:
            raise _unknown(args.env_id, str(error)) from error
        flag = f"--env-id {args.env_id}"
        require(env.spec and env.spec.max_episode_steps, f"{flag} has no time limit. Register max_episode_steps.")
        actions: Any = env.action_space
        continuous = isinstance(actions, gym.spaces.Box) and actions.dtype is not None and actions.dtype.kind == "f"
        bounded = continuous and np.abs([actions.low, actions.high]).max() < _UNBOUNDED
        require(bounded, f"{flag} has discrete or unbounded actions, {actions}. SAC needs a bounded box of floats.")
        space: Any = env.observation_space
        if args.obs == "pixels":
            shape: tuple[int, ...] = space.shape or ()
            layouts = len(shape) == 2 or (len(shape) == 3 and (shape[0] in (1, 3) or shape[-1] in (1, 3)))
            require(layouts and space.dtype == np.uint8, f"{flag} observes {space}. {_PICTURES}")
        else:
            require(space.is_np_flattenable, f"{flag} observes {space}, whose size varies. Give it a fixed one.")
            env = env if isinstance(space, gym.spaces.Box) else gym.wrappers.FlattenObservation(env)
        super().__init__(env)
        self.args = args
        self._bounds = actions
        self.action_space = gym.spaces.Box(-1, 1, (actions.low.size,))
        if args.obs == "pixels":
            self.observation_space = gym.spaces.Box(0, 255, (3, args.image_size, args.image_size), np.uint8)
        else:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (gym.spaces.flatdim(space),))

    def _convert(self, obs: np.ndarray) -> np.ndarray:
        if self.args.obs == "state":
            return np.array(obs, np.float32).ravel()
        picture = torch.tensor(np.atleast_3d(obs).copy())
        if picture.shape[-1] in (1, 3):
            picture = picture.permute(2, 0, 1)
        picture = F.interpolate(picture[None].float(), self.args.image_size, mode="bilinear", antialias=True)[0]
        return picture.expand(3, -1, -1).round().byte().contiguous().numpy()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        return self._convert(self.env.reset(seed=seed)[0]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        low, high = self._bounds.low, self._bounds.high
        action = (low + (high - low) * (action.reshape(low.shape) + 1) / 2).clip(low, high)
        total = 0.0
        for _ in range(self.args.action_repeat):
            obs, reward, terminated, truncated, _ = self.env.step(action)
            total += float(np.asarray(reward).item())
            if terminated or truncated:
                break
        require(np.isfinite(obs).all() and math.isfinite(total), _DIVERGED)
        return self._convert(obs), total, bool(terminated), bool(truncated), {}


def _make_task(args: EnvArgs, render: bool) -> gym.Env:
    if args.env_id in ("cartpole-balance", "cartpole-swingup"):
        return _SmoothCartpole(args)
    return _DMCTask(args) if args.is_dmc else _GymnasiumTask(args, render)
