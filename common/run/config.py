"""Flags, from the command line and to and from a run's config.json."""

import argparse
import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_type_hints

import pydantic
import tyro

from ..errors import RunError, require
from ..flags import spell

FORMAT = 1  # of a run's folder
MACHINE_FLAGS = {"run_dir", "device", "compile", "cuda_graph", "threads", "workers"}  # --load does not inherit these
FREE_FLAGS = MACHINE_FLAGS | {"total_timesteps", "checkpoint_frequency", "keep_replay", "capture_video"}  # on resume
_HELD_BY_WEIGHTS = {"alpha", "obs_filter", "filter_steps"}  # if a script has them


def read_config(folder: str | Path) -> dict[str, Any]:
    try:
        config = json.loads(Path(folder, "config.json").read_bytes())
        require(config["format"] <= FORMAT, f"{folder} was written by a newer release. Upgrade this one.")
        if config.get("backgrounds"):
            config["args"].setdefault("bank_version", _early_bank_version(config))
        return config | {"method": str(config["method"]), "args": dict(config["args"])}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise RunError(f"{folder} has no readable config.json. Give a run's own folder, or restore it.") from error


def _early_bank_version(config: dict[str, Any]) -> int:
    """For a run from before that was recorded. Version 1 also kept no fingerprints of its clips."""
    source = config.get("loaded", {})
    if source.get("backgrounds", [])[:1] == config["backgrounds"][:1]:  # then that run drew the bank
        return _early_bank_version(source)
    return 2 if "clips" in config else 1


def flags_of(args: Any) -> dict[str, Any]:
    return {field.name: getattr(args, field.name) for field in fields(args) if field.init}


def changes(old: Any, new: Any) -> dict[str, Any]:
    """The flags whose values differ, with the new values. Comparing the text too lets NaN equal itself."""
    before = flags_of(old)
    return {name: now for name, now in flags_of(new).items() if now != before[name] and repr(now) != repr(before[name])}


def from_json(kind: Any, saved: dict[str, Any]) -> Any:
    """Saved flags, with the types that JSON lost, such as a tuple's. A missing flag takes its default."""
    types = get_type_hints(kind)
    flags = {}
    for name in flags_of(kind()).keys() & saved.keys():
        try:
            flags[name] = pydantic.TypeAdapter(types[name] | None).validate_python(saved[name])
        except (pydantic.ValidationError, pydantic.PydanticUserError) as error:
            raise RunError(
                f"config.json cannot hold {spell(name)} {saved[name]} as {types[name]}. "
                "Give that flag a plain type that fits, such as float, str, Path, an Enum or a tuple of them."
            ) from error
    return kind(**flags)


def to_json(args: Any) -> dict[str, Any]:
    """Refuses a flag that would not come back as it is."""
    adapter: Any = pydantic.TypeAdapter(Any, config=pydantic.ConfigDict(ser_json_inf_nan="constants"))
    saved = adapter.dump_python(flags_of(args), mode="json", fallback=str)
    for name in changes(from_json(type(args), saved), args):
        raise RunError(f"{spell(name)} would come back from config.json changed. Give that flag an exact, plain type.")
    return saved


def parse_flags(kind: Any, argv: list[str], description: str | None) -> Any:
    """Typed flags override those of a --load run. The rest take their defaults, which may depend on both."""
    config = _config_to_load(kind, argv)
    defaults = from_json(kind, config["args"]) if config else kind()
    parsed = tyro.cli(kind, args=argv, default=defaults, description=description)

    words = {word.partition("=")[0].replace("_", "-") for word in argv}
    typed = changes(defaults, parsed)
    for name, value in flags_of(parsed).items():
        if spell(name) in words or spell(f"no_{name}") in words:  # though perhaps at its default
            typed[name] = value
    inherited = _inherited(defaults, config["method"], typed) if config else {}
    return kind(**inherited | typed)


def _config_to_load(kind: Any, argv: list[str]) -> dict[str, Any] | None:
    paths = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    paths.add_argument("--load")
    paths.add_argument("--run-dir", "--run_dir")
    given = kind(**vars(paths.parse_known_args(argv)[0]))
    if not given.load:
        return None
    has_begun = given.run_dir and Path(given.run_dir, "config.json").exists()  # then it no longer needs its source
    return read_config(given.run_dir if has_begun else given.load)


def _inherited(loaded: Any, method: str, typed: dict[str, Any]) -> dict[str, Any]:
    kind = type(loaded)
    merged = replace(loaded, **typed)
    for name in _HELD_BY_WEIGHTS & changes(loaded, merged).keys():
        raise RunError(f"{spell(name)} has no effect with --load, whose weights hold it. Leave it out.")
    dropped = {*MACHINE_FLAGS, *merged.unused(), "bank_version"}
    if method != kind.exp_name:  # another script's run
        dropped.add("exp_name")
    if (merged.env_id, merged.action_repeat) != (loaded.env_id, loaded.action_repeat):
        defaults_that_follow_the_task = changes(kind(), kind(env_id="AnyOther-v0"))
        dropped |= defaults_that_follow_the_task.keys() - {"env_id"}
    return {name: value for name, value in flags_of(loaded).items() if name not in dropped}
