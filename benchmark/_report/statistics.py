"""The aggregates of Agarwal et al. (2021). Each takes one array of seeds' scores per task, along its last axis."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

FEWEST_SEEDS = 3  # with fewer, a bootstrap has next to nothing to resample
ENOUGH_SEEDS = 10  # with fewer, its intervals tend to be too narrow


def iqm(*tasks: np.ndarray) -> Any:
    """The interquartile mean: of all runs on all tasks, without the best and the worst quarter."""
    scores = np.concatenate(tasks, axis=-1)
    counts = np.array([task.shape[-1] for task in tasks])
    if (counts == counts[0]).all():
        return stats.trim_mean(scores, 0.25, axis=-1)
    # A task with more seeds must not count for more.
    weights = np.repeat(1 / (counts * len(tasks)), counts)[scores.argsort(axis=-1)]
    ends = weights.cumsum(axis=-1)
    inside = ends.clip(0.25, 0.75) - (ends - weights).clip(0.25, 0.75)
    return 2 * (inside * np.sort(scores, axis=-1)).sum(axis=-1)


def improvement(*tasks: np.ndarray) -> Any:
    """The chance that a run of X beats one of Y on a random task, a tie counting half. X's tasks come first."""
    half = len(tasks) // 2
    signs = [np.sign(x[..., :, None] - y[..., None, :]) for x, y in zip(tasks[:half], tasks[half:], strict=True)]
    return np.mean([(1 + each.mean(axis=(-2, -1))) / 2 for each in signs], axis=0)


def profile(thresholds: np.ndarray) -> Callable:
    """The statistic that gives, for each threshold, the share of a task's runs above it, averaged over tasks."""
    return lambda *tasks: np.mean([np.less.outer(thresholds, each).mean(axis=-1) for each in tasks], axis=0)


def with_interval(statistic: Callable, tasks: Sequence[np.ndarray]) -> tuple[Any, Any, Any]:
    """The value, and its 95% percentile interval from resampling the seeds within each task. NaN with too few."""
    value = statistic(*tasks)
    if min(map(len, tasks)) < FEWEST_SEEDS:
        return value, value * np.nan, value * np.nan
    resample = functools.partial(stats.bootstrap, n_resamples=2000, method="percentile", rng=np.random.default_rng(0))
    return value, *resample(tuple(tasks), lambda *samples, axis: statistic(*samples)).confidence_interval
