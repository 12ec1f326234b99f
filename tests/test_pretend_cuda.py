"""Whole runs on a pretended GPU, so that the GPU's path is held on every machine. test_cuda.py needs a real one."""

import pytest
from helpers import METHODS, checkpoint, edited_copy, script, train
from pretend_cuda import BrokenRule, PretendCuda

from common import RunError

SHORT = "--env-id toy_envs:Limited-v0 --action-repeat 1 --learning-starts 4 --replay-ratio 0.5 --keep-replay"
PIXELS = "--env-id toy_envs:Reach-v0 --obs pixels --image-size 16 --image-shift 2 --action-repeat 5 --noise none"
GRAPH = "--device cuda --cuda-graph"
LOSS = "        loss = F.mse_loss(q1, target)"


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
def test_a_run_moves_to_the_card_and_back(case, free_bytes, tmp_path, monkeypatch):
    method, _, flags = case.partition(" ")
    if method in ("dbc", "rdbc", "rap"):
        flags += " --reward-range 1"
    with PretendCuda(monkeypatch, free_bytes) as cuda:
        for total, where in {6: "--device cpu", 16: GRAPH, 18: "--device cuda", 20: "--device cpu"}.items():
            train(method, tmp_path, f"{SHORT} {flags} {where} --total-timesteps {total}")
        script(method).load_agent(tmp_path, "cuda")
    assert cuda.captures == 1 and cuda.calls_on_card > 1000 and checkpoint(tmp_path)["step"] == 20


def test_logging_before_a_capture_keeps_no_autograd_graph(tmp_path, monkeypatch):
    edited_copy("simsr", tmp_path, monkeypatch, {"is_due(1000,": "is_due(1,"})
    with PretendCuda(monkeypatch, 1e11) as cuda:
        train("mine", tmp_path / "run", f"{SHORT} {GRAPH} --learning-starts 2 --total-timesteps 12")
    assert cuda.captures == 1


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        ({"return eps.to(self.device, non_blocking=True)": "return eps"}, "on two devices"),
        ({"torch.randperm(len(z), device=z.device)": "torch.randperm(len(z))"}, "randperm on the CPU"),
        ({"device=mu.device)": "device=mu.device, generator=torch.default_generator)"}, "a CPU generator"),
        ({LOSS: f"        target.sum().item()\n{LOSS}"}, "item waits for the card"),
        ({"return action.cpu()": "return action"}, "NumPy cannot read"),
        ({"{name: loss.detach() for": "{name: loss for"}, "an autograd graph is still alive"),
    ],
)
def test_a_planted_fault_is_caught(edit, fault, tmp_path, monkeypatch):
    edited_copy("simsr", tmp_path, monkeypatch, edit)
    with PretendCuda(monkeypatch, 1e11), pytest.raises(BrokenRule, match=fault):
        train("mine", tmp_path / "run", f"{SHORT} {GRAPH} --total-timesteps 12")


@pytest.mark.parametrize(
    ("line", "edit", "name"),
    [
        (LOSS, "self.count = getattr(self, 'count', 0) + 1", "agent.count"),
        (LOSS, "target = target + np.random.normal()", "np.random"),
        ("        # Learn.", "agent.optimizers['critic'].param_groups[0]['lr'] *= 0.9", "param_groups"),
        ("        # Learn.", "step == 10 and agent.optimizers['critic'].state.clear()", "state"),
    ],
)
def test_a_graph_refuses_what_it_would_freeze(line, edit, name, tmp_path, monkeypatch):
    edited_copy("sac", tmp_path, monkeypatch, {line: f"        {edit}\n{line}"})
    with PretendCuda(monkeypatch, 1e11), pytest.raises(RunError, match=f"--cuda-graph runs no Python.*{name}"):
        train("mine", tmp_path / "run", f"{SHORT} {GRAPH} --total-timesteps 12")
