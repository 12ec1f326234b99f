"""DBC: SAC on a representation whose distances follow an on-policy bisimulation metric.

Two observations are as far apart as their rewards differ, plus the discounted distance between the Gaussians that a
latent transition model P predicts for them. P learns to predict the next latent (ZP), and a reward head reads its
samples (RP). All three losses train the encoder φ.

Below, x is an observation, z its latent, a the action, r the reward and x′ the next observation. J is a loss, and sg
stops the gradient. c_R and c_T weigh the reward and the future. Huber is a squared error with linear tails.

    d(z, z̃) = mean Huber(z − z̃),   z = φ(x),   ẑ′ ~ P(z, a) = N(μ, σ²),   and a tilde marks another row of the batch
    W = mean √((μ − μ̃)² + (σ − σ̃)²),   D = c_R · (reward range) / (1 − c_T)
    J = 0.5 · (d(z, z̃) − sg[c_R Huber(r − r̃) + c_T min(W, D)])² − mean log P(sg φ(x′) | z, a) + (R(ẑ′) − r)²

Zhang et al. (ICLR 2021), as studied by Luo et al. (RLC 2025, arXiv 2506.00563).

    python algos/dbc_continuous.py --noise-std 4

In order: the flags, the method, networks, replay, the update and the training loop. The rest is set-up and files. Of
that, only `main` bears on learning: it seeds the first weights, fits any --obs-filter, and turns on a GPU's TF32.
"""

import copy
import functools
import hashlib
import json
import math
import os
import re
import shlex
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import psutil
import torch
import torch.nn.functional as F
from gymnasium.vector import VectorEnv
from torch import Tensor, nn
from torch.optim import Adam
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds common/ in a clone that is not installed
from common import (
    AUTO, EnvArgs, Evaluator, RunError, files, learn_filter, load_tensors, make_envs, make_noise, parsing, require,
    save_tensors, stream_seed, write_atomically,
)  # fmt: skip

METHOD = Path(__file__).stem.removesuffix("_continuous")  # a renamed copy is a new method


@dataclass
class Args(EnvArgs):
    metric_coef: float = 0.5  # weight of the metric loss
    zp_coef: float = 1.0  # weight of self-prediction (ZP)
    rp_coef: float = 1.0  # weight of reward prediction (RP)
    c_r: float = 1.0  # weight of the reward difference in the metric
    c_t: float = 0.99  # weight of the successors' distance in the metric
    reward_range: float = AUTO  # largest reward minus smallest, which bounds the metric; on DMC, the action repeat
    metric_loss: Literal["huber", "mse"] = "mse"  # how distances are regressed onto their targets
    target_trick: bool = False  # the target encoder gives the partner's latent and the metric target's inputs
    model_lr: float = 1e-3  # learning rate of the latent models
    weight_decay: float = 1e-7  # of the latent models
    isolated: bool = False  # SAC acts; a second encoder learns from the metric loss alone
    isolated_zp: bool = False  # with --isolated, let ZP train the second encoder too

    # With --isolated, the first three of these apply to the second encoder, and the agent keeps SAC's defaults.
    layer_norm: bool = AUTO  # LayerNorm on the latent: off for state, on for pixels
    latent_dim: int = 50  # size of the latent z
    learning_rate: float = 1e-3  # of the encoder, the actor and the critics
    hidden_dim: int = AUTO  # width of the actor and the critics: 256 for state, 1024 for pixels
    gamma: float = 0.99  # discount
    tau: float = 0.01  # averaging rate of the target critics
    encoder_tau: float = 0.05  # averaging rate of the target encoder
    alpha: float = 0.1  # initial temperature
    alpha_lr: float = 1e-4  # learning rate of the temperature
    total_timesteps: int = 2_050_000  # steps, after action repeat and over all environments; 0 only evaluates
    learning_starts: int = 1000  # steps of uniform actions, followed by as many updates
    replay_ratio: float = 0.2  # updates per step
    batch_size: int = 128  # transitions per update
    buffer_size: int = 1_000_000  # transitions in replay
    eval_frequency: int = 10_000  # steps between evaluations
    checkpoint_frequency: int = 50_000  # steps between checkpoints
    keep_replay: bool = False  # keep the replay data of a finished run, so that it can be extended
    run_dir: str | None = None  # the run's folder, by default a new one under runs/; the same run there is resumed
    exp_name: str = METHOD  # the name that the report groups runs by
    load: str | None = None  # a run's folder: its flags become the defaults, and its weights the start
    device: str = "auto"  # auto, cpu, cuda or cuda:N
    cuda_graph: bool = False  # capture the update as a CUDA graph, and overlap it with simulation
    threads: int = AUTO  # PyTorch's CPU threads: 1 for state, one per core for pixels
    obs_filter: Literal["none", "whiten", "cca"] = "none"  # a fixed linear filter on state; not in the paper
    filter_steps: int = 20_000  # steps of uniform actions that fit it, on top of --total-timesteps
    image_shift: int = 0  # shift the frames of each update at random, by up to this many pixels; not in the paper

    def __post_init__(self) -> None:
        super().__post_init__()
        pixels = self.obs == "pixels"
        if self.layer_norm is AUTO:
            self.layer_norm = pixels
        if self.hidden_dim is AUTO:
            self.hidden_dim = 1024 if pixels else 256
        if self.threads is AUTO:
            self.threads = CORES if pixels else 1
        if self.reward_range is AUTO and self.is_dmc:
            self.reward_range = float(self.action_repeat)


# ---------------------------------------------------- The method ----------------------------------------------------
# To paste this section elsewhere, bring torch, F, nn, Tensor, Adam, functools and any Args with the fields that it
# reads. End your encoder with `normalisation`, and keep averaging its target. A batch needs obs, action, reward and
# next_obs. Step `optimizer` on the weighted sum of `losses`.


def huber(a: Tensor, b: Tensor) -> Tensor:
    return F.huber_loss(a, b, reduction="none")


def distance(z: Tensor, z_other: Tensor) -> Tensor:
    return huber(z, z_other).mean(-1)


def wasserstein(mu: Tensor, sigma: Tensor, partner: Tensor) -> Tensor:
    """W: the 2-Wasserstein distance between two predicted Gaussians, per coordinate and then averaged."""
    return torch.hypot(mu - mu[partner], sigma - sigma[partner]).mean(-1)


