"""What the benchmark's programs share: where things are, and each method's look."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
METHODS = ["sac", "deepmdp", "dbc", "rdbc", "mico", "simsr", "rap"]
_COLOURS = dict(
    zip(METHODS, ["#333333", "#7F3C8D", "#56B4E9", "#0072B2", "#009E73", "#D55E00", "#CC79A7"], strict=True)
)
_SPARE = ["#8C564B", "#80BA5A", "#B8A200", "#008695", "#E73F74", "#4B4B8F", "#A5AA99"]
_MARKERS = "os^vDPX<>hpd*"
sys.path.insert(1, str(ROOT))


def script(method: str) -> Any:
    return importlib.import_module(f"algos.{method}_continuous")


def import_script(path: Path) -> Any:
    """A script that may lie anywhere."""
    sys.path.append(str(path.resolve().parent))  # for what it imports
    spec: Any = importlib.util.spec_from_file_location(f"script_{len(sys.modules)}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        sys.exit(f"error: {path} does not import: {error}. For a copy from an older release, see CHANGELOG.md.")
    return module


def colour(method: str) -> str:
    """An unknown method takes the next spare colour, and keeps it."""
    return _COLOURS.setdefault(method, _SPARE[(len(_COLOURS) - len(METHODS)) % len(_SPARE)])


def marker(method: str) -> str:
    """What tells methods apart in grayscale."""
    colour(method)
    return _MARKERS[list(_COLOURS).index(method) % len(_MARKERS)]
