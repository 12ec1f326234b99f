"""The folder in which PyTorch keeps compiled code."""

import atexit
import contextlib
import getpass
import hashlib
import os
import platform
import shutil
import tempfile
import time
from pathlib import Path

import torch

from ..errors import warn

_SETTING = "TORCHINDUCTOR_CACHE_DIR"
_LINKING_SECONDS = 30  # a library that has been unfinished for longer was left by a killed process


def load_compiler() -> None:
    """Have PyTorch load its compiler, as its first optimiser would, whether or not anything is to be compiled.

    That fails if its cache folder cannot be made. In CUDA's build it also crashes if Mesa has been loaded before it.
    """
    try:
        Path(os.environ.get(_SETTING) or _default_folder()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        warn(f"compiled code will not be kept: {error}. Set {_SETTING} to a folder that can be made.")
        os.environ[_SETTING] = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, os.environ[_SETTING], ignore_errors=True)
    torch.optim.SGD([torch.zeros(1)])


def _default_folder() -> Path:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid_{os.getuid()}"
    return Path(tempfile.gettempdir(), f"torchinductor_{user}")


def use_own_cache() -> None:
    """Keep compiled code in a subfolder for this kind of processor. Code made for another kind corrupts memory."""
    features = sorted(name for name, value in torch.cpu.get_capabilities().items() if value is True)
    processor = [platform.machine(), torch.backends.cpu.get_cpu_capability(), *features]
    name = "cpu-" + hashlib.sha256(" ".join(processor).encode()).hexdigest()[:12]
    folder = Path(os.environ.get(_SETTING) or _default_folder())
    if folder.name != name:
        folder /= name
    os.environ[_SETTING] = str(folder)
    for library in folder.glob("*/*.so"):
        with contextlib.suppress(FileNotFoundError):  # another run may be doing the same
            _delete_if_unfinished(library)


def _delete_if_unfinished(library: Path) -> None:
    """PyTorch would take it as built, and never build it again. A linker writes the first bytes last."""
    while not any(_first_bytes(library)):
        if abs(time.time() - library.stat().st_mtime) > _LINKING_SECONDS:
            library.unlink()
            return
        time.sleep(1)


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)
