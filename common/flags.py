"""The flags of a task and of a run, which every script has, and their checks."""

import inspect
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
import tyro

from .backgrounds import BANK_VERSION
from .errors import RunError, require
from .source import note_script

AUTO: Any = None  # a default that depends on other flags; __post_init__ fills it in, and replace() keeps that value
# walker-walk, walker/walk or dm_control/walker-walk-v0. Any other id that ends in -vN is Gymnasium's.
_DMC_ID = re.compile(r"(?:dm_control/(?=.*-v0$)|(?!.*-v\d+$))([a-z]\w*)[-/](\w+)(?:-v0)?")
_REPEATS = {"cartpole-swingup": 8, "cartpole-swingup_sparse": 8}
_REPEATS |= {"finger-spin": 2, "walker-stand": 2, "walker-walk": 2, "walker-run": 2}
_CORES = torch.get_num_threads()
_PATHS = ("background_dir", "eval_background_dir", "run_dir", "load")
_LIMITS = {"noise_dim": 10_000, "num_bodies": 1_000, "num_envs": 1_000, "eval_episodes": 10_000}
_LIMITS |= {"frame_stack": 64, "shadow_size": 8192}
_POSITIVE = ["noise_std", "projection_std", "eval_noise_std", "background_frames", "action_repeat", *_LIMITS]
_NON_NEGATIVE = ["seed", "noise_seed", "noise_scale", "workers", "camera"]

Kind = Literal[
    "none", "gaussian", "projection", "bodies", "image-gray", "image", "video-gray", "video", "camera", "color", "dcs"
]
GAUSSIAN_KINDS = {"gaussian", "projection"}
BANK_KINDS = {"image", "image-gray", "video", "video-gray"}  # which replace a frame's blue pixels from a bank
SCENE_KINDS = {"camera", "color", "dcs"}  # of the Distracting Control Suite, which change the scene before it is drawn
CLIP_KINDS = BANK_KINDS | {"dcs"}
_KINDS_THAT_USE = {  # each of these flags serves training's noise and the OOD noise alike
    "noise_mean": GAUSSIAN_KINDS,
    "noise_std": GAUSSIAN_KINDS,
    "noise_dim": GAUSSIAN_KINDS,
    "noise_correlation": GAUSSIAN_KINDS,
    "projection_std": {"projection"},
    "num_bodies": {"bodies"},
    "noise_scale": SCENE_KINDS,
    "noise_dynamic": SCENE_KINDS,
    "background_frames": BANK_KINDS,
    "noise_seed": {"projection", "bodies", *CLIP_KINDS},
}


