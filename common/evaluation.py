"""Evaluation: returns and the denoising factor, in and out of distribution."""

import functools
import importlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from . import denoising
from .backgrounds import fingerprint
from .distractions import list_banks, ood_noise
from .envs import Envs, make_envs
from .errors import RunError, require
from .flags import EnvArgs
from .noise import Noise, stream_seed
from .scene_noise import SceneNoise

_ANCHORS = 100_000  # DF takes a uniform sample of an evaluation that has more observations,
_ANCHOR_VALUES = 5000 * 9 * 84 * 84  # or more values than the study's largest
_RAW_VALUES = 2**23  # the observations' own DF takes a sample of this size, which only pictures exceed
_REDRAWN = 0.6  # under a noise that changes the scene, DF draws this many frames for each that was played
_FILM_SIDE = 256  # smaller frames are enlarged to it


@functools.wraps(denoising.denoising_factor)
def denoising_factor(*args: Any, **named: Any) -> tuple[float, float, float]:
    try:
        return denoising.denoising_factor(*args, **named)
    except ValueError as error:  # that file works alone, so it knows no RunError
        raise RunError(str(error)) from error


class _Anchors(NamedTuple):
    """What `denoising_factor` takes after the encoder."""

    observations: np.ndarray
    clean: np.ndarray
    noise: Noise
    seed: int

    def sample(self, count: int) -> "_Anchors":
        chosen = np.random.default_rng(self.seed).permutation(len(self.clean))[: max(2, count)]
        return self._replace(observations=self.observations[chosen], clean=self.clean[chosen])


