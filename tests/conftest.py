import contextlib
import os
import sys

import pytest
import torch
from helpers import REHEARSING, ROOT, run

from common import RunError
from common.tasks import _opengl

torch.set_num_threads(1)
with contextlib.suppress(RunError):
    _opengl.import_suite("the tests")  # dm_control picks one renderer per process, so pick a real one if there is any


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available() and not REHEARSING:
        pytest.skip("needs a CUDA GPU")
    for mark in item.iter_markers("renders"):
        if not _opengl.find_renderer(*mark.args or [os.environ.get("MUJOCO_GL")]):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a renderer: apt install libosmesa6")


@pytest.fixture(scope="session")
def backgrounds(tmp_path_factory):
    """A folder with train/ and eval/, made by the documented command."""
    folder = tmp_path_factory.mktemp("backgrounds")
    run([sys.executable, ROOT / "benchmark/sample_backgrounds.py", folder], check=True)
    return folder
