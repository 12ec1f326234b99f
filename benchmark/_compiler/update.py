"""The stand-in for Agent.update, and the call to Inductor."""

import hashlib
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import filelock
import torch
from torch import Tensor
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from tqdm import tqdm

from common import RunError, require

from . import products
from .state import Guard
from .tracing import refuse, rewound, trace


def require_toolchain(device: torch.device) -> None:
    remedy = "Give --device cpu, or run the script itself with --cuda-graph"
    require(device.type == "cpu", f"The compiled update is for the CPU, not {device}. {remedy}.")
    from torch._inductor import cpp_builder, exc

    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler as error:
        remedy = "Install one (apt install g++), name it in CXX, or run the script itself"
        raise RunError(f"Compiling needs a C++ compiler, and found none that works. {remedy}.") from error


class CompiledUpdate:
    """Called like Agent.update, with the same effect on the agent and on its random streams."""

    def __init__(self, agent: Any):
        require_toolchain(agent.device)
        self.agent = agent
        self.compiled: Any = None

    def __call__(self, batch: Any, *more: Any, **named: Any) -> dict[str, Tensor]:
        if more or named:
            refuse("it takes more than a batch", "Keep the rest in tensors of the agent, and change those in place")
        if self.compiled is None:
            if not any(optimizer.state for optimizer in self.agent.optimizers.values()):
                return type(self.agent).update(self.agent, batch)  # a run's first update creates Adam's state
            self.prepare(batch)
        if changed := self.guard.changed():
            refuse(f"{changed[0]} changed between two updates", "Keep it in a tensor, and change that in place")
        if [part.shape for part in batch] != self.shapes:
            refuse("the batch's shape changed between two updates", "Keep it fixed")
        outputs = self.compiled(self.inputs(batch))
        losses, values = pytree.tree_unflatten(outputs, self.trace.layout)
        for change, value in zip(self.trace.written, values, strict=True):
            change.container[change.key] = value
        return losses

    def inputs(self, batch: Any) -> list[Tensor]:
        return [*(part.contiguous() for part in batch), *self.tensors, *(draw() for draw in self.trace.draws)]

    def prepare(self, batch: Any) -> None:
        started = time.monotonic()
        tqdm.write("Compiling the update, which takes a minute or two the first time...", sys.stderr)
        self.trace = trace(self.agent, type(batch)(*(part.contiguous() for part in batch)))
        self.tensors = [tensor.detach() for tensor in self.trace.tensors]
        self.shapes = [part.shape for part in batch]
        with rewound(self.agent):
            example = self.inputs(batch)
        self.compiled, cached = _compile(self.trace.graph, example)
        self.agent.zero_grad()  # the graph leaves .grad alone, and tracing's would mislead
        self.guard = Guard(self.agent, self.trace.written)
        verb = "Loaded the compiled update" if cached else "Compiled the update"
        tqdm.write(f"{verb} in {time.monotonic() - started:.0f} s", sys.stderr)


def _explain(error: Exception, log: Path) -> NoReturn:
    output = "".join(traceback.format_exception(error))
    log.write_text(output)
    remedy = "Rewrite the operation that it names"
    if "CppCompileError" in output:
        paths = [Path(torch.__file__).parent, sysconfig.get_path("include"), log.parent]
        spaced = [
            f"Inductor does not quote {path}: move it to a path with no space" for path in paths if " " in str(path)
        ]
        remedy = spaced[0] if spaced else "Check the compiler, Python's headers and the free space there"
    cause = str(error).strip().partition("\n")[0]
    refuse(f"Inductor failed with {cause}, and its whole output is in {log}", remedy)


def _compile(graph: torch.fx.GraphModule, example: list[Any]) -> tuple[Callable, bool]:
    """The compiled graph, and whether Inductor's cache had it. Runs that start together wait for one to compile it."""
    from torch._dynamo.utils import counters
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    options = {
        "cpp_wrapper": True,  # no Python between the kernels
        "pattern_matcher": False,  # it crashes on this graph
        "compile_threads": 1,
        "cpp.threads": torch.get_num_threads(),
        "size_asserts": False,
        "alignment_asserts": False,
    }
    name = hashlib.sha256((graph.code + str([each.shape for each in example])).encode()).hexdigest()
    context = TracingContext(FakeTensorMode(shape_env=ShapeEnv()))  # without one, Inductor bypasses its cache
    lock = filelock.FileLock(Path(cache_dir(), f"update-{name}.lock"))
    tag = torch.compiler.config.patch(cache_key_tag=products.SOURCE)  # type: ignore[attr-defined]
    hits = counters["inductor"]["fxgraph_cache_hit"]
    try:
        with lock, torch.no_grad(), tracing(context), tag:
            compiled = torch._inductor.compile(graph, example, options)
    except Exception as error:
        _explain(error, Path(cache_dir(), f"update-{name[:8]}.log"))
    return lambda inputs: compiled(*inputs), counters["inductor"]["fxgraph_cache_hit"] > hits
