"""These skip without a GPU. gpu_check.py runs them, and counts a skip as a failure."""

import json
import os
import re
import sys

import numpy as np
import pytest
import torch
from graph_edits import HARMLESS, OBSTACLES, SHORT, in_update
from helpers import (
    METHODS,
    PIXELS,
    REHEARSING,
    TINY,
    checkpoint,
    command,
    edited_copy,
    evaluations,
    kill_after_a_checkpoint,
    make_agent,
    make_batch,
    reseed,
    run,
    script,
    train,
)
from test_compiled import assert_equals_eager
from test_reference import UPDATES, check_update

from common import EnvArgs, Noise, accelerate, make_envs, use_device

pytestmark = pytest.mark.cuda
needs_a_card = pytest.mark.skipif(REHEARSING, reason="cannot be rehearsed on the CPU")
DEVICE = "cpu" if REHEARSING else "cuda"
CASES = [*METHODS, "simsr --obs pixels --image-shift 2", "simsr --isolated --ensemble-size 3 --rp-coef 1"]


@pytest.mark.parametrize("case", CASES)
@needs_a_card
def test_a_graph_equals_eager_updates(case, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    (method, _, flags), weights = case.partition(" "), []
    for graph in ("--no-cuda-graph", "--cuda-graph"):
        torch.manual_seed(0)
        agent = make_agent(method, f"{flags} {graph}", "cuda")
        agent.fast_learn = accelerate(agent, agent.args, 0)
        for index in range(10):
            if index in (0, 7):  # before and after the capture
                reseed(agent, index)
            agent.update(make_batch(method, "pixels" in flags, "cuda", seed=index))
        weights.append(agent.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("name", [*OBSTACLES, *HARMLESS])
@needs_a_card
def test_an_edited_run_gives_the_eager_result(name, tmp_path, monkeypatch, capsys):
    edits, cause = OBSTACLES[name] if name in OBSTACLES else (HARMLESS[name], None)
    weights = []
    for graph in ("", "--no-cuda-graph"):
        edited_copy("sac", tmp_path, monkeypatch, edits)
        np.random.seed(0)
        folder = train("mine", tmp_path / f"run{graph}", f"{SHORT} --device cuda {graph} --total-timesteps 30")
        weights.append(checkpoint(folder)["agent"])
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    said = re.findall("Going on without a CUDA graph: (.*)", capsys.readouterr().err)
    assert re.search(cause, said[0]) if cause else not said


@needs_a_card
def test_losses_that_are_kept_stay_as_they_were():
    agent = make_agent("sac", "--cuda-graph", "cuda")
    agent.fast_learn = accelerate(agent, agent.args, 0)
    kept = [agent.update(make_batch("sac", device="cuda", seed=index))["critic"] for index in range(8)]
    assert len({loss.item() for loss in kept}) == 8


@needs_a_card
def test_a_run_whose_capture_fails_names_the_remedy(tmp_path, monkeypatch):
    edited_copy("sac", tmp_path, monkeypatch, in_update("torch.cuda.synchronize()"))
    words = [sys.executable, tmp_path / "mine_continuous.py", *TINY.split(), "--device", "cuda"]
    result = run([*words, "--run-dir", tmp_path / "run"], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    assert result.returncode == 1 and "Give --no-cuda-graph" in result.stderr and "Traceback" not in result.stderr


@needs_a_card
def test_noise_and_pairing_are_fresh_on_each_replay():
    frozen = "--cuda-graph --learning-rate 0 --model-lr 0 --alpha-lr 0"  # so that only the draws change the losses
    for method, name in (("mico", "metric"), ("dbc", "rp"), ("sac", "actor")):
        agent = make_agent(method, frozen if method == "dbc" else frozen.replace("--model-lr 0", ""), "cuda")
        agent.fast_learn, batch = accelerate(agent, agent.args, 0), make_batch(method, device="cuda")
        assert len(set([agent.update(batch)[name].item() for _ in range(10)][4:])) == 6


@pytest.mark.parametrize("method", METHODS)
@needs_a_card
def test_an_update_never_waits_for_the_gpu(method):
    agent, batch = make_agent(method, device="cuda"), make_batch(method, device="cuda")
    agent.update(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = agent.update(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())


@needs_a_card
def test_filling_replay_never_waits_for_the_gpu():
    envs = make_envs(EnvArgs(num_envs=2), Noise())
    replay = script("sac").Replay(envs, 10, torch.device("cuda"))
    first, action = envs.reset(seed=0)[0], envs.action_space.sample()
    obs, reward, terminated, *_ = envs.step(action)
    expected = obs.copy()
    torch.cuda.set_sync_debug_mode("error")
    try:
        replay.start(first, np.ones(2, bool))
        replay.add(action, reward, terminated, obs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    obs[:] = 0  # the copy must already have been taken
    np.testing.assert_array_equal(replay.rows["frame"][2:4].cpu(), expected[:, -1])


@needs_a_card
def test_matrix_products_stay_in_float32():
    a, b = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    with use_device(script("sac").Args(device="cuda")):
        torch.testing.assert_close((a.cuda() @ b.cuda()).cpu(), a @ b, rtol=0, atol=1e-3)  # TF32 is off by 0.02


def test_compile_equals_eager():
    assert_equals_eager("simsr", DEVICE)


@needs_a_card
def test_a_run_moves_between_cpu_and_gpu(tmp_path):
    for leg, flags in enumerate(
        ["--device cpu", "--device cuda --cuda-graph", "--device cuda --no-cuda-graph", "--device cpu"], 1
    ):
        train("simsr", tmp_path, f"{flags} --keep-replay --total-timesteps {80 * leg}")
        assert {state[0]["step"].item() for state in checkpoint(tmp_path)["optimizers"].values()} == {32 + 16 * leg}


@pytest.mark.parametrize("case", UPDATES)
def test_the_reference_updates_on_the_card(case, monkeypatch, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    check_update(case, monkeypatch, DEVICE)


@pytest.mark.parametrize("graph", ["--no-cuda-graph", pytest.param("--cuda-graph", marks=needs_a_card)])
def test_a_killed_run_resumes(graph, tmp_path):
    flags = f"--device {DEVICE} {graph} --total-timesteps 1200"
    folder = tmp_path / "killed"
    kill_after_a_checkpoint(command("simsr", f"{TINY} {flags}", "--run-dir", folder), folder)
    assert 0 < checkpoint(folder)["step"] < 1200
    resumed, unbroken = (checkpoint(train("simsr", each, flags)) for each in (folder, tmp_path / "unbroken"))
    assert {state[0]["step"].item() for state in resumed["optimizers"].values()} == {40 + 232}
    torch.testing.assert_close(resumed["agent"], unbroken["agent"], rtol=0, atol=0)


@pytest.mark.parametrize("graph", ["--no-cuda-graph", pytest.param("--cuda-graph", marks=needs_a_card)])
def test_a_run_with_replay_on_the_host(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    for total in (80, 160):
        train("simsr", tmp_path, f"--device {DEVICE} {graph} --keep-replay --total-timesteps {total}")
    assert json.loads((tmp_path / "config.json").read_text())["replay_device"] == "cpu"
    assert checkpoint(tmp_path)["optimizers"]["critic"][0]["step"] == 40 + 24


def test_a_pixel_run_under_egl(tmp_path):
    words = command("simsr", f"{TINY} {PIXELS} --device {DEVICE}", "--run-dir", tmp_path)
    result = run(words, env=os.environ | {"MUJOCO_GL": "osmesa" if REHEARSING else "egl"})
    assert result.returncode == 0, result.stderr
    assert "the CPU draws the frames" not in result.stderr and evaluations(tmp_path)[-1]["step"] == "30"
