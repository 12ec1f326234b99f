"""The Distracting Control Suite's three distractions, for any dm_control `physics`. This file works alone.

They are those of Stone, Ramirez, Konolige and Jonschkowski (2021, arXiv 2101.02722): a camera out of place, other
colours, and a video on the sky. They change how the scene is drawn, and never the simulation. `scale` is the suite's β.

    scene = Scene(env.physics, camera_scale=0.1, color_scale=0.1, dynamic=True)
    env.reset()
    scene.reset(rng)   # after each reset
    env.step(action)
    scene.step()       # after each control step
    scene.apply()      # just before each frame
    frame = env.physics.render(84, 84, camera_id=0)
"""

import math
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.random import Generator

FLOOR_ALPHAS = {"walker": 1.0, "cheetah": 1.0, "reacher": 0.0}  # the suite's, by domain. The others have 0.3


def _to_cartesian(spherical: np.ndarray) -> np.ndarray:
    radius, azimuth, polar = spherical
    return radius * np.array([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)])


def _to_spherical(point: np.ndarray) -> np.ndarray:
    x, y, z = point
    return np.array([np.linalg.norm(point), np.arctan2(y, x), np.arctan2(np.hypot(x, y), z)])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


class Camera:
    """One episode's camera. Make it at the episode's first state.

    It stands at `place`, a radius, an azimuth and a polar angle about an origin. It looks at what the task's own
    camera looks at. The origin is the world's if that camera is fixed, and the body's centre of mass if it follows it.
    """

    def __init__(self, physics: Any, scale: float, dynamic: bool, rng: Generator, camera_id: int = 0):
        self._physics = physics
        self._id = camera_id
        self._rng = rng
        is_fixed = physics.model.cam_mode[camera_id] == mujoco.mjtCamLight.mjCAMLIGHT_FIXED
        self._follows = not is_fixed or physics.model.cam_bodyid[camera_id] != 0
        self._origin, self._aim = self._own_view()
        self._looks_down = physics.data.cam_xmat[camera_id, 8] > 1 - 1e-9  # as reacher's does

        radius, azimuth, polar = _to_spherical(physics.data.cam_xpos[camera_id] - self._origin)
        self._angle = scale * math.pi / 2  # how far each angle may stray, the roll included
        self.low = np.array([radius * (1 - 0.5 * scale), azimuth - self._angle, polar - self._angle])
        self.high = np.array([radius * (1 + 1.5 * scale), azimuth + self._angle, polar + self._angle])
        if azimuth <= 0 and polar <= math.pi / 2 and not self._looks_down:  # stay in front, and above the floor
            self.low = np.maximum(self.low, [0, -math.pi, 0])
            self.high = np.minimum(self.high, [np.inf, 0, math.pi / 2])
        self.place = rng.uniform(self.low, self.high)
        self.roll = rng.uniform(-self._angle, self._angle)

        motion = scale if dynamic else 0
        self._acceleration = 0.1 * motion * radius / 4  # its standard deviation
        self._top_speed = 0.4 * motion * radius / 4
        self._velocity = _unit(rng.standard_normal(3)) * rng.uniform(0, 0.4 * motion)
        self._roll_acceleration = motion * math.pi / 300
        self._top_roll_speed = motion * math.pi / 50
        self._roll_velocity = rng.uniform(-self._top_roll_speed, self._top_roll_speed)
        self.step()  # as the suite does, even when static

    def _own_view(self) -> tuple[np.ndarray, np.ndarray]:
        """The origin, and the point that the task's camera looks at: as far ahead of it as the body is away."""
        data = self._physics.data
        mujoco.mj_camlight(self._physics.model.ptr, data.ptr)  # which undoes `apply`
        body = data.subtree_com[1].copy()
        position = data.cam_xpos[self._id]
        backward = data.cam_xmat[self._id].reshape(3, 3)[:, 2]
        aim = position - np.linalg.norm(position - body) * backward
        return (body if self._follows else np.zeros(3)), aim

    def step(self) -> None:
        """A random walk in velocity. Where the camera meets a limit, it loses the velocity that went beyond it."""
        velocity = self._velocity + self._rng.normal(0, self._acceleration, 3)
        speed = np.linalg.norm(velocity)
        if speed > self._top_speed:
            velocity *= self._top_speed / speed
        before = _to_cartesian(self.place)
        place = _to_spherical(before + velocity)
        middle = (self.low[1] + self.high[1]) / 2
        place[1] = middle + math.remainder(place[1] - middle, 2 * math.pi)  # the same azimuth, nearest to its range
        self.place = place.clip(self.low, self.high)
        self._velocity = _to_cartesian(self.place) - before

        roll_velocity = self._roll_velocity + self._rng.normal(0, self._roll_acceleration)
        roll_velocity = np.clip(roll_velocity, -self._top_roll_speed, self._top_roll_speed)
        roll = np.clip(self.roll + roll_velocity, -self._angle, self._angle)
        self._roll_velocity = roll - self.roll
        self.roll = roll

    def apply(self) -> None:
        if self._follows:
            self._origin, self._aim = self._own_view()
        position = self._origin + _to_cartesian(self.place)
        backward = _unit(position - self._aim)  # a camera looks along its own −z
        if self._looks_down:  # take the shortest turn from looking straight down
            quaternion, axes = np.zeros(4), np.zeros((3, 3))
            mujoco.mju_quatZ2Vec(quaternion, backward)
            mujoco.mju_quat2Mat(axes.reshape(9), quaternion)
        else:  # keep the world's z up
            right = _unit(np.cross([0, 0, 1], backward))
            axes = np.column_stack([right, np.cross(backward, right), backward])
        cos, sin = np.cos(self.roll), np.sin(self.roll)
        rolled = axes @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        self._physics.data.cam_xpos[self._id] = position
        self._physics.data.cam_xmat[self._id] = rolled.ravel()


