"""Rebuilds a run's agent and noises from its folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from _stored import load_stored

from common import Noise, make_noise, require, stream_seed
from common.backgrounds import same_banks
from common.distractions import list_banks, ood_noise
from common.flags import SCENE_KINDS
from common.run.config import read_config


class Subject(NamedTuple):
    """A run, ready to be played."""

    module: Any
    args: Any
    agent: Any
    step: int
    noises: dict[str, tuple[list[Noise], Noise]]  # for "ID" and any "OOD": each environment's, and all together


def load(folder: Path, script_path: Path | None, moved: dict[str, str | None]) -> Subject:
    """`moved` has the new paths of any folders of clips."""
    module, agent, step = load_stored(folder, script_path)
    paths = {flag: path for flag, path in moved.items() if path and getattr(agent.args, flag)}
    args = replace(agent.args, **paths, workers=0, capture_video=False)
    noise = make_noise(args)
    noises = {"ID": ([noise], noise)}
    if ood := ood_noise(args, min(args.eval_episodes, 10)):
        noises["OOD"] = ood
    banks = list_banks([each for environments, _ in noises.values() for each in environments])
    require(
        same_banks(read_config(folder).get("backgrounds", []), banks, args.bank_version),
        f"The backgrounds of {folder} have changed. Give its clips as --background-dir and --eval-background-dir.",
    )
    if args.ood_kind in SCENE_KINDS:  # which cannot be put on the probe's shared frames
        del noises["OOD"]
    return Subject(module, args, agent, step, noises)


def untrained(subject: Subject, obs_shape: tuple[int, ...]) -> Any:
    """The agent that a run from scratch began with, behind the run's own filter."""
    torch.manual_seed(stream_seed(subject.args.seed, "weights"))
    agent = subject.module.Agent(obs_shape, subject.agent.action_dim, subject.args, torch.device("cpu"))
    filters = {name: x for name, x in subject.agent.state_dict().items() if name.endswith((".centre", ".filter"))}
    agent.load_state_dict(filters, strict=False)
    return agent
