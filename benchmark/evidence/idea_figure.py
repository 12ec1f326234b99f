"""Draw the README's first picture: an anchor, a positive and a negative, and where an encoder should put them."""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds _shared
import _shared  # noqa: F401  # finds common/

from common import EnvArgs, Noise, make_envs, make_noise

_COLOURS = "0.15", "#D55E00", "#0072B2"


def _main(background_dir: str, /, out: Path = Path("idea.png")) -> None:
    args = EnvArgs("walker-walk", "pixels", "image", image_size=200, frame_stack=1, background_dir=background_dir)
    noise = make_noise(args)
    with closing(make_envs(args, [Noise()])) as envs:
        one, other = (envs.reset(seed=seed)[0] for seed in (3, 8))
    frames = [noise(clean, np.random.default_rng(seed))[0, 0] for clean, seed in [(one, 0), (one, 1), (other, 0)]]
    titles = ["an observation", "same state, other noise", "other state, same noise"]
    figure = Figure((9, 2.4), layout="constrained")
    *pictures, latent = figure.subplots(1, 4, width_ratios=[1, 1, 1, 1.25])
    for axes, frame, title, colour in zip(pictures, frames, titles, _COLOURS, strict=True):
        axes.imshow(frame.transpose(1, 2, 0))
        axes.set_title(title, color=colour, fontsize=11)
        axes.axis("off")
    places = [(0.15, 0.4), (0.2, 0.62), (0.88, 0.3)]
    for place, colour in zip(places, _COLOURS, strict=True):
        latent.plot(*zip(places[0], place, strict=True), color=colour, zorder=1)
        latent.scatter(place[0], place[1], s=110, color=colour, zorder=2)
    latent.text(0.21, 0.48, "Pos", color=_COLOURS[1])
    latent.text(0.47, 0.24, "Neg", color=_COLOURS[2])
    latent.text(0.5, 0.86, "DF = (Neg − Pos) / (Neg + Pos)", ha="center")
    latent.set_title("the latents that we want", fontsize=11)
    latent.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], box_aspect=0.8)
    figure.savefig(out, dpi=100)
    print(f"Wrote {out}")


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
