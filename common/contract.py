"""All that common/ needs of a script's agent and replay. mypy checks the scripts against it, and so does each run.

Of a script's flags, it reads those of `RunArgs`, and `total_timesteps`, `eval_frequency` and `exp_name`.
"""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Protocol

import torch
from torch import Tensor

from .errors import RunError


class AnyAgent(Protocol):
    """A module has the last two already."""

    @property
    def device(self) -> torch.device: ...

    @property
    def encoders(self) -> Mapping[str, Callable[[Tensor], Tensor]]:
        """Those that are evaluated, each under the suffix of its columns in eval.csv."""

    @property
    def optimizers(self) -> Mapping[str, torch.optim.Optimizer]: ...

    @property
    def learn(self) -> Callable[..., dict[str, Tensor]]:
        """One update, from tensors to named losses."""

    def act(self, obs: Tensor) -> Tensor: ...

    def state_dict(self, *, keep_vars: bool = False) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> Any: ...


class AnyReplay(Protocol):
    """A ring of rows, in which row number n lies at n % size."""

    rows: dict[str, Tensor]  # each of length `size`
    size: int
    capacity: int  # in transitions
    row_count: int  # ever written
    transition_count: int  # ever written

    def append(self, rows: dict[str, Tensor]) -> None:
        """Write these rows as they are, from number `row_count` on."""


def require_contract(thing: object, contract: type) -> None:
    methods = [name for name in vars(contract) if not name.startswith("_")]
    for name in [*contract.__annotations__, *methods]:
        if not hasattr(thing, name):
            raise RunError(f"{type(thing).__name__} has no `{name}`, which a run needs. See {__file__}.")


def script_of(agent: AnyAgent) -> ModuleType:
    return sys.modules[type(agent).__module__]
