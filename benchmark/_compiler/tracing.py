"""Record one update as a graph whose inputs are the batch, the agent's tensors and the random draws."""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from common import RunError

from .kernels import DECOMPOSITIONS, aten
from .state import Change, State

_HOST_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__", "__dlpack__"}
_FILLS = {aten.normal_, aten.uniform_, aten.bernoulli_, aten.exponential_, aten.random_}  # these overwrite a tensor
_LIKES = {aten.rand_like, aten.randn_like, aten.randint_like}  # these read a tensor's shape alone


def refuse(cause: str, remedy: str) -> NoReturn:
    raise RunError(f"The update cannot be compiled: {cause}. {remedy}, or run the script itself.")


@dataclass
class Trace:
    graph: fx.GraphModule  # (*batch, *tensors, *draws) -> a flat list of tensors
    tensors: list[Tensor]  # weights, Adam's moments and step counts; the graph updates them in place
    draws: list[Callable[[], Tensor]]  # in the update's order, each from its own generator
    layout: Any  # unflattens the outputs into the losses, and a value for each of `written`
    written: list[Change]  # the attributes that an update sets, such as last_z


class _NoHostReads(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _HOST_READS:
            raise RuntimeError(f"it reads a tensor's value, by {func.__name__}")
        return func(*args, **kwargs or {})


class _NoHiddenReads(TorchDispatchMode):
    """Catches a tensor that is passed where PyTorch takes a number, as in huber_loss(delta=tensor)."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError("it uses a tensor as a Python number")
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def rewound(agent: Any) -> Iterator[State]:
    """Whatever happens inside, the agent's tensors and random streams end as they began."""
    state = State(agent)
    values = [tensor.detach().clone() for tensor in state.tensors]
    streams = [generator.get_state() for generator in state.generators]
    try:
        yield state
    finally:
        for tensor, value in zip(state.tensors, values, strict=True):
            if not tensor.equal(value):
                tensor.data.copy_(value)
        for generator, stream in zip(state.generators, streams, strict=True):
            generator.set_state(stream)


def trace(agent: Any, batch: Any) -> Trace:
    """Trace two successive updates. Whatever differs between them is a value that a graph would freeze."""
    with rewound(agent) as start:
        _refuse_unseen(start)
        first = _trace_once(agent, batch)
        known = set(map(id, start.tensors))
        strangers = [(tensor, tensor.clone()) for tensor in first.tensors if id(tensor) not in known]
        second = _trace_once(agent, batch)
        _refuse_unseen(State(agent))  # what the update itself has built
    if first.graph.code != second.graph.code:
        refuse("two successive updates differ in a Python value or a branch", "Keep what changes in a tensor")
    for one, other in zip(first.tensors, second.tensors, strict=True):
        if one is not other and (id(one) in known or not one.equal(other)):
            refuse("it replaces a tensor that the next update reads", "Change that tensor in place, as with copy_")
    if not all(tensor.equal(before) for tensor, before in strangers):
        refuse("it changes a tensor that the agent does not hold", "Register that tensor as a buffer")
    return second


def _refuse_unseen(state: State) -> None:
    if state.unseen:
        remedy = "Keep a value that changes in a tensor of the agent, and anything else out of the update's reach"
        refuse(f"it can reach {state.unseen[0]}, and a trace would freeze whatever that hides", remedy)


def _trace_once(agent: Any, batch: Any) -> Trace:
    written: list[Change] = []
    layouts = []

    def update(*parts: Tensor) -> list[Tensor | None]:
        before = State(agent)
        with _NoHostReads(), _NoHiddenReads():
            losses = type(agent).update(agent, type(batch)(*parts))
        written.extend(before.changes())
        frozen = [change.name for change in written if not _holds_tensors(change)] + before.hidden_changes()
        if frozen:
            refuse(f"it changes {frozen[0]}, which a trace freezes", "Change a tensor in place, and draw with torch")
        outputs, layout = pytree.tree_flatten((losses, [change.value for change in written]))
        layouts.append(layout)
        return outputs

    try:
        with patch.object(torch.distributions.Distribution, "_validate_args", False):  # validation reads values
            graph = make_fx(update, decomposition_table=DECOMPOSITIONS)(*batch)
    except RuntimeError as error:
        script = type(agent).update.__code__.co_filename
        frame = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script][-1:]
        where = "".join(f" at {each.filename}:{each.lineno} ({each.line})" for each in frame)
        cause = str(error).splitlines()[0].rstrip(".")
        refuse(cause + where, "Use tensor operations alone, such as torch.where, and Adam or AdamW with fused=True")
    _tidy(graph)
    tensors = _lift_tensors(graph)
    draws = _lift_draws(graph)
    return Trace(_bare(graph), tensors, draws, layouts[0], written)


