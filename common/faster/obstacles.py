"""Finds what a CUDA graph would miss: `watch` within an update, and `Fixed` between two updates."""

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.hooks import RemovableHandle

from ..contract import AnyAgent
from ..snapshot import GENERATORS, is_same_value, part_name, read, same
from .reach import Reach

_WAITED = "called a synchronizing CUDA operation"  # PyTorch's warning


class _Watcher(TorchFunctionMode):
    """Sees each call to PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.used: dict[int, Tensor] = {}  # by id
        self.obstacle: str | None = None  # the first

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        self.used |= {id(tensor): tensor for tensor in _tensors((args, kwargs))}
        if any(tensor.device.type == "cpu" for tensor in _tensors((args, kwargs, result))):
            self.obstacle = self.obstacle or f"the update has a tensor on the CPU, in {function.__name__}"
        if kwargs.get("generator") is not None:
            self.obstacle = self.obstacle or f"the update has a generator of its own, in {function.__name__}"
        return result


def _tensors(things: Any) -> list[Tensor]:
    return [thing for thing in tree_leaves(things) if isinstance(thing, Tensor)]


@contextlib.contextmanager
def _waits() -> Iterator[list[warnings.WarningMessage]]:
    """Collects warnings, among them one for each time that the CPU waits for the GPU."""
    debug_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode(debug_mode)


def watch(agent: AnyAgent, learn: Callable, inputs: tuple) -> tuple[dict[str, Tensor], str | None]:
    """Make one eager update. Returns its losses, and why no graph can stand in for it, if there is a reason."""
    if not all(torch.is_tensor(each) and each.device.type == "cuda" for each in tree_leaves(inputs)):
        return learn(*inputs), "the update is given something other than tensors on the GPU"
    before = Reach(agent)
    states = _tensor_states(before)
    grads = {name: tensor.grad for name, tensor in before.tensors.items() if tensor.is_leaf}
    writes = [each._version for each in tree_leaves(inputs)]
    with _waits() as caught, _Watcher() as watcher:
        losses = learn(*inputs)

    if writes != [each._version for each in tree_leaves(inputs)]:
        return losses, "the update writes to its inputs"
    for warning in caught:
        if _WAITED in str(warning.message):
            return losses, f"the update waits for the GPU, at {warning.filename}:{warning.lineno}"
    if watcher.obstacle:
        return losses, watcher.obstacle
    if name := _changed_in_python(before, watcher.used):
        return losses, f"the update changes {name}, and a graph follows only tensors that change in place"
    for name, grad in grads.items():
        if id(grad) in watcher.used and before.tensors[name].grad is not grad:
            return losses, f"the update uses the last gradient of {name}, and replaces it"
    return losses, _altered_tensor(states, _tensor_states(before))


def _tensor_states(reach: Reach) -> dict[str, tuple[bool, int]]:
    return {name: (tensor.requires_grad, tensor.data_ptr()) for name, tensor in reach.tensors.items()}


def _altered_tensor(old: dict[str, tuple[bool, int]], new: dict[str, tuple[bool, int]]) -> str | None:
    if old == new:
        return None
    name = next(name for name in old if old[name] != new[name])
    return f"{name} has been frozen or thawed, or its .data has been replaced"


def _changed_in_python(before: Reach, used: dict[int, Tensor]) -> str | None:
    for name, contents in before.contents.items():
        thing = before.objects[name]
        if isinstance(thing, Tensor | torch.Generator):  # a graph does change these, and the watcher sees any misuse
            continue
        if isinstance(thing, Iterator):  # we cannot see whether it has advanced
            return name
        now = read(thing)
        if isinstance(now, dict) and not isinstance(thing, GENERATORS):
            for position, (key, value) in enumerate(now.items()):
                old = contents.get(key)
                if not is_same_value(value, old) and not _is_for_the_log(old, value, used):
                    return part_name(name, thing, key, position)
        elif not same(contents, now):
            return name
    return None


def _is_for_the_log(old: Any, new: Any, used: dict[int, Tensor]) -> bool:
    """A list of tensors that each update makes afresh, and that the next one does not use."""
    are_lists = isinstance(old, list) and isinstance(new, list) and len(old) == len(new)
    return are_lists and all(torch.is_tensor(each) and id(each) not in used for each in old)


class Fixed:
    """All that a graph has taken as fixed: flags, settings, which tensors are used, and which of them learn.

    It is checked before every update, so the usual case takes a few passes over flat lists.
    """

    def __init__(self, agent: AnyAgent, inputs: tuple):
        self._reach = reach = Reach(agent)
        self._layout = _layout(inputs)
        self._precision = _precision()
        self._hooks_made = RemovableHandle.next_id  # in this process, of any kind
        self._states = _tensor_states(reach)
        self._weights = [tensor for tensor in reach.tensors.values() if tensor.is_leaf and tensor.requires_grad]
        self._grads = [weight.grad for weight in self._weights]
        self._containers: dict[str, Any] = {}  # dicts and lists, among them objects' attributes
        self._others: list[str] = []
        for name, thing in reach.objects.items():
            if isinstance(thing, (Tensor, tuple, FunctionType, MethodType, functools.partial, *GENERATORS)):
                continue
            if isinstance(thing, dict | list):
                self._containers[name] = thing
            elif hasattr(thing, "__dict__"):
                self._containers[name] = vars(thing)
            else:
                self._others.append(name)
        self._note_entries()

    def change(self, inputs: tuple) -> str | None:
        """Why the graph no longer holds, if it does not."""
        if self._hooks_made != RemovableHandle.next_id:
            return "a hook has been added, which the graph would not run"
        if _layout(inputs) != self._layout:
            return "the update's inputs have changed their shape"
        if _precision() != self._precision:
            return "PyTorch's precision has changed"
        if any(weight.grad is not grad for weight, grad in zip(self._weights, self._grads, strict=True)):
            return "a gradient has been replaced outside the update"
        is_untouched = self._is_untouched()
        for name in self._others if is_untouched else [*self._containers, *self._others]:
            if not same(self._reach.contents[name], read(self._reach.objects[name])):
                return f"{name} has changed, and a graph follows only tensors that change in place"
        if not is_untouched:  # say, a number was replaced by an equal one
            self._note_entries()
        return _altered_tensor(self._states, _tensor_states(self._reach))

    def _note_entries(self) -> None:
        """Lay all entries out in three lists, so that _owners[i][_keys[i]] is _values[i]."""
        self._lengths = list(map(len, self._containers.values()))
        self._owners: list[Any] = []
        self._keys: list[Any] = []
        for container in self._containers.values():
            self._owners += [container] * len(container)
            self._keys += range(len(container)) if isinstance(container, list) else container.keys()
        self._values = list(map(operator.getitem, self._owners, self._keys))

    def _is_untouched(self) -> bool:
        if list(map(len, self._containers.values())) != self._lengths:
            return False
        try:
            return all(map(operator.is_, self._values, map(operator.getitem, self._owners, self._keys)))
        except KeyError:
            return False


def _layout(inputs: tuple) -> list:
    return [(each.shape, each.dtype) if torch.is_tensor(each) else None for each in tree_leaves(inputs)]


def _precision() -> tuple:
    autocast = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
    backends: Any = torch.backends
    return autocast, backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision
