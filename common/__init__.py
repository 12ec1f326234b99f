"""What the scripts share. It knows no algorithm, and they call it: it never drives them.

Noise   noise.py, which works alone. distractions.py makes one from flags, and backgrounds.py reads clips for it.
DF      denoising.py, which works alone. `Evaluator`, in evaluation.py, measures it beside the return.
Tasks   `make_envs` in envs.py, from `EnvArgs` in flags.py. tasks/ has the simulators, and single_env.py gym.make's.

The rest is filtering.py, a remedy for noise, and plumbing: a run's folder in run/, accelerate.py and device.py.
"""

import gymnasium as gym

from .accelerate import accelerate
from .backgrounds import load_bank
from .device import replay_device, use_device
from .distractions import make_noise
from .envs import make_envs
from .errors import RunError, plain_errors, require
from .evaluation import Evaluator, denoising_factor
from .filtering import fit_filter, learn_filter
from .flags import AUTO, EnvArgs, RunArgs
from .noise import (
    Background, Bodies, GaussianBackground, GaussianNoise, Noise, NoisyObservation, ProjectedNoise, stream_seed,
)  # fmt: skip
from .run.config import parse_flags
from .run.folder import Run
from .run.weights import load_weights, read_run

gym.register("NoisyDMC-v0", f"{__name__}.single_env:NoisyDMC")
