"""Describes a run by four labels. Only runs that agree in all four are pooled.

They are its `agent` (name and non-default flags), its task, its noise `setting`, and its `protocol` (observations,
length and non-default environment flags).
"""

import contextlib
import functools
import itertools
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from _shared import METHODS, ROOT, script

from common import EnvArgs, RunError
from common.flags import SCENE_KINDS
from common.run.config import FREE_FLAGS, from_json, read_config
from common.source import file_hash

from .folders import FULL_LENGTH, printable

_OOD_FLAGS = {"eval_noise", "eval_noise_mean", "eval_noise_std"}
_NOISE_FLAGS = {"noise_mean", "noise_correlation", "projection_std", "num_bodies", "background_frames", "noise_seed"}
_SCENE_FLAGS = {"noise_scale", "noise_dynamic"}
_NOISE_FLAGS |= _OOD_FLAGS | _SCENE_FLAGS
_FOLDER_FLAGS = ("background_dir", "eval_background_dir")
_PROTOCOL_FLAGS = {field.name for field in fields(EnvArgs)} - _NOISE_FLAGS - {*_FOLDER_FLAGS} | {"eval_frequency"}
_VIEW_FLAGS = {"camera", "shadow_size"}
_TASK_FLAGS = _NOISE_FLAGS - _OOD_FLAGS | _VIEW_FLAGS | {"action_repeat", "image_size", "frame_stack"}  # of the problem
_NO_SETTING = FREE_FLAGS | {"bank_version", "seed", "exp_name", "env_id", "obs", "noise", "noise_std", "noise_dim"}


@functools.cache
def _defaults(method: str, env_id: str, obs: str) -> dict[str, Any]:
    module = script(method if method in METHODS else "sac")
    return {"isolated": False} | asdict(module.Args(env_id=env_id, obs=obs))


def _spell(flags: dict[str, Any]) -> str:
    words = []
    for name, value in sorted(flags.items()):
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words.append(f"--{flag} {printable(value)}")
    return " ".join(words)


def setting_name(obs: str, noise: str, std: float, dim: float, extra: str = "") -> str:
    size = ""
    if noise in ("gaussian", "projection"):
        size = f" σ={std:g} m={dim:g}" if obs == "state" else f" σ={std:g}"
    return f"{noise}{size} {extra}".strip()


def noise_details(args: dict[str, Any], flags: dict[str, Any]) -> str:
    """What follows a noise's name: a scene's scale, as in "camera 0.1", and then any other `flags`."""
    if args["noise"] not in SCENE_KINDS:
        return _spell(flags)
    words = [f"{args['noise_scale']:g}"]
    if args["noise_dynamic"]:
        words.append("dynamic")
    words.append(_spell({name: value for name, value in flags.items() if name not in _SCENE_FLAGS}))
    return " ".join(words).strip()


def _current_script(method: str, recorded_path: str) -> str | None:
    """The hash of the script that made a run, as that file is now. If it is gone, that of the one in algos/."""
    for path in (Path(recorded_path), ROOT / "algos" / f"{method}_continuous.py"):
        if path.is_file():
            return file_hash(path)
    return None


