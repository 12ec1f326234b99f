"""The noises that a run's flags describe, in and out of distribution."""

import hashlib
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from .backgrounds import load_bank, load_sky, require_disjoint
from .errors import RunError, require
from .flags import BANK_KINDS, SCENE_KINDS, EnvArgs
from .noise import (
    Background, Bodies, GaussianBackground, GaussianNoise, Noise, NoisyObservation, PixelNoise, ProjectedNoise,
    is_blue, stream_seed,
)  # fmt: skip
from .scene_noise import DistractedTask, SceneNoise
from .tasks import make_task

SKY_SIZE = 256  # the suite's 800 takes five times as long to upload, and changes an 84×84 frame by a level or two


def make_noise(args: EnvArgs, stream: str = "train") -> Noise:
    """Each `stream` draws its own bank of backgrounds, but all share the projection matrix."""
    rng = np.random.default_rng(stream_seed(args.seed_of_noise, f"{stream} bank"))
    flag = "--background-dir" if stream == "train" else "--eval-background-dir"
    if args.noise == "none":
        return Noise()
    if args.noise == "bodies":
        return Bodies(_record_bodies(args), args.num_bodies)
    if args.noise == "dcs":
        return SceneNoise(args, *load_sky(args.background_dir, SKY_SIZE, rng, flag))
    if args.noise in SCENE_KINDS:
        return SceneNoise(args)
    if args.noise in BANK_KINDS:
        gray = args.noise.endswith("gray")
        folder, frames = args.background_dir, args.background_frames
        bank, files = load_bank(folder, frames, args.image_size, gray, rng, flag, args.bank_version)
        require(len(bank) > 1, f"{flag} gives one frame, so every encoder would score a DF of 1. Use two or more.")
        picture = int(rng.integers(len(bank))) if args.noise.startswith("image") else None
        return Background(bank, picture, files)
    if args.obs == "pixels":
        return GaussianBackground(args.noise_std, args.noise_mean)
    values = args.noise_dim, args.noise_std, args.noise_mean
    if args.noise == "projection":
        matrix_seed = stream_seed(args.seed_of_noise, "projection")
        return ProjectedNoise(*values, args.projection_std, matrix_seed, correlation=args.noise_correlation)
    return GaussianNoise(*values, correlation=args.noise_correlation)


def ood_noise(args: EnvArgs, count: int) -> tuple[list[Noise], Noise] | None:
    """The noise of each of `count` OOD environments, and of all together, if the flags ask for any."""
    if {args.eval_noise, args.eval_noise_mean, args.eval_noise_std, args.eval_background_dir} == {None}:
        return None
    if args.background_dir and args.eval_background_dir:
        require_disjoint(args.background_dir, args.eval_background_dir)
    shifted = replace(args, noise=args.ood_kind, background_dir=args.eval_background_dir)
    if args.eval_noise_mean is not None:
        shifted.noise_mean = args.eval_noise_mean
    if args.eval_noise_std is not None:
        shifted.noise_std = args.eval_noise_std
    if shifted.noise in BANK_KINDS:  # each environment has a bank of its own
        each: list[Any] = [make_noise(shifted, f"ood {index}") for index in range(count)]
        return each, Background(np.concatenate([noise.bank for noise in each]), each[0].picture)
    noise = make_noise(shifted, "ood")
    return [noise] * count, noise


def make_noisy_task(args: EnvArgs, noise: Noise, render: bool = False, index: int = 0) -> gym.Env:
    """One task under a noise. `index` tells the copies of one run apart."""
    if isinstance(noise, SceneNoise):
        return DistractedTask(noise)
    return NoisyObservation(make_task(args, render, index), noise)


def _record_bodies(args: EnvArgs, episodes: int = 200) -> np.ndarray:
    """(episodes, steps + 1, D): the clean task's states under uniform actions."""
    rng = np.random.default_rng(stream_seed(args.seed_of_noise, "bodies"))
    bank: list[list[np.ndarray]] = []
    with make_task(replace(args, seed=args.seed_of_noise)) as task:
        for _ in range(episodes):
            states = [task.reset(seed=int(rng.integers(2**31)))[0]]
            terminated = truncated = False
            while not (terminated or truncated):
                state, _, terminated, truncated, _ = task.step(rng.uniform(-1, 1, task.action_space.shape))
                states.append(state)
            bank.append(states)
            if not truncated or len(states) != len(bank[0]):
                raise RunError(
                    f"--noise bodies needs episodes of one length, but {args.env_id} ends some early. "
                    "Choose another noise."
                )
    return np.array(bank)


def list_banks(noises: list[Noise]) -> list[dict]:
    """For config.json: the files and the hash of each noise that has clips."""
    banks = []
    for noise in noises:
        if isinstance(noise, Background):
            banks.append({"files": list(noise.files), "sha256": hashlib.sha256(noise.bank.tobytes()).hexdigest()})
        if isinstance(noise, SceneNoise) and noise.listing and noise.listing not in banks:
            banks.append(noise.listing)
    return banks


def background_share(frame: np.ndarray, noise: Noise, env_id: str) -> float | None:
    """How much of a clean frame the noise replaces, if it is a background."""
    if not isinstance(noise, PixelNoise):
        return None
    share = round(float(is_blue(frame).mean()), 4)
    if share < 0.5:
        raise RunError(
            f"The noise replaces blue pixels, which are {share:.1%} of {env_id}'s frame, so it has no blue background. "
            "Paint that alone blue, or give --noise none."
        )
    if share == 1:
        raise RunError(
            f"The noise replaces blue pixels, which are {share:.1%} of {env_id}'s frame, so nothing is left. "
            "Raise --image-size, or change the --camera or the colours."
        )
    return share
