"""What one encoder keeps and drops, on recorded episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from common import Background, Noise, ProjectedNoise
from common.denoising import distances
from common.noise import is_blue

from .episodes import Record
from .readout import r_squared

_DRAWS = 8  # of fresh noise at each state


def _encode(encoder: Callable, obs: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return torch.cat([encoder(part) for part in torch.tensor(obs).split(256)]).flatten(1).double().numpy()


def _mixing(noise: Noise, size: int) -> np.ndarray:
    """The matrix that takes a state and its appended noise to the observation."""
    return noise.matrix(size) if isinstance(noise, ProjectedNoise) else np.eye(size)


def _sources(record: Record, noise: Noise) -> np.ndarray:
    """The observations of a state task, before any projection."""
    return np.linalg.solve(_mixing(noise, record.obs.shape[-1]), record.obs[:, 0].T).T


def _noise_r2(encoder: Callable, latents: np.ndarray, record: Record, noise: Noise) -> float | None:
    """None if the noise has more dimensions than the latent, since even a latent of nothing else would score low."""
    if record.obs.ndim == 3:
        values = _sources(record, noise)[:, record.clean.shape[-1] :]
        return _mean(r_squared(latents, values, record.episode)) if values.shape[1] <= latents.shape[1] else None
    if not isinstance(noise, Background):  # each pixel is drawn apart
        return None
    # Each frame gets a fresh background, or one picture would never vary. The same draws over plain blue show it whole.
    blue = np.zeros_like(record.clean)
    blue[:, :, 2] = 1
    frames, backgrounds = (noise(each, np.random.default_rng(0)) for each in (record.clean, blue))
    cells = [F.adaptive_avg_pool2d(part.float(), 4).flatten(1) for part in torch.tensor(backgrounds[:, -1]).split(256)]
    colours = torch.cat(cells).numpy()
    fits = np.linalg.matrix_rank(colours - colours.mean(0)) <= latents.shape[1]
    return _mean(r_squared(_encode(encoder, frames), colours, record.episode)) if fits else None


def _noise_share(encoder: Callable, record: Record, noise: Noise) -> float:
    """The latent's variance under fresh noise at a fixed state, as a share of all of its variance."""
    rng = np.random.default_rng(0)
    draws = np.array([_encode(encoder, noise(record.clean, rng)) for _ in range(_DRAWS)])  # (draw, row, latent)
    return float(min(1, draws.var(0, ddof=1).mean(0).sum() / draws.var((0, 1)).sum()))


def _gradients(encoder: Callable, obs: np.ndarray) -> Tensor:
    """Of a random projection of each latent. Their mean square is that of the Jacobian's columns."""
    generator = torch.Generator().manual_seed(0)
    found = []
    for part in torch.tensor(obs).split(256):
        inputs = part.float().requires_grad_()
        latents = encoder(inputs)
        found += torch.autograd.grad(latents, inputs, torch.randn(latents.shape, generator=generator))
    return torch.cat(found)


def _sensitivity(encoder: Callable, record: Record, noise: Noise) -> dict[str, Any]:
    if record.obs.ndim == 3:
        gradients = _gradients(encoder, record.obs)[:, 0].numpy() @ _mixing(noise, record.obs.shape[-1])
        moved = np.sqrt(np.square(gradients).mean(0)) * _sources(record, noise).std(0)
        return {"sensitivity": moved.tolist()}
    rows = slice(None, None, max(1, len(record.obs) // 500))
    energy = _gradients(encoder, record.obs[rows]).square().sum(2).numpy()  # (row, stack, H, W)
    background = is_blue(record.clean[rows])[:, :, 0]
    found = {"_map": np.sqrt(energy.mean((0, 1)))}
    if background.any() and energy.any():
        found["sensitivity_on_background"] = float(energy[background].sum() / energy.sum())
        found["background_area"] = float(background.mean())
    return found


def _shape(latents: np.ndarray) -> dict[str, Any]:
    """The effective rank is the exponential of the entropy of the singular values (Roy and Vetterli, 2007)."""
    left, singular, _ = np.linalg.svd(latents - latents.mean(0), full_matrices=False)
    shares = singular[singular > 1e-6 * np.linalg.norm(latents)]  # the rest is float32's rounding
    shares = shares / shares.sum()
    rank = float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0
    plane = np.pad(left[:, :2] * singular[:2], [(0, 0), (0, 1)])[:, :2]  # even of a latent with one coordinate
    return {"effective_rank": rank, "latent_dim": latents.shape[1], "_plane": plane}


def _mean(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))


def measure(encoder: Callable, played: dict[str, tuple[Record, Noise]], names: list[str]) -> dict[str, Any]:
    """`played` has "ID", and perhaps "OOD". Keys that start with an underscore hold arrays for the pictures."""
    record, noise = played["ID"]
    latents = _encode(encoder, record.obs)
    noisy = type(noise) is not Noise
    found: dict[str, Any] = dict.fromkeys(["state_r2", "noise_r2", "noise_share", "df"]) | _shape(latents)
    if record.state is not None:
        scores = r_squared(latents, record.state, record.episode)
        found["state_r2"] = _mean(scores)
        found["state_r2_by_name"] = {name: _mean(score) for name, score in zip(names, scores, strict=True)}
    if noisy:
        found["noise_r2"] = _noise_r2(encoder, latents, record, noise)
    if noisy and found["effective_rank"]:
        found["noise_share"] = _noise_share(encoder, record, noise)
    found["_distances"] = {}
    for where, (each, its_noise) in played.items():
        if type(its_noise) is Noise:  # without noise there is no DF
            continue
        sides = distances(encoder, each.obs, each.clean, its_noise, seed=0, samples=_DRAWS)
        pos, neg = found["_distances"][where] = [side.flatten().numpy() for side in sides]
        df = float((neg.mean() - pos.mean()) / (neg.mean() + pos.mean())) if neg.any() else 0.0
        found["df" if where == "ID" else "df_ood"] = df
    return found | _sensitivity(encoder, record, noise)