class Colors:
    """One episode's colours. Each RGB value of each material lies within `scale` of its own."""

    def __init__(self, physics: Any, scale: float, dynamic: bool, rng: Generator, own_colors: np.ndarray):
        self._physics = physics
        self._rng = rng
        self._low = (own_colors - scale).clip(0, 1)
        self._high = (own_colors + scale).clip(0, 1)
        self._step_size = 0.03 * scale if dynamic else 0
        self._colors = rng.uniform(self._low, self._high)

    def step(self) -> None:
        self._colors = self._rng.normal(self._colors, self._step_size).clip(self._low, self._high)

    def apply(self) -> None:
        self._physics.model.mat_rgba[:, :3] = self._colors


class Sky:
    """One episode's sky. It shows one frame of a clip, or plays the clip to and fro."""

    def __init__(self, physics: Any, clips: Sequence, dynamic: bool, rng: Generator):
        self._physics = physics
        self._clip = clips[int(rng.integers(len(clips)))]
        self._index = int(rng.integers(len(self._clip)))
        self._direction = int(rng.choice([-1, 1])) if dynamic and len(self._clip) > 1 else 0
        self._shown: int | None = None

    def step(self) -> None:
        if not 0 <= self._index + self._direction < len(self._clip):
            self._direction = -self._direction
        self._index += self._direction

    def apply(self) -> None:
        if self._shown == self._index:
            return
        self._shown = self._index
        picture = self._clip[self._index]
        model, contexts = self._physics.model, self._physics.contexts
        sky = list(model.tex_type).index(mujoco.mjtTexture.mjTEXTURE_SKYBOX)
        model.tex_height[sky] = model.tex_width[sky] = len(picture)  # a square texture goes on all six faces
        model.tex_data[model.tex_adr[sky] :][: picture.size] = picture.ravel()
        with contexts.gl.make_current() as context:
            context.call(mujoco.mjr_uploadTexture, model.ptr, contexts.mujoco.ptr, sky)


class Scene:
    """All three distractions. A scale of 0, or no clips, turns one off.

    A clip is a sequence of square uint8 frames (S, S, 3). The sky shows through the floor if `floor_alpha` is below 1.
    Everything is drawn afresh for each episode. If `dynamic`, it also moves at every control step.
    """

    def __init__(
        self,
        physics: Any,
        camera_scale: float = 0.0,
        color_scale: float = 0.0,
        clips: Sequence = (),
        dynamic: bool = False,
        floor_alpha: float = 0.3,
        camera_id: int = 0,
    ):
        self._physics = physics
        self._camera_scale = camera_scale
        self._color_scale = color_scale
        self._clips = clips
        self._dynamic = dynamic
        self._camera_id = camera_id
        self._own_colors = physics.model.mat_rgba[:, :3].astype(float)
        self._parts: list[Camera | Colors | Sky] = []
        if len(clips):
            self._prepare_sky(floor_alpha)

    def _prepare_sky(self, floor_alpha: float) -> None:
        model = self._physics.model
        skies = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
        room = model.tex_width[skies[0]] * model.tex_height[skies[0]] if len(skies) else 0
        for frame in (clip[0] for clip in self._clips):
            if frame.dtype != np.uint8 or frame.shape != (len(frame), len(frame), 3) or len(frame) ** 2 > room:
                raise ValueError(
                    f"The sky takes square uint8 frames (S, S, 3) of at most {room} pixels. Convert yours."
                )
        floor = mujoco.mj_name2id(model.ptr, mujoco.mjtObj.mjOBJ_MATERIAL, "grid")
        if floor >= 0:
            model.mat_rgba[floor, 3] = floor_alpha

    def reset(self, rng: Generator) -> None:
        self._parts = []
        if self._camera_scale:
            self._parts.append(Camera(self._physics, self._camera_scale, self._dynamic, rng, self._camera_id))
        if self._color_scale:
            self._parts.append(Colors(self._physics, self._color_scale, self._dynamic, rng, self._own_colors))
        if len(self._clips):
            self._parts.append(Sky(self._physics, self._clips, self._dynamic, rng))

    def step(self) -> None:
        if self._dynamic:
            for part in self._parts:
                part.step()

    def apply(self) -> None:
        for part in self._parts:
            part.apply()
