"""What training changes besides the weights, Adam's moments and the replay's rows.

An edited script may hold anything: a scheduler, a second optimiser, a running mean. Whatever the agent, the replay,
the action spaces or the script's globals held when the run was opened is saved if it has changed, and so are new
numbers, arrays and containers of them. Any other change is noted by name, so that a resume can be refused.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from ..contract import AnyAgent, AnyReplay, script_of
from ..snapshot import GENERATORS, Snapshot, global_streams, is_same_value, part_name, read, same, write

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, dict, OrderedDict)}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float)}  # of a defaultdict


class State:
    """Make it before any training or resuming. `exempt` names what may change without being saved."""

    def __init__(self, agent: AnyAgent, replay: AnyReplay, envs: VectorEnv, exempt: Sequence[str]):
        self._agent = agent
        self._replay = replay
        self._exempt = exempt
        weights = {f"agent.{name}": weight for name, weight in agent.state_dict(keep_vars=True).items()}
        moments = [optimizer.state for optimizer in agent.optimizers.values()]
        roots = weights | {"agent": agent, "replay": replay, "script": script_of(agent)} | global_streams()
        roots |= {"envs.action_space": envs.action_space, "envs.single_action_space": envs.single_action_space}
        self._start = Snapshot(roots, script_of(agent), [*weights.values(), *moments, *replay.rows.values()])
        objects = self._start.objects.items()
        self._leaves = {name: thing for name, thing in objects if isinstance(thing, Tensor) and thing.is_leaf}
        self._was_trainable = {name: leaf.requires_grad for name, leaf in self._leaves.items()}
        self._frames: list[FrameType] = []

    def is_exempt(self, name: str) -> bool:
        return any(name == each or name.startswith((f"{each}.", f"{each}[")) for each in self._exempt)

    # The variables of the script's functions. They cannot be given their values back, so they are only watched.

    @property
    def is_watching(self) -> bool:
        return bool(self._frames)

    def watch(self, frame: FrameType | None) -> None:
        """Note the variables of this frame, and of the script's functions that called it."""
        while frame:
            if frame.f_globals is vars(self._start.script) and frame.f_code.co_name != "<module>":
                self._frames.append(frame)
            frame = frame.f_back
        self._first_values = [dict(frame.f_locals) for frame in self._frames]
        roots = {name: value for variables in self._first_values for name, value in variables.items()}
        self._locals = Snapshot(roots, self._start.script, self._start.objects.values())

    def _changed_variables(self) -> Iterator[str]:
        if not self._frames:
            return
        for frame, first_values in zip(self._frames, self._first_values, strict=True):
            values = frame.f_locals
            yield from (name for name, first in first_values.items() if not is_same_value(first, values.get(name)))
        for name, contents in self._locals.contents.items():
            thing = self._locals.objects[name]
            if isinstance(thing, Iterator) or not same(contents, read(thing)):
                yield name

    # Saving.

    def capture(self, with_replay: bool) -> dict[str, Any]:
        """Plain data for a checkpoint: the changes by object, and the names of those that cannot be saved."""
        changes: dict[str, Any] = {}
        lost = list(self._changed_variables())
        for name, before in self._start.contents.items():
            thing = self._start.objects[name]
            if self.is_exempt(name) or (_is_the_replays(name) and not with_replay):
                continue
            if isinstance(thing, Iterator):  # whose place cannot be read
                lost.append(name)
                continue
            now = read(thing)
            may_be_random = name.startswith("agent") and isinstance(thing, (Tensor, np.ndarray, *GENERATORS))
            if same(before, now) and not may_be_random:
                continue
            if isinstance(now, dict) and not isinstance(thing, GENERATORS):
                changes[name] = self._changed_entries(name, before, now, lost)
                continue
            try:
                changes[name] = {"whole": self._encode(now)}
            except TypeError:
                lost.append(name)
        lengths = [self._replay.capacity, self._replay.size]
        captured = {"changes": changes, "lost": self._outermost(lost), "lengths": lengths}
        return captured | self._gradients() if with_replay else captured

    def _gradients(self) -> dict[str, Any]:
        """Which tensors have been frozen or thawed, and the gradients, which an edit may sum over several updates."""
        trainable = {}
        grads = {}
        for name, leaf in self._leaves.items():
            if leaf.requires_grad != self._was_trainable[name]:
                trainable[name] = leaf.requires_grad
            if leaf.grad is not None:
                grads[name] = leaf.grad.detach().clone()
        return {"trainable": trainable, "grads": grads}

    def _changed_entries(self, name: str, before: dict, now: dict, lost: list[str]) -> dict[str, list]:
        """The unchanged entries are left to the script, which may have been edited or given other flags."""
        entries = []
        for position, (key, value) in enumerate(now.items()):
            entry = part_name(name, self._start.objects[name], key, position)
            if (key in before and is_same_value(before[key], value)) or self.is_exempt(entry):
                continue
            try:
                entries.append(self._encode((key, value)))
            except TypeError:
                lost.append(entry)
        try:
            return {"entries": entries, "removed": [self._encode(key) for key in before if key not in now]}
        except TypeError:
            lost.append(name)
            return {"entries": entries, "removed": []}

    def _outermost(self, names: list[str]) -> list[str]:
        """Without the exempt ones, and without `a.b` where `a` is named too."""
        names = [name for name in dict.fromkeys(names) if not self.is_exempt(name)]
        insides = tuple(name + sign for name in names for sign in ".[")
        return [name for name in names if not name.startswith(insides)]

    def _encode(self, value: Any) -> tuple:
        """As data that torch.load accepts with weights_only. Raises TypeError if there is no such form."""
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return "plain", value
        if id(value) in self._start.names:
            return "known", self._start.names[id(value)]
        if kind is Tensor and not (value.is_leaf and value.requires_grad):
            return "tensor", value.detach().clone(), value.device.type == self._agent.device.type
        if kind is np.ndarray or isinstance(value, np.generic):
            return "array", torch.from_numpy(np.array(value)), kind is np.ndarray
        if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:  # as from default_rng
            return "generator", self._encode(value.bit_generator.state)
        if kind is deque:
            return "deque", self._encode(list(value)), value.maxlen
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return "defaultdict", self._encode(dict(value)), value.default_factory.__name__
        if kind in _CONTAINERS.values():
            items = value.items() if isinstance(value, dict) else value
            return kind.__name__, [self._encode(item) for item in items]
        raise TypeError(kind)

    # Restoring.

    def restore(self, saved: dict[str, Any], with_replay: bool) -> list[str]:
        """Make a captured state's changes. Returns the names of all that is not as it was in that run."""
        lost = list(saved["lost"])
        for name, change in saved["changes"].items():
            if self.is_exempt(name) or (_is_the_replays(name) and not with_replay):
                continue
            try:
                self._apply(name, change, saved["lengths"])
            except (LookupError, ValueError):  # the script has changed, or the run's length has
                lost.append(name)
        if with_replay:
            self._restore_gradients(saved)
        return self._outermost(lost)

    def _restore_gradients(self, saved: dict[str, Any]) -> None:
        for name, leaf in self._leaves.items():
            if name in saved.get("trainable", {}):
                leaf.requires_grad_(saved["trainable"][name])
            if name in saved.get("grads", {}):
                leaf.grad = saved["grads"][name].to(leaf.device, copy=True)

    def _apply(self, name: str, change: dict[str, Any], lengths: list[int]) -> None:
        thing = self._start.objects[name]
        contents = read(thing)
        if "whole" not in change:
            for key in change["removed"]:
                contents.pop(self._decode(key), None)
            contents |= dict(map(self._decode, change["entries"]))
        elif isinstance(thing, Tensor | np.ndarray):
            contents = self._fit(self._decode(change["whole"]), contents, lengths)
        else:
            contents = self._decode(change["whole"])
        if isinstance(thing, torch.Generator):
            contents = contents.cpu()
        write(thing, contents)

    def _fit(self, saved: Any, present: Any, lengths: list[int]) -> Any:
        """A run whose length has changed has a longer or shorter replay, which has not yet wrapped around."""
        if saved.shape == present.shape:
            return saved
        resizes = zip(lengths, [self._replay.capacity, self._replay.size], strict=True)
        if (len(saved), len(present)) not in resizes or saved.shape[1:] != present.shape[1:]:
            raise ValueError(saved.shape)
        shared = min(len(saved), len(present))
        present[:shared] = saved[:shared].to(present.device) if torch.is_tensor(saved) else saved[:shared]
        return present

    def _decode(self, encoded: tuple) -> Any:
        match encoded:
            case "plain", value:
                return value
            case "known", name:
                return self._start.objects[name]
            case "tensor", tensor, is_on_device:
                return tensor.to(self._agent.device if is_on_device else "cpu", copy=True)
            case "array", tensor, is_array:
                return tensor.numpy().copy() if is_array else tensor.numpy()[()]
            case "generator", state:
                generator = np.random.default_rng()
                generator.bit_generator.state = self._decode(state)
                return generator
            case "deque", items, maxlen:
                return deque(self._decode(items), maxlen)
            case "defaultdict", entries, factory:
                return defaultdict(_FACTORIES[factory], self._decode(entries))
        kind, items = encoded
        return _CONTAINERS[kind](map(self._decode, items))


def _is_the_replays(name: str) -> bool:
    return name == "replay" or name.startswith("replay.")
