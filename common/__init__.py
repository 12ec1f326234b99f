"""What the scripts share: environments, noise, evaluation, and plumbing for flags and files. It knows no algorithm."""

import gymnasium as gym

from . import files, parsing
from .backgrounds import load_bank
from .denoising import denoising_factor
from .envs import make_envs
from .evaluation import Evaluator
from .files import load_tensors, save_tensors, write_atomically
from .filtering import fit_filter, learn_filter
from .flags import AUTO, EnvArgs, RunError, require, stream_seed
from .noise import Background, GaussianBackground, GaussianNoise, Noise, NoisyObservation, ProjectedNoise, make_noise

__all__ = [
    "AUTO", "Background", "EnvArgs", "Evaluator", "GaussianBackground", "GaussianNoise", "Noise", "NoisyObservation",
    "ProjectedNoise", "RunError", "denoising_factor", "files", "fit_filter", "learn_filter", "load_bank",
    "load_tensors", "make_envs", "make_noise", "parsing", "require", "save_tensors", "stream_seed", "write_atomically",
]  # fmt: skip

gym.register("NoisyDMC-v0", f"{__name__}.single_env:_NoisyDMC")
