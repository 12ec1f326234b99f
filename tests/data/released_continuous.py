"""SimSR: SAC on a unit-length representation whose cosine distances follow a behavioural metric.

Two observations are as far apart as their rewards differ, plus the discounted distance between their successors.
A latent transition model P supplies the successors, and training it to predict the next latent (ZP) also shapes the
encoder φ. Noise affects neither rewards nor the task's dynamics, so φ learns to drop it.

Below, x is an observation, z its latent, a the action, r the reward and x′ the next observation. J is a loss, and sg
stops the gradient. c_R and c_T weigh the reward and the future. Huber is a squared error with linear tails.

    d(z, z̃) = 1 − cos(z, z̃),   z = φ(x),   ẑ′ ~ P(z, a),   and a tilde marks another row of the batch
    J = 0.5 · Huber(d(z, z̃) − sg[c_R |r − r̃| + c_T d(ẑ′, ẑ̃′)]) − mean log P(sg φ(x′) | z, a)

Zang, Li and Wang (AAAI 2022), as studied by Luo et al. (RLC 2025, arXiv 2506.00563).

    python algos/simsr_continuous.py --noise-std 4

In order: the flags, the method, networks, replay, the update, the training loop, and last the checks of the flags.
Read the method, `Agent.learn` and `train` first. Replay, and all that follows `train`, can wait.
"""

import copy
import functools
import math
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.vector import VectorEnv
from torch import Tensor, nn
from torch.optim import Adam

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds common/ in a clone that is not installed
from common import (
    AUTO,
    Evaluator,
    Run,
    RunArgs,
    accelerate,
    learn_filter,
    load_weights,
    make_envs,
    make_noise,
    parse_flags,
    plain_errors,
    read_run,
    replay_device,
    require,
    stream_seed,
    use_device,
)  # fmt: skip

METHOD = Path(__file__).stem.removesuffix("_continuous")  # a renamed copy is a new method


@dataclass
class Args(RunArgs):  # which has the flags of the task, the noise and the machine
    metric_coef: float = 0.5  # weight of the metric loss
    zp_coef: float = 1.0  # weight of self-prediction (ZP)
    rp_coef: float = 0.0  # weight of reward prediction (RP)
    c_r: float = 1.0  # weight of the reward difference in the metric
    c_t: float = 0.99  # weight of the successors' distance in the metric
    metric_loss: Literal["huber", "mse"] = "huber"  # how distances are regressed onto their targets
    target_trick: bool = False  # the target encoder gives the partner's latent and the metric target's inputs
    basic: bool = False  # take successors from the target encoder instead of the transition model
    ensemble_size: int = 1  # transition models; one, drawn per update, gives the samples
    model_lr: float = 1e-3  # learning rate of the latent models
    weight_decay: float = 1e-7  # of the latent models
    isolated: bool = False  # SAC acts; a second encoder learns from the metric loss alone
    isolated_zp: bool = False  # with --isolated, let ZP train the second encoder too

    # With --isolated, the first three of these apply to the second encoder, and the agent keeps SAC's defaults.
    layer_norm: bool = False  # LayerNorm on the latent, after its L2 normalisation: off, on pixels too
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
    exp_name: str = METHOD  # the name that the report groups runs by
    obs_filter: Literal["none", "whiten", "cca"] = "none"  # a fixed linear filter on state; not in the paper
    filter_steps: int = 20_000  # steps of uniform actions that fit it, on top of --total-timesteps
    image_shift: int = 0  # shift the frames of each update at random, by up to this many pixels; not in the paper

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_dim is AUTO:
            self.hidden_dim = 1024 if self.obs == "pixels" else 256


# ---------------------------------------------------- The method ----------------------------------------------------
# This section can be pasted into another agent: docs/reuse.md says what it needs.


