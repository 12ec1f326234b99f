"""Finds the state that a script's objects hold, whatever an edit has added to them.

A resume uses it to see what training has changed. Compiling uses it to make one update twice. A CUDA graph uses it
to find what the graph would miss.
"""

import functools
import random
import re
from collections import deque
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .noise import Noise

# Objects of these packages log or simulate. What they hold has no bearing on learning, or is seen to elsewhere.
_OURS = ["backgrounds", "dcs", "envs", "evaluation", "faster", "filtering", "flags", "noise", "run", "scene_noise"]
_OURS += ["single_env", "tasks"]
_SERVICES = [f"{__package__}.{module}" for module in _OURS]  # and not a module that a user has added
_SERVICES += ["torch.utils.tensorboard", "tensorboard", "tensorboardX", "wandb", "mlflow", "tqdm", "csv"]
_SERVICES += ["logging", "threading", "multiprocessing", "io", "_io", "_csv", "pathlib", "enum", "typing"]
GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def global_streams() -> dict[str, Any]:
    """The generators behind torch.randn, np.random.normal, random.random and the like."""
    functions: dict[str, Any] = {"np.random": np.random.get_state, "random": random.getstate}
    return {"torch.random": torch.default_generator} | {name: each.__self__ for name, each in functions.items()}


class Snapshot:
    """The objects that can be reached from some roots, each under a name such as `agent.critics`.

    `contents` has a shallow copy of what each one held when the snapshot was taken. The objects in `unopened` get a
    name and nothing more. Of all modules, classes and functions, only those of `script` are looked into.
    """

    def __init__(self, roots: dict[str, Any], script: ModuleType, unopened: Iterable[object] = ()):
        self.script = script
        self.objects: dict[str, Any] = {}
        self.contents: dict[str, Any] = {}
        self.names: dict[int, str] = {}  # by the object's id
        closed = {id(thing) for thing in unopened}
        queue = deque(roots.items())
        while queue:
            name, thing = queue.popleft()
            if id(thing) in self.names or not self._is_open(thing):
                continue
            self.objects[name] = thing
            self.names[id(thing)] = name
            if id(thing) not in closed:
                self.contents[name] = self._read(thing)
                queue.extend(self._parts(name, thing))

    def _read(self, thing: Any) -> Any:
        return read(thing)

    def _parts(self, name: str, thing: Any) -> list[tuple[str, Any]]:
        if isinstance(thing, (Tensor, np.ndarray, set, *GENERATORS)):
            return []
        contents = self.contents[name]
        entries = contents.items() if isinstance(contents, dict) else enumerate(contents)
        return [(part_name(name, thing, key, position), value) for position, (key, value) in enumerate(entries)]

    def _is_open(self, thing: Any) -> bool:
        if isinstance(thing, ModuleType):
            return thing is self.script
        if isinstance(thing, FunctionType):
            return thing.__globals__ is vars(self.script)
        if isinstance(thing, type):
            return thing.__module__ == self.script.__name__
        if isinstance(thing, tuple):
            return bool(thing)
        if isinstance(thing, Noise):  # which a curriculum may change
            return True
        if any(f"{type(thing).__module__}.".startswith(f"{package}.") for package in _SERVICES):
            return False
        holders = (Tensor, np.ndarray, dict, list, deque, set, Iterator, CellType, MethodType, *GENERATORS)
        return isinstance(thing, holders) or hasattr(thing, "__dict__") or bool(_slots(thing))

    def put_back(self) -> None:
        """Give every object the contents that it had."""
        for name, contents in self.contents.items():
            if not same(read(self.objects[name]), contents):
                write(self.objects[name], contents)


def _slots(thing: Any) -> list[str]:
    return [name for name in getattr(type(thing), "__slots__", ()) if not name.startswith("__")]


def read(thing: Any) -> Any:
    """A shallow copy of what an object holds: an array, a generator's state, a list, or a dict of its attributes."""
    match thing:
        case Tensor():
            return thing.detach().clone()
        case np.ndarray():
            return thing.copy()
        case torch.Generator():
            return thing.get_state()
        case np.random.Generator():
            return thing.bit_generator.state
        case np.random.RandomState():
            return thing.get_state(legacy=False)
        case random.Random():
            return thing.getstate()
        case dict():
            return dict(thing)
        case list() | deque() | set() | tuple():
            return list(thing)
        case MethodType():
            return [thing.__self__]
        case functools.partial():
            return [thing.func, thing.args, thing.keywords]
        case FunctionType():
            return [thing.__closure__, thing.__defaults__, vars(thing)]
        case CellType():  # a variable that an inner function uses
            return {} if thing == CellType() else {"cell_contents": thing.cell_contents}
    attributes = {name: getattr(thing, name) for name in _slots(thing) if hasattr(thing, name)}
    attributes |= getattr(thing, "__dict__", {})
    return {name: value for name, value in attributes.items() if not re.match(r"__|_\d", name)}  # not Python's own


def write(thing: Any, contents: Any) -> None:
    """The reverse of `read`."""
    match thing:
        case Tensor() if thing.shape == contents.shape:
            thing.data.copy_(contents)
        case Tensor():
            thing.data = contents.to(thing.device, copy=True)
        case np.ndarray():
            thing[...] = contents
        case torch.Generator() | np.random.RandomState():
            thing.set_state(contents)
        case np.random.Generator():
            thing.bit_generator.state = contents
        case random.Random():
            thing.setstate(contents)
        case dict() | set():
            thing.clear()
            thing.update(contents)
        case list() | deque():
            thing.clear()
            thing.extend(contents)
        case _:
            now = read(thing)
            for name in now.keys() - contents.keys():
                delattr(thing, name)
            for name, value in contents.items():
                if name not in now or now[name] is not value:
                    # Not by setattr, where a module would register it, or a frozen dataclass refuse it.
                    setter: Any = setattr if isinstance(thing, type) else object.__setattr__
                    setter(thing, name, value)


def is_same_value(a: Any, b: Any) -> bool:
    """Whether a variable that held `a`, and now holds `b`, is as it was."""
    is_scalar = isinstance(a, int | float | str | np.generic)
    return a is b or (is_scalar and type(a) is type(b) and bool(a == b))


def same(a: Any, b: Any) -> bool:
    """Whether two results of `read` are equal."""
    if isinstance(a, Tensor):
        return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
    if isinstance(a, np.ndarray):
        return a.tobytes() == b.tobytes()
    if isinstance(a, tuple):  # the state of Python's generator
        return a == b
    if isinstance(a, dict) and "bit_generator" in a:  # the state of one of NumPy's
        ours, theirs = a | a["state"], b | b["state"]  # beside "state", it may keep a draw for next time
        return all(np.array_equal(ours[key], theirs[key]) for key in ours if not isinstance(ours[key], dict))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(is_same_value(a[key], b[key]) for key in a)
    return len(a) == len(b) and all(map(is_same_value, a, b))


def part_name(name: str, thing: Any, key: Any, position: int) -> str:
    """How the script would spell one entry of an object."""
    if not isinstance(key, str):
        return f"{name}[{position}]"
    in_module = re.fullmatch(r"(.*)\._(modules|parameters|buffers)", name)
    if in_module:
        return f"{in_module[1]}.{key}"
    return f"{name}[{key!r}]" if isinstance(thing, dict) else f"{name}.{key}"
