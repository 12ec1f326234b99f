"""Whole runs on a pretended GPU, so that the GPU's path is held on every machine. test_cuda.py needs a real one."""

import re

import pytest
from graph_edits import HARMLESS, OBSTACLES, SHORT
from helpers import METHODS, checkpoint, edited_copy, script, train
from pretend_cuda import BrokenRule, PretendCuda

from common import RunError

PIXELS = "--env-id toy_envs:Reach-v0 --obs pixels --image-size 16 --image-shift 2 --action-repeat 5 --noise none"
GRAPH = "--device cuda --cuda-graph"


@pytest.mark.parametrize(
    ("case", "free_bytes"),
    [
        *((method, 1e11) for method in METHODS),
        ("simsr --isolated --ensemble-size 3 --rp-coef 1 --obs-filter cca --filter-steps 400 --eval-noise-std 2", 0),
        ("rap --isolated --isolated-zp", 0),
        (f"simsr {PIXELS}", 1e11),
        (f"sac {PIXELS}", 0),
    ],
)
def test_a_run_moves_to_the_card_and_back(case, free_bytes, tmp_path, monkeypatch, capsys):
    method, _, flags = case.partition(" ")
    if method in ("dbc", "rdbc", "rap"):
        flags += " --reward-range 1"
    with PretendCuda(monkeypatch, free_bytes) as cuda:
        for total, where in {6: "cpu", 16: "cuda", 18: "cuda --no-cuda-graph", 20: "cpu"}.items():
            train(method, tmp_path, f"{SHORT} {flags} --device {where} --total-timesteps {total}")
        script(method).load_agent(tmp_path, "cuda")
    assert cuda.captures == 1 and cuda.calls_on_card > 1000 and checkpoint(tmp_path)["step"] == 20
    assert "Going on without" not in capsys.readouterr().err


def test_logging_before_a_capture_keeps_no_autograd_graph(tmp_path, monkeypatch):
    edited_copy("simsr", tmp_path, monkeypatch, {"is_due(1000,": "is_due(1,"})
    with PretendCuda(monkeypatch, 1e11) as cuda:
        train("mine", tmp_path / "run", f"{SHORT} {GRAPH} --learning-starts 2 --total-timesteps 12")
    assert cuda.captures == 1


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        ({"return eps.to(self.device, non_blocking=True)": "return eps"}, "on two devices"),
        ({"device=mu.device)": "device=mu.device, generator=torch.default_generator)"}, "a CPU generator"),
        ({"return action.cpu()": "return action"}, "NumPy cannot read"),
        ({"{name: loss.detach() for": "{name: loss for"}, "an autograd graph is still alive"),
    ],
)
def test_a_planted_fault_is_caught(edit, fault, tmp_path, monkeypatch):
    edited_copy("simsr", tmp_path, monkeypatch, edit)
    with PretendCuda(monkeypatch, 1e11), pytest.raises(BrokenRule, match=fault):
        train("mine", tmp_path / "run", f"{SHORT} {GRAPH} --total-timesteps 12")


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_run_goes_on_eagerly_past_what_a_graph_would_miss(obstacle, tmp_path, monkeypatch, capsys):
    edits, cause = OBSTACLES[obstacle]
    edited_copy("sac", tmp_path, monkeypatch, edits)
    with PretendCuda(monkeypatch, 1e11):
        train("mine", tmp_path / "run", f"{SHORT} --device cuda --total-timesteps 16")
    said = re.findall("Going on without a CUDA graph: (.*)", capsys.readouterr().err)
    assert len(said) == 1 and re.search(cause, said[0]) and checkpoint(tmp_path / "run")["step"] == 16


@pytest.mark.parametrize("obstacle", ["a counter", "a schedule"])
def test_a_run_that_asked_for_a_graph_stops_at_an_obstacle(obstacle, tmp_path, monkeypatch):
    edits, cause = OBSTACLES[obstacle]
    edited_copy("sac", tmp_path, monkeypatch, edits)
    with PretendCuda(monkeypatch, 1e11), pytest.raises(RunError, match=f"--cuda-graph failed: .*{cause}"):
        train("mine", tmp_path / "run", f"{SHORT} {GRAPH} --total-timesteps 16")


@pytest.mark.parametrize("edit", HARMLESS)
def test_a_harmless_edit_keeps_the_graph(edit, tmp_path, monkeypatch):
    edited_copy("sac", tmp_path, monkeypatch, HARMLESS[edit])
    with PretendCuda(monkeypatch, 1e11) as cuda:
        train("mine", tmp_path / "run", f"{SHORT} {GRAPH} --total-timesteps 16")
    assert cuda.captures == 1