def describe(config: dict[str, Any]) -> dict[str, Any]:
    """What one config says. `label` completes it, once all runs are known."""
    method, given = str(config["method"]), config["args"]
    defaults = _defaults(method, given["env_id"], given["obs"])
    args = defaults | {"exp_name": method} | given
    if args.get("reward_range") and EnvArgs(args["env_id"]).is_dmc:  # there, its default is the action repeat
        defaults = defaults | {"reward_range": args["action_repeat"]}
    run = {name: args[name] for name in ("env_id", "obs", "noise", "noise_std", "noise_dim", "seed")}
    run |= {"method": printable(method), "name": printable(args["exp_name"]), "steps": int(args["total_timesteps"])}
    run["args"] = args
    idle = _NO_SETTING | (_VIEW_FLAGS if args["obs"] == "state" else set())  # on state, those change only a film
    run["changed"] = {k: v for k, v in args.items() if k not in idle and (k not in defaults or v != defaults[k])}
    run["own"] = set(args) - set(defaults)
    run["clips"] = {flag: clips for flag, clips in zip(_FOLDER_FLAGS, config.get("clips", []), strict=False) if clips}
    legs = [config, *config.get("resumed", [])]
    run["script"] = " ".join(dict.fromkeys(leg.get("script_sha256", "") for leg in legs))
    drawn_by = [leg.get("versions", {}).get("mujoco", "") for leg in legs if args["obs"] == "pixels"]
    run["mujoco"] = " ".join(version.rpartition(".")[0] for version in drawn_by)  # a minor version may change frames
    run["bank"] = str(args["bank_version"]) if args["background_dir"] else ""
    current = _current_script(method, config.get("script", ""))
    run["outdated"] = current is not None and run["script"] not in ("", current)
    return run | _training(config, run)


def _noise_seed(run: dict[str, Any]) -> int:
    return run["args"]["seed"] if run["args"]["noise_seed"] is None else run["args"]["noise_seed"]


def _training(config: dict[str, Any], run: dict[str, Any]) -> dict[str, Any]:
    """For a --load run: how its source was trained, in place of its path."""
    source = config.get("loaded")
    if source is None and run["args"]["load"]:
        with contextlib.suppress(RunError):  # an older config holds only the path
            source = read_config(run["args"]["load"])
    if source is None:
        return {"training": "[from a run that is gone]", "seed": 0} if run["args"]["load"] else {"training": ""}
    before = describe(source)
    del run["changed"]["load"]
    run["changed"].pop("noise_seed", None)
    differing = {name: value for name, value in before["args"].items() if value != run["args"].get(name, value)}
    hidden = {*_NO_SETTING, *_FOLDER_FLAGS, *_OOD_FLAGS, "load", "noise_seed"} - {"env_id", "exp_name"}
    without_effect = from_json(EnvArgs, before["args"] | {"eval_noise": None}).unused().keys()
    shown = {name: value for name, value in differing.items() if name not in hidden | without_effect}
    flags = noise_details(before["args"], shown)
    if before["args"]["background_dir"] and run["args"]["background_dir"]:
        clips = [each["clips"].get("background_dir", each["args"]["background_dir"]) for each in (before, run)]
        if clips[0] != clips[1]:
            flags += f" from the clips in {printable(Path(before['args']['background_dir']).name)}"
    if "noise_seed" not in without_effect and _noise_seed(before) != _noise_seed(run):
        flags += " with another matrix" if before["noise"] == "projection" else " with another bank"
    if before["method"] != run["method"]:
        flags += f" by {before['method']}"
    setting = setting_name(before["obs"], before["noise"], before["noise_std"], before["noise_dim"], flags.strip())
    training = f"[trained on {setting}, {source.get('step', before['steps']):,} steps] {before['training']}"
    return {"training": training.strip(), "seed": before["seed"]}  # what one agent gives rise to is one seed


def _merge_copied_folders(runs: list[dict[str, Any]]) -> None:
    """Copies of one folder of clips, as on each node's own disk, go by the first of their paths."""
    paths: dict[str, str] = {}
    first: dict[str, str] = {}
    for run in runs:
        for flag, fingerprint in run["clips"].items():
            path = run["changed"][flag]
            reused = path in first.values()  # for other clips
            paths.setdefault(path, first.setdefault(fingerprint, f"{path} ({fingerprint[:6]})" if reused else path))
    for run in runs:
        for flag in run["changed"].keys() & _FOLDER_FLAGS:
            path = run["changed"][flag]
            run["changed"][flag] = first[run["clips"][flag]] if flag in run["clips"] else paths.get(path, path)


