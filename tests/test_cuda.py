"""These skip without a GPU."""

import pytest
import torch
from helpers import METHODS, checkpoint, make_agent, make_batch, script, train

pytestmark = pytest.mark.cuda
CASES = [*METHODS, "simsr --obs pixels", "simsr --isolated --ensemble-size 3 --rp-coef 1"]


@pytest.mark.parametrize("case", CASES)
def test_a_graph_equals_eager_updates(case, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    (method, _, flags), weights = case.partition(" "), []
    for graphed in (False, True):
        torch.manual_seed(0)
        agent = make_agent(method, flags, "cuda")
        update = script(method).GraphedUpdate(agent) if graphed else agent.update
        for index in range(10):
            if index in (0, 7):  # before and after the capture
                agent.reseed(index)
            update(make_batch(method, "pixels" in flags, "cuda", seed=index))
        weights.append(agent.state_dict())
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)


def test_noise_and_pairing_are_fresh_on_each_replay():
    frozen = "--learning-rate 0 --model-lr 0 --alpha-lr 0"  # so that only the draws change the losses
    for method, name in (("mico", "metric"), ("dbc", "rp"), ("sac", "actor")):
        agent = make_agent(method, frozen if method == "dbc" else frozen.replace("--model-lr 0", ""), "cuda")
        update, batch = script(method).GraphedUpdate(agent), make_batch(method, device="cuda")
        assert len(set([update(batch)[name].item() for _ in range(10)][4:])) == 6


@pytest.mark.parametrize("method", METHODS)
def test_an_update_never_waits_for_the_gpu(method):
    agent, batch = make_agent(method, device="cuda"), make_batch(method, device="cuda")
    agent.update(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = agent.update(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())


def test_a_run_moves_between_cpu_and_gpu(tmp_path):
    for leg, flags in enumerate(["--device cpu", "--device cuda --cuda-graph", "--device cuda", "--device cpu"], 1):
        train("simsr", tmp_path, f"{flags} --keep-replay --total-timesteps {80 * leg}")
        assert {state[0]["step"].item() for state in checkpoint(tmp_path)["optimizers"].values()} == {32 + 16 * leg}
