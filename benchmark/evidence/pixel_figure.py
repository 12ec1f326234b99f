"""Draw what the agents of the pixels-small study see, beside their curves, and write its verdicts.

Run it from the repository's root, after `benchmark/real_backgrounds.sh backgrounds/real`.
"""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds _shared
from _report import figures, verdicts
from _report.results import read_runs
from _shared import ROOT, colour

from common import EnvArgs, make_envs, make_noise, plain_errors
from common.distractions import ood_noise
from common.evaluation import play
from common.noise import Noise
from common.run.config import from_json, read_config
from common.tasks import import_suite

_LINES = {"": "-", "_ood": "--"}  # by column suffix


def _random_return(env_id: str, episodes: int = 100) -> float:
    """The mean return of uniform actions. It needs no frames."""
    draw = np.random.default_rng(0).uniform
    with closing(make_envs(EnvArgs(env_id, noise="none", num_envs=episodes), Noise())) as envs:
        return sum(step.reward.mean() for step in play(envs, lambda _: draw(-1, 1, (episodes, 1)), 0, episodes))


def _frame(args: EnvArgs, noise: Noise) -> np.ndarray:
    with closing(make_envs(args, [noise])) as envs:
        envs.reset(seed=1)
        for push in [1] * 8 + [-1] * 10:  # which swings the pole up
            stack = envs.step(np.full((1, 1), push))[0][0]
    return stack[-1].transpose(1, 2, 0)


def _draw_frames(training: Axes, held_out: Axes, folder: Path) -> None:
    args = replace(from_json(EnvArgs, read_config(folder)["args"]), capture_video=False)
    training.imshow(_frame(args, make_noise(args)))
    training.set(title=f"{args.noise}: training", xticks=[], yticks=[], frame_on=False)
    held_out.axis("off")
    if ood := ood_noise(args, 1):
        held_out.imshow(_frame(args, ood[0][0]))
        held_out.set_title("held out")


def _draw_seeds(axes: Axes, runs: pd.DataFrame, measure: str) -> None:
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for suffix, dashes in _LINES.items():
        for _, run in runs.dropna(subset=[measure + suffix]).iterrows():
            axes.plot(run.curve["step"], run.curve[measure + suffix], dashes, color=colour(run.method), lw=0.8)
    axes.set_ylabel(figures.TITLES[measure])
    axes.set_visible(bool(axes.lines))


def _figure(results: Path, runs: pd.DataFrame, random_return: float) -> Figure:
    """A row for each background. The frames are the first seed's, and each line is one seed."""
    noises = [noise for noise in ("none", "image", "video-gray") if noise in set(runs.noise)]
    figure = Figure((figures.PAGE, 1.35 * len(noises) + 0.3), layout="constrained")
    grid = figure.subplots(len(noises), 4, squeeze=False, width_ratios=[1, 1, 2, 2])
    for (training, held_out, returns, dfs), noise in zip(grid, noises, strict=True):
        shown = runs[runs.noise == noise].sort_values("seed")
        _draw_frames(training, held_out, results / shown.folder.iloc[0])
        _draw_seeds(returns, shown, "return")
        _draw_seeds(dfs, shown, "df")
        floor = returns.axhline(random_return, color="0.6", linestyle=":", label="random actions")
        returns.set_ylim(0, 900)
        dfs.set_ylim(0, 1)
    key = [returns.plot([], color=colour(method), label=method)[0] for method in sorted(set(runs.method))]
    key += returns.plot([], _LINES["_ood"], color="0.4", label="on held-out clips")
    figure.legend(handles=[*key, floor], loc="outside lower center", ncols=4, frameon=False)
    for axes in grid[-1, 2:]:
        axes.set_xlabel("step")
    return figure


def _main(results: Path = ROOT / "benchmark/results/pixels-small", out: Path = ROOT / "docs/img/pixels.png") -> None:
    import_suite("--obs pixels")  # with a renderer, which a first task on state would rule out
    runs = read_runs(results).query("status == 'finished'")
    random_return = _random_return(runs.env_id.iloc[0])
    _figure(results, runs, random_return).savefig(out, dpi=130)
    verdicts.judge(runs, [("simsr", "sac")]).to_csv(results / "findings.csv", index=False)
    scores = runs.set_index(["noise", "agent", "seed"])[["return", "return_ood", "df", "df_ood"]]
    print(scores.astype(float).sort_index().round(2).to_string())
    print(f"Random actions score {random_return:.0f}")


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(_main, description=__doc__)
