"""A faster stand-in for an agent's `learn`: compiled as one graph, or captured as a CUDA graph."""

import functools
import logging
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException
from torch._inductor.inductor_prims import force_stride_order
from torch.optim import Adam, AdamW
from torch.utils._pytree import tree_leaves, tree_map
from tqdm import tqdm

from .errors import require
from .flags import RunArgs

_LONG = 20_000  # updates; these win back twice the time that compiling takes
_CHANGES = "a Python value changes between updates, as a counter or a schedule does, where only a tensor may"
_OPTIONS: dict = {
    "fallback_random": True,
    "pattern_matcher": False,  # it crashes on randperm
    "size_asserts": False,  # Dynamo has checked the inputs already
    "alignment_asserts": False,
}


def accelerate(agent: Any, args: RunArgs, updates: int) -> Callable:
    """What the flags ask for, in a run of this many updates. By default, whatever pays."""
    require(not (args.compile and args.cuda_graph), "--compile and --cuda-graph exclude each other. Give one.")
    if args.cuda_graph:
        return _Graphed(agent)
    pays = agent.device.type == "cpu" and updates >= _LONG
    if args.compile or (pays and args.compile is None):
        return _Compiled(agent, required=bool(args.compile))
    return agent.learn


class _Compiled:
    """The losses, their gradients, Adam and the averaging as one graph. It makes the same random draws as eager."""

    def __init__(self, agent: Any, required: bool):
        self.is_compiled = False
        self._required = required
        self._eager = agent.learn
        self._optimizers = agent.optimizers.values()
        options = _OPTIONS | {"cpp_wrapper": agent.device.type == "cpu"}  # no Python between the kernels
        logging.getLogger("torch._dynamo.convert_frame").setLevel(logging.ERROR)  # _cause says it in one line
        self._graph: Any = torch.compile(  # type: ignore[call-overload]
            agent.learn, fullgraph=True, dynamic=False, options=options, recompile_limit=2, isolate_recompiles=True
        )

    def __call__(self, *inputs: Any) -> dict[str, Tensor]:
        if not self._graph or not any(each.state for each in self._optimizers):  # a first update makes Adam's state
            return self._eager(*inputs)
        if not self.is_compiled:
            tqdm.write("Compiling the update, which takes about a minute the first time")
            for each in self._optimizers:
                if type(each) in (Adam, AdamW) and not any(g["amsgrad"] or g["maximize"] for g in each.param_groups):
                    each.step = functools.partial(_adam_step, each.param_groups, each.state)
            self.is_compiled = True
        try:
            with torch._dynamo.config.patch(trace_autograd_ops=True):
                return self._graph(*inputs)
        except (TorchDynamoException, FailOnRecompileLimitHit) as error:  # neither leaves anything changed
            require(not self._required, f"--compile failed: {_cause(error)}. Mend that, or give --no-compile.")
            tqdm.write(f"Going on without compiling: {_cause(error)}.", sys.stderr)
        self._graph, self.is_compiled = None, False
        for each in self._optimizers:
            vars(each).pop("step", None)
        return self._eager(*inputs)


def _cause(error: Exception) -> str:
    """In one line: the C++ compiler's complaint, or else PyTorch's with the line of the script."""
    if isinstance(error, FailOnRecompileLimitHit):
        return _CHANGES
    text = str(getattr(error, "inner_exception", error))
    complaints = re.findall(r"(?m)error: .*", text) or text.splitlines()
    places = re.findall(r'File "(.*)", line (\d+)', text.partition("from user code")[2])
    places = [(path, line) for path, line in places if not path.startswith(torch.__path__[0])]
    return complaints[0].rstrip(".") + "".join(f", at {path}:{line}" for path, line in places[-1:])


@torch.no_grad()
def _adam_step(groups: list[dict], state: dict) -> None:
    """Adam's own step, on its own state. The optimiser's method would split the graph."""
    for group in groups:
        beta1, beta2 = group["betas"]
        if not (weights := [weight for weight in group["params"] if weight.grad is not None]):
            continue
        counts = torch.stack([state[weight]["step"].add_(1) for weight in weights]).double()
        corrections = torch.stack([group["lr"] / (1 - beta1**counts), (1 - beta2**counts).rsqrt()], 1).float()
        corrections = force_stride_order(corrections, (2, 1))  # stored, or every value would work out the powers again
        for weight, (step_size, scale) in zip(weights, corrections, strict=True):
            grad, mean, square = weight.grad, state[weight]["exp_avg"], state[weight]["exp_avg_sq"]
            if group["decoupled_weight_decay"]:
                weight.mul_(1 - group["lr"] * group["weight_decay"])
            elif group["weight_decay"]:
                grad = grad + group["weight_decay"] * weight
            mean.copy_(mean + (1 - beta1) * (grad - mean))
            square.copy_(beta2 * square + (1 - beta2) * grad * grad)
            weight.sub_(step_size * mean / (square.sqrt() * scale + group["eps"]))


class _Graphed:
    """Every call trains once, on its own inputs and with fresh random numbers."""

    def __init__(self, agent: Any):
        self._eager = agent.learn
        self._groups = [group for optimizer in agent.optimizers.values() for group in optimizer.param_groups]
        self._scopes = [*map(vars, agent.modules()), vars(agent.args), agent.learn.__globals__, *self._groups]
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()
        self._calls = 0

    def __call__(self, *inputs: Any) -> dict[str, Tensor]:
        self._calls += 1
        values = [value for scope in self._scopes for name, value in scope.items() if name != "capturable"]
        numbers = [value for value in values if isinstance(value, int | float)]
        require(self._calls < 3 or numbers == self._numbers, f"--cuda-graph runs no Python, but {_CHANGES}.")
        self._numbers: list = numbers
        if self._calls <= 3:  # capture must follow a few eager updates on a side stream; these count as training
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                losses = self._eager(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return losses
        if self._calls == 4:  # capture records the kernels without running them
            for group in self._groups:
                group["capturable"] = True  # fused Adam only checks this, and warns if it is set outside a capture
            self._inputs = tree_map(torch.clone, inputs)
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._losses = self._eager(*self._inputs)
        torch._foreach_copy_(tree_leaves(self._inputs), tree_leaves(inputs))
        self._graph.replay()
        return self._losses
