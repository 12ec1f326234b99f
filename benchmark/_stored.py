"""Brings back a run's trained agent, for the probe and for evaluate.py."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from _shared import ROOT, import_script

from common import RunError, require
from common.run.config import read_config
from common.run.storage import read_tensors
from common.source import file_hash
from common.tasks import import_suite


class Stored(NamedTuple):
    module: Any  # the script
    agent: Any
    step: int


def _find_script(config: dict[str, Any], given: Path | None) -> Path:
    """Of several, the version that made the run."""
    method = config["method"]
    name = f"{method}_continuous.py"
    places = [Path(config.get("script", "")), ROOT / "algos" / name, Path(name), Path(f"{method}.py")]
    if given:
        places = [given]
    found = [place for place in places if place.is_file()]
    require(found, f"The script of {method} is not at {given or places[1]}. Give its path with --script.")
    return max(found, key=lambda path: file_hash(path) == config.get("script_sha256"))


def load_stored(folder: Path, script_path: Path | None) -> Stored:
    module = import_script(_find_script(read_config(folder), script_path))
    return Stored(module, module.load_agent(folder), read_tensors(folder / "checkpoint.pt")["step"])


def prepare_renderer(folders: list[Path]) -> None:
    """Call this first, or a state run would load dm_control without the renderer that a later pixel run needs."""
    if any(read_config(folder)["args"]["obs"] == "pixels" for folder in folders):
        with suppress(RunError):  # a run that needs one will say so
            import_suite("--obs pixels")