def _raw_df(anchors: _Anchors) -> float:
    samples = 16
    if anchors.observations.size > _RAW_VALUES:
        anchors = anchors.sample(_RAW_VALUES // anchors.observations[0].size)
        samples = 4
    return denoising_factor(lambda x: x, *anchors, samples=samples, check=False)[0]


def _redrawn(anchors: _Anchors) -> _Anchors:
    """Drawing is dear. So a sample of the anchors each get one fresh scene, which all encoders are then shown."""
    count, stack = anchors.observations.shape[:2]
    anchors = anchors.sample(round(_REDRAWN * count / stack))
    fresh = anchors.noise(anchors.clean, np.random.default_rng(stream_seed(anchors.seed, "scenes")))
    return anchors._replace(clean=fresh, noise=Noise())


def _from_cpu(encoder: Callable) -> Callable:
    weight = next(encoder.parameters(), None) if isinstance(encoder, torch.nn.Module) else None
    return encoder if weight is None else lambda obs: encoder(obs.to(weight.device))


class Step(NamedTuple):
    """One row for each episode that is still going."""

    obs: np.ndarray
    clean: np.ndarray
    reward: np.ndarray
    episode: np.ndarray


def play(envs: gym.vector.VectorEnv, policy: Callable, seed: int, episodes: int) -> Iterator[Step]:
    """Each step of whole episodes, as many at a time as there are environments."""
    for first in range(0, episodes, envs.num_envs):
        obs, info = envs.reset(seed=seed + first)
        episode = first + np.arange(envs.num_envs)
        playing = episode < episodes
        while playing.any():
            seen = obs[playing], info["clean"][playing]
            action = torch.as_tensor(policy(torch.from_numpy(obs))).cpu().numpy()
            obs, reward, terminated, truncated, info = envs.step(action)
            yield Step(*seen, reward[playing], episode[playing])
            done = terminated | truncated
            playing &= ~done
            if done.any() and playing.any():
                envs.reset(options={"reset_mask": done})  # these idle along until the others finish


class _Setting(NamedTuple):
    """The ID evaluation or the OOD one."""

    envs: Envs
    noise: Noise  # of all the environments together
    is_noisy: bool


class Evaluator:
    """Evaluates on environments and random streams of its own. `noise` is training's."""

    def __init__(self, args: EnvArgs, noise: Noise):
        self.args = args
        count = min(args.eval_episodes, 10)
        noises = {"": [noise] * count}  # each environment's, by the suffix of their columns
        self._settings = {"": _Setting(make_envs(args, noises[""]), noise, args.noise != "none")}
        if ood := ood_noise(args, count):
            noises["_ood"], together = ood
            self._settings["_ood"] = _Setting(make_envs(args, noises["_ood"]), together, args.ood_kind != "none")
        self.backgrounds = list_banks([noise, *noises.get("_ood", [])])
        self.folders = [folder and fingerprint(folder) for folder in (args.background_dir, args.eval_background_dir)]
        self.examples: torch.Tensor | None = None  # 16 observations of the latest ID evaluation
        self._filmed: dict[str, Envs] = {}
        self._check_sizes()
        if args.capture_video:
            self._prepare_films(noises)

    def _check_sizes(self) -> None:
        anchors = self.args.eval_episodes * self._settings[""].envs.metadata.get("episode_steps", 2)
        require(anchors > 1, "DF needs two observations. Raise --eval-episodes, or lower --action-repeat.")
        sizes = [setting.envs.single_observation_space.shape[-1] for setting in self._settings.values()]
        if sizes[0] != sizes[-1]:
            raise RunError(
                f"--eval-noise {self.args.eval_noise} gives states of {sizes[-1]} values, and training's noise of "
                f"{sizes[0]}. Change --noise-dim or --num-bodies until they agree."
            )

    def _prepare_films(self, noises: dict[str, list[Noise]]) -> None:
        """Fail now, and not at the first checkpoint."""
        args = replace(self.args, workers=0)
        try:
            importlib.import_module("av")
            for suffix, each in noises.items():
                envs = self._filmed[suffix] = make_envs(args, each[:1], render=args.obs == "state")
                self._picture(envs, envs.reset(seed=0)[0])
        except Exception as error:
            raise RunError(
                f"--capture-video cannot film {args.env_id} ({error}). Install what it asks for, or leave the flag out."
            ) from error

    @torch.no_grad()
    def __call__(
        self, policy: Callable, encoders: Mapping[str, Callable], step: int, raw: bool = False
    ) -> dict[str, float | None]:
        """One row of eval.csv. `encoders` are keyed by their columns' suffix. `raw` adds the observations' own DF."""
        row: dict[str, float | None] = {}
        baselines: dict[str, float | None] = {}
        for suffix, (envs, noise, is_noisy) in self._settings.items():
            seed = stream_seed(self.args.seed, f"evaluation{suffix}", step)
            row[f"return{suffix}"], observations, clean = self._play(envs, policy, seed)
            anchors = _Anchors(observations, clean, noise, stream_seed(seed, "df"))
            if not suffix:
                self.examples = torch.tensor(anchors.sample(16).observations)
            if isinstance(noise, SceneNoise):
                anchors = _redrawn(anchors)
            for which, encoder in encoders.items():
                df, pos, neg = denoising_factor(_from_cpu(encoder), *anchors, check=False)
                row[f"df{suffix}{which}"] = df if is_noisy else None
                row[f"pos{suffix}{which}"] = pos
                row[f"neg{suffix}{which}"] = neg
            if raw:
                baselines[f"df{suffix}_raw"] = _raw_df(anchors) if is_noisy else None
        return row | baselines

    def _play(self, envs: Envs, policy: Callable, seed: int) -> tuple[float, np.ndarray, np.ndarray]:
        """The mean return, the observations that the policy acted on, and the clean ones."""
        rng = np.random.default_rng(stream_seed(seed, "anchors"))
        most = max(2, min(_ANCHORS, _ANCHOR_VALUES // math.prod(envs.single_observation_space.shape)))
        anchors = []
        seen = 0
        total = 0.0
        for step in play(envs, policy, seed, self.args.eval_episodes):
            total += float(step.reward.sum())
            for obs, clean in zip(step.obs, step.clean, strict=True):
                seen += 1
                if seen <= most:
                    anchors.append((obs.copy(), clean.copy()))
                elif (place := rng.integers(seen)) < most:  # reservoir sampling, which keeps a uniform sample
                    anchors[place] = obs.copy(), clean.copy()
        observations, cleans = zip(*anchors, strict=True)
        return total / self.args.eval_episodes, np.array(observations), np.array(cleans)

    def _picture(self, envs: Envs, obs: np.ndarray) -> np.ndarray:
        picture = obs[0, -1].transpose(1, 2, 0) if self.args.obs == "pixels" else envs.render()[0]
        scale = math.ceil(_FILM_SIDE / len(picture))
        return picture.repeat(scale, axis=0).repeat(scale, axis=1)

    @torch.no_grad()
    def record(self, policy: Callable, path: Path, step: int) -> None:
        """With `capture_video`, film one episode, on pixels as the agent sees it, and one OOD as NAME_ood.mp4."""
        for suffix, envs in self._filmed.items():
            episode = play(envs, policy, stream_seed(self.args.seed, "video", step), 1)
            pictures = (self._picture(envs, each.obs) for each in episode)
            _write_film(path.with_stem(path.stem + suffix), pictures, envs.metadata.get("render_fps", 30))

    def close(self) -> None:
        for envs in [*(setting.envs for setting in self._settings.values()), *self._filmed.values()]:
            envs.close()


def _write_film(path: Path, pictures: Iterator[np.ndarray], frames_per_second: float) -> None:
    import av  # only now, so that other runs do without it

    first = next(pictures)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=max(1, round(frames_per_second)))
        stream.height, stream.width = (side + side % 2 for side in first.shape[:2])  # H.264 wants even sides
        for picture in itertools.chain([first], pictures):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
