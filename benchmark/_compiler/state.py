"""Everything that an update can reach from its agent. A trace follows the tensors, and freezes all the rest."""

import itertools
import operator
import os
import pickle
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_ABSENT = object()
_OURS = ("common", __package__)  # they hold nothing that an update computes with
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_HOOKS = {name for name in vars(torch.nn.Module()) if "hook" in name or name.endswith("_set")}
_OPAQUE = (np.ndarray, np.random.Generator, np.random.RandomState, random.Random, set, itertools.count)


class Change(NamedTuple):
    name: str
    container: Any
    key: Any
    value: Any


class _Attributes(Mapping):
    """A live view of attributes that lie in no __dict__: slots, and a closure's cell."""

    def __init__(self, owner: Any, names: Any):
        self._owner = owner
        self._names = [names] if isinstance(names, str) else list(names)

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _snapshot(value: Any) -> Any:
    return repr(value) if isinstance(value, itertools.count) else pickle.dumps(value)


def _entries(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, Mapping) else dict(enumerate(container))


def _same(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, int | float | str) and type(old) is type(new) and old == new)


class State:
    """A record of the agent's attributes and of the globals and closures of the user's code, as they are now."""

    def __init__(self, agent: Any):
        self.tensors: list[Tensor] = []
        self.generators = [torch.default_generator]
        self._script = type(agent).__module__
        self._seen: set[int] = set()
        self._opaque: list[tuple[str, Any, bytes]] = []
        self._records: list[tuple[str, Any, dict]] = []  # each container's name, itself, and a copy of its entries
        self._visit("agent", agent)
        self._visit("the script", sys.modules[self._script])
        self._addresses = list(map(Tensor.data_ptr, self.tensors))
        self._global_draws = pickle.dumps((random.getstate(), np.random.get_state()))

    def _is_users(self, module: str | None) -> bool:
        path = getattr(sys.modules.get(module or ""), "__file__", None) or _LIBRARIES[0]
        installed = path.startswith(_LIBRARIES) or not os.path.isabs(path)
        return module == self._script or not (installed or str(module).partition(".")[0] in _OURS)

    def _visit(self, name: str, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, MethodType):
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor):
            self.tensors.append(value)
            if value.is_leaf and value.grad is not None:
                self._visit(name, value.grad)
        elif isinstance(value, torch.Generator):
            self.generators.append(value)
        elif isinstance(value, _OPAQUE):
            if not isinstance(value, set) or all(isinstance(each, int | float | str) for each in value):
                self._opaque.append((name, value, _snapshot(value)))
        elif isinstance(value, dict | list | tuple | deque):
            self._visit_container(name, value)
        elif isinstance(value, ModuleType):
            if self._is_users(value.__name__):
                self._visit_container(value.__name__, vars(value))
        elif isinstance(value, FunctionType):
            if self._is_users(value.__module__):
                self._visit(name, sys.modules[value.__module__])
                for cell in value.__closure__ or ():
                    self._visit_container(name, _Attributes(cell, "cell_contents"))
        elif isinstance(value, type):
            if self._is_users(value.__module__):
                self._visit_container(value.__name__, vars(value))
        elif type(value).__module__.partition(".")[0] not in ("typing", "logging", __package__):
            if hasattr(value, "__dict__"):
                self._visit_container(name, vars(value))
            elif self._is_users(type(value).__module__):
                self._visit_container(name, _Attributes(value, getattr(value, "__slots__", ())))

    def _visit_container(self, name: str, container: Any) -> None:
        entries = _entries(container)
        self._records.append((name, container, entries))
        for key, value in entries.items():
            if not _is_plumbing(key):
                self._visit(_join(name, key), value)

    def changes(self) -> list[Change]:
        """The entries that have been set, added or removed since."""
        found = []
        for name, container, before in self._records:
            now = _entries(container)
            for key in before | now:
                if not _is_plumbing(key) and not _same(before.get(key, _ABSENT), now.get(key, _ABSENT)):
                    found.append(Change(_join(name, key), container, key, now.get(key, _ABSENT)))
        return found

    def changes_in_place(self) -> list[str]:
        """The arrays, counters and generators outside PyTorch that have moved since, and any `tensor.data = ...`."""
        names = [name for name, value, before in self._opaque if _snapshot(value) != before]
        if list(map(Tensor.data_ptr, self.tensors)) != self._addresses:
            names.append("the storage behind a tensor's .data")
        return names

    def hidden_changes(self) -> list[str]:
        names = self.changes_in_place()
        if pickle.dumps((random.getstate(), np.random.get_state())) != self._global_draws:
            names.append("the random stream of NumPy or Python")
        return names


def _is_plumbing(key: Any) -> bool:
    return isinstance(key, str) and (key.startswith("__") or key in _HOOKS)


def _join(name: str, key: Any) -> str:
    return name if isinstance(key, Tensor) or key in ("_modules", "_parameters", "_buffers") else f"{name}.{key}"


class Guard:
    """Notices, in some microseconds, that a value which a trace froze has been replaced from outside the update."""

    def __init__(self, agent: Any, written: list[Change]):
        self._state = State(agent)
        self._written = {(id(change.container), change.key) for change in written}
        self._containers = [container for _, container, _ in self._state._records]
        self._lengths = list(map(len, self._containers))
        self._owners, self._keys, self._values = [], [], []
        for _, container, entries in self._state._records:
            for key, value in entries.items():
                if (id(container), key) not in self._written and not _is_plumbing(key):
                    self._owners.append(container)
                    self._keys.append(key)
                    self._values.append(value)

    def changed(self) -> list[str]:
        if moved := self._state.changes_in_place():
            return moved
        if list(map(len, self._containers)) == self._lengths:
            current = map(operator.getitem, self._owners, self._keys)
            if all(map(operator.is_, current, self._values)):
                return []
        return [each.name for each in self._state.changes() if (id(each.container), each.key) not in self._written]
