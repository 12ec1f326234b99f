"""Draw three consecutive frames under each of the six backgrounds."""

from contextlib import closing
from pathlib import Path

import _shared  # noqa: F401  # finds common/
import numpy as np
import tyro
from matplotlib.figure import Figure

from common import EnvArgs, make_envs, make_noise


def _main(background_dir: str, /, env_id: str = "walker-walk", out: Path = Path("backgrounds.png")) -> None:
    figure = Figure((10, 5.2), layout="constrained")
    noises = ["none", "gaussian", "image-gray", "image", "video-gray", "video"]
    for noise, column in zip(noises, figure.subplots(3, 6).T, strict=True):
        args = EnvArgs(env_id, "pixels", noise, background_dir=background_dir, num_envs=1)  # type: ignore[arg-type]
        with closing(make_envs(args, make_noise(args))) as envs:
            envs.reset(seed=3)
            for _ in range(3):
                stack = envs.step(np.ones(envs.action_space.shape or ()))[0][0]
        column[0].set_title(noise)
        for axes, frame in zip(column, stack, strict=True):
            axes.imshow(frame.transpose(1, 2, 0))
            axes.axis("off")
    figure.savefig(out, dpi=80)
    print(f"Wrote {out}")


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
