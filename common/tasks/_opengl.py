"""Find a renderer that works here, before MuJoCo settles on one for good."""

import functools
import importlib
import os
import re
import subprocess
import sys
from typing import Any
from unittest.mock import patch

from ..errors import RunError, require

_SETTINGS = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "MUJOCO_EGL_DEVICE_ID")
_PROBE = "from dm_control import mujoco; mujoco.Physics.from_xml_string('<mujoco/>').render(8, 8)"


@functools.cache
def find_renderer(wanted: str | None) -> tuple[str | None, str]:
    """The first backend that can draw, or else why none can. Each is tried in its own process, which it may crash."""
    backends = ["egl", "osmesa"] if sys.platform == "linux" else ["glfw"]
    faults = []
    for backend in [wanted] if wanted else backends:
        environment = os.environ | {"MUJOCO_GL": backend}
        trial = subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True, text=True)
        if not trial.returncode:
            return backend, ""
        errors = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", trial.stderr.partition("Exception ignored")[0])
        cause = errors[-1].rstrip(".") if errors else f"exit status {trial.returncode}"
        faults.append(f"{backend} fails with {cause}")
    settings = [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]
    if settings:
        return None, f"{'; '.join(faults)}. Unset {' and '.join(settings)}, or install OSMesa: apt install libosmesa6"
    return None, f"{'; '.join(faults)}. Install OSMesa: apt install libosmesa6"


def import_suite(draws: str | None = None) -> Any:
    """Import dm_control, which picks its renderer then. `draws` names the flag that needs one, if any."""
    if "dm_control.suite" not in sys.modules:
        wanted = os.environ.get("MUJOCO_GL")
        backend, fault = find_renderer(wanted) if draws or wanted else (None, "")
        require(backend or not draws, f"{draws} needs OpenGL, but {fault}")
        with patch.dict(os.environ, MUJOCO_GL=backend or "disable"):
            importlib.import_module("dm_control.suite")
    if draws and sys.modules["dm_control._render"].BACKEND in (None, "off"):
        raise RunError(f"{draws} needs OpenGL, but dm_control is loaded without it. Set MUJOCO_GL=egl or osmesa.")
    return sys.modules["dm_control.suite"]


@functools.cache
def _first_to_draw() -> int:
    return os.getpid()  # a fork inherits the cached value


def require_unforked() -> None:
    if _first_to_draw() != os.getpid():
        raise RunError(
            "OpenGL hangs in a fork of a process that has drawn. "
            'Spawn the workers: give gym.make_vec vector_kwargs={"context": "spawn"}.'
        )


def renderer_name() -> str:
    """Of the current context."""
    opengl = importlib.import_module("OpenGL.GL")
    return opengl.glGetString(opengl.GL_RENDERER).decode()
