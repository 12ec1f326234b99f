"""Whether two ways of making one update agree, to within rounding."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..contract import AnyAgent, script_of
from ..snapshot import GENERATORS, Snapshot, global_streams, part_name, same

# Adam turns a gradient that is all rounding error into a whole step. So single weights may differ by their whole
# change, and only a network can be compared: its two results may be this share of its change apart.
_SHARE = 0.1
_ROUNDING = 1e-6  # of a value itself


def take_snapshot(agent: AnyAgent, inputs: tuple) -> Snapshot:
    """Of all that an update could change."""
    weights = {f"agent.{name}": weight for name, weight in agent.state_dict(keep_vars=True).items()}
    roots = weights | {"agent": agent, "inputs": inputs, "script": script_of(agent)} | global_streams()
    if agent.device.type == "cuda":
        roots |= {f"torch.cuda.random[{index}]": each for index, each in enumerate(torch.cuda.default_generators)}
    return Snapshot(roots, script_of(agent))


def differing_loss(eager: dict[str, Any], other: dict[str, Any]) -> str | None:
    for name, loss in eager.items():
        ours, theirs = torch.as_tensor(other.get(name, math.nan)), torch.as_tensor(loss)
        if not torch.allclose(ours.double(), theirs.double(), rtol=1e-2, atol=1e-3, equal_nan=True):
            return f"the {name} loss"
    return None


def differing_state(before: Snapshot, eager: Snapshot, other: Snapshot) -> str | None:
    """The name of a part that the two updates left in different states, if there is one."""
    for name, thing in eager.objects.items():
        if isinstance(thing, GENERATORS) and not same(eager.contents[name], other.contents[name]):
            return f"the draws from {name}"

    start, right, found = _numbers(before), _numbers(eager), _numbers(other)
    errors, changes, sizes = Counter[str](), Counter[str](), Counter[str]()  # sums of squares, by part
    for name, value in right.items():
        if name not in found or found[name].shape != value.shape:
            return name
        is_new = name not in start or start[name].shape != value.shape
        errors[_part(name)] += _sum_of_squares(found[name] - value)
        changes[_part(name)] += _sum_of_squares(value if is_new else value - start[name])
        sizes[_part(name)] += _sum_of_squares(value)
    for part, error in errors.items():
        if not math.sqrt(error) <= _SHARE * math.sqrt(changes[part]) + _ROUNDING * math.sqrt(sizes[part]):
            return part
    return None


def _sum_of_squares(values: Tensor) -> Any:
    return values.square().sum().item()


def _part(name: str) -> str:
    """A network, such as agent.critics, or one kind of an optimiser's state, such as its exp_avg."""
    owner = re.match(r"\w+(\.\w+)?(\['\w+'\])?", name)
    kind = re.search(r"\d\](\['\w+'\])$", name)
    return (owner[0] if owner else name) + (kind[1] if kind else "")


def _numbers(snapshot: Snapshot) -> dict[str, Tensor]:
    """Every array and every plain number in a snapshot, by name."""
    found: dict[str, Any] = {}
    for name, contents in snapshot.contents.items():
        thing = snapshot.objects[name]
        if isinstance(thing, Tensor) or (isinstance(thing, np.ndarray) and thing.dtype.kind in "biuf"):
            found[name] = contents
        elif isinstance(contents, dict | list) and not isinstance(thing, GENERATORS):
            entries = contents.items() if isinstance(contents, dict) else enumerate(contents)
            for position, (key, value) in enumerate(entries):
                if isinstance(value, int | float) and abs(value) < 2**63:
                    found[part_name(name, thing, key, position)] = float(value)
    return {name: torch.as_tensor(x).cpu().double().nan_to_num(0.0, 1e30, -1e30) for name, x in found.items()}