@dataclass
class EnvArgs:
    env_id: str = "cartpole-swingup"  # a DMC task, or a Gymnasium id with bounded box actions
    obs: Literal["state", "pixels"] = "state"  # what the agent sees
    noise: Kind = "gaussian"  # the distraction; projection and bodies are for state, and those after them for pixels
    noise_mean: float = 0.0  # mean of the Gaussian noise
    noise_std: float = 1.0  # standard deviation of the Gaussian noise
    noise_dim: int = 32  # how many noise values are appended to the state
    noise_correlation: float = 0.0  # of each appended value with its last, in [0, 1)
    projection_std: float = 1.0  # standard deviation of the projection matrix's entries
    num_bodies: int = 8  # how many other copies of the task --noise bodies appends
    noise_scale: float = 0.1  # strength of the camera and colour noises: 0.1 is easy, 0.2 medium and 0.3 hard
    noise_dynamic: bool = False  # let the camera, the colours and the sky move within an episode
    background_dir: str | None = None  # a folder of clips or pictures, for image, video and dcs noise
    background_frames: int = 1000  # frames in a bank of backgrounds
    noise_seed: int | None = None  # draws the matrix, the bodies or the backgrounds; by default --seed
    bank_version: tyro.conf.Suppress[int] = BANK_VERSION  # no flag: a stored run sets it, to keep its backgrounds
    eval_noise: Kind | None = None  # also evaluate out of distribution (OOD), under this kind of noise
    eval_noise_mean: float | None = None  # also evaluate OOD, with this mean
    eval_noise_std: float | None = None  # also evaluate OOD, with this standard deviation
    eval_background_dir: str | None = None  # also evaluate OOD, on this held-out folder
    eval_episodes: int = 10  # episodes in an evaluation
    image_size: int = 84  # height and width of a frame
    frame_stack: int = 3  # frames in a pixel observation
    camera: int = 0  # the DMC camera that draws; 2 suits the quadruped
    shadow_size: int | None = None  # side of DMC's shadow map; 512 draws faster on a CPU
    action_repeat: int = AUTO  # simulator steps per action; the study's value for each DMC task, and 1 elsewhere
    seed: int = 1  # seeds every random stream
    num_envs: int = 10  # training environments
    workers: int = 0  # processes that simulate and render; 0 does both in this process
    capture_video: bool = False  # save a clip of one episode at each checkpoint

    def __post_init__(self) -> None:
        if task := _DMC_ID.fullmatch(self.env_id):
            self.env_id = "-".join(task.groups())
        if self.action_repeat is AUTO:
            self.action_repeat = _REPEATS.get(self.env_id, 4) if self.is_dmc else 1
        for name in _PATHS:
            if path := getattr(self, name, None):
                setattr(self, name, os.path.abspath(os.path.expanduser(path)))

    @property
    def is_dmc(self) -> bool:
        return _DMC_ID.fullmatch(self.env_id) is not None

    @property
    def has_clips(self) -> bool:
        return self.noise in CLIP_KINDS

    @property
    def ood_kind(self) -> Kind:
        """Of the noise that an OOD evaluation would have."""
        return self.eval_noise or self.noise

    @property
    def seed_of_noise(self) -> int:
        return self.seed if self.noise_seed is None else self.noise_seed

    def unused(self) -> dict[str, str]:
        """The flags that have no effect in this setting, each with the reason."""
        with_noise = f"with --noise {self.noise}"
        with_ood_noise = f"with --eval-noise {self.eval_noise}" if self.eval_noise else with_noise
        unused = {
            name: with_noise for name, kinds in _KINDS_THAT_USE.items() if not kinds & {self.noise, self.ood_kind}
        }
        if not self.has_clips:
            unused["background_dir"] = with_noise
        if self.ood_kind not in CLIP_KINDS:
            unused["eval_background_dir"] = with_ood_noise
        if self.ood_kind not in GAUSSIAN_KINDS:
            unused |= dict.fromkeys(["eval_noise_mean", "eval_noise_std"], with_ood_noise)
        if self.obs == "pixels":
            unused |= dict.fromkeys(["noise_dim", "noise_correlation"], "with --obs pixels")
        else:
            unused |= dict.fromkeys(["image_size", "frame_stack"], "with --obs state")
        is_drawn = self.obs == "pixels" or self.capture_video
        if not (self.is_dmc and is_drawn):
            unused |= dict.fromkeys(["camera", "shadow_size"], "unless a DMC task is drawn")
        return unused

    def refuse(self, names: list[str], reason: str) -> None:
        """Refuse to ignore any of these flags: each must have its default."""
        for name in names:
            default = getattr(type(self), name)
            if getattr(self, name) != default:
                raise RunError(f"{spell(name)} has no effect {reason}. Keep its default, {default}.")

    def at_most(self, **limits: float) -> None:
        for name, limit in limits.items():
            value = getattr(self, name)
            require(value is None or value <= limit, f"{spell(name)} is {value}. Give at most {limit}.")

    def check_named(self, positive: Sequence[str] = (), non_negative: Sequence[str] = ()) -> None:
        """Refuse bad environment flags. Of a subclass's flags, only those named here are checked."""
        self._check_kind("--noise", self.noise)
        if self.eval_noise:
            self._check_kind("--eval-noise", self.eval_noise)
            self._check_ood_kind()
        for name, reason in self.unused().items():
            self.refuse([name], reason)
        for name in (*_PATHS, "exp_name"):
            require(getattr(self, name, None) != "", f"{spell(name)} is ''. Give a value, or leave the flag out.")
        self._check_numbers([*_POSITIVE, *positive], [*_NON_NEGATIVE, *non_negative])
        require(0 <= self.noise_correlation < 1, "--noise-correlation is out of range. Give 0 or more, and below 1.")
        require(15 <= self.image_size <= 480, f"--image-size is {self.image_size}. Give 15 to 480.")
        self.at_most(**_LIMITS, workers=self.num_envs, noise_scale=1)

    def _check_numbers(self, positive: list[str], non_negative: list[str]) -> None:
        for name in [*positive, *non_negative, "noise_mean", "eval_noise_mean"]:
            value = getattr(self, name, None)
            if value is None:
                continue
            require(math.isfinite(value), f"{spell(name)} is {value}. Give a finite number.")
            if name in positive:
                require(value > 0, f"{spell(name)} is {value}. Give a number above 0.")
            if name in non_negative:
                require(value >= 0, f"{spell(name)} is {value}. Give 0 or more.")

    def _check_kind(self, flag: str, kind: str) -> None:
        if kind in BANK_KINDS | SCENE_KINDS:
            require(self.obs == "pixels", f"{flag} {kind} changes a picture. Add --obs pixels.")
        if kind in ("projection", "bodies"):
            require(self.obs == "state", f"{flag} {kind} adds to a state vector. Use --obs state.")
        if kind in SCENE_KINDS and not self.is_dmc:
            raise RunError(f"{flag} {kind} changes a DMC task's scene, and {self.env_id} has none. Choose another.")
        if kind in SCENE_KINDS and self.env_id == "quadruped-escape":
            raise RunError(f"{flag} {kind} cannot draw quadruped-escape's terrain again for DF. Choose another.")
        if kind in ("camera", "color"):
            require(self.noise_scale, f"{flag} {kind} does nothing at --noise-scale 0. Raise it, or give {flag} none.")

    def _check_ood_kind(self) -> None:
        if self.obs == "state" and (self.noise == "none") != (self.eval_noise == "none"):
            raise RunError(
                f"--eval-noise {self.eval_noise} does not fit an agent trained under --noise {self.noise}, "
                "since a noise makes the state longer. Give both a noise that appends as many values."
            )
        if self.eval_noise in CLIP_KINDS and not self.eval_background_dir:
            raise RunError(f"--eval-noise {self.eval_noise} needs held-out clips. Give --eval-background-dir.")
        differs = self.eval_background_dir or self.eval_noise_mean is not None or self.eval_noise_std is not None
        if self.eval_noise == self.noise and not differs:
            raise RunError(f"--eval-noise {self.eval_noise} is training's own noise. Give another kind, or None.")


@dataclass
class RunArgs(EnvArgs):
    """Where and how a run goes, which has no bearing on what it learns."""

    run_dir: str | None = None  # the run's folder, by default a new one under runs/; the same run there is resumed
    load: str | None = None  # a run's folder: its flags become the defaults, and its weights the start
    keep_replay: bool = False  # keep the replay data of a finished run, so that it can be extended
    device: str = "auto"  # auto, cpu, cuda or cuda:N
    threads: int = AUTO  # PyTorch's CPU threads: 1 for state, one per core for pixels
    compile: Annotated[bool | None, tyro.conf.DisallowNone] = None
    """compile the update; by default in long runs on the CPU, if that works"""
    cuda_graph: Annotated[bool | None, tyro.conf.DisallowNone] = None
    """capture the update as a CUDA graph; by default on a GPU, if that works"""

    def __init_subclass__(cls) -> None:
        """A script defines its flags as it starts, which is the earliest moment at which we can see its code."""
        note_script(inspect.stack(0)[1].frame.f_code)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threads is AUTO:
            self.threads = _CORES if self.obs == "pixels" else 1


def spell(name: str) -> str:
    return "--" + name.replace("_", "-")
