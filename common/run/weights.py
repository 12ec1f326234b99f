"""A checkpoint's weights go only into networks that still compute what they did."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import RunError, require
from .config import from_json, read_config
from .storage import read_tensors


@torch.no_grad()
def witness(agent: Any, obs: Tensor) -> dict[str, Tensor]:
    """A few observations, with the agent's latents and actions for them."""
    with torch.backends.cudnn.flags(enabled=False):  # its convolutions round to 10 bits on a GPU
        latents = {f"latent{name}": net(obs.to(agent.device)).cpu() for name, net in agent.encoders.items()}
        return {"obs": obs.cpu(), **latents, "action": agent.act(obs)}


def read_run(folder: str | Path, kind: Any) -> tuple[Any, dict[str, Tensor]]:
    """A run's flags, as a `kind`, and its weights."""
    return from_json(kind, read_config(folder)["args"]), read_tensors(Path(folder, "checkpoint.pt"))["agent"]


def load_weights(agent: Any, folder: str | Path) -> dict[str, Any]:
    """Give the agent a run's weights, of any method if they fit. Returns the checkpoint."""
    checkpoint = read_tensors(Path(folder, "checkpoint.pt"))
    whose = f"The weights of {folder}, a run of {read_config(folder)['method']},"
    try:
        agent.load_state_dict(checkpoint["agent"])
    except (RuntimeError, KeyError) as error:
        raise RunError(f"{whose} have other shapes. Keep its method, task, noise size and network flags.") from error
    if saved := checkpoint.get("witness"):  # an older release kept none
        now = witness(agent, saved["obs"])
        for name in [name for name in now if name in saved and name != "obs"]:
            same = torch.dist(now[name], saved[name]) <= 1e-3 * saved[name].norm()
            remedy = "Use the script and the flags that trained them, or start a new run"
            require(same, f"{whose} now give another {name}, so the networks have changed. {remedy}.")
    return checkpoint
