"""What lies inside a Python object. Whatever is not known here to be transparent is taken to hide a changing value."""

import dis
import enum
import functools
import os
import random
import re
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

_TOOLS = (__package__, "_timing")  # these wrap an update, and hold nothing that it computes with
_CONSTANTS = (
    *(type(None), int, float, complex, str, bytes, range, slice, enum.Enum, PurePath, re.Pattern, types.EllipsisType),
    *(np.generic, np.dtype, np.ufunc, type(np.mean), torch.dtype, torch.device, torch.layout, torch.memory_format),
    *(torch.finfo, types.GenericAlias, types.UnionType, types.MethodDescriptorType, types.WrapperDescriptorType),
)
PICKLED = (np.ndarray, np.random.Generator, np.random.RandomState, random.Random, set)  # compared by a snapshot
_HELD = {  # where the interpreter's own types keep what they hold
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    types.CellType: ("cell_contents",),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(abs)): ("__wrapped__",),
    functools.cached_property: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class _Attributes(Mapping):
    """A live view of attributes that lie in no __dict__."""

    def __init__(self, owner: Any, names: Any):
        self._owner = owner
        self._names = list(names)

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._owner, name)
        except (AttributeError, ValueError):  # an empty slot or cell
            return None

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@functools.cache
def _names(code: types.CodeType) -> set[str]:
    nested = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}.union(*nested)


class _Globals(_Attributes):
    """A live view of the globals that a function mentions."""

    def __init__(self, function: types.FunctionType):
        super().__init__(function.__globals__, sorted(_names(function.__code__) & function.__globals__.keys()))

    def __getitem__(self, name: str) -> Any:
        return self._owner.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._owner[name] = value


@functools.cache
def _installed(folder: Path) -> set[str]:
    """The top-level names that pip put in a folder, as with --target."""
    lines = [line for record in folder.glob("*.dist-info/RECORD") for line in record.read_text().splitlines()]
    return {re.split(r"[/.,]", line)[0] for line in lines}


@functools.cache
def _is_library(package: str, file: str | None) -> bool:
    if package in {"torch", "numpy", "common", *_TOOLS} or file is None or not os.path.isabs(file):
        return True
    if file.startswith(os.path.dirname(os.__file__) + os.sep) or re.search(r"\b(site|dist)-packages\b", file):
        return True
    return any(package in _installed(folder) for folder in Path(file).parents)


def _is_users(module: str | None, script: str) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module == script or not _is_library(str(module).partition(".")[0], file)


def _is_plain(kind: type) -> bool:
    """Whether the class is written in Python, so that its attributes are all that it keeps."""
    heap, immutable = 1 << 9, 1 << 8  # CPython's type flags
    in_python = kind.__flags__ & heap and not kind.__flags__ & immutable
    return bool(in_python) and not isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def containers(value: Any, script: str) -> list[Any] | None:
    """The mappings and sequences that hold all of a value's state, or None if that is out of sight."""
    kind = type(value)
    if isinstance(value, _CONSTANTS) or kind.__module__.partition(".")[0] in ("typing", "logging", *_TOOLS):
        return []
    if isinstance(value, types.ModuleType):
        return [vars(value)] if _is_users(value.__name__, script) else []
    if isinstance(value, type):
        return [vars(value), value.__bases__] if _is_users(value.__module__, script) else []
    if isinstance(value, types.FunctionType):
        own = [
            _Attributes(value, ["__defaults__", "__kwdefaults__"]),
            vars(value),
            _Globals(value),
        ]
        return [value.__closure__ or (), *(own if _is_users(value.__module__, script) else [])]
    if isinstance(value, weakref.ref):
        return [(value(),)]
    if isinstance(value, set | frozenset):
        return [tuple(value)]
    if kind in _HELD:
        return [_Attributes(value, _HELD[kind])]
    if kind.__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter", "_abc_data"):  # a class's fittings
        return []
    found = [(kind,), *([vars(value)] if hasattr(value, "__dict__") else [])]
    if isinstance(value, dict | list | tuple | deque | types.MappingProxyType):
        return [value, *found]
    if not all(base in (object, types.SimpleNamespace) or _is_plain(base) for base in kind.__mro__):
        return None
    members = [each for base in kind.__mro__ for each in vars(base).items()]
    slots = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    return [*found, _Attributes(value, slots)] if slots else found