def distance(z: Tensor, z_other: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(z, z_other, dim=-1)


def zp_loss(mu: Tensor, sigma: Tensor, next_z: Tensor) -> Tensor:
    """Self-prediction (ZP): the Gaussian negative log-likelihood of the next latent, averaged over coordinates."""
    return (0.5 * ((mu - next_z) / sigma).square() + sigma.log()).mean()


class L2Norm(nn.Module):
    def forward(self, z: Tensor) -> Tensor:
        return F.normalize(z, dim=-1)


def normalisation(args: Args) -> list[nn.Module]:
    """The encoder's last layers."""
    return [L2Norm(), nn.LayerNorm(args.latent_dim)] if args.layer_norm else [L2Norm()]


def latent_model(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 512), nn.LayerNorm(512), nn.ReLU(inplace=True), nn.Linear(512, outputs))


class Representation(nn.Module):
    """Trains an encoder by the method's losses. Owns any latent models, and the optimiser."""

    def __init__(self, encoder: nn.Module, target_encoder: nn.Module, action_dim: int, args: Args):
        super().__init__()
        self.args = args
        self.encoder = encoder
        self.target_encoder = target_encoder
        self.regress = F.huber_loss if args.metric_loss == "huber" else F.mse_loss
        dim = args.latent_dim
        self.transition = nn.ModuleList(latent_model(dim + action_dim, 2 * dim) for _ in range(args.ensemble_size))
        self.reward = latent_model(dim, 1)

    @functools.cached_property
    def optimizer(self) -> Adam:
        """Built on first use, so that a head which you add to this class trains like the latent models."""
        encoders = {*self.encoder.parameters(), *self.target_encoder.parameters()}
        models = [each for each in self.parameters() if each.requires_grad and each not in encoders]
        decayed: dict = {"params": models, "lr": self.args.model_lr, "weight_decay": self.args.weight_decay}
        return Adam([{"params": self.encoder.parameters()}, decayed], self.args.learning_rate, fused=True)

    def predict(self, z: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of the next latent, each (models, B, latent). By default there is one."""
        inputs = torch.cat([z, action], dim=-1)
        mu, sigma = torch.stack([member(inputs) for member in self.transition]).chunk(2, dim=-1)
        return mu, 1e-4 + (10 - 1e-4) * sigma.sigmoid()

    def sample(self, mu: Tensor, sigma: Tensor, member: Tensor) -> Tensor:
        """ẑ′ ~ P(z, a) from one of the models, (B, latent)."""
        return (mu + sigma * torch.randn(mu.shape[1:], device=mu.device))[member][0]  # `member` has shape (1,)

    def losses(self, batch: "Batch") -> dict[str, tuple[float, Tensor]]:
        """The terms of J, each with its weight. An `if` with a question is an ablation, which the defaults skip."""
        args = self.args
        r = batch.reward.flatten()  # (B,)
        z = z_other = self.encoder(batch.obs)  # z = φ(x), (B, latent)
        member = torch.randint(args.ensemble_size, (1,), device=z.device)  # which model samples
        metric_only = args.isolated and not args.isolated_zp  # then P must not train φ
        mu, sigma = self.predict(z.detach() if metric_only else z, batch.action)  # P(z, a)
        losses = {}
        if args.metric_coef:  # Huber(d(z, z̃) − sg[c_R |r − r̃| + c_T d(ẑ′, ẑ̃′)])
            partner = torch.randperm(len(z), device=z.device)  # [partner] is the tilde
            with torch.no_grad():
                if args.target_trick:  # does a slower target help?
                    z_other = self.target_encoder(batch.obs)
                if args.basic:  # is the model needed?
                    successor = self.target_encoder(batch.next_obs)
                elif args.target_trick:
                    successor = self.sample(*self.predict(z_other, batch.action), member)
                else:
                    successor = self.sample(mu, sigma, member)  # ẑ′
                target = args.c_r * (r - r[partner]).abs() + args.c_t * distance(successor, successor[partner])
            losses["metric"] = args.metric_coef, self.regress(distance(z, z_other[partner]), target)
        if args.zp_coef:  # −log P(sg φ(x′) | z, a)
            with torch.no_grad():
                next_z = self.encoder(batch.next_obs)
            losses["zp"] = args.zp_coef, zp_loss(mu, sigma, next_z)
        if args.rp_coef:  # does predicting the reward add anything?
            if args.isolated_zp:  # what does ZP alone add to the metric?
                mu, sigma = self.predict(z.detach(), batch.action)
            losses["rp"] = args.rp_coef, F.mse_loss(self.reward(self.sample(mu, sigma, member))[:, 0], r)
        return losses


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
        self.register_buffer("centre", None)  # these two stay None without --obs-filter
        self.register_buffer("filter", None)

    def features(self, obs: Tensor) -> Tensor:
        obs = obs.flatten(1, -3 if self.pixels else -1)  # (B, 3 * stack, H, W) or (B, D)
        if self.pixels:
            obs = obs.contiguous(memory_format=torch.channels_last) / 255  # the faster layout for convolutions
        elif self.filter is not None:  # in float64, since it cancels large numbers
            obs = ((obs - self.centre) @ self.filter).to(obs.dtype)  # type: ignore[operator]
        return self.body(obs)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.features(obs))


class Actor(nn.Module):
    def __init__(self, head: nn.Module, latent_dim: int, action_dim: int, width: int):
        super().__init__()
        own_head = copy.deepcopy(head)  # the encoder's layers, with weights of their own; on state there are none
        self.net = nn.Sequential(own_head, *mlp(latent_dim, width, 2 * action_dim)).apply(initialise)

    def forward(self, features: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        """The action tanh(mean + std · ε) for standard normal ε, and its log-probability."""
        mean, log_std = self.net(features).chunk(2, dim=-1)  # each (B, A)
        log_std = 6 * log_std.tanh() - 4  # in [-10, 2]
        action = (mean + log_std.exp() * eps).tanh()
        log_prob = -0.5 * (eps.square() + math.log(2 * math.pi)) - log_std - (1 - action.square() + 1e-6).log()
        return action, log_prob.sum(-1)  # the Gaussian's, and a last term that corrects it for the tanh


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
        self.reach = self.stack  # how many steps back a sample walks; raise it for a loss over several steps
        self.capacity = capacity
        self.output_device = device
        first_frames = capacity // envs.metadata.get("episode_steps", 1)  # with no fixed length, assume the worst
        self.size = capacity + first_frames + 2 * envs.num_envs * (self.reach + 2)  # and what the oldest ones reach
        example = {"frame": torch.as_tensor(obs.low[0]), "back": torch.tensor(0), "reward": torch.tensor(0.0)}
        example |= {"action": torch.as_tensor(envs.single_action_space.sample()), "terminated": torch.tensor(False)}
        device = replay_device(self.size * sum(value.nbytes for value in example.values()), device)
        self.rows = {name: row.new_empty(self.size, *row.shape, device=device) for name, row in example.items()}
        self.ends = torch.empty(capacity, dtype=torch.long, device=device)  # a ring of the rows that end a transition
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

    def sample(self, batch_size: int, rng: torch.Generator) -> Batch:
        """Uniform transitions. They are drawn by age, so that a draw means the same wherever the rings begin."""
        age = torch.randint(min(self.transition_count, self.capacity), (batch_size,), generator=rng)
        chain = [self.ends[(self.transition_count - 1 - age.to(self.ends, non_blocking=True)) % self.capacity]]
        for _ in range(self.reach):
            chain.insert(0, (chain[0] - self.rows["back"][chain[0]]) % self.size)
        frames = self.read("frame", torch.stack(chain, dim=1))  # (B, reach + 1, ...), which obs and next_obs share
        action, reward, terminated = (self.read(name, chain[-1]) for name in ("action", "reward", "terminated"))
        return Batch(frames[:, -self.stack - 1 : -1], action, reward, terminated, frames[:, -self.stack :])

    def read(self, name: str, index: Tensor) -> Tensor:
        values = self.rows[name].index_select(0, index.flatten()).unflatten(0, index.shape)  # faster than [index]
        return values.to(self.output_device, non_blocking=True)


# ---------------------------------------------------- The update ----------------------------------------------------


def random_shift(obs: Tensor, most: int, rng: torch.Generator) -> Tensor:
    """DrQ's augmentation: move each row's stack by up to `most` pixels each way, and repeat the edge."""
    size = obs.shape[-1]  # of (B, stack, 3, H, W)
    offsets = torch.randint(-most, most + 1, (2, len(obs), 1), generator=rng).to(obs.device, non_blocking=True)
    ys, xs = (torch.arange(size, device=obs.device) + offsets).clamp(0, size - 1)  # each (B, size)
    rows = torch.arange(len(obs), device=obs.device)
    shifted = obs[rows[:, None, None], :, :, ys[:, :, None], xs[:, None, :]]  # (B, H, W, stack, 3)
    return shifted.permute(0, 3, 4, 1, 2)


def descend(optimizer: Adam, loss: Tensor) -> None:
    """zero_grad, backward and step. Unlike loss.backward(), it can be compiled, and skips other networks' weights."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for parameter, grad in zip(parameters, torch.autograd.grad(loss, parameters, allow_unused=True), strict=True):
        parameter.grad = None if grad is None else torch.empty_like(parameter).copy_(grad)  # Adam needs this layout
    optimizer.step()


class Agent(nn.Module):
    def __init__(self, obs_shape: tuple[int, ...], action_dim: int, args: Args, device: torch.device):
        super().__init__()
        self.args = args
        self.device = device
        self.action_dim = action_dim
        self.rng = torch.Generator()  # SAC's own stream, so that a method's draws leave an isolated agent alone
        latent_dim, lr, norm = args.latent_dim, args.learning_rate, normalisation(args)
        if args.isolated:  # plain SAC acts; --latent-dim, --learning-rate and --layer-norm go to a second encoder
            latent_dim, lr = 50, 1e-3
            norm = [nn.LayerNorm(50)] if args.obs == "pixels" else []
        self.encoder = Encoder(obs_shape, latent_dim, norm)
        self.actor = Actor(self.encoder.head, latent_dim, action_dim, args.hidden_dim)
        self.critics = Critics(latent_dim, action_dim, args.hidden_dim)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(args.alpha)))
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.averaged: list[tuple] = [(self.target_critics, self.critics, args.tau)]  # target, online network, rate
        self.averaged.append((self.target_encoder, self.encoder, args.encoder_tau))
        self.encoders = {"": self.encoder}  # evaluation scores how well each ignores noise; keys are column suffixes
        encoder, target_encoder = self.encoder, self.target_encoder
        if args.isolated:
            encoder = self.encoders["_isolated"] = Encoder(obs_shape, args.latent_dim, normalisation(args))
            target_encoder = copy.deepcopy(encoder).requires_grad_(False)
            self.averaged.append((target_encoder, encoder, args.encoder_tau))
        self.representation = Representation(encoder, target_encoder, action_dim, args)
        if args.obs_filter != "none":
            self.set_filter(np.zeros(obs_shape[-1]), np.eye(obs_shape[-1]))  # until it is fitted or loaded
        self.to(device).eval()  # `learn` alone is in train mode, in case you add BatchNorm or dropout
        temperature: dict = {"params": [self.log_alpha], "lr": args.alpha_lr, "betas": (0.5, 0.999)}
        self.optimizers = {
            "critic": Adam([*self.encoder.parameters(), *self.critics.parameters()], lr, fused=True),
            "actor": Adam([{"params": self.actor.parameters()}, temperature], lr, fused=True),
            "representation": self.representation.optimizer,
        }

    def set_filter(self, centre: np.ndarray, matrix: np.ndarray) -> None:
        for encoder in self.modules():
            if isinstance(encoder, Encoder):  # targets too
                encoder.centre = torch.tensor(centre, dtype=torch.float64, device=self.device)
                encoder.filter = torch.tensor(matrix, dtype=torch.float64, device=self.device)

    def draw_eps(self, rows: int) -> Tensor:
        return torch.randn((rows, self.action_dim), generator=self.rng).to(self.device, non_blocking=True)

    @torch.no_grad()
    def act(self, obs: Tensor | np.ndarray, explore: bool = False) -> Tensor:
        """(B, ...) observations to (B, A) actions: samples, or else the mean."""
        features = self.encoder.features(torch.as_tensor(obs).to(self.device).to(self.log_alpha.dtype))
        eps = self.draw_eps(len(obs)) if explore else features.new_zeros(self.action_dim)
        return self.actor(features, eps)[0].cpu()

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """One update. SAC's random numbers are drawn here, since `learn` may be compiled."""
        if most := self.args.image_shift:
            batch = batch._replace(obs=random_shift(batch.obs, most, self.rng))
            batch = batch._replace(next_obs=random_shift(batch.next_obs, most, self.rng))
        return self.learn(batch, self.draw_eps(len(batch.obs)), self.draw_eps(len(batch.obs)))

    def learn(self, batch: Batch, next_eps: Tensor, eps: Tensor) -> dict[str, Tensor]:
        """The phases of an update, in order. Returns their losses."""
        self.train()
        losses = self.update_critics(batch, next_eps)
        losses |= self.update_representation(batch)
        losses |= self.update_actor(batch, eps)
        self.update_targets()
        self.eval()
        return {name: loss.detach() for name, loss in losses.items()}

    def update_critics(self, batch: Batch, next_eps: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            next_action, log_prob = self.actor(self.encoder.features(batch.next_obs), next_eps)
            next_q = torch.minimum(*self.target_critics(self.target_encoder(batch.next_obs), next_action))
            next_value = next_q - self.log_alpha.exp() * log_prob  # (B,)
            target = batch.reward.flatten() + self.args.gamma * ~batch.terminated.flatten() * next_value
        q1, q2 = self.critics(self.encoder(batch.obs), batch.action)
        loss = F.mse_loss(q1, target) + F.mse_loss(q2, target)
        descend(self.optimizers["critic"], loss)
        self.critic_grads: Any = [p.grad for p in self.encoder.parameters()]  # for the log
        return {"critic": loss}

    def update_representation(self, batch: Batch) -> dict[str, Tensor]:
        """A step with an Adam state apart from the critics'. Adam ignores scale, so only the weights' ratios matter."""
        losses = self.representation.losses(batch)
        descend(self.optimizers["representation"], torch.stack([coef * loss for coef, loss in losses.values()]).sum())
        self.representation_grads: Any = [p.grad for p in self.representation.encoder.parameters()]
        return {name: loss for name, (_, loss) in losses.items()}

    def update_actor(self, batch: Batch, eps: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            features = self.encoder.features(batch.obs)
            z = self.encoder.head(features)
        action, log_prob = self.actor(features, eps)
        alpha = self.log_alpha.exp()
        actor_loss = (alpha.detach() * log_prob - torch.minimum(*self.critics(z, action))).mean()
        target_entropy = -self.action_dim
        alpha_loss = alpha * (-log_prob.detach().mean() - target_entropy)
        descend(self.optimizers["actor"], actor_loss + alpha_loss)
        return {"actor": actor_loss, "alpha": alpha_loss}

    @torch.no_grad()
    def update_targets(self) -> None:
        for target, online, tau in self.averaged:
            for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                slow.lerp_(fast, tau)


# ----------------------------------------------------- Training -----------------------------------------------------


def updates_due(step: int, args: Args) -> int:
    """How many updates a run has made after `step` steps."""
    after_warm_up = math.floor(round(args.replay_ratio * (step - args.learning_starts), 6))  # 0.29 * 100 < 29
    return args.learning_starts + after_warm_up if step >= args.learning_starts else 0


def train(args: Args, envs: VectorEnv, evaluator: Evaluator, agent: Agent, replay: Replay, run: Run) -> None:
    step = saved_step = run.first_step
    done = np.ones(args.num_envs, bool)
    returns = np.zeros(args.num_envs)
    losses: dict[str, Tensor] = {}
    if not run.evaluations:
        run.record(step, evaluator(agent.act, agent.encoders, step, raw=True))
    while step < args.total_timesteps:
        if done.all():  # every random stream restarts from the seed and the step, so a checkpoint need not hold them
            agent.rng.manual_seed(stream_seed(args.seed, "agent", step))
            torch.manual_seed(stream_seed(args.seed, "generator 0", step))  # for the method's own draws
            obs, _ = envs.reset(seed=stream_seed(args.seed, "environments", step))
            replay.start(obs, done)
        elif done.any():
            obs, _ = envs.reset(options={"reset_mask": done})
            replay.start(obs, done)
        if step < args.learning_starts:
            action = 2 * torch.rand(args.num_envs, agent.action_dim, generator=agent.rng).numpy() - 1
        else:
            action = agent.act(obs, explore=True).numpy()
        before, step = step, step + args.num_envs
        updates = updates_due(step, args) - updates_due(before, args)
        early = updates if args.cuda_graph and before else 0  # a GPU makes these during envs.step, once it has data

        for _ in range(early):
            losses = agent.update(replay.sample(args.batch_size, agent.rng))
        obs, reward, terminated, truncated, _ = envs.step(action)
        replay.add(action, reward, terminated, obs)
        for _ in range(updates - early):
            losses = agent.update(replay.sample(args.batch_size, agent.rng))
        for name, loss in losses.items():
            require(math.isfinite(loss), f"A loss is not finite at step {step}: {name}. Lower --learning-rate.")

        run.bar.update(args.num_envs)
        returns += reward
        done = terminated | truncated
        if done.any():
            run.writer.add_scalar("charts/episodic_return", returns[done].mean(), step)
            returns[done] = 0
        if losses and step // 1000 > before // 1000:
            scalars: dict = {f"losses/{name}": loss for name, loss in losses.items()}
            scalars["norms/critic_grad"] = nn.utils.get_total_norm(agent.critic_grads)
            scalars["norms/representation_grad"] = nn.utils.get_total_norm(agent.representation_grads)
            scalars["norms/latent"] = agent.encoder(torch.as_tensor(obs, device=agent.device)).norm(dim=-1).mean()
            scalars |= {"charts/alpha": agent.log_alpha.exp(), "charts/SPS": run.speed(step)}
            for name, value in scalars.items():
                run.writer.add_scalar(name, value, step)
        if step // args.eval_frequency > before // args.eval_frequency:
            run.record(step, evaluator(agent.act, agent.encoders, step, raw=True))
        due = step // args.checkpoint_frequency > saved_step // args.checkpoint_frequency
        if due and step < args.total_timesteps and (done.all() or not args.is_dmc):  # DMC's episodes end together
            evaluator.record(agent.act, run.folder / f"video-{step}.mp4", step)
            run.save(step)
            saved_step = step
    if run.evaluations[-1]["step"] < step:
        run.record(step, evaluator(agent.act, agent.encoders, step, raw=True))
    evaluator.record(agent.act, run.folder / f"video-{step}.mp4", step)
    run.save(step)


def main(args: Args) -> Path:
    """Train, resume or evaluate, and return the run's folder."""
    check_args(args)
    with use_device(args) as device, Run(args, METHOD, __file__) as run:
        args = run.args  # a copy, which keeps the noise that any stored weights were trained for
        noise = make_noise(args)
        envs = run.enter_context(closing(make_envs(args, noise)))
        evaluator = run.enter_context(closing(Evaluator(args, noise)))
        period = args.num_envs * envs.metadata.get("episode_steps", 1)  # on DMC, a run ends with its episodes
        args.total_timesteps = math.ceil(args.total_timesteps / period) * period
        replay = Replay(envs, min(args.buffer_size, args.total_timesteps), device)
        torch.manual_seed(stream_seed(args.seed, "weights"))
        agent = Agent(envs.single_observation_space.shape or (), replay.rows["action"].shape[1], args, device)
        if args.obs_filter != "none" and not run.source:  # stored weights bring their own
            agent.set_filter(*learn_filter(args, noise, args.obs_filter, args.filter_steps))
        agent.learn = accelerate(agent, args, updates_due(args.total_timesteps, args))  # type: ignore[method-assign]
        run.open(agent, replay, envs, evaluator)
        train(args, envs, evaluator, agent, replay, run)
    return run.folder


def load_agent(folder: str | Path, device: str = "cpu") -> Agent:
    """A run's trained agent. It needs no environment and no backgrounds."""
    args, weights = read_run(folder, Args)
    first_layer = next(each for name, each in weights.items() if name.startswith("encoder.body") and each.ndim > 1)
    last_bias = [each for name, each in weights.items() if name.startswith("actor.")][-1]  # a mean and a σ per action
    pixels = args.frame_stack, 3, args.image_size, args.image_size
    obs_shape = pixels if args.obs == "pixels" else (1, first_layer.shape[1])
    with torch.random.fork_rng(devices=[]):  # leave the caller's random stream alone
        agent = Agent(obs_shape, len(last_bias) // 2, args, torch.device(device))
    load_weights(agent, folder)
    return agent


def check_method(args: Args) -> None:
    args.check_named(positive=["c_r", "ensemble_size", "model_lr"])
    args.check_named(non_negative=["metric_coef", "zp_coef", "rp_coef", "c_t", "weight_decay"])
    require(args.c_t < 1, f"--c-t is {args.c_t}, so the metric is unbounded. Give less than 1.")
    trained = args.zp_coef or args.rp_coef
    if args.metric_coef:
        require(trained or args.basic, "--zp-coef 0 leaves the metric's model untrained. Raise it, or add --basic.")
    else:
        require(trained, "--metric-coef, --zp-coef and --rp-coef are all 0. Raise one, or run sac_continuous.py.")
        require(args.isolated_zp or not args.isolated, "--metric-coef 0 trains no --isolated encoder. Raise it.")
        args.refuse(["c_r", "c_t", "metric_loss", "target_trick", "basic"], "with --metric-coef 0")
    if not trained:
        args.refuse(["ensemble_size", "model_lr", "weight_decay"], "with --zp-coef 0")
    if not (args.isolated and args.zp_coef):
        args.refuse(["isolated_zp"], "without --isolated and a --zp-coef above 0")


def check_args(args: Args) -> None:
    rates = ["learning_rate", "tau", "encoder_tau", "alpha", "alpha_lr", "replay_ratio"]
    sizes = ["latent_dim", "hidden_dim", "batch_size", "buffer_size", "threads", "filter_steps"]
    args.check_named(positive=[*rates, *sizes, "eval_frequency", "checkpoint_frequency"])
    args.check_named(non_negative=["total_timesteps", "learning_starts", "gamma", "image_shift"])
    args.at_most(gamma=1, tau=1, encoder_tau=1, hidden_dim=16384, latent_dim=16384, image_shift=args.image_size - 1)
    require(args.batch_size <= args.buffer_size, "--buffer-size is below --batch-size. Give a larger buffer.")
    require(not 0 < args.total_timesteps < args.learning_starts, "Raise --total-timesteps to --learning-starts.")
    args.refuse(["obs_filter" if args.obs == "pixels" else "image_shift"], f"with --obs {args.obs}")
    if args.obs_filter == "none":
        args.refuse(["filter_steps"], "without --obs-filter")
    check_method(args)


def parse_args(argv: list[str]) -> Args:
    return parse_flags(Args, argv, __doc__)


if __name__ == "__main__":
    with plain_errors():
        main(parse_args(sys.argv[1:]))