def _holds_tensors(change: Change) -> bool:
    leaves = [leaf for leaf in pytree.tree_leaves(change.value) if leaf is not None]
    writable = isinstance(change.container, Mapping) and hasattr(change.container, "__setitem__")
    return writable and bool(leaves) and all(isinstance(leaf, Tensor) for leaf in leaves)


def _tidy(module: fx.GraphModule) -> None:
    """Drop the profiler's marks, and refuse a shape that depends on the data."""
    for node in reversed(module.graph.nodes):
        if getattr(node.target, "namespace", "") == "profiler":
            module.graph.erase_node(node)
        elif torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ()):
            indices = node.args[1] if node.target is aten.index.Tensor else None
            if indices is None or any(each and each.meta["val"].dtype == torch.bool for each in indices):
                refuse(f"the shape that {node.target} gives depends on the data", "Multiply by a mask instead")


def _add_input(graph: fx.Graph) -> fx.Node:
    inputs = graph.find_nodes(op="placeholder")
    with graph.inserting_after(inputs[-1]):
        return graph.placeholder(f"input_{len(inputs)}")


def _lift_tensors(module: fx.GraphModule) -> list[Tensor]:
    """Turn each tensor that the trace holds as a constant into an input."""
    tensors, inputs = [], {}
    for node in module.graph.find_nodes(op="get_attr"):
        value = getattr(module, node.target)
        if isinstance(value, Tensor):
            if id(value) not in inputs:
                inputs[id(value)] = _add_input(module.graph)
                tensors.append(value)
            node.replace_all_uses_with(inputs[id(value)])
            module.graph.erase_node(node)
    return tensors


def _lift_draws(module: fx.GraphModule) -> list[Callable[[], Tensor]]:
    """Turn each random draw into an input, and return the calls that make them. The stream is then eager's."""
    draws: list[Callable[[], Tensor]] = []
    for node in list(module.graph.nodes):
        if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
            continue
        kind = node.target.overloadpacket
        blank = node.args[0] if kind in _FILLS | _LIKES else None

        def argument(each: fx.Node, blank: Any = blank, node: fx.Node = node) -> Any:
            if each.op == "get_attr":  # a generator
                return getattr(module, str(each.target))
            if each is not blank:
                refuse(f"the draw {node.target} depends on a tensor", "Transform a torch.rand or torch.randn instead")
            example = each.meta["val"]
            return torch.empty_strided(example.shape, example.stride(), dtype=example.dtype)

        args, kwargs = fx.node.map_arg((node.args, node.kwargs), argument)
        draws.append(functools.partial(node.target, *args, **kwargs))
        drawn = _add_input(module.graph)
        if kind in _FILLS:
            node.target, node.args, node.kwargs = aten.copy_.default, (blank, drawn), {}
        else:
            node.replace_all_uses_with(drawn)
            module.graph.erase_node(node)
    return draws


def _bare(module: fx.GraphModule) -> fx.GraphModule:
    """The graph alone, with nothing of this agent left in it, so that every seed gives the same one."""
    for node in module.graph.find_nodes(op="get_attr"):
        module.graph.erase_node(node)
    for node in module.graph.nodes:
        node.meta = {}
    module.graph.set_codegen(fx.graph.CodeGen())
    return fx.GraphModule(torch.nn.Module(), module.graph)
