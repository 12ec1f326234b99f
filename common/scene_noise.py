"""Puts the distractions of dcs.py on a task, and draws its states again under fresh scenes for DF.

Such a noise cannot be added to a finished frame. So what stands in for a clean frame is a record of the simulator: the
control step, the joints now and at the episode's start, and the parts of the model that tasks change between episodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import gymnasium as gym
import numpy as np

from .flags import EnvArgs
from .noise import Noise, stream_seed
from .tasks import make_task

_MODEL_FIELDS = ["body_pos", "body_quat", "geom_pos", "geom_size", "geom_rgba", "site_pos", "site_size", "site_rgba"]
_MODEL_FIELDS += ["light_pos"]


@dataclass
class SceneNoise(Noise):
    """`args` give the task, its frames and the kind of noise. `listing` names the clips, for config.json."""

    args: EnvArgs
    clips: Sequence = ()
    listing: dict[str, Any] = field(default_factory=dict)

    def __call__(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Stacks of records, as info["clean"] gives them, to stacks of frames. Each stack has a fresh scene."""
        if clean.dtype != np.float64:
            raise ValueError('This noise draws the simulator\'s states. Give info["clean"] just as it comes.')
        stacks = clean.reshape(len(clean), -1, clean.shape[-1])
        with DistractedTask(self) as task:
            frames = np.array([task.redraw(records, rng) for records in stacks])
        return frames.reshape(*clean.shape[:-2], -1, *frames.shape[-2:])

    def explains(self, observations: np.ndarray, clean: np.ndarray) -> bool:
        return observations.dtype == np.uint8


class DistractedTask(gym.Wrapper):
    """A DMC task whose frames show a distracted scene. info["clean"] is the simulator's record, of shape (1, S)."""

    def __init__(self, noise: SceneNoise):
        super().__init__(make_task(replace(noise.args, obs="pixels")))
        self._task = cast(Any, self.env)
        from .dcs import FLOOR_ALPHAS, Scene  # only now, since MuJoCo picks its renderer when it is imported

        args = noise.args
        self._scene = Scene(
            self._task.physics,
            camera_scale=args.noise_scale if args.noise != "color" else 0,
            color_scale=args.noise_scale if args.noise != "camera" else 0,
            clips=noise.clips,
            dynamic=args.noise_dynamic,
            floor_alpha=FLOOR_ALPHAS.get(args.env_id.partition("-")[0], 0.3),
            camera_id=args.camera,
        )
        self._task.before_frame = self._update_scene
        self._rng = np.random.default_rng()
        self._scene_steps: int | None = None  # None until this episode's scene has been drawn
        self._first_qpos = self._task.physics.data.qpos.copy()

    def _update_scene(self) -> None:
        """Bring the scene to the task's control step."""
        if self._scene_steps is None:
            self._start_scene()
        for _ in range(self._task.steps - (self._scene_steps or 0)):
            self._scene.step()
        self._scene_steps = self._task.steps
        self._scene.apply()

    def _start_scene(self) -> None:
        self._scene.reset(self._rng)
        self._scene_steps = self._task.steps
        self._first_qpos = self._task.physics.data.qpos.copy()

    def _recorded_arrays(self) -> list[np.ndarray]:
        physics = self._task.physics
        return [self._first_qpos, physics.data.qpos, *(getattr(physics.model, name) for name in _MODEL_FIELDS)]

    def _record(self) -> dict[str, np.ndarray]:
        return {"clean": np.concatenate([[self._task.steps], *self._recorded_arrays()], axis=None)[None]}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(stream_seed(seed, "noise"))
        self._scene_steps = None
        frame, _ = self._task.reset(seed=seed)
        return frame, self._record()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        frame, reward, terminated, truncated, _ = self._task.step(action)
        return frame, reward, terminated, truncated, self._record()

    def redraw(self, records: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """The frames of one stack, under a fresh scene that moves across the stack as an episode's does."""
        physics = self._task.physics
        self._rng = rng
        self._restore(records[0])
        physics.data.qpos[:] = self._first_qpos  # a fixed camera takes its aim at the episode's first state
        physics.forward()
        self._start_scene()
        frames = []
        for record in records:
            self._restore(record)
            physics.forward()
            frames.append(self._task.render(self._task.args.image_size).transpose(2, 0, 1))
        return frames

    def _restore(self, record: np.ndarray) -> None:
        self._task.steps = int(record[0])
        start = 1
        for array in self._recorded_arrays():
            array[:] = record[start : start + array.size].reshape(array.shape)
            start += array.size
