"""MICo: SAC on a representation whose norms and angles follow the MICo distance.

Two observations are as far apart as their rewards differ, plus the discounted distance between the
successors that were actually observed, so no transition model is needed. Two visits to one state
can have different successors, which puts a state at some distance from itself. In the distance U,
the norms hold that part, and the angle θ holds the rest.

Below, x is an observation, a the action, r the reward and x′ the next observation. The encoder φ
turns x into the latent z = φ(x). J is the loss, and sg stops the gradient.
Each row of a batch is paired with another, which a tilde marks: z̃ is the partner's latent. c_R and
c_T weigh the reward and the future. Huber is a squared error with linear tails.
φ̄ is the target encoder, a slow copy of φ, and β weighs the angle.

    U(z, z̃) = ‖z‖² + ‖z̃‖² + β θ(z, z̃)
    target = c_R |r − r̃| + c_T U(φ̄(x′), φ̄(x̃′))
    J = 0.5 · Huber(U(φ(x), φ̄(x̃)) − sg target)

Castro et al. (NeurIPS 2021), as studied by Luo et al. (RLC 2025, arXiv 2506.00563).

    python algos/mico_continuous.py --noise-std 4

In order, this file has the flags, the method, the networks, replay, the update, the training loop
and the checks of the flags. Read the method, `Agent.learn` and `train` first. The rest can wait.
"""

import copy
import functools
import math
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Adam

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds common/ in a plain clone
from common import (
    AUTO, Envs, Evaluator, Run, RunArgs, RunError, StateFilter, accelerate, learn_filter,
    load_weights, make_envs, make_noise, parse_flags, plain_errors, read_run, replay_device,
    require, set_filters, stored_shapes, stream_seed, use_device,
)  # fmt: skip

METHOD = Path(__file__).stem.removesuffix("_continuous")  # a renamed copy is a new method
Shape = tuple[int, ...]


@dataclass
class Args(RunArgs):  # RunArgs adds the flags of the task, the noise and the machine
    metric_coef: float = 0.5  # weight of the only loss, so Adam all but cancels it
    c_r: float = 1.0  # weight of the reward difference in the metric
    c_t: float = 0.99  # weight of the successors' distance in the metric
    beta: float = 0.1  # weight of the angle in the distance U
    metric_loss: Literal["huber", "mse"] = "huber"  # the loss between a distance and its target
    target_trick: bool = True  # take the partner's latent from the target encoder
    isolated: bool = False  # plain SAC acts, and a second encoder learns from the metric alone

    # With --isolated, the next three flags set the second encoder. The agent uses SAC's defaults.
    layer_norm: bool = AUTO  # LayerNorm on the latent: off for state, on for pixels
    latent_dim: int = 50  # size of the latent z
    learning_rate: float = 1e-3  # of the encoder, the actor and the critics

    hidden_dim: int = AUTO  # width of the actor and the critics: 256 for state, 1024 for pixels
    gamma: float = 0.99  # discount
    tau: float = 0.01  # averaging rate of the target critics
    encoder_tau: float = 0.05  # averaging rate of the target encoder
    alpha: float = 0.1  # initial temperature
    alpha_lr: float = 1e-4  # learning rate of the temperature
    total_timesteps: int = 2_050_000  # actions taken, over all environments; 0 only evaluates
    learning_starts: int = 1000  # steps of random actions, before the first update
    replay_ratio: float = 0.2  # updates per step
    batch_size: int = 128  # transitions per update
    buffer_size: int = 1_000_000  # transitions in replay
    eval_frequency: int = 10_000  # steps between evaluations
    checkpoint_frequency: int = 50_000  # steps between checkpoints
    exp_name: str = METHOD  # the name that the report groups runs by

    # Not in the paper, and off by default.
    obs_filter: Literal["none", "whiten", "cca"] = "none"  # a linear filter; see docs/beyond.md
    filter_steps: int = 20_000  # extra random steps, which are collected to fit the filter
    image_shift: int = 0  # shift each update's frames at random, by up to this many pixels

    def __post_init__(self) -> None:
        """Fill in each AUTO, which marks a default that depends on other flags."""
        super().__post_init__()
        if self.hidden_dim is AUTO:
            self.hidden_dim = 1024 if self.obs == "pixels" else 256
        if self.layer_norm is AUTO:
            self.layer_norm = self.obs == "pixels"


