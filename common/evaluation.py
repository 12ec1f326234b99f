"""Evaluation: returns and the denoising factor, in and out of distribution."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import av
import gymnasium as gym
import numpy as np
import torch

from . import denoising
from .backgrounds import fingerprint
from .distractions import list_banks, ood_noise
from .envs import make_envs
from .errors import RunError, require
from .flags import EnvArgs
from .noise import Noise, stream_seed

_ANCHORS = 100_000  # DF takes a uniform sample of an evaluation that has more observations,
_ANCHOR_VALUES = 5000 * 9 * 84 * 84  # or more values than the study's largest
_RAW_VALUES = 2**23  # the observations' own DF takes a sample of this size, which only pictures exceed
_FILM_SIDE = 256  # smaller frames are enlarged to it


@functools.wraps(denoising.denoising_factor)
def denoising_factor(*args: Any, **named: Any) -> tuple[float, float, float]:
    try:
        return denoising.denoising_factor(*args, **named)
    except ValueError as error:  # that file works alone, so it knows no RunError
        raise RunError(str(error)) from error


def _raw_df(observations: np.ndarray, clean: np.ndarray, noise: Noise, seed: int) -> float:
    if observations.size <= _RAW_VALUES:
        return denoising_factor(lambda x: x, observations, clean, noise, seed, check=False)[0]
    chosen = np.random.default_rng(seed).permutation(len(clean))[: max(2, _RAW_VALUES // clean[0].size)]
    return denoising_factor(lambda x: x, observations[chosen], clean[chosen], noise, seed, 4, check=False)[0]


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


class Evaluator:
    """Evaluates on environments and random streams of its own. `noise` is training's."""

    def __init__(self, args: EnvArgs, noise: Noise):
        count = min(args.eval_episodes, 10)
        self.args = args
        self._noises = {"": ([noise] * count, noise)}  # each environment's, and all together, by column suffix
        if ood := ood_noise(args, count):
            self._noises["_ood"] = ood
        self.backgrounds = list_banks([noise, *(ood[0] if ood else [])])
        self.folders = [fingerprint(each) for each in (args.background_dir, args.eval_background_dir) if each]
        self._envs = {suffix: make_envs(args, each) for suffix, (each, _) in self._noises.items()}
        anchors = args.eval_episodes * self._envs[""].metadata.get("episode_steps", 2)
        require(anchors > 1, "DF needs two observations. Raise --eval-episodes, or lower --action-repeat.")
        self._filmed: dict[str, gym.vector.VectorEnv] = {}
        if args.capture_video:
            try:  # fail now, not at the first checkpoint
                for where, (each, _) in self._noises.items():
                    envs = self._filmed[where] = make_envs(replace(args, workers=0), each[:1], args.obs == "state")
                    self._picture(envs, envs.reset(seed=0)[0])
            except Exception as error:
                remedy = "Install what it asks for, or leave the flag out"
                raise RunError(f"--capture-video: {args.env_id} cannot draw itself ({error}). {remedy}.") from error

    @torch.no_grad()
    def __call__(
        self, policy: Callable, encoders: Mapping[str, Callable], step: int, raw: bool = False
    ) -> dict[str, float | None]:
        """One row of eval.csv. `encoders` are keyed by their columns' suffix. `raw` adds the observations' own DF."""
        row: dict[str, float | None] = {}
        baselines: dict[str, float | None] = {}
        noisy = self.args.noise != "none"
        for where, (_, noise) in self._noises.items():
            seed = stream_seed(self.args.seed, f"evaluation{where}", step)
            row[f"return{where}"], observations, clean = self._play(self._envs[where], policy, seed)
            anchors = observations, clean, noise, stream_seed(seed, "df")
            for which, encoder in encoders.items():
                df, pos, neg = denoising_factor(_from_cpu(encoder), *anchors, check=False)
                measures = {"df": df if noisy else None, "pos": pos, "neg": neg}
                row |= {name + where + which: value for name, value in measures.items()}
            if raw:
                baselines[f"df{where}_raw"] = _raw_df(*anchors) if noisy else None
        return row | baselines

    def _play(self, envs: gym.vector.VectorEnv, policy: Callable, seed: int) -> tuple[float, np.ndarray, np.ndarray]:
        """The mean return, the observations that the policy acted on, and the clean ones."""
        rng = np.random.default_rng(stream_seed(seed, "anchors"))
        most = max(2, min(_ANCHORS, _ANCHOR_VALUES // math.prod(envs.single_observation_space.shape or ())))
        anchors = []
        seen = 0
        total = 0.0
        for step in play(envs, policy, seed, self.args.eval_episodes):
            total += float(step.reward.sum())
            for obs, clean in zip(step.obs, step.clean, strict=True):
                seen += 1
                anchors.append((obs.copy(), clean.copy()))
                if seen > most:  # reservoir sampling: keep the newest with a chance of most / seen
                    anchors[min(most, int(rng.integers(seen)))] = anchors[-1]
                    anchors.pop()
        observations, cleans = zip(*anchors, strict=True)
        return total / self.args.eval_episodes, np.array(observations), np.array(cleans)

    def _picture(self, envs: gym.vector.VectorEnv, obs: np.ndarray) -> np.ndarray:
        picture: Any = obs[0, -1].transpose(1, 2, 0) if self.args.obs == "pixels" else (envs.render() or [None])[0]
        scale = math.ceil(_FILM_SIDE / len(picture))
        return picture.repeat(scale, axis=0).repeat(scale, axis=1)

    @torch.no_grad()
    def record(self, policy: Callable, path: Path, step: int) -> None:
        """With `capture_video`, film one episode, on pixels as the agent sees it, and one OOD as NAME_ood.mp4."""
        for where, envs in self._filmed.items():
            with path.with_stem(path.stem + where).open("wb") as file, av.open(file, "w", format="mp4") as container:
                stream = container.add_stream("libx264", rate=max(1, round(envs.metadata.get("render_fps", 30))))
                shape = self._picture(envs, envs.reset(seed=0)[0]).shape[:2]
                stream.height, stream.width = (side + side % 2 for side in shape)  # H.264 wants even sides
                for each in play(envs, policy, stream_seed(self.args.seed, "video", step), 1):
                    frame = av.VideoFrame.from_ndarray(self._picture(envs, each.obs), format="rgb24")
                    container.mux(stream.encode(frame))
                container.mux(stream.encode())

    def close(self) -> None:
        for envs in [*self._envs.values(), *self._filmed.values()]:
            envs.close()
