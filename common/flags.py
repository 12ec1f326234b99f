"""The flags of a task and of a run, which every script has, and their checks."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

import torch
import tyro

from .backgrounds import BANK_VERSION
from .errors import require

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


@dataclass
class EnvArgs:
    env_id: str = "cartpole-swingup"  # a DMC task, or a Gymnasium id with bounded box actions
    obs: Literal["state", "pixels"] = "state"  # what the agent sees
    noise: Literal["none", "gaussian", "projection", "bodies", "image", "image-gray", "video", "video-gray"] = (
        "gaussian"
    )
    """the distraction; projection and bodies are for state, images and videos for pixels"""
    noise_mean: float = 0.0  # mean of the Gaussian noise
    noise_std: float = 1.0  # standard deviation of the Gaussian noise
    noise_dim: int = 32  # how many noise values are appended to the state
    projection_std: float = 1.0  # standard deviation of the projection matrix's entries
    eval_noise_mean: float | None = None  # also evaluate out of distribution (OOD), with this mean
    eval_noise_std: float | None = None  # also evaluate OOD, with this standard deviation
    background_dir: str | None = None  # a folder of clips or pictures, for image and video noise
    eval_background_dir: str | None = None  # also evaluate OOD, on this held-out folder
    background_frames: int = 1000  # frames in a bank of backgrounds
    image_size: int = 84  # height and width of a frame
    frame_stack: int = 3  # frames in a pixel observation
    action_repeat: int = AUTO  # simulator steps per action; the study's value for each DMC task, and 1 elsewhere
    seed: int = 1  # seeds every random stream
    num_envs: int = 10  # training environments
    eval_episodes: int = 10  # episodes in an evaluation
    workers: int = 0  # processes that simulate and render; 0 does both in this process
    capture_video: bool = False  # save a clip of one episode at each checkpoint
    _: KW_ONLY
    noise_correlation: float = 0.0  # of each appended value with its last, in [0, 1)
    num_bodies: int = 8  # how many other copies of the task --noise bodies appends
    noise_seed: int | None = None  # draws the matrix, the bodies or the backgrounds; by default --seed
    camera: int = 0  # the DMC camera that draws; 2 suits the quadruped
    shadow_size: int | None = None  # side of DMC's shadow map; 512 draws faster on a CPU
    bank_version: tyro.conf.Suppress[int] = BANK_VERSION  # no flag: a stored run sets it, to keep its backgrounds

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
    def has_bank(self) -> bool:
        return self.noise.startswith(("image", "video"))

    @property
    def seed_of_noise(self) -> int:
        return self.seed if self.noise_seed is None else self.noise_seed

    def unused(self) -> dict[str, str]:
        """The flags that have no effect in this setting, each with the reason."""
        by_noise = []
        if self.noise not in ("gaussian", "projection"):
            by_noise += ["noise_mean", "noise_std", "noise_dim", "noise_correlation"]
            by_noise += ["eval_noise_mean", "eval_noise_std"]
        if self.noise != "projection":
            by_noise += ["projection_std"]
        if self.noise != "bodies":
            by_noise += ["num_bodies"]
        if not self.has_bank:
            by_noise += ["background_dir", "eval_background_dir", "background_frames"]
        if self.noise in ("none", "gaussian"):
            by_noise += ["noise_seed"]
        by_obs = ["noise_dim", "noise_correlation"] if self.obs == "pixels" else ["image_size", "frame_stack"]
        unused = dict.fromkeys(by_noise, f"with --noise {self.noise}") | dict.fromkeys(by_obs, f"with --obs {self.obs}")
        if not (self.is_dmc and (self.obs == "pixels" or self.capture_video)):
            unused |= dict.fromkeys(["camera", "shadow_size"], "unless a DMC task is drawn")
        return unused

    def refuse(self, names: list[str], reason: str) -> None:
        """Refuse to ignore any of these flags: each must have its default."""
        for name in names:
            default = getattr(type(self), name)
            remedy = f"Keep its default, {default}"
            require(getattr(self, name) == default, f"{spell(name)} has no effect {reason}. {remedy}.")

    def at_most(self, **limits: float) -> None:
        for name, limit in limits.items():
            value = getattr(self, name)
            require(value is None or value <= limit, f"{spell(name)} is {value}. Give at most {limit}.")

    def check_named(self, positive: Sequence[str] = (), non_negative: Sequence[str] = ()) -> None:
        """Refuse bad environment flags. Of a subclass's flags, only those named here are checked."""
        pixels = self.obs == "pixels"
        require(pixels or not self.has_bank, f"--noise {self.noise} replaces a background. Add --obs pixels.")
        for_state = self.noise in ("projection", "bodies")
        require(not (pixels and for_state), f"--noise {self.noise} adds to a state vector. Use --obs state.")
        for name, reason in self.unused().items():
            self.refuse([name], reason)
        positive = [*_POSITIVE, *positive]
        non_negative = ["seed", "noise_seed", "workers", "camera", *non_negative]
        for name, value in vars(self).items():
            given = f"{spell(name)} is {value!r}."
            require(name not in (*_PATHS, "exp_name") or value != "", f"{given} Give a value, or leave the flag out.")
            if value is not None and name in (*positive, *non_negative, "noise_mean", "eval_noise_mean"):
                require(math.isfinite(value), f"{given} Give a finite number.")
                require(value > 0 or name not in positive, f"{given} Give a number above 0.")
                require(value >= 0 or name not in non_negative, f"{given} Give 0 or more.")
        require(0 <= self.noise_correlation < 1, "--noise-correlation is out of range. Give 0 or more, and below 1.")
        require(15 <= self.image_size <= 480, f"--image-size is {self.image_size}. Give 15 to 480.")
        self.at_most(**_LIMITS, workers=self.num_envs)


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
    cuda_graph: bool = False  # capture the update as a CUDA graph, and overlap it with simulation

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threads is AUTO:
            self.threads = _CORES if self.obs == "pixels" else 1


def spell(name: str) -> str:
    return "--" + name.replace("_", "-")