# ------------------------------------------ The method -------------------------------------------
# This section can be pasted into another agent, as docs/reuse.md shows.
# In the comments on shapes, B is the size of a batch.


def distance(z: Tensor, z_other: Tensor, beta: float) -> Tensor:
    """MICo's U: both squared norms, plus beta times the angle. It is not zero for equal latents."""
    cos = F.cosine_similarity(z, z_other, dim=-1)
    sin = (1 - cos.square()).clamp(min=1e-9).sqrt()  # the floor keeps the gradient finite
    return z.square().sum(-1) + z_other.square().sum(-1) + beta * torch.atan2(sin, cos)


def normalisation(args: Args) -> list[nn.Module]:
    """The encoder's last layers."""
    return [nn.LayerNorm(args.latent_dim)] if args.layer_norm else []


class Representation(nn.Module):
    """Trains an encoder by the method's losses. It owns the method's other networks, and the optimiser."""

    def __init__(self, encoder: nn.Module, target_encoder: nn.Module, action_dim: int, args: Args):
        super().__init__()
        self.args = args
        self.encoder = encoder
        self.target_encoder = target_encoder
        self.regress = F.huber_loss if args.metric_loss == "huber" else F.mse_loss

    @functools.cached_property
    def optimizer(self) -> Adam:
        """Built on first use, so that it also trains any network that you add to this class."""
        only_in_target = set(self.target_encoder.parameters()) - set(self.encoder.parameters())
        trainable = [weight for weight in self.parameters() if weight.requires_grad]
        trained = [weight for weight in trainable if weight not in only_in_target]
        return Adam(trained, self.args.learning_rate, fused=True)

    def losses(self, batch: "Batch") -> dict[str, tuple[float, Tensor]]:
        """J's one term, as (its weight, its loss)."""
        args = self.args
        r = batch.reward.flatten()  # (B,)
        z = self.encoder(batch.obs)  # φ(x), (B, latent)
        partner = torch.randperm(len(z), device=z.device)  # so z[partner] is z̃
        z_other = z
        with torch.no_grad():  # sg
            if args.target_trick:  # MICo's default
                z_other = self.target_encoder(batch.obs)  # φ̄(x)
            next_z = self.target_encoder(batch.next_obs)  # φ̄(x′)
            future_gap = distance(next_z, next_z[partner], args.beta)
            reward_gap = (r - r[partner]).abs()
            target = args.c_r * reward_gap + args.c_t * future_gap
        d = distance(z, z_other[partner], args.beta)
        return {"metric": (args.metric_coef, self.regress(d, target))}


# ------------------------------------------- Networks --------------------------------------------


def mlp(inputs: int, width: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> list[nn.Module]:
    return [
        nn.Linear(inputs, width),
        activation(inplace=True),
        nn.Linear(width, width),
        activation(inplace=True),
        nn.Linear(width, outputs),
    ]


def initialise(layer: nn.Module) -> None:
    """Orthogonal weights and zero biases. A 3×3 kernel starts at zero, except at its centre."""
    if isinstance(layer, nn.Linear):
        nn.init.orthogonal_(layer.weight)
    if isinstance(layer, nn.Conv2d):
        nn.init.zeros_(layer.weight)
        centre = layer.weight.data[:, :, 1, 1]  # (outputs, inputs)
        nn.init.orthogonal_(centre, gain=math.sqrt(2))
    if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
        nn.init.zeros_(layer.bias)


class PixelInput(nn.Module):
    """Turns uint8 frames (B, stack, 3, H, W) into (B, 3 · stack, H, W), with values in [0, 1]."""

    def forward(self, obs: Tensor) -> Tensor:
        height, width = obs.shape[-2:]
        channels = obs.reshape(len(obs), -1, height, width)
        return channels.contiguous(memory_format=torch.channels_last) / 255  # a faster layout


class Encoder(nn.Module):
    """φ, which turns an observation into the latent z = head(features(x)).

    The actor shares the features, and has a head of its own. On state the head is empty.
    """

    def __init__(self, obs_shape: Shape, latent_dim: int, norm: list[nn.Module], args: Args):
        super().__init__()
        self.input: nn.Module
        if args.obs == "pixels":
            stack, colours, size, _ = obs_shape
            layers = [nn.Conv2d(stack * colours, 32, 3, stride=2), nn.ReLU(inplace=True)]
            size = (size - 1) // 2
            for _ in range(3):
                layers += [nn.Conv2d(32, 32, 3), nn.ReLU(inplace=True)]
                size -= 2
            self.input = PixelInput()
            self.body = nn.Sequential(*layers, nn.Flatten())
            self.head = nn.Sequential(nn.Linear(32 * size * size, latent_dim), *norm)
        else:
            state_dim = obs_shape[-1]  # an observation on state has the shape (1, state_dim)
            self.input = nn.Flatten() if args.obs_filter == "none" else StateFilter(state_dim)
            self.body = nn.Sequential(*mlp(state_dim, 256, latent_dim, nn.LeakyReLU), *norm)
            self.head = nn.Sequential()
        self.apply(initialise)

    def features(self, obs: Tensor) -> Tensor:
        return self.body(self.input(obs))

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.features(obs))


