"""The update as a CUDA graph, which replays the kernels of one captured update and runs no Python."""

import gc
import operator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.hooks import RemovableHandle

from ..contract import AnyAgent
from ..errors import RunError
from ..snapshot import GENERATORS, Snapshot, is_same_value, part_name, read, same
from .agreement import take_snapshot

_WARM_UP = 3  # eager updates, which must come before a capture. They count as training


class Graphed:
    """Every call trains once, on its own inputs and with fresh random numbers."""

    def __init__(self, agent: AnyAgent):
        self._agent = agent
        self._eager = agent.learn
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()
        self._calls = 0

    def __call__(self, *inputs: Any) -> dict[str, Tensor]:
        self._calls += 1
        if self._calls <= _WARM_UP:
            return self._warm_up(inputs)
        if self._calls == _WARM_UP + 1:
            self._capture(inputs)
        self._require_unchanged()
        torch._foreach_copy_(tree_leaves(self._inputs), tree_leaves(inputs))
        self._graph.replay()
        return self._losses

    def _warm_up(self, inputs: tuple) -> dict[str, Tensor]:
        before = take_snapshot(self._agent, ())
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            losses = self._eager(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        if self._calls == _WARM_UP and (name := _changed_in_python(before)):
            raise RunError(
                f"--cuda-graph runs no Python, but an update changes {name}. "
                "Keep that in a tensor which is changed in place, or leave the flag out."
            )
        return losses

    def _capture(self, inputs: tuple) -> None:
        """This records the kernels without running them."""
        objects = take_snapshot(self._agent, ()).objects.values()
        groups = [group for thing in objects if isinstance(thing, Optimizer) for group in thing.param_groups]
        groups = [group for group in groups if group.get("fused")]
        self._inputs = tree_map(torch.clone, inputs)
        gc.collect()  # an earlier graph that was freed during the capture would spoil it
        for group in groups:
            group["capturable"] = True  # fused Adam only checks this, and warns if it is set outside a capture
        with torch.cuda.graph(self._graph, stream=self._stream):
            self._losses = self._eager(*self._inputs)
        for group in groups:
            group["capturable"] = False

        # What the graph has taken as fixed: the flags, the optimisers' settings, and which tensors hold their state.
        snapshot = take_snapshot(self._agent, ())
        self._hooks_made = RemovableHandle.next_id
        self._fixed = []
        for name, contents in snapshot.contents.items():
            thing = snapshot.objects[name]
            if isinstance(contents, dict) and contents and not isinstance(thing, GENERATORS):
                live = thing if isinstance(thing, dict) else getattr(thing, "__dict__", None)
                if live is not None:
                    self._fixed.append((name, live, list(contents), list(contents.values())))

    def _require_unchanged(self) -> None:
        changed = "a hook" if self._hooks_made != RemovableHandle.next_id else None
        for name, live, keys, values in self._fixed:
            is_untouched = all(map(operator.is_, values, map(live.get, keys)))  # the usual case, and quick to see
            if not is_untouched and not all(map(is_same_value, values, map(live.get, keys))):
                changed = name
        if changed:
            raise RunError(
                f"--cuda-graph runs no Python, so it would miss a change to {changed}. "
                "Keep what changes in a tensor which is changed in place, or leave the flag out."
            )


def _changed_in_python(before: Snapshot) -> str | None:
    """The name of a number, an array or a generator outside PyTorch that has changed since the snapshot."""
    for name, contents in before.contents.items():
        thing = before.objects[name]
        now = read(thing)
        if isinstance(thing, Tensor | torch.Generator):  # a graph does change these
            continue
        if isinstance(now, dict) and not isinstance(thing, GENERATORS):
            for position, (key, value) in enumerate(now.items()):
                if isinstance(value, int | float | Tensor) and not is_same_value(value, contents.get(key)):
                    return part_name(name, thing, key, position)
        elif not same(contents, now):
            return name
    return None
