"""Flags of any type, from the command line and to and from JSON, for a subclass of EnvArgs."""

import warnings
from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_type_hints

import pydantic
import tyro

from .flags import RunError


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
    adapter: Any = pydantic.TypeAdapter(Any, config=pydantic.ConfigDict(ser_json_inf_nan="constants"))
    return adapter.dump_python(args, mode="json", fallback=str)


def from_json(kind: Any, config: dict[str, Any], known: Any = None) -> Any:
    """A config's flags, with the types that JSON lost, such as a tuple's. A missing flag takes its default.

    Where a saved flag matches that of `known`, or else the default, it takes that very value, whatever its type.
    """
    known = known or kind()
    as_json = to_json(known)
    types = get_type_hints(kind)
    flags = {}
    for name, value in flags_of(known).items():
        try:
            if name in config["args"]:
                saved = config["args"][name]
                if saved != as_json[name]:
                    value = None if saved is None else pydantic.TypeAdapter(types[name]).validate_python(saved)
                flags[name] = value
        except (LookupError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            raise RunError(f"config.json has no {name} of type {types[name]}. Restore it, or mend Args.") from error
    return kind(**flags)