LOG_STD_MIN = -10
LOG_STD_MAX = 2


class Actor(nn.Module):
    def __init__(self, encoder_head: nn.Module, latent_dim: int, action_dim: int, width: int):
        super().__init__()
        own_head = copy.deepcopy(encoder_head)
        self.net = nn.Sequential(own_head, *mlp(latent_dim, width, 2 * action_dim))
        self.apply(initialise)

    def forward(self, features: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        """The action tanh(mean + std · eps) and its log-probability. `eps` is standard normal."""
        mean, unbounded = self.net(features).chunk(2, dim=-1)  # each (B, A)
        middle = (LOG_STD_MAX + LOG_STD_MIN) / 2
        half_range = (LOG_STD_MAX - LOG_STD_MIN) / 2
        log_std = middle + half_range * unbounded.tanh()
        action = (mean + log_std.exp() * eps).tanh()
        gaussian_log_prob = -0.5 * (eps.square() + math.log(2 * math.pi)) - log_std
        tanh_correction = (1 - action.square() + 1e-6).log()
        return action, (gaussian_log_prob - tanh_correction).sum(-1)


class Critics(nn.Module):
    def __init__(self, latent_dim: int, action_dim: int, width: int):
        super().__init__()
        self.q1 = nn.Sequential(*mlp(latent_dim + action_dim, width, 1))
        self.q1.apply(initialise)
        self.q2 = nn.Sequential(*mlp(latent_dim + action_dim, width, 1))
        self.q2.apply(initialise)

    def forward(self, z: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([z, action], dim=-1)
        return self.q1(inputs).squeeze(-1), self.q2(inputs).squeeze(-1)  # each (B,)


# -------------------------------------------- Replay ---------------------------------------------


class Batch(NamedTuple):
    obs: Tensor  # (B, stack, ...), for a batch of B transitions
    action: Tensor  # (B, A), for an action of A numbers
    reward: Tensor  # (B,)
    terminated: Tensor  # (B,), false at a time limit
    next_obs: Tensor


class Replay:
    """The last `capacity` transitions, with each frame stored once. A state counts as one frame.

    A row holds a frame, and the action, reward and termination that led to it. The environments
    take turns to write, so a row also holds `back`: how many rows earlier the previous frame of
    its episode lies. An observation is a stack of an episode's latest frames. The first frame has
    back = 0, so early in an episode the stack is filled with copies of that frame.

    Each row with back > 0 ends a transition, and `ends` lists those rows. Both `rows` and `ends`
    are rings: when one is full, its oldest entry is overwritten.
    """

    def __init__(self, envs: Envs, capacity: int, device: torch.device):
        self.capacity = capacity
        self.output_device = device
        self.stack = envs.single_observation_space.shape[0]
        self.reach = self.stack  # earlier frames that `sample` fetches; more for a multi-step loss

        # Each episode's first frame takes an extra row. If the length is unknown, assume the worst.
        shortest_episode = envs.metadata.get("episode_steps", 1)
        first_frames = capacity // shortest_episode
        # Spare rows keep the earlier frames of the oldest transitions. In one step, an environment
        # writes at most two rows: an episode's last frame, and the next episode's first.
        spare_steps = self.reach + 2  # with a margin
        spare_rows = 2 * envs.num_envs * spare_steps
        self.size = capacity + first_frames + spare_rows

        example_row = {
            "frame": torch.as_tensor(envs.single_observation_space.low[0]),
            "back": torch.tensor(0),
            "action": torch.zeros(envs.single_action_space.shape),
            "reward": torch.tensor(0.0),
            "terminated": torch.tensor(False),
        }
        row_bytes = sum(value.nbytes for value in example_row.values())
        self.device = replay_device(self.size * row_bytes, device)
        self.rows = {
            name: value.new_empty(self.size, *value.shape, device=self.device) for name, value in example_row.items()
        }
        self.ends = torch.zeros(capacity, dtype=torch.long, device=self.device)
        self.row_count = 0  # ever written
        self.transition_count = 0  # ever written
        self.newest = np.zeros(envs.num_envs, np.int64)  # each environment's latest row

    def start(self, obs: np.ndarray, starting: np.ndarray) -> None:
        """Record the first frame of an episode, for each environment where `starting` is true."""
        count = starting.sum()
        self.newest[starting] = self.row_count + np.arange(count)
        rows = {name: torch.zeros(count, *stored.shape[1:]) for name, stored in self.rows.items()}
        rows["frame"] = torch.as_tensor(obs[starting, -1])
        self.append(rows)

    def add(self, action: np.ndarray, reward: np.ndarray, terminated: np.ndarray, next_obs: np.ndarray) -> None:
        """Record one step of every environment."""
        previous = self.newest
        self.newest = self.row_count + np.arange(len(previous))
        rows = {
            "frame": next_obs[:, -1],  # the newest of the stack
            "back": self.newest - previous,
            "action": action,
            "reward": reward,
            "terminated": terminated,
        }
        self.append({name: torch.as_tensor(values) for name, values in rows.items()})

    def append(self, rows: dict[str, Tensor]) -> None:
        """Write rows to both rings. A resume calls this too, with the rows that were saved."""
        index = (self.row_count + torch.arange(len(rows["back"]))) % self.size
        stored_at = index.to(self.device, non_blocking=True)
        for name, values in rows.items():
            stored = self.rows[name]
            stored[stored_at] = values.to(self.device, stored.dtype, non_blocking=True)
        self.row_count += len(index)

        new_ends = index[rows["back"] > 0]
        new_ends = new_ends[-self.capacity :]  # a resume may bring more than the ring holds
        numbers = self.transition_count + torch.arange(len(new_ends), device=self.device)
        self.ends[numbers % self.capacity] = new_ends.to(self.device, non_blocking=True)
        self.transition_count += len(new_ends)

    def sample(self, batch_size: int, rng: torch.Generator) -> Batch:
        """Draw transitions uniformly."""
        available = min(self.transition_count, self.capacity)
        age = torch.randint(available, (batch_size,), generator=rng)  # 0 is the newest
        age = age.to(self.device, non_blocking=True)
        slot = (self.transition_count - 1 - age) % self.capacity
        last_row = self.ends[slot]

        # Walk back from each transition's last row, to the earlier frames of its episode.
        row = last_row
        chain = [row]  # from the oldest frame to the newest
        for _ in range(self.reach):
            row = (row - self.rows["back"][row]) % self.size
            chain.insert(0, row)
        frames = self.read("frame", torch.stack(chain, dim=1))  # (B, reach + 1, ...)
        return Batch(
            obs=frames[:, -self.stack - 1 : -1],  # the stack that ends one frame before the newest
            action=self.read("action", last_row),
            reward=self.read("reward", last_row),
            terminated=self.read("terminated", last_row),
            next_obs=frames[:, -self.stack :],
        )

    def read(self, name: str, index: Tensor) -> Tensor:
        """The same as rows[name][index], but faster, and on the agent's device."""
        values = self.rows[name].index_select(0, index.flatten())
        return values.unflatten(0, index.shape).to(self.output_device, non_blocking=True)


# ------------------------------------------ The update -------------------------------------------


def random_shift(obs: Tensor, most: int, rng: torch.Generator) -> Tensor:
    """Augment the frames: move each stack by up to `most` pixels each way, and repeat the edge."""
    batch_size, _, _, size, _ = obs.shape  # (B, stack, 3, H, W), with H = W
    offsets = torch.randint(-most, most + 1, (2, batch_size, 1), generator=rng)
    dy, dx = offsets.to(obs.device, non_blocking=True)  # each (B, 1)
    pixels = torch.arange(size, device=obs.device)
    y = (pixels + dy).clamp(0, size - 1).view(batch_size, size, 1)  # where each pixel comes from
    x = (pixels + dx).clamp(0, size - 1).view(batch_size, 1, size)
    b = torch.arange(batch_size, device=obs.device).view(batch_size, 1, 1)
    shifted = obs[b, :, :, y, x]  # the indexed axes move to the front: (B, H, W, stack, 3)
    return shifted.permute(0, 3, 4, 1, 2)


def descend(optimizer: Adam, loss: Tensor) -> None:
    """Does the work of zero_grad, backward and step, for this optimiser's weights alone.

    Unlike loss.backward(), it can be compiled, and it spends nothing on other networks' weights.
    """
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    grads = torch.autograd.grad(loss, weights, allow_unused=True)
    for weight, grad in zip(weights, grads, strict=True):
        if grad is None:  # the loss does not depend on this weight
            weight.grad = None
        else:  # fused Adam needs the gradient laid out in memory as the weight is
            weight.grad = torch.empty_like(weight).copy_(grad)
    optimizer.step()


def gradients(network: nn.Module) -> list[Tensor]:
    return [weight.grad for weight in network.parameters() if weight.grad is not None]


class Agent(nn.Module):
    def __init__(self, obs_shape: Shape, action_dim: int, args: Args, device: torch.device):
        super().__init__()
        self.args = args
        self.device = device
        self.action_dim = action_dim
        self.rng = torch.Generator()  # SAC's own random stream, which no method's draws disturb

        latent_dim = args.latent_dim
        learning_rate = args.learning_rate
        norm = normalisation(args)
        if args.isolated:  # the acting agent is plain SAC, so it uses SAC's defaults instead
            latent_dim = 50
            learning_rate = 1e-3
            norm = [nn.LayerNorm(latent_dim)] if args.obs == "pixels" else []
        self.encoder = Encoder(obs_shape, latent_dim, norm, args)
        self.actor = Actor(self.encoder.head, latent_dim, action_dim, args.hidden_dim)
        self.critics = Critics(latent_dim, action_dim, args.hidden_dim)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(args.alpha)))
        # The encoders whose DF is measured. Each key is the suffix of a column in eval.csv.
        self.encoders: dict[str, nn.Module] = {"": self.encoder}

        self.averaged: list[tuple[nn.Module, nn.Module, float]] = []  # (target, online, rate)
        self.target_encoder = self.make_target(self.encoder, args.encoder_tau)
        self.target_critics = self.make_target(self.critics, args.tau)

        if args.isolated:  # the method trains a second encoder, which never acts
            second = Encoder(obs_shape, args.latent_dim, normalisation(args), args)
            second_target = self.make_target(second, args.encoder_tau)
            self.encoders["_isolated"] = second
            self.representation = Representation(second, second_target, action_dim, args)
        else:
            target = self.target_encoder
            self.representation = Representation(self.encoder, target, action_dim, args)

        self.to(device)
        self.eval()  # only `learn` is in train mode, in case you add BatchNorm or dropout
        critic_weights = [*self.encoder.parameters(), *self.critics.parameters()]
        self.optimizers = {
            "critic": Adam(critic_weights, learning_rate, fused=True),
            "actor": Adam(self.actor.parameters(), learning_rate, fused=True),
            "representation": self.representation.optimizer,
        }
        temperature = {"params": [self.log_alpha], "lr": args.alpha_lr, "betas": (0.5, 0.999)}
        self.optimizers["actor"].add_param_group(temperature)

        self.encoder_grads: dict[str, list[Tensor]] = {}  # from each phase, for the log
        self.fast_learn = self.learn  # `main` may put a compiled version of `learn` here

    def make_target(self, online: nn.Module, rate: float) -> nn.Module:
        """A copy of a network, which `update_targets` moves slowly towards it."""
        target = copy.deepcopy(online).requires_grad_(False)
        self.averaged.append((target, online, rate))
        return target

    def draw_eps(self, batch_size: int) -> Tensor:
        """Standard normal noise for the actor, (B, A)."""
        eps = torch.randn((batch_size, self.action_dim), generator=self.rng)
        return eps.to(self.device, non_blocking=True)

    @torch.no_grad()
    def act(self, obs: Tensor | np.ndarray, explore: bool = False) -> Tensor:
        """Actions for a batch of observations. Without `explore`, eps is 0: the mean action."""
        obs = torch.as_tensor(obs).to(self.device).float()
        features = self.encoder.features(obs)
        eps = self.draw_eps(len(obs)) if explore else features.new_zeros(self.action_dim)
        action, _ = self.actor(features, eps)
        return action.cpu()

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """One update. It draws from `self.rng` here, as compiled code cannot use a Generator."""
        if self.args.image_shift:
            obs = random_shift(batch.obs, self.args.image_shift, self.rng)
            next_obs = random_shift(batch.next_obs, self.args.image_shift, self.rng)
            batch = batch._replace(obs=obs, next_obs=next_obs)
        next_eps = self.draw_eps(len(batch.obs))
        eps = self.draw_eps(len(batch.obs))
        return self.fast_learn(batch, next_eps, eps)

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
            next_features = self.encoder.features(batch.next_obs)
            next_action, next_log_prob = self.actor(next_features, next_eps)
            next_z = self.target_encoder(batch.next_obs)
            next_q1, next_q2 = self.target_critics(next_z, next_action)
            next_value = torch.minimum(next_q1, next_q2) - self.log_alpha.exp() * next_log_prob
            goes_on = 1 - batch.terminated.flatten().float()
            target = batch.reward.flatten() + self.args.gamma * (goes_on * next_value)
        q1, q2 = self.critics(self.encoder(batch.obs), batch.action)
        loss = F.mse_loss(q1, target) + F.mse_loss(q2, target)
        descend(self.optimizers["critic"], loss)
        self.encoder_grads["critic"] = gradients(self.encoder)
        return {"critic": loss}

    def update_representation(self, batch: Batch) -> dict[str, Tensor]:
        """One step on J. Adam ignores J's scale, so only the ratios of its coefficients matter."""
        terms = self.representation.losses(batch)
        total = torch.stack([coef * loss for coef, loss in terms.values()]).sum()
        descend(self.optimizers["representation"], total)
        self.encoder_grads["representation"] = gradients(self.representation.encoder)
        return {name: loss for name, (coef, loss) in terms.items()}

    def update_actor(self, batch: Batch, eps: Tensor) -> dict[str, Tensor]:
        """One step for the actor and the temperature α. Neither trains the encoder."""
        with torch.no_grad():
            features = self.encoder.features(batch.obs)
            z = self.encoder.head(features)
        action, log_prob = self.actor(features, eps)
        alpha = self.log_alpha.exp()
        q1, q2 = self.critics(z, action)
        actor_loss = (alpha.detach() * log_prob - torch.minimum(q1, q2)).mean()
        entropy = -log_prob.detach().mean()
        target_entropy = -self.action_dim
        alpha_loss = alpha * (entropy - target_entropy)
        descend(self.optimizers["actor"], actor_loss + alpha_loss)
        return {"actor": actor_loss, "alpha": alpha_loss}

    @torch.no_grad()
    def update_targets(self) -> None:
        for target, online, rate in self.averaged:
            for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                slow.lerp_(fast, rate)  # slow += rate * (fast - slow)


