"""The noises that agents are tested under."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from _report.labels import noise_details, setting_name

from common import Background, EnvArgs, Noise, RunError, make_noise, require
from common.backgrounds import fingerprint, load_sky, read_clips, shared_file, shrink
from common.distractions import SKY_SIZE
from common.flags import BANK_KINDS, CLIP_KINDS, GAUSSIAN_KINDS, SCENE_KINDS, Kind
from common.run.clips import lineage
from common.run.config import read_config
from common.scene_noise import SceneNoise
from common.tasks import make_task

_NO_OOD: dict[str, Any] = dict.fromkeys(["eval_noise", "eval_noise_mean", "eval_noise_std", "eval_background_dir"])


class Misfit(Exception):
    """An agent cannot be shown this noise."""


class _Pictures(Background):
    """Each episode has another still picture of the bank."""

    def episode(self, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
        return Background(self.bank, int(rng.integers(len(self.bank)))).episode(rng)


@functools.lru_cache(1)  # the agents are tested one noise at a time, and all see the same clips
def _bank(folder: str, size: int, gray: bool) -> np.ndarray:
    """Frames from every clip, where a run's bank stops at --background-frames."""
    clips, _ = read_clips(folder, lambda rgba: shrink(rgba, size, gray), np.random.default_rng(0), "--background-dir")
    bank = np.stack(list(itertools.chain(*clips)))
    require(len(bank) > 1, "--background-dir gives one frame, so every encoder would score a DF of 1. Use two or more.")
    return bank


@functools.lru_cache(1)
def _sky(folder: str) -> list:
    return load_sky(folder, SKY_SIZE, np.random.default_rng(0), "--background-dir")[0]


@functools.cache
def _shares_a_file(folder: str, other: str) -> bool:
    return shared_file(folder, other) is not None


@functools.cache
def _state_size(env_id: str) -> int:
    with make_task(EnvArgs(env_id)) as task:
        state = task.observation_space.sample()
    return len(state)


def _appended_values(args: EnvArgs) -> int:
    if args.noise == "bodies":
        return args.num_bodies * _state_size(args.env_id)
    return args.noise_dim if args.noise in GAUSSIAN_KINDS else 0


@dataclass
class Condition:
    """One entry of --noises. What it leaves open, such as a projection's matrix, is as the agent was trained."""

    text: str
    flags: dict[str, Any]
    clips: str | None  # their folder

    @functools.cached_property
    def clips_fingerprint(self) -> str | None:
        return self.clips and fingerprint(self.clips)

    def applied_to(self, trained: EnvArgs, episodes: int) -> EnvArgs:
        flags: dict[str, Any] = _NO_OOD | self.flags | {"background_dir": self.clips, "eval_episodes": episodes}
        args = replace(trained, **flags, workers=0, capture_video=False)
        args = replace(args, **{name: getattr(EnvArgs, name) for name in args.unused()})
        try:
            args.check_named()
        except RunError as error:
            raise Misfit(str(error).partition(". ")[0]) from error  # the cause, without a script's remedy
        if args.obs == "state" and _appended_values(args) != _appended_values(trained):
            raise Misfit(f"it appends {_appended_values(args)} values, and the agent takes {_appended_values(trained)}")
        return args

    def heading(self, args: EnvArgs) -> str:
        """Such as "camera 0.1"."""
        inherited = ["noise_mean", "noise_correlation", "projection_std", "num_bodies"]
        changed = {name: getattr(args, name) for name in inherited if getattr(args, name) != getattr(EnvArgs, name)}
        return setting_name(args.obs, args.noise, args.noise_std, args.noise_dim, noise_details(vars(args), changed))

    def make_noise(self, args: EnvArgs) -> Noise:
        if args.noise == "dcs":
            return SceneNoise(args, _sky(self.clips))
        if args.noise in BANK_KINDS:
            bank = _bank(self.clips, args.image_size, args.noise.endswith("gray"))
            return _Pictures(bank, picture=0) if args.noise.startswith("image") else Background(bank)
        return make_noise(args)

    def was_seen_by(self, run: Path) -> bool:
        """Whether the run, or one that it was loaded from, trained on a folder that has any of these clips."""
        if not self.clips:
            return False
        for config in lineage(read_config(run)):
            is_a_copy = config.get("clips", [])[:1] == [self.clips_fingerprint]
            if is_a_copy or _shares_a_file(config["args"]["background_dir"] or "", self.clips):
                return True
        return False


def parse_condition(text: str, clips: str | None, dynamic: bool) -> Condition:
    """KIND[:SIZE[:DIM]], as in a sweep."""
    kind: Any
    kind, *numbers = text.split(":")
    require(kind in get_args(Kind), f"--noises: {kind} is no kind of noise. Give one of {', '.join(get_args(Kind))}.")
    flags: dict[str, Any] = {"noise": kind, "noise_dynamic": dynamic and kind in SCENE_KINDS}
    types: dict[str, type] = {}  # of the flags that the numbers give
    if kind in GAUSSIAN_KINDS:
        flags["noise_std"] = EnvArgs.noise_std
        types = {"noise_std": float, "noise_dim": int}
    if kind in SCENE_KINDS:
        flags["noise_scale"] = EnvArgs.noise_scale
        types = {"noise_scale": float}
    require(len(numbers) <= len(types), f"--noises: {text} has too many numbers. Give {kind} at most {len(types)}.")
    try:
        flags |= {name: convert(number) for (name, convert), number in zip(types.items(), numbers, strict=False)}
    except ValueError as error:
        raise RunError(f"--noises takes KIND[:SIZE[:DIM]], such as camera:0.2, not {text}.") from error
    is_for_state = kind in {*GAUSSIAN_KINDS, "bodies"}
    EnvArgs(obs="state" if is_for_state else "pixels", **flags).check_named()
    if kind not in CLIP_KINDS:
        return Condition(text, flags, None)
    folder = EnvArgs(background_dir=clips).background_dir  # as an absolute path
    if not folder or not Path(folder).is_dir():
        raise RunError(f"The noise {text} needs a folder of clips, but --background-dir is {clips or 'not set'}.")
    return Condition(text, flags, folder)
