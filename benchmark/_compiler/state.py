"""Everything that an update can reach from its agent. A trace follows the tensors, and freezes all the rest."""

import operator
import pickle
import random
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .insight import PICKLED, containers

_ABSENT = object()
_HOOKS = {name for name in vars(torch.nn.Module()) if "hook" in name or name.endswith("_set")}
_HOLDERS = {"__self__", "__func__", "__wrapped__", "__defaults__", "__kwdefaults__", "__call__", "__next__"}
_UNNAMED = {"_modules", "_parameters", "_buffers", "cell_contents", *_HOLDERS}


class Change(NamedTuple):
    name: str
    container: Any
    key: Any
    value: Any


def _snapshot(value: Any) -> bytes:
    return pickle.dumps(sorted(map(id, value)) if isinstance(value, set) else value)


def _entries(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, Mapping) else dict(enumerate(container))


def _same(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, int | float | str) and type(old) is type(new) and old == new)


class State:
    """A record of the agent's attributes, and of the globals and closures that its code mentions, as they are now."""

    def __init__(self, agent: Any):
        self.tensors: list[Tensor] = []
        self.generators = [torch.default_generator]
        self.unseen: list[str] = []  # what may hide a changing value, nearest first
        self._pickles: list[tuple[str, Any, bytes]] = []
        self._records: list[tuple[str, Any, dict]] = []  # each container's name, itself, and a copy of its entries
        script = type(agent).__module__
        waiting = deque([("agent", agent)])
        seen = {}
        while waiting:
            name, value = waiting.popleft()
            if id(value) not in seen:
                seen[id(value)] = value  # which keeps its id from being reused
                waiting += self._visit(name, value, script)
        self._addresses = list(map(Tensor.data_ptr, self.tensors))
        self._global_draws = pickle.dumps((random.getstate(), np.random.get_state()))

    def _visit(self, name: str, value: Any, script: str) -> list[tuple[str, Any]]:
        """Record a value, and return what it holds."""
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return [(name, value.grad)] if value.is_leaf else []
        if isinstance(value, torch.Generator):
            self.generators.append(value)
            return []
        if isinstance(value, PICKLED):
            self._pickles.append((name, value, _snapshot(value)))
            if not isinstance(value, set):
                return []
        inside = containers(value, script)
        if inside is None:
            self.unseen.append(f"{name}, a {type(value).__module__}.{type(value).__name__}".replace("builtins.", ""))
        held = []
        for container in inside or []:
            entries = _entries(container)
            if not isinstance(container, tuple) and (entries or isinstance(container, dict | list | deque)):
                self._records.append((name, container, entries))
            for key, each in entries.items():
                if not _is_plumbing(key) or (key in _HOOKS and each):
                    held.append((_join(name, key) if container is value or isinstance(key, str) else name, each))
        return held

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
        """The arrays, sets and generators outside PyTorch that have moved since, and any `tensor.data = ...`."""
        names = [name for name, value, before in self._pickles if _snapshot(value) != before]
        if list(map(Tensor.data_ptr, self.tensors)) != self._addresses:
            names.append("the storage behind a tensor's .data")
        return names

    def hidden_changes(self) -> list[str]:
        names = self.changes_in_place()
        if pickle.dumps((random.getstate(), np.random.get_state())) != self._global_draws:
            names.append("the random stream of NumPy or Python")
        return names


def _is_plumbing(key: Any) -> bool:
    return isinstance(key, str) and (key.startswith("__") or key in _HOOKS) and key not in _HOLDERS


def _join(name: str, key: Any) -> str:
    return name if isinstance(key, Tensor) or key in _UNNAMED else f"{name}.{key}"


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
