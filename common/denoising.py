"""The denoising factor (DF), for any encoder."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ._errors import require
from .noise import Noise

_CHUNK = 2**23  # values encoded at once, which bounds the memory that pixels take
_FOREIGN = (
    "These observations cannot have come from `clean` and `noise`. Give them as the noise left them: a later step, "
    "such as NormalizeObservation, belongs in the encoder."
)


@torch.no_grad()
def denoising_factor(
    encoder: Callable[[torch.Tensor], Any],
    observations: np.ndarray,
    clean: np.ndarray,
    noise: Noise,
    seed: int = 0,
    samples: int = 16,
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
    require(same_shape and (not is_ours or noise.explains(observations, clean)), _FOREIGN)
    return measure_df(encoder, observations, clean, noise, seed, samples)


def measure_df(
    encoder: Callable, observations: np.ndarray, clean: np.ndarray, noise: Noise, seed: int, samples: int = 16
) -> tuple[float, float, float]:
    """denoising_factor, for observations that are known to come from `clean` and `noise`."""
    pos = neg = 0.0
    for to_positives, to_negatives in distances(encoder, observations, clean, noise, seed, samples):
        pos += to_positives.mean().item() / samples
        neg += to_negatives.mean().item() / samples
    return (neg - pos) / (neg + pos) if neg + pos else 0.0, pos, neg


def distances(
    encoder: Callable, observations: np.ndarray, clean: np.ndarray, noise: Noise, seed: int, samples: int = 16
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each sample, every anchor's distance to one positive and to one negative."""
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
    for _ in range(samples):
        positives = encode(clean, noise)
        others = (np.arange(count) + rng.integers(1, count, count)) % count  # any anchor but itself
        # Anchors under fixed noise all share it, so their negatives need fresh noise as well.
        negatives = (positives if noise.fixed else anchors)[others]
        yield (anchors - positives).norm(dim=1), (anchors - negatives).norm(dim=1)
