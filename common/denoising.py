"""The denoising factor (Eq. 5-7), for any encoder."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .flags import require, stream_seed
from .noise import Noise

_Function = Callable[[torch.Tensor], Any]  # from a batch of observations on the CPU to a tensor or an array
_CHUNK = 2**23  # values encoded at once, which bounds the memory that pixels take
_FOREIGN = (
    "These observations cannot have come from `clean` and `noise`. Give them as the noise left them: a later step, "
    "such as NormalizeObservation, belongs in the encoder."
)


@torch.no_grad()
def denoising_factor(
    encoder: _Function, observations: np.ndarray, clean: np.ndarray, noise: Noise, seed: int = 0, samples: int = 16
) -> tuple[float, float, float]:
    """Return (DF, Pos, Neg), where DF = (Neg - Pos) / (Neg + Pos).

    Each of `observations` is an anchor, and `clean` holds the same ones without noise. Pos is the mean distance from
    an anchor to its clean observation under fresh noise, and Neg the mean distance to other anchors. DF is 1 for an
    encoder that drops the noise, and about 0 for one that keeps nothing else.
    """
    observations, clean = np.asarray(observations), np.asarray(clean)
    require(2 <= len(observations) == len(clean), "DF needs two or more observations and as many clean ones.")
    same_shape = noise(clean[:1], np.random.default_rng(0)).shape[1:] == observations.shape[1:]
    is_ours = type(noise).__module__ == Noise.__module__  # a user's subclass may do anything
    require(same_shape and (not is_ours or noise._explains(observations, clean)), _FOREIGN)
    return _measure(encoder, observations, clean, noise, seed, samples)


def _measure(
    encoder: _Function, observations: np.ndarray, clean: np.ndarray, noise: Noise, seed: int, samples: int = 16
) -> tuple[float, float, float]:
    count = len(observations)
    require(count >= 2, "DF needs two or more observations. Use more episodes.")
    rng = np.random.default_rng(seed)
    chunk = max(1, min(4096, _CHUNK // observations[0].size))

    def encode(inputs: np.ndarray, corrupt: Noise) -> torch.Tensor:
        batches = (torch.tensor(corrupt(inputs[i : i + chunk], rng)) for i in range(0, len(inputs), chunk))
        latents = torch.cat([torch.as_tensor(encoder(batch)).cpu() for batch in batches])
        return latents.reshape(len(inputs), -1).double()

    anchors = encode(observations, Noise())  # (count, latent)
    again = encode(observations[:chunk], Noise())
    if (again - anchors[:chunk]).norm() > 1e-4 * again.norm():
        warnings.warn("The encoder is random, which lowers DF. Turn off its dropout or sampling.", stacklevel=2)
    pos = neg = 0.0
    for _ in range(samples):
        positives = encode(clean, noise)
        others = (np.arange(count) + rng.integers(1, count, count)) % count  # any anchor but itself
        # Anchors under fixed noise all share it, so their negatives need fresh noise as well.
        negatives = (positives if noise.fixed else anchors)[others]
        pos += (anchors - positives).norm(dim=1).mean().item() / samples
        neg += (anchors - negatives).norm(dim=1).mean().item() / samples
    return (neg - pos) / (neg + pos) if neg + pos else 0.0, pos, neg


def _raw_df(observations: np.ndarray, clean: np.ndarray, noise: Noise, seed: int) -> float:
    """The DF of the observations themselves. Of pictures, which are large, it takes a sample."""
    seed = stream_seed(seed, "df")
    if observations.size <= _CHUNK:
        return _measure(lambda x: x, observations, clean, noise, seed)[0]
    chosen = np.random.default_rng(seed).permutation(len(clean))[: max(2, _CHUNK // clean[0].size)]
    return _measure(lambda x: x, observations[chosen], clean[chosen], noise, seed, samples=4)[0]
