"""A linear filter that keeps the predictable directions of a state, by canonical correlation (Hotelling, 1936)."""

import contextlib
import math

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from .envs import make_envs
from .errors import require
from .flags import EnvArgs
from .noise import Noise, stream_seed


class StateFilter(nn.Module):
    """An encoder's first layer, (x - centre) @ filter. It changes nothing until it is set or loaded."""

    centre: Tensor
    filter: Tensor

    def __init__(self, state_dim: int):
        super().__init__()
        self.register_buffer("centre", torch.zeros(state_dim, dtype=torch.float64))  # as it cancels large numbers
        self.register_buffer("filter", torch.eye(state_dim, dtype=torch.float64))

    def forward(self, obs: Tensor) -> Tensor:
        return ((obs.flatten(1) - self.centre) @ self.filter).to(obs.dtype)


def set_filters(agent: nn.Module, mean: np.ndarray, matrix: np.ndarray) -> None:
    """Give the same filter to all of an agent's encoders, its targets included."""
    for module in agent.modules():
        if isinstance(module, StateFilter):
            module.centre.copy_(torch.from_numpy(mean))
            module.filter.copy_(torch.from_numpy(matrix))


def _uniform_transitions(args: EnvArgs, noise: Noise, steps: int) -> list[np.ndarray]:
    """Noisy (obs, action, next_obs) under uniform actions, on streams of their own. None crosses a reset."""
    rng = np.random.default_rng(stream_seed(args.seed, "filter actions"))
    transitions = []
    with contextlib.closing(make_envs(args, noise)) as envs:
        obs, _ = envs.reset(seed=stream_seed(args.seed, "filter"))
        for _ in tqdm(range(0, steps, envs.num_envs), "fitting the filter", unit_scale=envs.num_envs, disable=None):
            action = rng.uniform(-1, 1, envs.action_space.shape).astype(np.float32)
            next_obs, _, terminated, truncated, _ = envs.step(action)
            transitions.append((obs[:, 0], action, next_obs[:, 0]))
            obs, _ = envs.reset(options={"reset_mask": terminated | truncated})
    return [np.concatenate(part)[:steps] for part in zip(*transitions, strict=True)]


def _whitener(centred: np.ndarray) -> np.ndarray:
    """The symmetric inverse square root of the covariance."""
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    moved = variances > 1e-13 * variances.max()  # by more than float32's rounding
    # A direction that never moved may move in training. It gets a typical scale, and not an enormous one.
    variances[~moved] = np.median(variances[moved]) if moved.any() else 1
    return directions / np.sqrt(variances + 1e-10 * variances.max()) @ directions.T


def fit_filter(
    obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, kind: str = "cca"
) -> tuple[np.ndarray, np.ndarray, int]:
    """From rows of transitions: (mean, matrix, directions kept). The filtered observation is (x - mean) @ matrix."""
    require(kind in ("whiten", "cca"), f"There is no filter {kind}. Give whiten or cca.")
    past = np.column_stack([obs, action]).astype(np.float64)  # (N, D + A)
    future = np.array(next_obs, np.float64)  # (N, D)
    mean = future.mean(0)
    past -= past.mean(0)
    future -= mean
    size = math.sqrt(future.shape[1]) + math.sqrt(past.shape[1])
    needed = math.ceil((1.5 * size) ** 2)  # with fewer, not even a perfectly predictable direction has full weight
    require(len(future) >= needed, f"{len(mean)} dimensions need --filter-steps {needed} or more, not {len(future)}.")
    whitener = _whitener(future)
    if kind == "whiten":
        return mean, whitener, len(mean)
    directions, correlations, _ = np.linalg.svd(whitener @ (future.T @ past / len(future)) @ _whitener(past))
    chance = size / math.sqrt(len(future))  # the largest correlation that chance alone gives
    weights = np.clip(2 * (correlations / chance - 1), 0.02, 1)  # the floor damps a direction without losing it
    return mean, whitener @ (directions * weights) @ directions.T, int((weights > 0.5).sum())


def learn_filter(args: EnvArgs, noise: Noise, kind: str, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """fit_filter's mean and matrix, from `steps` steps of the task."""
    obs, action, next_obs = _uniform_transitions(args, noise, steps)
    mean, matrix, kept = fit_filter(obs, action, next_obs, kind)
    print(f"The {kind} filter keeps {kept} of {len(mean)} directions, after {steps:,} extra steps", flush=True)
    return mean, matrix