def metric_bound(args: Args) -> float:
    """D: no distance between observations can exceed it."""
    return args.c_r * args.reward_range / (1 - args.c_t)


def metric_loss(
    z: Tensor, z_other: Tensor, mu: Tensor, sigma: Tensor, reward: Tensor, partner: Tensor, args: Args
) -> Tensor:
    """Regress latent distances onto the one-step target. Row i is paired with row partner[i]."""
    reward = reward.reshape(len(z))  # (B,), even from a buffer that keeps (B, 1)
    with torch.no_grad():
        d_t = wasserstein(mu, sigma, partner)
        target = args.c_r * huber(reward, reward[partner]) + args.c_t * d_t.clamp(max=metric_bound(args))
    regress = F.huber_loss if args.metric_loss == "huber" else F.mse_loss
    return regress(distance(z, z_other[partner]), target)


def zp_loss(mu: Tensor, sigma: Tensor, next_z: Tensor) -> Tensor:
    """Self-prediction (ZP): the Gaussian negative log-likelihood of the next latent, averaged over coordinates."""
    return (0.5 * ((mu - next_z.detach()) / sigma).square() + sigma.log()).mean()


def normalisation(args: Args) -> list[nn.Module]:
    """The encoder's last layers."""
    return [nn.LayerNorm(args.latent_dim)] if args.layer_norm else []


def latent_model(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 512), nn.LayerNorm(512), nn.ReLU(inplace=True), nn.Linear(512, outputs))


