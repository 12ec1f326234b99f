"""The denoising factor (DF), for any encoder and any function `noise(clean, rng)`. This file works alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

_CHUNK = 2**23  # values encoded at once, which bounds the memory that pixels take
_STREAM = 0xDF5EED  # sets our draws apart from those of default_rng(seed), which may have made the anchors
_FOREIGN = (
    "These observations cannot have come from `clean` and `noise`. Give them as the noise left them: a later step, "
    "such as NormalizeObservation, belongs in the encoder."
)


def denoising_factor(
    encoder: Callable, observations: Any, clean: Any, noise: Any, seed: int = 0, samples: int = 16, check: bool = True
) -> tuple[float, float, float]:
    """Return (DF, Pos, Neg), where DF = (Neg - Pos) / (Neg + Pos).

    Each of `observations` is an anchor, and `clean` holds the same ones without noise. Pos is the mean distance from
    an anchor to its clean observation under fresh noise, and Neg that to another anchor's. DF is 1 for an encoder
    that drops the noise, and about 0 for one that keeps nothing else.

    Each anchor gets `samples` positives and as many negatives, drawn by `seed`. `check` refuses anchors that this
    noise cannot have made.
    """
    observations, clean = np.asarray(observations), np.asarray(clean)
    if not 2 <= len(observations) == len(clean):
        raise ValueError("DF needs two or more observations, and as many clean ones. Use more episodes.")
    if noise(clean[:1], np.random.default_rng(0)).shape[1:] != observations.shape[1:]:
        raise ValueError(_FOREIGN)
    # A user's subclass inherits `explains` from a noise that it may not resemble, so only a class's own one counts.
    can_check = hasattr(noise, "explains") and type(noise).__module__ == noise.explains.__module__
    if check and can_check and not noise.explains(observations, clean):
        raise ValueError(_FOREIGN)
    to_positives, to_negatives = distances(encoder, observations, clean, noise, seed, samples)
    pos, neg = to_positives.mean().item(), to_negatives.mean().item()
    if not neg + pos:  # the encoder has collapsed
        return 0.0, pos, neg
    return (neg - pos) / (neg + pos), pos, neg


@torch.no_grad()
def distances(
    encoder: Callable, observations: np.ndarray, clean: np.ndarray, noise: Callable, seed: int, samples: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each anchor's distances to its positives and to its negatives, both (samples, anchors)."""
    count = len(observations)
    rng = np.random.default_rng([_STREAM, seed])
    chunk = max(1, min(4096, _CHUNK // observations[0].size))

    def encode(inputs: np.ndarray, corrupt: Callable = lambda x, rng: x) -> torch.Tensor:
        batches = (torch.tensor(corrupt(inputs[i : i + chunk], rng)) for i in range(0, len(inputs), chunk))
        latents = torch.cat([torch.as_tensor(encoder(batch)).cpu() for batch in batches])
        return latents.reshape(len(inputs), -1).double()

    anchors = encode(observations)  # (count, latent)
    again = encode(observations[:chunk])
    if (again - anchors[:chunk]).norm() > 1e-4 * again.norm():
        raise ValueError("The encoder is random, which DF would take for noise. Turn off its dropout or sampling.")
    pos, neg = [], []
    for _ in range(samples):
        fresh = encode(clean, noise)  # for negatives too, since anchors may share a picture or a stretch of video
        others = (np.arange(count) + rng.integers(1, count, count)) % count  # any anchor but itself
        pos.append((anchors - fresh).norm(dim=1))
        neg.append((anchors - fresh[others]).norm(dim=1))
    return torch.stack(pos), torch.stack(neg)
