"""CPU tensors that pretend to be on a GPU, under CUDA's rules for devices, generators and graph captures.

A tensor is "on the card" if its storage has been marked. Every PyTorch call passes through `PretendCuda`, which
checks it against the rules, runs it on the CPU and marks the result.
"""

import contextlib
import gc
import warnings
import weakref
from unittest.mock import MagicMock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CARD = torch.device("cuda", 0)
PLUMBING = {"__set__", "_parse_to", "device", "_has_compatible_shallow_copy_type", "__deepcopy__", "__reduce_ex__"}
PLUMBING |= {"untyped_storage"}
HOST_READS = {"item", "tolist", "__float__", "__bool__", "__int__", "nonzero", "unique"}


class BrokenRule(AssertionError):
    pass


def rule(holds, name):
    if not holds:
        raise BrokenRule(name)


def tensors_in(things):
    return [thing for thing in tree_leaves(things) if isinstance(thing, torch.Tensor)]


def on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def put_on_card(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_card = True
    return result


def names_the_card(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class PretendCuda(TorchFunctionMode):
    def __init__(self, monkeypatch, free_bytes):
        super().__init__()
        self.calls_on_card = 0
        self.captures = 0
        self.is_capturing = False
        self._with_history = []  # weak references to the card's tensors that belong to an autograd graph
        self._has_collected = False
        self._sync_mode = 0
        for name in ("CUDAGraph", "Stream", "current_stream", "stream", "device"):
            monkeypatch.setattr(torch.cuda, name, MagicMock())
        monkeypatch.setattr(torch.cuda, "graph", self._capture)
        monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: self._sync_mode)
        monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: setattr(self, "_sync_mode", mode))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "pretend")
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, free_bytes))
        monkeypatch.setattr(gc, "collect", lambda: setattr(self, "_has_collected", True))
        cpu = torch.device("cpu")
        monkeypatch.setattr("common.device.pick_device", lambda args: cpu if args.device == "cpu" else CARD)

    @contextlib.contextmanager
    def _capture(self, graph, stream):
        rule(self._has_collected, "an old graph may be collected during this capture")
        rule(not any(reference() is not None for reference in self._with_history), "an autograd graph is still alive")
        self._has_collected = False
        self.captures += 1
        self.is_capturing = True
        yield
        self.is_capturing = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":  # an attribute
            return self._attribute(function, args[0])
        if name in PLUMBING:
            return function(*args, **kwargs)

        tensors = tensors_in((args, kwargs))
        uses_card = any(map(on_card, tensors))
        is_made_on_card = names_the_card(kwargs.get("device"))
        cpu_args, cpu_kwargs = tree_map(lambda x: "cpu" if names_the_card(x) else x, (args, kwargs))
        self.calls_on_card += uses_card
        if name in ("to", "cpu"):
            return self._transfer(name, args[0], [*args[1:], *kwargs.values()], function(*cpu_args, **cpu_kwargs))

        self._check(name, args, kwargs, tensors, uses_card, is_made_on_card)
        result = function(*cpu_args, **cpu_kwargs)
        if is_made_on_card and name in ("as_tensor", "tensor"):
            result = result.clone()  # which would share its input's memory
        if is_made_on_card or (uses_card and name != "copy_" and "device" not in kwargs):
            put_on_card(result)
            self._with_history += [weakref.ref(each) for each in tensors_in(result) if each.grad_fn is not None]
        return result

    def _attribute(self, getter, tensor):
        attributes = vars(torch._C.TensorBase)
        if getter.__self__ is attributes["device"] and on_card(tensor):
            return CARD
        if getter.__self__ is attributes["grad"] and on_card(tensor):  # which backward() makes out of sight
            return put_on_card(getter(tensor))
        return getter(tensor)

    def _transfer(self, name, tensor, options, result):
        goes_to_card = on_card(tensor) and name == "to"
        for option in options:
            if isinstance(option, torch.Tensor):
                goes_to_card = on_card(option)
            elif isinstance(option, str | torch.device):
                goes_to_card = names_the_card(option)
        if goes_to_card != on_card(tensor):
            rule(not self.is_capturing, "a transfer during a capture")
            rule(goes_to_card or not any(option is True for option in options), "a non-blocking copy to the host")
            result = result.clone()
        return put_on_card(result) if goes_to_card else result

    def _check(self, name, args, kwargs, tensors, uses_card, is_made_on_card):
        runs_on_card = uses_card or is_made_on_card
        if runs_on_card:
            rule(name not in ("numpy", "__array__"), "NumPy cannot read the card")
            rule(kwargs.get("generator") is None, "a CPU generator for a tensor on the card")
        if self._sync_mode == "warn" and uses_card and name in HOST_READS:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        if self.is_capturing:
            rule(not (uses_card and name in HOST_READS), f"{name} waits for the card during a capture")
            rule(runs_on_card or not (tensors or name.startswith("rand")), f"{name} on the CPU during a capture")
        if name in ("__getitem__", "__setitem__"):
            rule(on_card(args[0]) or not uses_card, "an index or a value on the card, for a CPU tensor")
            if name == "__setitem__" and on_card(args[0]):
                rule(all(map(on_card, tensors_in(args[2]))), "a CPU value for a tensor on the card")
        elif uses_card and not is_made_on_card and name != "copy_":
            rule(all(on_card(tensor) or not tensor.ndim for tensor in tensors), f"{name} on two devices")
