"""A checkpoint's weights go only into networks that still compute what they did."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..contract import AnyAgent
from ..errors import RunError
from ..flags import EnvArgs
from .config import from_json, read_config
from .storage import read_tensors


@torch.no_grad()
def witness(agent: AnyAgent, obs: Tensor) -> dict[str, Tensor]:
    """A few observations, with the agent's latents and actions for them."""
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False  # its convolutions round to 10 bits on a GPU
    try:
        latents = {f"latent{name}": encoder(obs.to(agent.device)).cpu() for name, encoder in agent.encoders.items()}
        return {"obs": obs.cpu(), **latents, "action": agent.act(obs)}
    finally:
        torch.backends.cudnn.enabled = was_enabled


def read_run(folder: str | Path, kind: Any) -> tuple[Any, dict[str, Tensor]]:
    """A run's flags, as a `kind`, and its weights."""
    return from_json(kind, read_config(folder)["args"]), read_tensors(Path(folder, "checkpoint.pt"))["agent"]


def stored_shapes(folder: str | Path, weights: dict[str, Tensor]) -> tuple[tuple[int, ...], int]:
    """The shape of a run's observations, and the size of its actions."""
    config = read_config(folder)
    if "shapes" in config:
        return tuple(config["shapes"]["obs"]), config["shapes"]["action"][0]

    # Before release 0.5 they were not recorded, but they follow from the flags and the weights.
    args = from_json(EnvArgs, config["args"])
    actor_outputs = [weight for name, weight in weights.items() if name.startswith("actor.")][-1]
    action_dim = len(actor_outputs) // 2  # a mean and a standard deviation for each
    if args.obs == "pixels":
        return (args.frame_stack, 3, args.image_size, args.image_size), action_dim
    matrices = [weight for name, weight in weights.items() if name.startswith("encoder.body") and weight.ndim > 1]
    return (1, matrices[0].shape[1]), action_dim


def _migrate(weights: dict[str, Tensor], agent: AnyAgent) -> dict[str, Tensor]:
    """Before release 0.5, an encoder held its filter itself, and not in an input module."""
    wanted = agent.state_dict()
    for name in [name for name in weights if name not in wanted]:
        encoder, _, part = name.rpartition(".")
        if f"{encoder}.input.{part}" in wanted:
            weights[f"{encoder}.input.{part}"] = weights.pop(name)
    return weights


def load_weights(agent: AnyAgent, folder: str | Path) -> dict[str, Any]:
    """Give the agent a run's weights, of any method if they fit. Returns the checkpoint."""
    checkpoint = read_tensors(Path(folder, "checkpoint.pt"))
    method = read_config(folder)["method"]
    try:
        agent.load_state_dict(_migrate(checkpoint["agent"], agent))
    except (RuntimeError, KeyError) as error:
        raise RunError(
            f"The weights of {folder}, a run of {method}, have other shapes. "
            "Keep its method, task, noise size and network flags."
        ) from error

    then = checkpoint.get("witness")  # which older releases did not keep
    if not then:
        return checkpoint
    now = witness(agent, then["obs"])
    for name in [name for name in now if name in then and name != "obs"]:
        if not torch.dist(now[name], then[name]) <= 1e-3 * then[name].norm():
            raise RunError(
                f"The weights of {folder}, a run of {method}, now give another {name}, so the networks have changed. "
                "Use the script and the flags that trained them, or start a new run. Any running statistic that the "
                "networks use must be a buffer: see register_buffer."
            )
    return checkpoint
