"""The rule for a verdict, and the aggregates of Agarwal et al. (2021). Each takes one array of seeds per task."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

FEWEST_SEEDS = 3  # with fewer, there is no verdict, and a bootstrap has next to nothing to resample
ENOUGH_SEEDS = 10  # with fewer, its intervals tend to be too narrow


def difference(a: Sequence[np.ndarray], b: Sequence[np.ndarray] = ()) -> tuple[float, float, float]:
    """The mean over tasks of A's mean less B's, and Welch's 95% interval. Without B, A holds paired differences.

    Tasks are fixed and seeds are random.
    """
    mean = (sum(task.mean() for task in a) - sum(task.mean() for task in b)) / len(a)
    seeds = np.array([len(task) for task in (*a, *b)])
    variances = np.array([task.var(ddof=1) for task in (*a, *b)]) / seeds / len(a) ** 2  # each one's share
    return mean, *welch_interval(mean, variances, seeds)


def welch_interval(total: float, variances: np.ndarray, seeds: np.ndarray) -> tuple[float, float]:
    """The 95% interval of a sum of independent means, from the variance of each and the seeds behind it."""
    if not variances.any():
        return total, total
    freedom = variances.sum() ** 2 / (variances**2 / (seeds - 1)).sum()  # Welch and Satterthwaite
    half_width = stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum())
    return total - half_width, total + half_width


def verdict(low: float, high: float, margin: float = 0) -> str:
    """On "A > B", or with a margin on "A ≈ B", from the interval of A − B."""
    if high - low < 1e-9:  # seeds that do not differ at all say nothing of how far others might
        return "open"
    if margin:
        holds = -margin < low and high < margin
        is_contradicted = low > margin or high < -margin
    else:
        holds = low > 0
        is_contradicted = high < 0
    if holds:
        return "holds"
    return "contradicted" if is_contradicted else "open"


def iqm(*tasks: np.ndarray) -> Any:
    """The interquartile mean. Tasks weigh alike, and a run that straddles a quartile counts in part."""
    scores = np.concatenate(tasks, axis=-1)
    counts = np.array([task.shape[-1] for task in tasks])
    weights = np.repeat(1 / (counts * len(tasks)), counts)[scores.argsort(axis=-1)]
    ends = weights.cumsum(axis=-1)
    inside = ends.clip(0.25, 0.75) - (ends - weights).clip(0.25, 0.75)
    return 2 * (inside * np.sort(scores, axis=-1)).sum(axis=-1)


def improvement(*tasks: np.ndarray) -> Any:
    """The chance that a run of X beats one of Y on a random task, a tie counting half. X's tasks come first."""
    half = len(tasks) // 2
    chances = []
    for x, y in zip(tasks[:half], tasks[half:], strict=True):
        m, n = x.shape[-1], y.shape[-1]
        ranks = stats.rankdata(np.concatenate([x, y], axis=-1), axis=-1)  # pairs would take memory for m × n
        chances.append((ranks[..., :m].sum(axis=-1) - m * (m + 1) / 2) / (m * n))  # Mann and Whitney's U
    return np.mean(chances, axis=0)


def profile(thresholds: np.ndarray) -> Callable:
    """The statistic that gives, for each threshold, the share of a task's runs above it, averaged over tasks."""
    return lambda *tasks: np.mean([np.less.outer(thresholds, each).mean(axis=-1) for each in tasks], axis=0)


def with_interval(statistic: Callable, tasks: Sequence[np.ndarray]) -> tuple[Any, Any, Any]:
    """The value, and its 95% percentile interval from resampling the seeds within each task. NaN with too few."""
    value = statistic(*tasks)
    if min(map(len, tasks)) < FEWEST_SEEDS:
        return value, value * np.nan, value * np.nan
    options: dict = {"n_resamples": 2000, "batch": 500, "method": "percentile", "rng": np.random.default_rng(0)}
    result = stats.bootstrap(tuple(tasks), lambda *samples, axis: statistic(*samples), **options)
    return value, *result.confidence_interval
