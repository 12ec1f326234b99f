"""The distractions, and a wrapper that adds one to any Gymnasium environment. This file works alone."""

import functools
import itertools
import statistics
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.random import Generator

_LAYOUT = "Backgrounds need uint8 frames of shape (3, H, W), the size of the bank if there is one. Convert yours."


def stream_seed(seed: int, stream: str, step: int = 0) -> int:
    """The seed of one named random stream at one step of a run. 31 bits, so environment i can add i to it."""
    sequence = np.random.SeedSequence([zlib.crc32(stream.encode()), step, seed])
    return int(sequence.generate_state(1)[0] >> 1)


class Noise:
    """No noise. A subclass says how clean observations are corrupted."""

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        """A batch of clean observations, each under fresh noise."""
        return clean

    def episode(self, rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
        """A function that corrupts one episode's frames, in order."""
        return lambda frame: self(frame, rng)

    def explains(self, observations: np.ndarray, clean: np.ndarray) -> bool:
        """Whether the observations can be these clean ones under this noise. Your own subclass needs none."""
        return np.allclose(observations[..., : clean.shape[-1]], clean, atol=1e-3 * abs(observations).mean())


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
        values = observations[..., -self.dim :]
        spread = np.sqrt(np.mean((values - self.mean) ** 2)) / self.std
        too_few = values.size * (1 - self.correlation) < 100  # to tell their spread
        return super().explains(observations, clean) and (too_few or 0.5 < spread < 2)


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


@dataclass
class Bodies(Noise):
    """Append the states of `count` other copies of the task, played back from a bank of shape (episodes, steps, D)."""

    bank: np.ndarray
    count: int = 8

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        states = rng.choice(self.bank.reshape(-1, self.bank.shape[-1]), (*clean.shape[:-1], self.count))
        return np.concatenate([clean, states.reshape(*clean.shape[:-1], -1)], axis=-1, dtype=np.float32)

    def episode(self, rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
        chosen = rng.integers(len(self.bank), size=self.count)
        step = itertools.count()
        return lambda frame: np.concatenate([frame, *self.bank[chosen, next(step)]], dtype=np.float32)


def is_blue(frames: np.ndarray) -> np.ndarray:
    """(..., 1, H, W): the pixels whose blue exceeds red and green. In DMC: sky, floor and blue joint markers."""
    if frames.dtype != np.uint8 or frames.shape[-3:-2] != (3,):
        raise ValueError(_LAYOUT)
    red, green, blue = np.split(frames, 3, axis=-3)
    return blue > np.maximum(red, green)


def _overlay(frames: np.ndarray, background: np.ndarray) -> np.ndarray:
    if frames.shape[-2:] != background.shape[-2:]:
        raise ValueError(_LAYOUT)
    return frames + is_blue(frames).view(np.uint8) * (background - frames)  # uint8 wraps, so this is a fast np.where


def _stacks(clean: np.ndarray) -> np.ndarray:
    """A batch as (B, stack, 3, H, W), whether the stack has an axis of its own or lies in the channels."""
    if clean.ndim < 3 or clean.shape[-3] % 3 or clean.shape[-1] == 3:
        raise ValueError(_LAYOUT)
    batch_size = len(clean) if clean.ndim > 3 else 1  # or else it is one observation
    return clean.reshape(batch_size, -1, 3, *clean.shape[-2:])


class PixelNoise(Noise):
    """A noise that replaces the blue pixels of a frame."""

    def explains(self, observations: np.ndarray, clean: np.ndarray) -> bool:
        blue = is_blue(_stacks(clean))
        if blue.mean() < 0.5:
            raise ValueError(f"{1 - blue.mean():.0%} of these frames has no blue to replace. Paint their background.")
        changed = _stacks(observations != clean)
        is_body_kept = not (changed & ~blue).any()
        is_left_clean = blue.any(axis=(2, 3, 4)) & ~changed.any(axis=(2, 3, 4))  # for each frame
        return observations.dtype == np.uint8 and is_body_kept and not is_left_clean.any()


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
    normal = np.vectorize(statistics.NormalDist().inv_cdf)((np.arange(2**16) + 0.5) / 2**16)
    return (255 * (mean + std * normal)).clip(0, 255).astype(np.uint8)


@dataclass
class Background(PixelNoise):
    """Play a bank of frames (N, 3, H, W) behind the body, or show the one picture with the given index."""

    bank: np.ndarray
    picture: int | None = None
    files: tuple[str, ...] = ()  # where the frames came from

    def __call__(self, clean: np.ndarray, rng: Generator) -> np.ndarray:
        stacks = _stacks(clean)
        index = rng.integers(len(self.bank), size=(len(stacks), 1))  # a fresh picture for each stack
        if self.picture is None:  # a video plays on across the stack
            index = index + np.arange(stacks.shape[1])
        return _overlay(stacks, self.bank[index % len(self.bank)]).reshape(clean.shape)

    def episode(self, rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
        start = int(rng.integers(len(self.bank)))
        index = itertools.count(start) if self.picture is None else itertools.repeat(self.picture)
        return lambda frame: _overlay(frame, self.bank[next(index) % len(self.bank)])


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
