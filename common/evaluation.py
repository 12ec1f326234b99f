"""Evaluation: returns and the denoising factor (Eq. 5-7), in and out of distribution."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import gymnasium as gym
import numpy as np
import torch

from .backgrounds import _require_disjoint
from .envs import make_envs
from .flags import EnvArgs, RunError, require, stream_seed
from .noise import Background, Noise, make_noise

_Function = Callable[[torch.Tensor], Any]  # from a batch of observations on the CPU to a tensor or an array


@torch.no_grad()
def denoising_factor(
    encoder: _Function, observations: np.ndarray, clean: np.ndarray, noise: Noise, seed: int = 0, samples: int = 16
) -> tuple[float, float, float]:
    """Return (DF, Pos, Neg), where DF = (Neg - Pos) / (Neg + Pos).

    Each of `observations` is an anchor, and `clean` holds the same ones without noise. Pos is the mean distance from
    an anchor to its clean observation under fresh noise, and Neg the mean distance to other anchors. DF is 1 for an
    encoder that drops the noise, and about 0 for one that keeps nothing else.
    """
    observations, clean = np.asarray(observations), np.asarray(clean)
    count, rng = len(observations), np.random.default_rng(seed)
    require(2 <= count == len(clean), "DF needs two or more observations and as many clean ones. Use more episodes.")
    chunk = max(1, min(4096, 2**23 // observations[0].size))  # bounds the memory that pixels take

    def encode(inputs: np.ndarray, corrupt: Noise) -> torch.Tensor:
        batches = (torch.tensor(corrupt(inputs[i : i + chunk], rng)) for i in range(0, count, chunk))
        return torch.cat([torch.as_tensor(encoder(batch)).cpu() for batch in batches]).reshape(count, -1).double()

    anchors, pos, neg = encode(observations, Noise()), 0.0, 0.0
    for _ in range(samples):
        positives = encode(clean, noise)
        others = (np.arange(count) + rng.integers(1, count, count)) % count  # any anchor but itself
        # Anchors under fixed noise all share it, so their negatives need fresh noise as well.
        negatives = (positives if noise.fixed else anchors)[others]
        pos += (anchors - positives).norm(dim=1).mean().item() / samples
        neg += (anchors - negatives).norm(dim=1).mean().item() / samples
    return (neg - pos) / (neg + pos) if neg + pos else 0.0, pos, neg


def _ood_noise(args: EnvArgs, count: int) -> tuple[list[Noise], Noise] | None:
    """The noise of each OOD environment, and of all together, if the flags ask for any."""
    if args.background_dir and args.eval_background_dir:
        _require_disjoint(args.background_dir, args.eval_background_dir)
        held_out = replace(args, background_dir=args.eval_background_dir)
        each: list[Any] = [make_noise(held_out, f"ood {i}") for i in range(count)]
        return each, Background(np.concatenate([noise.bank for noise in each]), each[0].picture)
    if args.eval_noise_mean is None and args.eval_noise_std is None:
        return None
    mean = args.noise_mean if args.eval_noise_mean is None else args.eval_noise_mean
    noise = make_noise(replace(args, noise_mean=mean, noise_std=args.eval_noise_std or args.noise_std))
    return [noise] * count, noise


class Evaluator:
    """Evaluates on environments and random streams of its own. `noise` is training's."""

    def __init__(self, args: EnvArgs, noise: Noise):
        count = min(args.eval_episodes, 10)
        self.args, self._noises = args, {"": ([noise] * count, noise)}  # by the suffix of their columns
        if ood := _ood_noise(args, count):
            self._noises["_ood"] = ood
        banks = [each for each in [noise, *(ood[0] if ood else [])] if isinstance(each, Background)]
        self.backgrounds = [  # what identifies training's bank, and then each OOD bank
            {"files": list(each.files), "sha256": hashlib.sha256(each.bank.tobytes()).hexdigest()} for each in banks
        ]
        self._envs = {suffix: make_envs(args, each) for suffix, (each, _) in self._noises.items()}
        anchors = args.eval_episodes * self._envs[""].metadata.get("episode_steps", 2)
        require(anchors > 1, "DF needs two observations. Raise --eval-episodes, or lower --action-repeat.")
        if args.capture_video:
            try:  # fail now, not at the first checkpoint
                self._filmed = make_envs(replace(args, workers=0), [noise], render=True)
                self._picture(self._filmed.reset(seed=0)[0]).shape  # noqa: B018
            except Exception as error:
                remedy = "Install what it asks for, set MUJOCO_GL=egl for a MuJoCo task, or leave the flag out"
                raise RunError(f"--capture-video: {args.env_id} cannot draw itself ({error}). {remedy}.") from error

    @torch.no_grad()
    def __call__(self, policy: _Function, encoders: Mapping[str, _Function], step: int) -> dict[str, float | None]:
        """One row of eval.csv. `encoders` maps a column suffix, such as "" or "_isolated", to an encoder."""
        row: dict[str, float | None] = {}
        for where, (_, noise) in self._noises.items():
            seed = stream_seed(self.args.seed, f"evaluation{where}", step)
            row[f"return{where}"], observations, clean = self._play(self._envs[where], policy, seed)
            for which, encoder in encoders.items():
                df, pos, neg = denoising_factor(encoder, observations, clean, noise, stream_seed(seed, "df"))
                measures = {"df": None if self.args.noise == "none" else df, "pos": pos, "neg": neg}
                row |= {name + where + which: value for name, value in measures.items()}
        return row

    def _play(self, envs: gym.vector.VectorEnv, policy: _Function, seed: int) -> tuple[float, np.ndarray, np.ndarray]:
        """The mean return, every observation that the policy acted on, and the clean ones."""
        total, observations, cleans = 0.0, [], []
        for first in range(0, self.args.eval_episodes, envs.num_envs):
            obs, info = envs.reset(seed=seed + first)
            playing = first + np.arange(envs.num_envs) < self.args.eval_episodes
            while playing.any():
                observations.append(obs[playing])
                cleans.append(info["clean"][playing])
                action = torch.as_tensor(policy(torch.from_numpy(obs))).cpu().numpy()
                obs, reward, terminated, truncated, info = envs.step(action)
                total += float(reward[playing].sum())
                playing &= ~(done := terminated | truncated)
                if done.any() and playing.any():
                    envs.reset(options={"reset_mask": done})  # these idle along until the others finish
        return total / self.args.eval_episodes, np.concatenate(observations), np.concatenate(cleans)

    def _picture(self, obs: np.ndarray) -> Any:
        return obs[0, -1].transpose(1, 2, 0) if self.args.obs == "pixels" else (self._filmed.render() or [None])[0]

    @torch.no_grad()
    def record(self, policy: _Function, path: Path, step: int) -> None:
        """Film one episode; on pixels, as the agent sees it. Needs `capture_video`."""
        obs, _ = self._filmed.reset(seed=stream_seed(self.args.seed, "video", step))
        with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
            stream = container.add_stream("libx264", rate=max(1, round(self._filmed.metadata.get("render_fps", 30))))
            stream.height, stream.width = (side + side % 2 for side in self._picture(obs).shape[:2])  # H.264 wants even
            done = False
            while not done:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(self._picture(obs).copy(), format="rgb24")))
                action = torch.as_tensor(policy(torch.from_numpy(obs))).cpu().numpy()
                obs, _, terminated, truncated, _ = self._filmed.step(action)
                done = terminated[0] or truncated[0]
            container.mux(stream.encode())

    def close(self) -> None:
        for envs in self._envs.values():
            envs.close()
        if self.args.capture_video:
            self._filmed.close()
