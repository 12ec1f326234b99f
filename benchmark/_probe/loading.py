"""Rebuilds a run's agent and noises from its folder."""

import hashlib
import importlib.util
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from _report.folders import read_config
from _shared import ROOT

from common import Background, Noise, RunError, load_tensors, parsing, require, stream_seed
from common._errors import warn
from common.evaluation import ood_noise


class Subject(NamedTuple):
    """A run, ready to be played."""

    config: dict[str, Any]
    module: Any
    args: Any
    checkpoint: dict[str, Any]
    noises: dict[str, tuple[list[Noise], Noise]]  # for "ID" and any "OOD": each environment's, and all together


def _import_script(config: dict[str, Any], given: Path | None) -> Any:
    method = config["method"]
    name = f"{method}_continuous.py"
    places = [given] if given else [ROOT / "algos" / name, Path(name), Path(f"{method}.py")]
    found = {hashlib.sha256(place.read_bytes()).hexdigest(): place for place in reversed(places) if place.is_file()}
    require(found, f"The script of {method} is not at {places[0]}. Give its path with --script.")
    path = found.get(config.get("script_sha256", "")) or next(place for place in places if place.is_file())
    if config.get("script_sha256") not in found:
        warn(f"another version of {path} made this run. If its networks differed, give that one with --script.")
    sys.path.append(str(path.resolve().parent))  # for what it imports
    spec: Any = importlib.util.spec_from_file_location(f"probed_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def require_run(folder: Path) -> dict[str, Any]:
    """Returns its config."""
    try:
        config = read_config(folder)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise RunError(f"{folder} has no config.json that this release can read. Give a run's own folder.") from error
    missing = f"{folder} has no checkpoint.pt, so there is no encoder to probe. Give the folder that the run wrote."
    require((folder / "checkpoint.pt").exists(), missing)
    return config


def load(folder: Path, script_path: Path | None, moved: dict[str, str | None]) -> Subject:
    """`moved` has the new paths of any folders of clips."""
    config = require_run(folder)
    module = _import_script(config, script_path)
    args = parsing.from_json(module.Args, config)
    paths = {flag: path for flag, path in moved.items() if path and getattr(args, flag)}
    args = replace(args, **paths, run_dir=str(folder), load=None, workers=0, capture_video=False)
    noise = module.make_noise(args)
    count = min(args.eval_episodes, 10)
    noises = {"ID": ([noise] * 10, noise)}
    if ood := ood_noise(args, count):
        noises["OOD"] = ood
    banks = [each.sha256() for each in [noise, *(ood[0] if ood else [])] if isinstance(each, Background)]
    changed = f"The backgrounds of {folder} have changed. Give its clips as --background-dir and --eval-background-dir."
    require(banks == [bank["sha256"] for bank in config.get("backgrounds", [])], changed)
    return Subject(config, module, args, load_tensors(folder / "checkpoint.pt"), noises)


def build_agent(subject: Subject, obs_shape: tuple[int, ...], action_dim: int, trained: bool) -> Any:
    """Untrained, it has the weights that the run began with, behind the run's own filter."""
    torch.manual_seed(stream_seed(subject.args.seed, "weights"))
    agent = subject.module.Agent(obs_shape, action_dim, subject.args, torch.device("cpu"))
    weights = subject.checkpoint["agent"]
    if not trained:
        weights = {name: value for name, value in weights.items() if name.endswith((".centre", ".filter"))}
    try:
        agent.load_state_dict(weights, strict=trained)
    except RuntimeError as error:
        raise RunError(f"The weights do not fit {subject.module.__file__}. Give the run's own --script.") from error
    return agent.eval()
