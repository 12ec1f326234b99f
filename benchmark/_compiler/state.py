"""Everything that an update can reach from its agent. A trace follows the tensors, and freezes all the rest."""

import operator
import pickle
import random
import sys
from collections import deque
from collections.abc import Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_ABSENT = object()
_FOREIGN = ("typing", "logging", __package__)  # their objects hold nothing that an update computes with
_HOOKS = {name for name in vars(torch.nn.Module()) if "hook" in name or name.endswith("_set")}
_OPAQUE = (np.ndarray, np.random.Generator, np.random.RandomState, random.Random, set)  # compared by their pickles


class Change(NamedTuple):
    name: str
    container: Any
    key: Any
    value: Any


def _entries(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, Mapping) else dict(enumerate(container))


def _same(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, int | float | str) and type(old) is type(new) and old == new)


class State:
    """A record of the agent's attributes and of its script's globals, as they are now."""

    def __init__(self, agent: Any):
        self.tensors: list[Tensor] = []
        self.generators = [torch.default_generator]
        self._script = type(agent).__module__
        self._seen: set[int] = set()
        self._opaque: list[tuple[str, Any, bytes]] = []
        self._records: list[tuple[str, Any, dict]] = []  # each container's name, itself, and a copy of its entries
        self._visit("agent", agent)
        self._visit("the script", vars(sys.modules[self._script]))
        self._global_draws = pickle.dumps((random.getstate(), np.random.get_state()))

    def _visit(self, name: str, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, ModuleType | FunctionType | MethodType):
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
                self._opaque.append((name, value, pickle.dumps(value)))
        elif isinstance(value, dict | list | tuple | deque):
            self._visit_container(name, value)
        elif isinstance(value, type):
            if value.__module__ == self._script:
                self._visit_container(value.__name__, vars(value))
        elif hasattr(value, "__dict__") and type(value).__module__.partition(".")[0] not in _FOREIGN:
            self._visit_container(name, vars(value))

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

    def hidden_changes(self) -> list[str]:
        """The names of the arrays and of the random streams outside PyTorch that have moved since."""
        names = [name for name, value, before in self._opaque if pickle.dumps(value) != before]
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
        if list(map(len, self._containers)) == self._lengths:
            current = map(operator.getitem, self._owners, self._keys)
            if all(map(operator.is_, current, self._values)):
                return []
        return [each.name for each in self._state.changes() if (id(each.container), each.key) not in self._written]
