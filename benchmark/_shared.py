"""What the benchmark's programs share: where things are, and each method's look."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[1]
METHODS = ["sac", "deepmdp", "dbc", "rdbc", "mico", "simsr", "rap"]
_COLOURS = dict(
    zip(METHODS, ["#333333", "#E69F00", "#56B4E9", "#0072B2", "#009E73", "#D55E00", "#CC79A7"], strict=True)
)
_SPARE = ["#7F3C8D", "#8C564B", "#80BA5A", "#B8A200", "#008695", "#E73F74", "#4B4B8F", "#A5AA99"]
_MARKERS = "os^vDPX<>hpd*"
sys.path.insert(1, str(ROOT))


def script(method: str) -> ModuleType:
    return importlib.import_module(f"algos.{method}_continuous")


def colour(method: str) -> str:
    """An unknown method takes the next spare colour, and keeps it."""
    return _COLOURS.setdefault(method, _SPARE[(len(_COLOURS) - len(METHODS)) % len(_SPARE)])


def marker(method: str) -> str:
    """What tells methods apart in grayscale."""
    colour(method)
    return _MARKERS[list(_COLOURS).index(method) % len(_MARKERS)]
