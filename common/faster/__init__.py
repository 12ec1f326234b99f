"""A faster stand-in for an agent's `learn`. It gives the plain update's result, or says why it cannot.

compiled.py makes the update one graph, which agreement.py checks, cache.py stores and products.py speeds up.
graphed.py captures it as a CUDA graph. reach.py lists what the update can read, and obstacles.py searches that for
anything that a graph would miss. Both ways use PyTorch's private names, so each is imported only when it is wanted.
"""

import sys
from collections.abc import Callable

import torch
from torch import Tensor
from tqdm import tqdm

from ..contract import AnyAgent, require_contract
from ..errors import require
from ..flags import RunArgs

_LONG = 20_000  # updates; these win back twice the time that compiling takes


def accelerate(agent: AnyAgent, args: RunArgs, updates: int) -> Callable[..., dict[str, Tensor]]:
    """What the flags ask for, in a run of this many updates. By default, whatever pays."""
    require_contract(agent, AnyAgent)
    require(not (args.compile and args.cuda_graph), "--compile and --cuda-graph exclude each other. Give one.")
    if wants_graph(args, agent.device):
        from .graphed import Graphed

        return Graphed(agent, args)
    pays = agent.device.type == "cpu" and updates >= _LONG
    if args.compile or (pays and args.compile is None):
        try:
            from .compiled import Compiled
        except ImportError as error:
            give_up(f"a library is missing, or PyTorch has changed: {error}", args)
        else:
            return Compiled(agent, args)
    return agent.learn


def wants_graph(args: RunArgs, device: torch.device) -> bool:
    if args.cuda_graph is None:
        return device.type == "cuda" and not args.compile
    return args.cuda_graph


def give_up_graph(cause: str, args: RunArgs) -> None:
    """Say why the update is not a CUDA graph. That ends a run which asked for one."""
    require(not args.cuda_graph, f"--cuda-graph failed: {cause}. Mend that, or give --no-cuda-graph.")
    tqdm.write(f"Going on without a CUDA graph: {cause}.", sys.stderr)


def give_up(cause: str, args: RunArgs) -> None:
    """Say why the update is not compiled. That ends a run which asked for it."""
    require(not args.compile, f"--compile failed: {cause}. Mend that, or give --no-compile.")
    tqdm.write(f"Going on without compiling: {cause}.", sys.stderr)


def is_compiled(agent: AnyAgent) -> bool:
    """Whether the agent holds a stand-in that is running a compiled graph."""
    return any(getattr(value, "is_compiled", False) is True for value in vars(agent).values())