def _shorten_folders(runs: list[dict[str, Any]]) -> None:
    """Of each folder of clips, keep only as much of the path's end as tells it from the others."""
    paths = {run["changed"][flag] for run in runs for flag in run["changed"].keys() & _FOLDER_FLAGS}
    for length in itertools.count(1):
        names = {path: str(Path(*Path(path).parts[-length:])) for path in paths}
        if len(set(names.values())) == len(paths) or all(length >= len(Path(path).parts) for path in paths):
            break
    for run in runs:
        for flag in run["changed"].keys() & _FOLDER_FLAGS:
            run["changed"][flag] = names[run["changed"][flag]]


def _obstacles(run: dict[str, Any]) -> str:
    """What, besides its task, setting and length, keeps a run from being compared with the paper."""
    found = [_spell({flag: value}) for flag, value in run["changed"].items() if flag in _TASK_FLAGS]
    if run["args"]["load"]:
        found.append("its start from loaded weights")
    return "; ".join(found)


def label(runs: list[dict[str, Any]]) -> None:
    """Name each run's agent, setting and protocol. Flags with no known default are shown only where they vary."""
    _merge_copied_folders(runs)
    _shorten_folders(runs)
    spelt = pd.DataFrame([run["changed"] for run in runs], dtype=object).map(repr)
    by_noise, by_method = (spelt.groupby(np.array([run[key] for run in runs])).nunique() for key in ("noise", "method"))
    by_noise = by_noise.clip(lower=spelt.where(spelt != "nan").nunique(), axis=1)  # other noises' clips count too
    for run in runs:
        noise, protocol, flags = {}, {}, {}
        for flag, value in run["changed"].items():
            if flag in _NOISE_FLAGS or (flag in _FOLDER_FLAGS and by_noise.at[run["noise"], flag] > 1):
                noise[flag] = value
            elif flag in _PROTOCOL_FLAGS:
                protocol[flag] = value
            elif flag not in _FOLDER_FLAGS and (flag not in run["own"] or by_method.at[run["method"], flag] > 1):
                flags[flag] = value
        run["agent_flags"] = flags
        plain = ("method", "obs", "noise", "noise_std", "noise_dim", "steps", "training")
        run["terms"] = {key: run[key] for key in plain} | noise | protocol | flags  # all but its task and its seed
        run["terms"] |= {} if run["name"] == run["method"] else {"exp_name": run["name"]}
        run["flags"] = _spell(flags)
        run["extra"] = noise_details(run["args"], noise)
        run["protocol_flags"] = _spell(protocol)
        run["isolated"] = bool(run["changed"].get("isolated"))
        run["full_label"] = _agent(run, flags)
        run["setting"] = setting_name(run["obs"], run["noise"], run["noise_std"], run["noise_dim"], run["extra"])
        run["protocol"] = f"{run['obs']}, {run['steps']:,} steps {run['protocol_flags']}".strip()
        run["obstacles"] = _obstacles(run)
        at_defaults = run["changed"].keys() <= {*_FOLDER_FLAGS, *_OOD_FLAGS}
        run["as_published"] = at_defaults and not run["obstacles"] and run["steps"] == FULL_LENGTH
    shared = _shared_flags(runs)
    for run in runs:
        run["shared"] = _spell(shared)
        run["agent"] = _agent(run, {flag: value for flag, value in run["agent_flags"].items() if flag not in shared})


def _agent(run: dict[str, Any], flags: dict[str, Any]) -> str:
    name = run["name"] if run["name"] == run["method"] else f"{run['name']} ({run['method']})"
    filtered = f"(+{run['args']['filter_steps']:,} steps)" if "obs_filter" in run["agent_flags"] else ""
    return " ".join(filter(None, [name, _spell(flags), filtered, run["training"]]))


def _shared_flags(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """What several agents all have, and so need not repeat. --isolated stays, since it changes what a score means."""
    if len({run["full_label"] for run in runs}) < 2:
        return {}
    offered = [each for each in runs[0]["agent_flags"].items() if each[0] != "isolated"]
    return dict(each for each in offered if all(each in run["agent_flags"].items() for run in runs))
