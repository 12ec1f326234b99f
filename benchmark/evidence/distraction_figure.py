"""Draw each distraction of the Distracting Control Suite on each of its six domains."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from matplotlib.figure import Figure

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds _shared
from _shared import ROOT

from common import EnvArgs, make_envs, make_noise, plain_errors

_TASKS = ["ball_in_cup-catch", "cartpole-swingup", "cheetah-run", "finger-spin", "reacher-easy", "walker-walk"]
_NOISES: dict[str, tuple[Any, float]] = {
    "none": ("none", 0),
    "camera 0.3": ("camera", 0.3),
    "color 0.3": ("color", 0.3),
    "dcs 0": ("dcs", 0),
    "dcs 0.1": ("dcs", 0.1),
}


def _main(background_dir: str, /, out: Path = ROOT / "docs/img/distractions.png") -> None:
    figure = Figure((9, 7.6), layout="constrained")
    grid = figure.subplots(len(_NOISES), len(_TASKS), subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    for row, (name, (kind, scale)) in zip(grid, _NOISES.items(), strict=True):
        row[0].set_ylabel(name, fontsize=12)
        for seed, (axes, task) in enumerate(zip(row, _TASKS, strict=True)):
            args = EnvArgs(task, "pixels", kind, noise_scale=scale, background_dir=background_dir, num_envs=1)
            with closing(make_envs(args, make_noise(args))) as envs:
                stack = envs.reset(seed=seed)[0][0]
            axes.imshow(np.moveaxis(stack[-1], 0, -1))
    for axes, task in zip(grid[0], _TASKS, strict=True):
        axes.set_title(task.partition("-")[0])
    figure.savefig(out, dpi=80)
    print(f"Wrote {out}")


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(_main, description=__doc__)
