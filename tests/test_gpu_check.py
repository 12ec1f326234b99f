"""The program that settles a GPU never passes without one."""

import os

import gpu_check
import pytest
import torch


def test_without_a_gpu_it_fails_at_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="finds no CUDA GPU"):
        gpu_check._main()


def test_a_step_that_fails_or_hangs_is_reported():
    assert gpu_check._run(["-c", "exit('no driver')"], 60, os.environ) == (False, "no driver")
    assert gpu_check._run(["-c", "import time; time.sleep(60)"], 0.1, os.environ) == (False, "stopped after 0.1 s")
