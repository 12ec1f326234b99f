"""The losses, their gradients, Adam and the averaging as one compiled graph, with the same random draws as eager.

An edited script can hold anything, so nothing is taken on trust. Each new graph is checked against an eager update
from the same state, and what a graph would skip in silence, such as a hook, sends the run back to eager updates.
"""

import contextlib
import copy
import functools
import logging
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.exc import FailOnRecompileLimitHit, RecompileError
from torch._inductor.inductor_prims import force_stride_order
from torch.optim import Adam, AdamW, Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils.hooks import RemovableHandle
from tqdm import tqdm

from ..contract import AnyAgent
from ..flags import RunArgs
from ..snapshot import Snapshot
from . import give_up
from .agreement import differing_loss, differing_state, take_snapshot
from .cache import use_own_cache
from .products import NumpyProducts, numpy_is_faster, numpy_like_pytorch

_INDUCTOR = {
    "fallback_random": True,
    "pattern_matcher": False,  # it crashes on randperm
    "size_asserts": False,  # Dynamo has checked the inputs already
    "alignment_asserts": False,
}
_DYNAMO = {
    "trace_autograd_ops": True,
    "use_numpy_random_stream": True,  # or np.random would become PyTorch's draw
    "suppress_errors": False,
}
_COMPILING = torch._dynamo.config.patch(_DYNAMO | {"error_on_recompile": False})
_RUNNING = torch._dynamo.config.patch(_DYNAMO | {"error_on_recompile": True})
_HOOKS = {  # where each kind of object keeps them
    Tensor: ["_backward_hooks", "_post_accumulate_grad_hooks"],
    nn.Module: ["_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"],
    Optimizer: ["_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"],
}


class Compiled:
    def __init__(self, agent: AnyAgent, args: RunArgs):
        self.is_compiled = False
        self._has_given_up = False
        self._agent = agent
        self._args = args
        self._eager = eager = agent.learn
        self._optimizers: list[Optimizer] = []
        self._hooks_made = RemovableHandle.next_id  # in this process, of any kind

        def learn(*inputs: Any) -> tuple[dict[str, Tensor], bool]:
            return eager(*inputs), torch.compiler.is_compiling()

        options: dict[str, Any] = _INDUCTOR | {"cpp_wrapper": agent.device.type == "cpu"}  # C++ calls the kernels
        self._uses_numpy = agent.device.type == "cpu" and numpy_is_faster()
        if self._uses_numpy:
            options["post_grad_custom_post_pass"] = NumpyProducts()
        logging.getLogger("torch._dynamo.convert_frame").setLevel(logging.ERROR)  # _cause says it in one line
        use_own_cache()
        self._graph = torch.compile(  # type: ignore[call-overload]
            learn, fullgraph=True, dynamic=False, options=options, recompile_limit=2, isolate_recompiles=True
        )

    def __call__(self, *inputs: Any) -> dict[str, Tensor]:
        if self._has_given_up:
            return self._eager(*inputs)
        if self.is_compiled and self._hooks_made == RemovableHandle.next_id:
            with contextlib.suppress(RecompileError, FailOnRecompileLimitHit):  # which come before anything has run
                return self._run_graph(inputs, may_compile=False)[0]
        return self._checked_update(inputs)

    def __deepcopy__(self, memo: dict) -> Callable:
        """A copy of the agent updates eagerly, since the graph belongs to the original."""
        return copy.deepcopy(self._eager, memo)

    def _run_graph(self, inputs: tuple, may_compile: bool) -> tuple[dict[str, Tensor], bool]:
        dynamo_settings = _COMPILING if may_compile else _RUNNING
        numpy_settings = numpy_like_pytorch() if self._uses_numpy else contextlib.nullcontext()
        with dynamo_settings, _traceable(self._optimizers), numpy_settings:
            return self._graph(*inputs)

    def _checked_update(self, inputs: tuple) -> dict[str, Tensor]:
        """Make the update eagerly, undo it, make it compiled, and keep that result if the two agree."""
        before = take_snapshot(self._agent, inputs)
        self._optimizers = [thing for thing in before.objects.values() if isinstance(thing, Optimizer)]
        undo = _Undo(before)
        states = sum(len(optimizer.state) for optimizer in self._optimizers)
        self._hooks_made = RemovableHandle.next_id
        eager_losses = self._eager(*inputs)
        if obstacle := self._obstacle(before):
            self._give_up(obstacle)
            return eager_losses
        if sum(len(optimizer.state) for optimizer in self._optimizers) > states:  # only eager can make Adam's state
            return eager_losses

        eager = take_snapshot(self._agent, inputs)
        redo = _Undo(eager)
        undo()
        if not self.is_compiled:
            tqdm.write("Compiling the update, which takes about a minute the first time")
        try:
            losses, was_compiled = self._run_graph(inputs, may_compile=True)
            compiled = take_snapshot(self._agent, inputs)
            difference = differing_loss(eager_losses, losses) or differing_state(before, eager, compiled)
        except Exception as error:  # the eager update worked, so the compiler is at fault
            cause = _cause(error)
        else:
            if was_compiled and not difference:
                self.is_compiled = True
                self._hooks_made = RemovableHandle.next_id
                return losses
            cause = (
                f"it differs from the eager update in {difference}" if was_compiled else "PyTorch did not compile it"
            )
        redo()
        self._give_up(cause)
        return eager_losses

    def _obstacle(self, snapshot: Snapshot) -> str | None:
        """Why no graph can stand in for the eager update that has just been made, if that is known."""
        for setting in ("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"):
            if os.environ.get(setting) == "1":
                return f"{setting} is set"
        if self._hooks_made != RemovableHandle.next_id:
            return "the update registers a hook, which a graph would not run"
        if _global_optimizer_pre_hooks or _global_optimizer_post_hooks:
            return "all optimisers have a hook, which a graph would not run"
        for name, thing in snapshot.objects.items():
            for kind, places in _HOOKS.items():
                if isinstance(thing, kind) and any(getattr(thing, place) for place in places):
                    return f"{name} has a hook, which a graph would not run"
        return None

    def _give_up(self, cause: str) -> None:
        give_up(cause, self._args)
        self._has_given_up = True
        self.is_compiled = False


