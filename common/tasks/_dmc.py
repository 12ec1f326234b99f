"""A task of DeepMind Control, stepped through MuJoCo directly."""

import difflib
import math
import re
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from ..errors import RunError, require
from ..flags import EnvArgs
from ._opengl import import_suite, renderer_name, require_unforked

DIVERGED = "The simulation diverged, or was given a non-finite action. Try another --seed."
# Where the floor's shadow changes no pixel of the default view. In some others it does.
_PLAIN_FLOORS = "ball_in_cup|cartpole|cheetah|finger|hopper|pendulum|point_mass|reacher|walker"


def unknown_task(env_id: str, reason: str) -> RunError:
    known = ["-".join(task) for task in import_suite().ALL_TASKS] + list(gym.registry)
    nearest = difflib.get_close_matches(env_id, known, n=1, cutoff=0)[0]
    if nearest != env_id:
        reason += f" The nearest task is {nearest}."
    return RunError(f"--env-id {env_id}: {reason}")


def _flag_that_draws(args: EnvArgs) -> str | None:
    if args.obs == "pixels":
        return "--obs pixels"
    if args.capture_video:
        return "--capture-video"
    return "--env-id quadruped-escape" if args.env_id == "quadruped-escape" else None


class DMCTask(gym.Env):
    def __init__(self, args: EnvArgs):
        suite = import_suite(_flag_that_draws(args))
        if tuple(args.env_id.split("-")) not in suite.ALL_TASKS:
            raise unknown_task(args.env_id, "DeepMind Control has no such task.")
        env = suite.load(*args.env_id.split("-"))
        require(env._step_limit < math.inf, f"--env-id {args.env_id} has no time limit. Choose a task with one.")
        self.args = args
        self.physics, self.task = env.physics, env.task
        self._mujoco = sys.modules["mujoco"]
        self._limit = math.ceil(env._step_limit)
        self._substeps = env._n_sub_steps
        self.steps = 0  # control steps in this episode
        self.before_frame: Callable[[], None] | None = None  # may change the scene, just before it is drawn
        self._rk4 = self.physics.model.opt.integrator == self._mujoco.mjtIntegrator.mjINT_RK4
        self._model, self._data = self.physics.model.ptr, self.physics.data.ptr
        self._warnings = self._data.warning.number  # a live view of MuJoCo's counts
        if self._model.ntree == 1:  # one body tree is at most one constraint island, so the search changes nothing
            self._model.opt.disableflags |= int(self._mujoco.mjtDisableBit.mjDSBL_ISLAND)
        spec = env.action_spec()
        self._centre, self._radius = (spec.maximum + spec.minimum) / 2, (spec.maximum - spec.minimum) / 2
        self.metadata = {"episode_steps": math.ceil(self._limit / args.action_repeat)}
        self.metadata["render_fps"] = 1 / (env.control_timestep() * args.action_repeat)
        cameras = self._model.ncam
        require(not args.camera or args.camera < cameras, f"--camera: {args.env_id} has {cameras}. Give a lower one.")
        if args.shadow_size is not None:
            self._model.vis.quality.shadowsize = args.shadow_size  # before the context, which allocates the map
        buffer = self._model.vis.global_  # Mesa clears all of it for each frame, so it is no larger than a frame
        buffer.offwidth = buffer.offheight = args.image_size
        self._cameras: dict[int, Any] = {}  # by size. OpenGL starts with the first, so a fork before that can draw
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
        self.steps = 0
        if self.args.env_id == "quadruped-escape":  # which uploads its terrain
            require_unforked()
        with self.physics.reset_context():
            self.task.initialize_episode(self.physics)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """dm_control's own step, with its checks and its observation done once per action instead of per repeat."""
        mujoco, model, data = self._mujoco, self._model, self._data
        readings = []
        data.ctrl = self._centre + self._radius * action
        for _ in range(min(self.args.action_repeat, self._limit - self.steps)):
            if self._rk4:
                mujoco.mj_step(model, data, self._substeps)
            else:  # finish the step that mj_step1 began
                mujoco.mj_step2(model, data)
                if self._substeps > 1:
                    mujoco.mj_step(model, data, self._substeps - 1)
            mujoco.mj_step1(model, data)  # bring positions and velocities up to date
            readings.append(self._read())
        self.steps += len(readings)
        require(not np.count_nonzero(self._warnings), DIVERGED)
        return self._observe(), self._reward(readings), False, self.steps == self._limit, {}

    def _read(self) -> Any:
        return self.task.get_reward(self.physics)

    def _reward(self, readings: list) -> float:
        return sum(readings)

    def render(self, size: int = 256) -> Any:
        """dm_control's own picture, from a scene that is kept."""
        require_unforked()
        if size not in self._cameras:
            self._cameras[size] = self._make_camera(size)
        if self.before_frame:
            self.before_frame()
        return self._cameras[size].render().copy()

    def _make_camera(self, size: int) -> Any:
        args = self.args
        buffer = self._model.vis.global_
        with self.physics.contexts.gl.make_current() as context:
            backend = sys.modules["dm_control._render"].BACKEND
            self.metadata["renderer"] = f"{backend}: {context.call(renderer_name)}"
            if size > buffer.offwidth:
                buffer.offwidth = buffer.offheight = size
                context.call(self._mujoco.mjr_resizeOffscreen, size, size, self.physics.contexts.mujoco.ptr)
        is_default_view = not (args.camera or args.shadow_size or self.before_frame)
        callback = self._spare_floor if is_default_view and re.match(_PLAIN_FLOORS, args.env_id) else None
        return sys.modules["dm_control.mujoco"].Camera(self.physics, size, size, args.camera, scene_callback=callback)

    def _spare_floor(self, physics: Any, scene: Any) -> None:
        """The floor's shadow takes up to half of a frame's time, and falls on nothing unless a foot sinks into it."""
        if self._data.ncon:  # the number of contacts
            return
        for geom in scene.geoms[: scene.ngeom]:
            if geom.type == self._mujoco.mjtGeom.mjGEOM_PLANE and geom.mat[2, 2] == 1:  # and not a wall
                geom.category = self._mujoco.mjtCatBit.mjCAT_DECOR  # which casts none

    def close(self) -> None:
        self.physics.free()


class SmoothCartpole(DMCTask):
    """The reward takes two thirds of this task's step, so it is worked out for all of an action's repeats at once."""

    def _read(self) -> Any:
        return self._data.qpos[0], self._data.qvel[1], self._data.xmat[2, 8]  # cart position, pole spin, pole cosine

    def _reward(self, readings: list) -> float:
        tolerance = sys.modules["dm_control.utils.rewards"].tolerance
        position, spin, cosine = np.transpose(readings)
        centred, slow = tolerance(position, margin=2), tolerance(spin, margin=5)
        gentle = tolerance(self._data.ctrl[0], margin=1, value_at_margin=0, sigmoid="quadratic")
        return ((cosine + 1) / 2 * (1 + centred) / 2 * (1 + slow) / 2).sum() * (4 + gentle) / 5
