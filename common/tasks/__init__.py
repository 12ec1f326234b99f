"""One clean task, from dm_control or Gymnasium, with actions in [-1, 1] and the action repeat applied."""

import gymnasium as gym

from ..flags import EnvArgs
from ._dmc import DMCTask, SmoothCartpole
from ._gymnasium import GymnasiumTask
from ._opengl import import_suite

__all__ = ["import_suite", "make_task"]


def make_task(args: EnvArgs, render: bool = False, index: int = 0) -> gym.Env:
    """`index` tells the copies of one run apart."""
    if args.env_id in ("cartpole-balance", "cartpole-swingup"):
        return SmoothCartpole(args)
    return DMCTask(args) if args.is_dmc else GymnasiumTask(args, render, index)
