"""The update as a CUDA graph, which runs the kernels of one captured update again, and no Python.

An edited script can hold anything. So an update is watched before it is captured, and all that the graph takes as
fixed is checked before each use. Whatever a graph would miss sends the run back to eager updates.
"""

import copy
import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from ..contract import AnyAgent
from ..errors import RunError
from ..flags import RunArgs
from . import give_up_graph
from .obstacles import Fixed, watch
from .reach import Reach

_WARM_UP = 3  # eager updates, which must come before a capture. They count as training


class Graphed:
    """Every call trains once, on its own inputs and with fresh random numbers."""

    def __init__(self, agent: AnyAgent, args: RunArgs):
        self._agent = agent
        self._args = args
        self._eager = agent.learn
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()
        self._calls = 0
        self._has_given_up = False

    def __call__(self, *inputs: Any) -> dict[str, Tensor]:
        if self._has_given_up:
            return self._eager(*inputs)
        self._calls += 1
        if self._calls <= _WARM_UP:
            return self._warm_up(inputs)
        if self._calls == _WARM_UP + 1:
            self._capture(inputs)
        elif change := self._fixed.change(inputs):
            self._give_up(change)
            return self._eager(*inputs)
        torch._foreach_copy_(tree_leaves(self._inputs), tree_leaves(inputs))
        self._graph.replay()
        return tree_map_only(Tensor, torch.clone, self._losses)  # since the next update overwrites them

    def __deepcopy__(self, memo: dict) -> Callable:
        """A copy of the agent updates eagerly, since the graph belongs to the original."""
        return copy.deepcopy(self._eager, memo)

    def _warm_up(self, inputs: tuple) -> dict[str, Tensor]:
        obstacle = None
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            if self._calls < _WARM_UP:
                losses = self._eager(*inputs)
            else:  # by now, whatever is made on first use has been made
                losses, obstacle = watch(self._agent, self._eager, inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        if obstacle:
            self._give_up(obstacle)
        return losses

    def _capture(self, inputs: tuple) -> None:
        """This records the kernels without running them."""
        before = Reach(self._agent)
        # The graph may add to a gradient that the update then drops. No other tensor may be given that memory.
        self._old_grads = [tensor.grad for tensor in before.tensors.values() if tensor.is_leaf]
        self._inputs = tree_map_only(Tensor, torch.clone, inputs)
        gc.collect()  # an earlier graph that was freed during the capture would spoil it
        groups = _fused_groups(before)
        for group in groups:
            group["capturable"] = True  # fused Adam only checks this, and warns if it is set outside a capture
        try:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._losses = self._eager(*self._inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # CUDA is left in no state to go on
            cause = str(error.__context__ or error).partition("\n")[0].rstrip(".")
            raise RunError(f"The update cannot be a CUDA graph: {cause}. Give --no-cuda-graph.") from error
        for group in groups:
            group["capturable"] = False
        self._fixed = Fixed(self._agent, inputs)

    def _give_up(self, cause: str) -> None:
        give_up_graph(cause, self._args)
        self._has_given_up = True


def _fused_groups(reach: Reach) -> list[dict]:
    optimizers = [thing for thing in reach.objects.values() if isinstance(thing, Optimizer)]
    return [group for optimizer in optimizers for group in optimizer.param_groups if group.get("fused")]