class _Undo:
    """Calling it puts back the state of a snapshot that has just been taken, and the gradients of that moment."""

    def __init__(self, snapshot: Snapshot):
        self._snapshot = snapshot
        leaves = [thing for thing in snapshot.objects.values() if isinstance(thing, Tensor) and thing.is_leaf]
        self._grads = [(leaf, None if leaf.grad is None else leaf.grad.clone()) for leaf in leaves]

    def __call__(self) -> None:
        self._snapshot.put_back()
        for leaf, grad in self._grads:
            leaf.grad = grad


def _cause(error: Exception) -> str:
    """In one line: the C++ compiler's complaint, or else PyTorch's with the line of the script."""
    if isinstance(error, FailOnRecompileLimitHit):
        return "a Python value changes between updates, as a counter or a schedule does, where only a tensor may"
    text = str(getattr(error, "inner_exception", error)) or repr(error)
    complaints = re.findall(r"(?m)error: .*", text) or text.splitlines()
    cause = complaints[0].rstrip(".")
    trace = text.partition("from user code")[2]
    for path, line in reversed(re.findall(r'File "(.*)", line (\d+)', trace)):
        if not path.startswith(torch.__path__[0]):
            return f"{cause}, at {path}:{line}"
    return cause


@contextlib.contextmanager
def _traceable(optimizers: list[Optimizer]) -> Iterator[None]:
    """Inside, each plain Adam has a step that can be compiled. Its own would split the graph."""
    own_steps = {optimizer: vars(optimizer).get("step") for optimizer in optimizers if _is_plain_adam(optimizer)}
    for optimizer in own_steps:
        vars(optimizer)["step"] = functools.partial(_adam_step, optimizer.param_groups, optimizer.state)
    try:
        yield
    finally:
        for optimizer, step in own_steps.items():
            del vars(optimizer)["step"]
            if step:
                vars(optimizer)["step"] = step


def _is_plain_adam(optimizer: Optimizer) -> bool:
    step = vars(optimizer).get("step")
    is_wrapped = step is not None and not hasattr(step, "_wrapped_by_lr_sched")  # a scheduler's wrapper only counts
    has_options = any(group.get("amsgrad") or group.get("maximize") for group in optimizer.param_groups)
    return type(optimizer) in (Adam, AdamW) and not is_wrapped and not has_options


@torch.no_grad()
def _adam_step(groups: list[dict], state: dict) -> None:
    """Adam's own step, on its own state."""
    for group in groups:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            continue
        beta1, beta2 = group["betas"]
        counts = torch.stack([state[weight]["step"].add_(1) for weight in weights]).double()
        step_sizes = group["lr"] / (1 - beta1**counts)
        scales = (1 - beta2**counts).rsqrt()
        corrections = torch.stack([step_sizes, scales], 1).float()
        corrections = force_stride_order(corrections, (2, 1))  # stored, or every value would work out the powers again
        for weight, (step_size, scale) in zip(weights, corrections, strict=True):
            grad = weight.grad
            mean = state[weight]["exp_avg"]
            square = state[weight]["exp_avg_sq"]
            if group["decoupled_weight_decay"]:
                weight.mul_(1 - group["lr"] * group["weight_decay"])
            elif group["weight_decay"]:
                grad = grad + group["weight_decay"] * weight
            mean.copy_(mean + (1 - beta1) * (grad - mean))
            square.copy_(beta2 * square + (1 - beta2) * grad * grad)
            weight.sub_(step_size * mean / (square.sqrt() * scale + group["eps"]))
