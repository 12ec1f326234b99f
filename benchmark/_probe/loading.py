"""Rebuilds a run's agent and noises from its folder."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from _shared import ROOT, import_script

from common import Noise, make_noise, require, stream_seed
from common.backgrounds import same_banks
from common.distractions import list_banks, ood_noise
from common.run.config import read_config
from common.run.storage import read_tensors


class Subject(NamedTuple):
    """A run, ready to be played."""

    module: Any
    args: Any
    agent: Any
    step: int
    noises: dict[str, tuple[list[Noise], Noise]]  # for "ID" and any "OOD": each environment's, and all together


def _find_script(config: dict[str, Any], given: Path | None) -> Path:
    """Of several, the version that made the run."""
    method = config["method"]
    name = f"{method}_continuous.py"
    places = [given] if given else [ROOT / "algos" / name, Path(name), Path(f"{method}.py")]
    found = [place for place in places if place.is_file()]
    require(found, f"The script of {method} is not at {places[0]}. Give its path with --script.")
    return max(found, key=lambda path: hashlib.sha256(path.read_bytes()).hexdigest() == config.get("script_sha256"))


def load(folder: Path, script_path: Path | None, moved: dict[str, str | None]) -> Subject:
    """`moved` has the new paths of any folders of clips."""
    config = read_config(folder)
    module = import_script(_find_script(config, script_path))
    agent = module.load_agent(folder)
    paths = {flag: path for flag, path in moved.items() if path and getattr(agent.args, flag)}
    args = replace(agent.args, **paths, workers=0, capture_video=False)
    noise = make_noise(args)
    noises = {"ID": ([noise], noise)}
    if ood := ood_noise(args, min(args.eval_episodes, 10)):
        noises["OOD"] = ood
    banks = list_banks([each for environments, _ in noises.values() for each in environments])
    changed = f"The backgrounds of {folder} have changed. Give its clips as --background-dir and --eval-background-dir."
    require(same_banks(config.get("backgrounds", []), banks, args.bank_version), changed)
    return Subject(module, args, agent, read_tensors(folder / "checkpoint.pt")["step"], noises)


def untrained(subject: Subject, obs_shape: tuple[int, ...]) -> Any:
    """The agent that a run from scratch began with, behind the run's own filter."""
    torch.manual_seed(stream_seed(subject.args.seed, "weights"))
    agent = subject.module.Agent(obs_shape, subject.agent.action_dim, subject.args, torch.device("cpu"))
    filters = {name: x for name, x in subject.agent.state_dict().items() if name.endswith((".centre", ".filter"))}
    agent.load_state_dict(filters, strict=False)
    return agent
