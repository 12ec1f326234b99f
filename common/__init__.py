"""What the scripts share. It knows no algorithm, and they call it: it never drives them.

Noise   noise.py and dcs.py, which each work alone. scene_noise.py puts the second on a task. distractions.py makes a
        noise from flags, and backgrounds.py reads clips for it.
DF      denoising.py, which works alone. `Evaluator`, in evaluation.py, measures it beside the return.
Tasks   `make_envs` in envs.py, from `EnvArgs` in flags.py. tasks/ has the simulators, and single_env.py gym.make's.

filtering.py is a remedy for noise. The rest is plumbing: run/ keeps a run's folder, and faster/ speeds up the update.
contract.py says what those two need of a script, and snapshot.py finds whatever else an edit has given it.
"""

import gymnasium as gym

from .backgrounds import load_bank
from .device import replay_device, use_device
from .distractions import make_noise
from .envs import Envs, make_envs
from .errors import RunError, plain_errors, require
from .evaluation import Evaluator, denoising_factor
from .faster import accelerate
from .faster.cache import load_compiler
from .filtering import StateFilter, fit_filter, learn_filter, set_filters
from .flags import AUTO, EnvArgs, RunArgs
from .noise import (
    Background, Bodies, GaussianBackground, GaussianNoise, Noise, NoisyObservation, ProjectedNoise, stream_seed,
)  # fmt: skip
from .run.config import parse_flags
from .run.folder import Run
from .run.weights import load_weights, read_run, stored_shapes

load_compiler()
gym.register("NoisyDMC-v0", f"{__name__}.single_env:NoisyDMC")
