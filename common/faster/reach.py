"""All that an update could read, in the script and in the user's other modules."""

import functools
import site
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor

from ..contract import AnyAgent, script_of
from ..snapshot import Snapshot, global_streams, read

_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1])]


class Reach(Snapshot):
    """A snapshot that also looks into the user's other modules, and that copies no tensor."""

    def __init__(self, agent: AnyAgent):
        weights = {f"agent.{name}": weight for name, weight in agent.state_dict(keep_vars=True).items()}
        super().__init__(weights | {"agent": agent, "script": script_of(agent)} | global_streams(), script_of(agent))
        self.tensors = {name: thing for name, thing in self.objects.items() if isinstance(thing, Tensor)}

    def _read(self, thing: Any) -> Any:
        return thing.detach() if isinstance(thing, Tensor) else read(thing)  # which keeps its memory from reuse

    def _is_open(self, thing: Any) -> bool:
        if isinstance(thing, ModuleType | FunctionType | type) and _is_the_users(_home(thing)):
            return True
        return super()._is_open(thing)

    def _parts(self, name: str, thing: Any) -> list[tuple[str, Any]]:
        parts = super()._parts(name, thing)
        if isinstance(thing, Tensor):
            parts.append((f"the hooks of {name}", thing._backward_hooks))
            parts.append((f"the later hooks of {name}", thing._post_accumulate_grad_hooks))
        if isinstance(thing, FunctionType | type):
            parts.append((thing.__module__, _home(thing)))
        for kind in thing.__bases__ if isinstance(thing, type) else [type(thing)]:
            parts.append((f"{kind.__module__}.{kind.__qualname__}", kind))
        return parts


def _home(thing: ModuleType | FunctionType | type) -> ModuleType | None:
    return thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)


@functools.cache
def _is_the_users(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    if not file or "site-packages" in file:
        return False
    return not any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