# ------------------------------------------- Training --------------------------------------------

# A checkpoint saves the agent and the replay, but not the variables that `train` sets before its
# loop. If the loop changes one of those, the run cannot be resumed. The names below are exempt,
# because a resumed run can safely start them afresh.
NOT_SAVED = ["step", "saved_step", "done", "returns", "losses", "agent.encoder_grads"]


def updates_due(step: int, args: Args) -> int:
    """How many updates a run has made after `step` steps."""
    if step < args.learning_starts:
        return 0
    first_updates = args.learning_starts  # when the random steps end, one update for each of them
    later_updates = args.replay_ratio * (step - args.learning_starts)
    later_updates = round(later_updates, 6)  # because in floats, 0.29 * 100 is 28.999…
    return first_updates + math.floor(later_updates)


def is_due(frequency: int, earlier_step: int, step: int) -> bool:
    """Whether a multiple of `frequency` has been reached since `earlier_step`."""
    return step // frequency > earlier_step // frequency


@torch.no_grad()
def log(run: Run, agent: Agent, losses: dict[str, Tensor], obs: np.ndarray, step: int) -> None:
    """Write the state of training to TensorBoard."""
    for name, loss in losses.items():
        run.writer.add_scalar(f"losses/{name}", loss, step)
    for phase, grads in agent.encoder_grads.items():
        run.writer.add_scalar(f"norms/{phase}_grad", nn.utils.get_total_norm(grads), step)
    z = agent.encoder(torch.as_tensor(obs, device=agent.device))
    run.writer.add_scalar("norms/latent", z.norm(dim=-1).mean(), step)
    run.writer.add_scalar("charts/alpha", agent.log_alpha.exp(), step)
    run.writer.add_scalar("charts/SPS", run.speed(step), step)  # steps per second


