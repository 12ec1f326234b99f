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

from .flags import EnvArgs, RunError, require

_PROBE = "from dm_control import mujoco; mujoco.Physics.from_xml_string('<mujoco/>').render(8, 8)"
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
        draws = "--obs pixels" if args.obs == "pixels" else "--capture-video" if args.capture_video else None
        suite = _import_suite(draws or ("--env-id quadruped-escape" if args.env_id == "quadruped-escape" else None))
        if tuple(args.env_id.split("-")) not in suite.ALL_TASKS:
            raise _unknown(args.env_id, "DeepMind Control has no such task.")
        env = suite.load(*args.env_id.split("-"))
        require(env._step_limit < math.inf, f"--env-id {args.env_id} has no time limit. Choose a task with one.")
        self.args, self.physics, self.task, self._mujoco = args, env.physics, env.task, sys.modules["mujoco"]
        self._limit, self._substeps, self._steps = math.ceil(env._step_limit), env._n_sub_steps, 0
        self._rk4 = self.physics.model.opt.integrator == self._mujoco.mjtIntegrator.mjINT_RK4
        self._model, self._data = self.physics.model.ptr, self.physics.data.ptr
        self._warnings = self._data.warning.number  # a live view of MuJoCo's counts
        if self._model.ntree == 1:  # one body tree is at most one constraint island, so the search changes nothing
            self._model.opt.disableflags |= int(self._mujoco.mjtDisableBit.mjDSBL_ISLAND)
        spec = env.action_spec()
        self._centre, self._radius = (spec.maximum + spec.minimum) / 2, (spec.maximum - spec.minimum) / 2
        self.metadata = {"episode_steps": math.ceil(self._limit / args.action_repeat)}
        self.metadata["render_fps"] = 1 / (env.control_timestep() * args.action_repeat)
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
            self.task.random.seed(seed)
        self._steps = 0
        with self.physics.reset_context():
            self.task.initialize_episode(self.physics)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """dm_control's own step, with its checks and its observation done once per action instead of per repeat."""
        mujoco, model, data, readings = self._mujoco, self._model, self._data, []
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
        tolerance, (position, spin, cosine) = sys.modules["dm_control.utils.rewards"].tolerance, np.transpose(readings)
        centred, slow = tolerance(position, margin=2), tolerance(spin, margin=5)
        gentle = tolerance(self._data.ctrl[0], margin=1, value_at_margin=0, sigmoid="quadratic")
        return ((cosine + 1) / 2 * (1 + centred) / 2 * (1 + slow) / 2).sum() * (4 + gentle) / 5


class _GymnasiumTask(gym.Wrapper):
    def __init__(self, args: EnvArgs, render: bool):
        try:
            env = gym.make(args.env_id, render_mode="rgb_array") if render else gym.make(args.env_id)
        except (gym.error.Error, ImportError, TypeError, ValueError) as error:
            raise _unknown(args.env_id, str(error)) from error
        super().__init__(env)
        actions, flag = env.action_space, f"--env-id {args.env_id}"
        if not isinstance(actions, gym.spaces.Box) or actions.dtype.kind != "f" or not actions.is_bounded():
            raise RunError(f"{flag} has discrete or unbounded actions, {actions}. SAC needs a bounded box of floats.")
        if not isinstance(env.observation_space, gym.spaces.Box):
            raise RunError(f"{flag} observes {env.observation_space}. Flatten that to a box, with FlattenObservation.")
        require(env.spec and env.spec.max_episode_steps, f"{flag} has no time limit. Register max_episode_steps.")
        self.args, self._bounds = args, actions
        self.action_space = gym.spaces.Box(-1, 1, (actions.low.size,))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (env.observation_space.low.size,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        return np.array(self.env.reset(seed=seed)[0], np.float32).ravel(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        low, high, total = self._bounds.low, self._bounds.high, 0.0
        action = (low + (high - low) * (action.reshape(low.shape) + 1) / 2).clip(low, high)
        for _ in range(self.args.action_repeat):
            obs, reward, terminated, truncated, _ = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        require(np.isfinite(obs).all() and math.isfinite(total), _DIVERGED)
        return np.array(obs, np.float32).ravel(), total, bool(terminated), bool(truncated), {}


def _make_task(args: EnvArgs, render: bool) -> gym.Env:
    if args.env_id in ("cartpole-balance", "cartpole-swingup"):
        return _SmoothCartpole(args)
    return _DMCTask(args) if args.is_dmc else _GymnasiumTask(args, render)
