"""The distractions (Sec. 4.1), and a wrapper that adds one to any Gymnasium environment."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.random import Generator

from .backgrounds import load_bank
from .flags import EnvArgs, require, stream_seed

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


@dataclass
class GaussianNoise(Noise):
    """Append `dim` values from N(mean, std²) to a state vector."""

    dim: int = 32
    std: float = 1.0
    mean: float = 0.0

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        noise = rng.normal(self.mean, self.std, (*clean.shape[:-1], self.dim))
        return np.concatenate([clean, noise], axis=-1, dtype=np.float32)


@dataclass
class ProjectedNoise(GaussianNoise):
    """Append Gaussian noise, then multiply by a square Gaussian matrix, which has full rank almost surely."""

    matrix_std: float = 1.0
    matrix_seed: int = 0
    _matrix: np.ndarray | None = field(default=None, init=False, repr=False)

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        noisy = super().__call__(clean, rng)
        if self._matrix is None:
            self._matrix = np.random.default_rng(self.matrix_seed).normal(0, self.matrix_std, (noisy.shape[-1],) * 2)
        return (noisy @ self._matrix.T).astype(np.float32)


def _overlay(frames: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Replace the pixels whose blue exceeds red and green: sky, floor and blue joint markers."""
    require(frames.dtype == np.uint8 and frames.shape[-3:-2] == (3,), _LAYOUT)
    require(frames.shape[-2:] == background.shape[-2:], _LAYOUT)
    red, green, blue = np.split(frames, 3, axis=-3)
    return np.where((blue > red) & (blue > green), background, frames)


@dataclass
class GaussianBackground(Noise):
    """Replace the background by 255·N(mean, std²), clipped, per pixel and channel."""

    std: float = 1.0
    mean: float = 0.0

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        noise = 255 * (self.mean + self.std * rng.standard_normal(clean.shape, np.float32))
        return _overlay(clean, noise.clip(0, 255).astype(np.uint8))


class Background(Noise):
    """Play a bank of frames (N, 3, H, W) behind the body, or show the one picture with the given index."""

    def __init__(self, bank: np.ndarray, picture: int | None = None, files: tuple[str, ...] = ()):
        self.bank, self.picture, self.files, self.fixed = bank, picture, files, picture is not None

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        require(clean.shape[-2:] == self.bank.shape[-2:], _LAYOUT)
        stacks = clean.reshape(len(clean), -1, *self.bank.shape[1:])
        index = rng.integers(len(self.bank), size=(len(stacks), 1)) + np.arange(1 if self.fixed else stacks.shape[1])
        return _overlay(stacks, self.bank[index % len(self.bank)]).reshape(clean.shape)

    def episode(self, rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
        start = int(rng.integers(len(self.bank)))
        index = itertools.count(start) if self.picture is None else itertools.repeat(self.picture)
        return lambda frame: _overlay(frame, self.bank[next(index) % len(self.bank)])


class NoisyObservation(gym.Wrapper):
    """Corrupt an environment's observations, and pass on the originals as info["clean"]. `reset(seed=)` seeds both."""

    def __init__(self, env: gym.Env, noise: Noise):
        super().__init__(env)
        self.noise, self._rng = noise, np.random.default_rng()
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


def make_noise(args: EnvArgs, stream: str = "train") -> Noise:
    """The noise that the flags describe. Each `stream` draws its own bank, but all share the projection matrix."""
    if args.has_bank:
        rng = np.random.default_rng(stream_seed(args.seed, f"{stream} bank"))
        flag = "--background-dir" if stream == "train" else "--eval-background-dir"
        gray = args.noise.endswith("gray")
        bank, files = load_bank(args.background_dir, args.background_frames, args.image_size, gray, rng, flag)
        require(len(bank) > 1, f"{flag} gives one frame, so every encoder would score a DF of 1. Use two or more.")
        return Background(bank, int(rng.integers(len(bank))) if args.noise.startswith("image") else None, files)
    if args.noise == "none":
        return Noise()
    if args.obs == "pixels":
        return GaussianBackground(args.noise_std, args.noise_mean)
    if args.noise == "projection":
        matrix_seed = stream_seed(args.seed, "projection")
        return ProjectedNoise(args.noise_dim, args.noise_std, args.noise_mean, args.projection_std, matrix_seed)
    return GaussianNoise(args.noise_dim, args.noise_std, args.noise_mean)
