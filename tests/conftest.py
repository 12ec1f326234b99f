import contextlib
import copy
import functools
import gc
import os
import sys

import pytest
import sample_backgrounds
import torch
from helpers import REHEARSING

from common import RunError
from common.tasks import _opengl

torch.set_num_threads(1)
with contextlib.suppress(RunError):
    _opengl.import_suite("the tests")  # dm_control picks one renderer per process, so pick a real one if there is any


def pytest_collection_finish():
    gc.freeze()  # or every collection would walk all of PyTorch


@pytest.fixture(scope="session", autouse=True)
def parse_each_model_once():
    """Compiling a task's XML is much of a tiny run's time, so each environment gets a copy of the first result."""
    _opengl.import_suite()
    core = sys.modules["dm_control.mujoco.wrapper.core"]
    parse = core._get_model_ptr_from_xml
    cached = functools.lru_cache(4)(lambda xml, assets: parse(xml_string=xml, assets=dict(assets)))

    def fresh(xml_string, assets):
        return copy.copy(cached(xml_string, tuple((assets or {}).items())))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core, "_get_model_ptr_from_xml", fresh)
        yield


@pytest.fixture
def jagged(monkeypatch):
    """DMC draws without antialiasing in this process, which is three times as fast."""
    core = sys.modules["dm_control.mujoco.wrapper.core"]
    parse = core._get_model_ptr_from_xml

    def without_multisampling(*args, **named):
        model = parse(*args, **named)
        model.vis.quality.offsamples = 0
        return model

    monkeypatch.setattr(core, "_get_model_ptr_from_xml", without_multisampling)


@pytest.fixture
def traced(monkeypatch):
    """Run Dynamo's graph in Python, which tests everything but Inductor."""
    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, options, **named: real(function, backend="eager", **named))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available() and not REHEARSING:
        (pytest.fail if os.environ.get("FAIL_ON_SKIP") else pytest.skip)("needs a CUDA GPU")
    for mark in item.iter_markers("renders"):
        if not _opengl.find_renderer(*mark.args or [os.environ.get("MUJOCO_GL")])[0]:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a renderer: apt install libosmesa6")


@pytest.fixture(scope="session")
def backgrounds(tmp_path_factory):
    """A folder with train/ and eval/, from the documented command's code, at a ninth of its pixels."""
    folder = tmp_path_factory.mktemp("backgrounds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample_backgrounds, "_write_clip", functools.partial(sample_backgrounds._write_clip, size=32))
        sample_backgrounds._main(folder)
    return folder
