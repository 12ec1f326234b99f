"""Evaluation: returns and the denoising factor, in and out of distribution."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import gymnasium as gym
import numpy as np
import torch

from ._errors import RunError, require
from ._seeds import stream_seed
from .backgrounds import fingerprint, require_disjoint
from .denoising import denoising_factor as denoising_factor
from .denoising import measure_df
from .envs import make_envs
from .flags import EnvArgs
from .noise import Background, Noise, make_noise

_RAW_VALUES = 2**23  # the observations' own DF takes a sample of this size, which only pictures exceed
_FILM_SIDE = 256  # smaller frames are enlarged to it


def ood_noise(args: EnvArgs, count: int) -> tuple[list[Noise], Noise] | None:
    """The noise of each OOD environment, and of all together, if the flags ask for any."""
    if args.background_dir and args.eval_background_dir:
        require_disjoint(args.background_dir, args.eval_background_dir)
        held_out = replace(args, background_dir=args.eval_background_dir)
        each: list[Any] = [make_noise(held_out, f"ood {i}") for i in range(count)]
        return each, Background(np.concatenate([noise.bank for noise in each]), each[0].picture)
    if args.eval_noise_mean is None and args.eval_noise_std is None:
        return None
    mean = args.noise_mean if args.eval_noise_mean is None else args.eval_noise_mean
    noise = make_noise(replace(args, noise_mean=mean, noise_std=args.eval_noise_std or args.noise_std))
    return [noise] * count, noise


def raw_df(observations: np.ndarray, clean: np.ndarray, noise: Noise, seed: int) -> float:
    seed = stream_seed(seed, "df")
    if observations.size <= _RAW_VALUES:
        return measure_df(lambda x: x, observations, clean, noise, seed)[0]
    chosen = np.random.default_rng(seed).permutation(len(clean))[: max(2, _RAW_VALUES // clean[0].size)]
    return measure_df(lambda x: x, observations[chosen], clean[chosen], noise, seed, samples=4)[0]


class Evaluator:
    """Evaluates on environments and random streams of its own. `noise` is training's."""

    def __init__(self, args: EnvArgs, noise: Noise):
        count = min(args.eval_episodes, 10)
        self.args = args
        self._noises = {"": ([noise] * count, noise)}  # each environment's, and all together, by column suffix
        if ood := ood_noise(args, count):
            self._noises["_ood"] = ood
        banks = [each for each in [noise, *(ood[0] if ood else [])] if isinstance(each, Background)]
        self.backgrounds = [{"files": list(each.files), "sha256": each.sha256()} for each in banks]  # training's first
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
            for which, encoder in encoders.items():
                df, pos, neg = measure_df(encoder, observations, clean, noise, stream_seed(seed, "df"))
                measures = {"df": df if noisy else None, "pos": pos, "neg": neg}
                row |= {name + where + which: value for name, value in measures.items()}
            if raw:
                baselines[f"df{where}_raw"] = raw_df(observations, clean, noise, seed) if noisy else None
        return row | baselines

    def _play(self, envs: gym.vector.VectorEnv, policy: Callable, seed: int) -> tuple[float, np.ndarray, np.ndarray]:
        """The mean return, every observation that the policy acted on, and the clean ones."""
        total = 0.0
        observations, cleans = [], []
        for first in range(0, self.args.eval_episodes, envs.num_envs):
            obs, info = envs.reset(seed=seed + first)
            playing = first + np.arange(envs.num_envs) < self.args.eval_episodes
            while playing.any():
                observations.append(obs[playing])
                cleans.append(info["clean"][playing])
                action = torch.as_tensor(policy(torch.from_numpy(obs))).cpu().numpy()
                obs, reward, terminated, truncated, info = envs.step(action)
                total += float(reward[playing].sum())
                done = terminated | truncated
                playing &= ~done
                if done.any() and playing.any():
                    envs.reset(options={"reset_mask": done})  # these idle along until the others finish
        return total / self.args.eval_episodes, np.concatenate(observations), np.concatenate(cleans)

    def _picture(self, envs: gym.vector.VectorEnv, obs: np.ndarray) -> np.ndarray:
        picture: Any = obs[0, -1].transpose(1, 2, 0) if self.args.obs == "pixels" else (envs.render() or [None])[0]
        scale = math.ceil(_FILM_SIDE / len(picture))
        return picture.repeat(scale, axis=0).repeat(scale, axis=1)

    @torch.no_grad()
    def record(self, policy: Callable, path: Path, step: int) -> None:
        """Film one episode, on pixels as the agent sees it, and one OOD as NAME_ood.mp4. Needs `capture_video`."""
        for where, envs in self._filmed.items():
            obs, _ = envs.reset(seed=stream_seed(self.args.seed, "video", step))
            with path.with_stem(path.stem + where).open("wb") as file, av.open(file, "w", format="mp4") as container:
                stream = container.add_stream("libx264", rate=max(1, round(envs.metadata.get("render_fps", 30))))
                shape = self._picture(envs, obs).shape[:2]
                stream.height, stream.width = (side + side % 2 for side in shape)  # H.264 wants even sides
                done = False
                while not done:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(self._picture(envs, obs), format="rgb24")))
                    action = torch.as_tensor(policy(torch.from_numpy(obs))).cpu().numpy()
                    obs, _, terminated, truncated, _ = envs.step(action)
                    done = terminated[0] or truncated[0]
                container.mux(stream.encode())

    def close(self) -> None:
        for envs in [*self._envs.values(), *self._filmed.values()]:
            envs.close()
