"""The program that settles a GPU never passes without one."""

import os

import pytest
import torch
from evidence import gpu_check


def test_without_a_gpu_it_fails_at_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="finds no CUDA GPU"):
        gpu_check._main()


@pytest.mark.parametrize(("inside", "passed"), [("", True), ("<skipped/>", False), ("<failure/><error/>", False)])
def test_a_skip_is_no_pass(inside, passed, tmp_path):
    (tmp_path / "tests.xml").write_text(f"<a><testcase name='x'/><testcase name='y'>{inside}</testcase></a>")
    ok, summary = gpu_check._read_tests(tmp_path / "tests.xml")
    assert ok == passed and summary.startswith(f"{1 + passed} of 2 passed")


def test_a_step_that_fails_or_hangs_is_reported():
    assert gpu_check._run(["-c", "exit('no driver')"], 60, os.environ) == (False, "no driver")
    assert gpu_check._run(["-c", "import time; time.sleep(60)"], 0.1, os.environ) == (False, "stopped after 0.1 s")