class Representation(nn.Module):
    """Trains an encoder by the method's losses. Owns the latent models, an optimiser and a random stream."""

    def __init__(self, encoder: nn.Module, target: nn.Module, action_dim: int, args: Args, device: torch.device):
        super().__init__()
        self.args = args
        self.encoder = encoder
        self.target_encoder = target
        dim = args.latent_dim
        self.transition = latent_model(dim + action_dim, 2 * dim)
        self.reward = latent_model(dim, 1)
        self.to(device)
        self.rng = torch.Generator(device).manual_seed(hash((torch.initial_seed(), args.seed)))  # follows either

    @functools.cached_property
    def optimizer(self) -> Adam:
        """Built on first use, so that a head which you add to this class trains like the latent models."""
        encoders = {*self.encoder.parameters(), *self.target_encoder.parameters()}
        models = [each for each in self.parameters() if each.requires_grad and each not in encoders]
        decayed: dict = {"params": models, "lr": self.args.model_lr, "weight_decay": self.args.weight_decay}
        return Adam([{"params": self.encoder.parameters()}, decayed], self.args.learning_rate, fused=True)

    def predict(self, z: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of the next latent."""
        mu, sigma = self.transition(torch.cat([z, action], dim=-1)).chunk(2, dim=-1)
        return mu, 1e-4 + (10 - 1e-4) * sigma.sigmoid()

    def sample(self, mu: Tensor, sigma: Tensor) -> Tensor:
        return mu + sigma * torch.randn(mu.shape, generator=self.rng, device=mu.device)

    def losses(self, batch: "Batch") -> dict[str, tuple[float, Tensor]]:
        """The terms of J, each with its weight. A weight of 0 leaves its term out."""
        args = self.args
        reward = batch.reward.flatten()  # (B,)
        z = self.encoder(batch.obs)  # (B, latent)
        model_input = z if not args.isolated else self.maybe_isolate(z)
        mu, sigma = self.predict(model_input, batch.action)  # each (B, latent)
        losses = {}
        if args.metric_coef:  # (d(z, z̃) − sg[c_R Huber(r − r̃) + c_T min(W, D)])²
            partner = torch.randperm(len(z), generator=self.rng, device=z.device)  # (B,)
            z_other, mean, std = z, mu, sigma
            if args.target_trick:
                z_other, mean, std = self.maybe_target_trick(batch, z, mu, sigma)
            losses["metric"] = args.metric_coef, metric_loss(z, z_other, mean, std, reward, partner, args)
        if args.zp_coef:  # −log P(sg φ(x′) | z, a)
            with torch.no_grad():
                next_z = self.encoder(batch.next_obs)
            losses["zp"] = args.zp_coef, zp_loss(mu, sigma, next_z)
        if args.rp_coef:  # (R(ẑ′) − r)²
            if args.isolated:
                mu, sigma = self.maybe_isolate_rp(batch, z, mu, sigma)
            losses["rp"] = args.rp_coef, F.mse_loss(self.reward(self.sample(mu, sigma))[:, 0], reward)
        return losses

    # The ablations, which the default flags never reach.

    def maybe_target_trick(self, batch: "Batch", z: Tensor, mu: Tensor, sigma: Tensor) -> tuple[Tensor, ...]:
        """Does a slower target help? The target encoder gives the partner's latent, and the model's input."""
        if not self.args.target_trick:
            return z, mu, sigma
        z = self.target_encoder(batch.obs)
        return z, *self.predict(z, batch.action)

    def maybe_isolate(self, z: Tensor) -> Tensor:
        """What does the metric do alone? The model does not train an isolated encoder, except by --isolated-zp."""
        return z.detach() if self.args.isolated and not self.args.isolated_zp else z

    def maybe_isolate_rp(self, batch: "Batch", z: Tensor, mu: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """Even with --isolated-zp, RP does not get through."""
        return self.predict(z.detach(), batch.action) if self.args.isolated_zp else (mu, sigma)


# ----------------------------------------------------- Networks -----------------------------------------------------


def mlp(inputs: int, width: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> list[nn.Module]:
    first, second, last = nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)
    return [first, activation(inplace=True), second, activation(inplace=True), last]


def initialise(layer: nn.Module) -> None:
    """Orthogonal weights and zero biases. A convolution starts with its centre tap alone."""
    if isinstance(layer, nn.Linear):
        nn.init.orthogonal_(layer.weight)
    elif isinstance(layer, nn.Conv2d):
        nn.init.orthogonal_(nn.init.zeros_(layer.weight).data[:, :, 1, 1], gain=math.sqrt(2))
    if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
        nn.init.zeros_(layer.bias)


class Encoder(nn.Module):
    """z = head(features(x)). The actor shares the features, which on state are already z, and has its own head."""

    def __init__(self, obs_shape: tuple[int, ...], latent_dim: int, norm: list[nn.Module]):
        super().__init__()
        self.pixels = len(obs_shape) == 4  # (stack, 3, H, W), or (1, D) for state
        if self.pixels:
            layers = [nn.Conv2d(obs_shape[0] * 3, 32, 3, stride=2), nn.ReLU(inplace=True)]
            for _ in range(3):
                layers += [nn.Conv2d(32, 32, 3), nn.ReLU(inplace=True)]
            side = (obs_shape[-1] - 1) // 2 - 6  # the first convolution halves it, and the others trim 2 each
            self.body = nn.Sequential(*layers, nn.Flatten())
            self.head = nn.Sequential(nn.Linear(32 * side * side, latent_dim), *norm)
        else:
            self.body = nn.Sequential(*mlp(obs_shape[-1], 256, latent_dim, nn.LeakyReLU), *norm)
            self.head = nn.Sequential()
        self.apply(initialise)
        self.register_buffer("centre", None)  # with --obs-filter, x becomes (x - centre) @ filter
        self.register_buffer("filter", None)

    def features(self, obs: Tensor) -> Tensor:
        obs = obs.flatten(1, -3 if self.pixels else -1)  # (B, 3 * stack, H, W) or (B, D)
        if self.pixels:
            obs = obs.contiguous(memory_format=torch.channels_last) / 255  # the faster layout for convolutions
        elif self.filter is not None:  # in float64: it cancels large numbers, which a GPU's TF32 would not
            obs = ((obs - self.centre) @ self.filter).to(obs.dtype)  # type: ignore[operator]
        return self.body(obs)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.features(obs))


class Actor(nn.Module):
    def __init__(self, head: nn.Module, latent_dim: int, action_dim: int, width: int):
        super().__init__()
        own_head = copy.deepcopy(head)  # the encoder's layers, with weights of their own; on state there are none
        self.net = nn.Sequential(own_head, *mlp(latent_dim, width, 2 * action_dim)).apply(initialise)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """A reparameterised tanh-Gaussian action, and its log-probability."""
        mean, log_std = self.net(features).chunk(2, dim=-1)  # each (B, A)
        log_std = 6 * log_std.tanh() - 4  # in [-10, 2]
        noise = torch.randn(mean.shape, device=mean.device)
        action = (mean + log_std.exp() * noise).tanh()
        log_prob = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - (1 - action.square() + 1e-6).log()
        return action, log_prob.sum(-1)

    def mean_action(self, features: Tensor) -> Tensor:
        return self.net(features).chunk(2, dim=-1)[0].tanh()


class Critics(nn.Module):
    def __init__(self, latent_dim: int, action_dim: int, width: int):
        super().__init__()
        self.q1 = nn.Sequential(*mlp(latent_dim + action_dim, width, 1)).apply(initialise)
        self.q2 = nn.Sequential(*mlp(latent_dim + action_dim, width, 1)).apply(initialise)

    def forward(self, z: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([z, action], dim=-1)
        return self.q1(inputs).squeeze(-1), self.q2(inputs).squeeze(-1)  # each (B,)


# ------------------------------------------------------ Replay ------------------------------------------------------


class Batch(NamedTuple):
    obs: Tensor  # (B, stack, ...)
    action: Tensor  # (B, A)
    reward: Tensor  # (B,)
    terminated: Tensor  # (B,), false at a time limit
    next_obs: Tensor


class Replay:
    """The last `capacity` transitions, with each frame stored once.

    A row holds a frame, the action, reward and termination that led to it, and `back`: how many rows earlier the
    previous frame of its episode lies. An episode's first frame has back = 0, so a stack that reaches it repeats it.
    """

    def __init__(self, envs: VectorEnv, capacity: int, device: torch.device):
        obs: Any = envs.single_observation_space
        self.stack = obs.shape[0]
        self.capacity = capacity
        self.output_device = device
        first_frames = capacity // envs.metadata.get("episode_steps", 1)  # with no fixed length, assume the worst
        self.size = capacity + first_frames + 2 * envs.num_envs * (self.stack + 2)  # and the oldest stacks' frames
        example = {"frame": torch.as_tensor(obs.low[0]), "back": torch.tensor(0), "reward": torch.tensor(0.0)}
        example |= {"action": torch.as_tensor(envs.single_action_space.sample()), "terminated": torch.tensor(False)}
        needed = self.size * sum(value.nbytes for value in example.values())
        too_large = f"--buffer-size: {capacity:,} transitions need {needed / 1e9:.1f} GB of memory. Give a smaller one."
        if device.type != "cuda" or needed > torch.cuda.mem_get_info(device)[0] - 4e9:  # leave room for the update
            device = torch.device("cpu")
            require(needed < psutil.virtual_memory().available, too_large)
        try:
            self.rows = {name: row.new_empty(self.size, *row.shape, device=device) for name, row in example.items()}
            self.ends = torch.empty(capacity, dtype=torch.long, device=device)  # a ring of rows that end a transition
        except RuntimeError as error:  # as under ulimit -v
            raise RunError(too_large) from error
        self.row_count = self.transition_count = 0  # ever written
        self.newest = np.zeros(envs.num_envs, np.int64)  # each environment's latest row

    def append(self, rows: dict[str, Tensor]) -> None:
        device = self.ends.device
        index = (self.row_count + torch.arange(len(rows["back"]))) % self.size
        ends = index[rows["back"] > 0][-self.capacity :]
        slots = (self.transition_count + torch.arange(len(ends), device=device)) % self.capacity
        self.ends[slots] = ends.to(device, non_blocking=True)
        index = index.to(device, non_blocking=True)
        for name, values in rows.items():
            self.rows[name][index] = values.to(self.rows[name], non_blocking=True)
        self.row_count += len(index)
        self.transition_count += len(ends)

    def start(self, obs: np.ndarray, mask: np.ndarray) -> None:
        """Begin an episode in each masked environment."""
        self.newest[mask] = self.row_count + np.arange(mask.sum())
        blank = {name: torch.zeros(mask.sum(), *values.shape[1:]) for name, values in self.rows.items()}
        self.append(blank | {"frame": torch.as_tensor(obs[mask, -1])})

    def add(self, action: np.ndarray, reward: np.ndarray, terminated: np.ndarray, next_obs: np.ndarray) -> None:
        """Record one step of every environment."""
        previous = self.newest
        self.newest = self.row_count + np.arange(len(previous))
        rows = {"frame": next_obs[:, -1], "back": self.newest - previous}
        rows |= {"action": action, "reward": reward, "terminated": terminated}
        self.append({name: torch.as_tensor(values) for name, values in rows.items()})

    def sample(self, batch_size: int) -> Batch:
        """Uniform transitions. They are drawn by age, so that a draw means the same wherever the rings begin."""
        age = torch.randint(min(self.transition_count, self.capacity), (batch_size,), device=self.ends.device)
        end = self.ends[(self.transition_count - 1 - age) % self.capacity]
        chain = [end]
        for _ in range(self.stack):  # walk back to stack + 1 frames, which obs and next_obs share
            chain.insert(0, (chain[0] - self.rows["back"][chain[0]]) % self.size)
        frames = self.rows["frame"].index_select(0, torch.stack(chain, dim=1).flatten()).unflatten(0, (batch_size, -1))
        parts = frames, self.rows["action"][end], self.rows["reward"][end], self.rows["terminated"][end]
        frames, action, reward, terminated = (part.to(self.output_device, non_blocking=True) for part in parts)
        return Batch(frames[:, :-1], action, reward, terminated, frames[:, 1:])


# ---------------------------------------------------- The update ----------------------------------------------------


def random_shift(obs: Tensor, most: int) -> Tensor:
    """DrQ's augmentation: move each row's stack by up to `most` pixels each way, and repeat the edge."""
    size = obs.shape[-1]  # of (B, stack, 3, H, W)
    offsets = torch.randint(-most, most + 1, (2, len(obs), 1), device=obs.device)
    ys, xs = (torch.arange(size, device=obs.device) + offsets).clamp(0, size - 1)  # each (B, size)
    rows = torch.arange(len(obs), device=obs.device)
    shifted = obs[rows[:, None, None], :, :, ys[:, :, None], xs[:, None, :]]  # (B, H, W, stack, 3)
    return shifted.permute(0, 3, 4, 1, 2)


def descend(optimizer: Adam, loss: Tensor) -> None:
    """One step. Gradients are computed for the optimiser's parameters and no others."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for parameter in parameters:
        parameter.grad = None  # optimizer.zero_grad(), without its overhead
    loss.backward(inputs=parameters)
    optimizer.step()


class Agent(nn.Module):
    def __init__(self, obs_shape: tuple[int, ...], action_dim: int, args: Args, device: torch.device):
        super().__init__()
        self.args = args
        self.device = device
        latent_dim, lr, norm = args.latent_dim, args.learning_rate, normalisation(args)
        if args.isolated:  # the agent is plain SAC, and those three settings go to the second encoder
            latent_dim, lr = 50, 1e-3
            norm = [nn.LayerNorm(50)] if args.obs == "pixels" else []
        self.encoder = Encoder(obs_shape, latent_dim, norm).to(device)
        self.actor = Actor(self.encoder.head, latent_dim, action_dim, args.hidden_dim).to(device)
        self.critics = Critics(latent_dim, action_dim, args.hidden_dim).to(device)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(args.alpha), device=device))
        self.averaged: list[tuple[list[Tensor], list[Tensor], float]] = []  # target weights, online weights, tau
        self.target_encoder = self.target_of(self.encoder, args.encoder_tau)
        self.target_critics = self.target_of(self.critics, args.tau)
        temperature: dict = {"params": [self.log_alpha], "lr": args.alpha_lr, "betas": (0.5, 0.999)}
        self.optimizers = {
            "critic": Adam([*self.encoder.parameters(), *self.critics.parameters()], lr, fused=True),
            "actor": Adam([{"params": self.actor.parameters()}, temperature], lr, fused=True),
        }
        self.last_grads: dict[str, list[Any]] = {}  # the encoder's, by phase
        self.encoders = {"": self.encoder}  # those whose denoising factor is reported, by column suffix
        self.generators: list[torch.Generator] = []  # random streams besides PyTorch's default one
        encoder, target_encoder = self.encoder, self.target_encoder
        if args.isolated:
            encoder = self.encoders["_isolated"] = Encoder(obs_shape, args.latent_dim, normalisation(args)).to(device)
            target_encoder = self.target_of(encoder, args.encoder_tau)
        self.representation = Representation(encoder, target_encoder, action_dim, args, device).to(device)
        self.optimizers["representation"] = self.representation.optimizer
        self.generators.append(self.representation.rng)
        if args.obs_filter != "none":
            self.set_filter(np.zeros(obs_shape[-1]), np.eye(obs_shape[-1]))  # until it is fitted or loaded
        self.eval()  # except during an update, in case you add BatchNorm or dropout

    def set_filter(self, centre: np.ndarray, matrix: np.ndarray) -> None:
        for encoder in self.modules():
            if isinstance(encoder, Encoder):  # targets too
                encoder.centre = torch.tensor(centre, dtype=torch.float64, device=self.device)
                encoder.filter = torch.tensor(matrix, dtype=torch.float64, device=self.device)

    def target_of(self, network: nn.Module, tau: float) -> nn.Module:
        """A frozen copy, which update_targets moves towards the network."""
        target = copy.deepcopy(network).requires_grad_(False)
        self.averaged.append((list(target.parameters()), list(network.parameters()), tau))
        return target

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """One update, returning its losses. It reads nothing back from the device, so a CUDA graph can hold it."""
        if most := self.args.image_shift:
            batch = batch._replace(obs=random_shift(batch.obs, most), next_obs=random_shift(batch.next_obs, most))
        self.train()
        losses = self.update_critics(batch)
        losses |= self.update_representation(batch)
        losses |= self.update_actor(batch)
        self.update_targets()
        self.eval()
        return {name: loss.detach() for name, loss in losses.items()}

    def update_critics(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            next_action, log_prob = self.actor(self.encoder.features(batch.next_obs))
            next_q = torch.minimum(*self.target_critics(self.target_encoder(batch.next_obs), next_action))
            next_value = next_q - self.log_alpha.exp() * log_prob  # (B,)
            target = batch.reward.flatten() + self.args.gamma * ~batch.terminated.flatten() * next_value
        z = self.encoder(batch.obs)
        q1, q2 = self.critics(z, batch.action)
        loss = F.mse_loss(q1, target) + F.mse_loss(q2, target)
        descend(self.optimizers["critic"], loss)
        self.last_z = z.detach()
        self.last_grads["critic"] = [p.grad for p in self.encoder.parameters()]
        return {"critic": loss}

    def update_representation(self, batch: Batch) -> dict[str, Tensor]:
        """A step with an Adam state apart from the critics'. Adam ignores scale, so only the weights' ratios matter."""
        losses = self.representation.losses(batch)
        descend(self.optimizers["representation"], torch.stack([coef * loss for coef, loss in losses.values()]).sum())
        self.last_grads["representation"] = [p.grad for p in self.representation.encoder.parameters()]
        return {name: loss for name, (_, loss) in losses.items()}

    def update_actor(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            features = self.encoder.features(batch.obs)
            z = self.encoder.head(features)
        action, log_prob = self.actor(features)
        alpha = self.log_alpha.exp()
        actor_loss = (alpha.detach() * log_prob - torch.minimum(*self.critics(z, action))).mean()
        alpha_loss = alpha * (action.shape[-1] - log_prob.detach().mean())  # aims at an entropy of -dim(A)
        descend(self.optimizers["actor"], actor_loss + alpha_loss)
        return {"actor": actor_loss, "alpha": alpha_loss}

    @torch.no_grad()
    def update_targets(self) -> None:
        for target, online, tau in self.averaged:
            torch._foreach_lerp_(target, online, tau)

    @torch.no_grad()
    def act(self, obs: Tensor | np.ndarray, explore: bool = False) -> Tensor:  # (B, ...) observations to (B, A)
        features = self.encoder.features(torch.as_tensor(obs).to(self.device).to(self.log_alpha.dtype))
        return (self.actor(features)[0] if explore else self.actor.mean_action(features)).cpu()

    @torch.no_grad()
    def diagnostics(self) -> dict[str, Tensor]:
        """What the last update left to log, worked out only when asked for."""
        norms = {f"norms/{phase}_grad": nn.utils.get_total_norm(grads) for phase, grads in self.last_grads.items()}
        return norms | {"norms/latent": self.last_z.norm(dim=-1).mean(), "charts/alpha": self.log_alpha.exp()}

    def reseed(self, step: int) -> None:
        torch.manual_seed(stream_seed(self.args.seed, "agent", step))
        for index, generator in enumerate(self.generators):
            generator.manual_seed(stream_seed(self.args.seed, f"generator {index}", step))


# ----------------------------------------------------- Training -----------------------------------------------------


def updates_due(step: int, args: Args) -> int:
    """How many updates a run has made after `step` steps."""
    after_warm_up = math.floor(round(args.replay_ratio * (step - args.learning_starts), 6))  # 0.29 * 100 < 29
    return args.learning_starts + after_warm_up if step >= args.learning_starts else 0


def train(args: Args, envs: VectorEnv, evaluator: Evaluator, agent: Agent, replay: Replay, run: "Run") -> None:
    update = GraphedUpdate(agent) if args.cuda_graph else agent.update
    saved_step = run.step
    done = np.ones(args.num_envs, bool)
    returns = np.zeros(args.num_envs)
    losses: dict[str, Tensor] = {}
    if not run.evaluations:
        run.evaluate(evaluator)
    while run.step < args.total_timesteps:
        if done.all():  # a boundary: every stream restarts from the seed and the step, so none needs saving
            agent.reseed(run.step)
            obs, _ = envs.reset(seed=stream_seed(args.seed, "environments", run.step))
        elif done.any():
            obs, _ = envs.reset(options={"reset_mask": done})
        if done.any():
            replay.start(obs, done)
        if run.step < args.learning_starts:
            action = (2 * torch.rand(envs.action_space.shape or ()) - 1).numpy()  # (envs, A)
        else:
            action = agent.act(torch.from_numpy(obs), explore=True).numpy()
        before = run.step
        run.step += args.num_envs
        updates = updates_due(run.step, args) - updates_due(before, args)
        early = updates if args.cuda_graph and before else 0  # the GPU makes these while the CPU simulates

        for _ in range(early):
            losses = update(replay.sample(args.batch_size))
        obs, reward, terminated, truncated, _ = envs.step(action)
        replay.add(action, reward, terminated, obs)
        done = terminated | truncated
        for _ in range(updates - early):
            losses = update(replay.sample(args.batch_size))
        if losses and not torch.stack(list(losses.values())).isfinite().all():
            names = ", ".join(name for name, loss in losses.items() if not loss.isfinite())
            raise RunError(f"A loss is not finite at step {run.step}: {names}. Lower --learning-rate or the noise.")

        run.bar.update(args.num_envs)
        returns += reward
        if done.any():
            run.log({"charts/episodic_return": returns[done].mean()})
            returns[done] = 0
        if losses and run.step // 1000 > before // 1000:
            run.log({f"losses/{name}": loss for name, loss in losses.items()})
            run.log(agent.diagnostics() | {"charts/SPS": run.speed()})
        if run.step // args.eval_frequency > before // args.eval_frequency:
            run.evaluate(evaluator)
        due = run.step // args.checkpoint_frequency > saved_step // args.checkpoint_frequency
        if due and run.step < args.total_timesteps and (done.all() or not args.is_dmc):
            run.checkpoint(evaluator, with_replay=True)
            saved_step = run.step
    if run.evaluations[-1]["step"] < run.step:
        run.evaluate(evaluator)
    run.checkpoint(evaluator, with_replay=args.keep_replay or run.step == run.first_step)  # a rerun deletes nothing


# ------------------------------ Set-up and files, which a reader of the method may skip -----------------------------

FORMAT = 1  # of a run's folder
CORES = torch.get_num_threads()
MAY_BE_ZERO = ("total_timesteps", "learning_starts", "gamma", "image_shift")
MACHINE_FLAGS = {"run_dir", "device", "cuda_graph", "threads", "workers"}  # --load does not inherit these
FREE_FLAGS = MACHINE_FLAGS | {"total_timesteps", "checkpoint_frequency", "keep_replay", "capture_video"}  # on resume


class GraphedUpdate:
    """Agent.update as a CUDA graph. Every call trains once, on its own batch and with fresh random numbers."""

    def __init__(self, agent: Agent):
        self.agent = agent
        self.graph = torch.cuda.CUDAGraph()
        self.stream = torch.cuda.Stream()
        self.calls = 0
        if torch.__version__ < "2.14":  # later ones find the generators by themselves
            for generator in agent.generators:
                self.graph.register_generator_state(generator)
        print("The CUDA graph freezes Python values. If your update has a counter or a schedule, leave it off.")

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        self.calls += 1
        if self.calls <= 3:  # capture must follow a few eager updates on a side stream; these count as training
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                losses = self.agent.update(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return losses
        if self.calls == 4:  # capture records the kernels without running them
            for optimizer in self.agent.optimizers.values():
                for group in optimizer.param_groups:
                    group["capturable"] = True  # fused Adam only checks this, and warns if it is set outside a capture
            self.batch = Batch(*(part.clone() for part in batch))
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.losses = self.agent.update(self.batch)
        for static, fresh in zip(self.batch, batch, strict=True):
            static.copy_(fresh)
        self.graph.replay()
        return self.losses


def check_method(args: Args) -> None:
    args.check_named(positive=["c_r", "reward_range", "model_lr"])
    args.check_named(non_negative=["metric_coef", "zp_coef", "rp_coef", "c_t", "weight_decay"])
    require(args.c_t < 1, f"--c-t is {args.c_t}, so the metric is unbounded. Give less than 1.")
    trained = args.zp_coef or args.rp_coef
    if args.metric_coef:
        require(args.reward_range, f"The metric's bound needs the range of {args.env_id}: give --reward-range.")
        require(trained, "--zp-coef 0 and --rp-coef 0 leave the metric's model untrained. Raise one.")
    else:
        require(trained, "--metric-coef, --zp-coef and --rp-coef are all 0. Raise one, or run sac_continuous.py.")
        require(args.isolated_zp or not args.isolated, "--metric-coef 0 trains no --isolated encoder. Raise it.")
        args.refuse(["c_r", "c_t", "metric_loss", "target_trick"], "with --metric-coef 0")
        require(args.reward_range in (None, args.action_repeat), "--reward-range has no effect with --metric-coef 0.")
    if not (args.isolated and args.zp_coef):
        args.refuse(["isolated_zp"], "without --isolated and a --zp-coef above 0")


def check_args(args: Args) -> torch.device:
    """Refuse bad flags before anything is built, and return the device."""
    rates = ["learning_rate", "tau", "encoder_tau", "alpha", "alpha_lr", "replay_ratio"]
    sizes = ["latent_dim", "hidden_dim", "batch_size", "buffer_size", "threads", "filter_steps"]
    args.check_named([*rates, *sizes, "eval_frequency", "checkpoint_frequency"], non_negative=MAY_BE_ZERO)
    check_method(args)
    for name, value in {"--gamma": args.gamma, "--tau": args.tau, "--encoder-tau": args.encoder_tau}.items():
        require(value <= 1, f"{name} is {value}. Give at most 1.")
    require(args.batch_size <= args.buffer_size, "--buffer-size is below --batch-size. Give a larger buffer.")
    too_short = 0 < args.total_timesteps < args.learning_starts
    require(not too_short, "--total-timesteps ends before --learning-starts. Raise the first or lower the second.")
    require(args.obs == "state" or args.obs_filter == "none", "--obs-filter is for state. Leave it out on pixels.")
    require(args.image_shift < args.image_size, "--image-shift would move the whole frame out. Give a smaller one.")
    require(args.obs == "pixels" or not args.image_shift, "--image-shift has no effect with --obs state. Leave it out.")
    if args.obs_filter == "none":
        args.refuse(["filter_steps"], "without --obs-filter")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    choices = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
    require(args.device in choices, f"--device {args.device} is not available here. Give one of {', '.join(choices)}.")
    device = torch.device(("cuda" if gpus else "cpu") if args.device == "auto" else args.device)
    require(device.type == "cuda" or not args.cuda_graph, "--cuda-graph needs a CUDA device. Leave it out.")
    return device


def inherited_flags(typed: dict[str, Any]) -> dict[str, Any]:
    """The flags that a --load run brings."""
    if not typed.get("load"):
        return {}
    own = Path(typed.get("run_dir") or typed["load"])  # a loaded run that has started no longer needs its source
    config = read_config(own if (own / "config.json").exists() else Path(typed["load"]), any_method=True)
    loaded = parsing.from_json(Args, config, known=Args(**typed))
    if typed.get("seed", loaded.seed) != loaded.seed and loaded.noise_seed is None:
        loaded.noise_seed = loaded.seed  # the encoder was trained for that seed's matrix or backgrounds
    merged = replace(loaded, **typed)
    fixed = {"alpha", "obs_filter", "filter_steps"} & parsing.changes(loaded, merged).keys()
    require(not fixed, f"--{min(fixed, default='').replace('_', '-')} has no effect with --load. Leave it out.")
    dropped = MACHINE_FLAGS | merged.unused().keys()
    if config["method"] != METHOD:
        dropped |= {"exp_name"}
    if (merged.env_id, merged.action_repeat) != (loaded.env_id, loaded.action_repeat):
        dropped |= {"action_repeat", "reward_range"}  # these followed from the loaded task
    return {name: value for name, value in parsing.flags_of(loaded).items() if name not in dropped}


def parse_args(argv: list[str]) -> Args:
    return parsing.parse(Args, argv, __doc__, inherited_flags)


def read_config(folder: Path, any_method: bool = False) -> dict[str, Any]:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        written, method = int(config["format"]), config["method"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise RunError(f"{folder} has no readable config.json. Check --load or --run-dir, or restore it.") from error
    require(written <= FORMAT, f"{folder} was written by a newer release. Upgrade this one.")
    stranger = f"{folder} holds a run of {method}, not {METHOD}. Use its script, or --load it into another folder."
    require(any_method or method == METHOD, stranger)
    return config


def restore(agent: Agent, folder: Path, flag: str) -> dict[str, Any]:
    """Give the agent a run's weights, of any method if they fit. Returns the checkpoint."""
    checkpoint = load_tensors(folder / "checkpoint.pt")
    method = read_config(folder, any_method=True)["method"]
    whose = "" if method == METHOD else f" (a run of {method}, not {METHOD})"
    try:
        agent.load_state_dict(checkpoint["agent"])
    except (RuntimeError, KeyError) as error:
        remedy = "Keep its method, task, observation size and network flags"
        raise RunError(f"{flag} {folder}{whose}: its weights have other shapes. {remedy}.") from error
    if whose:
        print(f"warning: the weights come from {folder}{whose}", file=sys.stderr)
    return checkpoint


class Run:
    """A run's folder: its lock, config.json, checkpoint, eval.csv and TensorBoard events. `facts` go in the config."""

    def __init__(self, args: Args, agent: Agent, replay: Replay, backgrounds: list, cleanup: ExitStack, **facts: Any):
        self.args, self.agent, self.replay = args, agent, replay
        self.step = 0
        self.evaluations: list[dict[str, Any]] = []
        self.pieces: list[tuple[int, int]] = []  # the ranges of replay rows that are on disk
        name = f"{args.env_id}__{args.exp_name[:99]}__{args.seed}__{time.strftime('%y%m%d-%H%M%S')}"
        self.folder = Path(args.run_dir or Path("runs", re.sub(r"[^\w.-]", "_", name) + "-" + os.urandom(3).hex()))
        config: dict = {"format": FORMAT, "method": METHOD, "args": parsing.to_json(args), "backgrounds": backgrounds}
        if args.load is not None and not self.started():
            step = self.load_weights(Path(args.load), "--load")["step"]
            config["loaded"] = read_config(Path(args.load), any_method=True) | {"step": step}
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lease = files.lock_folder(self.folder, cleanup)
        origin = facts | {
            "script_sha256": hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
            "versions": {name: version(name) for name in ("torch", "numpy", "gymnasium", "mujoco", "dm_control")},
            "device": torch.cuda.get_device_name(agent.device) if agent.device.type == "cuda" else "cpu",
        }
        config |= origin
        if self.started() or (self.folder / "config.json").exists():
            config = self.same_run(config)
        if self.started():
            self.resume()
        if changed := [key for key in origin if origin[key] != config.get(key, origin[key])]:
            print(f"warning: {self.folder} began with another {', '.join(changed)}; see config.json", file=sys.stderr)
            if self.step < args.total_timesteps:
                config.setdefault("resumed", []).append({"step": self.step, **origin})
        write_atomically(self.folder / "config.json", json.dumps(config, indent=1).encode())
        purge_step = self.step + 1 if self.evaluations else 0  # hides what was logged after the checkpoint
        self.writer = cleanup.enter_context(SummaryWriter(self.folder, purge_step=purge_step))
        if not self.started():
            self.save()  # before any result, so that results without a checkpoint are never taken for a new run
        self.write_evaluations()
        self.first_step, self._first_time = self.step, time.monotonic()
        bar = tqdm(total=args.total_timesteps, initial=self.step, unit="step", smoothing=0, delay=1, disable=None)
        self.bar = cleanup.enter_context(bar)

    def started(self) -> bool:
        return (self.folder / "checkpoint.pt").exists() or (self.folder / "eval.csv").exists()

    def same_run(self, config: dict[str, Any]) -> dict[str, Any]:
        """Refuse a folder that holds another run. Returns its config, with the flags that may change brought in."""
        saved = read_config(self.folder)
        before = parsing.from_json(Args, saved, known=self.args)
        free = {*FREE_FLAGS, "background_dir", "eval_background_dir"}  # a bank is known by its content
        differences = ", ".join(
            f"--{name.replace('_', '-')} was {getattr(before, name)}, not {value}"
            for name, value in parsing.changes(before, self.args).items()
            if name not in {*free, *before.unused(), *self.args.unused()}  # such as the camera of a state run's video
        )
        require(not differences, f"{self.folder} holds another run: {differences}. Match it, or give a new --run-dir.")
        old, new = ([bank["sha256"] for bank in each.get("backgrounds", [])] for each in (saved, config))
        require(old == new, f"The backgrounds of {self.folder} have changed. Give the clips in its config.json.")
        return saved | {"args": config["args"]}

    def load_weights(self, folder: Path, flag: str) -> dict[str, Any]:
        checkpoint = restore(self.agent, folder, flag)
        print(f"Loaded the weights of {folder} at step {checkpoint['step']:,}")
        return checkpoint

    def resume(self) -> None:
        checkpoint = self.load_weights(self.folder, "--run-dir")
        self.step, self.evaluations, self.pieces = checkpoint["step"], checkpoint["evaluations"], checkpoint["pieces"]
        left = self.args.total_timesteps - self.step
        require(left >= 0, f"{self.folder} is past --total-timesteps, at {self.step}. Raise it, or use --load.")
        extensible = self.pieces or not self.step or not left
        require(extensible, f"{self.folder} finished without --keep-replay. Start anew from its weights with --load.")
        for name, optimizer in self.agent.optimizers.items():  # the state, but not the settings of another device
            optimizer.load_state_dict(optimizer.state_dict() | {"state": checkpoint["optimizers"][name]})
        if left:
            for start, _ in self.pieces:
                self.replay.row_count = start
                self.replay.append(load_tensors(self.folder / f"replay-{start}.pt"))

    def checkpoint(self, evaluator: Evaluator, with_replay: bool) -> None:
        if self.args.capture_video:
            evaluator.record(self.agent.act, self.folder / f"video-{self.step}.mp4", self.step)
        self.save(with_replay)

    def save(self, with_replay: bool = True) -> None:
        """Write the new replay rows, then the checkpoint that names them, and only then delete what is stale."""
        finite = all(parameter.isfinite().all() for parameter in self.agent.parameters())
        require(finite, f"The weights are not finite at step {self.step}. Lower --learning-rate or the noise.")
        self.writer.flush()
        oldest = self.replay.row_count - self.replay.size
        self.pieces = [(start, end) for start, end in self.pieces if end > oldest and with_replay]
        if with_replay:
            first = max(oldest, self.pieces[-1][1] if self.pieces else 0)
            for start in range(first, self.replay.row_count, 10_000):  # small pieces need little memory
                self.pieces.append((start, min(start + 10_000, self.replay.row_count)))
                index = torch.arange(*self.pieces[-1]) % self.replay.size
                rows = {name: values[index].cpu() for name, values in self.replay.rows.items()}
                save_tensors(self.folder / f"replay-{start}.pt", rows)
        checkpoint = {"step": self.step, "evaluations": self.evaluations, "pieces": self.pieces}
        checkpoint["optimizers"] = {name: each.state_dict()["state"] for name, each in self.agent.optimizers.items()}
        save_tensors(self.folder / "checkpoint.pt", checkpoint | {"agent": self.agent.state_dict()})
        for stale in set(self.folder.glob("replay-*.pt")) - {self.folder / f"replay-{a}.pt" for a, _ in self.pieces}:
            files.require_lease(self.folder)
            stale.unlink()

    def evaluate(self, evaluator: Evaluator) -> None:
        agent = self.agent
        encoders = {name: lambda obs, net=net: net(obs.to(agent.device)) for name, net in agent.encoders.items()}
        row = evaluator(agent.act, encoders, self.step, raw=True)
        self.evaluations.append({"step": self.step, **row})
        self.log({f"eval/{name}": value for name, value in row.items()})
        self.write_evaluations()
        shown = {"return": "return {:.0f}", "df": "DF {:.2f}"}
        shown |= {"return_ood": "OOD return {:.0f}", "df_ood": "OOD DF {:.2f}"}
        summary = ", ".join(text.format(row[name]) for name, text in shown.items() if row.get(name) is not None)
        self.bar.set_postfix_str(summary)
        if self.bar.disable:  # in a log file
            left = f", {tqdm.format_interval((self.bar.total - self.step) / self.speed())} left" if self.speed() else ""
            print(f"step {self.step:,} of {self.bar.total:,}: {summary}{left}", flush=True)

    def write_evaluations(self) -> None:
        files.write_csv(self.folder / "eval.csv", self.evaluations)

    def log(self, scalars: dict[str, Any]) -> None:
        if self._lease.compromise:
            files.require_lease(self.folder)
        for name, value in scalars.items():
            if value is not None:
                self.writer.add_scalar(name, value, self.step)

    def speed(self) -> float:
        return (self.step - self.first_step) / (time.monotonic() - self._first_time)


def load_agent(folder: str | Path, device: str = "cpu") -> Agent:
    """A run's trained agent. It needs no environment and no backgrounds."""
    args = parsing.from_json(Args, read_config(Path(folder), any_method=True))
    weights = load_tensors(Path(folder, "checkpoint.pt"))["agent"]
    first_layer = next(each for name, each in weights.items() if name.startswith("encoder.body") and each.ndim > 1)
    last_layer = [each for name, each in weights.items() if name.startswith("actor.")][-1]  # a mean and a σ per action
    pixels = args.frame_stack, 3, args.image_size, args.image_size
    obs_shape = pixels if args.obs == "pixels" else (1, first_layer.shape[1])
    with torch.random.fork_rng(devices=[]):  # leave the caller's random stream alone
        agent = Agent(obs_shape, len(last_layer) // 2, args, torch.device(device))
    restore(agent, Path(folder), "load_agent:")
    return agent


def set_up_torch(args: Args, device: torch.device) -> ExitStack:
    """Returns what undoes it."""
    undo = ExitStack()
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    undo.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay into denormals, which are slow
    if device.type == "cuda":
        undo.callback(setattr, torch.backends.cuda.matmul, "fp32_precision", torch.backends.cuda.matmul.fp32_precision)
        undo.enter_context(torch.cuda.device(device.index or 0))
        torch.backends.cuda.matmul.fp32_precision = "tf32"  # as convolutions already are
    return undo


def main(args: Args) -> Path:
    """Train, resume or evaluate, and return the run's folder."""
    device = check_args(args)
    with set_up_torch(args, device) as cleanup:
        noise = make_noise(args)
        envs = cleanup.enter_context(closing(make_envs(args, noise)))
        period = args.num_envs * envs.metadata.get("episode_steps", 1)  # on DMC, a run ends with its episodes
        args = replace(args, total_timesteps=math.ceil(args.total_timesteps / period) * period)
        replay = Replay(envs, min(args.buffer_size, args.total_timesteps), device)
        evaluator = cleanup.enter_context(closing(Evaluator(args, noise)))
        torch.manual_seed(stream_seed(args.seed, "weights"))
        agent = Agent(envs.single_observation_space.shape or (), replay.rows["action"].shape[1], args, device)
        has_weights = args.load or (args.run_dir and Path(args.run_dir, "checkpoint.pt").exists())
        if args.obs_filter != "none" and not has_weights:
            agent.set_filter(*learn_filter(args, noise, args.obs_filter, args.filter_steps))
        facts = {"renderer": envs.metadata.get("renderer", "none"), "replay_device": replay.ends.device.type}
        facts["background_share"] = envs.metadata.get("background_share")
        run = Run(args, agent, replay, evaluator.backgrounds, cleanup, **facts, clips=evaluator.folders)
        print(f"{METHOD} on {args.env_id}, {device}: steps {run.step:,} to {args.total_timesteps:,}", flush=True)
        if __name__ == "__main__":
            command = [*sys.orig_argv, *([] if args.run_dir else ["--run-dir", str(run.folder)])]
            print(f"To resume: {shlex.join(command)}", flush=True)
        print(f"Replay is on {facts['replay_device']}. OpenGL renderer: {facts['renderer']}", flush=True)
        if share := facts["background_share"]:
            print(f"The background replaces {share:.1%} of a frame", flush=True)
        train(args, envs, evaluator, agent, replay, run)
    print(f"Finished. The results are in {run.folder / 'eval.csv'}")
    return run.folder


if __name__ == "__main__":
    files.quieten_tensorboard()
    try:
        main(parse_args(sys.argv[1:]))
    except RunError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}. Check the disk and --run-dir, then resume: the last checkpoint is whole.")
    except torch.OutOfMemoryError:
        sys.exit("error: the GPU is out of memory. Run fewer jobs on it, or lower --buffer-size or --batch-size.")
    except KeyboardInterrupt:
        sys.exit(130)