def evaluate(run: Run, agent: Agent, evaluator: Evaluator, step: int) -> None:
    """Play some episodes, and add their return and denoising factor to eval.csv."""
    # With raw=True, it also measures the denoising factor of the observations themselves.
    scores = evaluator(agent.act, agent.encoders, step, raw=True)
    run.record(step, scores)


def film(run: Run, agent: Agent, evaluator: Evaluator, step: int) -> None:
    """Save a video of one episode, if --capture-video is on."""
    evaluator.record(agent.act, run.folder / f"video-{step}.mp4", step)


def train(args: Args, envs: Envs, evaluator: Evaluator, agent: Agent, replay: Replay, run: Run) -> None:
    step = run.first_step  # 0, unless the run is resumed
    saved_step = step
    done = np.ones(args.num_envs, bool)  # which environments need a new episode
    returns = np.zeros(args.num_envs)
    losses: dict[str, Tensor] = {}
    if not run.evaluations:
        evaluate(run, agent, evaluator, step)

    while step < args.total_timesteps:
        run.watch_variables()  # see NOT_SAVED

        # Start new episodes. When all environments reset together, as they do after a resume, we
        # reseed every generator from the seed, the step and an arbitrary label. So a checkpoint does
        # not need the simulator's state.
        if done.all():
            agent.rng.manual_seed(stream_seed(args.seed, "agent", step))
            torch.manual_seed(stream_seed(args.seed, "generator 0", step))  # the method's draws
            obs, _ = envs.reset(seed=stream_seed(args.seed, "environments", step))
            replay.start(obs, done)
        elif done.any():
            obs, _ = envs.reset(options={"reset_mask": done})
            replay.start(obs, done)

        # Take one step in every environment.
        if step < args.learning_starts:
            uniform = torch.rand(args.num_envs, agent.action_dim, generator=agent.rng)
            action = 2 * uniform.numpy() - 1
        else:
            action = agent.act(obs, explore=True).numpy()
        obs, reward, terminated, truncated, _ = envs.step(action)
        replay.add(action, reward, terminated, obs)
        done = terminated | truncated
        previous_step = step
        step += args.num_envs

        # Learn.
        updates = updates_due(step, args) - updates_due(previous_step, args)
        for _ in range(updates):
            batch = replay.sample(args.batch_size, agent.rng)
            losses = agent.update(batch)
        for name, loss in losses.items():
            if not math.isfinite(loss):
                raise RunError(f"A loss is not finite at step {step}: {name}. Lower --learning-rate.")

        # Log, evaluate and save.
        run.bar.update(args.num_envs)
        returns += reward
        if done.any():
            run.writer.add_scalar("charts/episodic_return", returns[done].mean(), step)
            returns[done] = 0
        if losses and is_due(1000, previous_step, step):
            log(run, agent, losses, obs, step)
        if is_due(args.eval_frequency, previous_step, step):
            evaluate(run, agent, evaluator, step)
        if step >= args.total_timesteps:
            break
        # An exact resume needs all episodes to end together. Outside DeepMind Control, they may not.
        can_save = done.all() or not args.is_dmc
        if can_save and is_due(args.checkpoint_frequency, saved_step, step):
            film(run, agent, evaluator, step)
            run.save(step)
            saved_step = step

    if run.evaluations[-1]["step"] < step:
        evaluate(run, agent, evaluator, step)
    film(run, agent, evaluator, step)
    run.save(step)


