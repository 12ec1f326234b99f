"""The faster updates. Those marked `compiled` take about a minute each, and the rest stop short of Inductor."""

import functools
import os
from types import SimpleNamespace

import pytest
import torch
from helpers import (
    METHODS,
    TINY,
    assert_same_run,
    checkpoint,
    command,
    edited_copy,
    kill_after_a_checkpoint,
    make_agent,
    make_batch,
    parse,
    reseed,
    run,
    script,
    train,
)

from common import RunError, accelerate
from common.run.config import read_config

VARIANTS = [
    "simsr --isolated --isolated-zp --ensemble-size 2 --rp-coef 1",
    "simsr --basic --zp-coef 0 --layer-norm --obs-filter cca",
    "rdbc --deterministic-model --target-trick --metric-loss huber",
    "rap --isolated",
    "simsr --obs pixels --image-shift 2",
]
COUNTER = {"        self.train()\n": "        self.train()\n        self.count = getattr(self, 'count', 0) + 1\n"}
COUNTER["loss = F.mse_loss(q1, target)"] = "loss = self.count * F.mse_loss(q1, target)"
BRANCH = {
    "        self.train()\n": "        self.train()\n        if batch.reward.sum() > 99:\n            return {}\n"
}


def five_updates(case, fast, device="cpu", updates=0):
    method, _, flags = case.partition(" ")
    torch.manual_seed(0)
    agent = make_agent(method, f"--hidden-dim 16 {flags} {fast}", device)
    start = {name: weight.clone() for name, weight in agent.named_parameters()}
    agent.fast_learn = accelerate(agent, agent.args, updates)
    for index in range(5):
        if index in (0, 3):
            reseed(agent, index)
        losses = agent.update(make_batch(method, "pixels" in flags, device, seed=index))
    changes = {name: weight.detach() - start[name] for name, weight in agent.named_parameters()}
    losses["grad"] = torch.nn.utils.get_total_norm(agent.encoder_grads["critic"])
    return SimpleNamespace(changes=changes, losses=losses, stream=torch.get_rng_state(), learn=agent.fast_learn)


def assert_equals_eager(case, device="cpu"):
    ours, eager = (five_updates(case, flag, device) for flag in ("--compile", "--no-compile --no-cuda-graph"))
    assert ours.learn.is_compiled and ours.stream.equal(eager.stream)
    torch.testing.assert_close(ours.losses, eager.losses, rtol=1e-3, atol=1e-5)
    for network in {name.split(".")[0] for name in eager.changes}:
        a, b = (
            torch.cat([x.flatten() for n, x in each.changes.items() if n.startswith(network)]) for each in (ours, eager)
        )
        assert (a - b).norm() <= 2e-3 * b.norm(), network


@pytest.mark.compiled
@pytest.mark.parametrize("case", METHODS + VARIANTS)
def test_compiled_updates_equal_eager_ones(case):
    assert_equals_eager(case)


@pytest.mark.parametrize("inductor", [False, pytest.param(True, marks=pytest.mark.compiled)])
def test_a_users_draws_running_statistics_adamw_and_batch_norm(inductor, tmp_path, monkeypatch, request):
    inductor or request.getfixturevalue("traced")
    extra = """        self.mean.lerp_(z.detach().mean(0), 0.5)
        z = F.dropout(z - self.mean, 0.2) + torch.distributions.Normal(0 * z, 0.1).rsample()
        z = z + 0.1 * torch.rand_like(z)
"""
    edits = {"        model_input = z\n": extra + "        model_input = z\n"}
    edits["        dim = args.latent_dim\n"] = '        self.register_buffer("mean", torch.zeros(dim := 50))\n'
    edits |= {"import Adam\n": "import AdamW as Adam\n", "weight_decay: float = 1e-7": "weight_decay: float = 9.0"}
    edits["[L2Norm()]\n"] = "[L2Norm(), nn.BatchNorm1d(50, affine=False)]\n"
    edited_copy("simsr", tmp_path, monkeypatch, edits)
    assert_equals_eager("mine")


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (COUNTER, "a Python value changes"),
        (BRANCH, r"branching.*mine_continuous\.py:\d+"),
        ({"(critic_weights, learning_rate, fused=True)": "(critic_weights, amsgrad=True)"}, r"mine_continuous\.py:\d+"),
    ],
)
def test_an_edit_that_cannot_compile_goes_on_eagerly_unless_asked(edits, cause, traced, tmp_path, monkeypatch, capsys):
    edited_copy("sac", tmp_path, monkeypatch, edits)
    by_default, eager = (five_updates("mine", flag, updates=10**6) for flag in ("", "--no-compile"))
    said = capsys.readouterr().err
    assert said.startswith("Going on without compiling") and said.count("\n") == 1 and not by_default.learn.is_compiled
    torch.testing.assert_close(by_default.changes, eager.changes, rtol=0, atol=2e-5)
    with pytest.raises(RunError, match=f"--compile failed: .*{cause}.*--no-compile"):
        five_updates("mine", "--compile")


@pytest.mark.parametrize(
    ("flags", "compiles"),
    [
        ("", True),
        ("--total-timesteps 20000", False),
        ("--no-compile", False),
        ("--obs pixels", True),
        ("--obs pixels --total-timesteps 20000 --compile", True),
    ],
)
def test_long_runs_compile_by_default(flags, compiles):
    agent, args = make_agent("sac", "--hidden-dim 8"), parse("sac", flags)
    learn = accelerate(agent, args, script("sac").updates_due(args.total_timesteps, args))
    assert (learn != agent.learn) == compiles


def test_either_kind_of_run_resumes_the_other_and_the_config_says_which_was_where(traced, tmp_path):
    for total, flag in {40: "--compile", 80: "--no-compile", 120: "--compile"}.items():
        train("sac", tmp_path, f"--keep-replay --total-timesteps {total} {flag}")
    assert read_config(tmp_path)["compiled"] == [[0, 40], [80, 120]]
    assert {state["step"].item() for state in checkpoint(tmp_path)["optimizers"]["critic"].values()} == {56}


@pytest.mark.compiled
def test_with_no_compiler_a_long_run_goes_on_and_an_explicit_one_stops(tmp_path):
    launch = functools.partial(run, env=os.environ | {"CXX": "nowhere", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)})
    explicit = launch(command("sac", f"{TINY} --compile", "--run-dir", tmp_path / "explicit"))
    assert explicit.returncode == 1 and explicit.stderr.count("\n") == 1 and "C++ compiler" in explicit.stderr
    flags = f"{TINY} --total-timesteps 100000"
    kill_after_a_checkpoint(command("sac", flags, "--run-dir", tmp_path / "long"), tmp_path / "long", **launch.keywords)
    assert checkpoint(tmp_path / "long")["step"] >= 80 and "compiled" not in read_config(tmp_path / "long")


@pytest.mark.compiled
@pytest.mark.parametrize("method", ["simsr", "rap"])
def test_a_killed_compiled_run_resumes_exactly_and_its_isolated_agent_is_sac(method, tmp_path):
    folder, flags = tmp_path / "killed", "--compile --total-timesteps 2000"
    kill_after_a_checkpoint(command(method, f"{TINY} {flags} --isolated", "--run-dir", folder), folder)
    assert 0 < checkpoint(folder)["step"] < 2000
    assert_same_run(*(train(method, each, f"{flags} --isolated") for each in (folder, tmp_path / "unbroken")))
    sac = checkpoint(train("sac", tmp_path / "sac", flags))["agent"]
    torch.testing.assert_close({name: checkpoint(folder)["agent"][name] for name in sac}, dict(sac), rtol=0, atol=0)
