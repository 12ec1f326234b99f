"""The distractions, and a wrapper that adds one to any Gymnasium environment."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch
from numpy.random import Generator

from ._errors import RunError, require, warn
from ._seeds import stream_seed
from .backgrounds import load_bank
from .files import recorded
from .flags import EnvArgs

_LAYOUT = "Backgrounds need uint8 frames of shape (3, H, W), the size of the bank if there is one. Convert yours."


class Noise:
    """No noise. A subclass says how clean observations are corrupted."""

    fixed = False  # whether an environment shows the same noise for a whole run

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        """A batch of clean observations, each under fresh noise."""
        return clean

    def episode(self, rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
        """A function that corrupts one episode's frames, in order."""
        return lambda frame: self(frame, rng)

    def explains(self, observations: np.ndarray, clean: np.ndarray) -> bool:
        """Whether the observations can be these clean ones under this noise."""
        return np.allclose(observations, clean)


@dataclass
class GaussianNoise(Noise):
    """Append `dim` values from N(mean, std²) to a state vector. Within an episode, each is an AR(1) process."""

    dim: int = 32
    std: float = 1.0
    mean: float = 0.0
    correlation: float = field(default=0.0, kw_only=True)

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        return self._mix(clean, rng.normal(self.mean, self.std, (*clean.shape[:-1], self.dim)))

    def episode(self, rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
        if not self.correlation:
            return super().episode(rng)
        unit = rng.standard_normal(self.dim)  # already at the process's full spread

        def corrupt(frame: np.ndarray) -> np.ndarray:
            unit[:] = self.correlation * unit + np.sqrt(1 - self.correlation**2) * rng.standard_normal(self.dim)
            return self._mix(frame, self.mean + self.std * unit)

        return corrupt

    def _mix(self, clean: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.concatenate([clean, values], axis=-1, dtype=np.float32)

    def explains(self, observations: np.ndarray, clean: np.ndarray) -> bool:
        state, values = np.split(observations, [-self.dim], axis=-1)
        spread = np.sqrt(np.mean((values - self.mean) ** 2)) / self.std
        too_few = values.size * (1 - self.correlation) < 100  # to tell their spread
        return np.allclose(state, clean, atol=1e-3 * abs(observations).mean()) and (too_few or 0.5 < spread < 2)


@dataclass
class ProjectedNoise(GaussianNoise):
    """Append Gaussian noise, then multiply by a square Gaussian matrix, which has full rank almost surely."""

    matrix_std: float = 1.0
    matrix_seed: int = 0

    def matrix(self, size: int) -> np.ndarray:
        return _matrix(self.matrix_seed, self.matrix_std, size)

    def _mix(self, clean: np.ndarray, values: np.ndarray) -> np.ndarray:
        noisy = super()._mix(clean, values)
        return (noisy @ self.matrix(noisy.shape[-1]).T).astype(np.float32)

    def explains(self, observations: np.ndarray, clean: np.ndarray) -> bool:
        inverse = np.linalg.inv(self.matrix(observations.shape[-1]))
        return super().explains(observations @ inverse.T, clean)


@functools.lru_cache(8)
def _matrix(seed: int, std: float, size: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(0, std, (size, size))


def is_blue(frames: np.ndarray) -> np.ndarray:
    """(..., 1, H, W): the pixels whose blue exceeds red and green. In DMC: sky, floor and blue joint markers."""
    require(frames.dtype == np.uint8 and frames.shape[-3:-2] == (3,), _LAYOUT)
    red, green, blue = np.split(frames, 3, axis=-3)
    return blue > np.maximum(red, green)


def _overlay(frames: np.ndarray, background: np.ndarray) -> np.ndarray:
    require(frames.shape[-2:] == background.shape[-2:], _LAYOUT)
    return frames + is_blue(frames).view(np.uint8) * (background - frames)  # uint8 wraps, so this is a fast np.where


def _stacks(clean: np.ndarray) -> np.ndarray:
    """A batch as (B, stack, 3, H, W), whether the stack has an axis of its own or lies in the channels."""
    require(clean.ndim >= 3 and clean.shape[-3] % 3 == 0 and clean.shape[-1] != 3, _LAYOUT)
    return clean.reshape(len(clean) if clean.ndim > 3 else 1, -1, 3, *clean.shape[-2:])


class PixelNoise(Noise):
    """A noise that replaces the blue pixels of a frame."""

    def explains(self, observations: np.ndarray, clean: np.ndarray) -> bool:
        blue = is_blue(_stacks(clean))
        require(blue.any(), "These frames have no blue, so a background replaces nothing. Paint theirs blue.")
        return observations.dtype == np.uint8 and bool((blue | _stacks(observations == clean)).all())


@dataclass
class GaussianBackground(PixelNoise):
    """Replace the background by 255·N(mean, std²), clipped, per pixel and channel."""

    std: float = 1.0
    mean: float = 0.0

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        noisy = _stacks(clean).copy()
        for stack in noisy:  # one at a time, which keeps the work in the processor's cache
            words = rng.integers(2**64, size=stack.size // 4 + 1, dtype=np.uint64)  # each is four 16-bit draws
            draws = words.view(np.uint16)[: stack.size]
            levels = _quantiles(self.mean, self.std).take(draws, mode="wrap")
            stack[:] = _overlay(stack, levels.reshape(stack.shape))
        return noisy.reshape(clean.shape)


@functools.lru_cache(8)
def _quantiles(mean: float, std: float) -> np.ndarray:
    """65,536 equally likely levels of the clipped normal. Looking one up is much faster than drawing it."""
    normal = torch.special.ndtri((torch.arange(2**16, dtype=torch.float64) + 0.5) / 2**16).numpy()
    return (255 * (mean + std * normal)).clip(0, 255).astype(np.uint8)


class Background(PixelNoise):
    """Play a bank of frames (N, 3, H, W) behind the body, or show the one picture with the given index."""

    def __init__(self, bank: np.ndarray, picture: int | None = None, files: tuple[str, ...] = ()):
        self.bank = bank
        self.picture = picture
        self.files = files
        self.fixed = picture is not None

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        stacks = _stacks(clean)
        index = rng.integers(len(self.bank), size=(len(stacks), 1)) + np.arange(1 if self.fixed else stacks.shape[1])
        return _overlay(stacks, self.bank[index % len(self.bank)]).reshape(clean.shape)

    def episode(self, rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
        start = int(rng.integers(len(self.bank)))
        index = itertools.count(start) if self.picture is None else itertools.repeat(self.picture)
        return lambda frame: _overlay(frame, self.bank[next(index) % len(self.bank)])

    def sha256(self) -> str:
        return hashlib.sha256(self.bank.tobytes()).hexdigest()


class NoisyObservation(gym.Wrapper):
    """Corrupt an environment's observations, and pass on the originals as info["clean"]. `reset(seed=)` seeds both."""

    def __init__(self, env: gym.Env, noise: Noise):
        super().__init__(env)
        self.noise = noise
        self._rng = np.random.default_rng()
        example = noise.episode(self._rng)(env.observation_space.sample())
        if example.dtype != np.uint8:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, example.shape, example.dtype.type)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        clean, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng(stream_seed(seed, "noise"))
        self._corrupt = self.noise.episode(self._rng)
        return self._corrupt(clean), info | {"clean": clean.copy()}

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict]:
        clean, reward, terminated, truncated, info = self.env.step(action)
        return self._corrupt(clean), reward, terminated, truncated, info | {"clean": clean.copy()}


def _make_background(args: EnvArgs, seed: int, stream: str, by_ffmpeg: bool) -> Background:
    rng = np.random.default_rng(stream_seed(seed, f"{stream} bank"))
    flag = "--background-dir" if stream == "train" else "--eval-background-dir"
    gray = args.noise.endswith("gray")
    bank, files = load_bank(args.background_dir, args.background_frames, args.image_size, gray, rng, flag, by_ffmpeg)
    require(len(bank) > 1, f"{flag} gives one frame, so every encoder would score a DF of 1. Use two or more.")
    return Background(bank, int(rng.integers(len(bank))) if args.noise.startswith("image") else None, files)


def _noise_seed(flags: dict[str, Any]) -> int:
    return flags["seed"] if flags.get("noise_seed") is None else flags["noise_seed"]


def make_noise(args: EnvArgs, stream: str = "train") -> Noise:
    """The noise that the flags describe. Each `stream` draws its own bank, but all share the projection matrix."""
    seed = _noise_seed(vars(args))
    loaded = getattr(args, "load", None)
    source = recorded("args", loaded)
    if source.get("noise") == args.noise and "noise_seed" not in args.unused() and _noise_seed(source) != seed:
        warn(f"this {args.noise} is drawn anew, and is not the loaded run's. Give --noise-seed {_noise_seed(source)}.")
    if args.has_bank:
        background = _make_background(args, seed, stream, by_ffmpeg=False)
        hashes = [bank["sha256"] for bank in recorded("backgrounds", getattr(args, "run_dir", None), loaded)]
        if hashes and background.sha256() not in hashes:  # a run whose pictures FFmpeg read keeps that very bank
            with contextlib.suppress(RunError):
                if (older := _make_background(args, seed, stream, by_ffmpeg=True)).sha256() in hashes:
                    warn("as when this run began, FFmpeg reads all of its backgrounds, skipped ones included")
                    return older
            if stream == "train" and loaded:
                warn("these backgrounds differ from the loaded run's, so its ID evaluation is not in distribution")
        return background
    if args.noise == "none":
        return Noise()
    if args.obs == "pixels":
        return GaussianBackground(args.noise_std, args.noise_mean)
    values = args.noise_dim, args.noise_std, args.noise_mean
    if args.noise == "projection":
        matrix_seed = stream_seed(seed, "projection")
        return ProjectedNoise(*values, args.projection_std, matrix_seed, correlation=args.noise_correlation)
    return GaussianNoise(*values, correlation=args.noise_correlation)