def main(args: Args) -> Path:
    """Train, resume or evaluate, and return the run's folder."""
    check_args(args)
    with use_device(args) as device, Run(args, METHOD, __file__) as run:
        args = run.args  # a copy; after --load, it has the noise seed of the loaded run
        noise = make_noise(args)
        envs = run.enter_context(closing(make_envs(args, noise)))  # closed when the run ends
        evaluator = run.enter_context(closing(Evaluator(args, noise)))

        # Round the run's length up, so that on DeepMind Control it ends when its episodes do.
        period = args.num_envs * envs.metadata.get("episode_steps", 1)
        args.total_timesteps = math.ceil(args.total_timesteps / period) * period

        replay = Replay(envs, min(args.buffer_size, args.total_timesteps), device)
        torch.manual_seed(stream_seed(args.seed, "weights"))
        obs_shape = envs.single_observation_space.shape
        action_dim = envs.single_action_space.shape[0]
        agent = Agent(obs_shape, action_dim, args, device)
        has_stored_weights = bool(run.source)  # after --load or a resume; they include the filter
        if args.obs_filter != "none" and not has_stored_weights:
            mean, matrix = learn_filter(args, noise, args.obs_filter, args.filter_steps)
            set_filters(agent, mean, matrix)
        agent.fast_learn = accelerate(agent, args, updates_due(args.total_timesteps, args))

        run.open(agent, replay, envs, evaluator, NOT_SAVED)  # loads the checkpoint, if there is one
        train(args, envs, evaluator, agent, replay, run)
    return run.folder


