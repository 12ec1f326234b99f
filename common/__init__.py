"""What the scripts share: environments, noise and evaluation. Nothing here knows any algorithm."""

from .backgrounds import load_bank
from .envs import make_envs
from .evaluation import Evaluator, denoising_factor
from .flags import AUTO, EnvArgs, RunError, require, stream_seed
from .noise import Background, GaussianBackground, GaussianNoise, Noise, NoisyObservation, ProjectedNoise, make_noise

__all__ = [
    "AUTO", "Background", "EnvArgs", "Evaluator", "GaussianBackground", "GaussianNoise", "Noise", "NoisyObservation",
    "ProjectedNoise", "RunError", "denoising_factor", "load_bank", "make_envs", "make_noise", "require", "stream_seed",
]  # fmt: skip
