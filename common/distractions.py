"""The noises that a run's flags describe, in and out of distribution."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from .backgrounds import load_bank, require_disjoint
from .errors import require
from .flags import EnvArgs
from .noise import (
    Background, Bodies, GaussianBackground, GaussianNoise, Noise, PixelNoise, ProjectedNoise, is_blue, stream_seed,
)  # fmt: skip
from .tasks import make_task


def make_noise(args: EnvArgs, stream: str = "train") -> Noise:
    """Each `stream` draws its own bank of backgrounds, but all share the projection matrix."""
    if args.noise == "none":
        return Noise()
    if args.noise == "bodies":
        return Bodies(_record_bodies(args), args.num_bodies)
    if args.has_bank:
        rng = np.random.default_rng(stream_seed(args.seed_of_noise, f"{stream} bank"))
        flag = "--background-dir" if stream == "train" else "--eval-background-dir"
        frames = args.background_frames, args.image_size, args.noise.endswith("gray")
        bank, files = load_bank(args.background_dir, *frames, rng, flag, args.bank_version)
        require(len(bank) > 1, f"{flag} gives one frame, so every encoder would score a DF of 1. Use two or more.")
        return Background(bank, int(rng.integers(len(bank))) if args.noise.startswith("image") else None, files)
    if args.obs == "pixels":
        return GaussianBackground(args.noise_std, args.noise_mean)
    values = args.noise_dim, args.noise_std, args.noise_mean
    if args.noise == "projection":
        matrix_seed = stream_seed(args.seed_of_noise, "projection")
        return ProjectedNoise(*values, args.projection_std, matrix_seed, correlation=args.noise_correlation)
    return GaussianNoise(*values, correlation=args.noise_correlation)


def ood_noise(args: EnvArgs, count: int) -> tuple[list[Noise], Noise] | None:
    """The noise of each OOD environment, and of all together, if the flags ask for any."""
    if args.background_dir and args.eval_background_dir:
        require_disjoint(args.background_dir, args.eval_background_dir)
        held_out = replace(args, background_dir=args.eval_background_dir)
        each: list[Any] = [make_noise(held_out, f"ood {i}") for i in range(count)]
        return each, Background(np.concatenate([noise.bank for noise in each]), each[0].picture)
    if args.eval_noise_mean is None and args.eval_noise_std is None:
        return None
    mean = args.noise_mean if args.eval_noise_mean is None else args.eval_noise_mean
    noise = make_noise(replace(args, noise_mean=mean, noise_std=args.eval_noise_std or args.noise_std))
    return [noise] * count, noise


def _record_bodies(args: EnvArgs, episodes: int = 200) -> np.ndarray:
    """(episodes, steps + 1, D): the clean task's states under uniform actions."""
    rng = np.random.default_rng(stream_seed(args.seed_of_noise, "bodies"))
    early = f"--noise bodies needs episodes of one length, but {args.env_id} ends some early. Choose another noise."
    bank = []
    with make_task(replace(args, seed=args.seed_of_noise)) as task:
        for _ in range(episodes):
            states, truncated = [task.reset(seed=int(rng.integers(2**31)))[0]], False
            while not truncated:
                state, _, terminated, truncated, _ = task.step(rng.uniform(-1, 1, task.action_space.shape))
                require(truncated or not terminated, early)
                states.append(state)
            bank.append(states)
            require(len(states) == len(bank[0]), early)
    return np.array(bank)


def list_banks(noises: list[Noise]) -> list[dict]:
    """For config.json."""
    banks = [noise for noise in noises if isinstance(noise, Background)]
    return [{"files": list(each.files), "sha256": hashlib.sha256(each.bank.tobytes()).hexdigest()} for each in banks]


def background_share(frame: np.ndarray, noise: Noise, env_id: str) -> float | None:
    """How much of a clean frame the noise replaces, if it is a background."""
    if not isinstance(noise, PixelNoise):
        return None
    share = round(float(is_blue(frame).mean()), 4)
    found = f"The noise replaces blue pixels, which are {share:.1%} of {env_id}'s frame"
    require(share >= 0.5, f"{found}, so it has no blue background. Paint that alone blue, or give --noise none.")
    require(share < 1, f"{found}, so nothing is left. Raise --image-size, or change the --camera or the colours.")
    return share