def load_agent(folder: str | Path, device: str = "cpu") -> Agent:
    """A run's trained agent. It needs no environment and no backgrounds."""
    args, weights = read_run(folder, Args)
    obs_shape, action_dim = stored_shapes(folder, weights)
    with torch.random.fork_rng(devices=[]):  # leave the caller's random stream alone
        agent = Agent(obs_shape, action_dim, args, torch.device(device))
    load_weights(agent, folder)
    return agent


# -------------------------------------- Checks of the flags --------------------------------------
# `require` stops with its message unless its condition holds. `args.refuse` stops if one of the
# named flags was changed from its default, since it would have no effect.


def check_method(args: Args) -> None:
    require(args.metric_coef, "--metric-coef 0 turns off MICo's only loss. Raise it, or run sac_continuous.py.")
    args.check_named(positive=["metric_coef", "c_r", "beta"], non_negative=["c_t"])
    require(args.c_t < 1, f"--c-t is {args.c_t}, so the metric is unbounded. Give less than 1.")


def check_args(args: Args) -> None:
    args.check_named(positive=["learning_rate", "tau", "encoder_tau", "alpha", "alpha_lr"])
    args.check_named(positive=["latent_dim", "hidden_dim", "batch_size", "buffer_size", "threads"])
    args.check_named(positive=["replay_ratio", "eval_frequency", "checkpoint_frequency"])
    args.check_named(positive=["filter_steps"])
    args.check_named(non_negative=["total_timesteps", "learning_starts", "gamma", "image_shift"])
    args.at_most(gamma=1, tau=1, encoder_tau=1, hidden_dim=16384, latent_dim=16384)
    args.at_most(image_shift=args.image_size - 1)
    require(args.batch_size <= args.buffer_size, "--buffer-size is below --batch-size. Give a larger buffer.")
    if args.total_timesteps:
        require(
            args.total_timesteps >= args.learning_starts,
            "The run would end before it learns. Raise --total-timesteps to --learning-starts.",
        )
    if args.obs == "pixels":
        args.refuse(["obs_filter"], "with --obs pixels")
    else:
        args.refuse(["image_shift"], "with --obs state")
    if args.obs_filter == "none":
        args.refuse(["filter_steps"], "without --obs-filter")
    check_method(args)


def parse_args(argv: list[str]) -> Args:
    return parse_flags(Args, argv, __doc__)


if __name__ == "__main__":
    with plain_errors():  # a bad flag gives one line, and not a traceback
        main(parse_args(sys.argv[1:]))
