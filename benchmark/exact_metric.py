"""Train each script's own metric loss on a small MDP, and compare the learned distances with exact ones.

Six states form a chain: s steps to s - 1, and 0 stays. An observation is the one-hot state and four noise values.
Rewards grow with s, so the exact metric is that of points on a line, which a sphere can hold.
"""

from pathlib import Path

import numpy as np
import torch
import tyro
from _shared import METHODS, colour, script
from matplotlib.figure import Figure

_SUCCESSOR = np.array([0, 0, 1, 2, 3, 4])
_REWARD = np.array([0, 0.3, 0.4, 0.7, 0.8, 1])
_REWARD_SCALE = {"mico": 0.15, "simsr": 0.4}  # MICo's angles reach 0.1π, and cosine distances must fit on a sphere
_C_T = 0.5


def _exact(method: str) -> np.ndarray:
    """The fixed point of d = d_R + c_T d(successors): RDBC's own for RDBC, else the bisimulation metric."""
    gap = _REWARD_SCALE.get(method, 1) * np.abs(_REWARD[:, None] - _REWARD)
    d_r = 0.5 * gap**2 if method == "rdbc" else gap
    distance = np.zeros_like(gap)
    for _ in range(60):
        distance = d_r + _C_T * distance[np.ix_(_SUCCESSOR, _SUCCESSOR)]
    return distance


def _observe(states: torch.Tensor) -> torch.Tensor:
    return torch.cat([torch.eye(6)[states], 0.5 * torch.randn(len(states), 4)], dim=-1)[:, None]


def _learned(method: str, with_zp: bool = False, updates: int = 3000) -> np.ndarray:
    """The isolated encoder's distance between each two states, averaged over the noise."""
    module = script(method)
    flags = ["--isolated", "--c-t", str(_C_T)]
    if with_zp:
        flags.append("--isolated-zp")
    if method in ("dbc", "rdbc", "rap"):
        flags += ["--reward-range", "100"]  # RDBC's ball, an L1 norm over 50 coordinates, must be able to hold z
    args = module.parse_args(flags)
    torch.manual_seed(0)
    agent = module.Agent((1, 10), 1, args, torch.device("cpu"))
    rewards = torch.tensor(_REWARD_SCALE.get(method, 1) * _REWARD, dtype=torch.float32)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(agent.optimizers["representation"], updates)  # to settle
    for _ in range(updates):
        states = torch.randint(6, (128,))
        next_obs = _observe(torch.from_numpy(_SUCCESSOR)[states])
        agent.update_representation(
            module.Batch(_observe(states), torch.zeros(128, 1), rewards[states], None, next_obs)
        )
        agent.update_targets()
        schedule.step()
    with torch.no_grad():
        z, other = agent.representation.encoder(_observe(torch.arange(6).repeat(200))).view(2, 100, 6, -1)
        z, other = torch.broadcast_tensors(z[:, :, None], other[:, None])
        return module.distance(z, other, *([args.beta] if hasattr(args, "beta") else [])).mean(0).numpy()


def _main(out: Path = Path("exact_metric.png"), updates: int = 3000) -> None:
    torch.set_num_threads(1)
    figure = Figure((12.5, 5.4), layout="constrained")
    for method, column in zip(METHODS[2:], figure.subplots(2, 5).T, strict=True):
        exact = _exact(method)
        for with_zp, axes in zip([False, True], column, strict=True):
            if with_zp and method == "mico":
                axes.text(0.5, 0.5, "MICo has no ZP", ha="center")
                axes.axis("off")
                continue
            learned = _learned(method, with_zp, updates)
            error = np.abs(learned - exact).max() / exact.max()
            title = f"{method}{' + ZP' * with_zp}: gap {error:.1%}"
            print(title, flush=True)
            axes.plot([0, exact.max()], [0, exact.max()], color="0.7")
            axes.scatter(exact, learned, s=16, color=colour(method), zorder=2)
            reference = "bisimulation metric" if method in ("dbc", "rap") else "exact fixed point"
            axes.set(title=title, xlabel=reference, ylabel="learned distance")
    figure.savefig(out, dpi=80)
    print(f"Wrote {out}")


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
