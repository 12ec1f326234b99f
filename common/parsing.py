"""Flags of any type, from the command line and to and from JSON, for a subclass of EnvArgs."""

import json
import re
import warnings
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_type_hints

import pydantic
import tyro

from ._errors import RunError

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # in the text of a function, where it differs from process to process


def flags_of(args: Any) -> dict[str, Any]:
    return {field.name: getattr(args, field.name) for field in fields(args) if field.init}


def changes(old: Any, new: Any) -> dict[str, Any]:
    """The flags whose values differ, with the new values. Comparing the text too lets NaN equal itself."""
    before = flags_of(old)
    return {name: now for name, now in flags_of(new).items() if now != before[name] and repr(now) != repr(before[name])}


def parse(kind: Any, argv: list[str], description: str | None, inherit: Callable[[dict], dict]) -> Any:
    """Typed flags override what `inherit` makes of them, and the rest take defaults that may depend on both."""
    typed: dict[str, Any] = {}
    while True:  # a typed flag shows once it differs from its default, so parse again until no other does
        args = kind(**(inherit(typed) | typed))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*the default value `None`")  # an AUTO that this setting leaves open
            found = changes(args, tyro.cli(kind, args=argv, default=args, description=description))
        if found.keys() <= typed.keys():
            return args
        typed = found | typed


def to_json(args: Any) -> dict[str, Any]:
    """What JSON has no form for, such as a device or a function, is kept as its text."""
    adapter: Any = pydantic.TypeAdapter(Any, config=pydantic.ConfigDict(ser_json_inf_nan="constants"))
    return adapter.dump_python(args, mode="json", fallback=lambda value: _ADDRESS.sub("", str(value)))


def from_json(kind: Any, config: dict[str, Any], known: Any = None) -> Any:
    """A config's flags, with the types that JSON lost, such as a tuple's. A missing flag takes its default.

    Where a saved flag matches that of `known`, or else the default, it takes that very value, whatever its type.
    """
    types = get_type_hints(kind)
    flags = {}
    for name, value in flags_of(known or kind()).items():
        try:
            if name in config["args"]:
                flags[name] = _restore(types[name], config["args"][name], value)
        except (LookupError, TypeError, ValueError, RuntimeError, SystemExit) as error:
            raise RunError(f"config.json has no {name} of type {types[name]}. Restore it, or mend Args.") from error
    return kind(**flags)


def _restore(kind: Any, saved: Any, known: Any) -> Any:
    for candidate in (known, None, *get_args(kind)):  # a Literal's arguments are its choices
        if json.dumps(to_json(candidate)) == _ADDRESS.sub("", json.dumps(saved)):
            return candidate
    if is_dataclass(kind):
        return from_json(kind, {"args": saved}, known)
    try:
        return pydantic.TypeAdapter(kind).validate_python(saved)
    except pydantic.PydanticUserError:  # a type that only tyro knows
        words = saved if isinstance(saved, list) else [saved]
        return tyro.cli(kind, args=list(map(str, words)), console_outputs=False)
