"""What the scripts share. It knows no algorithm.

Tasks   `make_envs` in envs.py, from `EnvArgs` in flags.py. tasks/ has the simulators, and single_env.py gym.make's.
Noise   noise.py. backgrounds.py reads clips for it, and filtering.py is a remedy for it.
DF      `denoising_factor` in denoising.py. `Evaluator`, in evaluation.py, measures it beside the return.

The rest is the scripts' plumbing: files.py and parsing.py.
"""

import gymnasium as gym

from . import files, parsing
from ._errors import RunError, require
from ._seeds import stream_seed
from .backgrounds import load_bank
from .denoising import denoising_factor
from .envs import make_envs
from .evaluation import Evaluator
from .files import load_tensors, save_tensors, write_atomically
from .filtering import fit_filter, learn_filter
from .flags import AUTO, EnvArgs
from .noise import Background, GaussianBackground, GaussianNoise, Noise, NoisyObservation, ProjectedNoise, make_noise

__all__ = [
    "AUTO", "Background", "EnvArgs", "Evaluator", "GaussianBackground", "GaussianNoise", "Noise", "NoisyObservation",
    "ProjectedNoise", "RunError", "denoising_factor", "files", "fit_filter", "learn_filter", "load_bank",
    "load_tensors", "make_envs", "make_noise", "parsing", "require", "save_tensors", "stream_seed", "write_atomically",
]  # fmt: skip

gym.register("NoisyDMC-v0", f"{__name__}.single_env:_NoisyDMC")
