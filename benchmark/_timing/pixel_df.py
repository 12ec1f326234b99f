"""Time an evaluation's DF on walker's pixels, under each kind of background."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import torch
from _shared import script

from common import Background, GaussianBackground, Noise, denoising_factor, make_envs
from common.evaluation import raw_df


class _DrawnNormals(Noise):
    """The plain way to make a Gaussian background, as the baseline."""

    def __call__(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        levels = (255 * rng.standard_normal(clean.shape, np.float32)).clip(0, 255).astype(np.uint8)
        red, green, blue = np.split(clean, 3, axis=-3)
        return np.where((blue > red) & (blue > green), levels, clean)


def _seconds(function: Callable, *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def print_table(anchors: int, device: torch.device) -> None:
    module = script("sac")
    args = module.Args("walker-walk", "pixels", num_envs=1)
    with closing(make_envs(args, Noise())) as envs:
        envs.reset(seed=0)
        stacks = np.concatenate([envs.step(envs.action_space.sample())[0] for _ in range(20)])
    clean = np.resize(stacks, (anchors, *stacks.shape[1:]))
    encoder = module.Agent(clean.shape[1:], 6, args, device).encoder
    rng = np.random.default_rng(0)
    bank = rng.integers(256, size=(1000, *clean.shape[2:]), dtype=np.uint8)
    noises = {"gaussian, by drawing normals": _DrawnNormals(), "gaussian": GaussianBackground()}
    noises |= {"image": Background(bank, picture=0), "video": Background(bank)}
    print(f"\n| background, {anchors:,} anchors | DF without an encoder, s | whole DF, s | df_raw, s |")
    print("|---|---|---|---|")
    for name, noise in noises.items():
        inputs = noise(clean, rng), clean, noise, 0
        bare = _seconds(denoising_factor, lambda obs: obs[:, 0, 0, 0], *inputs)
        whole = _seconds(denoising_factor, lambda obs: encoder(obs.to(device)), *inputs)
        print(f"| {name} | {bare:.2f} | {whole:.2f} | {_seconds(raw_df, *inputs):.2f} |", flush=True)
